import numpy as np
import pandas as pd
import pytest

from softabsa.exceptions import SoftabsaError
from softabsa.named.readout import ANY_OPINION_COLUMN
from softabsa.named.training_set import build_labelled_training_set
from softabsa.taxonomy.schema import Taxonomy
from softabsa.taxonomy.terms import TermMatcher
from softabsa.text.clauses import TEST_SPLIT, assign_splits

CAFE_TOML = """
examples_file = "examples.txt"
[[aspects]]
id = "price"
name = "Price"
formerly = ["cost"]
[[aspects]]
id = "coffee"
name = "Café"
terms = ["espresso"]
[[aspects]]
id = "general"
name = "General"
fallback = true
"""


def load_taxonomy(directory, toml=CAFE_TOML, examples="", encoding="utf-8"):
    (directory / "examples.txt").write_text(examples, encoding=encoding)
    (directory / "cafe.toml").write_text(toml, encoding=encoding)
    return Taxonomy.load(directory / "cafe.toml")


def test_built_in_taxonomy_has_examples_for_every_aspect():
    taxonomy = Taxonomy.load()
    critical_ids = [aspect.id for aspect in taxonomy.aspects if aspect.critical]
    assert critical_ids == ["unauthorised_debits", "missing_money", "abusive_collection"]
    assert len(taxonomy.aspects) == 21
    assert not build_labelled_training_set(taxonomy).has_too_few_labels().any()
    labelled_ids = {
        id_ for example in taxonomy.load_labelled_examples() for id_, _ in example.opinions
    }
    assert labelled_ids == set(taxonomy.aspect_ids)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_taxonomy_load_detects_windows_encodings(tmp_path, encoding):
    taxonomy = load_taxonomy(tmp_path, examples="price- | the café is dear\r\n", encoding=encoding)
    assert taxonomy.aspects[1].name == "Café"
    assert taxonomy.load_labelled_examples()[0].text == "the café is dear"


@pytest.mark.parametrize(
    ("toml", "examples", "message"),
    [
        (CAFE_TOML.replace('id = "coffee"', 'id = "cost"'), "", "'cost' is used twice"),
        (CAFE_TOML.replace("terms", "words"), "", "unknown key `aspects.2.words`"),
        (CAFE_TOML.replace('terms = ["espresso"]', "fallback = true"), "", "only one aspect"),
        (CAFE_TOML, "price+ | fine\nprice | dear", "line 2"),
    ],
)
def test_taxonomy_load_reports_invalid_files(tmp_path, toml, examples, message):
    with pytest.raises(SoftabsaError, match=message):
        load_taxonomy(tmp_path, toml, examples).load_labelled_examples()


def test_build_labelled_training_set_maps_renamed_removed_and_added_aspects(tmp_path):
    examples = "cost- | too dear\nparking- | nowhere to stop\ngeneral+ | fine espresso\n| hello"
    training_set = build_labelled_training_set(load_taxonomy(tmp_path, examples=examples))
    # The columns are price, coffee, general (the fallback) and "any opinion".
    assert training_set.mention_targets[:4].tolist() == [
        [1, 0, 0, 1],
        [0, 0, 1, 1],
        [0, 1, 0, 1],
        [0, 0, 0, 0],
    ]
    assert [
        training_set.polarity_targets[0, 0],
        training_set.polarity_targets[1, 2],
        training_set.polarity_targets[2, 1],
    ] == [0, 0, 1]
    assert np.isnan(training_set.polarity_targets[3, ANY_OPINION_COLUMN])  # no opinion


def test_build_labelled_training_set_excludes_test_split(tmp_path):
    texts = pd.Series([f"cup {index} was dear" for index in range(50)])
    labels = pd.DataFrame({"text": texts, "aspect_id": "price", "polarity": "negative"})
    is_in_training_set = texts.isin(
        build_labelled_training_set(load_taxonomy(tmp_path), labels).texts
    )
    assert not is_in_training_set.all()
    assert (is_in_training_set == (assign_splits(texts) != TEST_SPLIT)).all()


@pytest.mark.parametrize(
    ("text", "aspects"),
    [
        ("my tranfer and recipt", ["transfers", "records"]),
        ("they keep logging out", ["login"]),
        ("the e-levy on ecg", ["fees", "bills"]),
        ("it refuses my ghana card", ["onboarding"]),
        ("nothing will change", []),
    ],
)
def test_extract_terms_matches_inflections_and_typos(text, aspects):
    taxonomy = Taxonomy.load()
    assert [
        taxonomy.aspect_ids[span.group_index]
        for span in TermMatcher.from_taxonomy(taxonomy).extract_terms(text)
    ] == aspects


def test_has_too_few_labels_counts_only_labelled_examples(tmp_path):
    sentences = [f"cup number {index}" for index in range(40)]
    toml = CAFE_TOML.replace('terms = ["espresso"]', f'terms = ["cup"]\nexamples = {sentences}')
    examples = "\n".join(f"price- | {sentence} is dear" for sentence in sentences)
    # The flags are for price, coffee, general and "any opinion".
    assert build_labelled_training_set(
        load_taxonomy(tmp_path, toml, examples)
    ).has_too_few_labels().tolist() == [0, 1, 1, 0]
    assert build_labelled_training_set(load_taxonomy(tmp_path, toml)).has_too_few_labels().all()
