"""Tests of the bundled encoder's predictions from whole reviews, on model-written texts."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from softabsa.model.training import build_preview_model
from softabsa.named.fine_tuned_encoder import EncoderTrainingInfo, load_bundled_encoder
from softabsa.named.new_aspects import BackgroundCorpus
from softabsa.problems.matching import build_catalogue_problems, build_matcher
from softabsa.problems.reports import find_problem_reports
from softabsa.taxonomy.schema import Taxonomy

STATEMENTS_BY_PROBLEM = {
    "fees_too_high": "your charges are too much",
    "biometrics_fail": "the fingerprint has stopped working",
    "support_unresponsive": "nobody replies to my emails",
}


@pytest.fixture(scope="module")
def model():
    encoder, info = load_bundled_encoder().with_cache(), EncoderTrainingInfo.from_bundled_encoder()
    background = BackgroundCorpus([], [], encoder.encode)
    return build_preview_model(Taxonomy.load(), encoder, info, background)


def find_evidence(model, text, taxonomy=None):
    """Return the evidence of each problem that `text` reports, by problem id."""
    taxonomy = taxonomy or model.taxonomy
    matcher = build_matcher(build_catalogue_problems(taxonomy), taxonomy, model.encoder)
    reports = find_problem_reports(matcher, model, [text])
    return dict(zip(reports["problem_id"], reports["evidence"], strict=True))


@pytest.mark.parametrize("separator", [" ", "\n"])
def test_find_problem_reports_quotes_each_statement_without_punctuation(model, separator):
    text = separator.join(STATEMENTS_BY_PROBLEM.values())
    assert find_evidence(model, text) == STATEMENTS_BY_PROBLEM
    assert set(model.read([text]).mentions["evidence"]) == set(STATEMENTS_BY_PROBLEM.values())


def test_find_problem_reports_reads_a_long_review_to_its_end(model):
    text = "I have banked with you since I left school in the north. " * 30
    statement = STATEMENTS_BY_PROBLEM["biometrics_fail"]
    assert find_evidence(model, text + statement)["biometrics_fail"] == statement
    assert "login" in set(model.read([text + statement]).mentions["aspect_id"])


def test_find_problem_reports_omits_predictions_without_the_catalogue(model):
    taxonomy = model.taxonomy.model_copy(update={"catalogue": False})
    assert find_evidence(model, "your charges are too much", taxonomy) == {}


def test_read_finds_no_complaint_in_negatively_worded_praise(model):
    texts = [
        "I don't have to queue at the branch again and my money never gets lost",
        "you will not regret taking their loan, no stress and no collateral",
    ]
    assert model.read(texts).verdicts["polarity"].tolist() == ["positive", "positive"]


def test_read_uses_the_overall_polarity_for_a_complaint_about_an_unknown_subject(model):
    texts = ["The flashlight stays on after I close the app, very bad"]
    assert model.read(texts).mentions["polarity"].tolist() == ["negative"]


WORDS = [*" ".join(STATEMENTS_BY_PROBLEM.values()).split(), "😡", "🦄", "Why?", "ﬁx", "but", "\n"]


@settings(max_examples=30, deadline=None)
@given(st.lists(st.lists(st.sampled_from(WORDS), max_size=120).map(" ".join), max_size=3))
def test_encode_reviews_splits_clauses_into_statements_without_losing_words(model, texts):
    encoded, _ = model.encode_reviews(texts)
    statements, clauses = encoded.statements, encoded.clause_groups.clauses
    assert statements.groupby("review")["quote"].agg(" ".join).to_dict() == (
        clauses.groupby("review")["quote"].agg(" ".join).to_dict()
    )
    for review, evidence in model.read(texts).mentions[["review", "evidence"]].to_numpy():
        assert evidence in " ".join(texts[review].split())
