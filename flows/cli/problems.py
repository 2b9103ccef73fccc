"""The `track` and `problems` commands, which add, list and edit problems."""

import click

from softabsa.app.config import load_settings
from softabsa.app.escaping import escape_for_terminal
from softabsa.app.output import print_table
from softabsa.app.problems.edits import (
    TrackingPreview,
    build_tracking_edit,
    hide_problem,
    merge_problem,
    preview_tracking,
    read_current_problems,
    read_problem_report_counts,
    rename_problem,
    restore_problem,
    save_problem_edit,
)
from softabsa.app.workspace import Workspace
from softabsa.exceptions import SoftabsaError
from softabsa.problems.problem import Problem
from softabsa.taxonomy.schema import Taxonomy

N_BEST_MATCHES, N_WEAKEST_MATCHES = 10, 5  # rows that the preview of `track` prints
PROBLEM_EDIT_NOTICE = (
    "The next run applies this to all past reviews; `softabsa run --no-scrape` does it now."
)


@click.command()
@click.argument("name")
@click.argument("examples", metavar="EXAMPLE...", nargs=-1, required=True)
@click.option("--aspect", help="The id of the problem's aspect. By default the model chooses.")
@click.option(
    "--request/--fault",
    "is_request",
    default=None,
    help="Whether the problem is a feature request or a defect. By default, inferred.",
)
@click.option("--dry-run", is_flag=True, help="Show the matching reviews, and save nothing.")
def track(
    name: str, examples: tuple[str, ...], aspect: str | None, is_request: bool | None, dry_run: bool
) -> None:
    """Track a custom problem. Each EXAMPLE is a sentence in quotes, or a review's id.

    Give three to five differently worded examples. To change them, track NAME again.
    """
    workspace = Workspace.from_environment()
    taxonomy = Taxonomy.load(load_settings(workspace).taxonomy)
    if aspect is not None and aspect not in taxonomy.aspect_ids:
        raise SoftabsaError(
            f"There is no aspect {aspect!r}. Choose from {', '.join(taxonomy.aspect_ids)}."
        )
    edit = build_tracking_edit(workspace, name, examples, aspect, is_request)
    if preview := preview_tracking(workspace, edit):
        _print_preview(preview)
    else:
        click.echo("There is no production model yet, so the matches cannot be previewed.")
    if dry_run:
        click.echo("Nothing was saved.")
    else:
        save_problem_edit(workspace, edit)
        click.echo(f"Tracking it as {edit.problem_id}. {PROBLEM_EDIT_NOTICE}")


def _print_preview(preview: TrackingPreview) -> None:
    problem, matches = preview.problem, preview.matches
    click.echo(
        f'"{problem.name}", a {"request" if problem.is_request else "defect"} under '
        f"{problem.aspect_id}, matches {len(matches):,} of the newest {preview.n_searched:,} "
        "negative or mixed reviews."
    )
    best, weakest = matches[:N_BEST_MATCHES], matches[N_BEST_MATCHES:].tail(N_WEAKEST_MATCHES)
    for title, rows in (("Best matches", best), ("Weakest matches", weakest)):
        if len(rows):
            click.echo(f"\n{title}:")
            print_table(list(rows.columns), rows.itertuples(index=False))
    click.echo()


@click.group(invoke_without_command=True)
@click.pass_context
def problems(context: click.Context) -> None:
    """List the problems, or rename, merge, hide or restore one. PROBLEM is an id or a name."""
    if context.invoked_subcommand:
        return
    workspace = Workspace.from_environment()
    report_counts = read_problem_report_counts(workspace)
    sorted_problems = sorted(
        read_current_problems(workspace), key=lambda problem: -report_counts.get(problem.id, 0)
    )
    rows = [
        (
            problem.id,
            problem.name,
            problem.aspect_id,
            problem.origin,
            report_counts.get(problem.id),
            problem.stability,
            _describe_state(problem),
        )
        for problem in sorted_problems
    ]
    header = ["problem_id", "problem_name", "aspect_id", "origin", "n_reports", "stability", "note"]
    print_table(header, rows)


def _describe_state(problem: Problem) -> str:
    if problem.merged_into:
        return f"merged into {problem.merged_into}"
    return "hidden" if problem.is_hidden else "request" if problem.is_request else ""


@problems.command()
@click.argument("problem")
@click.argument("name")
def rename(problem: str, name: str) -> None:
    """Rename a problem. What it matches stays the same."""
    original = rename_problem(Workspace.from_environment(), problem, name)
    _print_confirmation(f'Renamed "{original.name}" to "{name}".')


@problems.command()
@click.argument("problem")
@click.argument("into")
def merge(problem: str, into: str) -> None:
    """Count the reports of PROBLEM as those of INTO."""
    merged, target = merge_problem(Workspace.from_environment(), problem, into)
    _print_confirmation(f'Merged "{merged.name}" into "{target.name}".')


@problems.command()
@click.argument("problem")
def hide(problem: str) -> None:
    """Exclude a problem from every table and alert. Its reviews still count for their aspects."""
    _print_confirmation(f'Hid "{hide_problem(Workspace.from_environment(), problem).name}".')


@problems.command()
@click.argument("problem")
def restore(problem: str) -> None:
    """Undo the hiding or merging of a problem."""
    restored = restore_problem(Workspace.from_environment(), problem)
    _print_confirmation(f'Restored "{restored.name}".')


def _print_confirmation(message: str) -> None:
    click.echo(f"{escape_for_terminal(message)} {PROBLEM_EDIT_NOTICE}")
