"""Replacement of the releases and models that hold erased text, or their withdrawal.

A rebuild is pending while the workspace has `REBUILD_MARKER_FILE`. Any nightly run performs it.
The file is empty after an erasure, and not empty if masking alone replaced a text.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from softabsa.app.analysis.search_index import get_index_directory
from softabsa.app.storage.model_registry import ERASED_MARKER_FILE
from softabsa.app.storage.releases import REBUILD_MARKER_FILE, is_rebuild_pending
from softabsa.app.storage.retention import (
    list_run_directories,
    mirror_published_release,
    prune_models_and_reports,
    prune_run_directories,
)
from softabsa.app.storage.runs import Run
from softabsa.app.workspace import Workspace
from softabsa.utils.io import atomic_write, fsync_tree


def request_rebuild(workspace: Workspace, *, is_erasure: bool) -> None:
    """Make a rebuild pending. Only with `is_erasure` does its failure withdraw the release."""
    if is_erasure or not is_rebuild_pending(workspace):
        with atomic_write(workspace.root / REBUILD_MARKER_FILE) as temporary_path:
            temporary_path.write_text("" if is_erasure else "masking")


def list_outputs(workspace: Workspace) -> list[Path]:
    """Return the directories of the models and releases, and `published` if it exists."""
    return [
        *list_run_directories(workspace.models_directory),
        *list_run_directories(workspace.releases_directory),
        *filter(Path.exists, [workspace.published_directory]),
    ]


def has_erased_text(directory: Path) -> bool:
    """Return whether the release or model in `directory` is marked as holding erased text."""
    return (directory / ERASED_MARKER_FILE).exists()


def skip_rebuild_if_unneeded(workspace: Workspace, *, has_published: bool) -> None:
    """Finish the erasure now if the current release holds no erased text, or none ever existed."""
    if not has_published and not list_outputs(workspace):
        (workspace.root / REBUILD_MARKER_FILE).unlink(missing_ok=True)
    elif workspace.published_directory.exists() and not has_erased_text(
        workspace.published_directory
    ):
        _delete_erased_outputs(workspace)


def finish_rebuild(run: Run) -> None:
    """If a rebuild is pending, finish it. `run` must have just published its release."""
    if is_rebuild_pending(run.workspace) and not run.is_as_of_run:
        _delete_erased_outputs(run.workspace)


def _delete_erased_outputs(workspace: Workspace) -> None:
    """Delete the marked releases and their models. The current release must not be marked."""
    mirror_published_release(workspace)
    releases = list_run_directories(workspace.releases_directory)
    retained_releases = [directory for directory in releases if not has_erased_text(directory)]
    for directory in retained_releases:  # reverts the mode that `withdraw_release` sets
        shutil.copymode(workspace.published_directory, directory)
    prune_run_directories(workspace.releases_directory, [path.name for path in retained_releases])
    prune_models_and_reports(workspace)
    # A search since the erasure has indexed the previous release again.
    shutil.rmtree(get_index_directory(workspace), ignore_errors=True)
    fsync_tree(workspace.releases_directory)
    (workspace.root / REBUILD_MARKER_FILE).unlink(missing_ok=True)


@contextmanager
def withdraw_release_on_failure(workspace: Workspace) -> Iterator[None]:
    """Call `withdraw_release` if the block raises. The caller must hold the workspace lock."""
    try:
        yield
    except BaseException:
        withdraw_release(workspace)
        raise


def withdraw_release(workspace: Workspace) -> None:
    """If an erasure's rebuild is pending, unpublish the release. This needs no free disk space.

    The release directories are made owner-only and not deleted: they may hold the only copy of a
    text whose traces are still to be removed.
    """
    if not is_rebuild_pending(workspace) or (workspace.root / REBUILD_MARKER_FILE).stat().st_size:
        return
    published_directory = workspace.published_directory
    if published_directory.is_symlink():
        published_directory.unlink()
    elif published_directory.is_dir():  # the workspace was copied with symlinks dereferenced
        shutil.rmtree(published_directory)
    mirror_published_release(workspace)
    for directory in list_run_directories(workspace.releases_directory):
        directory.chmod(0o700)
