"""Detection and grouping of the events in one app's history: complaint increases and surges.

A surge is a day with far more reviews than the baseline, and a burst is a group of nearby surges.
A subject is a problem, an aspect or low ratings, and has one series of daily report counts. An
increase is one episode of a subject, and a group of increases is named after its primary one. An
excess is a count minus its expected value. Days are indices, counted from the app's first review.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from softabsa.stats.counts import YEAR_DAYS, compute_count_p_value, estimate_dispersion
from softabsa.stats.spikes import DailyReviewCounts, Episode, find_episodes
from softabsa.utils.arrays import Bools, Floats, Ints

# The levels of a series' subject, from the most specific to the least.
PROBLEM_LEVEL, ASPECT_LEVEL, LOW_RATINGS_LEVEL = range(3)
# The significance threshold per level. An app has many problems, but one series of low ratings.
ALPHA_BY_LEVEL = np.array([2e-5, 1e-5, 1e-4])
MAX_APPS_AT_FULL_ALPHA = 12  # with more apps, alpha shrinks to keep total false alerts constant

# Increases, or an increase and a burst, that start at most this far apart count as simultaneous.
START_TOLERANCE_DAYS = 3
# Thresholds for grouping two increases: they start together, one explains the other's excess, or
# one precedes the other.
MIN_OVERLAP_AT_SAME_START = 1 / 4  # shared reviews, as a fraction of the smaller increase
MIN_EXCESS_EXPLAINED = 2 / 5  # shared reviews, as a fraction of the merged increase's excess
MIN_OVERLAP_WITH_LATER_INCREASE = 1 / 3  # shared reviews, as a fraction of the earlier increase
MIN_PRIMARY_EXCESS_FRACTION = 1 / 3  # a primary increase's excess, divided by its group's largest

SURGE_BASELINE_DAYS = 56
MIN_SURGE_BASELINE_DAYS = 7
MIN_SURGE_REVIEWS = 15
MIN_SURGE_RATIO = 3.0  # of a day's reviews to both the rolling median and the baseline mean
SURGE_ALPHA = 1e-4
ROLLING_MEDIAN_DAYS = 28
SURGE_INACTIVE_DAYS = 3  # a burst ends after this many days without a surge
MIN_REPORTABLE_SURGE_REVIEWS = 25
COMPARABLE_PEAK_FRACTION = 2 / 3  # a day with this fraction of a burst's peak is comparable to it
MAX_COMPARABLE_DAY_FRACTION = 0.01  # of the covered days in the year before a burst
# An event is related to a burst if its reports reach this fraction of the burst's reviews: per day
# for an event that is already ongoing, and in excess counts for one that starts with the burst.
MIN_ONGOING_EVENT_FRACTION, MIN_SIMULTANEOUS_EVENT_FRACTION = 1 / 4, 1 / 20


@dataclass(frozen=True)
class DailyHistory:
    """One app's daily review counts and complaint reports."""

    review_counts: Ints
    is_covered: Bools
    """Whether a source covered each day, so that its count is complete."""
    reports: pd.DataFrame
    """Columns `review_id`, `day`, `level` and `subject_id`. A review has one row for each problem
    that it reports, one for each aspect that it complains about, and one if it has 1 or 2 stars."""


@dataclass(frozen=True)
class ComplaintIncrease:
    """An episode of one subject (a problem, an aspect or low ratings), with its reviews."""

    level: int
    subject_id: str
    episode: Episode
    review_ids: frozenset[str]

    @property
    def excess_reports(self) -> float:
        """The number of reports above the baseline."""
        return self.episode.n_reports - self.episode.n_expected

    @property
    def days(self) -> range:
        """The days of the episode."""
        return range(self.episode.first_day, self.episode.last_day + 1)

    def count_shared_reviews(self, others: Iterable[ComplaintIncrease]) -> int:
        """Count the reviews of this increase that also belong to any of `others`."""
        return len(
            {review_id for other in others for review_id in self.review_ids & other.review_ids}
        )


IncreaseGroup = list[ComplaintIncrease]
"""Related increases. The first is the primary one, which determines the group's name and dates."""


@dataclass(frozen=True)
class Surge:
    """A day with significantly more reviews than the `expected` number."""

    day: int
    n_reviews: int
    expected: float
    dispersion: float
    p_value: float


@dataclass(frozen=True)
class ReviewEvent:
    """A group of complaint increases, a burst of surges, or both."""

    increases: list[ComplaintIncrease]
    """The primary increase comes first. Empty if the event consists only of surges."""
    surges: list[Surge]

    @property
    def first_day(self) -> int:
        """The first day of the primary increase or, without one, of the surges."""
        return self.increases[0].episode.first_day if self.increases else self.surges[0].day

    @property
    def last_day(self) -> int:
        """The last day of the primary increase or, without one, of the surges."""
        return self.increases[0].episode.last_day if self.increases else self.surges[-1].day

    def has_ended(self, history: DailyHistory) -> bool:
        """Return whether enough covered days follow `last_day` to show that the event is over."""
        required_days = (
            self.increases[0].episode.required_inactive_days
            if self.increases
            else SURGE_INACTIVE_DAYS
        )
        return bool(history.is_covered[self.last_day + 1 :].sum() >= required_days)


def find_review_events(
    history: DailyHistory, surges: list[Surge], n_apps: int = 1
) -> list[ReviewEvent]:
    """Return the events in `history` in chronological order, each with its related `surges`.

    `n_apps` is the number of monitored apps, for the multiple-testing correction.
    """
    is_surge = np.isin(np.arange(len(history.review_counts)), [surge.day for surge in surges])
    days = DailyReviewCounts(history.review_counts.astype(float), history.is_covered, is_surge)
    increases = _find_increases(
        history.reports, days, ALPHA_BY_LEVEL * min(1, MAX_APPS_AT_FULL_ALPHA / n_apps)
    )
    events = [ReviewEvent(group, []) for group in group_increases(increases)]
    for burst in group_surges(surges):
        if related_events := _find_related_events(events, burst):
            events = [event for event in events if event not in related_events]
            events.append(_merge_events(related_events, burst))
        elif is_reportable_burst(burst, history.review_counts, history.is_covered):
            events.append(ReviewEvent([], burst))
    return sorted(events, key=lambda event: (event.first_day, event.last_day))


def _find_increases(
    reports: pd.DataFrame, days: DailyReviewCounts, alpha_by_level: Floats
) -> list[ComplaintIncrease]:
    if reports.empty:
        return []
    by_subject = reports.groupby(["level", "subject_id"])
    subjects, series_indices = by_subject.size().index, by_subject.ngroup().to_numpy()
    daily_reports = np.zeros((len(subjects), len(days.review_counts)))
    report_days = reports["day"].to_numpy()
    np.add.at(daily_reports, (series_indices, report_days), 1)
    alphas = alpha_by_level[subjects.get_level_values("level")]
    increases = []
    for episode in find_episodes(daily_reports, days, alphas):
        is_in_episode = (
            (series_indices == episode.series_index)
            & (episode.first_day <= report_days)
            & (report_days <= episode.last_day)
        )
        review_ids = reports["review_id"].array[is_in_episode].tolist()
        level, subject_id = subjects[episode.series_index]
        increases.append(ComplaintIncrease(int(level), subject_id, episode, frozenset(review_ids)))
    return increases


def _find_related_events(events: list[ReviewEvent], burst: list[Surge]) -> list[ReviewEvent]:
    """Return the complaint events that start with `burst`, or that explain much of its volume."""
    events = [event for event in events if event.increases]
    simultaneous_events = [
        event for event in events if abs(burst[0].day - event.first_day) <= START_TOLERANCE_DAYS
    ]
    n_excess_reviews = sum(surge.n_reviews - surge.expected for surge in burst)
    max_excess_reports = max(
        (increase.excess_reports for event in simultaneous_events for increase in event.increases),
        default=0,
    )
    # Below this fraction, the burst is assumed to be unrelated, such as a campaign for ratings.
    if max_excess_reports >= MIN_SIMULTANEOUS_EVENT_FRACTION * n_excess_reviews:
        return simultaneous_events
    min_daily_reports = (
        MIN_ONGOING_EVENT_FRACTION * sum(surge.n_reviews for surge in burst) / len(burst)
    )
    return [
        event
        for event in events
        if event.first_day <= burst[0].day <= event.last_day
        and event.increases[0].episode.n_reports
        >= min_daily_reports * event.increases[0].episode.n_days
    ]


def _merge_events(events: list[ReviewEvent], burst: list[Surge]) -> ReviewEvent:
    """Merge `events` and `burst`. The primary increase with the largest excess stays primary."""
    events = sorted(events, key=lambda event: -event.increases[0].excess_reports)
    increases = [increase for event in events for increase in event.increases]
    return ReviewEvent(increases, [*(surge for event in events for surge in event.surges), *burst])


def group_increases(increases: list[ComplaintIncrease]) -> list[IncreaseGroup]:
    """Group the `increases` that share enough reviews to be one incident."""
    groups = sorted(_group_by_start(increases), key=lambda group: _get_specificity_key(group[0]))
    groups = _merge_groups(groups, _is_explained_by)
    groups = sorted(groups, key=lambda group: group[0].episode.peak.p_value)
    return _merge_groups(groups, _is_precursor_of)


def _group_by_start(increases: list[ComplaintIncrease]) -> list[IncreaseGroup]:
    """Group the increases that start within `START_TOLERANCE_DAYS` and share enough reviews."""
    groups, recent_increases = DisjointSet(increases), list[ComplaintIncrease]()
    for increase in sorted(increases, key=lambda increase: increase.episode.first_day):
        earliest_day = increase.episode.first_day - START_TOLERANCE_DAYS
        recent_increases = [
            other for other in recent_increases if other.episode.first_day >= earliest_day
        ]
        for other in recent_increases:
            min_size = min(len(increase.review_ids), len(other.review_ids))
            if len(increase.review_ids & other.review_ids) >= MIN_OVERLAP_AT_SAME_START * min_size:
                groups.merge(increase, other)
        recent_increases.append(increase)
    return [_sort_primary_first(group) for group in groups.subsets()]


def _sort_primary_first(increases: Collection[ComplaintIncrease]) -> IncreaseGroup:
    """Sort `increases` by specificity, with those below `MIN_PRIMARY_EXCESS_FRACTION` last."""
    max_excess = max(increase.excess_reports for increase in increases)
    min_excess = MIN_PRIMARY_EXCESS_FRACTION * max_excess
    return sorted(
        increases,
        key=lambda increase: (increase.excess_reports < min_excess, _get_specificity_key(increase)),
    )


def _get_specificity_key(increase: ComplaintIncrease) -> tuple[int, float, str, int]:
    """Return a sort key: most specific level first, then largest excess, then tie-breakers."""
    return increase.level, -increase.excess_reports, increase.subject_id, increase.episode.first_day


def _merge_groups(
    groups: list[IncreaseGroup], should_merge: Callable[[ComplaintIncrease, IncreaseGroup], bool]
) -> list[IncreaseGroup]:
    """Merge each group into the first preceding one for which `should_merge(primary, other)`."""
    merged_groups: list[IncreaseGroup] = []
    # Only groups that share a day can share a review.
    indices_by_day = defaultdict[int, set[int]](set)
    for group in groups:
        candidate_indices = sorted(
            {index for day in group[0].days for index in indices_by_day[day]}
        )
        target_index = next(
            (index for index in candidate_indices if should_merge(group[0], merged_groups[index])),
            len(merged_groups),
        )
        if target_index == len(merged_groups):
            merged_groups.append([])
        merged_groups[target_index] += group
        for day in {day for increase in group for day in increase.days}:
            indices_by_day[day].add(target_index)
    return merged_groups


def _is_explained_by(primary: ComplaintIncrease, group: IncreaseGroup) -> bool:
    """Return whether the reviews of `group` account for enough of the excess of `primary`.

    Less specific increases are ignored, so that an aspect's episode does not absorb a new problem.
    """
    n_shared = primary.count_shared_reviews(
        increase for increase in group if increase.level <= primary.level
    )
    return n_shared >= max(MIN_EXCESS_EXPLAINED * primary.excess_reports, 1)


def _is_precursor_of(primary: ComplaintIncrease, group: IncreaseGroup) -> bool:
    """Return whether `primary` shares enough reviews with increases of `group` that start later.

    Always false at the problem level, so that a specific problem remains a separate incident.
    """
    later_increases = (
        increase for increase in group if increase.episode.first_day >= primary.episode.first_day
    )
    min_shared = MIN_OVERLAP_WITH_LATER_INCREASE * len(primary.review_ids)
    return (
        primary.level != PROBLEM_LEVEL
        and primary.count_shared_reviews(later_increases) >= min_shared
    )


def find_surges(review_counts: Ints, is_covered: Bools) -> list[Surge]:
    """Return the surges in daily `review_counts`, tested against earlier covered non-surge days."""
    if review_counts.max() < MIN_SURGE_REVIEWS:
        return []
    series = pd.Series(review_counts).where(is_covered)
    median_before = series.rolling(ROLLING_MEDIAN_DAYS, MIN_SURGE_BASELINE_DAYS).median().shift()
    # A volume that persists in the following weeks is a lasting change, not a surge.
    median_after = series[::-1].rolling(ROLLING_MEDIAN_DAYS).median()[::-1].fillna(0)
    median_volume = np.maximum(median_before, median_after)
    candidate_days = np.flatnonzero(
        (review_counts >= MIN_SURGE_REVIEWS) & (review_counts >= MIN_SURGE_RATIO * median_volume)
    )
    is_baseline = is_covered.astype(float)
    surges = []
    for day in candidate_days.tolist():
        past_year = slice(max(day - YEAR_DAYS, 0), day)
        exposures = is_baseline[past_year]
        counts = review_counts[past_year] * exposures
        n_baseline_reviews = counts[-SURGE_BASELINE_DAYS:].sum()
        n_baseline_days = exposures[-SURGE_BASELINE_DAYS:].sum()
        expected = n_baseline_reviews / n_baseline_days
        end_indices = (np.array([0]), np.array([len(exposures) - 1]))
        dispersion = estimate_dispersion(
            counts[None], exposures[None], window=1, end_indices=end_indices, expected=expected
        ).item()
        n_reviews = review_counts[day]
        # The exposure of the tested count is 1 day.
        p_value = float(
            compute_count_p_value(n_reviews, 1, n_baseline_reviews, n_baseline_days, dispersion)
        )
        if p_value < SURGE_ALPHA and n_reviews >= MIN_SURGE_RATIO * expected:
            is_baseline[day] = 0
            surges.append(Surge(day, int(n_reviews), float(expected), dispersion, p_value))
    return surges


def group_surges(surges: list[Surge]) -> list[list[Surge]]:
    """Group chronological `surges` into bursts, with gaps of at most `SURGE_INACTIVE_DAYS`."""
    bursts: list[list[Surge]] = []
    for surge in surges:
        if not bursts or surge.day - bursts[-1][-1].day > SURGE_INACTIVE_DAYS:
            bursts.append([])
        bursts[-1].append(surge)
    return bursts


def is_reportable_burst(burst: list[Surge], review_counts: Ints, is_covered: Bools) -> bool:
    """Return whether `burst` is an event even without a related complaint increase.

    Its peak must reach `MIN_REPORTABLE_SURGE_REVIEWS`, and comparable days must be rare in the
    preceding year.
    """
    peak = max(surge.n_reviews for surge in burst)
    past_year = slice(max(burst[0].day - YEAR_DAYS, 0), burst[0].day)
    past_counts = review_counts[past_year][is_covered[past_year]]
    is_comparable = past_counts >= COMPARABLE_PEAK_FRACTION * peak
    return (
        peak >= MIN_REPORTABLE_SURGE_REVIEWS
        and float(is_comparable.mean()) < MAX_COMPARABLE_DAY_FRACTION
    )
