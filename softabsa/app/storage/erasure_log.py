"""The erasure log: a Parquet file with the columns of the warehouse's `forgotten_versions`.

An erasure is written here before the warehouse changes. A backup omits the file, so restoring or
unpacking an older archive never replaces it.
"""

import glob
from contextlib import suppress
from pathlib import Path

import duckdb

from softabsa.app.storage.warehouse import Connection
from softabsa.app.workspace import Workspace
from softabsa.utils.io import atomic_write

ERASURE_LOG_FILE = "erasures.parquet"
_READ_ERRORS = (duckdb.InvalidInputException, duckdb.IOException)  # a missing or corrupt file


def load_erasure_log(db: Connection, workspace: Workspace) -> bool:
    """Create the temporary table `erasure_log` from the log and `forgotten_versions`.

    Returns whether the log already has every row. Must be called outside a transaction.
    """
    db.execute("create or replace temp table erasure_log as from forgotten_versions limit 0")
    with suppress(*_READ_ERRORS):
        db.execute("insert into erasure_log from read_parquet(?)", [_get_pattern(workspace)])
    [(n_unlogged,)] = db.execute(
        "insert into erasure_log (from forgotten_versions except from erasure_log)"
    ).fetchall()
    return not n_unlogged


def write_erasure_log(db: Connection, workspace: Workspace) -> None:
    """Durably replace the log of `workspace` with the temporary table `erasure_log`."""
    with atomic_write(get_erasure_log_file(workspace)) as temporary_path:
        db.execute(
            "copy (select distinct * from erasure_log) to ? (format parquet)", [str(temporary_path)]
        )


def is_review_erased(workspace: Workspace, review_id: str) -> bool:
    """Return whether the log has `review_id`. Needs no workspace lock."""
    with suppress(*_READ_ERRORS), duckdb.connect() as db:
        query = "from read_parquet(?) where review_id = ?"
        return bool(db.execute(query, [_get_pattern(workspace), review_id]).fetchall())
    return False


def is_erasure_log_readable(workspace: Workspace) -> bool:
    """Return whether the log exists and is not corrupt."""
    with suppress(*_READ_ERRORS), duckdb.connect() as db:
        db.execute("from read_parquet(?)", [_get_pattern(workspace)]).fetchall()
        return True
    return False


def get_erasure_log_file(workspace: Workspace) -> Path:
    """Return the path of the log of `workspace`."""
    return workspace.root / ERASURE_LOG_FILE


def _get_pattern(workspace: Workspace) -> str:
    return glob.escape(str(get_erasure_log_file(workspace)))
