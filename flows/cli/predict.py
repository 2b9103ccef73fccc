"""The `predict` command."""

from pathlib import Path

import click

from softabsa.app.modelling.prediction_file import predict_file
from softabsa.app.workspace import Workspace

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("file", type=EXISTING_FILE)
@click.option("--out", type=NEW_FILE, required=True, help="The CSV file to write.")
@click.option("--problems", type=NEW_FILE, help="A second CSV file, of each review's problems.")
def predict(file: Path, out: Path, problems: Path | None) -> None:
    """Score a table of review_id and text with the production model."""
    n_reviews = predict_file(Workspace.from_environment(), file, out, problems)
    click.echo(f"Scored {n_reviews:,} reviews into {out}.")
