"""Fitting of a run's problem matcher from catalogue, tracked and discovered problems.

A complaint here is a review whose polarity is negative or mixed. In table names and as an `origin`,
"found" means discovered.
"""

from collections.abc import Mapping, Sequence

import pandas as pd

from softabsa.app.problems.edits import read_problem_edits
from softabsa.app.storage.model_registry import StoredModel
from softabsa.app.storage.runs import Run
from softabsa.app.storage.warehouse import (
    Connection,
    append_rows,
    connect_warehouse,
    fetch_scalar,
    open_transaction,
)
from softabsa.model.fitted import Model
from softabsa.predictions import COMPLAINT_POLARITIES
from softabsa.problems.discovery import fit_problems
from softabsa.problems.matching import ProblemMatcher
from softabsa.problems.problem import Problem, apply_problem_edits, build_tracked_problems
from softabsa.problems.reports import add_time_ranks, extract_complaints
from softabsa.taxonomy.schema import Taxonomy

MAX_PROBLEM_SAMPLE_REVIEWS = 12_000
RECENT_COMPLAINT_DAYS = 28

# One row per sampled complaint. Sampling is round-robin: in each round, every app contributes its
# newest recent complaint and a pseudo-random older one. Small apps and new problems are therefore
# represented beside large apps and old problems.
PROBLEM_SAMPLE_SQL = f"""
    with complaints as (
        select review_id, app_id, reviewed_at, reviewed_at > max(reviewed_at) over (
            partition by app_id
        ) - interval {RECENT_COMPLAINT_DAYS} days as is_recent
        from staging.reviews join staging.review_predictions using (review_id)
        where polarity in {COMPLAINT_POLARITIES}
    )
    select review_id, app_id, reviewed_at, row_number() over (
        partition by app_id, is_recent
        order by if(is_recent, reviewed_at, null) desc, md5(review_id)
    ) as round_number
    from complaints order by round_number, review_id limit {MAX_PROBLEM_SAMPLE_REVIEWS}
"""

_DISCOVERED_PROBLEM_TABLES = ("history.found_problems", "history.found_examples")

# The examples of one run that still occur in their review, which may have been edited or
# deleted since. Whitespace is ignored, because a clause's whitespace differs from its review's.
_VALID_EXAMPLES_SQL = r"""
    select problem_id, review_id, clause
    from history.found_examples join staging.reviews using (review_id)
    where run_id = ?
        and contains(regexp_replace(text, '[\s\pZ]', '', 'g'), replace(clause, ' ', ''))
    order by problem_id, position
"""


def fit_problem_matcher(run: Run, stored_model: StoredModel, taxonomy: Taxonomy) -> ProblemMatcher:
    """Discover and store problems, and return a matcher for all problems, with edits applied."""
    with connect_warehouse(run.workspace) as db:
        sample = db.execute(PROBLEM_SAMPLE_SQL).df()
        complaints = read_complaint_clauses(db, sample)
        previous_problems, previous_review_ids = read_discovered_problems(db)
        edits = read_problem_edits(db)
        tracked_reviews = db.execute(
            "select review_id, text from staging.reviews where review_id in (select unnest(?))",
            [[review_id for edit in edits for review_id in edit.review_ids]],
        ).fetchall()
    matcher = fit_problems(
        stored_model.model,
        taxonomy,
        add_time_ranks(complaints, sample),
        tracked_problems=build_tracked_problems(
            edits, dict(tracked_reviews), stored_model.model.encoder.encode
        ),
        previous_problems=previous_problems,
        retained_ids={
            problem_id
            for edit in edits
            for problem_id in (edit.problem_id, edit.into)
            if problem_id
        },
        seed=run.settings.seed,
    )
    # The `review` column is a row index into `sample`.
    clauses = complaints.join(sample["review_id"], on="review")
    example_review_ids = dict(zip(clauses["quote"], clauses["review_id"], strict=True))
    discovered_problems = [problem for problem in matcher.problems if problem.origin == "found"]
    with connect_warehouse(run.workspace) as db, open_transaction(db):
        store_discovered_problems(
            db, run, discovered_problems, example_review_ids | previous_review_ids
        )
    return matcher.replace_problem_metadata(apply_problem_edits(matcher.problems, edits))


def build_complaint_clause_rows(model: Model, reviews: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `staging.complaint_clauses` for the complaints among `reviews`.

    `reviews` has the columns `review_id`, `text` and `polarity`. In the result, `position` is the
    index of a clause within its review.
    """
    complaints = reviews[reviews["polarity"].isin(COMPLAINT_POLARITIES)].reset_index(drop=True)
    clauses = extract_complaints(model, complaints["text"].tolist())
    rows = clauses.assign(position=clauses.groupby("review").cumcount())
    rows = rows.join(complaints["review_id"], on="review").drop(columns="review")
    return rows.rename(columns={"quote": "clause"})


def read_complaint_clauses(db: Connection, reviews: pd.DataFrame) -> pd.DataFrame:
    """Return the staged clauses of `reviews["review_id"]`, in the format of `extract_complaints`.

    `review` is a row index into `reviews`.
    """
    db.register("requested_reviews", reviews[["review_id"]].reset_index(names="review"))
    return db.execute(
        "select review, clause as quote, text, problem_id, membership"
        " from staging.complaint_clauses join requested_reviews using (review_id)"
        " order by review, position"
    ).df()


def read_discovered_problems(db: Connection) -> tuple[list[Problem], dict[str, str]]:
    """Return the last release's discovered problems, and the review id of each example's text."""
    run_id = _get_last_released_run_id(db)
    examples = db.execute(_VALID_EXAMPLES_SQL, [run_id]).df()
    clauses = examples.groupby("problem_id")["clause"].agg(tuple)
    rows = db.execute(
        "select problem_id, problem_name, is_request, aspect_id from history.found_problems"
        " where run_id = ? order by problem_id",
        [run_id],
    ).fetchall()
    problems = [
        Problem(problem_id, name, "found", clauses.get(problem_id, ()), is_request, aspect_id)
        for problem_id, name, is_request, aspect_id in rows
    ]
    return problems, dict(zip(examples["clause"], examples["review_id"], strict=True))


def store_discovered_problems(
    db: Connection, run: Run, problems: Sequence[Problem], example_review_ids: Mapping[str, str]
) -> None:
    """Store `problems` for `run`. `example_review_ids` maps each example to its review's id.

    The last release's problems are retained, for the next run to start from if this one fails.
    The problems of all other runs are deleted.
    """
    released_run_id = _get_last_released_run_id(db)
    for table in _DISCOVERED_PROBLEM_TABLES:
        db.execute(f"delete from {table} where run_id is distinct from ?", [released_run_id])
    problem_rows = pd.DataFrame(
        [(problem.id, problem.name, problem.aspect_id, problem.is_request) for problem in problems],
        columns=["problem_id", "problem_name", "aspect_id", "is_request"],
    )
    example_rows = pd.DataFrame(
        [
            (problem.id, position, example_review_ids[clause], clause)
            for problem in problems
            for position, clause in enumerate(problem.examples)
        ],
        columns=["problem_id", "position", "review_id", "clause"],
    )
    for table, rows in zip(_DISCOVERED_PROBLEM_TABLES, (problem_rows, example_rows), strict=True):
        append_rows(db, table, rows.assign(run_id=run.run_id))


def _get_last_released_run_id(db: Connection) -> str | None:
    """Return the id of the latest released run that has discovered problems."""
    return fetch_scalar(
        db,
        "select run_id from history.found_problems join runs using (run_id)"
        " where is_released order by position desc limit 1",
    )
