"""Fine-tuning of an encoder to a taxonomy. Training is slow, so the result is cached on disk."""

import math
import random
import secrets
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from softabsa.encoding.encoder import SentenceEncoder
from softabsa.encoding.inference import encode_texts
from softabsa.encoding.model_files import DEFAULT_ENCODER, compute_model_key
from softabsa.named.fine_tuned_encoder import (
    RETRAINING_CLAUSE_GROWTH_FACTOR,
    FineTunedEncoder,
    load_bundled_encoder,
)
from softabsa.named.readout import OutputLayout
from softabsa.named.retrieval import (
    build_retrieved_training_set,
    find_explicit_terms,
    retrieve_implicit_aspects,
)
from softabsa.named.training_set import TrainingSet, mask_terms
from softabsa.polarity.weak_labels import WeakLabels
from softabsa.taxonomy.schema import Taxonomy
from softabsa.text.clauses import TRAIN_SPLIT
from softabsa.utils.arrays import ProgressCallback, ignore_progress
from softabsa.utils.hashing import compute_fingerprint
from softabsa.utils.io import atomic_write

DEFAULT_FINE_TUNING_EPOCHS = 3
# Retrieved examples are unlabelled clauses that get their aspects from term matches and clustering.
MAX_RETRIEVED_EXAMPLES = 6000
CHARACTERS_PER_CLAUSE = 50  # assumed mean, for the estimate of the duration
TRAINING_CHARACTERS_PER_SECOND = 5000  # measured on two CPU cores


@dataclass(frozen=True)
class FineTuningJob:
    """The inputs and settings for fine-tuning `base_encoder` to `taxonomy`."""

    taxonomy: Taxonomy
    labelled_examples: TrainingSet
    base_encoder: str = DEFAULT_ENCODER
    epochs: int = DEFAULT_FINE_TUNING_EPOCHS
    seed: int = 0

    def load_or_train_encoder(
        self,
        encoders_directory: Path,
        clauses: pd.DataFrame,
        weak_labels: WeakLabels,
        progress: ProgressCallback = ignore_progress,
    ) -> FineTunedEncoder:
        """Load this job's encoder from `encoders_directory`, training it first if it is absent.

        The distinct `clauses` and their `weak_labels` are used only for aspects that have too few
        labelled examples. `clauses` has the columns `text` and `split`.
        """
        rows = (clauses["split"] == TRAIN_SPLIT).to_numpy().nonzero()[0][:MAX_RETRIEVED_EXAMPLES]
        if not self.labelled_examples.has_too_few_labels().any():
            rows = rows[:0]
        directory = encoders_directory / self._compute_cache_key(len(rows))
        if not directory.exists():
            retrieved_examples = self._retrieve_examples(
                clauses["text"].iloc[rows].tolist(), weak_labels.select(rows)
            )
            encoders_directory.mkdir(parents=True, exist_ok=True)
            initial_encoder = (
                load_bundled_encoder() if self.base_encoder == DEFAULT_ENCODER else None
            )
            temporary_path = encoders_directory / f"unfinished-{secrets.token_hex(8)}"
            with atomic_write(directory, temporary_path=temporary_path):
                temporary_path.mkdir(mode=0o700)
                training_set = self.labelled_examples + retrieved_examples
                self.train_encoder(training_set, temporary_path, progress, initial_encoder)
        return FineTunedEncoder.load(directory)

    def train_encoder(
        self,
        training_set: TrainingSet,
        directory: Path,
        progress: ProgressCallback = ignore_progress,
        initial_encoder: FineTunedEncoder | None = None,
    ) -> None:
        """Train on `training_set` and save the encoder in `directory`.

        With `initial_encoder`, training starts from that encoder instead of `self.base_encoder`.
        """
        from softabsa.named.trainer import EncoderTrainer, Hyperparameters  # needs `train` extra

        training_set += mask_terms(training_set, self.taxonomy, random.Random(self.seed))
        problem_ids = initial_encoder.layout.problem_ids if initial_encoder else ()
        layout = OutputLayout(tuple(self.taxonomy.aspect_ids), problem_ids)
        targets = [training_set.mention_targets, training_set.polarity_targets]
        if initial_encoder:
            # The problem outputs have no labels, so their targets are their initial predictions.
            passages = initial_encoder.encode_passages(training_set.texts)
            targets.append(expit(initial_encoder.compute_problem_logits(passages)))
        model = str(initial_encoder.directory) if initial_encoder else self.base_encoder
        trainer = EncoderTrainer(
            model,
            training_set.texts,
            np.hstack(targets),
            layout,
            [index for index, aspect in enumerate(self.taxonomy.aspects) if aspect.fallback],
            passages.vectors if initial_encoder else encode_texts(model, training_set.texts),
        )
        if initial_encoder:
            trainer.copy_readout(initial_encoder.readout, initial_encoder.layout)
        trainer.train(Hyperparameters(self.epochs), self.seed, progress)
        trainer.tokenizer.save_pretrained(directory)
        trainer.network.save_pretrained(directory)
        vocabulary = training_set.list_opinion_words()
        FineTunedEncoder(directory, trainer.get_readout(), layout, vocabulary).save()

    def estimate_duration_seconds(self) -> float:
        """Estimate the CPU training time for a base encoder of the default's size.

        bfloat16 support halves the actual time, and a GPU reduces it further.
        """
        n_characters = sum(map(len, self.labelled_examples.texts))
        if self.labelled_examples.has_too_few_labels().any():
            n_characters += MAX_RETRIEVED_EXAMPLES * CHARACTERS_PER_CLAUSE
        return self.epochs * n_characters / TRAINING_CHARACTERS_PER_SECOND

    def _retrieve_examples(self, texts: list[str], weak_labels: WeakLabels) -> TrainingSet:
        if not texts:
            return TrainingSet.from_unlabelled_texts([], self.taxonomy)
        explicit_terms = find_explicit_terms(texts, self.taxonomy)
        vectors = SentenceEncoder(self.base_encoder).transform(texts)
        implicit_aspects = retrieve_implicit_aspects(
            explicit_terms, vectors, self.taxonomy, self.seed
        )
        return build_retrieved_training_set(
            texts,
            explicit_terms,
            implicit_aspects,
            weak_labels,
            self.taxonomy,
            self.labelled_examples.has_too_few_labels(),
        )

    def _compute_cache_key(self, n_clauses: int) -> str:
        """Fingerprint the job.

        `n_clauses` is the number of unlabelled training clauses. Only its integer logarithm is
        included, so a few new clauses rarely cause retraining.
        """
        log_n_clauses = n_clauses and int(math.log(n_clauses, RETRAINING_CLAUSE_GROWTH_FACTOR))
        aspect_settings = [
            (aspect.terms, aspect.min_reliability, aspect.fallback)
            for aspect in self.taxonomy.aspects
        ]
        examples = (
            self.labelled_examples.texts,
            self.labelled_examples.mention_targets.tolist(),
            self.labelled_examples.polarity_targets.tolist(),
        )
        settings = compute_model_key(self.base_encoder), self.epochs, self.seed
        return compute_fingerprint(
            settings, examples, self.taxonomy.aspect_ids, aspect_settings, log_n_clauses
        )
