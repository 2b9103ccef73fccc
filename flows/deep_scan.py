"""The weekly deep scan, which finds the replies, edits and deletions that nightly runs miss."""

from datetime import timedelta

from prefect import flow

from softabsa.app.config import load_settings
from softabsa.app.scrapers.job import (
    AppScrapeResult,
    ScrapeJob,
    describe_scrape_failures,
    has_scanned_within,
)
from softabsa.app.storage.health import clear_failures
from softabsa.app.storage.runs import LOCK_TIMEOUT_SECONDS, generate_run_id
from softabsa.app.workspace import Workspace, get_utc_now
from softabsa.exceptions import SoftabsaError
from tasks.notify import report_failures
from tasks.runtime import get_logger
from tasks.scrape import run_scrape_tasks


@flow(name="softabsa-deep-scan", flow_run_name=lambda: f"scan-{get_utc_now():%Y-%m-%d-%H%M}")
def deep_scan(accept_missing: bool = False, min_days_apart: int = 0) -> list[AppScrapeResult]:
    """Fetch every review that the app stores list. The next nightly run publishes changes.

    Args:
        accept_missing: If an app store no longer lists many stored reviews, mark them deleted.
            By default the scan of that app fails.
        min_days_apart: Skip the scan if the last one was fewer days ago. Scans that fell due
            while the machine was off would otherwise run back to back, hit the same transient
            app store failure, and confirm each other's missing reviews as deleted.
    """
    workspace = Workspace.from_environment()
    with (
        report_failures(workspace, "deep scan"),
        workspace.acquire_lock("a deep scan", LOCK_TIMEOUT_SECONDS),
    ):
        settings = load_settings(workspace)
        if not accept_missing and has_scanned_within(workspace, timedelta(days=min_days_apart)):
            get_logger().info("Skipped: the last scan was under %d days ago.", min_days_apart)
            return []
        scan_id = generate_run_id(get_utc_now())
        results = run_scrape_tasks(
            ScrapeJob(scan_id, workspace, settings, is_scan=True, accept_missing=accept_missing)
        )
        if failures := describe_scrape_failures(results):
            raise SoftabsaError(f"{failures} The other apps were scanned.")
    clear_failures(workspace, "deep scan")
    return results
