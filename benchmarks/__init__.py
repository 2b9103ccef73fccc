"""Quality and speed benchmarks. Run a module with `python -m benchmarks.NAME`."""
