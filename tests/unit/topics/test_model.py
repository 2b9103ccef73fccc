from copy import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline

from softabsa.exceptions import NotEnoughReviewsError, SoftabsaError
from softabsa.topics.fitted import FittedTopics, TopicEvent
from softabsa.topics.model import TopicModel, infer_topic_events, match_topics
from softabsa.topics.substrates import Lda, SpectralEmbedding, SpectralTfidf, Transformer

SUBJECTS = ["login", "transfer", "fee", "support", "crash"]


def get_ids_by_name(model):
    return {topic.name: topic.id for topic in model.topics_}


def test_fit_finds_named_stable_topics(model):
    assert set(get_ids_by_name(model)) == {subject.capitalize() for subject in SUBJECTS}
    assert model.audit_.k == 5
    assert {event.event for event in model.events_} == {"birth"}
    for topic in model.topics_:
        assert topic.top_terms[0] == topic.name.lower()
        assert [example.split()[0] for example in topic.examples] == [topic.name.lower()] * 5
        assert topic.stability > 0.9  # mean Jaccard index with the bootstrap clusters


@pytest.mark.parametrize(
    "substrate",
    [
        SpectralEmbedding(),
        SpectralTfidf(),
        Lda(),
        Transformer(make_pipeline(TfidfVectorizer(), TruncatedSVD(6))),
        Transformer(PCA(4), reads="vectors"),
    ],
)
def test_load_scores_unseen_clauses_with_any_substrate(
    substrate, fit_model, clauses, generate_clauses, encode_texts, tmp_path
):
    fitted_model = fit_model(clauses, substrate=substrate, n_replicates=3, k_range=(5, 5))
    fitted_model.save(tmp_path)
    loaded_model = FittedTopics.load(tmp_path)
    unseen_clauses = generate_clauses(SUBJECTS, 10, seed=1)
    arguments = unseen_clauses["text"], encode_texts(unseen_clauses["text"])
    assert adjusted_rand_score(unseen_clauses["subject"], loaded_model.predict(*arguments)) > 0.7
    assert np.array_equal(
        loaded_model.memberships(*arguments), fitted_model.memberships(*arguments)
    )
    assert (loaded_model.topics_, loaded_model.audit_) == (
        fitted_model.topics_,
        fitted_model.audit_,
    )
    assert {file.suffix for file in tmp_path.iterdir()} == {".json", ".safetensors"}


def test_memberships_are_zero_without_specific_subject(model, encode_texts):
    texts = ["crash", "very nice app", ":)", "", "ይህ ሙከራ ነው"]
    memberships = model.memberships(texts, encode_texts(texts))
    assert model.topics_[memberships[0].argmax()].name == "Crash"
    assert memberships[0].max() > model.threshold
    assert not memberships[1:].any()
    assert model.memberships([], np.empty((0, 256))).shape == (0, 5)


def test_coverage_is_zero_at_temperature_1(fit_model, model, clauses, encode_texts):
    arguments = clauses["text"], encode_texts(clauses["text"])
    assert model.coverage(*arguments) == 1
    assert fit_model(clauses, temperature=1, n_replicates=5).coverage(*arguments) == 0


def test_fit_ignores_row_order_and_duplicates(fit_model, model, clauses):
    refit = fit_model(pd.concat([clauses, clauses[:50]]).sample(frac=1, random_state=0))
    assert (refit.topics_, refit.audit_) == (model.topics_, model.audit_)
    assert np.array_equal(refit.placement_.weights, model.placement_.weights)


def test_refit_keeps_ids_and_names_with_new_clauses_and_encoder(
    fit_model, model, clauses, generate_clauses, encode_texts, tmp_path
):
    model.save(tmp_path)
    rotation = np.random.default_rng(0).normal(size=(256, 90))
    new_clauses = pd.concat([clauses[20:], generate_clauses(SUBJECTS, 10, seed=2)])
    refit = fit_model(
        new_clauses, FittedTopics.load(tmp_path), lambda texts: encode_texts(texts) @ rotation
    )
    assert get_ids_by_name(refit) == get_ids_by_name(model)
    assert refit.events_ == []


def test_refit_keeps_id_but_not_name_whose_word_was_erased(fit_model, model, clauses):
    previous = copy(model)
    previous.topics_ = [replace(topic, name=f"{topic.name}, zorblat") for topic in model.topics_]
    assert get_ids_by_name(fit_model(clauses, previous)) == get_ids_by_name(model)


def test_refit_assigns_new_id_to_topic_that_returns_after_retirement(fit_model, model, clauses):
    without_fees = fit_model(clauses[clauses["subject"] != "fee"], model, k_range=(4, 4))
    assert without_fees.events_ == [TopicEvent(get_ids_by_name(model)["Fee"], "retirement")]
    with_fees = fit_model(clauses, without_fees, k_range=(5, 5))
    assert with_fees.events_ == [TopicEvent(get_ids_by_name(with_fees)["Fee"], "birth")]
    assert get_ids_by_name(with_fees)["Fee"] != get_ids_by_name(model)["Fee"]


def test_infer_topic_events_sets_related_id_for_splits_and_merges():
    # Shared clause counts, with one row per old topic and one column per new topic.
    contingency = np.array([[60, 40, 0], [0, 0, 70], [0, 5, 25]])
    assert match_topics(contingency) == {0: 0, 2: 1}
    assert infer_topic_events(contingency, ["a", "b", "c"], ["a", "d", "b"]) == [
        TopicEvent("d", "split", "a"),
        TopicEvent("c", "merge", "b"),
    ]


@pytest.mark.parametrize(
    "texts", [[], ["good app"] * 500, [f"login {subject}" for subject in SUBJECTS] * 99]
)
def test_fit_rejects_too_few_distinct_clauses(texts):
    with pytest.raises(NotEnoughReviewsError, match="name a subject"):
        TopicModel().fit(texts, np.ones((len(texts), 4)))


@pytest.mark.parametrize("substrate", [SpectralEmbedding(), Transformer(PCA(2), reads="vectors")])
@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning:sklearn")
def test_fit_finds_one_topic_in_identical_vectors(substrate):
    texts = [f"transfer failed {index}" for index in range(60)]
    model = TopicModel(substrate, n_replicates=3, n_jobs=1).fit(texts, np.ones((60, 4)))
    assert [topic.name for topic in model.topics_] == ["Transfer failed"]


def test_topic_model_rejects_invalid_input(model, clauses):
    with pytest.raises(SoftabsaError, match="same encoder"):
        model.memberships(["login"], np.ones((1, 3)))
    with pytest.raises(NotFittedError):
        clone(model).memberships(["login"], np.ones((1, 256)))
    with pytest.raises(ValueError, match="NaN"):
        clone(model).fit(clauses["text"], np.full((len(clauses), 4), np.nan))
