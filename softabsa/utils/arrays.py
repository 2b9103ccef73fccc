"""Type aliases for arrays and callbacks, and the shared pooling and linear layers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

EncodeFunction = Callable[[Sequence[str]], Floats]
"""Maps texts to embeddings: one unit-length row per text."""

ProgressCallback = Callable[[float], None]
"""Receives the completed fraction, from 0 to 1, of a long-running step."""


def ignore_progress(fraction: float) -> None:
    """Discard `fraction`. This is the default `ProgressCallback`."""


def pool_mean(states: Floats) -> Floats:
    """Return the unit-length mean of each text's `states` (texts, tokens, dimensions)."""
    vectors = states.mean(axis=1)
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def compute_logits(vectors: Floats, weights: Floats) -> Floats:
    """Apply `weights`, a vector or one column per output, whose last row is the bias."""
    return np.asarray(vectors @ weights[:-1] + weights[-1])
