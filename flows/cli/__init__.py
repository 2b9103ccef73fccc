"""The `softabsa` command.

A command's module is imported only when the command is invoked, so it can use top-level imports.
Commands that must start quickly have a module each. No module in this package imports Prefect:
see `flows.server.session.call_in_session`.
"""

import atexit
import gc
import sys
from pkgutil import resolve_name

import click

from softabsa.exceptions import SoftabsaError

# Command name -> ("module:attribute", the first line of its docstring, which --help lists).
COMMANDS = {
    "backup": (
        "flows.cli.workspace:backup",
        "Save the reviews, labels, models and releases to a new .tar.gz file.",
    ),
    "check-apps": (
        "flows.cli.workspace:check_apps",
        "Check each app's ids against the app stores. Nothing is saved.",
    ),
    "critical": (
        "flows.cli.critical:critical",
        "List the critical complaints that await your decision; confirm or reject them.",
    ),
    "demo": (
        "flows.cli.demo:demo",
        "Run the nightly flow on fictional apps and model-written reviews.",
    ),
    "digest": (
        "flows.cli.alerts:digest",
        "Summarise the last seven days of the published release.",
    ),
    "explore": ("flows.cli.server:explore", "Serve the explorer alone, without the schedule."),
    "fetch": (
        "flows.cli.workspace:fetch",
        "Download the pretrained encoder before the first run.",
    ),
    "forget": (
        "flows.cli.erasure:forget",
        "Erase reviews permanently. No scrape, import, rollback or restore returns them.",
    ),
    "import": (
        "flows.cli.imports:import_files",
        "Add reviews from exported files: CSV, JSON, xlsx, Parquet, or a zip of them.",
    ),
    "imports": ("flows.cli.imports:imports", "List the imports, newest first, or undo one."),
    "labels": ("flows.cli.labels:labels", "Train and evaluate the model with your own labels."),
    "predict": (
        "flows.cli.predict:predict",
        "Score a table of review_id and text with the production model.",
    ),
    "problems": (
        "flows.cli.problems:problems",
        "List the problems, or rename, merge, hide or restore one. PROBLEM is an id or a name.",
    ),
    "quarantine": (
        "flows.cli.imports:quarantine",
        "List the rows that failed validation, newest first, with their reasons.",
    ),
    "remove-app": (
        "flows.cli.erasure:remove_app",
        "Remove an app with its reviews, labels and alerts.",
    ),
    "restore": (
        "flows.cli.workspace:restore",
        "Restore a backup into a private workspace, without the reviews erased since.",
    ),
    "rollback": (
        "flows.cli.workspace:rollback",
        "Publish the previous release again, and pin its model.",
    ),
    "run": ("flows.cli.run:run", "Run the nightly flow, once."),
    "scan": (
        "flows.cli.run:scan",
        "Fetch every review in the app stores, to find late replies, edits and deletions.",
    ),
    "search": (
        "flows.cli.search:search",
        "Search the reviews semantically and by keyword, best match first.",
    ),
    "sql": ("flows.cli.release:sql", "Query the published tables."),
    "status": (
        "flows.cli.release:status",
        "Show each app's data freshness, the production model and open alerts.",
    ),
    "study": (
        "flows.cli.study:study",
        "Run the Soft-Aspect paper's experiments on a file of reviews.",
    ),
    "taxonomy": (
        "flows.cli.taxonomy:taxonomy",
        "Add or change aspects: start a custom taxonomy, and preview what it matches.",
    ),
    "test-alert": (
        "flows.cli.alerts:send_test_alert",
        "Send a test message to every alert destination, and report whether it arrived.",
    ),
    "track": (
        "flows.cli.problems:track",
        "Track a custom problem. Each EXAMPLE is a sentence in quotes, or a review's id.",
    ),
    "up": ("flows.cli.server:up", "Start the Prefect server, a worker and the nightly schedule."),
}


class LazyGroup(click.Group):
    """A group that imports a command on first use. `self.commands` holds only placeholders."""

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Import and return the command named `cmd_name`, or None if there is none."""
        if cmd_name not in COMMANDS:
            return None
        target, _ = COMMANDS[cmd_name]
        command: click.Command = resolve_name(target)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the placeholders, so that --help imports no command."""
        click.Group(commands=self.commands).format_commands(ctx, formatter)


@click.group(
    cls=LazyGroup,
    commands=[click.Command(name, help=summary) for name, (_, summary) in COMMANDS.items()],
    epilog="Settings and data are stored in the workspace directory that SOFTABSA_HOME names.",
)
@click.version_option(package_name="softabsa")
def cli() -> None:
    """Find what is going wrong for an app's customers, from its app store reviews."""


def main() -> None:
    """Run the command line. A SoftabsaError or OSError exits with its message, no traceback."""
    gc.set_threshold(50_000)  # at the default threshold, collection is a third of import time
    atexit.register(_skip_final_collection)
    try:
        cli()
    except (SoftabsaError, OSError) as error:
        sys.exit(f"Error: {error}")


def _skip_final_collection() -> None:
    """Exempt all objects from the garbage collection at exit, which saves about a second.

    Do nothing if torch was imported: it loads Triton, whose nanobind extension would report the
    uncollected objects as leaks on stderr.
    """
    if "torch" not in sys.modules:
        gc.freeze()
