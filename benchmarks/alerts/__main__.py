"""Measure the false alert rate without any real change, and the power to detect simulated ones.

    python -m benchmarks.alerts WORKSPACE [nights] [history] [preset] [power] [--nights 360]

WORKSPACE has a completed run on africa.csv. Each simulated nightly run receives either a random
sample of its scored reviews, so that counts vary only by chance, or one whole real day of each
app, so that counts are overdispersed. Nothing is refitted: a run's stability audit and retrained
model are those of the workspace plus noise.

The parts are `nights` (false alerts of all detectors, run by run), `history` (false incidents in
one pass after the last run), `preset` (drift that Evidently's default preset reports) and `power`
(detection rates). `--nights` is the number of simulated runs.
"""

import argparse
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.alerts.fixed_thresholds import count_fixed_threshold_alerts
from benchmarks.alerts.power import report_power
from benchmarks.alerts.replaying import RunSimulation, ScoredReviews, open_run_simulation
from benchmarks.alerts.review_pool import (
    HISTORY_DAYS,
    I_STAB_STANDARD_DEVIATION,
    N_REPLICATES,
    ReviewPool,
)
from benchmarks.product import print_table
from softabsa.app.alerting.incidents import store_incidents
from softabsa.app.modelling.promotion import run_promotion_check
from softabsa.app.storage.warehouse import append_rows

RUNS_PER_SIMULATION = 90  # each simulation samples a new history
# Short, because the newest app has only slightly more days than this plus `RUNS_PER_SIMULATION`.
SHUFFLED_HISTORY_DAYS = 30
DAILY_VOLUMES = (5, 200)  # the mean number of reviews per day
N_PRESET_RUNS = 50  # the simulated runs per volume with Evidently's preset
N_TEST_REVIEWS = 1400  # the size of the promotion check's test set


@dataclass(frozen=True)
class Scenario:
    """A method of generating reviews that contain no real change."""

    name: str
    generate_arrivals: Callable
    """Maps dates to arrivals: rows of the copied `review_id`, a `new_id` and `reviewed_at`."""
    history_days: int

    @property
    def days(self):
        """The dates of the history, followed by those of the simulated runs."""
        n_days = self.history_days + RUNS_PER_SIMULATION
        return [date(2025, 1, 1) + timedelta(offset) for offset in range(n_days)]


def build_scenarios(pool):
    """Return the scenarios, keyed by their value for `--only`."""
    sampled_scenarios = {
        str(volume): Scenario(
            f"{volume} random reviews", partial(pool.sample_reviews, volume=volume), HISTORY_DAYS
        )
        for volume in DAILY_VOLUMES
    }
    shuffled_scenarios = {
        key: Scenario(
            name, partial(pool.shuffle_days, with_bursts=with_bursts), SHUFFLED_HISTORY_DAYS
        )
        for key, name, with_bursts in [
            ("days", "Whole days", False),
            ("bursts", "Whole days, including high-volume days", True),
        ]
    }
    return sampled_scenarios | shuffled_scenarios


@contextmanager
def open_covered_simulation(pool, scenario) -> Iterator[RunSimulation]:
    """Yield an empty simulation in which all days of `scenario` are covered for every app."""
    with open_run_simulation(pool.scored) as simulation:
        simulation.add_coverage(pool.reviews["app_id"].unique(), scenario.days)
        yield simulation


def count_nightly_alerts(pool, scenario):
    """Simulate each run, and count the alerts by kind for softabsa and for fixed thresholds."""
    days, alert_counts = scenario.days, Counter()
    arrivals = scenario.generate_arrivals(days)
    # The first run also alerts on the preceding two weeks, so its alerts are not counted.
    first_day, *counted_days = days[scenario.history_days - 1 :]
    i_stabs = pool.simulate_i_stabs(np.zeros(1 + len(counted_days)))
    test_ids = pool.reviews["review_id"].sample(N_TEST_REVIEWS, random_state=pool.rng)
    test_rows = pool.predictions[pool.predictions["review_id"].isin(test_ids)]
    # The promotion check's columns. `text` is only counted, and `skill` is the task.
    test_rows = test_rows.eval("text = review_id").eval("is_true = is_positive")
    test_rows = test_rows.assign(label_source="stars", skill="polarity")
    production_predictions = pool.simulate_retraining(test_rows)
    with open_covered_simulation(pool, scenario) as simulation:
        simulation.add_reviews(arrivals[arrivals["reviewed_at"] < str(first_day)])
        for day, i_stab in zip([first_day, *counted_days], i_stabs, strict=True):
            run, new_arrivals = (
                simulation.start_run(day),
                arrivals[arrivals["reviewed_at"] == str(day)],
            )
            simulation.add_reviews(new_arrivals)
            retrained_predictions = pool.simulate_retraining(test_rows)
            _record_simulated_fit(pool, simulation.db, run.run_id, new_arrivals, i_stab)
            evaluations = test_rows.assign(
                is_production_true=production_predictions, is_retrained_true=retrained_predictions
            )
            production_predictions = (
                retrained_predictions
                if run_promotion_check(run, evaluations)
                else production_predictions
            )
            alerts = simulation.raise_alerts(run)
            alert_counts.update(alert.kind for alert in alerts if day != first_day)
    return alert_counts, count_fixed_threshold_alerts(pool, arrivals, days, i_stabs[1:])


def count_historical_incidents(pool, scenario):
    """Detect incidents once after the last day, and count them by kind, for softabsa only."""
    days = scenario.days
    with open_covered_simulation(pool, scenario) as simulation:
        simulation.add_reviews(scenario.generate_arrivals(days))
        incidents = store_incidents(simulation.db, days[-1])
    first_day = days[scenario.history_days]
    return (Counter(incident.kind for incident in incidents if incident.ended_on >= first_day),)


def _record_simulated_fit(pool, db, run_id, new_arrivals, i_stab):
    """Store a run's stability audit and its predictions for `new_arrivals`."""
    margin = 1.96 * np.sqrt(i_stab * (1 - i_stab) / N_REPLICATES)
    audit = pool.audit.assign(
        i_stab=i_stab, i_stab_low=i_stab - margin, i_stab_high=i_stab + margin
    )
    audit["aspect_stability"] += pool.rng.normal(0, I_STAB_STANDARD_DEVIATION / 2)
    append_rows(db, "history.stability_audits", audit.assign(run_id=run_id))
    predictions = new_arrivals.merge(pool.predictions)
    predictions = predictions.eval("is_predicted_positive = p_positive >= 0.5")
    predictions = predictions.drop(columns=["new_id", "p_positive", "stars"])
    append_rows(db, "history.first_predictions", predictions.assign(run_id=run_id))


def measure_preset_drift(pool, volume):
    """Return the percentages of runs with drift in any column, and in at least half of them."""
    # Deferred, because importing Evidently takes seconds.
    from evidently import Report
    from evidently.presets import DataDriftPreset

    aspect_ids = pool.complaints.drop_duplicates("review_id").set_index("review_id")["aspect_id"]
    features = pd.DataFrame(
        {
            "stars": pool.reviews["stars"].astype(int),
            "length": pool.reviews["text"].str.len(),
            "aspect": pool.reviews["review_id"].map(aspect_ids).fillna("none"),
            "unassigned": pool.reviews.eval("n_unassigned_clauses / n_clauses"),
        }
    )
    drifted_fractions = []
    for _ in range(N_PRESET_RUNS):
        current, reference = (
            features.sample(size, replace=True, random_state=pool.rng)
            for size in (volume, 28 * volume)  # one day, against four weeks
        )
        with warnings.catch_warnings(action="ignore"):
            report = Report([DataDriftPreset()]).run(current_data=current, reference_data=reference)
        drifted_fractions.append(report.dict()["metrics"][0]["value"]["share"])
    fractions = np.array(drifted_fractions)
    return 100 * np.mean(fractions > 0), 100 * np.mean(fractions >= 0.5)


def measure_false_alerts(pool, scenarios, n_runs, count_alerts, methods):
    """Yield a table row per scenario and method. `count_alerts` returns a Counter per method."""
    n_simulations = -(-n_runs // RUNS_PER_SIMULATION)  # ceiling division
    for scenario in scenarios:
        results = [count_alerts(pool, scenario) for _ in range(n_simulations)]
        for method, counters in zip(methods, zip(*results, strict=True), strict=True):
            totals = sum(counters, Counter())
            yield {
                "Reviews per run": scenario.name,
                "Method": method,
                "Runs": n_simulations * RUNS_PER_SIMULATION,
                "Per 100 runs": 100 * totals.total() / n_simulations / RUNS_PER_SIMULATION,
                "By kind": ", ".join(f"{kind} {count}" for kind, count in sorted(totals.items())),
            }


def report_preset_drift(pool):
    """Print how often Evidently's default preset reports drift in randomly sampled reviews."""
    header = ("Reviews per run", "Any column", "Half of the columns")
    rows = [
        dict(zip(header, (volume, *measure_preset_drift(pool, volume)), strict=True))
        for volume in DAILY_VOLUMES
    ]
    print_table("Evidently's default preset: percentage of runs with drift", rows)


def main():
    """Run the parts that the command line selects."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("parts", nargs="*", default=["nights", "history", "preset", "power"])
    parser.add_argument("--nights", type=int, default=360)
    parser.add_argument("--only", nargs="+", help="the scenarios to run: 5, 200, days, bursts")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    pool = ReviewPool(ScoredReviews.from_workspace(options.workspace), options.seed)
    scenarios = [
        scenario
        for key, scenario in build_scenarios(pool).items()
        if key in (options.only or [key])
    ]
    measure_scenarios = partial(measure_false_alerts, pool, scenarios, options.nights)
    if "history" in options.parts:
        print_table("False incidents", measure_scenarios(count_historical_incidents, ["softabsa"]))
    if "nights" in options.parts:
        methods = ["softabsa", "Fixed thresholds"]
        print_table("False alerts", measure_scenarios(count_nightly_alerts, methods))
    if "preset" in options.parts:
        report_preset_drift(pool)
    if "power" in options.parts:
        report_power(pool)


if __name__ == "__main__":
    main()
