"""Nearest-neighbour overrides, built from the labelled texts that a model misclassifies.

Corrections change no weights, so predictions for texts that resemble no corrected text are
unaffected.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from softabsa.named.new_aspects import normalise_vectors
from softabsa.utils.arrays import Bools, Floats, compute_logits

TextHashes = NDArray[np.uint64]

SAME_TEXT_SIMILARITY = 0.995  # below 1, because cached vectors are rounded
# Subtracted from a similarity, per unit of the largest difference in an aspect's probability.
PROBABILITY_GAP_PENALTY = 0.3
# Similarities this close are tied, and the first wins. Otherwise rounding error, which varies with
# the batch, would decide.
SIMILARITY_TIE_TOLERANCE = 1e-4
CORRECTION_ROWS_PER_BATCH = 4096


class CorrectionFeatures(NamedTuple):
    """Features for comparing texts with corrections, with one row per text."""

    vectors: Floats
    probabilities: Floats
    """Mention probability of each aspect, before corrections."""
    is_praise: Bools
    """Whether the text's overall polarity is predicted to be positive."""

    def select(self, rows: Bools | slice) -> CorrectionFeatures:
        """Return the features of the texts in `rows`."""
        return CorrectionFeatures(
            self.vectors[rows], self.probabilities[rows], self.is_praise[rows]
        )

    def compute_similarity(self, others: CorrectionFeatures, whitening: Floats) -> Floats:
        """Return whitened cosine similarities to `others`, penalised where predictions differ.

        Texts of opposite polarity get 0: "fees are high" and "fees are not high" have close
        vectors, but must not share a correction.
        """
        from scipy.spatial.distance import cdist  # slow to import, and few models need it

        whitened, whitened_others = (
            normalise_vectors(compute_logits(features.vectors, whitening))
            for features in (self, others)
        )
        cosine = whitened @ whitened_others.T
        probability_gap = cdist(self.probabilities, others.probabilities, "chebyshev")
        has_same_polarity = self.is_praise[:, None] == others.is_praise
        is_comparable = has_same_polarity | (cosine >= SAME_TEXT_SIMILARITY)
        return np.asarray(
            np.where(is_comparable, cosine - PROBABILITY_GAP_PENALTY * probability_gap, 0)
        )


@dataclass(frozen=True)
class Corrections:
    """Stored overrides. Each array except `whitening` has a row per labelled review or clause.

    A row whose overrides are all NaN is a correctly classified text. It keeps nearby corrections
    from applying to the texts that are nearest to it.
    """

    whitening: Floats
    """Affine map that centres vectors and damps high-variance axes. The last row is the bias."""
    features: CorrectionFeatures
    keys: TextHashes
    """Hash of the labelled review's text. The text itself is not stored."""
    min_similarity: Floats
    """The minimum similarity of a text to which the correction applies."""
    mentioned: Floats
    """Overrides per aspect, then for any opinion: 1 (mentioned), 0 (not) or NaN (no override)."""
    positive: Floats
    """Overrides per aspect: 1 (positive), 0 (negative) or NaN (no override)."""

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the fields as a flat dictionary of contiguous arrays, for safetensors."""
        arrays = vars(self) | self.features._asdict()
        return {name: np.ascontiguousarray(arrays[name]) for name in arrays.keys() - {"features"}}

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray[Any]]) -> Corrections:
        """Rebuild corrections from the output of `to_arrays`."""
        features = CorrectionFeatures(*(arrays[name] for name in CorrectionFeatures._fields))
        other_fields = {
            name: array for name, array in arrays.items() if name not in CorrectionFeatures._fields
        }
        return cls(features=features, **other_fields)

    def select(self, rows: Bools) -> Corrections:
        """Return the corrections in `rows`."""
        arrays = self.min_similarity[rows], self.mentioned[rows], self.positive[rows]
        return Corrections(self.whitening, self.features.select(rows), self.keys[rows], *arrays)

    def compute_overrides(
        self, text_features: CorrectionFeatures, excluded_keys: TextHashes | None = None
    ) -> tuple[Floats, Floats]:
        """Return the mention and polarity overrides of each text's nearest applicable correction.

        A text that reaches no correction's `min_similarity` gets NaN. `excluded_keys` has a key per
        text, and the corrections with that key are ignored for that text.
        """
        n_texts = len(text_features.vectors)
        mention_overrides = np.full((n_texts, self.mentioned.shape[1]), np.nan, np.float32)
        polarity_overrides = np.full((n_texts, self.positive.shape[1]), np.nan, np.float32)
        for start in range(0, n_texts if len(self.keys) else 0, CORRECTION_ROWS_PER_BATCH):
            rows = slice(start, start + CORRECTION_ROWS_PER_BATCH)
            batch = text_features.select(rows)
            similarities = batch.compute_similarity(self.features, self.whitening)
            is_applicable = similarities >= self.min_similarity
            if excluded_keys is not None:
                is_applicable &= excluded_keys[rows, None] != self.keys
            matched_rows = np.flatnonzero(is_applicable.any(axis=1))
            match_similarities = np.where(is_applicable, similarities, 0)[matched_rows]
            tie_threshold = match_similarities.max(axis=1, keepdims=True) - SIMILARITY_TIE_TOLERANCE
            nearest_indices = (match_similarities >= tie_threshold).argmax(axis=1)
            mention_overrides[start + matched_rows] = self.mentioned[nearest_indices]
            polarity_overrides[start + matched_rows] = self.positive[nearest_indices]
        return mention_overrides, polarity_overrides
