"""Polarity labels from labelling functions, as the Soft-Aspect paper's section 4.4 recommends."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from softabsa.polarity.label_model import LabelModel
from softabsa.polarity.labelling_functions import (
    compute_star_votes,
    compute_vader_votes,
)
from softabsa.taxonomy.schema import Taxonomy
from softabsa.taxonomy.terms import TermMatcher
from softabsa.text.clauses import NEGATIVE_EMOTICON, POSITIVE_EMOTICON
from softabsa.text.words import tokenise_words
from softabsa.utils.arrays import Bools, EncodeFunction, Floats, Ints

# The Soft-Aspect paper's rule: a clause is positive if it has one of these words, else negative.
PAPER_KEYWORDS = frozenset(
    {"good", "love", "great", "amazing", "useful", "easy", "recommend", "excellent"}
)


@dataclass(frozen=True)
class WeakLabels:
    """The votes and soft labels per clause, and the label model's summary per function."""

    votes: pd.DataFrame
    """One column per labelling function: 1 (positive), -1 (negative) or 0 (abstain)."""
    p_positive: Floats
    """The soft label of each clause: the probability that it is positive."""
    summary: pd.DataFrame
    """The result of `LabelModel.summary`."""

    @property
    def has_opinion_words(self) -> Bools:
        """Whether each clause has a VADER, phrase or emoji vote, or one of PAPER_KEYWORDS."""
        has_lexicon_vote = self.votes[["vader", "phrases", "emoji"]].any(axis=1)
        return np.asarray(has_lexicon_vote | (self.votes["keywords"] > 0))

    def select(self, rows: Ints) -> WeakLabels:
        """Return the labels of the clauses at `rows`, with `summary` unchanged."""
        return WeakLabels(self.votes.iloc[rows], self.p_positive[rows], self.summary)


def compute_weak_labels(
    clauses: pd.DataFrame, taxonomy: Taxonomy, vader: EncodeFunction = compute_vader_votes
) -> WeakLabels:
    """Compute soft polarity labels for distinct `clauses`, with the columns `text` and `stars`.

    `vader` can be a caching wrapper of `compute_vader_votes`, which is slow.
    """
    texts = clauses["text"].tolist()
    votes = pd.DataFrame(
        {
            "keywords": [
                -1 if PAPER_KEYWORDS.isdisjoint(tokenise_words(text)) else 1 for text in texts
            ],
            "vader": vader(texts)[:, 0].astype(int),
            "stars": compute_star_votes(clauses["stars"]),
            "phrases": _compute_phrase_votes(texts, taxonomy),
            "emoji": [(POSITIVE_EMOTICON in text) - (NEGATIVE_EMOTICON in text) for text in texts],
        }
    )
    model = LabelModel().fit(votes)
    return WeakLabels(votes, model.predict_proba(votes)[:, 1], model.summary(votes))


def _compute_phrase_votes(texts: Sequence[str], taxonomy: Taxonomy) -> Ints:
    counts = TermMatcher([taxonomy.negative_phrases, taxonomy.positive_phrases]).count_terms(texts)
    return np.asarray(np.sign(counts[:, 1] - counts[:, 0]))
