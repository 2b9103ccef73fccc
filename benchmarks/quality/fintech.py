"""Accuracy of a default run on labelled fintech reviews, compared with keyword baselines."""

from pathlib import Path

import pandas as pd

from benchmarks.data import read_label_split, read_reviews
from benchmarks.product import import_reviews, print_table, query_published_database, run_softabsa
from benchmarks.quality.keywords import predict_keyword_baselines
from benchmarks.quality.metrics import BootstrapMetrics, format_with_interval

N_SMALL_WAREHOUSE_REVIEWS = 300
NAMED_MENTIONS_SQL = """
    select review_id, aspect_id as aspect, polarity, p_positive
    from review_aspects join aspects using (aspect_id) where aspects.kind = 'named'
"""


def run_default_pipeline(workspace: Path, reviews: pd.DataFrame) -> pd.DataFrame:
    """Return the named mentions that `workspace` publishes; run it on `reviews` if it is new."""
    if not (workspace / "published").exists():
        import_reviews(workspace, reviews)
        run_softabsa(workspace, "run", "--no-scrape")
    return query_published_database(workspace, NAMED_MENTIONS_SQL)


def measure_fintech(work_directory: Path, use_tuning_split: bool) -> None:
    """Print the overall, per-aspect, calibration and small-warehouse tables.

    Pair F1 is the F1 of (aspect, polarity) pairs. Short reviews have fewer than five words.
    Implicit recall is the recall of mentions that imply their aspect without naming it.
    """
    reviews = read_reviews()
    labels, short_labels = (
        read_label_split(f"fintech-labels{part}.csv", use_tuning_split) for part in ("", "-short")
    )
    published_mentions = run_default_pipeline(work_directory / "africa", reviews)
    labelled_reviews = reviews[
        reviews["review_id"].isin([*labels["review_id"], *short_labels["review_id"]])
    ]
    rows = [
        build_method_row(method, BootstrapMetrics(labels, predictions))
        | {
            "Short reviews, pair F1": format_with_interval(
                BootstrapMetrics(short_labels, predictions).compute_pair_f1()
            )
        }
        for method, predictions in (
            predict_keyword_baselines(labelled_reviews) | {"softabsa": published_mentions}
        ).items()
    ]
    sample_sizes = (
        f"{labels['review_id'].nunique()} reviews, {short_labels['review_id'].nunique()} short ones"
    )
    print_table(f"Named aspects ({sample_sizes})", rows)
    _print_aspects(BootstrapMetrics(labels, published_mentions))
    _print_calibration(labels, published_mentions)
    _print_small_warehouse(work_directory, reviews, labels)


def build_method_row(method: str, metrics: BootstrapMetrics) -> dict[str, object]:
    """Return the table row of `method`, with a bootstrap interval for each metric."""
    return {
        "Method": method,
        "Pair F1": format_with_interval(metrics.compute_pair_f1()),
        "Aspect macro F1": format_with_interval(metrics.compute_macro_f1()),
        "Polarity MCC": format_with_interval(metrics.compute_polarity_mcc()),
        "Implicit recall": format_with_interval(metrics.compute_implicit_recall()),
    }


def _print_aspects(metrics: BootstrapMetrics) -> None:
    rows = []
    for aspect in sorted(metrics.aspects, key=metrics.count_labelled_reviews, reverse=True):
        # Element 0 of a rate is its point estimate, and the rest are bootstrap resamples.
        labelled_rate, predicted_rate = metrics.compute_complaint_rates(aspect)
        rows.append(
            {
                "Aspect": aspect,
                "Reviews": metrics.count_labelled_reviews(aspect),
                "F1": format_with_interval(metrics.compute_aspect_f1(aspect), ".2f"),
                "Labelled complaint rate, %": f"{100 * labelled_rate[0]:.1f}",
                "Model minus labelled, points": format_with_interval(
                    100 * (predicted_rate - labelled_rate), "+.1f"
                ),
            }
        )
    print_table("By aspect", rows)


def _print_calibration(labels: pd.DataFrame, published_mentions: pd.DataFrame) -> None:
    # A mixed opinion has two rows, one per polarity, and both are dropped.
    unmixed_labels = labels.drop_duplicates(["review_id", "aspect"], keep=False)
    pairs = unmixed_labels.merge(published_mentions[["review_id", "aspect", "p_positive"]])
    pairs["is_positive"] = pairs["polarity"] == "positive"
    bins = pairs.groupby(pd.cut(pairs["p_positive"], [0, 0.1, 0.5, 0.9, 1]), observed=True)
    rows = [
        {
            "p_positive": interval,
            "Pairs": len(group),
            "Mean": f"{group['p_positive'].mean():.3f}",
            "Labelled positive": f"{group['is_positive'].mean():.3f}",
        }
        for interval, group in bins
    ]
    print_table("Calibration", rows)


def _print_small_warehouse(
    work_directory: Path, reviews: pd.DataFrame, labels: pd.DataFrame
) -> None:
    """Print the pair F1 of a workspace that is fitted on N_SMALL_WAREHOUSE_REVIEWS reviews.

    Most labelled reviews are not in that workspace, so they are passed to `softabsa predict`.
    """
    workspace = work_directory / "few"
    run_default_pipeline(workspace, reviews.sample(N_SMALL_WAREHOUSE_REVIEWS, random_state=0))
    labelled_reviews = reviews.loc[
        reviews["review_id"].isin(labels["review_id"]), ["review_id", "text"]
    ]
    metrics = BootstrapMetrics(labels, predict_named_aspects(workspace, labelled_reviews))
    print_table(
        f"With {N_SMALL_WAREHOUSE_REVIEWS} reviews",
        [{"Pair F1": format_with_interval(metrics.compute_pair_f1())}],
    )


def predict_named_aspects(workspace: Path, reviews: pd.DataFrame) -> pd.DataFrame:
    """Return the named mentions that `softabsa predict` finds in `reviews`."""
    reviews.to_csv(workspace / "input.csv", index=False)
    run_softabsa(
        workspace, "predict", workspace / "input.csv", "--out", workspace / "predictions.csv"
    )
    return pd.read_csv(workspace / "predictions.csv", dtype=str).query("kind == 'named'")
