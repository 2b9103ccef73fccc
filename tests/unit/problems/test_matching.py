from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from softabsa.problems.discovery import choose_problem_name, is_name_in_quotes
from softabsa.problems.matching import ProblemMatcher
from softabsa.problems.problem import (
    ProblemEdit,
    apply_problem_edits,
    build_tracked_problems,
    is_feature_request,
)
from tests.support.toy_problems import (
    CATALOGUE,
    VAGUE_COMPLAINTS,
    encode_words,
    generate_texts,
    make_problem,
)


def match_texts(problems, texts):
    """Return a (text index, problem id) pair for each match."""
    matches = ProblemMatcher(problems, VAGUE_COMPLAINTS, encode_words).match_clauses(
        texts, encode_words(texts)
    )
    assert matches["membership"].between(0, 1, inclusive="right").all()
    return [
        (clause, problems[index].id) for clause, index in matches[["clause", "problem"]].to_numpy()
    ]


def test_match_clauses_skips_vague_and_unrelated_clauses():
    texts = [
        *generate_texts("fee", 1),
        "worst rubbish ever",
        *generate_texts("battery", 1),
        *generate_texts("login", 1),
    ]
    assert match_texts(CATALOGUE, texts) == [(0, "fee"), (3, "login")]
    assert match_texts(CATALOGUE[:1], texts) == [(3, "login")]
    assert match_texts([], texts) == match_texts(CATALOGUE, []) == []


def test_match_clauses_assigns_clause_to_tracked_and_catalogue_problems():
    tracked = replace(make_problem("login", "tracked", count=4), id="mine")
    texts = [tracked.examples[0], *generate_texts("fee", 1)]
    assert match_texts([*CATALOGUE, tracked], texts) == [(0, "login"), (0, "mine"), (1, "fee")]


def test_estimate_stabilities_is_lower_for_duplicate_problems():
    # Stability is the mean Jaccard index of a problem's matches when its examples are resampled.
    duplicate = replace(
        CATALOGUE[0], id="duplicate", examples=tuple(generate_texts("login", 8, seed=5))
    )
    texts = generate_texts("login", 40) + generate_texts("fee", 40)
    matcher = ProblemMatcher([*CATALOGUE, duplicate], VAGUE_COMPLAINTS, encode_words)
    stabilities = matcher.estimate_stabilities(texts, encode_words(texts), seed=0)
    assert stabilities.keys() == {"login", "duplicate", "fee"}
    assert max(stabilities["login"], stabilities["duplicate"]) < 0.8 < 0.95 < stabilities["fee"]


def test_build_tracked_problems_selects_relevant_clause_of_each_review():
    reviews = {"1": "The fee is expensive. My battery drain is awful.", "2": "battery drain again"}
    edits = [
        ProblemEdit("track", "mine", "Ticket 4711", sentences=["replaced by the next"]),
        ProblemEdit("track", "mine", "Ticket 4711", review_ids=["1", "2", "deleted"]),
    ]
    [tracked] = build_tracked_problems(edits, reviews, encode_words)
    assert tracked.examples == ("My battery drain is awful.", "battery drain again")
    assert build_tracked_problems(edits, {}, encode_words)[0].examples == ("Ticket 4711",)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("please add statements", True),
        ("it would be nice to have a dark theme", True),
        ("there should be an option to hide my balance", True),
        ("please fix the login", False),
        ("i can't add money to my wallet", False),
        ("i need my money back", False),
    ],
)
def test_is_feature_request_distinguishes_requests_from_defects(text, expected):
    assert is_feature_request(text) is expected


def test_choose_problem_name_keeps_complete_phrase_with_negation():
    quotes = [
        "but the widget does not refresh, please fix it",
        "Hello, I am Kofi and my widget will not refresh since the Easter holidays",
        "widget refresh is dead",
    ]
    assert choose_problem_name(quotes) == "The widget does not refresh"


def test_choose_problem_name_handles_quotation_marks_and_long_symbol_runs():
    assert choose_problem_name(["it says 'none available'."] * 2) == "It says 'none available'"
    assert choose_problem_name(["the widget is dead" + " 😡" * 40 + " now"]).startswith(
        "The widget is dead"
    )


@given(st.lists(st.text(min_size=1).map(lambda text: " ".join(["a", *text.split()])), min_size=1))
def test_choose_problem_name_returns_substring_of_a_quote(quotes):
    assert is_name_in_quotes(choose_problem_name(quotes), quotes)


PROBLEM_IDS = st.sampled_from([*(problem.id for problem in CATALOGUE), "unknown_id"])


@given(
    st.lists(
        st.builds(
            ProblemEdit,
            st.sampled_from(["merge", "hide", "restore"]),
            PROBLEM_IDS,
            into=PROBLEM_IDS,
        )
    )
)
def test_apply_problem_edits_resolves_to_visible_problem_or_none(edits):
    problems = apply_problem_edits(CATALOGUE, edits)
    visible_ids = {problem.id for problem in problems if problem.visible_id == problem.id}
    assert [problem.id for problem in problems] == [problem.id for problem in CATALOGUE]
    assert {problem.visible_id for problem in problems} <= visible_ids | {None}
