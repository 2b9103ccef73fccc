import random
from datetime import datetime, timedelta

import pandas as pd
import pytest

from softabsa.app.ingestion.cleaning import clean_reviews
from softabsa.app.ingestion.imports import register_imported_apps
from softabsa.app.ingestion.merging import ValidatedBatch, store_batch
from softabsa.app.ingestion.removal import start_import, undo_import
from softabsa.app.storage.warehouse import connect_warehouse
from softabsa.exceptions import SoftabsaError
from tests.support.workspaces import query_published_tables

START = datetime(2024, 3, 1, 12, 0, 7)  # the earliest review time
N_HISTORIES = 8  # a history is a random sequence of imports and scrapes

# Omits wall-clock times and sequence numbers, which depend on the number of imports.
VERSIONS_QUERY = """
    select * exclude (version_id, batch_id, first_seen_at, last_scraped_at), last_scraped_at is null
    from review_versions order by all
"""


def generate_versions(rng):
    """Return the versions of seven reviews, whose stars, texts and times often coincide."""
    rows = [
        {
            "review_id": f"{index}",
            "store": "apple" if index == 0 else "play",
            "reviewed_at": START + timedelta(days=version_index, seconds=rng.choice([0, 9, 3600])),
            "stars": rng.choice([5, 5, 5, 1]),
            "text": rng.choice(["good", "good", "slow", ""]),
        }
        for index in range(7)
        for version_index in range(rng.choice([1, 1, 2]))
    ]
    return pd.DataFrame(rows)


def generate_step(rng, versions, step_index):
    """Return (source, app name, rows): a scrape or an export.

    An export may have missing or prefixed ids, a wrong app id, or truncated times.
    """
    rows = versions.sample(rng.randint(2, len(versions)), random_state=rng.randrange(99))
    rows = rows.assign(
        app_id="com.a.b",
        thumbs_up=[rng.choice([None, 1, 2]) for _ in rows.index],
        replied_at=[rng.choice([None, START + timedelta(days=3 + step_index)]) for _ in rows.index],
        app_version=rng.choice([None, f"1.{step_index}"]),
    )
    if rng.random() < 0.4:
        return "play", None, rows.drop_duplicates("review_id")
    ids = rng.choice([rows["review_id"], None, None, "gp:" + rows["review_id"]])
    rows = rows.assign(
        review_id=ids,
        app_id=rng.choice(["com.a.b", "com.wrong"]) if ids is None else "com.a.b",
        reviewed_at=rows["reviewed_at"].dt.floor(rng.choice(["s", "min", "D"])),
        title=rng.choice([None, None, "Hm"]),
    )
    return f"{step_index}.csv", rng.choice([None, f"Name {step_index}"]), rows


def apply_step(db, source, app_name, rows):
    # The source "play" is a scrape, and any other is the name of an imported file.
    valid_rows = clean_reviews(rows)
    import_id = None
    if source != "play":
        import_id = start_import(db)
        register_imported_apps(db, import_id, [], dict.fromkeys(valid_rows["app_id"], app_name))
    else:
        db.execute("insert or ignore into apps (app_id, app_name) values ('com.a.b', 'com.a.b')")
    store_batch(db, ValidatedBatch(valid_rows, valid_rows[:0].assign(reason="")), source, import_id)
    return import_id


def get_warehouse_state(db):
    return db.execute(VERSIONS_QUERY).fetchall(), db.execute("from apps order by all").fetchall()


def test_undo_import_equals_history_without_import(workspace):
    with connect_warehouse(workspace) as db:
        for seed in range(N_HISTORIES):
            rng = random.Random(seed)
            versions = generate_versions(rng)
            steps = [generate_step(rng, versions, step_index) for step_index in range(6)]
            import_indices = [index for index, step in enumerate(steps) if step[0] != "play"]
            indices_to_undo = rng.sample(
                import_indices, min(len(import_indices), rng.choice([1, 2]))
            )

            db.begin()
            for index, step in enumerate(steps):
                if index not in indices_to_undo:
                    apply_step(db, *step)
            expected = get_warehouse_state(db)
            db.rollback()

            db.begin()
            import_ids = [apply_step(db, *step) for step in steps]
            for index in indices_to_undo:
                undo_import(db, str(import_ids[index]))
            assert get_warehouse_state(db) == expected, f"seed {seed}"
            db.rollback()


def test_undo_import_restores_versions_stored_before_imports_were_recorded(workspace):
    with connect_warehouse(workspace) as db:
        db.execute(
            "insert into review_versions (review_id, app_id, reviewed_at, stars, text, text_key,"
            " source, first_seen_at, precision_seconds, version_id) values (?, 'com.a.b',"
            " '2024-03-01', 5, 'good', text_key_of('good'), 'old.csv', '2024-03-02', 86400, 0)",
            [synthetic_id := f"noid-{0:020}-1"],
        )
        rows_before = db.execute("from review_versions").fetchall()
        review_with_id = {"review_id": "r1", "app_id": "com.a.b", "reviewed_at": START, "stars": 5}
        apply_step(
            db, "new.csv", None, pd.DataFrame([review_with_id | {"text": "good", "thumbs_up": 3}])
        )
        db.execute("insert into labels values ('r1', 'fees', 'positive', 'good', now())")
        undo_import(db, "last")
        assert db.execute("from review_versions").fetchall() == rows_before
        assert db.execute("select review_id from labels").fetchall() == [(synthetic_id,)]


@pytest.fixture
def csv_file(tmp_path):
    (path := tmp_path / "mine.csv").write_text(
        "reviewId,at,score,content\nr1,03/04/2024,5,good\nr2,05/04/2024,1,slow\nr3,,1,lost\n"
    )
    return path


def test_imports_undo_reverts_wrong_app_and_date_order(workspace, softabsa, csv_file):
    correct_command = ("import", csv_file, "--app", "com.a.b", "--date-order", "day-first")
    softabsa("import", csv_file, "--app", "com.wrong", "--date-order", "month-first")
    with pytest.raises(SoftabsaError, match="imports undo"):
        softabsa(*correct_command)
    assert "mine.csv: 2 new, 0 updated for com.wrong" in softabsa("imports")
    assert "Reviews removed: 2" in softabsa("imports", "undo", "last")
    with connect_warehouse(workspace) as db:
        for table in ("review_versions", "apps", "quarantine", "coverage", "sightings"):
            assert db.table(table).fetchall() == []
    assert "2 new" in softabsa(*correct_command)
    assert "mine.csv: undone on" in softabsa("imports")
    for import_id, expected_message in (("1", "was undone"), ("9", "no import '9'")):
        with pytest.raises(SoftabsaError, match=expected_message):
            softabsa("imports", "undo", import_id)


def test_run_after_undo_publishes_same_tables_as_before_import(
    fitted_workspace, softabsa, tmp_path
):
    tables = (
        "reviews",
        "review_aspects",
        "apps",
        "app_ratings",
        "aspect_sentiment",
        "problem_counts",
    )
    rows_before = {
        table: query_published_tables(fitted_workspace, f"from {table} order by all")
        for table in tables
    }
    existing_reviews = rows_before["reviews"][
        ["review_id", "app_id", "reviewed_at", "stars", "text"]
    ].head(30)
    pd.concat(
        [
            existing_reviews[:10].assign(replied_at=existing_reviews["reviewed_at"], version="9.9"),
            existing_reviews[10:20].assign(
                text="Edited", reviewed_at=existing_reviews["reviewed_at"] + timedelta(hours=1)
            ),
            existing_reviews[20:].assign(review_id=None, app_id="com.wrong"),
            existing_reviews[20:].assign(review_id=None, reviewed_at=START),
        ]
    ).to_csv(tmp_path / "wrong.csv")
    assert "20 new, 10 updated, 10 already known" in softabsa("import", tmp_path / "wrong.csv")
    softabsa("imports", "undo", "last")
    softabsa("run", "--no-scrape")
    for table, rows in rows_before.items():
        pd.testing.assert_frame_equal(
            query_published_tables(fitted_workspace, f"from {table} order by all"), rows
        )


def test_remove_app_deletes_only_its_reviews(workspace, softabsa, csv_file):
    for app in ("com.wrong", "com.a.b"):
        softabsa(
            "import", csv_file, "--app", app, "--date-order", "day-first", "--map", "review_id="
        )
    with pytest.raises(SoftabsaError, match=r"no app 'com\.typo'.*com\.wrong"):
        softabsa("remove-app", "com.typo")
    assert "Reviews removed: 2" in softabsa("remove-app", "com.wrong", "--yes")
    with connect_warehouse(workspace) as db:
        for table in ("review_versions", "apps", "quarantine", "coverage"):
            assert db.execute(f"select distinct app_id from {table}").fetchall() == [("com.a.b",)]
