"""The `run` and `scan` commands, which run a flow once."""

import sys
from contextlib import nullcontext
from datetime import date, datetime
from typing import TYPE_CHECKING

import click

from flows.server.session import call_in_session, report_session_failures
from softabsa.app.escaping import escape_for_terminal
from softabsa.app.workspace import Workspace

if TYPE_CHECKING:
    from softabsa.app.publishing.summary import RunSummary

PARTIAL_RUN_EXIT_STATUS = 3


@click.command()
@click.option("--no-scrape", is_flag=True, help="Skip scraping, and use the stored reviews.")
@click.option(
    "--as-of",
    type=click.DateTime(["%Y-%m-%d"]),
    metavar="YYYY-MM-DD",
    help="Count only reviews up to this day. Such a run never replaces a newer release.",
)
def run(no_scrape: bool, as_of: datetime | None) -> None:
    """Run the nightly flow, once.

    The exit status is 3 if the run was partial: it published, but a scrape or a step failed.
    """
    workspace = Workspace.from_environment()
    with nullcontext() if as_of else report_session_failures(workspace, "run"):
        summary = run_and_print_summary(workspace, not no_scrape, as_of.date() if as_of else None)
    if summary.failure_summary:
        sys.exit(PARTIAL_RUN_EXIT_STATUS)


def run_and_print_summary(workspace: Workspace, scrape: bool, as_of: date | None) -> RunSummary:
    """Run the nightly flow in `workspace`, and print and return its summary."""
    summary: RunSummary = call_in_session(workspace, "flows.nightly:run_nightly", scrape, as_of)
    for line in summary.lines:
        click.echo(escape_for_terminal(line))
    return summary


@click.command()
@click.option(
    "--accept-missing",
    is_flag=True,
    help="If an app store no longer lists many stored reviews, mark them deleted; do not fail.",
)
def scan(accept_missing: bool) -> None:
    """Fetch every review in the app stores, to find late replies, edits and deletions."""
    workspace = Workspace.from_environment()
    with report_session_failures(workspace, "deep scan"):
        results = call_in_session(workspace, "flows.deep_scan:deep_scan", accept_missing)
    for result in results:
        line = f"{result.app_name}: {result.n_fetched:,} listed; {result.summary}"
        click.echo(escape_for_terminal(line))
    click.echo("The next run publishes any changes; `softabsa run --no-scrape` does it now.")
