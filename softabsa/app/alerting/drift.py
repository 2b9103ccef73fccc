"""Detection of input drift between recent and earlier reviews, and the Evidently report."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import jensenshannon

from softabsa.app.storage.alerts import (
    Alert,
    MetricCheck,
    read_open_alerts,
    select_triggered_alerts,
)
from softabsa.app.storage.runs import Run
from softabsa.app.storage.warehouse import Connection
from softabsa.stats.changes import (
    MetricChange,
    evaluate_distribution_drift,
    evaluate_mean_vector_drift,
)
from softabsa.text.clauses import normalise_text, split_clauses
from softabsa.utils.arrays import EncodeFunction, Floats

DRIFT_ALERT_KIND = "input_drift"
DRIFT_METHOD = "jensenshannon"
# The categorical features of a review: its star rating, its length range, its named aspect with the
# highest membership ("aspect mix"), and whether it has a clause that is assigned to no discovered
# aspect ("unassigned share").
DRIFT_COLUMNS = ["stars", "length", "aspect mix", "unassigned share"]
EMBEDDINGS_FEATURE = "embeddings"
MIN_DRIFT_REVIEWS = 100
# Incidents explain a drift if their reports above the expected count are at least this fraction of
# the current sample. An excess about twice as large takes a feature to its drift threshold.
MIN_INCIDENT_EXCESS_FRACTION = 0.03

# One row per sampled review: up to 1,000 from each window, excluding surge days. The current window
# is the last week, extended until it holds 200 reviews or spans eight weeks. The reference window
# is the year before it, which is long enough to reveal gradual drift. `excess` is 0 for a review in
# no incident, and otherwise `1 - n_expected / n_reports` of its incident.
DRIFT_SAMPLES_SQL = """
    with non_surge_reviews as (
        select review_id, max(reviewed_at::date) over () - reviewed_at::date as age_days
        from staging.reviews anti join staging.surge_days
            on reviews.app_id = surge_days.app_id and reviewed_at::date = day
    ), current_window as (
        select least(greatest(max(age_days), 6), 55) as max_age_days
        from (select age_days from non_surge_reviews order by age_days limit 200)
    ), sampled_reviews as (
        select review_id, age_days <= max_age_days as is_current
        from non_surge_reviews, current_window where age_days <= max_age_days + 365
        qualify row_number() over (partition by is_current order by md5(review_id)) <= 1000
    ), main_aspects as (
        select review_id, first(aspect_name order by membership desc, aspect_id) as aspect_name
        from staging.mentions join staging.aspects using (aspect_id)
        semi join sampled_reviews using (review_id)
        where kind = 'named' group by review_id
    ), incidents as (
        select review_id, max(1 - n_expected / n_reports) as excess
        from staging.incident_reviews join staging.incidents using (incident_id) group by review_id
    )
    select is_current, reviewed_at, text, ifnull(excess, 0) as excess,
        'a ' || stars || '-star rating' as stars,
        case when length(text) < 20 then 'under 20' when length(text) < 60 then '20 to 59'
            when length(text) < 180 then '60 to 179' else '180 or more'
        end || ' characters' as length,
        coalesce(aspect_name, 'no aspect') as "aspect mix",
        if(n_unassigned_clauses > 0, 'an', 'no') || ' unassigned clause' as "unassigned share"
    from sampled_reviews join staging.reviews using (review_id)
    join staging.review_predictions using (review_id)
    left join main_aspects using (review_id) left join incidents using (review_id)
    order by review_id
"""


@dataclass(frozen=True)
class DriftMeasurement:
    """Samples of the current and reference windows, and their distance for each feature."""

    current: pd.DataFrame
    reference: pd.DataFrame
    changes: dict[str, MetricChange]
    """Keyed by `DRIFT_COLUMNS` and `EMBEDDINGS_FEATURE`."""


def measure_drift(db: Connection, encode: EncodeFunction) -> DriftMeasurement | None:
    """Measure each feature's drift, or return None if a sample is under `MIN_DRIFT_REVIEWS`.

    Categorical columns use the Jensen-Shannon distance, as the Evidently report does. Embeddings
    use the Euclidean distance between the sample means.
    """
    samples = db.execute(DRIFT_SAMPLES_SQL).df()
    current, reference = samples[samples["is_current"]], samples[~samples["is_current"]]
    if min(len(current), len(reference)) < MIN_DRIFT_REVIEWS:
        return None

    changes = {}
    for column in DRIFT_COLUMNS:
        counts = pd.crosstab(samples[column], samples["is_current"])
        distance = float(jensenshannon(counts[False], counts[True]))
        changes[column] = evaluate_distribution_drift(
            distance, len(counts), len(current), len(reference)
        )
    reference_vectors = _embed_longest_clauses(reference["text"], encode)
    current_vectors = _embed_longest_clauses(current["text"], encode)
    distance = float(np.linalg.norm(current_vectors.mean(axis=0) - reference_vectors.mean(axis=0)))
    changes[EMBEDDINGS_FEATURE] = evaluate_mean_vector_drift(
        distance, reference_vectors, len(current_vectors)
    )
    return DriftMeasurement(current, reference, changes)


def build_drift_alerts(db: Connection, drift: DriftMeasurement) -> list[Alert]:
    """Return the triggered drift alerts.

    Incidents have separate alerts, so no new alert is raised while their excess reports reach
    `MIN_INCIDENT_EXCESS_FRACTION` of the current sample. An open alert is still updated.
    """
    is_explained = drift.current["excess"].mean() >= MIN_INCIDENT_EXCESS_FRACTION
    is_open = any(alert.kind == DRIFT_ALERT_KIND for alert in read_open_alerts(db))
    return [] if is_explained and not is_open else select_triggered_alerts(db, check_drift(drift))


def check_drift(drift: DriftMeasurement) -> Iterator[MetricCheck]:
    """Yield a check for each feature of `drift`, with the alert to raise if it triggers."""
    drifted_features = [name for name, change in drift.changes.items() if change.is_alarming()]
    for feature, change in drift.changes.items():
        shift = _describe_largest_shift(drift, feature) if change.is_alarming(is_open=True) else ""
        other_features = ", ".join(name for name in drifted_features if name != feature)
        message = (
            f"The reviews since {drift.current['reviewed_at'].min():%Y-%m-%d} differ from those of"
            f" the year before in {feature}{shift}. The difference is statistically significant."
            f"{f' Also changed: {other_features}.' if other_features else ''} A new app or a rating"
            " prompt can cause this. Otherwise, check the aspects of some recent reviews."
        )
        yield MetricCheck(feature, change, Alert(DRIFT_ALERT_KIND, message))


@contextmanager
def write_evidently_report_in_background(
    run: Run, drift: DriftMeasurement | None, checks: list[MetricCheck]
) -> Iterator[None]:
    """Render the Evidently report in a thread during the `with` block, and write it afterwards.

    Importing Evidently takes seconds, and the thread overlaps that with the block's work. No report
    is written if `checks` is empty.
    """
    with ThreadPoolExecutor(1) as executor:
        html_future = executor.submit(render_evidently_report, drift, checks) if checks else None
        yield
    if html_future:
        with run.suppress_step_failure("Writing the Evidently report"):
            run.workspace.reports_directory.mkdir(exist_ok=True)
            (run.workspace.reports_directory / f"{run.run_id}.html").write_text(
                html_future.result(), encoding="utf-8"
            )


def render_evidently_report(drift: DriftMeasurement | None, checks: list[MetricCheck]) -> str:
    """Return an HTML report of `checks` that uses the same thresholds as the alerts.

    `DRIFT_COLUMNS` are shown as distributions, and other checks as pass/fail tests. Per-aspect
    checks are omitted.
    """
    # Deferred, because importing Evidently takes seconds.
    from evidently import DataDefinition, Dataset, Report
    from evidently.metrics import ValueDrift
    from evidently.tests import gte, lte

    from softabsa.app.alerting.evidently_metric import PrecomputedMetric

    metrics: list[Any] = []
    for check in checks:
        change, limit = check.change, round(check.change.limit, 3)
        if check.name in DRIFT_COLUMNS:
            metrics.append(ValueDrift(column=check.name, method=DRIFT_METHOD, threshold=limit))
        elif not check.alert.aspect_id:
            # Stability and any useful MCC are non-negative, so a lower limit <= 0 tests nothing.
            tests = [lte(limit)] if change.is_increase_bad else [gte(limit)] if limit > 0 else []
            name = check.name if tests else f"{check.name} (too uncertain to test)"
            metrics.append(
                PrecomputedMetric(
                    name=name, observed=change.observed, reference=change.reference, tests=tests
                )
            )
    definition = DataDefinition(categorical_columns=DRIFT_COLUMNS if drift else [])
    current, reference = (
        Dataset.from_pandas(rows, data_definition=definition)
        for rows in (
            (drift.current[DRIFT_COLUMNS], drift.reference[DRIFT_COLUMNS])
            if drift
            else [pd.DataFrame()] * 2
        )
    )
    snapshot = Report(metrics, include_tests=True).run(
        current_data=current, reference_data=reference
    )
    return str(snapshot.get_html_str(as_iframe=False))


def _embed_longest_clauses(texts: pd.Series, encode: EncodeFunction) -> Floats:
    """Embed one clause per review, because the clauses of a review are not independent samples."""
    clauses = [normalise_text(max(split_clauses(text), key=len, default="")) for text in texts]
    return np.asarray(encode(clauses), dtype=np.float32)


def _describe_largest_shift(drift: DriftMeasurement, feature: str) -> str:
    """Describe the category of `feature` whose relative frequency changed the most."""
    if feature == EMBEDDINGS_FEATURE:
        return ""
    current, reference = (
        rows[feature].value_counts(normalize=True) for rows in (drift.current, drift.reference)
    )
    category = current.sub(reference, fill_value=0).abs().round(9).sort_index().idxmax()
    return (
        f" ({current.get(category, 0):.0%} have {category},"
        f" against {reference.get(category, 0):.0%})"
    )
