import shutil
from datetime import timedelta

import pandas as pd
import pytest

from flows.nightly import nightly
from softabsa.app.demo import DEMO_APPS
from softabsa.app.storage.releases import open_release, read_current_release
from softabsa.app.storage.warehouse import connect_warehouse
from softabsa.app.workspace import get_utc_now
from softabsa.exceptions import SoftabsaError
from tests.support.fake_play import FAKE_REVIEWER_NAME, InjectedFailure, run_fake_play_server
from tests.support.workspaces import (
    assert_same_tables,
    load_small_review_sample,
    query_published_tables,
    write_workspace_settings,
)

pytestmark = pytest.mark.usefixtures("prefect_server")


def test_nightly_publishes_every_review_and_a_head_per_aspect(first_run_workspace):
    reviews = query_published_tables(first_run_workspace, "select review_id from reviews")
    assert set(reviews["review_id"]) == set(load_small_review_sample()["review_id"])
    aspects = query_published_tables(first_run_workspace, "select aspect_id, kind from aspects")
    heads = query_published_tables(first_run_workspace, "select aspect_id from head_metrics")
    assert set(aspects["kind"]) == {"named", "discovered"}
    assert set(aspects["aspect_id"]) <= set(heads["aspect_id"])


def test_nightly_alerts_on_incident_in_sample(first_run_workspace):
    """The small review sample contains a spike of login complaints for Kente Bank."""
    spikes = query_published_tables(
        first_run_workspace, "from alerts where kind = 'complaint_spike'"
    )
    assert ["com.example.kentebank", "login"] in spikes[["app_id", "aspect_id"]].values.tolist()


def test_nightly_stores_no_reviewer_name_or_pickle(first_run_workspace):
    files = [path for path in first_run_workspace.root.rglob("*") if path.is_file()]
    assert len(files) > 20
    for file in files:
        assert FAKE_REVIEWER_NAME.encode() not in file.read_bytes(), file
        assert file.suffix not in {".pkl", ".pt", ".bin", ".joblib"}


def test_nightly_without_new_reviews_keeps_tables_and_model(
    fitted_workspace, first_run_workspace, softabsa
):
    with run_fake_play_server(load_small_review_sample()) as play_server:
        write_workspace_settings(fitted_workspace, play_server.base_url)
        assert "Nothing is new" in softabsa("run")
    assert (
        read_current_release(fitted_workspace).model_id
        == read_current_release(first_run_workspace).model_id
    )
    assert_same_tables(fitted_workspace, first_run_workspace)


def test_nightly_retrains_on_new_reviews_and_is_partial_if_one_app_fails(
    fitted_workspace, first_run_workspace
):
    reviews, failing_app = load_small_review_sample(), DEMO_APPS[1]
    new_reviews = reviews[reviews["app_id"] != failing_app.id].tail(12)
    new_reviews = new_reviews.assign(
        review_id="new-" + new_reviews["review_id"], text=new_reviews["text"] + " again"
    )
    with run_fake_play_server(
        pd.concat([reviews, new_reviews.assign(reviewed_at=get_utc_now())])
    ) as play_server:
        play_server.inject_failure(
            InjectedFailure.NEW_LAYOUT, app_id=failing_app.id, n_failures=None
        )
        write_workspace_settings(fitted_workspace, play_server.base_url)
        state = nightly(return_state=True)
    assert (state.name, failing_app.name in state.message) == ("Partial", True)
    assert len(query_published_tables(fitted_workspace, "from reviews")) == len(reviews) + 12
    # A model has the id of the run that fitted it.
    assert (
        read_current_release(fitted_workspace).model_id
        == read_current_release(fitted_workspace).run_id
    )
    assert [*fitted_workspace.encoders_directory.glob("*")] == [
        fitted_workspace.encoders_directory / directory.name
        for directory in first_run_workspace.encoders_directory.glob("*")
    ]
    previous_aspect_ids, current_aspect_ids = (
        set(query_published_tables(workspace, "select aspect_id from aspects")["aspect_id"])
        for workspace in (first_run_workspace, fitted_workspace)
    )
    assert len(previous_aspect_ids & current_aspect_ids) >= 0.8 * len(previous_aspect_ids)


def test_nightly_failure_keeps_published_release(fitted_workspace, first_run_workspace):
    with run_fake_play_server(load_small_review_sample()) as play_server:
        play_server.inject_failure(
            InjectedFailure.TOO_MANY_REQUESTS, n_failures=None, retry_after=3600
        )
        write_workspace_settings(fitted_workspace, play_server.base_url)
        with pytest.raises(SoftabsaError, match="Every app failed"):
            nightly()
    assert read_current_release(fitted_workspace) == read_current_release(first_run_workspace)


def test_as_of_run_excludes_later_data_and_keeps_published_release(
    fitted_workspace, first_run_workspace, softabsa, tmp_path
):
    oldest_reviews = load_small_review_sample().nsmallest(40, "reviewed_at")[["review_id"]]
    oldest_reviews.assign(aspect="rewards", polarity="positive").to_csv(tmp_path / "labels.csv")
    softabsa("labels", "import", tmp_path / "labels.csv")
    as_of = get_utc_now().date() - timedelta(days=30)
    assert "does not replace" in softabsa("run", "--no-scrape", "--as-of", as_of)
    assert read_current_release(fitted_workspace) == read_current_release(first_run_workspace)
    with open_release(max(fitted_workspace.releases_directory.iterdir())) as as_of_release:
        reviews, mentions = (
            as_of_release.table("reviews").df(),
            as_of_release.table("review_aspects").df(),
        )
        metrics = as_of_release.sql("from head_metrics where is_live").df()
        events = as_of_release.sql("from topic_events where is_live").df()
    assert reviews["reviewed_at"].max().date() <= as_of
    assert set(oldest_reviews["review_id"]) <= set(reviews["review_id"])
    assert not reviews["is_labelled"].any()
    assert not mentions["is_labelled"].any()
    assert set(metrics["label_source"]) == {"stars", "weak"}
    topic_ids = set(mentions.loc[mentions["kind"] == "discovered", "aspect_id"])
    assert topic_ids.isdisjoint(
        query_published_tables(first_run_workspace, "from aspects")["aspect_id"]
    )
    assert set(events["event"]) == {"birth"}  # every topic is new: none continues an earlier one

    with connect_warehouse(fitted_workspace) as db:
        db.execute("delete from labels")
    softabsa("run", "--no-scrape")
    assert_same_tables(fitted_workspace, first_run_workspace)


def test_nightly_keeps_model_pinned_by_rollback(fitted_workspace, first_run_workspace, softabsa):
    write_workspace_settings(fitted_workspace, extra_settings="k_range = [4, 6]")
    softabsa("run", "--no-scrape")
    softabsa("rollback")
    assert "stays in production after a rollback" in softabsa("run", "--no-scrape")
    assert (
        read_current_release(fitted_workspace).model_id
        == read_current_release(first_run_workspace).model_id
    )
    assert_same_tables(fitted_workspace, first_run_workspace)


@pytest.mark.parametrize(
    ("n_reviews", "message"), [(0, "not enough reviews to fit yet"), (1, "to discover aspects")]
)
def test_nightly_with_too_few_reviews_publishes_with_explanation(
    workspace, softabsa, n_reviews, message
):
    with run_fake_play_server(
        load_small_review_sample().head(n_reviews), apps=[app.id for app in DEMO_APPS]
    ) as play_server:
        write_workspace_settings(workspace, play_server.base_url)
        assert message in softabsa("run")
    assert (
        len(query_published_tables(workspace, "from reviews where reading is not null"))
        == n_reviews
    )
    assert message in softabsa("status")


def test_nightly_replaces_missing_model_and_keeps_user_directories(fitted_workspace, softabsa):
    shutil.rmtree(fitted_workspace.models_directory)
    user_directories = [
        fitted_workspace.models_directory / "mine",
        fitted_workspace.encoders_directory / "mine",
    ]
    for directory in user_directories:
        directory.mkdir(parents=True)
    assert "missing or corrupt" in softabsa("run", "--no-scrape")
    assert (
        read_current_release(fitted_workspace).model_id
        == read_current_release(fitted_workspace).run_id
    )
    assert all(directory.exists() for directory in user_directories)


def test_nightly_renames_topic_without_retraining(fitted_workspace, first_run_workspace, softabsa):
    topics_query = "select aspect_id, aspect_name from aspects where kind = 'discovered' order by 1"
    topic_id = query_published_tables(first_run_workspace, topics_query)["aspect_id"][0]
    write_workspace_settings(fitted_workspace, extra_settings=f'names = {{ {topic_id} = "Ours" }}')
    softabsa("run", "--no-scrape")
    assert query_published_tables(fitted_workspace, topics_query)["aspect_name"][0] == "Ours"
    assert (
        read_current_release(fitted_workspace).model_id
        == read_current_release(first_run_workspace).model_id
    )


def test_nightly_rejects_language_without_dictionary(workspace, softabsa):
    workspace.settings_file.write_text('[model]\nlanguages = ["en", "tw"]')
    with pytest.raises(SoftabsaError, match="no dictionary for the language 'tw'"):
        softabsa("run", "--no-scrape")
