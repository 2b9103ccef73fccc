"""Reads a model's configuration, weights and tokenizer without torch or transformers."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import ml_dtypes  # noqa: F401 (registers bfloat16 with NumPy, for weights of that type)
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from softabsa.encoding.model_files import (
    MAX_TOKENS,
    WEIGHT_DELTA_FILE,
    apply_weight_delta,
    fetch_model,
    read_base_model_name,
)
from softabsa.exceptions import SoftabsaError
from softabsa.utils.arrays import Floats

BERT_SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")


@dataclass(frozen=True)
class TransformerCheckpoint:
    """A transformer in Hugging Face's file format."""

    config: dict[str, Any]
    weights: dict[str, Floats]
    """float32 arrays, by their parameter names in transformers' base model."""
    tokenizer_json: str
    """The `tokenizers` library's JSON, with truncation to MAX_TOKENS and no padding."""

    @classmethod
    def load(cls, model: str) -> Self:
        """Load `model`, a Hugging Face name or a directory, and download it if necessary.

        A directory with WEIGHT_DELTA_FILE stores only the difference from a base model's weights.
        """
        if (delta_file := Path(model) / WEIGHT_DELTA_FILE).is_file():
            checkpoint = cls.load(read_base_model_name(delta_file))
            apply_weight_delta(checkpoint.weights, delta_file)
            return checkpoint
        directory = fetch_model(model)
        try:
            config = json.loads((directory / "config.json").read_bytes())
            return cls(config, _read_weights(directory), _read_tokenizer(directory))
        except (OSError, ValueError, SafetensorError) as error:
            raise SoftabsaError(f"Cannot read the model {model!r}: {error}") from error


def _read_weights(directory: Path) -> dict[str, Floats]:
    stored_weights = {
        name: array
        for shard in directory.glob("model*.safetensors")
        for name, array in load_file(shard).items()
    }
    # A checkpoint with a task head prefixes the base model's names, as in "bert.embeddings".
    embedding_name = next(
        (name for name in stored_weights if "embeddings.word_embeddings" in name), None
    )
    if embedding_name is None:
        raise ValueError(f"{directory} has no model.safetensors with a BERT-family encoder.")
    prefix = embedding_name.partition("embeddings.")[0]

    def normalise_name(name: str) -> str:
        """Remove `prefix`, and rename the original BERT's gamma and beta to weight and bias."""
        return name.removeprefix(prefix).replace(".gamma", ".weight").replace(".beta", ".bias")

    return {
        normalise_name(name): array.astype(np.float32) for name, array in stored_weights.items()
    }


def _read_tokenizer(directory: Path) -> str:
    if (file := directory / "tokenizer.json").is_file():
        tokenizer = json.loads(file.read_bytes())
    else:
        tokenizer = _build_wordpiece_tokenizer(directory)
    truncation = {
        "max_length": MAX_TOKENS,
        "direction": "Right",
        "strategy": "LongestFirst",
        "stride": 0,
    }
    return json.dumps(tokenizer | {"truncation": truncation, "padding": None})


def _build_wordpiece_tokenizer(directory: Path) -> dict[str, Any]:
    """Return the tokenizer.json content of a BERT tokenizer for the vocab.txt in `directory`.

    It is built as a dict because the constructors differ between tokenizers 0.23 and 1.0.
    """
    settings_file = directory / "tokenizer_config.json"
    settings = json.loads(settings_file.read_bytes()) if settings_file.is_file() else {}
    with (directory / "vocab.txt").open(encoding="utf-8") as lines:
        token_ids = {line.removesuffix("\n"): index for index, line in enumerate(lines)}
    if missing_tokens := [token for token in BERT_SPECIAL_TOKENS if token not in token_ids]:
        raise ValueError(f"vocab.txt lacks the special tokens {', '.join(missing_tokens)}.")
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": token_ids[token], "content": token, "special": True, **flags}
            for token in BERT_SPECIAL_TOKENS
        ],
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": settings.get("tokenize_chinese_chars", True),
            "strip_accents": settings.get("strip_accents"),
            "lowercase": settings.get("do_lower_case", True),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "BertProcessing",
            "cls": ["[CLS]", token_ids["[CLS]"]],
            "sep": ["[SEP]", token_ids["[SEP]"]],
        },
        "model": {
            "type": "WordPiece",
            "vocab": token_ids,
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
    }
