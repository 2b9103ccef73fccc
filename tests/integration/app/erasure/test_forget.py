"""Tests of `softabsa forget`, and of the erasure of texts that masking replaces.

The review texts are model-written.
"""

import resource
import shutil
import tarfile
from contextlib import contextmanager

import duckdb
import numpy as np
import pandas as pd
import pytest

from flows.nightly import nightly
from softabsa.app.erasure.forget import apply_erasures, record_erasure
from softabsa.app.erasure.rebuild import withdraw_release
from softabsa.app.modelling.labels import save_label
from softabsa.app.problems.edits import track_problem
from softabsa.app.storage.decisions import get_decisions_directory, load_pending_decisions
from softabsa.app.storage.embedding_cache import VectorCache, find_shards
from softabsa.app.storage.releases import is_rebuild_pending, read_current_release
from softabsa.app.storage.warehouse import connect_warehouse
from softabsa.exceptions import SoftabsaError
from softabsa.taxonomy.schema import BUILT_IN_TAXONOMY_FILE
from softabsa.utils.hashing import hash_texts
from tests.integration.app.ingestion.test_merging import (
    DAY,
    LATER,
    NOON,
    ingest_exported,
    ingest_scraped,
    make_review,
    query_latest_versions,
    query_warehouse,
)
from tests.support.workspaces import find_files_containing, query_published_tables

# A text of six or more words is excluded after an erasure even under another app or time.
DISTINCTIVE_TEXT = "The agent Zorblat kept my card for a week"
CRITICAL_TEXT = (
    "Money was taken from my account without my permission, and the agent Zorblat laughed."
    " I am not covered and I cannot log in."
)
REVIEW_TEXTS = {
    "secret": CRITICAL_TEXT,
    "theft": "Someone withdrew money from my account without my permission",
    "queue-1": "The queue at the branch takes three hours",
    "queue-2": "I waited all morning in the branch queue",
    "fees": "The charges are too high",
    "praise": "Very easy to use",
}


def import_texts(softabsa, path, texts_by_id, *options):
    """Import one-star reviews of two apps. The second app leaves days uncovered in the first."""
    rows = [
        (review_id, app_id, f"2024-03-{day:02} 12:00:07", 1, text, "play")
        for review_id, text in texts_by_id.items()
        for app_id, day in [("com.c.d", 28) if review_id == "praise" else ("com.a.b", 1)]
    ]
    columns = ["review_id", "app_id", "reviewed_at", "stars", "text", "store"]
    pd.DataFrame(rows, columns=columns).to_csv(path, index=False)
    return softabsa("import", path, *options)


@pytest.fixture
def small_workspace(workspace, make_shared_workspace, softabsa, tmp_path):
    """A workspace after one run on `REVIEW_TEXTS`. Import 1 has "theft", and import 2 the rest."""

    def run_on_erasure_texts(_workspace):
        import_texts(softabsa, tmp_path / "first.csv", {"theft": REVIEW_TEXTS["theft"]})
        other_texts = {id_: text for id_, text in REVIEW_TEXTS.items() if id_ != "theft"}
        import_texts(softabsa, tmp_path / "second.csv", other_texts)
        nightly(scrape=False)

    shared_workspace = make_shared_workspace(run_on_erasure_texts)
    shutil.copytree(shared_workspace.root, workspace.root, symlinks=True, dirs_exist_ok=True)
    return workspace


@contextmanager
def limit_file_size(max_bytes):
    """Make a write beyond `max_bytes` of any file fail, as on a nearly full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def query_rows(workspace, sql):
    return query_published_tables(workspace, sql).to_numpy().tolist()


def read_vector_keys(workspace):
    directories = workspace.vectors_directory.iterdir()
    shards = [shard for directory in directories for shard in find_shards(directory)]
    return set(np.concatenate([shard.keys for shard in shards]).tolist())


def execute_without_migrating(workspace, sql):
    with duckdb.connect(workspace.warehouse_file) as db:
        db.execute(sql)


def find_example_review_and_unique_word(workspace):
    """Return (review id, word) for a word in an aspect's examples that only that review contains.

    Falls back to a three-word phrase, because the examples differ slightly between CPUs.
    """
    bundled_text = " ".join(
        path.read_text().lower() for path in BUILT_IN_TAXONOMY_FILE.parent.glob("*.t*")
    )
    candidates = query_published_tables(
        workspace,
        """
        select review_id, word
        from reviews, unnest(
            regexp_extract_all(lower(text), '[a-z]{7,}')
            || regexp_extract_all(lower(text), '[a-z]+ [a-z]+ [a-z]+')
        ) as words (word)
        where (select count(*) from reviews where contains(lower(text), word)) = 1
            and exists (from aspects where contains(lower(examples::varchar), word))
        order by contains(word, ' '), review_id, word
        """,
    )
    return next(row for row in candidates.to_numpy() if row[1] not in bundled_text)


def test_forget_replaces_model_and_releases_that_hold_the_review(fitted_workspace, softabsa):
    workspace = fitted_workspace
    review_id, unique_word = find_example_review_and_unique_word(workspace)
    directories = {name.split("/")[0] for name in find_files_containing(workspace, unique_word)}
    assert directories >= {"releases", "models", "current"}
    n_reviews = len(query_published_tables(workspace, "from reviews"))
    topics_query = "select aspect_id from aspects where kind = 'discovered'"
    topic_ids = set(query_published_tables(workspace, topics_query)["aspect_id"])
    softabsa("run", "--no-scrape")
    softabsa("rollback")  # pins the model that holds the word

    assert "no longer pinned" in softabsa("forget", review_id)

    assert find_files_containing(workspace, unique_word) == []
    assert len(query_published_tables(workspace, "from reviews")) == n_reviews - 1
    run_id = read_current_release(workspace).run_id
    for directory in (workspace.releases_directory, workspace.models_directory):
        assert [path.name for path in directory.iterdir()] == [run_id]
    assert topic_ids & set(query_published_tables(workspace, topics_query)["aspect_id"])
    with pytest.raises(SoftabsaError, match="by an erasure"):
        softabsa("rollback")


def test_forget_keeps_other_words_decisions_history_and_vectors(
    small_workspace, softabsa, tmp_path
):
    workspace = small_workspace
    unchanged_queries = (
        "select aspect_id, examples from aspects where kind = 'named' order by all",
        "select problem_id, examples from problems where origin = 'catalogue' order by all",
        "select count(*) from problem_changes where verdict = 'not covered'"
        " and problem_id not like 'tracked-%'",
    )
    expected_tables = [query_published_tables(workspace, query) for query in unchanged_queries]
    assert expected_tables[-1].iloc[0, 0] > 0
    flagged_query = "select review_id, aspect_id from critical_complaints where status = 'flagged'"
    flagged_aspects = dict(query_rows(workspace, flagged_query))
    softabsa("critical", "confirm", "secret", "theft")
    track_problem(workspace, "Locked out", ["I cannot log in", "I am not covered", "queue-1"])
    track_problem(workspace, "Rude Zorblat", ["the agent Zorblat laughed", CRITICAL_TEXT])
    save_label(workspace, "fees", REVIEW_TEXTS["fees"], {"fees": "negative"})
    label = save_label(workspace, "secret", CRITICAL_TEXT, {"support": "negative"})
    label_file = get_decisions_directory(workspace) / f"{label.id}.json"
    label_file.write_text(label_file.read_text()[:-20])
    assert label not in load_pending_decisions(workspace)  # which renames the file to .damaged
    (user_file := workspace.mirror_directory / "analysis.xlsx").write_text("mine")
    keys_before = read_vector_keys(workspace)
    softabsa("imports", "undo", "1")
    assert "current/reviews.parquet" in find_files_containing(workspace, "zorblat")

    assert "tracked-rude-" in softabsa("forget", "secret")

    assert find_files_containing(workspace, "zorblat") == []
    assert user_file.read_text() == "mine"
    for query, expected_table in zip(unchanged_queries[:2], expected_tables, strict=False):
        pd.testing.assert_frame_equal(query_published_tables(workspace, query), expected_table)
    assert query_rows(workspace, unchanged_queries[-1]) > [[0]]
    assert query_rows(workspace, "from problem_changes where contains(verdict, '[')") == []
    tracked_query = "select problem_name, unnest(examples) from problems where origin = 'tracked'"
    assert {tuple(row) for row in query_rows(workspace, tracked_query)} >= {
        ("Locked out", "I cannot log in"),
        ("Locked out", "I am not covered"),
        ("Locked out", REVIEW_TEXTS["queue-1"]),
        ("Rude", "the agent laughed"),
    }
    assert query_rows(workspace, "select review_id from reviews where is_labelled") == [["fees"]]
    history_query = """
        select review_id, status, previous_status from critical_changes
        where aspect_id in {} and is_latest and previous_status = 'flagged'
    """.format((flagged_aspects["secret"], flagged_aspects["theft"]))
    history = query_published_tables(workspace, history_query)
    assert len(history) >= 2
    assert history["review_id"].isna().all()
    assert set(history["status"]) == {"removed"}
    deleted_keys = keys_before - read_vector_keys(workspace)
    assert hash_texts(["i am not covered and i cannot log in."])[0] in deleted_keys

    sheet = pd.DataFrame({"review_id": ["secret", "copy", "queue-1"], "text": CRITICAL_TEXT})
    sheet.assign(aspect="support", polarity="negative").to_csv(tmp_path / "sheet.csv")
    output = softabsa("labels", "import", tmp_path / "sheet.csv")
    assert "labels for 1 reviews" in output
    assert "left out as forgotten: 2" in output
    assert "1 left out as forgotten" in import_texts(
        softabsa, tmp_path / "again.csv", {"secret": CRITICAL_TEXT}
    )
    with pytest.raises(SoftabsaError, match="was erased"):
        save_label(workspace, "secret", CRITICAL_TEXT, {})
    assert find_files_containing(workspace, "zorblat") == []


def test_apply_erasures_deletes_only_the_vectors_of_the_review(
    small_workspace, softabsa, tmp_path, monkeypatch
):
    encoded_texts, encode = set(), VectorCache.__call__

    def record_and_encode(cache, texts):
        encoded_texts.update(texts)
        return encode(cache, texts)

    monkeypatch.setattr(VectorCache, "__call__", record_and_encode)
    text = "Plimsky froze my card, and nobody helps. Très mauvais service client. Shame on Plimsky"
    import_texts(softabsa, tmp_path / "new.csv", {"new": text})
    nightly(scrape=False)
    keys_before = read_vector_keys(small_workspace)
    record_erasure(small_workspace, ["new"])
    apply_erasures(small_workspace)
    deleted_keys = keys_before - read_vector_keys(small_workspace)
    review_keys = set(hash_texts(text for text in encoded_texts if "plimsky" in text).tolist())
    assert len(review_keys) >= 2
    assert review_keys <= deleted_keys
    assert len(deleted_keys) < 30 < len(keys_before) / 10


def test_forget_keeps_release_that_predates_the_review(small_workspace, softabsa, tmp_path):
    workspace, old_release = small_workspace, read_current_release(small_workspace)
    import_texts(softabsa, tmp_path / "new.csv", {"new": "Plimsky froze my card and nobody helps"})
    nightly(scrape=False)
    softabsa("forget", "new")
    softabsa("rollback")
    assert read_current_release(workspace) == old_release
    assert find_files_containing(workspace, "plimsky") == []


def test_apply_erasures_requests_rebuild_only_if_release_holds_replaced_text(
    small_workspace, softabsa, tmp_path
):
    workspace, release = small_workspace, read_current_release(small_workspace)
    query = "insert into replaced_texts values (?, ?, ?)"
    with connect_warehouse(workspace) as db:
        db.execute(query, ["new", "I cannot log in. Abena Plimsky", "I cannot log in. [name]"])
    apply_erasures(workspace)
    assert not is_rebuild_pending(workspace)

    with connect_warehouse(workspace) as db:
        db.execute(query, ["fees", REVIEW_TEXTS["fees"], f"{REVIEW_TEXTS['fees']} [name]"])
    softabsa("backup", archive := tmp_path / "backup.tar.gz")
    assert is_rebuild_pending(workspace)
    with tarfile.open(archive) as tar:
        assert f"models/{release.model_id}" in tar.getnames()
        assert f"releases/{release.run_id}" not in tar.getnames()
    withdraw_release(workspace)
    assert read_current_release(workspace) == release


def test_undo_import_erases_alert_examples_of_removed_reviews(small_workspace, softabsa):
    with connect_warehouse(small_workspace) as db:
        db.execute(
            "insert into alerts (alert_id, run_id, kind, message, raised_at, examples,"
            " example_review_ids)"
            " values ('a', '', 'complaint_spike', '', now(), ['x', 'y'], ['theft', 'fees'])"
        )
    softabsa("imports", "undo", "1")
    query = "select examples from alerts where alert_id = 'a'"
    assert query_warehouse(small_workspace, query) == [(["y"],)]


def test_forget_withdraws_release_on_full_disk_and_finishes_when_repeated(
    small_workspace, softabsa
):
    workspace = small_workspace
    softabsa("remove-app", "com.a.b", "--yes")
    with limit_file_size(100), pytest.raises(SoftabsaError, match="repeat this command"):
        softabsa("forget", "secret")
    with limit_file_size(20_000), pytest.raises(SoftabsaError, match="release is withdrawn"):
        softabsa("forget", "secret")
    assert not workspace.published_directory.exists()
    assert not [path for path in workspace.mirror_directory.rglob("*") if path.is_file()]
    for command in (["sql", "from reviews"], ["status"]):
        with pytest.raises(SoftabsaError, match="withdrawn"):
            softabsa(*command)
    with pytest.raises(SoftabsaError, match="cannot pass an erasure"):
        softabsa("rollback")
    with pytest.raises(SoftabsaError, match="while an erasure is unfinished"):
        softabsa("run", "--no-scrape", "--as-of", "2024-03-05")

    softabsa("forget", "secret")
    assert query_rows(workspace, "select review_id from reviews") == [["praise"]]
    assert find_files_containing(workspace, "zorblat") == []


def test_nightly_withdraws_release_if_rebuild_fails_and_keeps_pinned_model(
    small_workspace, softabsa
):
    workspace = small_workspace
    nightly(scrape=False)
    softabsa("rollback")
    model_id = read_current_release(workspace).model_id
    workspace.settings_file.write_text('taxonomy = "missing.toml"')
    with pytest.raises(SoftabsaError, match=r"missing\.toml.*release is withdrawn"):
        softabsa("forget", "queue-2")
    assert not workspace.published_directory.exists()
    workspace.settings_file.unlink()
    nightly(scrape=False)
    assert read_current_release(workspace).model_id == model_id  # it holds none of the text
    assert find_files_containing(workspace, "waited all morning in the branch") == []


def test_read_decisions_follows_review_through_id_changes(small_workspace, softabsa, tmp_path):
    text = "My meter token never came after paying"
    import_texts(softabsa, tmp_path / "no_ids.csv", {"": text})
    nightly(scrape=False)
    [[generated_id]] = query_rows(
        small_workspace, f"select review_id from reviews where text = '{text}'"
    )
    track_problem(small_workspace, "Ticket 1", [generated_id])
    for review_id in ("gp:old", "store-id"):
        import_texts(softabsa, tmp_path / "ids.csv", {review_id: text})
    nightly(scrape=False)
    examples_query = "select unnest(examples) from problems where origin = 'tracked'"
    assert query_rows(small_workspace, examples_query) == [[text]]

    track_problem(small_workspace, "Ticket 2", ["store-id"])
    for _ in range(2):
        softabsa("imports", "undo", "last")
    nightly(scrape=False)
    assert query_rows(small_workspace, examples_query) == [[text], [text]]


def test_upgrade_applies_new_masks_to_every_file(small_workspace, softabsa, tmp_path):
    """The workspace is given the state that a version without the "Regards" rule leaves."""
    workspace, text = small_workspace, "My card is blocked. Regards, Abena Plimsky"
    with connect_warehouse(workspace) as db:
        db.execute(
            "update review_versions set text = $1, text_key = text_key_of($1)"
            " where review_id = 'fees'",
            [text],
        )
    nightly(scrape=False)
    save_label(workspace, "fees", text, {"fees": "negative"})
    assert "current/reviews.parquet" in find_files_containing(workspace, "plimsky")
    execute_without_migrating(
        workspace, "delete from migrations where name like '%mask_again' and name > '015'"
    )

    nightly(scrape=False)

    assert find_files_containing(workspace, "plimsky") == []
    assert query_rows(workspace, "select text from reviews where is_labelled") == [
        ["My card is blocked. Regards, [name]"]
    ]


def test_store_batch_excludes_review_that_was_erased_before_a_masking_rule(workspace, softabsa):
    text = "My card is blocked. Regards, Abena Zorblat"
    ingest_exported(workspace, make_review(None, text=text))
    with connect_warehouse(workspace) as db:
        [(review_id,)] = db.execute(
            "update review_versions set text = $1, text_key = text_key_of($1) returning review_id",
            [text],
        ).fetchall()
    softabsa("forget", review_id)
    assert ingest_exported(workspace, make_review(None, text=text)).n_forgotten == 1


def test_forget_blocks_vendor_copy_with_id_of_same_rank(workspace, softabsa):
    ingest_scraped(workspace, make_review("mine", text=DISTINCTIVE_TEXT))
    save_label(workspace, "unstored", DISTINCTIVE_TEXT, {"fees": "negative"})
    softabsa("forget", "mine")
    assert find_files_containing(workspace, "zorblat") == []
    copies = [
        make_review(review_id, text=DISTINCTIVE_TEXT, reviewed_at=reviewed_at)
        for review_id, reviewed_at in [("vendor", NOON), ("other", LATER)]
    ]
    ingest_exported(workspace, *copies)
    assert query_latest_versions(workspace, "review_id") == [("other",)]


def test_forget_blocks_review_under_any_id_and_keeps_duplicates(workspace, softabsa):
    ingest_exported(workspace, make_review(None, text=DISTINCTIVE_TEXT, reviewed_at=DAY))
    ingest_scraped(workspace, make_review("mine"), make_review("twin"))
    [(synthetic_id,)] = query_warehouse(
        workspace, "select review_id from review_versions where text <> 'good'"
    )
    with pytest.raises(SoftabsaError, match="no review 'typo', so nothing was erased"):
        softabsa("forget", "mine", "typo")
    softabsa("forget", "mine", synthetic_id)
    softabsa("forget", "mine")

    assert (
        ingest_scraped(
            workspace,
            make_review("mine"),
            make_review("other"),
            make_review("r9", text=DISTINCTIVE_TEXT),
        ).n_forgotten
        == 2
    )
    assert (
        ingest_scraped(workspace, make_review("r9", text="An edit", reviewed_at=LATER)).n_forgotten
        == 1
    )
    assert (
        ingest_exported(
            workspace, make_review(None, text=DISTINCTIVE_TEXT, app_id="com.wrong")
        ).n_forgotten
        == 1
    )
    assert query_latest_versions(workspace, "review_id") == [("other",), ("twin",)]
    assert find_files_containing(workspace, "zorblat") == []


def test_forget_deletes_encoder_and_alert_quotations_that_hold_the_text(workspace, softabsa):
    ingest_scraped(workspace, make_review("mine", text=DISTINCTIVE_TEXT), make_review("other"))
    for name, word in (("0" * 16, "zorblat"), ("1" * 16, "card"), ("my-encoder", "zorblat")):
        (directory := workspace.encoders_directory / name).mkdir(parents=True)
        (directory / "words.json").write_text(f'["{word}"]')
    with connect_warehouse(workspace) as db:
        db.execute(
            "insert into alerts (alert_id, run_id, kind, message, raised_at)"
            " values ('a', '', 'complaint_spike', ?, now())",
            ["9 reports of “Kept my card” and 4 of “Card fees” in a week."],
        )
    softabsa("forget", "mine")
    assert {path.name for path in workspace.encoders_directory.iterdir()} == {
        "1" * 16,
        "my-encoder",
    }
    assert query_warehouse(workspace, "select message from alerts") == [
        ("9 reports of “Unnamed problem” and 4 of “Card fees” in a week.",)
    ]


def test_mask_stored_texts_masks_legacy_texts_without_creating_edits(format_1_workspace):
    body = "my pin is 4410, my name is Yaw Quarshie"
    execute_without_migrating(
        format_1_workspace,
        f"""
        insert into review_versions by name select
            'r1' as review_id, 'com.a.b' as app_id, '2024-03-01 12:00:07' as reviewed_at,
            5 as stars, e'Help\\n{body}' as text, 'a.csv' as source, now() as first_seen_at,
            md5_number_lower(replace('{body}', ' ', '')) as text_key;
        insert into labels values ('r1', 'fees', 'negative', e'Help\\n{body}', now());
        """,
    )
    expected_rows = [("Help\nmy pin is [code], my name is [name]",)]
    assert (
        query_warehouse(format_1_workspace, "select text from labels where review_id = 'r1'")
        == expected_rows
    )
    assert ingest_scraped(format_1_workspace, make_review(text=body)).n_already_stored == 1
    assert (
        query_warehouse(
            format_1_workspace, "select text from review_versions where review_id = 'r1'"
        )
        == expected_rows
    )
    apply_erasures(format_1_workspace)
    assert b"quarshie" not in format_1_workspace.warehouse_file.read_bytes().lower()


def test_import_repairs_texts_of_legacy_import(
    format_1_workspace, prefect_server, softabsa, tmp_path
):
    execute_without_migrating(
        format_1_workspace,
        """
        insert into review_versions by name select
            id as review_id, 'com.a.b' as app_id, time::timestamp as reviewed_at, 5 as stars, text,
            'a.json' as source, now() as first_seen_at,
            md5_number_lower(replace(body, ' ', '')) as text_key
        from values
            ('r1', '2024-03-01 12:00:07', e'Zed Quenby\\nSo quick', 'So quick'),
            ('r2', '2024-03-01 12:00:08', 'Bix Quenby', 'Bix Quenby'),
            ('r3', '2024-03-01 12:00:09', 'well [email]', 'well [email]'),
            ('44', '2024-03-01 12:00:10', e'Hm\\nOn my iPad', 'On my iPad')
            as old (id, time, text, body)
        """,
    )
    reviews_file = format_1_workspace.published_directory / "reviews.parquet"
    review_with_author = (
        pd.read_parquet(reviews_file).head(1).assign(review_id="r1", text="Zed Quenby\nSo quick")
    )
    review_with_author.to_parquet(reviews_file)
    (path := tmp_path / "a.csv").write_text(
        "review_id,store,date,rating,title,snippet\n"
        "r1,,2024-03-01 12:00:07,5,Zed Quenby,So quick\nr2,,2024-03-01 12:00:08,5,Bix Quenby,\n"
        "r3,,2024-03-01 12:00:09,5,,well done @adom.gh\n"
        "44,ios,2024-03-01 12:00:10,5,Hm,On my iPad\n"
    )
    assert "4 already known" in softabsa("import", path, "--app", "com.a.b")
    assert query_warehouse(
        format_1_workspace,
        "select review_id, text from review_versions where app_id = 'com.a.b' order by 1",
    ) == [
        ("apple-44", "Hm\nOn my iPad"),
        ("r1", "So quick"),
        ("r2", None),
        ("r3", "well done @adom.gh"),
    ]
    assert pd.read_parquet(reviews_file).set_index("review_id")["text"]["r1"] == "So quick"
    assert find_files_containing(format_1_workspace, "quenby") == []
