"""The Prefect server, worker and deployments of one workspace."""
