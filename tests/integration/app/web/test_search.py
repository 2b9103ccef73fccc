import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from softabsa.app.analysis.search import _load_searcher, _rank_reviews
from softabsa.app.analysis.search_index import get_index_directory
from softabsa.exceptions import SoftabsaError
from softabsa.search.index import build_semantic_index, build_text_index
from softabsa.search.ranking import MIN_SEARCH_SCORE, Searcher, WordMatcher
from softabsa.utils.hashing import hash_texts
from tests.support.explorer import MY_APP, download_csv_rows

TEXT_LISTS = st.lists(
    st.text("ab c.'😡", min_size=1, max_size=30), min_size=1, max_size=8, unique=True
)


def encode_randomly(texts):
    """Return a random unit vector for each text, seeded by its hash."""
    rows = np.array([np.random.default_rng(key).normal(size=128) for key in hash_texts(texts)])
    rows = rows.reshape(len(texts), 128).astype(np.float32)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def index_by_hash(texts):
    return pd.Series(texts, hash_texts(texts))


def compute_scores(index, query, problems=()):
    """Return each text's search score by hash. `problems` has one list of examples per problem."""
    ranking = Searcher(
        index, build_semantic_index(index, problems, encode_randomly), encode_randomly
    ).rank_texts(query)
    return dict(zip(index.keys, ranking.scores, strict=True))


@given(TEXT_LISTS, TEXT_LISTS, st.sampled_from([[], [["ab"]], [["a", "b"], ["c"]]]))
def test_text_index_update_matches_rebuild_and_drops_unused_words(old_texts, new_texts, problems):
    encoded_texts = []
    previous_index = build_text_index(index_by_hash(old_texts), encode_randomly, None)
    updated = build_text_index(
        index_by_hash([*new_texts, "kept"]),
        lambda texts: encoded_texts.extend(texts) or encode_randomly(texts),
        previous_index,
    )
    rebuilt = build_text_index(index_by_hash(["kept", *new_texts]), encode_randomly, None)
    assert sorted(updated.vocabulary) == sorted(rebuilt.vocabulary)
    scores = compute_scores(updated, "ab", problems)
    assert scores == pytest.approx(compute_scores(rebuilt, "ab", problems), abs=1e-5)
    assert (
        len(encoded_texts) == updated.n_clauses[~np.isin(updated.keys, previous_index.keys)].sum()
    )


@pytest.mark.parametrize("problems", [[["ab", "b"], ["c"]], [["ab", "other"], ["c"]]])
def test_semantic_index_reassigns_clauses_only_if_problems_changed(problems):
    texts = index_by_hash([f"text {n}" for n in range(3000)])
    old_text_index = build_text_index(texts[:-1], encode_randomly, None)
    previous_index = build_semantic_index(old_text_index, [["ab", "b"], ["c"]], encode_randomly)
    index = build_text_index(texts[1:], encode_randomly, old_text_index)
    updated = build_semantic_index(
        index, problems, encode_randomly, previous_index.select_clauses(np.arange(2999) > 0)
    )
    rebuilt = build_semantic_index(index, problems, encode_randomly)
    # `origin`, the centre of the embeddings, is reused only if the problems are unchanged.
    assert np.array_equal(updated.origin, previous_index.origin) == ("b" in problems[0])
    [query] = encode_randomly(["c"])
    assert updated.compute_problem_overlaps(query) == pytest.approx(
        rebuilt.compute_problem_overlaps(query), abs=1e-3
    )


def test_searcher_matches_misspelt_and_inflected_words():
    texts = ["Pasword was rejected", "they reject my passwords", "my passport was rejected", "good"]
    scores = compute_scores(
        build_text_index(index_by_hash(texts), encode_randomly, None), "password rejected"
    )
    assert [score >= MIN_SEARCH_SCORE for score in scores.values()] == [True, True, False, False]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("can't logn", "can't login"),
        ("pasword", "password"),
        ("dark mode", "dark mode"),
        ("opay 5.0.1", "opay 5.0.1"),
    ],
)
def test_correct_spelling_fixes_typos_but_keeps_valid_words_and_names(query, expected):
    texts = [f"login password loan code pay {n}" for n in range(30)] + ["opay pasword loan"]
    assert (
        WordMatcher(build_text_index(index_by_hash(texts), encode_randomly, None)).correct_spelling(
            query
        )
        == expected
    )


@pytest.fixture
def search(writable_workspace, softabsa):
    """Return a function that runs `softabsa search` and returns the rows of its JSON output."""
    return lambda *arguments: json.loads(softabsa("search", *arguments, "--format", "json"))


def test_search_command_and_explorer_return_same_semantic_matches(search, client):
    command_rows = search("unable to access my account", "--app", MY_APP)
    explorer_rows = download_csv_rows(client, f"?q=unable+to+access+my+account&app={MY_APP}")
    assert [row["review_id"] for row in command_rows] == [row["review_id"] for row in explorer_rows]
    assert 5 <= len(command_rows) <= 40
    assert sum("access" not in row["text"] and row["stars"] <= 2 for row in command_rows[:5]) >= 3


def test_search_prints_count_and_trend_and_ignores_unrelated_query(
    writable_workspace, softabsa, search
):
    assert "not covered" in softabsa("search", "cannot log in").partition("review_id")[0]
    assert "Found 0 of" in softabsa("search", "volcanic rock formations")
    assert [row["is_match"] for row in search("volcanic rock", "--limit", 3)] == [False] * 3


@pytest.mark.parametrize(
    ("arguments", "cause"), [([" "], "1 to 300"), (["a", "--app", "x"], "No app")]
)
def test_search_rejects_invalid_arguments(search, arguments, cause):
    with pytest.raises(SoftabsaError, match=cause):
        search(*arguments)


def test_search_rebuilds_corrupt_index(search, writable_workspace):
    expected_rows = search("high charges")
    (get_index_directory(writable_workspace) / "vectors.npy").write_bytes(b"")
    _rank_reviews.cache_clear()
    _load_searcher.cache_clear()
    assert search("high charges") == expected_rows != []


def test_search_needs_no_lock_and_no_slow_imports(twelve_app_workspace, monkeypatch):
    monkeypatch.setenv("SOFTABSA_HOME", str(twelve_app_workspace.root))
    script = (
        "import sys; from flows.cli import cli; cli(['search', 'otp'], standalone_mode=False)\n"
        "assert not {'prefect', 'sklearn', 'torch', 'transformers'} & set(sys.modules)"
    )
    with twelve_app_workspace.acquire_lock("a nightly run"):
        assert b"Found" in subprocess.check_output([sys.executable, "-c", script])
