"""Fitted topics: scoring, saving and loading, without importing scikit-learn.

A clause has a specific subject if one of its non-stop words is neither general ("app", "good") nor
vague ("problem", "fix").
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import TypeAdapter
from safetensors.numpy import load_file, save_file
from scipy.special import softmax

from softabsa.exceptions import SoftabsaError
from softabsa.text.words import extract_content_words, has_specific_subject
from softabsa.topics.audit import BootstrapAudit
from softabsa.utils.arrays import Floats, Ints


@dataclass(frozen=True)
class Topic:
    """A discovered aspect and its description."""

    id: str
    name: str
    top_terms: tuple[str, ...]
    examples: tuple[str, ...]
    stability: float
    """Mean Jaccard index with the most similar cluster of each bootstrap replicate."""


@dataclass(frozen=True)
class TopicEvent:
    """The addition or removal of a topic id between two fits."""

    topic_id: str
    event: Literal["birth", "split", "merge", "retirement"]
    related_id: str | None = None
    """The topic that `topic_id` split from or merged into."""


@dataclass(frozen=True)
class TopicProjection:
    """A linear map from clause features to substrate coordinates, and the topics' centroids.

    The map replaces the substrate after fitting, so every substrate scores unseen clauses with one
    matrix product and is saved as plain arrays.
    """

    vocabulary: list[str] | None
    """The words used as features, or None if the features are sentence embeddings."""
    weights: Floats
    intercept: Floats
    centroids: Floats
    temperature: float
    """The softmax temperature of the memberships."""

    def compute_memberships(self, texts: Sequence[str], vectors: Floats) -> Floats:
        """Return memberships of shape (n_clauses, n_topics).

        With word features, a clause that has no word of `vocabulary` gets a row of zeros.
        """
        features: Any = vectors
        if self.vocabulary is not None:
            features = compute_word_features(texts, self.vocabulary)
        if features.shape[1] != len(self.weights):
            raise SoftabsaError(
                f"The topics were fitted on vectors of {len(self.weights)} dimensions; "
                f"got {features.shape[1]}. Use the same encoder, or refit the topics."
            )
        coordinates = features @ self.weights + self.intercept
        memberships = compute_soft_memberships(coordinates, self.centroids, self.temperature)
        if self.vocabulary is not None:
            memberships[features.getnnz(axis=1) == 0] = 0
        return memberships.astype(np.float32)


class FittedTopics:
    """The fitted state of a `TopicModel`, whose docstring describes the attributes."""

    threshold: float
    topics_: list[Topic]
    events_: list[TopicEvent]
    audit_: BootstrapAudit
    placement_: TopicProjection
    """The projection that scores unseen clauses. It is saved under the key "placement"."""
    keys_: Ints
    """The text hash of each training clause."""
    labels_: Ints
    """Each training clause's index in `topics_`, aligned with `keys_`."""

    def memberships(self, texts: Sequence[str], vectors: Floats) -> Floats:
        """Return soft memberships of shape (n_clauses, n_topics).

        A clause without a specific subject, such as "bad app", gets a row of zeros.
        """
        if len(texts) != len(vectors):
            raise ValueError(
                f"texts and vectors must have the same length; got {len(texts)} and {len(vectors)}."
            )
        if not len(texts):
            return np.zeros((0, len(self.topics_)), np.float32)
        memberships = self.placement_.compute_memberships(texts, vectors)
        memberships[~np.fromiter(map(has_specific_subject, texts), bool)] = 0
        return memberships

    def predict(self, texts: Sequence[str], vectors: Floats) -> Ints:
        """Return each clause's index in `topics_`, or -1 if no membership exceeds `threshold`."""
        memberships = self.memberships(texts, vectors)
        return np.where(memberships.max(axis=1) > self.threshold, memberships.argmax(axis=1), -1)

    def coverage(self, texts: Sequence[str], vectors: Floats) -> float:
        """Return the fraction of clauses with three or more non-stop words that get a topic."""
        has_enough_words = np.array([len(extract_content_words(text)) >= 3 for text in texts])
        return float(
            (self.predict(texts, vectors)[has_enough_words] >= 0).sum()
            / np.maximum(has_enough_words.sum(), 1)
        )

    def save(self, directory: Path) -> None:
        """Write the state that scoring and refitting need, which excludes the substrate."""
        directory.mkdir(parents=True, exist_ok=True)
        projection = asdict(self.placement_)
        arrays = {name: projection.pop(name) for name in ("weights", "intercept", "centroids")}
        save_file(
            arrays | {"keys": self.keys_, "labels": self.labels_}, directory / "topics.safetensors"
        )
        metadata = {
            "threshold": self.threshold,
            "placement": projection,
            "audit": asdict(self.audit_),
            "topics": [asdict(topic) for topic in self.topics_],
            "events": [asdict(event) for event in self.events_],
        }
        (directory / "topics.json").write_text(json.dumps(metadata, indent=2))

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Load the topics that `save` wrote to `directory`."""
        metadata = json.loads((directory / "topics.json").read_text())
        arrays = load_file(directory / "topics.safetensors")
        model = cls()
        model.threshold = metadata["threshold"]
        model.keys_, model.labels_ = arrays.pop("keys"), arrays.pop("labels")
        model.placement_ = TopicProjection(**metadata["placement"] | arrays)
        model.audit_ = TypeAdapter(BootstrapAudit).validate_python(metadata["audit"])
        # Names saved by version 0.1 may have the prefix "Various: ".
        model.topics_ = [
            replace(topic, name=topic.name.removeprefix("Various: ").capitalize())
            for topic in TypeAdapter(list[Topic]).validate_python(metadata["topics"])
        ]
        model.events_ = TypeAdapter(list[TopicEvent]).validate_python(metadata["events"])
        return model


def compute_soft_memberships(
    coordinates: Floats, centroids: Floats, temperature: float = 1.0
) -> Floats:
    """Return the softmax of inner products with `centroids` (Soft-Aspect paper, equation 1)."""
    return np.asarray(softmax(coordinates @ centroids.T / temperature, axis=1))


def compute_word_features(texts: Sequence[str], vocabulary: list[str]) -> Any:
    """Return a sparse, L2-normalised, binary bag-of-words matrix over `vocabulary`."""
    # scikit-learn is slow to import, and the default substrate does not use word features.
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.preprocessing import normalize

    vectoriser = CountVectorizer(analyzer=extract_content_words, vocabulary=vocabulary, binary=True)
    return normalize(vectoriser.transform(texts))
