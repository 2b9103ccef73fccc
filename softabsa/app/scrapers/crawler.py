"""Pagination through a review list, checkpoints between runs, and detection of deleted reviews.

Checkpoints are stored in the warehouse's `bookmarks` table. The `listings` table has one row per
review that Play has listed, and counts the consecutive scans in which the review was missing.

An incremental crawl fetches the reviews since the checkpoint. A backfill fetches a list's older
reviews in batches, until it has reached the end once. A scan fetches the whole list again.
"""

from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import cached_property

import pandas as pd

from softabsa.app.scrapers.source import (
    ReviewList,
    ReviewPage,
    ReviewRow,
    SourceError,
    ThrottledError,
)
from softabsa.app.storage.warehouse import Connection
from softabsa.app.workspace import get_utc_now

MAX_REPEATED_PAGES = 3  # consecutive pages without a new review, after which a crawl fails
MAX_REVIEWS_PER_CRAWL = 2_000_000
CRAWL_COLUMNS = ["review_id", "reviewed_at", "stars", "text"]
ONE_DAY = timedelta(days=1)
# An incremental crawl goes back this far before the checkpoint, because reviews are listed late.
CHECKPOINT_OVERLAP = timedelta(days=7)
BACKFILL_BATCH_SIZE = 20_000  # the maximum number of reviews refetched after an interruption
# Authors and Google delete a few reviews a week. A scan in which the missing reviews exceed both
# limits is treated as an incomplete response from the app store.
MAX_MISSING_REVIEWS = 5
MAX_MISSING_FRACTION = 0.2

_CHECKPOINT_KEY_CONDITION = "app_id = $app_id and source = $source and list_name = $list_name"
# Selects the `listings` rows in the crawl's time range that the crawl did not return. The temporary
# table `crawled_reviews` has one row per review that it did return.
_MISSING_REVIEW_CONDITION = """
    app_id = $app_id and language = $language and reviewed_at >= $pagination_cutoff
    and review_id not in (select review_id from crawled_reviews)
"""


@dataclass
class Crawl:
    """The limits and the results of one pass over a review list, newest review first."""

    review_list: ReviewList
    pagination_cutoff: datetime = datetime.min
    """Pagination stops at the first page that ends before this time. That page is kept whole."""
    since: datetime = datetime.min
    """The setting `play.since`. Earlier reviews are excluded from `frame`, and so not stored."""
    token: str | None = None
    """The token of the next page to fetch. Initially, None means the first page."""
    resumed_at: datetime | None = None
    """The oldest review time of the earlier crawl whose token this crawl resumes from, if any."""
    batch_size: int | None = None
    """Stop after this many reviews, so that they are stored before more are fetched."""
    may_token_be_expired: bool = False
    """Whether `token` is from an earlier run. Play answers an expired one as the list's end."""

    rows: list[ReviewRow] = field(default_factory=list)
    is_complete: bool = False  # reached `pagination_cutoff` or the list's end, without a gap
    is_truncated: bool = False  # the source served no more pages, but older reviews may exist
    is_throttled: bool = False  # `error` came from a ThrottledError
    error: str | None = None
    _has_reached_cutoff: bool = False
    _n_rows_before_gap: int | None = None

    def fetch_pages(self) -> None:
        """Fetch pages into `rows`. A SourceError sets `error`, and earlier pages are retained."""
        try:
            self._fetch_pages()
        except SourceError as error:
            self.error, self.is_throttled = str(error), isinstance(error, ThrottledError)

    def _fetch_pages(self) -> None:
        app_store, seen_keys, n_repeated_pages = (
            self.review_list.client.store_name,
            set[object](),
            0,
        )
        # An empty page proves the list's end only if the last page with rows was short.
        last_page_size, is_last_page_full = 0, self.token is not None
        while self.batch_size is None or len(self.rows) < self.batch_size:
            page = self.review_list.fetch_page(self.token)
            if self.may_token_be_expired and self.resumed_at and not (self.rows or page.rows):
                self.token = self.resumed_at = None  # restart from the first page
                is_last_page_full = False
                continue
            if page.follows_gap and not self.has_gap:
                self._n_rows_before_gap = len(self.rows)
            n_repeated_pages = (
                0 if self._add_new_rows(page.rows, seen_keys) else n_repeated_pages + 1
            )
            if len(page.rows) > 1 and not any(
                row["reviewed_at"] or row["stars"] for row in page.rows
            ):
                raise SourceError(
                    f"no review on a page could be parsed: {app_store} may have changed its layout"
                )
            if n_repeated_pages == MAX_REPEATED_PAGES:
                raise SourceError(
                    f"{app_store} returned {MAX_REPEATED_PAGES} consecutive pages "
                    "without a new review"
                )
            if page.rows:  # two pages of equal size indicate that the server limits the size
                is_last_page_full = page.is_full or len(page.rows) == last_page_size
                last_page_size = len(page.rows)
            self.token = page.next_token
            self._has_reached_cutoff = self._is_past_cutoff(page)
            if self.token is None or self._has_reached_cutoff:
                may_continue = page.is_truncated or (is_last_page_full and not page.rows)
                self.is_complete = not self.has_gap
                self.is_truncated = may_continue and not self._has_reached_cutoff
                return
            if len(self.rows) >= MAX_REVIEWS_PER_CRAWL:
                raise SourceError(
                    f"the list has over {MAX_REVIEWS_PER_CRAWL:,} reviews; set `since` under [play]"
                )

    def _add_new_rows(self, rows: list[ReviewRow], seen_keys: set[object]) -> bool:
        """Append the `rows` whose (id, time) is not in `seen_keys`; return whether any was new.

        A row that lacks an id or a time is always appended, so that ingestion validates it.
        """
        n_seen_before = len(seen_keys)
        for row in rows:
            key = (row["review_id"], row["reviewed_at"])
            if key not in seen_keys or None in key:
                seen_keys.add(key)
                self.rows.append(row)
        return len(seen_keys) > n_seen_before

    def _is_past_cutoff(self, page: ReviewPage) -> bool:
        """Return whether the last two dated rows (one could be misdated) precede the cutoff."""
        times = _parse_review_times(page.rows).dropna()
        return len(times) > 0 and bool(times[-2:].max().to_pydatetime() < self.pagination_cutoff)

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The fetched reviews that are not older than `since`, for ingestion."""
        frame = pd.DataFrame(self.rows, columns=None if self.rows else CRAWL_COLUMNS, dtype=object)
        frame = frame.assign(
            reviewed_at=_parse_review_times(self.rows), app_id=self.review_list.app.id
        )
        return frame[~(frame["reviewed_at"] < self.since)]

    @property
    def has_gap(self) -> bool:
        """Whether a page was skipped, because it was empty on every retry."""
        return self._n_rows_before_gap is not None

    @property
    def oldest_covered_at(self) -> datetime | None:
        """The time of the oldest fetched review, ignoring those after a skipped page."""
        times = _parse_review_times(self.rows[: self._n_rows_before_gap]).dropna()
        return times.iloc[-1].to_pydatetime() if len(times) else None

    def get_covered_date_range(self, local_date: date) -> tuple[date, date] | None:
        """Return the first and last day for which every review was fetched, or None.

        `local_date` is from the system clock, which may be wrong, so the range ends on the earlier
        of that and the server's date.
        """
        today = self.review_list.client.server_date or local_date
        last_day = self.resumed_at.date() if self.resumed_at else min(today, local_date)
        if not self.is_complete or self.is_truncated:
            first_day = (
                self.oldest_covered_at.date() + ONE_DAY if self.oldest_covered_at else date.max
            )
        elif self.review_list.max_review_age:
            first_day = today - self.review_list.max_review_age + ONE_DAY
        elif self._has_reached_cutoff:
            first_day = self.pagination_cutoff.date()
        else:  # the list has ended, and coverage starts on the day of its oldest review
            first_day = self.oldest_covered_at.date() if self.oldest_covered_at else last_day
        first_day = max(first_day, self.since.date())
        return (first_day, last_day) if first_day <= last_day else None


def _parse_review_times(rows: list[ReviewRow]) -> pd.Series:
    """Return `reviewed_at` as naive UTC, from datetimes or ISO 8601 strings with any offset."""
    raw_times = pd.Series([row["reviewed_at"] for row in rows], dtype=object)
    times = pd.to_datetime(raw_times, utc=True, format="ISO8601", errors="coerce")
    return times.dt.tz_localize(None).astype("datetime64[us]")


@dataclass(frozen=True)
class CrawlCheckpoint:
    """The stored progress of the crawls of one review list."""

    newest_review_at: datetime  # an incremental crawl stops CHECKPOINT_OVERLAP before this
    backfilled_to: datetime | None
    """The oldest review time that an incomplete backfill has reached; otherwise None."""
    backfill_token: str | None  # the token of the backfill's next page; None means the first page


def load_checkpoint(db: Connection, review_list: ReviewList) -> CrawlCheckpoint | None:
    """Return the checkpoint of `review_list`, or None if it has none."""
    rows = db.execute(
        "select newest_review_at, backfilled_to, backfill_token from bookmarks"
        f" where {_CHECKPOINT_KEY_CONDITION}",
        _get_checkpoint_key(review_list),
    ).fetchall()
    return CrawlCheckpoint(*rows[0]) if rows else None


def plan_incremental_crawl(db: Connection, review_list: ReviewList, since: datetime) -> Crawl:
    """Return a crawl of the reviews since the checkpoint, or the initial crawl if there is none."""
    if checkpoint := load_checkpoint(db, review_list):
        pagination_cutoff = max(checkpoint.newest_review_at - CHECKPOINT_OVERLAP, since)
        return Crawl(review_list, pagination_cutoff, since)
    batch_size = BACKFILL_BATCH_SIZE if review_list.is_exhaustive else None
    return Crawl(review_list, pagination_cutoff=since, since=since, batch_size=batch_size)


def plan_backfill(db: Connection, previous_crawl: Crawl) -> Crawl | None:
    """Return the crawl that continues an incomplete backfill after `previous_crawl`, or None."""
    review_list, since = previous_crawl.review_list, previous_crawl.since
    checkpoint = load_checkpoint(db, review_list)
    if checkpoint is None or checkpoint.backfilled_to is None:
        return None
    token = checkpoint.backfill_token
    resumed_at = checkpoint.backfilled_to if token else None
    is_old_token = previous_crawl.batch_size is None  # this run has fetched no batch yet
    return Crawl(review_list, since, since, token, resumed_at, BACKFILL_BATCH_SIZE, is_old_token)


def update_checkpoint(db: Connection, crawl: Crawl) -> None:
    """Advance the checkpoint of the crawled list. Call only after the reviews are stored."""
    if crawl.review_list.max_review_age:  # every run fetches all of a list of only recent reviews
        return
    key, newest_review_at = _get_checkpoint_key(crawl.review_list), crawl.frame["reviewed_at"].max()
    is_backfill = crawl.batch_size is not None
    if crawl.oldest_covered_at and crawl.resumed_at is None and (crawl.is_complete or is_backfill):
        newest_review_at = min(max(crawl.oldest_covered_at, newest_review_at), get_utc_now())
        db.execute(
            "insert into bookmarks (app_id, source, list_name, newest_review_at)"
            " values ($app_id, $source, $list_name, $newest_review_at)"
            " on conflict do update set newest_review_at = excluded.newest_review_at",
            key | {"newest_review_at": newest_review_at},
        )
    if crawl.is_complete and crawl.pagination_cutoff == crawl.since:  # nothing left to backfill
        _set_backfill_progress(db, key, backfilled_to=None, token=None)
    elif is_backfill and crawl.oldest_covered_at:
        _set_backfill_progress(db, key, crawl.oldest_covered_at, crawl.token)
    elif crawl.resumed_at and not crawl.is_throttled:
        _set_backfill_progress(db, key, crawl.resumed_at, token=None)  # the token may have expired


def _set_backfill_progress(
    db: Connection, key: dict[str, str], backfilled_to: datetime | None, token: str | None
) -> None:
    db.execute(
        "update bookmarks set backfilled_to = $backfilled_to, backfill_token = $token"
        f" where {_CHECKPOINT_KEY_CONDITION}",
        key | {"backfilled_to": backfilled_to, "token": token},
    )


def _get_checkpoint_key(review_list: ReviewList) -> dict[str, str]:
    return {
        "app_id": review_list.app.id,
        "source": review_list.source,
        "list_name": review_list.name,
    }


@dataclass(frozen=True)
class MissingReviewCounts:
    """Counts of the reviews that are recorded in `listings`, but that a crawl did not return."""

    n_expected: int
    """The reviews in the crawl's time range that no scan has missed since they were last listed."""
    n_missing: int
    n_older_than_crawl: int
    """The missing reviews that are older than every review in the crawl."""

    @property
    def is_truncated(self) -> bool:
        """Whether so many of the oldest reviews are missing that the list probably ended early."""
        return self.n_older_than_crawl > MAX_MISSING_REVIEWS

    @property
    def is_mass_deletion(self) -> bool:
        """Whether more reviews are missing than ordinary deletions explain."""
        return self.n_missing > max(MAX_MISSING_REVIEWS, MAX_MISSING_FRACTION * self.n_expected)


def load_deleted_review_ids(db: Connection, app_id: str) -> set[str]:
    """Return the ids of the app's reviews that were missing from two consecutive scans."""
    rows = db.execute("select review_id from deleted_reviews where app_id = ?", [app_id]).fetchall()
    return {review_id for (review_id,) in rows}


def reconcile_listings(
    db: Connection, crawl: Crawl, is_scan: bool, accept_missing: bool = False
) -> bool:
    """Update `listings` from `crawl`, whose reviews must already be stored.

    A review is expected if it is in the crawl's time range and no scan has missed it since it was
    last listed.

    Only a scan (`is_scan`) counts a review as missing. Returns False if a complete crawl did not
    reach the oldest expected review, so that the checkpoint must not advance. Raises SourceError
    if too many expected reviews are missing, unless `accept_missing` is set.
    """
    reconciler = _ListingReconciler(db, crawl)
    counts = reconciler.count_missing_reviews()
    reconciler.mark_listed_reviews()
    if not crawl.is_complete or crawl.resumed_at:
        return True
    is_empty = counts.n_missing > 0 and not crawl.rows
    is_implausible = is_empty or counts.is_truncated or (is_scan and counts.is_mass_deletion)
    if is_implausible and not accept_missing:
        raise SourceError(
            f"{counts.n_missing:,} of {counts.n_expected:,} reviews that Play listed before are "
            "missing; if they were really deleted, run `softabsa scan --accept-missing`"
        )
    if is_scan:
        reconciler.mark_missing_reviews()
    return counts.n_older_than_crawl == 0


class _ListingReconciler:
    """Compares the reviews of a crawl with those that earlier crawls recorded in `listings`."""

    def __init__(self, db: Connection, crawl: Crawl) -> None:
        self._db = db
        self._list_key = {"app_id": crawl.review_list.app.id, "language": crawl.review_list.name}
        self._range_parameters = {**self._list_key, "pagination_cutoff": crawl.pagination_cutoff}
        db.register("fetched_reviews", crawl.frame[["review_id", "reviewed_at"]])
        # Select only stored ids: the id field of a quarantined row could contain a reviewer's name.
        db.execute(
            """
            create or replace temp table crawled_reviews as
            select review_id::varchar as review_id, max(reviewed_at) as reviewed_at
            from fetched_reviews
            where review_id::varchar in (select review_id from review_versions)
            group by all
            """
        )
        db.unregister("fetched_reviews")

    def count_missing_reviews(self) -> MissingReviewCounts:
        """Count the expected and the missing reviews since the crawl's `pagination_cutoff`."""
        counts = self._db.execute(
            f"""
            select
                count(*),
                count(*) filter ({_MISSING_REVIEW_CONDITION}),
                count(*) filter (
                    {_MISSING_REVIEW_CONDITION}
                    and reviewed_at < (select min(reviewed_at) from crawled_reviews)
                )
            from listings
            where app_id = $app_id and language = $language and reviewed_at >= $pagination_cutoff
                and n_scans_missed = 0
            """,
            self._range_parameters,
        )
        return MissingReviewCounts(*counts.fetchall()[0])

    def mark_listed_reviews(self) -> None:
        """Upsert the crawled reviews into `listings`, and reset their `n_scans_missed`."""
        self._db.execute(
            """
            merge into listings using crawled_reviews
                on listings.review_id = crawled_reviews.review_id
            when matched then update set
                language = $language,
                reviewed_at = coalesce(crawled_reviews.reviewed_at, listings.reviewed_at),
                n_scans_missed = 0
            when not matched and crawled_reviews.reviewed_at is not null then
                insert values (
                    crawled_reviews.review_id, $app_id, $language, crawled_reviews.reviewed_at, 0
                )
            """,
            self._list_key,
        )

    def mark_missing_reviews(self) -> None:
        """Increment `n_scans_missed` for each review that the crawl lacks."""
        self._db.execute(
            "update listings set n_scans_missed = n_scans_missed + 1"
            f" where {_MISSING_REVIEW_CONDITION}",
            self._range_parameters,
        )
