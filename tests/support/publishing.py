"""Fixtures that publish a small release whose metrics can be computed by hand."""

from datetime import datetime, timedelta

import pandas as pd
import pytest

from softabsa.app.publishing.build import publish_release
from softabsa.app.storage.releases import fetch_rows, open_release
from softabsa.app.storage.runs import RunResults, start_run
from softabsa.app.storage.warehouse import append_rows, build_staging_tables_sql, connect_warehouse
from softabsa.app.workspace import WORKSPACE_VARIABLE, Workspace

MALICIOUS_TEXT = (
    "=cmd() <script>alert(1)</script> <img src=x> [link](http://x) [red]\x1b[2J\x9b\u202e"
)
# Polarities by aspect id: praise of speed, and a complaint about login and a discovered aspect.
PRAISE, LOGIN = {"speed": "positive"}, {"login": "negative", "topic-1": "negative"}

# Each group: review count, app id, day, stars, app version, hours to reply, polarity by aspect.
# A review's id is GROUP_INDEX-INDEX_IN_GROUP, such as "6-0". Those of 2025-06-18 have
# MALICIOUS_TEXT. The word "secret" in the SQL below marks values that must not be published.
REVIEW_GROUPS = [
    (36, "alpha", "2025-04-10", 5, "4.9", None, PRAISE),
    (4, "alpha", "2025-04-10", 1, "4.9", None, LOGIN),
    (20, "alpha", "2025-05-10", 5, "4.10", None, PRAISE),
    (10, "alpha", "2025-05-10", 1, "4.10", 6, LOGIN),
    (10, "alpha", "2025-05-10", 1, "4.10", None, LOGIN | {"fees": "negative"}),
    (1, "alpha", "2025-06-18", 4, None, None, {"fees": "mixed"}),
    (1, "alpha", "2025-06-18", 1, None, None, {"unauthorised_debits": "negative"}),
    (90, "beta", "2025-04-10", 5, None, None, {}),
    (10, "beta", "2025-04-10", 1, None, None, LOGIN),
    (100, "beta", "2025-06-20", 5, None, None, {}),
    (30, "gamma", "2025-04-10", 5, None, None, {}),
    (10, "gamma", "2025-04-10", 1, None, None, LOGIN),
    (10, "gamma", "2025-05-10", 5, None, None, {}),
    (40, "multi", "2025-04-10", 1, None, None, LOGIN),
    (2, "tiny", "2025-04-10", 1, None, None, LOGIN),
]

# Six apps. "multi" serves several countries, "tiny" has two reviews, and "silent" has no coverage.
APPS_SQL = """
insert into apps (app_id, app_name, category, is_multi_country) values
    ('alpha', 'Alpha', 'bank', false), ('beta', 'Beta', 'bank', false),
    ('gamma', 'Gamma', 'bank', false), ('multi', 'Multi', 'bank', true),
    ('tiny', 'Tiny', 'wallet', false), ('silent', 'Silent <script>', 'wallet', false);
insert into scrapes (
    run_id, app_id, kind, started_at, finished_at, is_complete,
    n_fetched, n_new, n_updated, n_quarantined, error
) values
    ('r', 'alpha', 'nightly', '2025-06-21', '2025-06-21', true, 1, 1, 0, 0, null),
    ('r', 'alpha', 'nightly', '2025-06-22', '2025-06-22', false, 0, 0, 0, 0, 'http://secret');
insert into coverage (app_id, store, source, first_day, last_day, has_replies)
    select app_id, 'play', 'test', '2025-03-01', '2025-06-20', true from apps
    where app_id != 'silent';
"""

# Lists the review 6-0 as a flagged critical complaint.
FLAGGED_COMPLAINT_SQL = """
insert into history.critical_changes (
    run_id, position, review_id, app_id, aspect_id, changed_on, status, reason
) select run_id, 1, '6-0', 'alpha', 'unauthorised_debits', '2025-06-19', 'flagged', '' from runs
"""
# The staging rows that a model would produce: aspects, predictions, two problems, an incident in
# May with the reviews of groups 3 and 4, and a surge day.
MODEL_OUTPUT_SQL = """
insert into staging.aspects (aspect_id, kind, aspect_name, top_terms, is_critical) values
    ('login', 'named', 'Login', [], false), ('fees', 'named', 'Fees', [], false),
    ('speed', 'named', 'Speed', [], false), ('topic-1', 'discovered', 'otp', ['otp'], false),
    ('unauthorised_debits', 'named', 'Debits', [], true);
insert into staging.review_predictions (
    review_id, reading, polarity, p_positive, n_clauses, n_unassigned_clauses
) select review_id, 'opinion', if(stars > 3, 'positive', 'negative'), stars / 5, 1, 0
    from staging.reviews;
insert into staging.problems (problem_id, problem_name, aspect_id, origin, is_request) values
    ('no-code', 'The code never arrives', 'login', 'catalogue', false),
    ('dear', 'Transfers cost too much', 'fees', 'catalogue', false);
insert into staging.review_problems (review_id, problem_id, membership, evidence)
    select review_id, if(aspect_id = 'login', 'no-code', 'dear'), 0.9, evidence
    from staging.mentions where aspect_id in ('login', 'fees');
insert into staging.incidents values (
    'may', 'alpha', 'complaint_spike', 'The code never arrives', 'login', 'no-code', '2025-05-10',
    '2025-05-10', false, 20, 4, 40, '4.10', [], 'Twenty reports, against four expected.'
);
insert into staging.incident_reviews
    select 'may', review_id from staging.reviews where review_id similar to '[34]-.*';
insert into staging.surge_days values ('beta', '2025-06-20', 100, 2);
"""

# Earlier versions of two reviews, a rating without text, and an alert that quotes a deleted review.
HISTORY_SQL = """
insert into review_versions (
    review_id, app_id, reviewed_at, stars, replied_at, source, first_seen_at
) values
    ('2-0', 'alpha', '2025-05-01', 2, '2025-05-02', 'test', '2025-05-03'),
    ('4-0', 'alpha', '2025-05-01', 3, null, 'test', '2025-05-03'),
    ('star-only', 'alpha', '2025-05-11', 3, null, 'test', '2025-05-12');
insert into alerts (
    alert_id, run_id, kind, app_id, aspect_id, message, observed, example_review_ids, raised_at,
    examples, delivery_error
) select 'a1', 'r', 'complaint_spike', 'alpha', 'login', text, 20,
    ['gone', '6-0'], '2025-06-19', ['secret', 'kept'], 'http://secret'
from staging.reviews where review_id = '6-0';
"""


def build_review_frames(groups):
    """Return a frame of reviews and one of mentions for `groups`, in the form of REVIEW_GROUPS."""
    reviews, mentions = [], []
    for group_index, group in enumerate(groups):
        count, app_id, day, stars, version, hours_to_reply, aspects = group
        reviewed_at = datetime.fromisoformat(day) + timedelta(hours=12)
        text = MALICIOUS_TEXT if day == "2025-06-18" else f"a review of group {group_index}"
        for review_id in (f"{group_index}-{index}" for index in range(count)):
            replied_at = reviewed_at + timedelta(hours=hours_to_reply) if hours_to_reply else None
            reviews.append((review_id, app_id, reviewed_at, stars, text, version, replied_at))
            mentions += [(review_id, *pair, stars / 5, 0.9, text) for pair in aspects.items()]
    review_columns = "review_id app_id reviewed_at stars text app_version replied_at"
    mention_columns = "review_id aspect_id polarity p_positive membership evidence"
    return (
        pd.DataFrame(reviews, columns=review_columns.split()),
        pd.DataFrame(mentions, columns=mention_columns.split()),
    )


def publish_test_release(
    workspace,
    groups=REVIEW_GROUPS,
    *,
    has_model=True,
    extra_sql=None,
    as_of=None,
    model_id=None,
    note=None,
):
    """Fill the staging tables, execute `extra_sql`, publish, and return the release directory."""
    reviews, mentions = build_review_frames(groups)
    with start_run(workspace, as_of) as run:
        with connect_warehouse(workspace) as db:
            db.execute(build_staging_tables_sql())
            append_rows(db, "staging.reviews", reviews)
            if not db.table("apps").fetchall():
                db.execute(APPS_SQL + HISTORY_SQL)
                review_versions = reviews.assign(source="test", first_seen_at=run.started_at)
                append_rows(db, "review_versions", review_versions)
            if has_model:
                append_rows(db, "staging.mentions", mentions)
                db.execute(MODEL_OUTPUT_SQL)
                (workspace.models_directory / run.run_id).mkdir(parents=True)
            if extra_sql:
                db.execute(extra_sql)
        if note:
            run.add_note(note)
        results = RunResults(model_id or (run.run_id if has_model else None))
        return publish_release(run, results, "completed")


@pytest.fixture(scope="session")
def publish():
    return publish_test_release


@pytest.fixture(scope="session")
def malicious_text():
    return MALICIOUS_TEXT


@pytest.fixture(scope="session")
def published_workspace(tmp_path_factory):
    """A workspace with one release. Tests must not modify it.

    Its path has a quote and brackets, to test the escaping of paths in SQL and glob patterns.
    """
    workspace = Workspace(tmp_path_factory.mktemp("it's [a] home"))
    publish_test_release(workspace, extra_sql=FLAGGED_COMPLAINT_SQL)
    return workspace


@pytest.fixture
def use_published_workspace(published_workspace, monkeypatch):
    monkeypatch.setenv(WORKSPACE_VARIABLE, str(published_workspace.root))


@pytest.fixture(scope="session")
def query_release(published_workspace):
    """Return a function that runs a query on a release and returns its rows as tuples.

    `columns` is a space-separated list of the columns to keep. Floats are rounded to 3 decimals.
    """

    def run_query(query, columns=None, directory=published_workspace.published_directory):
        with open_release(directory) as db:
            rows = fetch_rows(db, query)
        projected_rows = [
            [row[name] for name in (columns.split() if columns else row)] for row in rows
        ]
        return [
            tuple(round(value, 3) if isinstance(value, float) else value for value in row)
            for row in projected_rows
        ]

    return run_query
