"""Erasure of reviews, in three steps that each survive a crash.

1. `record_erasure` adds the reviews' ids and text hashes to the erasure log, a file beside the
   warehouse, so that a restore can read it even if the warehouse is corrupt.
2. `apply_erasures` deletes the rows and their traces, and marks the outputs that hold them. It
   also erases the texts that masking replaced. Every nightly run, backup and restore calls it.
3. The releases and models that hold the text are deleted. If the current release is one, a nightly
   run first replaces it: see rebuild.py.

The caller of each function must hold the workspace lock.
"""

import glob
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import duckdb

from softabsa.app.analysis.search_index import get_index_directory
from softabsa.app.erasure.rebuild import request_rebuild, skip_rebuild_if_unneeded
from softabsa.app.erasure.traces import remove_traces
from softabsa.app.ingestion.removal import CRITICAL_REGISTER_TABLE, delete_reviews
from softabsa.app.modelling.labels import store_pending_decisions_and_labels
from softabsa.app.storage.decisions import erase_decisions
from softabsa.app.storage.erasure_log import load_erasure_log, write_erasure_log
from softabsa.app.storage.model_registry import get_pinned_model_id
from softabsa.app.storage.prefect_records import erase_prefect_records
from softabsa.app.storage.retention import list_drift_reports, list_run_directories
from softabsa.app.storage.warehouse import (
    Connection,
    compact_and_close_database,
    connect_warehouse,
    open_transaction,
    read_sql,
    set_sql_variables,
)
from softabsa.app.workspace import Workspace
from softabsa.exceptions import SoftabsaError
from softabsa.utils.io import atomic_write

# Exists from before rows are deleted until the free pages and logs that held them are gone.
PURGE_MARKER_FILE = "erasure-needs-purge"

_DUPLICATE_IDS_SQL = """
    select distinct review_id from review_versions anti join ids_to_erase using (review_id)
    where text_key in (select text_key from erasure_records where is_text_distinctive)
    order by review_id
"""


@dataclass(frozen=True)
class ErasureReport:
    """The result of `apply_erasures`."""

    n_reviews: int = 0
    """The number of erased reviews that the warehouse or a release still held."""
    changed_problem_ids: Sequence[str] = ()
    """The problems whose user-written name or examples had an erased name or a copied text."""
    unpinned_model_id: str | None = None
    """The model that lost its pin because it held erased text."""


class UnknownReviewError(SoftabsaError):
    """A review to erase is in neither the warehouse, a release nor the erasure log."""


def record_erasure(workspace: Workspace, review_ids: Sequence[str]) -> list[str]:
    """Durably record that the reviews `review_ids` are to be erased, or raise if one is unknown.

    Returns the ids of the other reviews whose text equals an erased text of six or more words.
    """
    with connect_warehouse(workspace) as db:
        with open_transaction(db):
            store_pending_decisions_and_labels(db, workspace)
        load_erasure_log(db, workspace)
        logged_ids = set(_fetch_ids(db, "select review_id from erasure_log"))
        new_ids = set(review_ids) - logged_ids
        _find_versions(db, sorted(new_ids))
        _add_published_versions(db, workspace, _fetch_ids(db, "select review_id from ids_to_erase"))
        if unknown_ids := new_ids - set(_fetch_ids(db, "select review_id from erased_versions")):
            raise UnknownReviewError(
                f"There is no review {', '.join(map(repr, sorted(unknown_ids)))}, so nothing was "
                "erased. `softabsa search` and the table `reviews` show review ids."
            )
        if new_ids:
            db.execute("insert into erasure_log by name from erasure_records")
            write_erasure_log(db, workspace)
            _create_markers(workspace, is_erasure=True)
        return _fetch_ids(db, _DUPLICATE_IDS_SQL)


def apply_erasures(workspace: Workspace) -> ErasureReport:
    """Remove the logged reviews and the replaced texts from all but the outputs in use.

    A rebuild becomes pending if the current release holds any. Idempotent, and quick if there is
    nothing to erase.
    """
    with connect_warehouse(workspace) as db:
        is_log_complete = load_erasure_log(db, workspace)
        with open_transaction(db):
            report = _delete_erased_rows(db, workspace)
        if report.n_reviews or not is_log_complete:
            load_erasure_log(db, workspace)
            write_erasure_log(db, workspace)
        if not (workspace.root / PURGE_MARKER_FILE).exists():
            return report
        has_published = bool(db.execute("from runs where is_released limit 1").fetchall())
        compact_and_close_database(db, workspace.warehouse_file)
    _purge_files(workspace)
    skip_rebuild_if_unneeded(workspace, has_published=has_published)
    (workspace.root / PURGE_MARKER_FILE).unlink()
    return report


def _delete_erased_rows(db: Connection, workspace: Workspace) -> ErasureReport:
    """Delete the reviews in `erasure_log`, and the traces of those and of `replaced_texts`."""
    store_pending_decisions_and_labels(db, workspace)
    _find_logged_versions(db, workspace)
    db.execute(
        "insert into forgotten_versions from unapplied_erasures;"
        " insert into forgotten_versions by name"
        " from erasure_records anti join erasure_log using (review_id)"
    )
    erased_rows = db.execute("select review_id, coalesce(text, '') from erased_versions").fetchall()
    replaced_rows = db.execute("from replaced_texts order by rowid").fetchall()
    if not erased_rows and not replaced_rows:
        return ErasureReport()
    _create_markers(workspace, is_erasure=bool(erased_rows))
    pinned_model_id = get_pinned_model_id(db)
    new_texts: dict[tuple[str, str], str | None] = {}
    for review_id, old_text, new_text in reversed(replaced_rows):  # a text may be replaced twice
        new_texts[review_id, old_text] = new_texts.get((review_id, new_text), new_text)
    new_texts |= dict.fromkeys(erased_rows)
    # Without the review's rows, it is unknown whether it was labelled.
    [(may_have_corrections, n_reviews)] = db.execute(
        """
        select
            exists (from labels where list_contains($ids, review_id))
                or exists (from ids_to_erase semi join erased_versions using (review_id)
                    where current_id not in (select review_id from review_versions)),
            (select count(distinct current_id)
                from ids_to_erase semi join erased_versions using (review_id))
        """,
        {"ids": sorted({review_id for review_id, _ in new_texts})},
    ).fetchall()
    erased_ids = set(_fetch_ids(db, "select review_id from ids_to_erase"))
    erase_decisions(db, workspace, erased_ids)
    delete_reviews(db, "select review_id from ids_to_erase", [CRITICAL_REGISTER_TABLE])
    changed_problem_ids = remove_traces(
        db, workspace, new_texts, erased_ids, may_have_corrections=may_have_corrections
    )
    db.execute("truncate replaced_texts")
    unpinned_model_id = None if get_pinned_model_id(db) else pinned_model_id
    return ErasureReport(n_reviews, changed_problem_ids, unpinned_model_id)


def _find_logged_versions(db: Connection, workspace: Workspace) -> None:
    """Fill `erased_versions` with what the workspace still holds of the reviews in the log."""
    db.execute(
        "create or replace temp table unapplied_erasures as"
        " from erasure_log except from forgotten_versions"
    )
    review_ids = _fetch_ids(db, "select distinct review_id from erasure_log")
    _find_versions(db, review_ids)
    if other_ids := _fetch_ids(db, read_sql("ingestion/find_erased_by_content")):
        _find_versions(db, review_ids + other_ids)
    unapplied_ids = _fetch_ids(db, "select distinct review_id from unapplied_erasures")
    _add_published_versions(db, workspace, unapplied_ids)


def _find_versions(db: Connection, review_ids: list[str]) -> None:
    """Create the temporary relations `ids_to_erase`, `erased_versions` and `erasure_records`."""
    set_sql_variables(db, review_ids=review_ids)
    db.execute(read_sql("ingestion/find_versions_to_erase"))


def _add_published_versions(db: Connection, workspace: Workspace, review_ids: list[str]) -> None:
    """Add the retained releases' rows of `review_ids` to `erased_versions`.

    A release may hold a review whose app was removed or whose import was undone.
    """
    if not review_ids:
        return
    releases = list_run_directories(workspace.releases_directory)
    for directory in (*releases, workspace.published_directory):
        # A second connection, because an error on a corrupt file would abort the transaction.
        with suppress(duckdb.InvalidInputException, duckdb.IOException), duckdb.connect() as reader:
            for row in reader.execute(
                "select review_id, app_id, reviewed_at, stars, text from read_parquet(?)"
                " where review_id in (select unnest(?))",
                [glob.escape(str(directory / "reviews.parquet")), review_ids],
            ).fetchall():
                db.execute(
                    "insert into erased_versions (review_id, app_id, reviewed_at, stars, text)"
                    " values (?, ?, ?, ?, ?)",
                    row,
                )


def _create_markers(workspace: Workspace, *, is_erasure: bool) -> None:
    request_rebuild(workspace, is_erasure=is_erasure)
    with atomic_write(workspace.root / PURGE_MARKER_FILE) as temporary_path:
        temporary_path.touch()


def _purge_files(workspace: Workspace) -> None:
    """Delete the logs, reports, search index and temporary files that may hold any review."""
    erase_prefect_records(workspace)
    for report in list_drift_reports(workspace):
        report.unlink()
    for directory in (
        get_index_directory(workspace),
        workspace.releases_directory / ".scrubbing",  # left by an interrupted `forget` before 0.4
        *workspace.root.glob(".*.unfinished/"),  # left by an interrupted restore
        *workspace.root.glob(f"{workspace.warehouse_file.name}.tmp/"),  # DuckDB's spill files
    ):
        shutil.rmtree(directory, ignore_errors=True)


def _fetch_ids(db: Connection, query: str) -> list[str]:
    return [review_id for (review_id,) in db.execute(query).fetchall()]
