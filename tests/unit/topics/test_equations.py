"""Checks the topic formulas. Equation numbers are those of the Soft-Aspect paper."""

from math import e, log

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from softabsa.topics.audit import BootstrapAudit, compute_cluster_stabilities
from softabsa.topics.fitted import compute_soft_memberships
from softabsa.topics.k_search import KSearchResult
from softabsa.topics.model import calibrate_temperature


def test_compute_soft_memberships_matches_equation_1():
    # Inner products 0.6 and 0.8; at temperature 0.2 they are 3 and 4, so the odds are 1 to e.
    memberships = compute_soft_memberships(np.array([[0.6, 0.8]]), np.eye(2), temperature=0.2)
    assert memberships[0] == pytest.approx([1 / (1 + e), e / (1 + e)])


def test_compute_soft_memberships_stays_below_half_at_temperature_1():
    assert compute_soft_memberships(np.eye(4), np.eye(4)).max() == pytest.approx(e / (e + 3))


def test_calibrate_temperature_reproduces_observed_odds():
    # Nine of ten clauses on the first centroid belong to it, so e^(1/t) must be 9.
    coordinates, labels = np.tile([1.0, 0.0], (10, 1)), np.array([0] * 9 + [1])
    assert calibrate_temperature(coordinates, np.eye(2), labels) == pytest.approx(1 / log(9), 1e-3)


def test_bootstrap_audit_matches_equation_5():
    audit = BootstrapAudit.from_best_ks([8] * 32 + [7] * 17 + [4], range(2, 11))
    assert (audit.k_mode, audit.i_stab, audit.n_replicates) == (8, 0.64, 50)
    assert audit.compute_support_interval(8) == pytest.approx((0.5014, 0.7586), abs=1e-4)
    assert audit.counts == {2: 0, 3: 0, 4: 1, 5: 0, 6: 0, 7: 17, 8: 32, 9: 0, 10: 0}
    assert not audit.is_mode_at_edge


@pytest.mark.parametrize("k", [2, 10])
def test_bootstrap_audit_flags_mode_at_edge_of_range(k):
    assert BootstrapAudit.from_best_ks([k, k, 5], range(2, 11)).is_mode_at_edge


@pytest.mark.parametrize(
    ("previous_k", "k", "support"), [(None, 8, 0.7), (7, 7, 0.28), (4, 8, 0.7), (12, 8, 0.7)]
)
def test_bootstrap_audit_keeps_previous_k_unless_mode_is_clearly_preferred(previous_k, k, support):
    audit = BootstrapAudit.from_best_ks([8] * 350 + [7] * 140 + [4] * 10, range(2, 11), previous_k)
    assert (audit.k, audit.k_support, audit.k_mode) == (k, support, 8)


@given(st.lists(st.integers(2, 10), min_size=1), st.none() | st.integers(2, 12))
def test_bootstrap_audit_k_support_never_exceeds_i_stab(best_ks, previous_k):
    audit = BootstrapAudit.from_best_ks(best_ks, range(2, 11), previous_k)
    low, high = audit.compute_support_interval(audit.k_mode)
    assert audit.k_support <= audit.i_stab
    assert low <= audit.i_stab <= high + 1e-12


def test_compute_cluster_stabilities_uses_best_jaccard_index_on_sampled_rows():
    replicate = KSearchResult(
        rows=np.array([0, 1, 2, 3, 5]),
        labels={2: np.array([1, 1, 0, 0, 0])},
        silhouettes={},
        best_k=2,
    )
    stabilities = compute_cluster_stabilities(np.array([0, 0, 0, 1, 1, 1]), 2, [replicate])
    assert stabilities == pytest.approx([2 / 3, 2 / 3])
