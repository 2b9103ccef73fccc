"""Nightly runs with a failure in the environment: clock, manifest, webhook, step or warehouse."""

import socketserver
import threading
import time
from contextlib import suppress
from datetime import datetime, timedelta

import pytest
from prefect import get_client
from prefect.client.schemas.filters import LogFilter

from flows.nightly import nightly, run_nightly
from flows.states import get_run_summary
from softabsa.app.storage.releases import read_current_release
from softabsa.app.storage.warehouse import connect_warehouse
from softabsa.app.workspace import get_utc_now
from softabsa.exceptions import SoftabsaError
from tests.support.workspaces import query_published_tables

pytestmark = pytest.mark.usefixtures("prefect_server")


def test_nightly_with_wrong_clock_covers_only_days_that_it_saw(
    workspace_with_new_reviews, monkeypatch, softabsa
):
    workspace, today = workspace_with_new_reviews, get_utc_now().date()

    def set_clock_offset(n_days):
        class OffsetDatetime(datetime):
            @classmethod
            def now(cls, tz=None):
                return datetime.now(tz) + timedelta(days=n_days)

        monkeypatch.setattr("softabsa.app.workspace.datetime", OffsetDatetime)

    def query_last_covered_day():
        with connect_warehouse(workspace) as db:
            return db.execute("select max(last_day) from coverage").fetchall()[0][0]

    set_clock_offset(365)
    output = softabsa("run")
    assert output.startswith("Trust: poor.")
    assert "the system clock is ahead" in output
    n_reviews = len(query_published_tables(workspace, "from reviews"))
    set_clock_offset(0)
    assert today <= query_last_covered_day() <= get_utc_now().date()
    assert "This release is dated in the future" in softabsa("status")

    set_clock_offset(-365)
    with pytest.raises(SoftabsaError, match="the system clock is behind"):
        softabsa("run")
    assert "Check the clock" in softabsa("run", "--no-scrape")
    assert len(query_published_tables(workspace, "from reviews")) == n_reviews

    set_clock_offset(0)
    with connect_warehouse(workspace) as db:  # as version 0.4 stored with a clock ahead
        db.execute("update coverage set last_day = last_day + 365")
    assert softabsa("run").startswith("Trust: good.")
    assert today <= query_last_covered_day() <= get_utc_now().date()
    assert query_published_tables(workspace, "from apps")["last_scraped_at"].max() <= get_utc_now()


def test_nightly_and_rollback_tolerate_empty_manifest(
    fitted_workspace, first_run_workspace, softabsa
):
    first_release = read_current_release(first_run_workspace)
    (fitted_workspace.published_directory / "release.json").write_text("")
    assert "Nothing is new" in softabsa("run", "--no-scrape")
    assert read_current_release(fitted_workspace).model_id == first_release.model_id
    softabsa("rollback")
    assert read_current_release(fitted_workspace) == first_release
    # The mirror directory, for programs that do not follow symbolic links, is rolled back too.
    assert not fitted_workspace.mirror_directory.is_symlink()
    for name in ("aspects.duckdb", "reviews.parquet", "report.html"):
        assert (fitted_workspace.mirror_directory / name).samefile(
            fitted_workspace.published_directory / name
        )


def test_nightly_publishes_before_waiting_for_slow_webhook(fitted_workspace, monkeypatch):
    requests, is_done = [], threading.Event()

    class SlowResponseHandler(socketserver.StreamRequestHandler):
        def handle(self):
            path = self.rfile.readline().split()[1].decode()
            requests.append((path, read_current_release(fitted_workspace).run_id))
            length = 10**6  # the body arrives at one byte per 0.05 s
            self.wfile.write(f"HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n".encode())
            with suppress(OSError):
                while not is_done.wait(0.05):
                    self.wfile.write(b"x")

    monkeypatch.setattr("softabsa.app.alerting.destinations.DELIVERY_TIMEOUT_SECONDS", 3)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), SlowResponseHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        base_url = f"http://127.0.0.1:{server.server_address[1]}"
        with fitted_workspace.settings_file.open("a") as settings:
            settings.write(f'[alerts]\nwebhook = "{base_url}/slow"')
        try:
            summary = run_nightly(scrape=False, as_of=None)
        finally:
            is_done.set()
            server.shutdown()
    run_id = read_current_release(fitted_workspace).run_id
    assert requests == [("/slow", run_id)]
    assert summary.failure_summary == "Alert delivery to webhook failed (no response in 3 s)."


def test_nightly_is_partial_and_notes_each_failed_non_essential_step(fitted_workspace, monkeypatch):
    def raise_error(*_):
        raise RuntimeError("/a/private/path")

    monkeypatch.setattr("flows.nightly.evaluate_on_new_reviews_task", raise_error)
    monkeypatch.setattr("softabsa.app.modelling.training.suggest_synonyms", raise_error)
    with connect_warehouse(fitted_workspace) as db:
        db.execute("delete from review_versions where rowid = 0")  # forces retraining
    state = nightly(scrape=False, return_state=True)
    assert (state.name, state.is_completed()) == ("Partial", False)
    assert "Suggesting synonyms failed" in get_run_summary(state).failure_summary
    [(status, message)] = query_published_tables(
        fitted_workspace, "select status, message from runs where is_current"
    ).values
    assert status == "partial"
    assert message.count("failed (RuntimeError)") == 2
    assert "private" not in message


def test_nightly_failure_reports_cause_without_traceback(workspace):
    workspace.warehouse_file.write_text("not a database" * 1000)
    state = nightly(scrape=False, return_state=True)
    assert state.is_failed()
    assert state.message.startswith("The warehouse is corrupt")
    with get_client(sync_client=True) as client:
        run_filter = {"flow_run_id": {"any_": [state.state_details.flow_run_id]}}
        while not (logs := client.read_logs(LogFilter(**run_filter))):
            time.sleep(0.2)
    assert not any("Traceback" in log.message for log in logs)
