import json
from contextlib import ExitStack
from datetime import timedelta
from types import SimpleNamespace

import pytest
from prefect import flow

from flows.deep_scan import deep_scan
from softabsa.app.config import load_settings
from softabsa.app.ingestion.merging import ingest_reviews
from softabsa.app.readers.json_records import parse_apple_feed_page
from softabsa.app.scrapers.crawler import Crawl
from softabsa.app.scrapers.registry import open_review_lists
from softabsa.app.storage.runs import start_run
from softabsa.app.storage.warehouse import connect_warehouse
from softabsa.app.workspace import get_utc_now
from softabsa.exceptions import SoftabsaError
from tasks.scrape import scrape_apps
from tests.support.fake_play import FAKE_REVIEWER_NAME, FakePlayServer
from tests.support.fake_stores import (
    FAKE_ACCESS_TOKEN,
    FakeAppleServer,
    FakePlayApiServer,
    InjectedFailure,
    run_fake_server,
)

APP_ID = "com.example.one"
ALL_SOURCES_TOML = 'sources = ["play-web", "play-api", "apple-feed"]'
TRANSPORT_FAILURES = [
    InjectedFailure.TOO_MANY_REQUESTS,
    InjectedFailure.UNAVAILABLE,
    InjectedFailure.HANG,
    InjectedFailure.SLOW_BODY,
    InjectedFailure.DROPPED_CONNECTION,
    InjectedFailure.TRUNCATED_BODY,
    InjectedFailure.HTML,
]


@pytest.fixture
def fake_servers(workspace, make_reviews):
    """300 reviews on Play, the last week of them in its API, and 620 in the App Store."""
    play_reviews = make_reviews(300, newest_at=get_utc_now())  # hourly, so a week is 168 reviews
    apple_reviews = make_reviews(620, app_id="42", newest_at=get_utc_now(), prefix="a")
    with ExitStack() as stack:
        servers = SimpleNamespace(
            play=stack.enter_context(run_fake_server(FakePlayServer(play_reviews, page_size=100))),
            api=stack.enter_context(
                run_fake_server(FakePlayApiServer(play_reviews[:168], page_size=50))
            ),
            apple=stack.enter_context(
                run_fake_server(FakeAppleServer(apple_reviews.assign(review_id=range(620))))
            ),
        )
        servers.api.write_credentials(workspace.root / "key.json")
        workspace.settings_file.write_text(f"""
            play.base_url = "{servers.play.base_url}"
            play.api_base_url = "{servers.api.base_url}"
            play.timeout_seconds = 1
            apple = {{base_url = "{servers.apple.base_url}", timeout_seconds = 1}}
            [[apps]]
            id = "{APP_ID}"
            name = "One"
            apple_id = 42
            play_credentials = "key.json"
            {ALL_SOURCES_TOML}
        """)
        yield servers


def replace_in_settings(workspace, old_text, new_text):
    file = workspace.settings_file
    file.write_text(file.read_text().replace(old_text, new_text))


def crawl_source(workspace, source):
    with open_review_lists(load_settings(workspace)) as lists_by_app:
        [review_list] = [
            review_list
            for app_lists in lists_by_app.values()
            for review_list in app_lists
            if review_list.source == source
        ]
        (crawl := Crawl(review_list)).fetch_pages()
    return crawl


@flow
def run_scrape(workspace):
    with start_run(workspace) as run:
        return next(iter(scrape_apps(run)), None)


def query_rows(workspace, query):
    with connect_warehouse(workspace) as db:
        return db.execute(query).fetchall()


def test_scrape_recovers_from_failures_in_all_sources(workspace, fake_servers, prefect_server):
    for server in vars(fake_servers).values():
        for failure in (InjectedFailure.EMPTY_PAGE, *TRANSPORT_FAILURES):
            server.inject_failure(
                failure,
                # A bool as a count: one successful request precedes each of these two failures.
                after_requests=failure in (InjectedFailure.EMPTY_PAGE, InjectedFailure.SLOW_BODY),
            )
    assert run_scrape(workspace).summary == "800 new"  # 300 from Play, and Apple's limit of 500
    assert run_scrape(workspace).summary == "no new reviews"
    count_query = "select store, country, count(*), count(distinct review_id) from review_versions"
    assert query_rows(workspace, f"{count_query} group by all order by all") == [
        ("apple", "gh", 500, 500),
        ("play", None, 300, 300),
    ]
    # Apple serves only the newest 500 hourly reviews, so earlier days are not covered.
    oldest_complete_day = (get_utc_now() - timedelta(hours=499)).date() + timedelta(days=1)
    assert query_rows(workspace, "select first_day from covered_spans where store = 'apple'") == [
        (oldest_complete_day,)
    ]
    query_rows(workspace, f"export database '{workspace.root / 'dump'}'")
    private_key_line = json.loads((workspace.root / "key.json").read_text())[
        "private_key"
    ].splitlines()[1]
    dump_text = "".join(file.read_text() for file in (workspace.root / "dump").iterdir())
    assert not any(
        secret in dump_text for secret in (FAKE_REVIEWER_NAME, FAKE_ACCESS_TOKEN, private_key_line)
    )


@pytest.mark.parametrize("source", ["play", "play-api", "apple"])
def test_crawl_supplies_author_whose_name_ingestion_masks(workspace, fake_servers, source):
    reviews = crawl_source(workspace, source).frame.head(3)
    ingest_reviews(workspace, reviews.assign(title=None, text=FAKE_REVIEWER_NAME), source)
    assert query_rows(workspace, "select text from review_versions") == [("[name]",)] * 3


def test_scrape_fills_gap_from_empty_apple_page_in_later_run(
    workspace, fake_servers, prefect_server
):
    fake_servers.apple.inject_failure(InjectedFailure.EMPTY_PAGE, after_requests=2, n_failures=3)
    fake_servers.play.inject_failure(InjectedFailure.BAD_REQUEST)
    # 618 reviews: 168 from Play's API, and 9 of Apple's 10 pages of 50.
    assert run_scrape(workspace).summary == (
        "failed: Play returned 400 Bad Request "
        "(618 new, Apple returned empty pages, which later runs retry)"
    )
    covered_days_query = "select last_day - first_day from covered_spans where store = 'apple'"
    assert query_rows(workspace, covered_days_query)[0][0] < 5
    assert run_scrape(workspace).summary == "182 new"
    assert query_rows(workspace, covered_days_query)[0][0] >= 19


@pytest.mark.parametrize(
    ("n_good_pages", "n_empty_responses", "n_stored"), [(1, 6, 400), (1, None, 50), (0, None, 0)]
)
def test_scrape_never_takes_empty_apple_pages_for_end_of_list(
    workspace, fake_servers, prefect_server, n_good_pages, n_empty_responses, n_stored
):
    replace_in_settings(workspace, "[[apps]]", "play.since = 2020-01-01\n[[apps]]")
    replace_in_settings(workspace, '"play-web", ', "")
    fake_servers.apple.inject_failure(
        InjectedFailure.EMPTY_PAGE, after_requests=n_good_pages, n_failures=n_empty_responses
    )
    result = run_scrape(workspace)
    assert result.error is None
    assert "Apple returned empty pages" in result.summary
    assert result.n_new == 168 + n_stored
    covered_days_query = "select count(*) from covered_days where store = 'apple'"
    assert query_rows(workspace, covered_days_query)[0][0] <= 3 * n_good_pages
    fake_servers.apple.clear_failures()
    assert run_scrape(workspace).summary == f"{500 - n_stored} new"
    assert query_rows(workspace, covered_days_query)[0][0] in (20, 21)


@pytest.mark.parametrize("has_covered_days", [True, False])
def test_scrape_fails_only_after_four_weeks_of_empty_apple_pages_and_scan_never_does(
    workspace, fake_servers, prefect_server, has_covered_days
):
    replace_in_settings(workspace, ALL_SOURCES_TOML, 'sources = ["apple-feed"]')
    if has_covered_days:
        run_scrape(workspace)
        fake_servers.apple.set_reviews(fake_servers.apple.reviews[:0])  # links no page
    fake_servers.apple.inject_failure(InjectedFailure.EMPTY_PAGE, n_failures=None)
    assert run_scrape(workspace).error is None
    query_rows(
        workspace, "update coverage set first_day = first_day - 29, last_day = last_day - 29"
    )
    query_rows(workspace, "update scrapes set started_at = started_at - interval 29 day")
    with pytest.raises(SoftabsaError, match="Apple has returned empty pages since"):
        run_scrape(workspace)
    assert deep_scan()[0].error is None


def test_migration_repairs_apple_crawl_that_ended_early(workspace, fake_servers, prefect_server):
    apple_reviews = fake_servers.apple.reviews
    fake_servers.apple.set_reviews(apple_reviews[:50])
    run_scrape(workspace)
    # The state that version 0.4 stored with `since` set and pages 2 and 3 empty.
    query_rows(workspace, "update coverage set first_day = '2020-01-01' where store = 'apple'")
    query_rows(workspace, "delete from migrations where name like '%apple_coverage'")
    assert query_rows(workspace, "select first_day from covered_spans where store = 'apple'") == [
        (apple_reviews["reviewed_at"][49].date(),)
    ]
    fake_servers.apple.set_reviews(apple_reviews)
    assert run_scrape(workspace).summary == "450 new"


def test_scrape_uses_only_enabled_sources(workspace, fake_servers, prefect_server):
    replace_in_settings(workspace, ALL_SOURCES_TOML, "sources = []")
    assert run_scrape(workspace) is None
    assert not any(server.requests for server in vars(fake_servers).values())
    replace_in_settings(workspace, "[]", '["play-api"]')
    assert run_scrape(workspace).summary == "168 new"
    # With `play_credentials`, the default excludes Play's public pages.
    replace_in_settings(workspace, 'sources = ["play-api"]', "")
    assert run_scrape(workspace).summary == "500 new"
    assert fake_servers.play.requests == []


def test_play_api_reports_error_reason(workspace, fake_servers, tmp_path):
    fake_servers.api.apps.clear()
    assert crawl_source(workspace, "play-api").error.endswith(
        "403 Forbidden (PERMISSION_DENIED: The caller does not have permission)"
    )
    quota_error = {"message": "Quota exceeded", "errors": [{"reason": "rateLimitExceeded"}]}
    fake_servers.api.error_fields = quota_error
    assert "(rateLimitExceeded: Quota exceeded)" in crawl_source(workspace, "play-api").error
    fake_servers.api.write_credentials(tmp_path / "other.json")  # revokes key.json
    assert "(invalid_grant: Invalid JWT" in crawl_source(workspace, "play-api").error


@pytest.mark.parametrize("source", ["apple", "play-api"])
@pytest.mark.parametrize(
    "failure", [InjectedFailure.BAD_REQUEST, InjectedFailure.UNAVAILABLE, InjectedFailure.HTML]
)
def test_crawl_reports_persistent_failure_and_keeps_earlier_pages(
    workspace, fake_servers, source, failure
):
    (fake_servers.apple if source == "apple" else fake_servers.api).inject_failure(
        failure, after_requests=2, n_failures=None
    )
    crawl = crawl_source(workspace, source)
    assert crawl.error
    assert (crawl.is_complete, len(crawl.frame)) == (False, 100)


@pytest.mark.parametrize("n_reviews", [0, 1, 50, 51, 499])
def test_crawl_completes_short_apple_feed(workspace, fake_servers, n_reviews):
    fake_servers.apple.set_reviews(fake_servers.apple.reviews[:n_reviews])
    crawl = crawl_source(workspace, "apple")
    assert (crawl.is_complete, len(crawl.frame)) == (True, n_reviews)
    # An empty feed may be an outage, so it covers no day.
    assert bool(crawl.get_covered_date_range(get_utc_now().date())) == (n_reviews > 0)


@pytest.mark.parametrize("content", ["", "[]", '{"private_key": "a secret"}', None])
def test_play_api_reports_invalid_credentials_without_leaking_them(
    workspace, fake_servers, content
):
    file = workspace.root / "key.json"
    file.unlink() if content is None else file.write_text(content)
    error = crawl_source(workspace, "play-api").error
    assert "play_credentials" in error
    assert "secret" not in error


def test_open_review_lists_omits_apple_if_only_play_is_loopback(workspace):
    workspace.settings_file.write_text('play.base_url = "http://127.0.0.1:9"')
    with open_review_lists(load_settings(workspace)) as lists_by_app:
        assert {
            review_list.source for app_lists in lists_by_app.values() for review_list in app_lists
        } == {"play"}


def test_check_apps_validates_ids_against_app_stores(workspace, fake_servers, softabsa):
    assert "App 42" in softabsa("check-apps")
    replace_in_settings(workspace, "= 42", "= 43")
    with pytest.raises(SoftabsaError, match="1 of 3 checks"):
        softabsa("check-apps")


def test_parse_apple_feed_page_accepts_captured_page(real_data_directory):
    page = json.loads((real_data_directory / "wire" / "apple-page.json").read_bytes())
    assert (
        sum(bool(row["stars"] and row["reviewed_at"]) for row in parse_apple_feed_page(page)) == 50
    )
