"""Use of user labels: fitting corrections to a model, and overriding its predictions directly.

A correction overrides the prediction for a misclassified labelled text and for similar texts.
Target and probability arrays have a column per aspect, then a last one (`ANY_OPINION_COLUMN`) for
whether the text has any opinion. The fallback aspect is the catch-all for opinions without another.
In a DataFrame, the column `review` is a row index into the predicted reviews.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit

from softabsa.model.fitted import Model
from softabsa.named.classifier import AspectClassifier
from softabsa.named.corrections import SAME_TEXT_SIMILARITY, Corrections
from softabsa.named.fine_tuned_encoder import MIN_LABELS_FOR_FINE_TUNING
from softabsa.named.mentions import (
    MENTION_THRESHOLD,
    TOP_ASPECT_THRESHOLD,
    AspectScores,
    has_opinion,
)
from softabsa.named.new_aspects import BackgroundCorpus
from softabsa.named.passages import EncodedReviews
from softabsa.named.readout import ANY_OPINION_COLUMN
from softabsa.named.training_set import UserLabels
from softabsa.predictions import (
    COMPLAINT_POLARITIES,
    P_POSITIVE_BY_POLARITY,
    Predictions,
    aggregate_polarity_logits,
    compute_overall_polarity,
)
from softabsa.utils.arrays import Floats, Ints
from softabsa.utils.hashing import hash_texts

# Below this probability, there is no evidence of which clause contains a missed aspect.
MIN_CLAUSE_MENTION_PROBABILITY = 0.05
MIN_CORRECTION_SIMILARITY = 0.5  # a correction never applies to a less similar text
# Errors that remain after fine-tuning on many labels are mostly label noise, and must not be
# generalised to other texts.
MIN_CORRECTION_SIMILARITY_AFTER_FINE_TUNING = 0.9
CORRECTION_WHITENING_SHRINKAGE = 2  # higher values weaken the whitening of compared embeddings
# Common texts such as "nice app" have close embeddings, so one unusual label could change a tenth
# of all predictions. A correction applies to at most this fraction or this number of reviews,
# whichever is larger.
MAX_CORRECTED_FRACTION, MIN_CORRECTED_REVIEW_LIMIT = 0.005, 30
MISCLASSIFICATIONS_PER_BATCH = 256
MENTION_KEY_COLUMNS = ["review", "aspect_id"]


def fit_corrections(model: Model, user_labels: UserLabels, background: BackgroundCorpus) -> Model:
    """Return a copy of `model` with corrections for the `user_labels` that it misclassifies.

    `background` holds the training clauses, on which each correction's effect is measured.
    """
    classifier = replace(model.aspect_classifier, corrections=None)
    encoded, _ = model.encode_reviews(user_labels.texts)
    scores = classifier.compute_scores(encoded)
    mention_overrides, polarity_overrides = _find_misclassifications(
        classifier, user_labels, encoded, scores
    )
    if not np.isnan(np.hstack([mention_overrides, polarity_overrides])).all():
        corrections = _build_corrections(
            classifier, encoded, scores, mention_overrides, polarity_overrides, background
        )
        corrections = _restrict_corrections(corrections, classifier, background)
        if model.training_info.n_labelled >= MIN_LABELS_FOR_FINE_TUNING:
            min_similarity = corrections.min_similarity.clip(
                MIN_CORRECTION_SIMILARITY_AFTER_FINE_TUNING
            )
            corrections = replace(corrections, min_similarity=min_similarity)
        classifier = replace(classifier, corrections=corrections)
    return replace(model, aspect_classifier=classifier)


def _find_misclassifications(
    classifier: AspectClassifier,
    user_labels: UserLabels,
    encoded: EncodedReviews,
    scores: AspectScores,
) -> tuple[Floats, Floats]:
    """Return mention and polarity overrides for each review in `encoded`.

    They hold the label where the prediction is wrong, and NaN where it is right or unlabelled.
    """
    taxonomy, groups = classifier.taxonomy, encoded.clause_groups
    mention_targets = user_labels.mention_targets[groups.review_indices]
    polarity_targets = user_labels.polarity_targets[groups.review_indices, :ANY_OPINION_COLUMN]
    # A missing aspect is not a negative label if the aspect is critical, since annotators often
    # omit those, or if it is new and no complete label uses it, since the labels may predate it.
    # A label is complete if it lists all the aspects of its text.
    is_critical = np.array([aspect.critical for aspect in taxonomy.aspects])
    is_new = np.array([column is None for column in classifier.encoder_columns])
    complete_targets = user_labels.mention_targets[
        ~np.isnan(user_labels.mention_targets[:, ANY_OPINION_COLUMN]), :ANY_OPINION_COLUMN
    ]
    is_unused = is_new & ~(complete_targets == 1).any(axis=0)
    is_complete = ~np.isnan(mention_targets[:, [ANY_OPINION_COLUMN]])
    aspect_targets = mention_targets[:, :ANY_OPINION_COLUMN]
    aspect_targets[is_complete & (is_critical | is_unused) & (aspect_targets == 0)] = np.nan

    is_predicted = np.column_stack(
        [
            classifier.detector.apply_thresholds(scores.review_probabilities),
            has_opinion(scores.review_probabilities),
        ]
    )
    is_wrong = ~np.isnan(mention_targets) & (is_predicted != mention_targets)
    # In a misclassified review, also override each absent aspect that could become the top aspect
    # once the wrong one is removed.
    may_be_top = (mention_targets == 0) & (scores.review_probabilities > TOP_ASPECT_THRESHOLD)
    is_wrong |= may_be_top & is_wrong.any(axis=1, keepdims=True)
    if taxonomy.fallback_index is not None:
        is_wrong[:, taxonomy.fallback_index] = False  # derived from the other aspects

    p_positive = expit(
        aggregate_polarity_logits(
            groups, scores.clause_probabilities[:, :ANY_OPINION_COLUMN], scores.polarity_logits
        )
    )
    is_binary = np.isin(polarity_targets, (0, 1))
    needs_polarity = is_binary & (
        is_wrong[:, :ANY_OPINION_COLUMN] | ((p_positive >= 0.5) != polarity_targets)
    )
    return (
        np.where(is_wrong, mention_targets, np.nan),
        np.where(needs_polarity, polarity_targets, np.nan),
    )


def _build_corrections(
    classifier: AspectClassifier,
    encoded: EncodedReviews,
    scores: AspectScores,
    mention_overrides: Floats,
    polarity_overrides: Floats,
    background: BackgroundCorpus,
) -> Corrections:
    """Return a correction for each review, and for each clause that is responsible for an error.

    For a missed aspect, that is the review's most probable clause. Otherwise, it is every clause
    that is predicted to mention the aspect.
    """
    groups = encoded.clause_groups
    is_mentioned = scores.clause_probabilities > MENTION_THRESHOLD
    is_top_clause = scores.clause_probabilities == groups.broadcast_to_clauses(
        groups.max(scores.clause_probabilities)
    )
    is_added = groups.broadcast_to_clauses(mention_overrides == 1)
    is_responsible = np.where(
        is_added,
        is_top_clause & (scores.clause_probabilities > MIN_CLAUSE_MENTION_PROBABILITY),
        is_mentioned,
    )
    clause_overrides = [
        np.where(
            is_responsible[:, : overrides.shape[1]], groups.broadcast_to_clauses(overrides), np.nan
        )
        for overrides in (mention_overrides, polarity_overrides)
    ]
    has_override = ~np.isnan(np.hstack(clause_overrides)).all(axis=1)
    # The clause of a single-clause review is already covered by the row of that review.
    clause_rows = groups.broadcast_to_clauses(groups.clause_counts > 1) & has_override
    keys = hash_texts(groups.review_texts)
    vectors = np.concatenate([encoded.review_vectors, encoded.clause_vectors[clause_rows]])
    whitening = background.compute_whitening_matrix(CORRECTION_WHITENING_SHRINKAGE)
    return Corrections(
        whitening=np.vstack([whitening, -background.mean_vector @ whitening]),
        keys=np.concatenate([keys, groups.broadcast_to_clauses(keys)[clause_rows]]),
        features=classifier.compute_correction_features(vectors),
        min_similarity=np.full(len(vectors), MIN_CORRECTION_SIMILARITY, np.float32),
        mentioned=np.concatenate([mention_overrides, clause_overrides[0][clause_rows]]),
        positive=np.concatenate([polarity_overrides, clause_overrides[1][clause_rows]]),
    )


def _restrict_corrections(
    corrections: Corrections, classifier: AspectClassifier, background: BackgroundCorpus
) -> Corrections:
    """Limit how many reviews each correction affects, and drop the rows that have no effect."""
    is_error = ~np.isnan(np.hstack([corrections.mentioned, corrections.positive])).all(axis=1)
    error_features, whitening = corrections.features.select(is_error), corrections.whitening
    clause_features = classifier.compute_correction_features(
        background.vectors[: len(background.clauses)]
    )
    review_counts = np.array(background.review_counts)
    min_similarity = corrections.min_similarity.copy()
    min_similarity[is_error] = [
        _compute_min_similarity(similarities, review_counts)
        for start in range(0, is_error.sum(), MISCLASSIFICATIONS_PER_BATCH)
        for similarities in error_features.select(
            slice(start, start + MISCLASSIFICATIONS_PER_BATCH)
        ).compute_similarity(clause_features, whitening)
    ]
    # A correctly classified text is needed only to block the correction of a similar text.
    is_needed = (
        corrections.features.compute_similarity(error_features, whitening).max(axis=1)
        >= MIN_CORRECTION_SIMILARITY
    )
    return replace(corrections, min_similarity=min_similarity).select(is_needed)


def _compute_min_similarity(similarities: Floats, review_counts: Ints) -> float:
    """Return the similarity threshold that limits how many reviews one correction applies to.

    Both arrays have one value per training clause: its similarity to the correction, and the number
    of reviews that contain it.
    """
    neighbours = np.flatnonzero(similarities >= MIN_CORRECTION_SIMILARITY)
    neighbours = neighbours[np.argsort(-similarities[neighbours], kind="stable")]
    max_reviews = max(MAX_CORRECTED_FRACTION * review_counts.sum(), MIN_CORRECTED_REVIEW_LIMIT)
    excess_neighbours = neighbours[review_counts[neighbours].cumsum() > max_reviews]
    return (
        min(float(similarities[excess_neighbours[0]]) + 1e-3, SAME_TEXT_SIMILARITY)
        if len(excess_neighbours)
        else MIN_CORRECTION_SIMILARITY
    )


def apply_user_labels(
    predictions: Predictions, texts: pd.Series, labels: pd.DataFrame
) -> Predictions:
    """Replace all named-aspect mentions of the labelled reviews with their `labels`.

    `labels` has the columns `review`, `aspect_id` and `polarity`. `texts` has the review texts by
    `review`, which are the evidence of mentions that the model did not predict.
    """
    mentions = predictions.mentions
    is_replaced = mentions["review"].isin(labels["review"]) & (mentions["kind"] == "named")
    return _replace_mentions(predictions, texts, is_replaced, labels)


def apply_user_decisions(
    predictions: Predictions, texts: pd.Series, decisions: pd.DataFrame
) -> Predictions:
    """Confirm or reject one mention per row of `decisions` (`review`, `aspect_id`, `status`).

    The status "confirmed" sets a negative mention of the aspect, and any other removes the mention.
    """
    mentions = predictions.mentions
    has_decision = pd.MultiIndex.from_frame(mentions[MENTION_KEY_COLUMNS]).isin(
        pd.MultiIndex.from_frame(decisions[MENTION_KEY_COLUMNS])
    )
    labels = decisions[MENTION_KEY_COLUMNS].assign(polarity="negative")
    labels["aspect_id"] = labels["aspect_id"].where(decisions["status"] == "confirmed")
    return _replace_mentions(predictions, texts, pd.Series(has_decision, mentions.index), labels)


def _replace_mentions(
    predictions: Predictions, texts: pd.Series, is_replaced: pd.Series, labels: pd.DataFrame
) -> Predictions:
    """Replace the mentions marked by `is_replaced` with `labels`, and recompute overall polarity.

    A label with a null `aspect_id` adds no mention, but its review is still recomputed.
    """
    if labels.empty:
        return predictions
    predicted_mentions = pd.concat(
        [predictions.mentions, predictions.borderline_mentions]
    ).drop_duplicates(MENTION_KEY_COLUMNS)
    new_mentions = (
        labels.dropna(subset="aspect_id")[[*MENTION_KEY_COLUMNS, "polarity"]]
        .astype({"aspect_id": str})
        .merge(
            predicted_mentions[[*MENTION_KEY_COLUMNS, "is_implicit", "evidence"]],
            how="left",
            on=MENTION_KEY_COLUMNS,
        )
    )
    new_mentions = new_mentions.assign(
        kind="named",
        membership=1.0,
        is_labelled=True,
        p_positive=new_mentions["polarity"].map(P_POSITIVE_BY_POLARITY).astype(float),
        evidence=new_mentions["evidence"].fillna(new_mentions["review"].map(texts)),
    )
    mentions = pd.concat([predictions.mentions[~is_replaced], new_mentions], ignore_index=True)
    mentions["is_labelled"] = mentions["is_labelled"].eq(True)

    named_mentions = mentions[mentions["kind"] == "named"]
    is_opinion = named_mentions["polarity"].isin(["positive", *COMPLAINT_POLARITIES])
    review_predictions = predictions.verdicts.copy()
    review_predictions.loc[labels["review"], "reading"] = "no_opinion"
    review_predictions.loc[named_mentions.loc[is_opinion, "review"], "reading"] = "opinion"
    review_predictions["polarity"] = compute_overall_polarity(review_predictions, named_mentions)
    return Predictions(review_predictions, mentions, predictions.borderline_mentions)
