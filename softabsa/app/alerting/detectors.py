"""Execution of all alert detectors in a nightly run, and the freshness detectors.

A freshness alert means that the last complete scrape of an app, or the last release, is older than
the setting `alerts.stale_after_hours`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from softabsa.app.alerting.drift import (
    DriftMeasurement,
    build_drift_alerts,
    check_drift,
    measure_drift,
)
from softabsa.app.alerting.incidents import (
    Incident,
    build_incident_alerts,
    record_incident_checkpoints,
)
from softabsa.app.config import Settings
from softabsa.app.modelling.promotion import build_promotion_alerts
from softabsa.app.modelling.quality_checks import (
    check_new_review_mcc,
    check_stability_metrics,
    check_test_set_mcc,
)
from softabsa.app.storage.alerts import (
    Alert,
    MetricCheck,
    read_open_alerts,
    select_triggered_alerts,
    store_alerts,
)
from softabsa.app.storage.runs import Run
from softabsa.app.storage.warehouse import Connection, connect_warehouse
from softabsa.app.workspace import Workspace, get_utc_now
from softabsa.utils.arrays import EncodeFunction

FRESHNESS_ALERT_KIND = "freshness"
ALERT_KINDS = {"stability", "mcc", "input_drift", "complaint_spike", "volume_surge", "freshness"}
# Stored timestamps after `now + MAX_RUN_DURATION` are attributed to a wrong clock, and ignored.
# The margin is needed because `now` can be the start time of the run that stored them.
MAX_RUN_DURATION = timedelta(hours=20)


@dataclass(frozen=True)
class DetectionResult:
    """The alerts after a run's detectors, and the measurements for the Evidently report."""

    open_alerts: list[Alert]
    raised_alerts: list[Alert] = field(default_factory=list)
    resolved_alerts: list[Alert] = field(default_factory=list)
    checks: list[MetricCheck] = field(default_factory=list)
    """The metric checks, triggered or not. Empty if no review has changed."""
    drift: DriftMeasurement | None = None


@dataclass(frozen=True)
class FreshnessReport:
    """The open freshness alerts, and the alerts that one check raised or resolved."""

    open_alerts: list[Alert]
    raised_alerts: list[Alert]
    resolved_alerts: list[Alert]


def raise_alerts(
    run: Run, incidents: list[Incident], encode: EncodeFunction | None, model_id: str | None
) -> DetectionResult:
    """Call `run_detectors`, or only read the open alerts in an as-of run.

    `encode` is None when no review has changed, which skips drift detection. `model_id` is that of
    the production model.
    """
    with connect_warehouse(run.workspace) as db:
        if run.is_as_of_run:
            return DetectionResult(read_open_alerts(db))
        return run_detectors(db, run, incidents, encode, model_id)


def run_detectors(
    db: Connection,
    run: Run,
    incidents: list[Incident],
    encode: EncodeFunction | None,
    model_id: str | None,
) -> DetectionResult:
    """Run all detectors and store their alerts. Drift alerts are unchanged if `encode` is None."""
    drift = measure_drift(db, encode) if encode else None
    model_checks = [
        *check_stability_metrics(db, model_id),
        *check_test_set_mcc(db, model_id),
        *check_new_review_mcc(db, model_id),
    ]
    # Stale release alerts stay open until this run has published, but are not in `open_alerts`.
    stale_release_alerts = find_open_stale_release_alerts(db, run.settings, run.started_at)
    alerts = [
        *build_incident_alerts(db, incidents),
        *build_promotion_alerts(db),
        *select_triggered_alerts(db, model_checks),
        *(build_drift_alerts(db, drift) if drift else ()),
        *build_stale_scrape_alerts(db, run.settings, run.started_at),
        *stale_release_alerts,
    ]
    kinds = ALERT_KINDS if encode else ALERT_KINDS - {"input_drift"}
    raised_alerts, resolved_alerts = store_alerts(db, alerts, kinds, run.run_id, run.started_at)
    record_incident_checkpoints(db, run.run_id)
    open_alerts = [alert for alert in read_open_alerts(db) if alert not in stale_release_alerts]
    checks = [*model_checks, *(check_drift(drift) if drift else ())]
    return DetectionResult(
        open_alerts, raised_alerts, resolved_alerts, checks if encode else [], drift
    )


def update_freshness_alerts(workspace: Workspace, settings: Settings) -> FreshnessReport:
    """Raise and resolve freshness alerts between nightly runs.

    This does not acquire the workspace lock, because a hung run would be holding it.
    """
    now = get_utc_now()
    with connect_warehouse(workspace) as db:
        newest_run = db.execute("select run_id from runs order by position desc limit 1").fetchone()
        alerts = [
            *build_stale_scrape_alerts(db, settings, now),
            *_build_stale_release_alerts(db, settings, now),
        ]
        raised_alerts, resolved_alerts = store_alerts(
            db, alerts, [FRESHNESS_ALERT_KIND], newest_run[0] if newest_run else "", now
        )
    return FreshnessReport(alerts, raised_alerts, resolved_alerts)


def build_stale_scrape_alerts(db: Connection, settings: Settings, now: datetime) -> Iterator[Alert]:
    """Yield a single alert for all apps without a recent complete scrape, if there are any.

    "Recent" means within `alerts.stale_after_hours`. An app with no complete scrape and no recent
    attempt is assumed to get its reviews from imported files, and is skipped.
    """
    app_names = {app.id: app.name for app in settings.apps if app.enabled_sources}
    # `since` is the end of the app's last complete scrape, or else the start of its first attempt.
    rows = db.execute(
        """
        select app_id, ifnull(max(finished_at) filter (is_complete), min(started_at)) as since,
            arg_max_null(error, finished_at)
        from scrapes where finished_at <= ? group by app_id
        having bool_or(is_complete) or max(finished_at) > ?
        order by since, app_id
        """,
        [now + MAX_RUN_DURATION, now - timedelta(hours=settings.alerts.stale_after_hours)],
    ).fetchall()
    stale_rows = [
        (app_id, since, error)
        for app_id, since, error in rows
        if app_id in app_names and _describe_staleness(since, now, settings)
    ]
    if not stale_rows:
        return
    app_ids, (since, *_), errors = zip(*stale_rows, strict=True)
    error = next(filter(None, errors), None)
    alert = _build_freshness_alert(
        f"No complete scrape of {', '.join(app_names[app_id] for app_id in app_ids)}"
        f" {_describe_staleness(since, now, settings)}, so the results lack newer reviews."
        f" {'The last attempt failed.' if error else 'No run has attempted one.'} Check the"
        " connection and each app's id, or remove the app from softabsa.toml.",
        since,
        now,
        settings,
    )
    app_id = app_ids[0] if len(app_ids) == 1 else None
    yield replace(alert, detector="scrapes", app_id=app_id, error=error)


def find_open_stale_release_alerts(
    db: Connection, settings: Settings, now: datetime
) -> list[Alert]:
    """Return the open alerts about a stale release that still apply at `now`."""
    current_alerts = list(_build_stale_release_alerts(db, settings, now))
    return [
        open_alert
        for open_alert in read_open_alerts(db)
        if any(alert.is_continuation_of(open_alert) for alert in current_alerts)
    ]


def _build_stale_release_alerts(
    db: Connection, settings: Settings, now: datetime
) -> Iterator[Alert]:
    # `since` is the time of the last release, or else of the first run. `status` and `error` are
    # those of the latest run (`position` is a run's sequence number).
    ((since, status, error),) = db.execute(
        """
        select
            ifnull(max(ifnull(finished_at, started_at)) filter (is_released), min(started_at)),
            arg_max(status, position), arg_max_null(error, position)
        from runs where started_at <= ?
        """,
        [now + MAX_RUN_DURATION],
    ).fetchall()
    if since and (staleness := _describe_staleness(since, now, settings)):
        cause = {
            "failed": "The last run failed.",
            "running": "The last run has not finished.",
        }.get(status, "No run has started since; check that `softabsa up` is running.")
        message = (
            f"Nothing has been published {staleness}. {cause} `softabsa run` starts a run now."
        )
        yield replace(_build_freshness_alert(message, since, now, settings), error=error)


def _describe_staleness(since: datetime, now: datetime, settings: Settings) -> str | None:
    """Describe the time from `since` to `now`, or return None if within `stale_after_hours`."""
    max_hours = settings.alerts.stale_after_hours
    if now - since <= timedelta(hours=max_hours):
        return None
    n_hours = _count_whole_hours(now - since)
    return f"since {since:%Y-%m-%d %H:%M} UTC ({n_hours} hours; the limit is {max_hours:g})"


def _count_whole_hours(duration: timedelta) -> int:
    return duration // timedelta(hours=1)


def _build_freshness_alert(
    message: str, since: datetime, now: datetime, settings: Settings
) -> Alert:
    # The period is the date of `since`, so that consecutive failures share one alert.
    return Alert(
        FRESHNESS_ALERT_KIND,
        message,
        observed=_count_whole_hours(now - since),
        expected=settings.alerts.stale_after_hours,
        period_start=since.date(),
        period_end=since.date(),
    )
