"""Sparse composite document vectors (Mekala et al., 2017)."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import normalize

from softabsa.text.words import tokenise_words
from softabsa.utils.arrays import Floats


class SCDV(TransformerMixin, BaseEstimator):
    """Document vectors from word vectors that are weighted by soft cluster membership and tf-idf.

    The word vectors factorise the corpus's positive pointwise mutual information (PMI) matrix,
    which is what skip-gram approximates (Levy and Goldberg, 2014).

    Parameters
    ----------
    n_dimensions : int, default=50
        Length of the word vectors, limited to the vocabulary size.
    n_clusters : int, default=20
        Number of components of the Gaussian mixture over the word vectors.
    sparsity : float, default=0.04
        Sets `threshold_`, as a fraction of the mean magnitude of the training vectors' minima and
        maxima.
    random_state : int, default=0
        Seed of the SVD and the Gaussian mixture.

    Attributes
    ----------
    tfidf_ : TfidfVectorizer
        Vectoriser of the words that occur in at least two texts.
    word_topics_ : ndarray of shape (n_words, n_clusters * n_dimensions)
        Each word's vector, repeated per cluster and scaled by the probability of that cluster.
    threshold_ : float
        Absolute value below which `transform` sets an element to zero.
    """

    def __init__(
        self,
        *,
        n_dimensions: int = 50,
        n_clusters: int = 20,
        sparsity: float = 0.04,
        random_state: int = 0,
    ) -> None:
        self.n_dimensions = n_dimensions
        self.n_clusters = n_clusters
        self.sparsity = sparsity
        self.random_state = random_state

    def fit(self, X: Sequence[str], y: None = None) -> SCDV:
        """Fit the word vectors, word clusters and sparsity threshold to the texts `X`."""
        self.tfidf_ = TfidfVectorizer(
            analyzer=tokenise_words, min_df=2, norm=None, dtype=np.float32
        ).fit(X)
        word_vectors = self._fit_word_vectors((self.tfidf_.transform(X) > 0).astype(np.float32))
        mixture = GaussianMixture(
            self.n_clusters, covariance_type="tied", reg_covar=1e-4, random_state=self.random_state
        )
        cluster_probabilities = mixture.fit(word_vectors).predict_proba(word_vectors)
        word_topics = np.einsum("wc,wd->wcd", cluster_probabilities, word_vectors)
        self.word_topics_ = word_topics.reshape(len(cluster_probabilities), -1)
        vectors = self._compute_dense_vectors(X)
        mean_extreme = (abs(vectors.min(axis=1).mean()) + abs(vectors.max(axis=1).mean())) / 2
        self.threshold_ = self.sparsity * mean_extreme
        return self

    def transform(self, X: Sequence[str]) -> Floats:
        """Return one document vector per text of `X`."""
        vectors = self._compute_dense_vectors(X)
        return np.where(np.abs(vectors) < self.threshold_, 0, vectors)

    def _compute_dense_vectors(self, texts: Sequence[str]) -> Floats:
        return np.asarray(normalize(self.tfidf_.transform(texts) @ self.word_topics_))

    def _fit_word_vectors(self, has_word: sparse.csr_matrix) -> Floats:
        cooccurrences = (has_word.T @ has_word).tocoo()
        totals = np.asarray(cooccurrences.sum(axis=1)).ravel()
        pmi = np.log(
            cooccurrences.data
            * totals.sum()
            / (totals[cooccurrences.row] * totals[cooccurrences.col])
        )
        cooccurrences.data = np.maximum(pmi, 0)
        svd = TruncatedSVD(min(self.n_dimensions, len(totals)), random_state=self.random_state)
        return np.asarray(normalize(svd.fit_transform(cooccurrences.tocsr())))
