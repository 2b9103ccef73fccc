"""Ranking of texts for a query, by embedding similarity, shared problems and matching words."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import simplemma
from numpy.typing import NDArray
from rapidfuzz import process
from rapidfuzz.distance import OSA

from softabsa.search.index import WORD_PATTERN, SemanticIndex, TextIndex, split_search_words
from softabsa.text.clauses import normalise_text
from softabsa.utils.arrays import EncodeFunction, Floats, Ints

SEMANTIC_SCORE_WEIGHT, PROBLEM_SCORE_WEIGHT, LEXICAL_SCORE_WEIGHT = 0.5, 0.25, 0.25
MIN_SEARCH_SCORE = 0.4
"""A text matches the query if its score is at least this value."""

INFLECTION_SUFFIXES = ("", "e", "s", "es", "d", "ed", "ing", "ly", "ion", "ment", "ure")
MIN_STEM_LENGTH = 4
MIN_SPELLING_SIMILARITY = 0.75  # one edit per four letters
# A word is treated as a misspelling of a similar word whose text count is this many times higher.
CORRECTION_FREQUENCY_RATIO = 10
# A word of at most this length is not corrected if it occurs in the reviews ("opay" to "pay").
MAX_UNCORRECTED_WORD_LENGTH = 5


@dataclass(frozen=True)
class Ranking:
    """The result of a query, with one array item per indexed text."""

    query: str
    """The query after normalisation and spelling correction."""
    scores: Floats
    """Relevance scores, which are at most 1."""
    nearest_clause_indices: Ints
    """The index, within each text, of the clause most similar to the query."""


class Searcher:
    """Scores every indexed text against a query."""

    def __init__(
        self, text_index: TextIndex, semantic_index: SemanticIndex, encode: EncodeFunction
    ) -> None:
        self._text_index, self._semantic_index, self._encode = text_index, semantic_index, encode
        self._word_matcher = WordMatcher(text_index)
        self._clause_start_indices = text_index.n_clauses.cumsum() - text_index.n_clauses

    def rank_texts(self, query: str) -> Ranking:
        """Score each text by a weighted sum of its semantic, problem and lexical scores.

        The first two are maxima over the text's clauses: of the cosine with `query`, and of the
        overlap with its problem probabilities. The third is the fraction of query words present.
        """
        query = self._word_matcher.correct_spelling(normalise_text(query))
        [vector] = self._encode([query])
        cosines = self._semantic_index.compute_cosines(self._text_index, vector)
        lexical_scores = self._word_matcher.compute_query_coverage(query)
        semantic_scores = self._compute_max_per_text(cosines)
        problem_scores = self._compute_max_per_text(
            self._semantic_index.compute_problem_overlaps(vector)
        )
        scores = (
            SEMANTIC_SCORE_WEIGHT * semantic_scores
            + PROBLEM_SCORE_WEIGHT * problem_scores
            + LEXICAL_SCORE_WEIGHT * lexical_scores
        )
        # A text that contains every query word always matches, regardless of its embedding.
        # Adding 1% of the score preserves the order of the texts that are raised to the threshold.
        has_all_words = np.isclose(lexical_scores, 1)
        raised_scores = np.maximum(scores, MIN_SEARCH_SCORE + scores.clip(0) / 100)
        scores[has_all_words] = raised_scores[has_all_words]
        is_nearest = cosines == semantic_scores.repeat(self._text_index.n_clauses)
        flat_indices = self._compute_max_per_text(is_nearest * np.arange(len(cosines)))
        return Ranking(query, scores, flat_indices - self._clause_start_indices)

    def _compute_max_per_text(self, clause_values: NDArray[Any]) -> NDArray[Any]:
        return np.maximum.reduceat(clause_values, self._clause_start_indices)


class WordMatcher:
    """Lexical matching against a `TextIndex`, allowing for inflections and misspellings."""

    def __init__(self, index: TextIndex) -> None:
        self._index = index
        self._word_ids = {word: word_id for word_id, word in enumerate(index.vocabulary)}
        self._text_counts = np.bincount(index.words, minlength=len(index.vocabulary))
        self._word_end_indices = index.n_words.cumsum()

    def correct_spelling(self, query: str) -> str:
        """Replace the misspelt words of the normalised `query` with the reviews' spellings."""
        return WORD_PATTERN.sub(lambda match: self._correct_word(match[0]), query)

    def compute_query_coverage(self, query: str) -> Floats:
        """Return the fraction of the words of `query` in each text, weighted by their IDF.

        IDF is the inverse document frequency, which is higher for rarer words.
        """
        matched_weights, total_weight = np.zeros(len(self._word_end_indices), np.float32), 0.0
        for word in dict.fromkeys(split_search_words(query)):
            is_variant = np.zeros(len(self._word_ids), bool)
            is_variant[self._find_variant_ids(word)] = True
            occurrences = np.flatnonzero(is_variant[self._index.words])
            text_indices = np.searchsorted(self._word_end_indices, occurrences, side="right")
            weight = np.log(1 + len(matched_weights) / (1 + len(text_indices)))
            matched_weights[text_indices] += weight  # NumPy adds once for a repeated index
            total_weight += weight
        return matched_weights / np.float32(total_weight or 1)

    def _correct_word(self, word: str) -> str:
        n_texts = self._text_counts[self._word_ids[word]] if word in self._word_ids else 0
        if n_texts and len(word) <= MAX_UNCORRECTED_WORD_LENGTH:
            return word
        # Each candidate is (similarity, text count, word).
        candidates = [
            (similarity, self._text_counts[word_id], similar_word)
            for similar_word, similarity, word_id in self._find_similar_words(word)
            if self._text_counts[word_id] > CORRECTION_FREQUENCY_RATIO * n_texts
        ]
        # Prefer English words: a reviewer's misspelling can be more similar than the correct word.
        candidates.sort(key=lambda candidate: (_is_english(candidate[2]), candidate))
        return candidates[-1][2] if candidates and not _is_english(word) else word

    def _find_variant_ids(self, word: str) -> list[int]:
        """Return the vocabulary indices of `word`, its inflections and its misspellings."""
        stems = {word.removesuffix(suffix) for suffix in INFLECTION_SUFFIXES}
        forms = {
            stem + suffix
            for stem in stems
            if len(stem) >= MIN_STEM_LENGTH
            for suffix in INFLECTION_SUFFIXES
        }
        forms |= {word, f"{word}s", word.removesuffix("s") if len(word) > 3 else word}
        form_ids = [self._word_ids[form] for form in forms if form in self._word_ids]
        n_texts = max(int(self._text_counts[form_ids].sum()), CORRECTION_FREQUENCY_RATIO)
        return form_ids + [
            word_id
            for similar_word, _, word_id in self._find_similar_words(word)
            if CORRECTION_FREQUENCY_RATIO * self._text_counts[word_id] <= n_texts
            and not _is_english(similar_word)
        ]

    def _find_similar_words(self, word: str) -> list[tuple[str, float, int]]:
        """Return (word, similarity, vocabulary index) for each word spelt similarly to `word`."""
        if len(word) < MIN_STEM_LENGTH or not word.isalpha():
            return []
        return process.extract(
            word,
            self._index.vocabulary,
            scorer=OSA.normalized_similarity,
            score_cutoff=MIN_SPELLING_SIMILARITY,
            limit=None,
        )


def _is_english(word: str) -> bool:
    return simplemma.is_known(word, lang="en")
