"""Few-shot classifier for an aspect that the encoder was not trained on.

A sentence embedding underweights a subject that is mentioned in passing, so the classifier has two
parts: corpus keywords that are close to the aspect, and a linear discriminant on clause embeddings.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import logit

from softabsa.named.mentions import MENTION_THRESHOLD
from softabsa.taxonomy.schema import Taxonomy
from softabsa.text.clauses import normalise_text
from softabsa.text.words import extract_content_words
from softabsa.utils.arrays import Bools, EncodeFunction, Floats
from softabsa.utils.hashing import hash_texts

MIN_BACKGROUND_CLAUSES = 1000
MAX_KEYWORD_CANDIDATES, MIN_CLAUSES_PER_KEYWORD = 1500, 3
# On the scale of `_score_words`: a word above the first is a keyword, and the clauses that contain
# a word that reaches the second are used as examples of the aspect.
MIN_KEYWORD_SCORE, CONFIDENT_KEYWORD_SCORE = 0.2, 0.45
MIN_CLAUSES_FOR_FULL_WEIGHT = 10  # the mean of fewer matching clauses is weighted down
DISCRIMINANT_SHRINKAGE = 5  # the `shrinkage` of `compute_whitening_matrix`
# In standard deviations of the discriminant over all clauses: the threshold for a mention, and the
# contribution of a keyword per unit of its score.
MENTION_Z_SCORE, Z_SCORE_PER_KEYWORD_SCORE = 4.5, 10
LOGITS_PER_Z_SCORE = 2
MAD_TO_STANDARD_DEVIATION = 1.48  # scales the median absolute deviation of a normal distribution

KeywordLogits = dict[str, float]
"""The logit that each lemma adds to an aspect."""


@dataclass(frozen=True)
class BackgroundCorpus:
    """Unlabelled clauses that describe the distribution of embeddings.

    Embeddings are computed lazily, since only new aspects and corrections need them.
    """

    clauses: Sequence[str]
    """Distinct, normalised clause texts."""
    review_counts: Sequence[int]
    """Number of reviews that contain each clause."""
    encode: EncodeFunction

    @classmethod
    def from_clauses(cls, clauses: pd.DataFrame, encode: EncodeFunction) -> BackgroundCorpus:
        """Build the corpus from the output of `build_distinct_clauses`."""
        return cls(clauses["text"].tolist(), clauses["n_reviews"].tolist(), encode)

    @cached_property
    def texts(self) -> list[str]:
        """`clauses`, padded with built-in examples to `MIN_BACKGROUND_CLAUSES` texts."""
        if len(self.clauses) >= MIN_BACKGROUND_CLAUSES:
            return list(self.clauses)
        examples = [example.text for example in Taxonomy.load().load_labelled_examples()]
        rows = np.argsort(hash_texts(examples))[: MIN_BACKGROUND_CLAUSES - len(self.clauses)]
        return [*self.clauses, *(normalise_text(examples[row]) for row in rows)]

    @cached_property
    def vectors(self) -> Floats:
        """The embeddings of `texts`."""
        return self.encode(self.texts)

    @cached_property
    def mean_vector(self) -> Floats:
        """The mean of `vectors`."""
        return np.asarray(self.vectors.mean(axis=0))

    def compute_whitening_matrix(self, shrinkage: float) -> Floats:
        """Return a matrix that scales down the high-variance directions of centred vectors.

        Those directions encode sentiment and the broadest subjects. A larger `shrinkage` weakens
        the effect.
        """
        variances, axes = np.linalg.eigh(np.cov(self.vectors.T))
        return np.asarray(axes / np.sqrt(variances + shrinkage * variances.mean()), np.float32)


@dataclass(frozen=True)
class NewAspectLearner:
    """Fits mention weights and keywords for new aspects, relative to a `background` corpus."""

    background: BackgroundCorpus

    def fit(
        self, name: str, examples: Sequence[str], has_term: Bools
    ) -> tuple[Floats, KeywordLogits]:
        """Return the linear weights (bias last) and the keywords of the aspect called `name`.

        `examples` are normalised texts about the aspect. `has_term` marks the `background.texts`
        that contain one of the aspect's terms.
        """
        vectors = self.background.encode([name, *examples])
        scores = self._score_words(vectors[0], vectors[1:] if examples else vectors, has_term)
        # The two highest-scoring words count as confident even below `CONFIDENT_KEYWORD_SCORE`.
        is_confident = scores >= np.sort(scores)[-2:].min(initial=CONFIDENT_KEYWORD_SCORE)
        confident_words = {
            word
            for word, is_selected in zip(self._rows_by_lemma, is_confident, strict=True)
            if is_selected
        }
        is_match = has_term | [not confident_words.isdisjoint(lemmas) for lemmas in self._lemmas]
        # The direction from the mean of the corpus towards the examples and the matching clauses.
        aspect_offset = (
            vectors.mean(axis=0) - self.background.mean_vector + self._compute_mean_offset(is_match)
        )
        scale = LOGITS_PER_Z_SCORE * Z_SCORE_PER_KEYWORD_SCORE
        keywords = {
            word: round(scale * (score - MIN_KEYWORD_SCORE), 2)
            for word, score in zip(self._rows_by_lemma, scores.tolist(), strict=True)
            if score > MIN_KEYWORD_SCORE
        }
        return self._fit_discriminant(aspect_offset), keywords

    def _score_words(self, name_vector: Floats, example_vectors: Floats, has_term: Bools) -> Floats:
        """Return the mean of three cosines per candidate keyword.

        The cosines compare the word with the name, the word with the examples, and the clauses that
        contain the word with both.
        """
        mean_vector = self.background.mean_vector
        word_vectors = self.background.encode(list(self._rows_by_lemma))
        term_weight = min(has_term.sum() / MIN_CLAUSES_FOR_FULL_WEIGHT, 1)
        example_direction = normalise_vectors(
            normalise_vectors(example_vectors.mean(axis=0) - mean_vector)
            + term_weight * normalise_vectors(self._compute_mean_offset(has_term))
        )
        word_centroid = word_vectors.sum(axis=0) / max(len(word_vectors), 1)
        word_cosines = normalise_vectors(word_vectors - word_centroid) @ (
            normalise_vectors(name_vector - word_centroid) + example_direction
        )
        context_cosines = self._context_vectors @ normalise_vectors(
            example_direction + normalise_vectors(name_vector - mean_vector)
        )
        return np.asarray((word_cosines + context_cosines) / 3)

    def _compute_mean_offset(self, rows: Bools) -> Floats:
        """Return the mean centred vector of `rows`, shrunk towards zero if the rows are few."""
        total = (self.background.vectors[rows] - self.background.mean_vector).sum(axis=0)
        return np.asarray(total / np.maximum(rows.sum(), MIN_CLAUSES_FOR_FULL_WEIGHT))

    def _fit_discriminant(self, aspect_offset: Floats) -> Floats:
        """Return linear weights (bias last) for the direction `aspect_offset`.

        Most clauses do not mention the aspect, so the median and spread of all clauses' scores set
        the threshold.
        """
        whitening = self.background.compute_whitening_matrix(DISCRIMINANT_SHRINKAGE)
        direction = whitening @ (whitening.T @ aspect_offset)
        scores = self.background.vectors @ direction
        median = np.median(scores)
        deviation = MAD_TO_STANDARD_DEVIATION * np.median(np.abs(scores - median))
        slope = LOGITS_PER_Z_SCORE / deviation
        bias = logit(MENTION_THRESHOLD) - slope * (median + MENTION_Z_SCORE * deviation)
        return np.append(slope * direction, bias).astype(np.float32)

    @cached_property
    def _lemmas(self) -> list[set[str]]:
        return [set(extract_content_words(text)) for text in self.background.texts]

    @cached_property
    def _rows_by_lemma(self) -> dict[str, list[int]]:
        """The most frequent lemmas, each with the rows of the background texts that contain it."""
        counts = Counter(word for lemmas in self._lemmas for word in sorted(lemmas))
        rows: dict[str, list[int]] = {
            word: []
            for word, count in counts.most_common(MAX_KEYWORD_CANDIDATES)
            if count >= MIN_CLAUSES_PER_KEYWORD
        }
        for row, lemmas in enumerate(self._lemmas):
            for word in lemmas & rows.keys():
                rows[word].append(row)
        return rows

    @cached_property
    def _context_vectors(self) -> Floats:
        """Per lemma, the centred and normalised mean embedding of the texts that contain it."""
        vectors, mean_vector = self.background.vectors, self.background.mean_vector
        lemma_means = [vectors[rows].mean(axis=0) for rows in self._rows_by_lemma.values()]
        return normalise_vectors(np.reshape(lemma_means, (-1, len(mean_vector))) - mean_vector)


def compute_keyword_logits(texts: Sequence[str], keywords: Sequence[KeywordLogits]) -> Floats:
    """Return the largest keyword logit in each text, with shape (texts, aspects)."""
    logits = np.zeros((len(texts), len(keywords)), np.float32)
    lemmas = [extract_content_words(text) for text in texts]
    for column, aspect_keywords in enumerate(keywords):
        if aspect_keywords:
            logits[:, column] = [
                max((aspect_keywords.get(word, 0) for word in words), default=0) for words in lemmas
            ]
    return logits


def normalise_vectors(vectors: Floats) -> Floats:
    """Scale `vectors` to unit length along the last axis. Zero vectors stay zero."""
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9))
