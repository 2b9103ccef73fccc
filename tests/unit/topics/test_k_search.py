"""Compares each optimised routine of the K search with a reference implementation."""

import numpy as np
import pytest
from distributed import Client
from hypothesis import given
from hypothesis import strategies as st
from joblib import parallel_config
from scipy import sparse
from scipy.linalg import subspace_angles
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import silhouette_score
from sklearn.preprocessing import normalize

from benchmarks.speed.audit import (
    compute_dense_eigenpairs,
    compute_reference_coordinates,
    find_reference_best_k,
)
from softabsa.topics.audit import resample_rows, run_bootstrap
from softabsa.topics.k_search import KSearch, SubstrateSample, create_default_k_search
from softabsa.topics.kmeans import (
    WeightedPoints,
    compute_cosine_silhouette,
    compute_euclidean_silhouette,
)
from softabsa.topics.substrates import (
    SpectralEmbedding,
    SpectralTfidf,
    compute_spectral_coordinates,
)


def create_random_term_matrix(n_rows, n_words):
    return sparse.random_array((n_rows, n_words), density=10 / n_words, rng=0, format="csr")


@pytest.mark.parametrize("regularisation", [0, 1])
@pytest.mark.parametrize("shape", [(80, 50), (50, 80), (500, 450)])
def test_compute_spectral_coordinates_matches_dense_eigenvectors(shape, regularisation):
    X = create_random_term_matrix(*shape)
    _, dense_eigenvectors = compute_dense_eigenpairs((X @ X.T).toarray(), 6, regularisation)
    cosines = (compute_spectral_coordinates(X, 6, regularisation) * dense_eigenvectors).sum(axis=0)
    assert abs(cosines) == pytest.approx(np.ones(6))


def test_compute_spectral_coordinates_finds_disconnected_components():
    X = sparse.block_diag(
        [create_random_term_matrix(500, 450)] + [np.ones((2, 2))] * 7, format="csr"
    )
    _, dense_eigenvectors = compute_dense_eigenpairs((X @ X.T).toarray(), 10)
    assert (
        subspace_angles(
            compute_spectral_coordinates(sparse.csr_array(X), 10, 0), dense_eigenvectors
        ).max()
        < 1e-5
    )


def test_spectral_embedding_matches_dense_graph_coordinates():
    vectors = np.random.default_rng(0).normal(size=(150, 12)) * np.arange(1, 13)
    substrate, rows = SpectralEmbedding().fit([""] * 150, vectors), np.arange(120)
    actual, expected = (
        substrate.coordinates(rows, n_components=8, seed=0),
        compute_reference_coordinates(substrate, rows, k_max=8),
    )
    assert abs(actual) == pytest.approx(abs(expected), abs=1e-4)


@given(st.integers(0, 99), st.sampled_from([9, 300]), st.sampled_from(["cosine", "euclidean"]))
def test_weighted_silhouette_matches_scikit_learn_on_repeated_rows(seed, n_points, metric):
    rng = np.random.default_rng(seed)
    X, sample_weight = normalize(rng.normal(size=(n_points, 4))), rng.integers(1, 3, n_points)
    labels = np.r_[0, 3, rng.choice([1, 3], n_points - 2)]  # cluster 0 is a singleton; 2 is empty
    points = WeightedPoints(X, sample_weight)
    expected = silhouette_score(
        X.repeat(sample_weight, axis=0), labels.repeat(sample_weight), metric=metric
    )
    compute_silhouette = {
        "cosine": compute_cosine_silhouette,
        "euclidean": compute_euclidean_silhouette,
    }[metric]
    assert compute_silhouette(
        points, labels, points.compute_cluster_sums(labels, 4)
    ) == pytest.approx(expected, abs=1e-3)


def test_cluster_samples_computes_silhouettes_for_samples_of_different_sizes(clauses, encode_texts):
    substrate = SpectralEmbedding().fit(clauses["text"], encode_texts(clauses["text"]))
    rng = np.random.default_rng(0)
    samples = [
        SubstrateSample.from_substrate(substrate, rng.integers(200, size=n_rows), 8, rng)
        for n_rows in (90, 400, 150)
    ]
    results = create_default_k_search(200, (3, 8)).cluster_samples(
        samples, uses_first_k_coordinates=False
    )
    for sample, result in zip(samples, results, strict=True):
        rows = np.arange(len(sample.rows)).repeat(sample.sample_weight)
        expected = {
            k: silhouette_score(sample.coordinates[rows], labels[rows], metric="cosine")
            for k, labels in result.labels.items()
        }
        assert result.silhouettes == pytest.approx(expected, abs=1e-3)


def test_run_bootstrap_subsamples_to_max_rows_from_whole_corpus(clauses, encode_texts):
    substrate = SpectralEmbedding().fit(clauses["text"], encode_texts(clauses["text"]))
    replicates = run_bootstrap(substrate, create_default_k_search(200), 30, max_rows=80, n_jobs=1)
    assert {len(result.rows) for result in replicates} == {80}
    assert len(np.unique([result.rows for result in replicates])) == 200


def test_run_kmeans_matches_scikit_learn_inertia():
    X = normalize(make_blobs(400, 5, centers=9, cluster_std=3, random_state=0)[0])
    sample_weight = np.random.default_rng(0).integers(1, 4, 400)
    points = WeightedPoints(X, sample_weight)
    result = points.run_kmeans(
        points.initialise_centres(k=6, n_starts=10, rng=np.random.default_rng(0))
    )
    expected = KMeans(6, n_init=10, random_state=0).fit(X, sample_weight=sample_weight)
    assert result.inertia == pytest.approx(expected.inertia_, rel=0.01)


@pytest.mark.parametrize(
    ("substrate", "k_search", "keep_duplicates"),
    [
        (SpectralTfidf(regularisation=0), KSearch(4, 7), True),
        (SpectralEmbedding(), create_default_k_search(200), False),
    ],
)
def test_run_bootstrap_selects_same_k_as_reference_implementation(
    clauses, encode_texts, substrate, k_search, keep_duplicates
):
    substrate.fit(clauses["text"], encode_texts(clauses["text"]))
    replicates = run_bootstrap(substrate, k_search, 3, keep_duplicates=keep_duplicates, n_jobs=1)
    resamples = [
        resample_rows(200, np.random.default_rng([0, index]), keep_duplicates) for index in range(3)
    ]
    expected = [find_reference_best_k(substrate, k_search, rows) for rows in resamples]
    assert [result.best_k for result in replicates] == expected


def test_default_k_search_rejects_k_with_tiny_cluster(clauses):
    # The last two texts share no word with the others, so they form a cluster of two.
    texts = [*clauses["text"], "yam kenkey", "kenkey yam"]
    texts[:180] = [f"{text} problem" for text in texts[:180]]
    paper_substrate = SpectralTfidf(regularisation=0).fit(texts)
    assert np.bincount(KSearch(2, 2).cluster_substrate(paper_substrate).labels[2]).min() == 2
    result = create_default_k_search(len(texts)).cluster_substrate(SpectralTfidf().fit(texts))
    assert np.bincount(result.labels[result.best_k]).min() >= 4


def test_run_bootstrap_gives_same_result_on_threads_and_dask(clauses, encode_texts):
    substrate = SpectralEmbedding().fit(clauses["text"], encode_texts(clauses["text"]))

    def compute_silhouettes(n_jobs):
        return [
            result.silhouettes
            for result in run_bootstrap(substrate, KSearch(3, 6), 8, n_jobs=n_jobs)
        ]

    expected = compute_silhouettes(1)
    assert compute_silhouettes(2) == expected
    cluster = Client(
        processes=False,
        n_workers=2,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    )
    with cluster, parallel_config(backend="dask"):
        assert compute_silhouettes(-1) == expected
        assert cluster.cluster.scheduler.n_tasks > 0
