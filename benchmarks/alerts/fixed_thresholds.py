"""The comparison method: alert if a metric decreases by 0.1, or a count doubles to 5 or more."""

from collections import Counter

import numpy as np
import pandas as pd

from softabsa.model.fitted import POOLED_ASPECT_ID
from softabsa.stats.changes import compute_mcc

# The thresholds for an alert. The ratio is that of a window's count to its expected count.
MIN_METRIC_DECREASE, MIN_SPIKE_RATIO, MIN_SPIKE_COUNT, SPIKE_WINDOW_DAYS = 0.1, 2, 5, (1, 7, 28)
BASELINE_DAYS = 84  # the days before a window from which its expected count is computed


def count_fixed_threshold_alerts(pool, arrivals, days, i_stabs):
    """Count this method's alerts by kind, over the last `len(i_stabs)` of `days`.

    `arrivals` has the `review_id` in `pool` and the `reviewed_at` of each simulated review.
    `i_stabs` has the I_stab of each run. The MCC is measured over the last three days.
    """

    def count_episodes(is_alarm):
        """Count the transitions from False to True along the last axis of `is_alarm`."""
        return int((np.diff(np.asarray(is_alarm, int), prepend=0) == 1).sum())

    dates = pd.to_datetime(days)
    complaints = arrivals.merge(pool.complaints)
    daily_counts = pd.crosstab(
        [complaints["app_id"], complaints["aspect_id"]], complaints["reviewed_at"]
    )
    daily_counts = daily_counts.reindex(columns=dates, fill_value=0).to_numpy()
    run_days = range(len(days) - len(i_stabs), len(days))
    is_spike = [
        np.any([has_doubled(daily_counts, day, window) for window in SPIKE_WINDOW_DAYS], axis=0)
        for day in run_days
    ]
    predictions = arrivals.merge(pool.predictions.query(f"aspect_id == {POOLED_ASPECT_ID!r}"))
    daily_matrices = (
        pd.crosstab(predictions["reviewed_at"], compute_confusion_cells(predictions))
        .reindex(dates, fill_value=0)
        .to_numpy()
    )
    baseline_mcc = compute_mcc(daily_matrices.sum(axis=0))
    return Counter(
        complaint_spike=count_episodes(np.transpose(is_spike)),
        mcc=count_episodes(
            [is_mcc_low(daily_matrices[day - 2 : day + 1], baseline_mcc) for day in run_days]
        ),
        stability=count_episodes(i_stabs < pool.audit["i_stab"].item() - MIN_METRIC_DECREASE),
    )


def compute_confusion_cells(predictions):
    """Return each prediction's index into a flattened confusion matrix."""
    return 2 * predictions["is_positive"] + (predictions["p_positive"] >= 0.5)


def has_doubled(daily_counts, day, window):
    """Return whether each series doubled its baseline in the `window` days ending on `day`."""
    start = day - window + 1
    expected = daily_counts[:, max(start - BASELINE_DAYS, 0) : start].mean(axis=1) * window
    observed = daily_counts[:, start : day + 1].sum(axis=1)
    return observed >= np.maximum(MIN_SPIKE_RATIO * expected, MIN_SPIKE_COUNT)


def is_mcc_low(daily_matrices, baseline_mcc):
    """Return whether the MCC of the summed `daily_matrices` is too far below `baseline_mcc`."""
    return compute_mcc(daily_matrices.sum(axis=0)) < baseline_mcc - MIN_METRIC_DECREASE
