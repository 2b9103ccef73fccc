"""Stored models: saving, loading, selection of the production model, and pruning of encoders."""

import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError

from softabsa.app.storage.embedding_cache import (
    compact_shards,
    get_workspace_cache,
    open_lexicon_vote_cache,
    open_pretrained_vector_cache,
)
from softabsa.app.storage.releases import is_rebuild_pending, read_current_release
from softabsa.app.storage.runs import Run
from softabsa.app.storage.warehouse import Connection, connect_warehouse, fetch_scalar
from softabsa.app.workspace import Workspace
from softabsa.encoding.model_files import compute_model_key
from softabsa.exceptions import OutdatedModelError, SoftabsaError
from softabsa.model.fitted import Model, ModelMetadata, read_model, write_model
from softabsa.named.fine_tuned_encoder import (
    BUNDLED_ENCODER_DIRECTORY,
    FineTunedEncoder,
    get_cache_keys,
    load_bundled_encoder,
)
from softabsa.topics.fitted import FittedTopics
from softabsa.utils.io import fsync_tree

REVIEWS_PER_BATCH = 20_000  # bounds memory use when a stored model is applied to reviews
# Matches the names of the encoder and cache directories that softabsa creates: a hash, or that of a
# fine-tuning job's temporary directory. Any other, such as a user's encoder, is never deleted.
MANAGED_DIRECTORY_PATTERN = re.compile(r"[0-9a-f]{16}|unfinished-.*")
ERASED_MARKER_FILE = "erased"  # in the directory of a model that holds erased text


@dataclass(frozen=True)
class StoredModel:
    """A model in the workspace. Its encoder uses the workspace's cache."""

    id: str
    """The id of the run that fitted the model."""
    model: Model


def get_pinned_model_id(db: Connection) -> str | None:
    """Return the id of the model that a rollback pinned, or None. A pin disables retraining."""
    return fetch_scalar(db, "select model_id from pinned_model")


def get_production_model_id(db: Connection, workspace: Workspace) -> str | None:
    """Return the id of the pinned model, else of the current release's model, else None."""
    release = read_current_release(workspace)
    model_id = release.model_id if release else None
    if release is None and is_rebuild_pending(workspace):  # the release was withdrawn
        model_id = fetch_scalar(
            db,
            "select model_id from runs where is_released and model_id is not null"
            " order by position desc limit 1",
        )
    return get_pinned_model_id(db) or model_id


def is_model_erased(workspace: Workspace, model_id: str) -> bool:
    """Return whether the model `model_id` holds erased text, and must be replaced."""
    return (workspace.models_directory / model_id / ERASED_MARKER_FILE).exists()


def load_model(workspace: Workspace, model_id: str, *, is_read_only: bool = False) -> StoredModel:
    """Load the model `model_id`. Raises SoftabsaError if its files are missing or corrupt.

    Unless `is_read_only`, the model writes to the cache, so the caller must hold the lock.
    """
    try:
        model = read_model(workspace.models_directory / model_id, workspace.encoders_directory)
    except OutdatedModelError:
        raise
    except (OSError, ValueError, KeyError, SafetensorError, SoftabsaError) as error:
        raise SoftabsaError(
            f"Model {model_id} cannot be read: {error}. The next run fits a new model; "
            "after a rollback, first run `softabsa rollback --release-model`."
        ) from error
    return StoredModel(
        model_id, model.with_cache(get_workspace_cache(workspace, is_read_only=is_read_only))
    )


def load_published_model(workspace: Workspace) -> StoredModel:
    """Load the model of the current release. Needs no workspace lock."""
    release = read_current_release(workspace)
    if release is None or release.model_id is None:
        raise SoftabsaError("There is no production model yet. Fit one with `softabsa run`.")
    return load_model(workspace, release.model_id, is_read_only=True)


def find_production_model(run: Run) -> StoredModel | None:
    """Return the production model, or None if `run` must fit a new one.

    An as-of run gets None, because the model was trained on reviews after `run.as_of`. Missing or
    corrupt model files also give None, unless the model is pinned: that raises SoftabsaError.
    A model that holds erased text or has an earlier format gives None, and loses its pin.
    """
    if run.is_as_of_run:
        return None
    with connect_warehouse(run.workspace) as db:
        model_id = get_production_model_id(db, run.workspace)
        pinned_model_id = get_pinned_model_id(db)
    _repair_encoders(run.workspace)
    if model_id and is_model_erased(run.workspace, model_id):
        run.add_note(
            f"Model {model_id} held erased text, so it was replaced without a promotion check."
        )
        return None
    try:
        return load_model(run.workspace, model_id) if model_id else None
    except OutdatedModelError:
        with connect_warehouse(run.workspace) as db:
            db.execute("delete from pinned_model")
        run.add_note(
            f"Model {model_id} is from an earlier version of softabsa, so it was replaced."
        )
        return None
    except SoftabsaError:
        if pinned_model_id:
            raise
        run.add_note(f"The files of model {model_id} are missing or corrupt, so it was replaced.")
        return None


def find_erased_model(run: Run) -> StoredModel | None:
    """Return the production model if it holds erased text, so that its encoder is reused."""
    with connect_warehouse(run.workspace) as db:
        model_id = get_production_model_id(db, run.workspace)
    if model_id and not run.is_as_of_run and is_model_erased(run.workspace, model_id):
        with suppress(SoftabsaError):  # the erasure may have deleted its encoder
            return load_model(run.workspace, model_id)
    return None


def list_fine_tuned_encoders(workspace: Workspace) -> list[Path]:
    """Return the encoder directories that softabsa created, except the bundled encoder's copy."""
    bundled_name = compute_model_key(str(BUNDLED_ENCODER_DIRECTORY))
    directories = _list_managed_directories(workspace.encoders_directory)
    return [directory for directory in directories if directory.name != bundled_name]


def find_production_topics(run: Run) -> FittedTopics | None:
    """Return the production model's topics, even if the rest of that model cannot be read."""
    with connect_warehouse(run.workspace) as db:
        model_id = get_production_model_id(db, run.workspace)
    if model_id and not run.is_as_of_run:
        with suppress(OSError, ValueError, KeyError, SafetensorError):
            return FittedTopics.load(run.workspace.models_directory / model_id)
    return None


def store_model(run: Run, model: Model) -> StoredModel:
    """Write `model` under the id of `run`, and flush its files and its encoder's to disk."""
    write_model(model, directory := run.workspace.models_directory / run.run_id)
    fsync_tree(directory)
    fsync_tree(model.encoder.directory)
    return StoredModel(run.run_id, model)


def prune_encoders(run: Run) -> None:
    """Delete the encoders that no stored model uses and the vector caches that no run will read.

    The remaining caches are compacted.
    """
    workspace, used_encoder_directories = run.workspace, set()
    for directory in workspace.models_directory.glob("*/"):
        with suppress(OSError, ValueError, OutdatedModelError):  # such a model needs no encoder
            used_encoder_directories.add(
                workspace.encoders_directory / ModelMetadata.load(directory).encoder
            )
    used_cache_directories = {
        *(
            workspace.vectors_directory / key
            for directory in used_encoder_directories
            if directory.exists()
            for key in get_cache_keys(directory)
        ),
        open_pretrained_vector_cache(workspace, run.settings.model.encoder).directory,
        open_lexicon_vote_cache(workspace).directory,
    }
    for directory in (
        *_list_managed_directories(workspace.encoders_directory),
        *_list_managed_directories(workspace.vectors_directory),
    ):
        if directory in used_cache_directories:
            compact_shards(directory)
        elif directory not in used_encoder_directories:
            shutil.rmtree(directory)


def _repair_encoders(workspace: Workspace) -> None:
    """Restore the bundled encoder, and delete other corrupt ones so they are fine-tuned again."""
    load_bundled_encoder(workspace.encoders_directory)
    for directory in _list_managed_directories(workspace.encoders_directory):
        try:
            FineTunedEncoder.load(directory)
        except SoftabsaError:
            shutil.rmtree(directory)


def _list_managed_directories(parent: Path) -> list[Path]:
    return [
        directory
        for directory in parent.glob("*/")
        if MANAGED_DIRECTORY_PATTERN.fullmatch(directory.name)
    ]
