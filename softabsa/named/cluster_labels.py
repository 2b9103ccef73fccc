"""Labelling of a cluster of sentences with the aspect whose terms it contains most often.

This is Algorithm 1 of the implicit-aspect paper, which docs/method.md cites.
"""

import numpy as np

from softabsa.utils.arrays import Floats, Ints

INDETERMINABLE_ASPECT = -1
DEFAULT_MIN_RELIABILITY = 0.1  # extracted terms per sentence; the paper's starting value


def label_cluster(
    extractions: Ints, occurrences: Ints, min_reliability: Floats | float = DEFAULT_MIN_RELIABILITY
) -> int:
    """Return the column index of the cluster's aspect, or `INDETERMINABLE_ASPECT`.

    `extractions` and `occurrences` have shape (sentences, aspects). They count how often an
    aspect's term was extracted from the sentence (the paper's Fre), and how often one occurs at
    all, even inside a longer term (Oc). The aspect with the most extractions wins, and occurrences
    break ties. Its reliability, the mean number of extractions per sentence, must reach
    `min_reliability` (T_r), which is a scalar or one value per aspect.
    """
    extraction_totals, occurrence_totals = extractions.sum(axis=0), occurrences.sum(axis=0)
    candidates = np.flatnonzero(extraction_totals == extraction_totals.max())
    candidates = candidates[occurrence_totals[candidates] == occurrence_totals[candidates].max()]
    if len(candidates) > 1 or extraction_totals.max() == 0:
        return INDETERMINABLE_ASPECT
    aspect_index = int(candidates[0])
    reliability = extraction_totals[aspect_index] / len(extractions)
    threshold = np.broadcast_to(min_reliability, extraction_totals.shape)[aspect_index]
    return aspect_index if reliability >= threshold else INDETERMINABLE_ASPECT
