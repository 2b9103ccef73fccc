"""Discovery and naming of new problems among the clauses that match no existing problem.

The pool is the set of distinct clauses that are clustered. A vague complaint is a built-in sentence
that names no problem, such as "bad app". A specific word is a lemma that is not a stop word, a
sentiment word or generic complaint vocabulary: "login", but not "terrible", "app" or "fix".
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from softabsa.model.fitted import Model
from softabsa.predictions import COMPLAINT_POLARITIES
from softabsa.problems.clustering import (
    ClausePool,
    estimate_group_stabilities,
    find_candidate_groups,
)
from softabsa.problems.matching import (
    ClauseSimilarity,
    ProblemMatcher,
    build_catalogue_problems,
    build_matcher,
)
from softabsa.problems.problem import Problem, is_mostly_feature_requests
from softabsa.problems.reports import (
    add_problem_details,
    assign_aspects,
    extract_complaints,
    is_new_specific_problem,
    match_complaints,
    select_unexplained_complaints,
)
from softabsa.taxonomy.schema import Taxonomy
from softabsa.text.clauses import normalise_text
from softabsa.text.words import (
    extract_specific_words,
    has_specific_subject,
    is_english_word,
    tokenise_words,
)
from softabsa.utils.arrays import EncodeFunction, Floats, Ints
from softabsa.utils.hashing import compute_fingerprint, hash_texts

MAX_POOL_CLAUSES = 4500
# Each batch scores this many clauses more than the pool lacks, because some will be excluded.
N_EXTRA_SCORED_CLAUSES = 500
MAX_DISCOVERED_PROBLEMS = 150
MAX_PROBLEM_EXAMPLES = 30
N_BASELINE_VAGUE_COMPLAINTS = 30  # included in the mean on which embeddings are centred
# Scores are near 1 among a problem's examples, and near 0 far from them.
CONFIDENT_MATCH_SCORE = 0.6  # a clause with this score for a catalogue problem is not pooled
MIN_MEMBER_SCORE = 0.4  # minimum score for a clause to count in a discovered problem's stability
# Bootstrap Jaccard index needed to create a problem, and to keep a previously discovered one.
MIN_NEW_PROBLEM_STABILITY, MIN_PREVIOUS_PROBLEM_STABILITY = 0.5, 0.25


# The costs are subtracted from the score of a phrase that is a candidate name for a problem.
TARGET_NAME_WORDS, MAX_PROBLEM_NAME_WORDS = 6, 12
NAME_LENGTH_COST = 0.04  # per word of difference from `TARGET_NAME_WORDS`
UNSHARED_WORD_COST = 0.12  # per specific word that occurs in no other clause
MISSPELLING_COST = 0.15  # per word that is not in the English dictionary
TYPICALITY_RANK_COST = 0.25  # for the least typical clause, and proportional to rank for the others

# Split only where a new statement begins, so that a phrase never loses its negation.
_PHRASE_BREAK = re.compile(
    r"[,;:.!?()…]+(?:\s|$)|[,.]{2,}|\s-+\s|\s(?:because|so that|and (?=it\b|i\b))"
)
_FILLER_PREFIX = re.compile(
    r"""^(?:\W | (?:
        but|however|although|and|also|so|plus|again|now|hi|hello|please|pls|plz|kindly|abeg|guys
      | (?:the|my)\s(?:only\s|main\s|biggest\s)?(?:problem|issue|thing)\sis(?:\sthat)?
    )\b)+""",
    re.IGNORECASE | re.VERBOSE,
)
_FILLER_SUFFIX = re.compile(
    r"""(?:[^\w'"’”]|\b(?:please|pls|plz|thanks|thank you|why|fix it))+$""", re.I
)


def discover_problems(
    clauses: pd.DataFrame,
    matcher: ProblemMatcher,
    encode: EncodeFunction,
    retained_ids: Collection[str] = (),
    seed: int = 0,
) -> list[Problem]:
    """Return the discovered problems: the stable ones of `matcher`, and new ones from `clauses`.

    A previously discovered problem keeps its id, name and examples while they form a stable group
    or its id is in `retained_ids`. Only clauses outside those groups can form a new problem.
    `clauses` needs the columns `quote` and `text`, and may have `app_id` and `time_rank`, the rank
    of the review's time. If there are too many rows for the pool, the first ones are used.
    """
    previous_by_column = {
        column: problem
        for column, problem in enumerate(matcher.problems)
        if problem.origin == "found"  # the stored value for a discovered problem
    }
    example_quotes = {
        normalise_text(quote): quote
        for problem in previous_by_column.values()
        for quote in problem.examples
    }
    pool = _build_clause_pool(clauses, example_quotes, matcher, encode)
    if pool is None:
        return []
    groups = [
        _find_members(pool, problem, column) for column, problem in previous_by_column.items()
    ]
    # The examples are never extended, since each addition would let the next fit match more.
    problems = [
        problem
        if is_name_in_quotes(problem.name, problem.examples)
        else replace(problem, name=choose_problem_name(problem.examples))
        for problem in previous_by_column.values()
    ]
    assigned_rows = {row for members in groups for row in members}
    for members in find_candidate_groups(pool):
        if assigned_rows.isdisjoint(members):
            groups.append(members)
            problems.append(_create_problem(pool, members))
    stabilities = estimate_group_stabilities(pool.similarities, groups, seed)
    problems = [
        replace(problem, stability=float(stability))
        for problem, stability in zip(problems, stabilities, strict=True)
    ]
    n_previous = len(previous_by_column)
    return _select_stable_problems(problems[:n_previous], problems[n_previous:], retained_ids)


def _build_clause_pool(
    clauses: pd.DataFrame,
    example_quotes: dict[str, str],
    matcher: ProblemMatcher,
    encode: EncodeFunction,
) -> ClausePool | None:
    """Pool the discovered problems' examples and the unmatched `clauses`, in alphabetical order.

    `example_quotes` maps normalised text to original text. Returns None for fewer than two texts.
    """
    clauses = clauses.reindex(columns=["text", "quote", "app_id", "time_rank"])
    distinct_clauses = clauses.drop_duplicates("text").set_index("text")
    texts = [
        *example_quotes,
        *(
            text
            for text in distinct_clauses.index
            if text not in example_quotes and has_specific_subject(text)
        ),
    ]
    vectors = encode(texts)
    pool_rows, scores = _select_pool_rows(texts, vectors, len(example_quotes), matcher)
    rows = sorted(pool_rows, key=texts.__getitem__)
    if len(rows) < 2:
        return None
    texts = [texts[row] for row in rows]
    pool_clauses = distinct_clauses.reindex(texts)
    by_app = pool_clauses.groupby("app_id")
    vague_texts = [*map(normalise_text, matcher.vague_complaints)]
    # If all the texts had one subject, centring on their mean alone would subtract that subject.
    baseline_vectors = np.concatenate([vectors, encode(vague_texts[:N_BASELINE_VAGUE_COMPLAINTS])])
    similarity = ClauseSimilarity(texts, vectors[rows], baseline_vectors)
    return ClausePool(
        texts,
        quotes=[
            example_quotes.get(text, quote)
            for text, quote in zip(texts, pool_clauses["quote"], strict=True)
        ],
        n_reports=clauses["text"].value_counts().reindex(texts, fill_value=1).to_numpy(),
        # The quantile of the time within the app, offset so that apps never overlap.
        time_positions=(2 * by_app.ngroup() + by_app["time_rank"].rank(pct=True)).to_numpy(float),
        similarities=similarity.compute_pairwise_similarities(),
        vague_similarities=similarity.compute_similarities(vague_texts, encode(vague_texts)).T,
        problem_scores=scores[rows],
    )


def _select_pool_rows(
    texts: list[str], vectors: Floats, n_examples: int, matcher: ProblemMatcher
) -> tuple[Ints, Floats]:
    """Return the rows of the first `n_examples` texts and of unmatched texts, up to the pool size.

    Also returns the problem scores of a prefix of `texts` that includes every selected row.
    """
    is_predefined = np.array([problem.origin != "found" for problem in matcher.problems], bool)
    max_rows = MAX_POOL_CLAUSES + n_examples // 2
    rows, scores = np.zeros(0, int), matcher.compute_scores([], vectors[:0])
    while len(rows) < max_rows and len(scores) < len(texts):
        batch = slice(len(scores), len(scores) + max_rows - len(rows) + N_EXTRA_SCORED_CLAUSES)
        scores = np.concatenate([scores, matcher.compute_scores(texts[batch], vectors[batch])])
        is_eligible = scores[:, is_predefined].max(axis=1, initial=0) < CONFIDENT_MATCH_SCORE
        is_eligible[:n_examples] = True
        rows = np.flatnonzero(is_eligible)[:max_rows]
    return rows, scores


def _find_members(pool: ClausePool, problem: Problem, score_column: int) -> Ints:
    """Return the rows of `pool` that are examples of `problem` or score highly for it."""
    example_texts = {normalise_text(quote) for quote in problem.examples}
    is_example = np.array([text in example_texts for text in pool.texts])
    return np.flatnonzero(is_example | (pool.problem_scores[:, score_column] >= MIN_MEMBER_SCORE))


def _create_problem(pool: ClausePool, members: Ints) -> Problem:
    quotes = pool.rank_quotes_by_typicality(members)
    # Sample evenly from the most typical 80% of a large group, to cover it but omit its outliers.
    stride = max(1, 0.8 * len(quotes) / MAX_PROBLEM_EXAMPLES)
    n_examples = min(len(quotes), MAX_PROBLEM_EXAMPLES)
    examples = [quotes[int(index * stride)] for index in range(n_examples)]
    problem_id = f"found-{compute_fingerprint(sorted(examples))[:8]}"
    return Problem(
        problem_id,
        choose_problem_name(examples),
        "found",
        tuple(examples),
        is_mostly_feature_requests(examples),
    )


def _select_stable_problems(
    old_problems: list[Problem], new_problems: list[Problem], retained_ids: Collection[str]
) -> list[Problem]:
    """Return the retained problems and up to `MAX_DISCOVERED_PROBLEMS` stable ones, sorted by id.

    Problems in `retained_ids` are always kept. Over the limit, the other `old_problems` are dropped
    first, by ascending stability times example count.
    """
    retained_problems = [problem for problem in old_problems if problem.id in retained_ids]
    stable_old_problems = [
        problem
        for problem in old_problems
        if problem.id not in retained_ids
        and (problem.stability or 0) >= MIN_PREVIOUS_PROBLEM_STABILITY
    ]
    stable_new_problems = [
        problem for problem in new_problems if (problem.stability or 0) >= MIN_NEW_PROBLEM_STABILITY
    ]
    for problems in (stable_new_problems, stable_old_problems):
        problems.sort(key=lambda problem: -(problem.stability or 0) * len(problem.examples))
    stable_problems = [*stable_new_problems, *stable_old_problems][:MAX_DISCOVERED_PROBLEMS]
    return sorted([*retained_problems, *stable_problems], key=lambda problem: problem.id)


def choose_problem_name(quotes: Sequence[str]) -> str:
    """Return the phrase of `quotes` that best names their problem.

    `quotes` are the problem's original clauses, with the most typical first.
    """
    # Per specific word, the number of other quotes that also contain it, as a fraction of all.
    word_frequencies = {
        word: (count - 1) / len(quotes) for word, count in _count_specific_words(quotes).items()
    }
    scores = {
        phrase: _score_phrase(normalise_text(phrase), word_frequencies)
        - TYPICALITY_RANK_COST * rank / len(quotes)
        for rank, quote in reversed(list(enumerate(quotes)))
        for phrase in _extract_candidate_names(quote)
    }
    name = max(sorted(scores), key=scores.__getitem__)
    return name.capitalize() if name.isupper() or name.istitle() else name[0].upper() + name[1:]


def is_name_in_quotes(name: str, quotes: Sequence[str]) -> bool:
    """Return whether `name` is a non-empty substring of one of `quotes`, ignoring case."""
    return bool(name) and any(name.casefold() in quote.casefold() for quote in quotes)


def _count_specific_words(quotes: Sequence[str]) -> Counter[str]:
    """Return the number of `quotes` that contain each specific word."""
    return Counter(
        word
        for quote in quotes
        for word in sorted(set(extract_specific_words(normalise_text(quote))))
    )


def _extract_candidate_names(quote: str) -> list[str]:
    phrases = (
        _FILLER_SUFFIX.sub("", _FILLER_PREFIX.sub("", part))
        for part in [quote, *_PHRASE_BREAK.split(quote)]
    )
    return [
        " ".join(phrase.split(" ")[:MAX_PROBLEM_NAME_WORDS]) for phrase in phrases if phrase
    ] or [quote]


def _score_phrase(phrase: str, word_frequencies: dict[str, float]) -> float:
    tokens, specific_words = tokenise_words(phrase), set(extract_specific_words(phrase))
    is_complete = 3 <= len(tokens) < MAX_PROBLEM_NAME_WORDS  # a longer phrase was truncated
    return (
        sum(word_frequencies.get(word) or -UNSHARED_WORD_COST for word in sorted(specific_words))
        - NAME_LENGTH_COST * abs(len(tokens) - TARGET_NAME_WORDS)
        - MISSPELLING_COST * sum(not is_english_word(token.split("'")[0]) for token in tokens)
        + 0.5 * is_complete
    )


MAX_STABILITY_CLAUSES = 2500  # sample size for the stability of catalogue and tracked problems


def fit_problems(
    model: Model,
    taxonomy: Taxonomy,
    complaints: pd.DataFrame,
    *,
    tracked_problems: Sequence[Problem] = (),
    previous_problems: Sequence[Problem] = (),
    retained_ids: Collection[str] = (),
    seed: int = 0,
) -> ProblemMatcher:
    """Discover problems in `complaints`, and return a matcher for all problems.

    `complaints` is the output of `extract_complaints`. If there are too
    many, the first rows are used. `taxonomy` may be newer than `model.taxonomy`.
    `previous_problems` are the discovered problems of the last fit, and those in `retained_ids` are
    kept even if they are no longer stable. The matcher's problems have their aspects and
    stabilities (mean Jaccard index under resampling) set.
    """
    predefined_problems = [*build_catalogue_problems(taxonomy), *tracked_problems]
    encoder = model.encoder
    base_matcher = build_matcher(predefined_problems, taxonomy, encoder)

    def extend_matcher(extra_problems: Sequence[Problem]) -> ProblemMatcher:
        if not extra_problems:
            return base_matcher
        return build_matcher([*predefined_problems, *extra_problems], taxonomy, encoder)

    statements = complaints.drop_duplicates(["review", "text"])
    candidates = discover_problems(
        statements[select_unexplained_complaints(complaints, base_matcher)[statements.index]],
        extend_matcher([problem for problem in previous_problems if problem.examples]),
        encoder.encode,
        retained_ids,
        seed,
    )
    discovered_problems = [
        problem
        for problem in candidates
        if problem.id in retained_ids or is_new_specific_problem(problem, model, base_matcher)
    ]
    sample = statements["text"].drop_duplicates().head(MAX_STABILITY_CLAUSES).tolist()
    stabilities = base_matcher.estimate_stabilities(sample, encoder.encode(sample), seed)
    problems_with_stability = [
        replace(problem, stability=stabilities.get(problem.id)) for problem in predefined_problems
    ]
    return extend_matcher(discovered_problems).replace_problem_metadata(
        assign_aspects([*problems_with_stability, *discovered_problems], model)
    )


def discover_and_match_problems(
    model: Model, reviews: Sequence[str], previous_problems: Sequence[Problem], seed: int
) -> tuple[list[Problem], pd.DataFrame]:
    """Fit problems to `reviews`, and return the problems and a table of their reports.

    The discovered problems among `previous_problems` keep their ids while they remain stable. The
    table's column `review` is an index into `reviews`.
    """
    model = model.with_cache()
    is_complaint = model.read(reviews).verdicts["polarity"].isin(COMPLAINT_POLARITIES).to_numpy()
    shuffled_rows = np.argsort(hash_texts(reviews), kind="stable")
    rows = shuffled_rows[is_complaint[shuffled_rows]]
    complaints = extract_complaints(model, [reviews[row] for row in rows])
    # "found" is the stored origin of a discovered problem.
    discovered_problems = [problem for problem in previous_problems if problem.origin == "found"]
    matcher = fit_problems(
        model, model.taxonomy, complaints, previous_problems=discovered_problems, seed=seed
    )
    reports = match_complaints(matcher, complaints, model.encoder.encode)
    reports = reports.assign(review=rows[reports["review"]])
    reports = reports.sort_values("review", kind="stable", ignore_index=True)
    return matcher.problems, add_problem_details(reports, matcher.problems)
