import re
import socket
import time
from contextlib import closing
from datetime import datetime
from email.utils import formatdate
from threading import Thread

import pytest

from softabsa.app.config import App, PlaySettings
from softabsa.app.scrapers import source
from softabsa.app.scrapers.crawler import Crawl
from softabsa.app.scrapers.google_play import PlayWebList
from softabsa.app.scrapers.source import StoreClient, parse_retry_after
from tests.support.fake_play import (
    FakePlayServer,
    InjectedFailure,
    create_self_signed_tls_context,
    run_fake_play_server,
)

APP_ID = "com.example.one"
NON_RETRYABLE_FAILURES = {
    InjectedFailure.BAD_REQUEST,
    InjectedFailure.NOT_FOUND,
    InjectedFailure.NEW_LAYOUT,
}
VALID_LAYOUT_VARIANTS = {
    InjectedFailure.FEWER_FIELDS,
    InjectedFailure.NO_TRAILER,
    InjectedFailure.LONG_TRAILER,
}
SPURIOUS_LIST_ENDS = {
    InjectedFailure.SPURIOUS_END,
    InjectedFailure.EMPTY_PAYLOAD,
    InjectedFailure.END_STATUS,
}


def crawl_with_client(store_client, app_id=APP_ID, **crawl_options):
    crawl = Crawl(PlayWebList(App(id=app_id, name="One"), store_client, "en"), **crawl_options)
    crawl.fetch_pages()
    return crawl


def crawl_url(base_url, app_id=APP_ID, timeout_seconds=0.3, **crawl_options):
    settings = PlaySettings(base_url=base_url, timeout_seconds=timeout_seconds)
    with closing(StoreClient("Play", settings)) as client:
        return crawl_with_client(client, app_id, **crawl_options)


@pytest.fixture
def play_server(make_reviews):
    """Five pages of 10 reviews of APP_ID, and the app com.example.new, which has no reviews."""
    with run_fake_play_server(make_reviews(50), apps=["com.example.new"], page_size=10) as server:
        yield server


@pytest.fixture
def sleep_durations(monkeypatch):
    """Record the sleeps of StoreClient, and advance a fake clock instead of sleeping."""
    sleep_durations = []
    monkeypatch.setattr(source, "monotonic", lambda: sum(sleep_durations))
    monkeypatch.setattr(StoreClient, "_sleep", lambda _, seconds: sleep_durations.append(seconds))
    monkeypatch.setattr(source, "INITIAL_BACKOFF_SECONDS", 1)
    return sleep_durations


@pytest.mark.parametrize(
    "failure", [failure for failure in InjectedFailure if failure not in NON_RETRYABLE_FAILURES]
)
def test_crawl_recovers_from_one_failure_without_loss_or_duplicates(play_server, failure):
    play_server.inject_failure(failure, after_requests=2)
    crawl = crawl_url(play_server.base_url)
    assert crawl.is_complete
    assert list(crawl.frame["review_id"]) == list(play_server.reviews["review_id"])


@pytest.mark.parametrize(
    "failure",
    [
        failure
        for failure in InjectedFailure
        if failure not in VALID_LAYOUT_VARIANTS | SPURIOUS_LIST_ENDS
    ],
)
def test_crawl_reports_persistent_failure_and_keeps_earlier_pages(
    play_server, failure, monkeypatch, request
):
    # Throttling is retried until the deadline, so these cases need the fake clock.
    if failure in (InjectedFailure.TOO_MANY_REQUESTS, InjectedFailure.GATEWAY_ERROR):
        request.getfixturevalue("sleep_durations")
    monkeypatch.setattr(source, "MAX_REQUEST_ATTEMPTS", 3)
    play_server.inject_failure(failure, after_requests=2, n_failures=None)
    crawl = crawl_url(play_server.base_url)
    assert crawl.error
    assert not crawl.is_complete
    assert list(crawl.frame["review_id"][:20]) == list(play_server.reviews["review_id"][:20])


def test_crawl_stops_at_pagination_cutoff_and_sends_cookies(play_server):
    crawl = crawl_url(
        play_server.base_url, pagination_cutoff=datetime(2025, 5, 31, 10), timeout_seconds=10
    )
    assert len(crawl.frame) == 20  # the cutoff is in the second page of 10, which is kept whole
    assert [request.cookie for request in play_server.requests] == [None, "NID=stand-in"]


def test_crawl_excludes_reviews_before_since(play_server):
    assert len(crawl_url(play_server.base_url, since=datetime(2025, 5, 31)).frame) == 25


def test_crawl_distinguishes_unknown_app_from_app_without_reviews(play_server):
    assert crawl_url(play_server.base_url, "com.example.new").is_complete
    assert re.search(
        r"has no app with the id com\.example\.typo",
        crawl_url(play_server.base_url, "com.example.typo").error,
    )


def test_store_client_doubles_backoff_and_honours_retry_after(play_server, sleep_durations):
    play_server.inject_failure(InjectedFailure.UNAVAILABLE, n_failures=3)
    play_server.inject_failure(InjectedFailure.TOO_MANY_REQUESTS, after_requests=1, retry_after=15)
    assert crawl_url(play_server.base_url, timeout_seconds=10).is_complete
    # Three doubling backoffs, then a 1 s backoff and the remaining 14 s of Retry-After.
    assert sleep_durations == [1, 2, 4, 1, 14]


def test_store_client_fails_fast_after_long_retry_after(play_server, sleep_durations):
    play_server.inject_failure(InjectedFailure.TOO_MANY_REQUESTS, retry_after=3600)
    with closing(StoreClient("Play", PlaySettings(base_url=play_server.base_url))) as client:
        for app_id in (APP_ID, "com.example.new"):
            assert re.search(r"429 .* delay of 3,600 s", crawl_with_client(client, app_id).error)
    assert (len(play_server.requests), sleep_durations) == (1, [])


@pytest.mark.parametrize(("n_failures", "retry_after"), [(1, 30), (1, 120), (7, 20)])
def test_store_client_retries_until_throttling_ends_after_first_success(
    play_server, sleep_durations, n_failures, retry_after
):
    play_server.inject_failure(
        InjectedFailure.TOO_MANY_REQUESTS, after_requests=1, n_failures=1, retry_after=retry_after
    )
    play_server.inject_failure(InjectedFailure.TOO_MANY_REQUESTS, n_failures=n_failures - 1)
    assert crawl_url(play_server.base_url, timeout_seconds=10).is_complete
    # Retry-After determines the first delay, and exponential backoff (at most 30 s) the others.
    assert sum(sleep_durations) == (
        retry_after if n_failures == 1 else 20 + 2 + 4 + 8 + 16 + 30 + 30
    )


def test_store_client_stops_early_if_throttled_before_any_success(play_server, sleep_durations):
    play_server.inject_failure(InjectedFailure.TOO_MANY_REQUESTS, n_failures=None)
    assert re.search("429", crawl_url(play_server.base_url, timeout_seconds=10).error)
    assert sleep_durations == [1, 2, 4, 8]


def test_store_client_retries_gateway_error_and_delays_other_apps(play_server, sleep_durations):
    play_server.inject_failure(InjectedFailure.GATEWAY_ERROR, n_failures=7)
    assert crawl_url(play_server.base_url, timeout_seconds=10).is_complete
    assert sleep_durations == [1, 2, 4, 8, 16, 30, 30]

    play_server.inject_failure(InjectedFailure.GATEWAY_ERROR)
    sleep_durations.clear()
    with closing(StoreClient("Play", PlaySettings(base_url=play_server.base_url))) as client:

        def crawl_another_app_during_sleep(_seconds):
            del client._sleep  # later sleeps use the class's method again
            assert crawl_with_client(client, "com.example.new").is_complete

        client._sleep = crawl_another_app_during_sleep
        assert crawl_with_client(client).is_complete
    assert sleep_durations == [1]


def test_store_client_retries_timeout_that_exceeds_retry_deadline(play_server, monkeypatch):
    monkeypatch.setattr(source, "RETRY_DEADLINE_BEFORE_SUCCESS_SECONDS", 0.1)
    play_server.inject_failure(InjectedFailure.HANG)
    assert crawl_url(play_server.base_url, timeout_seconds=1).is_complete


def test_store_client_excludes_idle_time_from_retry_deadline(play_server, sleep_durations):
    with closing(StoreClient("Play", PlaySettings(base_url=play_server.base_url))) as client:
        for _ in range(2):  # before and after the client's first success
            sleep_durations.append(600)  # another source's crawl
            play_server.inject_failure(InjectedFailure.UNAVAILABLE, n_failures=3)
            play_server.inject_failure(InjectedFailure.TOO_MANY_REQUESTS, retry_after=2)
            assert crawl_with_client(client).is_complete


def test_store_client_follows_only_same_origin_redirects(play_server, make_reviews, monkeypatch):
    original_do_get = play_server.RequestHandlerClass.do_GET

    def send_redirect(handler):
        if "moved" in handler.path:
            return original_do_get(handler)
        handler.send_response(302)
        handler.send_header("Location", f"{play_server.base_url}{handler.path}&moved=1")
        return handler.end_headers()

    monkeypatch.setattr(play_server.RequestHandlerClass, "do_GET", send_redirect)
    assert crawl_url(play_server.base_url, "com.example.new", timeout_seconds=10).is_complete
    with run_fake_play_server(make_reviews(1)) as other_server:
        assert (
            "302" in crawl_url(other_server.base_url, "com.example.new", timeout_seconds=10).error
        )


def test_store_client_rate_limits_except_on_loopback(play_server, sleep_durations, monkeypatch):
    crawl_url(play_server.base_url, timeout_seconds=10)
    assert sleep_durations == []
    monkeypatch.setattr(PlaySettings, "is_loopback", False)
    monkeypatch.setenv("no_proxy", "*")
    crawl_url(play_server.base_url, timeout_seconds=10)
    assert sleep_durations == [1, 1, 1, 1]  # the request interval between each two of five pages


def test_parse_retry_after_accepts_seconds_or_date():
    assert parse_retry_after("7") == 7
    assert 3000 < parse_retry_after(formatdate(time.time() + 3600, usegmt=True)) <= 3600
    for header in ("", "soon", "-5", "nan", "inf", "Wed, 21 Oct 2015 07:28:00 GMT"):
        assert parse_retry_after(header) == 0


def test_store_client_reports_refused_connection():
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        assert re.search(
            r"cannot connect to 127\.0\.0\.1",
            crawl_url(f"http://127.0.0.1:{non_listening_socket.getsockname()[1]}").error,
        )


def test_store_client_rejects_untrusted_certificate(make_reviews, tmp_path):
    context = create_self_signed_tls_context(tmp_path / "self-signed.pem")
    with FakePlayServer(make_reviews(1)) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        assert re.search(
            "CERTIFICATE_VERIFY_FAILED",
            crawl_url(server.base_url.replace("http", "https"), timeout_seconds=10).error,
        )
        server.shutdown()
