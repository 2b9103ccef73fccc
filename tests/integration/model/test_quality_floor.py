"""Minimum accuracy of `softabsa predict` on a regression set that the model was not trained on."""

import shutil

import pandas as pd
import pytest
from click.testing import CliRunner

from benchmarks.quality.metrics import BootstrapMetrics
from benchmarks.quality.other_apps import (
    RELATED_ASPECTS_BY_CRITICAL_ASPECT,
    compute_exact_match_rate,
    load_regression_set_labels,
)
from flows.cli import cli
from softabsa.app.workspace import WORKSPACE_VARIABLE

REGRESSION_SET = load_regression_set_labels()
# By the regression set's `kind` of review, the fraction whose (aspect, polarity) pairs are all
# correct. Each is two or three reviews below the measured value.
MIN_EXACT_MATCH_RATES = {
    "ordinary": 0.95,
    "implicit": 0.75,
    "negation": 0.45,
    "idiom": 0.7,
    "sarcasm": 0.5,
    "past": 0.57,
    "rivals": 0.75,
    "word_sense": 0.77,
    "spam": 0.42,
    "critical": 0.79,
    "several": 0.76,
}


@pytest.fixture(scope="module")
def predicted_mentions(first_run_workspace, tmp_path_factory):
    """Return the named-aspect rows of the output of `softabsa predict` on the regression set."""
    workspace = tmp_path_factory.mktemp("regression_set")
    shutil.copytree(first_run_workspace.root, workspace, symlinks=True, dirs_exist_ok=True)
    REGRESSION_SET[["review_id", "text"]].drop_duplicates().to_csv(
        workspace / "reviews.csv", index=False
    )
    arguments = [
        "predict",
        str(workspace / "reviews.csv"),
        "--out",
        str(workspace / "predictions.csv"),
    ]
    CliRunner().invoke(
        cli, arguments, env={WORKSPACE_VARIABLE: str(workspace)}, catch_exceptions=False
    )
    return pd.read_csv(workspace / "predictions.csv", dtype=str).query("kind == 'named'")


def test_predict_meets_minimum_pair_f1(predicted_mentions):
    # Element 0 of a metric is the point estimate, and the others are bootstrap resamples.
    assert BootstrapMetrics(REGRESSION_SET, predicted_mentions).compute_pair_f1()[0] >= 0.88


def test_predict_meets_minimum_critical_precision_and_recall(predicted_mentions):
    # Only the labels of critical aspects are kept: an empty `aspect` is not evaluated.
    critical_labels = REGRESSION_SET.assign(
        aspect=REGRESSION_SET["aspect"].where(
            REGRESSION_SET["aspect"].isin(RELATED_ASPECTS_BY_CRITICAL_ASPECT), ""
        )
    )
    metrics = BootstrapMetrics(critical_labels, predicted_mentions)
    assert min(metrics.compute_precision()[0], metrics.compute_recall()[0]) >= 0.8


@pytest.mark.parametrize("kind", REGRESSION_SET["kind"].unique())
def test_predict_meets_minimum_exact_match_rate_per_review_kind(predicted_mentions, kind):
    assert (
        compute_exact_match_rate(REGRESSION_SET[REGRESSION_SET["kind"] == kind], predicted_mentions)
        >= MIN_EXACT_MATCH_RATES[kind]
    )
