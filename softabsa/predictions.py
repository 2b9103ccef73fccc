"""Prediction tables, and the aggregation of clause scores to one row per review and aspect."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit

from softabsa.utils.arrays import Bools, Floats, Ints

POLARITIES = ("positive", "negative", "mixed", "neutral")
COMPLAINT_POLARITIES = ("negative", "mixed")
P_POSITIVE_BY_POLARITY = {"positive": 1.0, "negative": 0.0, "mixed": 0.5}
"""The probability of the positive class that each polarity label represents."""
UNKNOWN_LANGUAGE_READING = "unknown_language"
"""The value of the `reading` column for a review in an unsupported language."""
SHARED_HEAD_ID = "(shared)"
"""The id of the polarity head that is trained on all aspects."""

# A clause is confidently positive if its polarity logit exceeds CONFIDENT_CLAUSE_LOGIT (a
# probability of 0.82), and confidently negative below the negated value. A mention is "mixed" if it
# has one clause of each kind whose membership of the aspect exceeds CONFIDENT_CLAUSE_MEMBERSHIP.
CONFIDENT_CLAUSE_LOGIT = 1.5
CONFIDENT_CLAUSE_MEMBERSHIP = 0.7


@dataclass(frozen=True)
class Predictions:
    """A model's review-level and aspect-level predictions for a list of reviews."""

    verdicts: pd.DataFrame
    """One row per review: `reading` (opinion, no_opinion or unknown_language), `language`,
    `polarity`, `p_positive`, `n_clauses` and `n_unassigned_clauses` (those in no discovered
    aspect). A review in an unsupported language has a null polarity."""
    mentions: pd.DataFrame
    """One row per mention: `review` (row index in `verdicts`), `aspect_id`, `kind` (named or
    discovered), `polarity`, `p_positive`, `membership`, `is_implicit` (the review contains none of
    the aspect's terms) and `evidence`."""
    borderline_mentions: pd.DataFrame
    """Possible critical complaints, whose membership is below the threshold for `mentions`, with
    one row per review and aspect."""

    def select(self, review_indices: Ints) -> Predictions:
        """Return the predictions for `review_indices`, which may repeat, renumbered from 0."""
        # The column `review` is the new row index, and `source` the row index in `self.verdicts`.
        index_map = pd.DataFrame({"review": range(len(review_indices)), "source": review_indices})
        mentions, borderline_mentions = (
            index_map.merge(table.rename(columns={"review": "source"})).drop(columns="source")
            for table in (self.mentions, self.borderline_mentions)
        )
        return Predictions(
            self.verdicts.iloc[review_indices].reset_index(drop=True), mentions, borderline_mentions
        )


class ClauseGroups:
    """Groups clauses by review, for per-review reductions.

    `clauses` is sorted by `review` (the review's index), and also has the columns `quote` and
    `text`. A review with no clause has no group, so `review_indices` may have gaps.
    """

    def __init__(self, clauses: pd.DataFrame) -> None:
        self.clauses = clauses
        self.review_indices, self.start_indices, self._group_indices, self.clause_counts = (
            np.unique(clauses["review"], return_index=True, return_inverse=True, return_counts=True)
        )

    @cached_property
    def clause_texts(self) -> list[str]:
        """The normalised text of each clause."""
        return list(self.clauses["text"].tolist())

    @cached_property
    def review_texts(self) -> list[str]:
        """The normalised clauses of each review, joined with spaces."""
        spans = zip(self.start_indices.tolist(), self.clause_counts.tolist(), strict=True)
        return [" ".join(self.clause_texts[start : start + size]).lstrip() for start, size in spans]

    def sum(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return the per-review sum of `values`, which has one row per clause."""
        return np.add.reduceat(values, self.start_indices)

    def max(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return the per-review maximum of `values`, which has one row per clause."""
        return np.maximum.reduceat(values, self.start_indices)

    def broadcast_to_clauses(self, values: NDArray[Any]) -> NDArray[Any]:
        """Repeat each review's row of `values` once per clause of that review."""
        return np.asarray(values[self._group_indices])

    def argmax(self, values: Floats) -> NDArray[Any]:
        """Return, per review and column, the row index of a clause with the maximum value."""
        is_maximum = values == self.broadcast_to_clauses(self.max(values))
        return self.max(is_maximum * np.arange(len(values))[:, None])


def aggregate_polarity_logits(groups: ClauseGroups, membership: Floats, logits: Floats) -> Floats:
    """Average the clause `logits` per review and aspect, weighted by squared `membership`."""
    weights = membership.astype(float) ** 2 + 1e-12
    return np.asarray(groups.sum(weights * logits) / groups.sum(weights))


def collect_mentions(
    groups: ClauseGroups,
    aspect_ids: Sequence[str],
    is_mentioned: Bools,
    membership: Floats,
    clause_membership: Floats,
    clause_logits: Floats,
) -> pd.DataFrame:
    """Return one row per true cell of `is_mentioned`, with its polarity and evidence clause.

    `is_mentioned` and `membership` have the shape (reviews, aspects); `clause_membership` and
    `clause_logits` (log-odds of positive polarity) have the shape (clauses, aspects).
    """
    review_logits = aggregate_polarity_logits(groups, clause_membership, clause_logits)
    p_positive = expit(review_logits)[is_mentioned]
    is_about_aspect = clause_membership > CONFIDENT_CLAUSE_MEMBERSHIP
    is_mixed = groups.max(is_about_aspect & (clause_logits > CONFIDENT_CLAUSE_LOGIT))
    is_mixed &= groups.max(is_about_aspect & (clause_logits < -CONFIDENT_CLAUSE_LOGIT))
    polarity = np.select(
        [is_mixed[is_mentioned], p_positive >= 0.5], ["mixed", "positive"], "negative"
    )
    # The evidence is the clause with the highest membership, plus 0.5 if it is about the aspect and
    # its logit has the mention's sign (negative for a negative or mixed mention).
    is_complaint = np.zeros_like(is_mentioned)
    is_complaint[is_mentioned] = polarity != "positive"
    has_same_sign = (clause_logits < 0) == groups.broadcast_to_clauses(is_complaint)
    evidence_scores = clause_membership + 0.5 * has_same_sign * is_about_aspect
    evidence_rows = groups.argmax(evidence_scores)[is_mentioned]
    rows, columns = is_mentioned.nonzero()
    return pd.DataFrame(
        {
            "review": groups.review_indices[rows],
            "aspect_id": np.array(aspect_ids)[columns],
            "polarity": polarity,
            "p_positive": p_positive,
            "membership": membership[is_mentioned],
            "evidence": groups.clauses["quote"].array[evidence_rows],
        }
    )


def compute_overall_polarity(reviews: pd.DataFrame, named_mentions: pd.DataFrame) -> pd.Series:
    """Return each review's polarity, combined from the polarities of its `named_mentions`.

    `reviews` has the `reading` and `p_positive` columns of `Predictions.verdicts`. A review with an
    opinion but no named mention gets its polarity from `p_positive`, the shared head's output.
    """
    has_positive, has_negative = (
        reviews.index.isin(
            named_mentions.loc[named_mentions["polarity"].isin([label, "mixed"]), "review"]
        )
        for label in ("positive", "negative")
    )
    polarity = np.select(
        [
            has_positive & has_negative,
            has_positive,
            has_negative,
            reviews["reading"] != "opinion",
            reviews["p_positive"] >= 0.5,
        ],
        ["mixed", "positive", "negative", "neutral", "positive"],
        "negative",
    )
    return pd.Series(polarity, reviews.index).mask(reviews["reading"] == UNKNOWN_LANGUAGE_READING)
