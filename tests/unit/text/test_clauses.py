import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from softabsa.encoding.encoder import SentenceEncoder
from softabsa.exceptions import SoftabsaError
from softabsa.model.heads import build_distinct_clauses
from softabsa.text.clauses import (
    MAX_CLAUSE_WORDS,
    TEST_SPLIT,
    TRAIN_SPLIT,
    assign_splits,
    build_clause_table,
    normalise_text,
    split_clauses,
)


@pytest.mark.parametrize(
    ("review", "clauses"),
    [
        ("easy to use but the levy is high", ["easy to use", "but the levy is high"]),
        (
            "I paid GHS 2.50 in fees.It never came back",
            ["I paid GHS 2.50 in fees.", "It never came back"],
        ),
        ("Why? It closes all day", ["Why? It closes all day"]),
        ("app keeps crashing", ["app keeps crashing"]),
        (" \n ", []),
    ],
)
def test_split_clauses_splits_at_sentences_and_conjunctions(review, clauses):
    assert split_clauses(review) == clauses


@given(st.lists(st.sampled_from(["but", "Ok.", "no!", "\n", "ɛyɛ", "a,but", "👍"]), max_size=200))
def test_split_clauses_preserves_characters_and_limits_length(words):
    clauses = split_clauses(" ".join(words))
    assert "".join("".join(clauses).split()) == "".join("".join(words).split())
    assert all(0 < len(clause.split()) <= MAX_CLAUSE_WORDS for clause in clauses)


LETTER_CONVERTERS_BY_STYLE = {
    "bold italic": lambda letter: chr(0x1D482 + ord(letter) - ord("a")),
    "wide": lambda letter: chr(0xFF41 + ord(letter) - ord("a")),
    "white on black": lambda letter: chr(0x1F150 + ord(letter) - ord("a")),
    "underlined": lambda letter: letter + "\u0332",
    "small capitals": lambda letter: unicodedata.lookup(f"LATIN LETTER SMALL CAPITAL {letter}"),
}


@pytest.mark.parametrize("style", LETTER_CONVERTERS_BY_STYLE)
def test_build_clause_table_normalises_styled_letters_and_quotes_verbatim(style):
    plain_text = "sending is simple but the levy hurts. nobody answers me"
    styled_text = "".join(
        LETTER_CONVERTERS_BY_STYLE[style](character) if character.isalpha() else character
        for character in plain_text
    )
    clauses = build_clause_table([styled_text])
    assert clauses["text"].tolist() == split_clauses(plain_text)
    assert " ".join(clauses["quote"]) == styled_text


def test_split_clauses_collapses_long_whitespace_in_linear_time():
    spaces = " " * 10**6  # a quadratic boundary search would take hours
    assert split_clauses(f"it is slow{spaces}today{spaces}\n and very dear") == [
        "it is slow today",
        "and very dear",
    ]


def test_normalise_text_preserves_negations_and_emoji_polarity():
    assert (
        normalise_text("I CAN’T log in, ɛnyɛ sooooo👎👎 1000 📱")
        == "i can't log in, ɛnyɛ soo :( 1000"
    )
    assert normalise_text("𝐆𝐨𝐨𝐝👍🏿") == "good :)"


def test_assign_splits_is_independent_of_case_and_other_reviews():
    reviews = [f"review number {index}" for index in range(2000)]
    assert (
        assign_splits(reviews)[:50] == assign_splits([text.upper() for text in reviews[:50]])
    ).all()
    assert np.mean(assign_splits(reviews) == TEST_SPLIT) == pytest.approx(0.2, abs=0.03)


def test_build_distinct_clauses_assigns_clause_in_both_splits_to_train():
    texts = [f"the levy is too high. this is visit {index}" for index in range(40)]
    reviews = pd.DataFrame({"text": texts, "stars": 1})
    clauses = build_distinct_clauses(reviews)
    assert TEST_SPLIT in assign_splits(texts)
    assert clauses.query("text == 'the levy is too high.'")["split"].tolist() == [TRAIN_SPLIT]
    pd.testing.assert_frame_equal(clauses, build_distinct_clauses(reviews[::-1]))


def test_sentence_encoder_returns_unit_vectors_in_input_order():
    texts = ["the fees are high", "ok", "charges cost too much", "ok", "word " * 500]
    vectors = SentenceEncoder().fit_transform(texts)
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    assert (vectors[1] == vectors[3]).all()
    # The paraphrase has a higher cosine similarity than the unrelated text.
    assert vectors[0] @ vectors[2] > vectors[0] @ vectors[1] + 0.3
    assert SentenceEncoder().transform([]).shape == (0, 384)


def test_sentence_encoder_error_names_unknown_model(tmp_path):
    with pytest.raises(SoftabsaError, match="Cannot download the model 'nobody/nothing'"):
        SentenceEncoder("nobody/nothing").transform(["text"])
