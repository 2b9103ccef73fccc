"""Top terms, names and examples for clusters of clauses.

Content words are the lemmas that are not stop words. Specific words are the content words that are
neither general ("app", "good") nor vague ("problem", "fix"). NMF is non-negative matrix
factorisation.
"""

import warnings
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

from softabsa.text.words import extract_content_words, extract_specific_words, tokenise_words
from softabsa.utils.arrays import Bools, Floats

N_TOPIC_TERMS = 10
N_NMF_FACTORS = 3
N_TOPIC_EXAMPLES = 5
MAX_TOPIC_NAME_PHRASES = 3
TARGET_TOPIC_NAME_WORDS = 5  # no phrase is added to a name that has this many words
MULTIWORD_PHRASE_WEIGHT = 1.6  # prefers "customer service" to the more frequent "customer"
MIN_NAME_COVERAGE = 0.25  # fraction of a topic's clauses that must contain a selected phrase
MIN_PHRASE_SCORE_RATIO = 0.12  # a further phrase must exceed this fraction of the first's score


class TopicDescriber:
    """Describes a subset of `texts` by the terms that distinguish it from the other texts."""

    def __init__(self, texts: Sequence[str]) -> None:
        term_vectoriser = TfidfVectorizer(analyzer=extract_content_words, sublinear_tf=True)
        self._tfidf = sparse.csr_array(term_vectoriser.fit_transform(texts))
        self._terms = term_vectoriser.get_feature_names_out()
        phrase_vectoriser = CountVectorizer(analyzer=_extract_phrases, binary=True)
        self._has_phrase = sparse.csr_array(phrase_vectoriser.fit_transform(texts))
        self._phrases = phrase_vectoriser.get_feature_names_out()
        self._multiword_weights = np.array(
            [MULTIWORD_PHRASE_WEIGHT if " " in phrase else 1 for phrase in self._phrases]
        )

    def extract_top_terms(self, is_member: Bools) -> tuple[str, ...]:
        """Return the top NMF terms of the subset `is_member`, weighted towards distinctive ones."""
        precision = _compute_column_precision(self._tfidf, is_member)
        weighted_tfidf = self._tfidf[is_member] * np.sqrt(precision)
        return extract_nmf_terms(weighted_tfidf.tocsr(), self._terms)

    def choose_name(self, is_member: Bools) -> str:
        """Return a name for the subset `is_member`, as a few comma-separated phrases.

        Selection is greedy: each phrase has the best score on the clauses that contain no earlier
        one. The score is its clause count, weighted by how concentrated it is in the subset.
        """
        precision = _compute_column_precision(self._has_phrase, is_member)
        lift = np.maximum(precision - is_member.mean(), 0.01)
        phrase_weights = lift * self._multiword_weights
        uncovered_rows = self._has_phrase[is_member]
        name_phrases: list[str] = []
        min_score = 0.0
        while (
            len(name_phrases) < MAX_TOPIC_NAME_PHRASES
            and len(" ".join(name_phrases).split()) < TARGET_TOPIC_NAME_WORDS
        ):
            # Subtracting 0.9 gives a phrase that occurs only once a very low score.
            scores = phrase_weights * (uncovered_rows.sum(axis=0) - 0.9)
            best_index = int(scores.argmax())
            if scores[best_index] <= min_score:
                break
            min_score = min_score or MIN_PHRASE_SCORE_RATIO * scores[best_index]
            phrase_words = set(extract_content_words(self._phrases[best_index]))
            if not phrase_words & set(extract_content_words(" ".join(name_phrases))):
                name_phrases.append(self._phrases[best_index])
            uncovered_rows = uncovered_rows[uncovered_rows[:, [best_index]].toarray()[:, 0] == 0]
        if uncovered_rows.shape[0] <= (1 - MIN_NAME_COVERAGE) * is_member.sum():
            return ", ".join(name_phrases).capitalize()
        # A broad topic's distinctive phrases are rare, such as a person's name. Use frequent terms.
        ranked_terms = self._terms[np.argsort(-(is_member @ self._tfidf), kind="stable")]
        return ", ".join(
            islice(filter(extract_specific_words, ranked_terms), MAX_TOPIC_NAME_PHRASES)
        ).capitalize()


def extract_nmf_terms(tfidf: sparse.csr_array, vocabulary: Sequence[str]) -> tuple[str, ...]:
    """Return the terms with the highest loadings, summed over the factors of an NMF of `tfidf`."""
    if not tfidf.count_nonzero():
        return ()
    columns = np.unique(tfidf.indices)
    nmf = NMF(
        min(N_NMF_FACTORS, tfidf.shape[0], len(columns)), init="nndsvda", tol=1e-2, random_state=0
    )
    with (
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        np.errstate(invalid="ignore"),  # NMF's error on identical rows can round below zero
    ):
        loadings = nmf.fit_transform(tfidf[:, columns]).sum(axis=0) @ nmf.components_
    top_indices = np.argsort(-loadings, kind="stable")[:N_TOPIC_TERMS]
    return tuple(str(vocabulary[columns[index]]) for index in top_indices if loadings[index] > 0)


def choose_topic_examples(clauses: pd.DataFrame) -> tuple[str, ...]:
    """Return the `quote` values of a topic's most representative clauses.

    Clauses of 5 to 21 words are preferred, then those with the highest `centroid_similarity`.
    The selection is stratified by whether `stars` is at least 4.
    """
    has_preferred_length = clauses["quote"].str.count(" ").between(4, 20)
    # Similarities lie in [-1, 1], so a bonus of 2 ranks every clause of preferred length first.
    scores = clauses["centroid_similarity"] + 2 * has_preferred_length
    percentiles = scores.groupby(clauses["stars"] >= 4).rank(
        method="first", ascending=False, pct=True
    )
    return tuple(clauses["quote"][percentiles.nsmallest(N_TOPIC_EXAMPLES).index])


def _compute_column_precision(matrix: sparse.csr_array, is_member: Bools) -> Floats:
    """Return the fraction of each column's sum in the rows `is_member`, shrunk for rare columns."""
    return np.asarray((is_member @ matrix) / (matrix.sum(axis=0) + 1))


def _extract_phrases(text: str) -> list[str]:
    """Return the n-grams of up to three words that start and end with a content word.

    Each must contain a specific word, because "app" or "good bank" does not identify a topic.
    """
    tokens = tokenise_words(text)
    content_indices = [index for index, token in enumerate(tokens) if _is_content_word(token)]
    is_specific = [*map(_is_specific_word, tokens)]
    return [
        " ".join(tokens[first : last + 1])
        for index, first in enumerate(content_indices)
        for last in content_indices[index : index + 3]
        if last - first < 3 and any(is_specific[first : last + 1])
    ]


@lru_cache(maxsize=2**16)
def _is_content_word(word: str) -> bool:
    return bool(extract_content_words(word))


@lru_cache(maxsize=2**16)
def _is_specific_word(word: str) -> bool:
    return bool(extract_specific_words(word))
