"""The train stage: select the reviews, fit a model, and run the promotion check."""

from collections.abc import Callable

import pandas as pd
from prefect import task
from prefect.cache_policies import NO_CACHE

from softabsa.app.modelling.inputs import RunInputs, select_reviews
from softabsa.app.modelling.promotion import (
    evaluate_on_new_reviews,
    evaluate_on_test_reviews,
    run_promotion_check,
)
from softabsa.app.modelling.training import (
    NightlyFitPipeline,
    discover_topics,
    fit_nightly_model,
    store_synonym_suggestions,
)
from softabsa.app.storage.model_registry import StoredModel, find_production_topics
from softabsa.app.storage.runs import Run
from softabsa.model.training import FitResult
from softabsa.taxonomy.schema import Taxonomy
from softabsa.topics.fitted import FittedTopics
from softabsa.topics.model import TopicModel
from softabsa.utils.arrays import Floats, ProgressCallback
from tasks.runtime import publish_table_artifact, track_progress

# Display text for the metrics column `label_source`: the labels that a head was evaluated against.
LABEL_SOURCE_TITLES = {"gold": "Your labels", "stars": "Stars", "weak": "Weak labels"}
# Display text for the metrics column `head`: where an aspect's weights come from. An aspect with
# too few examples uses the encoder's weights for it, or the head shared by all aspects.
HEAD_SOURCE_TITLES = {
    "own": "Trained in this run",
    "encoder": "The encoder's",
    "shared": "The shared head's",
}


@task(name="Select the reviews", cache_policy=NO_CACHE)
def select_reviews_task(run: Run, taxonomy: Taxonomy, production_model_id: str | None) -> RunInputs:
    """Load the reviews of `run` into the staging tables, and determine what is out of date."""
    return select_reviews(run, taxonomy, production_model_id)


def run_training_tasks(
    run: Run, taxonomy: Taxonomy, production_model: StoredModel | None
) -> FitResult:
    """Fit a model with each training step as a task, and create the artifact of its metrics."""
    previous_topics = find_production_topics(run)

    def run_topic_discovery(clauses: pd.DataFrame, vectors: Floats) -> TopicModel:
        model: TopicModel = discover_topics_task(run, clauses, vectors, previous_topics)
        return model

    fit_result = fit_nightly_model(
        run, taxonomy, run_topic_discovery, production_model, _PrefectTrainer
    )
    _publish_metrics_artifact(fit_result)
    return fit_result


class _PrefectTrainer(NightlyFitPipeline):
    """Runs each training step as a task that reports its progress."""

    def run_stage[Result](self, name: str, work: Callable[[ProgressCallback], Result]) -> Result:
        """Run `work` as a task called `name`, and return its result."""

        @task(name=name, cache_policy=NO_CACHE)
        def run_stage_task() -> Result:
            with track_progress(name) as report_progress:
                return work(report_progress)

        return run_stage_task()


@task(name="Discover aspects", cache_policy=NO_CACHE)
def discover_topics_task(
    run: Run, clauses: pd.DataFrame, vectors: Floats, previous_topics: FittedTopics | None
) -> TopicModel:
    """Fit the topic model on `clauses`, and create the artifact of its stability audit.

    `vectors` holds the embeddings of `clauses`. `previous_topics` is the production model's topics.
    """
    with track_progress("Auditing the discovered aspects") as report_progress:
        model = discover_topics(run, clauses, vectors, previous_topics, report_progress)
    _publish_audit_artifact(model)
    return model


@task(name="Suggest synonyms", cache_policy=NO_CACHE)
def suggest_synonyms_task(run: Run, fit_result: FitResult) -> None:
    """Store the terms that the fitted model suggests adding to the taxonomy."""
    with track_progress("Searching for new synonyms"):
        store_synonym_suggestions(run, fit_result)


@task(name="Evaluate the production model on new reviews", cache_policy=NO_CACHE)
def evaluate_on_new_reviews_task(run: Run, production_model: StoredModel) -> None:
    """Evaluate `production_model` against the stars of reviews added since the last release."""
    evaluate_on_new_reviews(run, production_model)


@task(name="Evaluate both models on the test reviews", cache_policy=NO_CACHE)
def evaluate_on_test_reviews_task(
    run: Run, production_model: StoredModel, retrained_model: StoredModel
) -> pd.DataFrame:
    """Evaluate both models on the same test reviews, for the promotion check."""
    return evaluate_on_test_reviews(run, production_model, retrained_model)


@task(name="Run the promotion check", cache_policy=NO_CACHE)
def check_promotion_task(run: Run, evaluations: pd.DataFrame) -> bool:
    """Return whether `evaluations` allow the retrained model to replace the production model."""
    return run_promotion_check(run, evaluations)


def _publish_metrics_artifact(fit_result: FitResult) -> None:
    model, rows = fit_result.model, fit_result.metrics.dropna(subset="mcc")
    # The aspect id "(pooled)" marks the metrics over the test rows of all aspects.
    aspect_names = {"(pooled)": "All aspects"} | {
        aspect.id: aspect.name for aspect in model.taxonomy.aspects
    }
    if model.topics:
        aspect_names |= {topic.id: f"{topic.name} (discovered)" for topic in model.topics.topics_}
    table = pd.DataFrame(
        {
            "Aspect": rows["aspect_id"].map(aspect_names),
            "Measured against": rows["label_source"].map(LABEL_SOURCE_TITLES),
            "Test rows": rows["n_test"],
            "MCC": rows["mcc"].astype(float).round(2),
            "Weights": rows["head"].map(HEAD_SOURCE_TITLES),
        }
    )
    if len(table):
        publish_table_artifact(
            "head-metrics",
            table.to_dict("records"),
            "The Matthews correlation (MCC) of each retrained polarity head: 1 is perfect, and 0 "
            "is random. Against stars or weak labels it measures agreement, not accuracy. Heads "
            "with too few test rows for an MCC are omitted.",
        )


def _publish_audit_artifact(model: TopicModel) -> None:
    audit = model.audit_
    low, high = audit.compute_support_interval(audit.k_mode)
    edge_warning = " The most frequent K is at the edge of `topics.k_range`: widen the range."
    publish_table_artifact(
        "k-distribution",
        [
            {"k": k, "replicates": count, "in use": k == audit.k}
            for k, count in audit.counts.items()
        ],
        f"I_stab is {audit.i_stab:.2f} (95% CI {low:.2f} to {high:.2f}) at K = {audit.k_mode}. "
        f"K = {audit.k} is in use; a fraction {audit.k_support:.2f} of the replicates chose it."
        + (edge_warning if audit.is_mode_at_edge else ""),
    )
