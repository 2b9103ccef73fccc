"""The nightly flow, from scraping the app stores to publishing the release."""

from contextlib import nullcontext, suppress
from datetime import date
from typing import Any

from prefect import State, flow

from flows.states import (
    PARTIAL_STATE_NAME,
    build_final_state,
    convert_errors_to_failed_state,
    get_run_summary,
)
from softabsa.app.alerting.delivery import reset_failure_messages
from softabsa.app.alerting.drift import write_evidently_report_in_background
from softabsa.app.erasure.forget import apply_erasures
from softabsa.app.erasure.rebuild import finish_rebuild, withdraw_release_on_failure
from softabsa.app.modelling.inputs import RunInputs, mark_scored
from softabsa.app.modelling.promotion import is_production_model_up_to_date
from softabsa.app.publishing.summary import RunSummary, build_failure_summary, summarise_run
from softabsa.app.scrapers.job import AppScrapeResult
from softabsa.app.storage.decisions import delete_decision_files
from softabsa.app.storage.health import assess_failures, clear_failures, record_failure
from softabsa.app.storage.model_registry import (
    StoredModel,
    find_erased_model,
    find_production_model,
    prune_encoders,
    store_model,
)
from softabsa.app.storage.runs import Run, RunStatus, start_run
from softabsa.app.workspace import Workspace, get_utc_now
from softabsa.exceptions import NotEnoughReviewsError, SoftabsaError
from softabsa.taxonomy.schema import Taxonomy
from tasks.index import update_index_task
from tasks.monitor import find_incidents_task, raise_alerts_task
from tasks.notify import check_freshness_task, report_failures, send_run_alerts, send_run_heartbeat
from tasks.problems import count_problems_task, find_problems_task
from tasks.publish import publish_run_summary, publish_task
from tasks.runtime import use_dask_workers
from tasks.score import (
    evaluate_production_model_task,
    score_reviews_task,
    update_critical_register_task,
)
from tasks.scrape import scrape_apps
from tasks.train import (
    check_promotion_task,
    evaluate_on_new_reviews_task,
    evaluate_on_test_reviews_task,
    run_training_tasks,
    select_reviews_task,
    suggest_synonyms_task,
)


def check_freshness_on_failure(flow: object, flow_run: object, state: State[Any]) -> None:
    """Check freshness after a failed run, which may have stopped before its alerting stage."""
    if state.name != PARTIAL_STATE_NAME:
        with suppress(SoftabsaError, OSError):  # the run has already reported the cause
            check_freshness_task.fn(Workspace.from_environment())


@flow(
    name="softabsa-nightly",
    flow_run_name=lambda: f"night-{get_utc_now():%Y-%m-%d-%H%M}",
    timeout_seconds=20 * 3600,
    on_failure=[check_freshness_on_failure],
)
@convert_errors_to_failed_state
def nightly(scrape: bool = True, as_of: date | None = None) -> State[Any]:
    """Scrape, retrain, score, alert and publish.

    Args:
        scrape: Fetch new reviews first. When off, the stored reviews are used.
        as_of: Count only reviews up to this day. Such a run never replaces a newer release.
    """
    workspace = Workspace.from_environment()
    failure_reporter = nullcontext() if as_of else report_failures(workspace, "run")
    with (
        failure_reporter,
        start_run(workspace, as_of) as run,
        withdraw_release_on_failure(workspace),
    ):
        taxonomy = Taxonomy.load(run.settings.taxonomy)
        scrapes = scrape_apps(run) if scrape else []
        apply_erasures(run.workspace)
        production_model = find_production_model(run)
        inputs = select_reviews_task(
            run, taxonomy, production_model.id if production_model else None
        )
        with use_dask_workers(run.settings.dask_scheduler):
            model = (
                production_model
                if inputs.is_scored  # the staging tables are up to date with this model
                else fit_model_and_score_reviews(run, taxonomy, inputs, production_model)
            )
            if model:
                update_critical_register_task(run, model.model.taxonomy)
            incidents = find_incidents_task(run)
            # `raise_alerts_task` skips drift detection if `encode` is None.
            encode = model.model.encoder.encode if model and not inputs.is_unchanged else None
            results = inputs.to_results(model.id if model else None)
            alerts = raise_alerts_task(run, incidents, encode, results.model_id)
        status: RunStatus = "partial" if build_failure_summary(run, scrapes) else "completed"
        with write_evidently_report_in_background(run, alerts.drift, alerts.checks):
            release_directory = publish_task(run, results, status)
        finish_rebuild(run)
        if not run.is_as_of_run:
            delete_decision_files(run.workspace, inputs.decisions)
            send_run_alerts(run, alerts)
            with run.suppress_step_failure("Indexing the reviews for search"):
                update_index_task(run.workspace)
            report_run_outcome(run, scrapes)
        summary = summarise_run(run, scrapes, results, alerts.open_alerts, release_directory)
        publish_run_summary(run, summary)
        return build_final_state(summary)


def report_run_outcome(run: Run, scrapes: list[AppScrapeResult]) -> None:
    """Send the heartbeat only if nothing failed, and record the outcome for `softabsa status`."""
    reset_failure_messages(run.workspace)
    clear_failures(run.workspace, "run", "freshness check")  # a run includes a freshness check
    # In a run without scraping, this is the failure of an earlier run's scrape.
    has_failed_scrape = "scrape" in {finding.subject for finding in assess_failures(run.workspace)}
    if not (has_failed_scrape or build_failure_summary(run, scrapes)):
        send_run_heartbeat(run)
    if failure_summary := build_failure_summary(run, scrapes):
        record_failure(run.workspace, "run", f"was partial. {failure_summary}")


def run_nightly(scrape: bool, as_of: date | None) -> RunSummary:
    """Run the flow and return its summary. Raise its error if nothing was published."""
    return get_run_summary(nightly(scrape, as_of, return_state=True))


def fit_model_and_score_reviews(
    run: Run, taxonomy: Taxonomy, inputs: RunInputs, production_model: StoredModel | None
) -> StoredModel | None:
    """Update the staging tables, and return the model that scored them, or None if none exists."""
    model = production_model
    if production_model:
        with run.suppress_step_failure("Evaluating the production model on new reviews"):
            evaluate_on_new_reviews_task(run, production_model)
    if inputs.needs_fitting:
        try:
            model = retrain_model(run, taxonomy, inputs, production_model)
        except NotEnoughReviewsError as error:
            run.add_note(f"There are not enough reviews to fit yet. {error}")
    if model:
        score_reviews_task(run, model, taxonomy, inputs)
        matcher = find_problems_task(run, model, taxonomy)
        count_problems_task(run, model, matcher)
        with run.suppress_step_failure("Evaluating the model"):
            evaluate_production_model_task(run, model)
            mark_scored(run, inputs, model.id)
    return model


def retrain_model(
    run: Run, taxonomy: Taxonomy, inputs: RunInputs, production_model: StoredModel | None
) -> StoredModel:
    """Retrain, and return the new model if it is promoted, otherwise `production_model`.

    The new model is not promoted if it fails the promotion check, or if it was trained on nearly
    the same inputs as `production_model` (see `is_production_model_up_to_date`).
    """
    fit_result = run_training_tasks(run, taxonomy, production_model or find_erased_model(run))
    retrained_model = store_model(run, fit_result.model)
    prune_encoders(run)
    if production_model and (
        is_production_model_up_to_date(run, inputs, production_model, retrained_model)
        or not check_promotion_task(
            run, evaluate_on_test_reviews_task(run, production_model, retrained_model)
        )
    ):
        return production_model
    with run.suppress_step_failure("Suggesting synonyms"):
        suggest_synonyms_task(run, fit_result)
    return retrained_model
