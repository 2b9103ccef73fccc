"""Tests the statistical detectors. MCC is the Matthews correlation coefficient.

A confusion lists the true negatives, false positives, false negatives and true positives.
"""

import hypothesis
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import jensenshannon
from scipy.stats import binomtest, fisher_exact
from sklearn.metrics import matthews_corrcoef

from softabsa.stats.changes import (
    compute_mcc,
    estimate_standard_error,
    evaluate_distribution_drift,
    evaluate_mean_vector_drift,
    find_recent_mcc_decrease,
    find_stability_decrease,
)
from softabsa.stats.counts import (
    compute_count_p_value,
    compute_proportion_p_value,
    estimate_dispersion,
)
from softabsa.stats.incidents import ALPHA_BY_LEVEL, ASPECT_LEVEL, find_surges
from softabsa.stats.spikes import DailyReviewCounts, find_episodes


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def sample_overdispersed_counts(rng, mean, dispersion, size):
    return rng.negative_binomial(mean / (dispersion - 1), 1 / dispersion, size).astype(float)


def find_aspect_episodes(complaints, other_reviews):
    """Find episodes in daily counts of shape (n_series, n_days), on covered non-surge days."""
    reviews, alphas = (
        complaints.sum(axis=0) + other_reviews,
        np.full(len(complaints), ALPHA_BY_LEVEL[ASPECT_LEVEL]),
    )
    is_covered = np.ones(len(other_reviews), bool)
    return find_episodes(complaints, DailyReviewCounts(reviews, is_covered, ~is_covered), alphas)


@given(st.integers(1, 200), st.integers(0, 2000), st.integers(1, 28))
def test_count_p_value_matches_exact_test_without_overdispersion(count, baseline_count, window):
    exact = binomtest(count, count + baseline_count, window / (window + 84), alternative="greater")
    assert compute_count_p_value(count, window, baseline_count, 84, 1) == pytest.approx(
        exact.pvalue
    )


@given(st.integers(4, 20), st.integers(0, 80), st.integers(100, 3000))
def test_proportion_p_value_approximates_fisher_exact_test(count, baseline_count, baseline_total):
    table = [[count, 40 - count], [baseline_count, baseline_total - baseline_count]]
    exact = fisher_exact(table, alternative="greater").pvalue
    p_value = compute_proportion_p_value(count, 40, baseline_count, baseline_total, 1)
    assert exact > 0.05 or 1 / 3 < p_value / exact < 3


def test_estimate_dispersion_recovers_true_value(rng):
    end_indices = (np.arange(20), np.full(20, 363))
    estimates = estimate_dispersion(
        sample_overdispersed_counts(rng, mean=6, dispersion=3, size=(20, 364)),
        exposures=np.ones((20, 364)),
        window=1,
        end_indices=end_indices,
        expected=6,
    )
    assert estimates.mean() == pytest.approx(3, rel=0.15)


def test_find_episodes_has_few_false_positives_on_overdispersed_series(rng):
    episodes = find_aspect_episodes(
        sample_overdispersed_counts(rng, mean=3, dispersion=4, size=(20, 700)), rng.poisson(60, 700)
    )
    assert sum(episode.first_day >= 400 for episode in episodes) <= 3  # in 6,000 series-days


def test_find_episodes_detects_slow_increase(rng):
    means = np.concatenate([np.full(300, 2), np.linspace(2, 6, 150)])
    assert find_aspect_episodes(rng.poisson(means)[None] * 1.0, rng.poisson(30, 450))


def test_find_episodes_detects_daily_rate_spike_when_most_reviews_complain(rng):
    complaints = rng.poisson([15] * 120 + [45] * 3)[None] * 1.0
    (episode,) = find_aspect_episodes(complaints, rng.poisson(3, 123))
    assert episode.first_day == 120


# Poisson noise extends about 1 episode in 300 by two days, so the examples must not vary.
@hypothesis.seed(0)
@given(st.integers(30, 150), st.integers(2, 25), st.integers(0, 2**32))
def test_find_episodes_returns_one_episode_with_correct_bounds(first_day, n_days, seed):
    rng = np.random.default_rng(seed)
    complaints = rng.poisson(1, 200)
    complaints[first_day : first_day + n_days] += 12
    (episode,) = find_aspect_episodes(complaints[None] * 1.0, rng.poisson(20, 200))
    assert abs(episode.first_day - first_day) <= 1
    assert abs(episode.n_days - n_days) <= 2


def test_find_episodes_bounds_a_permanent_level_shift(rng):
    complaints = rng.poisson([1] * 200 + [6] * 400)[None] * 1.0
    (episode,) = find_aspect_episodes(complaints, rng.poisson(20, 600))
    assert episode.first_day == pytest.approx(200, abs=1)
    assert episode.last_day < 400


def test_find_surges_detects_successive_surges_and_ignores_growth(rng):
    reviews = rng.poisson(5, 200)
    reviews[[60, 70]] = 500, 40
    reviews[150:] *= 8
    assert [surge.day for surge in find_surges(reviews, np.ones(200, bool))] == [60, 70]


@given(st.lists(st.integers(1, 500), min_size=4, max_size=4))
def test_compute_mcc_matches_scikit_learn(confusion):
    expected = matthews_corrcoef([0, 0, 1, 1], [0, 1, 0, 1], sample_weight=confusion)
    assert compute_mcc(np.array(confusion)) == pytest.approx(expected)


def test_estimate_standard_error_matches_resampling(rng):
    confusion = np.array([120, 20, 30, 430.0])
    resampled = compute_mcc(rng.multinomial(600, confusion / 600, 5000)).std()
    assert estimate_standard_error(confusion) == pytest.approx(resampled, rel=0.05)


def test_find_recent_mcc_decrease_ignores_change_in_class_balance():
    run_confusions = np.array([[450, 50, 50, 450.0]] * 20 + [[45, 5, 95, 855]] * 3)
    change, _ = find_recent_mcc_decrease(run_confusions, np.zeros(4), n_tests=1)
    assert compute_mcc(run_confusions[-1]) < 0.55
    assert not change.is_alarming()


def test_find_recent_mcc_decrease_ignores_high_first_week_as_reference():
    high_confusion, typical_confusion = [34, 4, 14, 118.0], [32, 6, 18, 114.0]
    change, _ = find_recent_mcc_decrease(
        np.array([high_confusion] * 7 + [typical_confusion] * 100), np.zeros(4), n_tests=1
    )
    assert change.reference == pytest.approx(compute_mcc(typical_confusion), abs=0.02)


def test_decrease_tests_detect_slow_declines():
    n_errors = np.linspace(5, 12, 400)
    run_confusions = np.column_stack([100 - n_errors, n_errors, n_errors, 100 - n_errors])
    assert find_recent_mcc_decrease(run_confusions, np.zeros(4), n_tests=1)[0].is_alarming()
    assert find_stability_decrease(np.linspace(0.9, 0.6, 300), sampling_error=0.02).is_alarming()


def test_drift_tests_use_null_distance_as_reference(rng):
    probabilities = [0.5, 0.2, 0.15, 0.1, 0.05]
    distances = jensenshannon(
        *(rng.multinomial(n, probabilities, 500) for n in (200, 1000)), axis=1
    )
    null_distance = evaluate_distribution_drift(
        distance=0, n_categories=5, n_current=200, n_reference=1000
    ).reference
    assert null_distance == pytest.approx(np.sqrt(np.mean(distances**2)), rel=0.1)

    reference, current = rng.normal(size=(1000, 100)), rng.normal(size=(200, 100))
    distance = np.linalg.norm(current.mean(axis=0) - reference.mean(axis=0))
    assert not evaluate_mean_vector_drift(distance, reference, n_current=200).is_alarming()
    assert evaluate_mean_vector_drift(2 * distance, reference, n_current=200).is_alarming()
