"""The staged training pipeline that the estimator and the nightly flow share."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from softabsa.encoding.model_files import compute_model_key
from softabsa.exceptions import NotEnoughReviewsError
from softabsa.model.corrections import fit_corrections
from softabsa.model.fitted import Model
from softabsa.model.heads import TrainingCorpus, evaluate_on_user_labels, fit_heads, prepare_corpus
from softabsa.named.classifier import fit_aspect_classifier
from softabsa.named.fine_tuned_encoder import (
    CacheFunction,
    EncoderTrainingInfo,
    FineTunedEncoder,
    get_terms_by_aspect,
    load_bundled_encoder,
)
from softabsa.named.fine_tuning import MAX_RETRIEVED_EXAMPLES, FineTuningJob
from softabsa.named.new_aspects import BackgroundCorpus
from softabsa.named.training_set import UserLabels, build_labelled_training_set
from softabsa.polarity.head import PolarityHead
from softabsa.polarity.labelling_functions import compute_vader_votes
from softabsa.predictions import SHARED_HEAD_ID
from softabsa.taxonomy.schema import Taxonomy
from softabsa.topics.fitted import FittedTopics
from softabsa.utils.arrays import EncodeFunction, Floats, ProgressCallback, ignore_progress
from softabsa.utils.extras import describe_missing_extra, has_extra
from softabsa.utils.hashing import compute_fingerprint

DiscoverTopicsFunction = Callable[[pd.DataFrame, Floats], FittedTopics]
"""Fits topics to distinct clauses (`text`, `quote`, `stars`) and their embeddings."""

MIN_FINE_TUNING_REVIEWS = 100


@dataclass(frozen=True)
class FitResult:
    """The result of `FitPipeline.fit`."""

    model: Model
    corpus: TrainingCorpus
    clause_vectors: Floats
    """Embeddings of `corpus.texts`."""
    metrics: pd.DataFrame
    """Classification metrics, with one row per head and kind of label (weak, stars or user)."""


@dataclass(frozen=True)
class FitPipeline:
    """Fits a `Model` in stages.

    Subclasses add caching, scheduling and reporting by overriding `run_stage`, `run_fine_tuning`,
    `warn`, `get_vader_function` and `get_cache_function`.
    """

    taxonomy: Taxonomy
    base_encoder: str
    """Hugging Face model name or directory of the encoder that is fine-tuned."""
    epochs: int
    seed: int
    languages: tuple[str, ...]
    head_template: PolarityHead
    """An unfitted head with the hyperparameters of all heads."""
    encoders_directory: Path
    """The directory in which fine-tuned encoders are cached."""

    def run_stage[Result](self, name: str, work: Callable[[ProgressCallback], Result]) -> Result:
        """Run the stage called `name` by calling `work` with a progress callback."""
        return work(ignore_progress)

    def run_fine_tuning(
        self, reason: str, seconds: float, work: Callable[[ProgressCallback], FineTunedEncoder]
    ) -> FineTunedEncoder:
        """Fine-tune by calling `work`.

        Subclasses report `reason`, why fine-tuning is needed, and `seconds`, its expected duration.
        """
        return work(ignore_progress)

    def warn(self, message: str) -> None:
        """Report a condition that does not stop the fit."""
        warnings.warn(message, stacklevel=2)

    def get_vader_function(self) -> EncodeFunction:
        """Return the labelling function `compute_vader_votes`, or a caching wrapper of it."""
        return compute_vader_votes

    def get_cache_function(self) -> CacheFunction | None:
        """Return the cache for the results of the fitted model's encoder, if any."""
        return None

    def fit(
        self,
        reviews: pd.DataFrame,
        labels: pd.DataFrame | None,
        discover_topics: DiscoverTopicsFunction,
        previous_model: Model | None = None,
    ) -> FitResult:
        """Fit a model, reusing the encoder of `previous_model` unless it needs retraining.

        `reviews` has the columns `text` and `stars`; `labels` has `text`, `aspect_id`, `polarity`.
        """
        corpus = self.run_stage(
            "Split into clauses and label them weakly",
            lambda _: prepare_corpus(reviews, labels, self.taxonomy, self.get_vader_function()),
        )
        encoder, training_info = self._select_or_train_encoder(corpus, previous_model)
        encoder = replace(encoder, cache=self.get_cache_function())
        encode = encoder.encode
        vectors = self.run_stage("Encode the new clauses", lambda _: encode(corpus.texts))
        topics = None
        with suppress(NotEnoughReviewsError):  # named aspects work without topics
            topics = discover_topics(corpus.clauses, vectors)
        background = BackgroundCorpus.from_clauses(corpus.clauses, encode)
        classifier = fit_aspect_classifier(
            self.taxonomy, encoder, training_info, corpus.user_labels, background
        )
        fitted_heads = self.run_stage(
            "Train the heads",
            lambda progress: fit_heads(
                corpus, vectors, classifier, topics, encode, self.head_template, progress
            ),
        )
        head_weights = {head_id: head.weights for head_id, head in fitted_heads.heads.items()}
        # After these are removed, `head_weights` holds only the discovered aspects.
        polarity_weights = np.column_stack(
            [head_weights.pop(head_id) for head_id in (*self.taxonomy.aspect_ids, SHARED_HEAD_ID)]
        )
        classifier = replace(classifier, polarity_weights=polarity_weights)
        model = Model(
            encoder,
            training_info,
            classifier,
            topics,
            head_weights,
            fitted_heads.counterparts,
            self.languages,
        )
        # Add overrides for the user-labelled texts that the model misclassifies.
        model = fit_corrections(model, corpus.user_labels, background)
        user_label_metrics = evaluate_on_user_labels(model, fitted_heads.heads, labels)
        metrics = pd.concat([fitted_heads.metrics, user_label_metrics], ignore_index=True)
        return FitResult(model, corpus, vectors, metrics.assign(loss=self.head_template.loss))

    def _select_or_train_encoder(
        self, corpus: TrainingCorpus, previous_model: Model | None
    ) -> tuple[FineTunedEncoder, EncoderTrainingInfo]:
        """Return the bundled encoder if it suffices, else the previous one, else a new one."""
        requested_info = EncoderTrainingInfo(
            base=self.base_encoder,
            terms=get_terms_by_aspect(self.taxonomy),
            settings=compute_fingerprint(
                compute_model_key(self.base_encoder), self.epochs, self.seed
            ),
            n_labelled=corpus.user_labels.n_training_texts,
            n_clauses=min(len(corpus.clauses), MAX_RETRIEVED_EXAMPLES),
        )
        training_info = EncoderTrainingInfo.from_bundled_encoder()
        # `reason` says why the encoder is unsuitable, or is None. `encoder` is None for the bundled
        # one, which is also the only one without a `settings` fingerprint.
        reason, encoder = training_info.get_retraining_reason(requested_info, self.taxonomy), None
        if reason and previous_model and previous_model.training_info.settings:
            encoder, training_info = previous_model.encoder, previous_model.training_info
            reason = training_info.get_retraining_reason(requested_info, self.taxonomy)
        if reason is None or not has_extra("train"):
            if reason:
                advice = describe_missing_extra("train", "Fine-tuning")
                self.warn(f"The encoder was not fine-tuned, although {reason}. {advice}")
            return encoder or load_bundled_encoder(self.encoders_directory), training_info

        labelled_examples = build_labelled_training_set(self.taxonomy, corpus.labels)
        # Unlabelled reviews are trained on only if some aspect has too few labelled examples.
        if not labelled_examples.has_too_few_labels().any():
            requested_info = replace(requested_info, n_clauses=0)
        elif corpus.n_reviews < MIN_FINE_TUNING_REVIEWS:
            raise NotEnoughReviewsError(
                f"Fine-tuning the encoder requires at least {MIN_FINE_TUNING_REVIEWS} reviews; "
                f"got {corpus.n_reviews}."
            )
        job = FineTuningJob(
            self.taxonomy, labelled_examples, self.base_encoder, self.epochs, self.seed
        )
        new_encoder = self.run_fine_tuning(
            reason,
            job.estimate_duration_seconds(),
            lambda progress: job.load_or_train_encoder(
                self.encoders_directory, corpus.clauses, corpus.weak_labels, progress
            ),
        )
        return new_encoder, requested_info


def build_preview_model(
    taxonomy: Taxonomy,
    encoder: FineTunedEncoder,
    training_info: EncoderTrainingInfo,
    background: BackgroundCorpus,
    labels: pd.DataFrame | None = None,
    languages: tuple[str, ...] = ("en",),
) -> Model:
    """Build a model without topics or trained heads, to preview a change of taxonomy or labels.

    The model detects the same named aspects as a full fit with `encoder` would. `background` holds
    unlabelled clauses, against which new aspects and corrections are calibrated.
    """
    user_labels = UserLabels.from_taxonomy_and_labels(taxonomy, labels)
    classifier = fit_aspect_classifier(taxonomy, encoder, training_info, user_labels, background)
    model = Model(
        encoder,
        training_info,
        classifier,
        topics=None,
        topic_head_weights={},
        counterparts={},
        languages=languages,
    )
    return fit_corrections(model, user_labels, background)
