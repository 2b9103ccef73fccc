"""Tests of how labels and taxonomy changes affect predictions without fine-tuning.

A correction overrides the prediction for a misclassified labelled text and for similar texts.
"""

from dataclasses import replace

import pandas as pd
import pytest

from softabsa.app.storage.embedding_cache import get_workspace_cache
from softabsa.app.workspace import Workspace
from softabsa.model.fitted import read_model, write_model
from softabsa.model.heads import build_distinct_clauses
from softabsa.model.training import build_preview_model
from softabsa.named.fine_tuned_encoder import (
    BUNDLED_ENCODER_DIRECTORY,
    MIN_LABELS_FOR_FINE_TUNING,
    EncoderTrainingInfo,
    load_bundled_encoder,
)
from softabsa.named.new_aspects import BackgroundCorpus
from softabsa.taxonomy.schema import Taxonomy
from tests.support.workspaces import load_small_review_sample

BATTERY_COMPLAINT = "the app drains my battery in two hours"
PARAPHRASE = "this app is draining my battery very fast"
UNRELATED_COMPLAINT = "the transfer took two hours"
ADVERTS_ASPECT = """
[[aspects]]
id = "adverts"
name = "Adverts"
examples = [
    "too many ads on the home page",
    "stop showing me commercials when I want to pay",
    "an advert covers the screen each time",
    "why must I watch advertising in a bank app",
    "I like that there are no banners or popups",
]
"""


@pytest.fixture(scope="module")
def build_predictor(tmp_path_factory):
    """Return a factory of functions that predict one set of mentions per text.

    A mention is an aspect id followed by "+" if it is positive and otherwise "-", as in "fees-".
    The factory's `n_labelled` is the number of user labels that the encoder counts as trained on.
    """
    directory = tmp_path_factory.mktemp("learning")
    cache = get_workspace_cache(Workspace(directory))
    encoder = load_bundled_encoder().with_cache(cache)
    background = BackgroundCorpus.from_clauses(
        build_distinct_clauses(load_small_review_sample()), encoder.encode
    )

    def build_predict_function(taxonomy_changes="", labels=(), n_labelled=0):
        (directory / "taxonomy.toml").write_text(f'extends = "built-in"\n{taxonomy_changes}')
        label_table = pd.DataFrame(labels, columns=["text", "aspect_id", "polarity"])
        taxonomy = Taxonomy.load(directory / "taxonomy.toml")
        training_info = replace(EncoderTrainingInfo.from_bundled_encoder(), n_labelled=n_labelled)
        model = build_preview_model(taxonomy, encoder, training_info, background, label_table)
        write_model(model, directory / "model")
        model = read_model(directory / "model", BUNDLED_ENCODER_DIRECTORY.parent).with_cache(cache)

        def predict_mentions(*texts, ignore_user_labels=False):
            mentions = model.read(texts, ignore_user_labels=ignore_user_labels).mentions
            codes = mentions["aspect_id"] + mentions["polarity"].map({"positive": "+"}).fillna("-")
            return [set(codes[mentions["review"] == index]) for index in range(len(texts))]

        return predict_mentions

    return build_predict_function


def count_differences(first_sets, second_sets):
    return sum(first != second for first, second in zip(first_sets, second_sets, strict=True))


def test_correction_applies_only_to_paraphrases(build_predictor):
    predict_before = build_predictor()
    predict_after = build_predictor(labels=[(BATTERY_COMPLAINT, "security", "negative")])
    assert predict_after(BATTERY_COMPLAINT) == [{"security-"}] != predict_before(BATTERY_COMPLAINT)
    assert "security-" in predict_after(PARAPHRASE)[0]
    assert "security-" in predict_after(f"The fees are too high. But {BATTERY_COMPLAINT}")[0]
    other_texts = [
        UNRELATED_COMPLAINT,
        "the app is light on my battery, I love it",
        *load_small_review_sample()["text"],
    ]
    assert predict_after(*other_texts) == predict_before(*other_texts)


def test_correction_skips_paraphrases_after_fine_tuning_on_many_labels(build_predictor):
    predict = build_predictor(
        labels=[(BATTERY_COMPLAINT, "security", "negative")], n_labelled=MIN_LABELS_FOR_FINE_TUNING
    )
    assert predict(BATTERY_COMPLAINT, PARAPHRASE) == [{"security-"}, *build_predictor()(PARAPHRASE)]


def test_correction_is_skipped_with_ignore_user_labels(build_predictor):
    predict = build_predictor(labels=[(BATTERY_COMPLAINT, "security", "negative")])
    expected = build_predictor()(BATTERY_COMPLAINT)
    assert predict(BATTERY_COMPLAINT, ignore_user_labels=True) == expected


def test_correction_overrides_polarity_and_opinion(build_predictor):
    slogan, fee_text = "Fast, simple and secure, as the poster says", "the charges are very high"
    predict = build_predictor(labels=[(slogan, None, None), (fee_text, "fees", "positive")])
    assert predict(slogan, fee_text, "charges are very high") == [set(), {"fees+"}, {"fees+"}]


def test_correction_keeps_critical_aspect_that_the_label_omits(build_predictor):
    labelled_text = "money was deducted from my account without my permission"
    predict = build_predictor(labels=[(labelled_text, "security", "negative")])
    [mentions] = predict("they deducted money from my account without my consent")
    assert "unauthorised_debits-" in mentions


def test_correction_of_common_text_affects_limited_number_of_reviews(build_predictor):
    texts = load_small_review_sample()["text"].tolist()
    predict_before = build_predictor()
    predict_after = build_predictor(labels=[("this is a very good app", "rewards", "positive")])
    # In a small corpus, a correction applies to at most 30 reviews.
    assert count_differences(predict_before(*texts), predict_after(*texts)) <= 30


def test_new_aspect_is_learned_from_five_examples_without_changing_others(build_predictor):
    predict_before, predict_after = build_predictor(), build_predictor(ADVERTS_ASPECT)
    mention_sets = predict_after("ads everywhere, so annoying", "remove the adverts")
    assert all("adverts-" in mentions for mentions in mention_sets)
    texts = load_small_review_sample()["text"].tolist()
    assert count_differences(predict_before(*texts), predict_after(*texts)) <= 0.02 * len(texts)


def test_counter_example_removes_aspect_from_similar_text(build_predictor):
    aspect = '[[aspects]]\nid = "agents"\nname = "Agents"\nterms = ["agent"]\n'
    text = "your customer care agent was rude to me"
    assert "agents-" in build_predictor(aspect)(text)[0]
    predict = build_predictor(f'{aspect}counter_examples = ["the customer care agent was rude"]')
    assert predict(text) == [{"support-"}]


def test_term_changes_add_and_remove_mentions(build_predictor):
    texts = "zorbapay is terrible", "I hate the commission", "the fees are too high"
    predict_after = build_predictor(
        '[[aspects]]\nid = "fees"\nterms = ["zorbapay"]\nremove_terms = ["commission"]'
    )
    assert ["fees-" in mentions for mentions in build_predictor()(*texts)] == [False, True, True]
    assert ["fees-" in mentions for mentions in predict_after(*texts)] == [True, False, True]


def test_get_retraining_reason_requires_new_domain_new_base_or_many_labels():
    # `settings` is a fingerprint, and `n_labelled` the number of user-labelled training texts.
    built_in, bundled = Taxonomy.load(), EncoderTrainingInfo.from_bundled_encoder()
    cafe = Taxonomy(aspects=[{"id": id_, "name": id_} for id_ in ("coffee", "cakes", "speed")])
    requested = replace(bundled, settings="mine", n_labelled=MIN_LABELS_FOR_FINE_TUNING - 1)
    assert bundled.get_retraining_reason(requested, built_in) is None
    assert "2 of the taxonomy's 3" in bundled.get_retraining_reason(requested, cafe)
    other_base = replace(requested, base="other")
    assert "model.encoder" in bundled.get_retraining_reason(other_base, built_in)
    fine_tuned = replace(requested, n_labelled=MIN_LABELS_FOR_FINE_TUNING)
    assert "1,000 labelled" in bundled.get_retraining_reason(fine_tuned, built_in)
    almost_doubled = replace(fine_tuned, n_labelled=2 * MIN_LABELS_FOR_FINE_TUNING - 1)
    assert fine_tuned.get_retraining_reason(almost_doubled, built_in) is None
    doubled = replace(fine_tuned, n_labelled=2 * MIN_LABELS_FOR_FINE_TUNING)
    assert fine_tuned.get_retraining_reason(doubled, built_in)
