"""Validation of review batches and their idempotent merge into `review_versions`."""

from dataclasses import astuple, dataclass, field
from datetime import datetime
from itertools import product

import pandas as pd
import pyarrow as pa

from softabsa.app.ingestion.cleaning import clean_reviews, coerce_to_text
from softabsa.app.ingestion.validation import find_validation_errors, quarantine_rows
from softabsa.app.storage.warehouse import (
    Connection,
    connect_warehouse,
    open_transaction,
    read_sql,
    set_sql_variables,
)
from softabsa.app.workspace import Workspace
from softabsa.exceptions import SoftabsaError

# Time precisions, in seconds.
SECOND_PRECISION, MINUTE_PRECISION, DAY_PRECISION = 1, 60, 86_400


@dataclass(frozen=True)
class BatchMetadata:
    """The origin of a batch: the rows of one scrape or file that are merged together.

    The fields are the leading columns of the `batches` table.
    """

    batch_id: int
    import_id: int | None
    """None for a scrape."""
    source: str
    """The scraper's name, such as "play", or the imported file's name."""
    arrived_at: datetime
    precision_seconds: int
    """The unit to which the batch's review times are truncated."""
    has_replies: bool
    """Whether the source reports replies, so that a null `replied_at` means no reply."""


@dataclass(frozen=True)
class StorageReport:
    """The result of `store_reviews`. The fields are defined in `IngestionReport`."""

    n_new: int = 0
    n_updated: int = 0
    n_forgotten: int = 0
    n_repaired: int = 0


@dataclass(frozen=True)
class IngestionReport:
    """Row counts of a batch. Each row is new, updated, already stored, forgotten or quarantined."""

    n_read: int = 0
    n_new: int = 0
    n_updated: int = 0
    """Rows that are later versions (edits) of a stored review."""
    n_already_stored: int = 0
    n_forgotten: int = 0
    """Rows that were skipped because `softabsa forget` erased their reviews."""
    n_quarantined: int = 0
    n_repaired: int = 0
    """The number of corrected texts of legacy imports (from before `batches` existed)."""
    quarantine_reasons: dict[str, int] = field(default_factory=dict)
    """The number of quarantined rows per reason, in descending order."""


@dataclass(frozen=True)
class ValidatedBatch:
    """Cleaned and masked reviews, split by the result of validation."""

    valid_rows: pd.DataFrame
    invalid_rows: pd.DataFrame
    """Also has the columns `reason` (the failed checks) and `file_row` (null for a scrape)."""

    @property
    def quarantine_reasons(self) -> dict[str, int]:
        """The number of invalid rows per reason, in descending order."""
        return dict(self.invalid_rows["reason"].value_counts().items())

    @property
    def is_mostly_invalid(self) -> bool:
        """Whether more than half of the rows are invalid."""
        return len(self.invalid_rows) > len(self.valid_rows)

    def describe_validation_errors(self) -> str:
        """Return a message with the number of invalid rows and the three commonest reasons."""
        reasons = "; ".join(
            f"{reason} ({count:,})" for reason, count in list(self.quarantine_reasons.items())[:3]
        )
        n_invalid = len(self.invalid_rows)
        return f"{n_invalid:,} of {n_invalid + len(self.valid_rows):,} rows are invalid: {reasons}"


def ingest_reviews(
    workspace: Workspace, frame: pd.DataFrame, source: str, *, has_replies: bool = True
) -> IngestionReport:
    """Validate and store the scraped reviews in `frame`. The caller must hold the workspace lock.

    `frame` has the columns review_id, app_id, reviewed_at, stars and text, with None for an
    unparsable value, and optionally store (default "play"), country, author, title, app_version,
    thumbs_up and replied_at. If most rows are invalid, the rest cannot be trusted either: the
    invalid rows are quarantined, no review is stored, and a SoftabsaError is raised.
    """
    if frame.empty:
        return IngestionReport()
    batch = validate_reviews(frame.reset_index(drop=True), is_export=False)
    with connect_warehouse(workspace) as db, open_transaction(db):
        if not batch.is_mostly_invalid:
            return store_batch(db, batch, source, has_replies=has_replies)
        quarantine_rows(db, batch.invalid_rows, source, import_id=None)
    raise SoftabsaError(
        f"{batch.describe_validation_errors()}. The app store may have changed its format, so no "
        "row was stored. `softabsa quarantine` lists the invalid rows."
    )


def validate_reviews(frame: pd.DataFrame, *, is_export: bool) -> ValidatedBatch:
    """Clean the reviews in `frame` and split them into valid and invalid rows.

    With `is_export`, `frame` is indexed by file row number and review ids are optional. An optional
    `validation_error` column holds the errors that the file reader detected.
    """
    reviews = clean_reviews(frame)
    # A few null texts are star-only ratings. If most of a scrape's texts are null, the app store's
    # response format has changed, so they stay null and fail validation.
    if is_export or reviews["text"].isna().sum() <= max(3, len(reviews) / 2):
        reviews["text"] = reviews["text"].fillna("")
    # Only hashed, to recognise a text that was erased with fewer masks.
    has_mask = reviews["text"].str.contains("[", regex=False)
    reviews["unmasked_text"] = coerce_to_text(frame["text"][has_mask])
    reasons = find_validation_errors(reviews, require_ids=not is_export)
    if "validation_error" in frame:
        reasons = frame["validation_error"].dropna().combine_first(reasons)
    invalid_rows = reviews.loc[reasons.index].assign(
        reason=reasons, file_row=reasons.index if is_export else None
    )
    valid_rows = reviews.drop(reasons.index) if len(invalid_rows) else reviews
    return ValidatedBatch(valid_rows, invalid_rows)


def store_batch(
    db: Connection,
    batch: ValidatedBatch,
    source: str,
    import_id: int | None = None,
    *,
    has_replies: bool = True,
) -> IngestionReport:
    """Store the valid rows of `batch` and quarantine the invalid ones."""
    valid_rows = batch.valid_rows
    # Merge Play and Apple rows separately: in a combined file their time precision may differ.
    partitions = (
        [valid_rows]
        if valid_rows["store"].nunique() == 1
        else [rows for _, rows in valid_rows.groupby("store")]
    )
    reports = [store_reviews(db, rows, source, import_id, has_replies) for rows in partitions]
    if len(batch.invalid_rows):
        quarantine_rows(db, batch.invalid_rows, source, import_id)
    return IngestionReport(
        n_read=len(valid_rows) + len(batch.invalid_rows),
        n_new=sum(report.n_new for report in reports),
        n_updated=sum(report.n_updated for report in reports),
        n_already_stored=len(valid_rows)
        - sum(report.n_new + report.n_updated + report.n_forgotten for report in reports),
        n_forgotten=sum(report.n_forgotten for report in reports),
        n_repaired=sum(report.n_repaired for report in reports),
        n_quarantined=len(batch.invalid_rows),
        quarantine_reasons=batch.quarantine_reasons,
    )


def store_reviews(
    db: Connection, reviews: pd.DataFrame, source: str, import_id: int | None, has_replies: bool
) -> StorageReport:
    """Merge the valid `reviews` into the warehouse, and record them as one row of `batches`.

    Must be called inside a transaction. `import_id` is None for a scrape.
    """
    precision_seconds = (
        SECOND_PRECISION if import_id is None else _infer_time_precision(reviews["reviewed_at"])
    )
    [(batch_id, now)] = db.execute(
        "select coalesce(max(batch_id), 0) + 1, now()::timestamp from batches"
    ).fetchall()
    metadata = BatchMetadata(batch_id, import_id, source, now, precision_seconds, has_replies)
    # `position` is the row's index in the batch, by which the SQL files join their tables.
    unmasked_texts = reviews.get("unmasked_text", pd.Series(dtype="str"))
    numbered_reviews = reviews.assign(position=range(len(reviews)), unmasked_text=unmasked_texts)
    db.register("cleaned_rows", pa.Table.from_pandas(numbered_reviews, preserve_index=False))
    set_sql_variables(db, precision_seconds=precision_seconds)
    [(n_forgotten,)] = db.execute(read_sql("ingestion/prepare_batch")).fetchall()
    can_repair = import_id is not None and _has_legacy_versions(db)
    n_repaired = _rewrite_stored_texts(db, "repair_old_imports") if can_repair else 0
    n_new, n_updated = merge_batch(db, metadata)
    if import_id is not None:
        _check_one_app_per_review_id(db)
    db.execute(
        "insert into batches values (?, ?, ?, ?, ?, ?, ?, ?)",
        [*astuple(metadata), n_new, n_updated],
    )
    db.unregister("cleaned_rows")
    return StorageReport(n_new, n_updated, n_forgotten, n_repaired)


def merge_batch(db: Connection, metadata: BatchMetadata) -> tuple[int, int]:
    """Merge the temporary view `batch` into `review_versions`, and return (n_new, n_updated).

    `batch` holds the rows to store; prepare_batch.sql or undo_import.sql creates it. The SQL files
    read the fields of `metadata` as session variables.
    """
    [(first_version_id,)] = db.execute(
        "select coalesce(max(version_id), 0) + 1 from review_versions"
    ).fetchall()
    set_sql_variables(
        db,
        **vars(metadata),
        is_scrape=metadata.import_id is None,
        first_version_id=first_version_id,
    )
    db.execute(read_sql("ingestion/match_by_id"))
    _match_by_content(db)
    _rewrite_stored_texts(db, "mask_matched_authors")
    db.execute(read_sql("ingestion/update_matched"))
    [(n_new, n_updated)] = db.execute(read_sql("ingestion/insert_unmatched")).fetchall()
    db.execute(read_sql("ingestion/record_observations"))
    return n_new, n_updated


def _has_legacy_versions(db: Connection) -> bool:
    """Return whether any version was stored before batches were recorded (batch 0)."""
    return bool(db.execute("select 1 from review_versions where batch_id = 0 limit 1").fetchall())


def _rewrite_stored_texts(db: Connection, sql_name: str) -> int:
    """Apply the table `rewritten_texts` that the file `sql_name` creates, and return its size."""
    db.execute(read_sql(f"ingestion/{sql_name}"))
    if n_rewritten := len(db.table("rewritten_texts")):
        db.execute(read_sql("ingestion/replace_texts"))
    return n_rewritten


def _infer_time_precision(times: pd.Series) -> int:
    """Return the coarsest unit, in seconds, to which all `times` are truncated."""
    return next(
        unit
        for unit in (DAY_PRECISION, MINUTE_PRECISION, SECOND_PRECISION)
        if times.eq(times.dt.floor(f"{unit}s")).all()
    )


def _match_by_content(db: Connection) -> None:
    """Match the rows that had no id match to stored versions with the same text, stars and time.

    Finer time precisions are matched first. A version with day precision matches any row of that
    day, so it could otherwise take the only row that matches a version with an exact time.
    """
    # match_by_id.sql creates `unmatched_rows`, and `stored_versions`, which those rows may match.
    # `id_rank` ranges from 0 for a missing or generated id to 3 for a store's public id.
    ranks = db.execute(
        "select distinct id_rank(review_id) from unmatched_rows order by 1"
    ).fetchall()
    units = db.execute(
        "select distinct shared_precision from stored_versions order by 1"
    ).fetchall()
    for (unit,), (rank,) in product(units, ranks):
        # `unit` is the precision, in seconds, at which times are compared.
        set_sql_variables(db, unit=unit, rank=rank)
        db.execute(read_sql("ingestion/match_by_content"))


def _check_one_app_per_review_id(db: Connection) -> None:
    # match_by_id.sql creates `incoming_rows` (the batch), and `stored_versions` that it may match.
    conflicting_apps = db.execute(
        "select min(app_id), max(app_id)"
        " from (select review_id, app_id from incoming_rows union all"
        "       select review_id, app_id from stored_versions)"
        " where review_id is not null"
        " group by review_id having min(app_id) <> max(app_id) order by all limit 1"
    ).fetchone()
    if conflicting_apps:
        raise SoftabsaError(
            f"The apps {conflicting_apps[0]} and {conflicting_apps[1]} have a review id in common. "
            "If an earlier import had the wrong app, revert it with `softabsa imports undo`. If "
            "the ids are only row numbers, omit them with `--map review_id=`."
        )
