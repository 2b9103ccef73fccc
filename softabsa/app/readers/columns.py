"""Vectorised operations on columns of text cells that avoid a Python call per row."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_NULL_MARKERS = ["", "nan", "NaN", "NaT", "None", "null", "NULL", "NA", "<NA>", "N/A", "#N/A"]
_NULL_MARKERS += ["#NAME?", "-"]


def map_distinct_texts(texts: pd.Series, parse: Callable[[str], float | None]) -> pd.Series:
    """Return `texts` as floats, calling `parse` once per distinct text. None becomes NaN."""
    codes, distinct_texts = texts.factorize()
    values = np.array([parse(text) for text in distinct_texts], float)
    return pd.Series(values[codes], index=texts.index)


def contains_pattern(texts: pd.Series, pattern: str) -> NDArray[np.bool_]:
    """Return a mask of the `texts` that contain `pattern`, which is in RE2 syntax (for Arrow)."""
    return np.asarray(pc.match_substring_regex(pa.array(texts), pattern).fill_null(False))


def rewrite_matching_texts(
    texts: pd.Series, pattern: str, rewrite: Callable[[str], str]
) -> pd.Series:
    """Apply `rewrite` to the `texts` that contain the RE2 `pattern`, and keep the others."""
    is_match = contains_pattern(texts, pattern)
    return texts.mask(is_match, texts[is_match].map(rewrite)) if is_match.any() else texts


def is_filled(cells: pd.Series) -> pd.Series:
    """Return a mask of the `cells` that are neither empty nor a null marker such as "N/A"."""
    return ~cells.isin(_NULL_MARKERS)


def replace_empty_with_null(cells: pd.Series) -> pd.Series:
    """Return `cells` with empty strings and null markers replaced by null."""
    return cells.where(is_filled(cells))


def merge_candidate_columns(
    candidates: Sequence[pd.Series], *, prefer_denser_column: bool = False
) -> pd.Series:
    """Return the first of `candidates`, with its empty cells filled from the later ones.

    `candidates` are the columns that could hold one field, in order of preference. A later column
    that differs from the result in a row where both are filled holds another quantity, such as a
    sentiment score beside a rating, and is ignored. With `prefer_denser_column`, it replaces the
    result instead if it has more than twice as many filled cells.
    """
    merged, *alternatives = candidates
    for alternative in alternatives:
        has_value, has_alternative = is_filled(merged), is_filled(alternative)
        if (
            prefer_denser_column
            and has_value.sum() < has_alternative.sum() / 2
            and _has_conflict(merged, alternative)
        ):
            merged = alternative
        elif (has_alternative & ~has_value).any() and not _has_conflict(merged, alternative):
            merged = merged.mask(has_alternative & ~has_value, alternative)
    return merged


def _has_conflict(left: pd.Series, right: pd.Series) -> bool:
    """Return whether the columns differ in a row where both are filled. "5.0" equals "5"."""
    are_both_filled = is_filled(left) & is_filled(right)
    left, right = (cells[are_both_filled].str.removesuffix(".0") for cells in (left, right))
    return bool((left != right).any())
