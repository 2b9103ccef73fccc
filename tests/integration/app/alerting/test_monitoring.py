from dataclasses import replace
from datetime import timedelta

from prefect import flow
from prefect.artifacts import Artifact

from softabsa.app.alerting import detectors
from softabsa.app.alerting.drift import write_evidently_report_in_background
from softabsa.app.alerting.incidents import find_incidents
from tasks.monitor import raise_alerts_task
from tasks.notify import check_freshness_task, dispatch_alerts


def run_monitoring(run, encode):
    result = raise_alerts_task.fn(run, find_incidents(run), encode, run.run_id)
    with write_evidently_report_in_background(run, result.drift, result.checks):
        dispatch_alerts(
            run.workspace, run.settings.alerts, result.raised_alerts, result.resolved_alerts
        )
    return result.open_alerts


def test_monitoring_delivers_alert_once_and_writes_report(
    warehouse, encode, webhook_server, prefect_server
):
    warehouse.workspace.settings_file.write_text(f'[alerts]\nwebhook = "{webhook_server.url}/hook"')
    warehouse.add_baseline_days(range(100))
    warehouse.add_reviews(range(93, 100), 8, "fees", stars=1, text="<b>charges</b> " * 9)
    run = warehouse.start_run()
    warehouse.add_stability_audit(run, 0.8)
    warehouse.add_head_metrics(run, n_errors=20)

    alerts = flow(lambda: run_monitoring(run, encode))()

    assert {alert.kind for alert in alerts} == {"complaint_spike"}
    (report,) = warehouse.workspace.reports_directory.iterdir()
    page = report.read_text()
    for title in ["I_stab against the floor", "MCC against stars", "embeddings", "aspect mix"]:
        assert title in page
    assert "complaints about Fees" in Artifact.get("alerts").data

    assert run_monitoring(warehouse.start_run(), None) == alerts
    assert list(warehouse.workspace.reports_directory.iterdir()) == [report]
    ((_, post),) = webhook_server.posts
    assert "complaints about Fees" in post["text"]
    assert "<b>" not in post["text"]


def test_monitoring_in_as_of_run_stores_only_surge_days(warehouse, encode):
    warehouse.add_baseline_days(range(100))
    warehouse.add_reviews([99], 60, "fees", stars=1)
    assert run_monitoring(replace(warehouse.start_run(), is_as_of_run=True), encode) == []
    counts = warehouse.db.execute(
        "select (select count(*) from staging.surge_days), (select count(*) from alerts),"
        " (select count(*) from history.watched_apps)"
    )
    assert counts.fetchone() == (1, 0, 0)


def test_monitoring_raises_no_alert_in_empty_warehouse(warehouse):
    assert run_monitoring(warehouse.start_run(), None) == []


def test_stale_release_alert_is_resolved_only_by_release(warehouse, monkeypatch):
    first_run = warehouse.start_run()
    monkeypatch.setattr(detectors, "get_utc_now", lambda: first_run.started_at + timedelta(2))
    warehouse.start_run()
    [stale_alert] = check_freshness_task.fn(warehouse.workspace)
    assert warehouse.run_detectors().resolved_alerts == []
    warehouse.db.execute(
        "update runs set is_released = true, finished_at = ?", [first_run.started_at + timedelta(3)]
    )
    assert [alert.message for alert in warehouse.run_detectors().resolved_alerts] == [
        stale_alert.message
    ]
