import errno
import os
import stat

import pytest

from softabsa.utils.io import atomic_write, open_output_file


def create_file(path):
    path.write_text("new")


def create_directory(path):
    path.mkdir()
    (path / "child").write_text("new")


def create_symlink(path):
    path.symlink_to(path.parent, target_is_directory=True)


CREATE_FUNCTIONS = [create_file, create_directory, create_symlink]


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


@pytest.mark.parametrize("create", CREATE_FUNCTIONS)
@pytest.mark.parametrize("create_leftover", CREATE_FUNCTIONS)
def test_atomic_write_replaces_leftover_and_renames_on_exit(tmp_path, create, create_leftover):
    create_leftover(tmp_path / ".target.unfinished")
    with atomic_write(tmp_path / "target") as temporary_path:
        assert not list_names(tmp_path)
        create(temporary_path)
        assert not (tmp_path / "target").exists()
    assert list_names(tmp_path) == ["target"]


@pytest.mark.parametrize("create", CREATE_FUNCTIONS)
def test_atomic_write_keeps_destination_when_interrupted(tmp_path, create):
    (path := tmp_path / "target").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as temporary_path:
        create(temporary_path)
        raise KeyboardInterrupt
    assert (list_names(tmp_path), path.read_text()) == (["target"], "old")


def test_atomic_write_removes_hard_link_to_same_inode(tmp_path):
    create_file(path := tmp_path / "target")
    with atomic_write(path) as link:
        link.hardlink_to(path)
    assert list_names(tmp_path) == ["target"]


def test_atomic_write_fsyncs_content_before_rename_and_parent_after(tmp_path, monkeypatch):
    path, calls = tmp_path / "target", []
    monkeypatch.setattr(os, "fsync", lambda fd: calls.append((os.fstat(fd).st_ino, path.exists())))
    with atomic_write(path) as temporary_path:
        create_directory(temporary_path)
    expected_calls = [(path / "child", False), (path, False), (tmp_path, True)]
    assert calls == [
        (synced_path.stat().st_ino, is_renamed) for synced_path, is_renamed in expected_calls
    ]


def test_atomic_write_keeps_destination_when_fsync_fails(tmp_path, monkeypatch):
    def fail_fsync(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (path := tmp_path / "target").write_text("old")
    monkeypatch.setattr(os, "fsync", fail_fsync)
    with pytest.raises(OSError, match="No space"), atomic_write(path) as temporary_path:
        create_file(temporary_path)
    assert (list_names(tmp_path), path.read_text()) == (["target"], "old")


def test_open_output_file_follows_symlink_and_keeps_mode(tmp_path):
    (path := tmp_path / "target").touch(mode=0o600)
    (link := tmp_path / "link").symlink_to(path)
    with open_output_file(link) as file:
        file.write("new")
        file.flush()
        assert path.read_text() == ""
    assert link.is_symlink()
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", 0o600)


def test_open_output_file_writes_to_pipe_directly(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with open_output_file(path) as file:
            file.write("new")
        assert reader.read() == b"new"
    assert path.is_fifo()


def test_open_output_file_error_names_requested_path(tmp_path):
    path = tmp_path / "missing" / "target"
    with pytest.raises(FileNotFoundError) as raised, open_output_file(path):
        pass
    assert raised.value.filename == str(path)
