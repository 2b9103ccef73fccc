"""The SQL significance tests, compared with SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import false_discovery_control, hypergeom

from benchmarks.intervals import connect_with_macros
from benchmarks.verdicts import simulate_detections


@pytest.fixture(scope="module")
def comparisons():
    """The results of `compare_counts` for random counts, `k` of `n` against `other_k` of `other_n`.

    `gap` is the difference between the rates. The p-values of one `family` are adjusted together.
    """
    rng = np.random.default_rng(0)
    n, other_n = rng.integers(20, 200, 600), rng.integers(200, 2000, 600)
    rate = rng.choice([0.003, 0.02, 0.1, 0.4], 600)
    counts = {"k": rng.binomial(n, rate * rng.choice([1, 2], 600)), "n": n}
    counts |= {"other_k": rng.binomial(other_n, rate), "other_n": other_n}
    db = connect_with_macros()
    db.register("counts", pd.DataFrame(counts).assign(family=np.arange(600) % 3, is_covered=True))
    return db.sql("from compare_counts('counts') where p_value is not null").df()


def test_compare_counts_small_p_values_approximate_fisher_test(comparisons):
    increases = comparisons.query("gap > 0 and 1e-6 < p_value < 0.05")
    null_distribution = hypergeom(
        increases.eval("n + other_n"), increases.eval("k + other_k"), increases["n"]
    )
    mid_p = 2 * (null_distribution.sf(increases["k"]) + null_distribution.pmf(increases["k"]) / 2)
    assert len(increases) > 50
    assert (increases["p_value"] / mid_p).between(0.8, 2).all()


def test_compare_counts_q_values_match_benjamini_hochberg_per_family(comparisons):
    expected = comparisons.groupby("family")["p_value"].transform(false_discovery_control)
    assert comparisons["q_value"].tolist() == pytest.approx(expected.tolist())


def test_compare_counts_gives_under_one_false_positive_per_ten_weeks():
    rates = 0.1 / np.arange(1, 22)
    complaints = np.random.default_rng(0).random((2000, len(rates))) < rates
    # "adjusted" and "unadjusted" mark detections with and without multiple-testing correction.
    false_positives = simulate_detections(complaints, volume=35, n_weeks=100)
    assert false_positives["adjusted"].sum() < 10 < 100 < false_positives["unadjusted"].sum()
    doubled_rate_detections = simulate_detections(
        complaints, volume=700, n_weeks=20, doubled_aspect_index=0
    )
    assert doubled_rate_detections.query("app == 0 and aspect == 0")["adjusted"].sum() >= 18
