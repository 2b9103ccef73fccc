"""The text summary of a nightly run, for the terminal and the Prefect UI."""

from dataclasses import dataclass
from pathlib import Path

from softabsa.app.publishing.status import describe_model, describe_reviews, describe_trust
from softabsa.app.scrapers.job import AppScrapeResult, describe_scrape_failures
from softabsa.app.storage.alerts import Alert
from softabsa.app.storage.health import assess_failures, read_current_trust
from softabsa.app.storage.releases import open_release
from softabsa.app.storage.runs import Run, RunResults


@dataclass(frozen=True)
class RunSummary:
    """The outcome of a nightly run, as text."""

    headline: str
    """The run's Prefect state message.

    It contains no review text, because Prefect retains a run's state longer than its logs.
    """
    lines: tuple[str, ...]
    failure_summary: str
    """The failed scrapes and steps of a partial run. Empty if nothing failed."""


def build_failure_summary(run: Run, scrapes: list[AppScrapeResult]) -> str:
    """Return sentences naming the failed `scrapes` and the failed steps of `run`, if any."""
    failures = describe_scrape_failures(scrapes)
    sentences = [f"Not scraped: {failures}"] if failures else []
    return " ".join([*sentences, *run.failed_steps.values()])


def summarise_run(
    run: Run,
    scrapes: list[AppScrapeResult],
    results: RunResults,
    alerts: list[Alert],
    release_directory: Path,
) -> RunSummary:
    """Summarise `run` from its results and from the tables in `release_directory`.

    `alerts` are the open alerts.
    """
    findings = list(assess_failures(run.workspace))
    with open_release(release_directory) as db:
        trust = read_current_trust(db, findings)["trust"]
        reviews_line = describe_reviews(db)
        lines = [*describe_trust(db, findings), reviews_line]
        lines += [f"{scrape.app_name}: {scrape.summary}" for scrape in scrapes]
        lines += [*run.notes, *_describe_training_sample(run, results), *describe_model(db)]
    lines += [f"Alert ({alert.kind}): {alert.format_full_text()}" for alert in alerts]
    if run.is_as_of_run:
        lines.append(
            f"An as-of run does not replace the published release. Its tables: {release_directory}"
        )
    else:
        lines.append(f"Published in {run.workspace.published_directory}")
    headline = f"Trust: {trust}. {reviews_line} Open alerts: {len(alerts)}."
    return RunSummary(headline, tuple(lines), build_failure_summary(run, scrapes))


def _describe_training_sample(run: Run, results: RunResults) -> list[str]:
    """Return a line with the sample size if `run` trained its model on a subset of the reviews."""
    # A model's id is the id of the run that trained it.
    n_fitted = results.n_fitted_reviews
    if results.model_id == run.run_id and n_fitted and n_fitted < results.n_reviews:
        return [f"The model was trained on {n_fitted:,} sampled reviews; it scored all reviews."]
    return []
