"""Coverage and width of the `corrected_rates` intervals, compared with using labels alone.

The labelled reviews of a release of africa.csv are resampled to match that file in size and in its
fraction of short reviews. A sheet is a sample of reviews to label. Sheets are sampled as for a
user, and filled in from the labels. Usage, with SOFTABSA_DATA and SOFTABSA_HOME set:

    python -m benchmarks.corrected_rates [--tuning] [SHEET_SIZE]
"""

import sys

import duckdb
import numpy as np
import pandas as pd

from benchmarks.data import read_label_split
from softabsa.app.storage.releases import open_release
from softabsa.app.storage.warehouse import read_sql, set_sql_variables
from softabsa.app.workspace import Workspace
from softabsa.stats.prediction_powered import estimate_corrected_rate

N_SHEETS, N_ASPECTS = 1000, 5
# How many reviews are resampled from each label file, to match the lengths in africa.csv.
N_REVIEWS_BY_LABEL_FILE = {"fintech-labels.csv": 5_400, "fintech-labels-short.csv": 7_200}


def build_population(is_tuning):
    """Return resampled reviews and their labels. Texts are made unique, so each needs a label."""
    with open_release(Workspace.from_environment().published_directory) as release:
        readable_reviews = release.sql("from reviews where reading != 'unknown_language'").df()
    labels_by_file = {name: read_label_split(name, is_tuning) for name in N_REVIEWS_BY_LABEL_FILE}
    reviews = pd.concat(
        readable_reviews[
            readable_reviews["review_id"].isin(labels_by_file[name]["review_id"])
        ].sample(n_reviews, replace=True, random_state=0)
        for name, n_reviews in N_REVIEWS_BY_LABEL_FILE.items()
    ).reset_index(drop=True)
    reviews["text"] += [f" {index}" for index in reviews.index]
    labels = pd.concat(labels_by_file.values()).rename(columns={"aspect": "aspect_id"})
    labels = labels.merge(reviews[["review_id", "text"]])
    columns = ["app_id", "text", "stars", "reviewed_at", "reading", "complaint_aspect_ids"]
    return reviews[columns].assign(review_id=reviews.index.astype(str), is_labelled=False), labels


def degrade_predictions(predictions, aspect_ids):
    """Return `predictions` and three versions with injected errors, keyed by description.

    `predictions` has one list of complaint aspect ids per review.
    """
    rng = np.random.default_rng(0)
    rotated_ids = dict(zip(aspect_ids, np.roll(aspect_ids, 1), strict=True))
    return {
        "Unchanged": predictions,
        "Half omitted": [[id_ for id_ in ids if rng.random() < 0.5] for ids in predictions],
        "False positives added": [
            list({*ids, *(id_ for id_ in aspect_ids if rng.random() < 0.1)}) for ids in predictions
        ],
        "Aspects permuted": [[rotated_ids.get(id_, id_) for id_ in ids] for ids in predictions],
    }


def compute_sampling_weights(reviews):
    """Return the weight that `softabsa labels sample` gives each of `reviews`."""
    db = duckdb.connect()
    db.register("reviews", reviews)
    db.execute("create table labelled (text varchar)")  # the texts labelled so far: none
    set_sql_variables(db, size=len(reviews), seed="")
    sample = db.execute(read_sql("queries/labelling/random_sample")).df()
    return sample.set_index("review_id").loc[reviews["review_id"], "weight"].to_numpy()


def evaluate_intervals(is_complaint, is_predicted, weights, sheet_size):
    """Return each aspect's coverage and mean interval width over `N_SHEETS` weighted samples.

    `is_complaint` (the labels) and `is_predicted` have a row per review and a column per aspect.
    """
    rng, bounds = np.random.default_rng(0), []
    labels, predictions = is_complaint.to_numpy().T, is_predicted.to_numpy().T
    model_rates = predictions.mean(axis=1)
    for _ in range(N_SHEETS):
        # Weighted sampling without replacement: take the rows with the smallest exponential keys.
        sort_keys = rng.exponential(1 / weights)
        *rows, first_excluded_row = np.argpartition(sort_keys, sheet_size)[: sheet_size + 1]
        rows = np.array(rows)
        probabilities = -np.expm1(-weights[rows] * sort_keys[first_excluded_row])  # of inclusion
        for label, prediction, model_rate in zip(labels, predictions, model_rates, strict=True):
            rate = estimate_corrected_rate(
                label[rows], prediction[rows], model_rate, 1 / probabilities, probabilities
            )
            bounds.append((rate.low, rate.high))
    low, high = np.reshape(bounds, (N_SHEETS, N_ASPECTS, 2)).transpose(2, 0, 1)
    true_rates = labels.mean(axis=1)
    return ((low <= true_rates) & (true_rates <= high)).mean(axis=0), (high - low).mean(axis=0)


def main(*arguments):
    """Print one table per version of the predictions."""
    sheet_size = next((int(argument) for argument in arguments if argument.isdigit()), 300)
    reviews, labels = build_population("--tuning" in arguments)
    complaints = labels[labels["polarity"].isin(["negative", "mixed"])]
    aspect_ids = complaints["aspect_id"].value_counts().index[:N_ASPECTS].tolist()
    texts = complaints.groupby("aspect_id")["text"]
    is_complaint = pd.DataFrame(
        {id_: reviews["text"].isin(texts.get_group(id_)) for id_ in aspect_ids}
    )
    no_predictions = is_complaint & False
    _, uniform_sample_width = evaluate_intervals(
        is_complaint, no_predictions, np.ones(len(is_complaint)), sheet_size
    )
    weights = compute_sampling_weights(reviews)
    _, labels_only_width = evaluate_intervals(is_complaint, no_predictions, weights, sheet_size)
    for name, id_lists in degrade_predictions(reviews["complaint_aspect_ids"], aspect_ids).items():
        is_predicted = pd.DataFrame({id_: [id_ in ids for ids in id_lists] for id_ in aspect_ids})
        coverage, width = evaluate_intervals(is_complaint, is_predicted, weights, sheet_size)
        table = pd.DataFrame(
            {
                "labelled rate": is_complaint.mean(),
                "model's rate": is_predicted.mean(),
                "coverage": coverage,
                "margin": width / 2,
                "width reduction vs labels only": 1 - width / labels_only_width,
                "vs uniform sample": 1 - width / uniform_sample_width,
            }
        )
        table.loc["mean"] = table.mean()
        print(f"\n{name}\n{table.to_string(float_format='{:.1%}'.format)}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
