"""The Prefect tasks, with one module for each stage of a nightly run."""
