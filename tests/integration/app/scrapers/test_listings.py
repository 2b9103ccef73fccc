from datetime import datetime

import pytest

from softabsa.app.config import App
from softabsa.app.ingestion.cleaning import clean_reviews
from softabsa.app.ingestion.merging import ValidatedBatch, store_batch
from softabsa.app.scrapers.crawler import (
    Crawl,
    load_deleted_review_ids,
    reconcile_listings,
    update_checkpoint,
)
from softabsa.app.scrapers.google_play import PlayWebList
from softabsa.app.scrapers.source import SourceError
from softabsa.app.storage.warehouse import connect_warehouse

APP_ID = "com.example.one"
ALL_INDICES = range(50)


@pytest.fixture
def db(workspace, make_reviews):
    """A warehouse with 60 stored reviews, of which a scan has listed the first 50."""
    reviews = make_reviews(60)
    with connect_warehouse(workspace) as db:
        store_batch(
            db, ValidatedBatch(clean_reviews(reviews), reviews[:0].assign(reason="")), "play"
        )
        reconcile_crawl(db, ALL_INDICES)
        yield db


def reconcile_crawl(
    db, indices, is_scan=True, is_complete=True, language="en", newest_offset_days=0
):
    """Reconcile a crawl of the reviews at `indices`, and return the deleted reviews' indices.

    Each review is a day older than the previous one. Review 0 is moved `newest_offset_days` later.
    """
    crawl = Crawl(
        PlayWebList(App(id=APP_ID, name="One"), client=None, name=language), is_complete=is_complete
    )
    for index in indices:
        reviewed_at = datetime.fromordinal(
            739_000 - index + (newest_offset_days if index == 0 else 0)  # in April 2024
        )
        crawl.rows.append({"review_id": f"{APP_ID}-r{index}", "reviewed_at": reviewed_at})
    if reconcile_listings(db, crawl, is_scan):
        update_checkpoint(db, crawl)
    return {
        int(review_id.removeprefix(f"{APP_ID}-r"))
        for review_id in load_deleted_review_ids(db, APP_ID)
    }


def exclude_indices(*indices):
    return [index for index in ALL_INDICES if index not in indices]


def test_reconcile_deletes_after_two_scans_and_restores_when_listed_again(db):
    assert reconcile_crawl(db, exclude_indices(7)) == set()
    assert reconcile_crawl(db, exclude_indices(7, 8)) == {7}
    assert reconcile_crawl(db, [7], is_scan=False, is_complete=False) == set()


def test_reconcile_deletes_only_after_consecutive_scans(db):
    for indices in (exclude_indices(7), ALL_INDICES, exclude_indices(7)):
        assert reconcile_crawl(db, indices) == set()


@pytest.mark.parametrize("crawl_options", [{"is_scan": False}, {"is_complete": False}])
def test_reconcile_deletes_nothing_for_incremental_or_incomplete_crawls(db, crawl_options):
    for _ in range(3):
        assert reconcile_crawl(db, exclude_indices(7), **crawl_options) == set()


def test_reconcile_deletes_nothing_for_scan_of_another_language(db):
    for _ in range(2):
        assert reconcile_crawl(db, [], language="fr") == set()


@pytest.mark.parametrize(
    "indices", [[], ALL_INDICES[::2], ALL_INDICES[:44]], ids=["empty", "half", "truncated"]
)
def test_reconcile_rejects_implausible_list_in_scan(db, indices):
    for _ in range(2):
        with pytest.raises(SourceError, match="missing"):
            reconcile_crawl(db, indices)
    assert load_deleted_review_ids(db, APP_ID) == set()


@pytest.mark.parametrize("indices", [[], ALL_INDICES[:10]], ids=["empty", "truncated"])
def test_reconcile_rejects_implausible_list_in_incremental_crawl(db, indices):
    with pytest.raises(SourceError, match="missing"):
        reconcile_crawl(db, indices, is_scan=False)


def test_checkpoint_advances_only_if_crawl_reaches_oldest_expected_review(db):
    def get_checkpoint_time():
        return db.execute("select newest_review_at from bookmarks").fetchall()[0][0]

    initial_time = get_checkpoint_time()
    reconcile_crawl(db, ALL_INDICES, is_scan=False, is_complete=False, newest_offset_days=30)
    reconcile_crawl(db, ALL_INDICES[:48], is_scan=False, newest_offset_days=30)
    assert get_checkpoint_time() == initial_time
    reconcile_crawl(db, ALL_INDICES, is_scan=False, newest_offset_days=30)
    assert (get_checkpoint_time() - initial_time).days == 30
