"""Tests of the critical register, the log of each critical complaint's status changes.

The tests fill the staging tables directly, without a model.
"""

import pandas as pd
import pytest

from softabsa.app.modelling.scoring import find_critical_cases, update_critical_register
from softabsa.app.storage.runs import record_run_finish, start_run
from softabsa.app.storage.warehouse import build_staging_tables_sql, connect_warehouse
from softabsa.predictions import Predictions
from softabsa.taxonomy.schema import Taxonomy

FILL_STAGING_SQL = """
insert into staging.reviews (review_id, app_id, reviewed_at, stars, text)
    select review_id, app_id, reviewed_at, stars, text from review_versions;
insert into staging.aspects (aspect_id, kind, aspect_name, top_terms, is_critical)
    values ('missing_money', 'named', 'Missing money', [], true);
"""


@pytest.fixture
def update_register(workspace):
    """A function that executes a run and returns the status changes that it records, by review id.

    Its keyword arguments map review ids to staged statuses, and `extra_sql` runs after the reviews
    are staged. A first run has already flagged "a" and marked "b" as borderline.
    """
    with connect_warehouse(workspace) as db:
        db.execute(
            "insert into review_versions (review_id, app_id, reviewed_at, stars, text, source,"
            " first_seen_at) select unnest(['a', 'b']), 'app', '2025-01-01', 1, 'x', 't', now()"
        )

    def execute_run(extra_sql="", **statuses):
        with start_run(workspace) as run:
            with connect_warehouse(workspace) as db:
                db.execute(build_staging_tables_sql() + FILL_STAGING_SQL + extra_sql)
                for case in statuses.items():
                    db.execute(
                        "insert into staging.critical_cases (review_id, status, aspect_id, reason)"
                        " values (?, ?, 'missing_money', '')",
                        case,
                    )
            update_critical_register(run, Taxonomy.load())
            with connect_warehouse(workspace) as db:
                record_run_finish(db, run, "completed", run.started_at)
                query = "select review_id, status from history.critical_changes where run_id = ?"
                return dict(db.execute(query, [run.run_id]).fetchall())

    assert execute_run(a="flagged", b="borderline") == {"a": "flagged", "b": "borderline"}
    return execute_run


def test_register_keeps_flagged_case_until_user_decides(update_register):
    assert update_register(a="flagged", b="borderline") == {}
    assert update_register() == {"a": "borderline", "b": "removed"}
    assert update_register() == {}
    assert update_register(a="rejected", b="flagged") == {"a": "rejected", "b": "flagged"}


def test_register_keeps_review_that_the_store_deleted(update_register):
    assert update_register("delete from staging.reviews") == {"a": "flagged", "b": "borderline"}
    assert update_register("delete from staging.reviews") == {}


def test_register_records_removal_when_aspect_is_no_longer_critical(update_register):
    assert update_register("update staging.aspects set is_critical = false") == dict.fromkeys(
        "ab", "removed"
    )


def test_find_critical_cases_prefers_decision_then_label_then_prediction():
    mentions = pd.DataFrame(
        {"review": range(4), "aspect_id": "missing_money", "polarity": "negative"}
    )
    mentions = mentions.assign(membership=0.5, evidence="x")
    labels = mentions.loc[[1, 2, 3], ["review", "aspect_id", "polarity"]]
    labels.loc[1, "aspect_id"] = "transfers"
    decisions = mentions.loc[[3], ["review", "aspect_id"]].assign(status="rejected")
    predictions = Predictions(pd.DataFrame(), mentions, borderline_mentions=mentions[:0])
    cases = find_critical_cases(predictions, labels, decisions, Taxonomy.load()).sort_values(
        "review"
    )
    assert cases["status"].tolist() == ["flagged", "borderline", "confirmed", "rejected"]
