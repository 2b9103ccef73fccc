"""Incremental matching of all stored complaints to the problems of the current run.

A review is "counted" once its clauses have been matched, whether or not it reports a problem. A
problem's `visible_id` is its own id, that of its merge target, or None if it is hidden.
"""

from collections.abc import Sequence

import pandas as pd

from softabsa.app.problems.discovery import read_complaint_clauses, read_discovered_problems
from softabsa.app.storage.model_registry import REVIEWS_PER_BATCH, StoredModel
from softabsa.app.storage.runs import Run
from softabsa.app.storage.staging import (
    STAGING_TABLES_BY_STEP,
    invalidate_step_if_stale,
    is_step_up_to_date,
    record_step_fingerprint,
)
from softabsa.app.storage.warehouse import (
    Connection,
    append_rows,
    connect_warehouse,
    open_transaction,
)
from softabsa.problems.matching import ProblemMatcher
from softabsa.problems.problem import Problem
from softabsa.problems.reports import match_complaints
from softabsa.utils.arrays import EncodeFunction

UNCOUNTED_REVIEWS_SQL = f"""
    select distinct review_id
    from staging.complaint_clauses anti join staging.counted_reviews using (review_id)
    order by review_id limit {REVIEWS_PER_BATCH}
"""


def count_problems(run: Run, stored_model: StoredModel, matcher: ProblemMatcher) -> None:
    """Stage the problems of `matcher`, and match each review that has no up-to-date matches."""
    problems = matcher.problems
    visible_problems = [problem for problem in problems if problem.visible_id == problem.id]
    # Merged problems are staged with the hidden ones.
    hidden_problems = [problem for problem in problems if problem.visible_id != problem.id]
    with connect_warehouse(run.workspace) as db, open_transaction(db):
        visible_rows = _build_problem_rows(visible_problems)
        append_rows(db, "staging.problems", visible_rows.drop(columns=["is_hidden", "merged_into"]))
        hidden_rows = _build_problem_rows(hidden_problems)
        append_rows(
            db, "staging.hidden_problems", hidden_rows.drop(columns=["stability", "definition"])
        )
        discard_outdated_counts(db, matcher, stored_model.model.encoder.encode)
    while _count_batch(run, stored_model, matcher):
        pass


def discard_outdated_counts(
    db: Connection, matcher: ProblemMatcher, encode: EncodeFunction
) -> None:
    """Delete the staged matches that `matcher` could change. Must be called in a transaction.

    If only the examples of discovered problems (origin "found") have changed, only the affected
    reviews are marked as uncounted. Any other change marks all reviews as uncounted.
    """
    examples = _list_examples(
        [problem for problem in matcher.problems if problem.origin == "found"]
    )
    previous_examples = _list_examples(read_discovered_problems(db)[0])
    # The problems whose changes invalidate all matches: all but the visible discovered ones.
    other_problems = [
        (problem.id, problem.visible_id, problem.origin, problem.examples)
        for problem in matcher.problems
        if problem.origin != "found" or problem.visible_id != problem.id
    ]
    vague_complaints = matcher.vague_complaints  # negative examples, such as "bad app"
    if is_step_up_to_date(db, "counting", other_problems, vague_complaints, previous_examples):
        if changed_examples := sorted({text for _, text in set(examples) ^ set(previous_examples)}):
            _discard_affected_counts(db, matcher, changed_examples, encode)
        record_step_fingerprint(db, "counting", other_problems, vague_complaints, examples)
    else:
        invalidate_step_if_stale(db, "counting", other_problems, vague_complaints, examples)


def _list_examples(problems: Sequence[Problem]) -> list[tuple[str, str]]:
    """Return the sorted (problem id, example) pairs of `problems`."""
    return sorted((problem.id, example) for problem in problems for example in problem.examples)


def _discard_affected_counts(
    db: Connection, matcher: ProblemMatcher, examples: list[str], encode: EncodeFunction
) -> None:
    """Delete the matches of reviews that are similar to `examples` or report a removed problem."""
    db.execute(
        "create temp table outdated_reviews as select review_id from staging.review_problems"
        " anti join staging.problems using (problem_id)"
    )
    with db.cursor() as cursor:
        clauses = cursor.sql("select review_id, text from staging.complaint_clauses")
        for batch in clauses.to_arrow_reader(REVIEWS_PER_BATCH):
            rows = batch.to_pandas()
            is_near = matcher.is_near_examples(encode(rows["text"].tolist()), examples, encode)
            append_rows(db, "outdated_reviews", rows.loc[is_near, ["review_id"]])
    for table in STAGING_TABLES_BY_STEP["counting"]:
        db.execute(f"delete from staging.{table} where review_id in (from outdated_reviews)")
    db.execute("drop table outdated_reviews")


def _count_batch(run: Run, stored_model: StoredModel, matcher: ProblemMatcher) -> bool:
    """Match the next batch of uncounted reviews, and return whether more may remain."""
    with connect_warehouse(run.workspace) as db:
        reviews = db.execute(UNCOUNTED_REVIEWS_SQL).df()
        if reviews.empty:
            return False
        complaints = read_complaint_clauses(db, reviews)
    # The `review` column is a row index into `reviews`.
    reports = match_complaints(matcher, complaints, stored_model.model.encoder.encode).join(
        reviews, on="review"
    )
    with connect_warehouse(run.workspace) as db, open_transaction(db):
        append_rows(db, "staging.review_problems", reports.drop(columns="review"))
        append_rows(db, "staging.counted_reviews", reviews)
    return len(reviews) == REVIEWS_PER_BATCH


def _build_problem_rows(problems: Sequence[Problem]) -> pd.DataFrame:
    rows = [vars(problem) | {"examples": list(problem.examples)} for problem in problems]
    table = pd.DataFrame(rows, columns=list(Problem.__dataclass_fields__))
    return table.rename(columns={"id": "problem_id", "name": "problem_name"})
