"""Request handlers that record user decisions: critical complaints, labels and tracked problems.

Each decision is written to disk before the response is sent, and is pending until a release
includes it. The critical register is the table of critical complaints and their statuses.
"""

from typing import cast
from urllib.parse import urlencode

from starlette.datastructures import QueryParams
from starlette.responses import RedirectResponse, Response

from softabsa.app.analysis.selection import Selection, read_selected_reviews
from softabsa.app.modelling.labels import LABEL_DECISION_KIND, save_label
from softabsa.app.modelling.sampling import select_reviews_to_label
from softabsa.app.problems.edits import track_problem
from softabsa.app.storage.decisions import (
    CRITICAL_DECISION_KIND,
    UserDecision,
    get_latest_user_decisions,
    load_pending_decisions,
    save_complaint_decision,
)
from softabsa.app.storage.releases import Row, fetch_rows
from softabsa.app.web.context import NotFoundError, RequestContext
from softabsa.exceptions import SoftabsaError

LABELLING_SAMPLE_SIZE = 25
COMPLAINTS_PER_PAGE = 50
N_TRACKED_EXAMPLES = 5  # the best search matches that become examples of a tracked problem
# The model assigns "flagged" and, if it is too uncertain to flag, "borderline". A user decision
# assigns "confirmed" or "rejected".
CRITICAL_STATUSES = ("flagged", "borderline", "confirmed", "rejected")
SHORTCUT_KEYS = "abcdefghijklmnopqrstuvwxyz1234567890"


def render_critical_page(context: RequestContext) -> Response:
    """Render one page of the critical complaints that have the requested status."""
    complaints, status = read_critical_complaints(context), context.params.get("status", "flagged")
    page_number = context.get_positive_int("page", default=1)
    n_skipped = (page_number - 1) * COMPLAINTS_PER_PAGE
    matching_complaints = [row for row in complaints if row["status"] == status]
    return context.render_page(
        "critical",
        status_counts={
            name: sum(row["status"] == name for row in complaints) for name in CRITICAL_STATUSES
        },
        status=status,
        n_complaints=len(matching_complaints),
        complaints=matching_complaints[n_skipped : n_skipped + COMPLAINTS_PER_PAGE],
        page_number=page_number,
        n_skipped=n_skipped,
        saved_decision=context.params.get("saved"),
    )


def read_critical_complaints(context: RequestContext) -> list[Row]:
    """Return the published critical register, with pending user decisions applied to `status`."""
    user_decisions = get_latest_user_decisions(
        load_pending_decisions(context.workspace, CRITICAL_DECISION_KIND)
    )
    return [
        row | {"status": user_decisions.get((row["review_id"], row["aspect_id"]), row["status"])}
        for row in context.run_query("critical")
    ]


def handle_critical_decision(context: RequestContext) -> Response:
    """Save the confirmation or rejection of a critical complaint, and redirect to its list."""
    form = context.params
    # The form field `verdict` is "confirmed" or "rejected", and `row` is the list's row number.
    key = form.get("review_id", ""), form.get("aspect_id", "")
    if key not in {(row["review_id"], row["aspect_id"]) for row in context.run_query("critical")}:
        raise NotFoundError(f"No critical complaint has the review_id and aspect_id {key}.")
    user_decision = cast(UserDecision, form.get("verdict"))
    save_complaint_decision(context.workspace, *key, user_decision)
    return_url = context.selection.build_url(
        "critical", status=form.get("status"), page=form.get("page"), saved=user_decision
    )
    # The complaint leaves the list, so the same row number now points to the next complaint.
    return RedirectResponse(f"{return_url}#row-{context.get_positive_int('row', 1)}", 303)


def render_correction_page(context: RequestContext) -> Response:
    """Render the label form of the review `id`, prefilled with the published polarities.

    `id` and `back`, the URL to return to after saving, are query parameters.
    """
    review = _fetch_review(context, context.params.get("id", ""))
    polarities = {row["aspect_id"]: row["polarity"] for row in review["aspects"]}
    return _render_label_form(
        context, review, polarities, return_url=context.params.get("back", "")
    )


def render_labelling_page(context: RequestContext) -> Response:
    """Render the label form of one review of a random sample, or else the start page.

    The form omits the model's predictions, which would bias the labels. The query parameter
    `sample` lists the review ids, and `at` is the 1-based position of the current one.
    """
    review_ids, position = context.params.getlist("sample"), context.get_positive_int("at", 1)
    if position > len(review_ids):
        pending_labels = load_pending_decisions(context.workspace, LABEL_DECISION_KIND)
        return context.render_page(
            "label",
            sample_size=LABELLING_SAMPLE_SIZE,
            n_pending_reviews=len({label.content["review_id"] for label in pending_labels}),
            is_done=bool(review_ids),
        )
    url_prefix = f"label?{urlencode({'sample': review_ids}, doseq=True)}&at="
    return _render_label_form(
        context,
        _fetch_review(context, review_ids[position - 1]),
        polarities={},
        return_url=f"{url_prefix}{position + 1}",
        sample={
            "position": position,
            "size": len(review_ids),
            "previous_url": f"{url_prefix}{position - 1}",
        },
    )


def handle_sample_request(context: RequestContext) -> Response:
    """Sample reviews to label, and redirect to the first one. The URL holds the sample's ids."""
    sample = select_reviews_to_label(context.workspace, LABELLING_SAMPLE_SIZE)["review_id"].tolist()
    return RedirectResponse(f"label?{urlencode({'sample': sample}, doseq=True)}", 303)


def handle_label_submission(context: RequestContext) -> Response:
    """Save the submitted label of the review `id`, and redirect to the URL `back`.

    `id` and `back` are form fields. Each field `is-ASPECT_ID` holds a polarity, or is empty if the
    review does not mention that aspect.
    """
    review = _fetch_review(context, context.params.get("id", ""))
    polarities = {
        row["aspect_id"]: context.params.get(f"is-{row['aspect_id']}")
        for row in _fetch_named_aspects(context)
    }
    save_label(
        context.workspace,
        review["review_id"],
        review["text"],
        {aspect_id: polarity for aspect_id, polarity in polarities.items() if polarity},
    )
    return RedirectResponse(_sanitise_return_url(context.params.get("back", "")), 303)


def handle_track_request(context: RequestContext) -> Response:
    """Save the search as a tracked problem, with the query and its best matches as examples."""
    if not (query := context.selection.q):
        raise SoftabsaError("Tracking a problem requires a search query (the parameter q).")
    best_matches = read_selected_reviews(context.apply_selection(), N_TRACKED_EXAMPLES)
    review_ids = [review["review_id"] for review in best_matches]
    track_problem(context.workspace, query, [context.corrected_query or query, *review_ids])
    return RedirectResponse(context.selection.build_url(tracked="yes"), 303)


def _render_label_form(
    context: RequestContext,
    review: Row,
    polarities: dict[str, str],
    return_url: str,
    sample: Row | None = None,
) -> Response:
    """Render the form prefilled with the review's latest pending label, or else `polarities`.

    `sample` has the review's position in a labelling sample, and is None for a correction.
    """
    for label in load_pending_decisions(context.workspace, LABEL_DECISION_KIND):
        if label.content["review_id"] == review["review_id"]:
            polarities = label.content["aspects"]
    aspects = _fetch_named_aspects(context)
    return context.render_page(
        "correct",
        review=review,
        aspects=aspects,
        shortcut_keys=_assign_shortcut_keys([aspect["aspect_name"] for aspect in aspects]),
        initial_polarities=polarities,
        return_url=_sanitise_return_url(return_url),
        sample=sample,
    )


def _assign_shortcut_keys(names: list[str]) -> dict[str, str]:
    """Map each name to a unique key: its first letter, else a later letter, else any unused key.

    Shorter names have priority.
    """
    keys_by_name: dict[str, str] = {}
    for n_candidates in (1, None):  # the first pass tries only initials, and the second all keys
        for name in sorted(names, key=len):
            candidates = (name.lower() + SHORTCUT_KEYS)[:n_candidates]
            unused_keys = [
                key
                for key in candidates
                if key in SHORTCUT_KEYS and key not in keys_by_name.values()
            ]
            if unused_keys and name not in keys_by_name:
                keys_by_name[name] = unused_keys[0]
    return keys_by_name


def _fetch_named_aspects(context: RequestContext) -> list[Row]:
    return fetch_rows(
        context.db, "from aspects where kind = 'named' order by is_fallback, aspect_name"
    )


def _fetch_review(context: RequestContext, review_id: str) -> Row:
    if review_id:
        for review in read_selected_reviews(
            context.apply_selection(Selection(review=review_id)), n_rows=1
        ):
            return review
    raise NotFoundError(
        f"The published release has no review with the id {review_id!r}. It may have been deleted."
    )


def _sanitise_return_url(url: str) -> str:
    """Restrict `url` to the explorer's list pages, which prevents an open redirect."""
    page, _, query = url.partition("?")
    query, _, anchor = query.partition("#")
    page = page if page in ("reviews", "label", "critical") else "reviews"
    return f"{page}?{QueryParams(query)}#{anchor if anchor.replace('-', '').isalnum() else ''}"
