"""The import history, undoing an import, and deleting reviews and apps from the warehouse."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from softabsa.app.ingestion.merging import BatchMetadata, merge_batch
from softabsa.app.storage.alerts import erase_alert_examples
from softabsa.app.storage.warehouse import Connection, read_sql, set_sql_variables
from softabsa.app.workspace import get_utc_now
from softabsa.exceptions import SoftabsaError

# The critical register outlives its reviews: the next run appends a `removed` record for each.
CRITICAL_REGISTER_TABLE = "critical_changes"


@dataclass(frozen=True)
class ImportRecord:
    """One entry in the import history."""

    import_id: int
    imported_at: datetime
    undone_at: datetime | None
    files: list[str]
    app_ids: list[str]
    n_new: int
    """The number of reviews that the import added."""
    n_updated: int
    """The number of later versions (edits) of stored reviews that the import added."""


@dataclass(frozen=True)
class UndoReport:
    """The result of undoing an import."""

    import_id: int
    n_removed: int
    """The number of reviews that were removed because no other import or scrape contained them."""
    removed_apps: list[str]
    """The ids of the import's apps that were deleted because no review or scrape remained."""


def start_import(db: Connection) -> int:
    """Insert a row into `imports` and return its id."""
    [(import_id,)] = db.execute(
        "insert into imports (import_id, imported_at)"
        " select count(*) + 1, ? from imports returning import_id",
        [get_utc_now()],
    ).fetchall()
    return int(import_id)


def list_imports(db: Connection) -> list[ImportRecord]:
    """Return all imports, including undone ones, newest first."""
    rows = db.execute(
        """
        select
            import_id, imported_at, undone_at,
            list_sort(list_distinct(list(source))),
            array(
                select distinct app_id from imported_apps
                where imported_apps.import_id = imports.import_id order by app_id
            ),
            coalesce(sum(n_new), 0), coalesce(sum(n_updated), 0)
        from imports left join batches using (import_id)
        group by import_id, imported_at, undone_at
        order by import_id desc
        """
    ).fetchall()
    return [ImportRecord(*row) for row in rows]


def undo_import(db: Connection, requested_id: str) -> UndoReport:
    """Restore the reviews to their state without the import `requested_id`, an id or "last".

    Must be called inside a transaction. The affected reviews are deleted, and the rows that all
    other imports and scrapes supplied for them (the temporary table `replayed_rows`) are merged
    again in batch order.
    """
    import_id = _resolve_import_id(list_imports(db), requested_id)
    n_reviews_before = _count_reviews(db)
    # The view `batch` filters on `batch_id`, which `merge_batch` sets for each replayed batch.
    set_sql_variables(db, import_id=import_id, batch_id=0)
    db.execute(read_sql("ingestion/undo_import"))
    batches_to_replay = db.execute(
        "select * exclude (n_new, n_updated) from batches"
        " semi join replayed_rows using (batch_id) order by batch_id"
    ).fetchall()
    for batch in batches_to_replay:
        merge_batch(db, BatchMetadata(*batch))

    set_sql_variables(db, import_id=import_id)
    # This also creates `removed_ids`: the affected review ids that are no longer stored.
    empty_app_ids = sorted(
        app_id for (app_id,) in db.execute(read_sql("ingestion/clean_up_after_undo")).fetchall()
    )
    erase_alert_examples(db, [id_ for (id_,) in db.execute("from removed_ids").fetchall()])
    delete_from_all_tables(
        db, "import_id", f"select {import_id}", excluded_tables=["imports", "batches"]
    )
    delete_from_all_tables(
        db, "review_id", "from removed_ids", ["labels", "sightings", CRITICAL_REGISTER_TABLE]
    )
    for app_id in empty_app_ids:
        delete_app(db, app_id, excluded_tables=[CRITICAL_REGISTER_TABLE])
    return UndoReport(import_id, n_reviews_before - _count_reviews(db), empty_app_ids)


def delete_app(db: Connection, app_id: str, excluded_tables: Collection[str] = ()) -> list[str]:
    """Delete the rows of the app `app_id` outside `excluded_tables`, and return its review ids."""
    db.execute("set variable app_id = ?", [app_id])
    db.execute(
        "create or replace temp table app_reviews as"
        " select distinct review_id from review_versions where app_id = getvariable('app_id')"
    )
    delete_reviews(db, "from app_reviews", excluded_tables)
    delete_from_all_tables(db, "app_id", "select getvariable('app_id')", excluded_tables)
    db.execute("delete from alert_deliveries where alert_id not in (select alert_id from alerts)")
    return [review_id for (review_id,) in db.execute("from app_reviews").fetchall()]


def delete_reviews(db: Connection, query: str, excluded_tables: Collection[str] = ()) -> None:
    """Delete the reviews whose ids `query` selects from all tables except `excluded_tables`.

    `query` is evaluated again after each deletion, so it must select from a temporary table.
    """
    version_query = f"select version_id from review_versions where review_id in ({query})"
    db.execute(f"delete from sightings where version_id in ({version_query})")
    delete_from_all_tables(db, "review_id", query, excluded_tables)


def delete_from_all_tables(
    db: Connection, column: str, query: str, excluded_tables: Collection[str] = ()
) -> None:
    """Delete the rows whose `column` is in the result of `query`, from each table with `column`.

    Skips `excluded_tables`, and always `forgotten_versions`, because erasure records are permanent.
    """
    tables = db.execute(
        "select schema_name, table_name from duckdb_columns()"
        " semi join duckdb_tables() using (table_oid, database_name)"
        " where database_name = current_database() and column_name = ? order by all",
        [column],
    ).fetchall()
    for schema, table in tables:
        if table not in {"forgotten_versions", *excluded_tables}:
            db.execute(f'delete from {schema}."{table}" where {column} in ({query})')


def _resolve_import_id(imports: list[ImportRecord], requested_id: str) -> int:
    if requested_id == "last":
        for record in imports:
            if not record.undone_at:
                return record.import_id
        raise SoftabsaError("There is no import to undo.")
    for record in imports:
        if str(record.import_id) == requested_id:
            if record.undone_at:
                raise SoftabsaError(
                    f"Import {requested_id} was undone on {record.undone_at:%Y-%m-%d}."
                )
            return record.import_id
    raise SoftabsaError(f"There is no import {requested_id!r}. `softabsa imports` lists them.")


def _count_reviews(db: Connection) -> int:
    [(count,)] = db.execute("select count(distinct review_id) from review_versions").fetchall()
    return int(count)
