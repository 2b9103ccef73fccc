"""A stored encoder that is fine-tuned to a taxonomy, and the record of what it was trained on."""

import json
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save_file

from softabsa.data import DATA_DIRECTORY
from softabsa.encoding.inference import encode_texts
from softabsa.encoding.model_files import (
    DEFAULT_ENCODER,
    WEIGHT_DELTA_FILE,
    compute_model_key,
    read_base_model_name,
)
from softabsa.exceptions import SoftabsaError
from softabsa.named.readout import READOUT_FILE, OutputLayout, PassageOutputs, Readout
from softabsa.taxonomy.schema import Taxonomy
from softabsa.utils.arrays import EncodeFunction, Floats, Ints, compute_logits
from softabsa.utils.cache import VectorIndex, cache_in_memory
from softabsa.utils.hashing import compute_fingerprint, hash_texts

BUNDLED_ENCODER_DIRECTORY = DATA_DIRECTORY / "fintech-encoder"
LAYOUT_FILE, VOCABULARY_FILE = "outputs.json", "vocabulary.json"
PRECOMPUTED_VECTORS_FILE = "catalogue-vectors.safetensors"

CacheFunction = Callable[[str, EncodeFunction], EncodeFunction]
"""Receives a cache key and a function of texts, and returns a caching wrapper of the function."""

# The encoder is retrained once there are this many user-labelled texts, and then whenever they or
# the unlabelled clauses have grown by these factors since it was last trained.
MIN_LABELS_FOR_FINE_TUNING = 1000
RETRAINING_LABEL_GROWTH_FACTOR = 2
RETRAINING_CLAUSE_GROWTH_FACTOR = 4


@dataclass(frozen=True)
class FineTunedEncoder:
    """A transformer in `directory`, with the readout that predicts the outputs of `layout`."""

    directory: Path
    readout: Readout
    layout: OutputLayout
    vocabulary: list[str]
    """Words of the training texts that have an opinion. Language detection accepts these too."""
    cache: CacheFunction | None = None
    """Caches the results of `encode` and `encode_passages`."""

    @classmethod
    def load(cls, directory: Path) -> FineTunedEncoder:
        """Load the encoder in `directory`. A missing or corrupt file raises `SoftabsaError`."""
        try:
            _check_transformer_files(directory)
            layout = TypeAdapter(OutputLayout).validate_json((directory / LAYOUT_FILE).read_bytes())
            vocabulary = json.loads((directory / VOCABULARY_FILE).read_text())
            readout = Readout(**load_file(directory / READOUT_FILE))
        except (OSError, ValueError, SafetensorError) as error:
            raise SoftabsaError(f"The encoder in {directory} is corrupt: {error}") from error
        return cls(directory, readout, layout, vocabulary)

    def save(self) -> None:
        """Write the readout, layout and vocabulary, but not the transformer."""
        save_file(vars(self.readout), self.directory / READOUT_FILE)
        (self.directory / VOCABULARY_FILE).write_text(json.dumps(self.vocabulary))
        (self.directory / LAYOUT_FILE).write_text(json.dumps(vars(self.layout)))

    @property
    def mention_weights(self) -> Floats:
        """The linear weights of the mention outputs, with the bias in the last row."""
        return self.readout.vector_weights[:, self.layout.mentions]

    @property
    def polarity_weights(self) -> Floats:
        """The linear weights of the polarity outputs, with the bias in the last row."""
        return self.readout.vector_weights[:, self.layout.polarities]

    def with_cache(self, cache: CacheFunction = cache_in_memory) -> FineTunedEncoder:
        """Return a copy that caches its results with `cache`."""
        return replace(self, cache=cache)

    def encode(self, texts: Sequence[str]) -> Floats:
        """Return the embeddings of the normalised `texts`."""
        return self._functions[0](texts)

    def encode_passages(self, texts: Sequence[str]) -> PassageOutputs:
        """Return the embeddings of the normalised `texts`, with the readout's attention outputs."""
        return self.readout.split_rows(self._functions[1](texts))

    def compute_problem_logits(self, passages: PassageOutputs) -> Floats:
        """Return the logits of `passages`, with one column per id of `layout.problem_ids`."""
        columns = self.layout.problems
        linear_logits = compute_logits(passages.vectors, self.readout.vector_weights[:, columns])
        return linear_logits + passages.attention_logits[:, columns]

    @cached_property
    def _functions(self) -> list[EncodeFunction]:
        """The functions behind `encode` and `encode_passages`."""
        pool = partial(self.readout.pool_states, layout=self.layout)
        functions: list[EncodeFunction] = [
            partial(_encode_with_precomputed_vectors, self.directory),
            partial(encode_texts, str(self.directory), pool=pool),
        ]
        if self.cache is None:
            return functions
        return list(map(self.cache, get_cache_keys(self.directory), functions, strict=True))

    def precompute_vectors(self, texts: Sequence[str]) -> None:
        """Save int8 embeddings of `texts`, which every workspace would otherwise compute."""
        keys, rows = np.unique(hash_texts(texts), return_index=True)
        vectors = encode_texts(str(self.directory), [texts[row] for row in rows.tolist()])
        quantised = np.round(127 * vectors / np.abs(vectors).max(axis=1, keepdims=True))
        arrays: dict[str, np.ndarray] = {"keys": keys, "vectors": quantised.astype(np.int8)}
        save_file(arrays, self.directory / PRECOMPUTED_VECTORS_FILE)


def get_cache_keys(directory: Path) -> tuple[str, str]:
    """Return the cache keys of the embeddings and the passage outputs of an encoder `directory`."""
    key = compute_model_key(str(directory))
    return key, compute_fingerprint(key, "passages")


def load_bundled_encoder(encoders_directory: Path | None = None) -> FineTunedEncoder:
    """Load the encoder that is bundled with the package.

    If `encoders_directory` is given, the encoder is copied there and the copy is loaded, so that
    stored models still have their encoder after a package upgrade.
    """
    if encoders_directory is None:
        return FineTunedEncoder.load(BUNDLED_ENCODER_DIRECTORY)
    key = compute_model_key(str(BUNDLED_ENCODER_DIRECTORY))
    directory = encoders_directory / key
    if not directory.is_dir() or compute_model_key(str(directory)) != key:
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True, exist_ok=True)
        for file in BUNDLED_ENCODER_DIRECTORY.iterdir():
            file.copy_into(directory)
    return FineTunedEncoder.load(directory)


@dataclass(frozen=True)
class EncoderTrainingInfo:
    """The training inputs of an existing encoder, or of one that would be fine-tuned now."""

    base: str
    """Name or directory of the base encoder."""
    terms: dict[str, tuple[str, ...]]
    """Terms by aspect id, in the order of the encoder's weight columns."""
    settings: str | None = None
    """Fingerprint of the base weights, the epochs and the seed. None for the bundled encoder."""
    n_labelled: int = 0
    """Number of training texts labelled by the user."""
    n_clauses: int = 0
    """Number of unlabelled clauses used to learn the aspects that have few examples."""

    @classmethod
    def from_bundled_encoder(cls) -> EncoderTrainingInfo:
        """Return the training inputs of the bundled encoder."""
        return cls(DEFAULT_ENCODER, get_terms_by_aspect(Taxonomy.load()))

    def get_aspect_columns(self, taxonomy: Taxonomy) -> list[int | None]:
        """Return the encoder's weight column for each aspect of `taxonomy`, or None if new."""
        columns = {aspect_id: column for column, aspect_id in enumerate(self.terms)}
        # `aspect.formerly` holds the previous ids of a renamed or merged aspect.
        return [
            next((columns[id_] for id_ in (aspect.id, *aspect.formerly) if id_ in columns), None)
            for aspect in taxonomy.aspects
        ]

    def get_retraining_reason(
        self, requested: EncoderTrainingInfo, taxonomy: Taxonomy
    ) -> str | None:
        """Return why this encoder cannot be used instead of the `requested` one, or None if it can.

        The reason is a phrase that callers insert after "because" or "although".
        """
        if self.base != requested.base:
            return f"`model.encoder` is {requested.base}"
        if self.settings not in (None, requested.settings):
            return "the base encoder, `model.epochs` or `seed` has changed"
        aspect_columns = zip(taxonomy.aspects, self.get_aspect_columns(taxonomy), strict=True)
        is_new = [column is None for aspect, column in aspect_columns if not aspect.fallback]
        if sum(is_new) > len(is_new) / 2:
            return (
                f"{sum(is_new)} of the taxonomy's {len(is_new)} aspects (excluding any fallback "
                "aspect) are new to the encoder"
            )
        if requested.n_labelled >= max(
            MIN_LABELS_FOR_FINE_TUNING, RETRAINING_LABEL_GROWTH_FACTOR * self.n_labelled
        ):
            return f"there are now {requested.n_labelled:,} labelled texts to train on"
        if 0 < RETRAINING_CLAUSE_GROWTH_FACTOR * self.n_clauses <= requested.n_clauses:
            return (
                f"there are now at least {RETRAINING_CLAUSE_GROWTH_FACTOR} times as many clauses "
                "as it was trained on"
            )
        return None


def get_terms_by_aspect(taxonomy: Taxonomy) -> dict[str, tuple[str, ...]]:
    """Return the terms of each aspect of `taxonomy`, keyed by aspect id."""
    return {aspect.id: aspect.terms for aspect in taxonomy.aspects}


def _encode_with_precomputed_vectors(directory: Path, texts: Sequence[str]) -> Floats:
    file = directory / PRECOMPUTED_VECTORS_FILE
    if not file.exists():
        return encode_texts(str(directory), texts)
    precomputed = load_file(file)
    index = VectorIndex.from_keys(
        [precomputed["keys"]], partial(_dequantise_rows, precomputed["vectors"])
    )
    return index.get_or_encode(texts, partial(encode_texts, str(directory)))


def _dequantise_rows(quantised_vectors: Ints, rows: Ints) -> Floats:
    vectors = quantised_vectors[rows].astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors


def _check_transformer_files(directory: Path) -> None:
    """Raise if a file of the transformer is missing or truncated, without loading its weights.

    Weights are stored in full, or as a `WEIGHT_DELTA_FILE` of differences from the base encoder.
    """
    if (directory / WEIGHT_DELTA_FILE).exists():
        read_base_model_name(directory / WEIGHT_DELTA_FILE)
        for file in directory.glob("*.safetensors"):
            safe_open(file, "numpy")
        return
    safe_open(directory / "model.safetensors", "numpy")
    for name in ("config.json", "tokenizer_config.json", "tokenizer.json"):
        json.loads((directory / name).read_bytes())
