"""Significance tests for overdispersed daily counts, and the estimation of their dispersion.

An exposure is the denominator of a rate: a number of days or of reviews. The dispersion is a
count's variance divided by its Poisson or binomial variance. The baseline is the earlier period
with which a window of days is compared.
"""

import numpy as np
from scipy.special import betainc, ndtr, xlogy

from softabsa.utils.arrays import Bools, Floats, Ints

YEAR_DAYS = 364  # 52 whole weeks
DISPERSION_LAG_DAYS = 30  # not a multiple of 7, so that weekly seasonality counts as noise
MIN_PRIOR_DISPERSION, MAX_PRIOR_DISPERSION = 1.1, 2.0
PRIOR_DAILY_VARIANCE = 0.2  # variance of a day's true rate, divided by its squared mean
N_PRIOR_WINDOWS = 10  # the weight of the prior dispersion, as a number of observed windows
MAX_SQUARED_DEVIATION = 16.0  # limits how much a past incident can inflate the dispersion


def compute_count_p_value(
    count: Floats | float,
    exposure: Floats | float,
    baseline_count: Floats | float,
    baseline_exposure: Floats | float,
    dispersion: Floats | float,
) -> Floats:
    """Return the probability of at least `count` if the window and the baseline have equal rates.

    The distribution is negative binomial. With `dispersion=1` this is the exact Poisson test.
    """
    exposure_ratio = exposure / baseline_exposure
    mean = (baseline_count + 1) * exposure_ratio
    variance_to_mean = dispersion * (1 + exposure_ratio)
    return np.asarray(betainc(count, mean / (variance_to_mean - 1), 1 - 1 / variance_to_mean))


def compute_proportion_p_value(
    count: Floats, total: Floats, baseline_count: Floats, baseline_total: Floats, dispersion: Floats
) -> Floats:
    """Return the one-sided p-value of `count / total` exceeding the baseline proportion.

    This is a G-test with Yates's correction, whose statistic is divided by `dispersion`.
    """

    def compute_log_likelihood(successes: Floats, trials: Floats) -> Floats:
        return np.asarray(
            xlogy(successes, successes / trials) + xlogy(trials - successes, 1 - successes / trials)
        )

    pooled_rate = (count + baseline_count) / (total + baseline_total)
    correction = np.clip(count - pooled_rate * total, 0, 0.5)
    log_likelihood_ratio = (
        compute_log_likelihood(count - correction, total)
        + compute_log_likelihood(baseline_count + correction, baseline_total)
        - compute_log_likelihood(count + baseline_count, total + baseline_total)
    )
    g_statistic = 2 * np.maximum(log_likelihood_ratio, 0) / dispersion
    z_score = np.sign(count - pooled_rate * total) * np.sqrt(g_statistic)
    return np.asarray(ndtr(-z_score))


def compute_upper_count_limit(expected: Floats | float, dispersion: Floats | float) -> Floats:
    """Return the approximate 97.5th percentile of a count whose mean is `expected`."""
    return np.asarray(np.ceil((np.sqrt(expected) + np.sqrt(dispersion)) ** 2 - 1))


def compute_trailing_sums(daily_values: Floats, n_days: int, lag: int = 0) -> Floats:
    """Return, for each day on the last axis, the sum of the `n_days` ending `lag` days earlier."""
    length = daily_values.shape[-1]
    cumulative_sums = np.zeros((*daily_values.shape[:-1], n_days + lag + length))
    np.cumsum(daily_values, axis=-1, out=cumulative_sums[..., n_days + lag :])
    return np.asarray(
        cumulative_sums[..., n_days : n_days + length] - cumulative_sums[..., :length]
    )


def estimate_dispersion(
    counts: Floats,
    exposures: Floats,
    window: int,
    end_indices: tuple[Ints, Ints],
    expected: Floats,
    is_binomial: bool = False,
) -> Floats:
    """Estimate the variance, relative to Poisson, of `window`-day sums with means `expected`.

    `counts` and `exposures` have shape (n_series, n_days). `end_indices` gives, for each estimate,
    the series and the last day of the year of data to use. If `is_binomial`, the exposures are
    review counts and the variance is relative to the binomial distribution.

    Each past window is paired with the window `DISPERSION_LAG_DAYS` before it, so that a slow trend
    is not mistaken for noise. The split of a pair's total is modelled as beta-binomial, and its
    correlation is estimated by the method of moments.
    """
    later_counts, earlier_counts = _compute_paired_sums(counts, window)
    # A pair whose total is 0 or 1, as most are, carries no information on dispersion.
    is_informative = later_counts + earlier_counts > 1
    later_counts = later_counts[is_informative]
    pair_counts = later_counts + earlier_counts[is_informative]
    later_exposures, earlier_exposures = (
        sums[is_informative] for sums in _compute_paired_sums(exposures, window)
    )
    pair_exposures = np.maximum(later_exposures + earlier_exposures, 1)
    later_fraction = later_exposures / pair_exposures
    variance = pair_counts * later_fraction * (1 - later_fraction)
    if is_binomial:
        variance *= (pair_exposures - pair_counts) / np.maximum(pair_exposures - 1, 1)
    is_valid = variance > 0
    squared_deviations = (later_counts - pair_counts * later_fraction) ** 2 / np.where(
        is_valid, variance, 1
    )
    terms = (1.0, np.minimum(squared_deviations, MAX_SQUARED_DEVIATION) - 1, pair_counts - 1)
    n_pairs, excess_variance, correlation_weight = _sum_over_trailing_year(
        [is_valid * term for term in terms], is_informative, end_indices
    )
    correlation = np.clip(excess_variance / (correlation_weight + 1), 0, 0.9)
    observed_dispersion = 1 + 2 * expected * correlation / (1 - correlation)
    # Use the observed excess variance as a lower bound: after a period of low counts, `expected` is
    # small and the formula above underestimates the dispersion.
    observed_dispersion = np.maximum(observed_dispersion, 1 + excess_variance / n_pairs.clip(min=1))

    if window == 1:
        prior = np.minimum(
            MIN_PRIOR_DISPERSION + PRIOR_DAILY_VARIANCE * expected, MAX_PRIOR_DISPERSION
        )
    else:  # a year has few independent long windows, so the prior is the one-day estimate
        prior = estimate_dispersion(
            counts, exposures, 1, end_indices, expected / window, is_binomial
        )
    n_windows = n_pairs / window
    return np.asarray(
        (n_windows * observed_dispersion + N_PRIOR_WINDOWS * prior) / (n_windows + N_PRIOR_WINDOWS)
    )


def _compute_paired_sums(daily_values: Floats, window: int) -> tuple[Floats, Floats]:
    """Return the sums over the windows that end on each day and `DISPERSION_LAG_DAYS` earlier."""
    sums = compute_trailing_sums(np.pad(daily_values, [(0, 0), (DISPERSION_LAG_DAYS, 0)]), window)
    return sums[:, DISPERSION_LAG_DAYS:], sums[:, :-DISPERSION_LAG_DAYS]


def _sum_over_trailing_year(
    terms: list[Floats], mask: Bools, end_indices: tuple[Ints, Ints]
) -> list[Floats]:
    """Sum each term over the year that ends at each (series, day) of `end_indices`.

    A term has one value for each true cell of `mask`, whose shape is (n_series, n_days).
    """
    rows, days = end_indices
    row_offsets, cell_indices = rows * mask.shape[1], np.flatnonzero(mask)
    starts = np.searchsorted(cell_indices, row_offsets + np.maximum(days - YEAR_DAYS + 1, 0))
    stops = np.searchsorted(cell_indices, row_offsets + days, side="right")
    cumulative_sums = (np.concatenate([[0], np.cumsum(term)]) for term in terms)
    return [sums[stops] - sums[starts] for sums in cumulative_sums]
