"""Matching of clauses to the problems that the encoder does not predict, by their examples.

The method is kernel ridge regression.

The score for a problem is near 1 among its examples, and near 0 among those of another problem or
far from all examples. One threshold therefore suits any encoder and any catalogue.

Negative examples report none of the problems. They are the vague complaints, such as "bad app",
and unless a large catalogue is matched, background examples: sentences about unrelated built-in
problems.
"""

import math
from collections.abc import Callable, Collection, Sequence
from copy import copy
from hashlib import sha256
from itertools import chain
from typing import Self
from zlib import crc32

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve
from scipy.special import expit, softmax

from softabsa.named.fine_tuned_encoder import FineTunedEncoder
from softabsa.named.new_aspects import normalise_vectors
from softabsa.problems.problem import Problem
from softabsa.taxonomy.schema import Taxonomy
from softabsa.text.clauses import normalise_text
from softabsa.text.words import extract_specific_words
from softabsa.utils.arrays import Bools, EncodeFunction, Floats, Ints
from softabsa.utils.cache import get_or_build_cached_files
from softabsa.utils.hashing import compute_fingerprint
from softabsa.utils.parallel import map_in_threads

# Word overlap supplements the embeddings, which underweight a rare word that two clauses share.
LEXICAL_SIMILARITY_WEIGHT = 0.2
STEM_LENGTH = 5  # matches "verify" with "verification", and ignores typos at the end of a word
N_HASH_BUCKETS = 2**18

LARGE_CATALOGUE_MIN_EXAMPLES = 1000  # with fewer examples in all, a catalogue is small
BACKGROUND_EXAMPLES_PER_PROBLEM = 4
MAX_BACKGROUND_SIMILARITY = 0.5  # a more similar sentence may report one of the problems

KERNEL_GAMMA, KERNEL_RIDGE_ALPHA = 2.0, 0.3
MIN_MATCH_SCORE = 0.23
# With few problems the score is unreliable, so a match also needs this similarity to an example.
MIN_SMALL_CATALOGUE_SIMILARITY = 0.45
# Adding or removing an example that is less similar to a clause changes only borderline matches.
MIN_NEAR_EXAMPLE_COSINE = 0.5
MATCH_TEMPERATURE = 0.05  # of the softmax or sigmoid that converts scores to memberships
TRACKED_SIMILARITY_BOUNDS = (0.38, 0.5)  # range of a tracked problem's similarity threshold
# A clause can match a tracked problem while being this much more similar to a catalogue example.
TRACKED_SIMILARITY_MARGIN = 0.3
MATCH_BLOCK_SIZE = 256  # clauses per block, small enough for the CPU cache
N_MATCHER_REPLICATES = 5  # bootstrap resamples per estimate of stability
MIN_MATCHES_FOR_STABILITY = 3


class ClauseSimilarity:
    """Similarity to the reference clauses `texts`: a weighted sum of semantic and lexical cosines.

    Embeddings are centred on the mean of `baseline_vectors`, which defaults to `vectors`. All texts
    must be normalised, and lists of texts must not be empty.
    """

    def __init__(
        self, texts: Sequence[str], vectors: Floats, baseline_vectors: Floats | None = None
    ) -> None:
        self._mean_vector = (vectors if baseline_vectors is None else baseline_vectors).mean(axis=0)
        document_counts = _hash_stems(texts).sum(axis=0)
        self._idf = (1 + np.log((1 + len(texts)) / (1 + document_counts))).astype(np.float32)
        self._embeddings, self._tfidf = self._compute_features(texts, vectors)
        self._tfidf_transposed = self._tfidf.T.tocsr()

    @property
    def cache_key(self) -> str:
        """The key for caching results derived from `compute_pairwise_similarities`."""
        arrays = self._embeddings, self._tfidf.data, self._tfidf.indices, self._tfidf.indptr
        digest = sha256(b"".join(map(np.ndarray.tobytes, arrays))).hexdigest()
        return f"{digest} {LEXICAL_SIMILARITY_WEIGHT}"

    def compute_pairwise_similarities(self, rows: Ints | slice = slice(None)) -> Floats:
        """Return the similarity matrix of the reference clauses in `rows`."""
        embeddings, tfidf = self._embeddings[rows], self._tfidf[rows]
        similarities = _combine_cosines(embeddings, tfidf, embeddings.T, tfidf.T)
        np.fill_diagonal(similarities, 1)
        return similarities

    def compute_similarities(self, texts: Sequence[str], vectors: Floats) -> Floats:
        """Return similarities of at most 1, with shape (texts, reference clauses)."""
        return _combine_cosines(
            *self._compute_features(texts, vectors), self._embeddings.T, self._tfidf_transposed
        )

    def centre_and_normalise_vectors(self, vectors: Floats) -> Floats:
        """Return the unit vectors whose dot products are the semantic part of the similarity."""
        return normalise_vectors(vectors - self._mean_vector).astype(np.float32, copy=False)

    def _compute_features(
        self, texts: Sequence[str], vectors: Floats
    ) -> tuple[Floats, sparse.csr_array]:
        tfidf = _hash_stems(texts)
        tfidf.data *= self._idf[tfidf.indices]
        tfidf.data /= np.sqrt(tfidf.power(2).sum(axis=1)).repeat(np.diff(tfidf.indptr))
        return self.centre_and_normalise_vectors(vectors), tfidf


def _combine_cosines(
    embeddings: Floats,
    tfidf: sparse.csr_array,
    other_embeddings: Floats,
    other_tfidf: sparse.sparray,
) -> Floats:
    """Return similarities. `other_embeddings` and `other_tfidf` have one column per clause."""
    similarities = (LEXICAL_SIMILARITY_WEIGHT * tfidf @ other_tfidf).toarray()
    similarities += ((1 - LEXICAL_SIMILARITY_WEIGHT) * embeddings) @ other_embeddings
    return np.asarray(similarities)


def _hash_stems(texts: Sequence[str]) -> sparse.csr_array:
    """Return a binary matrix with one row per text and one column per hash bucket of stems.

    Stop words, sentiment words and generic complaint words such as "fix" are skipped.
    """
    rows = [
        sorted(
            {
                crc32(word[:STEM_LENGTH].encode()) % N_HASH_BUCKETS
                for word in extract_specific_words(text)
            }
        )
        for text in texts
    ]
    columns = np.array([column for row in rows for column in row], np.int32)
    row_starts = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    ones = np.ones(len(columns), np.float32)
    return sparse.csr_array((ones, columns, row_starts), shape=(len(rows), N_HASH_BUCKETS))


class ProblemMatcher:
    """Matches normalised clauses to `problems`, with `vague_complaints` as negative examples.

    A clause matches at most one catalogue or discovered problem, the one with the highest score.
    Tracked problems do not compete: each also matches every clause that is about as similar to its
    examples as to any other example that is used. The problems in `predicted_ids` match no
    clause, because the encoder predicts them.
    """

    def __init__(
        self,
        problems: Sequence[Problem],
        vague_complaints: Sequence[str],
        encode: EncodeFunction,
        min_score: float = MIN_MATCH_SCORE,
        predicted_ids: Collection[str] = (),
    ) -> None:
        self.problems = list(problems)
        self.vague_complaints = list(vague_complaints)
        self.min_score = min_score
        self.predicted_ids = predicted_ids
        examples_by_problem = [
            [] if problem.id in predicted_ids else [*map(normalise_text, problem.examples)]
            for problem in problems
        ]
        examples = [*chain(*examples_by_problem)]
        # In a large catalogue, the problems are negative examples for each other.
        self._is_small_catalogue = bool(examples) and (
            bool(predicted_ids) or len(examples) < LARGE_CATALOGUE_MIN_EXAMPLES
        )
        negative_examples = [*map(normalise_text, vague_complaints)]
        if self._is_small_catalogue:
            negative_examples += select_background_examples(examples, encode)
        texts = examples + negative_examples
        self._similarity = ClauseSimilarity(texts, encode(texts))
        class_sizes = [*map(len, examples_by_problem), len(negative_examples)]
        # Each example's problem index, or `len(problems)` for a negative example.
        self._example_classes = np.arange(len(class_sizes)).repeat(class_sizes)
        self._tracked_thresholds = {
            index: _compute_tracked_threshold(
                self._similarity.compute_pairwise_similarities(
                    np.flatnonzero(self._example_classes == index)
                )
            )
            for index, problem in enumerate(problems)
            if problem.origin == "tracked"
        }
        self._is_untracked = ~np.isin(self._example_classes, list(self._tracked_thresholds))
        discovered_indices = [
            index for index, problem in enumerate(problems) if problem.origin == "found"
        ]
        self._is_discovered = np.isin(self._example_classes, discovered_indices)
        [self._weights] = self._load_or_fit_weights([self._is_untracked])

    @property
    def example_based_problems(self) -> list[Problem]:
        """The problems that are matched by their examples."""
        return [problem for problem in self.problems if problem.id not in self.predicted_ids]

    def replace_problem_metadata(self, problems: Sequence[Problem]) -> Self:
        """Return a copy that uses `problems`, without refitting.

        `problems` must have the same order, origins and examples as `self.problems`.
        """
        matcher = copy(self)
        matcher.problems = list(problems)
        return matcher

    def match_clauses(self, texts: Sequence[str], vectors: Floats) -> pd.DataFrame:
        """Return one row per match, with the `clause` index, `problem` index and `membership`."""
        blocks = self._map_similarity_blocks(
            texts,
            vectors,
            lambda similarities: self._compute_memberships(similarities, self._weights),
        )
        # The zero-row slice sets the shape if `texts` is empty.
        memberships = np.concatenate([self._weights[:0, :-1], *blocks])
        rows, columns = memberships.nonzero()
        return pd.DataFrame(
            {"clause": rows, "problem": columns, "membership": memberships[rows, columns]}
        )

    def compute_scores(self, texts: Sequence[str], vectors: Floats) -> Floats:
        """Return regression scores of shape (clauses, problems). Tracked problems score 0."""
        blocks = self._map_similarity_blocks(
            texts, vectors, lambda similarities: self._predict_scores(similarities, self._weights)
        )
        return np.concatenate([self._weights[:0], *blocks])[:, :-1]

    def is_near_examples(
        self, vectors: Floats, examples: Sequence[str], encode: EncodeFunction
    ) -> Bools:
        """Return whether adding or removing `examples` could change each clause's matches."""
        example_embeddings = self._similarity.centre_and_normalise_vectors(
            encode([normalise_text(example) for example in examples])
        )
        cosines = self._similarity.centre_and_normalise_vectors(vectors) @ example_embeddings.T
        return np.asarray(cosines.max(axis=1) >= MIN_NEAR_EXAMPLE_COSINE)

    def estimate_stabilities(
        self, texts: Sequence[str], vectors: Floats, seed: int
    ) -> dict[str, float]:
        """Return the mean Jaccard index of each problem's matches under resampled examples, by id.

        Problems that match fewer than `MIN_MATCHES_FOR_STABILITY` of `texts` are omitted.
        """
        if not len(texts) or not self.example_based_problems:
            return {}
        rng = np.random.default_rng(seed)
        masks = [self._resample_examples(rng) for _ in range(N_MATCHER_REPLICATES)]
        weights = self._load_or_fit_weights([self._is_untracked & mask for mask in masks])
        fits = [(self._weights, np.ones_like(masks[0])), *zip(weights, masks, strict=True)]

        def compute_memberships_per_fit(similarities: Floats) -> Floats:
            return np.array([self._compute_memberships(similarities, *fit) for fit in fits])

        blocks = self._map_similarity_blocks(texts, vectors, compute_memberships_per_fit)
        is_match = np.concatenate(blocks, axis=1) > 0
        is_original_match, is_resampled_match = is_match[0], is_match[1:]
        intersection_sizes = (is_original_match & is_resampled_match).sum(axis=1)
        union_sizes = (is_original_match | is_resampled_match).sum(axis=1)
        jaccard = intersection_sizes / union_sizes.clip(1)
        indices = np.flatnonzero(is_original_match.sum(axis=0) >= MIN_MATCHES_FOR_STABILITY)
        return {self.problems[index].id: float(jaccard[:, index].mean()) for index in indices}

    def _resample_examples(self, rng: np.random.Generator) -> Bools:
        """Return a mask of the examples in a bootstrap sample that is stratified by problem."""
        classes = self._example_classes
        sizes = np.bincount(classes)
        sampled_rows = (sizes.cumsum() - sizes)[classes] + rng.integers(sizes[classes])
        return np.isin(np.arange(len(sampled_rows)), sampled_rows)

    def _map_similarity_blocks(
        self, texts: Sequence[str], vectors: Floats, function: Callable[[Floats], Floats]
    ) -> list[Floats]:
        """Apply `function` to the similarities of each block of `texts`, in a thread pool."""
        blocks = [
            slice(start, start + MATCH_BLOCK_SIZE)
            for start in range(0, len(texts), MATCH_BLOCK_SIZE)
        ]

        def process_block(block: slice) -> Floats:
            return function(self._similarity.compute_similarities(texts[block], vectors[block]))

        return map_in_threads(process_block, blocks)

    def _load_or_fit_weights(self, example_masks: list[Bools]) -> Floats:
        """Return `_fit_weights(example_masks)`, from the disk cache for a large catalogue.

        Fitting a large catalogue takes seconds, and its examples rarely change.
        """
        n_examples = len(self._example_classes)
        if n_examples < LARGE_CATALOGUE_MIN_EXAMPLES:
            return self._fit_weights(example_masks)
        inputs = (
            self._similarity.cache_key,
            self._example_classes.tolist(),
            np.packbits(example_masks).tolist(),
        )
        key = compute_fingerprint(inputs, KERNEL_GAMMA, KERNEL_RIDGE_ALPHA)
        files = get_or_build_cached_files(
            kind="regression",
            key=key,
            build=lambda: {"weights": self._fit_weights(example_masks).tobytes()},
        )
        weights = np.frombuffer(files["weights"], np.float32)
        return weights.reshape(len(example_masks), n_examples, -1)

    def _fit_weights(self, example_masks: list[Bools]) -> Floats:
        """Fit one regression per mask, and return weights of shape (masks, examples, problems + 1).

        The last column is the class of the negative examples.
        """
        targets = np.eye(len(self.problems) + 1, dtype=np.float32)[self._example_classes]

        def solve_regression(is_used: Bools) -> Floats:
            kernel = _compute_kernel(
                self._similarity.compute_pairwise_similarities(np.flatnonzero(is_used))
            )
            kernel[np.diag_indices_from(kernel)] += KERNEL_RIDGE_ALPHA
            factor = cho_factor(kernel.T, overwrite_a=True, check_finite=False)
            weights = np.zeros_like(targets)
            weights[is_used] = cho_solve(factor, targets[is_used], check_finite=False)
            return weights

        return np.array([solve_regression(is_used) for is_used in example_masks])

    def _predict_scores(self, similarities: Floats, weights: Floats) -> Floats:
        scores = _compute_kernel(similarities) @ weights
        if self._is_small_catalogue:
            classes, class_starts = np.unique(self._example_classes, return_index=True)
            max_similarities = np.maximum.reduceat(similarities, class_starts, axis=1)
            scores[:, classes[:-1]] *= max_similarities[:, :-1] >= MIN_SMALL_CATALOGUE_SIMILARITY
        return np.asarray(scores)

    def _compute_memberships(
        self, similarities: Floats, weights: Floats, is_used: Bools | bool = True
    ) -> Floats:
        """Return memberships of shape (clauses, problems), with 0 for non-matches.

        Each is a softmax of the scores (Equation 1 of the Soft-Aspect paper), or for a tracked
        problem a sigmoid of the similarity to those of its examples that `is_used` selects.
        """
        scores = self._predict_scores(similarities, weights)
        # The last column is the negative class, so a match must exceed both it and `min_score`.
        scores[:, -1] = np.maximum(scores[:, -1], self.min_score)
        is_best = np.arange(len(self.problems)) == scores.argmax(axis=1)[:, None]
        memberships = softmax(scores / MATCH_TEMPERATURE, axis=1)[:, :-1] * is_best
        if self._tracked_thresholds:
            # Discovered problems are excluded: their examples are clauses of the same reviews, so
            # no tracked example could be as similar.
            max_other_similarities = similarities.max(
                axis=1, where=self._is_untracked & ~self._is_discovered, initial=0
            )
            for index, min_similarity in self._tracked_thresholds.items():
                thresholds = np.maximum(
                    max_other_similarities - TRACKED_SIMILARITY_MARGIN, min_similarity
                )
                tracked_similarities = similarities[:, (self._example_classes == index) & is_used]
                margins = (
                    tracked_similarities.max(axis=1) + tracked_similarities.mean(axis=1)
                ) / 2 - thresholds
                memberships[:, index] = expit(margins / MATCH_TEMPERATURE) * (margins > 0)
        return np.asarray(memberships)


def select_background_examples(examples: Sequence[str], encode: EncodeFunction) -> list[str]:
    """Return built-in catalogue sentences that are dissimilar to all the normalised `examples`.

    These are negative examples for a small catalogue. With only vague complaints as negatives, any
    specific complaint would match one of its few problems.
    """
    texts = [
        normalise_text(text)
        for problem in Taxonomy.load().problems
        for text in problem.examples[:BACKGROUND_EXAMPLES_PER_PROBLEM]
    ]
    max_similarities = (
        ClauseSimilarity(texts, encode(texts))
        .compute_similarities(examples, encode(examples))
        .max(axis=0)
    )
    return [
        text
        for text, similarity in zip(texts, max_similarities, strict=True)
        if similarity < MAX_BACKGROUND_SIMILARITY
    ]


def _compute_tracked_threshold(similarities: Floats) -> float:
    """Return a tracked problem's similarity threshold from its examples' pairwise `similarities`.

    Very similar examples indicate a narrow problem, which gets a higher threshold.
    """
    n_examples = len(similarities)
    cohesion = (similarities.sum() - n_examples) / max(similarities.size - n_examples, 1)
    return float(np.clip(0.75 * cohesion, *TRACKED_SIMILARITY_BOUNDS))


def _compute_kernel(similarities: Floats) -> Floats:
    """Return an exponential kernel: about 1 for identical clauses, and 0 for unrelated ones."""
    kernel = similarities - 1
    kernel *= KERNEL_GAMMA
    np.exp(kernel, out=kernel)
    kernel -= math.exp(-KERNEL_GAMMA)
    return kernel


def build_catalogue_problems(taxonomy: Taxonomy) -> list[Problem]:
    """Return the problems of `taxonomy`, each with its name as an additional example."""
    return [
        Problem(
            problem.id,
            problem.name,
            "catalogue",
            (*problem.examples, problem.name),
            problem.is_request,
            problem.aspect_id,
            definition=problem.definition,
        )
        for problem in taxonomy.problems
    ]


def build_matcher(
    problems: Sequence[Problem], taxonomy: Taxonomy, encoder: FineTunedEncoder
) -> ProblemMatcher:
    """Return a matcher for those `problems` that `encoder` does not predict.

    A catalogue problem to which `taxonomy` adds examples is both predicted and matched.
    """
    extended_ids = {
        entry.id for aspect in taxonomy.aspects for entry in aspect.problems if entry.examples
    }
    predicted_ids = {problem.id for problem in problems} & {*encoder.layout.problem_ids}
    return ProblemMatcher(
        problems,
        taxonomy.vague_complaints,
        encoder.encode,
        predicted_ids=predicted_ids - extended_ids,
    )
