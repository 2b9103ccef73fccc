"""Commands that delete an app or erase reviews."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from flows.server.session import call_in_session
from softabsa.app.config import load_settings
from softabsa.app.erasure.forget import (
    ErasureReport,
    UnknownReviewError,
    apply_erasures,
    record_erasure,
)
from softabsa.app.erasure.rebuild import withdraw_release, withdraw_release_on_failure
from softabsa.app.escaping import escape_for_terminal
from softabsa.app.ingestion.removal import delete_app
from softabsa.app.storage.decisions import erase_decisions
from softabsa.app.storage.releases import is_rebuild_pending
from softabsa.app.storage.runs import LOCK_TIMEOUT_SECONDS
from softabsa.app.storage.warehouse import connect_warehouse, open_transaction
from softabsa.app.workspace import Workspace
from softabsa.exceptions import SoftabsaError


@click.command()
@click.argument("app_id", metavar="ID")
@click.option("--yes", is_flag=True, help="Skip the confirmation prompt.")
def remove_app(app_id: str, yes: bool) -> None:
    """Remove an app with its reviews, labels and alerts."""
    workspace = Workspace.from_environment()
    is_configured = app_id in (app.id for app in load_settings(workspace).apps)
    with workspace.acquire_lock("an app listing"), connect_warehouse(workspace) as db:
        review_counts = db.execute(
            "select app_id, count(distinct review_id)"
            " from apps left join review_versions using (app_id) group by all order by all"
        ).fetchall()
    if (n_reviews := dict(review_counts).get(app_id)) is None:
        stored_ids = ", ".join(dict(review_counts)) or "none"
        raise SoftabsaError(f"There is no app {app_id!r}. The stored apps are: {stored_ids}.")
    if not yes:
        click.confirm(f"Remove {app_id} and its {n_reviews:,} reviews permanently?", abort=True)
    with (
        workspace.acquire_lock("the removal of an app"),
        connect_warehouse(workspace) as db,
        open_transaction(db),
    ):
        review_ids = delete_app(db, app_id)
        erase_decisions(db, workspace, set(review_ids))
    click.echo(f"{app_id} is removed. Reviews removed: {len(review_ids):,}.")
    if is_configured:
        click.echo("The app is still in the settings, so the next scrape adds it again.")
    click.echo("The next run publishes this; `softabsa run --no-scrape` does it now.")


@click.command()
@click.argument("review_ids", metavar="REVIEW_ID...", nargs=-1, required=True)
def forget(review_ids: tuple[str, ...]) -> None:
    """Erase reviews permanently. No scrape, import, rollback or restore returns them."""
    workspace = Workspace.from_environment()
    with workspace.acquire_lock("an erasure", LOCK_TIMEOUT_SECONDS):
        try:
            with withdraw_release_on_failure(workspace):
                duplicate_ids = record_erasure(workspace, review_ids)
        except UnknownReviewError:
            raise
        except (SoftabsaError, OSError) as error:
            raise SoftabsaError(
                f"{str(error).rstrip('.')}. The erasure may not be recorded: repeat this command."
            ) from error
        with _explain_withdrawal(workspace), withdraw_release_on_failure(workspace):
            report = apply_erasures(workspace)
    print_changed_problems(report)
    if report.unpinned_model_id:
        click.echo(f"Model {report.unpinned_model_id} held erased text, and is no longer pinned.")
    rebuild_release_if_pending(workspace)
    erased_ids = escape_for_terminal(", ".join(sorted(set(review_ids))))
    click.echo(f"Erased from this workspace: {erased_ids}.")
    if duplicate_ids:
        click.echo(f"Other reviews with the same text, not erased: {', '.join(duplicate_ids)}.")
    click.echo(
        "Existing backups, exported files and sent alerts are not changed. "
        "`softabsa restore` repeats this erasure."
    )


def print_changed_problems(report: ErasureReport) -> None:
    """List the problems in which an erasure changed text that the user wrote."""
    if report.changed_problem_ids:
        click.echo(
            "A name or a copy of the erased text was removed from these problems: "
            f"{', '.join(report.changed_problem_ids)}."
        )


def rebuild_release_if_pending(workspace: Workspace) -> None:
    """Replace the releases that hold erased text by running the nightly flow without scraping."""
    if not is_rebuild_pending(workspace):
        return
    click.echo("Rebuilding the release without the erased text.")
    with _explain_withdrawal(workspace):
        try:
            summary = call_in_session(workspace, "flows.nightly:run_nightly", False, None)
        except BaseException:
            # The flow withdraws the release itself, unless it failed to start. If another run holds
            # the lock, that run performs the rebuild.
            with suppress(SoftabsaError, OSError), workspace.acquire_lock("an erasure"):
                withdraw_release(workspace)
            raise
    click.echo("The new release is published, and those that held the text are deleted.")
    if summary.failure_summary:
        click.echo(escape_for_terminal(summary.failure_summary))


@contextmanager
def _explain_withdrawal(workspace: Workspace) -> Iterator[None]:
    """Add to an error in the block that the erasure is unfinished, if it is."""
    try:
        yield
    except (SoftabsaError, OSError) as error:
        if not is_rebuild_pending(workspace):
            raise
        is_withdrawn = not workspace.published_directory.exists()
        raise SoftabsaError(
            f"{str(error).rstrip('.')}. The erasure is recorded but unfinished"
            f"{', and the release is withdrawn' if is_withdrawn else ''}. "
            "`softabsa run --no-scrape` finishes it."
        ) from error
