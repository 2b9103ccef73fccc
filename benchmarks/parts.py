"""The command-line interface shared by benchmarks that have several parts."""

from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import click


def build_command(parts: Mapping[str, Callable[..., None]]) -> click.Command:
    """Return a command that runs the named `parts`, or all of them.

    Each part is called with the `--work` directory, or else a temporary one, and with any options
    added to the command.
    """

    @click.command()
    @click.argument("names", nargs=-1, type=click.Choice(list(parts)))
    @click.option("--work", type=Path, help="Keep the workspaces in this directory.")
    def main(names: tuple[str, ...], work: Path | None, **options: object) -> None:
        with TemporaryDirectory() as temporary_directory:
            for name in names or parts:
                parts[name](work or Path(temporary_directory), **options)

    return main
