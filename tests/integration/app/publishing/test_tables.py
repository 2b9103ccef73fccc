import re
from datetime import date
from pathlib import Path

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet
from scipy.stats import binomtest

from benchmarks.intervals import connect_with_macros, simulate_proportion_coverage
from softabsa.app.publishing.dictionary import render_data_dictionary
from softabsa.app.storage.releases import RELEASE_DATABASE_FILE, open_release

DOCS_DIRECTORY = Path(__file__).parents[4] / "docs"
ALPHA_LOGIN_SQL = "from aspect_sentiment where app_id = 'alpha' and aspect_id = 'login'"


@pytest.fixture(scope="module")
def macro_db():
    return connect_with_macros()


def test_aspect_sentiment_has_monthly_counts_rates_and_intervals(query_release):
    columns = "n_reviews n_mentions complaint_rate complaint_rate_low complaint_rate_high"
    may_rows = query_release(
        f"{ALPHA_LOGIN_SQL} and grain = 'month' and period_start = '2025-05-01'", columns
    )
    assert may_rows == [(40, 20, 0.5, 0.352, 0.648)]


def test_aspect_sentiment_keeps_empty_periods_except_for_apps_with_few_reviews(query_release):
    days = query_release(
        f"{ALPHA_LOGIN_SQL} and grain = 'day'", "n_reviews n_complaints complaint_rate"
    )
    assert (len(days), days[:2]) == (72, [(40, 4, 0.1), (0, 0, None)])
    first_and_last_day_counts = query_release(
        f"{ALPHA_LOGIN_SQL.replace('alpha', 'tiny')} and grain = 'day'", "n_reviews"
    )
    assert first_and_last_day_counts == [(2,), (0,)]


def test_app_ratings_has_every_day_and_last_three_are_provisional(query_release):
    query = "from app_ratings where app_id = 'alpha' and grain = 'day'"
    days = query_release(query, "period_start mean_stars is_provisional")
    assert len(days) == 72
    assert days[1] == (date(2025, 4, 11), None, False)
    assert [day.day for day, _, is_provisional in days if is_provisional] == [18, 19, 20]


def test_named_sentiment_counts_mixed_mention_as_complaint(query_release):
    query = "from named_sentiment where app_id = 'alpha' and aspect_id = 'fees' and grain = 'all'"
    assert query_release(query, "n_negative n_mixed n_complaints negative_share") == [
        (10, 1, 11, 1)
    ]


def test_peer_comparison_is_published_with_and_without_surge_days(query_release):
    query = "from {}.peer_comparison where aspect_id = 'login' and grain = 'all' order by app_id"
    columns = "complaint_rate peer_complaint_rate"
    assert query_release(query.format("main"), columns)[:2] == [(0.293, 0.125), (0.05, 0.246)]
    assert query_release(query.format("without_surges"), columns)[:2] == [
        (0.293, 0.15),
        (0.1, 0.246),
    ]


def test_rating_changes_components_sum_to_total(query_release):
    residuals = query_release(
        "select abs(sum(associated_change) - any_value(rating_change)) from rating_changes"
        " where rating_change is not null group by app_id, grain, period_start"
    )
    assert residuals == [(0,)] * 3


def test_app_ratings_counts_star_only_ratings_separately(query_release):
    query = "from app_ratings where app_id = 'alpha' and grain = 'all'"
    assert query_release(query, "n_reviews n_star_only") == [(82, 1)]


def test_alerts_omits_id_and_text_of_deleted_review(query_release, malicious_text):
    assert query_release("select example_review_ids, examples from alerts") == [(["6-0"], ["kept"])]


def test_release_exports_every_table_to_parquet_without_private_data(
    published_workspace, query_release
):
    for schema, table in query_release("select schema_name, table_name from duckdb_tables()"):
        directory = published_workspace.published_directory / schema.removeprefix("main")
        with (directory / f"{table}.parquet").open("rb") as file:
            rows = parquet.read_table(file).to_pylist()
        assert [(len(rows),)] == query_release(f"select count(*) from {schema}.{table}")
        assert "secret" not in str(rows)  # the fixture puts this word in every private value


def test_release_database_uses_duckdb_1_0_format(published_workspace, query_release):
    with (published_workspace.published_directory / RELEASE_DATABASE_FILE).open("rb") as file:
        header = file.read(20)
    assert (header[8:12], int.from_bytes(header[12:20], "little")) == (b"DUCK", 64)  # v1.0
    assert query_release("select block_size from pragma_database_size()") == [(262_144,)]


def test_release_has_comment_on_every_table_and_column(query_release):
    for catalog in ("duckdb_tables()", "duckdb_views()", "duckdb_columns()"):
        assert (
            query_release(f"from {catalog} where not internal and coalesce(comment, '') = ''") == []
        )


def test_data_dictionary_is_up_to_date(published_workspace):
    with open_release(published_workspace.published_directory) as db:
        assert (DOCS_DIRECTORY / "data-dictionary.md").read_text() == render_data_dictionary(db), (
            "regenerate it with the command at the top of docs/data-dictionary.md"
        )


def test_documented_queries_return_hand_computed_values(query_release):
    """Each variable holds the rows of one SQL example in docs/tables.md, in order."""
    queries = re.findall(r"```sql\n(.*?)```", (DOCS_DIRECTORY / "tables.md").read_text(), re.DOTALL)
    login_rows, surges, uncovered_periods, hidden_complaints, restatements = map(
        query_release, queries
    )

    assert ("Alpha", date(2025, 5, 1), 40, 20, 0.352, 0.648) in login_rows
    assert surges == [("Beta", date(2025, 6, 1), 5, None)]
    assert {(row[0], row[2], row[4]) for row in uncovered_periods} == {
        ("Silent <script>", "none", None)
    }
    assert ("Alpha", round(1 / 36, 3), 0.005, 0.142) in hidden_complaints
    assert restatements == []


@given(st.integers(1, 5_000_000), st.floats(0, 1))
def test_share_limits_match_wilson_interval(macro_db, n, fraction):
    """The macros `share_low` and `share_high` give the 95% limits of the proportion k / n."""
    k = round(n * fraction)
    [limits] = macro_db.execute("select share_low($1, $2), share_high($1, $2)", [k, n]).fetchall()
    assert limits == pytest.approx(binomtest(k, n).proportion_ci(method="wilson"), abs=1e-6)
    assert 0 <= limits[0] <= k / n <= limits[1] <= 1


@given(st.lists(st.sampled_from([0, 0.5, 1, 4 / 3, 2, 3, 4]), min_size=1, max_size=60))
def test_mean_limits_contain_mean_and_stay_within_scale(macro_db, observations):
    """The macros take the sum, the sum of squares, the count and the maximum of the scale, 4."""
    sums = [sum(observations), sum(value**2 for value in observations), len(observations)]
    query = "select mean_low($1, $2, $3, 4), mean_high($1, $2, $3, 4)"
    [(low, high)] = macro_db.execute(query, sums).fetchall()
    assert 0 <= low <= sums[0] / len(observations) <= high + 1e-9 <= 4.001


def test_share_limits_have_nominal_coverage(macro_db):
    sizes_and_rates = [(n, rate) for n in (30, 80, 400) for rate in (0.005, 0.02, 0.1, 0.4)]
    assert 0.93 <= simulate_proportion_coverage(macro_db, sizes_and_rates) <= 0.97


def test_open_release_is_read_only(published_workspace):
    with (
        open_release(published_workspace.published_directory) as db,
        pytest.raises(duckdb.Error, match="read-only"),
    ):
        db.execute("delete from reviews")


def test_release_files_have_default_permissions(published_workspace, tmp_path):
    (file := tmp_path / "file").touch()
    (directory := tmp_path / "directory").mkdir()
    for path in [
        published_workspace.releases_directory,
        *published_workspace.releases_directory.rglob("*"),
    ]:
        assert path.stat().st_mode == (directory if path.is_dir() else file).stat().st_mode
