"""Detection of the known incidents of africa.csv, in `incidents` and as alerts in a daily replay.

    python -m benchmarks.replay WORKSPACE [--all]

WORKSPACE has a completed run on that file. One model scores every day, so the replay exercises the
detectors but not retraining.
"""

import argparse
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import pandas as pd

from benchmarks.alerts.replaying import ScoredReviews, open_run_simulation
from benchmarks.product import print_table
from softabsa.app.alerting.incidents import COMPLAINT_SPIKE_KIND, VOLUME_SURGE_KIND, store_incidents
from softabsa.app.storage.warehouse import append_rows

CBE, ABYSSINIA = "com.combanketh.mobilebanking", "com.boa.boaMobileBanking"
MONIEPOINT, DASHEN = "com.moniepoint.business", "com.dashen.dashensuperapp"
REPLAYED_DAYS = 7


@dataclass(frozen=True)
class KnownIncident:
    """A manually identified incident, with its expected `kind`."""

    name: str
    app_id: str
    first_day: date
    n_days: int
    kind: str


KNOWN_INCIDENTS = [
    KnownIncident("CBE: version 2.0 crashes", CBE, date(2019, 3, 4), 7, COMPLAINT_SPIKE_KIND),
    KnownIncident(
        "Bank of Abyssinia: crashes", ABYSSINIA, date(2024, 4, 29), 7, COMPLAINT_SPIKE_KIND
    ),
    KnownIncident("CBE: screenshots blocked", CBE, date(2025, 3, 19), 12, COMPLAINT_SPIKE_KIND),
    KnownIncident("CBE: 52 reviews, none low", CBE, date(2025, 3, 31), 1, VOLUME_SURGE_KIND),
    KnownIncident(
        "Moniepoint: an update locks people out",
        MONIEPOINT,
        date(2025, 4, 20),
        8,
        COMPLAINT_SPIKE_KIND,
    ),
    KnownIncident("Dashen: 102 five-star reviews", DASHEN, date(2025, 4, 21), 1, VOLUME_SURGE_KIND),
]


def get_review_times(scored_reviews, app_id=None):
    """Return the id and time of all reviews, or those of `app_id`, for adding to a simulation.

    `new_id` is the id that a review gets in the simulation. Here it is unchanged.
    """
    reviews = scored_reviews.tables["reviews"]
    reviews = reviews[reviews["app_id"] == app_id] if app_id else reviews
    return reviews[["review_id", "reviewed_at"]].assign(new_id=reviews["review_id"])


def detect_all_incidents(scored_reviews):
    """Return the incidents detected in the complete history."""
    with open_run_simulation(scored_reviews) as simulation:
        append_rows(simulation.db, "coverage", scored_reviews.tables["coverage"])
        simulation.add_reviews(get_review_times(scored_reviews))
        return store_incidents(simulation.db, date.max)


def replay_first_week(scored_reviews, known_incident):
    """Yield (days since the first day, alert) for daily runs over the incident's first week."""
    review_times = get_review_times(scored_reviews, known_incident.app_id)
    day_offsets = (review_times["reviewed_at"] - pd.Timestamp(known_incident.first_day)).dt.days
    with open_run_simulation(scored_reviews) as simulation:
        append_rows(simulation.db, "coverage", scored_reviews.tables["coverage"])
        simulation.add_reviews(review_times[day_offsets < -1])
        for day_offset in range(-1, REPLAYED_DAYS):
            simulation.add_reviews(review_times[day_offsets == day_offset])
            alerts = simulation.raise_alerts(
                simulation.start_run(known_incident.first_day + timedelta(day_offset))
            )
            yield from ((day_offset, alert) for alert in alerts if day_offset >= 0)


def evaluate_incident(scored_reviews, incidents, known_incident):
    """Return a table row that compares `known_incident` with the detected incidents and alerts."""
    nearby_incidents = [
        incident
        for incident in incidents
        if incident.app_id == known_incident.app_id
        and abs((incident.started_on - known_incident.first_day).days) <= 2
    ]
    alert_numbers, alerts = {}, []
    for day_offset, alert in replay_first_week(scored_reviews, known_incident):
        alert_number = alert_numbers.setdefault(alert.alert_id, len(alert_numbers) + 1)
        alerts.append(f"#{alert_number} {alert.kind} {day_offset:+}")
    return {
        "Incident": known_incident.name,
        "First day": known_incident.first_day,
        "In incidents": "; ".join(
            f"{incident.description.subject.name}, {incident.started_on}"
            for incident in nearby_incidents
        ),
        "Correct kind": [incident.kind for incident in nearby_incidents] == [known_incident.kind],
        "Alerts (days after the first day)": ", ".join(alerts),
    }


def main():
    """Print one row per known incident."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--all", action="store_true", help="also print every incident")
    options = parser.parse_args()
    scored_reviews = ScoredReviews.from_workspace(options.workspace)
    incidents = detect_all_incidents(scored_reviews)
    print_table(
        "Known incidents",
        (
            evaluate_incident(scored_reviews, incidents, known_incident)
            for known_incident in KNOWN_INCIDENTS
        ),
    )
    print(f"\n{len(incidents)} incidents in all")
    if options.all:
        rows = [
            {"App": incident.app_id, "Incident": incident.description.text}
            for incident in incidents
        ]
        print_table("All incidents", rows)


if __name__ == "__main__":
    main()
