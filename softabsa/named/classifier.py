"""Classifier of named aspects and their polarity, on the encoder's outputs for whole reviews.

Weights and probabilities have a column per aspect, then a last one (`ANY_OPINION_COLUMN`) for
whether the text has any opinion. A term is a word or phrase that the taxonomy lists for an aspect.
The fallback aspect is the taxonomy's optional catch-all for opinions that have no other aspect.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from softabsa.named.corrections import CorrectionFeatures, Corrections
from softabsa.named.fine_tuned_encoder import EncoderTrainingInfo, FineTunedEncoder
from softabsa.named.mentions import (
    MENTION_THRESHOLD,
    TERM_MATCH_LOGIT,
    AspectScores,
    MentionDetector,
    TermChanges,
    has_opinion,
)
from softabsa.named.new_aspects import (
    BackgroundCorpus,
    KeywordLogits,
    NewAspectLearner,
    compute_keyword_logits,
)
from softabsa.named.passages import EncodedReviews
from softabsa.named.readout import ANY_OPINION_COLUMN, PassageOutputs
from softabsa.named.training_set import UserLabels
from softabsa.predictions import aggregate_polarity_logits, collect_mentions
from softabsa.taxonomy.schema import Taxonomy
from softabsa.taxonomy.terms import TermMatcher
from softabsa.text.clauses import normalise_text
from softabsa.utils.arrays import Bools, Floats, compute_logits
from softabsa.utils.hashing import hash_texts

# For an aspect that the encoder was not trained on, the weight of the best clause's probability.
# The remainder goes to the passage's, which discounts a word that is only used in passing.
CLAUSE_MENTION_WEIGHT = 0.4
CLAUSE_POLARITY_WEIGHT = 0.55  # of a clause's deviation from the polarity of its review
# Probability above which a possible critical complaint is listed for manual review.
BORDERLINE_MENTION_THRESHOLD = 0.1
DISABLED_ASPECT_LOGIT = -20.0  # a constant logit, so the aspect never reaches a threshold


@dataclass(frozen=True)
class AspectClassifier:
    """Classifier of aspect mentions and polarity, with overrides from the user's edits.

    A logit is a linear function of a passage's embedding, plus the encoder's attention term.
    """

    taxonomy: Taxonomy
    encoder_columns: Sequence[int | None]
    """Per aspect, its mention column in the encoder's outputs, or None if it is a new aspect."""
    mention_weights: Floats
    """Shape (dimensions + 1, aspects + 1). The last row is the bias."""
    polarity_weights: Floats
    """Same shape as `mention_weights`."""
    keywords: list[KeywordLogits] = field(default_factory=list)
    """Per aspect, the logit that each keyword adds. Empty if the encoder was trained on it."""
    term_changes: TermChanges = field(default_factory=TermChanges)
    """Terms added to or removed from the taxonomy since the encoder was trained."""
    corrections: Corrections | None = None
    """Overrides for misclassified user-labelled texts, and for texts similar to them."""

    @cached_property
    def detector(self) -> MentionDetector:
        """The mention detector for `taxonomy` and `mention_weights`."""
        return MentionDetector(self.taxonomy, self.mention_weights)

    def compute_scores(
        self, encoded: EncodedReviews, ignore_user_labels: bool = False
    ) -> AspectScores:
        """Return mention probabilities and polarity logits, after term changes and corrections.

        With `ignore_user_labels`, a labelled review's correction is not applied to that review.
        """
        groups, encoder, detector = encoded.clause_groups, encoded.encoder, self.detector
        has_term = detector.term_matcher.count_terms(groups.clause_texts) > 0
        clause_probabilities = detector.compute_probabilities(encoded.clause_vectors, has_term)
        mention_logits, polarity_logits = (
            logits[encoded.passage_indices]
            for logits in self._compute_logits(encoder, encoded.passages)
        )
        is_new = self._is_new[:ANY_OPINION_COLUMN]
        mention_logits[:, :ANY_OPINION_COLUMN] += TERM_MATCH_LOGIT * (
            is_new & groups.broadcast_to_clauses(groups.max(has_term))
        )
        passage_probabilities = groups.max(expit(mention_logits))
        if any(self.keywords):
            # The appended empty dictionary is for the last column, which has no keywords.
            keyword_logits = compute_keyword_logits(groups.clause_texts, [*self.keywords, {}])
            clause_probabilities = _add_logits(clause_probabilities, keyword_logits)
            passage_probabilities = _add_logits(passage_probabilities, groups.max(keyword_logits))
        review_probabilities = passage_probabilities + CLAUSE_MENTION_WEIGHT * self._is_new * (
            groups.max(clause_probabilities) - passage_probabilities
        )
        # For a trained aspect, the clauses' deviations are centred. They reveal a mixed opinion,
        # and do not change the polarity of the whole mention.
        clause_logits = compute_logits(
            encoded.clause_vectors, self.polarity_weights[:, :ANY_OPINION_COLUMN]
        )
        mean_logits = aggregate_polarity_logits(
            groups, clause_probabilities[:, :ANY_OPINION_COLUMN], clause_logits
        )
        aspect_logits = polarity_logits[:, :ANY_OPINION_COLUMN]
        centres = np.where(is_new, aspect_logits, groups.broadcast_to_clauses(mean_logits))
        scores = AspectScores(
            clause_probabilities,
            review_probabilities,
            aspect_logits + CLAUSE_POLARITY_WEIGHT * (clause_logits - centres),
            groups.sum(polarity_logits[:, ANY_OPINION_COLUMN]) / groups.clause_counts,
            expit(mention_logits[:, :ANY_OPINION_COLUMN]) * ~is_new,
            has_term,
        )
        if any(self.term_changes.added + self.term_changes.removed):
            is_opinion = groups.broadcast_to_clauses(has_opinion(review_probabilities))
            overrides = self.term_changes.compute_overrides(
                groups.clause_texts,
                np.maximum(clause_probabilities, expit(mention_logits)),
                is_opinion,
                lambda texts: expit(
                    self._compute_logits(encoder, encoder.encode_passages(texts))[0]
                ),
            )
            scores = scores.apply_overrides(groups, overrides)
        return self._apply_corrections(scores, encoded, ignore_user_labels)

    def predict_mentions(self, encoded: EncodedReviews, scores: AspectScores) -> pd.DataFrame:
        """Return one row per review and mentioned aspect, as in `Predictions.mentions`."""
        is_mentioned = self.detector.apply_thresholds(scores.review_probabilities)
        is_implicit = ~encoded.clause_groups.max(scores.has_term)
        if self.taxonomy.fallback_index is not None:
            is_implicit[:, self.taxonomy.fallback_index] = False
        return self._collect_mentions(encoded, scores, is_mentioned).assign(
            is_implicit=pd.array(is_implicit[is_mentioned], dtype="boolean")
        )

    def predict_borderline_mentions(
        self, encoded: EncodedReviews, scores: AspectScores
    ) -> pd.DataFrame:
        """Return possible complaints about critical aspects that miss the mention threshold."""
        is_critical = np.array([aspect.critical for aspect in self.taxonomy.aspects])
        is_possible = is_critical & (
            scores.review_probabilities[:, :ANY_OPINION_COLUMN] > BORDERLINE_MENTION_THRESHOLD
        )
        is_mentioned = self.detector.apply_thresholds(scores.review_probabilities)
        mentions = self._collect_mentions(encoded, scores, is_possible & ~is_mentioned)
        return mentions[mentions["polarity"] != "positive"]

    @cached_property
    def _is_new(self) -> Bools:
        """Per column of the weights, whether the encoder lacks outputs for it."""
        return np.array([*(column is None for column in self.encoder_columns), False])

    def _compute_logits(
        self, encoder: FineTunedEncoder, passages: PassageOutputs
    ) -> tuple[Floats, Floats]:
        """Return the mention and the polarity logits of `passages`."""
        layout, columns = encoder.layout, _list_weight_columns(self.encoder_columns)
        mention_logits, polarity_logits = (
            compute_logits(passages.vectors, weights)
            + passages.attention_logits[:, outputs][:, columns] * ~self._is_new
            for weights, outputs in (
                (self.mention_weights, layout.mentions),
                (self.polarity_weights, layout.polarities),
            )
        )
        # An aspect's polarity is trained only on its mentions. Below their threshold, as when the
        # fallback aspect is assigned, the overall polarity is more reliable.
        aspect_weights = np.maximum(expit(mention_logits) / MENTION_THRESHOLD, self._is_new).clip(
            0, 1
        )
        overall_logits = polarity_logits[:, [ANY_OPINION_COLUMN]]
        return mention_logits, overall_logits + aspect_weights * (polarity_logits - overall_logits)

    def compute_correction_features(self, vectors: Floats) -> CorrectionFeatures:
        """Return the features by which the texts of `vectors` are compared with corrections."""
        probabilities = expit(compute_logits(vectors, self.mention_weights[:, :ANY_OPINION_COLUMN]))
        if self.taxonomy.fallback_index is not None:
            probabilities[:, self.taxonomy.fallback_index] = 0
        return CorrectionFeatures(
            vectors,
            probabilities,
            compute_logits(vectors, self.polarity_weights[:, ANY_OPINION_COLUMN]) > 0,
        )

    def _apply_corrections(
        self, scores: AspectScores, encoded: EncodedReviews, ignore_user_labels: bool
    ) -> AspectScores:
        """Override `scores`. A match on the whole review takes precedence over one on a clause."""
        if self.corrections is None:
            return scores
        groups = encoded.clause_groups
        review_keys = hash_texts(groups.review_texts) if ignore_user_labels else None
        clause_keys = None if review_keys is None else groups.broadcast_to_clauses(review_keys)
        clause_overrides = self.corrections.compute_overrides(
            self.compute_correction_features(encoded.clause_vectors), clause_keys
        )
        review_overrides = self.corrections.compute_overrides(
            self.compute_correction_features(encoded.review_vectors), review_keys
        )
        mention_overrides, polarity_overrides = (
            np.where(np.isnan(review_values), clause_values, review_values)
            for clause_values, review_values in zip(
                clause_overrides, map(groups.broadcast_to_clauses, review_overrides), strict=True
            )
        )
        return scores.apply_overrides(groups, mention_overrides, polarity_overrides)

    def _collect_mentions(
        self, encoded: EncodedReviews, scores: AspectScores, is_mentioned: Bools
    ) -> pd.DataFrame:
        """Return the mentions, with the statement that the encoder attends to as the evidence.

        A mixed mention, and one that is mostly due to the user's edits, keeps its best clause.
        """
        groups = encoded.clause_groups
        mentions = collect_mentions(
            groups,
            self.taxonomy.aspect_ids,
            is_mentioned,
            scores.review_probabilities[:, :ANY_OPINION_COLUMN],
            scores.clause_probabilities[:, :ANY_OPINION_COLUMN],
            scores.polarity_logits,
        )
        clause_rows = groups.argmax(scores.encoder_probabilities)[is_mentioned]
        aspect_indices = is_mentioned.nonzero()[1]
        statement_rows = encoded.find_evidence_rows(
            encoded.passage_indices[clause_rows],
            np.array(_list_weight_columns(self.encoder_columns))[aspect_indices],
        )
        is_attended = (
            scores.encoder_probabilities[clause_rows, aspect_indices] >= mentions["membership"] / 2
        ) & (mentions["polarity"] != "mixed")
        statements = encoded.statements["quote"].array[statement_rows]
        return mentions.assign(evidence=mentions["evidence"].mask(is_attended, statements))


def fit_aspect_classifier(
    taxonomy: Taxonomy,
    encoder: FineTunedEncoder,
    training_info: EncoderTrainingInfo,
    user_labels: UserLabels,
    background: BackgroundCorpus,
) -> AspectClassifier:
    """Build a classifier from the weights of `encoder`, fitting weights for aspects that it lacks.

    A new aspect starts with the weights of the overall polarity (`ANY_OPINION_COLUMN`).
    """
    encoder_columns = training_info.get_aspect_columns(taxonomy)  # None for a new aspect
    weight_columns = _list_weight_columns(encoder_columns)
    mention_weights = encoder.mention_weights[:, weight_columns]
    keywords: list[KeywordLogits] = [{} for _ in encoder_columns]
    learner = NewAspectLearner(background)
    for index, (aspect, column) in enumerate(zip(taxonomy.aspects, encoder_columns, strict=True)):
        if column is None and aspect.fallback:  # assigned only when no other aspect applies
            mention_weights[:, index] = np.append(
                np.zeros(len(mention_weights) - 1), DISABLED_ASPECT_LOGIT
            )
        elif column is None:
            is_example = (user_labels.mention_targets[:, index] == 1) & ~user_labels.is_test
            texts = (aspect.description, *user_labels.select(is_example).texts)
            examples = [normalise_text(text) for text in texts if text]
            has_term = TermMatcher([aspect.terms]).count_terms(background.texts)[:, 0] > 0
            mention_weights[:, index], keywords[index] = learner.fit(
                normalise_text(aspect.name), examples, has_term
            )
    term_changes = TermChanges.from_trained_terms(training_info.terms, taxonomy)
    polarity_weights = encoder.polarity_weights[:, weight_columns]
    return AspectClassifier(
        taxonomy, encoder_columns, mention_weights, polarity_weights, keywords, term_changes
    )


def _add_logits(probabilities: Floats, logits: Floats) -> Floats:
    """Return `probabilities` with each positive value of `logits` added on the logit scale."""
    return np.where(logits > 0, expit(logit(probabilities) + logits), probabilities)


def _list_weight_columns(encoder_columns: Sequence[int | None]) -> list[int]:
    """Return the encoder's column for each aspect and for any opinion, which new aspects share."""
    return [ANY_OPINION_COLUMN if column is None else column for column in (*encoder_columns, None)]
