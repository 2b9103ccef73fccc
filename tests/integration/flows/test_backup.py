import signal
import stat
import subprocess
import sys
import tarfile

import pytest

from benchmarks.crashes import find_differing_tables, read_published_tables, read_stored_reviews
from softabsa.app.backup import create_backup
from softabsa.app.ingestion.removal import delete_app
from softabsa.app.storage.warehouse import connect_warehouse
from softabsa.app.workspace import WORKSPACE_VARIABLE, Workspace
from softabsa.exceptions import SoftabsaError
from tests.integration.app.ingestion.test_merging import (
    ingest_exported,
    ingest_scraped,
    make_review,
    query_latest_versions,
)
from tests.support.workspaces import find_files_containing, query_published_tables


def test_restore_creates_private_working_workspace(
    workspace_with_new_reviews, softabsa, tmp_path, monkeypatch
):
    workspace = workspace_with_new_reviews
    with connect_warehouse(workspace) as db:
        db.execute("insert into labels values ('r1', 'fees', 'negative', 'Too dear', now())")
    (workspace.root / "notes.txt").write_text("mine")
    reviews, tables = read_stored_reviews(workspace), read_published_tables(workspace)
    archive, restored_workspace = tmp_path / "backup.tar.gz", Workspace(tmp_path / "restored")

    assert softabsa("backup", archive) == (
        f"Saved {len(reviews)} reviews and 1 labels to {archive}.\n"
        "Left out: current/, notes.txt, password, search/, vectors/.\n"
    )
    assert stat.S_IMODE(archive.stat().st_mode) == 0o600

    workspace.root.rename(tmp_path / "lost")
    restored_workspace.root.mkdir(mode=0o755)
    monkeypatch.setenv(WORKSPACE_VARIABLE, str(restored_workspace.root))
    softabsa("restore", archive)
    for directory in (restored_workspace.root, restored_workspace.models_directory):
        assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    assert read_stored_reviews(restored_workspace) == reviews
    assert find_differing_tables(read_published_tables(restored_workspace), tables) == []
    assert (restored_workspace.mirror_directory / "reviews.parquet").exists()

    softabsa("run")
    assert len(query_published_tables(restored_workspace, "from reviews")) == len(
        read_stored_reviews(restored_workspace)
    )
    assert read_stored_reviews(restored_workspace) > reviews
    with connect_warehouse(restored_workspace) as db:
        assert db.execute("select review_id, text from labels").fetchall() == [("r1", "Too dear")]


@pytest.mark.parametrize("lost_file", ["warehouse.duckdb", "erasures.parquet"])
def test_restore_applies_erasures_to_review_under_another_id(
    workspace, softabsa, tmp_path, lost_file
):
    text, archive = "The agent Zorblat kept my card for a week", tmp_path / "backup.tar.gz"
    ingest_exported(workspace, make_review(None, text=text), make_review("other"))
    softabsa("backup", archive)
    with connect_warehouse(workspace) as db:
        delete_app(db, "com.a.b")
    ingest_scraped(workspace, make_review("store-id", text=text))
    softabsa("forget", "store-id")
    (workspace.root / lost_file).write_text("corrupt")

    assert "Left out as forgotten: 1" in softabsa("restore", archive)

    restored_workspace = Workspace(tmp_path / "home-restored")
    assert query_latest_versions(restored_workspace, "review_id") == [("other",)]
    assert find_files_containing(restored_workspace, "zorblat") == []
    assert ingest_scraped(restored_workspace, make_review("store-id")).n_forgotten == 1
    with pytest.raises(SoftabsaError, match="already holds a workspace"):
        softabsa("restore", archive)
    for name in ("warehouse.duckdb", "erasures.parquet"):
        (workspace.root / name).write_text("corrupt")
    assert "Repeat any" in softabsa("restore", archive, "--into", tmp_path / "second")


def test_restore_rejects_invalid_archive_and_creates_no_data(workspace, softabsa, tmp_path):
    ingest_scraped(workspace, make_review())
    softabsa("backup", archive := tmp_path / "backup.tar.gz")
    content, target = archive.read_bytes(), Workspace(tmp_path / "target")
    with tarfile.open(tmp_path / "other.tar.gz", "w:gz") as tar:
        tar.add(__file__, arcname="../escaped.py")
    for invalid_content in (
        b"text",
        content[: len(content) // 2],
        content[:-8] + bytes(8),  # a wrong checksum
        (tmp_path / "other.tar.gz").read_bytes(),
    ):
        archive.write_bytes(invalid_content)
        with pytest.raises(SoftabsaError, match="is corrupt or is not a backup"):
            softabsa("restore", archive, "--into", target.root)
        assert {path.name for path in target.root.iterdir()} <= {
            "lock",
            "lock-holder.txt",
            "password",
        }


def test_backup_leaves_no_file_when_killed(workspace, tmp_path):
    ingest_scraped(workspace, make_review())
    (output_directory := tmp_path / "backups").mkdir()
    # The process kills itself when it opens the last file to archive.
    (decisions_directory := workspace.root / "decisions").mkdir()
    (decisions_directory / "last").touch()
    program = """if True:
        import os, signal, sys
        from flows.cli import main
        sys.addaudithook(
            lambda event, arguments: event == "open" and str(arguments[0]).endswith("/last")
            and os.kill(os.getpid(), signal.SIGKILL)
        )
        main()
    """
    command = [sys.executable, "-c", program, "backup", output_directory / "backup.tar.gz"]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    assert list(output_directory.iterdir()) == []


def test_create_backup_does_not_overwrite_existing_file(workspace, tmp_path):
    with connect_warehouse(workspace):
        pass
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(SoftabsaError, match="exists already"):
        create_backup(workspace, tmp_path / "notes.txt")
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_create_backup_rejects_workspace_without_warehouse(workspace, tmp_path):
    with pytest.raises(SoftabsaError, match="holds no warehouse"):
        create_backup(workspace, tmp_path / "backup.tar.gz")
    assert not (tmp_path / "backup.tar.gz").exists()
