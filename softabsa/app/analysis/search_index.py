"""Storage of the search index. It is derived data, so an unusable index is rebuilt."""

import json
import shutil
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
from duckdb import DuckDBPyConnection

from softabsa.app.workspace import Workspace
from softabsa.encoding.model_files import compute_model_key
from softabsa.search.index import SemanticIndex, TextIndex
from softabsa.utils.arrays import Ints
from softabsa.utils.hashing import compute_fingerprint
from softabsa.utils.io import atomic_write

INDEX_METADATA_FILE = "index.json"
INDEX_FORMAT_VERSION = 2  # increment on any change to how texts are split or stored


class UnusableIndexError(Exception):
    """The stored index is missing, corrupt, or built with another encoder or format version."""


def get_index_directory(workspace: Workspace) -> Path:
    """Return the directory that holds the search index of `workspace`."""
    return workspace.root / "search"


def get_release_key(db: DuckDBPyConnection) -> str:
    """Return the run id and review count of the release that `db` has open, as one key.

    The count is included because the index refers to reviews by row number, and erasing a review
    changes the row numbers.
    """
    query = "select run_id || '/' || (select count(*) from reviews) from runs where is_current"
    return str(db.execute(query).fetchall()[0][0])


@dataclass(frozen=True)
class StoredIndex:
    """The search index of one release, stored as .npy arrays and a JSON metadata file."""

    release_key: str
    """The result of `get_release_key` for the indexed release."""
    encoder: str
    """The directory or the Hugging Face name of the encoder that computed the embeddings."""
    texts: TextIndex
    """The words of the distinct review texts."""
    embeddings: SemanticIndex
    """The embeddings of the clauses of those texts."""
    review_text_indices: Ints
    """For each row of the table `reviews`, the index of its text in `texts`."""

    def save(self, workspace: Workspace) -> None:
        """Replace the stored index of `workspace` with this one."""
        directory = get_index_directory(workspace)
        shutil.rmtree(directory, ignore_errors=True)  # open memory maps stay valid after deletion
        directory.mkdir(mode=0o700)
        field_values = (
            vars(self.texts) | vars(self.embeddings) | {"review_texts": self.review_text_indices}
        )
        metadata = {
            "fingerprint": _compute_index_fingerprint(self.encoder),
            "release": self.release_key,
            "encoder": self.encoder,
            "vocabulary": field_values.pop("vocabulary"),
        }
        for name, array in field_values.items():
            np.save(directory / f"{name}.npy", array)
        # Written last, so that an index with this file is complete.
        with atomic_write(directory / INDEX_METADATA_FILE, durable=False) as temporary_path:
            temporary_path.write_text(json.dumps(metadata))

    @classmethod
    def load(cls, workspace: Workspace) -> StoredIndex:
        """Load the index with memory-mapped arrays, or raise `UnusableIndexError`."""
        directory = get_index_directory(workspace)
        try:
            metadata = json.loads((directory / INDEX_METADATA_FILE).read_text())
            encoder = metadata["encoder"]
            is_encoder_missing = Path(encoder).is_absolute() and not Path(encoder).is_dir()
            if is_encoder_missing or metadata["fingerprint"] != _compute_index_fingerprint(encoder):
                raise UnusableIndexError
            arrays = {file.stem: np.load(file, mmap_mode="r") for file in directory.glob("*.npy")}
            field_values = metadata | {name: np.asarray(array) for name, array in arrays.items()}
            texts = TextIndex(*(field_values[field.name] for field in fields(TextIndex)))
            embeddings = SemanticIndex(
                *(field_values[field.name] for field in fields(SemanticIndex))
            )
            return cls(
                metadata["release"], encoder, texts, embeddings, field_values["review_texts"]
            )
        except (OSError, EOFError, ValueError, KeyError) as error:
            raise UnusableIndexError from error


def _compute_index_fingerprint(encoder: str) -> str:
    """Hash the format version and the weights of `encoder`, on which a stored index depends."""
    return compute_fingerprint(INDEX_FORMAT_VERSION, compute_model_key(encoder))
