"""Failures after a release whose trust level is good: who is told, and what `status` says."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from benchmarks.crashes import UNSHARE_COMMAND
from flows.cli import cli
from flows.freshness import freshness
from flows.nightly import nightly
from softabsa.app.demo import DEMO_APPS
from softabsa.app.storage.runs import start_run
from softabsa.app.storage.warehouse import connect_warehouse
from softabsa.exceptions import SoftabsaError
from tests.support.alerting import webhook_server  # noqa: F401
from tests.support.fake_play import InjectedFailure, run_fake_play_server
from tests.support.workspaces import (
    load_small_review_sample,
    query_published_tables,
    write_workspace_settings,
)

pytestmark = pytest.mark.usefixtures("prefect_server")

# Copies the workspace to a tmpfs in a private mount namespace, fills that, and runs the commands.
# $1: the workspace, $2: a mount point, $3: the softabsa executable.
FULL_DISK_SCRIPT = """
mount -t tmpfs -o size=$(($(du -sm "$1" | cut -f1) + 20))m tmpfs "$2" && cp -a "$1/." "$2" || exit
cat /dev/zero > "$2/filler"
export SOFTABSA_HOME="$2"
"$3" run --no-scrape; "$3" up --port 0; "$3" up --port 0; "$3" status
"""


@pytest.fixture
def destination(fitted_workspace, webhook_server, softabsa):  # noqa: F811
    """The fake server that is the webhook and the heartbeat URL of `fitted_workspace`."""
    with fitted_workspace.settings_file.open("a") as file:
        url = webhook_server.url
        file.write(f'[alerts]\nwebhook = "{url}/hook"\nheartbeat = "{url}/beat"\n')
    assert softabsa("status").startswith("Trust: good.")
    return webhook_server


def append_setting(workspace, line):
    with workspace.settings_file.open("a") as file:
        file.write(f"{line}\n")


@pytest.mark.parametrize("cause", ["unknown key `alerts.colour`", "The warehouse is corrupt"])
def test_failed_run_and_freshness_check_tell_destination_and_lower_trust(
    fitted_workspace, destination, softabsa, cause
):
    if "key" in cause:
        append_setting(fitted_workspace, "colour = 1")
    else:
        os.truncate(fitted_workspace.warehouse_file, 20_000)
        assert softabsa("status").startswith("Trust: caution. The warehouse cannot be read")
        assert "`softabsa restore`" in softabsa("status")
    with pytest.raises(SoftabsaError, match=cause):
        freshness()
    [(_, post)] = destination.posts
    assert post["subject"] == "softabsa: the freshness check failed"
    assert cause.replace("`", "'") in post["text"]
    with pytest.raises(SoftabsaError, match=cause):
        softabsa("run", "--no-scrape")
    assert (len(destination.posts), destination.gets) == (1, [])  # one message for one cause
    trust_line = softabsa("status").splitlines()[0]
    assert trust_line.startswith("Trust: caution. The last run, within the hour, failed")
    assert cause in trust_line
    assert "Trust: caution. The last run" in softabsa("sql", "1")


def test_commands_on_full_disk_tell_destination_once_and_lower_trust(
    fitted_workspace, destination, tmp_path
):
    if not shutil.which("unshare") or subprocess.run([*UNSHARE_COMMAND, "true"]).returncode:
        pytest.skip("this system does not let a user mount a small disk")
    (mount_point := tmp_path / "disk").mkdir()
    arguments = [fitted_workspace.root, mount_point, Path(sys.executable).with_name("softabsa")]
    result = subprocess.run(
        [*UNSHARE_COMMAND, "sh", "-c", FULL_DISK_SCRIPT, "sh", *arguments],
        env={name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")},
        capture_output=True,
        text=True,
    )
    assert result.stdout.startswith("Trust: caution. The last run, within the hour, failed"), result
    subjects = [post["subject"] for _, post in destination.posts]
    assert subjects == ["softabsa: the run failed", "softabsa: the schedule failed"]
    assert all("free" in post["text"] for _, post in destination.posts)


def test_run_is_partial_until_destination_and_heartbeat_accept_requests(
    fitted_workspace, destination, softabsa
):
    destination.broken_paths.add("/hook")  # the workspace has an undelivered complaint spike
    result = CliRunner().invoke(cli, ["run", "--no-scrape"])
    assert (result.exit_code, destination.gets) == (3, [])
    for output in result.output, softabsa("status"), softabsa("digest").split("\n\n")[1]:
        assert output.startswith("Trust: caution. The last run, within the hour, was partial.")
        assert "Alert delivery to webhook failed (it returned HTTP 404)" in output
    with pytest.raises(SoftabsaError, match="delivery failed for webhook"):
        freshness()

    destination.broken_paths.clear()
    destination.get_body = b"OK (not found)"
    state = nightly(scrape=False, return_state=True)
    assert state.name == "Partial"
    assert "heartbeat URL failed (it ignored the request: not found)" in state.message

    destination.get_body = b"OK"
    assert softabsa("run", "--no-scrape").startswith("Trust: good.")
    assert softabsa("status").startswith("Trust: good.")


def test_run_without_scraping_keeps_scrape_failure_and_sends_no_heartbeat(
    fitted_workspace,
    webhook_server,  # noqa: F811
    softabsa,
):
    with run_fake_play_server(load_small_review_sample()) as play_server:
        write_workspace_settings(fitted_workspace, play_server.base_url)
        append_setting(fitted_workspace, f'[alerts]\nheartbeat = "{webhook_server.url}/beat"')
        play_server.inject_failure(InjectedFailure.BAD_REQUEST, n_failures=None)
        assert nightly(return_state=True).is_failed()
        assert "The last scrape" not in softabsa("status")  # the run's finding has the same cause
        for output in softabsa("run", "--no-scrape"), softabsa("status"):
            assert output.startswith("Trust: caution. The last scrape, within the hour, failed.")
        assert webhook_server.gets == []
        play_server.clear_failures()
        assert softabsa("run").startswith("Trust: good.")
    assert len(webhook_server.gets) == 1


def test_digest_omits_error_text_of_failed_run(fitted_workspace, softabsa):
    with pytest.raises(KeyError), start_run(fitted_workspace):
        raise KeyError("a quoted review")
    assert "The last run, within the hour, failed" in (digest_text := softabsa("digest"))
    assert "a quoted review" not in digest_text
    assert "a quoted review" in softabsa("status")


def test_alert_of_stale_apps_lowers_trust_and_is_published_as_open(
    fitted_workspace, destination, softabsa
):
    with connect_warehouse(fitted_workspace) as db:
        db.execute("update scrapes set finished_at = finished_at - interval 2 day")
        db.execute("update runs set finished_at = finished_at - interval 2 day")
    freshness()
    assert softabsa("status").startswith("Trust: caution. The reviews have not been updated")
    softabsa("run", "--no-scrape")
    query = "select message from alerts where kind = 'freshness' and resolved_at is null"
    [message] = query_published_tables(fitted_workspace, query)["message"]
    assert all(app.name in message for app in DEMO_APPS)
    assert "Nothing has been published" not in softabsa("status")


def test_status_reports_killed_run(fitted_workspace, softabsa):
    script = (
        "import os; from softabsa.app.storage.runs import Workspace, start_run\n"
        "with start_run(Workspace.from_environment()): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    for output in softabsa("status"), softabsa("sql", "praise"):
        assert "Trust: caution. The last run, within the hour, was stopped" in output
    with fitted_workspace.acquire_lock("a run in progress"):
        assert softabsa("status").startswith("Trust: good.")
