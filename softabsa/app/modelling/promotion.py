"""The promotion check: whether a retrained model replaces the production model."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from softabsa.app.messages import format_margin_of_error, get_display_name
from softabsa.app.modelling.inputs import (
    MAX_TRAINING_REVIEWS,
    RunInputs,
    read_run_labels,
    read_training_sample,
)
from softabsa.app.modelling.quality_checks import check_stability_metrics
from softabsa.app.storage.alerts import Alert, select_triggered_alerts
from softabsa.app.storage.model_registry import StoredModel
from softabsa.app.storage.runs import Run
from softabsa.app.storage.warehouse import Connection, append_rows, connect_warehouse
from softabsa.evaluation import (
    Annotations,
    compare_annotations,
    load_applicable_regression_set,
    predict_annotations,
    sample_taxonomy_examples,
)
from softabsa.model.fitted import POOLED_ASPECT_ID, compare_polarity_with_stars
from softabsa.problems.matching import build_catalogue_problems, build_matcher
from softabsa.stats.changes import compare_model_mccs
from softabsa.taxonomy.schema import Taxonomy
from softabsa.text.clauses import TEST_SPLIT, assign_splits

# `label_source` is a key of `COMPARISON_SOURCE_DESCRIPTIONS`, and `skill` of `TASK_DESCRIPTIONS`.
# `aspect_id` is `POOLED_ASPECT_ID` for the pooled comparison, which is over all aspects together.
COMPARISON_KEY_COLUMNS = ["label_source", "skill", "aspect_id"]
# By task, the tolerated MCC decrease for one aspect, as a multiple of `alerts.max_mcc_fall`. Aspect
# detection has the largest, because users change the scope of an aspect deliberately.
ASPECT_TOLERANCE_FACTORS = {"polarity": 3, "aspects": 10}
# A model with unchanged labels and settings is promoted once the review count has changed by this
# fraction. Promotion rescores all reviews, which then costs about 20 predictions per new review.
MAX_REVIEW_CHANGE_FRACTION = 0.05
MAX_EVALUATED_NEW_REVIEWS = 2000

TASK_DESCRIPTIONS = {
    "aspects": "finding aspects",
    "problems": "matching problems",
    "polarity": "classifying polarity",
}
COMPARISON_SOURCE_DESCRIPTIONS = {
    "exam": "reviews of the built-in regression set",
    "examples": "examples of the taxonomy",
    "labels": "reviews that you labelled",
    "stars": "test reviews, measured against their stars",
}

# The comparisons of the latest run that has any. `position` is the run's sequence number.
# `live_mcc` is the production model's MCC, and `best_mcc` that of the best production model so far.
LAST_COMPARISON_SQL = """
    select model_comparisons.*, position from history.model_comparisons join runs using (run_id)
    qualify position = max(position) over ()
"""

# The review count of the run that fitted a model (a model's id is that run's id). There is no row
# if the run's training fingerprint or settings fingerprint differs from the parameters.
FIT_REVIEW_COUNT_SQL = """
    select n_reviews from runs
    where run_id = ? and starts_with(input_fingerprint, ?) and settings_fingerprint = ?
"""

# The reviews that were written or first stored after the previous release and not yet evaluated.
# `history.first_predictions` holds the predictions made for reviews before any training on them.
UNSEEN_REVIEWS_SQL = """
    select review_id, app_id, reviewed_at, stars, text
    from staging.reviews anti join history.first_predictions using (review_id)
    where reviewed_at::date > $last_as_of or review_id in (
        select review_id from review_versions group by review_id
        having min(first_seen_at) >= (select finished_at from runs where run_id = $last_run)
    )
    order by reviewed_at desc, review_id
    limit $limit
"""


def evaluate_on_new_reviews(run: Run, production: StoredModel) -> None:
    """Store the polarity that `production` predicts for reviews it was not trained on."""
    if run.previous_release is None or run.is_as_of_run:
        return
    parameters = {
        "last_as_of": run.previous_release.as_of,
        "last_run": run.previous_release.run_id,
        "limit": MAX_EVALUATED_NEW_REVIEWS,
    }
    with connect_warehouse(run.workspace) as db:
        reviews = db.execute(UNSEEN_REVIEWS_SQL, parameters).df()
        predictions = compare_polarity_with_stars(production.model, reviews)
        append_rows(db, "history.first_predictions", predictions.assign(run_id=run.run_id))


def evaluate_on_test_reviews(
    run: Run, production: StoredModel, retrained: StoredModel
) -> pd.DataFrame:
    """Return one row per binary ground truth value in each test set, with both predictions.

    The columns are `COMPARISON_KEY_COLUMNS`, `text`, the ground truth `is_true`, and the predicted
    values `is_production_true` and `is_retrained_true`.
    """
    taxonomy = retrained.model.taxonomy
    with connect_warehouse(run.workspace) as db:
        reviews, labels = read_training_sample(db), read_run_labels(db, run, taxonomy)
    aspect_indices = taxonomy.aspect_indices
    common_aspect_ids = [
        taxonomy.aspect_ids[aspect_indices[aspect_id]]
        for aspect_id in production.model.taxonomy.aspect_ids
        if aspect_id in aspect_indices
    ]
    evaluations = [
        _evaluate_against_stars(reviews, production, retrained).assign(label_source="stars")
    ]
    for label_source, ground_truth in _load_test_sets(taxonomy, labels):
        # Both use the catalogue of `taxonomy`, so that a change to it penalises neither model.
        problems = [] if ground_truth.problems is None else build_catalogue_problems(taxonomy)
        production_predictions, retrained_predictions = (
            predict_annotations(
                model,
                ground_truth.texts,
                build_matcher(problems, taxonomy, model.encoder) if problems else None,
            )
            for model in (production.model, retrained.model)
        )
        evaluation = compare_annotations(
            ground_truth,
            production_predictions.remap_aspect_ids(taxonomy),
            retrained_predictions.remap_aspect_ids(taxonomy),
            sorted(set(common_aspect_ids)),
        )
        evaluations.append(evaluation.assign(label_source=label_source))
    return pd.concat(evaluations, ignore_index=True)


def run_promotion_check(run: Run, evaluations: pd.DataFrame) -> bool:
    """Return True unless `evaluations` show that the retrained model is significantly worse.

    Except in an as-of run, the comparisons are stored for `build_promotion_alerts`.
    """
    with connect_warehouse(run.workspace) as db:
        comparisons = compare_model_predictions(db, evaluations, run.settings.alerts.max_mcc_fall)
        if not run.is_as_of_run:
            append_rows(db, "history.model_comparisons", comparisons.assign(run_id=run.run_id))
    return comparisons.empty or not comparisons["is_clearly_worse"].any()


def compare_model_predictions(
    db: Connection, evaluations: pd.DataFrame, max_mcc_fall: float
) -> pd.DataFrame:
    """Aggregate the result of `evaluate_on_test_reviews` into `history.model_comparisons` rows.

    `max_mcc_fall` is the tolerated decrease in the pooled MCC. A change's `severity` is its
    decrease as a multiple of its tolerance, and `n_test` counts the distinct test texts.
    """
    mcc_deficits = _read_mcc_deficits(db, max_mcc_fall)
    groups = evaluations.groupby(COMPARISON_KEY_COLUMNS)
    rows = []
    for key, group in groups:
        _, task, aspect_id = key
        outcomes = group[["is_true", "is_production_true", "is_retrained_true"]].to_numpy(int)
        # A flattened 2 x 2 x 2 table: ground truth, production prediction, retrained prediction.
        joint_counts = np.bincount(outcomes @ [4, 2, 1], minlength=8).astype(float)
        tolerance_factor, n_tests = (
            (1, 1)
            if aspect_id == POOLED_ASPECT_ID
            else (ASPECT_TOLERANCE_FACTORS[task], len(groups))
        )
        tolerance = tolerance_factor * max_mcc_fall
        changes = compare_model_mccs(joint_counts, mcc_deficits.get(key, 0), tolerance, n_tests)
        if changes:
            change_from_production, change_from_best = changes
            worst_change = max(changes, key=lambda change: change.severity)
            # An improvement on the production model passes, even if it is still below the best.
            is_clearly_worse = worst_change.is_alarming() and change_from_production.severity > 0
            rows.append(
                {
                    **dict(zip(COMPARISON_KEY_COLUMNS, key, strict=True)),
                    "n_test": group["text"].nunique(),
                    "retrained_mcc": worst_change.observed,
                    "live_mcc": change_from_production.reference,
                    "best_mcc": change_from_best.reference,
                    "standard_error": worst_change.standard_error,
                    "is_clearly_worse": is_clearly_worse,
                    "max_mcc_fall": max_mcc_fall,
                }
            )
    return pd.DataFrame(rows)


def build_promotion_alerts(db: Connection) -> Iterator[Alert]:
    """Yield an alert if the last promotion check failed and no model has been promoted since.

    The alert describes the largest MCC decrease, with pooled decreases weighted double. Its stored
    `detector` value, "gate", stands for the promotion check.
    """
    rows = db.execute(
        f"""
        select {", ".join(COMPARISON_KEY_COLUMNS)},
            n_test, retrained_mcc, live_mcc, best_mcc, standard_error
        from ({LAST_COMPARISON_SQL}) where is_clearly_worse
            -- `model_id = run_id` holds for the runs whose own model was promoted.
            and position > (select coalesce(max(position), 0) from runs where model_id = run_id)
        order by (retrained_mcc - best_mcc) * if(aspect_id = ?, 2, 1), label_source, aspect_id
        limit 1
        """,
        [POOLED_ASPECT_ID],
    ).fetchall()
    for label_source, task, aspect_id, n_test, *metrics in rows:
        retrained_mcc, production_mcc, best_mcc, standard_error = metrics
        aspect_text = (
            "" if aspect_id == POOLED_ASPECT_ID else f" ({get_display_name(db, aspect_id)})"
        )
        best_mcc_text = (
            f" and {best_mcc:.2f} for the best earlier model"
            if best_mcc - production_mcc >= 0.005  # smaller differences round to 0.00
            else ""
        )
        yield Alert(
            "mcc",
            "The retrained model was not promoted: it is worse at"
            f" {TASK_DESCRIPTIONS[task]}{aspect_text}. On the same {n_test:,}"
            f" {COMPARISON_SOURCE_DESCRIPTIONS[label_source]}, its MCC is {retrained_mcc:.2f},"
            f" against {production_mcc:.2f} for the production model{best_mcc_text}"
            f" ({format_margin_of_error(standard_error)} on the difference). The production model"
            " still scores the reviews. Check new labels, imports and settings; to accept the"
            " retrained model, increase alerts.max_mcc_fall until it is promoted.",
            detector="gate",
            observed=retrained_mcc,
            expected=best_mcc,
        )


def is_production_model_up_to_date(
    run: Run, inputs: RunInputs, production: StoredModel, retrained: StoredModel
) -> bool:
    """Return whether `retrained` is too similar to `production` to be worth promoting.

    Above `MAX_TRAINING_REVIEWS`, a run's new reviews barely change the training sample. The models
    must have the same heads, training fingerprint, settings and stability alert state, and review
    counts within `MAX_REVIEW_CHANGE_FRACTION`. If the result is True, a note is added to `run`.
    """
    if inputs.n_reviews <= MAX_TRAINING_REVIEWS:
        return False
    if _get_head_aspect_ids(production) != _get_head_aspect_ids(retrained):
        return False
    with connect_warehouse(run.workspace) as db:
        parameters = [production.id, inputs.training_fingerprint, run.settings_fingerprint]
        review_counts = db.execute(FIT_REVIEW_COUNT_SQL, parameters).fetchall()
        # Stability alerts use the production model's audit, so a model whose audit would raise or
        # resolve one must be promoted.
        was_stable, is_stable = (
            not select_triggered_alerts(db, check_stability_metrics(db, stored_model.id))
            for stored_model in (production, retrained)
        )
    has_similar_review_count = any(
        abs(inputs.n_reviews - review_count) < MAX_REVIEW_CHANGE_FRACTION * review_count
        for (review_count,) in review_counts
    )
    if not has_similar_review_count or is_stable != was_stable:
        return False
    run.add_note(
        "The retrained model has the same aspects and nearly the same training reviews, so"
        f" {production.id} stays in production."
    )
    return True


def _evaluate_against_stars(
    reviews: pd.DataFrame, production: StoredModel, retrained: StoredModel
) -> pd.DataFrame:
    """Compare both models' polarity with the star ratings, on the test split of `reviews`."""
    reviews = reviews.drop_duplicates("text")
    test_reviews = reviews[assign_splits(reviews["text"]) == TEST_SPLIT]
    production_rows, retrained_rows = (
        compare_polarity_with_stars(stored_model.model, test_reviews).rename(
            columns={"is_positive": "is_true", "is_predicted_positive": column}
        )
        for column, stored_model in (
            ("is_production_true", production),
            ("is_retrained_true", retrained),
        )
    )
    texts = test_reviews.set_index("review_id")["text"]
    rows = production_rows.merge(retrained_rows).join(texts, on="review_id")
    return rows.assign(skill="polarity")


def _load_test_sets(
    taxonomy: Taxonomy, labels: pd.DataFrame | None
) -> Iterator[tuple[str, Annotations]]:
    """Yield the label source and ground truth of each available test set.

    The taxonomy's examples are used only for the aspects that the regression set does not cover.
    """
    uncovered_ids = set(taxonomy.aspect_ids)
    if regression_set := load_applicable_regression_set(taxonomy):
        uncovered_ids -= set(regression_set.opinions["aspect_id"])
        yield "exam", regression_set
    if uncovered_ids and (examples := sample_taxonomy_examples(taxonomy, uncovered_ids)).texts:
        yield "examples", examples
    if labels is not None:
        yield "labels", Annotations.from_labels(labels)


def _read_mcc_deficits(db: Connection, max_mcc_fall: float) -> dict[tuple[str, ...], float]:
    """Return how far the production model's MCC is below `best_mcc`, by `COMPARISON_KEY_COLUMNS`.

    The production model's MCC is `live_mcc` if the last retrained model was rejected (any of its
    comparisons `is_clearly_worse`), and otherwise `retrained_mcc`.
    Changing the `max_mcc_fall` setting resets the deficits to zero.
    """
    rows = db.execute(
        f"""
        select {", ".join(COMPARISON_KEY_COLUMNS)}, greatest(0, best_mcc
            - case when bool_or(is_clearly_worse) over () then live_mcc else retrained_mcc end)
        from ({LAST_COMPARISON_SQL}) where max_mcc_fall = ?
        """,
        [max_mcc_fall],
    ).fetchall()
    return {tuple(key): deficit for *key, deficit in rows}


def _get_head_aspect_ids(stored_model: StoredModel) -> set[str]:
    return set(stored_model.model.head_weights)
