from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from softabsa.polarity.metrics import battery

SCORES_STRATEGY = st.lists(st.sampled_from([0, 0.5, 1]) | st.floats(0, 1), min_size=5, max_size=30)


def compute_metrics_from_counts(tp, fp, fn, tn):
    counts = [tp, fp, fn, tn]
    return battery(np.repeat([True, False] * 2, counts), np.repeat([0.9, 0.9, 0.1, 0.1], counts))


@given(SCORES_STRATEGY, SCORES_STRATEGY)
def test_battery_matches_scikit_learn(positive_scores, negative_scores):
    p_positive = np.array(positive_scores + negative_scores)
    y = np.arange(len(p_positive)) < len(positive_scores)
    predicted = p_positive >= 0.5
    tn, fp, fn, tp = metrics.confusion_matrix(y, predicted).ravel()
    per_class = metrics.precision_recall_fscore_support(y, predicted, zero_division=np.nan)
    expected = {
        "n_test": len(p_positive),
        "true_positives": tp,
        "false_positives": fp,
        "false_negatives": fn,
        "true_negatives": tn,
        "accuracy": metrics.accuracy_score(y, predicted),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, predicted),
        "roc_auc": metrics.roc_auc_score(y, p_positive),
        "pr_auc": metrics.average_precision_score(y, p_positive),
        "mcc": metrics.matthews_corrcoef(y, predicted),
        "kappa": metrics.cohen_kappa_score(y, predicted),
    }
    for name, values in zip(["precision", "recall", "f1"], per_class[:3], strict=True):
        for label, value in zip(["negative", "positive"], values, strict=True):
            expected[f"{name}_{label}"] = None if np.isnan(value) else value
    assert asdict(battery(y, p_positive)) == pytest.approx(expected)


def test_battery_reproduces_focal_loss_metrics_of_soft_aspect_paper():
    result = compute_metrics_from_counts(tp=18, fp=8, fn=0, tn=33)
    actual = (result.accuracy, result.f1_positive, result.mcc)
    assert actual == pytest.approx((0.864, 0.818, 0.746), abs=5e-4)
    assert not result.has_collapsed


@pytest.mark.parametrize(("counts", "accuracy"), [((0, 0, 18, 41), 0.695), ((18, 41, 0, 0), 0.305)])
def test_battery_flags_constant_predictor_as_collapsed(counts, accuracy):
    result = compute_metrics_from_counts(*counts)  # (tp, fp, fn, tn)
    assert result.accuracy == pytest.approx(accuracy, abs=5e-4)
    assert (result.mcc, result.kappa, result.balanced_accuracy) == (0, 0, 0.5)
    assert result.has_collapsed


def test_battery_omits_mcc_kappa_and_aucs_with_four_rows_of_a_class():
    result = compute_metrics_from_counts(tp=0, fp=0, fn=4, tn=50)
    assert (result.mcc, result.kappa, result.roc_auc, result.pr_auc) == (None,) * 4
    assert not result.has_collapsed


def test_battery_returns_no_metrics_for_empty_input():
    assert set(asdict(compute_metrics_from_counts(0, 0, 0, 0)).values()) == {0, None}


def test_battery_mcc_does_not_overflow_on_large_counts():
    assert compute_metrics_from_counts(
        tp=90_000, fp=10_000, fn=10_000, tn=90_000
    ).mcc == pytest.approx(0.8)


def test_battery_weighted_aucs_match_scikit_learn():
    rng = np.random.default_rng(0)
    p_positive, weights = rng.random(200).round(1), rng.random(200)
    y = rng.random(200) < p_positive
    result = battery(y, p_positive, weights)
    auc_functions = metrics.roc_auc_score, metrics.average_precision_score
    expected = [compute_auc(y, p_positive, sample_weight=weights) for compute_auc in auc_functions]
    assert [result.roc_auc, result.pr_auc] == pytest.approx(expected)
