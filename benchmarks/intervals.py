"""Simulated coverage of the published 95% intervals, on the cells of a release.

A cell is one published value, such as the rate of one app, aspect and period. It is taken as true,
samples of its size are simulated, and the publishing SQL macros compute their intervals.
Usage: SOFTABSA_HOME=... python -m benchmarks.intervals
"""

import duckdb
import numpy as np
import pandas as pd

from softabsa.app.publishing.model_graph import create_macros
from softabsa.app.storage.releases import open_release
from softabsa.app.workspace import Workspace

N_SIMULATIONS = 200


def connect_with_macros():
    """Return an in-memory connection with the publishing macros defined."""
    db = duckdb.connect()
    create_macros(db)
    return db


def compute_coverage(db, low_sql, high_sql, **columns):
    """Return the fraction of rows of `columns` whose true value, `truth`, is in the interval."""
    db.register("samples", pd.DataFrame(columns))
    [(coverage,)] = db.sql(
        f"select avg((truth between {low_sql} and {high_sql})::int) from samples"
    ).fetchall()
    return coverage


def simulate_proportion_coverage(db, cells):
    """Return the coverage of a proportion's interval. Each cell is (sample size, true rate)."""
    n, rate = np.repeat(cells, N_SIMULATIONS, axis=0).T
    k = np.random.default_rng(0).binomial(n.astype(int), rate)
    return compute_coverage(db, "share_low(k, n)", "share_high(k, n)", k=k, n=n, truth=rate)


def simulate_difference_coverage(db, cells):
    """Return the coverage for a difference of rates. Each cell is (size, rate, size, rate)."""
    n, rate, m, other_rate = np.repeat(cells, N_SIMULATIONS, axis=0).T
    # The simulated counts are `k` of `n` and `j` of `m`.
    k, j = np.random.default_rng(0).binomial(np.array([n, m], int), [rate, other_rate])
    bounds = "gap_low(k, n, j, m)", "gap_high(k, n, j, m)"
    return compute_coverage(db, *bounds, k=k, n=n, j=j, m=m, truth=rate - other_rate)


def simulate_mean_coverage(db, cells):
    """Return the coverage of a mean's interval. Each cell holds a list of per-review values.

    The values are stars lost (5 minus the rating), so the macros get 4 as the largest value.
    """
    rng = np.random.default_rng(0)
    samples = [rng.choice(values, (N_SIMULATIONS, len(values))) for (values,) in cells]
    return compute_coverage(
        db,
        "mean_low(total, squares, n, 4)",
        "mean_high(total, squares, n, 4)",
        total=np.concatenate([sample.sum(axis=1) for sample in samples]),
        squares=np.concatenate([(sample**2).sum(axis=1) for sample in samples]),
        n=np.repeat([len(values) for (values,) in cells], N_SIMULATIONS),
        truth=np.repeat([np.mean(values) for (values,) in cells], N_SIMULATIONS),
    )


# Cells with a true rate of 0 or 1 are excluded: they are always covered, which inflates coverage.
# `n_read` is the number of readable reviews, and `usual_` columns describe the baseline period.
SIMULATIONS_BY_METRIC = {
    "complaint_rate": (
        simulate_proportion_coverage,
        "select n_read, complaint_rate from aspect_sentiment"
        " where n_read >= 30 and n_complaints between 1 and n_read - 1",
    ),
    "negative_share": (
        simulate_proportion_coverage,
        "select n_mentions, negative_share from aspect_sentiment"
        " where n_mentions >= 30 and n_complaints between 1 and n_mentions - 1",
    ),
    "rate_gap": (
        simulate_difference_coverage,
        "select n_read, complaint_rate, usual_n_reviews, usual_complaint_rate"
        " from weekly_changes where least(n_read, usual_n_reviews) >= 30"
        " and least(n_complaints, usual_n_complaints) > 0",
    ),
    "mean_stars": (
        simulate_mean_coverage,
        "select list(5 - stars order by review_id) from reviews"
        " group by app_id, date_trunc('month', reviewed_at) having count(*) >= 30",
    ),
    "associated_stars_lost": (
        simulate_mean_coverage,
        "select list(lost order by review_id) from (select *, if(aspect_id in complaint_aspect_ids,"
        " (5 - stars) / len(complaint_aspect_ids), 0) as lost from reviews, aspects)"
        " group by app_id, aspect_id, date_trunc('month', reviewed_at)"
        " having count(*) >= 30 and sum(lost) > 0",
    ),
}


def main():
    """Print the coverage of each metric."""
    print("| Metric | Cells | Coverage |\n|---|---|---|")
    with open_release(Workspace.from_environment().published_directory) as release:
        for name, (simulate, query) in SIMULATIONS_BY_METRIC.items():
            cells = sorted(release.execute(query).fetchall())
            print(f"| `{name}` | {len(cells):,} | {simulate(connect_with_macros(), cells):.1%} |")


if __name__ == "__main__":
    main()
