import os
import shutil
import signal
import sys

import cloudpickle
from distributed import Client, LocalCluster, WorkerPlugin

from tests.support.workspaces import (
    assert_same_tables,
    load_small_review_sample,
    write_workspace_settings,
)

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # workers cannot import this module


class KillFirstWorkerPlugin(WorkerPlugin):
    """Kills the first worker that starts executing a task. `marker_file` records the kill."""

    def __init__(self, marker_file):
        self.marker_file = marker_file

    def transition(self, key, start, finish, **details):
        if finish == "executing" and not self.marker_file.exists():
            self.marker_file.touch()
            os.kill(os.getpid(), signal.SIGKILL)


def test_dask_run_publishes_same_tables_despite_shuffled_rows_and_killed_worker(
    workspace, first_run_workspace, softabsa, tmp_path
):
    shutil.copytree(first_run_workspace.encoders_directory, workspace.encoders_directory)
    load_small_review_sample().sample(frac=1, random_state=1).to_csv(
        tmp_path / "reviews.csv", index=False
    )
    softabsa("import", tmp_path / "reviews.csv")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with LocalCluster(**options, dashboard_address=None) as cluster, Client(cluster) as client:
        client.register_plugin(KillFirstWorkerPlugin(tmp_path / "died"))
        write_workspace_settings(workspace)
        settings = workspace.settings_file.read_text()
        workspace.settings_file.write_text(
            f'dask_scheduler = "{cluster.scheduler_address}"\n{settings}'
        )
        softabsa("run", "--no-scrape")
    assert (tmp_path / "died").exists()
    assert_same_tables(workspace, first_run_workspace)
