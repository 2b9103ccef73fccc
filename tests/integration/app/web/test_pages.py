import io
import random
import re

import pytest
from openpyxl import load_workbook
from starlette.testclient import TestClient

from softabsa.app.storage.decisions import load_pending_decisions
from softabsa.app.web.explorer import DOWNLOADABLE_LISTS, GET_HANDLERS, create_explorer_app
from tests.support.explorer import (
    MALICIOUS_TEXT,
    MY_APP,
    STALE_APP,
    TWO_STORE_APP,
    download_csv_rows,
    get_count_links,
    get_page_text,
    query_release,
)
from tests.support.publishing import publish_test_release


def test_root_redirects_to_my_app_with_explicit_dates(client, twelve_app_workspace):
    [(since, until)] = query_release(
        twelve_app_workspace,
        "select max(reviewed_at)::date - 89, max(reviewed_at)::date from reviews",
    )
    response = client.get("/")
    assert response.url.query.decode() == f"app={MY_APP}&since={since}&until={until}"
    assert re.findall(r'<option value="([^"]+)"', response.text)[0] == MY_APP


@pytest.mark.parametrize(
    "url",
    [
        "/",
        "overview",
        f"overview?app={TWO_STORE_APP}&store=apple",
        f"problems?app={MY_APP}&version=5.0.0",
        f"reviews?app={MY_APP}&aspect=login",
        "reviews?q=cannot+log+in",
        "incidents",
    ],
)
def test_count_link_selects_that_many_reviews(client, url):
    counts = list(get_count_links(client.get(url)).items())
    for link, count in [counts[0], *random.Random(0).sample(counts, min(3, len(counts)))]:
        assert len({row["review_id"] for row in download_csv_rows(client, link)}) == count, link


def test_explorer_metrics_match_published_tables(client, twelve_app_workspace):
    downloaded_rows = download_csv_rows(client, str(client.get("/").url), "aspects")
    published_rows = query_release(
        twelve_app_workspace,
        "select aspect_id, n_complaints, complaint_rate_high, peer_complaint_rate"
        f" from peer_comparison where app_id = '{MY_APP}' and grain = 'last_90_days'"
        " and n_complaints > 0",
    )
    by_aspect = {row["aspect_id"]: row for row in downloaded_rows}
    assert published_rows
    for aspect_id, *expected_metrics in published_rows:
        metrics = [
            float(by_aspect[aspect_id][name]) for name in ("n_reviews", "rate_high", "peer_rate")
        ]
        assert metrics == pytest.approx(expected_metrics)


def test_review_list_filters_by_store_and_version(client, twelve_app_workspace):
    rows = download_csv_rows(client, f"?app={TWO_STORE_APP}&store=apple&version=5.0.0")
    expected = query_release(
        twelve_app_workspace,
        f"select review_id from reviews where app_id = '{TWO_STORE_APP}' and store = 'apple'"
        " and app_version = '5.0.0' order by reviewed_at desc",
    )
    assert [(row["review_id"],) for row in rows] == expected != []


def test_aspect_chart_shows_peers_app_versions_and_incidents(client):
    response = client.get(f"reviews?app={MY_APP}&aspect=login&by=month")
    for css_class in ("band", "peers"):
        assert f'<path class="{css_class}" d="M' in response.text
    assert '<rect class="incident"' in response.text
    assert re.search(r'class="centred version"[^>]*>5.0.0<', response.text)
    assert re.search(r"Peers: .*Harmattan Bank", get_page_text(response))
    assert "<mark>" in response.text


@pytest.mark.parametrize("page", ["overview", "problems", "reviews", "incidents", "critical"])
def test_page_distinguishes_not_covered_from_zero(client, twelve_app_workspace, page):
    [(until,)] = query_release(twelve_app_workspace, "select max(reviewed_at)::date from reviews")
    page_text = get_page_text(
        client.get(f"{page}?app={STALE_APP}&since={until.replace(day=1)}&until={until}")
    )
    content = page_text.partition("Not covered.")[2].partition("From the release")[0]
    assert "nothing is known" in content
    assert not re.search(r"\b0 reviews|\bNone\b|No (incident|review|specific)", content)


def test_download_has_empty_cells_for_uncovered_app_or_period(client):
    recent_url = str(client.get("/").url).replace(f"app={MY_APP}", "subset=complaining")
    [stale_app] = [
        row for row in download_csv_rows(client, recent_url, "apps") if row["app_id"] == STALE_APP
    ]
    assert stale_app["n_reviews"] == stale_app["n_matches"] == stale_app["rate"] == ""
    until = recent_url.partition("until=")[2]
    periods = download_csv_rows(
        client, f"?app={STALE_APP}&until={until}&by=month&aspect=login", "trend"
    )
    assert periods[0]["n_matches"].isdigit()
    assert periods[-1]["n_matches"] == ""


def test_byline_omits_reply_status_for_source_without_replies(client):
    assert "no reply" in get_page_text(client.get(f"reviews?app={MY_APP}"))
    assert "no reply" not in get_page_text(client.get(f"reviews?app={STALE_APP}"))


def test_download_escapes_spreadsheet_formulas(client):
    url = "review=hostile-1"
    assert download_csv_rows(client, f"?{url}")[0]["text"] == f"'{MALICIOUS_TEXT}"
    workbook_bytes = client.get(f"download?list=reviews&format=xlsx&{url}").content
    header, row = load_workbook(io.BytesIO(workbook_bytes)).active.rows
    cell = row[[name.value for name in header].index("text")]
    assert (cell.data_type, cell.value) == ("s", MALICIOUS_TEXT)


@pytest.mark.parametrize(
    "name", [name for name in DOWNLOADABLE_LISTS if name != "corrected"]
)  # the "corrected" list requires labels
def test_download_returns_rows_for_every_list(client, name):
    workbook_bytes = client.get(f"download?list={name}&format=xlsx&app={MY_APP}").content
    assert load_workbook(io.BytesIO(workbook_bytes)).active.max_row > 1


@pytest.mark.parametrize(
    ("url", "status", "cause"),
    [
        ("reviews?since=tomorrow", 400, "since"),
        ("reviews?until=9999-12-31", 400, "until"),
        ("reviews?since=2025-02-02&until=2025-01-01", 400, "is after until"),
        ("reviews?page=0", 400, "page must be"),
        ("reviews?app=%27+or+1%3D1--", 404, "No app has"),
        ("reviews?problem=gone", 404, "no problem with the id"),
        ("correct?id=gone", 404, "no review with the id"),
        ("download?list=runs", 400, "Cannot download"),
        ("reports/..", 404, "no such report"),
        ("reports/gone/evidently", 404, "no such report"),
    ],
)
def test_explorer_reports_invalid_url(client, url, status, cause):
    response = client.get(url.replace("..", "%2E%2E"))
    assert (response.status_code, cause in response.text) == (status, True)


def test_forms_show_decision_immediately_and_prevent_open_redirect(writable_workspace):
    client = TestClient(create_explorer_app(writable_workspace))
    complaint, *_ = download_csv_rows(client, "?status=flagged", "critical")
    [(aspect_id,)] = query_release(
        writable_workspace,
        f"select aspect_id from aspects where aspect_name = '{complaint['aspect_name']}'",
    )
    form = {"review_id": complaint["review_id"], "aspect_id": aspect_id, "verdict": "rejected"}
    assert "Rejected 1" in get_page_text(client.post("critical", data=form))
    assert client.post("critical", data=form | {"verdict": "maybe"}).status_code == 400
    form = {"id": complaint["review_id"], "back": "//127.0.0.1:9/x"}
    response = client.post("correct", data=form, follow_redirects=False)
    assert response.headers["location"].startswith("reviews?")
    assert [decision.kind for decision in load_pending_decisions(writable_workspace)] == [
        "critical",
        "label",
    ]


def test_explorer_reports_missing_release(workspace):
    assert "Nothing is published" in TestClient(create_explorer_app(workspace)).get("/").text


def test_pages_without_model_do_not_report_zero_complaints(workspace):
    publish_test_release(workspace, has_model=False)
    client = TestClient(create_explorer_app(workspace))
    for page in GET_HANDLERS.keys() - {"/correct", "/label", "/download"}:
        page_text = get_page_text(client.get(page))
        assert "There is no model yet" in page_text
        assert not re.search(r"With a complaint|No specific problem|None on", page_text)
