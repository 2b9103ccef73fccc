"""Accuracy of a workspace fitted on `africa.csv` on reviews of apps that are not in that file."""

from pathlib import Path

import pandas as pd

from benchmarks.data import read_label_split, read_reviews
from benchmarks.product import print_table
from benchmarks.quality.fintech import build_method_row, predict_named_aspects, run_default_pipeline
from benchmarks.quality.keywords import STRONGEST_BASELINE, predict_keyword_baselines
from benchmarks.quality.metrics import BootstrapMetrics, format_with_interval
from softabsa.evaluation import read_regression_set

# Only critical.csv has labels for critical aspects. In other files, a critical prediction is a
# false positive if the review has no labelled complaint about any of these related aspects.
RELATED_ASPECTS_BY_CRITICAL_ASPECT = {
    "unauthorised_debits": ["security", "fees", "transfers"],
    "missing_money": ["transfers", "bills", "cards", "credit", "records"],
    "abusive_collection": ["credit"],
}


def measure_mobile_money(work_directory: Path, use_tuning_split: bool) -> None:
    """Print each method's metrics and false critical complaints on Airtel Money reviews."""
    labels, reviews = (
        read_label_split("mobile-money-labels.csv", use_tuning_split),
        read_reviews("more.csv.gz"),
    )
    predictions_by_method = _predict_with_all_methods(
        work_directory, reviews[reviews["review_id"].isin(labels["review_id"])]
    )
    print_table(
        f"Airtel Money ({labels['review_id'].nunique()} reviews)",
        [
            build_method_row(method, BootstrapMetrics(labels, predictions))
            | {"False critical flags": _count_false_positives(labels, predictions)}
            for method, predictions in predictions_by_method.items()
        ],
    )


def measure_critical(work_directory: Path, use_tuning_split: bool) -> None:
    """Print precision and recall per critical aspect, beside the strongest keyword baseline."""
    labels = read_label_split("critical.csv", use_tuning_split)
    predictions_by_method = _predict_with_all_methods(
        work_directory, labels[["review_id", "text"]].drop_duplicates()
    )
    rows = []
    for name, aspects in (
        {"All": list(RELATED_ASPECTS_BY_CRITICAL_ASPECT)}
        | {id_: [id_] for id_ in RELATED_ASPECTS_BY_CRITICAL_ASPECT}
    ).items():
        is_selected = labels["aspect"].isin(aspects)
        selected_labels = labels.assign(aspect=labels["aspect"].where(is_selected, ""))
        model_metrics, keyword_metrics = (
            BootstrapMetrics(selected_labels, predictions_by_method["softabsa"]),
            BootstrapMetrics(selected_labels, predictions_by_method[STRONGEST_BASELINE]),
        )
        rows.append(
            {
                "Complaint": name,
                "Cases": is_selected.sum(),
                "Precision": format_with_interval(model_metrics.compute_precision(), ".2f"),
                "Recall": format_with_interval(model_metrics.compute_recall(), ".2f"),
                "Keywords' precision": keyword_metrics.compute_precision()[0],
                "Keywords' recall": keyword_metrics.compute_recall()[0],
            }
        )
    print_table(f"Critical complaints ({labels['review_id'].nunique()} reviews)", rows)


def measure_regression_set(work_directory: Path, use_tuning_split: bool) -> None:
    """Print the exact-match rate on the regression set, by kind of review."""
    regression_set = load_regression_set_labels()
    predictions_by_method = _predict_with_all_methods(
        work_directory, regression_set[["review_id", "text"]].drop_duplicates()
    )
    rows = [
        {"Kind": kind, "Reviews": labels["review_id"].nunique()}
        | {
            method: compute_exact_match_rate(labels, predictions_by_method[method])
            for method in ("softabsa", STRONGEST_BASELINE)
        }
        for kind, labels in [*regression_set.groupby("kind", sort=False), ("All", regression_set)]
    ]
    print_table("Regression set: exact-match rate of (aspect, polarity) pairs", rows)


def load_regression_set_labels() -> pd.DataFrame:
    """Return the regression set with the `review_id` and `aspect` columns of the label files."""
    regression_set = read_regression_set().rename(columns={"aspect_id": "aspect"}).fillna("")
    return regression_set.assign(review_id=regression_set["review"].astype(str))


def compute_exact_match_rate(labels: pd.DataFrame, predictions: pd.DataFrame) -> float:
    """Return the fraction of reviews whose predicted (aspect, polarity) pairs equal the labels."""
    columns = ["review_id", "aspect", "polarity"]
    expected_pairs, predicted_pairs = (
        set(rows.loc[rows["aspect"].fillna("") != "", columns].itertuples(index=False))
        for rows in (labels, predictions)
    )
    incorrect_review_ids = {pair.review_id for pair in expected_pairs ^ predicted_pairs}
    return 1 - labels["review_id"].drop_duplicates().isin(incorrect_review_ids).mean()


def _predict_with_all_methods(
    work_directory: Path, reviews: pd.DataFrame
) -> dict[str, pd.DataFrame]:
    run_default_pipeline(work_directory / "africa", read_reviews())
    model_predictions = predict_named_aspects(
        work_directory / "africa", reviews[["review_id", "text"]]
    )
    return predict_keyword_baselines(reviews) | {"softabsa": model_predictions}


def _count_false_positives(labels: pd.DataFrame, predictions: pd.DataFrame) -> int:
    """Count the predicted critical complaints with no labelled complaint on a related aspect."""

    def get_complaint_review_ids(rows: pd.DataFrame, aspects: list[str]) -> set[str]:
        return set(
            rows.loc[rows["aspect"].isin(aspects) & (rows["polarity"] != "positive"), "review_id"]
        )

    return sum(
        len(
            get_complaint_review_ids(predictions, [critical_aspect])
            - get_complaint_review_ids(labels, related_aspects)
        )
        for critical_aspect, related_aspects in RELATED_ASPECTS_BY_CRITICAL_ASPECT.items()
    )
