"""The search over K: k-means on a substrate's coordinates at each K, ranked by silhouette.

A `cluster_sums` array holds, for each cluster, the weighted sum of its points followed by their
total weight. Inertia is the weighted sum of squared distances to the assigned centres.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isqrt
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from softabsa.exceptions import NotEnoughReviewsError
from softabsa.topics.kmeans import (
    WeightedPoints,
    compute_centres,
    compute_cosine_silhouette,
    compute_euclidean_silhouette,
    merge_clusters,
)
from softabsa.utils.arrays import Floats, Ints

if TYPE_CHECKING:
    from softabsa.topics.substrates import Substrate

MIN_TOPIC_MODEL_CLAUSES = 40
MAX_TOPICS = 24
N_KMEANS_STARTS = 10  # a start is one random initialisation of the centres
N_EXTRA_INITIAL_CLUSTERS = 8  # `MergingKSearch` begins with `k_max` plus this many clusters
POINTS_PER_INITIAL_CENTRE = 10  # k-means++ runs on a subsample of this many points per centre
N_INITIAL_LLOYD_STEPS = 4
N_LLOYD_STEPS_PER_MERGE = 1
N_FINAL_KMEANS_STARTS = 30
# New clusters replace the previous fit's only if their inertia is lower by this fraction.
INERTIA_HYSTERESIS = 0.02


@dataclass(frozen=True)
class KSearchResult:
    """The cluster labels and mean silhouette of one sample at each K, and the selected K."""

    rows: Ints
    """Indices of the distinct rows that were clustered. Each array in `labels` aligns with it."""
    labels: dict[int, Ints]
    silhouettes: dict[int, float]
    best_k: int


class SubstrateSample(NamedTuple):
    """The distinct rows of a sample, with coordinates from a model fitted on that sample only."""

    rows: Ints
    sample_weight: Ints
    """The number of times that each of `rows` occurs in the sample."""
    coordinates: Floats
    rng: np.random.Generator

    @classmethod
    def from_substrate(
        cls, substrate: Substrate, rows: Ints, n_components: int, rng: np.random.Generator
    ) -> SubstrateSample:
        """Compute the coordinates of `rows`, and collapse duplicate rows into sample weights."""
        distinct_rows, first_indices, sample_weight = np.unique(
            rows, return_index=True, return_counts=True
        )
        coordinates = substrate.coordinates(rows, n_components, int(rng.integers(2**31)))
        return cls(distinct_rows, sample_weight, coordinates[first_indices], rng)


@dataclass(frozen=True)
class KSearch:
    """The Soft-Aspect paper's search: ten k-means starts per K, and the Euclidean silhouette."""

    k_min: int = 2
    k_max: int = 10

    @property
    def k_values(self) -> range:
        """The range from `k_min` to `k_max`, inclusive."""
        return range(self.k_min, self.k_max + 1)

    def cluster_substrate(self, substrate: Substrate, seed: int = 0) -> KSearchResult:
        """Run the search on all rows of the fitted `substrate`."""
        rows, rng = np.arange(substrate.n_rows_), np.random.default_rng(seed)
        sample = SubstrateSample.from_substrate(substrate, rows, self.k_max, rng)
        return self.cluster_samples([sample], substrate.uses_first_k_coordinates)[0]

    def cluster_samples(
        self, samples: Sequence[SubstrateSample], uses_first_k_coordinates: bool
    ) -> list[KSearchResult]:
        """Run the search on each sample.

        If `uses_first_k_coordinates`, k-means with K clusters ignores all later coordinates.
        """
        return [self._cluster_sample(sample, uses_first_k_coordinates) for sample in samples]

    def _cluster_sample(
        self, sample: SubstrateSample, uses_first_k_coordinates: bool
    ) -> KSearchResult:
        labels, silhouettes = {}, {}
        for k in reversed(self.k_values):
            points = WeightedPoints(
                sample.coordinates[:, : k if uses_first_k_coordinates else None],
                sample.sample_weight,
            )
            initial_centres = points.initialise_centres(k, N_KMEANS_STARTS, sample.rng)
            labels[k] = points.run_kmeans(initial_centres).labels
            cluster_sums = points.compute_cluster_sums(labels[k], k)
            silhouettes[k] = float(compute_euclidean_silhouette(points, labels[k], cluster_sums))
        best_k = max(self.k_values, key=silhouettes.__getitem__)
        return KSearchResult(sample.rows, labels, dict(sorted(silhouettes.items())), best_k)


@dataclass(frozen=True)
class MergingKSearch(KSearch):
    """A faster search that starts each K from the clusters of K + 1, with the closest two merged.

    It selects K by the cosine silhouette.
    """

    min_cluster_fraction: float = 0.0
    """A K with a cluster below this fraction of the rows is selected only if every K has one."""

    def cluster_samples(
        self, samples: Sequence[SubstrateSample], uses_first_k_coordinates: bool
    ) -> list[KSearchResult]:
        """Run the search on all `samples` as one vectorised batch."""
        coordinates, sample_weight = _stack_samples(samples)
        points = WeightedPoints(
            coordinates[..., : self.k_max if uses_first_k_coordinates else None], sample_weight
        )
        n_initial_clusters = self.k_max + N_EXTRA_INITIAL_CLUSTERS
        centres = _initialise_centres_on_subsample(points, n_initial_clusters, samples[0].rng)
        current_labels, cluster_sums = _run_lloyd_steps(points, centres, N_INITIAL_LLOYD_STEPS)
        labels, silhouettes, meets_min_size = {}, {}, {}
        for k in reversed(self.k_values):
            if uses_first_k_coordinates:
                points = WeightedPoints(coordinates[..., :k], sample_weight)
                cluster_sums = points.compute_cluster_sums(current_labels, cluster_sums.shape[1])
            current_labels, cluster_sums = _run_lloyd_steps(
                points, compute_centres(merge_clusters(cluster_sums, k)), N_LLOYD_STEPS_PER_MERGE
            )
            labels[k] = current_labels
            silhouettes[k] = compute_cosine_silhouette(points, labels[k], cluster_sums).tolist()
            sizes = cluster_sums[..., -1]
            meets_min_size[k] = sizes.min(axis=1) >= self.min_cluster_fraction * sizes.sum(axis=1)
        return [
            KSearchResult(
                sample.rows,
                {k: labels[k][index, : len(sample.rows)] for k in self.k_values},
                {k: silhouettes[k][index] for k in self.k_values},
                max(self.k_values, key=lambda k: (meets_min_size[k][index], silhouettes[k][index])),
            )
            for index, sample in enumerate(samples)
        ]


def create_default_k_search(
    n_clauses: int, k_range: tuple[int, int] | None = None
) -> MergingKSearch:
    """Return a search whose default range of K and minimum cluster size depend on `n_clauses`."""
    default_k_max = min(isqrt(max(n_clauses, MIN_TOPIC_MODEL_CLAUSES)) + 2, MAX_TOPICS)
    k_min, k_max = k_range or (max(default_k_max // 3, 3), default_k_max)
    if not 2 <= k_min <= k_max <= 100:
        raise ValueError(f"k_range must satisfy 2 <= minimum <= maximum <= 100; got {k_range}.")
    if n_clauses < (min_clauses := max(MIN_TOPIC_MODEL_CLAUSES, 3 * k_max)):
        raise NotEnoughReviewsError(
            f"Finding topics requires at least {min_clauses} distinct clauses that name a subject; "
            f"the reviews have {n_clauses}."
        )
    # Every cluster should have at least 1% of the clauses, and at least 8 clauses.
    return MergingKSearch(k_min, k_max, max(0.01, 8 / n_clauses))


def _stack_samples(samples: Sequence[SubstrateSample]) -> tuple[Floats, Ints]:
    """Return the stacked coordinates and sample weights, padded with rows of weight zero."""
    max_shape = map(max, zip(*(sample.coordinates.shape for sample in samples), strict=True))
    max_rows, max_dimensions = max_shape
    coordinates = np.zeros((len(samples), max_rows, max_dimensions), np.float32)
    sample_weight = np.zeros((len(samples), max_rows), int)
    for index, sample in enumerate(samples):
        n_rows, n_dimensions = sample.coordinates.shape
        coordinates[index, :n_rows, :n_dimensions] = sample.coordinates
        sample_weight[index, :n_rows] = sample.sample_weight
    return coordinates, sample_weight


def _initialise_centres_on_subsample(
    points: WeightedPoints, k: int, rng: np.random.Generator
) -> Floats:
    n_sets, n_points = points.weights.shape
    indices = rng.permutation(n_points)[: POINTS_PER_INITIAL_CENTRE * k]
    subsample = WeightedPoints(points.unit_vectors[:, indices], points.weights[:, indices])
    return subsample.initialise_centres(k, n_sets, rng)


def _run_lloyd_steps(points: WeightedPoints, centres: Floats, n_steps: int) -> tuple[Ints, Floats]:
    """Return the labels and cluster sums after `n_steps` iterations of Lloyd's algorithm."""
    for _ in range(n_steps):
        labels = points.assign_clusters(centres)
        cluster_sums = points.compute_cluster_sums(labels, centres.shape[1])
        centres = compute_centres(cluster_sums)
    return labels, cluster_sums


def fit_final_clusters(
    points: WeightedPoints, k: int, replicates: list[KSearchResult], old_labels: Ints
) -> Ints:
    """Return consecutive cluster labels from k-means, started from the clusters of `replicates`.

    One more start uses `old_labels`, the previous fit's labels (-1 for new rows). Its result is
    preferred unless the best other start has an inertia lower by `INERTIA_HYSTERESIS`.
    """
    initial_centres = []
    for replicate in replicates[:N_FINAL_KMEANS_STARTS]:
        labels = np.full(len(old_labels), -1)
        labels[replicate.rows] = replicate.labels[k]
        initial_centres.append(compute_centres(points.compute_cluster_sums(labels, k)))
    best_result = points.run_kmeans(np.array(initial_centres))
    if old_labels.max() >= 0:
        old_cluster_sums = points.compute_cluster_sums(old_labels, old_labels.max() + 1)
        new_centres = compute_centres(points.compute_cluster_sums(best_result.labels, k))
        warm_start_result = points.run_kmeans(
            _resize_old_centres(old_cluster_sums, new_centres)[None]
        )
        if warm_start_result.inertia * (1 - INERTIA_HYSTERESIS) <= best_result.inertia:
            best_result = warm_start_result
    return np.unique(best_result.labels, return_inverse=True)[1]


def _resize_old_centres(old_cluster_sums: Floats, new_centres: Floats) -> Floats:
    """Return `len(new_centres)` centres: merge old clusters, or add the farthest new centres."""
    non_empty_sums = old_cluster_sums[None, old_cluster_sums[:, -1] > 0]
    centres = compute_centres(merge_clusters(non_empty_sums, len(new_centres))[0])
    while len(centres) < len(new_centres):
        farthest_index = cdist(new_centres, centres).min(axis=1).argmax()
        centres = np.vstack([centres, new_centres[farthest_index]])
    return centres.astype(np.float32)
