"""The Prefect flows, the Prefect server integration and the command-line interface."""

import os

# These libraries read their telemetry switches on import, so they are set before any is loaded.
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("GX_ANALYTICS_ENABLED", "false")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")

# Idle OpenMP threads busy-wait by default, which starves working threads on a loaded machine.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
