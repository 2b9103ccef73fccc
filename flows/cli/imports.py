"""Commands that import exported reviews, list the imports and undo one."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from textwrap import shorten
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import click

from softabsa.app.escaping import escape_for_terminal
from softabsa.app.importing import import_reviews
from softabsa.app.ingestion.imports import FileImportReport
from softabsa.app.ingestion.removal import list_imports, undo_import
from softabsa.app.readers.formats import InputFile
from softabsa.app.readers.reviews import ImportOptions
from softabsa.app.readers.values import DateOrder
from softabsa.app.storage.releases import is_rebuild_pending
from softabsa.app.storage.warehouse import connect_warehouse, open_transaction
from softabsa.app.workspace import Workspace
from softabsa.exceptions import SoftabsaError


def _parse_column_mapping(
    _context: click.Context, _parameter: click.Parameter, pairs: Sequence[str]
) -> dict[str, str]:
    """Parse the FIELD=HEADER values of --map into a dictionary."""
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter(f"expected FIELD=HEADER, such as text=Feedback; got {list(pairs)}")
    return {field.strip(): header for field, header in (pair.split("=", 1) for pair in pairs)}


def _parse_timezone(
    _context: click.Context, _parameter: click.Parameter, name: str | None
) -> ZoneInfo | None:
    try:
        return None if name is None else ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise click.BadParameter(f"expected a name such as Africa/Nairobi; got {name!r}") from None


@click.command("import")
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--app", metavar="ID", help="The app's id, for rows that do not give one.")
@click.option(
    "--map",
    "mapping",
    metavar="FIELD=HEADER",
    multiple=True,
    callback=_parse_column_mapping,
    help="Read a field (text, stars, reviewed_at, ...) from this column. May be repeated.",
)
@click.option(
    "--date-order",
    type=click.Choice(["day-first", "month-first"]),
    help="How to parse 03/04/2024, if the file's dates are ambiguous.",
)
@click.option(
    "--store",
    type=click.Choice(["play", "apple"]),
    help="The app store, for rows that do not give one. Not needed for Play's known layouts.",
)
@click.option(
    "--timezone",
    metavar="NAME",
    callback=_parse_timezone,
    help="The zone of times that do not give one, such as Africa/Nairobi. The default is UTC.",
)
@click.option("--dry-run", is_flag=True, help="Show the mapping and first rows; store nothing.")
def import_files(
    files: Sequence[Path],
    app: str | None,
    mapping: dict[str, str],
    date_order: DateOrder | None,
    store: str | None,
    timezone: ZoneInfo | None,
    dry_run: bool,
) -> None:
    """Add reviews from exported files: CSV, JSON, xlsx, Parquet, or a zip of them."""
    options = ImportOptions(app, mapping, date_order, store, timezone)
    try:
        result = import_reviews(Workspace.from_environment(), files, options, dry_run=dry_run)
    except SoftabsaError as error:
        raise SoftabsaError(f"{escape_for_terminal(str(error))} Nothing was imported.") from error
    for file in result.skipped_files:
        click.echo(f"{_format_file_name(file)}: skipped, since its file extension is unsupported")
    reports = result.files
    for report in reports:
        for line in _format_report_lines(report, timezone):
            click.echo(line)
        if dry_run:
            _print_preview(report)
    if dry_run:
        click.echo("This was a dry run: nothing was stored.")
        return
    if any(report.counts.n_quarantined for report in reports):
        click.echo("`softabsa quarantine` lists the quarantined rows.")
    if any(report.counts.n_new or report.counts.n_updated for report in reports):
        click.echo("The next run publishes these; `softabsa run --no-scrape` does it now.")
    click.echo(f"`softabsa imports undo {result.import_id}` undoes this import.")
    if is_rebuild_pending(workspace := Workspace.from_environment()):
        # Deferred: the erasure commands import the model code, which is slow.
        from flows.cli.erasure import rebuild_release_if_pending

        rebuild_release_if_pending(workspace)


@click.command()
@click.option("--limit", default=50, show_default=True, type=click.IntRange(1, 10**9))
def quarantine(limit: int) -> None:
    """List the rows that failed validation, newest first, with their reasons."""
    workspace = Workspace.from_environment()
    with workspace.acquire_lock("a quarantine listing"), connect_warehouse(workspace) as db:
        # Rows are stored per import, to support undo. Show only the first import's copy of each.
        # `shape` is a summary of the row that omits any value that could be a person's name.
        relation = db.sql(
            "select quarantined_at, source, file_row, app_id, reason, shape from quarantine"
            " qualify import_id is not distinct from"
            "   min(import_id) over (partition by file_row, reason, shape)"
            " order by quarantined_at desc, source, file_row, shape"
        )
        n_rows, rows = len(relation), relation.limit(limit).fetchall()
    for quarantined_at, source, row_number, app_id, reason, shape in rows:
        location = ", ".join(filter(None, [source, row_number and f"row {row_number}", app_id]))
        line = f"{quarantined_at:%Y-%m-%d %H:%M} {location}: {reason} ({shape})"
        click.echo(escape_for_terminal(line))
    limit_hint = "; --limit shows more" if n_rows > limit else ""
    click.echo(f"Rows in quarantine: {n_rows:,}{limit_hint}.")


def _format_report_lines(report: FileImportReport, timezone: ZoneInfo | None) -> Iterable[str]:
    """Yield the row counts of one imported file. A star-only review has a rating but no text."""
    counts = report.counts
    exclusions = f", {report.n_other_store:,} from another store" if report.n_other_store else ""
    if counts.n_forgotten:
        exclusions += f", {counts.n_forgotten:,} left out as forgotten"
    sheet = f", sheet {escape_for_terminal(report.sheet_name)}" if report.sheet_name else ""
    yield (
        f"{_format_file_name(report.path)}{sheet}: "
        f"{counts.n_read + report.n_other_store:,} read, {counts.n_new:,} new, "
        f"{counts.n_updated:,} updated, {counts.n_already_stored:,} already known, "
        f"{counts.n_quarantined:,} quarantined{exclusions}"
    )
    n_with_text = sum(report.rows_by_app_and_store.values()) - report.n_star_only
    yield f"  {n_with_text:,} with text, {report.n_star_only:,} star-only"
    for (app_id, store), n_rows in report.rows_by_app_and_store.items():
        yield f"  {n_rows:,} for {app_id}, from {store.capitalize()}"
    for reason, n_rows in counts.quarantine_reasons.items():
        yield f"  {n_rows:,} quarantined: {reason}"
    if counts.n_repaired:
        yield f"  {counts.n_repaired:,} repaired: an earlier import had stored a wrong text"
    for dropped in report.dropped_values:
        yield (
            f"  {dropped.n_rows:,} stored without their {escape_for_terminal(dropped.header)}, "
            f"from row {dropped.first_row:,}: {dropped.reason}"
        )
    if report.n_local_times:
        zone = timezone or "UTC; `--timezone NAME` gives another zone"
        yield f"  {report.n_local_times:,} with a time that has no zone, taken as {zone}"
    for label, names in (("Columns", report.unused_headers), ("Sheets", report.skipped_sheets)):
        if names:
            yield f"  {label} not used: {escape_for_terminal(', '.join(names))}"


def _format_file_name(file: InputFile) -> str:
    return escape_for_terminal(click.format_filename(str(file)))


def _print_preview(report: FileImportReport) -> None:
    click.echo("  Columns:")
    for field, headers in report.headers.items():
        click.echo(f"    {field:<12} <- {escape_for_terminal(', '.join(headers))}")
    click.echo("  First rows:")
    for row in report.first_rows.fillna({"app_version": "-", "title": ""}).itertuples():
        text = escape_for_terminal(f"{row.title} {row.text}")[:80] or "(star-only)"
        click.echo(
            f"    {row.reviewed_at}  {row.app_id}  {row.stars:g}/5  {row.app_version}  {text}"
        )


@click.group(invoke_without_command=True)
@click.pass_context
def imports(context: click.Context) -> None:
    """List the imports, newest first, or undo one."""
    if context.invoked_subcommand:
        return
    workspace = Workspace.from_environment()
    with workspace.acquire_lock("an import listing"), connect_warehouse(workspace) as db:
        records = list_imports(db)
    for record in records:
        files, apps = (
            shorten(", ".join(names), 300, placeholder=" ...")
            for names in (record.files, record.app_ids)
        )
        outcome = (
            f"undone on {record.undone_at:%Y-%m-%d}"
            if record.undone_at
            else f"{record.n_new:,} new, {record.n_updated:,} updated{apps and f' for {apps}'}"
        )
        prefix = f"{record.import_id:>4}  {record.imported_at:%Y-%m-%d %H:%M}"
        click.echo(f"{prefix}  {escape_for_terminal(files) or '(no review)'}: {outcome}")
    click.echo("`softabsa imports undo ID` undoes one." if records else "There are no imports.")


@imports.command()
@click.argument("import_id", metavar="ID")
def undo(import_id: str) -> None:
    """Undo an import, reverting every change that it made. ID may be `last`."""
    workspace = Workspace.from_environment()
    with (
        workspace.acquire_lock("an undo"),
        connect_warehouse(workspace) as db,
        open_transaction(db),
    ):
        report = undo_import(db, import_id)
    click.echo(f"Import {report.import_id} is undone. Reviews removed: {report.n_removed:,}.")
    if report.removed_apps:
        click.echo(f"Apps removed, since they have no data left: {', '.join(report.removed_apps)}.")
    click.echo("The next run publishes this; `softabsa run --no-scrape` does it now.")
