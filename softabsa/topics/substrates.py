"""Substrates: models that map clauses to coordinates in which topics form clusters."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, eigsh
from sklearn.base import BaseEstimator, clone
from sklearn.decomposition import LatentDirichletAllocation
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.preprocessing import normalize

from softabsa.exceptions import NotEnoughReviewsError
from softabsa.text.words import extract_subject_words
from softabsa.utils.arrays import Floats, Ints

MAX_DENSE_SOLVER_COLUMNS = 200  # up to this size, a dense eigensolver is faster than Lanczos
SPECTRAL_EPSILON = 1e-12  # prevents division by a zero degree or singular value
MIN_EIGENVALUE = 1e-5  # smaller eigenvalues are float32 rounding error

Tokenizer = Callable[[str], list[str]]


class Substrate(BaseEstimator, ABC):
    """Base class of the substrates. A subclass must implement `coordinates`.

    `fit` extracts features once for the corpus; `coordinates` runs for each bootstrap resample.

    Attributes
    ----------
    n_rows_ : int
        Number of clauses passed to `fit`.
    features_ : object
        The features of those clauses: by default their vectors or texts, according to `reads`.
    """

    reads: Literal["texts", "vectors"] = "vectors"
    """Which argument of `fit` the substrate uses."""
    uses_first_k_coordinates = False
    """Whether k-means with K clusters uses only the first K coordinates, rather than all."""
    prefer: Literal["processes", "threads"] = "processes"
    """joblib's backend hint. Threads start faster, but need thread-safe, GIL-releasing code."""

    def fit(self, texts: Sequence[str], vectors: Floats | None = None) -> Self:
        """Extract the features of the clauses `texts`, whose embeddings are `vectors`."""
        self.n_rows_ = len(texts)
        self.features_ = self._extract_features(texts, vectors)
        return self

    def _extract_features(self, texts: Sequence[str], vectors: Floats | None) -> Any:
        return vectors if self.reads == "vectors" else np.array(texts, dtype=object)

    @abstractmethod
    def coordinates(self, rows: Ints, n_components: int, seed: int) -> Floats:
        """Return coordinates for each index in `rows`, from a model fitted on only those rows.

        `rows` index `features_`, and may repeat. `n_components` is the requested number of
        coordinates, which a substrate may ignore.
        """


class SpectralEmbedding(Substrate):
    """Eigenvectors of the graph whose edge weights are 1 + the cosine of two sentence embeddings.

    The adjacency matrix is A Aᵀ for A = [1, vectors], so the eigenvectors come from the small AᵀA.
    Each is scaled towards zero as its eigenvalue approaches the largest discarded one. The space is
    therefore the same for every K, and insensitive to the number of eigenvectors.

    Parameters
    ----------
    n_axes : int, default=64
        Number of principal components that the embeddings are first reduced to.
    n_coordinates : int, default=32
        Maximum number of eigenvectors.

    Attributes
    ----------
    n_coordinates_ : int
        Number of eigenvectors in use, which is below `n_coordinates` for a small corpus.
    """

    prefer = "threads"

    def __init__(self, *, n_axes: int = 64, n_coordinates: int = 32) -> None:
        self.n_axes = n_axes
        self.n_coordinates = n_coordinates

    def _extract_features(self, texts: Sequence[str], vectors: Floats | None) -> Floats:
        # In a small corpus, more eigenvectors would isolate every small group of clauses.
        self.n_coordinates_ = min(self.n_coordinates, round(0.7 * len(texts) ** 0.5))
        centred = np.asarray(vectors, dtype=np.float64) - np.mean(np.asarray(vectors), axis=0)
        axes = np.linalg.eigh(centred.T @ centred).eigenvectors[:, -self.n_axes :]
        return np.column_stack([np.ones(len(texts)), normalize(centred @ axes)]).astype(np.float32)

    def coordinates(self, rows: Ints, n_components: int, seed: int) -> Floats:
        """Return the scaled eigenvectors of the graph of `rows`. `n_components` is ignored."""
        A = self.features_[rows]
        A /= np.sqrt(A @ A.sum(axis=0))[:, None]
        eigenvalues, eigenvectors = np.linalg.eigh(A.T @ A)
        # Skip the top eigenvector, which encodes only the degrees. Include one extra eigenvalue,
        # the largest discarded one, as the noise level.
        leading = slice(-2, -3 - self.n_coordinates_, -1)
        eigenvalues = np.maximum(eigenvalues[leading], MIN_EIGENVALUE)
        eigenvectors = eigenvectors[:, leading]
        projection = eigenvectors * (1 - eigenvalues[-1] / eigenvalues) / np.sqrt(eigenvalues)
        return np.asarray(A @ projection[:, :-1])


class SpectralTfidf(Substrate):
    """Eigenvectors of the TF-IDF similarity graph: the Soft-Aspect paper's substrate.

    Parameters
    ----------
    regularisation : float, default=1.0
        Multiple of the mean degree that is added to every degree. The paper uses 0.
    tokenizer : callable, default=extract_subject_words
        Splits a text into terms. The default drops stop words and general words such as "app".
    """

    reads = "texts"
    uses_first_k_coordinates = True

    def __init__(
        self, *, regularisation: float = 1.0, tokenizer: Tokenizer = extract_subject_words
    ) -> None:
        self.regularisation = regularisation
        self.tokenizer = tokenizer

    def _extract_features(self, texts: Sequence[str], vectors: Floats | None) -> sparse.csr_array:
        return compute_tfidf_vectors(texts, self.tokenizer)

    def coordinates(self, rows: Ints, n_components: int, seed: int) -> Floats:
        """Return the `n_components` leading eigenvectors of the graph of `rows`."""
        return compute_spectral_coordinates(self.features_[rows], n_components, self.regularisation)


class Lda(Substrate):
    """Latent Dirichlet allocation.

    Parameters
    ----------
    tokenizer : callable, default=extract_subject_words
        Splits a text into terms. The default drops stop words and general words such as "app".
    """

    reads = "texts"

    def __init__(self, *, tokenizer: Tokenizer = extract_subject_words) -> None:
        self.tokenizer = tokenizer

    def _extract_features(self, texts: Sequence[str], vectors: Floats | None) -> sparse.csr_array:
        return compute_word_counts(texts, self.tokenizer)

    def coordinates(self, rows: Ints, n_components: int, seed: int) -> Floats:
        """Return the topic proportions of each of `rows`."""
        lda = LatentDirichletAllocation(n_components, random_state=seed)
        return np.asarray(lda.fit_transform(self.features_[rows]))


class Bertopic(Substrate):
    """BERTopic with its default settings."""

    def _extract_features(self, texts: Sequence[str], vectors: Floats | None) -> tuple[Any, Any]:
        return np.array(texts, dtype=object), vectors

    def coordinates(self, rows: Ints, n_components: int, seed: int) -> Floats:
        """Return each row's topic embedding, or the row's embedding for an outlier, centred."""
        from bertopic import BERTopic  # optional: requires the `bertopic` extra

        texts, vectors = (feature[rows] for feature in self.features_)
        model = BERTopic()
        model.umap_model.random_state = seed
        topics = np.array(model.fit_transform(list(texts), vectors)[0])
        for topic in set(topics) - {-1}:
            vectors[topics == topic] = vectors[topics == topic].mean(axis=0)
        return np.asarray(vectors - vectors.mean(axis=0))


class Transformer(Substrate):
    """Adapter that makes a substrate of any scikit-learn transformer or pipeline.

    Parameters
    ----------
    transformer : estimator
        Cloned and fitted on each resample, with every `random_state` parameter seeded.
    reads : {"texts", "vectors"}, default="texts"
        Whether `transformer` takes the clauses' texts or their embeddings.
    """

    def __init__(self, transformer: Any, *, reads: Literal["texts", "vectors"] = "texts") -> None:
        self.transformer = transformer
        self.reads = reads

    def coordinates(self, rows: Ints, n_components: int, seed: int) -> Floats:
        """Return the transformer's dense output for `rows`. `n_components` is ignored."""
        transformer = clone(self.transformer)
        seeds = {key: seed for key in transformer.get_params() if key.endswith("random_state")}
        result = transformer.set_params(**seeds).fit_transform(self.features_[rows])
        return np.asarray(result.toarray() if sparse.issparse(result) else result)


def compute_tfidf_vectors(texts: Sequence[str], tokenizer: Tokenizer) -> sparse.csr_array:
    """Return TF-IDF vectors over the terms in at least two and at most 95% of `texts`."""
    vectoriser = TfidfVectorizer(analyzer=tokenizer, sublinear_tf=True, min_df=2, max_df=0.95)
    return _vectorise_texts(vectoriser, texts)


def compute_word_counts(texts: Sequence[str], tokenizer: Tokenizer) -> sparse.csr_array:
    """Return count vectors over the terms that occur in at least two of `texts`."""
    return _vectorise_texts(CountVectorizer(analyzer=tokenizer, min_df=2), texts)


def _vectorise_texts(vectoriser: CountVectorizer, texts: Sequence[str]) -> sparse.csr_array:
    try:
        return sparse.csr_array(vectoriser.fit_transform(texts), dtype=np.float64)
    except ValueError as error:  # scikit-learn raises it for an empty vocabulary
        raise NotEnoughReviewsError(
            f"The reviews share too few words to find topics: their {len(texts):,} texts give an "
            "empty vocabulary."
        ) from error


def compute_spectral_coordinates(
    X: sparse.csr_array, n_components: int, regularisation: float
) -> Floats:
    """Return the leading eigenvectors of D^-1/2 X Xᵀ D^-1/2, where D is the degree matrix.

    They are computed as the left singular vectors of D^-1/2 X. `regularisation` times the mean
    degree is added to every degree (Qin and Rohe, 2013), so that a few rows that share no term
    with the rest do not get an eigenvector to themselves.
    """
    degrees = X @ X.sum(axis=0)
    degrees = degrees + regularisation * degrees.mean()
    A = X.copy()
    A.data /= np.repeat(np.sqrt(degrees + SPECTRAL_EPSILON), np.diff(X.indptr))
    compute_eigenpairs = (
        _compute_dense_eigenpairs
        if A.shape[1] <= MAX_DENSE_SOLVER_COLUMNS
        else _compute_eigenpairs_by_component
    )
    eigenvalues, eigenvectors = compute_eigenpairs(A, n_components)
    leading = np.argsort(-eigenvalues, kind="stable")[:n_components]
    singular_values = np.sqrt(np.maximum(eigenvalues[leading], SPECTRAL_EPSILON))
    return np.asarray(A @ (eigenvectors[:, leading] / singular_values))


def _compute_dense_eigenpairs(A: sparse.csr_array, n_pairs: int) -> tuple[Floats, Floats]:
    """Return the `n_pairs` largest eigenpairs of AᵀA.

    All are computed, because LAPACK's subset drivers fail on repeated eigenvalues.
    """
    eigenvalues, eigenvectors = np.linalg.eigh((A.T @ A).toarray())
    return eigenvalues[-n_pairs:], eigenvectors[:, -n_pairs:]


def _compute_lanczos_eigenpairs(A: sparse.csr_array, n_pairs: int) -> tuple[Floats, Floats]:
    size, transposed = A.shape[1], A.T
    gram = LinearOperator((size, size), lambda vector: transposed @ (A @ vector), dtype=A.dtype)
    eigenvalues, eigenvectors = eigsh(gram, n_pairs, which="LA", tol=1e-9, rng=0)
    return eigenvalues, eigenvectors


def _compute_eigenpairs_by_component(A: sparse.csr_array, n_pairs: int) -> tuple[Floats, Floats]:
    """Return eigenpairs of AᵀA, solving the largest connected component and the rest separately.

    Each disconnected component repeats an eigenvalue, and Lanczos misses repeated eigenvalues.
    """
    _, components = connected_components(sparse.block_array([[None, A.T], [A, None]]))
    components, is_used = components[: A.shape[1]], A.count_nonzero(axis=0) > 0
    is_largest_component = components == np.bincount(components, is_used).argmax()
    largest_component_solver = (
        _compute_lanczos_eigenpairs
        if is_largest_component.sum() > MAX_DENSE_SOLVER_COLUMNS
        else _compute_dense_eigenpairs
    )
    all_eigenvalues, all_eigenvectors = [], []
    for column_mask, solver in (
        (is_largest_component, largest_component_solver),
        (is_used & ~is_largest_component, _compute_dense_eigenpairs),
    ):
        if column_mask.any():
            eigenvalues, eigenvectors = solver(A[:, column_mask], n_pairs)
            all_eigenvalues.append(eigenvalues)
            all_eigenvectors.append(np.zeros((len(column_mask), len(eigenvalues))))
            all_eigenvectors[-1][column_mask] = eigenvectors
    return np.concatenate(all_eigenvalues), np.hstack(all_eigenvectors)
