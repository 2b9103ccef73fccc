from concurrent.futures import ThreadPoolExecutor

from softabsa.app.modelling.labels import (
    read_labels,
    save_label,
    store_pending_decisions_and_labels,
)
from softabsa.app.storage.decisions import (
    delete_decision_files,
    erase_decisions,
    get_decisions_directory,
    load_pending_decisions,
    read_decisions,
    save_decision,
    store_decisions,
)
from softabsa.app.storage.warehouse import connect_warehouse
from softabsa.taxonomy.schema import Taxonomy


def test_decisions_are_saved_while_workspace_is_locked_and_stored_once(workspace):
    with (
        workspace.acquire_lock("a nightly run"),
        ThreadPoolExecutor(4) as pool,
        connect_warehouse(workspace) as db,
    ):
        list(pool.map(lambda n: save_decision(workspace, "hide", n=n), range(20)))
        store_decisions(db, workspace)
        stored_decisions = store_decisions(db, workspace)
        late_decision = save_decision(workspace, "hide", n=20)
        delete_decision_files(workspace, stored_decisions)
        assert load_pending_decisions(workspace) == [late_decision]
        assert sorted(decision.content["n"] for decision in read_decisions(db, "hide")) == [
            *range(20)
        ]


def test_save_label_overrides_earlier_label_and_is_applied_once(workspace, softabsa, tmp_path):
    save_label(workspace, "a", "too dear", {"login": "negative"})
    save_label(workspace, "a", "too dear", {"fees": "negative"})
    save_label(workspace, "b", "hello", {})
    (tmp_path / "sheet.csv").write_text("review_id,aspect,polarity,text\nb,overall,positive,hello")
    softabsa("labels", "import", tmp_path / "sheet.csv")
    with connect_warehouse(workspace) as db:
        store_pending_decisions_and_labels(db, workspace)
        labels = read_labels(db, Taxonomy.load())
    assert labels[["review_id", "aspect_id"]].values.tolist() == [["a", "fees"], ["b", "overall"]]


def test_forget_decisions_removes_review_from_all_decisions(workspace):
    save_label(workspace, "gone", "my secret", {})
    save_decision(workspace, "track", review_ids=["gone", "kept"])
    with connect_warehouse(workspace) as db:
        erase_decisions(db, workspace, ["gone"])
        stored_decisions = read_decisions(db, "label") + read_decisions(db, "track")
    assert stored_decisions == load_pending_decisions(workspace)
    assert [decision.content for decision in stored_decisions] == [{"review_ids": ["kept"]}]


def test_load_pending_decisions_renames_and_skips_corrupt_file(workspace):
    corrupt_decision, valid_decision = (save_decision(workspace, "hide", n=n) for n in range(2))
    (get_decisions_directory(workspace) / f"{corrupt_decision.id}.json").write_text('{"kind": "hi')
    assert load_pending_decisions(workspace) == [valid_decision]
    assert (get_decisions_directory(workspace) / f"{corrupt_decision.id}.damaged").exists()
