from datetime import datetime

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from softabsa.app.ingestion.cleaning import clean_reviews
from softabsa.app.ingestion.merging import (
    ValidatedBatch,
    ingest_reviews,
    store_batch,
    validate_reviews,
)
from softabsa.app.storage.warehouse import connect_warehouse, open_transaction
from softabsa.exceptions import SoftabsaError

NOON = datetime(2024, 3, 1, 12, 0, 7)  # the default review time, with second precision
DAY = datetime(2024, 3, 1)  # `NOON` truncated to day precision
LATER = datetime(2024, 3, 9, 8, 30, 1)  # the time of an edit or a reply


def make_review(review_id="r1", **fields):
    defaults = {"app_id": "com.a.b", "reviewed_at": NOON, "stars": 5, "text": "good"}
    null_fields = dict.fromkeys(["app_version", "thumbs_up", "replied_at"])
    return {"review_id": review_id} | defaults | null_fields | fields


def ingest_scraped(workspace, *reviews):
    return ingest_reviews(workspace, pd.DataFrame(reviews, dtype=object), "play")


def ingest_exported(workspace, *reviews):
    with connect_warehouse(workspace) as db:
        batch = validate_reviews(pd.DataFrame(reviews), is_export=True)
        with open_transaction(db):
            return store_batch(db, batch, "a.csv", import_id=1)


def query_warehouse(workspace, query):
    with connect_warehouse(workspace) as db:
        return db.execute(query).fetchall()


def query_latest_versions(workspace, columns):
    return query_warehouse(
        workspace, f"select {columns} from latest_versions(current_date) order by all"
    )


def test_ingest_reviews_rescrape_only_updates_votes_and_replies(workspace):
    assert ingest_scraped(workspace, make_review(thumbs_up=4), make_review(thumbs_up=4)).n_new == 1
    report = ingest_scraped(workspace, make_review(thumbs_up=3, replied_at=LATER))
    ingest_exported(workspace, make_review(thumbs_up=9))
    assert (report.n_new, report.n_updated, report.n_already_stored) == (0, 0, 1)
    assert query_warehouse(workspace, "select thumbs_up, replied_at from review_versions") == [
        (3, LATER)
    ]


@pytest.mark.parametrize("is_scraped_first", [True, False])
@pytest.mark.parametrize("exported_id", ["r1", None])
def test_store_batch_masks_author_in_one_review_from_sources_with_and_without_authors(
    workspace, is_scraped_first, exported_id
):
    steps = [
        lambda: ingest_scraped(workspace, make_review(text="Zorblat ok", author="Zorblat Q")),
        lambda: ingest_exported(workspace, make_review(exported_id, text="Zorblat ok")),
    ]
    for step in 2 * (steps if is_scraped_first else steps[::-1]):
        step()
    assert query_warehouse(workspace, "select review_id, text from review_versions") == [
        ("r1", "[name] ok")
    ]
    assert query_warehouse(workspace, "from sightings where text is not null") == []


@pytest.mark.parametrize("edited_at", [NOON, LATER])
def test_store_batch_older_export_does_not_revert_edit(workspace, edited_at):
    ingest_scraped(workspace, make_review())
    assert (
        ingest_scraped(workspace, make_review(reviewed_at=edited_at, text="bad now")).n_updated == 1
    )
    ingest_exported(workspace, make_review(text="first draft"))
    assert query_latest_versions(workspace, "text") == [("bad now",)]
    assert query_warehouse(workspace, "select count(*) from review_versions") == [(3,)]


def test_store_batch_counts_older_version_as_already_stored(workspace):
    ingest_exported(workspace, make_review(reviewed_at=LATER, text="bad now"))
    assert ingest_exported(workspace, make_review()).n_already_stored == 1
    assert query_latest_versions(workspace, "text") == [("bad now",)]


def test_ingest_reviews_quarantines_each_invalid_row_once(workspace):
    batch = [make_review(f"r{index}") for index in range(400)] + [make_review("bad", stars=9)] * 300
    for _ in range(2):
        assert ingest_scraped(workspace, *batch).quarantine_reasons == {
            "the rating is not 1, 2, 3, 4 or 5": 300
        }
    assert query_warehouse(workspace, "select count(*) from quarantine") == [(300,)]


@pytest.mark.parametrize(
    ("invalid_fields", "reason"),
    [
        ({"review_id": None}, "no review id"),
        ({"reviewed_at": datetime(1970, 1, 1)}, "before Play opened"),
        ({"reviewed_at": datetime(2200, 1, 1)}, "in the future"),
        ({"stars": 4.5}, "not 1, 2, 3, 4 or 5"),
        ({"stars": [5]}, "rating is missing"),
        ({"text": "a" * 20_001}, "too long"),
    ],
)
def test_ingest_reviews_reports_quarantine_reason(workspace, invalid_fields, reason):
    [actual_reason] = ingest_scraped(
        workspace, make_review("fine"), make_review(**invalid_fields)
    ).quarantine_reasons
    assert reason in actual_reason


def test_ingest_reviews_rejects_misaligned_fields_and_stores_no_name(workspace):
    name = "Akosua Quarshie"
    misaligned = make_review(name, stars=name, text=name, reviewed_at=name, app_version=name)
    with pytest.raises(SoftabsaError, match="2 of 3 rows are invalid"):
        ingest_scraped(workspace, misaligned, misaligned, make_review(text=name))
    assert query_latest_versions(workspace, "text") == []
    quarantined_rows = query_warehouse(workspace, "from quarantine")
    assert len(quarantined_rows) == 2
    assert "Akosua" not in str(quarantined_rows)


def test_ingest_reviews_rejects_batch_without_texts(workspace):
    with pytest.raises(SoftabsaError, match="text is missing"):
        ingest_scraped(workspace, *(make_review(f"r{index}", text=None) for index in range(8)))
    assert ingest_scraped(workspace, make_review(text=None)).n_new == 1


def test_ingest_reviews_normalises_and_masks_texts(workspace):
    ingest_scraped(workspace, make_review(text=" Cafe\u0301 \r\ncall 0244123456\0 \ud83d"))
    assert query_latest_versions(workspace, "text") == [("Café\ncall [phone] \ufffd",)]


def test_store_batch_matches_rows_without_ids_as_multiset(workspace):
    row_without_id = make_review(None, reviewed_at=DAY)
    assert [
        ingest_exported(workspace, *[row_without_id] * count).n_new for count in (2, 2, 1, 3)
    ] == [2, 0, 0, 1]
    assert len(query_latest_versions(workspace, "review_id")) == 3


@pytest.mark.parametrize("truncated_time", [NOON, NOON.replace(second=0), DAY])
@pytest.mark.parametrize("exported_id", [None, "gp:old", "r1"])  # "gp:" is a legacy Play id
@pytest.mark.parametrize("steps", ["export scrape export", "scrape export"])
def test_store_batch_merges_imported_and_scraped_review(
    workspace, truncated_time, exported_id, steps
):
    for step in steps.split():
        if step == "scrape":
            ingest_scraped(workspace, make_review())
        else:
            ingest_exported(workspace, make_review(exported_id, reviewed_at=truncated_time))
    assert query_warehouse(workspace, "select review_id, reviewed_at from review_versions") == [
        ("r1", NOON)
    ]


def test_store_batch_matches_scraped_review_to_one_imported_row(workspace):
    ingest_scraped(workspace, make_review())
    assert ingest_exported(workspace, *[make_review(None, reviewed_at=DAY)] * 2).n_new == 1
    assert ingest_scraped(workspace, make_review(), make_review("r2")).n_new == 0
    assert ingest_scraped(workspace, make_review("r3")).n_new == 1
    assert query_latest_versions(workspace, "review_id") == [("r1",), ("r2",), ("r3",)]


@pytest.mark.parametrize(
    ("text", "exported_at", "expected_ids"),
    [
        ("good", NOON, ["apple-3"]),
        ("The transfer screen freezes every single time", DAY, ["apple-3"]),
        ("good", DAY, ["apple-1", "apple-2", "apple-3"]),
    ],
)
def test_store_batch_merges_ids_of_same_rank_only_if_time_or_text_is_unique(
    workspace, text, exported_at, expected_ids
):
    fields = {"store": "apple", "text": text}
    for _ in range(2):
        for vendor_id in ("1", "2"):
            ingest_exported(workspace, make_review(vendor_id, reviewed_at=exported_at, **fields))
        ingest_scraped(workspace, make_review("3", **fields))
    rows = query_warehouse(workspace, "select review_id from review_versions order by 1")
    assert [review_id for (review_id,) in rows] == expected_ids


def test_store_batch_keeps_reviews_from_different_app_stores_distinct(workspace):
    ingest_scraped(
        workspace, make_review("1234567890"), make_review("1234567890", store="apple", country="GH")
    )
    ingest_exported(
        workspace, make_review(None, store="apple"), make_review(None, store="apple", stars=4)
    )
    assert ingest_exported(workspace, make_review(None, store="play", stars=4)).n_new == 1
    # `id_rank` is 0 for the synthetic id of a row that had none.
    assert query_latest_versions(
        workspace, "store, stars, country, if(id_rank(review_id) > 0, review_id, '')"
    ) == [
        ("apple", 4, None, ""),
        ("apple", 5, "gh", "apple-1234567890"),
        ("play", 4, None, ""),
        ("play", 5, None, "1234567890"),
    ]


def test_ingest_reviews_keeps_stored_reply_if_source_omits_replies(workspace):
    ingest_exported(workspace, make_review("00000-a1", store="apple", replied_at=LATER))
    feed = pd.DataFrame([make_review("77", store="apple")])
    ingest_reviews(workspace, feed, "apple", has_replies=False)
    assert query_latest_versions(workspace, "review_id, replied_at") == [("apple-77", LATER)]


def test_store_batch_rejects_app_conflict_and_scrape_corrects_app(workspace):
    ingest_exported(workspace, make_review(app_id="guess"))
    with pytest.raises(SoftabsaError, match=r"apps com\.a\.b and guess"):
        ingest_exported(workspace, make_review())
    ingest_scraped(workspace, make_review())
    assert query_latest_versions(workspace, "app_id") == [("com.a.b",)]


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_store_batch_converges_for_overlapping_exports_in_any_order(workspace, data):
    time_and_text = st.tuples(
        st.sampled_from([NOON, NOON.replace(second=9), LATER]), st.sampled_from("ab")
    )
    expected_reviews = data.draw(st.lists(time_and_text, min_size=1, max_size=6))
    complete_export = pd.DataFrame(
        make_review(f"r{index}", reviewed_at=reviewed_at, text=text)
        for index, (reviewed_at, text) in enumerate(expected_reviews)
    )
    exports = [
        complete_export.assign(
            review_id=None, reviewed_at=complete_export["reviewed_at"].dt.floor(unit)
        ).sample(data.draw(st.integers(1, len(complete_export))), random_state=0)
        for unit in ("D", "min")
    ]
    with connect_warehouse(workspace) as db:
        db.execute("delete from review_versions")
        for frame in data.draw(st.permutations([complete_export, *exports])):
            valid_rows = clean_reviews(frame)
            store_batch(
                db,
                ValidatedBatch(valid_rows, valid_rows[:0].assign(reason="")),
                "a.csv",
                import_id=1,
            )
    assert query_warehouse(
        workspace, "select review_id, reviewed_at, text from review_versions order by 1"
    ) == [(f"r{index}", *fields) for index, fields in enumerate(expected_reviews)]
