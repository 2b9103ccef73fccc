import json
import ssl
import subprocess
import sys
from datetime import datetime

import google_play_scraper
import pytest
from hypothesis import given
from hypothesis import strategies as st

from softabsa.app.scrapers import google_play
from tests.support.fake_play import (
    FAKE_REPLY_TEXT,
    FAKE_REVIEWER_NAME,
    build_reviews_response,
    encode_review_with_author,
    run_fake_play_server,
)


def wrap_payload(payload):
    return ")]}'\n\n" + json.dumps([["wrb.fr", "oCPfdb", json.dumps(payload)]])


def test_fake_play_server_is_compatible_with_google_play_scraper(make_reviews, monkeypatch):
    reviews = make_reviews(45).assign(app_version="1.10")
    with run_fake_play_server(reviews, page_size=10) as play_server:
        for name in ("Reviews", "Detail"):
            request_format = getattr(google_play.Formats, name)
            local_url = request_format.URL_FORMAT.replace(
                "https://play.google.com", play_server.base_url
            )
            assert local_url.startswith("http://127.0.0.1")
            monkeypatch.setattr(request_format, "URL_FORMAT", local_url)
            monkeypatch.setattr(request_format, "FALLBACK_URL_FORMAT", local_url, raising=False)
        rows, _ = google_play_scraper.reviews("com.example.one", count=100)
        other_country_rows, _ = google_play_scraper.reviews(
            "com.example.one", count=100, country="ng"
        )
        assert google_play_scraper.app("com.example.one")["title"] == "com.example.one"
    assert len(play_server.requests) == 10
    assert rows == other_country_rows
    assert [row["reviewId"] for row in rows] == list(reviews["review_id"])
    assert [row["content"] for row in rows] == list(reviews["text"])
    assert (rows[3]["userName"], rows[3]["replyContent"]) == (FAKE_REVIEWER_NAME, FAKE_REPLY_TEXT)
    assert (rows[3]["score"], rows[3]["appVersion"]) == (4, "1.10")


def test_google_play_import_keeps_certificate_verification():
    assert ssl._create_default_https_context().verify_mode == ssl.CERT_REQUIRED


def test_extract_time_returns_utc_in_any_time_zone():
    code = (
        "from softabsa.app.scrapers.google_play import _extract_time;"
        " print(_extract_time([0] * 5 + [[86400]], 'at'))"
    )
    result = subprocess.run(
        [sys.executable, "-c", code], env={"TZ": "JST-9"}, capture_output=True, text=True
    )
    assert result.stdout.strip() == "1970-01-02 00:00:00"


def test_parsers_accept_captured_play_responses(real_data_directory):
    # Captured HTTP responses. oCPfdb and UsvDTd are the ids of the current and the legacy RPC.
    directory = real_data_directory / "wire"
    page = google_play.parse_play_page(
        wrap_payload(json.loads((directory / "oCPfdb-payload.json").read_text()))
    )
    legacy_page = google_play.parse_play_page((directory / "UsvDTd-page.txt").read_text())
    assert (len(page.rows), len(legacy_page.rows)) == (20, 150)
    assert page.next_token and legacy_page.next_token
    # The first four values are the id, the time, the stars and the text.
    assert all(all(list(review.values())[:4]) for review in page.rows + legacy_page.rows)
    details = (directory / "details-ds5.json").read_text()
    assert google_play.parse_play_title(
        f"AF_initDataCallback({{key: 'ds:5', data:{details}, sideChannel: {{}}}});</script>"
    )


@given(st.text())
def test_parse_play_page_preserves_any_text(text):
    text += "com.google.play.gateway.proto.PlayGatewayError"  # must not be read as an error
    row = encode_review_with_author(
        {"review_id": "a", "reviewed_at": datetime(2025, 1, 2), "text": text}
    )
    [review] = google_play.parse_play_page(build_reviews_response([row], token=None)).rows
    assert (review["text"], review["reviewed_at"]) == (text, datetime(2025, 1, 2))


JSON_VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.just(FAKE_REVIEWER_NAME),
    lambda inner: st.lists(inner, max_size=8) | st.dictionaries(st.just("a"), inner),
)


@given(JSON_VALUES)
def test_parse_play_page_never_includes_payload_in_errors(payload):
    try:
        page = google_play.parse_play_page(wrap_payload(payload))
    except google_play.SourceError as error:
        assert FAKE_REVIEWER_NAME not in str(error)
    else:
        assert page.next_token is None


@pytest.mark.parametrize("payload", [None, [[], "token"], [[], [None, 'a"b']], {"rows": []}])
def test_parse_play_page_rejects_unknown_layout(payload):
    with pytest.raises(google_play.SourceError):
        google_play.parse_play_page(wrap_payload(payload))


def test_build_play_request_body_escapes_plus_in_token():
    assert b"a%2Bb" in google_play.build_play_request_body(
        "com.example.one", page_size=10, token="a+b"
    )
