"""User edits of problems (track, rename, merge, hide, restore), which the next run applies.

An edit is pending until a release includes it. A problem's `visible_id` differs from its `id` if
it is hidden (None) or merged (the target's id).
"""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import pandas as pd

from softabsa.app.config import load_settings
from softabsa.app.escaping import escape_for_terminal
from softabsa.app.storage.decisions import load_pending_decisions, read_decisions, save_decision
from softabsa.app.storage.model_registry import load_published_model
from softabsa.app.storage.releases import open_release, read_current_release
from softabsa.app.storage.warehouse import Connection
from softabsa.app.workspace import Workspace
from softabsa.exceptions import SoftabsaError
from softabsa.predictions import COMPLAINT_POLARITIES
from softabsa.problems.matching import ProblemMatcher, build_matcher
from softabsa.problems.problem import (
    Problem,
    ProblemEdit,
    apply_problem_edits,
    build_tracked_problems,
)
from softabsa.problems.reports import assign_aspects, extract_complaints, match_complaints
from softabsa.taxonomy.schema import Taxonomy
from softabsa.utils.hashing import compute_fingerprint

PROBLEM_DECISION_KIND = "problem"
MAX_PROBLEM_NAME_LENGTH = 200
MAX_TRACKING_PREVIEW_REVIEWS = 10_000

# An example of 8 or more characters with a digit and no whitespace is treated as a review id.
_REVIEW_ID_PATTERN = re.compile(r"(?=\S*\d)\S{8,}")

# One row per published problem, with the columns in the order of the fields of `Problem`.
_PUBLISHED_PROBLEMS_SQL = """
    select problem_id, problem_name, origin, examples, is_request, aspect_id, stability,
        coalesce(is_hidden, false), merged_into
    from (from problems union all by name from hidden_problems)
    order by problem_id
"""


@dataclass(frozen=True)
class TrackingPreview:
    """The recent complaints that a problem would match if it were tracked."""

    problem: Problem
    n_searched: int
    """The number of negative or mixed reviews that were searched."""
    matches: pd.DataFrame
    """`review_id`, `app_name`, `reviewed_on`, `membership` and `evidence`, best match first."""


def read_published_problems(workspace: Workspace) -> list[Problem]:
    """Return the published problems, including hidden and merged ones."""
    if read_current_release(workspace) is None:
        return []
    with open_release(workspace.published_directory) as db:
        rows = db.execute(_PUBLISHED_PROBLEMS_SQL).fetchall()
    return [
        Problem(problem_id, name, origin, tuple(examples), *other_fields)
        for problem_id, name, origin, examples, *other_fields in rows
    ]


def read_current_problems(workspace: Workspace) -> list[Problem]:
    """Return the published problems with all pending edits applied."""
    edits = [
        ProblemEdit(**decision.content)
        for decision in load_pending_decisions(workspace, PROBLEM_DECISION_KIND)
    ]
    new_problems = [
        Problem(edit.problem_id, edit.name, origin="tracked", examples=())
        for edit in edits
        if edit.action == "track"
    ]
    return apply_problem_edits(new_problems + read_published_problems(workspace), edits)


def read_published_texts(workspace: Workspace, review_ids: list[str]) -> dict[str, str]:
    """Return the published text of each of `review_ids`, omitting unknown ids."""
    if read_current_release(workspace) is None:
        return {}
    with open_release(workspace.published_directory) as db:
        query = "select review_id, text from reviews where review_id in (select unnest(?))"
        return dict(db.execute(query, [review_ids]).fetchall())


def read_problem_report_counts(workspace: Workspace) -> dict[str, int]:
    """Return the published number of reports of each visible problem, by problem id."""
    if not read_published_problems(workspace):
        return {}
    with open_release(workspace.published_directory) as db:
        return dict(db.execute("select problem_id, n_reports from problems").fetchall())


def load_published_matcher(workspace: Workspace, *tracked_problems: Problem) -> ProblemMatcher:
    """Return a matcher for the published problems.

    Each of `tracked_problems` is added, replacing any problem with the same id.
    """
    taxonomy = Taxonomy.load(load_settings(workspace).taxonomy)
    problems = read_published_problems(workspace)
    problems_by_id = {problem.id: problem for problem in [*problems, *tracked_problems]}
    encoder = load_published_model(workspace).model.encoder
    return build_matcher(list(problems_by_id.values()), taxonomy, encoder)


def read_problem_edits(db: Connection) -> list[ProblemEdit]:
    """Return the edits that are stored in the warehouse, oldest first."""
    return [
        ProblemEdit(**decision.content) for decision in read_decisions(db, PROBLEM_DECISION_KIND)
    ]


def save_problem_edit(workspace: Workspace, edit: ProblemEdit) -> None:
    """Save `edit` as a pending decision."""
    save_decision(workspace, PROBLEM_DECISION_KIND, **asdict(edit))


def build_tracking_edit(
    workspace: Workspace,
    name: str,
    examples: Sequence[str],
    aspect_id: str | None = None,
    is_request: bool | None = None,
) -> ProblemEdit:
    """Validate the arguments and return an unsaved edit that tracks the problem `name`.

    Each of `examples` is a sentence or the id of a published review.
    """
    # Deferred, because importing `cleaning` loads simplemma's word lists, to mask personal names.
    from softabsa.app.ingestion.cleaning import clean_texts

    name = _validate_name(name)
    examples = [*dict.fromkeys(example.strip() for example in examples)]
    if not examples or not all(any(map(str.isalnum, example)) for example in examples):
        raise SoftabsaError(
            f"One or more examples are required, each a sentence or a review id; got {examples!r}."
        )
    texts_by_id = read_published_texts(workspace, examples)
    sentences = [example for example in examples if example not in texts_by_id]
    if unknown_ids := [*filter(_REVIEW_ID_PATTERN.fullmatch, sentences)]:
        raise SoftabsaError(f"No published review has the id {unknown_ids[0]!r}.")
    existing_ids = [
        problem.id
        for problem in read_current_problems(workspace)
        if problem.origin == "tracked" and _has_name(problem, name)
    ]
    return ProblemEdit(
        "track",
        existing_ids[0] if existing_ids else _generate_problem_id(workspace, name),
        name,
        sentences=clean_texts(pd.Series(sentences, dtype="str")).tolist(),
        review_ids=sorted(texts_by_id),
        aspect_id=aspect_id,
        is_request=is_request,
    )


def preview_tracking(workspace: Workspace, edit: ProblemEdit) -> TrackingPreview | None:
    """Return what the tracking `edit` would match, or None if no model is published."""
    release = read_current_release(workspace)
    if release is None or release.model_id is None:
        return None
    model = load_published_model(workspace).model
    encode = model.encoder.encode
    with open_release(workspace.published_directory) as db:
        reviews = db.execute(
            "select review_id, app_name, reviewed_at::date::varchar as reviewed_on, text"
            f" from reviews where polarity in {COMPLAINT_POLARITIES}"
            " order by reviewed_at desc, review_id limit ?",
            [MAX_TRACKING_PREVIEW_REVIEWS],
        ).df()
    tracked_problems = build_tracked_problems(
        [edit], read_published_texts(workspace, list(edit.review_ids)), encode
    )
    [problem] = assign_aspects(tracked_problems, model)
    matcher = load_published_matcher(workspace, problem)
    complaints = extract_complaints(model, reviews["text"].tolist())
    reports = match_complaints(matcher, complaints, encode)
    # The `review` column is a row index into `reviews`.
    matches = reports[reports["problem_id"] == problem.id].join(reviews, on="review")
    matches = matches.sort_values("membership", ascending=False, kind="stable")
    columns = ["review_id", "app_name", "reviewed_on", "membership", "evidence"]
    return TrackingPreview(problem, len(reviews), matches[columns])


def track_problem(workspace: Workspace, name: str, examples: Sequence[str]) -> str:
    """Track the problem `name` and return its id. If already tracked, replace its examples."""
    edit = build_tracking_edit(workspace, name, examples)
    save_problem_edit(workspace, edit)
    return edit.problem_id


def rename_problem(workspace: Workspace, id_or_name: str, new_name: str) -> Problem:
    """Rename a problem to `new_name`, and return it as it was before the edit."""
    problem = _find_problem(workspace, id_or_name)
    save_problem_edit(workspace, ProblemEdit("rename", problem.id, _validate_name(new_name)))
    return problem


def merge_problem(
    workspace: Workspace, source_id_or_name: str, target_id_or_name: str
) -> tuple[Problem, Problem]:
    """Merge the source problem into the target, and return both as they were before the edit."""
    source = _find_problem(workspace, source_id_or_name)
    target = _find_problem(workspace, target_id_or_name)
    if source.id == target.id:
        raise SoftabsaError(f"{source.id} cannot be merged into itself.")
    if target.visible_id != target.id:
        raise SoftabsaError(
            f"{target.id} is hidden or merged. First run `softabsa problems restore {target.id}`."
        )
    save_problem_edit(workspace, ProblemEdit("merge", source.id, into=target.id))
    return source, target


def hide_problem(workspace: Workspace, id_or_name: str) -> Problem:
    """Hide a problem, and return it as it was before the edit."""
    problem = _find_problem(workspace, id_or_name)
    save_problem_edit(workspace, ProblemEdit("hide", problem.id))
    return problem


def restore_problem(workspace: Workspace, id_or_name: str) -> Problem:
    """Undo the hiding or merging of a problem, and return it as it was before the edit."""
    problem = _find_problem(workspace, id_or_name)
    if problem.visible_id == problem.id:
        raise SoftabsaError(f"{problem.id} is neither hidden nor merged.")
    save_problem_edit(workspace, ProblemEdit("restore", problem.id))
    return problem


def _find_problem(workspace: Workspace, id_or_name: str) -> Problem:
    problems = read_current_problems(workspace)
    matches = [problem for problem in problems if problem.id == id_or_name] or [
        problem for problem in problems if _has_name(problem, id_or_name)
    ]
    if not matches:
        raise SoftabsaError(
            f"No problem has the id or name {id_or_name!r}. See `softabsa problems`."
        )
    if len(matches) > 1:
        problem_ids = ", ".join(problem.id for problem in matches)
        raise SoftabsaError(
            f"Several problems have the name {id_or_name!r}. Use one of their ids: {problem_ids}."
        )
    return matches[0]


def _has_name(problem: Problem, name: str) -> bool:
    return problem.name.casefold() == name.casefold()


def _validate_name(name: str) -> str:
    """Return `name` escaped for the terminal, or raise if it is empty or too long."""
    name = escape_for_terminal(name)
    if not 0 < len(name) <= MAX_PROBLEM_NAME_LENGTH:
        raise SoftabsaError(
            f"A problem's name must have 1 to {MAX_PROBLEM_NAME_LENGTH} characters;"
            f" got {len(name)}."
        )
    return name


def _generate_problem_id(workspace: Workspace, name: str) -> str:
    """Return a slug of `name`, with a hash suffix if a problem already has that id."""
    existing_ids = sorted(problem.id for problem in read_current_problems(workspace))
    slug = "-".join(["tracked", *re.findall(r"[a-z0-9]+", name.lower())[:5]])
    return f"{slug}-{compute_fingerprint(name, existing_ids)[:6]}" if slug in existing_ids else slug
