from math import e

import numpy as np
import pytest

from softabsa.exceptions import NotEnoughReviewsError
from softabsa.study import imbalance
from softabsa.study.corpus import Corpus, StudyReview
from softabsa.study.imbalance import (
    FOCAL_STRATEGY,
    PAPER_LOSSES,
    UNWEIGHTED_STRATEGY,
    HeadEvaluator,
)
from softabsa.study.topics import describe_cluster


def build_corpus(texts, max_reviews=None):
    return Corpus((StudyReview(text, text.split()) for text in texts), max_reviews)


def test_is_positive_matches_whole_keywords_regardless_of_context():
    assert StudyReview("", ["not", "good"]).is_positive
    assert not StudyReview("", ["best", "goodness"]).is_positive


def test_corpus_and_heads_are_independent_of_input_order(generate_reviews):
    texts = generate_reviews(150, n_positive=50)
    forwards, backwards = build_corpus(texts, 120), build_corpus(texts[::-1], 120)
    assert len(forwards) == 120
    assert forwards.reviews == backwards.reviews
    assert (
        HeadEvaluator(forwards).evaluate_paper_losses()
        == HeadEvaluator(backwards).evaluate_paper_losses()
    )


@pytest.mark.parametrize(("outlier", "terms"), [("zz zz b", ("zz",)), ("yy xx b", ())])
def test_describe_cluster_uses_only_terms_that_outliers_share(generate_reviews, outlier, terms):
    outliers = ["q r s", "zz a c", outlier]
    corpus = build_corpus(generate_reviews(60, n_positive=0) + outliers)
    rows = np.flatnonzero([review.text in outliers for review in corpus.reviews])
    assert describe_cluster(corpus, rows).terms == terms


def test_create_split_matches_paper_test_set_for_292_reviews(generate_reviews):
    corpus = build_corpus(generate_reviews(292, n_positive=90))
    split = HeadEvaluator(corpus).create_split(seed=42)
    assert sorted([*split.train, *split.validation, *split.test]) == list(range(292))
    assert np.bincount(corpus.is_positive[split.test]).tolist() == [41, 18]  # negative, positive


def test_fit_paper_topics_finds_generated_subjects(study_results):
    assert (study_results.n_read, study_results.n_usable) == (101, 100)
    assert list(study_results.topics.silhouettes) == list(range(2, 11))
    audit = study_results.topics.audit
    assert (audit.k, audit.k_mode, audit.n_replicates) == (4, 4, 50)
    assert [cluster.size for cluster in study_results.topics.clusters] == [25] * 4


def test_memberships_exceed_threshold_only_at_calibrated_temperature(study_results):
    summary = study_results.topics.membership_summaries[4]  # K = 4
    # The softmax of a point on one of four orthogonal centroids, at temperature 1.
    assert summary.max_membership == pytest.approx(e / (e + 3), abs=0.02)
    assert summary.n_over_threshold == 0
    per_aspect = study_results.heads.per_aspect["Spectral-NMF, regularised"]
    assert [cluster.size for cluster, _ in per_aspect.aspects] == [25] * 4


def test_global_and_per_aspect_heads_use_same_test_rows(study_results):
    assert list(study_results.heads.per_aspect) == list(study_results.substrates)
    for per_aspect in study_results.heads.per_aspect.values():
        pooling, linear = per_aspect.overall.pooling, per_aspect.overall.linear
        assert {
            pooling.global_metrics.n_test,
            pooling.per_aspect_metrics.n_test,
            linear.per_aspect_metrics.n_test,
        } == {3 * 20}  # 3 seeds, with 20 test reviews each
        assert pooling.per_aspect_metrics != pooling.global_metrics
        assert pooling.mcc_gain.value == pytest.approx(
            pooling.per_aspect_metrics.mcc - pooling.global_metrics.mcc
        )
        assert linear.per_aspect_metrics.mcc > 0.9


def test_compare_with_aspect_heads_gives_no_gain_for_empty_aspects(study_results):
    result = imbalance.GlobalHeads(HeadEvaluator(study_results.sample)).compare_with_aspect_heads(
        np.zeros((4, 100), bool)
    )
    assert result.aspects == []
    assert result.overall.linear.mcc_gain is None


def test_paper_losses_match_first_seed_of_strategies(study_results):
    assert list(study_results.heads.metrics_by_loss) == list(PAPER_LOSSES)
    for name in (UNWEIGHTED_STRATEGY, FOCAL_STRATEGY):
        assert len(study_results.heads.metrics_by_strategy[name]) == 10
        assert (
            study_results.heads.metrics_by_strategy[name][0]
            == study_results.heads.metrics_by_loss[name]
        )


def test_compare_substrates_finds_spectral_substrates_stable(study_results):
    for name, result in study_results.substrates.items():
        if name.startswith("Spectral"):
            assert result.stability > 0.9  # mean adjusted Rand index
            assert result.coherence.npmi > 0


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ([], "found 0 among 0"),
        (["too short"] * 60 + ["just long enough"] * 5, "found 5 among 65"),
        (["all the same"] * 60, "share fewer than 20 words"),
        ([f"a{row} b{row} c{row % 5}" for row in range(60)], "share fewer than 20 words"),
    ],
)
def test_run_study_rejects_too_few_reviews_or_words(run_small_study, texts, message):
    with pytest.raises(NotEnoughReviewsError, match=message):
        run_small_study(texts)
