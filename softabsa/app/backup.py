"""Backup of the files that cannot be regenerated, and their restoration into a new workspace."""

import gzip
import os
import re
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from shutil import rmtree
from typing import BinaryIO

from softabsa.app.config import load_settings
from softabsa.app.erasure.forget import ErasureReport, apply_erasures
from softabsa.app.erasure.rebuild import has_erased_text, list_outputs, withdraw_release
from softabsa.app.storage.decisions import get_decisions_directory
from softabsa.app.storage.erasure_log import (
    get_erasure_log_file,
    is_erasure_log_readable,
    load_erasure_log,
    write_erasure_log,
)
from softabsa.app.storage.releases import REBUILD_MARKER_FILE
from softabsa.app.storage.retention import mirror_published_release
from softabsa.app.storage.runs import LOCK_TIMEOUT_SECONDS
from softabsa.app.storage.warehouse import connect_warehouse
from softabsa.app.workspace import Workspace
from softabsa.exceptions import SoftabsaError
from softabsa.taxonomy.schema import Taxonomy
from softabsa.utils.io import atomic_write, fsync_tree

# Entries of a workspace that hold nothing of the user's, and are not reported as left out.
_UNREPORTED_NAME_PATTERN = re.compile(r"(.*\.)?lock|lock-holder\.txt")


@dataclass(frozen=True)
class BackupReport:
    """The contents of a backup."""

    n_reviews: int
    n_labels: int
    omitted_paths: list[Path]
    """The workspace's other entries, and the taxonomy's files if they are outside it."""


@dataclass(frozen=True)
class RestoreReport:
    """The result of `restore_backup`."""

    n_reviews: int
    erasure: ErasureReport
    are_erasures_known: bool
    """False if the existing workspace has neither a readable warehouse nor a readable log."""


def create_backup(workspace: Workspace, archive: Path) -> BackupReport:
    """Write a gzipped tar file to the new path `archive`, while holding the workspace lock."""
    if not workspace.warehouse_file.exists():
        raise SoftabsaError(f"{workspace.root} holds no warehouse. Is SOFTABSA_HOME set?")
    if archive.exists():
        raise SoftabsaError(f"{archive} exists already. Specify a path that does not exist.")
    if not archive.parent.is_dir():
        raise SoftabsaError(f"The directory {archive.parent} does not exist.")
    with workspace.acquire_lock("a backup", LOCK_TIMEOUT_SECONDS):
        apply_erasures(workspace)
        with connect_warehouse(workspace) as db:
            db.execute("checkpoint")  # a killed run leaves its last reviews in the write-ahead log
            [(n_reviews, n_labels)] = db.execute(
                "select count(distinct review_id), (select count(*) from labels)"
                " from review_versions"
            ).fetchall()
        paths, omitted_paths = _list_backup_paths(workspace)
        erased_paths = list(filter(has_erased_text, list_outputs(workspace)))

        def filter_member(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
            return None if workspace.root / member.name in erased_paths else member

        with (
            _create_private_file(archive) as file,
            tarfile.open(fileobj=file, mode="w:gz", compresslevel=1) as tar,
        ):
            for path in paths:
                # A path may be a symlink to another disk. Only `published` stays a symlink.
                tar.dereference = path != workspace.published_directory
                tar.add(path, arcname=path.relative_to(workspace.root), filter=filter_member)
    return BackupReport(n_reviews, n_labels, omitted_paths + erased_paths)


def restore_backup(archive: Path, target: Workspace, existing: Workspace) -> RestoreReport:
    """Extract `archive` into `target`, and apply the erasures that `existing` has recorded.

    `target` must hold no data, and may equal `existing`. If an erasure applies, the release is
    withdrawn and its rebuild is pending.
    """
    if has_data(target):
        raise SoftabsaError(f"{target.root} already holds a workspace. Name another with --into.")
    unfinished = _get_unfinished_workspace(target)
    with target.acquire_lock("a restore"):
        rmtree(unfinished.root, ignore_errors=True)
        try:
            _extract_archive(archive, unfinished)
            are_erasures_known = _copy_erasure_log(existing, unfinished)
            erasure = apply_erasures(unfinished)
            withdraw_release(unfinished)
            with connect_warehouse(unfinished) as db:
                query = "select count(distinct review_id) from review_versions"
                [(n_reviews,)] = db.execute(query).fetchall()
        except BaseException:
            rmtree(unfinished.root, ignore_errors=True)
            raise
        _move_entries(unfinished, target)
        mirror_published_release(target)
    return RestoreReport(n_reviews, erasure, are_erasures_known)


def has_data(workspace: Workspace) -> bool:
    """Return whether a restore would overwrite anything but the files of an interrupted one."""
    if _get_unfinished_workspace(workspace).warehouse_file.exists():
        return workspace.warehouse_file.exists()
    paths = (*_list_input_paths(workspace), *_list_output_paths(workspace))
    return any(path.exists(follow_symlinks=False) for path in paths)


def _get_unfinished_workspace(target: Workspace) -> Workspace:
    return Workspace(target.root / ".restore.unfinished")


def _move_entries(source: Workspace, target: Workspace) -> None:
    """Move the entries of `source` to `target`. The warehouse is last, and commits the restore."""
    source.password_file.unlink()
    for path in sorted(source.root.iterdir(), key=lambda path: path == source.warehouse_file):
        rmtree(target.root / path.name, ignore_errors=True)  # from an interrupted restore
        path.replace(target.root / path.name)
    source.root.rmdir()


def _list_input_paths(workspace: Workspace) -> list[Path]:
    return [
        workspace.settings_file,
        workspace.warehouse_file,
        workspace.encoders_directory,
        get_decisions_directory(workspace),
        workspace.root / "taxonomy",
        workspace.root / "taxonomies",
    ]


def _list_output_paths(workspace: Workspace) -> list[Path]:
    return [
        workspace.models_directory,
        workspace.releases_directory,
        workspace.published_directory,
        workspace.reports_directory,
    ]


def _list_backup_paths(workspace: Workspace) -> tuple[list[Path], list[Path]]:
    """Return the paths to archive, and those that are left out."""
    root, paths, omitted_paths = workspace.root, _list_input_paths(workspace), []
    paths += [*_list_output_paths(workspace), root / REBUILD_MARKER_FILE]
    if taxonomy_file := load_settings(workspace).taxonomy:
        for file in filter(None, [taxonomy_file, Taxonomy.load(taxonomy_file).examples_file]):
            if not file.is_relative_to(root) or ".." in file.relative_to(root).parts:
                omitted_paths.append(file)
            elif not any(map(file.is_relative_to, paths)):
                paths.append(file)
    omitted_paths += [
        path
        for path in sorted(root.iterdir())
        if path not in paths and not _UNREPORTED_NAME_PATTERN.fullmatch(path.name)
    ]
    return [path for path in paths if path.exists()], omitted_paths


@contextmanager
def _create_private_file(path: Path) -> Iterator[BinaryIO]:
    """Yield an owner-only file that appears at `path` only if the block succeeds.

    The file has no name until then, so even SIGKILL leaves nothing. Where the system has no
    O_TMPFILE, it has a hidden temporary name instead.
    """
    try:
        descriptor = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o600)
    except AttributeError, OSError:
        descriptor = None
    if descriptor is None:
        with atomic_write(path) as temporary_path:
            temporary_path.touch(mode=0o600)
            with temporary_path.open("wb") as file:
                yield file
        return
    with os.fdopen(descriptor, "wb") as file:
        yield file
        file.flush()
        os.fsync(descriptor)
        os.link(f"/proc/self/fd/{descriptor}", path, follow_symlinks=True)


def _copy_erasure_log(source: Workspace, target: Workspace) -> bool:
    """Write the erasures of `source` to the log of `target`. Return False if none is readable."""
    if source.warehouse_file.exists():
        with (
            source.acquire_lock("a restore", LOCK_TIMEOUT_SECONDS),
            suppress(SoftabsaError),  # the warehouse may be corrupt
            connect_warehouse(source) as db,
        ):
            load_erasure_log(db, source)
            write_erasure_log(db, target)
            return True
    if is_erasure_log_readable(source):
        get_erasure_log_file(source).copy(get_erasure_log_file(target))
        return True
    return False


def _extract_archive(archive: Path, workspace: Workspace) -> None:
    """Extract `archive` into the new directory `workspace.root`, or raise if it is not a backup."""

    def filter_member(member: tarfile.TarInfo, path: str) -> tarfile.TarInfo:
        # `data_filter` rejects paths and links outside `path`, but discards a directory's mode.
        return tarfile.data_filter(member, path).replace(mode=member.mode & 0o755)

    workspace.root.mkdir(mode=0o700)
    try:
        with tarfile.open(archive) as tar:
            tar.extractall(workspace.root, filter=filter_member)
            while tar.fileobj and tar.fileobj.read(2**20):  # the checksum is at the end
                pass
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise SoftabsaError(
            f"{archive} is corrupt or is not a backup: {str(error).splitlines()[0].rstrip(':')}."
        ) from error
    if not workspace.warehouse_file.is_file():
        raise SoftabsaError(
            f"{archive} is not a backup: it has no {workspace.warehouse_file.name}."
        )
    fsync_tree(workspace.root)
