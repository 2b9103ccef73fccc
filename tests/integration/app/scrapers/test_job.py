import time
from datetime import date, datetime

import pandas as pd
import pytest
from click.testing import CliRunner
from prefect import flow, get_client
from prefect.artifacts import Artifact
from prefect.client.schemas.sorting import TaskRunSort

from flows.cli.run import scan
from flows.deep_scan import deep_scan
from softabsa.app.ingestion.merging import ingest_reviews
from softabsa.app.storage.runs import start_run
from softabsa.app.storage.warehouse import connect_warehouse
from softabsa.exceptions import SoftabsaError
from tasks.scrape import scrape_apps
from tests.support.fake_play import (
    FAKE_AVATAR_URL,
    FAKE_PROFILE_ID,
    FAKE_REVIEWER_NAME,
    InjectedFailure,
    run_fake_play_server,
)

pytestmark = pytest.mark.usefixtures("prefect_server")

APP_ONE, APP_TWO = "com.example.one", "com.example.two"


def write_settings(workspace, play_server, *app_ids, play_settings=""):
    """Write settings that name each app after the last part of its id, such as "One"."""
    apps = "".join(f'[[apps]]\nid = "{id_}"\nname = "{id_[12:].title()}"\n' for id_ in app_ids)
    workspace.settings_file.write_text(
        f'[play]\nbase_url = "{play_server.base_url}"\n{play_settings}\n{apps}'
    )


def run_scrape(workspace):
    @flow
    def scrape_flow():
        with start_run(workspace) as run:
            return scrape_apps(run)

    return scrape_flow()


def query_column(workspace, query):
    with connect_warehouse(workspace) as db:
        return [value for (value,) in db.execute(query).fetchall()]


def query_stored_ids(workspace):
    return sorted(query_column(workspace, "select review_id from review_versions"))


def test_scrape_recovers_from_failures_and_is_idempotent(workspace, make_reviews):
    with run_fake_play_server(make_reviews(700), page_size=100) as play_server:
        write_settings(workspace, play_server, APP_ONE, play_settings="timeout_seconds = 1")
        for failure_name in [
            "TOO_MANY_REQUESTS",
            "UNAVAILABLE",
            "HANG",
            "TRUNCATED_BODY",
            "DATA_ERROR",
        ]:
            play_server.inject_failure(InjectedFailure[failure_name], after_requests=1)
        [first_result] = run_scrape(workspace)
        [second_result] = run_scrape(workspace)
    assert (first_result.n_new, first_result.error) == (700, None)
    # The second scrape fetches two pages, which cover the 7-day overlap before the checkpoint.
    assert (second_result.n_fetched, second_result.summary) == (200, "no new reviews")
    assert query_stored_ids(workspace) == sorted(play_server.reviews["review_id"])


def test_scrape_keeps_pages_of_interrupted_crawl_and_later_fills_gap(workspace, make_reviews):
    with run_fake_play_server(make_reviews(10), page_size=100) as play_server:
        write_settings(workspace, play_server, APP_ONE)
        run_scrape(workspace)
        play_server.add_reviews(make_reviews(600, newest_at=datetime(2025, 8, 1), prefix="new"))
        play_server.add_reviews(make_reviews(1, newest_at=datetime(2025, 5, 29), prefix="late"))
        play_server.inject_failure(InjectedFailure.UNAVAILABLE, after_requests=1, n_failures=None)
        with pytest.raises(SoftabsaError, match=r"Every app failed\. One: Play returned 503"):
            run_scrape(workspace)
        assert len(query_stored_ids(workspace)) == 110  # the first 10, and one page of 100
        play_server.clear_failures()
        run_scrape(workspace)
    assert query_stored_ids(workspace) == sorted(play_server.reviews["review_id"])
    assert query_column(workspace, "select is_complete from scrapes order by rowid") == [
        True,
        False,
        True,
    ]


@pytest.mark.parametrize(
    "expired_token_response", [None, InjectedFailure.BAD_REQUEST, InjectedFailure.END_STATUS]
)
def test_backfill_resumes_after_interruption(
    workspace, make_reviews, monkeypatch, expired_token_response
):
    monkeypatch.setattr("softabsa.app.scrapers.crawler.BACKFILL_BATCH_SIZE", 300)
    with run_fake_play_server(make_reviews(900), page_size=100) as play_server:
        write_settings(workspace, play_server, APP_ONE)
        play_server.inject_failure(InjectedFailure.BAD_REQUEST, after_requests=5)
        assert run_scrape(workspace)[0].n_new == 500
        if expired_token_response is InjectedFailure.BAD_REQUEST:
            play_server.inject_failure(expired_token_response, after_requests=2)
            assert run_scrape(workspace)[0].error
        elif expired_token_response:
            play_server.inject_failure(expired_token_response, after_requests=2, n_failures=2)
        play_server.requests.clear()
        assert run_scrape(workspace)[0].summary == "400 new"
    # 2 pages for the incremental crawl; the backfill resumes (4 pages) or restarts (9 pages).
    n_requests = {None: 4, InjectedFailure.BAD_REQUEST: 9, InjectedFailure.END_STATUS: 2 + 9}
    assert len(play_server.requests) == 2 + n_requests[expired_token_response]
    assert query_stored_ids(workspace) == sorted(play_server.reviews["review_id"])
    assert query_column(workspace, "select first_day from covered_spans") == [date(2025, 4, 24)]


@pytest.mark.parametrize(
    ("page_size", "n_pages", "first_day"),
    # The 200th review is from 17:00 on 23 May. Only a short page proves that no older one exists.
    [(200, 1, date(2025, 5, 24)), (100, 2, date(2025, 5, 24)), (199, 1, date(2025, 5, 23))],
)
def test_scrape_ends_list_at_status_3_and_covers_only_fetched_days(
    workspace, make_reviews, page_size, n_pages, first_day
):
    with run_fake_play_server(make_reviews(300), page_size=page_size) as play_server:
        write_settings(workspace, play_server, APP_ONE, play_settings="since = 2025-01-01")
        play_server.inject_failure(
            InjectedFailure.END_STATUS, after_requests=n_pages, n_failures=None
        )
        assert run_scrape(workspace)[0].summary == f"{page_size * n_pages} new"
        # In the response to a request without a token, status 3 is an error.
        with pytest.raises(SoftabsaError, match="Play returned an error"):
            run_scrape(workspace)
    assert query_column(workspace, "select first_day from covered_spans") == [first_day]


def test_deep_scan_is_skipped_within_min_days_apart(workspace, make_reviews):
    with run_fake_play_server(make_reviews(40)) as play_server:
        write_settings(workspace, play_server, APP_ONE)
        run_scrape(workspace)
        play_server.delete_reviews(f"{APP_ONE}-r7")
        # A scan returns one result per app, and a skipped scan returns none.
        assert [len(deep_scan(min_days_apart=3)) for _ in range(3)] == [1, 0, 0]
    assert query_column(workspace, "select review_id from deleted_reviews") == []


def test_backfill_is_not_shortened_by_imported_reviews(workspace, make_reviews):
    reviews = make_reviews(400).assign(app_version=None, thumbs_up=0)
    ingest_reviews(workspace, reviews[:5], "a file")
    with run_fake_play_server(reviews, page_size=100) as play_server:
        write_settings(workspace, play_server, APP_ONE)
        assert run_scrape(workspace)[0].n_new == 395


def test_scrape_reports_per_app_and_stores_no_personal_data(workspace, make_reviews):
    changed_app = "com.example.changed"
    reviews = pd.concat([make_reviews(30, app_id) for app_id in (APP_ONE, APP_TWO, changed_app)])
    with run_fake_play_server(reviews, apps=["com.example.new"]) as play_server:
        write_settings(
            workspace,
            play_server,
            APP_ONE,
            APP_TWO,
            changed_app,
            "com.example.new",
            "com.example.typo",
        )
        play_server.edit_review(f"{APP_TWO}-r1", stars=9)
        play_server.inject_failure(InjectedFailure.DATA_ERROR, n_failures=None, app_id=APP_ONE)
        play_server.inject_failure(InjectedFailure.NEW_LAYOUT, n_failures=None, app_id=changed_app)
        one_result, two_result, changed_result, new_result, typo_result = run_scrape(workspace)
    assert one_result.summary == "failed: Play returned an error instead of reviews"
    assert two_result.summary == "29 new, 1 quarantined"
    assert "changed its format" in changed_result.error
    assert new_result.summary == "Play lists no reviews in en"
    assert "has no app with the id com.example.typo" in typo_result.error
    assert query_column(workspace, "select app_id from bookmarks") == [APP_TWO]

    artifact_text = Artifact.get("scrape").data + Artifact.get("validation").data
    assert "29 new, 1 quarantined" in artifact_text
    with get_client(sync_client=True) as prefect_client:
        expected_states = {
            ("Two: scrape", "Completed"),
            ("Typo: scrape", "Failed"),
            ("Changed: validate and store", "Failed"),
        }
        for _ in range(300):  # the server records task states asynchronously
            states = {
                (run.name, run.state_name)
                for run in prefect_client.read_task_runs(sort=TaskRunSort.EXPECTED_START_TIME_DESC)
            }
            if states >= expected_states:
                break
            time.sleep(0.2)
    assert states >= expected_states
    # Export the warehouse, because a byte search could miss a name in its compressed file.
    with connect_warehouse(workspace) as db:
        db.execute(f"export database '{workspace.root / 'dump'}'")
    stored_bytes = artifact_text.encode() + b"".join(
        path.read_bytes() for path in workspace.root.rglob("*") if path.is_file()
    )
    assert b"Transfer r3 was slow" in stored_bytes
    for personal_value in (FAKE_REVIEWER_NAME, FAKE_PROFILE_ID, FAKE_AVATAR_URL):
        assert personal_value.encode() not in stored_bytes


def test_scrape_crawls_each_language_and_covers_days_only_if_all_succeed(workspace, make_reviews):
    reviews = make_reviews(6).assign(language=["en", "fr"] * 3)
    with run_fake_play_server(reviews) as play_server:
        write_settings(
            workspace, play_server, APP_ONE, play_settings='languages = ["en", "fr", "ha"]'
        )
        play_server.inject_failure(InjectedFailure.BAD_REQUEST)
        assert run_scrape(workspace)[0].n_new == 3
        assert query_column(workspace, "select first_day from covered_spans") == []
        assert run_scrape(workspace)[0].summary == "3 new, Play lists no reviews in ha"
    assert query_column(workspace, "select first_day from covered_spans") == [date(2025, 5, 31)]


def test_deep_scan_finds_replies_and_edits_of_old_reviews(workspace, make_reviews):
    with run_fake_play_server(make_reviews(400), page_size=100) as play_server:
        write_settings(workspace, play_server, APP_ONE)
        run_scrape(workspace)
        play_server.add_reply(f"{APP_ONE}-r399", datetime(2025, 6, 9))
        play_server.edit_review(
            f"{APP_ONE}-r398", text="Fixed now", reviewed_at=datetime(2025, 6, 8)
        )
        result = CliRunner().invoke(scan)
    assert "One: 400 listed; 1 edited" in result.output
    reply_query = f"select replied_at from review_versions where review_id = '{APP_ONE}-r399'"
    assert query_column(workspace, reply_query) == [datetime(2025, 6, 9)]
    assert query_column(workspace, "select kind from scrapes order by rowid") == ["nightly", "deep"]


def test_deep_scan_fails_only_the_app_with_mass_deletion(workspace, make_reviews):
    with run_fake_play_server(
        pd.concat([make_reviews(40), make_reviews(5, APP_TWO)])
    ) as play_server:
        write_settings(workspace, play_server, APP_ONE, APP_TWO)
        deep_scan()
        play_server.delete_reviews(*play_server.reviews["review_id"][:20])
        with pytest.raises(SoftabsaError, match=r"One: 20 of 40 .* other apps were scanned"):
            deep_scan()
        # A review counts as deleted only after two consecutive scans have missed it.
        assert deep_scan(accept_missing=True)[0].n_deleted == 0
        assert deep_scan()[0].summary == "20 deleted"
