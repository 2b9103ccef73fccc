"""Atomic and durable writes of files, directories and links."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

# A directory without read permission cannot be opened, and some file systems cannot fsync one.
_DIRECTORY_FSYNC_UNSUPPORTED = {errno.EACCES, errno.EINVAL, errno.ENOTSUP}


@contextmanager
def atomic_write(
    path: Path, *, temporary_path: Path | None = None, durable: bool = True
) -> Iterator[Path]:
    """Yield a temporary path, and rename what the block creates there to `path`.

    The `with` block creates a file, directory or link, and sets its permissions. If it raises, the
    temporary path is removed and `path` is unchanged. A directory cannot replace a non-empty one.

    Args:
        path: The destination.
        temporary_path: A path on the same file system; by default `.NAME.unfinished` beside
            `path`. Anything that a killed process left there is removed first, so writers that
            may run concurrently must each pass a unique path.
        durable: Whether to fsync the content before the rename, and the parent directory after it.
    """
    temporary_path = temporary_path or path.with_name(f".{path.name}.unfinished")
    _remove_path(temporary_path)
    try:
        yield temporary_path
        if durable:
            fsync_tree(temporary_path)
        temporary_path.replace(path)
    finally:
        # Also needed on success: renaming a hard link onto the same inode leaves both names.
        with suppress(OSError):
            _remove_path(temporary_path)
    if durable:
        _fsync_directory(path.parent)


@contextmanager
def open_output_file(path: Path) -> Iterator[TextIO]:
    """Open a user-specified file for writing UTF-8 text, atomically if possible.

    A symbolic link is followed, and an existing file keeps its mode. A pipe or device, or a path
    without write permission on both the file and its directory, is opened directly.
    """
    target_path = path.resolve()
    is_replaceable = os.access(target_path.parent, os.W_OK) and (
        not path.exists() or (target_path.is_file() and os.access(target_path, os.W_OK))
    )
    if not is_replaceable:
        with path.open("w", encoding="utf-8", newline="") as file:
            yield file
        return
    with (
        atomic_write(target_path) as temporary_path,
        temporary_path.open("x", encoding="utf-8", newline="") as file,
    ):
        if target_path.exists():
            shutil.copymode(target_path, temporary_path)
        yield file


def fsync_tree(path: Path) -> None:
    """Flush a file, or a directory and all its contents, to disk. Symbolic links are skipped."""
    if path.is_symlink():
        return
    if path.is_dir():
        for child_path in path.iterdir():
            fsync_tree(child_path)
        _fsync_directory(path)
    else:
        _fsync_path(path)


def _fsync_directory(directory: Path) -> None:
    try:
        _fsync_path(directory)
    except OSError as error:
        if error.errno not in _DIRECTORY_FSYNC_UNSUPPORTED:
            raise


def _fsync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove_path(path: Path) -> None:
    if path.is_dir(follow_symlinks=False):
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
