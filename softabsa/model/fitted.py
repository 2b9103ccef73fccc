"""The fitted model, its predictions for reviews, and its storage in a directory.

In clause and mention tables, the column `review` is a row index into the predicted reviews.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import BaseModel
from safetensors.numpy import load_file, save_file
from scipy.special import expit

from softabsa.exceptions import OutdatedModelError
from softabsa.named.classifier import AspectClassifier
from softabsa.named.corrections import Corrections
from softabsa.named.fine_tuned_encoder import CacheFunction, EncoderTrainingInfo, FineTunedEncoder
from softabsa.named.mentions import MentionDetector, TermChanges, has_opinion
from softabsa.named.new_aspects import KeywordLogits
from softabsa.named.passages import EncodedReviews
from softabsa.polarity.labelling_functions import compute_star_votes
from softabsa.predictions import (
    SHARED_HEAD_ID,
    UNKNOWN_LANGUAGE_READING,
    ClauseGroups,
    Predictions,
    collect_mentions,
    compute_overall_polarity,
)
from softabsa.taxonomy.schema import Taxonomy
from softabsa.text.clauses import build_clause_table
from softabsa.text.language import LanguageChecker
from softabsa.topics.fitted import FittedTopics
from softabsa.utils.arrays import Bools, Floats, compute_logits
from softabsa.utils.cache import cache_in_memory
from softabsa.utils.io import atomic_write

POOLED_ASPECT_ID = "(pooled)"  # the `aspect_id` of rows that cover all aspects together
MODEL_FORMAT_VERSION = 2  # earlier models have no `format_version`, and no attention in the readout
MODEL_METADATA_FILE, HEAD_WEIGHTS_FILE = "model.json", "heads.safetensors"
MENTION_WEIGHTS_FILE, CORRECTIONS_FILE = "mentions.safetensors", "corrections.safetensors"


@dataclass(frozen=True)
class Model:
    """An encoder with the classifiers of named aspects, discovered aspects and their polarity."""

    encoder: FineTunedEncoder
    training_info: EncoderTrainingInfo
    """The encoder's training inputs."""
    aspect_classifier: AspectClassifier
    topics: FittedTopics | None
    """None if there were too few reviews to fit a topic model."""
    topic_head_weights: dict[str, Floats]
    """Polarity weights by discovered aspect id."""
    counterparts: dict[str, str]
    """Maps a discovered aspect's id to that of the corresponding named aspect, if there is one."""
    languages: tuple[str, ...]
    """Codes of the supported languages."""

    @property
    def taxonomy(self) -> Taxonomy:
        """The taxonomy that the model was fitted to."""
        return self.aspect_classifier.taxonomy

    @property
    def detector(self) -> MentionDetector:
        """The detector of named-aspect mentions."""
        return self.aspect_classifier.detector

    @property
    def head_weights(self) -> dict[str, Floats]:
        """Polarity weights by aspect id, and by `SHARED_HEAD_ID` for the head of all aspects."""
        head_ids = [*self.taxonomy.aspect_ids, SHARED_HEAD_ID]
        return (
            dict(zip(head_ids, self.aspect_classifier.polarity_weights.T, strict=True))
            | self.topic_head_weights
        )

    def with_cache(self, cache: CacheFunction = cache_in_memory) -> Model:
        """Return a copy whose encoder caches its results with `cache`."""
        return replace(self, encoder=self.encoder.with_cache(cache))

    def read(self, reviews: Sequence[str], *, ignore_user_labels: bool = False) -> Predictions:
        """Predict the aspects and polarity of `reviews` from their text alone.

        With `ignore_user_labels`, a correction (an override built from a user label) is not applied
        to the labelled review itself, so that the model can be evaluated against that label.
        """
        text_indices, distinct_texts = pd.factorize(np.array(reviews, object))
        encoded, languages = self.encode_reviews(distinct_texts.tolist())
        classifier, groups = self.aspect_classifier, encoded.clause_groups
        scores = classifier.compute_scores(encoded, ignore_user_labels)
        named_mentions = classifier.predict_mentions(encoded, scores)
        discovered_mentions, is_assigned = self._predict_discovered_mentions(
            encoded, has_opinion(scores.clause_probabilities)
        )

        is_opinion = np.isin(groups.review_indices, named_mentions["review"])
        # Without a fallback (catch-all) aspect, an opinion may have no named mention.
        if self.taxonomy.fallback_index is None:
            is_opinion |= has_opinion(scores.review_probabilities)
        review_table = pd.DataFrame(
            {
                "reading": np.where(is_opinion, "opinion", "no_opinion"),
                "p_positive": expit(scores.overall_polarity_logits),
                "n_clauses": groups.clause_counts,
                "n_unassigned_clauses": groups.sum((~is_assigned).astype(int)),
            },
            index=groups.review_indices,
        ).reindex(range(len(distinct_texts)))
        review_table = review_table.fillna(
            {"reading": UNKNOWN_LANGUAGE_READING, "n_clauses": 0, "n_unassigned_clauses": 0}
        )
        review_table["language"] = pd.array(languages, dtype="string")
        review_table["polarity"] = compute_overall_polarity(review_table, named_mentions)
        mentions = pd.concat(
            [named_mentions.assign(kind="named"), discovered_mentions.assign(kind="discovered")]
        )
        borderline_mentions = classifier.predict_borderline_mentions(encoded, scores)
        return Predictions(review_table, mentions, borderline_mentions).select(text_indices)

    def encode_reviews(self, reviews: Sequence[str]) -> tuple[EncodedReviews, list[str | None]]:
        """Encode the clauses in a supported language, and also return each review's language."""
        clauses = build_clause_table(reviews)
        texts = clauses["text"].tolist()
        bounds = np.searchsorted(clauses["review"], range(len(reviews) + 1)).tolist()
        checks = [
            self._language_checker.check_clauses(texts[start:stop])
            for start, stop in pairwise(bounds)
        ]
        is_readable = np.array([flag for check in checks for flag in check.is_readable], bool)
        groups = ClauseGroups(clauses[is_readable].reset_index(drop=True))
        return EncodedReviews(groups, self.encoder), [check.language for check in checks]

    def _predict_discovered_mentions(
        self, encoded: EncodedReviews, is_opinion: Bools
    ) -> tuple[pd.DataFrame, Bools]:
        """Return the mentions of discovered aspects, and whether each clause has any topic.

        `is_opinion` has one value per clause. A mention without an opinion clause is neutral.
        """
        groups = encoded.clause_groups
        if self.topics is None:
            return pd.DataFrame(), np.zeros(len(groups.clause_texts), bool)
        topic_ids = [topic.id for topic in self.topics.topics_]
        memberships = self.topics.memberships(groups.clause_texts, encoded.clause_vectors)
        is_member = memberships > self.topics.threshold
        is_mentioned = groups.max(is_member)
        weights = np.column_stack([self.topic_head_weights[topic_id] for topic_id in topic_ids])
        logits = compute_logits(encoded.clause_vectors, weights)
        mentions = collect_mentions(
            groups, topic_ids, is_mentioned, groups.max(memberships), memberships, logits
        )
        has_polarity = groups.max(is_member & is_opinion[:, None])
        mentions.loc[~has_polarity[is_mentioned], ["polarity", "p_positive"]] = "neutral", np.nan
        return mentions, np.asarray(is_member.any(axis=1))

    @cached_property
    def _language_checker(self) -> LanguageChecker:
        return LanguageChecker(self.languages, self.encoder.vocabulary, self.taxonomy.terms)


def compare_polarity_with_stars(model: Model, reviews: pd.DataFrame) -> pd.DataFrame:
    """Return the predicted polarity of `reviews` beside the polarity that their stars imply.

    There is one row per review and named aspect, and one with `POOLED_ASPECT_ID` for the whole
    review. Reviews with three stars or no rating are omitted. `is_positive` is from the stars, and
    `is_predicted_positive` from the model.
    """
    rated_reviews = reviews[compute_star_votes(reviews["stars"]) != 0].reset_index(drop=True)
    predictions = model.read(rated_reviews["text"].tolist())
    opinions = predictions.verdicts.query("reading == 'opinion'").reset_index(names="review")
    polarities = pd.concat(
        [opinions.assign(aspect_id=POOLED_ASPECT_ID), predictions.mentions.query("kind == 'named'")]
    )
    review_rows = rated_reviews.iloc[polarities["review"]]
    return review_rows.drop(columns=["text", "stars"]).assign(
        aspect_id=polarities["aspect_id"].to_numpy(),
        is_positive=review_rows["stars"].to_numpy() > 3,
        is_predicted_positive=polarities["p_positive"].to_numpy() >= 0.5,
    )


class ModelMetadata(BaseModel):
    """The schema of `MODEL_METADATA_FILE`."""

    format_version: int = MODEL_FORMAT_VERSION
    encoder: str
    """Name of the encoder's subdirectory in the `encoders_directory` of `read_model`."""
    counterparts: dict[str, str]
    languages: tuple[str, ...]
    taxonomy: Taxonomy
    keywords: list[KeywordLogits]
    """Per aspect, the logit that each keyword adds. Empty if the encoder was trained on it."""
    term_changes: TermChanges
    training: EncoderTrainingInfo
    has_topics: bool
    has_corrections: bool
    """Whether `CORRECTIONS_FILE`, the overrides built from user labels, was written."""

    @classmethod
    def load(cls, directory: Path) -> ModelMetadata:
        """Load the metadata of the model in `directory`, or raise `OutdatedModelError`."""
        content = json.loads((directory / MODEL_METADATA_FILE).read_bytes())
        if "format_version" not in content:
            raise OutdatedModelError(
                f"Model {directory.name} is from an earlier version of softabsa. Run "
                "`softabsa run --no-scrape` to fit a new one to the stored reviews and labels."
            )
        return cls.model_validate(content)


def write_model(model: Model, directory: Path) -> None:
    """Save `model`, without its encoder, in `directory`.

    The metadata file is written last, so its presence means that the directory is complete.
    """
    directory.mkdir(parents=True, exist_ok=True)
    classifier = model.aspect_classifier
    if model.topics:
        model.topics.save(directory)
    if classifier.corrections:
        save_file(classifier.corrections.to_arrays(), directory / CORRECTIONS_FILE)
    _save_weights(model.head_weights, directory / HEAD_WEIGHTS_FILE)
    _save_weights({"weights": classifier.mention_weights}, directory / MENTION_WEIGHTS_FILE)
    metadata = ModelMetadata(
        encoder=model.encoder.directory.name,
        counterparts=model.counterparts,
        languages=model.languages,
        taxonomy=model.taxonomy.model_copy(update={"examples_file": None}),
        keywords=classifier.keywords,
        term_changes=classifier.term_changes,
        training=model.training_info,
        has_topics=model.topics is not None,
        has_corrections=classifier.corrections is not None,
    )
    # The `.json` suffix lets `softabsa forget` find a temporary file left by a killed process.
    temporary_path = directory / "unfinished.json"
    with atomic_write(directory / MODEL_METADATA_FILE, temporary_path=temporary_path):
        temporary_path.write_text(metadata.model_dump_json(indent=2), encoding="utf-8")


def read_model(directory: Path, encoders_directory: Path) -> Model:
    """Load the model in `directory`, with its encoder from `encoders_directory`."""
    metadata = ModelMetadata.load(directory)
    encoder = FineTunedEncoder.load(encoders_directory / metadata.encoder)
    head_weights = load_file(directory / HEAD_WEIGHTS_FILE)
    # After these are removed, `head_weights` holds only the discovered aspects.
    polarity_weights = np.column_stack(
        [head_weights.pop(head_id) for head_id in (*metadata.taxonomy.aspect_ids, SHARED_HEAD_ID)]
    )
    corrections = None
    if metadata.has_corrections:
        corrections = Corrections.from_arrays(load_file(directory / CORRECTIONS_FILE))
    classifier = AspectClassifier(
        metadata.taxonomy,
        metadata.training.get_aspect_columns(metadata.taxonomy),
        load_file(directory / MENTION_WEIGHTS_FILE)["weights"],
        polarity_weights,
        metadata.keywords,
        metadata.term_changes,
        corrections,
    )
    topics = FittedTopics.load(directory) if metadata.has_topics else None
    return Model(
        encoder,
        metadata.training,
        classifier,
        topics,
        head_weights,
        metadata.counterparts,
        metadata.languages,
    )


def _save_weights(weights: dict[str, Floats], file: Path) -> None:
    save_file({name: np.ascontiguousarray(array) for name, array in weights.items()}, file)
