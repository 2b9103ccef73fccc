"""Coverage handling, from `softabsa import` to one release of stale and current apps.

Each review's text determines its stars and its mocked predictions.
"""

from datetime import timedelta

import pandas as pd
import pytest
from click.testing import CliRunner
from starlette.testclient import TestClient

from flows.cli import cli
from softabsa.app.publishing import status
from softabsa.app.publishing.build import publish_release
from softabsa.app.publishing.queries import load_bundled_queries
from softabsa.app.storage.releases import REPORT_FILE, fetch_rows, open_release
from softabsa.app.storage.runs import RunResults, start_run
from softabsa.app.storage.warehouse import build_staging_tables_sql, connect_warehouse
from softabsa.app.web.explorer import create_explorer_app
from softabsa.app.workspace import WORKSPACE_VARIABLE, Workspace, get_utc_now
from tests.support.explorer import download_csv_rows

YESTERDAY = pd.Timestamp(get_utc_now().date() - timedelta(days=1))

# By app id: the ages in days that its export covers, and the review texts of each day.
# com.old is stale, com.short covers 22 days, com.unanswered has an empty reply column, com.multi
# serves several countries, and com.holed has a gap. "unread" is in an unsupported language.
# The export of com.short has the texts of replies, but not their times.
EXPORT_SPECS = {
    "com.old": (range(235, 330), ["fine", "login hangs"]),
    "com.fresh": (range(200), ["fine", "fine", "fine", "login hangs", "unread"]),
    "com.short": (range(22), ["login hangs"] * 5),
    "com.unanswered": (range(100), ["fine", "login hangs"]),
    "com.multi": (range(100), ["fine", "fine", "fine", "login from Ghana"]),
    "com.mixed": (range(7, 100), ["fine", "login hangs", "login hangs", "login hangs"]),
    "com.holed": ([*range(40), *range(150, 200)], ["fine"] * 3),
}
# The last week of com.mixed: login complaints decrease overall, while one login problem is new.
MIXED_LAST_WEEK = (range(7), ["fine"] * 6 + ["login crashes"])

# A text "login X" is a complaint about Login, and reports the problem X if that exists.
PREDICTIONS_SQL = """
update apps set is_multi_country = true where app_id = 'com.multi';
update review_versions set store = 'apple', country = 'gh' where text = 'login from Ghana';
insert into coverage by name select * replace ('apple' as store) from coverage
    where app_id = 'com.multi';
-- A crawl of Play listed the reviews of com.short, but did not prove that the list ends there.
insert into coverage by name
    select * replace ('play' as source, null as import_id, first_day + 1 as first_day)
    from coverage where app_id = 'com.short';
insert into listings select review_id, app_id, 'en', reviewed_at, 0
    from review_versions where app_id = 'com.short';
insert into staging.reviews by name
    select review_id, app_id, reviewed_at, stars, text, replied_at from review_versions;
insert into staging.aspects (aspect_id, kind, aspect_name, top_terms)
    values ('login', 'named', 'Login', []), ('fees', 'named', 'Fees', []);
insert into staging.review_predictions by name
    select review_id, 1 as n_clauses, 0 as n_unassigned_clauses,
    if(text = 'unread', 'unknown_language', 'opinion') as reading,
    if(text = 'fine', 'positive', 'negative') as polarity
    from staging.reviews;
insert into staging.mentions by name select review_id, 'login' as aspect_id, text as evidence,
    'negative' as polarity, 1 as membership from staging.reviews where text like 'login%';
insert into staging.problems (problem_id, problem_name, aspect_id, origin, is_request) values
    ('hangs', 'It hangs', 'login', 'catalogue', false),
    ('crashes', 'It crashes', 'login', 'catalogue', false);
insert into staging.review_problems by name select review_id, text[7:] as problem_id,
    1 as membership, text as evidence from staging.reviews where text[7:] in ('hangs', 'crashes');
"""


def build_export(app_id, days_ago, texts):
    """Return a review per day and text. Those of com.old are at midnight, which means no time."""
    time_of_day = timedelta(hours=0 if app_id == "com.old" else 12, seconds=app_id != "com.old")
    rows = pd.DataFrame(
        {
            "reviewId": f"{app_id}-{age_days}-{index}",
            "app_id": app_id,
            "at": YESTERDAY - timedelta(days=age_days) + time_of_day,
            "score": 5 if text == "fine" else 1,
            "content": text,
        }
        for age_days in days_ago
        for index, text in enumerate(texts)
    )
    if app_id == "com.short":
        return rows.assign(replyText=["Sorry", "", "", "", ""] * len(days_ago))
    reply_delays = {"com.old": timedelta(hours=30), "com.unanswered": pd.NaT}
    return (
        rows.assign(repliedAt=rows["at"] + reply_delays[app_id]) if app_id in reply_delays else rows
    )


@pytest.fixture(scope="module")
def seven_app_workspace(tmp_path_factory):
    directory = tmp_path_factory.mktemp("missing-data")
    workspace = Workspace(directory / "workspace")
    exports = {app_id: build_export(app_id, *spec) for app_id, spec in EXPORT_SPECS.items()}
    exports["com.mixed"] = pd.concat(
        [exports["com.mixed"], build_export("com.mixed", *MIXED_LAST_WEEK)]
    )
    exports_with_replies = [exports.pop(app) for app in ("com.old", "com.unanswered", "com.short")]
    for index, rows in enumerate([*exports_with_replies, pd.concat(exports.values())]):
        rows.to_csv(directory / f"{index}.csv", index=False)
    files = [str(file) for file in sorted(directory.glob("*.csv"))]
    CliRunner().invoke(
        cli,
        ["import", *files],
        env={WORKSPACE_VARIABLE: str(workspace.root)},
        catch_exceptions=False,
    )
    with start_run(workspace) as run:
        with connect_warehouse(workspace) as db:
            db.execute(build_staging_tables_sql() + PREDICTIONS_SQL)
        publish_release(run, RunResults(model_id=run.run_id), status="completed")
    return workspace


@pytest.fixture(scope="module")
def run_query(seven_app_workspace):
    with open_release(seven_app_workspace.published_directory) as db:
        yield lambda query: fetch_rows(db, query)


def fetch_single_row(run_query, query):
    [row] = run_query(query)
    return tuple(row.values())


def test_tables_have_no_metrics_for_uncovered_periods(run_query):
    tables = run_query(
        "select table_name from duckdb_columns()"
        " where column_name = 'grain' and schema_name = 'main'"
    )
    n_checked_rows = 0
    for table in {row["table_name"] for row in tables} - {"market_sentiment"}:
        for row in run_query(
            f"from {table} where app_id = 'com.old' and is_latest and grain != 'all'"
        ):
            counts = {name: value for name, value in row.items() if type(value) in (int, float)}
            assert {
                name for name in counts if not name.startswith(("n_days", "n_peers", "peer_"))
            } == set()
            assert (row["coverage"], row.get("verdict", "not covered")) == ("none", "not covered")
            n_checked_rows += 1
    assert n_checked_rows > 30


@pytest.mark.parametrize(
    "name",
    [
        *("costliest-aspects", "rating-change", "behind-peers", "unanswered", "money-complaints"),
        *("top-problems", "what-grew", "problems-behind-peers"),
    ],
)
def test_bundled_query_reports_old_app_as_not_covered(run_query, name):
    app_rows = [
        row for row in run_query(load_bundled_queries()[name]) if row["app_name"] == "com.old"
    ]
    assert app_rows
    assert all("not covered" in row.values() for row in app_rows)


def test_coverage_excludes_gap_in_imported_file(run_query):
    assert len(run_query("from coverage where app_id = 'com.holed'")) == 2
    day = f"{YESTERDAY - timedelta(days=100):%Y-%m-%d}"
    query = "select coverage, n_reviews from app_ratings where app_id = 'com.holed' and grain ="
    assert fetch_single_row(run_query, f"{query} 'day' and period_start = '{day}'") == (
        "none",
        None,
    )


def test_peer_comparison_excludes_app_with_22_of_90_days_covered(run_query):
    query = "from peer_comparison where grain = 'last_90_days' and aspect_id = 'login' and app_id ="
    assert fetch_single_row(run_query, f"select verdict, coverage {query} 'com.short'") == (
        "not covered",
        "partial",
    )
    assert fetch_single_row(run_query, f"select verdict, n_peers {query} 'com.fresh'") == (
        "better",
        3,
    )


def test_peer_comparison_uses_local_reviews_of_multi_country_app(run_query):
    query = "from peer_comparison where grain = 'last_90_days' and aspect_id = 'login' and app_id ="
    assert fetch_single_row(
        run_query, f"select is_local_only, n_reviews, complaint_rate {query} 'com.multi'"
    ) == (
        True,
        90,
        1,
    )
    by_store = run_query(
        "select store, complaint_rate from store_sentiment"
        " where app_id = 'com.multi' and grain = 'all' and aspect_id = 'login'"
    )
    assert [tuple(row.values()) for row in by_store] == [("apple", 1), ("play", 0)]


def test_explorer_uses_local_reviews_of_multi_country_peer(seven_app_workspace):
    since, until = (f"{YESTERDAY - timedelta(days=age_days):%Y-%m-%d}" for age_days in (99, 40))
    url = f"?app=com.fresh&aspect=login&by=month&since={since}&until={until}"
    client = TestClient(create_explorer_app(seven_app_workspace))

    [login] = download_csv_rows(client, url, "aspects")
    periods = download_csv_rows(client, url, "trend")

    for row in (login, max(periods, key=lambda period: int(period["n_reviews"]))):
        assert "com.multi (GH only)" in row["peer_names"]
        # The peers' rates: com.multi (its reviews from Ghana), com.mixed and com.unanswered.
        assert float(row["peer_rate"]) == pytest.approx((1 + 0.75 + 0.5) / 3)


def test_complaint_replies_is_null_without_reply_column_and_zero_if_empty(run_query):
    query = (
        "select n_replied, reply_rate, median_days_unanswered is null from complaint_replies"
        " where grain = 'all' and aspect_id = 'login' and app_id ="
    )
    assert fetch_single_row(run_query, f"{query} 'com.fresh'") == (None, None, True)
    assert fetch_single_row(run_query, f"{query} 'com.unanswered'") == (0, 0, False)


def test_reviews_has_reply_without_time_if_export_has_only_reply_text(run_query):
    query = (
        "select count_if(has_reply), count(has_reply), count(replied_at), count(days_to_reply)"
        " from reviews where app_id = 'com.short'"
    )
    assert fetch_single_row(run_query, query) == (22, 110, 0, 0)
    query = (
        "select reply_rate from complaint_replies"
        " where app_id = 'com.short' and aspect_id = 'login' and grain = 'all'"
    )
    assert fetch_single_row(run_query, query) == (0.2,)


def test_reply_delay_is_in_days_for_review_without_time_of_day(run_query):
    query = "select distinct hours_to_reply, days_to_reply from reviews where app_id = 'com.old'"
    assert fetch_single_row(run_query, query) == (None, 1)


def test_rates_exclude_unread_reviews(run_query):
    where_clause = "where app_id = 'com.fresh' and grain = 'all' and aspect_id = 'login'"
    assert fetch_single_row(
        run_query, f"select n_reviews, n_read, complaint_rate from aspect_sentiment {where_clause}"
    ) == (
        1000,
        800,
        0.25,
    )
    assert fetch_single_row(
        run_query, f"select n_reports, rate from problem_counts {where_clause}"
    ) == (200, 0.25)


def test_weekly_changes_names_growing_problem_of_improved_aspect(run_query):
    where_clause = "where app_id = 'com.mixed' and grain = 'last_7_days' and aspect_id = 'login'"
    assert fetch_single_row(
        run_query, f"select verdict, rising_problems from weekly_changes {where_clause}"
    ) == (
        "better",
        "It crashes",
    )
    problems = run_query(
        f"select problem_id, n_reports, verdict from problem_changes {where_clause}"
    )
    assert [tuple(row.values()) for row in problems] == [
        ("crashes", 7, "worse"),
        ("hangs", 0, "better"),
    ]


def test_weekly_ratings_baseline_excludes_current_week(run_query):
    where_clause = "where app_id = 'com.mixed' and grain = 'last_7_days'"
    baseline_columns = "usual_n_reviews, usual_complaining_rate, usual_mean_stars"
    assert fetch_single_row(
        run_query, f"select {baseline_columns} from weekly_ratings {where_clause}"
    ) == (12 * 7 * 4, 0.75, 2)


def test_trust_reason_names_uncovered_apps_in_status_and_report(
    seven_app_workspace, run_query, monkeypatch, softabsa
):
    trust, reason = fetch_single_row(run_query, "select trust, trust_reason from runs")
    assert trust == "caution"
    assert "missing for com.old, com.holed and com.short" in reason
    monkeypatch.setenv(WORKSPACE_VARIABLE, str(seven_app_workspace.root))
    assert softabsa("status").startswith(f"Trust: caution. {reason}")
    assert (
        "missing for com.old, com.holed and com.short"
        in (seven_app_workspace.published_directory / REPORT_FILE).read_text()
    )


def test_status_reports_poor_trust_and_unknown_alerts_when_stale(
    seven_app_workspace, monkeypatch, softabsa
):
    monkeypatch.setenv(WORKSPACE_VARIABLE, str(seven_app_workspace.root))
    assert "Open alerts: none" in softabsa("status")
    monkeypatch.setattr(status, "get_utc_now", lambda: get_utc_now() + timedelta(days=235))
    assert softabsa("status").startswith("Trust: poor. This release is over a day old")
    assert "Open alerts: unknown" in softabsa("status")
