"""User labels, user decisions and a custom taxonomy, applied through the commands and one run."""

import pytest

from softabsa.app.modelling.labels import save_label
from softabsa.app.storage.decisions import load_pending_decisions
from softabsa.app.storage.model_registry import load_published_model
from softabsa.exceptions import SoftabsaError
from tests.support.workspaces import query_published_tables

AGENTS_TAXONOMY = (
    'extends = "built-in"\n[[aspects]]\nid = "agents"\nname = "Agents"\nterms = ["agent"]\n'
)
NAMED_MENTIONS_SQL = (
    "select review_id, aspect_id, polarity from review_aspects where kind = 'named'"
)


def test_nightly_applies_labels_decisions_and_new_aspect_without_fine_tuning(
    fitted_workspace, first_run_workspace, softabsa
):
    workspace = fitted_workspace
    (workspace.root / "mine.toml").write_text(AGENTS_TAXONOMY)
    workspace.settings_file.write_text(
        'taxonomy = "mine.toml"\n' + workspace.settings_file.read_text()
    )
    assert softabsa("taxonomy", "preview").startswith("agents: ")

    flagged_case = query_published_tables(
        workspace, "from critical_complaints where status = 'flagged'"
    ).iloc[0]
    missed_review, corrected_review = query_published_tables(
        workspace,
        "from reviews where polarity = 'positive' and length(text) > 50 order by review_id",
    )[:2].itertuples()
    with workspace.acquire_lock("a nightly run"):
        softabsa("critical", "reject", flagged_case["review_id"])
        softabsa("critical", "confirm", missed_review.review_id, "--aspect", "missing_money")
        save_label(
            workspace, corrected_review.review_id, corrected_review.text, {"rewards": "negative"}
        )
    assert flagged_case["review_id"] not in softabsa("critical", "--limit", 1000)
    with pytest.raises(SoftabsaError, match="Add it with --aspect"):
        softabsa("critical", "confirm", corrected_review.review_id)
    softabsa("run", "--no-scrape")

    assert load_pending_decisions(workspace) == []
    assert [directory.name for directory in workspace.encoders_directory.iterdir()] == [
        directory.name for directory in first_run_workspace.encoders_directory.iterdir()
    ]
    cases = query_published_tables(workspace, "from critical_complaints").set_index(
        ["review_id", "aspect_id"]
    )
    assert cases.loc[(flagged_case["review_id"], flagged_case["aspect_id"]), "status"] == "rejected"
    assert cases.loc[(missed_review.review_id, "missing_money"), "status"] == "confirmed"
    mentions_before, mentions_after = (
        set(query_published_tables(run_workspace, NAMED_MENTIONS_SQL).itertuples(index=False))
        for run_workspace in (first_run_workspace, workspace)
    )
    assert (
        flagged_case["review_id"],
        flagged_case["aspect_id"],
        "negative",
    ) in mentions_before - mentions_after
    assert {
        (missed_review.review_id, "missing_money", "negative"),
        (corrected_review.review_id, "rewards", "negative"),
    } <= mentions_after - mentions_before
    assert "agents" in {aspect_id for _, aspect_id, _ in mentions_after}
    # Apart from the new aspect, the mentions of at most 3% of the reviews may change.
    restated_ids = {
        review_id
        for review_id, aspect_id, _ in mentions_before ^ mentions_after
        if aspect_id != "agents"
    }
    assert len(restated_ids) <= 0.03 * len({review_id for review_id, *_ in mentions_before})

    def predict_corrected_review_aspects():
        return set(
            load_published_model(workspace)
            .model.read([corrected_review.text])
            .mentions["aspect_id"]
        )

    assert "rewards" in predict_corrected_review_aspects()
    softabsa("forget", corrected_review.review_id)
    assert "rewards" not in predict_corrected_review_aspects()


def test_nightly_rebuilds_truncated_encoders_and_embeddings(
    fitted_workspace, first_run_workspace, softabsa
):
    for directory in (fitted_workspace.encoders_directory, fitted_workspace.vectors_directory):
        for file in directory.glob("*/*"):
            file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    fitted_workspace.settings_file.write_text(
        "seed = 1\n" + fitted_workspace.settings_file.read_text()
    )
    softabsa("run", "--no-scrape")
    assert (
        query_published_tables(fitted_workspace, "from runs where is_current")["status"][0]
        == "completed"
    )
    query = "select review_id, aspect_id from review_aspects where kind = 'named' order by all"
    assert query_published_tables(fitted_workspace, query).equals(
        query_published_tables(first_run_workspace, query)
    )
