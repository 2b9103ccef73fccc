"""The scrape stage: fetch, validate and store the reviews of every configured app."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from prefect import State, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed, Failed

from softabsa.app.scrapers.crawler import Crawl
from softabsa.app.scrapers.job import (
    AppScrapeResult,
    ScrapeJob,
    ScrapeSteps,
    describe_scrape_failures,
    fetch_reviews,
    raise_if_all_failed,
    run_scrape_job,
)
from softabsa.app.scrapers.source import SourceError
from softabsa.app.storage.health import clear_failures, record_failure
from softabsa.app.storage.runs import Run
from tasks.runtime import publish_table_artifact, track_progress


def scrape_apps(run: Run) -> list[AppScrapeResult]:
    """Scrape the new reviews of every configured app, and return one result per app."""
    return run_scrape_tasks(ScrapeJob(run.run_id, run.workspace, run.settings))


def run_scrape_tasks(job: ScrapeJob) -> list[AppScrapeResult]:
    """Run `job` with each step as a task. Call it in a flow that holds the workspace lock.

    Raises SoftabsaError only if every crawl of every app failed.
    """
    steps = ScrapeSteps(
        submit_fetch=lambda app_name, crawls: partial(
            _run_step, fetch_reviews_task.submit(app_name, crawls).result
        ),
        store=partial(_run_step, validate_and_store_task),
    )
    with track_progress("Scraping the app stores") as report_progress:
        scrapes = run_scrape_job(job, steps, report_progress)
    publish_scrape_artifacts(scrapes, job.is_scan)
    if not job.is_scan:  # a record of its own, which a run without scraping does not clear
        clear_failures(job.workspace, "scrape")
        if failures := describe_scrape_failures(scrapes):
            record_failure(job.workspace, "scrape", f"failed. {failures}")
    raise_if_all_failed(scrapes)
    return scrapes


@task(name="Scrape", task_run_name="{app_name}: scrape", cache_policy=NO_CACHE)
def fetch_reviews_task(app_name: str, crawls: Sequence[Crawl]) -> State[Any]:
    """Fetch the review pages of `crawls`. `app_name` only names the task run."""
    return _build_step_state(fetch_reviews(crawls))


@task(
    name="Validate and store", task_run_name="{app_name}: validate and store", cache_policy=NO_CACHE
)
def validate_and_store_task(app_name: str, store_crawl: Callable[[], str | None]) -> State[Any]:
    """Validate and store the reviews of one crawl. `app_name` only names the task run."""
    return _build_step_state(store_crawl())


def _build_step_state(error: str | None) -> State[Any]:
    return Failed(message=error, data=SourceError(error)) if error else Completed()


def _run_step(step: Callable[..., object], *arguments: object) -> None:
    """Call `step`, and raise its error unless it is a SourceError, which the crawl has recorded."""
    with suppress(SourceError):
        step(*arguments)


def publish_scrape_artifacts(scrapes: list[AppScrapeResult], is_scan: bool) -> None:
    """Create the table artifacts of fetched and quarantined reviews, with one row per app.

    `is_scan` is True for a deep scan, whose artifacts have separate keys.
    """
    prefix = "deep-scan-" if is_scan else ""
    publish_table_artifact(
        f"{prefix}scrape",
        [
            {"app": scrape.app_name, "fetched": scrape.n_fetched, "result": scrape.summary}
            for scrape in scrapes
        ],
        "The number of reviews fetched for each app, and the result of its scrape.",
    )
    publish_table_artifact(
        f"{prefix}validation",
        [
            {
                "app": scrape.app_name,
                "checked": scrape.n_fetched,
                "quarantined": scrape.n_quarantined,
                "reasons": "; ".join(
                    f"{reason} ({count:,})" for reason, count in scrape.quarantine_reasons.items()
                ),
            }
            for scrape in scrapes
        ],
        "Rows that failed validation, which `softabsa quarantine` lists.",
    )
