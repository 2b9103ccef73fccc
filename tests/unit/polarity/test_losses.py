"""The polarity losses. Equation numbers refer to the Soft-Aspect paper."""

from math import exp, log

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from torch.nn.functional import binary_cross_entropy_with_logits

from softabsa.polarity.head import Loss, compute_cross_entropy

LOSS_NAMES = ["cross_entropy", "weighted", "focal", "class_balanced", "ldam"]

# One positive row and three negative ones, so the class weights n / (2 n_c) are 2 and 2/3.
# LOGITS give P(positive) = 1/4, 1/2, 1/5 and 3/4, so P(true class) = 1/4, 1/2, 4/5 and 1/4.
IS_POSITIVE = np.array([True, False, False, False])
LOGITS = np.array([log(1 / 3), 0, log(1 / 4), log(3)])
CLASS_COUNTS = (3, 1)  # (negative, positive)

# A row is (logit, is_positive).
ROWS_STRATEGY = st.lists(st.tuples(st.floats(-30, 30), st.booleans()), min_size=1, max_size=20)
CLASS_COUNTS_STRATEGY = st.tuples(st.integers(1, 10_000), st.integers(1, 10_000))


def unzip_rows(rows):
    logits, y = zip(*rows, strict=True)
    return np.array(logits), np.array(y)


def test_cross_entropy_loss_matches_hand_computed_value():
    expected = (log(4) + log(2) + log(5 / 4) + log(4)) / 4
    assert Loss.from_name("cross_entropy", CLASS_COUNTS)(LOGITS, IS_POSITIVE)[0] == pytest.approx(
        expected
    )


def test_weighted_loss_uses_inverse_class_frequency_as_in_equation_3():
    expected = (2 * log(4) + 2 / 3 * (log(2) + log(5 / 4) + log(4))) / 4
    assert Loss.from_name("weighted", CLASS_COUNTS)(LOGITS, IS_POSITIVE)[0] == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("gamma", "expected"),
    [
        (1, (2 * 3 / 4 * log(4) + 2 / 3 * (log(2) / 2 + log(5 / 4) / 5 + 3 / 4 * log(4))) / 4),
        (2, (2 * 9 / 16 * log(4) + 2 / 3 * (log(2) / 4 + log(5 / 4) / 25 + 9 / 16 * log(4))) / 4),
    ],
)
def test_focal_loss_downweights_easy_rows_as_in_equation_4(gamma, expected):
    assert Loss.from_name("focal", CLASS_COUNTS, gamma)(LOGITS, IS_POSITIVE)[0] == pytest.approx(
        expected
    )


def test_class_balanced_loss_weights_are_inverse_effective_numbers():
    # The effective number of n rows is 1 + b + ... + b^(n-1), with b = 0.999.
    effective_number = 1 + 0.999 + 0.999**2
    negative, positive = Loss.from_name("class_balanced", CLASS_COUNTS).weights
    assert positive / negative == pytest.approx(effective_number)
    assert 3 * negative + positive == pytest.approx(4)


def test_ldam_loss_has_larger_margin_for_minority_class():
    # Margins are proportional to n^(-1/4), so 16 times the rows get half the margin.
    expected = (log(1 + exp(-(2 - 0.5))) + log(1 + exp(-(1 - 0.25)))) / 2
    loss = Loss.from_name("ldam", class_counts=(16, 1))
    assert loss(*unzip_rows([(2.0, True), (-1.0, False)]))[0] == pytest.approx(expected)


@given(ROWS_STRATEGY, CLASS_COUNTS_STRATEGY)
def test_weighted_loss_and_focal_loss_with_zero_gamma_match_torch(rows, counts):
    logits, y = unzip_rows(rows)
    weights = np.array([sum(counts) / (2 * counts[positive]) for _, positive in rows])
    tensors = map(torch.tensor, (logits, y.astype(float), weights))
    expected = binary_cross_entropy_with_logits(*tensors).item()
    for loss in (Loss.from_name("weighted", counts), Loss.from_name("focal", counts, gamma=0)):
        assert loss(logits, y)[0] == pytest.approx(expected, abs=1e-9)


@given(st.sampled_from(LOSS_NAMES), ROWS_STRATEGY, CLASS_COUNTS_STRATEGY)
def test_loss_is_symmetric_under_class_swap(name, rows, counts):
    logits, y = unzip_rows(rows)
    swapped_loss = Loss.from_name(name, counts[::-1])(-logits, ~y)
    assert Loss.from_name(name, counts)(logits, y)[0] == pytest.approx(swapped_loss[0])


@pytest.mark.parametrize("name", LOSS_NAMES)
@pytest.mark.parametrize("class_counts", [CLASS_COUNTS, (4, 0)])
def test_loss_gradient_is_finite_for_saturated_logits(name, class_counts):
    logits = np.array([1e4, -1e4, 1e4, 0.0])
    _, gradient = Loss.from_name(name, class_counts, gamma=0.5)(logits, IS_POSITIVE)
    assert np.isfinite(gradient).all()
    assert gradient[2] > 0


@pytest.mark.parametrize(
    "loss", [*(Loss.from_name(name, CLASS_COUNTS) for name in LOSS_NAMES), compute_cross_entropy]
)
def test_loss_gradient_matches_finite_differences(loss):
    numerical_gradient = approx_fprime(LOGITS, lambda logits: loss(logits, IS_POSITIVE)[0])
    assert loss(LOGITS, IS_POSITIVE)[1] == pytest.approx(numerical_gradient, abs=1e-6)


def test_compute_cross_entropy_weights_both_classes_by_soft_label():
    value, _ = compute_cross_entropy(np.array([log(3)]), np.array([0.9]))
    assert value == pytest.approx(0.9 * log(4 / 3) + 0.1 * log(4))


def test_loss_from_name_rejects_unknown_name():
    with pytest.raises(ValueError, match="hinge"):
        Loss.from_name("hinge", CLASS_COUNTS)
