"""The `taxonomy` commands, which create and preview a custom taxonomy."""

import json
from difflib import get_close_matches
from pathlib import Path

import click

from softabsa.app.config import load_settings
from softabsa.app.escaping import escape_for_terminal
from softabsa.app.modelling.taxonomy_preview import preview_taxonomy
from softabsa.app.workspace import Workspace
from softabsa.exceptions import SoftabsaError
from softabsa.taxonomy.schema import BUILT_IN_TAXONOMY_FILE, Taxonomy


class _DefaultStartGroup(click.Group):
    """A group that treats `taxonomy DIRECTORY` as `taxonomy start DIRECTORY`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Insert "start" before `args` if they begin with a path that is no mistyped command."""
        if args and not args[0].startswith("-") and args[0] not in self.commands:
            if args[0].isalpha() or get_close_matches(args[0], self.commands, cutoff=0.8):
                ctx.fail(
                    f"No such command {args[0]!r}; the commands are {', '.join(self.commands)}. "
                    f"To create a taxonomy there, run `softabsa taxonomy start {args[0]}`."
                )
            args = ["start", *args]
        return super().parse_args(ctx, args)


@click.group(cls=_DefaultStartGroup)
def taxonomy() -> None:
    """Add or change aspects: start a custom taxonomy, and preview what it matches."""


@taxonomy.command()
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path), required=False)
def start(directory: Path | None) -> None:
    """Write a short taxonomy that extends the built-in one, to edit in DIRECTORY.

    The file is stored in the workspace, so that backups and a moved workspace include it. A
    DIRECTORY outside the workspace is created as a symbolic link to the stored one.
    """
    workspace = Workspace.from_environment()
    root = workspace.root.resolve()
    edit_directory = (directory or workspace.root / "taxonomy").absolute()
    is_external = not edit_directory.resolve().is_relative_to(root)
    storage_directory = (
        root / "taxonomies" / edit_directory.name if is_external else edit_directory.resolve()
    )
    file = storage_directory / BUILT_IN_TAXONOMY_FILE.name
    if file.exists():
        raise SoftabsaError(f"{file} exists already. Edit it, or choose another directory.")
    if is_external and edit_directory.exists() and any(edit_directory.iterdir()):
        raise SoftabsaError(f"{edit_directory} is not empty. Choose a new directory.")
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    file.parent.mkdir(parents=True, exist_ok=True)
    if is_external:
        edit_directory.mkdir(parents=True, exist_ok=True)
        edit_directory.rmdir()
        edit_directory.symlink_to(file.parent, target_is_directory=True)
    BUILT_IN_TAXONOMY_FILE.with_name("extension.toml").copy(file)
    click.echo(
        f"Edit {edit_directory / file.name}, and put this first in {workspace.settings_file}:\n"
        f"taxonomy = {json.dumps(str(file.relative_to(root)), ensure_ascii=False)}"
    )


@taxonomy.command()
@click.argument("aspect_ids", nargs=-1)
@click.option(
    "--file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The taxonomy to preview. By default, the one in the settings.",
)
def preview(aspect_ids: tuple[str, ...], file: Path | None) -> None:
    """Show what new or changed aspects would match. Nothing is saved."""
    workspace = Workspace.from_environment()
    candidate = Taxonomy.load(file or load_settings(workspace).taxonomy)
    previews = preview_taxonomy(workspace, candidate, list(aspect_ids))
    if not previews:
        click.echo("No aspect is new or changed since the last run.")
    for aspect in previews:
        previous_count = (
            "new" if aspect.n_mentions_before is None else f"{aspect.n_mentions_before:,} before"
        )
        click.echo(
            f"{aspect.aspect_id}: {aspect.n_mentions_after:,} of {aspect.n_reviews:,} reviews "
            f"({previous_count})"
        )
        for heading, quotes in (
            ("Newly matched, most confident first", aspect.most_confident_quotes),
            (
                "Newly matched, least confident; add false positives to `counter_examples`",
                aspect.least_confident_quotes,
            ),
            ("No longer matched", aspect.lost_quotes),
        ):
            if quotes:
                click.echo(f"  {heading}:")
                click.echo("\n".join(f"  - {escape_for_terminal(quote)}" for quote in quotes))
        click.echo()
