"""Embedding caches keyed by text hash, and a file cache in the user's cache directory."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self
from zipfile import BadZipFile, ZipFile

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from platformdirs import user_cache_path

from softabsa.utils.arrays import EncodeFunction, Floats, Ints
from softabsa.utils.hashing import hash_texts
from softabsa.utils.io import atomic_write

MAX_CACHE_ENTRIES_PER_KIND = 12

CachedFiles = dict[str, bytes]
"""File contents by file name."""


@dataclass(frozen=True)
class VectorIndex:
    """Finds stored vectors by the hash of their text, in storage that the caller provides.

    Attributes:
        sorted_keys: The `hash_texts` keys of the stored texts, in ascending order.
        rows: The storage row of each of `sorted_keys`.
        read_rows: Returns the vectors in the given storage rows.
    """

    sorted_keys: NDArray[np.uint64]
    rows: Ints
    read_rows: Callable[[Ints], Floats]

    @classmethod
    def from_keys(
        cls, key_arrays: Sequence[NDArray[np.uint64]], read_rows: Callable[[Ints], Floats]
    ) -> Self:
        """Build the index of storage whose rows have the concatenated `key_arrays` as keys."""
        keys = np.concatenate([np.zeros(0, np.uint64), *key_arrays])
        rows = keys.argsort(kind="stable")  # linear time if `key_arrays` are few and sorted
        return cls(keys[rows], rows, read_rows)

    def find_rows(self, keys: NDArray[np.uint64]) -> Ints:
        """Return the storage row of each key, or -1 if it is not stored."""
        if not len(self.rows):
            return np.full(len(keys), -1)
        positions = np.searchsorted(self.sorted_keys[:-1], keys)
        return np.where(self.sorted_keys[positions] == keys, self.rows[positions], -1)

    def get_or_encode(
        self,
        texts: Sequence[str],
        encode: EncodeFunction,
        store: Callable[[NDArray[np.uint64], Floats], Floats] | None = None,
    ) -> Floats:
        """Return a vector per text, and call `encode` at most once, on the distinct missing texts.

        `store` receives the sorted keys and the vectors of those texts. It returns the vectors at
        their stored precision, so that a cache miss and a later hit give equal results.
        """
        if not len(texts):
            # Slice a one-row result, so that the empty array has the right width and dtype.
            return self.get_or_encode([""], encode, store)[:0]
        keys = hash_texts(texts)
        rows = self.find_rows(keys)
        is_stored = rows >= 0
        if is_stored.all():
            return self.read_rows(rows)
        missing_indices = np.flatnonzero(~is_stored)
        new_keys, first_indices, inverse = np.unique(
            keys[missing_indices], return_index=True, return_inverse=True
        )
        new_vectors = encode([texts[index] for index in missing_indices[first_indices].tolist()])
        if store:
            new_vectors = store(new_keys, new_vectors)
        if not is_stored.any():
            return new_vectors[inverse]
        stored_vectors = self.read_rows(rows[is_stored])
        vectors = np.empty((len(texts), stored_vectors.shape[1]), stored_vectors.dtype)
        vectors[is_stored] = stored_vectors
        vectors[missing_indices] = new_vectors[inverse]
        return vectors


class InMemoryEmbeddingCache:
    """An `EncodeFunction` that memoises the vectors returned by `encode`."""

    def __init__(self, encode: EncodeFunction) -> None:
        self._encode = encode
        self._key_arrays: list[NDArray[np.uint64]] = []
        self._vectors: list[Floats] = []
        # A bound method as `read_rows` would form a reference cycle, and delay freeing the vectors.
        self._index = VectorIndex.from_keys([], partial(_stack_rows, self._vectors))

    def __call__(self, texts: Sequence[str]) -> Floats:
        return self._index.get_or_encode(texts, self._encode, self._store_vectors)

    def _store_vectors(self, keys: NDArray[np.uint64], vectors: Floats) -> Floats:
        self._key_arrays.append(keys)
        self._vectors.extend(vectors)
        self._index = VectorIndex.from_keys(self._key_arrays, self._index.read_rows)
        return vectors


def cache_in_memory(key: str, encode: EncodeFunction) -> EncodeFunction:
    """Return a wrapper of `encode` with a cache of its own, which therefore needs no `key`."""
    return InMemoryEmbeddingCache(encode)


def _stack_rows(vectors: Sequence[Floats], rows: Ints) -> Floats:
    return np.array([vectors[row] for row in rows.tolist()])


def get_or_build_cached_files(kind: str, key: str, build: Callable[[], CachedFiles]) -> CachedFiles:
    """Return the files cached under `kind` and `key`, or `build` them if missing or corrupt.

    `key` must change whenever the result of `build` would. Each `kind` is a namespace that retains
    its MAX_CACHE_ENTRIES_PER_KIND most recently used entries.
    """
    path = get_user_cache_directory() / f"{key}-{kind}.zip"
    try:
        with ZipFile(path) as archive:  # the ZIP checksums detect corruption
            files = {name: archive.read(name) for name in archive.namelist()}
        path.touch()  # eviction uses the modification time as the time of last use
    except OSError, EOFError, BadZipFile, NotImplementedError, zlib.error:
        files = build()
        _write_cache_entry(path, kind, files)
    return files


def get_user_cache_directory() -> Path:
    """Return softabsa's per-user cache directory, and create it if necessary."""
    return user_cache_path("softabsa", ensure_exists=True)


def _write_cache_entry(path: Path, kind: str, files: CachedFiles) -> None:
    """Archive `files` at `path`, and evict the least recently used entries of `kind`."""
    with FileLock(path.with_name("lock")):
        temporary_path = path.with_name("archive.unfinished")  # shared by all keys, under the lock
        with (
            atomic_write(path, temporary_path=temporary_path, durable=False),
            ZipFile(temporary_path, "w") as archive,
        ):
            for name, content in files.items():
                archive.writestr(name, content)
        entries = sorted(path.parent.glob(f"*-{kind}.zip"), key=lambda entry: entry.stat().st_mtime)
        for stale_entry in entries[:-MAX_CACHE_ENTRIES_PER_KIND]:
            stale_entry.unlink()
