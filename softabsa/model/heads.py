"""The weakly labelled training corpus, and the training and evaluation of polarity heads.

There is one head per aspect, and a shared head (`SHARED_HEAD_ID`) that is trained on all aspects.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.metrics import f1_score

from softabsa.exceptions import NotEnoughReviewsError
from softabsa.model.fitted import POOLED_ASPECT_ID, Model
from softabsa.named.classifier import AspectClassifier
from softabsa.named.cluster_labels import INDETERMINABLE_ASPECT, label_cluster
from softabsa.named.retrieval import ExplicitTerms, find_explicit_terms
from softabsa.named.training_set import UserLabels
from softabsa.polarity.head import PolarityHead, TrainedHead, is_confident_label, train_heads
from softabsa.polarity.labelling_functions import compute_star_votes, compute_vader_votes
from softabsa.polarity.metrics import ClassificationMetrics, battery
from softabsa.polarity.weak_labels import WeakLabels, compute_weak_labels
from softabsa.predictions import SHARED_HEAD_ID
from softabsa.taxonomy.schema import Taxonomy
from softabsa.text.clauses import (
    TEST_SPLIT,
    TRAIN_SPLIT,
    VALIDATION_SPLIT,
    assign_splits,
    build_clause_table,
    normalise_text,
)
from softabsa.topics.fitted import FittedTopics
from softabsa.utils.arrays import EncodeFunction, Floats, ProgressCallback, compute_logits
from softabsa.utils.hashing import hash_texts

# The model that combines labelling functions assumes that they are independent. Those that use the
# same words are not, so its logits are overconfident and are clipped to this magnitude.
MAX_WEAK_LOGIT = 1.5
# A topic is mapped to a named aspect only if its clauses average this many of the aspect's terms.
MIN_COUNTERPART_TERMS_PER_CLAUSE = 0.25


@dataclass(frozen=True)
class TrainingCorpus:
    """The distinct clauses of the training reviews, with their weak labels and the user labels."""

    n_reviews: int
    clauses: pd.DataFrame
    """One row per distinct clause, as `build_distinct_clauses` returns."""
    weak_labels: WeakLabels
    labels: pd.DataFrame | None
    """The user's label table, with the columns `text`, `aspect_id` and `polarity`."""
    user_labels: UserLabels
    """Target arrays for `labels` and for the user's examples in the taxonomy."""

    @property
    def texts(self) -> list[str]:
        """The normalised text of each clause."""
        return list(self.clauses["text"].tolist())


@dataclass(frozen=True)
class FittedHeads:
    """The result of `fit_heads`."""

    heads: dict[str, TrainedHead]
    """Keyed by aspect id or `SHARED_HEAD_ID`."""
    counterparts: dict[str, str]
    """Maps a discovered aspect's id to that of the corresponding named aspect, if there is one."""
    metrics: pd.DataFrame
    """Metrics of each head on its test clauses, against the weak labels and against the stars."""


def prepare_corpus(
    reviews: pd.DataFrame,
    labels: pd.DataFrame | None,
    taxonomy: Taxonomy,
    vader: EncodeFunction = compute_vader_votes,
) -> TrainingCorpus:
    """Split `reviews` and the texts of `labels` into distinct clauses, and compute weak labels.

    `reviews` has the columns `text` and `stars`; `labels` has `text`, `aspect_id` and `polarity`.
    """
    if labels is not None:
        additional_texts = labels.loc[~labels["text"].isin(reviews["text"]), ["text"]]
        reviews = pd.concat([reviews, additional_texts.drop_duplicates()], ignore_index=True)
    clauses = build_distinct_clauses(reviews)
    if clauses.empty:
        raise NotEnoughReviewsError(
            f"At least one review with non-empty text is required; got 0 of {len(reviews)}."
        )
    weak_labels = compute_weak_labels(clauses, taxonomy, vader)
    user_labels = UserLabels.from_taxonomy_and_labels(taxonomy, labels)
    return TrainingCorpus(len(reviews), clauses, weak_labels, labels, user_labels)


def build_distinct_clauses(reviews: pd.DataFrame) -> pd.DataFrame:
    """Return one row per distinct clause of `reviews`, ordered by the hash of its text.

    The columns are `text`, `quote`, `split`, mean `stars` and `n_reviews`. A clause that occurs in
    several splits is assigned to the first of train, validation and test, to prevent leakage.
    """
    clauses = build_clause_table(reviews["text"])
    clauses["split"] = assign_splits(reviews["text"])[clauses["review"]]
    clauses["stars"] = reviews["stars"].to_numpy(dtype=float)[clauses["review"]]
    split_rank = clauses["split"].map({TRAIN_SPLIT: 0, VALIDATION_SPLIT: 1, TEST_SPLIT: 2})
    is_first_split = split_rank == split_rank.groupby(clauses["text"]).transform("min")
    occurrences = clauses[is_first_split].sort_values("quote")
    distinct = occurrences.groupby("text", as_index=False).agg(
        quote=("quote", "first"), split=("split", "first"), stars=("stars", "mean")
    )
    distinct["n_reviews"] = distinct["text"].map(clauses["text"].value_counts())
    return distinct.iloc[np.argsort(hash_texts(distinct["text"]))].reset_index(drop=True)


def fit_heads(
    corpus: TrainingCorpus,
    vectors: Floats,
    classifier: AspectClassifier,
    topics: FittedTopics | None,
    encode: EncodeFunction,
    head_template: PolarityHead,
    progress: ProgressCallback,
) -> FittedHeads:
    """Train a polarity head for each named and discovered aspect, and the shared head.

    Each head starts from the weights of `classifier` and is trained on the clauses that mention
    its aspect. `vectors` has the embeddings of `corpus.texts`. `head_template` holds the
    hyperparameters of every head.
    """
    taxonomy, detector = classifier.taxonomy, classifier.detector
    explicit_terms = find_explicit_terms(corpus.texts, taxonomy)
    named_members = detector.apply_thresholds(
        detector.compute_probabilities(vectors, explicit_terms.extraction_counts > 0)
    )
    topic_members = _assign_topics(topics, corpus.texts, vectors)
    # One row per clause and one boolean column per head: whether the clause mentions its aspect.
    members = pd.DataFrame(named_members, columns=taxonomy.aspect_ids).join(topic_members)
    members[SHARED_HEAD_ID] = members.any(axis=1)

    user_labels = corpus.user_labels.select(~corpus.user_labels.is_test)
    user_targets = pd.DataFrame(
        user_labels.polarity_targets, columns=[*taxonomy.aspect_ids, SHARED_HEAD_ID]
    )
    # The encoder's polarity weights, by head id. Discovered aspects use those of the shared head.
    priors: dict[str, Floats] = dict(
        zip(user_targets.columns, classifier.polarity_weights.T, strict=True)
    )
    initial_weights = np.column_stack(
        [priors.get(head_id, priors[SHARED_HEAD_ID]) for head_id in members]
    )
    clause_targets = _compute_soft_targets(
        corpus.weak_labels, compute_logits(vectors, initial_weights), members
    )
    clause_splits = corpus.clauses["split"].to_numpy(str)
    heads = train_heads(
        np.concatenate([vectors, encode([*map(normalise_text, user_labels.texts)])]),
        pd.concat([clause_targets, user_targets]),
        np.concatenate([clause_splits, np.full(len(user_labels.texts), TRAIN_SPLIT)]),
        priors,
        head_template,
        progress,
    )
    is_test = clause_splits == TEST_SPLIT
    # 1 for four or five stars, 0 for one or two, and otherwise 0.5, which is not evaluated.
    star_labels = (compute_star_votes(corpus.clauses["stars"]) + 1) / 2
    labels_by_kind = {
        "weak": corpus.weak_labels.p_positive[is_test],
        "stars": star_labels[is_test],
    }
    metrics = evaluate_heads(heads, vectors[is_test], members[is_test], labels_by_kind)
    return FittedHeads(heads, _find_counterparts(topic_members, explicit_terms, taxonomy), metrics)


def _assign_topics(topics: FittedTopics | None, texts: list[str], vectors: Floats) -> pd.DataFrame:
    """Return a boolean table with one row per text and one column per topic id."""
    if topics is None:
        return pd.DataFrame(index=range(len(texts)))
    is_member = topics.memberships(texts, vectors) > topics.threshold
    return pd.DataFrame(is_member, columns=[topic.id for topic in topics.topics_])


def _compute_soft_targets(
    weak_labels: WeakLabels, encoder_logits: Floats, members: pd.DataFrame
) -> pd.DataFrame:
    """Combine each clause's weak label with `encoder_logits`, for the aspects that it mentions.

    `members` marks those aspects, and other cells are NaN. Weak labels alone would mark a complaint
    in a five-star review as positive.
    """
    weak_logits = logit(weak_labels.p_positive).clip(-MAX_WEAK_LOGIT, MAX_WEAK_LOGIT)
    return members.mul(expit(weak_logits[:, None] + encoder_logits)).where(members)


def _find_counterparts(
    topic_members: pd.DataFrame, explicit_terms: ExplicitTerms, taxonomy: Taxonomy
) -> dict[str, str]:
    """Map each topic id to the named aspect whose terms its clauses match most often, if any."""
    aspect_indices = {
        str(topic_id): label_cluster(
            explicit_terms.extraction_counts[rows],
            explicit_terms.occurrence_counts[rows],
            MIN_COUNTERPART_TERMS_PER_CLAUSE,
        )
        for topic_id, rows in topic_members.items()
    }
    return {
        topic_id: taxonomy.aspect_ids[aspect_index]
        for topic_id, aspect_index in aspect_indices.items()
        if aspect_index != INDETERMINABLE_ASPECT
    }


def evaluate_heads(
    heads: Mapping[str, TrainedHead],
    vectors: Floats,
    members: pd.DataFrame,
    labels_by_kind: Mapping[str, Floats],
) -> pd.DataFrame:
    """Return one row of metrics per head and kind of label (the column `label_source`).

    `members` has a boolean column per head that selects its clauses. Labels are probabilities of
    positive polarity, and those near 0.5 are skipped.
    """
    rows = []
    for head_id, head in heads.items():
        p_positive = expit(compute_logits(vectors, head.weights))
        for label_source, labels in labels_by_kind.items():
            is_included = members[head_id].to_numpy() & is_confident_label(labels)
            metrics = battery(labels[is_included] > 0.5, p_positive[is_included].astype(float))
            rows.append(_build_metrics_row(head_id, head, label_source, metrics))
    return pd.DataFrame(rows)


def evaluate_on_user_labels(
    model: Model,
    heads: Mapping[str, TrainedHead],
    labels: pd.DataFrame | None,
) -> pd.DataFrame:
    """Return detection and polarity metrics of `model` on the test split of `labels`, per head.

    An optional `weight` column in `labels` corrects for unequal sampling probabilities. The rows'
    `label_source` is "gold", meaning user labels.
    """
    if labels is None:
        return pd.DataFrame()
    test_labels = labels[assign_splits(labels["text"]) == TEST_SPLIT]
    if test_labels.empty:
        return pd.DataFrame()
    texts = test_labels["text"].unique()
    predictions = model.read(texts.tolist(), ignore_user_labels=True)
    mentions = predictions.mentions.query("kind == 'named'")
    # One row per labelled or predicted (text, aspect). `source` is "left_only" if it is only
    # labelled, "right_only" if it is only predicted, and otherwise "both".
    pairs = pd.merge(
        test_labels.dropna(subset="aspect_id").drop_duplicates(["text", "aspect_id"]),
        mentions.assign(text=texts[mentions["review"]])[["text", "aspect_id", "p_positive"]],
        how="outer",
        on=["text", "aspect_id"],
        indicator="source",
    )
    weights = (
        test_labels.groupby("text")["weight"].first() if "weight" in test_labels else pd.Series()
    )
    pairs["weight"] = pairs["text"].map(weights).astype(float).fillna(1)
    pairs = pairs[pairs["polarity"] != "neutral"]
    rows = []
    for head_id in (SHARED_HEAD_ID, *model.taxonomy.aspect_ids):
        head_pairs = pairs if head_id == SHARED_HEAD_ID else pairs[pairs["aspect_id"] == head_id]
        detected_pairs = head_pairs[head_pairs["source"] == "both"]
        binary_pairs = detected_pairs[detected_pairs["polarity"].isin(["positive", "negative"])]
        is_positive = (binary_pairs["polarity"] == "positive").to_numpy()
        metrics = battery(is_positive, *binary_pairs[["p_positive", "weight"]].to_numpy(float).T)
        is_labelled = head_pairs["source"] != "right_only"
        is_predicted = head_pairs["source"] != "left_only"
        detection_f1 = (
            f1_score(is_labelled, is_predicted, sample_weight=head_pairs["weight"])
            if len(head_pairs)
            else None
        )
        row = _build_metrics_row(head_id, heads[head_id], "gold", metrics)
        rows.append(row | {"detection_f1": detection_f1})
    return pd.DataFrame(rows)


def _build_metrics_row(
    head_id: str, head: TrainedHead, label_source: str, metrics: ClassificationMetrics
) -> dict[str, object]:
    return {
        "aspect_id": POOLED_ASPECT_ID if head_id == SHARED_HEAD_ID else head_id,
        "label_source": label_source,
        # Whose weights are used: "own" (trained for this aspect), "encoder" or "shared".
        "head": "shared" if head_id == SHARED_HEAD_ID else head.kind,
        "head_note": head.note,  # why the head was not trained, or None
        "gamma": head.gamma,  # the exponent of the focal loss
        "n_train": head.n_train,
        **asdict(metrics),
    }
