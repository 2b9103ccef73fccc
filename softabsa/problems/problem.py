"""The `Problem` type, user edits of problems, and detection of feature requests."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from softabsa.text.clauses import build_clause_table, normalise_text
from softabsa.text.words import extract_specific_words
from softabsa.utils.arrays import EncodeFunction

ProblemOrigin = Literal["catalogue", "found", "tracked"]

# "abeg" (please), "una" (you) and "go" (will) are Nigerian Pidgin.
_FEATURE_REQUEST = re.compile(
    r"""\b(?:
        (?:please|pls|plz|kindly|abeg|you|u|to|should|could|can|guys|and|just|una)\s(?:also\s)?
            (?:add|include|introduce|implement|integrate|incorporate|bring|offer|consider)
      | ^(?:add|include|introduce|implement|integrate|bring|offer|allow|enable|let\s(?:us|me))
      | (?:please|pls|plz|kindly|abeg)\s(?:allow|enable|provide|support|let\s(?:us|me))
      | (?:would|will|'d|'ll|go)\s(?:be\s)?(?:so\s|very\s|much\s|really\s|more\s)?
            (?:nice|great|good|better|helpful|cool|useful|perfect|handy|love|like|sweet)
      | (?:better|nice|good|great)\s(?:if|to\shave)
      | wish|suggest(?:ion)?|give\sus|make\sit\spossible|how\sabout|what\sabout
      | should\s(?:have|be\sable|be\san?|allow|support|let)
      | (?:an?|no|the)\s(?:\w+\s)?(?:option|feature|ability)\s(?:to|for|of|that|where)
      | (?:we|i|it|app)\s(?:also\s|really\s)?(?:needs?|wants?)\s(?:an?|more)
      | lacks?
    )\b""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Problem:
    """A defect or feature request that reviews report.

    It has example texts rather than embeddings, so it survives a change of encoder.
    """

    id: str
    name: str
    origin: ProblemOrigin
    """From the taxonomy ("catalogue"), discovered ("found") or defined by the user ("tracked")."""
    examples: tuple[str, ...]
    """Sentences that report the problem, not normalised."""
    is_request: bool = False
    """True for a feature request, and False for a defect."""
    aspect_id: str | None = None
    """None until `assign_aspects` sets it, and for the problems of `ProblemFinder`."""
    stability: float | None = None
    """Mean Jaccard index of the problem's clauses under resampling, if it was estimated."""
    is_hidden: bool = False
    """Whether the user hid the problem, so that its reports are not counted."""
    merged_into: str | None = None
    """The id of the problem under which this one's reports are counted, if the user merged it."""
    definition: str | None = None
    """What counts as a report, for a catalogue problem."""

    @property
    def visible_id(self) -> str | None:
        """The id under which reports are counted, or None if the problem is hidden.

        A hidden problem still matches its clauses, which would otherwise go to similar problems.
        """
        return None if self.is_hidden else self.merged_into or self.id


@dataclass(frozen=True)
class ProblemEdit:
    """A change that the user made to the problem `problem_id`."""

    action: Literal["track", "rename", "merge", "hide", "restore"]
    problem_id: str
    name: str = ""
    """The new name, for "track" and "rename"."""
    into: str | None = None
    """The id of the target problem, for "merge". The remaining fields are for "track"."""
    sentences: Sequence[str] = ()
    """Example sentences written by the user."""
    review_ids: Sequence[str] = ()
    """Reviews that each contribute their most relevant clause as an example."""
    aspect_id: str | None = None
    is_request: bool | None = None
    """Whether the problem is a feature request. None infers that from the examples' wording."""


def apply_problem_edits(problems: Sequence[Problem], edits: Sequence[ProblemEdit]) -> list[Problem]:
    """Return `problems` with `edits` applied in order.

    An edit of a problem that is absent is skipped, so it applies again if the problem reappears.
    """
    problems_by_id = {problem.id: problem for problem in problems}
    for edit in edits:
        if (problem := problems_by_id.get(edit.problem_id)) is None:
            continue
        match edit.action:
            case "rename":
                problem = replace(problem, name=edit.name)
            case "track":
                problem = replace(problem, name=edit.name, is_hidden=False, merged_into=None)
            case "hide":
                problem = replace(problem, is_hidden=True)
            case "restore":
                problem = replace(problem, is_hidden=False, merged_into=None)
            case "merge" if edit.into in problems_by_id:
                if problem.id not in _get_merge_chain(edit.into, problems_by_id):  # avoid a cycle
                    problem = replace(problem, is_hidden=False, merged_into=edit.into)
        problems_by_id[problem.id] = problem
    return [_resolve_merge(problem, problems_by_id) for problem in problems_by_id.values()]


def _get_merge_chain(problem_id: str | None, problems_by_id: dict[str, Problem]) -> list[str]:
    """Return `problem_id`, followed by the ids reached through `merged_into`."""
    if not problem_id:
        return []
    return [problem_id, *_get_merge_chain(problems_by_id[problem_id].merged_into, problems_by_id)]


def _resolve_merge(problem: Problem, problems_by_id: dict[str, Problem]) -> Problem:
    """Point a merged `problem` at the end of its merge chain. Hide it if any member is hidden."""
    if problem.merged_into is None:
        return problem
    chain = _get_merge_chain(problem.id, problems_by_id)
    is_hidden = any(problems_by_id[problem_id].is_hidden for problem_id in chain)
    return replace(problem, merged_into=chain[-1], is_hidden=is_hidden)


def is_feature_request(text: str) -> bool:
    """Return whether the normalised `text` asks for a new feature.

    A request to fix a defect, such as "please fix the login", does not count.
    """
    return _FEATURE_REQUEST.search(text) is not None


def is_mostly_feature_requests(quotes: Sequence[str]) -> bool:
    """Return whether at least half of the unnormalised `quotes` are feature requests."""
    return 2 * sum(is_feature_request(normalise_text(quote)) for quote in quotes) >= len(quotes)


def build_tracked_problems(
    edits: Sequence[ProblemEdit], review_texts: Mapping[str, str], encode: EncodeFunction
) -> list[Problem]:
    """Return a problem for the latest "track" edit of each problem id.

    `review_texts` is keyed by review id. Ids that it lacks are ignored.
    """
    latest_edits = {edit.problem_id: edit for edit in edits if edit.action == "track"}
    return [_build_tracked_problem(edit, review_texts, encode) for edit in latest_edits.values()]


def _build_tracked_problem(
    edit: ProblemEdit, review_texts: Mapping[str, str], encode: EncodeFunction
) -> Problem:
    texts = [review_texts[review_id] for review_id in edit.review_ids if review_id in review_texts]
    review_clauses = _select_relevant_clauses(texts, [edit.name, *edit.sentences], encode)
    examples = [*edit.sentences, *review_clauses]
    is_request = is_mostly_feature_requests(examples or [edit.name])
    # A descriptive name such as "Meter tokens" is a useful example; "Ticket 4711" is not.
    if not examples or _extract_word_set(edit.name) & _extract_word_set(" ".join(examples)):
        examples.append(edit.name)
    return Problem(
        edit.problem_id,
        edit.name,
        "tracked",
        tuple(dict.fromkeys(examples)),
        is_request if edit.is_request is None else edit.is_request,
        edit.aspect_id,
    )


def _select_relevant_clauses(
    reviews: Sequence[str], queries: Sequence[str], encode: EncodeFunction
) -> list[str]:
    """Return the clause of each review that is most similar to `queries` and the other reviews."""
    clauses = build_clause_table(reviews)
    if clauses.empty:
        return []
    vectors = encode(clauses["text"].tolist())
    review_indices = clauses["review"].to_numpy()
    relevance = vectors @ encode([normalise_text(query) for query in queries]).sum(axis=0)
    for review_index in set(review_indices):
        is_in_review = review_indices == review_index
        relevance += (vectors @ vectors[is_in_review].T).max(axis=1) * ~is_in_review
    # A clause with only generic words, such as "bad app, please fix", gets a relevance of 0.
    relevance *= [bool(extract_specific_words(text)) for text in clauses["text"]]
    best_rows = clauses.assign(relevance=relevance).groupby("review")["relevance"].idxmax()
    return list(clauses["quote"][best_rows].tolist())


def _extract_word_set(text: str) -> set[str]:
    """Return the lemmas of `text`, except stop words, sentiment words and generic ones ("fix")."""
    return set(extract_specific_words(normalise_text(text)))
