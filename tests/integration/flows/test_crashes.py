"""A subset of the failures that benchmarks/crashes.py injects into a nightly run."""

import shutil
import subprocess

import pytest
from prefect.settings import get_current_settings

from benchmarks.crashes import UNSHARE_COMMAND, CrashExperiment
from flows.server.session import PREFECT_API_URL_VARIABLE
from softabsa.app.workspace import Workspace
from tests.support.workspaces import serve_later_reviews


@pytest.fixture(scope="module")
def crash_experiment(first_run_workspace, tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("crashes") / "earlier")
    shutil.copytree(first_run_workspace.root, workspace.root, symlinks=True)
    with serve_later_reviews(workspace):
        yield CrashExperiment(workspace, {PREFECT_API_URL_VARIABLE: get_current_settings().api.url})


def test_nightly_recovers_from_kill_without_data_loss(crash_experiment):
    outcome = crash_experiment.kill_run(fraction=0.7)  # of an uninterrupted run's duration
    assert outcome.is_safe, outcome


def test_nightly_on_full_disk_keeps_previous_release_and_prints_one_line(crash_experiment):
    if not shutil.which("unshare") or subprocess.run([*UNSHARE_COMMAND, "true"]).returncode:
        pytest.skip("this system does not let a user mount a small disk")
    outcome, message = crash_experiment.fill_disk()
    assert outcome.is_safe, outcome
    assert outcome.published_release == "earlier"  # the release from before the failed run
    assert "has free space" in message
    assert "\n" not in message
