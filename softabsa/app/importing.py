"""Entry point of `softabsa import`. An import takes seconds, so it starts no Prefect server."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from softabsa.app.config import load_settings
from softabsa.app.ingestion.imports import FileImportReport, import_file
from softabsa.app.ingestion.removal import start_import
from softabsa.app.readers.formats import InputFile, list_table_files
from softabsa.app.readers.reviews import ImportOptions
from softabsa.app.readers.table import prefix_errors_with_path
from softabsa.app.storage.warehouse import connect_warehouse
from softabsa.app.workspace import Workspace


@dataclass(frozen=True)
class ImportReport:
    """The result of one import, with a report per file."""

    import_id: int
    files: list[FileImportReport]
    skipped_files: list[InputFile]
    """Members of a zip archive whose suffix is not a supported table format."""


def import_reviews(
    workspace: Workspace, paths: Sequence[Path], options: ImportOptions, *, dry_run: bool = False
) -> ImportReport:
    """Import the files at `paths` in one transaction, which `dry_run` rolls back.

    Acquires the workspace lock.
    """
    apps = load_settings(workspace).apps
    files: list[InputFile] = []
    skipped_files: list[InputFile] = []
    for path in paths:
        with prefix_errors_with_path(path):
            table_files, other_files = list_table_files(path)
        files += table_files
        skipped_files += other_files
    with ExitStack() as stack:
        # A dry run must not create the warehouse, so it uses a temporary workspace if none exists.
        if dry_run and not workspace.warehouse_file.exists():
            workspace = Workspace(Path(stack.enter_context(TemporaryDirectory())))
        stack.enter_context(workspace.acquire_lock(purpose="an import"))
        db = stack.enter_context(connect_warehouse(workspace))
        db.execute("set memory_limit = '500MB'")  # leave memory for parsing the files
        db.begin()  # closing the connection without a commit rolls back
        import_id = start_import(db)
        reports = [
            report for file in files for report in import_file(db, import_id, file, apps, options)
        ]
        if not dry_run:
            db.commit()
            # The import may have removed an author's name that other tables and files still hold.
            if len(db.table("replaced_texts")):
                db.close()
                _erase_replaced_texts(workspace)
        return ImportReport(import_id, reports, skipped_files)


def _erase_replaced_texts(workspace: Workspace) -> None:
    # Deferred: the erasure package imports the model code, which is slow.
    from softabsa.app.erasure.forget import apply_erasures

    apply_erasures(workspace)
