"""Extraction of complaints from reviews, and tables of the problems that each review reports.

The encoder predicts the catalogue's problems. A `ProblemMatcher` finds the others, by example.
A statement is a clause or a part of one (see `softabsa.named.passages`). A subject word is a lemma
that is not a stop word, a sentiment word or a name for the whole product, such as "app". A specific
word is a subject word that is also not generic complaint vocabulary, such as "fix" or "issue".
In every table, the column `review` is an index into the list of reviews.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit

from softabsa.model.fitted import Model
from softabsa.named.mentions import TOP_ASPECT_THRESHOLD
from softabsa.named.passages import EncodedReviews
from softabsa.named.readout import ANY_OPINION_COLUMN, ANY_PROBLEM_ID
from softabsa.predictions import COMPLAINT_POLARITIES, CONFIDENT_CLAUSE_LOGIT, Predictions
from softabsa.problems.matching import ProblemMatcher
from softabsa.problems.problem import Problem
from softabsa.text.clauses import normalise_text
from softabsa.text.words import extract_specific_words, extract_subject_words
from softabsa.utils.arrays import EncodeFunction, compute_logits

PROBLEM_THRESHOLD = 0.35
TOP_PROBLEM_THRESHOLD = 0.2  # lower, for a passage's most probable problem
# The mean probability that the examples of a discovered problem name some specific problem.
MIN_PROBLEM_SPECIFICITY = 0.8
# A review that reports a catalogue problem with this probability reports no discovered one.
CONFIDENT_PROBLEM_PROBABILITY = 0.5


def find_problem_reports(
    matcher: ProblemMatcher,
    model: Model,
    reviews: Sequence[str],
    predictions: Predictions | None = None,
) -> pd.DataFrame:
    """Return the table of `match_complaints` for the `reviews` predicted negative or mixed.

    Pass `predictions` to reuse the output of `model.read(reviews)`.
    """
    review_predictions = (predictions or model.read(reviews)).verdicts
    rows = np.flatnonzero(review_predictions["polarity"].isin(COMPLAINT_POLARITIES))
    complaints = extract_complaints(model, [reviews[row] for row in rows.tolist()])
    reports = match_complaints(matcher, complaints, model.encoder.encode)
    return reports.assign(review=rows[reports["review"]])


def extract_complaints(model: Model, reviews: Sequence[str]) -> pd.DataFrame:
    """Return the statements that may report a problem, from negative or mixed `reviews`.

    The columns are `review`, `quote`, `text`, and the `problem_id` and `membership` of a problem
    that the encoder predicts from the statement. A statement has a row per such problem. Otherwise
    it has one with nulls, if it has a subject word and is not confidently positive or is the least
    positive of its review.
    """
    encoded, _ = model.encode_reviews(reviews)
    statements = encoded.statements.drop(columns="offset")
    vectors = model.encoder.encode(statements["text"].tolist())
    weights = model.aspect_classifier.polarity_weights[:, ANY_OPINION_COLUMN]
    has_subject = statements["text"].map(extract_subject_words).astype(bool)
    logits = pd.Series(compute_logits(vectors, weights)).where(has_subject)
    min_logits = logits.groupby(statements["review"]).transform("min")
    statements["is_complaint"] = (logits < CONFIDENT_CLAUSE_LOGIT) | (logits == min_logits)
    statements = statements.join(_predict_catalogue_problems(encoded))
    is_included = statements.pop("is_complaint") | statements["problem_id"].notna()
    return statements[is_included].reset_index(drop=True)


def _predict_catalogue_problems(encoded: EncodedReviews) -> pd.DataFrame:
    """Return each report's `problem_id` and `membership`, indexed by its statement's row."""
    layout = encoded.encoder.layout
    problem_ids = np.array(layout.problem_ids, object)
    probabilities = expit(encoded.encoder.compute_problem_logits(encoded.passages))
    probabilities[:, problem_ids == ANY_PROBLEM_ID] = 0
    top_probabilities = probabilities.max(axis=1, keepdims=True, initial=TOP_PROBLEM_THRESHOLD)
    rows, columns = (probabilities >= np.minimum(top_probabilities, PROBLEM_THRESHOLD)).nonzero()
    return pd.DataFrame(
        {
            "problem_id": pd.array(problem_ids[columns], dtype="str"),
            "membership": probabilities[rows, columns].astype(float),
        },
        index=encoded.find_evidence_rows(rows, layout.problems.start + columns),
    )


def is_new_specific_problem(problem: Problem, model: Model, matcher: ProblemMatcher) -> bool:
    """Return whether the examples of `problem` are specific, and not in `matcher`'s catalogue.

    For an encoder without problem outputs, the fallback aspect marks an unspecific example.
    """
    encoder, fallback_index = model.encoder, model.taxonomy.fallback_index
    passages = encoder.encode_passages([*map(normalise_text, problem.examples)])
    if encoder.layout.problem_ids:
        probabilities = expit(encoder.compute_problem_logits(passages)).mean(axis=0)
        by_id = dict(zip(encoder.layout.problem_ids, probabilities.tolist(), strict=True))
        return bool(by_id[ANY_PROBLEM_ID] >= MIN_PROBLEM_SPECIFICITY) and all(
            by_id.get(known.id, 0) < TOP_PROBLEM_THRESHOLD for known in matcher.problems
        )
    if fallback_index is None:
        return True
    weights = model.aspect_classifier.mention_weights[:, fallback_index]
    return bool(expit(-compute_logits(passages.vectors, weights)).mean() >= MIN_PROBLEM_SPECIFICITY)


def select_unexplained_complaints(complaints: pd.DataFrame, matcher: ProblemMatcher) -> pd.Series:
    """Return a mask of the `complaints` whose review has no confident problem of `matcher`."""
    is_explained = (complaints["membership"] >= CONFIDENT_PROBLEM_PROBABILITY) & complaints[
        "problem_id"
    ].isin([problem.id for problem in matcher.problems])
    return ~is_explained.groupby(complaints["review"]).transform("any")


def add_time_ranks(complaints: pd.DataFrame, reviews: pd.DataFrame) -> pd.DataFrame:
    """Add each review's `app_id` and `time_rank`, the rank of its `reviewed_at`, to `complaints`.

    Problem discovery uses them to detect groups of clauses that are concentrated in time.
    """
    reviews = reviews.reset_index(drop=True)
    time_ranks = pd.DataFrame(
        {"app_id": reviews["app_id"], "time_rank": reviews["reviewed_at"].rank(method="first")}
    )
    return complaints.join(time_ranks, on="review")


def match_complaints(
    matcher: ProblemMatcher, complaints: pd.DataFrame, encode: EncodeFunction
) -> pd.DataFrame:
    """Return one row per `review` and `problem_id`, with its best `evidence` and `membership`.

    `complaints` is the output of `extract_complaints`. Merged problems are reported under their
    target's id. Hidden ones, and predicted ones that `matcher` lacks, are omitted.
    """
    problems = matcher.problems
    statements = complaints[["review", "quote", "text"]].assign(
        is_unexplained=select_unexplained_complaints(complaints, matcher)
    )
    if not any(problem.origin != "found" for problem in matcher.example_based_problems):
        statements = statements[statements["is_unexplained"]]  # only saves time
    text_indices, distinct_texts = pd.factorize(statements["text"])
    texts = distinct_texts.tolist()
    # The join key `clause` indexes `texts`, and the column `problem` indexes `problems`.
    matches = statements.assign(clause=text_indices).merge(
        matcher.match_clauses(texts, encode(texts))
    )
    matches["problem_id"] = np.array([problem.id for problem in problems], object)[
        matches["problem"]
    ]
    is_discovered = np.array([problem.origin == "found" for problem in problems], bool)
    matches = matches[matches["is_unexplained"] | ~is_discovered[matches["problem"]]]
    reports = pd.concat([complaints, matches], ignore_index=True)
    visible_ids = {problem.id: problem.visible_id for problem in problems}
    reports = reports.assign(
        problem_id=reports["problem_id"].map(visible_ids), evidence=reports["quote"]
    ).dropna(subset="problem_id")
    # In a review that says "it crashes", a match of "it does not work" is not a second problem.
    is_predicted = reports.index < len(complaints)
    is_specific = reports["text"].map(extract_specific_words).astype(bool) | is_predicted
    reports = reports[is_specific | ~is_specific.groupby(reports["review"]).transform("any")]
    ranked_reports = reports.sort_values(["review", "membership"], ascending=[True, False])
    best_reports = ranked_reports.drop_duplicates(["review", "problem_id"], ignore_index=True)
    return best_reports[["review", "problem_id", "membership", "evidence"]]


def add_problem_details(reports: pd.DataFrame, problems: Sequence[Problem]) -> pd.DataFrame:
    """Add the columns `problem_name`, `aspect_id`, `origin` and `is_request` to `reports`."""
    details = pd.DataFrame(
        [
            (problem.name, problem.aspect_id, problem.origin, problem.is_request)
            for problem in problems
        ],
        index=pd.Index([problem.id for problem in problems], dtype=str),
        columns=["problem_name", "aspect_id", "origin", "is_request"],
    )
    return reports.astype({"problem_id": str}).join(details, on="problem_id")


def assign_aspects(problems: Sequence[Problem], model: Model) -> list[Problem]:
    """Return `problems`, each with the id of an aspect of `model`.

    A problem whose `aspect_id` is not in the model gets the most probable aspect of its examples.
    """
    aspect_ids, aspect_indices = model.taxonomy.aspect_ids, model.taxonomy.aspect_indices
    return [
        replace(
            problem,
            aspect_id=aspect_ids[aspect_indices[problem.aspect_id]]
            if problem.aspect_id in aspect_indices
            else _predict_aspect_id(problem.examples, model),
        )
        for problem in problems
    ]


def _predict_aspect_id(examples: Sequence[str], model: Model) -> str:
    texts = [normalise_text(example) for example in examples]
    detector, fallback_index = model.aspect_classifier.detector, model.taxonomy.fallback_index
    has_term = detector.term_matcher.count_terms(texts) > 0
    probabilities = detector.compute_probabilities(model.encoder.encode(texts), has_term)
    mean_probabilities = probabilities[:, :ANY_OPINION_COLUMN].mean(axis=0)
    if fallback_index is not None:
        # The fallback (catch-all) aspect is chosen if no other aspect exceeds this probability.
        mean_probabilities[fallback_index] = TOP_ASPECT_THRESHOLD
    return model.taxonomy.aspect_ids[int(mean_probabilities.argmax())]
