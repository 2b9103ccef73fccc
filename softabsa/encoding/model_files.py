"""Model downloads, cache keys for model outputs, and the weight delta file format."""

from functools import lru_cache
from hashlib import file_digest
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from softabsa.exceptions import SoftabsaError
from softabsa.utils.arrays import Floats
from softabsa.utils.hashing import compute_fingerprint

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
PINNED_MODEL_REVISIONS = {DEFAULT_ENCODER: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"}
MAX_TOKENS = 128  # about 500 characters, the maximum length of a Google Play review
MODEL_FILE_PATTERNS = [
    "config.json",
    "model*.safetensors*",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.txt",
]
ENCODING_CODE_VERSION = 1
"""Increment on any change to tokenisation or inference, to invalidate cached outputs."""

WEIGHT_DELTA_FILE = "difference.npz"
"""Stores a fine-tuned model as the quantised difference from its base model's weights."""
DELTA_QUANTISATION_LEVELS = 15  # deltas are rounded to integers from -15 to 15, times a scale
# Array names in WEIGHT_DELTA_FILE: the base model's name, and the suffix of a parameter's scale.
_BASE_MODEL_KEY, _SCALE_KEY_SUFFIX = "base", ":step"


def compute_model_key(model: str) -> str:
    """Return a cache key that changes whenever the outputs of `model` could.

    `model` is a Hugging Face name, keyed by revision, or a directory, keyed by file content.
    """
    directory = Path(model)
    if not directory.is_dir():
        return compute_fingerprint(ENCODING_CODE_VERSION, model, get_model_revision(model))
    files = sorted(file for file in directory.iterdir() if file.is_file() and file.name[0] != ".")
    stats = [(file, file.stat()) for file in files]
    digests = [
        (file.name, _hash_file(file, stat.st_size, stat.st_ctime_ns)) for file, stat in stats
    ]
    return compute_fingerprint(ENCODING_CODE_VERSION, digests)


def fetch_model(model: str) -> Path:
    """Return the directory of `model`, a Hugging Face name or a directory.

    Every call downloads the files that the cache lacks, so it completes an interrupted download.
    If the cache has all the files, no network connection is required.
    """
    directory = Path(model)
    if not directory.is_dir():
        # Deferred: huggingface_hub is slow to import.
        from huggingface_hub import logging, snapshot_download
        from huggingface_hub.utils.tqdm import disable_progress_bars

        logging.set_verbosity_error()
        commit = get_model_revision(model)
        try:
            with disable_progress_bars():
                snapshot = snapshot_download(
                    model, revision=commit, allow_patterns=MODEL_FILE_PATTERNS
                )
        except Exception as error:  # the HTTP client's errors share no base class with the hub's
            raise _make_download_error(model, error) from error
        directory = Path(snapshot)
    # Without these files, transformers would create a tokenizer with an empty vocabulary.
    if not any((directory / name).is_file() for name in ("tokenizer.json", "vocab.txt")):
        raise SoftabsaError(
            f"The model {model!r} has no tokenizer files: {directory} requires tokenizer.json or "
            "vocab.txt. If its download was interrupted, connect to the network and retry."
        )
    return directory


def get_model_revision(name: str) -> str:
    """Return the commit hash of Hugging Face model `name`: pinned, else cached, else the latest."""
    if name in PINNED_MODEL_REVISIONS:
        return PINNED_MODEL_REVISIONS[name]
    # Deferred: huggingface_hub is slow to import.
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached_path = try_to_load_from_cache(name, "config.json")
        config_path = (
            cached_path if isinstance(cached_path, str) else hf_hub_download(name, "config.json")
        )
    except Exception as error:
        raise _make_download_error(name, error) from error
    return Path(config_path).parent.name


def _make_download_error(model: str, cause: Exception) -> SoftabsaError:
    return SoftabsaError(
        f"Cannot download the model {model!r}: {str(cause).partition('\n')[0].rstrip('.')}. "
        "Check its name and the connection to huggingface.co and try again, or specify the path "
        "of a local model directory."
    )


@lru_cache(maxsize=256)
def _hash_file(file: Path, size: int, ctime_ns: int) -> str:
    """Return the SHA-256 of `file`. `size` and `ctime_ns` only invalidate the `lru_cache` entry."""
    with file.open("rb") as content:
        return file_digest(content, "sha256").hexdigest()


def save_weight_delta(
    fine_tuned_weights: dict[str, Floats],
    base_weights: dict[str, Floats],
    base_model_name: str,
    file: Path,
) -> None:
    """Write `fine_tuned_weights` minus `base_weights` to `file`, quantised with a scale per row."""
    arrays = {_BASE_MODEL_KEY: np.array(base_model_name)}
    for name, weights in fine_tuned_weights.items():
        delta = weights - base_weights[name]
        scale = np.abs(delta).max(axis=-1, keepdims=True) / DELTA_QUANTISATION_LEVELS
        arrays[name] = np.round(delta / np.where(scale, scale, 1)).astype(np.int8)
        arrays[name + _SCALE_KEY_SUFFIX] = scale
    np.savez_compressed(file, allow_pickle=False, **arrays)


def read_base_model_name(file: Path) -> str:
    """Return the name of the model that the weight delta in `file` applies to."""
    try:
        with np.load(file) as arrays:
            return str(arrays[_BASE_MODEL_KEY])
    except (BadZipFile, EOFError, ValueError) as error:
        raise SoftabsaError(f"{file} is corrupt: {error}") from error


def apply_weight_delta(weights: dict[str, Floats], file: Path) -> None:
    """Add the weight delta in `file` to the base model's `weights`, in place."""
    with np.load(file) as arrays:
        for name in weights.keys() & arrays.keys():
            weights[name] += arrays[name] * arrays[name + _SCALE_KEY_SUFFIX]
