"""The problems stage: find the problems, and count their reports."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from softabsa.app.problems.counting import count_problems
from softabsa.app.problems.discovery import fit_problem_matcher
from softabsa.app.storage.model_registry import StoredModel
from softabsa.app.storage.runs import Run
from softabsa.problems.matching import ProblemMatcher
from softabsa.taxonomy.schema import Taxonomy


@task(name="Find problems", cache_policy=NO_CACHE)
def find_problems_task(run: Run, model: StoredModel, taxonomy: Taxonomy) -> ProblemMatcher:
    """Discover problems, and return a matcher for the catalogue, discovered and tracked ones."""
    return fit_problem_matcher(run, model, taxonomy)


@task(name="Count problems", cache_policy=NO_CACHE)
def count_problems_task(run: Run, model: StoredModel, matcher: ProblemMatcher) -> None:
    """Match complaint clauses to the problems of `matcher`, and store the problem reports."""
    count_problems(run, model, matcher)
