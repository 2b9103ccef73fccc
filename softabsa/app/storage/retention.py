"""Switching and rollback of the published release, and pruning of old releases and models."""

import re
import shutil
import time
from collections.abc import Collection
from datetime import timedelta
from pathlib import Path

from softabsa.app.storage.releases import (
    MANIFEST_FILE,
    Release,
    is_rebuild_pending,
    read_current_release,
    read_release_if_valid,
)
from softabsa.app.storage.runs import record_release
from softabsa.app.storage.warehouse import Connection, connect_warehouse, open_transaction
from softabsa.app.workspace import Workspace, get_utc_now
from softabsa.exceptions import SoftabsaError
from softabsa.utils.io import atomic_write

# Matches a run id, with the prefix that `switch_published_link` may add. Any other directory is the
# user's, and is preserved.
RUN_DIRECTORY_PATTERN = re.compile(r"(copied-)?\d{8}-\d{6}-")
DRIFT_REPORT_RETENTION = timedelta(days=30)


def switch_published_link(workspace: Workspace, directory: Path) -> None:
    """Atomically point the `published` symlink at the release in `directory`.

    The symlink is relative, so that the workspace can be moved.
    """
    if workspace.published_directory.is_dir() and not workspace.published_directory.is_symlink():
        # The workspace was copied with symlinks dereferenced. Pruning deletes the renamed copy.
        workspace.published_directory.rename(
            workspace.releases_directory / f"copied-{directory.name}"
        )
    with atomic_write(workspace.published_directory) as link:
        link.symlink_to(directory.relative_to(workspace.root), target_is_directory=True)


def mirror_published_release(workspace: Workspace) -> None:
    """Hard-link the published files into `workspace.mirror_directory`.

    Each file is replaced atomically, and uses no extra disk space. A file that only another
    retained release has is deleted. Any other file is the user's, and is preserved.
    """
    release_directory, mirror_directory = (
        workspace.published_directory.resolve(),
        workspace.mirror_directory,
    )
    published_paths = _list_relative_file_paths(release_directory)
    for path in published_paths:
        (mirror_directory / path).parent.mkdir(parents=True, exist_ok=True)
        # No fsync is needed, because the next run recreates the links.
        with atomic_write(mirror_directory / path, durable=False) as link:
            link.hardlink_to(release_directory / path)
    for directory in list_run_directories(workspace.releases_directory):
        for path in _list_relative_file_paths(directory) - published_paths:
            (mirror_directory / path).unlink(missing_ok=True)
    for link in mirror_directory.rglob(".*.unfinished"):  # left by an interrupted `atomic_write`
        link.unlink()


def roll_back_release(workspace: Workspace) -> Release:
    """Publish and return the release that the current one replaced.

    The model of the returned release is pinned: later runs use it and do not retrain, until
    `unpin_model` is called.
    """
    with workspace.acquire_lock("a rollback"), connect_warehouse(workspace) as db:
        if is_rebuild_pending(workspace):
            raise SoftabsaError(
                "A rollback cannot pass an erasure, and one is unfinished. "
                "Run `softabsa run --no-scrape`."
            )
        current_release = read_current_release(workspace)
        if current_release is None:
            raise SoftabsaError(
                f"Nothing is published in {workspace.root}, so there is nothing to roll back."
            )
        previous_run_id = _get_previous_run_id(db, workspace, current_release.run_id)
        release = (
            read_release_if_valid(workspace.releases_directory / previous_run_id)
            if previous_run_id
            else None
        )
        if release is None:
            raise SoftabsaError(
                f"No release older than {current_release.run_id} is available to roll back to. "
                "Releases are deleted by `keep_releases`, and by an erasure."
            )
        # Pin first: if the rollback is interrupted, no later run uses the rolled-back model.
        with open_transaction(db):
            record_release(db, current_release)
            db.execute("delete from pinned_model")
            if release.model_id:
                db.execute(
                    "insert into pinned_model values (?, ?)", [release.model_id, get_utc_now()]
                )
        switch_published_link(workspace, workspace.releases_directory / release.run_id)
        mirror_published_release(workspace)
    return release


def unpin_model(workspace: Workspace) -> str | None:
    """Remove the pin so that runs retrain again. Return the unpinned model's id, or None."""
    with workspace.acquire_lock("a rollback"), connect_warehouse(workspace) as db:
        rows = db.execute("delete from pinned_model returning model_id").fetchall()
    return rows[0][0] if rows else None


def prune_releases(workspace: Workspace, n_to_keep: int) -> None:
    """Delete incomplete releases and all but the newest `n_to_keep`.

    The current release and its rollback target are always retained.
    """
    current_release = read_current_release(workspace)
    with connect_warehouse(workspace) as db:
        # As-of runs (finished, but not `is_released`) are ranked separately, so that they never
        # evict a nightly run's release. `position` is the run's sequence number.
        newest_runs = db.execute(
            "select run_id from runs where is_released or status in ('completed', 'partial')"
            " qualify row_number() over (partition by is_released order by position desc) <= ?",
            [n_to_keep],
        ).fetchall()
        retained_ids = {run_id for (run_id,) in newest_runs}
        if current_release:
            retained_ids |= {
                current_release.run_id,
                _get_previous_run_id(db, workspace, current_release.run_id),
            }
    prune_run_directories(workspace.releases_directory, retained_ids)


def prune_models_and_reports(workspace: Workspace) -> None:
    """Delete models that are neither pinned nor used by a release, and expired drift reports."""
    with connect_warehouse(workspace) as db:
        retained_ids = {
            model_id for (model_id,) in db.table("pinned_model").select("model_id").fetchall()
        }
    retained_ids |= {
        release.model_id
        for release in map(read_release_if_valid, workspace.releases_directory.glob("*/"))
        if release
    }
    prune_run_directories(workspace.models_directory, retained_ids)
    for report in list_drift_reports(workspace):
        if report.stat().st_mtime < time.time() - DRIFT_REPORT_RETENTION.total_seconds():
            report.unlink()


def list_drift_reports(workspace: Workspace) -> list[Path]:
    """Return the files that runs wrote to `workspace.reports_directory`, but not the user's."""
    files = filter(Path.is_file, workspace.reports_directory.glob("*"))
    return [file for file in files if RUN_DIRECTORY_PATTERN.match(file.name.lstrip("."))]


def list_run_directories(parent: Path) -> list[Path]:
    """Return the releases or models in the directory `parent`, but not the user's directories."""
    return [path for path in parent.glob("*/") if RUN_DIRECTORY_PATTERN.match(path.name)]


def prune_run_directories(parent: Path, retained_ids: Collection[str | None]) -> None:
    """Delete the releases or models in `parent` whose run id is not in `retained_ids`."""
    for directory in list_run_directories(parent):
        if directory.name not in retained_ids:
            # Delete the manifest first, so that a partly deleted release is never read as valid.
            (directory / MANIFEST_FILE).unlink(missing_ok=True)
            shutil.rmtree(directory)


def _get_previous_run_id(db: Connection, workspace: Workspace, run_id: str) -> str | None:
    """Return the run id of the nearest predecessor of the release `run_id` that is not deleted."""
    replaced_ids: dict[str, str | None] = dict(
        db.execute("select run_id, replaced_run_id from history.releases").fetchall()
    )
    previous_id = replaced_ids.pop(run_id, None)
    while previous_id and not (workspace.releases_directory / previous_id).exists():
        previous_id = replaced_ids.pop(previous_id, None)
    return previous_id


def _list_relative_file_paths(directory: Path) -> set[Path]:
    return {path.relative_to(directory) for path in directory.rglob("*") if path.is_file()}
