"""The standalone explorer server, with the same access control as `softabsa up`."""

from contextlib import suppress

import uvicorn
from starlette.applications import Starlette
from starlette.responses import RedirectResponse
from starlette.routing import Mount, Route

from flows.server.access_control import AccessControlMiddleware
from flows.server.session import create_listening_socket
from softabsa.app.analysis.selection import open_release_for_pages
from softabsa.app.config import load_settings
from softabsa.app.web.explorer import create_explorer_app
from softabsa.app.workspace import LOGIN_USER_NAME, Workspace


def create_explorer_server(workspace: Workspace) -> uvicorn.Server:
    """Return a server for the explorer, with the same URL paths as under `softabsa up`."""
    app = Starlette(
        routes=[
            Route("/", RedirectResponse("/explore/")),
            Mount("/explore", create_explorer_app(workspace)),
        ]
    )
    config = uvicorn.Config(
        AccessControlMiddleware(app, workspace.get_credentials()),
        log_level="warning",
        timeout_graceful_shutdown=2,
    )
    return uvicorn.Server(config)


def serve_explorer(workspace: Workspace, port: int) -> None:
    """Serve the explorer on loopback `port` until interrupted. Port 0 selects a free port."""
    # Report invalid settings or a missing release in the terminal, not in the browser.
    load_settings(workspace)
    with open_release_for_pages(workspace.published_directory):
        pass
    with create_listening_socket(port) as listener, suppress(KeyboardInterrupt):
        server = create_explorer_server(workspace)
        print(
            "The explorer is at http://{}:{}/explore/ (Ctrl-C stops it).".format(
                *listener.getsockname()
            )
        )
        print(
            f"Log in as {LOGIN_USER_NAME}, with the password in {workspace.password_file}",
            flush=True,
        )
        server.run([listener])
