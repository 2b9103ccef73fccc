import pytest

from softabsa.app.storage.runs import record_run_finish, start_run
from softabsa.app.storage.warehouse import connect_warehouse
from softabsa.exceptions import SoftabsaError


def test_start_run_applies_settings_to_imported_app(workspace):
    with connect_warehouse(workspace) as db:
        db.execute("insert into apps (app_id, app_name) values ('com.a.b', 'From a file')")
    workspace.settings_file.write_text(
        '[[apps]]\nid = "com.a.b"\nname = "Mine"\ncategory = "bank"\n'
        '[[apps]]\nid = "com.no.reviews"\nname = "Unseen"'
    )
    with start_run(workspace), connect_warehouse(workspace) as db:
        assert db.table("apps").fetchall() == [("com.a.b", "Mine", "bank", False)]


def test_start_run_records_partial_status_if_step_fails_after_release(workspace):
    with start_run(workspace) as run:
        with connect_warehouse(workspace) as db:
            record_run_finish(db, run, "completed", run.started_at)
        with run.suppress_step_failure("Sending"):
            raise OSError
    with connect_warehouse(workspace) as db:
        [(status, message)] = db.sql("select status, message from runs").fetchall()
    assert (status, message[:24]) == ("partial", "Sending failed (OSError)")


def test_warehouse_wal_and_models_are_owner_only(workspace):
    with start_run(workspace), connect_warehouse(workspace) as db:
        db.execute("checkpoint; insert into apps (app_id, app_name) values ('a', 'A')")
        paths = [
            workspace.warehouse_file,
            workspace.warehouse_file.with_suffix(".duckdb.wal"),
            workspace.models_directory,
        ]
        assert [path.stat().st_mode & 0o777 for path in paths] == [0o600, 0o600, 0o700]


def test_connect_warehouse_reports_out_of_memory(workspace):
    with (
        pytest.raises(SoftabsaError, match="ran out of memory"),
        connect_warehouse(workspace) as db,
    ):
        db.execute("set memory_limit = '20MB'; select list(range) from range(20_000_000)")


@pytest.mark.parametrize("retained_bytes", [slice(0, 9000), slice(0, 300_000), slice(5, None)])
def test_connect_warehouse_reports_corruption_and_suggests_backup(workspace, retained_bytes):
    with connect_warehouse(workspace) as db:
        db.execute("create table t as select md5(range::varchar) from range(50_000); checkpoint")
    workspace.warehouse_file.write_bytes(workspace.warehouse_file.read_bytes()[retained_bytes])
    with (
        pytest.raises(SoftabsaError, match=r"is corrupt.*softabsa backup"),
        connect_warehouse(workspace) as db,
    ):
        db.execute("from t").fetchall()


def test_workspace_is_made_private_but_keeps_later_group_permissions(workspace):
    workspace.root.chmod(0o755)
    credentials = workspace.get_credentials()
    modes = [path.stat().st_mode & 0o777 for path in (workspace.root, workspace.password_file)]
    assert modes == [0o700, 0o600]
    workspace.root.chmod(0o715)
    assert workspace.get_credentials() == credentials
    assert workspace.root.stat().st_mode & 0o777 == 0o710
