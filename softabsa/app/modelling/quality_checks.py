"""Checks for degradation of the polarity heads and of the discovered aspects.

A floor is a metric's minimum acceptable value. "Pooled" means over all aspects together. A model's
id is the id of the run that fitted it, and a run's `position` is its sequence number.
"""

from collections.abc import Iterator

import numpy as np

from softabsa.app.messages import format_mcc_label, format_observed_metric
from softabsa.app.storage.alerts import Alert, MetricCheck
from softabsa.app.storage.warehouse import Connection
from softabsa.model.fitted import POOLED_ASPECT_ID
from softabsa.stats.changes import (
    MCC_FLOOR,
    compare_mcc_with_floor,
    compare_stability_with_floor,
    find_recent_mcc_decrease,
    find_stability_decrease,
)
from softabsa.utils.arrays import Floats

MAX_STABILITY_AUDITS = 365
# Maps each audit column to the metric's display name and its floor.
STABILITY_METRICS = {"i_stab": ("I_stab", 0.15), "aspect_stability": ("Aspect stability", 0.5)}
# The per-head significance tests together get a tenth of the pooled test's false positive rate.
PER_HEAD_ALPHA_DIVISOR = 10
EMPTY_CONFUSION_MATRIX = np.zeros(4)  # flattened: TN, FP, FN, TP


def check_stability_metrics(db: Connection, model_id: str | None) -> Iterator[MetricCheck]:
    """Compare the stability audit of `model_id` with earlier production models and the floors."""
    # A 95% interval is 3.92 standard errors wide. `runs.model_id` is the production model after a
    # run, so `run_id = model_id` selects the runs whose own model was promoted.
    audits = db.execute(
        """
        select i_stab, aspect_stability, (i_stab_high - i_stab_low) / 3.92 as sampling_error
        from history.stability_audits join runs using (run_id)
        where (run_id = $model or run_id = model_id)
            and position <= (select position from runs where run_id = $model)
        -- Audits that were made with different settings are not comparable.
        qualify settings_fingerprint = max(settings_fingerprint) filter (run_id = $model) over ()
        order by position desc limit $limit
        """,
        {"model": model_id, "limit": MAX_STABILITY_AUDITS},
    ).df()[::-1]
    if audits.empty:
        return
    for column, (metric_name, floor) in STABILITY_METRICS.items():
        values = audits[column].to_numpy()
        standard_error = audits["sampling_error"].iloc[-1] if column == "i_stab" else 0
        for reference_name, change in {
            "earlier runs": find_stability_decrease(values, standard_error),
            "the floor": compare_stability_with_floor(values[-1], floor, standard_error),
        }.items():
            if change:
                message = (
                    f"{metric_name} is {format_observed_metric(change)}, against"
                    f" {change.reference:.2f} for {reference_name}. The discovered aspects depend"
                    " heavily on which reviews were sampled, so read their examples before quoting"
                    " them; named aspects are not affected. Check for a new app or import, and"
                    " inspect the run's k* distribution."
                )
                yield MetricCheck(
                    f"{metric_name} against {reference_name}", change, Alert("stability", message)
                )


def check_test_set_mcc(db: Connection, model_id: str | None) -> Iterator[MetricCheck]:
    """Compare the pooled test MCC of `model_id` with `MCC_FLOOR`, for user labels and stars."""
    # "gold" is the stored name of user labels.
    for label_source, source_name in [("gold", "your labels"), ("stars", "stars")]:
        confusion_matrix = _read_test_confusion_matrices(db, model_id, label_source).get(
            POOLED_ASPECT_ID, EMPTY_CONFUSION_MATRIX
        )
        if change := compare_mcc_with_floor(confusion_matrix):
            message = (
                f"MCC on {confusion_matrix.sum():.0f} test reviews, measured against {source_name},"
                f" is {format_observed_metric(change)}, under the floor of {MCC_FLOOR:.2f}. Do not"
                " rely on polarity until you have checked the predictions for some reviews; your"
                " labels (`softabsa labels sample`) train the model."
            )
            yield MetricCheck(
                f"MCC against {source_name}", change, Alert("mcc", message, detector="floor")
            )


def check_new_review_mcc(db: Connection, model_id: str | None) -> Iterator[MetricCheck]:
    """Test each head for a decrease in MCC on new reviews, predicted before training on them."""
    # One row per head, run and cell of the flattened confusion matrix. `first_predictions` holds
    # the predictions made before training on a review; `is_positive` comes from its stars.
    rows = db.execute(
        """
        select aspect_id, dense_rank() over (order by position) - 1 as run_index,
            2 * is_positive::int + is_predicted_positive::int as cell, count(*) as n_reviews
        from history.first_predictions join runs using (run_id)
        where aspect_id = ? or aspect_id in (select aspect_id from staging.aspects)
        group by aspect_id, position, cell
        """,
        [POOLED_ASPECT_ID],
    ).df()
    test_matrices = _read_test_confusion_matrices(db, model_id, label_source="stars")
    rows_by_head = rows.groupby("aspect_id")
    for head_id, head_rows in rows_by_head:
        run_matrices = np.zeros((rows["run_index"].max() + 1, 4))
        run_matrices[head_rows["run_index"], head_rows["cell"]] = head_rows["n_reviews"]
        aspect_id, n_tests = (
            (None, 1)
            if head_id == POOLED_ASPECT_ID
            else (head_id, PER_HEAD_ALPHA_DIVISOR * len(rows_by_head))
        )
        if decrease := find_recent_mcc_decrease(
            run_matrices, test_matrices.get(head_id, EMPTY_CONFUSION_MATRIX), n_tests
        ):
            change, n_reviews = decrease
            message = (
                f"{format_mcc_label(db, aspect_id)} is {format_observed_metric(change)} on the last"
                f" {n_reviews} new reviews, against {change.reference:.2f} before. They were"
                " scored before the model trained on them, and measured against their stars."
                " Check the polarity of recent reviews. If the model misclassifies them, label some"
                " (`softabsa labels sample`) or roll back (`softabsa rollback`)."
            )
            alert = Alert("mcc", message, detector="new_reviews", aspect_id=aspect_id)
            yield MetricCheck("MCC on new reviews", change, alert)


def _read_test_confusion_matrices(
    db: Connection, model_id: str | None, label_source: str
) -> dict[str, Floats]:
    """Return each head's flattened confusion matrix on the test split, by aspect id."""
    rows = db.execute(
        "select aspect_id, [true_negatives, false_positives, false_negatives, true_positives]"
        " from history.head_metrics where run_id = ? and label_source = ?",
        [model_id, label_source],
    )
    return {aspect_id: np.array(cells, dtype=float) for aspect_id, cells in rows.fetchall()}
