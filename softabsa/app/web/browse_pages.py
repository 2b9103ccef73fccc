"""Request handlers for the read-only pages of the explorer.

A selection's scope is its app, store, period and version. Its subject is its other filters.
"""

from typing import Any

from starlette.responses import RedirectResponse, Response

from softabsa.app.analysis.selection import (
    Selection,
    choose_grain,
    list_valid_grains,
    read_selected_reviews,
    read_trend,
)
from softabsa.app.modelling.labels import LABEL_DECISION_KIND
from softabsa.app.storage.decisions import load_pending_decisions
from softabsa.app.storage.releases import Row, fetch_rows
from softabsa.app.web.charts import DateAxis, build_trend_chart
from softabsa.app.web.context import NotFoundError, RequestContext
from softabsa.text.clauses import split_clauses

REVIEWS_PER_PAGE = 25
# With fewer reviews in the last 90 days, the overview defaults to all time.
MIN_REVIEWS_FOR_DEFAULT_PERIOD = 30


def redirect_to_overview(context: RequestContext) -> Response:
    """Redirect to the overview of the last 90 days, for `my_app` or the only app if there is one.

    The URL names the app and the dates explicitly, so it selects the same reviews on a later day.
    """
    if context.apps and (context.apps[0]["app_id"] == context.my_app or len(context.apps) == 1):
        context.selection = context.selection.replace(app=context.apps[0]["app_id"])
    recent_selection = context.selection.replace(**context.get_recent_period(n_days=90))
    n_recent_reviews = context.run_query("totals", recent_selection)[0]["n_reviews"]
    has_enough_reviews = n_recent_reviews >= MIN_REVIEWS_FOR_DEFAULT_PERIOD
    selection = recent_selection if has_enough_reviews else context.selection
    return RedirectResponse(selection.build_url("overview"))


def render_overview_page(context: RequestContext) -> Response:
    """Render the totals, top problems, complaint trend and aspects of the selected scope."""
    context.selection = context.selection.scope
    aspects, problems = split_ranking(context.run_query("ranking"))
    complaint_selection = context.selection.replace(subset="complaining")
    return context.render_page(
        "overview",
        **_build_trend_variables(context, complaint_selection),
        aspects=aspects,
        problems=problems,
        by_app=[] if context.app else context.run_query("by_app", complaint_selection),
        # The complaint rates, corrected for the model's errors with a labelled random sample.
        corrected_rates=context.run_query("corrected_rates", complaint_selection),
    )


def render_problems_page(context: RequestContext) -> Response:
    """Render the ranking of all problems in the selected scope."""
    context.selection = context.selection.scope
    _, problems = split_ranking(context.run_query("ranking"))
    return context.render_page("problems", problems=problems, totals=context.run_query("totals")[0])


def render_reviews_page(context: RequestContext) -> Response:
    """Render one page of the matching reviews, with their trend and breakdowns."""
    selection, page_number = context.selection, context.get_positive_int("page", default=1)
    subjects = {name: _fetch_subject(context, name) for name in ("aspect", "problem", "incident")}
    n_skipped = (page_number - 1) * REVIEWS_PER_PAGE
    variables = _build_trend_variables(context, selection) | {
        "reviews": read_selected_reviews(context.apply_selection(), REVIEWS_PER_PAGE, n_skipped),
        "breakdown": context.run_query("by_version" if context.app else "by_app"),
    }
    for review in variables["reviews"]:
        # `clause` is the index of the clause nearest to the search query, or None without a search.
        index = review["clause"]
        review["matched_clauses"] = (
            [] if index is None else split_clauses(review["text"])[index : index + 1]
        )
    # An aspect's problems are counted without the aspect filter, because a review can report a
    # problem without complaining about the problem's aspect.
    without_aspect = selection.replace(aspect=None, opinion=None)
    problems = [] if selection.problem else context.run_query("related", without_aspect)
    pending_labels = load_pending_decisions(context.workspace, LABEL_DECISION_KIND)
    return context.render_page(
        "reviews",
        **variables,
        **subjects,
        without_aspect=without_aspect,
        corrected_query=context.corrected_query,
        related_problems=[row for row in problems if selection.aspect in (None, row["aspect_id"])],
        page_number=page_number,
        n_skipped=n_skipped,
        # The reviews that the user has labelled since the release was published.
        corrected_review_ids={label.content["review_id"] for label in pending_labels},
        is_tracked="tracked" in context.params,  # set by the redirect after "Track as a problem"
    )


def render_incidents_page(context: RequestContext) -> Response:
    """Render the timeline of incidents and source coverage of each selected app."""
    context.selection = context.selection.scope
    incidents, axis = context.run_query("incidents"), DateAxis(*context.date_range)
    return context.render_page(
        "incidents",
        incidents=[row | axis.get_extent(row["started_on"], row["ended_on"]) for row in incidents],
        covered_ranges=[
            row | axis.get_extent(row["first_day"], row["last_day"])
            for row in fetch_rows(context.db, "from coverage")
        ],
        ticks=axis.get_ticks(),
    )


def split_ranking(ranking: list[Row]) -> tuple[list[Row], list[Row]]:
    """Split the rows of the `ranking` query into aspect rows and problem rows."""
    return (
        [row for row in ranking if row["problem_id"] is None],
        [row for row in ranking if row["problem_id"]],
    )


def _build_trend_variables(context: RequestContext, selection: Selection) -> dict[str, Any]:
    """Return the template variables `totals`, `chart` and `grains` for `selection`.

    The query parameter `by` selects the grain, which is the length of the chart's periods.
    """
    [totals] = context.run_query("totals", selection)
    grains, grain = list_valid_grains(*context.date_range), context.params.get("by")
    if grain not in grains:
        grain = choose_grain(*context.date_range, totals["n_reviews"])
    trend = read_trend(context.apply_selection(selection), *context.date_range, grain)
    return {"totals": totals, "chart": build_trend_chart(trend), "grains": grains}


def _fetch_subject(context: RequestContext, field: str) -> Row | None:
    """Return the aspect, problem or incident that the selection's `field` identifies, if set."""
    if getattr(context.selection, field) is None:
        return None
    rows = fetch_rows(
        context.apply_selection(), f"from {field}s where {field}_id = getvariable('{field}')"
    )
    if not rows:
        raise NotFoundError(
            f"The published release has no {field} with the id"
            f" {getattr(context.selection, field)!r}."
        )
    return rows[0]
