"""The warehouse, a private DuckDB file: connections, migrations and SQL helpers."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

import duckdb
from duckdb import DuckDBPyConnection
from tenacity import retry, retry_if_exception_message, stop_after_delay, wait_fixed

from softabsa.app.workspace import Workspace
from softabsa.exceptions import SoftabsaError
from softabsa.utils.io import atomic_write

if TYPE_CHECKING:
    import pandas as pd

Connection = duckdb.DuckDBPyConnection

SQL_DIRECTORY = files("softabsa.sql")
# Python migrations run in name order with the SQL ones. A release that adds masking rules adds
# another `mask_again` entry.
PYTHON_MIGRATIONS = {"020_mask_again": "softabsa.app.migrations:mask_stored_texts"}
DUCKDB_MEMORY_LIMIT = "1GB"  # above this limit, DuckDB spills to disk
STORAGE_ERRORS = (
    duckdb.IOException,
    duckdb.FatalException,
    duckdb.SerializationException,
    duckdb.TransactionException,
)
CORRUPTION_ERROR_PATTERN = re.compile(
    "Corrupt|not a valid DuckDB|read (enough|all) bytes|replaying WAL", re.I
)


@contextmanager
def connect_warehouse(workspace: Workspace) -> Iterator[Connection]:
    """Yield a connection to the warehouse, after applying any pending migrations.

    The caller must hold the workspace lock, and should keep the connection open only briefly.
    DuckDB's storage and out-of-memory errors are raised as SoftabsaError.
    """
    workspace.initialise_root()
    with _use_private_umask(), _open_warehouse(workspace) as db:
        db.execute("set TimeZone = 'UTC'; set enable_progress_bar = false")
        try:
            _apply_migrations(db)
            yield db
        except duckdb.OutOfMemoryException as error:
            raise SoftabsaError(
                f"The warehouse ran out of memory: {str(error).splitlines()[0]}. Close other "
                "programs and run again; if it happens again, report this as a bug."
            ) from error
        except STORAGE_ERRORS as error:
            raise _translate_storage_error(workspace, error) from error


@contextmanager
def open_transaction(db: Connection) -> Iterator[None]:
    """Run the block in a transaction that commits on success and rolls back on any exception."""
    db.begin()
    try:
        yield
    except BaseException:
        db.rollback()
        raise
    db.commit()


def append_rows(db: Connection, table: str, rows: pd.DataFrame) -> None:
    """Insert `rows` into `table` by column name. Missing columns take their default values."""
    if len(rows):
        db.register("appended_rows", rows)
        db.execute(f"insert into {table} by name select * from appended_rows")
        db.unregister("appended_rows")


def set_sql_variables(db: Connection, **values: object) -> None:
    """Set variables for `getvariable`, because multi-statement SQL cannot take parameters."""
    for name, value in values.items():
        db.execute(f"set variable {name} = ?", [value])


def fetch_scalar(db: Connection, query: str) -> str | None:
    """Return the first value of `query`'s first row as a string, or None if there is no row."""
    rows = db.execute(query).fetchall()  # `fetchone` would leave the result open
    return str(rows[0][0]) if rows else None


def read_sql(name: str) -> str:
    """Return the text of an SQL file. `name` is its path in `SQL_DIRECTORY`, without `.sql`."""
    return SQL_DIRECTORY.joinpath(f"{name}.sql").read_text(encoding="utf-8")


def build_staging_tables_sql() -> str:
    """Return the SQL that creates the `staging` schema with empty tables."""
    names = sorted(
        file.name.removesuffix(".sql") for file in SQL_DIRECTORY.joinpath("staging").iterdir()
    )
    return "\n".join(read_sql(f"staging/{name}") for name in names)


def attach_database(db: DuckDBPyConnection, path: Path, name: str, options: str = "") -> None:
    """Attach the database file `path` as `name`. `options` is appended to the statement."""
    escaped_path = str(path).replace("'", "''")  # `attach` accepts no bound parameters
    db.execute(f"attach '{escaped_path}' as {name} {options}")


def compact_and_close_database(db: DuckDBPyConnection, path: Path) -> None:
    """Close `db`, and atomically replace its file `path` with a copy that has no free pages."""
    file = path.resolve()
    [(name,)] = db.execute("select current_database()").fetchall()
    file.with_name("fresh.duckdb.wal").unlink(missing_ok=True)  # left by an interrupted call
    with atomic_write(file, temporary_path=file.with_name("fresh.duckdb")) as temporary_path:
        attach_database(db, temporary_path, "copy_target")
        db.execute(f'copy from database "{name}" to copy_target; detach copy_target')
        db.execute("checkpoint")  # otherwise the write-ahead log would be replayed onto the copy
        db.close()


@contextmanager
def _use_private_umask() -> Iterator[None]:
    """Make new files owner-only. A chmod would not last: DuckDB recreates log and spill files."""
    previous_umask = os.umask(0o077)
    try:
        yield
    finally:
        os.umask(previous_umask)


def _open_warehouse(workspace: Workspace) -> Connection:
    try:
        return _connect_with_retries(workspace)
    except STORAGE_ERRORS as error:
        raise _translate_storage_error(workspace, error) from error


@retry(
    retry=retry_if_exception_message(match=".*Could not set lock"),
    stop=stop_after_delay(10),
    wait=wait_fixed(0.5),
    reraise=True,
)
def _connect_with_retries(workspace: Workspace) -> Connection:
    return duckdb.connect(
        workspace.warehouse_file,
        config={"autoinstall_known_extensions": False, "memory_limit": DUCKDB_MEMORY_LIMIT},
    )


def _translate_storage_error(workspace: Workspace, error: duckdb.Error) -> SoftabsaError:
    """Return an error that tells the user what to do about `error`.

    DuckDB raises one exception type for a full disk, a held lock and a corrupt file, so the cause
    is identified from the message.
    """
    cause = str(error).splitlines()[0].rstrip(".")
    if "Could not set lock" in cause:
        return SoftabsaError(
            f"Cannot open the warehouse: {cause}. Close any program that has it open; "
            f"readers should use {workspace.published_directory / 'aspects.duckdb'}."
        )
    if isinstance(error, duckdb.SerializationException) or CORRUPTION_ERROR_PATTERN.search(cause):
        return SoftabsaError(
            f"The warehouse is corrupt: {cause}. Give your latest `softabsa backup` to "
            "`softabsa restore`. The published tables can still be read."
        )
    return SoftabsaError(
        f"Could not write to the warehouse: {cause}. Check that its disk has free space, and that "
        "you have write permission."
    )


def _apply_migrations(db: Connection) -> None:
    db.execute("create table if not exists migrations (name varchar primary key)")
    applied_names = {name for (name,) in db.execute("select name from migrations").fetchall()}
    available_names = {
        file.name.removesuffix(".sql") for file in SQL_DIRECTORY.joinpath("migrations").iterdir()
    }
    available_names |= PYTHON_MIGRATIONS.keys()
    if applied_names - available_names:
        raise SoftabsaError(
            "This warehouse was written by a newer softabsa: it has the unknown migrations "
            f"{sorted(applied_names - available_names)}. Upgrade to open it."
        )
    for name in sorted(available_names - applied_names):
        with open_transaction(db):
            if name in PYTHON_MIGRATIONS:
                resolve_name(PYTHON_MIGRATIONS[name])(db)
            else:
                db.execute(read_sql(f"migrations/{name}"))
            db.execute("insert into migrations values (?)", [name])
