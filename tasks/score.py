"""The score stage: predict, update the critical register, and evaluate the model."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from softabsa.app.modelling.inputs import RunInputs
from softabsa.app.modelling.measurement import evaluate_production_model
from softabsa.app.modelling.scoring import score_reviews, update_critical_register
from softabsa.app.storage.model_registry import StoredModel
from softabsa.app.storage.runs import Run
from softabsa.taxonomy.schema import Taxonomy
from tasks.runtime import track_progress


@task(name="Score the reviews", cache_policy=NO_CACHE)
def score_reviews_task(run: Run, model: StoredModel, taxonomy: Taxonomy, inputs: RunInputs) -> None:
    """Run `model` on the reviews without predictions, and store results in the staging tables."""
    with track_progress("Scoring reviews") as report_progress:
        score_reviews(run, model, taxonomy, inputs, report_progress)


@task(name="Update the register of critical complaints", cache_policy=NO_CACHE)
def update_critical_register_task(run: Run, taxonomy: Taxonomy) -> None:
    """Append the status changes of critical complaints to their history, the critical register."""
    update_critical_register(run, taxonomy)


@task(name="Evaluate the production model, and correct the rates", cache_policy=NO_CACHE)
def evaluate_production_model_task(run: Run, model: StoredModel) -> None:
    """Evaluate `model` on labelled reviews, and correct the complaint rates for its errors."""
    evaluate_production_model(run, model)
