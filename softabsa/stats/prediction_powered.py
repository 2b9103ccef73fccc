"""Rates corrected for the model's errors by prediction-powered inference (PPI).

PPI (Angelopoulos et al., Science 2023) corrects the model's rate on all reviews by the model's
mean error on a labelled random sample. PPI++ weights the predictions by their agreement with the
labels, so an uninformative model adds no variance. The estimand here is the rate among the stored
reviews, a finite population, so the labelled sample is the only source of variance.
"""

import math
from dataclasses import dataclass

import numpy as np

from softabsa.utils.arrays import Bools, Floats

Z_SCORE_95 = 1.959964
# A sample without any model error would give an interval of zero width. To prevent this, half a
# pseudo-observation of each (label, prediction) pair is added to the rows that set the width.
PPI_PRIOR_LABELS, PPI_PRIOR_PREDICTIONS = np.array([[0, 0, 1, 1], [0, 1, 0, 1]])
PPI_PRIOR_WEIGHT = 0.5


@dataclass(frozen=True)
class CorrectedRate:
    """An estimated rate and the bounds of its 95% confidence interval."""

    rate: float
    low: float
    high: float


def estimate_corrected_rate(
    labels: Bools,
    predictions: Bools,
    model_rate: float,
    weights: Floats,
    inclusion_probabilities: Floats,
) -> CorrectedRate:
    """Estimate the rate that labelling every review would give.

    `model_rate` is the mean prediction over all reviews; the predictions must predate the labels.
    The arrays have one item per sampled row. `weights` are proportional to the number of reviews
    that each row represents, and `inclusion_probabilities` are the probabilities of being sampled.
    """
    weights = weights / weights.sum()
    if (inclusion_probabilities == 1).all():
        exact_rate = float(weights @ labels)
        return CorrectedRate(exact_rate, exact_rate, exact_rate)
    y_true = np.append(labels, PPI_PRIOR_LABELS)
    y_pred = np.append(predictions, PPI_PRIOR_PREDICTIONS)
    # Each row's contribution to the variance and third moment of the estimate, for an error of 1.
    variance_terms = _append_prior_terms(weights**2 * (1 - inclusion_probabilities))
    skew_terms = _append_prior_terms(
        weights**3 * (1 - inclusion_probabilities) * (1 - 2 * inclusion_probabilities)
    )

    covariance = np.cov(y_true, y_pred, aweights=variance_terms, ddof=0)
    model_weight = np.clip(covariance[0, 1] / covariance[1, 1], 0, 1)  # lambda in PPI++
    errors = y_true - model_weight * y_pred
    mean_error = weights @ errors[: len(labels)]
    rate = model_weight * model_rate + mean_error

    variance = variance_terms @ (errors - mean_error) ** 2
    third_moment = skew_terms @ (errors - mean_error) ** 3
    # Errors are rare and often of one sign, so shift the interval by the Edgeworth skewness term.
    centre = rate + (2 * Z_SCORE_95**2 + 1) / 6 * third_moment / variance
    margin = Z_SCORE_95 * math.sqrt(variance)
    low, high = min(centre - margin, rate), max(centre + margin, rate)
    return CorrectedRate(*np.clip([rate, low, high], 0, 1).tolist())


def count_labels_to_halve_interval(n_labelled: int, n_reviews: int) -> int:
    """Return the number of additional labels that would halve the width of an interval.

    `n_labelled` of the `n_reviews` have a label. The variance is proportional to
    `1 / n_labelled - 1 / n_reviews`.
    """
    return max(math.ceil(4 / (1 / n_labelled + 3 / n_reviews)) - n_labelled, 0)


def _append_prior_terms(terms: Floats) -> Floats:
    """Append a term for each pseudo-observation, in proportion to the median non-zero term."""
    median_term = np.median(terms[terms != 0]) if terms.any() else 0
    return np.append(terms, np.full(len(PPI_PRIOR_LABELS), PPI_PRIOR_WEIGHT * median_term))
