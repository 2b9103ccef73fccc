from math import log

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from softabsa.polarity.head import PolarityHead, oversample_minority_class

LOSSES = ["cross_entropy", "weighted", "focal", "class_balanced", "ldam"]
OVERSAMPLERS = ["smote", "adasyn", "kmeans_smote"]


def make_imbalanced_data(seed, n_rows=1000):
    """Sample two overlapping Gaussian classes, with 10% of the rows positive."""
    is_positive = np.arange(n_rows) % 10 == 0
    return np.random.default_rng(seed).normal(size=(n_rows, 2)) + 1.5 * is_positive[
        :, None
    ], is_positive


def compute_minority_recall(**parameters):
    vectors, y = make_imbalanced_data(seed=1)
    return recall_score(
        y, PolarityHead(**parameters).fit(*make_imbalanced_data(seed=0)).predict(vectors)
    )


@parametrize_with_checks([PolarityHead()])
def test_polarity_head_passes_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


def test_predict_proba_is_sigmoid_of_weighted_sum():
    head = PolarityHead().fit([[0, 0], [1, 1]], [False, True])
    head.weights_ = np.array([log(3), -log(2), log(2)])
    # By the Soft-Aspect paper's equation 2, the odds are 2 * 3^x1 / 2^x2: 2, 6, 1/2 and 9.
    vectors = [[0, 0], [1, 0], [0, 2], [2, 1]]
    assert head.predict_proba(vectors)[:, 1] == pytest.approx([2 / 3, 6 / 7, 1 / 3, 9 / 10])
    assert head.predict(vectors).tolist() == [True, True, False, True]


@pytest.mark.parametrize(
    ("loss", "expected"),
    # 1 of 8 rows with feature 0 and 2 of 4 with feature 1 are positive. The weighted loss gives a
    # positive row three times the weight of a negative one.
    [("cross_entropy", [1 / 8, 2 / 4]), ("weighted", [3 / 10, 6 / 8])],
)
def test_fit_recovers_weighted_positive_fraction_per_group(loss, expected):
    vectors, y = [[0]] * 8 + [[1]] * 4, [1, 0, 0, 0, 0, 0, 0, 0, 1, 1, 0, 0]
    head = PolarityHead(loss=loss, shrinkage=0).fit(vectors, y)
    assert head.predict_proba([[0], [1]])[:, 1] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("loss", "weight"), [("cross_entropy", None), ("weighted", "balanced")])
def test_fit_with_cross_entropy_matches_logistic_regression(loss, weight):
    vectors, y = make_imbalanced_data(seed=0)
    head = PolarityHead(loss=loss, shrinkage=10).fit(vectors, y)
    # The bias is shrunk like any weight, so it is the weight of a column of ones.
    expected = LogisticRegression(C=0.1, class_weight=weight, fit_intercept=False, tol=1e-8)
    expected.fit(np.column_stack([vectors, np.ones(len(y))]), y)
    assert head.weights_ == pytest.approx(expected.coef_[0], abs=5e-3)


@pytest.mark.parametrize(
    "strategy",
    [{"loss": name} for name in LOSSES[1:]]
    + [{"loss": "cross_entropy", "oversampler": name} for name in OVERSAMPLERS],
    ids=str,
)
def test_fit_with_imbalance_strategy_increases_minority_recall(strategy):
    assert compute_minority_recall(**strategy) > compute_minority_recall(loss="cross_entropy")


@pytest.mark.parametrize("loss", LOSSES)
def test_fit_is_independent_of_row_order(loss):
    vectors, y = make_imbalanced_data(seed=0)
    original_head = PolarityHead(loss=loss).fit(vectors, y)
    reversed_head = PolarityHead(loss=loss).fit(vectors[::-1], y[::-1])
    assert original_head.weights_ == pytest.approx(reversed_head.weights_, abs=5e-3)


def test_fit_with_strong_shrinkage_keeps_prior_weights():
    head = PolarityHead(shrinkage=1e6).fit(
        *make_imbalanced_data(seed=0), prior=np.array([-1.0, 2.0, 0.0])
    )
    assert head.weights_[:2] == pytest.approx([-1, 2], abs=0.01)


@pytest.mark.parametrize("method", OVERSAMPLERS)
def test_oversample_minority_class_appends_rows_within_minority_range(method):
    vectors, y = make_imbalanced_data(seed=0)
    resampled, classes = oversample_minority_class(vectors, y.astype(int), method, seed=0)
    synthetic_rows = resampled[len(vectors) :]
    assert np.array_equal(resampled[: len(vectors)], vectors)
    assert classes[len(vectors) :].all()
    assert classes.mean() == pytest.approx(0.5, abs=0.02)
    assert (synthetic_rows >= vectors[y].min(axis=0)).all()
    assert (synthetic_rows <= vectors[y].max(axis=0)).all()
    assert np.array_equal(
        resampled, oversample_minority_class(vectors, y.astype(int), method, seed=0)[0]
    )


@pytest.mark.parametrize("method", OVERSAMPLERS)
def test_fit_error_names_oversampler_with_too_few_minority_rows(method):
    with pytest.raises(ValueError, match=f"{method} cannot oversample"):
        PolarityHead(oversampler=method).fit(*make_imbalanced_data(seed=0, n_rows=20))
