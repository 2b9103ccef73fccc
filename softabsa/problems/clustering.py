"""Average-linkage clustering of clauses, and selection of the groups that may be new problems.

A burst is a group whose clauses are concentrated in time. A vague complaint is a built-in sentence
that names no problem, such as "bad app".
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import comb

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import squareform

from softabsa.topics.audit import resample_rows
from softabsa.utils.arrays import Bools, Floats, Ints
from softabsa.utils.parallel import map_in_threads

N_SMOOTHING_NEIGHBOURS = 10
MIN_NEIGHBOUR_SIMILARITY = 0.3  # a neighbour's weight is its similarity in excess of this
MIN_LINKAGE = 0.2  # groups with a lower mean similarity are never merged
N_DENDROGRAM_REPLICATES = 12  # bootstrap resamples per estimate of stability
SMOOTHING_BLOCK_SIZE = 64  # rows per block, small enough for the CPU cache

COMMON_GROUP_LINKAGE = 0.5  # the tree is cut at this linkage to find frequently reported groups
MAX_SMALL_GROUP_SIZE = 25  # branches up to this size are candidates for bursts and rare groups
MIN_WEAK_MATCH_SCORE = 0.2  # minimum score for a clause to match its best existing problem
N_NEAREST_NON_MEMBERS = 10  # clauses averaged in `_Group.isolation`
N_NEAREST_VAGUE_COMPLAINTS = 3  # vague complaints averaged in `_Group.vagueness`


class Dendrogram:
    """Average-linkage tree of two or more clauses, built from their similarity matrix.

    Each branch is a contiguous slice of `leaf_order`. Its linkage is the mean similarity between
    its two children.
    """

    def __init__(self, similarities: Floats) -> None:
        n_leaves = len(similarities)
        distances = np.maximum(
            1 - squareform(_smooth_similarities(similarities), checks=False), 0, dtype=float
        )
        # One row per merge: left child, right child, distance and number of leaves.
        merges = linkage(distances, "average")
        sizes = np.concatenate([np.ones(n_leaves), merges[:, 3]]).astype(int)
        starts, parent_linkages = np.zeros(len(sizes), int), np.full(len(sizes), -np.inf)
        linkages = 1 - merges[:, 2]
        for merge_index, (left, right) in reversed(list(enumerate(merges[:, :2].astype(int)))):
            parent_start = starts[n_leaves + merge_index]
            starts[left], starts[right] = parent_start, parent_start + sizes[left]
            parent_linkages[[left, right]] = linkages[merge_index]
        is_branch = linkages >= MIN_LINKAGE
        self.leaf_order = leaves_list(merges)
        self._starts, self._sizes = starts[n_leaves:][is_branch], sizes[n_leaves:][is_branch]
        self._linkages = linkages[is_branch]
        self._parent_linkages = parent_linkages[n_leaves:][is_branch]

    def get_branches(self, max_size: int) -> list[Ints]:
        """Return the member indices of every branch of at most `max_size` clauses, at any depth."""
        return self._get_members(np.flatnonzero(self._sizes <= max_size))

    def cut_at_linkage(self, min_linkage: float) -> list[Ints]:
        """Return the member indices of the largest branches whose linkage reaches `min_linkage`."""
        is_maximal = (self._linkages >= min_linkage) & (self._parent_linkages < min_linkage)
        return self._get_members(np.flatnonzero(is_maximal))

    def compute_max_jaccard(self, is_member: Bools) -> float:
        """Return the largest Jaccard index between the clauses in `is_member` and any branch."""
        counts = np.concatenate([[0], is_member[self.leaf_order].cumsum()])
        overlaps = counts[self._starts + self._sizes] - counts[self._starts]
        return float((overlaps / (self._sizes + counts[-1] - overlaps)).max(initial=0))

    def _get_members(self, branch_indices: Ints) -> list[Ints]:
        return [
            self.leaf_order[self._starts[index] : self._starts[index] + self._sizes[index]]
            for index in branch_indices
        ]


def _smooth_similarities(similarities: Floats) -> Floats:
    """Return the similarities after replacing each clause with a weighted mean of its neighbours.

    This averages out differences of wording within a common subject, and leaves clauses without
    close neighbours unchanged.
    """
    n_neighbours = min(N_SMOOTHING_NEIGHBOURS, len(similarities))
    blocks = [
        slice(start, start + SMOOTHING_BLOCK_SIZE)
        for start in range(0, len(similarities), SMOOTHING_BLOCK_SIZE)
    ]
    neighbours = np.concatenate(
        [
            similarities[block].argpartition(-n_neighbours)[:, -n_neighbours:].copy()
            for block in blocks
        ]
    )
    weights = np.maximum(
        np.take_along_axis(similarities, neighbours, axis=1) - MIN_NEIGHBOUR_SIMILARITY, 0
    )
    # Scale the weights so that each smoothed clause has unit norm.
    gram_matrices = similarities[neighbours[:, :, None], neighbours[:, None, :]]
    weights /= np.sqrt(np.einsum("ni,nij,nj->n", weights, gram_matrices, weights))[:, None]
    row_starts = np.arange(0, neighbours.size + 1, n_neighbours)
    weight_matrix = sparse.csr_array(
        (weights.ravel(), neighbours.ravel(), row_starts), shape=similarities.shape
    )
    smoothed = np.empty_like(similarities)
    for block in blocks:
        smoothed[block] = (weight_matrix @ (weight_matrix[block] @ similarities).T).T
    return smoothed


def estimate_group_stabilities(similarities: Floats, groups: Sequence[Ints], seed: int) -> Floats:
    """Return the bootstrap stability of each of `groups` (Hennig, 2007).

    It is the mean Jaccard index between the group and the closest branch of a resample's tree.
    """

    def evaluate_replicate(replicate_index: int) -> list[float]:
        rng = np.random.default_rng([seed, replicate_index])
        rows = resample_rows(len(similarities), rng, keep_duplicates=False)
        member_masks = [np.isin(rows, members) for members in groups]
        # A single sampled member gives no evidence about its group's stability.
        if not any(is_member.sum() > 1 for is_member in member_masks):
            return [np.nan] * len(groups)
        tree = Dendrogram(similarities[rows].take(rows, axis=1))
        return [
            tree.compute_max_jaccard(is_member) if is_member.sum() > 1 else np.nan
            for is_member in member_masks
        ]

    jaccard = np.array(map_in_threads(evaluate_replicate, range(N_DENDROGRAM_REPLICATES)))
    return np.asarray(np.nansum(jaccard, axis=0) / np.isfinite(jaccard).sum(axis=0).clip(1))


@dataclass(frozen=True)
class ClausePool:
    """The distinct clauses that are searched for problems. Each field has one row per clause."""

    texts: list[str]
    """Normalised text."""
    quotes: list[str]
    """Original text."""
    n_reports: Ints
    """Number of times that the clause occurs in the searched reviews."""
    time_positions: Floats
    """Quantile of the clause's time within its app, plus twice the app's index. NaN if unknown.

    The offset puts clauses of different apps at least 1 apart, so a burst never spans two apps.
    """
    similarities: Floats
    """Similarity to each clause of the pool."""
    vague_similarities: Floats
    """Similarity to each vague complaint."""
    problem_scores: Floats
    """Score for each existing problem: near 1 among its examples, and near 0 far from them."""

    def rank_quotes_by_typicality(self, members: Ints) -> list[str]:
        """Return the quotes of `members`, by descending total similarity to the other members."""
        order = np.argsort(-self.similarities[np.ix_(members, members)].sum(axis=1), kind="stable")
        return [self.quotes[row] for row in members[order]]


def find_candidate_groups(pool: ClausePool) -> list[Ints]:
    """Return the member indices of disjoint groups of clauses that may be new problems.

    A group qualifies if it is common, concentrated in time, or rare but isolated, in that order of
    precedence where groups overlap. It must not be vague or match an existing problem.
    """
    tree = Dendrogram(pool.similarities)
    large_groups = [_Group(pool, members) for members in tree.cut_at_linkage(COMMON_GROUP_LINKAGE)]
    small_groups = [_Group(pool, members) for members in tree.get_branches(MAX_SMALL_GROUP_SIZE)]
    common_groups = [group for group in large_groups if group.is_common()]
    burst_groups = [group for group in small_groups if group.is_burst(len(small_groups))]
    rare_groups = [group for group in small_groups if group.is_rare()]
    ranked_groups = [
        *common_groups,
        *sorted(burst_groups, key=lambda group: group.burst_p_value),
        *sorted(rare_groups, key=lambda group: -len(group.members)),
    ]
    candidates, is_assigned = [], np.zeros(len(pool.texts), bool)
    for group in ranked_groups:
        if group.is_specific() and not is_assigned[group.members].any():
            is_assigned[group.members] = True
            candidates.append(group.members)
    return candidates


@dataclass(frozen=True)
class _Group:
    """A group of clauses. Its metrics are lazy, because most groups fail the first condition."""

    pool: ClausePool
    members: Ints

    @property
    def n_reports(self) -> int:
        """The total number of occurrences of the members."""
        return int(self.pool.n_reports[self.members].sum())

    @cached_property
    def cohesion(self) -> float:
        """The mean similarity between two different members."""
        return float((self._mean_similarities[self.members].sum() - 1) / (len(self.members) - 1))

    @property
    def isolation(self) -> float:
        """`cohesion` minus the members' mean similarity to the nearest non-members."""
        return self.cohesion - _average_largest_values(
            np.delete(self._mean_similarities, self.members), N_NEAREST_NON_MEMBERS
        )

    @property
    def vagueness(self) -> float:
        """The members' mean similarity to the nearest vague complaints."""
        return _average_largest_values(
            self.pool.vague_similarities[self.members].mean(axis=0), N_NEAREST_VAGUE_COMPLAINTS
        )

    @property
    def max_problem_score(self) -> float:
        """The members' mean score for the existing problem for which that mean is highest."""
        return float(self.pool.problem_scores[self.members].mean(axis=0).max(initial=0))

    @property
    def matched_fraction(self) -> float:
        """The fraction of members that match any existing problem."""
        return float(self._is_match.any(axis=1).mean())

    @property
    def top_match_fraction(self) -> float:
        """The largest fraction of members that match the same existing problem."""
        return float(self._is_match.mean(axis=0).max(initial=0))

    @cached_property
    def burst_p_value(self) -> float:
        """The p-value of the members' concentration in time, if their times were uniform."""
        return _compute_burst_p_value(self.pool.time_positions[self.members])

    @cached_property
    def _mean_similarities(self) -> Floats:
        return np.asarray(self.pool.similarities[self.members].mean(axis=0))

    @property
    def _is_match(self) -> Bools:
        scores = self.pool.problem_scores[self.members]
        return np.asarray(scores >= scores.max(axis=1, initial=MIN_WEAK_MATCH_SCORE, keepdims=True))

    def is_specific(self) -> bool:
        """Return False for a loose or vague group, such as variants of "worst app ever"."""
        return self.cohesion >= 0.27 and self.vagueness < 0.6 * self.cohesion

    def is_common(self) -> bool:
        """Return whether the group is frequently reported and mostly unmatched."""
        return self.n_reports >= 6 and self.matched_fraction < 0.25

    def is_burst(self, n_tests: int) -> bool:
        """Return whether the group is concentrated in time, correcting for `n_tests` groups tested.

        Fewer than two groups this concentrated must be expected by chance. The members may weakly
        match several different existing problems.
        """
        if self.burst_p_value * n_tests >= 2:
            return False
        is_existing_problem = self.max_problem_score >= 0.3 or (
            self.top_match_fraction >= 0.7 and self.isolation < 0.2
        )
        return self.isolation >= 0.02 and not is_existing_problem

    def is_rare(self) -> bool:
        """Return whether the group is distinct enough to qualify with few reports."""
        if self.n_reports < 4 or self.max_problem_score >= 0.2 or self.matched_fraction > 0.6:
            return False
        return self.isolation >= 0.15


def _average_largest_values(values: Floats, count: int) -> float:
    """Return the mean of the `count` largest `values`, padding with zeros if there are fewer."""
    largest_values = np.partition(values, -count)[-count:] if len(values) > count else values
    return float(largest_values.sum() / count)


def _compute_burst_p_value(time_positions: Floats) -> float:
    """Bound the probability that a majority of uniform `time_positions` lie this close together.

    The result is a union bound, and can exceed 1. It is infinity if no majority of at least three
    belongs to one app.
    """
    times = np.unique(time_positions[~np.isnan(time_positions)])  # count each review once
    n_times, bounds = len(times), [np.inf]
    for window_size in range(max(3, n_times // 2 + 1), min(n_times, MAX_SMALL_GROUP_SIZE) + 1):
        span = float((times[window_size - 1 :] - times[: n_times - window_size + 1]).min())
        if span < 1:  # the window is within one app
            bounds.append(window_size * comb(n_times, window_size) * span ** (window_size - 1))
    return min(bounds)
