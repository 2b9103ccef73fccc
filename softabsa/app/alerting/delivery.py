"""Delivery of stored alerts, with a record of each attempt, and of other messages."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta

from filelock import FileLock

from softabsa.app.alerting.destinations import Destination, list_url_destinations
from softabsa.app.config import AlertSettings, salvage_alert_settings
from softabsa.app.messages import sanitise_alert_name
from softabsa.app.storage.alerts import Alert, read_alerts
from softabsa.app.storage.health import Operation, get_modification_time, record_failure
from softabsa.app.storage.warehouse import connect_warehouse, open_transaction
from softabsa.app.workspace import Workspace, WorkspaceBusyError, get_utc_now
from softabsa.exceptions import SoftabsaError
from softabsa.utils.hashing import compute_fingerprint

RESOLVED_ALERT_DELIVERY_WINDOW = timedelta(days=7)  # alerts resolved earlier are no longer sent
# After this many failures an alert is sent alone, so that its rejection blocks no other alert.
MAX_BATCHED_DELIVERY_ATTEMPTS = 2
# The minimum interval between two messages about one cause of failure. It is under a day, so that
# each failed nightly run is reported.
FAILURE_MESSAGE_INTERVAL = timedelta(hours=20)
SENT_MARKER_PREFIX = ".failure-sent-"  # names an empty file, which even a full disk accepts

logger = logging.getLogger("softabsa.run")  # forwarded to the Prefect run log


def deliver_alerts(workspace: Workspace, destinations: list[Destination]) -> dict[str, str]:
    """Send each destination its undelivered alerts, and return the errors by destination name."""
    errors = {}
    destination_names = [destination.name for destination in destinations]
    # Not the workspace lock: alerts about a stale release must be sent while a hung run holds it.
    with FileLock(workspace.root / "delivery.lock"):
        for destination in destinations:
            batches = _batch_unsent_alerts(workspace, destination)
            messages = [(_format_subject(batch), [*map(_format_alert, batch)]) for batch in batches]
            for alerts, error in zip(batches, destination.send_all(messages), strict=False):
                _record_attempt(workspace, alerts, destination.name, error, destination_names)
                if error:
                    errors[destination.name] = error
    for name, error in errors.items():
        logger.warning("Alert delivery to %s failed (%s). The next run retries.", name, error)
    return errors


def broadcast_message(
    destinations: list[Destination], subject: str, paragraphs: Sequence[str]
) -> dict[str, str | None]:
    """Send `paragraphs` to every destination, split into as many messages as each requires.

    Returns the first error, or None, by destination name.
    """
    first_errors = {}
    for destination in destinations:
        batches = destination.split_into_batches(paragraphs)
        errors = list(destination.send_all((subject, paragraphs[batch]) for batch in batches))
        first_errors[destination.name] = next(filter(None, errors), None)
    return first_errors


def format_delivery_errors(errors: Mapping[str, str | None]) -> str:
    """Format the failed destinations as in "slack (it returned HTTP 404)", or return ""."""
    return ", ".join(f"{name} ({error})" for name, error in errors.items() if error)


def describe_failure(error: Exception) -> str:
    """Return the cause of `error`. The text of an unexpected error may quote a review."""
    if isinstance(error, SoftabsaError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error}. Check the workspace's free disk space and its permissions."
    return (
        f"An unexpected {type(error).__name__} stopped the run. Run it again; if it fails again, "
        "report a bug with the end of its log."
    )


def report_failure(
    workspace: Workspace,
    operation: Operation,
    error: Exception,
    list_destinations: Callable[[AlertSettings], list[Destination]] = list_url_destinations,
) -> None:
    """Record that `operation` failed, and tell the destinations unless they were told recently.

    This needs neither valid settings, nor the warehouse, nor free disk space.
    """
    if isinstance(error, WorkspaceBusyError):
        return
    cause = describe_failure(error)
    record_failure(workspace, operation, f"failed: {cause}")
    sent_marker = workspace.root / f"{SENT_MARKER_PREFIX}{compute_fingerprint(cause)}"
    sent_at = get_modification_time(sent_marker)
    if sent_at and abs(get_utc_now() - sent_at) < FAILURE_MESSAGE_INTERVAL:
        return
    errors = broadcast_message(
        list_destinations(salvage_alert_settings(workspace)),
        f"softabsa: the {operation} failed",
        [sanitise_alert_name(cause)],
    )
    if None in errors.values():
        with suppress(OSError):
            sent_marker.touch()


def reset_failure_messages(workspace: Workspace) -> None:
    """Let `report_failure` send any cause again. Call it after a run has published."""
    for sent_marker in workspace.root.glob(f"{SENT_MARKER_PREFIX}*"):
        sent_marker.unlink(missing_ok=True)


def _batch_unsent_alerts(workspace: Workspace, destination: Destination) -> list[list[Alert]]:
    """Group the alerts that `destination` has not received into one list per message.

    Alerts with at least `MAX_BATCHED_DELIVERY_ATTEMPTS` failures come last, one per message.
    """
    with connect_warehouse(workspace) as db:
        unsent_alerts = read_alerts(
            db,
            "(resolved_at is null or resolved_at > ?) and alert_id not in"
            " (select alert_id from alert_deliveries where destination = ? and error is null)",
            [get_utc_now() - RESOLVED_ALERT_DELIVERY_WINDOW, destination.name],
        )
        failure_counts = dict(
            db.execute(
                "select alert_id, count(*) from alert_deliveries where destination = ?"
                " group by alert_id having count(*) >= ?",
                [destination.name, MAX_BATCHED_DELIVERY_ATTEMPTS],
            ).fetchall()
        )
    batchable_alerts = [alert for alert in unsent_alerts if alert.alert_id not in failure_counts]
    failing_alerts = sorted(
        (alert for alert in unsent_alerts if alert.alert_id in failure_counts),
        key=lambda alert: failure_counts[alert.alert_id],
    )
    slices = destination.split_into_batches(list(map(_format_alert, batchable_alerts)))
    batches = [batchable_alerts[batch_slice] for batch_slice in slices]
    return batches + [[alert] for alert in failing_alerts]


def _format_subject(alerts: list[Alert]) -> str:
    kinds = ", ".join(dict.fromkeys(alert.kind.replace("_", " ") for alert in alerts))
    return f"softabsa: {len(alerts)} alert{'s' * (len(alerts) > 1)} ({kinds})"


def _format_alert(alert: Alert) -> str:
    """Return the full text of `alert`, with a prefix if it is resolved (`is_over`)."""
    return "(Resolved.) " * alert.is_over + alert.format_full_text()


def _record_attempt(
    workspace: Workspace,
    alerts: list[Alert],
    destination_name: str,
    error: str | None,
    all_destination_names: list[str],
) -> None:
    """Record one attempt, and set `delivered_at` on alerts that every destination has received."""
    with connect_warehouse(workspace) as db, open_transaction(db):
        db.execute(
            "insert into alert_deliveries select unnest(?), ?, ?, ?",
            [[alert.alert_id for alert in alerts], destination_name, get_utc_now(), error],
        )
        db.execute(
            """
            with latest_attempts as (
                select alert_id, destination, max(attempted_at) as attempted_at,
                    arg_max_null(error, rowid) as error
                from alert_deliveries where list_contains($destinations, destination) group by all
            ), delivery_states as (
                select alert_id,
                    case when count_if(error is null) = len($destinations)
                        then max(attempted_at) end as delivered_at,
                    string_agg(destination || ': ' || error, '; ' order by destination) as error
                from latest_attempts group by alert_id
            )
            update alerts
            set delivered_at = delivery_states.delivered_at, delivery_error = delivery_states.error
            from delivery_states where alerts.alert_id = delivery_states.alert_id
            """,
            {"destinations": all_destination_names},
        )
