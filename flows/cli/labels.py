"""The `labels` commands, which export and import user labels."""

from pathlib import Path

import click

from softabsa.app.config import load_settings
from softabsa.app.modelling.labels import import_labels
from softabsa.app.modelling.sampling import write_label_sheet
from softabsa.app.workspace import Workspace
from softabsa.taxonomy.schema import Taxonomy

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)


@click.group()
def labels() -> None:
    """Train and evaluate the model with your own labels."""


@labels.command()
@click.option("--size", "-n", type=click.IntRange(1), default=200, show_default=True)
@click.option("--out", type=NEW_FILE, default="labels.csv", show_default=True)
@click.option(
    "--doubtful",
    is_flag=True,
    help="Choose the lowest-confidence reviews. Their labels are for training, not evaluation.",
)
def sample(size: int, out: Path, doubtful: bool) -> None:
    """Write a random sample of reviews to label, for both training and evaluation."""
    workspace = Workspace.from_environment()
    aspects = ", ".join(_load_taxonomy(workspace).aspect_ids)
    n_reviews = write_label_sheet(workspace, out, size, doubtful=doubtful)
    click.echo(
        f"Wrote {n_reviews} reviews to {out}. Fill in these columns:\n"
        f"  aspect    {aspects}; or none, for no opinion\n"
        "  polarity  positive, negative, mixed or neutral\n"
        "For several aspects, copy the row or write `login; fees` and `positive; negative`.\n"
        "Label the rows in order, and skip none; you may stop at any row.\n"
        f"Then run `softabsa labels import {out}`."
    )


@labels.command("import")
@click.argument("file", type=EXISTING_FILE)
def import_label_sheet(file: Path) -> None:
    """Import labels from FILE: review_id, aspect, polarity, and text if a review is not stored."""
    workspace = Workspace.from_environment()
    report = import_labels(workspace, file, _load_taxonomy(workspace))
    click.echo(
        f"Stored labels for {report.n_reviews:,} reviews, of which {report.n_test_reviews:,} also "
        f"evaluate the model. Rows left blank: {report.n_blank_rows:,}.\n"
        "The next run uses them; `softabsa run --no-scrape` does it now."
    )
    if report.n_erased_reviews:
        click.echo(f"Reviews left out as forgotten: {report.n_erased_reviews:,}.")


def _load_taxonomy(workspace: Workspace) -> Taxonomy:
    return Taxonomy.load(load_settings(workspace).taxonomy)
