"""Pruning and erasure of Prefect's logs, artifacts and events, which can contain review text."""

import sqlite3
from contextlib import closing
from datetime import timedelta

from softabsa.app.workspace import Workspace, get_utc_now

PREFECT_RECORD_RETENTION = timedelta(days=30)
MAX_SERVER_LOG_BYTES = 2**20
PREFECT_TABLES_WITH_REVIEW_TEXT = (
    "log",
    "artifact",
    "artifact_collection",
    "events",
    "event_resources",
)


def prune_prefect_records(workspace: Workspace) -> None:
    """Delete expired records, and rotate the server log if it exceeds `MAX_SERVER_LOG_BYTES`."""
    with closing(_connect_prefect_database(workspace)) as db, db:
        for table in PREFECT_TABLES_WITH_REVIEW_TEXT:
            db.execute(
                f"delete from {table} where created < ?",
                [str(get_utc_now() - PREFECT_RECORD_RETENTION)],
            )
    log_file = workspace.server_log
    if log_file.exists() and log_file.stat().st_size > MAX_SERVER_LOG_BYTES:
        log_file.copy(log_file.with_suffix(".log.1"))
        log_file.write_bytes(b"")  # truncated in place: a running server has the file open


def erase_prefect_records(workspace: Workspace) -> None:
    """Delete every record that could contain review text, including from SQLite's free pages.

    Flow runs and task runs are retained, with their times and states.
    """
    if workspace.prefect_database.exists():
        with closing(_connect_prefect_database(workspace)) as db:
            with db:
                for table in PREFECT_TABLES_WITH_REVIEW_TEXT:
                    db.execute(f"delete from {table}")
            db.execute("vacuum")
            db.execute("pragma wal_checkpoint(truncate)")
    for log_file in workspace.prefect_directory.glob(f"{workspace.server_log.name}*"):
        log_file.write_bytes(b"")


def _connect_prefect_database(workspace: Workspace) -> sqlite3.Connection:
    db = sqlite3.connect(workspace.prefect_database, timeout=60)
    db.execute("pragma secure_delete = on")
    return db
