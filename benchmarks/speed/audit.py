"""Speed of the bootstrap audit against a reference implementation, on the same resamples.

The reference builds the dense graph, and calls scipy's eigh and scikit-learn's KMeans and
silhouette_score. On thousands of reviews the Soft-Aspect paper's graph has several disconnected
components, so its leading eigenvectors, and therefore k*, are arbitrary. Only the regularised graph
gives a k* that can be compared.
"""

import time
from collections import Counter
from pathlib import Path

import numpy as np
from scipy.linalg import eigh
from scipy.spatial.distance import cdist
from scipy.stats import chi2_contingency
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score
from sklearn.preprocessing import normalize

from benchmarks.data import read_reviews
from benchmarks.product import print_table
from softabsa.encoding.encoder import SentenceEncoder
from softabsa.text.clauses import normalise_text
from softabsa.text.words import extract_content_words
from softabsa.topics.audit import resample_rows, run_bootstrap
from softabsa.topics.k_search import (
    N_EXTRA_INITIAL_CLUSTERS,
    KSearch,
    MergingKSearch,
    create_default_k_search,
)
from softabsa.topics.substrates import SpectralEmbedding, SpectralTfidf
from softabsa.utils.hashing import hash_texts

N_REPLICATES = 500
# Maps each benchmarked corpus size, in reviews, to the number of bootstrap replicates that the
# reference runs. The reference is too slow to run all `N_REPLICATES`.
N_REFERENCE_REPLICATES_BY_SIZE = {292: 100, 5564: 20}


def compute_dense_eigenpairs(similarity, n_pairs, regularisation=0.0):
    """Return the `n_pairs` leading eigenpairs of the degree-normalised `similarity` matrix."""
    degrees = similarity.sum(axis=1)
    scale = (degrees + regularisation * degrees.mean() + 1e-12) ** -0.5
    n_rows = len(similarity)
    values, vectors = eigh(
        similarity * scale * scale[:, None], subset_by_index=(n_rows - n_pairs, n_rows - 1)
    )
    return values[::-1], vectors[:, ::-1]


def compute_reference_coordinates(substrate, rows, k_max):
    """Return the spectral coordinates of `rows`, computed from the dense similarity graph."""
    X = substrate.features_[rows]
    if substrate.uses_first_k_coordinates:
        return compute_dense_eigenpairs((X @ X.T).toarray(), k_max, substrate.regularisation)[1]
    values, vectors = compute_dense_eigenpairs(X.astype(float) @ X.T, substrate.n_coordinates_ + 2)
    # Omit the first (trivial) eigenvector, and the last, whose eigenvalue only scales the others.
    return (vectors * (1 - values[-1] / values))[:, 1:-1]


def merge_closest_clusters(points, labels, k):
    """Merge the closest clusters by Ward's criterion until `k` remain; return their centres."""
    groups = [points[labels == label] for label in np.unique(labels)]
    while len(groups) > k:
        centres = np.array([group.mean(axis=0) for group in groups])
        inverse_sizes = np.array([1 / len(group) for group in groups])
        costs = cdist(centres, centres, "sqeuclidean") / np.add.outer(inverse_sizes, inverse_sizes)
        np.fill_diagonal(costs, np.inf)
        first, second = sorted(divmod(costs.argmin(), len(groups)))
        groups[first] = np.vstack([groups[first], groups.pop(second)])
    return np.array([group.mean(axis=0) for group in groups])


def find_reference_best_k(substrate, k_search, rows):
    """Return the k* of the resample `rows`, using scikit-learn's KMeans and silhouette_score."""
    coordinates = compute_reference_coordinates(substrate, rows, k_search.k_max)
    labels, scores = None, {}
    for k in reversed(k_search.k_values):
        points = normalize(
            coordinates[:, :k] if substrate.uses_first_k_coordinates else coordinates
        )
        if isinstance(k_search, MergingKSearch):
            if labels is None:
                labels = KMeans(k + N_EXTRA_INITIAL_CLUSTERS, random_state=0).fit_predict(points)
            labels = KMeans(k, init=merge_closest_clusters(points, labels, k)).fit_predict(points)
            is_balanced = np.bincount(labels).min() >= k_search.min_cluster_fraction * len(rows)
            scores[k] = is_balanced, silhouette_score(points, labels, metric="cosine")
        else:
            labels = KMeans(k, n_init=10, random_state=0).fit_predict(points)
            scores[k] = silhouette_score(points, labels)
    return max(k_search.k_values, key=scores.get)


def compare_with_reference(name, substrate, k_search, keep_duplicates):
    """Time both implementations, and return a table row that also compares their k* values."""
    n_rows = substrate.n_rows_
    n_reference, n_optimised = N_REFERENCE_REPLICATES_BY_SIZE[n_rows], N_REPLICATES
    start = time.perf_counter()
    optimised_ks = [
        replicate.best_k
        for replicate in run_bootstrap(
            substrate, k_search, n_optimised, keep_duplicates=keep_duplicates
        )
    ]
    optimised_end = time.perf_counter()
    reference_ks = [
        find_reference_best_k(
            substrate,
            k_search,
            resample_rows(n_rows, np.random.default_rng([0, replicate_index]), keep_duplicates),
        )
        for replicate_index in range(n_reference)
    ]
    optimised_ms, reference_ms = (
        1e3 * (optimised_end - start) / n_optimised,
        1e3 * (time.perf_counter() - optimised_end) / n_reference,
    )
    n_equal = sum(map(np.equal, optimised_ks, reference_ks, strict=False))
    # A contingency table: for each implementation, the number of replicates that chose each k*.
    counts = [
        [ks.count(k) for k in sorted({*optimised_ks, *reference_ks})]
        for ks in (optimised_ks, reference_ks)
    ]
    return {
        "Audit": name,
        "Reviews": n_rows,
        "Reference, ms per replicate": round(reference_ms),
        "Optimised, ms": round(optimised_ms, 1),
        "Ratio": f"{reference_ms / optimised_ms:.0f}x",
        "Reference k*": _format_k_fractions(reference_ks),
        "Optimised k*": _format_k_fractions(optimised_ks),
        "Same k*, by resample": f"{n_equal} of {n_reference}",
        "p, chi-squared": float(chi2_contingency(counts).pvalue),
    }


def _format_k_fractions(ks):
    return ", ".join(
        f"{k}: {count / len(ks):.0%}" for k, count in sorted(Counter(ks).most_common(4))
    )


def measure_audit(work_directory: Path) -> None:
    """Print the comparison for each corpus size and audit configuration."""
    reviews = read_reviews()
    texts = reviews["text"].iloc[np.argsort(hash_texts(reviews["review_id"]))].map(normalise_text)
    # Texts with at least three content words (not stop words) come first, in hash order.
    sorted_texts = sorted(texts, key=lambda text: len(extract_content_words(text)) < 3)
    rows = []
    for size in N_REFERENCE_REPLICATES_BY_SIZE:
        texts = sorted_texts[:size]
        paper_substrate = SpectralTfidf(regularisation=0, tokenizer=extract_content_words).fit(
            texts
        )
        rows.append(
            compare_with_reference("The paper's", paper_substrate, KSearch(), keep_duplicates=True)
        )
        regularised_substrate = SpectralTfidf(tokenizer=extract_content_words).fit(texts)
        rows.append(
            compare_with_reference(
                "The paper's, regularised", regularised_substrate, KSearch(), keep_duplicates=True
            )
        )
        default_substrate = SpectralEmbedding().fit(texts, SentenceEncoder().transform(texts))
        rows.append(
            compare_with_reference(
                "The default",
                default_substrate,
                create_default_k_search(size),
                keep_duplicates=False,
            )
        )
    print_table("The audit", rows)
