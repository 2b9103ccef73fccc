"""On-disk caches of per-text vectors, so that each model encodes a text only once.

A cache is a directory of immutable shards. A shard is a `.keys` file of text hashes and a
`.vectors` file with one row per key.
"""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from softabsa.app.workspace import Workspace
from softabsa.encoding.inference import encode_texts
from softabsa.encoding.model_files import compute_model_key
from softabsa.named.fine_tuned_encoder import CacheFunction
from softabsa.polarity.labelling_functions import (
    MIN_VADER_SCORE,
    compute_vader_votes,
)
from softabsa.utils.arrays import EncodeFunction, Floats, Ints
from softabsa.utils.cache import VectorIndex
from softabsa.utils.hashing import compute_fingerprint, hash_texts
from softabsa.utils.io import atomic_write

KeyArray = NDArray[np.uint64]

# A shard of fewer than FULL_SHARD_ROWS rows is small. Small shards are merged when there are more
# than MAX_SMALL_SHARDS.
MAX_SMALL_SHARDS = 16
FULL_SHARD_ROWS = 20_000


@dataclass(frozen=True)
class Shard:
    """One shard of a cache. Only its keys are held in memory."""

    keys_file: Path
    keys: KeyArray = field(compare=False)

    def load_vectors(self) -> Floats:
        """Return the vectors as a memory map, so that the cache need not fit in memory."""
        vectors: Floats = np.load(self.keys_file.with_suffix(".vectors"), mmap_mode="r")
        return vectors


class VectorCache:
    """A caching wrapper of `encode`. Each call writes its cache misses to a new shard."""

    def __init__(self, directory: Path, encode: EncodeFunction) -> None:
        self.directory = directory
        self._encode = encode
        self._shards: list[Shard] = []
        self._index = _index_shards([])

    def __call__(self, texts: Sequence[str]) -> Floats:
        """Return one vector per text. The caller must hold the workspace lock."""
        store_vectors = partial(write_shard, self.directory)
        return self._refresh_index().get_or_encode(texts, self._encode, store_vectors)

    def encode_read_only(self, texts: Sequence[str]) -> Floats:
        """Return one vector per text without storing cache misses. Needs no workspace lock."""
        index = self._refresh_index()
        try:
            return index.get_or_encode(texts, self._encode)
        except FileNotFoundError:  # a concurrent run has compacted the shards
            return self._encode(texts)

    def _refresh_index(self) -> VectorIndex:
        shards = find_shards(self.directory, self._shards)
        if shards != self._shards:
            self._shards, self._index = shards, _index_shards(shards)
        return self._index


def get_workspace_cache(workspace: Workspace, *, is_read_only: bool = False) -> CacheFunction:
    """Return the cache for an encoder's results. Unless `is_read_only`, it needs the lock."""

    def open_cache(key: str, encode: EncodeFunction) -> EncodeFunction:
        cache = VectorCache(workspace.vectors_directory / key, encode)
        return cache.encode_read_only if is_read_only else cache

    return open_cache


def open_pretrained_vector_cache(workspace: Workspace, model: str) -> VectorCache:
    """Return the cache of the embeddings of the pretrained encoder `model`."""
    return VectorCache(
        workspace.vectors_directory / compute_model_key(model),
        lambda texts: encode_texts(model, texts),
    )


def open_lexicon_vote_cache(workspace: Workspace) -> VectorCache:
    """Return the cache of each text's polarity according to the VADER sentiment lexicon."""
    key = compute_fingerprint(version("vaderSentiment"), MIN_VADER_SCORE)
    return VectorCache(workspace.vectors_directory / key, compute_vader_votes)


def find_shards(directory: Path, open_shards: Sequence[Shard] = ()) -> list[Shard]:
    """Return the shards in `directory`, reusing those in `open_shards`.

    A corrupt shard is deleted, so its texts become cache misses.
    """
    shards_by_file = {shard.keys_file: shard for shard in open_shards}
    shards = (
        shards_by_file.get(file) or _open_shard(file) for file in sorted(directory.glob("*.keys"))
    )
    return [shard for shard in shards if shard]


def read_shard_rows(shards: Sequence[Shard], rows: Ints) -> Floats:
    """Return the vectors at the indices `rows` of the concatenated `shards`, as float32."""
    offsets = np.cumsum([0, *(len(shard.keys) for shard in shards)])
    shard_indices = np.searchsorted(offsets, rows, side="right") - 1
    vectors = np.empty((len(rows), shards[0].load_vectors().shape[1]), np.float32)
    for index in np.unique(shard_indices).tolist():
        is_in_shard = shard_indices == index
        vectors[is_in_shard] = shards[index].load_vectors()[rows[is_in_shard] - offsets[index]]
    return vectors


def write_shard(directory: Path, keys: KeyArray, vectors: Floats) -> Floats:
    """Store `vectors` as float16 in a new shard, and return the rounded values as float32."""
    stored_vectors = vectors.astype(np.float16)
    directory.mkdir(parents=True, exist_ok=True)
    name = secrets.token_hex(8)
    # The keys file is written last, so its existence implies a complete shard.
    for suffix, array in (("vectors", stored_vectors), ("keys", keys)):
        with atomic_write(directory / f"{name}.{suffix}") as path, path.open("wb") as file:
            np.save(file, array)
    return stored_vectors.astype(np.float32)


def compact_shards(directory: Path) -> None:
    """Merge the small shards if there are too many, and delete the files of incomplete writes."""
    small_shards = [shard for shard in find_shards(directory) if len(shard.keys) < FULL_SHARD_ROWS]
    if len(small_shards) > MAX_SMALL_SHARDS:
        keys, first_indices = np.unique(
            np.concatenate([shard.keys for shard in small_shards]), return_index=True
        )
        write_shard(
            directory,
            keys,
            np.concatenate([shard.load_vectors() for shard in small_shards])[first_indices],
        )
        for shard in small_shards:
            _delete_shard(shard.keys_file)
    # An interrupted write leaves a temporary `.unfinished` file, or vectors without keys.
    for file in (*directory.glob("*unfinished"), *directory.glob("*.vectors")):
        if not file.with_suffix(".keys").exists():
            file.unlink()


def delete_cached_vectors(workspace: Workspace, texts: Iterable[str]) -> None:
    """Delete the vectors of `texts` from every cache of `workspace`, and keep all others."""
    keys = hash_texts(texts)
    for directory in workspace.vectors_directory.glob("*/"):
        compact_shards(directory)
        for shard in find_shards(directory):
            is_retained = ~np.isin(shard.keys, keys)
            if not is_retained.all():
                if is_retained.any():
                    vectors = shard.load_vectors()[is_retained]
                    write_shard(directory, shard.keys[is_retained], vectors)
                _delete_shard(shard.keys_file)


def _open_shard(keys_file: Path) -> Shard | None:
    """Return the shard of `keys_file`, or delete a corrupt shard and return None."""
    try:
        shard = Shard(keys_file, np.load(keys_file))
        if len(shard.load_vectors()) == len(shard.keys):
            return shard
    except FileNotFoundError, ValueError, EOFError:
        pass
    _delete_shard(keys_file)
    return None


def _delete_shard(keys_file: Path) -> None:
    keys_file.unlink(missing_ok=True)
    keys_file.with_suffix(".vectors").unlink(missing_ok=True)


def _index_shards(shards: Sequence[Shard]) -> VectorIndex:
    return VectorIndex.from_keys([shard.keys for shard in shards], partial(read_shard_rows, shards))
