"""Matching of terms (an aspect's keywords and phrases), with lemmatisation and typo correction."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import OSA
from rapidfuzz.process import extractOne

from softabsa.taxonomy.schema import Taxonomy
from softabsa.text.clauses import normalise_text
from softabsa.text.words import is_english_word, lemmatise_word, tokenise_words
from softabsa.utils.arrays import Ints

# A misspelt word may differ from a term's word by one edit per LETTERS_PER_TYPO letters after its
# first letter, up to MAX_TYPOS edits.
LETTERS_PER_TYPO = 4
MAX_TYPOS = 2


class TermSpan(NamedTuple):
    """A match of a term of group `group_index` at the word indices `start:stop` of a text."""

    start: int
    stop: int
    group_index: int


class TermMatcher:
    """Finds the terms of several groups, such as aspects, in normalised texts."""

    def __init__(self, groups: Sequence[Sequence[str]]) -> None:
        self.n_groups = len(groups)
        terms = {
            (tuple(map(lemmatise_word, tokenise_words(normalise_text(term)))), group_index)
            for group_index, group_terms in enumerate(groups)
            for term in group_terms
        }
        self._terms_by_first_word: dict[str, list[tuple[list[str], int]]] = defaultdict(list)
        for term, group_index in sorted(terms, key=lambda entry: (-len(entry[0]), entry)):
            if term:
                self._terms_by_first_word[term[0]].append((list(term), group_index))
        self.vocabulary = sorted({word for term, _ in terms for word in term})
        self._normalise_word = lru_cache(maxsize=2**18)(self._normalise_word_uncached)

    @classmethod
    def from_taxonomy(cls, taxonomy: Taxonomy) -> TermMatcher:
        """Build a matcher with one group per aspect of `taxonomy`."""
        return cls([aspect.terms for aspect in taxonomy.aspects])

    def find_occurrences(self, text: str) -> list[TermSpan]:
        """Return all matches in `text`, including nested ones, by start and then longest first."""
        lemmas = list(map(self._normalise_word, tokenise_words(text)))
        return [
            TermSpan(start, start + len(term), group_index)
            for start, word in enumerate(lemmas)
            for term, group_index in self._terms_by_first_word.get(word, ())
            if lemmas[start : start + len(term)] == term
        ]

    def extract_terms(self, text: str) -> list[TermSpan]:
        """Return the matches in `text`, except nested ones such as "credit" in "credit card"."""
        spans: list[TermSpan] = []
        for span in self.find_occurrences(text):
            if not spans or span.stop > spans[-1].stop or span[:2] == spans[-1][:2]:
                spans.append(span)
        return spans

    def count_terms(self, texts: Sequence[str]) -> Ints:
        """Return the number of `extract_terms` matches, with the shape (texts, groups)."""
        return self.count_spans([self.extract_terms(text) for text in texts])

    def count_spans(self, spans_per_text: Sequence[Sequence[TermSpan]]) -> Ints:
        """Return the number of spans, with the shape (texts, groups)."""
        counts = np.zeros((len(spans_per_text), self.n_groups), dtype=np.int16)
        for row, spans in enumerate(spans_per_text):
            for span in spans:
                counts[row, span.group_index] += 1
        return counts

    def _normalise_word_uncached(self, word: str) -> str:
        """Return the lemma of `word` or, for a misspelling, the nearest word in `vocabulary`."""
        max_distance = min((len(word) - 1) // LETTERS_PER_TYPO, MAX_TYPOS)
        # Dictionary words are never corrected, so "change" does not match "charge".
        if not max_distance or is_english_word(word):
            return lemmatise_word(word)
        nearest = extractOne(word, self.vocabulary, scorer=OSA.distance, score_cutoff=max_distance)
        return nearest[0] if nearest else word
