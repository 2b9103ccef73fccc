"""Detection of named-aspect mentions in clauses and reviews, and overrides of their scores.

Weights and probabilities have a column per aspect, then a last one (`ANY_OPINION_COLUMN`) for
whether the text has any opinion. A term is a word or phrase that the taxonomy lists for an aspect.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from softabsa.named.readout import ANY_OPINION_COLUMN
from softabsa.predictions import ClauseGroups
from softabsa.taxonomy.schema import Taxonomy
from softabsa.taxonomy.terms import TermMatcher
from softabsa.text.words import tokenise_words
from softabsa.utils.arrays import Bools, Floats, Ints, compute_logits

TERM_MATCH_LOGIT = 1.0  # added to an aspect's logit when the text contains one of its terms
MENTION_THRESHOLD = 0.5
# Applies to the most probable aspect of an opinion. Lower, because every opinion has some subject.
# It never applies to a critical aspect, whose complaints may be reported to a regulator.
TOP_ASPECT_THRESHOLD = 0.2
OVERRIDE_MIN_PROBABILITY = 0.9  # lower bound for a mention that an override adds
OVERRIDE_POLARITY_LOGIT = 4.0  # magnitude of an overridden polarity logit


@dataclass(frozen=True)
class MentionDetector:
    """Linear detector of aspect mentions. `weights` has shape (dimensions + 1, aspects + 1)."""

    taxonomy: Taxonomy
    weights: Floats

    @cached_property
    def term_matcher(self) -> TermMatcher:
        """The matcher for the taxonomy's terms."""
        return TermMatcher.from_taxonomy(self.taxonomy)

    def compute_probabilities(self, vectors: Floats, has_term: Bools) -> Floats:
        """Return mention probabilities of shape (texts, aspects + 1).

        The last column is the probability that the text contains any opinion.
        """
        logits = compute_logits(vectors, self.weights)
        logits[:, :ANY_OPINION_COLUMN] += TERM_MATCH_LOGIT * has_term
        return np.asarray(expit(logits))

    def apply_thresholds(self, probabilities: Floats) -> Bools:
        """Return which aspects each text mentions, with shape (texts, aspects).

        The taxonomy's fallback (catch-all) aspect is assigned only to an opinion that has no other.
        """
        fallback_index = self.taxonomy.fallback_index
        is_critical = np.array([aspect.critical for aspect in self.taxonomy.aspects])
        aspect_probabilities = probabilities[:, :ANY_OPINION_COLUMN]
        is_suppressed = is_critical & (aspect_probabilities <= MENTION_THRESHOLD)
        aspect_probabilities = np.where(is_suppressed, 0, aspect_probabilities)
        is_mentioned = aspect_probabilities > MENTION_THRESHOLD
        top_aspects = aspect_probabilities.argmax(axis=1)
        has_top_aspect = aspect_probabilities.max(axis=1) > TOP_ASPECT_THRESHOLD
        if fallback_index is not None:
            is_mentioned[:, fallback_index] = False
            top_aspects = np.where(has_top_aspect, top_aspects, fallback_index)
            has_top_aspect = np.ones_like(has_top_aspect)
        uses_top_aspect = ~is_mentioned.any(axis=1) & has_opinion(probabilities) & has_top_aspect
        is_mentioned[uses_top_aspect, top_aspects[uses_top_aspect]] = True
        return is_mentioned


def has_opinion(probabilities: Floats) -> Bools:
    """Return whether each row of mention `probabilities` predicts any opinion."""
    return np.asarray(probabilities[:, ANY_OPINION_COLUMN] > 0.5)


@dataclass(frozen=True)
class AspectScores:
    """Mention probabilities and polarity logits of the named aspects, for a batch of reviews."""

    clause_probabilities: Floats
    """Shape (clauses, aspects + 1). The last column is the probability of any opinion."""
    review_probabilities: Floats
    """Shape (reviews, aspects + 1), with the same columns."""
    polarity_logits: Floats
    """Shape (clauses, aspects)."""
    overall_polarity_logits: Floats
    """Per review, the polarity regardless of aspect."""
    encoder_probabilities: Floats
    """Shape (clauses, aspects). The mention probabilities of the clause's passage, before the
    user's edits, and 0 for an aspect that the encoder was not trained on."""
    has_term: Bools
    """Shape (clauses, aspects). Whether the clause contains one of the aspect's terms."""

    def apply_overrides(
        self,
        groups: ClauseGroups,
        mention_overrides: Floats,
        polarity_overrides: Floats | None = None,
    ) -> AspectScores:
        """Return a copy with the overrides applied.

        Both arrays have one row per clause. Values are 1 (mentioned, or positive), 0 (not
        mentioned, or negative), or NaN to keep the score.
        """
        is_added, is_removed = mention_overrides == 1, mention_overrides == 0
        # Rescale rather than set to 1: the ranking of clauses selects the one shown as evidence.
        raised_probabilities = (
            OVERRIDE_MIN_PROBABILITY + (1 - OVERRIDE_MIN_PROBABILITY) * self.clause_probabilities
        )
        clause_probabilities = np.select(
            [is_added, is_removed], [raised_probabilities, 0], self.clause_probabilities
        )
        max_probabilities = groups.max(clause_probabilities)
        review_probabilities = np.select(
            [groups.max(is_added), groups.max(is_removed)],
            [max_probabilities, np.minimum(self.review_probabilities, max_probabilities)],
            self.review_probabilities,
        )
        logits = self.polarity_logits
        if polarity_overrides is not None:
            override_logits = OVERRIDE_POLARITY_LOGIT * (2 * polarity_overrides - 1)
            logits = np.where(np.isnan(polarity_overrides), logits, override_logits)
        return replace(
            self,
            clause_probabilities=clause_probabilities,
            review_probabilities=review_probabilities,
            polarity_logits=logits,
        )


@dataclass(frozen=True)
class TermChanges:
    """Terms added to and removed from the taxonomy since the encoder was trained.

    Each field has one list of terms per aspect, or is empty if no aspect has changed.
    """

    added: list[list[str]] = field(default_factory=list)
    removed: list[list[str]] = field(default_factory=list)

    @classmethod
    def from_trained_terms(
        cls, trained_terms: Mapping[str, Sequence[str]], taxonomy: Taxonomy
    ) -> TermChanges:
        """Compare the terms of `taxonomy` with the encoder's `trained_terms`, by aspect id."""
        added, removed = [], []
        for aspect in taxonomy.aspects:
            aspect_ids = (aspect.id, *aspect.formerly)  # the current and previous ids
            old_terms = {term for id_ in aspect_ids for term in trained_terms.get(id_, ())}
            added.append(sorted(set(aspect.terms) - old_terms))
            removed.append(sorted(old_terms - set(aspect.terms)))
        return cls(added, removed)

    def compute_overrides(
        self,
        texts: Sequence[str],
        probabilities: Floats,
        is_opinion: Bools,
        predict: Callable[[Sequence[str]], Floats],
    ) -> Floats:
        """Return overrides shaped like `probabilities`: 1 (add), 0 (remove) or NaN (keep).

        An opinion that contains an added term mentions the term's aspect. A clause that contains a
        removed term keeps the aspect only if `predict`, which maps texts to mention
        probabilities, still finds it with the term deleted.
        """
        overrides = np.full(probabilities.shape, np.nan, np.float32)
        if any(self.removed):
            rows, columns, stripped_texts = self._strip_removed_terms(texts, probabilities)
            is_dropped = predict(stripped_texts)[np.arange(len(rows)), columns] <= MENTION_THRESHOLD
            overrides[rows[is_dropped], columns[is_dropped]] = 0
        if any(self.added):
            has_added_term = self._added_term_matcher.count_terms(texts) > 0
            overrides[:, : len(self.added)][has_added_term & is_opinion[:, None]] = 1
        return overrides

    def _strip_removed_terms(
        self, texts: Sequence[str], probabilities: Floats
    ) -> tuple[Ints, Ints, list[str]]:
        """Return a row, an aspect index and a text without that aspect's removed terms, per match.

        Texts that are unlikely to mention any aspect with removed terms are skipped.
        """
        changed_columns = [column for column, terms in enumerate(self.removed) if terms]
        row_column_pairs, stripped_texts = [], []
        is_candidate = (probabilities[:, changed_columns] > TOP_ASPECT_THRESHOLD).any(axis=1)
        for row in np.flatnonzero(is_candidate).tolist():
            spans = self._removed_term_matcher.find_occurrences(texts[row])
            for column in sorted({span.group_index for span in spans}):
                term_indices = {
                    index
                    for span in spans
                    if span.group_index == column
                    for index in range(*span[:2])
                }
                words = tokenise_words(texts[row])
                remaining_words = [
                    word for index, word in enumerate(words) if index not in term_indices
                ]
                row_column_pairs.append((row, column))
                stripped_texts.append(" ".join(remaining_words))
        rows, columns = np.array(row_column_pairs, int).reshape(-1, 2).T
        return rows, columns, stripped_texts

    @cached_property
    def _added_term_matcher(self) -> TermMatcher:
        return TermMatcher(self.added)

    @cached_property
    def _removed_term_matcher(self) -> TermMatcher:
        return TermMatcher(self.removed)
