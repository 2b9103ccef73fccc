"""Helpers for the tests of workspaces that earlier versions of softabsa stored."""

import tarfile
from collections import Counter
from pathlib import Path

import duckdb
import pandas as pd
import pytest

from softabsa.app.storage.releases import read_current_release
from softabsa.exceptions import OutdatedModelError
from tests.support.workspaces import query_published_tables

BACKUP_DIRECTORY = Path(__file__).parents[1] / "integration" / "upgrade"


def extract_backup(workspace, format_version):
    """Extract the archived workspace of `format_version` into `workspace`, and return it."""
    with tarfile.open(BACKUP_DIRECTORY / f"format-{format_version}.tar.xz") as archive:
        archive.extractall(workspace.root, filter="tar")
    return workspace


def read_stored_rows(workspace, columns_by_table):
    """Return each table's rows as a multiset. The warehouse is opened without migrating it.

    `columns_by_table` maps an SQL from-clause to its select list.
    """
    with duckdb.connect(workspace.warehouse_file, read_only=True) as db:
        return {
            table: Counter(db.execute(f"select {columns} from {table}").fetchall())
            for table, columns in columns_by_table.items()
        }


def assert_rows_retained(workspace, columns_by_table, expected_rows):
    """Assert that the warehouse still contains `expected_rows`. Additional rows are allowed."""
    actual_rows = read_stored_rows(workspace, columns_by_table)
    for table, rows in expected_rows.items():
        missing_rows = rows - actual_rows[table]
        assert not missing_rows, f"{table} lacks {missing_rows.total()} rows: {[*missing_rows][:3]}"


def assert_release_is_readable(workspace, softabsa, output_directory, status_text="Kente Bank"):
    """Assert that `status` and `sql` work on an old release, and that `predict` asks for a run.

    `softabsa` is the fixture that runs a command. `status_text` must appear in the status output;
    the default is the name of an app in the archived workspaces.
    """
    status = softabsa("status")
    assert read_current_release(workspace).run_id in status, status
    assert status_text in status, status
    review_count = len(query_published_tables(workspace, "from reviews"))
    assert str(review_count) in softabsa("sql", "select count(*) from reviews")
    input_path, output_path = output_directory / "new.csv", output_directory / "predicted.csv"
    input_path.write_text("review_id,text\na,the charges are too high\n")
    with pytest.raises(OutdatedModelError, match="softabsa run --no-scrape"):
        softabsa("predict", input_path, "--out", output_path)


def run_without_scraping(workspace, softabsa):
    """Return the output of `run --no-scrape`, which must complete and keep the review ids."""
    query = "select review_id from reviews order by review_id"
    expected_ids, previous_release = (
        query_published_tables(workspace, query),
        read_current_release(workspace),
    )
    output = softabsa("run", "--no-scrape")
    assert read_current_release(workspace).run_id != previous_release.run_id, output
    statuses = query_published_tables(workspace, "from runs where is_current")["status"].tolist()
    assert statuses == ["completed"], output
    pd.testing.assert_frame_equal(query_published_tables(workspace, query), expected_ids)
    return output
