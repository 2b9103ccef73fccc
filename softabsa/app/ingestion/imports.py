"""Import of one exported file into the warehouse, including the resolution of app ids."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import pandas as pd
import pyarrow as pa

from softabsa.app.config import APP_ID_PATTERN, App
from softabsa.app.ingestion.merging import (
    IngestionReport,
    ValidatedBatch,
    store_batch,
    validate_reviews,
)
from softabsa.app.readers.formats import InputFile
from softabsa.app.readers.headers import compute_name_key
from softabsa.app.readers.reviews import (
    DROP_REASONS,
    UNKNOWN_REPLY_TIME,
    ImportOptions,
    ReviewTable,
    read_review_tables,
)
from softabsa.app.readers.table import prefix_errors_with_path
from softabsa.app.readers.values import APPLE_APP_ID_PATTERN
from softabsa.app.storage.runs import register_apps
from softabsa.app.storage.warehouse import Connection
from softabsa.exceptions import SoftabsaError
from softabsa.utils.hashing import compute_fingerprint

PREVIEW_ROWS = 5


@dataclass(frozen=True)
class DroppedValues:
    """Values of one column that were not stored, although their reviews were."""

    header: str
    n_rows: int
    first_row: int
    """The row number, in the file, of the first dropped value."""
    reason: str


@dataclass(frozen=True)
class FileImportReport:
    """The result of importing one file, or one sheet of a workbook."""

    path: InputFile
    sheet_name: str | None
    """None unless several sheets have a table of reviews."""
    skipped_sheets: list[str]
    headers: dict[str, list[str]]
    """For each review field, such as "stars", the file's column headers that supplied it."""
    unused_headers: list[str]
    n_local_times: int
    """The number of rows whose time has no zone."""
    counts: IngestionReport
    dropped_values: list[DroppedValues]
    n_other_store: int
    """The number of rows that were skipped because they are from an unsupported app store."""
    n_star_only: int
    """The number of valid rows that have a rating but no title or text."""
    rows_by_app_and_store: dict[tuple[str, str], int]
    """The number of valid rows per (app id, app store)."""
    first_rows: pd.DataFrame
    """The first `PREVIEW_ROWS` valid rows, which a dry run prints."""


def import_file(
    db: Connection, import_id: int, path: InputFile, apps: Sequence[App], options: ImportOptions
) -> list[FileImportReport]:
    """Read, validate and store the reviews in `path`. Must be called inside a transaction.

    `apps` are the configured apps. Raises a SoftabsaError if most rows of a table are invalid.
    """
    tables = read_review_tables(path, options)
    # `pop` leaves no reference here, so that `_import_table` can free the table.
    return [
        _import_table(db, import_id, path, tables.pop(0), apps, options.app)
        for _ in range(len(tables))
    ]


def _import_table(
    db: Connection,
    import_id: int,
    path: InputFile,
    table: ReviewTable,
    apps: Sequence[App],
    default_app: str | None,
) -> FileImportReport:
    headers, n_other_store = table.headers, table.n_other_store
    create_report = partial(
        FileImportReport,
        path,
        table.sheet_name,
        table.skipped_sheets,
        headers,
        table.unused_headers,
        table.n_local_times,
    )
    source = path.name.encode(errors="replace").decode()  # a file name may be invalid UTF-8
    with prefix_errors_with_path(path):
        app_ids = resolve_app_ids(db, table.reviews, apps, default_app)
        batch = validate_reviews(table.reviews.assign(app_id=app_ids), is_export=True)
        if batch.is_mostly_invalid:
            raise SoftabsaError(_describe_rejection(batch, headers))
        valid_rows = batch.valid_rows
        app_names = table.reviews["app_name"].dropna().groupby(valid_rows["app_id"]).first()
        dropped_values = list(_find_dropped_values(table, valid_rows))
        del table  # free the raw texts before DuckDB allocates memory for the merge
        pa.default_memory_pool().release_unused()
        names_by_app = {app_id: app_names.get(app_id) for app_id in valid_rows["app_id"].unique()}
        register_imported_apps(db, import_id, apps, names_by_app)
        has_reply_column = "replied_at" in headers or "reply" in headers
        counts = store_batch(db, batch, source, import_id, has_replies=has_reply_column)
        _record_coverage(db, import_id, source, valid_rows, has_reply_column=has_reply_column)
    return create_report(
        counts,
        dropped_values,
        n_other_store,
        n_star_only=int(
            ((valid_rows["text"] == "") & (valid_rows["title"].fillna("") == "")).sum()
        ),
        rows_by_app_and_store=valid_rows.groupby(["app_id", "store"]).size().to_dict(),
        first_rows=valid_rows.head(PREVIEW_ROWS).copy(),
    )


def resolve_app_ids(
    db: Connection, reviews: pd.DataFrame, apps: Sequence[App], default_app: str | None
) -> pd.Series:
    """Return each row's app id: from its id column, else its app name, else `default_app` (--app).

    Names are looked up in the warehouse, the configured `apps` and the file. An unknown name
    becomes a slug.
    """
    stored_apps = db.execute("select app_id, app_name from apps order by app_id").fetchall()
    file_apps = reviews[["app_id", "app_name"]].dropna().drop_duplicates().sort_values("app_id")
    id_name_pairs = [
        *stored_apps,
        *((app.id, app.name) for app in apps),
        *file_apps.itertuples(index=False),
    ]
    ids_by_name_key = {
        compute_name_key(name): str(app_id)
        for app_id, name in id_name_pairs
        if APP_ID_PATTERN.fullmatch(app_id)
    }

    def resolve_identifier(identifier: str, is_id: bool = True) -> str:
        """Return the app id for `identifier`: a package name, Play URL, app name or other id.

        An unknown `identifier` is kept if `is_id` (it is from an id column) and it is a valid id.
        """
        if package := APP_ID_PATTERN.fullmatch(identifier.rpartition("?id=")[2].partition("&")[0]):
            return package[0]
        is_valid_id = is_id and re.fullmatch(r"[\w.-]+", identifier, re.ASCII)
        return ids_by_name_key.get(
            compute_name_key(identifier), identifier if is_valid_id else _slugify_name(identifier)
        )

    def resolve_column(column: str) -> pd.Series:
        identifiers = reviews[column].dropna().unique()
        ids_by_identifier = {
            identifier: resolve_identifier(identifier, is_id=column == "app_id")
            for identifier in identifiers
        }
        return reviews[column].map(ids_by_identifier).astype("str")

    app_ids, ids_from_names = resolve_column("app_id"), resolve_column("app_name")
    is_apple_id = app_ids.str.fullmatch(APPLE_APP_ID_PATTERN)
    apple_ids = app_ids[is_apple_id].str.removeprefix("id")
    # `linked_app` is the numeric app id in a row's App Store link.
    apple_ids = apple_ids.combine_first(reviews["linked_app"][app_ids.isna()].dropna())
    # Apple's numeric id is kept only if neither that id nor the app name resolves to a known app.
    has_registered_name = ids_from_names.isin(ids_by_name_key.values())
    app_ids = app_ids.mask(is_apple_id & has_registered_name).fillna(ids_from_names)
    app_ids.update(apple_ids.map({str(app.apple_id): app.id for app in apps}).astype("str"))
    if default_app:
        # `default_app` replaces the only Apple id, or the only app, if it is not a package name.
        for ids in (app_ids[app_ids.str.fullmatch(APPLE_APP_ID_PATTERN)], app_ids.dropna()):
            if ids.nunique() == 1 and not APP_ID_PATTERN.fullmatch(ids.iloc[0]):
                app_ids[ids.index] = None
        default_id = resolve_identifier(default_app)
        app_ids = app_ids.fillna(default_id)
        merged_ids = {*apple_ids[app_ids[apple_ids.index] == default_id]}
        merged_ids |= {str(app.apple_id) for app in apps if app.id == default_id and app.apple_id}
        if len(merged_ids) > 1:
            raise SoftabsaError(
                f"--app would merge the App Store apps {' and '.join(sorted(merged_ids))}, which "
                "the file's links or ids name. Give each app its `apple_id` in softabsa.toml, or "
                "split the file."
            )
        return app_ids
    if app_ids.isna().all() and len(reviews):
        raise SoftabsaError("The file does not identify its app. Give the id with `--app ID`.")
    return app_ids


def register_imported_apps(
    db: Connection, import_id: int, apps: Sequence[App], names_by_app: Mapping[str, str | None]
) -> None:
    """Register a file's apps, and record the names that it supplied, for an undo to revert.

    `names_by_app` maps each app id in the file to its name there, or to None.
    """
    # The apps whose current name did not come from an import.
    apps_named_elsewhere = db.execute(
        "select app_id from apps anti join imported_apps using (app_id, app_name)"
        " where app_name <> app_id"
    ).fetchall()
    for app_id, name in names_by_app.items():
        imported_name = None if (app_id,) in apps_named_elsewhere else name
        db.execute("insert into imported_apps values (?, ?, ?)", [import_id, app_id, imported_name])
    register_apps(db, apps, {app_id: name or app_id for app_id, name in names_by_app.items()})


def _slugify_name(name: str) -> str:
    """Return an ASCII slug of `name`, or a hash of `name` if the slug would be empty."""
    ascii_name = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    return "-".join(re.findall(r"[a-z0-9_]+", ascii_name)) or compute_fingerprint(
        compute_name_key(name)
    )


def _find_dropped_values(table: ReviewTable, valid_rows: pd.DataFrame) -> Iterator[DroppedValues]:
    is_dropped = table.has_value.loc[valid_rows.index] & valid_rows[list(DROP_REASONS)].isna()
    is_time_unknown = valid_rows["replied_at"] == UNKNOWN_REPLY_TIME
    is_dropped["replied_at"] |= table.has_value["replied_at"][valid_rows.index] & is_time_unknown
    for field_name, reason in DROP_REASONS.items():
        if len(row_numbers := valid_rows.index[is_dropped[field_name]]):
            header = " or ".join(table.headers[field_name])
            yield DroppedValues(header, len(row_numbers), row_numbers[0], reason)
    for header, ignored_rows in table.ignored_rows_by_header.items():
        if len(row_numbers := ignored_rows.intersection(valid_rows.index)):
            reason = "it conflicts with the column that was read; choose it with `--map`"
            yield DroppedValues(header, len(row_numbers), row_numbers[0], reason)


def _record_coverage(
    db: Connection, import_id: int, source: str, valid_rows: pd.DataFrame, *, has_reply_column: bool
) -> None:
    """Insert the date ranges of `valid_rows` into `coverage`, per app and store.

    `source` is the file's name. In a file with both app stores, the reply column may apply to only
    one, so an app store is then marked `has_replies` only if one of its rows has a reply.
    The SQL macro `file_spans` splits an app's range at long gaps between reviews.
    """
    days = valid_rows[["app_id", "store", "reviewed_at"]].assign(source=source)
    db.register("imported_days", pa.Table.from_pandas(days, preserve_index=False))
    stores_with_replies = valid_rows["store"].unique()
    if not has_reply_column or len(stores_with_replies) > 1:
        stores_with_replies = valid_rows["store"][valid_rows["replied_at"].notna()].unique()
    db.execute(
        "insert into coverage by name"
        " select *, ? as import_id, list_contains(?::varchar[], store) as has_replies"
        " from file_spans('imported_days')",
        [import_id, list(stores_with_replies)],
    )
    db.unregister("imported_days")


def _describe_rejection(batch: ValidatedBatch, headers: dict[str, list[str]]) -> str:
    date_headers, rating_headers = (
        " or ".join(map(repr, headers[field_name])) for field_name in ("reviewed_at", "stars")
    )
    return (
        f"{batch.describe_validation_errors()}. The first invalid row is row "
        f"{batch.invalid_rows.index.min():,}. The date was read from {date_headers} and the "
        f"rating from {rating_headers}; `--map FIELD=HEADER` selects other columns."
    )
