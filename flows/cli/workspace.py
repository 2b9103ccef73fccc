"""Commands that set up and maintain a workspace."""

import shlex
import signal
from pathlib import Path

import click

from flows.cli.erasure import print_changed_problems, rebuild_release_if_pending
from softabsa.app.backup import create_backup, has_data, restore_backup
from softabsa.app.config import load_settings
from softabsa.app.escaping import escape_for_terminal
from softabsa.app.output import print_table
from softabsa.app.scrapers.registry import check_review_lists
from softabsa.app.storage.retention import roll_back_release, unpin_model
from softabsa.app.workspace import WORKSPACE_VARIABLE, Workspace
from softabsa.encoding.inference import load_inference_session
from softabsa.exceptions import SoftabsaError
from softabsa.named.fine_tuned_encoder import BUNDLED_ENCODER_DIRECTORY


@click.command("check-apps")
def check_apps() -> None:
    """Check each app's ids against the app stores. Nothing is saved."""
    checks = check_review_lists(load_settings(Workspace.from_environment()))
    print_table(
        ["app", "source", "name in the store", "reviews on the first page", "error"],
        [["" if cell is None else cell for cell in check] for check in checks],
    )
    if n_failed := sum(check.error is not None for check in checks):
        raise SoftabsaError(f"{n_failed} of {len(checks)} checks failed; see the error column.")


@click.command()
def fetch() -> None:
    """Download the pretrained encoder before the first run."""
    encoder = load_settings(Workspace.from_environment()).model.encoder
    load_inference_session(encoder)
    load_inference_session(str(BUNDLED_ENCODER_DIRECTORY))
    click.echo(f"{encoder} is ready.")


@click.command()
@click.argument("archive", type=click.Path(dir_okay=False, path_type=Path))
def backup(archive: Path) -> None:
    """Save the reviews, labels, models and releases to a new .tar.gz file."""
    workspace = Workspace.from_environment()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that temporary files are removed
    report = create_backup(workspace, archive)
    click.echo(f"Saved {report.n_reviews:,} reviews and {report.n_labels:,} labels to {archive}.")
    names = (
        str(path).removeprefix(f"{workspace.root}/") + "/" * path.is_dir()
        for path in report.omitted_paths
    )
    click.echo(f"Left out: {escape_for_terminal(', '.join(names))}.")


@click.command()
@click.argument("archive", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--into",
    "directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="By default SOFTABSA_HOME, or SOFTABSA_HOME-restored if that already holds data.",
)
def restore(archive: Path, directory: Path | None) -> None:
    """Restore a backup into a private workspace, without the reviews erased since.

    The erasures are those recorded in the workspace at SOFTABSA_HOME, whose data is not changed.
    """
    existing = Workspace.from_environment()
    if directory is None:
        directory = Path(f"{existing.root}-restored") if has_data(existing) else existing.root
    target = Workspace(directory.absolute())
    report = restore_backup(archive, target, existing)
    click.echo(
        f"Restored {report.n_reviews:,} reviews into {target.root}. "
        f"Left out as forgotten: {report.erasure.n_reviews:,}."
    )
    if not report.are_erasures_known:
        click.echo(
            f"{existing.root} has no readable erasure log or warehouse. "
            "Repeat any `softabsa forget` that is newer than the backup."
        )
    if target != existing:
        click.echo(f"To use it, set {WORKSPACE_VARIABLE}={shlex.quote(str(target.root))}")
    print_changed_problems(report.erasure)
    rebuild_release_if_pending(target)


@click.command()
@click.option(
    "--release-model",
    is_flag=True,
    help="Unpin the model that a rollback pinned, and change nothing else.",
)
def rollback(release_model: bool) -> None:
    """Publish the previous release again, and pin its model.

    While a model is pinned, runs use it and do not retrain.
    """
    if release_model:
        model_id = unpin_model(Workspace.from_environment())
        click.echo(
            f"Model {model_id} is no longer pinned; the next run retrains."
            if model_id
            else "No model is pinned."
        )
        return
    release = roll_back_release(Workspace.from_environment())
    click.echo(f"Release {release.run_id} is published again.")
    if release.model_id:
        click.echo(
            f"Model {release.model_id} stays the production model until you run "
            "`softabsa rollback --release-model`."
        )
