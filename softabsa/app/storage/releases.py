"""Read access to a release's database and manifest.

This module imports nothing slow, because `softabsa sql` and `softabsa status` load it at start-up.
"""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from datetime import date
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb

from softabsa.app.workspace import Workspace
from softabsa.exceptions import SoftabsaError

RELEASE_DATABASE_FILE = "aspects.duckdb"
REPORT_FILE = "report.html"
MANIFEST_FILE = "release.json"
# A file in the workspace's root. While it exists, the releases may hold erased text.
REBUILD_MARKER_FILE = "erasure-needs-rebuild"
_BATCH_ROWS = 10_000  # rows per fetch in `stream_rows`
# A release stores no format version, so the format is identified by tables that format 1 lacks.
# Format 2 is the current one.
_FORMAT_2_TABLES = {"hidden_problems", "problems", "trust_checks"}

Row = dict[str, Any]


class ReleaseFormatError(SoftabsaError):
    """The release was built by an older version, and lacks tables that this version reads."""


@dataclass(frozen=True)
class Release:
    """The manifest of a release: the run that built it, and the inputs of that run."""

    run_id: str
    as_of: date  # the last day whose reviews are included
    model_id: str | None
    """The id of the run that fitted the release's model, or None if no model has been fitted."""
    input_fingerprint: str  # a hash of the run's input data
    settings_fingerprint: str  # a hash of the settings that affect the model

    @classmethod
    def read(cls, directory: Path) -> Release:
        """Read the manifest in `directory`. If it is corrupt, use the release's `runs` table."""
        try:
            fields = json.loads((directory / MANIFEST_FILE).read_text(encoding="utf-8"))
            return cls(**fields | {"as_of": date.fromisoformat(fields["as_of"])})
        except KeyError, TypeError, ValueError:
            return cls._from_runs_table(directory)

    @classmethod
    def _from_runs_table(cls, directory: Path) -> Release:
        with open_release(directory, check_format=False) as db:
            [fields] = db.execute(
                "select run_id, as_of, model_id, coalesce(input_fingerprint, ''),"
                " settings_fingerprint from runs where is_current"
            ).fetchall()
        return cls(*fields)

    def write(self, directory: Path) -> None:
        """Write the manifest file into `directory`."""
        (directory / MANIFEST_FILE).write_text(json.dumps(asdict(self), default=str, indent=2))


def read_release_if_valid(directory: Path) -> Release | None:
    """Return the manifest in `directory`, or None if the release is incomplete or unreadable."""
    try:
        return Release.read(directory)
    except OSError, duckdb.Error, SoftabsaError:
        return None


def read_current_release(workspace: Workspace) -> Release | None:
    """Return the manifest of the published release, or None if there is no valid one."""
    return read_release_if_valid(workspace.published_directory)


def is_rebuild_pending(workspace: Workspace) -> bool:
    """Return whether text was erased, and no run has replaced the releases since."""
    return (workspace.root / REBUILD_MARKER_FILE).exists()


@contextmanager
def open_release(
    directory: Path, *, check_format: bool = True
) -> Iterator[duckdb.DuckDBPyConnection]:
    """Yield a read-only connection to the release in `directory`.

    Raises `ReleaseFormatError` for an older format. Pass `check_format=False` only for queries
    that do not depend on the current schema.
    """
    path = (directory / RELEASE_DATABASE_FILE).resolve()
    if not path.exists():
        if is_rebuild_pending(Workspace(directory.parent)):
            raise SoftabsaError(
                "The release was withdrawn because it holds erased text, and its rebuild has not "
                "finished. Run `softabsa run --no-scrape`."
            )
        raise SoftabsaError(
            f"Nothing is published in {directory.parent} yet. Run `softabsa run`, or set "
            "SOFTABSA_HOME to the directory that holds your data."
        )
    with ExitStack() as stack:
        try:
            db = _connect_read_only(path)
        except duckdb.IOException:
            # Another client holds a write lock on the file, so read a temporary copy.
            db = _connect_read_only(path.copy_into(stack.enter_context(TemporaryDirectory())))
        stack.enter_context(db)
        db.execute("set TimeZone = 'UTC'; set enable_progress_bar = false")
        if check_format:
            _check_release_format(db, path.parent)
        yield db


def fetch_rows(db: duckdb.DuckDBPyConnection, query: str) -> list[Row]:
    """Return the rows of `query` as dictionaries keyed by column name."""
    column_names, rows = stream_rows(db, query)
    return [dict(zip(column_names, row, strict=True)) for row in rows]


def stream_rows(
    db: duckdb.DuckDBPyConnection, query: str
) -> tuple[list[str], Iterator[tuple[Any, ...]]]:
    """Return the column names and a lazy row iterator, so the result need not fit in memory."""
    column_names = [column[0] for column in db.execute(query).description]
    return column_names, chain.from_iterable(iter(lambda: db.fetchmany(_BATCH_ROWS), []))


def _check_release_format(db: duckdb.DuckDBPyConnection, release_directory: Path) -> None:
    table_names = {name for (name,) in db.execute("show tables").fetchall()}
    if missing_tables := sorted(_FORMAT_2_TABLES - table_names):
        raise ReleaseFormatError(
            f"The release in {release_directory} was built by an older version of softabsa, and "
            f"lacks these tables: {', '.join(missing_tables)}. "
            "Run `softabsa run --no-scrape` to rebuild it from the stored reviews."
        )


def _connect_read_only(path: Path | str) -> duckdb.DuckDBPyConnection:
    return duckdb.connect(path, read_only=True, config={"autoinstall_known_extensions": False})
