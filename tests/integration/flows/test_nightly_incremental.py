"""Incremental runs predict only new or edited reviews, and publish the tables of a full run."""

from datetime import date

import pandas as pd
import pytest

from flows import nightly as flow
from softabsa.app.modelling import promotion
from softabsa.app.problems.counting import discard_outdated_counts
from softabsa.app.problems.discovery import read_complaint_clauses, read_discovered_problems
from softabsa.app.storage.model_registry import load_published_model
from softabsa.app.storage.releases import read_current_release
from softabsa.app.storage.staging import (
    STAGING_TABLES_BY_STEP,
    drop_staging_tables,
    invalidate_step_if_stale,
    load_staging_reviews,
)
from softabsa.app.storage.warehouse import connect_warehouse
from softabsa.app.workspace import get_utc_now
from softabsa.model.fitted import Model
from softabsa.problems.matching import build_catalogue_problems, build_matcher
from softabsa.problems.problem import Problem
from softabsa.problems.reports import match_complaints
from tests.support.workspaces import load_small_review_sample, query_published_tables

NEW_TEXT = "The transfer failed and my money was never returned"
TABLE_NAMES = ("reviews", "review_aspects", "review_problems", "critical_complaints")


@pytest.mark.usefixtures("prefect_server")
def test_nightly_in_large_workspace_keeps_model_and_predicts_only_changes(
    fitted_workspace, first_run_workspace, softabsa, tmp_path, monkeypatch
):
    # A workspace is large if it has more than MAX_TRAINING_REVIEWS reviews.
    monkeypatch.setattr(promotion, "MAX_TRAINING_REVIEWS", 100)
    edited_review, new_review = (
        row.copy() for _, row in load_small_review_sample().head(2).iterrows()
    )
    edited_review["text"], new_review["review_id"], new_review["text"] = "ok", "new", "Good"
    pd.DataFrame([edited_review, new_review]).assign(reviewed_at=get_utc_now()).to_csv(
        tmp_path / "new.csv"
    )
    softabsa("import", tmp_path / "new.csv")
    batches, original_predict = [], Model.read

    def record_batch(model, reviews, *args, **kwargs):
        batches.append(set(reviews))
        return original_predict(model, reviews, *args, **kwargs)

    monkeypatch.setattr(Model, "read", record_batch)
    assert "stays in production" in softabsa("run", "--no-scrape")
    assert (
        read_current_release(fitted_workspace).model_id
        == read_current_release(first_run_workspace).model_id
    )
    assert {"ok", "Good"} in batches
    assert not any(batch >= set(load_small_review_sample()["text"][2:]) for batch in batches)

    incremental_tables = [
        query_published_tables(fitted_workspace, f"from {name} order by all")
        for name in TABLE_NAMES
    ]
    with connect_warehouse(fitted_workspace) as db:
        drop_staging_tables(db)
    softabsa("run", "--no-scrape")
    for name, table in zip(TABLE_NAMES, incremental_tables, strict=True):
        rebuilt_table = query_published_tables(fitted_workspace, f"from {name} order by all")
        pd.testing.assert_frame_equal(table, rebuilt_table, atol=0.001)


@pytest.mark.usefixtures("prefect_server")
def test_nightly_in_large_workspace_alerts_on_current_stability_audit(
    fitted_workspace, softabsa, tmp_path, monkeypatch
):
    def store_model_with_low_stability(run, model, original_store=flow.store_model):
        with connect_warehouse(run.workspace) as db:
            query = "update history.stability_audits set aspect_stability = 0.1 where run_id = ?"
            db.execute(query, [run.run_id])
        return original_store(run, model)

    monkeypatch.setattr(promotion, "MAX_TRAINING_REVIEWS", 100)
    monkeypatch.setattr(flow, "store_model", store_model_with_low_stability)
    new_reviews = (
        load_small_review_sample()
        .head(1)
        .assign(review_id="new", text="Good", reviewed_at=get_utc_now())
    )
    new_reviews.to_csv(tmp_path / "new.csv")
    softabsa("import", tmp_path / "new.csv")
    assert "Alert (stability): Aspect stability is 0.10" in softabsa("run", "--no-scrape")


def test_discard_outdated_counts_affects_only_reviews_similar_to_new_problem(fitted_workspace):
    stored_model = load_published_model(fitted_workspace)
    taxonomy = stored_model.model.taxonomy
    with connect_warehouse(fitted_workspace) as db:
        query = "select clause from staging.review_problems join staging.complaint_clauses"
        query += " using (review_id) where clause = evidence order by all"
        clauses = tuple(clause for (clause,) in db.sql(query).limit(3).fetchall())
        existing_problems = [*build_catalogue_problems(taxonomy), *read_discovered_problems(db)[0]]
        n_counted_reviews = count_staging_rows(db)["counted_reviews"]
        new_problem = Problem("found-new", "New", "found", examples=clauses, is_request=False)
        matcher = build_matcher(
            [*existing_problems, new_problem], taxonomy, stored_model.model.encoder
        )
        discard_outdated_counts(db, matcher, stored_model.model.encoder.encode)
        assert n_counted_reviews / 2 < count_staging_rows(db)["counted_reviews"] < n_counted_reviews
        review_ids = db.sql("select review_id from staging.review_problems").df()
        remaining_clauses = read_complaint_clauses(db, review_ids.drop_duplicates())
    assert set(clauses).isdisjoint(remaining_clauses["quote"])
    assert new_problem.id not in set(
        match_complaints(matcher, remaining_clauses, stored_model.model.encoder.encode)[
            "problem_id"
        ]
    )


def count_staging_rows(db):
    """Return the row count of each staging table of the prediction step, named "reading"."""
    return {name: len(db.table(f"staging.{name}")) for name in STAGING_TABLES_BY_STEP["reading"]}


def test_load_staging_reviews_discards_predictions_after_edit_but_not_upvote(fitted_workspace):
    with connect_warehouse(fitted_workspace) as db:
        review_ids = db.sql(
            "select review_id from staging.review_problems group by all order by all"
        )
        edited_id, voted_id, deleted_id = (
            review_id for (review_id,) in review_ids.limit(3).fetchall()
        )
        db.execute("update review_versions set text = ? where review_id = ?", [NEW_TEXT, edited_id])
        db.execute("update review_versions set thumbs_up = 77 where review_id = ?", [voted_id])
        db.execute("delete from review_versions where review_id = ?", [deleted_id])
        load_staging_reviews(db, date.max.replace(year=9000), full_reload=False)

        def select_changed_ids(table):
            rows = db.sql(f"select review_id from staging.{table}").fetchall()
            return {review_id for (review_id,) in rows} & {edited_id, voted_id, deleted_id}

        assert select_changed_ids("reviews") == {edited_id, voted_id}
        assert (
            select_changed_ids("reviews where thumbs_up = 77")
            == select_changed_ids("review_predictions")
            == {voted_id}
        )
        assert all(
            select_changed_ids(table) <= {voted_id} for table in STAGING_TABLES_BY_STEP["reading"]
        )


def test_invalidate_step_if_stale_clears_the_step_and_later_steps(fitted_workspace):
    with connect_warehouse(fitted_workspace) as db:
        initial_counts = count_staging_rows(db)
        # The step "counting" matches problems, and follows the prediction step, "reading".
        invalidate_step_if_stale(db, "counting", "other problems")
        assert (
            count_staging_rows(db)
            == initial_counts | {"counted_reviews": 0, "review_problems": 0}
            != initial_counts
        )
        invalidate_step_if_stale(db, "reading", "another model")
        assert set(count_staging_rows(db).values()) == {0}
