"""Detection of incidents in each app's full history, and alerts for the recent ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial

import pandas as pd

from softabsa.app.alerting.incident_descriptions import (
    LATE_REVIEW_DAYS,
    AppHistory,
    IncidentDescriber,
    IncidentDescription,
    IncidentSubject,
    read_app_histories,
)
from softabsa.app.messages import get_display_name
from softabsa.app.storage.alerts import Alert, read_alerts
from softabsa.app.storage.runs import Run
from softabsa.app.storage.warehouse import (
    Connection,
    append_rows,
    connect_warehouse,
    open_transaction,
)
from softabsa.stats.incidents import ReviewEvent, find_review_events, find_surges
from softabsa.stats.spikes import MAX_EPISODE_INACTIVE_DAYS
from softabsa.utils.hashing import compute_fingerprint
from softabsa.utils.parallel import map_in_threads

COMPLAINT_SPIKE_KIND, VOLUME_SURGE_KIND = "complaint_spike", "volume_surge"
# A lookback is how long before the newest review of any app an incident may end and still alert.
FIRST_RUN_LOOKBACK_DAYS = 14  # applies to an app that no earlier run has checked
MAX_ALERT_LOOKBACK_DAYS = 91  # an incident that ended earlier is published, but raises no alert
INCIDENT_DATE_TOLERANCE = timedelta(days=3)  # an incident's dates shift as new reviews arrive

# One row per app: the date after which an incident must have ended to raise an alert.
# `history.watched_apps` holds the date of each app's newest review at each earlier run.
_ALERT_CUTOFF_DATES_SQL = f"""
    with checkpoints as (
        select app_id, max(newest_day) - {LATE_REVIEW_DAYS} as day
        from history.watched_apps group by app_id
    ), newest_review as (select max(reviewed_at)::date as day from staging.reviews)
    select app_id, greatest(
        ifnull(checkpoints.day, newest_review.day - {FIRST_RUN_LOOKBACK_DAYS}),
        newest_review.day - {MAX_ALERT_LOOKBACK_DAYS}
    )
    from (select distinct app_id from staging.reviews) left join checkpoints using (app_id),
        newest_review
"""


@dataclass(frozen=True)
class Incident:
    """A complaint spike or volume surge in one app."""

    app_id: str
    kind: str
    started_on: date
    ended_on: date
    """The last day of the incident, or the latest so far if it is ongoing."""
    is_ongoing: bool
    n_reviews: int
    """The number of reviews of any kind in the incident's period."""
    description: IncidentDescription
    subjects: list[IncidentSubject]
    """Each problem, aspect or low ratings series that increased. The first names the incident."""
    surge_days: list[date]

    @property
    def id(self) -> str:
        """A hash of the app, kind, subject and start date."""
        subject = self.description.subject
        return compute_fingerprint(
            self.app_id, self.kind, subject.aspect_id, subject.problem_id, str(self.started_on)
        )


def find_incidents(run: Run) -> list[Incident]:
    """Call `store_incidents` on the warehouse of `run`."""
    with connect_warehouse(run.workspace) as db:
        return store_incidents(db, run.as_of)


def store_incidents(db: Connection, as_of: date) -> list[Incident]:
    """Detect the incidents in all staged reviews, and replace the staged incidents and surges."""
    [(n_apps, newest_day)] = db.execute(
        "select count(distinct app_id), max(reviewed_at)::date from staging.reviews"
    ).fetchall()
    apps = list(read_app_histories(db, as_of))
    surges_per_app = [
        find_surges(app.history.review_counts, app.history.is_covered) for app in apps
    ]
    events_per_app = map_in_threads(
        lambda index: find_review_events(apps[index].history, surges_per_app[index], n_apps),
        range(len(apps)),
    )
    app_events = [
        (app, event) for app, events in zip(apps, events_per_app, strict=True) for event in events
    ]
    surge_days = [
        (app.app_id, app.get_date(surge.day), surge.n_reviews, surge.expected)
        for app, surges in zip(apps, surges_per_app, strict=True)
        for surge in surges
    ]
    describer = IncidentDescriber(db, [event for _, event in app_events])
    incidents = [_build_incident(app, event, describer, newest_day) for app, event in app_events]
    incident_reviews = [
        (incident.id, review_id)
        for incident in incidents
        for review_id in incident.description.review_ids
    ]
    rows_by_table = {
        "incidents": pd.DataFrame(map(_build_incident_row, incidents)),
        "incident_reviews": pd.DataFrame(incident_reviews, columns=["incident_id", "review_id"]),
        "surge_days": pd.DataFrame(
            surge_days, columns=["app_id", "day", "n_reviews", "n_expected"]
        ),
    }
    with open_transaction(db):
        for table, rows in rows_by_table.items():
            db.execute(f"delete from staging.{table}")
            append_rows(db, f"staging.{table}", rows)
    return incidents


def build_incident_alerts(db: Connection, incidents: list[Incident]) -> Iterator[Alert]:
    """Yield an alert for each incident that is ongoing or has ended since the last run.

    An incident that matches a stored alert reuses that alert's id. If it matches several, an open
    alert takes precedence over a resolved one (`is_over`).
    """
    cutoff_dates: dict[str, date] = dict(db.execute(_ALERT_CUTOFF_DATES_SQL).fetchall())
    stored_alerts = read_alerts(db, "kind in (?, ?)", [COMPLAINT_SPIKE_KIND, VOLUME_SURGE_KIND])
    alert_ids: dict[str, str | None] = {}  # by incident id
    for alert in sorted(stored_alerts, key=lambda alert: alert.is_over):
        if candidates := [incident for incident in incidents if _is_match(incident, alert)]:
            closest_incident = min(candidates, key=partial(_compute_match_distance, alert))
            alert_ids.setdefault(closest_incident.id, alert.alert_id)
    for incident in incidents:
        if incident.is_ongoing or incident.ended_on > cutoff_dates[incident.app_id]:
            alert_id = alert_ids.get(incident.id) or compute_fingerprint(
                incident.id, len(stored_alerts)
            )
            yield _build_alert(db, incident, alert_id)


def record_incident_checkpoints(db: Connection, run_id: str) -> None:
    """Record each app's newest review date, from which the next run's alert cutoff is derived."""
    db.execute(
        "insert into history.watched_apps"
        " select ?, app_id, max(reviewed_at)::date from staging.reviews group by app_id",
        [run_id],
    )


def _build_incident(
    app: AppHistory, event: ReviewEvent, describer: IncidentDescriber, newest_day: date
) -> Incident:
    ended_on = app.get_date(event.last_day)
    # `has_ended` counts only covered days, so without `is_recent` an incident would stay ongoing
    # for as long as its app is not covered.
    is_recent = newest_day - ended_on < timedelta(MAX_EPISODE_INACTIVE_DAYS)
    return Incident(
        app.app_id,
        COMPLAINT_SPIKE_KIND if event.increases else VOLUME_SURGE_KIND,
        app.get_date(event.first_day),
        ended_on,
        is_ongoing=is_recent and not event.has_ended(app.history),
        n_reviews=int(app.history.review_counts[event.first_day : event.last_day + 1].sum()),
        description=describer.describe_event(app, event),
        subjects=[describer.get_subject(increase) for increase in event.increases],
        surge_days=[app.get_date(surge.day) for surge in event.surges],
    )


def _build_incident_row(incident: Incident) -> dict[str, object]:
    description, primary_subject = incident.description, incident.description.subject
    problem_ids = {subject.problem_id for subject in incident.subjects}
    other_problem_ids = problem_ids - {None, primary_subject.problem_id}
    return {
        "incident_id": incident.id,
        "app_id": incident.app_id,
        "kind": incident.kind,
        "incident_name": primary_subject.name,
        "aspect_id": primary_subject.aspect_id,
        "problem_id": primary_subject.problem_id,
        "started_on": incident.started_on,
        "ended_on": incident.ended_on,
        "is_ongoing": incident.is_ongoing,
        "n_reports": len(description.review_ids),
        "n_expected": description.n_expected,
        "n_reviews": incident.n_reviews,
        "app_version": description.app_version,
        "other_problem_ids": sorted(map(str, other_problem_ids)),
        "description": description.text,
    }


def _is_match(incident: Incident, alert: Alert) -> bool:
    """Return whether the stored `alert` may have been raised for `incident`.

    Ids cannot be compared, because an incident's subject can change between runs: from an aspect
    to a problem, or after a refit. A match needs the same app, and either a surge day in the
    alert's period, or overlapping periods with a common subject or example review.
    """
    if incident.app_id != alert.app_id:
        return False
    if any(alert.overlaps_period(day, day) for day in incident.surge_days) and (
        VOLUME_SURGE_KIND in (alert.kind, incident.kind)
    ):
        return True
    if alert.kind == VOLUME_SURGE_KIND or not alert.overlaps_period(
        incident.started_on - INCIDENT_DATE_TOLERANCE, incident.ended_on + INCIDENT_DATE_TOLERANCE
    ):
        return False
    subject_keys = {(subject.aspect_id, subject.problem_id) for subject in incident.subjects}
    example_ids = set(alert.example_review_ids or ())
    return (alert.aspect_id, alert.problem_id) in subject_keys or not example_ids.isdisjoint(
        incident.description.review_ids
    )


def _compute_match_distance(alert: Alert, incident: Incident) -> tuple[bool, timedelta]:
    """Return a sort key that prefers the same subject, and then the closest start date."""
    subject = incident.description.subject
    subject_differs = (subject.aspect_id, subject.problem_id) != (alert.aspect_id, alert.problem_id)
    return subject_differs, abs(incident.started_on - (alert.started_on or date.min))


def _build_alert(db: Connection, incident: Incident, alert_id: str) -> Alert:
    description = incident.description
    return Alert(
        incident.kind,
        f"{get_display_name(db, incident.app_id)}: {description.text}",
        app_id=incident.app_id,
        aspect_id=description.subject.aspect_id,
        problem_id=description.subject.problem_id,
        observed=len(description.review_ids),
        expected=description.n_expected,
        p_value=description.p_value,
        started_on=incident.started_on,
        period_start=incident.started_on,
        period_end=incident.ended_on,
        app_version=description.app_version,
        example_review_ids=list(description.examples),
        examples=list(description.examples.values()),
        alert_id=alert_id,
        is_over=not incident.is_ongoing,
    )
