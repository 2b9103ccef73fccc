"""The encoder's outputs for whole reviews, and the statements that are quoted as evidence.

A passage is the text of one pass through the encoder: a whole review, or a run of clauses of a
review that is too long for one pass. A statement is a clause, or a part of one where the encoder
predicts that punctuation is missing.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd

from softabsa.named.fine_tuned_encoder import FineTunedEncoder
from softabsa.named.readout import PassageOutputs
from softabsa.predictions import ClauseGroups
from softabsa.text.clauses import MIN_CLAUSE_WORDS, list_passage_bounds, normalise_text
from softabsa.utils.arrays import Floats, Ints


@dataclass(frozen=True)
class EncodedReviews:
    """The reviews of `clause_groups`, encoded lazily by `encoder`.

    A word offset counts the words of all the normalised clauses that precede a word.
    """

    clause_groups: ClauseGroups
    encoder: FineTunedEncoder

    @cached_property
    def clause_vectors(self) -> Floats:
        """The embedding of each clause by itself."""
        return self.encoder.encode(self.clause_groups.clause_texts)

    @cached_property
    def passage_indices(self) -> Ints:
        """The passage of each clause."""
        rows = np.arange(len(self.clause_groups.clause_texts))
        return np.asarray(np.searchsorted(self._first_clause_rows, rows, side="right") - 1)

    @cached_property
    def passages(self) -> PassageOutputs:
        """The encoder's outputs for each passage."""
        texts = self.clause_groups.clause_texts
        bounds = pairwise([*self._first_clause_rows.tolist(), len(texts)])
        return self.encoder.encode_passages([" ".join(texts[start:stop]) for start, stop in bounds])

    @cached_property
    def review_vectors(self) -> Floats:
        """The embedding of each review's first passage."""
        return self.passages.vectors[self.passage_indices[self.clause_groups.start_indices]]

    @cached_property
    def statements(self) -> pd.DataFrame:
        """One row per statement, in order: `review`, `quote`, `text` and its word `offset`."""
        clause_offsets = self._clause_offsets
        passage_indices, columns = self.passages.statement_starts.nonzero()
        starts = self._get_offsets(passage_indices, self.passages.statement_starts, columns)
        clause_rows = np.searchsorted(clause_offsets, starts, side="right") - 1
        word_indices: dict[int, list[int]] = {}
        for row, start in zip(clause_rows.tolist(), starts.tolist(), strict=True):
            word_indices.setdefault(row, []).append(start - clause_offsets[row])
        clauses = self.clause_groups.clauses
        rows = [
            (review, *statement[:2], clause_offsets[row] + statement[2])
            for row, (review, quote, text) in enumerate(
                zip(clauses["review"], clauses["quote"], clauses["text"], strict=True)
            )
            for statement in _split_clause(quote, text, word_indices.get(row, []))
        ]
        dtypes = {"review": int, "quote": str, "text": str, "offset": int}
        return pd.DataFrame(rows, columns=list(dtypes)).astype(dtypes)

    def find_evidence_rows(self, passage_indices: Ints, output_columns: Ints) -> Ints:
        """Return the row in `statements` that each output attends to most in its passage."""
        label_indices = self.encoder.layout.label_indices[output_columns]
        peaks = self._get_offsets(passage_indices, self.passages.peak_word_indices, label_indices)
        return np.asarray(np.searchsorted(self.statements["offset"], peaks, side="right") - 1)

    def _get_offsets(self, passage_indices: Ints, word_indices: Floats, columns: Ints) -> Ints:
        """Convert cells of `word_indices`, which has a row per passage, to word offsets."""
        passage_offsets = self._clause_offsets[self._first_clause_rows[passage_indices]]
        return np.asarray(passage_offsets + word_indices[passage_indices, columns].astype(int))

    @cached_property
    def _clause_offsets(self) -> Ints:
        """The word offset of each clause, followed by the total number of words."""
        return np.cumsum([0, *(text.count(" ") + 1 for text in self.clause_groups.clause_texts)])

    @cached_property
    def _first_clause_rows(self) -> Ints:
        """The row of each passage's first clause."""
        groups = self.clause_groups
        review_bounds = pairwise([*groups.start_indices.tolist(), len(groups.clause_texts)])
        rows = [
            start + offset
            for start, stop in review_bounds
            for offset, _ in list_passage_bounds(groups.clause_texts[start:stop])
        ]
        return np.array(rows, int)


def _split_clause(quote: str, text: str, word_indices: list[int]) -> list[tuple[str, str, int]]:
    """Split a clause before `word_indices`, and return each part's quote, text and word index.

    A split that would leave a part shorter than `MIN_CLAUSE_WORDS` is skipped.
    """
    if not any(word_indices):
        return [(quote, text, 0)]
    quote_words = quote.split(" ")
    # Normalisation can turn one word into several or none, as with emoji.
    normalised_indices = np.cumsum([0, *(len(normalise_text(w).split()) for w in quote_words)])
    bounds = [0]
    for index in np.searchsorted(normalised_indices, word_indices).tolist():
        if bounds[-1] + MIN_CLAUSE_WORDS <= index <= len(quote_words) - MIN_CLAUSE_WORDS:
            bounds.append(index)
    parts = [" ".join(quote_words[start:stop]) for start, stop in pairwise([*bounds, None])]
    return [
        (part, normalise_text(part), normalised_indices[start])
        for part, start in zip(parts, bounds, strict=True)
    ]
