"""Search indexes over distinct texts: clause embeddings, words and clause-problem weights."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from softabsa.text.clauses import normalise_text, split_clauses
from softabsa.utils.arrays import Bools, EncodeFunction, Floats, Ints
from softabsa.utils.parallel import map_in_threads

if TYPE_CHECKING:
    import pandas as pd

WORD_PATTERN = re.compile(r"\d+(?:\.\d+)+|[^\W_]+(?:'[^\W_]+)?")
# Embeddings are multiplied by this value and stored as int8. They have unit length and hundreds of
# dimensions, so no component approaches the limit of 127 / 400.
QUANTISATION_SCALE = 400
VECTORS_PER_BLOCK = 1024  # a block fits in the CPU cache after conversion to float32
TEXTS_PER_BATCH = 10_000

# The origin, on which embeddings are centred, is a weighted mean of the problem examples (weight 1
# each) and of the mean clause embedding (weight: the clause count minus 1, up to this value).
ORIGIN_CORPUS_WEIGHT = 500
# A query's similarity to a problem is a weighted mean of its similarities to the problem's nearest
# example and to the centroid of the problem's examples.
NEAREST_EXAMPLE_WEIGHT = 0.4
NO_PROBLEM_SIMILARITY = 0.35  # similarity of the "no problem" class in the softmax over problems
PROBLEM_WEIGHT_TEMPERATURE = 0.055  # temperature of that softmax
PROBLEMS_PER_CLAUSE = 3
# A previous index is reused only if the origin moved less than this distance, which is smaller than
# the quantisation error of one vector.
MAX_ORIGIN_SHIFT = 1e-3


@dataclass(frozen=True)
class TextIndex:
    """The quantised clause embeddings and the words of distinct texts, as flat arrays.

    Text `i` has the hash `keys[i]`, the next `n_clauses[i]` rows of `vectors`, and the next
    `n_words[i]` items of `words`.
    """

    keys: NDArray[np.uint64]
    n_clauses: Ints
    vectors: NDArray[np.int8]
    n_words: Ints
    words: Ints
    """Indices into `vocabulary`, distinct within each text."""
    vocabulary: list[str]

    def map_vector_blocks[Result](
        self, function: Callable[[Floats], Result], start_index: int = 0
    ) -> list[Result]:
        """Apply `function` in threads to float32 blocks of `vectors[start_index:]`.

        The blocks are still multiplied by `QUANTISATION_SCALE`.
        """
        starts = range(start_index, len(self.vectors), VECTORS_PER_BLOCK)
        blocks = [self.vectors[start : start + VECTORS_PER_BLOCK] for start in starts]
        return map_in_threads(lambda block: function(block.astype(np.float32)), blocks)


def split_search_words(normalised_text: str) -> list[str]:
    """Split a text into words, so that "can't" equals "cant" and a version number is one word."""
    return WORD_PATTERN.findall(normalised_text.replace("'", ""))


def build_text_index(
    texts: pd.Series, encode: EncodeFunction, previous: TextIndex | None
) -> TextIndex:
    """Build the index of `texts`, a series whose index holds the hash of each text.

    Texts that are already in `previous` come first and are not encoded again. The other texts of
    `previous` are dropped, together with the words that only they contain.
    """
    previous_words = previous.vocabulary if previous else []
    word_indices = {word: index for index, word in enumerate(previous_words)}
    new_texts = texts[~texts.index.isin(previous.keys)] if previous else texts
    parts = (
        [_select_texts(previous, texts.index.get_indexer(previous.keys) >= 0)] if previous else []
    )
    parts += [
        _index_batch(new_texts.iloc[start : start + TEXTS_PER_BATCH], encode, word_indices)
        for start in range(0, len(new_texts), TEXTS_PER_BATCH)
    ]
    chunks_by_field = {
        name: [getattr(part, name) for part in parts]
        for name in ("keys", "n_clauses", "vectors", "n_words", "words")
    }
    parts.clear()
    arrays = {name: _concatenate_and_clear(chunks) for name, chunks in chunks_by_field.items()}
    is_used = np.zeros(len(word_indices), bool)
    is_used[arrays["words"]] = True
    # Renumber the words, because the unused ones are removed from the vocabulary.
    arrays["words"] = (is_used.cumsum(dtype=np.int32) - 1)[arrays["words"]]
    vocabulary = [word for word, index in word_indices.items() if is_used[index]]
    return TextIndex(**arrays, vocabulary=vocabulary)


def _concatenate_and_clear(chunks: list[NDArray[Any]]) -> NDArray[Any]:
    """Concatenate `chunks`, freeing each once copied, so the data is never in memory twice."""
    end = sum(map(len, chunks))
    result = np.empty((end, *chunks[0].shape[1:]), chunks[0].dtype)
    while chunks:
        chunk = chunks.pop()
        result[end - len(chunk) : end] = chunk
        end -= len(chunk)
    return result


def _select_texts(index: TextIndex, is_selected: Bools) -> TextIndex:
    if is_selected.all():
        return index
    return TextIndex(
        index.keys[is_selected],
        index.n_clauses[is_selected],
        index.vectors[is_selected.repeat(index.n_clauses)],
        index.n_words[is_selected],
        index.words[is_selected.repeat(index.n_words)],
        index.vocabulary,
    )


def _index_batch(
    texts: pd.Series, encode: EncodeFunction, word_indices: dict[str, int]
) -> TextIndex:
    """Index `texts`, adding new words to `word_indices`. The result's `vocabulary` is empty."""
    clauses_by_text = [
        [normalise_text(clause) for clause in split_clauses(text)] or [""] for text in texts
    ]
    words_by_text = [
        [
            word_indices.setdefault(word, len(word_indices))
            for word in dict.fromkeys(split_search_words(" ".join(clauses)))
        ]
        for clauses in clauses_by_text
    ]
    vectors = encode(list(chain.from_iterable(clauses_by_text)))
    return TextIndex(
        texts.index.to_numpy(),
        np.array([len(clauses) for clauses in clauses_by_text], np.int32),
        np.rint(vectors * QUANTISATION_SCALE).clip(-127, 127).astype(np.int8),
        np.array([len(words) for words in words_by_text], np.int32),
        np.fromiter(chain.from_iterable(words_by_text), np.int32),
        [],
    )


@dataclass(frozen=True)
class SemanticIndex:
    """Precomputed arrays for comparing a query's embedding with each clause of a `TextIndex`."""

    origin: Floats
    """Subtracted from every embedding: the component that all reviews share is uninformative."""
    n_examples: Ints
    examples: Floats
    """Centred unit embeddings of problem examples. Problem `i` has the next `n_examples[i]`."""
    distances: Floats
    """Each clause's distance from `origin`."""
    clause_problems: Ints
    """The indices of each clause's PROBLEMS_PER_CLAUSE most probable problems."""
    clause_weights: Floats
    """The square roots of the probabilities of `clause_problems`."""

    def select_clauses(self, is_selected: Bools) -> SemanticIndex:
        """Return the index restricted to the clauses where `is_selected` is true."""
        clause_fields = ("distances", "clause_problems", "clause_weights")
        return replace(self, **{name: getattr(self, name)[is_selected] for name in clause_fields})

    def compute_cosines(self, text_index: TextIndex, vector: Floats) -> Floats:
        """Return the cosine of `vector` with each clause, after centring both on `origin`."""
        query = _normalise_rows(vector - self.origin)
        dot_products = (
            np.concatenate(text_index.map_vector_blocks(lambda block: block @ query))
            / QUANTISATION_SCALE
        )
        return np.asarray((dot_products - self.origin @ query) / self.distances)

    def compute_problem_overlaps(self, vector: Floats) -> Floats:
        """Return, per clause, the overlap of its problem probabilities with those of `vector`.

        The overlap is the Bhattacharyya coefficient: the sum over problems of sqrt(p * q).
        """
        query = _normalise_rows(vector - self.origin)
        nearest_similarities = np.maximum.reduceat(
            self.examples @ query, _compute_start_indices(self.n_examples)
        )
        centroid_similarities = _compute_problem_centroids(self.examples, self.n_examples) @ query
        weights = _compute_problem_weights(
            NEAREST_EXAMPLE_WEIGHT * nearest_similarities
            + (1 - NEAREST_EXAMPLE_WEIGHT) * centroid_similarities
        )
        return np.asarray(np.einsum("ij,ij->i", weights[self.clause_problems], self.clause_weights))


def build_semantic_index(
    text_index: TextIndex,
    problems: Sequence[Sequence[str]],
    encode: EncodeFunction,
    previous: SemanticIndex | None = None,
) -> SemanticIndex:
    """Build the semantic index of the clauses of `text_index`.

    `problems` holds the example texts of each problem, and may be empty. `previous` must cover a
    prefix of the clauses. Its rows are reused unless the problems changed or the origin moved.
    """
    n_examples = np.array([len(examples) for examples in problems], np.int32)
    examples = encode([normalise_text(example) for problem in problems for example in problem])
    corpus_mean = text_index.vectors.mean(axis=0, dtype=np.float64) / QUANTISATION_SCALE
    corpus_weight = min(len(text_index.vectors) - 1, ORIGIN_CORPUS_WEIGHT)
    origin = (
        (examples.sum(axis=0) + corpus_weight * corpus_mean) / (len(examples) + corpus_weight + 1)
    ).astype("f")
    block_results = []
    if (
        previous
        and np.linalg.norm(origin - previous.origin) < MAX_ORIGIN_SHIFT
        and np.array_equal(n_examples, previous.n_examples)
        and np.array_equal(_normalise_rows(examples - previous.origin), previous.examples)
    ):
        origin = previous.origin
        block_results = [(previous.distances, previous.clause_problems, previous.clause_weights)]
    examples = _normalise_rows(examples - origin)
    centroids = _compute_problem_centroids(examples, n_examples)

    def index_block(block: Floats) -> tuple[Floats, Ints, Floats]:
        points = block / QUANTISATION_SCALE - origin
        distances = np.sqrt(np.vecdot(points, points))
        weights = _compute_problem_weights(points @ centroids.T / distances[:, None])
        return distances, *_select_top_problems(weights)

    n_reused_clauses = len(block_results[0][0]) if block_results else 0
    block_results += text_index.map_vector_blocks(index_block, start_index=n_reused_clauses)
    clause_arrays = map(np.concatenate, zip(*block_results, strict=True))
    return SemanticIndex(origin, n_examples, examples, *clause_arrays)


def _select_top_problems(weights: Floats) -> tuple[Ints, Floats]:
    """Return the columns and values of each row's `PROBLEMS_PER_CLAUSE` largest weights.

    Repeated `argmax` is much faster than sorting. Overwrites `weights`.
    """
    rows = np.arange(len(weights))
    top_columns = np.empty_like(weights[:, :PROBLEMS_PER_CLAUSE], np.int32)
    top_weights = np.empty_like(top_columns, weights.dtype)
    for rank in range(top_columns.shape[1]):
        top_columns[:, rank] = columns = weights.argmax(axis=1)
        top_weights[:, rank], weights[rows, columns] = weights[rows, columns], -1
    return top_columns, top_weights


def _compute_problem_weights(similarities: Floats) -> Floats:
    """Return the square roots of a softmax over the problems and a "no problem" class."""
    odds = np.exp((similarities - NO_PROBLEM_SIMILARITY) / PROBLEM_WEIGHT_TEMPERATURE)
    return np.asarray(np.sqrt(odds / (1 + odds.sum(axis=-1, keepdims=True))))


def _compute_problem_centroids(examples: Floats, n_examples: Ints) -> Floats:
    return _normalise_rows(np.add.reduceat(examples, _compute_start_indices(n_examples)))


def _compute_start_indices(sizes: Ints) -> Ints:
    return np.asarray(sizes.cumsum() - sizes)


def _normalise_rows(rows: Floats) -> Floats:
    return np.asarray(rows / np.linalg.norm(rows, axis=-1, keepdims=True))
