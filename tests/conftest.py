"""Fixtures for workspaces, the Prefect test server and the command line."""

import gc
import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from filelock import FileLock
from hypothesis import settings

from flows.cli import cli  # the import also disables telemetry
from softabsa.app.workspace import WORKSPACE_VARIABLE, Workspace

gc.set_threshold(50_000)  # fewer garbage collections, as in the `softabsa` command
os.environ["HF_HUB_OFFLINE"] = "1"
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    root = tmp_path / "home"
    root.mkdir()
    monkeypatch.setenv(WORKSPACE_VARIABLE, str(root))
    return Workspace(root)


@pytest.fixture(scope="session")
def prefect_server():
    from prefect.testing.utilities import prefect_test_harness

    with prefect_test_harness(server_startup_timeout=180):
        yield


@pytest.fixture(scope="session")
def real_data_directory():
    """The directory of third-party reviews and exports, which are not in the repository."""
    default_directory = Path(__file__).parents[2] / "shared" / "data"
    directory = Path(os.environ.get("SOFTABSA_DATA", default_directory))
    if not directory.is_dir():
        pytest.skip("set SOFTABSA_DATA to the directory of real reviews")
    return directory


@pytest.fixture(scope="session")
def make_shared_workspace(tmp_path_factory, prefect_server):
    """A function that returns the workspace that `populate(workspace)` has filled.

    Workspaces are cached by `populate.__name__`, so each is filled once across all xdist workers.
    """
    directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        directory = directory.parent

    def get_or_create_workspace(populate):
        workspace = Workspace(directory / populate.__name__)
        done_marker = directory / f"{populate.__name__}.done"
        with FileLock(workspace.root.with_suffix(".lock")), pytest.MonkeyPatch.context() as patch:
            if not done_marker.exists():
                shutil.rmtree(workspace.root, ignore_errors=True)
                patch.setenv(WORKSPACE_VARIABLE, str(workspace.root))
                populate(workspace)
                done_marker.touch()
        return workspace

    return get_or_create_workspace


@pytest.fixture(scope="session")
def first_run_workspace(make_shared_workspace):
    """A shared workspace after one run on half the demo's reviews. Copy it before modifying it."""
    from flows.nightly import nightly
    from tests.support.fake_play import run_fake_play_server
    from tests.support.workspaces import load_small_review_sample, write_workspace_settings

    def run_first_nightly(workspace):
        with run_fake_play_server(load_small_review_sample()) as play_server:
            write_workspace_settings(workspace, play_server.base_url)
            nightly()

    return make_shared_workspace(run_first_nightly)


@pytest.fixture
def fitted_workspace(workspace, first_run_workspace):
    """A modifiable copy of the shared workspace after one run."""
    shutil.copytree(first_run_workspace.root, workspace.root, symlinks=True, dirs_exist_ok=True)
    return workspace


@pytest.fixture
def format_1_workspace(workspace):
    """A workspace stored by version 0.1. integration/upgrade/make_format_1.py lists its data."""
    from tests.support.stored_workspace import extract_backup

    return extract_backup(workspace, format_version=1)


@pytest.fixture
def softabsa():
    """A function that runs a command in this process, asserts success and returns the output."""

    def run_command(*arguments):
        result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return run_command
