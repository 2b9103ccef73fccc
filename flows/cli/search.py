"""The `search` command."""

import click

from softabsa.app.analysis.search import print_search_results
from softabsa.app.workspace import Workspace


@click.command()
@click.argument("text")
@click.option("--app", "app_id", metavar="ID", help="Only this app's reviews.")
@click.option(
    "--limit",
    type=click.IntRange(1, 10**9),
    help=(
        "Show this many top-ranked reviews, matching or not. "
        "By default a table has the first 20 matches, and CSV or JSON has all matches."
    ),
)
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "csv", "json"]),
    default="table",
    show_default=True,
)
def search(text: str, app_id: str | None, limit: int | None, output_format: str) -> None:
    """Search the reviews semantically and by keyword, best match first."""
    print_search_results(Workspace.from_environment(), text, app_id, limit, output_format)
