"""The `up` and `explore` commands, which start a server."""

import os
import signal
from contextlib import nullcontext, suppress

import click

from flows.server.explorer import serve_explorer
from flows.server.session import (
    PREFECT_API_URL_VARIABLE,
    call_in_session,
    report_session_failures,
    run_persistent_server,
)
from softabsa.app.config import load_settings
from softabsa.app.workspace import Workspace


@click.command()
@click.option("--port", default=4200, show_default=True, type=click.IntRange(0, 65535))
def up(port: int) -> None:
    """Start the Prefect server, a worker and the nightly schedule.

    With PREFECT_API_URL set, that server is used instead.
    """
    workspace = Workspace.from_environment()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    server_context = (
        nullcontext()
        if os.environ.get(PREFECT_API_URL_VARIABLE)
        else run_persistent_server(workspace, port)
    )
    with suppress(KeyboardInterrupt), report_session_failures(workspace, "schedule"):
        load_settings(workspace)  # report invalid settings now, not in the first scheduled run
        with server_context as server:
            call_in_session(
                workspace, "flows.server.deployments:serve_deployments", workspace, server
            )
    click.echo("Stopped.")


@click.command()
@click.option("--port", default=4300, show_default=True, type=click.IntRange(0, 65535))
def explore(port: int) -> None:
    """Serve the explorer alone, without the schedule."""
    serve_explorer(Workspace.from_environment(), port)
