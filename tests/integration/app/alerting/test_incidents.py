"""Tests of incident detection. `add_reviews` takes day offsets and a daily review count."""

import pytest

from softabsa.app.storage.alerts import read_open_alerts


def list_alert_subjects(alerts):
    return [(alert.kind, alert.app_id, alert.aspect_id) for alert in alerts]


@pytest.mark.parametrize("n_days", [0, 1, 20, 100])
def test_detectors_raise_no_alert_on_baseline_days(warehouse, encode, n_days):
    warehouse.add_baseline_days(range(n_days))
    warehouse.run_detectors(encode=encode)
    assert warehouse.read_alerts() == []


def test_spike_alert_includes_counts_version_and_examples(warehouse):
    warehouse.add_baseline_days(range(100))
    warehouse.add_reviews([98, 99], 8, "fees", stars=1, text="They charge me twice", version="2.0")
    (alert,) = warehouse.run_detectors().raised_alerts
    assert list_alert_subjects([alert]) == [("complaint_spike", "bank", "fees")]
    assert (alert.observed, alert.expected, alert.app_version) == (16, 0, "2.0")
    assert alert.started_on == warehouse.get_date(98)
    assert (
        "Version 2.0, first seen on 2026-04-09, accounts for 16 of the 16 reviews." in alert.message
    )
    assert alert.message.startswith("Kente Bank: 16 complaints about Fees")
    assert "“They charge me twice”" in alert.format_full_text()
    assert len(alert.example_review_ids) == 1


def test_spike_alert_resolves_and_recurrence_raises_new_alert(warehouse):
    warehouse.add_baseline_days(range(100))
    open_alert_counts, next_day = [], 100
    for last_day in (100, 101, 106, 107, 123, 124, 125):
        days = range(next_day, next_day := last_day + 1)
        warehouse.add_baseline_days(days)
        warehouse.add_reviews({101, 102, 103, 104, 124, 125} & set(days), 9, "fees", stars=1)
        warehouse.run_detectors()
        open_alert_counts.append(len(read_open_alerts(warehouse.db)))
    assert open_alert_counts == [0, 1, 1, 0, 0, 1, 1]
    assert [(alert.observed, alert.is_over) for alert in warehouse.read_alerts()] == [
        (36, True),
        (18, False),
    ]


def test_spike_between_two_runs_raises_alert(warehouse):
    warehouse.add_baseline_days(range(100))
    warehouse.run_detectors()
    warehouse.add_baseline_days(range(100, 140))
    warehouse.add_reviews([105, 106], 8, "fees", stars=1)
    (alert,) = warehouse.run_detectors().raised_alerts
    assert (alert.aspect_id, alert.is_over) == ("fees", True)


def test_first_run_stores_old_incidents_without_alerts(warehouse):
    warehouse.add_baseline_days(range(140))
    warehouse.add_reviews([60], 40, "fees", stars=1)
    assert warehouse.run_detectors().raised_alerts == []
    assert warehouse.read_incidents(
        "incident_name, started_on, ended_on, n_reports, is_ongoing"
    ) == [("Fees", warehouse.get_date(60), warehouse.get_date(60), 40, False)]
    surge_days = warehouse.db.execute("select day, n_reviews, n_expected from staging.surge_days")
    assert surge_days.fetchall() == [(warehouse.get_date(60), 45, 5)]


def test_detectors_are_idempotent_after_killed_run(warehouse):
    warehouse.add_baseline_days(range(100))
    warehouse.run_detectors()
    warehouse.add_baseline_days(range(100, 140))
    warehouse.add_reviews([105, 106, 138], 30, "fees", stars=1)
    killed_run = warehouse.start_run()
    first_alerts = warehouse.run_detectors(killed_run).raised_alerts
    stored_alerts = warehouse.read_alerts()
    # Crash recovery deletes the history rows of a killed run, including its alert checkpoints.
    warehouse.db.execute("delete from history.watched_apps where run_id = ?", [killed_run.run_id])
    rerun_result = warehouse.run_detectors()
    assert len(first_alerts) == 2
    assert (rerun_result.raised_alerts, rerun_result.resolved_alerts, warehouse.read_alerts()) == (
        [],
        [],
        stored_alerts,
    )


def test_spike_is_not_masked_by_earlier_incident(warehouse):
    warehouse.add_baseline_days(range(200))
    warehouse.add_reviews(range(160, 167), 9, "fees", stars=1)
    warehouse.add_reviews(range(196, 200), 4, "fees", stars=1)
    assert list_alert_subjects(warehouse.run_detectors().raised_alerts) == [
        ("complaint_spike", "bank", "fees")
    ]


def test_problem_spike_is_detected_while_aspect_count_is_flat(warehouse):
    warehouse.add_coverage(range(100))
    warehouse.add_reviews(range(100), 12)
    warehouse.add_reviews(range(100), 3, "login", stars=1)
    warehouse.add_reviews(
        [93, 95, 96, 98, 99], 1, "login", stars=4, problem="no_code", text="No code"
    )
    (alert,) = warehouse.run_detectors().raised_alerts
    assert (alert.problem_id, alert.aspect_id) == ("no_code", "login")
    assert (alert.started_on, alert.observed, alert.is_over) == (warehouse.get_date(93), 5, False)
    assert alert.message.startswith("Kente Bank: 5 reports of “The code never comes” in 110")


def test_low_ratings_spike_is_detected_in_new_app_without_aspect_spike(warehouse):
    warehouse.add_coverage(range(42))
    warehouse.add_reviews(range(35), 2)
    warehouse.add_reviews(range(0, 35, 3), 1, stars=1)
    warehouse.add_reviews(range(35, 42), 2)
    warehouse.add_reviews(range(35, 42), 3, stars=1)
    warehouse.run_detectors()
    assert warehouse.read_incidents("incident_name, started_on") == [
        ("Low ratings", warehouse.get_date(35))
    ]


def test_simultaneous_increases_raise_one_alert(warehouse):
    warehouse.add_baseline_days(range(100))
    warehouse.add_reviews([97, 98, 99], 14, "login", stars=1, problem="no_code")
    warehouse.add_reviews([98, 99], 5, "login", stars=1, problem="locked")
    (alert,) = warehouse.run_detectors().raised_alerts
    assert (alert.problem_id, alert.observed) == ("no_code", 42)
    assert "Also increased: 10 reports of “Locked out”." in alert.message
    assert "The total number of reviews also surged." in alert.message
    assert warehouse.read_incidents("other_problem_ids") == [(["locked"],)]


def test_drift_explained_by_incident_raises_no_alert(warehouse, encode):
    warehouse.add_baseline_days(range(100))
    warehouse.add_reviews(range(93, 100), 8, "fees", stars=1)
    result = warehouse.run_detectors(encode=encode)
    assert any(check.change.is_alarming() for check in result.checks)
    assert [alert.kind for alert in result.raised_alerts] == ["complaint_spike"]


def test_drift_unexplained_by_incident_raises_alert(warehouse, encode):
    warehouse.add_baseline_days(range(100))
    warehouse.add_reviews(range(75, 100), 3, text="A long review, full of praise. " * 9)
    assert [alert.kind for alert in warehouse.run_detectors(encode=encode).raised_alerts] == [
        "input_drift"
    ]


def test_problem_spike_is_not_merged_into_older_incident_of_same_aspect(warehouse):
    warehouse.add_baseline_days(range(100))
    warehouse.add_reviews(range(85, 100), 6, "login", stars=1, problem="locked")
    warehouse.run_detectors()
    warehouse.add_baseline_days([100, 101])
    warehouse.add_reviews([100, 101], 6, "login", stars=1, problem="locked")
    warehouse.add_reviews([100, 101], 3, "login", stars=1, problem="no_code")
    assert [alert.problem_id for alert in warehouse.run_detectors().raised_alerts] == ["no_code"]


def test_spike_alert_keeps_id_when_subject_changes(warehouse):
    warehouse.add_baseline_days(range(100))
    warehouse.add_reviews([98, 99], 8, "fees", stars=1)
    (first_alert,) = warehouse.run_detectors().raised_alerts
    warehouse.db.execute(
        "insert into staging.review_problems select review_id, 'locked', 1, evidence"
        " from staging.mentions where aspect_id = 'fees'"
    )
    assert warehouse.run_detectors().raised_alerts == []
    assert [(alert.alert_id, alert.problem_id) for alert in warehouse.read_alerts()] == [
        (first_alert.alert_id, "locked")
    ]


def test_surge_alert_is_resent_with_same_id_when_it_becomes_spike(warehouse):
    warehouse.add_baseline_days(range(100))
    warehouse.add_reviews([99], 60)
    (surge_alert,) = warehouse.run_detectors().raised_alerts
    warehouse.db.execute(
        "insert into alert_deliveries values (?, 'slack', now(), null)", [surge_alert.alert_id]
    )
    warehouse.add_baseline_days([100])
    warehouse.add_reviews([100], 30, "fees", stars=1)
    (spike_alert,) = warehouse.run_detectors().raised_alerts
    assert (spike_alert.kind, spike_alert.alert_id) == ("complaint_spike", surge_alert.alert_id)
    assert warehouse.db.execute("from alert_deliveries").fetchall() == []


def test_detectors_do_not_count_uncovered_days_as_zero(warehouse):
    warehouse.add_baseline_days(range(10))
    warehouse.add_coverage(range(10, 20))
    warehouse.add_coverage(range(60, 80))
    warehouse.add_reviews([*range(20), *range(60, 80)], 20)
    warehouse.add_baseline_days([*range(10, 20), *range(60, 80)])
    assert warehouse.run_detectors().raised_alerts == []

    warehouse.add_reviews([79], 12, "fees", stars=1)
    warehouse.add_baseline_days(range(88), app="wallet")
    (alert,) = warehouse.run_detectors().raised_alerts
    assert not alert.is_over


def test_spike_is_detected_for_complaints_without_aspect(warehouse):
    warehouse.add_baseline_days(range(100))
    warehouse.add_reviews([97, 98, 99], 9, stars=1)
    assert list_alert_subjects(warehouse.run_detectors().raised_alerts) == [
        ("complaint_spike", "bank", None)
    ]


def test_review_campaign_raises_only_surge_alert(warehouse, encode):
    warehouse.add_baseline_days(range(100))
    warehouse.add_reviews([99], 150, text="best app")
    warehouse.add_reviews([99], 6, "login", stars=1)
    (alert,) = warehouse.run_detectors(encode=encode).raised_alerts
    assert (alert.kind, alert.observed, alert.expected) == ("volume_surge", 161, 5)
    assert "154 gave five stars" in alert.message
    warehouse.add_baseline_days(range(100, 104))
    assert list_alert_subjects(warehouse.run_detectors().resolved_alerts) == [
        ("volume_surge", "bank", None)
    ]


def test_surge_is_not_masked_by_small_incident(warehouse):
    warehouse.add_baseline_days(range(100))
    warehouse.add_reviews([99], 150, text="best app")
    warehouse.add_reviews([96, 97, 98, 99, 99], 1, "login", stars=1, problem="locked")
    assert [alert.kind for alert in warehouse.run_detectors().raised_alerts] == [
        "complaint_spike",
        "volume_surge",
    ]


def test_spike_is_detected_in_late_arriving_reviews(warehouse):
    warehouse.add_baseline_days(range(140))
    warehouse.add_baseline_days(range(100), app="wallet")
    warehouse.run_detectors()
    warehouse.add_baseline_days(range(100, 140), app="wallet")
    warehouse.add_reviews([105, 106], 8, "fees", stars=1, app="wallet")
    assert list_alert_subjects(warehouse.run_detectors().raised_alerts) == [
        ("complaint_spike", "wallet", "fees")
    ]
