"""The `study` command, which runs the Soft-Aspect paper's experiments."""

from pathlib import Path

import click

from softabsa.app.config import load_settings
from softabsa.app.escaping import escape_for_terminal
from softabsa.app.modelling.study_file import read_labelled_texts
from softabsa.app.progress_bar import show_progress_bar
from softabsa.app.workspace import Workspace
from softabsa.encoding.encoder import SentenceEncoder
from softabsa.predictions import POLARITIES
from softabsa.study.corpus import load_tokeniser
from softabsa.utils.extras import require_extra


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--app", metavar="ID", help="Keep only the reviews with this app id or name.")
@click.option(
    "--limit", metavar="N", type=click.IntRange(min=1), help="Keep the first N usable reviews."
)
@click.option(
    "--out",
    default="study.html",
    show_default=True,
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="The HTML file to write.",
)
def study(file: Path, app: str | None, limit: int | None, out: Path) -> None:
    """Run the Soft-Aspect paper's experiments on a file of reviews."""
    # Requiring the suffix also prevents overwriting the input file by mistake.
    if out.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter(f"{out} does not end in .html", param_hint="--out")
    if not out.parent.is_dir():
        raise click.BadParameter(f"there is no directory {out.parent}", param_hint="--out")
    require_extra("train", "The study")

    encoder = SentenceEncoder(load_settings(Workspace.from_environment()).model.encoder)
    reviews, tokenise = read_labelled_texts(file, app), load_tokeniser()
    if invalid_rows := reviews.invalid_row_numbers:
        click.echo(
            f"Rows treated as unlabelled: {len(invalid_rows):,}, first at row {invalid_rows[0]:,}. "
            f"Their polarity is not one of {', '.join(POLARITIES)}, given once or for each aspect."
        )

    # These import torch, which only the `train` extra installs.
    from softabsa.app.web.study_page import render_study_page
    from softabsa.study.experiments import run_study

    with show_progress_bar("Running the study") as report_progress:
        result = run_study(
            reviews.texts, tokenise, encoder.transform, limit, report_progress, reviews.labels
        )
    title = " · ".join(filter(None, [click.format_filename(file.name), app]))
    out.write_text(render_study_page(result, title), encoding="utf-8")
    click.echo(f"Studied {result.n_usable:,} usable reviews of the {result.n_read:,} read.")
    click.echo(f"The page is at {escape_for_terminal(click.format_filename(out.absolute()))}")
