"""F1 of (aspect, polarity) pairs on FABSA, a public data set of reviews from another domain.

FABSA's aspects are the workspace's taxonomy, and its training labels are imported as user labels.
"""

from pathlib import Path

import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from benchmarks.data import read_labels
from benchmarks.product import print_table, run_softabsa
from benchmarks.quality.fintech import predict_named_aspects
from benchmarks.quality.metrics import BootstrapMetrics, format_with_interval
from softabsa.utils.hashing import hash_texts

N_FOLDS = 10
# The fold that is held out for the published results, and the one for `use_tuning_split`.
REPORTED_FOLD, TUNING_FOLD = 0, 1


def measure_fabsa(work_directory: Path, use_tuning_split: bool) -> None:
    """Print the held-out pair F1 of softabsa and of a TF-IDF SVM baseline."""
    labels = read_labels("fabsa.csv")
    folds = hash_texts(labels["text"].str.lower(), salt="fabsa") % N_FOLDS
    is_held_out = folds == (TUNING_FOLD if use_tuning_split else REPORTED_FOLD)
    training_labels, held_out_labels = (
        labels[~is_held_out & (folds != REPORTED_FOLD)],
        labels[is_held_out],
    )
    workspace = work_directory / "fabsa"
    if not (workspace / "published").exists():
        _train_workspace(workspace, training_labels)
    reviews = held_out_labels[["review_id", "text"]].drop_duplicates()
    predictions_by_method = {
        "TF-IDF SVM": _predict_svm_baseline(training_labels, reviews),
        "softabsa": predict_named_aspects(workspace, reviews),
    }
    n_imported_reviews = training_labels["review_id"].nunique()
    print_table(
        f"FABSA ({n_imported_reviews:,} reviews imported, {len(reviews)} held out)",
        [
            {
                "Method": method,
                "Pair F1": format_with_interval(
                    BootstrapMetrics(held_out_labels, predictions).compute_pair_f1()
                ),
            }
            for method, predictions in predictions_by_method.items()
        ],
    )


def _train_workspace(workspace: Path, labels: pd.DataFrame) -> None:
    workspace.mkdir(parents=True, exist_ok=True)
    (workspace / "fabsa.toml").write_text(
        "".join(
            f'[[aspects]]\nid = "{aspect}"\nname = "{aspect.replace("-", " ")}"\n'
            for aspect in sorted(set(labels["aspect"]))
        )
    )
    (workspace / "softabsa.toml").write_text('taxonomy = "fabsa.toml"\n')
    labels.to_csv(workspace / "labels.csv", index=False)
    run_softabsa(workspace, "labels", "import", workspace / "labels.csv")
    run_softabsa(workspace, "run", "--no-scrape")


def _predict_svm_baseline(labels: pd.DataFrame, reviews: pd.DataFrame) -> pd.DataFrame:
    pairs = pd.crosstab(labels["text"], [labels["aspect"], labels["polarity"]]) > 0
    svm = make_pipeline(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        OneVsRestClassifier(LinearSVC(class_weight="balanced")),
    )
    rows, columns = svm.fit(pairs.index, pairs.to_numpy()).predict(reviews["text"]).nonzero()
    predictions = pairs.columns[columns].to_frame(index=False)
    return predictions.assign(review_id=reviews["review_id"].to_numpy()[rows])
