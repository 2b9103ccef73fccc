"""Evaluation of the production model, and complaint rates corrected with user labels."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, astuple

import numpy as np
import pandas as pd

from softabsa.app.modelling.inputs import get_decision_cutoff_date, read_run_labels
from softabsa.app.modelling.sampling import (
    LabellingSample,
    compute_text_weights,
    read_labelling_samples,
    select_labelled_sample_rows,
)
from softabsa.app.storage.model_registry import StoredModel
from softabsa.app.storage.runs import Run
from softabsa.app.storage.warehouse import append_rows, connect_warehouse
from softabsa.evaluation import (
    Annotations,
    compute_f1_metrics,
    load_applicable_regression_set,
    predict_annotations,
)
from softabsa.model.fitted import Model
from softabsa.stats.prediction_powered import (
    count_labels_to_halve_interval,
    estimate_corrected_rate,
)
from softabsa.text.clauses import TEST_SPLIT, assign_splits

MIN_LABELLED_REVIEWS = 30  # distinct texts, for a test set or for one corrected rate
# `sampled_until` is the date of the newest review when the last sample was taken. `n_labelled`
# counts distinct sampled and labelled texts. `n_labels_to_halve` is about how many more labels
# would halve the confidence interval, whose bounds are the `_low` and `_high` columns.
CORRECTED_RATE_COLUMNS = [
    *("app_id", "aspect_id", "sampled_until", "n_labelled", "n_labels_to_halve"),
    *("corrected_rate", "corrected_rate_low", "corrected_rate_high"),
]


def evaluate_production_model(run: Run, production: StoredModel) -> None:
    """Store the F1 of `production` on the regression set and user labels, and corrected rates."""
    taxonomy = production.model.taxonomy
    with connect_warehouse(run.workspace) as db:
        labels = read_run_labels(db, run, taxonomy)
        samples = read_labelling_samples(db, get_decision_cutoff_date(run))
    regression_set = load_applicable_regression_set(taxonomy)
    # Each is (`label_source`, ground truth, text weights). "exam" stands for the regression set.
    test_sets = [("exam", regression_set, None)] if regression_set else []
    if labels is not None:
        test_sets += _build_user_test_set(
            _select_held_out_labels(production.model, labels), samples
        )
    metric_rows = []
    for label_source, ground_truth, weights in test_sets:
        predictions = predict_annotations(production.model, ground_truth.texts)
        metric_rows.append(
            asdict(compute_f1_metrics(ground_truth, predictions, taxonomy.aspect_ids, weights))
            | {"label_source": label_source}
        )
    with connect_warehouse(run.workspace) as db:
        append_rows(
            db,
            "history.model_scores",
            pd.DataFrame(metric_rows).assign(run_id=run.run_id, model_id=production.id),
        )
        if labels is not None:
            append_rows(db, "staging.corrected_rates", compute_corrected_rates(samples, labels))


def compute_corrected_rates(
    samples: Sequence[LabellingSample], labels: pd.DataFrame
) -> pd.DataFrame:
    """Return prediction-powered estimates of the complaint rates, in `CORRECTED_RATE_COLUMNS`.

    Prediction-powered inference corrects the predicted rate by the model's error on a labelled
    random sample.

    Each aspect has a row for all apps together (`app_id` is null) and one per app, wherever at
    least `MIN_LABELLED_REVIEWS` sampled texts are labelled.
    """
    sample_rows = select_labelled_sample_rows(samples, labels["text"])
    return pd.DataFrame(
        _generate_rate_rows(samples, sample_rows, labels) if len(sample_rows) else [],
        columns=CORRECTED_RATE_COLUMNS,
    )


def _generate_rate_rows(
    samples: Sequence[LabellingSample], sample_rows: pd.DataFrame, labels: pd.DataFrame
) -> Iterator[tuple[object, ...]]:
    """Yield one tuple of `CORRECTED_RATE_COLUMNS` per aspect and app.

    `sample_rows` has one row per sampled and labelled review; its `sample_index` indexes `samples`.
    A sample's `totals` are its population's review and predicted complaint counts.
    """
    complaints = labels[labels["polarity"].isin(["negative", "mixed"])]
    totals = pd.concat(
        pd.DataFrame(samples[index].totals).assign(sample_index=index)
        for index in set(sample_rows["sample_index"])
    )
    for aspect_id, aspect_totals in totals.groupby("aspect_id"):
        # Exclude samples that predate the aspect: their annotators could not have assigned it.
        rows = sample_rows[sample_rows["sample_index"].isin(aspect_totals["sample_index"])]
        # `label` and `prediction`: whether the user, and the model, found a complaint.
        rows = rows.assign(
            label=rows["text"].isin(complaints.loc[complaints["aspect_id"] == aspect_id, "text"]),
            prediction=[aspect_id in aspect_ids for aspect_ids in rows["complaint_aspect_ids"]],
        )
        for app_id, app_rows in [(None, rows), *rows.groupby("app_id")]:
            if (n_labelled := app_rows["text"].nunique()) < MIN_LABELLED_REVIEWS:
                continue
            app_totals = (
                aspect_totals[aspect_totals["app_id"] == app_id] if app_id else aspect_totals
            )
            sample_totals = app_totals.groupby("sample_index")[["n_complaints", "n_reviews"]].sum()
            population = sample_totals.loc[app_rows["sample_index"]]
            predicted_rates = population["n_complaints"] / population["n_reviews"]
            weights = app_rows["weight"].to_numpy()
            estimate = estimate_corrected_rate(
                app_rows["label"].to_numpy(),
                app_rows["prediction"].to_numpy(),
                float(np.average(predicted_rates, weights=weights)),
                weights,
                app_rows["inclusion_probability"].to_numpy(),
            )
            # A sample covers all apps, so one app receives only a fraction of additional labels.
            n_app_labels = count_labels_to_halve_interval(n_labelled, population["n_reviews"].max())
            n_labels_to_halve = round(n_app_labels * rows["text"].nunique() / n_labelled)
            sampled_until = samples[app_rows["sample_index"].max()].newest_day
            yield (
                app_id,
                aspect_id,
                sampled_until,
                n_labelled,
                n_labels_to_halve,
                *astuple(estimate),
            )


def _select_held_out_labels(model: Model, labels: pd.DataFrame) -> pd.DataFrame:
    """Return the labels on which `model` can be evaluated without leakage.

    Labels normally affect the model only as per-text corrections, and a text's own correction is
    skipped during evaluation, so all labels qualify. If the encoder was fine-tuned on labels
    (`training_info.n_labelled` > 0), or its training is unknown, only the test split does.
    """
    if model.training_info and not model.training_info.n_labelled:
        return labels
    return labels[assign_splits(labels["text"]) == TEST_SPLIT]


def _build_user_test_set(
    labels: pd.DataFrame, samples: list[LabellingSample]
) -> Iterator[tuple[str, Annotations, pd.Series | None]]:
    """Yield at most one test set from `labels`, as (label source, ground truth, text weights).

    The label source is "sample" for the randomly sampled reviews only, or "labels" for all labelled
    reviews, unweighted. "sample" is preferred: hand-picked reviews are seldom representative.
    """
    weights = compute_text_weights(samples, labels["text"])
    if len(weights) >= MIN_LABELLED_REVIEWS:
        yield "sample", Annotations.from_labels(labels[labels["text"].isin(weights.index)]), weights
    elif labels["text"].nunique() >= MIN_LABELLED_REVIEWS:
        yield "labels", Annotations.from_labels(labels), None
