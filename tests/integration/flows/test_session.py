import os
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx
import pytest
from filelock import FileLock

from flows.server.session import run_temporary_server
from softabsa.app.storage.prefect_records import erase_prefect_records, prune_prefect_records
from tests.support.alerting import webhook_server  # noqa: F401

FAILING_FLOW_SCRIPT = """
import logging, sys, warnings
from flows.server.session import open_prefect_session
from softabsa.app.workspace import Workspace
from softabsa.exceptions import SoftabsaError

try:
    with open_prefect_session(Workspace.from_environment()):
        from prefect import flow, get_run_logger, task
        from tasks.runtime import track_progress

        @task
        def log_messages():
            get_run_logger().warning("A line for the UI")
            logging.getLogger("softabsa.run").info("%d%% forwarded", 100)

        @flow(flow_run_name=sys.argv[1])
        def run_failing_flow():
            with track_progress("Steps"):
                for _ in range(30):
                    log_messages()
            warnings.warn("A library's warning")
            print("started", flush=True)
            sys.stdin.read()
            raise SoftabsaError("The run failed.")

        run_failing_flow()
except SoftabsaError as error:
    sys.exit(str(error))
"""


@pytest.fixture
def start_script(workspace, tmp_path):
    """Return a function that starts FAILING_FLOW_SCRIPT, with the flow run name `name`.

    It runs without Prefect settings, in a directory with an unrelated `tasks.py`.
    """
    (tmp_path / "tasks.py").write_text("raise SystemExit('the wrong tasks')")
    env = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return lambda name, **variables: subprocess.Popen(
        [sys.executable, "-P", "-c", FAILING_FLOW_SCRIPT, name],
        env=env | {"HOME": str(tmp_path)} | variables,
        cwd=tmp_path,
        text=True,
        **pipes,
    )


@pytest.fixture
def closed_port_url():
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved_socket.getsockname()[1]}"


def test_session_stops_server_after_kill_and_records_next_run_without_console_logs(
    workspace, tmp_path, start_script, closed_port_url
):
    with start_script("killed") as killed_process:
        assert killed_process.stdout.readline() == "started\n"
        killed_process.kill()
    # The server holds servers.lock until it exits.
    FileLock(workspace.prefect_directory / "servers.lock").acquire(timeout=120).lock.release()

    proxied_process = start_script("failed", http_proxy=closed_port_url, no_proxy="", NO_PROXY="")
    assert proxied_process.communicate() == ("started\n", "The run failed.\n")

    assert not (tmp_path / ".prefect").exists()
    with closing(sqlite3.connect(workspace.prefect_directory / "prefect.db")) as db:
        states = dict(db.execute("select name, state_name from flow_run"))
        failed_run_filter = "flow_run_id = (select id from flow_run where name = 'failed')"
        task_states = db.execute(
            f"select state_name from task_run where {failed_run_filter}"
        ).fetchall()
        logs = "\n".join(
            line for (line,) in db.execute(f"select message from log where {failed_run_filter}")
        )
    assert states == {"killed": "Crashed", "failed": "Failed"}
    assert task_states == [("Completed",)] * 30
    assert logs.count("A line for the UI") == logs.count("100% forwarded") == 30
    assert "A library's warning" in logs


def test_temporary_server_requires_password_and_prunes_old_records(workspace):
    workspace.prefect_directory.mkdir()
    workspace.server_log.write_text("x" * 2**21)
    with run_temporary_server(workspace) as api_url:
        log = {"name": "n", "level": 20, "message": "a quote", "timestamp": "2020-01-01T00:00Z"}
        assert httpx.post(f"{api_url}/logs/", json=[log], timeout=120).status_code == 401
        credentials = tuple(workspace.get_credentials().split(":"))
        httpx.post(f"{api_url}/logs/", json=[log, log], auth=credentials).raise_for_status()
    assert workspace.server_log.stat().st_size < 2**20
    with closing(sqlite3.connect(workspace.prefect_database, isolation_level=None)) as db:
        db.execute("update log set created = timestamp where rowid = 1")
        prune_prefect_records(workspace)
        assert db.execute("select count(*) from log").fetchall() == [(1,)]
    erase_prefect_records(workspace)
    assert not any(
        b"a quote" in file.read_bytes() for file in workspace.prefect_directory.glob("prefect.db*")
    )


def test_session_reports_unreachable_external_server(workspace, start_script, closed_port_url):
    _, error = start_script("unsent", PREFECT_API_URL=f"{closed_port_url}/api").communicate()
    assert error.startswith("The Prefect server that PREFECT_API_URL names does not respond")
    assert not (workspace.prefect_directory / "prefect.db").exists()


@pytest.mark.parametrize(
    ("arguments", "operation"), [(["scan"], "deep scan"), (["digest", "--send"], "digest")]
)
def test_command_tells_destination_of_unreachable_server(
    workspace,
    closed_port_url,
    webhook_server,  # noqa: F811
    arguments,
    operation,
):
    workspace.settings_file.write_text(
        f'play.base_url = "{closed_port_url}"\nalerts.webhook = "{webhook_server.url}/hook"'
    )
    env = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    env["PREFECT_API_URL"] = f"{closed_port_url}/api"
    result = subprocess.run([Path(sys.executable).with_name("softabsa"), *arguments], env=env)
    [(_, post)] = webhook_server.posts
    assert (result.returncode, post["subject"]) == (1, f"softabsa: the {operation} failed")


def test_session_reports_corrupt_prefect_database_in_one_line(workspace, start_script):
    workspace.prefect_directory.mkdir()
    (workspace.prefect_directory / "prefect.db").write_text("not a database" * 100)
    _, error = start_script("unsent").communicate()
    assert error.startswith("The Prefect server stopped")
    assert f"delete {workspace.prefect_directory}" in error
    assert error.count("\n") == 1
