"""Tests the evaluation against gold labels, which are those of the input file.

A keyword label is positive if the review contains one of the Soft-Aspect paper's keywords. An
imbalance strategy is a loss, an oversampler, or both. MCC is the Matthews correlation coefficient.
"""

from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import matthews_corrcoef

from softabsa.study.corpus import GoldLabel, StudyReview
from softabsa.study.experiments import evaluate_on_gold_labels, read_usable_reviews
from softabsa.study.gold import (
    ATTENTION_GRAPH_TITLE,
    POOLING_HEAD_TITLE,
    PRODUCTION_HEADS_TITLE,
    PRODUCTION_STRATEGY,
    generate_folds,
)
from softabsa.study.imbalance import (
    IMBALANCE_STRATEGIES,
    LINEAR_HEAD_STRATEGY,
    ConfusionAccumulator,
    IntervalEstimate,
)


@pytest.mark.parametrize(
    ("polarities", "expected"),
    [
        ("positive neutral", "positive"),
        ("negative negative", "negative"),
        ("positive negative", None),
        ("negative mixed", None),
        ("neutral", None),
        ("", None),
    ],
)
def test_gold_polarity_requires_labels_to_agree(polarities, expected):
    labels = tuple(GoldLabel(aspect="", polarity=polarity) for polarity in polarities.split())
    assert StudyReview(text="", tokens=[], labels=labels).gold_polarity == expected


def test_read_usable_reviews_deduplicates_only_labelled_texts():
    labels = {"a b c": [GoldLabel("fees", "negative"), GoldLabel("fees", "negative")]}
    n_read, reviews = read_usable_reviews(
        ["a b c", "d e f"] * 50, str.split, limit=None, labels=labels
    )
    assert n_read == len(reviews) == 51
    assert reviews[0].labels == (GoldLabel("fees", "negative"),)


def test_evaluate_strategies_gives_low_mcc_when_trained_on_uninformative_keywords(gold_results):
    comparison = gold_results.strategy_comparison
    assert (comparison.n_reviews, comparison.n_positive) == (80, 40)
    assert comparison.keyword_rule_mcc.low < 0 < comparison.keyword_rule_mcc.high
    assert list(comparison.by_strategy) == [*IMBALANCE_STRATEGIES, LINEAR_HEAD_STRATEGY]
    assert comparison.by_strategy[LINEAR_HEAD_STRATEGY].keyword_trained_mcc.value < 0.3
    assert comparison.by_strategy[LINEAR_HEAD_STRATEGY].gold_trained_mcc.value > 0.9
    assert comparison.by_strategy[PRODUCTION_STRATEGY].production_head_mcc.value > 0.9
    # The ADASYN oversampler cannot generate samples, because the classes are balanced.
    assert comparison.by_strategy["ADASYN"].gold_trained_mcc is None


def test_compare_heads_evaluates_every_label_and_ranks_graph_above_pooling_head(gold_results):
    comparison = gold_results.head_comparison
    assert (comparison.n_reviews, comparison.n_mentions) == (80, 80)
    assert comparison.mccs[ATTENTION_GRAPH_TITLE].value > max(
        comparison.mccs[POOLING_HEAD_TITLE].value, 0.6
    )
    expected_gain = (
        comparison.mccs[POOLING_HEAD_TITLE].value - comparison.mccs[PRODUCTION_HEADS_TITLE].value
    )
    assert comparison.mcc_gains[POOLING_HEAD_TITLE].value == pytest.approx(expected_gain)


def test_evaluate_on_gold_labels_returns_none_if_a_class_is_too_small(labelled_reviews):
    # The first 60 reviews include 20 negative ones, fewer than `MIN_STUDY_ROWS_PER_CLASS`.
    assert evaluate_on_gold_labels(labelled_reviews[:60], progress=print) is None


def test_generate_folds_keeps_each_review_in_one_subset():
    # The review index of each mention, for 50 reviews with 1 to 3 mentions each.
    review_indices = np.repeat(np.arange(50), np.arange(50) % 3 + 1)
    splits = list(generate_folds(SimpleNamespace(review_indices=review_indices)))
    assert sorted(np.concatenate([split.test for split in splits])) == list(
        range(len(review_indices))
    )
    for split in splits:
        subsets = [
            set(review_indices[rows]) for rows in (split.train, split.validation, split.test)
        ]
        assert sum(map(len, subsets)) == len(set.union(*subsets)) == 50


def test_confusion_accumulator_interval_is_unchanged_by_repeated_predictions():
    rng = np.random.default_rng(0)
    y_true = rng.random(200) < 0.3
    p_positive = 0.3 * y_true + 0.7 * rng.random(200)
    counted_once, counted_ten_times = ConfusionAccumulator(200), ConfusionAccumulator(200)
    for accumulator in (counted_once, *[counted_ten_times] * 10):
        accumulator.add_predictions(np.arange(200), y_true, p_positive)
    mcc = counted_once.estimate_mcc()
    assert mcc.value == pytest.approx(matthews_corrcoef(y_true, p_positive >= 0.5))
    assert mcc.high - mcc.low == pytest.approx(0.25, abs=0.04)  # 4 standard errors
    assert vars(counted_ten_times.estimate_mcc()) == pytest.approx(vars(mcc))
    assert counted_once.estimate_mcc_gain_over(counted_once) == IntervalEstimate(
        value=0, low=0, high=0
    )
