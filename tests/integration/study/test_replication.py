"""Replicates the Soft-Aspect paper's method on real reviews, with NLTK's corpora."""

from itertools import islice

import nltk
import numpy as np
import pytest

from softabsa.app.modelling.study_file import read_labelled_texts
from softabsa.polarity.metrics import battery
from softabsa.study.corpus import Corpus, StudyReview, load_tokeniser
from softabsa.study.imbalance import PAPER_LOSSES, SPLIT_SEEDS, HeadEvaluator


@pytest.fixture
def tokenise(real_data_directory, monkeypatch):
    monkeypatch.setattr(nltk.data, "path", [str(real_data_directory / "nltk")])
    return load_tokeniser()


def test_tokeniser_returns_lemmas_without_stop_words(tokenise):
    assert tokenise("The FEES aren't good:2 charges/day 😡") == ["fee", "good", "charge", "day"]


def test_paper_losses_recover_from_cross_entropy_collapse(real_data_directory, tokenise):
    """Cross-entropy ranks well but predicts mostly one class; the paper's other losses do not.

    The paper's corpus has 292 reviews.
    """
    texts = read_labelled_texts(
        real_data_directory / "reviews" / "africa.csv", "com.boa.boaMobileBanking"
    ).texts
    reviews = (StudyReview(text, tokenise(text)) for text in texts)
    evaluator = HeadEvaluator(
        Corpus(islice((review for review in reviews if review.is_usable), 292))
    )
    results = [
        [
            battery(evaluator.corpus.is_positive[split.test], p_positive)
            for p_positive in evaluator.predict_with_pooling_heads(split, PAPER_LOSSES).values()
        ]
        for split in map(evaluator.create_split, SPLIT_SEEDS)
    ]
    cross_entropy_mcc, *other_mccs = np.mean(
        [[result.mcc for result in seed_results] for seed_results in results], axis=0
    )
    assert np.mean([seed_results[0].roc_auc for seed_results in results]) > 0.85
    assert cross_entropy_mcc < 0.15
    assert min(other_mccs) > 0.45
