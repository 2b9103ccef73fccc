"""Statistical power: how often each method detects a simulated change.

Each `measure_*_power` function returns the detection rates of softabsa and of fixed thresholds.
`pool` is a `ReviewPool`, `volume` the mean number of reviews per run, and `n_runs` the duration of
the change.
"""

import numpy as np

from benchmarks.alerts.fixed_thresholds import (
    MIN_METRIC_DECREASE,
    SPIKE_WINDOW_DAYS,
    compute_confusion_cells,
    has_doubled,
    is_mcc_low,
)
from benchmarks.alerts.review_pool import HISTORY_DAYS
from benchmarks.product import print_table
from softabsa.model.fitted import POOLED_ASPECT_ID
from softabsa.stats.changes import compute_mcc, find_recent_mcc_decrease, find_stability_decrease
from softabsa.stats.incidents import ALPHA_BY_LEVEL, ASPECT_LEVEL
from softabsa.stats.spikes import DailyReviewCounts, find_spikes

N_TRIALS = 500
N_WARM_UP_RUNS = 30  # the number of audits before a simulated change


def measure_mcc_power(pool, volume, n_runs):
    """Flip predictions at random for `n_runs`, at the rate that lowers the pooled MCC by 0.15."""
    predictions = pool.predictions.query(f"aspect_id == {POOLED_ASPECT_ID!r}")
    # Flattened confusion matrices (TN, FP, FN, TP), as expected counts per review. The permutation
    # [1, 0, 3, 2] flips every prediction.
    baseline = np.bincount(compute_confusion_cells(predictions)) / len(pool.reviews)
    flip_rates = np.linspace(0, 0.5, 5001)[:, None]
    candidates = baseline + flip_rates * (baseline[[1, 0, 3, 2]] - baseline)
    degraded = candidates[np.argmin(abs(compute_mcc(baseline) - compute_mcc(candidates) - 0.15))]
    detections = []
    for _ in range(N_TRIALS):
        daily_matrices = pool.rng.poisson(
            volume * np.array([baseline] * HISTORY_DAYS + [degraded] * n_runs)
        )
        histories = [daily_matrices[: HISTORY_DAYS + index + 1] for index in range(n_runs)]
        decreases = (
            find_recent_mcc_decrease(history * 1.0, held_out_confusion=np.zeros(4), n_tests=1)
            for history in histories[::-1]
        )
        detections.append(
            (
                any(decrease and decrease[0].is_alarming() for decrease in decreases),
                any(is_mcc_low(history[-3:], compute_mcc(baseline)) for history in histories),
            )
        )
    return np.mean(detections, axis=0)


def measure_stability_power(pool):
    """Lower I_stab by 0.25 for three runs, and test it with a sampling error of 0.02."""
    detections = []
    for _ in range(N_TRIALS):
        i_stabs = pool.simulate_i_stabs(np.repeat([0, 0.25], [N_WARM_UP_RUNS, 3]))
        ends = range(N_WARM_UP_RUNS + 1, len(i_stabs) + 1)
        detections.append(
            (
                any(
                    find_stability_decrease(i_stabs[:end], sampling_error=0.02).is_alarming()
                    for end in ends
                ),
                min(i_stabs[-3:]) < pool.audit["i_stab"].item() - MIN_METRIC_DECREASE,
            )
        )
    return np.mean(detections, axis=0)


def measure_spike_power(pool, expected_count, window_days, n_runs):
    """Triple, for `n_runs`, a series that has `expected_count` complaints per `window_days`.

    Each trial derives the review volume from the complaint fraction of a real app and aspect.
    """
    complaint_counts = pool.complaints.groupby(["app_id", "aspect_id"]).size()
    fractions = complaint_counts.div(pool.reviews.groupby("app_id").size(), level="app_id")
    rates = expected_count / window_days * np.repeat([1, 3], [HISTORY_DAYS, n_runs])
    run_days = range(HISTORY_DAYS, len(rates))
    detections = []
    for fraction in pool.rng.choice(fractions[complaint_counts >= 20], N_TRIALS):
        complaints = pool.rng.poisson(rates)[None] * 1.0
        reviews = complaints[0] + pool.rng.poisson(rates[0] * (1 / fraction - 1), len(rates))
        all_false = np.zeros(len(rates), bool)
        spikes = find_spikes(
            complaints,
            DailyReviewCounts(reviews, ~all_false, all_false),  # all covered, no surge days
            alphas=ALPHA_BY_LEVEL[[ASPECT_LEVEL]],
            is_excluded=all_false[None],
        )
        detections.append(
            (
                any(spike.last_day in run_days for spike in spikes),
                any(
                    has_doubled(complaints, day, window).any()
                    for day in run_days
                    for window in SPIKE_WINDOW_DAYS
                ),
            )
        )
    return np.mean(detections, axis=0)


def report_power(pool):
    """Print the detection rates for each simulated change."""
    rows = [
        (
            f"Pooled MCC decreases by 0.15, at {volume} reviews per run",
            n_runs,
            *measure_mcc_power(pool, volume, n_runs),
        )
        for volume, n_runs in [(200, 3), (50, 3), (50, 14), (5, 3), (5, 60)]
    ]
    rows.append(("I_stab decreases by 0.25", 3, *measure_stability_power(pool)))
    # The full increase shows only once the change spans the whole window, so most cases have
    # `n_runs = window + 2`: three runs from that day on.
    for expected_count, window, n_runs in [
        (15, 1, 3),
        (15, 7, 9),
        (15, 28, 30),
        (15, 7, 3),
        (5, 1, 3),
        (5, 7, 9),
    ]:
        change = f"Complaints triple, from {expected_count} in {window} day{'s' * (window > 1)}"
        rows.append((change, n_runs, *measure_spike_power(pool, expected_count, window, n_runs)))
    header = ("Change", "Runs since it began", "softabsa", "Fixed thresholds")
    print_table("Power", [dict(zip(header, row, strict=True)) for row in rows])
