"""The scrape job: fetches and ingests every configured app's reviews, incrementally or in full."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, time, timedelta
from functools import partial

import pandas as pd

from softabsa.app.config import Settings
from softabsa.app.ingestion.merging import IngestionReport, ingest_reviews
from softabsa.app.scrapers.crawler import (
    Crawl,
    load_deleted_review_ids,
    plan_backfill,
    plan_incremental_crawl,
    reconcile_listings,
    update_checkpoint,
)
from softabsa.app.scrapers.registry import open_review_lists
from softabsa.app.scrapers.source import ReviewList, SourceError
from softabsa.app.storage.runs import CLOCK_TOLERANCE, register_apps
from softabsa.app.storage.warehouse import (
    Connection,
    append_rows,
    connect_warehouse,
    open_transaction,
)
from softabsa.app.workspace import Workspace, get_utc_now
from softabsa.exceptions import SoftabsaError
from softabsa.utils.arrays import ProgressCallback

# Most responses of Apple's feed are empty, at times for a whole day, and it lists 500 reviews, so
# later runs fill the gaps. Empty pages fail a scrape only after this long without a covered day.
EMPTY_FEED_TOLERANCE = timedelta(days=28)


@dataclass
class AppScrapeResult:
    """The counts and errors from scraping all review lists of one app."""

    app_id: str
    app_name: str
    n_fetched: int = 0
    n_new: int = 0
    n_updated: int = 0
    n_quarantined: int = 0  # rows that failed validation
    n_deleted: int = 0
    n_restored: int = 0  # reviews that were marked as deleted, and are listed again
    n_successful_crawls: int = 0
    quarantine_reasons: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)  # such as a list without reviews
    errors: list[str] = field(default_factory=list)

    @property
    def error(self) -> str | None:
        """The distinct errors, joined. Reviews fetched before an error are stored and counted."""
        return "; ".join(dict.fromkeys(self.errors)) or None

    def add_ingestion_report(self, report: IngestionReport) -> None:
        """Add the counts of `report` to the totals."""
        self.n_new += report.n_new
        self.n_updated += report.n_updated
        self.n_quarantined += report.n_quarantined
        self.quarantine_reasons.update(report.quarantine_reasons)

    def add_crawl(self, crawl: Crawl) -> None:
        """Add the row count and any error of `crawl` to the totals."""
        review_list, client = crawl.review_list, crawl.review_list.client
        self.n_fetched += len(crawl.frame)
        if crawl.error:
            self.errors.append(crawl.error)
            return
        self.n_successful_crawls += 1
        if crawl.has_gap:
            self.notes.append(f"{client.store_name} returned empty pages, which later runs retry")
        elif not (crawl.rows or crawl.resumed_at or review_list.max_review_age):
            self.notes.append(f"{client.store_name} lists no reviews in {review_list.name}")
        if client.server_date and get_utc_now().date() - client.server_date > CLOCK_TOLERANCE:
            self.notes.append(f"the system clock is ahead of the store's, {client.server_date}")

    @property
    def summary(self) -> str:
        """The non-zero counts and any error, on one line."""
        counts = {
            "new": self.n_new,
            "edited": self.n_updated,
            "quarantined": self.n_quarantined,
            "deleted": self.n_deleted,
            "listed again": self.n_restored,
        }
        parts = [f"{count:,} {label}" for label, count in counts.items() if count]
        parts += dict.fromkeys(self.notes)
        if self.error:
            return f"failed: {self.error}" + (f" ({', '.join(parts)})" if parts else "")
        return ", ".join(parts) or "no new reviews"


def describe_scrape_failures(results: list[AppScrapeResult]) -> str:
    """Return one sentence per distinct error, with the names of the affected apps."""
    names_by_error = defaultdict(list)
    for result in results:
        if result.error:
            names_by_error[result.error.rstrip(".")].append(result.app_name)
    return " ".join(f"{', '.join(names)}: {error}." for error, names in names_by_error.items())


@dataclass(frozen=True)
class ScrapeJob:
    """One scrape of all apps. A scan fetches entire lists, so it can detect deleted reviews."""

    run_id: str
    workspace: Workspace
    settings: Settings
    is_scan: bool = False
    accept_missing: bool = False  # accept an implausible number of missing reviews as deletions
    started_at: datetime = field(default_factory=get_utc_now)

    @property
    def since(self) -> datetime:
        """The earliest review time to keep, from the setting `play.since`."""
        return datetime.combine(self.settings.play.since or datetime.min, time.min)


@dataclass(frozen=True)
class ScrapeSteps:
    """The steps of a scrape job, which the caller schedules. Each takes the app's name first."""

    submit_fetch: Callable[[str, Sequence[Crawl]], Callable[[], object]]
    """Starts `fetch_reviews` concurrently, and returns a function that waits for it."""
    store: Callable[[str, Callable[[], str | None]], object]
    """Calls a function that stores one crawl, and that returns its error message or None."""


def run_scrape_job(
    job: ScrapeJob, steps: ScrapeSteps, report_progress: ProgressCallback
) -> list[AppScrapeResult]:
    """Fetch and store every app's reviews. The caller must hold the workspace lock."""
    results = []
    with open_review_lists(job.settings) as lists_by_app:
        with connect_warehouse(job.workspace) as db:
            register_apps(db, list(lists_by_app), {app.id: app.name for app in lists_by_app})
            crawls = {
                app: [_plan_crawl(db, job, review_list) for review_list in review_lists]
                for app, review_lists in lists_by_app.items()
                if review_lists
            }
        # Fetch concurrently, so that timeouts overlap. Each client still enforces its rate limit.
        wait_for_fetch = {app: steps.submit_fetch(app.name, crawls[app]) for app in crawls}
        for app, wait in wait_for_fetch.items():
            wait()
            result = AppScrapeResult(app.id, app.name)
            results.append(_store_and_backfill_app(job, steps, result, crawls.pop(app)))
            report_progress(len(results) / len(wait_for_fetch))
    return results


def raise_if_all_failed(results: list[AppScrapeResult]) -> None:
    """Raise SoftabsaError if `results` is not empty and no crawl succeeded."""
    if results and not any(result.n_successful_crawls for result in results):
        raise SoftabsaError(
            f"Every app failed. {describe_scrape_failures(results)} Try again later; "
            "`softabsa run --no-scrape` uses only the stored reviews."
        )


def has_scanned_within(workspace: Workspace, interval: timedelta) -> bool:
    """Return whether a scan of any app completed within the last `interval`."""
    now = get_utc_now()
    with connect_warehouse(workspace) as db:
        scans = db.execute(  # 'deep' is the stored kind of a scan
            "from scrapes where kind = 'deep' and is_complete"
            " and finished_at > ? and finished_at <= ?",
            [now - interval, now],
        )
        return bool(scans.fetchall())


def fetch_reviews(crawls: Sequence[Crawl]) -> str | None:
    """Fetch the pages of each crawl in turn, and return the crawls' joined `error`s, or None."""
    for crawl in crawls:
        crawl.fetch_pages()
    return "; ".join(crawl.error for crawl in crawls if crawl.error) or None


def _plan_crawl(db: Connection, job: ScrapeJob, review_list: ReviewList) -> Crawl:
    if job.is_scan:
        return Crawl(review_list, pagination_cutoff=job.since, since=job.since)
    return plan_incremental_crawl(db, review_list, job.since)


def _store_and_backfill_app(
    job: ScrapeJob, steps: ScrapeSteps, result: AppScrapeResult, crawls: list[Crawl]
) -> AppScrapeResult:
    """Store the fetched `crawls`, fetch and store their backfills, and update `result`."""
    with connect_warehouse(job.workspace) as db:
        deleted_ids_before = load_deleted_review_ids(db, result.app_id)
    for crawl in crawls:
        # A day is covered only if every list of the source, such as each language, was fetched.
        has_failed_sibling = any(
            other.error and other.review_list.source == crawl.review_list.source
            for other in crawls
            if other is not crawl
        )
        steps.store(result.app_name, partial(_store_crawl, job, crawl, result, has_failed_sibling))
        while not (crawl.error or has_failed_sibling) and (backfill := _plan_backfill(job, crawl)):
            steps.submit_fetch(result.app_name, [crawl := backfill])()
            steps.store(result.app_name, partial(_store_crawl, job, crawl, result))
    with connect_warehouse(job.workspace) as db:
        deleted_ids = load_deleted_review_ids(db, result.app_id)
        result.n_deleted = len(deleted_ids - deleted_ids_before)
        result.n_restored = len(deleted_ids_before - deleted_ids)
        _record_scrape(db, job, result)
    return result


def _plan_backfill(job: ScrapeJob, previous_crawl: Crawl) -> Crawl | None:
    with connect_warehouse(job.workspace) as db:
        return plan_backfill(db, previous_crawl)


def _store_crawl(
    job: ScrapeJob, crawl: Crawl, result: AppScrapeResult, has_failed_sibling: bool = False
) -> str | None:
    """Store the fetched reviews, even of a failed crawl, and only then record its progress.

    With `has_failed_sibling` no progress is recorded, so the next run repeats the same range.
    Returns the error of this step, or None.
    """
    review_list, error_message = crawl.review_list, None
    try:
        server_date = review_list.client.server_date
        if server_date and server_date - get_utc_now().date() > CLOCK_TOLERANCE:
            # Validation would reject the newest reviews as dated in the future.
            raise SourceError(f"the system clock is behind: the store's date is {server_date}")
        if len(crawl.frame):
            source, has_replies = review_list.source, review_list.has_replies
            result.add_ingestion_report(
                ingest_reviews(job.workspace, crawl.frame, source, has_replies=has_replies)
            )
    except SoftabsaError as error:
        error_message = str(error)
    if not (error_message or has_failed_sibling):
        with connect_warehouse(job.workspace) as db, open_transaction(db):
            try:
                _record_progress(db, job, crawl)
            except SourceError as error:
                error_message = str(error)
    crawl.error = error_message or crawl.error
    result.add_crawl(crawl)
    return error_message


def _record_progress(db: Connection, job: ScrapeJob, crawl: Crawl) -> None:
    """Update `listings`, the checkpoint, and the table of covered days (`coverage`)."""
    review_list = crawl.review_list
    if review_list.is_exhaustive and not reconcile_listings(
        db, crawl, job.is_scan, job.accept_missing
    ):
        return  # the list may have ended early, so the next run repeats the same range
    update_checkpoint(db, crawl)
    if date_range := crawl.get_covered_date_range(job.started_at.date()):
        db.execute(
            "insert into coverage (app_id, store, source, has_replies, first_day, last_day)"
            " values (?, ?, ?, ?, ?, ?)",
            [
                review_list.app.id,
                review_list.store,
                review_list.source,
                review_list.has_replies,
                *date_range,
            ],
        )
    elif (crawl.has_gap or not crawl.rows) and not (
        review_list.is_exhaustive or crawl.error or job.is_scan
    ):
        _raise_if_empty_for_too_long(db, job, crawl)


def _raise_if_empty_for_too_long(db: Connection, job: ScrapeJob, crawl: Crawl) -> None:
    """Raise SourceError if the crawled list has covered no day within `EMPTY_FEED_TOLERANCE`.

    For a list that has never covered a day, the interval starts at the app's first scrape, unless
    the crawl has no gap: then the app may have no reviews.
    """
    review_list = crawl.review_list
    [(empty_since,)] = db.execute(
        """
        select coalesce(
            max(last_day), (select min(started_at)::date from scrapes where app_id = $1 and $3)
        ) from coverage where app_id = $1 and source = $2 and import_id is null
        """,
        [review_list.app.id, review_list.source, crawl.has_gap],
    ).fetchall()
    if empty_since and job.started_at.date() - empty_since > EMPTY_FEED_TOLERANCE:
        raise SourceError(
            f"{review_list.client.store_name} has returned empty pages since {empty_since}"
        )


def _record_scrape(db: Connection, job: ScrapeJob, result: AppScrapeResult) -> None:
    row = {
        "run_id": job.run_id,
        "app_id": result.app_id,
        "kind": "deep" if job.is_scan else "nightly",  # "deep" is the stored kind of a scan
        "started_at": job.started_at,
        "finished_at": get_utc_now(),
        "is_complete": result.error is None,
        "n_fetched": result.n_fetched,
        "n_new": result.n_new,
        "n_updated": result.n_updated,
        "n_quarantined": result.n_quarantined,
        "n_deleted": result.n_deleted,
        "n_restored": result.n_restored,
        "error": result.error,
    }
    append_rows(db, "scrapes", pd.DataFrame([row]))
