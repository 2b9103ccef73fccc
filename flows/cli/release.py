"""The `status` and `sql` commands, which read the published release."""

from pathlib import Path

import click

from softabsa.app.publishing import queries
from softabsa.app.publishing.status import print_status
from softabsa.app.workspace import Workspace

SQL_OUTPUT_FORMATS = ["table", "csv", "json", "xlsx"]


# A query may begin with a comment, which looks like an option.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("query", required=False)
@click.option(
    "--format",
    "output_format",
    type=click.Choice(SQL_OUTPUT_FORMATS),
    help="By default a table, or the format that the suffix of --out names.",
)
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Save to this file, as xlsx requires. A saved CSV opens correctly in Excel.",
)
@click.option("--show", is_flag=True, help="Print the SQL instead of running it.")
def sql(query: str | None, output_format: str | None, out: Path | None, show: bool) -> None:
    """Query the published tables.

    QUERY is SQL, a .sql file, or the name or number of a ready-made question. Without one, the
    questions are listed.
    """
    if query is None:
        queries.print_bundled_queries()
    elif show:
        click.echo(queries.resolve_query(query).rstrip())
    elif out:
        output_format = output_format or out.suffix.removeprefix(".").lower()
        if output_format not in SQL_OUTPUT_FORMATS[1:]:  # all but "table"
            raise click.UsageError(
                f"--out saves csv, json or xlsx; got {output_format!r}. Choose one with --format."
            )
        queries.save_query_result(
            Workspace.from_environment(), queries.resolve_query(query), output_format, out
        )
        click.echo(f"Saved {out}.")
    elif output_format == "xlsx":
        raise click.UsageError("--format xlsx requires a file. Name it with --out.")
    else:
        workspace, statement = Workspace.from_environment(), queries.resolve_query(query)
        queries.print_query_result(workspace, statement, output_format or "table")
        is_table = output_format in (None, "table")
        if is_table and statement in queries.load_bundled_queries().values():
            queries.print_trust_warning(workspace)


@click.command()
def status() -> None:
    """Show each app's data freshness, the production model and open alerts."""
    print_status(Workspace.from_environment())
