"""Tests of labelling samples and corrected rates, on reviews whose true complaints are known."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from starlette.testclient import TestClient

from softabsa.app.modelling.measurement import compute_corrected_rates
from softabsa.app.modelling.sampling import compute_text_weights, create_labelling_sample
from softabsa.app.templating import format_percent
from softabsa.app.web.explorer import create_explorer_app
from softabsa.stats.prediction_powered import (
    count_labels_to_halve_interval,
    estimate_corrected_rate,
)
from tests.support.explorer import MY_APP, download_csv_rows, get_page_text
from tests.support.workspaces import query_published_tables

N_REVIEWS = 3000


@pytest.fixture(scope="module")
def reviews():
    """Reviews of which a quarter are long, and another quarter have the identical text "good".

    Only long reviews are complaints, and the predictions miss a third of those complaints.
    """
    rng = np.random.default_rng(0)
    is_long = np.arange(N_REVIEWS) % 4 == 0
    is_complaint = is_long & (rng.random(N_REVIEWS) < 0.8)
    is_predicted = is_complaint & (rng.random(N_REVIEWS) < 2 / 3)
    texts = [
        f"{index} {'word ' * 40 * int(is_long_text)}" if index % 4 != 1 else "good"
        for index, is_long_text in enumerate(is_long)
    ]
    return pd.DataFrame(
        {
            "review_id": [f"r{index}" for index in range(N_REVIEWS)],
            "app_id": np.where(np.arange(N_REVIEWS) < 2500, "large", "small"),
            "text": texts,
            "stars": np.where(is_complaint, 1, 5),
            "complaint_aspect_ids": [
                ["login"] if is_flagged else [] for is_flagged in is_predicted
            ],
            "is_complaint": is_complaint,
        }
    ).assign(reading="opinion", is_labelled=False, reviewed_at=pd.Timestamp("2026-01-01"))


def create_sample(reviews, size, seed="", labelled_texts=()):
    """Return the reviews to label and the sample's record, excluding `labelled_texts`."""
    db = duckdb.connect()
    db.register("reviews", reviews)
    db.register("labelled", pd.DataFrame({"text": list(labelled_texts)}, dtype="string"))
    db.execute("create table aspects as select 'login' as aspect_id, 'named' as kind")
    return create_labelling_sample(db, size, seed)


def build_true_labels(reviews, texts):
    labelled_reviews = reviews[reviews["text"].isin(texts)]
    return labelled_reviews.assign(
        aspect_id="login",
        polarity=labelled_reviews["is_complaint"].map({True: "negative", False: "positive"}),
    )


def compute_pooled_rate(samples, labels):
    """Return the row of corrected rates for all apps together."""
    return compute_corrected_rates(samples, labels).iloc[0]


def test_sample_favours_long_reviews_and_weights_remove_bias(reviews):
    sheet, sample = create_sample(reviews, 400)
    assert sheet["text"].nunique() == len(sheet) == 400
    weights = compute_text_weights([sample], sheet["text"])
    is_long = weights.index.str.contains("word")
    assert is_long.mean() > 0.37
    assert np.average(is_long, weights=weights) == pytest.approx(0.25, abs=0.04)
    assert "word" not in str(sample)


@pytest.mark.parametrize("n_labelled", [400, 120])
def test_corrected_interval_contains_true_rate_and_excludes_predicted_rate(reviews, n_labelled):
    sheet, sample = create_sample(reviews, 400)
    row = compute_pooled_rate([sample], build_true_labels(reviews, sheet["text"][:n_labelled]))
    predicted_rate = reviews["complaint_aspect_ids"].str.len().mean()
    assert row["n_labelled"] == n_labelled
    assert (
        predicted_rate
        < row["corrected_rate_low"]
        < reviews["is_complaint"].mean()
        < row["corrected_rate_high"]
    )


def test_n_labels_to_halve_halves_interval_and_unlabelled_sample_is_ignored(reviews):
    first_sheet, sample = create_sample(reviews, 100)
    first_rate = compute_pooled_rate([sample], build_true_labels(reviews, first_sheet["text"]))
    _, unlabelled_sample = create_sample(reviews, 50, "dropped", first_sheet["text"])
    assert compute_pooled_rate(
        [sample, unlabelled_sample], build_true_labels(reviews, first_sheet["text"])
    ).equals(first_rate)
    second_sheet, second_sample = create_sample(
        reviews, int(first_rate["n_labels_to_halve"]), "later", first_sheet["text"]
    )
    assert not second_sheet["text"].isin(first_sheet["text"]).any()
    second_rate = compute_pooled_rate(
        [sample, second_sample],
        build_true_labels(reviews, [*first_sheet["text"], *second_sheet["text"]]),
    )
    widths = [
        row["corrected_rate_high"] - row["corrected_rate_low"] for row in (first_rate, second_rate)
    ]
    assert widths[1] / widths[0] == pytest.approx(0.5, abs=0.1)


def test_corrected_rates_ignore_unsampled_labels(reviews):
    assert compute_corrected_rates([], build_true_labels(reviews, reviews["text"][:500])).empty


def test_corrected_rate_is_exact_when_all_reviews_are_labelled(reviews):
    sheet, sample = create_sample(subset := reviews[:200], 500)
    row = compute_pooled_rate([sample], build_true_labels(subset, sheet["text"]))
    assert (
        row["corrected_rate_low"]
        == row["corrected_rate_high"]
        == pytest.approx(subset["is_complaint"].mean())
    )
    assert count_labels_to_halve_interval(200, 200) == 0


@pytest.mark.parametrize(
    ("recall", "false_positive_rate"), [(0.9, 0.01), (0.5, 0.1), (0, 0), (0.1, 0.9)]
)
def test_estimate_corrected_rate_has_nominal_coverage_for_any_model_error(
    recall, false_positive_rate
):
    rng = np.random.default_rng(0)
    is_true = rng.random(20_000) < 0.15
    is_predicted = rng.random(len(is_true)) < np.where(is_true, recall, false_positive_rate)
    contains_true_rate = []
    for rows in rng.integers(len(is_true), size=(1000, 300)):
        rate = estimate_corrected_rate(
            is_true[rows], is_predicted[rows], is_predicted.mean(), np.ones(300), np.zeros(300)
        )
        contains_true_rate.append(rate.low <= is_true.mean() <= rate.high)
    assert 0.93 <= np.mean(contains_true_rate) <= 0.975


def test_imported_sample_corrects_rates_and_evaluates_model_in_next_run(
    fitted_workspace, softabsa, tmp_path
):
    """Reviews of one or two stars are labelled as about fees, and all others as no opinion."""
    softabsa("labels", "sample", "--doubtful", "--size", 5, "--out", tmp_path / "doubtful.csv")
    softabsa("labels", "sample", "--size", 150, "--out", path := tmp_path / "sheet.csv")
    readable = query_published_tables(
        fitted_workspace, "from reviews where reading != 'unknown_language'"
    )
    is_low_rated = readable.groupby("text")["stars"].transform("min") <= 2
    sheet = pd.read_csv(path).assign(aspect="none", polarity="")
    is_about_fees = sheet["review_id"].isin(readable.loc[is_low_rated, "review_id"])
    sheet.loc[is_about_fees, ["aspect", "polarity"]] = "fees", "negative"
    sheet.to_csv(path, sep=";", index=False, encoding="utf-16")
    assert "for 150 reviews" in softabsa("labels", "import", path)
    summary = softabsa("run", "--no-scrape")

    query = "from corrected_rates where app_id is null and aspect_id = 'fees'"
    [row] = query_published_tables(fitted_workspace, query).itertuples()
    assert (row.n_labelled, row.n_read) == (150, len(readable))  # `n_read`: readable reviews
    assert (
        row.complaint_rate < row.corrected_rate_low < is_low_rated.mean() < row.corrected_rate_high
    )
    assert "Trust: poor. On the" in summary
    assert "randomly sampled reviews that you labelled" in summary

    named_mentions = query_published_tables(
        fitted_workspace, "from review_aspects where kind = 'named'"
    )
    labelled_mentions = named_mentions.loc[
        named_mentions["review_id"].isin(sheet["review_id"]), ["aspect_id", "polarity"]
    ]
    assert labelled_mentions.values.tolist() == [["fees", "negative"]] * is_about_fees.sum()
    # The label source "gold" means user labels.
    head_metrics = query_published_tables(
        fitted_workspace, "from head_metrics where label_source = 'gold'"
    )
    # Evaluating the published rows, which have the labels applied, would give an F1 of 1.
    assert head_metrics.set_index("aspect_id").loc["(pooled)", "detection_f1"] < 0.8

    client = TestClient(create_explorer_app(fitted_workspace))
    section_text = get_page_text(client.get("overview")).partition("Corrected by your labels")[2]
    assert (
        f"Fees {format_percent(row.complaint_rate)} {format_percent(row.corrected_rate)} ("
        in section_text
    )
    assert "From 150 randomly sampled reviews" in section_text
    app_rows = download_csv_rows(client, f"?app={MY_APP}", "corrected")
    assert {app_row["app_name"] for app_row in app_rows} == {"Kente Bank"}
