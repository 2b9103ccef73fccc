"""Detection of spikes in daily series of complaint reports, and their merging into episodes.

All days of an app's history are tested at once, each against earlier days only. A past day
therefore gets the same test result as it would have in the nightly run that followed it.

A series is the daily report count of one problem, one aspect or low ratings. Days are indices into
it. A window's baseline is the rate in the preceding weeks or year. A level shift is a lasting
change of that rate. Alpha is the significance threshold of a p-value. The dispersion is a count's
variance divided by its Poisson or binomial variance.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from softabsa.stats.counts import (
    YEAR_DAYS,
    compute_count_p_value,
    compute_proportion_p_value,
    compute_trailing_sums,
    estimate_dispersion,
)
from softabsa.utils.arrays import Bools, Floats

SPIKE_WINDOW_DAYS = (1, 3, 7, 14, 28)
RECENT_BASELINE_DAYS = 56
# The recent baseline spans at least this many windows, so that it does not track a slow increase.
RECENT_BASELINE_WINDOWS = 6
MIN_SPIKE_BASELINE_DAYS = 7
MIN_SPIKE_REPORTS = 4
# Alpha is relaxed for several reports where almost none is expected. This adds few false alerts,
# because most problems that an app has not had are far rarer than its history can establish.
RARE_SERIES_MIN_REPORTS, RARE_SERIES_MAX_EXPECTED, RARE_SERIES_ALPHA_FACTOR = 5, 0.3, 50
MIN_SPIKE_RATIO = 2.0  # of a window's odds per review, or its reports per day, to the baseline's
MIN_PER_DAY_ODDS_RATIO = 1.5  # the per-day test also requires this increase in odds per review

WEEK_DAYS = 7
MAX_PEAK_TO_BASELINE_RATIO = 50  # caps the ratio, because the baseline rate is often zero
MAX_LOG_LIKELIHOOD_DROP = 12.0  # from its maximum, at which the search for an episode's bound stops
# After a gap of this many days, a daily rate this many times higher starts a new episode.
ESCALATION_GAP_DAYS, ESCALATION_RATIO = 2, 2.0
MIN_EPISODE_INACTIVE_DAYS, MAX_EPISODE_INACTIVE_DAYS = 3, 14
N_MISSING_REPORTS_TO_END = 3  # an episode ends after a gap in which it expects this many reports


@dataclass(frozen=True)
class DailyReviewCounts:
    """One app's review count per day. Only covered days without a surge form the baseline."""

    review_counts: Floats
    is_covered: Bools
    is_surge: Bools


@dataclass(frozen=True)
class Spike:
    """A window of days in which one series has significantly more reports than its baseline."""

    series_index: int
    first_day: int
    last_day: int
    observed: float
    """The number of reports in the window."""
    baseline_rate: float
    dispersion: float
    p_value: float
    is_per_review: bool
    """Whether `baseline_rate` is in reports per review, rather than reports per day."""


@dataclass(frozen=True)
class Episode:
    """A contiguous period of elevated reports in one series, around the spike `peak`."""

    series_index: int
    first_day: int
    last_day: int
    n_reports: int
    n_expected: float
    """The number of reports that the baseline rate of `peak` predicts for these days."""
    peak: Spike

    @property
    def n_days(self) -> int:
        """The length of the episode, including its first and last day."""
        return self.last_day - self.first_day + 1

    @property
    def required_inactive_days(self) -> float:
        """The days after `last_day` that show the episode has ended; more for a lower rate."""
        inactive_days = N_MISSING_REPORTS_TO_END * self.n_days / max(self.n_reports, 1)
        return min(max(inactive_days, MIN_EPISODE_INACTIVE_DAYS), MAX_EPISODE_INACTIVE_DAYS)


def find_spikes(
    reports: Floats, days: DailyReviewCounts, alphas: Floats, is_excluded: Bools
) -> list[Spike]:
    """Return every window whose p-value is below its series' threshold in `alphas`.

    `reports` and `is_excluded` have shape (n_series, n_days). `is_excluded` marks the days to
    leave out of the baseline and dispersion estimates.
    """
    spikes: list[Spike] = []
    # Most problems are too rare ever to reach `MIN_SPIKE_REPORTS` in a window.
    candidate_rows = np.flatnonzero(reports.sum(axis=1) >= MIN_SPIKE_REPORTS)
    for window_days in SPIKE_WINDOW_DAYS:
        window_sums = compute_trailing_sums(reports[candidate_rows], window_days)
        rows = candidate_rows[(window_sums >= MIN_SPIKE_REPORTS).any(axis=1)]
        if not len(rows):
            continue
        is_usable = days.is_covered & ~is_excluded[rows]
        windows = _CandidateWindows(reports[rows], days, is_usable, alphas[rows], window_days)
        per_review, per_day = windows.test_rate_per_review(), windows.test_rate_per_day()
        is_per_review = per_review.p_value <= per_day.p_value
        baseline_rate, dispersion, p_value = np.where(is_per_review, per_review, per_day)
        spike_fields = (
            rows[windows.rows],
            windows.last_days - window_days + 1,
            windows.last_days,
            windows.n_reports,
            baseline_rate,
            dispersion,
            p_value,
            is_per_review,
        )
        is_significant = p_value < windows.alphas
        spikes += map(
            Spike, *(field[is_significant].tolist() for field in spike_fields), strict=True
        )
    return spikes


class _TestResult(NamedTuple):
    baseline_rate: Floats
    dispersion: Floats
    p_value: Floats


class _CandidateWindows:
    """All windows of `window_days` that have enough reports and baseline days, as flat arrays.

    `_recent_totals` and `_year_totals` are pairs of arrays: the report and review counts of the
    baseline period before each window. `rows` holds each window's row index in `reports`.
    `is_usable` marks the days that are covered and not excluded; it includes surge days.
    """

    def __init__(
        self,
        reports: Floats,
        days: DailyReviewCounts,
        is_usable: Bools,
        alphas: Floats,
        window_days: int,
    ) -> None:
        self._reports, self._reviews, self._window_days = reports, days.review_counts, window_days
        self._is_usable = is_usable
        is_baseline = is_usable & ~days.is_surge
        recent_period_days = max(RECENT_BASELINE_DAYS, RECENT_BASELINE_WINDOWS * window_days)
        window_sums = compute_trailing_sums(reports, window_days)
        n_baseline_days = compute_trailing_sums(
            is_baseline * 1.0, recent_period_days, lag=window_days
        )
        indices = np.nonzero(
            (window_sums >= MIN_SPIKE_REPORTS)
            & (n_baseline_days >= max(MIN_SPIKE_BASELINE_DAYS, window_days))
        )
        self.rows, self.last_days = indices
        self.n_reports, self._n_recent_days = window_sums[indices], n_baseline_days[indices]
        self.n_reviews = compute_trailing_sums(days.review_counts, window_days)[self.last_days]
        self._recent_totals = self._sum_preceding_days(recent_period_days, is_baseline)
        # Use the higher rate, so that a surge of five-star reviews cannot lower the baseline.
        without_surges = self._sum_preceding_days(YEAR_DAYS, is_baseline)
        with_surges = self._sum_preceding_days(YEAR_DAYS, is_usable)
        self._year_totals = np.where(
            with_surges[0] / with_surges[1] > without_surges[0] / without_surges[1],
            with_surges,
            without_surges,
        )
        expected = self.n_reviews * self._year_totals[0] / self._year_totals[1]
        is_rare_series = (self.n_reports >= RARE_SERIES_MIN_REPORTS) & (
            expected <= RARE_SERIES_MAX_EXPECTED
        )
        self.alphas = alphas[self.rows] * np.where(is_rare_series, RARE_SERIES_ALPHA_FACTOR, 1)

    def test_rate_per_review(self) -> _TestResult:
        """Test each window's reports per review against the preceding year."""
        baseline_rate = self._year_totals[0] / self._year_totals[1]
        is_above_year = self._has_min_odds_ratio(MIN_SPIKE_RATIO, *self._year_totals)
        # If the recent weeks are equally high, the change is a level shift, not a spike.
        is_above_recent = self._has_min_odds_ratio(MIN_SPIKE_RATIO, *self._recent_totals)
        is_elevated = is_above_year & is_above_recent
        arguments = np.array([self.n_reports, self.n_reviews, *self._year_totals])
        return self._run_test(
            compute_proportion_p_value, arguments, is_elevated, baseline_rate, is_per_review=True
        )

    def test_rate_per_day(self) -> _TestResult:
        """Test each window's reports per day against the recent weeks.

        This detects spikes in a series whose rate per review is already too high to double.
        """
        n_baseline_reports, n_baseline_days = self._recent_totals[0], self._n_recent_days
        baseline_rate = n_baseline_reports / n_baseline_days
        # More reports at an unchanged rate per review indicate growth or a surge, not a spike.
        # Adding 1 report and 2 reviews to the baseline is Laplace smoothing.
        has_higher_odds = self._has_min_odds_ratio(
            MIN_PER_DAY_ODDS_RATIO, self._year_totals[0] + 1, self._year_totals[1] + 2
        )
        is_elevated = has_higher_odds & (
            self.n_reports >= MIN_SPIKE_RATIO * baseline_rate * self._window_days
        )
        exposures = np.full_like(baseline_rate, self._window_days)
        arguments = np.array([self.n_reports, exposures, n_baseline_reports, n_baseline_days])
        return self._run_test(
            compute_count_p_value, arguments, is_elevated, baseline_rate, is_per_review=False
        )

    def _run_test(
        self,
        compute_p_value: Callable[..., Floats],
        arguments: Floats,
        is_elevated: Bools,
        baseline_rate: Floats,
        is_per_review: bool,
    ) -> _TestResult:
        """Apply `compute_p_value(*arguments, dispersion)` to the windows where `is_elevated`.

        Estimating the dispersion is slow, so it is done only for windows that are significant at
        a dispersion of 1. All other windows get a p-value of 1.
        """
        dispersion, p_value = np.ones_like(baseline_rate), np.ones_like(baseline_rate)
        is_candidate = is_elevated.copy()
        is_candidate[is_elevated] = (
            compute_p_value(*arguments[:, is_elevated], 1.0) < self.alphas[is_elevated]
        )
        if not is_candidate.any():
            return _TestResult(baseline_rate, dispersion, p_value)
        rows, inverse_indices = np.unique(self.rows[is_candidate], return_inverse=True)
        # Include surge days: an app that has surges is noisier than its other days suggest.
        is_usable = self._is_usable[rows]
        expected = baseline_rate * (self.n_reviews if is_per_review else self._window_days)
        dispersion[is_candidate] = estimate_dispersion(
            self._reports[rows] * is_usable,
            (self._reviews if is_per_review else 1.0) * is_usable,
            self._window_days,
            end_indices=(inverse_indices, self.last_days[is_candidate] - self._window_days),
            expected=expected[is_candidate],
            is_binomial=is_per_review,
        )
        p_value[is_candidate] = compute_p_value(
            *arguments[:, is_candidate], dispersion[is_candidate]
        )
        return _TestResult(baseline_rate, dispersion, p_value)

    def _sum_preceding_days(self, n_days: int, is_included: Bools) -> tuple[Floats, Floats]:
        """Return the report and review counts of the `n_days` before each window."""
        indices = self.rows, self.last_days
        reports, reviews = (
            compute_trailing_sums(daily_counts * is_included, n_days, self._window_days)[indices]
            for daily_counts in (self._reports, self._reviews)
        )
        return reports, np.maximum(reviews, 1)

    def _has_min_odds_ratio(self, min_ratio: float, reports: Floats, reviews: Floats) -> Bools:
        """Return whether each window's odds of a report are `min_ratio` times the baseline's.

        `reports` and `reviews` are the baseline's counts.
        """
        n_without_report = self.n_reviews - self.n_reports
        return np.asarray(
            self.n_reports * (reviews - reports) >= min_ratio * reports * n_without_report
        )


def find_episodes(reports: Floats, days: DailyReviewCounts, alphas: Floats) -> list[Episode]:
    """Return the episodes in `reports`, of shape (n_series, n_days), at the thresholds `alphas`.

    An episode raises the baseline and could mask later ones, so a second pass excludes the
    episodes of the first pass from the baselines.
    """
    is_episode = np.zeros(reports.shape, dtype=bool)
    spikes = find_spikes(reports, days, alphas, is_episode)
    for episode in _build_episodes(reports, days.review_counts, spikes):
        if episode.n_days > 1:  # a single high day may be overdispersion, which must be estimated
            is_episode[episode.series_index, episode.first_day : episode.last_day + 1] = True
    has_episode = np.asarray(is_episode.any(axis=1))
    spikes = [spike for spike in spikes if not has_episode[spike.series_index]]
    spikes += find_spikes(reports * has_episode[:, None], days, alphas, is_episode)
    return _build_episodes(reports, days.review_counts, spikes)


def _build_episodes(reports: Floats, reviews: Floats, spikes: list[Spike]) -> list[Episode]:
    spikes = sorted(spikes, key=lambda spike: (spike.series_index, spike.p_value, -spike.observed))
    return [
        episode
        for series_index, series_spikes in groupby(spikes, key=lambda spike: spike.series_index)
        for episode in _build_series_episodes(reports[series_index], reviews, list(series_spikes))
    ]


def _build_series_episodes(reports: Floats, reviews: Floats, spikes: list[Spike]) -> list[Episode]:
    """Return one series' episodes, from `spikes` sorted by ascending p-value.

    Each spike that overlaps no episode so far starts a new one; nearby episodes are then merged.
    """
    episodes: list[Episode] = []
    while spikes:
        peak = _select_peak_spike(spikes)
        min_day = max(
            [peak.first_day - SPIKE_WINDOW_DAYS[-1], 0]
            + [other.last_day + 1 for other in episodes if other.last_day < peak.first_day]
        )
        # Bound the end as well, or a permanent level shift would be an endless episode.
        max_day = min(
            [max(spike.last_day for spike in spikes if spike.first_day <= peak.last_day)]
            + [other.first_day - 1 for other in episodes if other.first_day > peak.last_day]
        )
        first_day, last_day = _find_episode_bounds(
            reports, _get_daily_exposure(peak, reviews), peak, min_day, max_day
        )
        episodes.append(_create_episode(reports, reviews, peak, first_day, last_day))
        spikes = [
            spike for spike in spikes if spike.last_day < first_day or spike.first_day > last_day
        ]

    merged_episodes: list[Episode] = []
    for episode in sorted(episodes, key=lambda episode: episode.first_day):
        if merged_episodes and _is_continuation(merged_episodes[-1], episode):
            earlier = merged_episodes.pop()
            episode = _create_episode(
                reports, reviews, earlier.peak, earlier.first_day, episode.last_day
            )
        merged_episodes.append(episode)
    return merged_episodes


def _select_peak_spike(spikes: list[Spike]) -> Spike:
    """Return the most significant spike or, if it contains any, its most significant 7-day spike.

    A longer window underestimates the peak rate.
    """
    top_spike = spikes[0]
    week_spikes = (
        spike
        for spike in spikes
        if spike.last_day - spike.first_day + 1 == WEEK_DAYS
        and top_spike.first_day <= spike.first_day
        and spike.last_day <= top_spike.last_day
    )
    return next(week_spikes, top_spike)


def _get_daily_exposure(peak: Spike, reviews: Floats) -> Floats:
    """Return the denominator of `peak`'s rate for each day: the review count, or 1."""
    return reviews if peak.is_per_review else np.ones_like(reviews)


def _find_episode_bounds(
    reports: Floats, exposure: Floats, peak: Spike, min_day: int, max_day: int
) -> tuple[int, int]:
    """Return the first and last day of the period that fits the peak rate better than baseline."""
    peak_days = slice(peak.first_day, peak.last_day + 1)
    peak_rate = peak.observed / exposure[peak_days].sum()
    baseline_rate = np.maximum(peak.baseline_rate, peak_rate / MAX_PEAK_TO_BASELINE_RATIO)
    # Each day's Poisson log-likelihood ratio of the peak rate to the baseline rate.
    log_ratios = reports * np.log(peak_rate / baseline_rate) - exposure * (
        peak_rate - baseline_rate
    )
    peak_day = peak.first_day + int(np.argmax(log_ratios[peak_days]))
    n_days_before = _find_best_prefix_length(log_ratios[min_day:peak_day][::-1])
    n_days_after = _find_best_prefix_length(log_ratios[peak_day + 1 : max_day + 1])
    return peak_day - n_days_before, peak_day + n_days_after


def _find_best_prefix_length(log_ratios: Floats) -> int:
    """Return the length of the prefix of `log_ratios` that has the largest sum.

    The search stops where the sum is `MAX_LOG_LIKELIHOOD_DROP` below its running maximum, which
    indicates a return to the baseline.
    """
    prefix_sums = np.concatenate([[0], np.cumsum(log_ratios)])
    is_before_drop = np.logical_and.accumulate(
        np.maximum.accumulate(prefix_sums) - prefix_sums < MAX_LOG_LIKELIHOOD_DROP
    )
    return int(np.argmax(prefix_sums[is_before_drop]))


def _create_episode(
    reports: Floats, reviews: Floats, peak: Spike, first_day: int, last_day: int
) -> Episode:
    days = slice(first_day, last_day + 1)
    n_reports = int(reports[days].sum())
    n_expected = float(peak.baseline_rate * _get_daily_exposure(peak, reviews)[days].sum())
    return Episode(peak.series_index, first_day, last_day, n_reports, n_expected, peak)


def _is_continuation(earlier: Episode, later: Episode) -> bool:
    """Return whether the gap between the episodes is short enough to merge them.

    The limit is a week, or `ESCALATION_GAP_DAYS` if the daily rate grows by `ESCALATION_RATIO`.
    """
    gap_days = later.first_day - earlier.last_day - 1
    is_escalation = (
        later.n_reports / later.n_days >= ESCALATION_RATIO * earlier.n_reports / earlier.n_days
    )
    return gap_days < (ESCALATION_GAP_DAYS if is_escalation else WEEK_DAYS)
