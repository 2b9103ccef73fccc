"""Weighted k-means and silhouettes, vectorised over starts: an audit runs thousands of fits.

A start is one initialisation of the centres. A score is x·c - |c|²/2 for a point x and a centre c;
the nearest centre has the highest. Score arrays have shape (n_starts, k, n_points), so every step
is a matrix product or a pass over contiguous rows.

A `cluster_sums` array has shape (..., k, n_dimensions + 1): the weighted sum of each cluster's
points, followed by their total weight.
"""

from math import prod
from typing import NamedTuple

import numpy as np
from scipy import sparse

from softabsa.utils.arrays import Bools, Floats, Ints

KMEANS_MAX_ITERATIONS = 100
KMEANS_TOLERANCE = 1e-4  # a start has converged when its inertia decreases by at most this fraction
SENTINEL_DISTANCE = 3  # greater than the distance between any two unit vectors
DISTANCE_BLOCK_SIZE = 256  # a square block of distances with this side fits in the CPU cache


class Clustering(NamedTuple):
    """The result of k-means: a label per point, and the weighted sum of squared distances."""

    labels: Ints
    inertia: float


class WeightedPoints:
    """Coordinates scaled to unit length, with a sample weight per row.

    `coordinates` may have a leading batch axis of independent point sets, each of which gets one
    k-means start. `run_kmeans` requires a single set.
    """

    def __init__(self, coordinates: Floats, sample_weight: Ints | Floats | None = None) -> None:
        *batch_shape, n_points, n_dimensions = coordinates.shape
        self.weights = np.asarray(
            np.ones((*batch_shape, n_points)) if sample_weight is None else sample_weight,
            np.float32,
        )
        # With a trailing 1, distances take one matrix product and a sum includes the point count.
        self.homogeneous_coordinates = np.ones(
            (*batch_shape, n_points, n_dimensions + 1), np.float32
        )
        self.unit_vectors = self.homogeneous_coordinates[..., :-1]
        norms = np.sqrt(np.einsum("...d,...d", coordinates, coordinates) + 1e-30)
        np.divide(coordinates, norms[..., None], out=self.unit_vectors)

    def compute_cluster_sums(self, labels: Ints, k: int) -> Floats:
        """Return each cluster's weighted sum and total weight, ignoring points labelled -1."""
        batch_shape, n_points = labels.shape[:-1], labels.size
        weights = (self.weights * (labels >= 0)).ravel()
        flat_labels = offset_labels_by_set(np.maximum(labels, 0), k).ravel()
        membership_matrix = sparse.csc_array(
            (weights, flat_labels, np.arange(n_points + 1)), shape=(prod(batch_shape) * k, n_points)
        )
        flat_points = self.homogeneous_coordinates.reshape(n_points, -1)
        return np.asarray(membership_matrix @ flat_points).reshape(*batch_shape, k, -1)

    def assign_clusters(self, centres: Floats) -> Ints:
        """Return the index of each point's nearest centre."""
        scores = _compute_score_coefficients(centres) @ self.homogeneous_coordinates.mT
        return _convert_mask_to_labels(scores == scores.max(axis=-2, keepdims=True))

    def initialise_centres(self, k: int, n_starts: int, rng: np.random.Generator) -> Floats:
        """Return greedy k-means++ centres of shape (n_starts, k, n_dimensions)."""
        n_candidates, start_indices = 2 + int(np.log(k)), np.arange(n_starts)
        vectors = np.broadcast_to(self.unit_vectors, (n_starts, *self.unit_vectors.shape[-2:]))
        centre_indices = np.empty((n_starts, k), dtype=np.intp)
        # For unit vectors, 1 - x·y is half the squared distance, and is at most 2.
        min_distances = np.full((n_starts, 1, vectors.shape[1]), 2, np.float32)
        for step in range(k):
            cumulative_weights = np.cumsum(min_distances[:, 0] * self.weights, axis=1)
            random_values = (
                rng.random((n_starts, n_candidates if step else 1), np.float32)
                * cumulative_weights[:, -1:]
            )
            candidates = np.array(
                list(map(np.ndarray.searchsorted, cumulative_weights, random_values, strict=True))
            )
            distances = np.minimum(
                1 - vectors[start_indices[:, None], candidates] @ self.unit_vectors.mT,
                min_distances,
            )
            best_candidates = (distances @ self.weights[..., None]).argmin(axis=1)[:, 0]
            centre_indices[:, step] = candidates[start_indices, best_candidates]
            min_distances = np.maximum(distances[start_indices, best_candidates, None], 0)
        return vectors[start_indices[:, None], centre_indices]

    def run_kmeans(self, centres: Floats) -> Clustering:
        """Run Lloyd's algorithm from each start in `centres`; return the lowest-inertia result.

        A start stops iterating when its inertia no longer decreases.
        """
        k, n_points = centres.shape[1], len(self.weights)
        weighted_points = self.homogeneous_coordinates * self.weights[:, None]
        transposed_points = self.homogeneous_coordinates.T.copy()
        n_columns = len(transposed_points)
        sum_of_squares = np.einsum("nd,nd", self.unit_vectors, weighted_points[:, :-1])
        previous_inertia = np.full(len(centres), np.inf)
        min_inertia = np.inf
        for _ in range(KMEANS_MAX_ITERATIONS):
            coefficients = _compute_score_coefficients(centres).reshape(-1, n_columns)
            scores = (coefficients @ transposed_points).reshape(-1, k, n_points)
            max_scores = scores.max(axis=1)
            is_member = scores == max_scores[:, None]
            inertia = sum_of_squares - 2 * (max_scores @ self.weights)
            if inertia[best_start := inertia.argmin()] < min_inertia:
                min_inertia, best_mask = inertia[best_start], is_member[best_start]
            is_improving = previous_inertia - inertia > KMEANS_TOLERANCE * abs(inertia)
            if not is_improving.any():
                break
            cluster_sums = (
                is_member[is_improving].reshape(-1, n_points).astype(np.float32) @ weighted_points
            )
            centres = compute_centres(cluster_sums.reshape(-1, k, n_columns))
            previous_inertia = inertia[is_improving]
        return Clustering(_convert_mask_to_labels(best_mask), float(min_inertia))


def offset_labels_by_set(labels: Ints, k: int) -> Ints:
    """Add `i * k` to the labels of point set `i`, which makes them unique across the batch."""
    batch_shape = labels.shape[:-1]
    return labels + k * np.arange(prod(batch_shape)).reshape(*batch_shape, 1)


def compute_centres(cluster_sums: Floats) -> Floats:
    """Return the mean of each cluster, or zeros for an empty cluster."""
    return cluster_sums[..., :-1] / np.maximum(cluster_sums[..., -1:], 1)


def merge_clusters(cluster_sums: Floats, k: int) -> Floats:
    """Merge clusters by Ward's criterion until each point set has at most `k`; return the sums."""
    cluster_sums, set_indices = cluster_sums.copy(), np.arange(len(cluster_sums))
    while (n_clusters := cluster_sums.shape[1]) > k:
        centres, sizes = compute_centres(cluster_sums), cluster_sums[..., -1:]
        squared_norms = (centres**2).sum(axis=2, keepdims=True)
        squared_distances = squared_norms + squared_norms.mT - 2 * centres @ centres.mT
        costs = squared_distances * sizes * sizes.mT / np.maximum(sizes + sizes.mT, 1)
        costs = np.where(np.tri(n_clusters, dtype=bool), np.inf, costs)
        kept_indices, removed_indices = np.divmod(
            costs.reshape(len(set_indices), -1).argmin(axis=1), n_clusters
        )
        cluster_sums[set_indices, kept_indices] += cluster_sums[set_indices, removed_indices]
        cluster_sums[set_indices, removed_indices] = cluster_sums[:, -1]
        cluster_sums = cluster_sums[:, :-1]
    return cluster_sums


def _compute_score_coefficients(centres: Floats) -> Floats:
    """Return [c, -|c|²/2] for each centre c.

    The product with a point [x, 1] is x·c - |c|²/2, which the nearest centre maximises.
    """
    return np.concatenate([centres, (centres**2).sum(axis=-1, keepdims=True) / -2], axis=-1)


def _convert_mask_to_labels(is_member: Bools) -> Ints:
    """Return the labels of a (..., k, n_points) mask, several times faster than `argmax`."""
    cluster_indices = np.arange(is_member.shape[-2], dtype=np.int8)
    return np.asarray((is_member.view(np.int8) * cluster_indices[:, None]).max(axis=-2))


def compute_cosine_silhouette(points: WeightedPoints, labels: Ints, cluster_sums: Floats) -> Floats:
    """Return the mean cosine silhouette of each point set, or -1 for a set with one cluster."""
    sizes = cluster_sums[..., -1:]
    # 1 - x·y is linear in y, so the mean distance to a cluster depends only on the cluster's sum.
    coefficients = np.concatenate([-cluster_sums[..., :-1], sizes], axis=-1) / np.maximum(sizes, 1)
    distances = coefficients @ points.homogeneous_coordinates.mT
    return _compute_mean_silhouette(distances, labels, cluster_sums[..., -1], points.weights)


def compute_euclidean_silhouette(
    points: WeightedPoints, labels: Ints, cluster_sums: Floats
) -> Floats:
    """Return the mean Euclidean silhouette of a single point set, or -1 if it has one cluster."""
    sizes = cluster_sums[:, -1]
    member_weights = (np.arange(len(sizes))[:, None] == labels) * points.weights
    distances = _multiply_by_distance_matrix(
        points.unit_vectors.T, member_weights / np.maximum(sizes, 1)[:, None]
    )
    return _compute_mean_silhouette(distances, labels, sizes, points.weights)


def _compute_mean_silhouette(
    distances: Floats, labels: Ints, sizes: Floats, weights: Floats
) -> Floats:
    """Return the weighted mean silhouette of each point set. Overwrites `distances`.

    `distances` has shape (..., k, n_points): each point's mean distance to each cluster's points,
    the point itself included.
    """
    k, n_points = distances.shape[-2:]
    # Flat indices of each point's assigned cluster, into `sizes` and into `distances`.
    size_indices = offset_labels_by_set(labels, k)
    distance_indices = size_indices * n_points + np.arange(n_points)
    within_distances = distances.take(distance_indices) * (sizes / np.maximum(sizes - 1, 1)).take(
        size_indices
    )
    distances.put(distance_indices, SENTINEL_DISTANCE)
    distances[sizes == 0] = SENTINEL_DISTANCE
    between_distances = distances.min(axis=-2)
    silhouettes = (between_distances - within_distances) / np.maximum(
        np.maximum(within_distances, between_distances), 1e-6
    )
    means = np.vecdot(silhouettes * (sizes > 1).take(size_indices), weights) / sizes.sum(axis=-1)
    return np.asarray(np.where(np.count_nonzero(sizes, axis=-1) > 1, means, -1.0))


def _multiply_by_distance_matrix(transposed_points: Floats, weights: Floats) -> Floats:
    """Return `weights @ D` for the Euclidean distance matrix D, computed block by block.

    D is symmetric, so only the blocks on and above its diagonal are computed.
    """
    ones, squared_norms = np.ones_like(transposed_points[0]), (transposed_points**2).sum(axis=0)
    left_factor = np.vstack([-2 * transposed_points, squared_norms, ones]).T.copy()
    right_factor = np.vstack([transposed_points, ones, squared_norms])
    product = np.zeros_like(weights)
    for row_start in range(0, len(ones), DISTANCE_BLOCK_SIZE):
        rows = slice(row_start, row_start + DISTANCE_BLOCK_SIZE)
        for column_start in range(row_start, len(ones), DISTANCE_BLOCK_SIZE):
            columns = slice(column_start, column_start + DISTANCE_BLOCK_SIZE)
            distances = left_factor[rows] @ right_factor[:, columns]
            np.sqrt(np.abs(distances, out=distances), out=distances)
            product[:, columns] += weights[:, rows] @ distances
            if column_start != row_start:
                product[:, rows] += weights[:, columns] @ distances.T
    return product
