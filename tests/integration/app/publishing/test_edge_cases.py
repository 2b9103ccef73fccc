"""A release built after failed scrapes, a failed run, repeated replies and an edited review."""

from datetime import date, timedelta

import pytest

from softabsa.app.storage.warehouse import connect_warehouse
from softabsa.app.workspace import Workspace, get_utc_now
from tasks.notify import check_freshness_task

# Makes the last complete scrape of alpha a month old, gives gamma only an incomplete scrape, adds
# an earlier version of review 2-0, and adds alerts that quote the reviews 2-0 and 3-0.
HISTORY_SQL = """
update scrapes set finished_at = '2025-05-20' where is_complete;
insert into scrapes by name select * replace ('gamma' as app_id, 5 as n_fetched) from scrapes
    where not is_complete;
insert into review_versions (
    review_id, app_id, reviewed_at, stars, text, replied_at, source, first_seen_at
) values
    ('2-0', 'alpha', '2025-04-20', 1, 'first words', '2025-04-21', 'test', '2025-04-22');
insert into alerts (alert_id, run_id, kind, message, examples, example_review_ids, raised_at) values
    ('edited', 'r', 'complaint_spike', 'Up.', ['first words'], ['2-0'], '2025-04-23'),
    ('kept', 'r', 'complaint_spike', 'Up.', ['same words'], ['3-0'], '2025-05-11');
"""


@pytest.fixture(scope="module")
def run_query(tmp_path_factory, publish, query_release):
    """Publish a release after a failed run and its freshness alert; return a query function."""
    workspace = Workspace(tmp_path_factory.mktemp("edge-cases"))
    started_at = get_utc_now() - timedelta(days=3)
    with connect_warehouse(workspace) as db:
        db.execute(
            "insert into runs (run_id, started_at, as_of, status, settings, settings_fingerprint,"
            " position, error) values ('0', ?, ?, 'failed', '', '', 1, 'no room in /srv/secret')",
            [started_at, started_at.date()],
        )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tasks.notify.dispatch_alerts", lambda *_: None)
        [alert] = check_freshness_task.fn(workspace)
    assert "/srv/secret" in alert.format_full_text()
    directory = publish(workspace, extra_sql=HISTORY_SQL)
    return lambda query: query_release(query, directory=directory)


def test_aspect_sentiment_marks_unscraped_days_provisional(run_query):
    query = "select app_id, min(period_start) from aspect_sentiment where is_provisional"
    first_provisional_days = dict(run_query(f"{query} and grain = 'day' group by app_id"))
    assert first_provisional_days["alpha"] == date(2025, 5, 18)
    assert first_provisional_days["beta"] == date(2025, 6, 18)
    assert first_provisional_days["gamma"] == date(2025, 4, 10)


def test_provisional_periods_are_not_in_first_published_and_keep_one_market_row(run_query):
    final_periods = run_query(
        "select distinct period_start from first_published where app_id = 'alpha'"
    )
    assert final_periods == [(date(2025, 4, 1),)]
    assert run_query(
        "select n_reviews, is_provisional from market_sentiment where market = 'bank'"
        " and aspect_id = 'login' and grain = 'month' and period_start = '2025-04-01'"
    ) == [(180, True)]


def test_rating_edits_flags_edit_after_second_reply(run_query):
    edits = run_query("select review_id, is_after_reply from rating_edits order by all")
    assert edits == [("2-0", True), ("2-0", True), ("4-0", False)]


def test_alerts_omits_examples_from_edited_reviews(run_query):
    examples = dict(run_query("select alert_id, examples from alerts"))
    assert (examples["edited"], examples["kept"]) == ([], ["same words"])


def test_release_resolves_freshness_alert_and_omits_run_error(run_query):
    [(message, resolved_at)] = run_query(
        "select message, resolved_at from alerts where kind = 'freshness'"
    )
    assert message.endswith("The last run failed. `softabsa run` starts a run now.")
    assert resolved_at
