"""Tests of the promotion check with deliberately broken models, alone and in a nightly run."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from flows import nightly as flow
from softabsa.app.modelling.labels import save_label
from softabsa.app.modelling.promotion import (
    build_promotion_alerts,
    evaluate_on_test_reviews,
    run_promotion_check,
)
from softabsa.app.storage.model_registry import load_published_model
from softabsa.app.storage.runs import start_run
from softabsa.app.storage.warehouse import connect_warehouse
from softabsa.evaluation import (
    Annotations,
    compare_annotations,
    compute_f1_metrics,
    load_applicable_regression_set,
    sample_taxonomy_examples,
)
from softabsa.taxonomy.schema import Aspect, Taxonomy
from tests.support.workspaces import query_published_tables


def disable_aspect_detection(classifier):
    weights = np.zeros_like(classifier.mention_weights)
    weights[-1] = -50  # the last row is the bias
    return replace(classifier, mention_weights=weights)


def swap_two_aspects(classifier):
    indices = [classifier.taxonomy.aspect_ids.index(aspect_id) for aspect_id in ("login", "fees")]
    weights = classifier.mention_weights.copy()
    weights[:, indices] = weights[:, indices[::-1]]
    return replace(classifier, mention_weights=weights)


def invert_polarity(classifier):
    return replace(classifier, polarity_weights=-classifier.polarity_weights)


@pytest.mark.parametrize(
    ("break_classifier", "expected_pattern"),
    [
        (
            disable_aspect_detection,
            r"worse at finding aspects\. On the same \d+ reviews of the built-in",
        ),
        (swap_two_aspects, r"worse at finding aspects \((Login|Fees)"),
    ],
)
def test_promotion_alert_names_task_at_which_model_is_worse(
    fitted_workspace, break_classifier, expected_pattern
):
    production = load_published_model(fitted_workspace)
    with start_run(fitted_workspace) as run:
        broken_model = flow.store_model(
            run,
            replace(
                production.model,
                aspect_classifier=break_classifier(production.model.aspect_classifier),
            ),
        )
        assert not run_promotion_check(run, evaluate_on_test_reviews(run, production, broken_model))
        with connect_warehouse(fitted_workspace) as db:
            [alert] = build_promotion_alerts(db)
    assert re.match(
        f"The retrained model was not promoted: it is {expected_pattern}", alert.message
    )


def test_nightly_scores_with_production_model_when_retrained_model_is_rejected(
    fitted_workspace, monkeypatch
):
    def store_broken_model(run, model, store=flow.store_model):
        return store(
            run, replace(model, aspect_classifier=invert_polarity(model.aspect_classifier))
        )

    mentions_sql = "select review_id, aspect_id, polarity from review_aspects order by all"
    mentions_before = query_published_tables(fitted_workspace, mentions_sql)
    monkeypatch.setattr(flow, "store_model", store_broken_model)
    save_label(fitted_workspace, "unstored", "a label is reason enough to retrain", aspects={})
    flow.nightly(scrape=False)

    first_run, second_run = query_published_tables(fitted_workspace, "from runs").itertuples()
    assert (second_run.model_id, second_run.trust) == (first_run.run_id, "caution")
    assert query_published_tables(fitted_workspace, mentions_sql).equals(mentions_before)
    alerts = query_published_tables(
        fitted_workspace, "from alerts where kind = 'mcc' and resolved_at is null"
    )
    [message] = alerts["message"]
    assert "not promoted: it is worse at classifying polarity" in message


def make_annotations(*opinions):
    return Annotations.from_labels(
        pd.DataFrame(opinions, columns=["text", "aspect_id", "polarity"])
    )


def test_regression_set_is_replaced_by_taxonomy_examples_in_other_domain():
    hotel_taxonomy = Taxonomy(
        aspects=[Aspect(id="fees", name="Fees", examples=["the minibar is dear"])]
    )
    assert load_applicable_regression_set(hotel_taxonomy) is None
    assert sample_taxonomy_examples(hotel_taxonomy, hotel_taxonomy.aspect_ids).texts == [
        "the minibar is dear"
    ]
    assert len(load_applicable_regression_set(Taxonomy.load()).texts) > 300


def test_compare_annotations_excludes_review_reassigned_to_new_aspect():
    ground_truth = make_annotations(("a", "fees", "negative"), ("b", "fees", "negative"))
    retrained = make_annotations(("a", "fees", "negative"), ("b", "levy", "negative"))
    evaluation = compare_annotations(ground_truth, ground_truth, retrained, ["fees"])
    assert set(evaluation["text"]) == {"a"}
    assert evaluation["is_true"].equals(evaluation["is_retrained_true"])


def test_compute_f1_metrics_applies_text_weights():
    ground_truth = make_annotations(("common", "fees", "negative"), ("rare", "fees", "mixed"))
    predictions = make_annotations(("common", "fees", "negative"), ("rare", "fees", "positive"))
    assert compute_f1_metrics(ground_truth, predictions, ["fees"]).recall == pytest.approx(2 / 3)
    weighted_metrics = compute_f1_metrics(
        ground_truth, predictions, ["fees"], pd.Series({"common": 8, "rare": 1})
    )
    assert (weighted_metrics.precision, weighted_metrics.recall) == pytest.approx((1, 0.9))
