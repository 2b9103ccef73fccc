import os
import resource
import shutil
from datetime import date

import duckdb
import pytest
from click.testing import CliRunner

from flows.cli import cli
from softabsa.app.publishing import build
from softabsa.app.storage.releases import RELEASE_DATABASE_FILE, REPORT_FILE, read_current_release
from softabsa.app.storage.retention import (
    prune_models_and_reports,
    prune_releases,
    roll_back_release,
)
from softabsa.app.storage.warehouse import connect_warehouse
from softabsa.exceptions import SoftabsaError


class SimulatedKill(BaseException):
    """Bypasses every `except Exception`, so it leaves the same state as a SIGKILL."""


@pytest.fixture
def first_release(workspace, published_workspace):
    """The directory of the only release in a workspace that the test may modify."""
    shutil.copytree(published_workspace.root, workspace.root, symlinks=True, dirs_exist_ok=True)
    return workspace.published_directory.resolve()


def list_file_names(directory):
    return {path.name for path in directory.iterdir()}


def query_warehouse(workspace, query):
    with connect_warehouse(workspace) as db:
        return db.execute(query).fetchall()


def test_release_records_its_run_as_completed(workspace, first_release, query_release):
    assert (
        read_current_release(workspace).run_id
        == read_current_release(workspace).model_id
        == first_release.name
    )
    assert query_release("select status, is_released, is_current from runs") == [
        ("completed", True, True)
    ]
    assert query_warehouse(workspace, "select status, is_released from runs") == [
        ("completed", True)
    ]


def test_second_release_reports_restatements_and_keeps_open_reader(
    workspace, first_release, publish, query_release
):
    # A restatement is a changed prediction for an unchanged review. Of these four reviews, 3-0 is
    # edited and 3-1 is deleted, so only 1-0 and 1-1 are restated.
    restatement_sql = """
        delete from staging.mentions where review_id in ('1-0', '1-1', '3-0', '3-1');
        update staging.reviews set text = 'edited' where review_id = '3-0';
        delete from staging.review_predictions where review_id = '3-1';
        delete from staging.reviews where review_id = '3-1'
    """
    with duckdb.connect(first_release / RELEASE_DATABASE_FILE) as reader:
        second_release = publish(workspace, extra_sql=restatement_sql)
        assert reader.execute("select count(*) from reviews").fetchone() == (374,)
    assert workspace.published_directory.resolve() == second_release

    query = "from runs where is_current"
    assert query_release(query, "n_unchanged_reviews n_restated_reviews", second_release) == [
        (372, 2)
    ]
    query = "from restatements where model_shift != 0"
    assert query_release(query, "app_id aspect_id model_shift", second_release) == [
        ("alpha", "login", -0.025)
    ]
    # first_published has each month's counts from the first release in which it was final.
    query = "from first_published where app_id = 'alpha' and aspect_id = 'login'"
    months = query_release(query, "run_id n_complaints current_n_complaints", second_release)
    # June is still provisional, so it has no row.
    assert months == [(first_release.name, 4, 2), (first_release.name, 20, 18)]


def test_rollback_pins_the_model_and_never_returns_to_the_rejected_release(
    workspace, first_release, publish
):
    with pytest.raises(SoftabsaError, match="No release older"):
        roll_back_release(workspace)
    publish(workspace)
    assert first_release.name in CliRunner().invoke(cli, ["rollback"]).output
    assert workspace.published_directory.resolve() == first_release
    assert query_warehouse(workspace, "select model_id from pinned_model") == [
        (first_release.name,)
    ]

    third_release = publish(workspace, model_id=first_release.name)
    assert "Pinned" in CliRunner().invoke(cli, ["status"]).output
    prune_releases(workspace, n_to_keep=1)
    prune_models_and_reports(workspace)
    assert list_file_names(workspace.releases_directory) == {first_release.name, third_release.name}
    assert list_file_names(workspace.models_directory) == {first_release.name}
    assert roll_back_release(workspace).run_id == first_release.name

    assert "no longer pinned" in CliRunner().invoke(cli, ["rollback", "--release-model"]).output
    assert query_warehouse(workspace, "from pinned_model") == []


def test_as_of_run_does_not_switch_published_link(workspace, first_release, publish, query_release):
    as_of_release = publish(workspace, as_of=date(2025, 6, 30))
    assert workspace.published_directory.resolve() == first_release
    assert query_release(
        "select is_released from runs where is_current", directory=as_of_release
    ) == [(False,)]
    assert query_warehouse(workspace, "select count(*) from runs where is_released") == [(1,)]


def test_publish_release_rejects_inconsistent_counts(
    workspace, first_release, publish, monkeypatch
):
    validate_tables = build.validate_release_tables

    def corrupt_and_validate(db):
        db.execute("update review_aspects set polarity = 'neutral' where review_id = '1-0'")
        db.execute("delete from review_aspects where review_id = '1-1'")
        validate_tables(db)

    monkeypatch.setattr(build, "validate_release_tables", corrupt_and_validate)
    with pytest.raises(SoftabsaError, match=r"does not add up to review_aspects.*period's counts"):
        publish(workspace)
    assert workspace.published_directory.resolve() == first_release


def test_publish_release_keeps_previous_release_on_full_disk(
    workspace, first_release, publish, query_release, monkeypatch
):
    build_tables = build.build_release_tables
    file_size_limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def build_with_file_size_limit(*arguments):
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, file_size_limits[1]))
        try:
            build_tables(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, file_size_limits)

    monkeypatch.setattr(build, "build_release_tables", build_with_file_size_limit)
    with pytest.raises(SoftabsaError, match="has free space"):
        publish(workspace)
    assert list_file_names(workspace.releases_directory) == {first_release.name}
    assert query_release(
        "select count(*) from reviews", directory=workspace.published_directory
    ) == [(374,)]


def test_publish_release_removes_files_of_killed_run(
    workspace, first_release, publish, query_release, monkeypatch
):
    def simulate_kill(*_):
        raise SimulatedKill

    with monkeypatch.context() as patch, pytest.raises(SimulatedKill):
        patch.setattr(build, "switch_published_link", simulate_kill)
        publish(workspace)
    assert workspace.published_directory.resolve() == first_release

    third_release = publish(workspace)
    assert (
        list_file_names(workspace.releases_directory)
        == list_file_names(workspace.models_directory)
        == {first_release.name, third_release.name}
    )
    statuses = query_release("select status from runs", directory=third_release)
    assert statuses == [("completed",), ("interrupted",), ("completed",)]


def test_prune_models_and_reports_deletes_only_old_reports(workspace):
    workspace.reports_directory.mkdir()
    old_name, new_name = "20250101-020000-aaaa.html", "20250301-020000-bbbb.html"
    for name in (old_name, new_name, "notes.html"):
        (workspace.reports_directory / name).touch()
    for name in (old_name, "notes.html"):
        os.utime(workspace.reports_directory / name, (0, 0))
    prune_models_and_reports(workspace)
    assert list_file_names(workspace.reports_directory) == {new_name, "notes.html"}


@pytest.mark.parametrize("n_reviews", [0, 5])
def test_publish_release_works_without_model(workspace, publish, query_release, n_reviews):
    groups = [(n_reviews, "alpha", "2025-04-10", 3, None, None, {})]
    note = "Not enough reviews to fit yet."
    directory = publish(workspace, groups, has_model=False, note=note)
    assert (
        query_release("select polarity from reviews", directory=directory) == [(None,)] * n_reviews
    )
    assert "Not enough reviews to fit yet." in (directory / REPORT_FILE).read_text()
    assert "Not enough reviews to fit yet." in CliRunner().invoke(cli, ["status"]).output
    assert all(
        CliRunner().invoke(cli, ["sql", str(number)]).exit_code == 0 for number in range(1, 16)
    )
