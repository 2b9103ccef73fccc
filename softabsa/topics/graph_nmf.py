"""Graph-regularised non-negative matrix factorisation, or NMF (Cai et al., 2011).

Neighbouring texts get similar factors.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from sklearn.neighbors import kneighbors_graph

from softabsa.text.words import extract_subject_words
from softabsa.topics.substrates import Substrate, Tokenizer, compute_tfidf_vectors
from softabsa.utils.arrays import Floats, Ints

NMF_EPSILON = 1e-12  # prevents division by zero in the multiplicative updates


class GraphNmf(Substrate):
    """Finds the V that minimises |X - V Uᵀ|² + `smoothing` tr(Vᵀ L V), for TF-IDF vectors X.

    V has one row of non-negative factors per text, and U has one per term.
    L is the Laplacian of the nearest-neighbour graph of the texts, weighted by cosine similarity.

    Parameters
    ----------
    smoothing : float, default=0.3
        Weight of the graph penalty. On short texts, Cai et al.'s value of 100 yields one topic.
    n_neighbours : int, default=5
        Number of neighbours per text.
    n_steps : int, default=200
        Number of multiplicative updates.
    tokenizer : callable, default=extract_subject_words
        Splits a text into terms. The default drops stop words and general words such as "app".
    """

    reads = "texts"

    def __init__(
        self,
        *,
        smoothing: float = 0.3,
        n_neighbours: int = 5,
        n_steps: int = 200,
        tokenizer: Tokenizer = extract_subject_words,
    ) -> None:
        self.smoothing = smoothing
        self.n_neighbours = n_neighbours
        self.n_steps = n_steps
        self.tokenizer = tokenizer

    def _extract_features(self, texts: Sequence[str], vectors: Floats | None) -> sparse.csr_array:
        return compute_tfidf_vectors(texts, self.tokenizer)

    def coordinates(self, rows: Ints, n_components: int, seed: int) -> Floats:
        """Return the factor V for `rows`, with each column scaled by its norm in U."""
        X = self.features_[rows]
        W = self.smoothing * self._build_neighbour_graph(X)
        degrees = W.sum(axis=1)[:, None]
        rng = np.random.default_rng(seed)
        V, U = (rng.random((size, n_components)) for size in X.shape)
        U /= np.linalg.norm(U, axis=0)
        for _ in range(self.n_steps):
            V *= (X @ U + W @ V) / (V @ (U.T @ U) + degrees * V + NMF_EPSILON)
            U *= (X.T @ V) / (U @ (V.T @ V) + NMF_EPSILON)
        return np.asarray(V * np.linalg.norm(U, axis=0))

    def _build_neighbour_graph(self, X: sparse.csr_array) -> sparse.csr_array:
        distances = kneighbors_graph(X, self.n_neighbours, mode="distance", metric="cosine")
        cosines = sparse.csr_array(distances)
        cosines.data = 1 - cosines.data
        return cosines.maximum(cosines.T)
