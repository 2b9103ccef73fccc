"""Daily review histories per app, and text descriptions of the events detected in them.

A subject is what a daily series counts. Its `level`, from narrowest to broadest, is a problem, the
complaints about an aspect, or low ratings (one or two stars). An increase is an episode of one
subject. An event groups related increases and surge days, and is published as one incident. In this
module, a report is one review's occurrence in the series of a subject at any level.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd

from softabsa.app.messages import (
    format_period,
    format_quote,
    sanitise_alert_name,
    sanitise_alert_text,
)
from softabsa.app.storage.warehouse import Connection
from softabsa.app.templating import format_list
from softabsa.stats.counts import compute_upper_count_limit
from softabsa.stats.incidents import (
    ASPECT_LEVEL,
    LOW_RATINGS_LEVEL,
    PROBLEM_LEVEL,
    ComplaintIncrease,
    DailyHistory,
    ReviewEvent,
)

LATE_REVIEW_DAYS = 3  # an app store lists some reviews days after they were written
N_INCIDENT_EXAMPLES = 3
MAX_RELATED_SUBJECTS = 3  # per sentence that lists subjects other than the incident's own
# A narrower subject is listed if at least this fraction of the incident's reviews report it.
MIN_RELATED_SUBJECT_FRACTION = 1 / 5
MIN_EXAMPLE_CHARACTERS = 30  # shorter evidence seldom says what is wrong, so it is ranked lower
# An app version is new if its first review is no more than this long before the incident's start.
NEW_APP_VERSION_WINDOW = timedelta(days=14)

# One row per review and subject that it reports. A higher `clarity` makes `evidence` a better
# example. The fallback aspect, assigned to opinions with no other aspect, is not a subject: such a
# complaint is counted only if its rating is low.
SUBJECT_REPORTS_SQL = f"""
    select review_id, {PROBLEM_LEVEL} as level, problem_id as subject_id, evidence,
        membership as clarity
    from staging.review_problems
    union all
    select review_id, {ASPECT_LEVEL}, aspect_id, evidence, membership * (1 - ifnull(p_positive, 0))
    from staging.mentions join staging.aspects using (aspect_id)
    where kind = 'named' and not is_fallback and polarity in ('negative', 'mixed')
    union all
    select review_id, {LOW_RATINGS_LEVEL}, '', text, 0 from staging.reviews where stars <= 2
"""

# One row per app: its first and last day, its daily review counts and its covered date ranges. A
# history extends past the app's last review to its last covered day, minus `LATE_REVIEW_DAYS`.
_APP_DAILY_COUNTS_SQL = f"""
    with daily_counts as (
        select app_id, reviewed_at::date as day, count(*) as n_reviews
        from staging.reviews group by all
    ), app_coverage as (
        select app_id, least(max(last_day), $as_of) - {LATE_REVIEW_DAYS} as last_day,
            list([first_day, last_day]) as spans
        from coverage group by app_id
    )
    select app_id, min(day), greatest(max(day), last_day), list(day), list(n_reviews),
        ifnull(spans, [])
    from daily_counts left join app_coverage using (app_id)
    group by app_id, last_day, spans order by app_id
"""

# One row per report, where `day` is the number of days since the app's first review.
_DATED_REPORTS_SQL = f"""
    with first_days as (
        select app_id, min(reviewed_at)::date as first_day from staging.reviews group by app_id
    )
    select app_id, review_id, reviewed_at::date - first_day as day, level, subject_id
    from ({SUBJECT_REPORTS_SQL})
    join staging.reviews using (review_id) join first_days using (app_id)
"""

# One row per event and report of one of its reviews, best examples first. `event_reviews` is a
# DataFrame that `IncidentDescriber` registers. `version_seen_on` is the date of the first review
# of that app version.
_EVENT_REPORTS_SQL = f"""
    with app_versions as (
        select app_id, app_version, min(reviewed_at)::date as version_seen_on
        from staging.reviews group by all
    )
    select event_index, review_id, level, subject_id, evidence, app_version, version_seen_on
    from ({SUBJECT_REPORTS_SQL}) join event_reviews using (review_id)
    join staging.reviews using (review_id) left join app_versions using (app_id, app_version)
    order by level = {LOW_RATINGS_LEVEL}, length(evidence) < {MIN_EXAMPLE_CHARACTERS}, clarity desc,
        review_id, level, subject_id
"""

# One row per subject: its level, id, name and aspect id.
_SUBJECTS_SQL = f"""
    select {PROBLEM_LEVEL}, problem_id, problem_name, aspect_id from staging.problems
    union all select {ASPECT_LEVEL}, aspect_id, aspect_name, aspect_id from staging.aspects
    union all select {LOW_RATINGS_LEVEL}, '', 'Low ratings', null
"""


@dataclass(frozen=True)
class AppHistory:
    """The daily history of one app, whose day index 0 is `first_day`."""

    app_id: str
    first_day: date
    history: DailyHistory

    def get_date(self, day_index: int) -> date:
        """Return the date of `day_index`."""
        return self.first_day + timedelta(days=day_index)

    @property
    def last_day(self) -> date:
        """The last date in the history."""
        return self.get_date(len(self.history.review_counts) - 1)


@dataclass(frozen=True)
class IncidentSubject:
    """What an incident is about: a problem, an aspect, low ratings or a surge of reviews."""

    name: str
    aspect_id: str | None = None
    problem_id: str | None = None


@dataclass(frozen=True)
class IncidentDescription:
    """The text that describes an incident, with its statistics and supporting reviews."""

    subject: IncidentSubject
    text: str
    n_expected: float
    p_value: float
    """The p-value of the primary increase's peak, or of the largest surge day."""
    review_ids: list[str]
    """The reviews that report the subject, or all reviews of the period for a volume surge."""
    app_version: str | None
    examples: dict[str, str]
    """Evidence by review id, best example first."""


class _Report(NamedTuple):
    """A row of `_EVENT_REPORTS_SQL`, without `event_index`."""

    review_id: str
    level: int
    subject_id: str
    evidence: str
    app_version: str | None
    version_seen_on: date | None


def read_app_histories(db: Connection, as_of: date) -> Iterator[AppHistory]:
    """Yield the daily review counts, coverage and reports of each app in the staging tables."""
    reports = db.sql(_DATED_REPORTS_SQL).to_arrow_table().to_pandas()
    row_indices_by_app = reports.groupby("app_id").indices
    app_rows = db.execute(_APP_DAILY_COUNTS_SQL, {"as_of": as_of}).fetchall()
    for app_id, first_day, last_day, days, counts, covered_spans in app_rows:
        review_counts = np.zeros((last_day - first_day).days + 1, dtype=int)
        review_counts[[(day - first_day).days for day in days]] = counts
        is_covered = np.zeros(len(review_counts), dtype=bool)
        for start, end in covered_spans:
            is_covered[max((start - first_day).days, 0) : max((end - first_day).days + 1, 0)] = True
        app_reports = reports.take(row_indices_by_app.get(app_id, []))
        yield AppHistory(app_id, first_day, DailyHistory(review_counts, is_covered, app_reports))


class IncidentDescriber:
    """Describes any of `events`, whose reports it loads with a single query.

    The first of an event's `increases` is its primary increase, and determines its subject.
    """

    def __init__(self, db: Connection, events: list[ReviewEvent]) -> None:
        self._db = db
        self._subjects = {
            (level, subject_id): IncidentSubject(
                name, aspect_id, subject_id if level == PROBLEM_LEVEL else None
            )
            for level, subject_id, name, aspect_id in db.execute(_SUBJECTS_SQL).fetchall()
        }
        primary_increases = [event.increases[0] for event in events if event.increases]
        event_reviews = pd.DataFrame(
            [
                (index, review_id)
                for index, increase in enumerate(primary_increases)
                for review_id in increase.review_ids
            ],
            columns=["event_index", "review_id"],
        )
        db.register("event_reviews", event_reviews.astype({"review_id": "string"}))
        reports_by_index = defaultdict(list)
        for index, *fields in db.execute(_EVENT_REPORTS_SQL).fetchall():
            reports_by_index[index].append(_Report(*fields))
        db.unregister("event_reviews")
        self._reports_by_increase = {
            increase: reports_by_index[index] for index, increase in enumerate(primary_increases)
        }

    def get_subject(self, increase: ComplaintIncrease) -> IncidentSubject:
        """Return the subject whose reports `increase` counts."""
        return self._subjects[increase.level, increase.subject_id]

    def describe_event(self, app: AppHistory, event: ReviewEvent) -> IncidentDescription:
        """Describe `event` as a complaint spike, or as a volume surge if it has no increases."""
        if event.increases:
            return self._describe_complaint_spike(app, event)
        return self._describe_volume_surge(app, event)

    def _describe_complaint_spike(self, app: AppHistory, event: ReviewEvent) -> IncidentDescription:
        primary, episode = event.increases[0], event.increases[0].episode
        first_day, last_day = app.get_date(event.first_day), app.get_date(event.last_day)
        reports = self._reports_by_increase[primary]
        n_reviews = app.history.review_counts[event.first_day : event.last_day + 1].sum()
        version, version_sentence = _describe_most_common_version(reports, first_day)
        sentences = [
            f"{self._format_increase(primary)} in {n_reviews} reviews"
            f" {format_period(first_day, last_day)},"
            f" {_format_expected_count(episode.n_expected, episode.peak.dispersion)}.",
            self._describe_narrower_subjects(reports, primary),
            self._describe_secondary_increases(event),
            version_sentence,
            "The total number of reviews also surged." if event.surges else "",
            "Check for an app update or an outage in that period.",
        ]
        if primary.level != LOW_RATINGS_LEVEL:
            reports = [report for report in reports if report.subject_id == primary.subject_id]
        return IncidentDescription(
            self.get_subject(primary),
            " ".join(filter(None, sentences)),
            episode.n_expected,
            episode.peak.p_value,
            sorted(primary.review_ids),
            version,
            _select_examples(reports),
        )

    def _describe_volume_surge(self, app: AppHistory, event: ReviewEvent) -> IncidentDescription:
        first_day, last_day = app.get_date(event.first_day), app.get_date(event.last_day)
        [(review_ids, n_five_stars, n_low_ratings)] = self._db.execute(
            "select list(review_id order by review_id), count_if(stars = 5), count_if(stars <= 2)"
            " from staging.reviews where app_id = ? and reviewed_at::date between ? and ?",
            [app.app_id, first_day, last_day],
        ).fetchall()
        peak = max(event.surges, key=lambda surge: surge.n_reviews)
        n_expected = peak.expected * (event.last_day - event.first_day + 1)
        text = (
            f"{len(review_ids)} reviews {format_period(first_day, last_day)},"
            f" {_format_expected_count(n_expected, peak.dispersion)}. Of these, {n_five_stars} gave"
            f" five stars and {n_low_ratings} gave one or two. Look for a campaign, a rating prompt"
            " or an outage before quoting this period's rating."
        )
        subject = IncidentSubject("Surge of reviews")
        return IncidentDescription(subject, text, n_expected, peak.p_value, review_ids, None, {})

    def _describe_narrower_subjects(
        self, reports: list[_Report], primary: ComplaintIncrease
    ) -> str:
        """List the problems, or else aspects, most common in `reports`, if `primary` is broader."""
        min_count = max(MIN_RELATED_SUBJECT_FRACTION * len(primary.review_ids), 2)
        for level in range(primary.level):
            counts = Counter(
                sorted(report.subject_id for report in reports if report.level == level)
            )
            phrases = [
                self._format_report_count(count, level, subject_id)
                for subject_id, count in counts.most_common(MAX_RELATED_SUBJECTS)
                if count >= min_count
            ]
            if phrases:
                return f"They include {format_list(phrases)}."
        return ""

    def _describe_secondary_increases(self, event: ReviewEvent) -> str:
        """List the increases that have at least half of their reviews outside the primary one."""
        primary, *secondary_increases = event.increases
        phrases = [
            self._format_increase(increase)
            for increase in secondary_increases
            if len(increase.review_ids - primary.review_ids) >= len(increase.review_ids) / 2
        ]
        return f"Also increased: {format_list(phrases[:MAX_RELATED_SUBJECTS])}." if phrases else ""

    def _format_increase(self, increase: ComplaintIncrease) -> str:
        return self._format_report_count(
            increase.episode.n_reports, increase.level, increase.subject_id
        )

    def _format_report_count(self, count: int, level: int, subject_id: str) -> str:
        name = self._subjects[level, subject_id].name
        return {
            PROBLEM_LEVEL: f"{count} reports of {format_quote(name)}",
            ASPECT_LEVEL: f"{count} complaints about {sanitise_alert_name(name)}",
            LOW_RATINGS_LEVEL: f"{count} ratings of one or two stars",
        }[level]


def _format_expected_count(n_expected: float, dispersion: float) -> str:
    """Format `n_expected` with the count's approximate 97.5th percentile, given `dispersion`."""
    upper_limit = compute_upper_count_limit(n_expected, dispersion)
    return f"against {n_expected:.1f} expected (normal range: up to {upper_limit:.0f})"


def _select_examples(reports: list[_Report]) -> dict[str, str]:
    """Return the first evidence of up to `N_INCIDENT_EXAMPLES` reviews, without duplicate texts."""
    evidence_by_review_id: dict[str, str] = {}
    review_ids_by_evidence: dict[str, str] = {}
    for report in reports:
        evidence = evidence_by_review_id.setdefault(report.review_id, report.evidence)
        review_ids_by_evidence.setdefault(evidence, report.review_id)
        if len(review_ids_by_evidence) == N_INCIDENT_EXAMPLES:
            break
    return {review_id: evidence for evidence, review_id in review_ids_by_evidence.items()}


def _describe_most_common_version(
    reports: list[_Report], first_day: date
) -> tuple[str | None, str]:
    """Return the most common app version among the reviews of `reports`, and a sentence on it."""
    versions_by_review_id = {
        report.review_id: (report.app_version, report.version_seen_on) for report in reports
    }
    versions = sorted(
        (version, seen_on)
        for version, seen_on in versions_by_review_id.values()
        if version is not None and seen_on
    )
    for (version, seen_on), count in Counter(versions).most_common(1):
        is_new = seen_on >= first_day - NEW_APP_VERSION_WINDOW
        first_seen_text = f", first seen on {seen_on}," if is_new else ""
        sentence = (
            f"Version {sanitise_alert_text(version)}{first_seen_text} accounts for {count} of the"
            f" {len(versions_by_review_id)} reviews."
        )
        return version, sentence
    return None, ""
