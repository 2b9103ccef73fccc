"""The `digest` and `test-alert` commands, which send to the alert destinations."""

import click

from flows.server.session import call_in_session, report_session_failures
from softabsa.app.alerting.digest import build_digest
from softabsa.app.config import load_settings
from softabsa.app.workspace import Workspace, get_utc_now
from softabsa.exceptions import SoftabsaError


@click.command()
@click.option("--send", is_flag=True, help="Send it to the alert destinations; do not print it.")
def digest(send: bool) -> None:
    """Summarise the last seven days of the published release."""
    workspace = Workspace.from_environment()
    if send:
        with report_session_failures(workspace, "digest"):
            outcome = call_in_session(workspace, "flows.digest:send_digest")
        click.echo(outcome)
        return

    message = build_digest(workspace, load_settings(workspace).my_app, get_utc_now())
    click.echo("\n\n".join([message.subject, *message.paragraphs]))


@click.command("test-alert")
def send_test_alert() -> None:
    """Send a test message to every alert destination, and report whether it arrived."""
    workspace = Workspace.from_environment()
    settings = load_settings(workspace).alerts
    # The Prefect server stores the notification blocks.
    errors_by_destination = call_in_session(workspace, "tasks.notify:send_test_message", settings)
    if not errors_by_destination:
        raise SoftabsaError(f"There is no destination under [alerts] in {workspace.settings_file}.")
    for name, error in errors_by_destination.items():
        click.echo(f"{name}: {error or 'sent'}")
    if any(errors_by_destination.values()):
        raise SoftabsaError("Sending the test message failed; see the errors above.")
