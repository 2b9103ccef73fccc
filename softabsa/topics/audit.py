"""The bootstrap audit of the number of topics, K (equation 5 of the Soft-Aspect paper).

A replicate is one K search on one resample of the rows. The support of a K is the fraction of
replicates that chose it.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import TYPE_CHECKING

import numpy as np
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from softabsa.topics.k_search import KSearch, KSearchResult, SubstrateSample
from softabsa.utils.arrays import Floats, Ints, ProgressCallback, ignore_progress

if TYPE_CHECKING:
    from softabsa.topics.substrates import Substrate

K_HYSTERESIS_RATIO = 5  # a new K needs this many times the previous K's support to replace it
# A batch of replicates is one joblib task, and one progress update.
MIN_REPLICATE_BATCHES = 20
MAX_REPLICATE_BATCH_SIZE = 10
N_REPLICATES_WITH_LABELS = 100  # later replicates return their best K, but no cluster labels


@dataclass(frozen=True)
class BootstrapAudit:
    """The distribution of the best K over the bootstrap replicates, and the K in use."""

    counts: dict[int, int]
    """For every K in the range, the number of replicates that chose it."""
    k: int
    """The K in use, which may differ from the mode."""

    @classmethod
    def from_best_ks(
        cls, best_ks: Sequence[int], k_values: range, previous_k: int | None = None
    ) -> BootstrapAudit:
        """Build the audit from the best K of each replicate.

        `k` is the mode, except that a `previous_k` within `k_values` is retained unless the lower
        confidence bound of the mode's support exceeds `K_HYSTERESIS_RATIO` times the upper bound
        of the support of `previous_k`.
        """
        counts = Counter(best_ks)
        audit = cls({k: counts[k] for k in k_values}, max(k_values, key=counts.__getitem__))
        if previous_k is None or previous_k not in k_values:
            return audit
        is_mode_preferred = (
            audit.compute_support_interval(audit.k)[0]
            > K_HYSTERESIS_RATIO * audit.compute_support_interval(previous_k)[1]
        )
        return audit if is_mode_preferred else replace(audit, k=previous_k)

    @property
    def n_replicates(self) -> int:
        """The number of bootstrap replicates."""
        return sum(self.counts.values())

    @property
    def k_mode(self) -> int:
        """The K that the most replicates chose."""
        return max(self.counts, key=self.counts.__getitem__)

    @property
    def is_mode_at_edge(self) -> bool:
        """Whether `k_mode` is the minimum or maximum of the searched range."""
        return self.k_mode in (min(self.counts), max(self.counts))

    @property
    def i_stab(self) -> float:
        """The paper's stability index: the fraction of replicates that chose `k_mode`."""
        return self.counts[self.k_mode] / self.n_replicates

    @property
    def k_support(self) -> float:
        """The fraction of replicates that chose `k`."""
        return self.counts[self.k] / self.n_replicates

    def compute_support_interval(self, k: int) -> tuple[float, float]:
        """Return the 95% Wilson interval of the fraction of replicates that chose `k`."""
        from scipy.stats import binomtest  # slow to import, and prediction does not need it

        low, high = binomtest(self.counts[k], self.n_replicates).proportion_ci(method="wilson")
        return float(low), float(high)


def run_bootstrap(
    substrate: Substrate,
    k_search: KSearch,
    n_replicates: int,
    *,
    keep_duplicates: bool = False,
    max_rows: int | None = None,
    seed: int = 0,
    n_jobs: int | None = -1,
    progress: ProgressCallback = ignore_progress,
) -> list[KSearchResult]:
    """Run `k_search` on resamples of the fitted `substrate`, on the active joblib backend.

    By default a row sampled several times counts once, because its duplicates would form a
    spurious tight cluster; the paper uses `keep_duplicates=True`. A resample larger than
    `max_rows` is randomly subsampled to that size.
    """
    n_batches = max(
        min(n_replicates, MIN_REPLICATE_BATCHES), ceil(n_replicates / MAX_REPLICATE_BATCH_SIZE)
    )
    parallel = Parallel(n_jobs, prefer=substrate.prefer, return_as="generator")
    replicates: list[KSearchResult] = []
    with threadpool_limits(1):
        for batch in parallel(
            delayed(_run_replicate_batch)(
                substrate, k_search, replicate_indices.tolist(), keep_duplicates, max_rows, seed
            )
            for replicate_indices in np.array_split(np.arange(n_replicates), n_batches)
        ):
            replicates += batch
            progress(len(replicates) / n_replicates)
    return replicates


def _run_replicate_batch(
    substrate: Substrate,
    k_search: KSearch,
    replicate_indices: list[int],
    keep_duplicates: bool,
    max_rows: int | None,
    seed: int,
) -> list[KSearchResult]:
    samples = []
    for index in replicate_indices:
        rng = np.random.default_rng([seed, index])
        rows = resample_rows(substrate.n_rows_, rng, keep_duplicates)
        if max_rows and len(rows) > max_rows:
            rows = np.sort(rng.choice(rows, max_rows, replace=False))
        samples.append(SubstrateSample.from_substrate(substrate, rows, k_search.k_max, rng))
    replicates = k_search.cluster_samples(samples, substrate.uses_first_k_coordinates)
    return [
        replicate
        if index < N_REPLICATES_WITH_LABELS
        else replace(replicate, rows=np.zeros(0, int), labels={})
        for index, replicate in zip(replicate_indices, replicates, strict=True)
    ]


def resample_rows(n_rows: int, rng: np.random.Generator, keep_duplicates: bool) -> Ints:
    """Sample `n_rows` row indices with replacement; deduplicate them unless `keep_duplicates`."""
    rows = rng.integers(n_rows, size=n_rows)
    return rows if keep_duplicates else np.flatnonzero(np.bincount(rows))


def compute_cluster_stabilities(
    labels: Ints, k: int, replicates: Sequence[KSearchResult]
) -> Floats:
    """Return each cluster's mean Jaccard index with its best match per replicate (Hennig, 2007).

    `labels` assigns every row to one of `k` clusters. Replicates without labels are skipped.
    """
    max_jaccard_indices = [
        compute_jaccard_indices(
            compute_contingency_table(labels[replicate.rows], replicate.labels[k], (k, k))
        ).max(axis=1)
        for replicate in replicates
        if replicate.labels
    ]
    return np.asarray(np.mean(max_jaccard_indices, axis=0))


def compute_contingency_table(
    row_labels: Ints, column_labels: Ints, shape: tuple[int, int]
) -> Ints:
    """Count the items for each pair of clusters from two labellings of the same items."""
    cell_indices = np.ravel_multi_index((row_labels, column_labels), shape)
    return np.bincount(cell_indices, minlength=shape[0] * shape[1]).reshape(shape)


def compute_jaccard_indices(contingency: Ints) -> Floats:
    """Return the Jaccard index of each pair of clusters in a contingency table."""
    union_sizes = contingency.sum(axis=1, keepdims=True) + contingency.sum(axis=0) - contingency
    return np.asarray(contingency / np.maximum(union_sizes, 1))
