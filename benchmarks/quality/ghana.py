"""Accuracy of a default run on a Ghanaian bank, and the effect of removing punctuation.

The Ghanaian labels are a test set with no tuning half: do not choose settings on them.
"""

import re
from pathlib import Path

import pandas as pd

from benchmarks.data import read_labels, read_reviews
from benchmarks.problems import compute_pair_metrics
from benchmarks.product import print_table, query_published_database, run_softabsa
from benchmarks.quality.fintech import build_method_row, run_default_pipeline
from benchmarks.quality.keywords import predict_keyword_baselines
from benchmarks.quality.metrics import BootstrapMetrics

MIN_LONG_COMPLAINT_WORDS = 20


def measure_ghana(work_directory: Path, use_tuning_split: bool) -> None:
    """Print the metrics of aspects, beside the keyword baselines, and of problems."""
    reviews, labels = read_reviews("ghana.csv"), read_labels("ghana-labels.csv")
    predictions_by_method = predict_keyword_baselines(
        reviews[reviews["review_id"].isin(labels["review_id"])]
    ) | {"softabsa": run_default_pipeline(work_directory / "ghana", reviews)}
    rows = [
        build_method_row(method, BootstrapMetrics(labels, predictions))
        for method, predictions in predictions_by_method.items()
    ]
    print_table(f"A Ghanaian bank ({labels['review_id'].nunique()} reviews)", rows)
    queries = {
        "Published problems": "select review_id, problem_id from review_problems",
        "Named aspects": "select review_id, aspect_id as problem_id from complaints",
    }
    rows = [
        {"Method": method}
        | compute_pair_metrics(
            read_labels("problems-ghana.csv"),
            query_published_database(work_directory / "ghana", query),
        )
        for method, query in queries.items()
    ]
    print_table("Same-problem F1", rows)


def measure_punctuation(work_directory: Path, use_tuning_split: bool) -> None:
    """Print the fraction of long, punctuated complaints' problems that survive without marks."""
    workspace, reviews = work_directory / "africa", read_reviews()
    run_default_pipeline(workspace, reviews)
    is_long = reviews["text"].str.split().str.len() >= MIN_LONG_COMPLAINT_WORDS
    reviews = reviews[is_long & reviews["text"].str.contains(r"[.!?] \w") & (reviews["stars"] <= 3)]
    run_on_texts = reviews["text"].map(lambda text: re.sub(r"[.,;:!?…\s]+", " ", text))
    original, run_on = (
        _predict_problems(workspace, reviews[["review_id"]].assign(text=texts))
        for texts in (reviews["text"], run_on_texts)
    )
    row = {"Reviews": len(reviews), "Reports": len(original)}
    print_table("Without punctuation", [row | {"Kept": len(original & run_on) / len(original)}])


def _predict_problems(workspace: Path, reviews: pd.DataFrame) -> set[tuple[str, str]]:
    input_file, problems_file = workspace / "input.csv", workspace / "problems.csv"
    reviews.to_csv(input_file, index=False)
    options = "--out", workspace / "predictions.csv", "--problems", problems_file
    run_softabsa(workspace, "predict", input_file, *options)
    return set(pd.read_csv(problems_file)[["review_id", "problem"]].itertuples(index=False))
