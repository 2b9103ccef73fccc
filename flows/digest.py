"""The flow that sends the weekly digest to the alert destinations."""

import time
from typing import Any

from prefect import State, flow
from prefect.runtime import flow_run
from prefect.states import Completed

from flows.states import convert_errors_to_failed_state
from softabsa.app.alerting.delivery import broadcast_message, format_delivery_errors
from softabsa.app.alerting.digest import build_digest
from softabsa.app.config import load_settings
from softabsa.app.storage.health import clear_failures
from softabsa.app.workspace import Workspace, get_utc_now
from softabsa.exceptions import SoftabsaError
from tasks.notify import list_destinations, report_failures


@flow(name="softabsa-digest", flow_run_name=lambda: f"digest-{get_utc_now():%Y-%m-%d}")
@convert_errors_to_failed_state
def digest() -> State[Any]:
    """Send the week's top problems, changes, incidents, critical complaints and trust level."""
    workspace = Workspace.from_environment()
    # Digests that fell due while the machine was off all start together, and would be identical.
    sent_marker = workspace.root / ".digest-sent"
    sent_at = sent_marker.stat().st_mtime if sent_marker.exists() else 0
    if flow_run.scheduled_start_time.timestamp() < sent_at <= time.time():
        return Completed(name="Skipped", message="A digest was sent after this one fell due.")
    with report_failures(workspace, "digest"):
        settings = load_settings(workspace)
        message = build_digest(workspace, settings.my_app, get_utc_now())
        errors_by_destination = broadcast_message(
            list_destinations(settings.alerts), message.subject, message.paragraphs
        )
        if None in errors_by_destination.values():
            sent_marker.touch()
        if failures := format_delivery_errors(errors_by_destination):
            raise SoftabsaError(
                f"Digest delivery failed for {failures}. Run `softabsa digest --send`."
            )
    clear_failures(workspace, "digest")
    if not errors_by_destination:
        return Completed(message="Nothing was sent: softabsa.toml has no destination in [alerts].")
    return Completed(message=f"The digest was sent to {', '.join(errors_by_destination)}.")


def send_digest() -> str | None:
    """Run the flow and return its final message. Raise its error if it failed."""
    state = digest(return_state=True)
    state.result()
    return state.message
