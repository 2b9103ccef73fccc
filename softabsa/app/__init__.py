"""The application: storage, ingestion, modelling, alerting and publishing, without Prefect."""
