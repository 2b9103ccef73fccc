"""CPU inference for transformers on ONNX Runtime, without importing torch or transformers."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import batched
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from tokenizers import Tokenizer

from softabsa.encoding.model_files import compute_model_key
from softabsa.utils.arrays import Floats, Ints, pool_mean
from softabsa.utils.cache import CachedFiles, get_or_build_cached_files
from softabsa.utils.parallel import map_in_threads

PoolingFunction = Callable[[Floats, Ints], Floats]
"""Maps token states (texts, tokens, dimensions) to one row per text. The second argument has the
index of the space-separated word of each token, without the first and the last special token."""

TEXTS_PER_JOB = 4096
TOKENS_PER_BATCH = 256  # small enough for a layer's activations to fit in the CPU cache
# Bounds the tokenisation time. The tokenizer truncates a text to 128 tokens, which are about 500
# characters, so this limit does not normally change the output.
MAX_INPUT_CHARACTERS = 4000
GRAPH_FILE, TOKENIZER_FILE = "graph.onnx", "tokenizer.json"


class OnnxModel:
    """A tokenizer and an ONNX session. A text's output is independent of the rest of its batch."""

    def __init__(self, graph: bytes, tokenizer_json: str) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # must be set before onnxruntime is imported
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # batches run in parallel, one per thread
        options.log_severity_level = 3  # errors only
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        # tokenizers 1.0 requires `compile`, which 0.23 (installed by the `train` extra) lacks.
        tokenizer: Any = Tokenizer.from_str(tokenizer_json)
        self._tokenize = (
            tokenizer.compile().encode_batch
            if hasattr(tokenizer, "compile")
            else tokenizer.encode_batch_fast
        )

    def __call__(self, texts: Sequence[str], pool: PoolingFunction | None = None) -> Floats:
        """Return one row per text: its embedding, or the result of `pool` if that is given."""
        texts = [text[:MAX_INPUT_CHARACTERS] for text in texts]
        token_ids = [encoding.ids for encoding in self._tokenize(texts)]
        word_indices = self._index_words(texts, token_ids) if pool else []
        batches = list(_batch_by_length(token_ids))

        def run_batch(rows: Ints) -> Floats:
            tokens = np.array([token_ids[row] for row in rows], np.int64)
            [states] = self._session.run(None, {"tokens": tokens})
            if pool is None:
                return pool_mean(states)
            return pool(states, np.array([word_indices[row] for row in rows], np.int64))

        outputs = np.concatenate(map_in_threads(run_batch, batches))
        return outputs[np.concatenate(batches).argsort()]

    def _index_words(self, texts: list[str], token_ids: list[list[int]]) -> list[list[int]]:
        """Return the word index of each token, as `PoolingFunction` describes; [0] if none.

        Each word is tokenised by itself, because tokenizers 1.0 does not report offsets.
        """
        words = list({word for text in texts for word in text.split(" ")})
        encodings = self._tokenize([f" {word}" for word in words], add_special_tokens=False)
        token_counts = {word: len(item.ids) for word, item in zip(words, encodings, strict=True)}
        word_indices = []
        for text, ids in zip(texts, token_ids, strict=True):
            text_words = enumerate(text.split(" "))
            indices = [index for index, word in text_words for _ in range(token_counts[word])]
            # A byte-pair tokenizer splits the first word differently, as no space precedes it.
            n_tokens = max(len(ids) - 2, 1)
            word_indices.append(([0] * (n_tokens - len(indices)) + indices)[:n_tokens])
        return word_indices


def encode_texts(model: str, texts: Sequence[str], pool: PoolingFunction | None = None) -> Floats:
    """Run `model` on `texts`, and return the embedding of each, or its result of `pool`.

    Each job of TEXTS_PER_JOB texts runs on the backend of the active `joblib.parallel_config`.
    """
    texts = list(texts)
    # A batch has texts of one token count, so sorting by length gives each job fuller batches.
    distinct_texts = sorted(set(texts), key=lambda text: (len(text), text)) or [""]
    chunks = batched(distinct_texts, TEXTS_PER_JOB, strict=False)
    outputs = Parallel()(delayed(_encode_chunk)(model, chunk, pool) for chunk in chunks)
    row_by_text = {text: row for row, text in enumerate(distinct_texts)}
    return np.concatenate(outputs)[[row_by_text[text] for text in texts]]


def load_inference_session(model: str) -> OnnxModel:
    """Load `model`, a Hugging Face name or a directory; convert it to ONNX on a cache miss."""
    return _load_cached_model(model, compute_model_key(model))


def _encode_chunk(model: str, texts: Sequence[str], pool: PoolingFunction | None) -> Floats:
    return load_inference_session(model)(texts, pool)


@lru_cache(maxsize=2)
def _load_cached_model(model: str, key: str) -> OnnxModel:
    """Load `model` from the file cache. `key` changes whenever the outputs of `model` could."""

    def build_files() -> CachedFiles:
        # onnx is slow to import, and is needed only on a cache miss.
        from softabsa.encoding.checkpoint import TransformerCheckpoint
        from softabsa.encoding.graph import build_onnx_graph, quantise_graph

        checkpoint = TransformerCheckpoint.load(model)
        graph = quantise_graph(build_onnx_graph(model, checkpoint)).SerializeToString()
        return {GRAPH_FILE: graph, TOKENIZER_FILE: checkpoint.tokenizer_json.encode()}

    files = get_or_build_cached_files("states", key, build_files)
    return OnnxModel(files[GRAPH_FILE], files[TOKENIZER_FILE].decode())


def _batch_by_length(token_ids: Sequence[Sequence[int]]) -> Iterator[Ints]:
    """Yield the indices of equal-length sequences, which need no padding or attention mask."""
    lengths = np.array([len(ids) for ids in token_ids])
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths == length)
        yield from np.array_split(rows, -(-len(rows) * length // TOKENS_PER_BATCH))
