"""Upgrade of a workspace that commit 434b569 stored. make_format_1.py lists its contents."""

import pytest

from softabsa.app.storage.releases import MANIFEST_FILE, ReleaseFormatError, read_current_release
from tests.support.stored_workspace import (
    assert_release_is_readable,
    assert_rows_retained,
    read_stored_rows,
    run_without_scraping,
)
from tests.support.workspaces import query_published_tables

UPGRADE_COMMAND = "softabsa run --no-scrape"
STORED_COLUMNS = {  # the select list of the values that the upgrade must retain, by table
    "review_versions": "review_id, app_id, reviewed_at, stars, text, app_version, replied_at",
    "labels": "review_id, aspect_id, polarity, text",
    "alerts": "alert_id, kind, app_id, raised_at",
    "scrapes": "run_id, app_id, n_new",
    "runs": "run_id, status, model_id",
    "history.head_metrics": "run_id, aspect_id, label_source, mcc",
}


def test_format_1_upgrade_retains_stored_data(
    format_1_workspace, prefect_server, softabsa, tmp_path
):
    stored_rows = read_stored_rows(format_1_workspace, STORED_COLUMNS)
    stored_release = read_current_release(format_1_workspace)
    review_count = len(query_published_tables(format_1_workspace, "from reviews"))
    assert all(stored_rows.values())
    assert len(stored_rows["review_versions"]) == review_count + 1  # one review has two versions

    assert_release_is_readable(format_1_workspace, softabsa, tmp_path, status_text=UPGRADE_COMMAND)

    # The stored model is pinned, which does not prevent its replacement.
    assert "from an earlier version" in run_without_scraping(format_1_workspace, softabsa)
    assert read_current_release(format_1_workspace).model_id != stored_release.model_id
    assert (
        len(query_published_tables(format_1_workspace, "from reviews where text like 'Edited:%'"))
        == 1
    )
    labelled_aspects = query_published_tables(
        format_1_workspace, "select review_id from review_aspects where is_labelled"
    )
    assert set(labelled_aspects["review_id"]) == {row[0] for row in stored_rows["labels"]}

    softabsa("rollback")
    assert read_current_release(format_1_workspace) == stored_release
    assert_rows_retained(format_1_workspace, STORED_COLUMNS, stored_rows)


@pytest.mark.parametrize(
    "command", [["sql", "praise"], ["critical"], ["search", "fees"], ["digest"]], ids=" ".join
)
def test_format_1_release_fails_the_format_check(format_1_workspace, softabsa, command):
    with pytest.raises(ReleaseFormatError, match=f"older version.*{UPGRADE_COMMAND}"):
        softabsa(*command)


def test_format_1_release_supports_backup_and_forget(
    format_1_workspace, prefect_server, softabsa, tmp_path
):
    softabsa("backup", tmp_path / "backup.tar.gz")
    assert (tmp_path / "backup.tar.gz").exists()

    review_id = query_published_tables(
        format_1_workspace, "select min(review_id) as id from reviews"
    )["id"].item()
    softabsa("forget", review_id)
    assert review_id not in set(
        query_published_tables(format_1_workspace, "from reviews")["review_id"]
    )


def test_format_1_release_is_identified_without_a_valid_manifest(format_1_workspace):
    run_id = read_current_release(format_1_workspace).run_id
    (format_1_workspace.published_directory / MANIFEST_FILE).write_text("")
    assert read_current_release(format_1_workspace).run_id == run_id
