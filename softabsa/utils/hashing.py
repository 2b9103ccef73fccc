"""Content-based hashes, which keep results independent of row order."""

import json
from collections.abc import Iterable
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray


def hash_texts(texts: Iterable[str], salt: str = "") -> NDArray[np.uint64]:
    """Return a uniformly distributed 64-bit key per text.

    Sorting by the key is a shuffle whose relative order does not change when rows are added.
    """
    digests = (blake2b(f"{salt}{text}".encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), dtype="<u8")


def compute_fingerprint(*parts: object) -> str:
    """Return a 16-digit hexadecimal hash of the JSON serialisation of `parts`."""
    content = json.dumps(parts, sort_keys=True, default=str)
    return blake2b(content.encode(), digest_size=8).hexdigest()
