"""Model fitting within a nightly run, using the caches and warehouse of the workspace."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from softabsa.app.modelling.fine_tuning_status import report_fine_tuning_progress
from softabsa.app.modelling.inputs import read_run_labels, read_training_sample
from softabsa.app.modelling.sampling import add_sample_weights
from softabsa.app.storage.embedding_cache import (
    get_workspace_cache,
    open_lexicon_vote_cache,
    open_pretrained_vector_cache,
)
from softabsa.app.storage.model_registry import StoredModel
from softabsa.app.storage.runs import Run
from softabsa.app.storage.warehouse import append_rows, connect_warehouse, open_transaction
from softabsa.model.training import DiscoverTopicsFunction, FitPipeline, FitResult
from softabsa.named.fine_tuned_encoder import CacheFunction, FineTunedEncoder
from softabsa.named.retrieval import suggest_synonyms
from softabsa.polarity.head import PolarityHead
from softabsa.taxonomy.schema import Taxonomy
from softabsa.topics.fitted import FittedTopics
from softabsa.topics.model import TopicModel
from softabsa.topics.registry import SUBSTRATES
from softabsa.utils.arrays import EncodeFunction, Floats, ProgressCallback, ignore_progress


@dataclass(frozen=True)
class NightlyFitPipeline(FitPipeline):
    """A `FitPipeline` that uses the workspace's caches and reports to `nightly_run`."""

    nightly_run: Run

    def run_fine_tuning(
        self, reason: str, seconds: float, work: Callable[[ProgressCallback], FineTunedEncoder]
    ) -> FineTunedEncoder:
        """Run `work` as a stage that publishes progress notices, and add a note to the run.

        `reason` completes "because ...", and `seconds` is the estimated duration.
        """

        def fine_tune_with_notices(report_progress: ProgressCallback) -> FineTunedEncoder:
            with report_fine_tuning_progress(
                self.nightly_run.workspace, reason, seconds, report_progress
            ) as report_progress_and_notice:
                return work(report_progress_and_notice)

        encoder = self.run_stage("Fine-tune the encoder", fine_tune_with_notices)
        self.nightly_run.add_note(f"The encoder was fine-tuned, because {reason}.")
        return encoder

    def warn(self, message: str) -> None:
        """Add `message` to the run's notes."""
        self.nightly_run.add_note(message)

    def get_vader_function(self) -> EncodeFunction:
        """Return VADER's labelling function, backed by the workspace's cache."""
        return open_lexicon_vote_cache(self.nightly_run.workspace)

    def get_cache_function(self) -> CacheFunction:
        """Return the workspace's cache."""
        return get_workspace_cache(self.nightly_run.workspace)


def fit_nightly_model(
    run: Run,
    taxonomy: Taxonomy,
    run_topic_discovery: DiscoverTopicsFunction,
    production: StoredModel | None,
    pipeline_class: type[NightlyFitPipeline] = NightlyFitPipeline,
) -> FitResult:
    """Fit a model on the training sample and user labels, and store its metrics."""
    settings, seed = run.settings.model, run.settings.seed
    pipeline = pipeline_class(
        taxonomy=taxonomy,
        base_encoder=settings.encoder,
        epochs=settings.epochs,
        seed=seed,
        languages=settings.languages,
        head_template=PolarityHead(
            loss=settings.loss, oversampler=settings.oversampler, random_state=seed
        ),
        encoders_directory=run.workspace.encoders_directory,
        nightly_run=run,
    )
    with connect_warehouse(run.workspace) as db:
        reviews, labels = read_training_sample(db), read_run_labels(db, run, taxonomy)
        if labels is not None:
            labels = add_sample_weights(db, labels, run.as_of)
    previous_model = production.model if production else None
    fit_result = pipeline.fit(reviews, labels, run_topic_discovery, previous_model)
    with connect_warehouse(run.workspace) as db:
        append_rows(
            db,
            "history.labelling_functions",
            fit_result.corpus.weak_labels.summary.assign(run_id=run.run_id),
        )
        append_rows(db, "history.head_metrics", fit_result.metrics.assign(run_id=run.run_id))
    if fit_result.model.topics is None:
        run.add_note("There are not yet enough reviews to discover aspects.")
    return fit_result


def store_synonym_suggestions(run: Run, fit_result: FitResult) -> None:
    """Store the words that the model associates with an aspect, other than its taxonomy terms."""
    encode_words = open_pretrained_vector_cache(run.workspace, run.settings.model.encoder)
    suggestions = suggest_synonyms(
        fit_result.corpus.clauses,
        fit_result.clause_vectors,
        fit_result.model.detector,
        encode_words,
        run.settings.seed,
    )
    with connect_warehouse(run.workspace) as db:
        append_rows(db, "history.synonym_suggestions", suggestions.assign(run_id=run.run_id))


def discover_topics(
    run: Run,
    clauses: pd.DataFrame,
    vectors: Floats,
    previous_topics: FittedTopics | None,
    report_progress: ProgressCallback = ignore_progress,
) -> TopicModel:
    """Fit a topic model on `clauses`, and store its stability audit.

    `clauses` has the columns `text`, `quote` and `stars`; `vectors` has one row per clause.
    """
    settings = run.settings.topics
    model = TopicModel(
        SUBSTRATES[settings.substrate](),
        k_range=settings.k_range,
        n_replicates=settings.replicates,
        random_state=run.settings.seed,
    )
    texts, quotes = clauses["text"].tolist(), clauses["quote"].tolist()
    model.fit(
        texts,
        vectors,
        previous_topics,
        stars=clauses["stars"],
        quotes=quotes,
        progress=report_progress,
    )
    _store_topic_audit(run, model, model.coverage(texts, vectors))
    return model


def _store_topic_audit(run: Run, model: TopicModel, coverage: float) -> None:
    """Store the audit of `model` and its topics' changes since the previous model.

    `coverage` is the fraction of clauses that get a topic, among those with three or more content
    words. The other columns are described in sql/models/published/trust/stability_audits.toml.
    """
    audit = model.audit_
    i_stab_low, i_stab_high = audit.compute_support_interval(audit.k_mode)
    summary = {
        "substrate": run.settings.topics.substrate,
        "n_clauses": len(model.keys_),
        "n_replicates": audit.n_replicates,
        "k": audit.k,
        "k_mode": audit.k_mode,
        "k_min": min(audit.counts),
        "k_max": max(audit.counts),
        "is_mode_at_edge": audit.is_mode_at_edge,
        "i_stab": audit.i_stab,
        "i_stab_low": i_stab_low,
        "i_stab_high": i_stab_high,
        "k_support": audit.k_support,
        "aspect_stability": np.mean([topic.stability for topic in model.topics_]),
        "coverage": coverage,
    }
    rows_by_table = {
        "stability_audits": [summary],
        "k_distribution": [{"k": k, "n_replicates": count} for k, count in audit.counts.items()],
        "topic_events": [
            {
                "aspect_id": topic_event.topic_id,
                "event": topic_event.event,
                "related_aspect_id": topic_event.related_id,
            }
            for topic_event in model.events_
        ],
    }
    with connect_warehouse(run.workspace) as db, open_transaction(db):
        for table, rows in rows_by_table.items():
            append_rows(db, f"history.{table}", pd.DataFrame(rows).assign(run_id=run.run_id))
