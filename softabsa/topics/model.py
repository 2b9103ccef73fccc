"""`TopicModel`: clusters a substrate, audits K, describes topics and keeps ids across refits.

Content words are the lemmas that are not stop words. A clause has a specific subject if one of
them is neither general ("app", "good") nor vague ("problem", "fix").
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment, minimize_scalar
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import normalize
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted
from threadpoolctl import threadpool_limits

from softabsa.text.words import extract_content_words, has_specific_subject, tokenise_words
from softabsa.topics.audit import (
    BootstrapAudit,
    compute_cluster_stabilities,
    compute_contingency_table,
    compute_jaccard_indices,
    run_bootstrap,
)
from softabsa.topics.descriptions import TopicDescriber, choose_topic_examples
from softabsa.topics.fitted import (
    FittedTopics,
    Topic,
    TopicEvent,
    TopicProjection,
    compute_word_features,
)
from softabsa.topics.k_search import (
    KSearch,
    KSearchResult,
    create_default_k_search,
    fit_final_clusters,
)
from softabsa.topics.kmeans import WeightedPoints
from softabsa.topics.substrates import SpectralEmbedding, Substrate
from softabsa.utils.arrays import Floats, Ints, ProgressCallback, ignore_progress
from softabsa.utils.hashing import compute_fingerprint, hash_texts

MAX_TOPIC_MODEL_CLAUSES = 10_000
MAX_RESAMPLED_CLAUSES = 4000  # bounds the audit's time; smaller resamples make K noisy
# An old and a new topic match from this Jaccard index, at which equal sizes share half the clauses.
MIN_SAME_TOPIC_JACCARD = 1 / 3
PROJECTION_RIDGE_ALPHA = 0.1
TEMPERATURE_BOUNDS = (0.01, 1.0)


class TopicModel(FittedTopics, BaseEstimator):
    """Discover topics in normalised clauses, with a bootstrap audit of their number, K.

    Parameters
    ----------
    substrate : Substrate, default=None
        Maps clauses to the coordinates that are clustered. None means `SpectralEmbedding()`.
    k_range : tuple of (int, int), default=None
        Minimum and maximum K, inclusive. By default the range grows with the number of clauses.
    n_replicates : int, default=500
        Number of bootstrap replicates in the audit. Each repeats the K search on one resample.
    temperature : float, default=None
        Softmax temperature of the memberships. None calibrates it by cross-validation.
    threshold : float, default=0.5
        A clause belongs to a topic if its membership exceeds this value.
    random_state : int, default=0
        Seed of the resampling, the substrate and k-means.
    n_jobs : int or None, default=-1
        Number of joblib workers for the audit.

    Attributes
    ----------
    topics_ : list of Topic
        The topics, in the order of the columns of `memberships`.
    events_ : list of TopicEvent
        Births, splits, merges and retirements of topics since the previous fit.
    audit_ : BootstrapAudit
        The bootstrap distribution of K, and the K in use.
    placement_ : TopicProjection
        The linear map and centroids that score unseen clauses.
    keys_ : ndarray of shape (n_training_clauses,)
        Text hash of each distinct training clause.
    labels_ : ndarray of shape (n_training_clauses,)
        Index in `topics_` of each training clause's cluster, aligned with `keys_`.
    """

    def __init__(
        self,
        substrate: Substrate | None = None,
        *,
        k_range: tuple[int, int] | None = None,
        n_replicates: int = 500,
        temperature: float | None = None,
        threshold: float = 0.5,
        random_state: int = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.substrate = substrate
        self.k_range = k_range
        self.n_replicates = n_replicates
        self.temperature = temperature
        self.threshold = threshold
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(
        self,
        texts: Sequence[str],
        vectors: Floats,
        previous: FittedTopics | None = None,
        *,
        stars: ArrayLike | None = None,
        quotes: Sequence[str] | None = None,
        progress: ProgressCallback = ignore_progress,
    ) -> Self:
        """Fit the topics on the normalised clauses `texts` and their embeddings `vectors`.

        A topic that matches one of `previous` keeps that topic's id and name; `previous` may have
        been fitted with a different encoder. `stars` and `quotes` (the clauses before
        normalisation) are used only to select and display examples.
        """
        check_consistent_length(texts, vectors, stars, quotes)
        clauses = _select_training_clauses(texts, stars, quotes)
        k_search = create_default_k_search(len(clauses), self.k_range)
        # The column `row` holds each training clause's index in `texts` and `vectors`.
        vectors = check_array(np.asarray(vectors)[clauses["row"]], dtype=np.float32)
        self.keys_ = clauses.index.to_numpy()
        # Each clause's cluster in `previous`, or -1 for a clause that it was not fitted on.
        old_labels = (
            _look_up_labels(self.keys_, previous) if previous else np.full(len(clauses), -1)
        )
        with threadpool_limits(1):  # on matrices this small, BLAS threads only add overhead
            substrate = clone(self.substrate or SpectralEmbedding())
            substrate.fit(clauses["text"].tolist(), vectors)
            replicates = self._run_audit(substrate, k_search, previous, progress)
            k = self.audit_.k
            rows = np.arange(len(clauses))
            coordinates = substrate.coordinates(rows, k_search.k_max, self.random_state)
            points = WeightedPoints(
                coordinates[:, :k] if substrate.uses_first_k_coordinates else coordinates
            )
            self.labels_ = fit_final_clusters(points, k, replicates, old_labels)
            self._fit_projection(clauses, vectors if substrate.reads == "vectors" else None, points)
            self.topics_ = self._describe_topics(clauses, points, replicates)
        self._assign_topic_ids(previous.topics_ if previous else [], old_labels, texts)
        return self

    def memberships(self, texts: Sequence[str], vectors: Floats) -> Floats:
        """Return soft memberships of shape (n_clauses, n_topics); raise if not fitted."""
        check_is_fitted(self)
        return super().memberships(texts, vectors)

    def _run_audit(
        self,
        substrate: Substrate,
        k_search: KSearch,
        previous: FittedTopics | None,
        progress: ProgressCallback,
    ) -> list[KSearchResult]:
        """Set `audit_`, and return the bootstrap replicates."""
        replicates = run_bootstrap(
            substrate,
            k_search,
            self.n_replicates,
            max_rows=MAX_RESAMPLED_CLAUSES,
            seed=self.random_state,
            n_jobs=self.n_jobs,
            progress=progress,
        )
        previous_k = previous.audit_.k if previous else None
        self.audit_ = BootstrapAudit.from_best_ks(
            [replicate.best_k for replicate in replicates], k_search.k_values, previous_k
        )
        return replicates

    def _fit_projection(
        self, clauses: pd.DataFrame, vectors: Floats | None, points: WeightedPoints
    ) -> None:
        """Set `placement_`. If `vectors` is None, the projection uses word features."""
        texts = clauses["text"].tolist()
        self.placement_ = fit_topic_projection(texts, vectors, points.unit_vectors, self.labels_)
        if self.temperature is not None:
            self.placement_ = replace(self.placement_, temperature=self.temperature)

    def _describe_topics(
        self, clauses: pd.DataFrame, points: WeightedPoints, replicates: list[KSearchResult]
    ) -> list[Topic]:
        """Return one `Topic` per cluster, with a provisional id that hashes its clauses."""
        describer = TopicDescriber(clauses["text"].tolist())
        stabilities = compute_cluster_stabilities(self.labels_, self.audit_.k, replicates)
        topics = []
        for label, centroid in enumerate(self.placement_.centroids):
            is_member = self.labels_ == label
            members = clauses.assign(centroid_similarity=points.unit_vectors @ centroid)[is_member]
            topics.append(
                Topic(
                    id=compute_fingerprint(self.keys_[is_member].tolist()),
                    name=describer.choose_name(is_member),
                    top_terms=describer.extract_top_terms(is_member),
                    examples=choose_topic_examples(members),
                    stability=float(stabilities[label]),
                )
            )
        return topics

    def _assign_topic_ids(
        self, old_topics: list[Topic], old_labels: Ints, texts: Sequence[str]
    ) -> None:
        """Give matched topics their old id and name, and the others a new id; set `events_`.

        A name is not inherited if one of its words is no longer in `texts`, as after an erasure.
        """
        vocabulary = set(tokenise_words(" ".join(texts))) if old_topics else set()
        vocabulary |= set(extract_content_words(" ".join(vocabulary)))
        is_shared, old_ids = old_labels >= 0, [topic.id for topic in old_topics]
        shape = len(old_topics), len(self.topics_)
        contingency = compute_contingency_table(
            old_labels[is_shared], self.labels_[is_shared], shape
        )
        matches = match_topics(contingency)
        for label, topic in enumerate(self.topics_):
            if label in matches:
                old_topic = old_topics[matches[label]]
                is_name_valid = vocabulary.issuperset(tokenise_words(old_topic.name.lower()))
                name = old_topic.name if is_name_valid else topic.name
                self.topics_[label] = replace(topic, id=old_topic.id, name=name)
            else:
                # Hash the topic's clauses and the previous ids instead of using a counter, which
                # would reuse ids if an earlier model were restored.
                self.topics_[label] = replace(
                    topic, id=f"topic-{compute_fingerprint(topic.id, old_ids)[:8]}"
                )
        new_ids = [topic.id for topic in self.topics_]
        self.events_ = infer_topic_events(contingency, old_ids, new_ids)


def _select_training_clauses(
    texts: Sequence[str], stars: ArrayLike | None, quotes: Sequence[str] | None
) -> pd.DataFrame:
    """Return the distinct texts that have a specific subject and at least two content words.

    The result is indexed and sorted by text hash, and has at most `MAX_TOPIC_MODEL_CLAUSES` rows.
    Its `row` column is an index into `texts`, and `stars` is the mean over a text's duplicates.
    """
    clauses = pd.DataFrame(
        {"text": list(texts), "quote": list(texts if quotes is None else quotes)}
    )
    clauses["stars"] = np.nan if stars is None else np.asarray(stars, float)
    clauses["row"] = range(len(clauses))
    # Sorting and aggregating with "first" is much faster than aggregating strings with "min".
    clauses = clauses.sort_values("quote", kind="stable")
    distinct_clauses = clauses.groupby(hash_texts(clauses["text"].tolist())).agg(
        {"text": "first", "quote": "first", "stars": "mean", "row": "first"}
    )
    rows = (
        row
        for row, text in enumerate(distinct_clauses["text"].tolist())
        if has_specific_subject(text) and len(extract_content_words(text)) > 1
    )
    return distinct_clauses.iloc[list(islice(rows, MAX_TOPIC_MODEL_CLAUSES))]


def _look_up_labels(keys: Ints, topics: FittedTopics) -> Ints:
    """Return the cluster label of each of `keys`, or -1 if `topics` was not fitted on the key."""
    return np.asarray(pd.Series(topics.labels_, topics.keys_).reindex(keys, fill_value=-1))


def fit_topic_projection(
    texts: Sequence[str], vectors: Floats | None, coordinates: Floats, labels: Ints
) -> TopicProjection:
    """Fit a ridge regression to `coordinates` from `vectors`, or from words if `vectors` is None.

    The temperature is calibrated on cross-validated predictions of the coordinates.
    """
    vocabulary, features = None, vectors
    if vectors is None:
        vocabulary = sorted({word for text in texts for word in extract_content_words(text)})
        features = compute_word_features(texts, vocabulary)
    ridge = Ridge(alpha=PROJECTION_RIDGE_ALPHA).fit(features, coordinates)
    cluster_sums = [coordinates[labels == label].sum(axis=0) for label in range(labels.max() + 1)]
    centroids = normalize(cluster_sums)
    held_out_coordinates = cross_val_predict(ridge, features, coordinates)
    temperature = calibrate_temperature(held_out_coordinates, centroids, labels)
    return TopicProjection(
        vocabulary, ridge.coef_.T.copy(), ridge.intercept_, centroids, temperature
    )


def calibrate_temperature(coordinates: Floats, centroids: Floats, labels: Ints) -> float:
    """Return the softmax temperature that maximises the likelihood of `labels`."""
    scores, rows = coordinates @ centroids.T, np.arange(len(labels))

    def compute_loss(temperature: float) -> float:
        return float(-log_softmax(scores / temperature, axis=1)[rows, labels].mean())

    result = minimize_scalar(compute_loss, bounds=TEMPERATURE_BOUNDS, options={"xatol": 1e-4})
    return float(result.x)


def match_topics(contingency: Ints) -> dict[int, int]:
    """Map new topic labels one-to-one to old labels, by Jaccard index; omit unmatched topics.

    `contingency[old, new]` counts the clauses that the two topics share.
    """
    similarity = compute_jaccard_indices(contingency)
    pairs = zip(*linear_sum_assignment(similarity, maximize=True), strict=True)
    return {
        int(new): int(old) for old, new in pairs if similarity[old, new] >= MIN_SAME_TOPIC_JACCARD
    }


def infer_topic_events(
    contingency: Ints, old_ids: Sequence[str], new_ids: Sequence[str]
) -> list[TopicEvent]:
    """Return a birth or split for each added id, and a merge or retirement for each removed id.

    An added topic is a split if most of its shared clauses come from one old topic. A removed topic
    is a merge if most of its shared clauses go to one new topic.

    `contingency[old, new]` counts the clauses that the two topics share.
    """
    events = []
    for topic_id, counts_by_old_topic in zip(new_ids, contingency.T, strict=True):
        if topic_id not in old_ids:
            parent_id = _find_majority_id(counts_by_old_topic, old_ids)
            events.append(TopicEvent(topic_id, "split" if parent_id else "birth", parent_id))
    for topic_id, counts_by_new_topic in zip(old_ids, contingency, strict=True):
        if topic_id not in new_ids:
            target_id = _find_majority_id(counts_by_new_topic, new_ids)
            events.append(TopicEvent(topic_id, "merge" if target_id else "retirement", target_id))
    return events


def _find_majority_id(counts: Ints, ids: Sequence[str]) -> str | None:
    """Return the id that has more than half of the total of `counts`, or None."""
    return ids[int(counts.argmax())] if 2 * counts.max(initial=0) > counts.sum() else None
