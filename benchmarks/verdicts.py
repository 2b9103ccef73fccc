"""False positive rate and power of `weekly_changes`, on reviews resampled from a release.

That table's `verdict` is the test result: "worse" for a significant increase in complaint rate.
Usage: SOFTABSA_HOME=... python -m benchmarks.verdicts
"""

import numpy as np
import pandas as pd

from benchmarks.intervals import connect_with_macros
from softabsa.app.storage.releases import open_release
from softabsa.app.workspace import Workspace

N_APPS, N_BASELINE_WEEKS, N_WEEKS = 12, 12, 1000
WEEKLY_VOLUMES = (35, 140, 700)
DOUBLED_ASPECT_INDICES = (0, 4)  # the most frequent aspect, and the fifth most frequent

# `unadjusted` uses the interval alone, without correction for multiple comparisons. `low` is the
# lower limit of the increase in rate, `k` the complaint count, and `family` the simulated week.
DETECTIONS_SQL = """
    select family, app, aspect, verdict = 'worse' as adjusted, low > 0 and k >= 3 as unadjusted
    from compare_counts('counts') where adjusted or unadjusted
"""


def read_complaints(release):
    """Return a boolean table of readable reviews by named aspects, most frequent aspect first.

    The fallback aspect, given to opinions with no other aspect, is last.
    """
    id_lists = release.sql(
        "select complaint_aspect_ids as ids from reviews where reading != 'unknown_language'"
        " order by review_id"
    ).df()["ids"]
    aspects = release.sql("select aspect_id, is_fallback from aspects where kind = 'named'").df()
    complaints = pd.DataFrame(
        {id_: [id_ in ids for ids in id_lists] for id_ in aspects["aspect_id"]}
    )
    aspects = aspects.assign(negated_rate=-complaints.mean().to_numpy())
    return complaints[aspects.sort_values(["is_fallback", "negated_rate"])["aspect_id"]]


def simulate_detections(complaints, volume, n_weeks, doubled_aspect_index=None):
    """Simulate `n_weeks` weeks with independent baselines, and return the detected increases.

    `volume` is the mean number of reviews per app and week. If an aspect index is given, that
    aspect's complaint rate is doubled in the first app.
    """
    rng = np.random.default_rng(0)
    # A pattern is a distinct combination of aspects that a review complains about.
    patterns, pattern_counts = np.unique(complaints, axis=0, return_counts=True)
    probabilities = np.tile(pattern_counts / pattern_counts.sum(), (N_APPS, 1))
    baseline_n_reviews = rng.poisson(N_BASELINE_WEEKS * volume, (n_weeks, N_APPS))
    baseline_complaints = rng.multinomial(baseline_n_reviews, probabilities) @ patterns.astype(
        float
    )
    if doubled_aspect_index is not None:
        rate = probabilities[0] @ patterns[:, doubled_aspect_index]
        probabilities[0] *= np.where(
            patterns[:, doubled_aspect_index], 2, (1 - 2 * rate) / (1 - rate)
        )
    n_reviews = rng.poisson(volume, (n_weeks, N_APPS))
    n_complaints = rng.multinomial(n_reviews, probabilities) @ patterns.astype(float)
    week, app, aspect = np.indices(n_complaints.shape).reshape(3, -1)
    # The input of the macro `compare_counts`: `k` complaints in `n` reviews, against the baseline's
    # `other_k` in `other_n`. The tests of one `family` are corrected together.
    counts = {
        "k": n_complaints.ravel(),
        "n": n_reviews[week, app],
        "other_k": baseline_complaints.ravel(),
        "other_n": baseline_n_reviews[week, app],
        "family": week,
        "app": app,
        "aspect": aspect,
    }
    db = connect_with_macros()
    db.register("counts", pd.DataFrame(counts).assign(is_covered=True))
    return db.sql(DETECTIONS_SQL).df()


def main():
    """Print the false positives and the power at each weekly volume."""
    with open_release(Workspace.from_environment().published_directory) as release:
        complaints = read_complaints(release)
    power_headers = [
        f"{complaints.columns[index]} doubles from {complaints.iloc[:, index].mean():.1%}"
        for index in DOUBLED_ASPECT_INDICES
    ]
    print("Adjusted (unadjusted), for", N_APPS, "apps and", N_WEEKS, "weeks")
    print("| Reviews a week | False `worse` in 10 weeks |", " | ".join(power_headers), "|")
    for volume in WEEKLY_VOLUMES:
        methods = ["adjusted", "unadjusted"]
        false_positives = (
            simulate_detections(complaints, volume, N_WEEKS)[methods].sum() * 10 / N_WEEKS
        )
        cells = ["{:.2f} ({:.0f})".format(*false_positives)]
        for aspect_index in DOUBLED_ASPECT_INDICES:
            detections = simulate_detections(complaints, volume, N_WEEKS, aspect_index)
            is_true_positive = (detections["app"] == 0) & (detections["aspect"] == aspect_index)
            true_positives = detections[is_true_positive][methods].sum()
            cells.append("{:.0%} ({:.0%})".format(*true_positives / N_WEEKS))
        print(f"| {volume} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
