"""The `critical` commands, which list critical complaints and record user decisions on them."""

import click

from softabsa.app.escaping import escape_for_terminal
from softabsa.app.storage.decisions import (
    CRITICAL_DECISION_KIND,
    UserDecision,
    get_latest_user_decisions,
    load_pending_decisions,
    save_complaint_decision,
)
from softabsa.app.storage.releases import open_release
from softabsa.app.workspace import Workspace
from softabsa.exceptions import SoftabsaError

# The critical complaints that await a user decision. The model sets both statuses: "borderline"
# is a complaint below the threshold for "flagged", or one that is no longer flagged.
OPEN_COMPLAINTS_SQL = """
    select review_id, aspect_id, status, app_name, reviewed_at::date as day, text
    from critical_complaints where status in ('flagged', 'borderline')
    order by status desc, reviewed_at desc, review_id, aspect_id
"""

_review_ids_argument = click.argument("review_ids", nargs=-1, required=True)
_aspect_option = click.option(
    "--aspect", help="A critical aspect's id. By default, every aspect listed for the review."
)


@click.group(invoke_without_command=True)
@click.option("--limit", "-n", type=click.IntRange(1), default=20, show_default=True)
@click.pass_context
def critical(context: click.Context, limit: int) -> None:
    """List the critical complaints that await your decision; confirm or reject them."""
    if context.invoked_subcommand:
        return
    workspace = Workspace.from_environment()
    pending_decisions = get_latest_user_decisions(
        load_pending_decisions(workspace, CRITICAL_DECISION_KIND)
    )
    with open_release(workspace.published_directory) as db:
        rows = db.execute(OPEN_COMPLAINTS_SQL).fetchall()
    # Decisions are keyed by (review_id, aspect_id).
    complaints = [row for row in rows if row[:2] not in pending_decisions]
    for review_id, aspect_id, status, app_name, day, text in complaints[:limit]:
        click.echo(
            escape_for_terminal(f"{review_id}  {aspect_id}, {status}  {app_name}, {day or '?'}")
        )
        click.echo(f"    {escape_for_terminal(text or '(deleted from the app store)')}\n")
    n_flagged = sum(status == "flagged" for _, _, status, *_ in complaints)
    click.echo(
        f"{n_flagged:,} flagged and {len(complaints) - n_flagged:,} borderline await your "
        "decision: `softabsa critical confirm REVIEW_ID`, or `reject`."
    )


@critical.command()
@_review_ids_argument
@_aspect_option
def confirm(review_ids: tuple[str, ...], aspect: str | None) -> None:
    """Confirm the reviews' complaints. --aspect can also add one that the model missed."""
    _save_decisions(review_ids, aspect, "confirmed")


@critical.command()
@_review_ids_argument
@_aspect_option
def reject(review_ids: tuple[str, ...], aspect: str | None) -> None:
    """Reject the reviews' complaints as false positives."""
    _save_decisions(review_ids, aspect, "rejected")


def _save_decisions(review_ids: tuple[str, ...], aspect: str | None, status: UserDecision) -> None:
    workspace = Workspace.from_environment()
    for review_id, aspect_id in _resolve_complaint_keys(workspace, review_ids, aspect):
        save_complaint_decision(workspace, review_id, aspect_id, status)
        click.echo(escape_for_terminal(f"{review_id}: {aspect_id} is {status}."))
    click.echo("The next run publishes this; `softabsa run --no-scrape` does it now.")


def _resolve_complaint_keys(
    workspace: Workspace, review_ids: tuple[str, ...], aspect: str | None
) -> list[tuple[str, str]]:
    """Return the (review_id, aspect_id) pairs to decide on. Raise if any argument is invalid."""
    id_filter, parameters = "where list_contains(?, review_id) order by all", [list(review_ids)]
    with open_release(workspace.published_directory) as db:
        registered_keys = db.execute(
            f"select review_id, aspect_id from critical_complaints {id_filter}", parameters
        ).fetchall()
        review_rows = db.execute(
            f"select review_id from reviews {id_filter}", parameters
        ).fetchall()
        aspect_rows = db.execute("select aspect_id from aspects where is_critical").fetchall()
    critical_ids = [aspect_id for (aspect_id,) in aspect_rows]
    if aspect is not None and aspect not in critical_ids:
        raise SoftabsaError(
            f"--aspect {aspect!r} is not critical. Choose from {', '.join(critical_ids)}."
        )
    for review_id in review_ids:
        if review_id not in dict(registered_keys):
            if (review_id,) not in review_rows:
                raise SoftabsaError(f"No published review has the id {review_id!r}.")
            if aspect is None:
                raise SoftabsaError(
                    f"Review {review_id!r} has no critical complaint. Add it with --aspect."
                )
    return [(review_id, aspect) for review_id in review_ids] if aspect else registered_keys
