from math import hypot, log

import pytest
from hypothesis import given
from hypothesis import strategies as st

from softabsa.study.topics import compute_coherence

DOCUMENTS = [["pin", "code", "app"], ["pin", "code", "code"], ["pin"], ["fee", "app"]]


def test_compute_coherence_matches_worked_example():
    npmi = log((2 / 4) / (3 / 4 * 2 / 4)) / -log(2 / 4)
    # The words' vectors are (1, npmi) and (npmi, 1), and their sum lies along (1, 1).
    c_v = (1 + npmi) / (hypot(1, npmi) * hypot(1, 1))
    result = compute_coherence([["pin", "code"]], DOCUMENTS)
    assert (result.npmi, result.c_v) == pytest.approx((npmi, c_v))


def test_compute_coherence_npmi_of_independent_and_disjoint_words():
    assert compute_coherence([["code", "app"]], DOCUMENTS).npmi == pytest.approx(0, abs=1e-9)
    assert compute_coherence([["pin", "fee"]], DOCUMENTS).npmi < -0.9


def test_compute_coherence_ignores_topics_with_fewer_than_two_words():
    pair = ["pin", "code"]
    assert compute_coherence([pair, ["fee"], []], DOCUMENTS) == compute_coherence([pair], DOCUMENTS)


@given(st.lists(st.lists(st.sampled_from("abcd")), max_size=10))
def test_compute_coherence_stays_in_range(documents):
    result = compute_coherence([list("abcd")], [*documents, list("abcd")])
    assert max(abs(result.npmi), abs(result.c_v)) <= 1 + 1e-9
