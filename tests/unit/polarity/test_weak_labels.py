import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from softabsa.polarity.head import FOCAL_GAMMAS, PolarityHead, train_heads
from softabsa.polarity.label_model import LabelModel
from softabsa.polarity.weak_labels import compute_weak_labels
from softabsa.predictions import SHARED_HEAD_ID
from softabsa.taxonomy.schema import Taxonomy
from softabsa.text.clauses import TEST_SPLIT, VALIDATION_SPLIT, assign_splits
from softabsa.utils.arrays import compute_logits


def test_label_model_recovers_accuracies_without_true_labels():
    rng = np.random.default_rng(0)
    true_labels = rng.choice([-1, 1], 5000, p=[0.3, 0.7])
    accuracies = {"a": 0.95, "b": 0.8, "c": 0.7, "d": 0.55}
    votes = pd.DataFrame(
        {
            name: true_labels
            * np.where(rng.random(5000) < accuracy, 1, -1)
            * (rng.random(5000) < 0.8)
            for name, accuracy in accuracies.items()
        }
    )
    model = LabelModel().fit(votes)
    summary = model.summary(votes)
    assert summary["estimated_accuracy"].tolist() == pytest.approx([*accuracies.values()], abs=0.03)
    assert summary["coverage"].tolist() == pytest.approx([0.8] * 4, abs=0.02)
    # The label model is more accurate than a majority vote.
    model_accuracy = np.mean((model.predict_proba(votes)[:, 1] > 0.5) == (true_labels > 0))
    assert model_accuracy > np.mean((votes.sum(axis=1) >= 0) == (true_labels > 0)) + 0.02


def test_compute_weak_labels_records_each_functions_vote():
    clauses = pd.DataFrame({"text": ["great, no wahala :)", "e no dey open"], "stars": [3, 1]})
    weak_labels = compute_weak_labels(clauses, Taxonomy.load())
    assert weak_labels.votes.to_dict("list") == {
        "keywords": [1, -1],
        "vader": [0, -1],
        "stars": [0, -1],
        "phrases": [1, -1],
        "emoji": [1, 0],
    }
    assert weak_labels.p_positive[0] > 0.5 > weak_labels.p_positive[1]


@pytest.fixture(scope="module")
def training_result():
    """Return the trained heads, their input vectors and the shared head's true P(positive)."""
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(6000, 3)).astype(np.float32)
    row_splits = assign_splits(map(str, range(6000)))
    true_probability = expit(2 * vectors[:, 0] - 2)
    labels = (rng.random(6000) < true_probability).astype(float)
    targets = pd.DataFrame({SHARED_HEAD_ID: labels, "opposite": 1 - labels})
    # "rare" retains only five positive rows, which are too few to train a head.
    targets["rare"] = targets[SHARED_HEAD_ID].where((labels == 0) | (np.cumsum(labels) < 6))
    # Outside `split`, the label is the sign of feature 1. Inside it, only rows with feature 1 > 1
    # are labelled, so the head predicts one class for all of them.
    for name, split in (("collapsing", VALIDATION_SPLIT), ("poor on test", TEST_SPLIT)):
        restricted_labels = np.where(vectors[:, 1] > 1, labels, np.nan)
        targets[name] = np.where(row_splits == split, restricted_labels, vectors[:, 1] > 0)
    return (
        train_heads(vectors, targets, row_splits, {SHARED_HEAD_ID: np.zeros(4)}, PolarityHead()),
        vectors,
        true_probability,
    )


def test_train_heads_calibrates_focal_heads(training_result):
    heads, vectors, true_probability = training_result
    assert heads[SHARED_HEAD_ID].gamma in FOCAL_GAMMAS
    # The threshold is on the mean absolute error of P(positive).
    assert (
        np.abs(
            expit(compute_logits(vectors, heads[SHARED_HEAD_ID].weights)) - true_probability
        ).mean()
        < 0.025
    )
    assert (
        np.abs(
            expit(compute_logits(vectors, heads["opposite"].weights)) - (1 - true_probability)
        ).mean()
        < 0.025
    )


@pytest.mark.parametrize(("name", "note"), [("rare", "too few"), ("collapsing", "collapsed")])
def test_train_heads_falls_back_to_shared_head_with_note(training_result, name, note):
    heads, _, _ = training_result
    assert heads[name].note.startswith(note)
    assert heads[name].weights is heads[SHARED_HEAD_ID].weights


def test_train_heads_ignores_test_split_in_model_selection(training_result):
    heads, _, _ = training_result
    assert heads["poor on test"].kind == "own"  # trained, not a fallback
