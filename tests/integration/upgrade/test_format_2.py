"""Upgrade of a workspace that commit d0af237 stored. make_format_2.py lists its contents.

No assertion depends on the current date or on the predictions of the current bundled encoder,
except that a tracked problem matches its own examples. "Pending in the archive" marks a decision
that the archived workspace holds as a file in decisions/, and that no release includes yet.
"""

import json

import duckdb
import pandas as pd
import pytest

from softabsa.app.storage.releases import open_release, read_current_release
from tests.support.stored_workspace import (
    assert_release_is_readable,
    assert_rows_retained,
    extract_backup,
    read_stored_rows,
    run_without_scraping,
)

# All columns but those that a run overwrites. The values are cast, because lists are unhashable.
# `last_scoring` is excluded, because a migration drops that table.
STORED_COLUMNS_QUERY = """
    select
        schema_name || '.' || table_name,
        string_agg('"' || column_name || '"::varchar', ', ' order by column_index)
    from duckdb_columns() semi join duckdb_tables() using (table_oid)
    where schema_name in ('main', 'history')
        and table_name != 'last_scoring'
        and (table_name != 'alerts' or column_name in (
            'alert_id', 'run_id', 'kind', 'app_id', 'raised_at'
        ))
    group by all
"""
TOPIC_IDS_QUERY = "select aspect_id from aspects where kind = 'discovered'"
REVIEWS_QUERY = "select review_id, app_id, reviewed_at, stars, text from reviews"


@pytest.fixture
def format_2_workspace(workspace):
    return extract_backup(workspace, format_version=2)


def query_release(workspace, sql):
    with open_release(workspace.published_directory) as db:
        return set(db.execute(sql).fetchall())


def query_warehouse(workspace, sql):
    with duckdb.connect(workspace.warehouse_file, read_only=True) as db:
        return db.execute(sql).fetchall()


def read_decision_files(workspace):
    """Return the kind and content of each pending decision, by decision id."""
    paths = (workspace.root / "decisions").iterdir()
    decisions = {path.stem: json.loads(path.read_text()) for path in paths}
    return {id_: (decision["kind"], decision["content"]) for id_, decision in decisions.items()}


def assert_labels_published(workspace):
    labels_query = "select review_id, aspect_id, polarity from review_aspects where is_labelled"
    assert query_release(workspace, labels_query) == {
        ("label-1", "fees", "negative"),
        ("label-1", "support", "positive"),
        ("label-3", "login", "mixed"),
        ("label-4", "records", "negative"),  # pending in the archive
        ("debit-1", "unauthorised_debits", "negative"),  # a confirmed complaint counts as a label
        ("missing-2", "missing_money", "negative"),
    }
    no_opinion_query = "select is_labelled from reviews where review_id = 'label-2'"
    assert query_release(workspace, no_opinion_query) == {(True,)}


def assert_problem_decisions_published(workspace, discovered_problem_id):
    names = dict(query_release(workspace, "select problem_id, problem_name from problems"))
    assert names[discovered_problem_id] == "Lost cedis"
    assert names["app_slow"] == "Sluggish"
    assert names["fees_too_high"] == "Expensive"  # pending in the archive
    assert "too_many_ads" in names  # hidden, with a pending restore
    hidden_query = "select problem_id, is_hidden, merged_into from hidden_problems"
    assert query_release(workspace, hidden_query) == {
        ("account_fees", True, None),
        ("slow_to_load", False, "app_slow"),
        ("marketing_spam", True, None),  # pending in the archive
        ("app_freezes", False, "app_crashes"),  # pending in the archive
    }
    tracked_query = "select problem_name, unnest(examples) from problems where origin = 'tracked'"
    assert query_release(workspace, tracked_query) >= {  # the name is also an example
        ("Meter tokens", "the meter token never came"),
        ("Meter tokens", "no token after paying for power"),
        ("Branch queues", "The queue at the branch takes three hours"),
        ("Branch queues", "I waited all morning in the branch queue"),
        ("Late statements", "my statement is always late"),  # pending in the archive
        ("Late statements", "The statement arrives late every month"),
    }
    options_query = (
        "select aspect_id, is_request from problems where problem_name = 'Branch queues'"
    )
    assert query_release(workspace, options_query) == {("support", False)}
    assert query_release(workspace, "select problem_id, review_id from review_problems") >= {
        ("tracked-meter-tokens", "meter-1"),
        ("tracked-branch-queues", "queue-1"),
        ("tracked-late-statements", "label-4"),
    }


def assert_critical_decisions_published(workspace):
    decided_query = """
        select review_id, aspect_id, status from critical_complaints
        where status in ('confirmed', 'rejected')
    """
    assert query_release(workspace, decided_query) == {
        ("debit-1", "unauthorised_debits", "confirmed"),
        ("missing-1", "missing_money", "rejected"),
        ("missing-2", "missing_money", "confirmed"),  # pending in the archive
        ("debit-2", "unauthorised_debits", "rejected"),  # pending in the archive
    }


def test_format_2_release_is_readable_before_any_run(format_2_workspace, softabsa, tmp_path):
    pending_decisions = read_decision_files(format_2_workspace)
    assert_release_is_readable(format_2_workspace, softabsa, tmp_path)
    assert "meter-1" in softabsa("search", "meter token", "--format", "csv")

    problem_list = softabsa("problems")
    for name in ("Meter tokens", "Sluggish", "Lost cedis", "Late statements", "Expensive"):
        assert name in problem_list

    undecided_list = softabsa("critical", "--limit", 1000)
    assert "demo-0688 missing_money" in undecided_list
    assert "debit-1 unauthorised_debits" not in undecided_list
    assert "debit-2 unauthorised_debits" not in undecided_list  # its decision is pending
    assert read_decision_files(format_2_workspace) == pending_decisions


def test_format_2_upgrade_retains_stored_data(
    format_2_workspace, prefect_server, softabsa, tmp_path
):
    stored_run_ids = sorted(path.name for path in format_2_workspace.releases_directory.iterdir())
    assert len(stored_run_ids) == 2
    stored_columns = dict(query_warehouse(format_2_workspace, STORED_COLUMNS_QUERY))
    for table in ("history.found_problems", "history.found_examples"):
        # A run deletes the rows of all runs before the last release.
        stored_columns[f"{table} where run_id = '{stored_run_ids[-1]}'"] = stored_columns.pop(table)
    stored_rows = read_stored_rows(format_2_workspace, stored_columns)
    for table in ("review_versions", "imports", "quarantine", "labels", "decisions", "alerts"):
        assert stored_rows[f"main.{table}"], table
    pending_decisions = read_decision_files(format_2_workspace)
    pending_kinds = {kind for kind, _ in pending_decisions.values()}
    assert pending_kinds == {"label", "draw", "problem", "critical"}  # draw: a labelling sample
    [(discovered_problem_id,)] = query_release(
        format_2_workspace, "select problem_id from problems where problem_name = 'Lost cedis'"
    )
    stored_reviews = query_release(format_2_workspace, REVIEWS_QUERY)
    assert "Edited: the charges are too high now" in {text for *_, text in stored_reviews}
    flagged_complaints = query_release(
        format_2_workspace,
        "select review_id, aspect_id from critical_complaints where status = 'flagged'",
    )
    topic_ids = query_release(format_2_workspace, TOPIC_IDS_QUERY)

    run_without_scraping(format_2_workspace, softabsa)
    assert topic_ids & query_release(format_2_workspace, TOPIC_IDS_QUERY)
    assert not read_decision_files(format_2_workspace)
    decision_rows = query_warehouse(
        format_2_workspace, "select decision_id, kind, content from decisions"
    )
    stored_decisions = {id_: (kind, json.loads(content)) for id_, kind, content in decision_rows}
    assert pending_decisions.items() <= stored_decisions.items()
    assert_labels_published(format_2_workspace)
    assert_problem_decisions_published(format_2_workspace, discovered_problem_id)
    assert_critical_decisions_published(format_2_workspace)
    complaints = query_release(
        format_2_workspace, "select review_id, aspect_id from critical_complaints"
    )
    assert flagged_complaints <= complaints
    assert query_release(format_2_workspace, REVIEWS_QUERY) == stored_reviews

    input_path, problems_path = tmp_path / "tokens.csv", tmp_path / "problems.csv"
    input_path.write_text("review_id,text\na,I paid and the meter token never came\n")
    softabsa("predict", input_path, "--out", tmp_path / "out.csv", "--problems", problems_path)
    assert "tracked-meter-tokens" in set(pd.read_csv(problems_path)["problem"])

    for run_id in reversed(stored_run_ids):
        softabsa("rollback")
        assert read_current_release(format_2_workspace).run_id == run_id
        assert_release_is_readable(format_2_workspace, softabsa, tmp_path)
    assert_rows_retained(format_2_workspace, stored_columns, stored_rows)
