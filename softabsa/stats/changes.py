"""Tests for a change in a monitored metric: input drift, MCC and topic stability.

A `confusion` array holds four counts on its last axis: true negatives, false positives, false
negatives and true positives. MCC is the Matthews correlation coefficient. `n_tests` is a Bonferroni
divisor of alpha. A stability is I_stab or the topics' mean Jaccard index, and its `sampling_error`
is the standard error of one run's value.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import chdtri, ndtri

from softabsa.polarity.metrics import compute_mcc
from softabsa.utils.arrays import Floats

# An alert opens at a `MetricChange.severity` of 1, and closes below this value. The hysteresis
# prevents a borderline alert from opening and closing on successive runs.
OPEN_ALERT_MIN_SEVERITY = 0.6

DRIFT_ALPHA = 1e-4
# Large samples make any distance significant. Smaller distances do not affect the published tables.
MIN_DISTRIBUTION_DISTANCE = 0.15
MIN_MEAN_VECTOR_DISTANCE = 0.15

MIN_MCC_ROWS_PER_CLASS = 10
PROMOTION_ALPHA = 0.002  # significance level of the promotion check
# Keys are window lengths in runs. The shortest gets the most alpha, to detect a sudden decrease.
MCC_ALPHA_BY_WINDOW = {3: 0.005, 14: 0.0005, 60: 0.0005}
MIN_WINDOW_ROWS_PER_CLASS = 20  # with fewer, the normal approximation raises false alarms
MIN_MCC_DECREASE = 0.07
# This many standard errors are subtracted from the MCC of each candidate reference period, which
# penalises short periods: a first week that is high by chance would otherwise remain the reference,
# and cause alerts for months.
REFERENCE_PENALTY_STANDARD_ERRORS = 7
MCC_FLOOR = 0.4  # an MCC significantly below this value is alarming, whatever its history

N_STABILITY_REFERENCE_RUNS = 14
N_STABILITY_RECENT_RUNS = 3
MIN_STABILITY_DECREASE = 0.15
STABILITY_TOLERANCE_STANDARD_ERRORS = 4
# The prior standard deviation between runs, and its weight as a number of runs.
N_STABILITY_PRIOR_RUNS = 5
STABILITY_PRIOR_NOISE = 0.05


@dataclass(frozen=True)
class MetricChange:
    """The observed value of a metric, compared with its reference value."""

    observed: float
    reference: float
    tolerance: float
    """The largest degradation that counts as sampling noise or as negligible."""
    standard_error: float
    is_increase_bad: bool = False

    @property
    def limit(self) -> float:
        """The value of `observed` at which an alert opens."""
        return self.reference + (self.tolerance if self.is_increase_bad else -self.tolerance)

    @property
    def severity(self) -> float:
        """The degradation as a multiple of `tolerance`; negative for an improvement."""
        decrease = self.reference - self.observed
        return (-decrease if self.is_increase_bad else decrease) / self.tolerance

    def is_alarming(self, is_open: bool = False) -> bool:
        """Return whether the change opens an alert or, if `is_open`, keeps the alert open."""
        return self.severity >= (OPEN_ALERT_MIN_SEVERITY if is_open else 1)


def evaluate_distribution_drift(
    distance: float, n_categories: int, n_current: int, n_reference: int
) -> MetricChange:
    """Test a Jensen-Shannon `distance` between samples of `n_current` and `n_reference` items.

    Without drift, its square follows a scaled chi-squared distribution.
    """
    scale = (1 / n_current + 1 / n_reference) / 8
    return _evaluate_distance(distance, scale, max(n_categories - 1, 1), MIN_DISTRIBUTION_DISTANCE)


def evaluate_mean_vector_drift(distance: float, reference: Floats, n_current: int) -> MetricChange:
    """Test a Euclidean `distance` between mean vectors, by Satterthwaite's approximation.

    `reference` holds the vectors of the reference period, one per row. `n_current` is the number
    of vectors in the current period.
    """
    covariance = np.cov(reference, rowvar=False) + 1e-12 * np.eye(reference.shape[1])
    trace, sum_of_squares = np.trace(covariance), np.square(covariance).sum()
    scale = (1 / n_current + 1 / len(reference)) * sum_of_squares / trace
    return _evaluate_distance(distance, scale, trace**2 / sum_of_squares, MIN_MEAN_VECTOR_DISTANCE)


def _evaluate_distance(
    distance: float, scale: float, degrees_of_freedom: float, min_distance: float
) -> MetricChange:
    """Test a `distance` whose square is `scale` times chi-squared under the null hypothesis."""
    null_distance = float(np.sqrt(scale * degrees_of_freedom))
    threshold = max(min_distance, float(np.sqrt(scale * chdtri(degrees_of_freedom, DRIFT_ALPHA))))
    standard_error = float(np.sqrt(scale / 2))
    return MetricChange(
        distance, null_distance, threshold - null_distance, standard_error, is_increase_bad=True
    )


def has_both_classes(confusion: Floats, min_rows: int = MIN_MCC_ROWS_PER_CLASS) -> bool:
    """Return whether `confusion` counts at least `min_rows` rows of each true class."""
    return bool(np.reshape(confusion, (2, -1)).sum(axis=1).min() >= min_rows)


def estimate_standard_error(
    counts: Floats, metric: Callable[[Floats], Floats] = compute_mcc
) -> Floats:
    """Estimate the standard error of `metric(counts)` by the infinitesimal jackknife.

    0.5 is added to each count, so that a perfect metric value has a non-zero standard error.
    """
    smoothed, step = counts + 0.5, 1e-3
    perturbed = smoothed[..., None, :] + step * np.eye(counts.shape[-1])
    influence = (metric(perturbed) - metric(smoothed)[..., None]) / step
    return np.asarray(np.sqrt((smoothed * influence**2).sum(axis=-1)))


def compare_model_mccs(
    joint_counts: Floats, mcc_gap_to_best: float, min_decrease: float, n_tests: int
) -> tuple[MetricChange, MetricChange] | None:
    """Compare the retrained model's MCC with the production model's, and with the best so far.

    `joint_counts` is a flattened 2 x 2 x 2 table of the same rows by label, production prediction
    and retrained prediction. `mcc_gap_to_best` is how far the production model's MCC is below that
    of the best earlier production model. `min_decrease` is the minimum tolerance. Return None if a
    class has too few rows.
    """
    if not has_both_classes(joint_counts):
        return None

    def compute_marginal_confusions(counts: Floats) -> tuple[Floats, Floats]:
        table = counts.reshape(*counts.shape[:-1], 2, 2, 2)
        shape = (*counts.shape[:-1], 4)
        return table.sum(axis=-1).reshape(shape), table.sum(axis=-2).reshape(shape)

    def compare_with_reference(reference: float, standard_error: float) -> MetricChange:
        tolerance = max(min_decrease, -ndtri(PROMOTION_ALPHA / n_tests) * standard_error)
        return MetricChange(float(compute_mcc(retrained)), reference, tolerance, standard_error)

    production, retrained = compute_marginal_confusions(joint_counts)
    paired_error = estimate_standard_error(
        joint_counts,
        lambda counts: np.subtract(*map(compute_mcc, compute_marginal_confusions(counts))),
    )
    unpaired_error = np.hypot(
        estimate_standard_error(production), estimate_standard_error(retrained)
    )
    production_mcc = float(compute_mcc(production))
    return (
        compare_with_reference(production_mcc, float(paired_error)),
        compare_with_reference(min(production_mcc + mcc_gap_to_best, 1), float(unpaired_error)),
    )


def find_recent_mcc_decrease(
    run_confusions: Floats, held_out_confusion: Floats, n_tests: int
) -> tuple[MetricChange, int] | None:
    """Return the most severe MCC change among the recent windows, and that window's row count.

    `run_confusions` has one confusion per run, oldest first. A window is the last few runs, for
    each length in `MCC_ALPHA_BY_WINDOW`. The reference is the prefix of the runs before the window
    that has the highest penalised MCC, so a slow decline cannot lower it. If no prefix has half as
    many rows as the window, the reference is `held_out_confusion`, from the test split. Return
    None if every window or its reference has too few rows of a class.
    """
    changes = []
    for n_runs, alpha in MCC_ALPHA_BY_WINDOW.items():
        recent = run_confusions[-n_runs:].sum(axis=0)
        prefixes = run_confusions[:-n_runs].cumsum(axis=0)
        prefixes = prefixes[prefixes.sum(axis=1) >= recent.sum() / 2]
        reference = held_out_confusion
        if len(prefixes):
            penalties = REFERENCE_PENALTY_STANDARD_ERRORS * estimate_standard_error(prefixes)
            reference = prefixes[np.argmax(compute_mcc(prefixes) - penalties)]
        if all(
            has_both_classes(confusion, MIN_WINDOW_ROWS_PER_CLASS)
            for confusion in (recent, reference)
        ):
            change = _compare_confusions(recent, reference, alpha / n_tests)
            changes.append((change, int(recent.sum())))
    return max(changes, key=lambda pair: pair[0].severity, default=None)


def _compare_confusions(recent: Floats, reference: Floats, alpha: float) -> MetricChange:
    # MCC depends on the class balance, so rescale `reference` to the class sizes of `recent`.
    reference_matrix = reference.reshape(2, 2)
    class_sizes = recent.reshape(2, 2).sum(axis=1, keepdims=True)
    expected = (
        reference_matrix / reference_matrix.sum(axis=1, keepdims=True) * class_sizes
    ).ravel()
    recent_variance = (
        estimate_standard_error(recent) ** 2 + estimate_standard_error(expected) ** 2
    ) / 2
    standard_error = float(np.sqrt(recent_variance + estimate_standard_error(reference) ** 2))
    tolerance = max(MIN_MCC_DECREASE, -ndtri(alpha) * standard_error)
    return MetricChange(
        float(compute_mcc(recent)), float(compute_mcc(expected)), tolerance, standard_error
    )


def compare_mcc_with_floor(confusion: Floats) -> MetricChange | None:
    """Compare the MCC of `confusion` with `MCC_FLOOR`. Return None if a class has too few rows."""
    if not has_both_classes(confusion):
        return None
    standard_error = float(estimate_standard_error(confusion))
    return MetricChange(
        float(compute_mcc(confusion)), MCC_FLOOR, 2 * standard_error, standard_error
    )


def find_stability_decrease(stabilities: Floats, sampling_error: float) -> MetricChange | None:
    """Compare the last run's stability, or the last three runs' if more severe, with earlier runs.

    `stabilities` has one value per run, oldest first. The reference is the highest rolling median
    of the earlier runs, so a slow decline cannot lower it. Return None if there is no earlier run.
    """
    changes = []
    for n_recent in (1, N_STABILITY_RECENT_RUNS):
        recent, earlier = stabilities[-n_recent:], stabilities[:-n_recent]
        if len(earlier):
            windows = pd.Series(earlier).rolling(min(N_STABILITY_REFERENCE_RUNS, len(earlier)))
            noise = max(_estimate_run_to_run_noise(earlier), sampling_error)
            standard_error = noise * (1 / n_recent + 1 / windows.window) ** 0.5
            tolerance = max(
                MIN_STABILITY_DECREASE, STABILITY_TOLERANCE_STANDARD_ERRORS * standard_error
            )
            reference = windows.median().max()
            changes.append(MetricChange(float(recent.mean()), reference, tolerance, standard_error))
    return max(changes, key=lambda change: change.severity, default=None)


def compare_stability_with_floor(
    stability: float, floor: float, sampling_error: float
) -> MetricChange:
    """Compare one run's `stability` with `floor`, with a tolerance of two standard errors."""
    standard_error = max(
        sampling_error, STABILITY_PRIOR_NOISE / STABILITY_TOLERANCE_STANDARD_ERRORS
    )
    return MetricChange(stability, floor, 2 * standard_error, standard_error)


def _estimate_run_to_run_noise(stabilities: Floats) -> float:
    """Estimate the standard deviation from successive differences, shrunk towards a prior.

    The differences are robust to a trend and to a single level shift.
    """
    sum_of_estimates = np.abs(np.diff(stabilities)).sum() * np.sqrt(np.pi) / 2
    return float(
        (sum_of_estimates + STABILITY_PRIOR_NOISE * N_STABILITY_PRIOR_RUNS)
        / (len(stabilities) - 1 + N_STABILITY_PRIOR_RUNS)
    )
