"""A scikit-learn estimator that discovers problems in any short texts."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted

from softabsa.encoding.encoder import SentenceEncoder
from softabsa.encoding.model_files import DEFAULT_ENCODER
from softabsa.problems.discovery import discover_problems
from softabsa.problems.matching import ProblemMatcher
from softabsa.taxonomy.schema import Taxonomy
from softabsa.text.clauses import coerce_texts, normalise_text
from softabsa.text.words import (
    extract_specific_words,
)
from softabsa.utils.arrays import EncodeFunction, Ints
from softabsa.utils.cache import InMemoryEmbeddingCache
from softabsa.utils.hashing import hash_texts

# Minimum score to assign a text to a problem. Lower than for reviews, where many clauses report no
# problem.
MIN_FINDER_SCORE = 0.1


class ProblemFinder(ClusterMixin, BaseEstimator):
    """Clusters short texts that each have one subject, such as complaints or ticket titles.

    It needs no taxonomy, star ratings or number of clusters.

    Parameters
    ----------
    encoder : str, default=DEFAULT_ENCODER
        Hugging Face model name or directory of the sentence encoder.
    random_state : int, default=0
        Seed of the resampling that estimates each cluster's stability.

    Attributes
    ----------
    problems_ : list of Problem
        The clusters, each with a name and examples.
    labels_ : ndarray of shape (n_texts,)
        Index in `problems_` of each training text's cluster, or -1 if it has none.
    matcher_ : ProblemMatcher
        Assigns texts to `problems_`.
    """

    def __init__(self, *, encoder: str = DEFAULT_ENCODER, random_state: int = 0) -> None:
        self.encoder = encoder
        self.random_state = random_state

    def fit(self, texts: Sequence[str], y: None = None) -> Self:
        """Discover the problems in `texts`."""
        quotes = coerce_texts(texts)
        # Vague complaints are built-in sentences that name no problem, such as "bad app". Omit
        # those with non-generic words, which may be subjects in another domain.
        vague_complaints = [
            complaint
            for complaint in Taxonomy.load().vague_complaints
            if not extract_specific_words(normalise_text(complaint))
        ]
        clauses = pd.DataFrame({"quote": quotes, "text": [*map(normalise_text, quotes)]}, dtype=str)
        clauses = clauses.iloc[np.argsort(hash_texts(quotes))]
        encode = InMemoryEmbeddingCache(SentenceEncoder(self.encoder).transform)
        empty_matcher = ProblemMatcher([], vague_complaints, encode)
        self.problems_ = discover_problems(clauses, empty_matcher, encode, seed=self.random_state)
        self.matcher_ = ProblemMatcher(self.problems_, vague_complaints, encode, MIN_FINDER_SCORE)
        self.labels_ = self._assign_labels(quotes, encode)
        return self

    def predict(self, texts: Sequence[str]) -> Ints:
        """Return the index in `problems_` of each text's problem, or -1 if it has none."""
        check_is_fitted(self)
        return self._assign_labels(coerce_texts(texts), SentenceEncoder(self.encoder).transform)

    def _assign_labels(self, quotes: list[str], encode: EncodeFunction) -> Ints:
        texts = [normalise_text(quote) for quote in quotes]
        matches, labels = self.matcher_.match_clauses(texts, encode(texts)), np.full(len(texts), -1)
        # `clause` is an index into `texts`, and `problem` an index into `problems_`.
        labels[matches["clause"]] = matches["problem"]
        return labels
