"""The notify stage: send alerts, the heartbeat and failure messages, and emit Prefect events."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from functools import partial
from typing import Any

from prefect import task
from prefect.blocks.abstract import NotificationError
from prefect.blocks.core import Block
from prefect.cache_policies import NO_CACHE
from prefect.events import emit_event

from softabsa.app.alerting.delivery import (
    broadcast_message,
    deliver_alerts,
    format_delivery_errors,
    report_failure,
)
from softabsa.app.alerting.destinations import (
    Destination,
    MessageRejectedError,
    list_url_destinations,
    send_heartbeat,
)
from softabsa.app.alerting.detectors import DetectionResult, update_freshness_alerts
from softabsa.app.config import AlertSettings, load_settings
from softabsa.app.storage.alerts import Alert
from softabsa.app.storage.health import Operation
from softabsa.app.storage.runs import Run
from softabsa.app.workspace import Workspace
from softabsa.exceptions import SoftabsaError
from tasks.runtime import get_logger

MAX_BLOCK_CHARACTERS = 900  # a Prefect block may target PagerDuty, which accepts 1,024 in total


@task(name="Check freshness", cache_policy=NO_CACHE)
def check_freshness_task(workspace: Workspace) -> list[Alert]:
    """Raise and deliver freshness alerts, and return the open ones. Fails if a delivery fails."""
    settings = load_settings(workspace)
    report = update_freshness_alerts(workspace, settings)
    errors = dispatch_alerts(
        workspace, settings.alerts, report.raised_alerts, report.resolved_alerts
    )
    if errors:
        raise SoftabsaError(f"Alert delivery failed for {format_delivery_errors(errors)}.")
    return report.open_alerts


def send_run_alerts(run: Run, alerts: DetectionResult) -> None:
    """Deliver `alerts` after `run` has published. A failed delivery makes the run partial."""
    with run.suppress_step_failure("Sending the alerts"):
        freshness = update_freshness_alerts(run.workspace, run.settings)  # given the new release
        errors = dispatch_alerts(
            run.workspace,
            run.settings.alerts,
            alerts.raised_alerts + freshness.raised_alerts,
            alerts.resolved_alerts + freshness.resolved_alerts,
        )
        for name, error in errors.items():
            run.add_failed_step(f"Alert delivery to {name}", error)


def send_run_heartbeat(run: Run) -> None:
    """Request the heartbeat URL, if one is configured. A failure makes `run` partial."""
    url = run.settings.alerts.heartbeat
    if url and (error := send_heartbeat(url)):
        run.add_failed_step("The request to the heartbeat URL", error)


@contextmanager
def report_failures(workspace: Workspace, operation: Operation) -> Iterator[None]:
    """Pass any exception of the block to `report_failure`, and raise it again."""
    try:
        yield
    except Exception as error:
        report_failure(workspace, operation, error, list_destinations)
        raise


def dispatch_alerts(
    workspace: Workspace, settings: AlertSettings, raised: list[Alert], resolved: list[Alert]
) -> dict[str, str]:
    """Log and emit an event for each raised or resolved alert, then deliver the pending alerts.

    Pending alerts include earlier ones whose delivery failed. Return the error message of each
    destination that did not receive all its alerts, by destination name.
    """
    for change, alerts in [("raised", raised), ("resolved", resolved)]:
        for alert in alerts:
            log = get_logger().warning if change == "raised" else get_logger().info
            log("Alert %s (%s): %s", change, alert.kind, alert.message)
            emit_event(
                f"softabsa.alert.{change}",
                {
                    "prefect.resource.id": f"softabsa.alert.{alert.alert_id}",
                    "prefect.resource.name": alert.kind,
                },
                payload=asdict(alert),
            )
    return deliver_alerts(workspace, list_destinations(settings))


def send_test_message(settings: AlertSettings) -> dict[str, str | None]:
    """Send a test message and a heartbeat, and return the error, or None, by destination name."""
    errors = broadcast_message(
        list_destinations(settings), "softabsa: test", ["Alerts will arrive like this."]
    )
    if settings.heartbeat:
        errors["heartbeat"] = send_heartbeat(settings.heartbeat)
    return errors


def list_destinations(settings: AlertSettings) -> list[Destination]:
    """Return the destinations in `settings`, including the blocks saved on the Prefect server."""
    block_destinations = [
        Destination(name, MAX_BLOCK_CHARACTERS, partial(_notify_block, name))
        for name in settings.blocks
    ]
    return block_destinations + list_url_destinations(settings)


def _notify_block(name: str, subject: str, body: str) -> None:
    block: Any = Block.load(name)
    try:
        # Without raise_on_failure, blocks built on Apprise ignore a failure.
        with getattr(block, "raise_on_failure", nullcontext)():
            block.notify(body=body, subject=subject)
    except NotificationError as error:
        raise MessageRejectedError from error
