import json
import os
import pty
import subprocess
import sys
from datetime import date

import numpy as np
from prefect import flow, get_client
from prefect.client.schemas.filters import ArtifactFilter

from tasks.runtime import publish_table_artifact, track_progress

PROGRESS_BAR_SCRIPT = """
from tasks.runtime import track_progress
with track_progress("Scrape [bold]GCB\\x1b[5m") as report_progress, track_progress("Inner step"):
    report_progress(0.5)
print("finished")
"""


def read_artifacts(state):
    run_filter = ArtifactFilter(flow_run_id={"any_": [state.state_details.flow_run_id]})
    with get_client(sync_client=True) as client:
        return client.read_artifacts(artifact_filter=run_filter)


def test_publish_table_artifact_serialises_dates_numpy_and_non_finite_values(prefect_server):
    row = {"day": date(2024, 3, 1), "n": np.int64(3), "mcc": np.float32("nan"), "z": float("inf")}
    state = flow(name="table")(lambda: publish_table_artifact("heads", [row], "Heads"))(
        return_state=True
    )
    [artifact] = read_artifacts(state)
    assert json.loads(artifact.data) == [{"day": "2024-03-01", "n": 3, "mcc": None, "z": None}]


def test_track_progress_ends_at_100_or_keeps_last_value_after_failure(prefect_server, monkeypatch):
    monkeypatch.setattr("tasks.runtime.ARTIFACT_UPDATE_INTERVAL_SECONDS", 0)

    @flow
    def run_two_steps():
        with track_progress("Finishes"):
            pass
        with track_progress("Fails") as report_progress:
            report_progress(np.float32(0.25))
            raise ValueError

    artifacts = read_artifacts(run_two_steps(return_state=True))
    percentages = {
        artifact.description: artifact.data for artifact in artifacts if artifact.type == "progress"
    }
    assert percentages == {"Finishes": 100, "Fails": 25}


def test_track_progress_draws_terminal_bar_with_escaped_description(tmp_path):
    controller_fd, terminal_fd = pty.openpty()
    env = os.environ | {"TERM": "xterm", "PREFECT_HOME": str(tmp_path)}
    command = [sys.executable, "-c", PROGRESS_BAR_SCRIPT]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal_fd, env=env, text=True)
    terminal_output = os.read(controller_fd, 1 << 16).decode()
    os.close(controller_fd)
    os.close(terminal_fd)
    assert result.stdout == "finished\n"
    assert "Scrape [bold]GCB" in terminal_output
    assert "\x1b[5m" not in terminal_output
