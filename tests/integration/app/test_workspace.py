import subprocess
import sys
import threading

import pytest

from softabsa.app.storage.runs import start_run
from softabsa.exceptions import SoftabsaError

HOLD_LOCK_SCRIPT = """
from softabsa.app.workspace import Workspace
with Workspace.from_environment().acquire_lock("an import"):
    print("held", flush=True)
    input()
"""


@pytest.fixture
def lock_holder(workspace):
    """A subprocess that holds the workspace lock until it reads a line from stdin."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD_LOCK_SCRIPT], text=True, **pipes) as process:
        assert process.stdout.readline() == "held\n"
        yield process
        process.kill()


def test_start_run_names_lock_holder_and_writes_nothing(workspace, lock_holder):
    expected_message = rf"in use by an import \(process {lock_holder.pid}, since \d+-"
    with (
        pytest.raises(SoftabsaError, match=expected_message),
        start_run(workspace, lock_timeout_seconds=0.1),
    ):
        pass
    assert not workspace.warehouse_file.exists()


def test_acquire_lock_waits_for_release(workspace, lock_holder):
    threading.Timer(0.3, lock_holder.communicate, ["done\n"]).start()
    with workspace.acquire_lock("a nightly run", timeout_seconds=60):
        assert lock_holder.wait() == 0


def test_lock_is_released_when_holder_is_killed(workspace, lock_holder):
    lock_holder.kill()
    lock_holder.wait()
    with start_run(workspace, lock_timeout_seconds=0) as run:
        assert run.workspace == workspace


def test_acquire_lock_error_names_current_holder(workspace):
    with pytest.raises(ZeroDivisionError), workspace.acquire_lock("an import"):
        raise ZeroDivisionError
    raises_in_use_error = pytest.raises(SoftabsaError, match="in use by a backup")
    with (
        workspace.acquire_lock("a backup", timeout_seconds=0),
        raises_in_use_error,
        workspace.acquire_lock("a run", timeout_seconds=0),
    ):
        pass
