"""Start or locate the Prefect server that records a command's flow runs, and connect to it.

A workspace's server is persistent for `softabsa up`, and temporary for any other command. Prefect
is imported inside functions, after the server has been started and the environment has been set.
"""

import logging
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from softabsa.app.workspace import WORKSPACE_VARIABLE, Workspace, WorkspaceBusyError
from softabsa.exceptions import SoftabsaError

if TYPE_CHECKING:
    from softabsa.app.storage.health import Operation

PREFECT_API_URL_VARIABLE = "PREFECT_API_URL"
PREFECT_TAG = "softabsa"
LOOPBACK_HOST = "127.0.0.1"
# The code that the server subprocess runs. It disables garbage collection during the imports, where
# collection takes a third of the start-up time and frees nothing.
SERVER_PROGRAM = "import gc; gc.disable(); from flows.server.process import main; main()"


def call_in_session(workspace: Workspace, target: str, *arguments: object) -> Any:
    """Import `target`, given as "module:attribute", inside `open_prefect_session`, and call it.

    Prefect reads its settings from the environment on import, so commands reach flows and tasks
    only through this function.
    """
    with open_prefect_session(workspace):
        return resolve_name(target)(*arguments)


@contextmanager
def report_session_failures(workspace: Workspace, operation: Operation) -> Iterator[None]:
    """Report an error of the block, since no flow can when the Prefect server itself has failed."""
    try:
        yield
    except (SoftabsaError, OSError) as error:
        from softabsa.app.alerting.delivery import report_failure  # slow to import

        report_failure(workspace, operation, error)
        raise


@contextmanager
def open_prefect_session(workspace: Workspace) -> Iterator[None]:
    """Connect the Prefect client to a server for `workspace`, with console logging suppressed.

    The server is, in order of preference: the one already configured in this process, the one that
    PREFECT_API_URL names, that of `softabsa up`, or a temporary one. Import flows inside the block,
    so that the imports overlap with the server's start-up.
    """
    with ExitStack() as stack:
        stack.enter_context(_override_environment({WORKSPACE_VARIABLE: str(workspace.root)}))
        if not _is_client_configured():
            external_url = os.environ.get(PREFECT_API_URL_VARIABLE)
            workspace.initialise_root()
            workspace.prefect_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            api_url = (
                external_url
                or find_persistent_server_url(workspace)
                or stack.enter_context(run_temporary_server(workspace))
            )
            if not external_url:
                stack.enter_context(
                    _override_environment({"PREFECT_API_AUTH_STRING": workspace.get_credentials()})
                )
            stack.enter_context(_configure_client(workspace, api_url))
            if external_url:
                _check_external_server()
        from prefect.context import tags

        with tags(PREFECT_TAG), _translate_http_errors():
            yield


def _is_client_configured() -> bool:
    """Return whether the calling program has already imported Prefect and set an API URL."""
    if "prefect" not in sys.modules:
        return False
    from prefect.settings import get_current_settings

    return get_current_settings().api.url is not None


@contextmanager
def _configure_client(workspace: Workspace, api_url: str) -> Iterator[None]:
    """Point the Prefect client at `api_url`, and send logs to the server, not the console."""
    no_proxy = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    settings = {
        "PREFECT_HOME": str(workspace.prefect_directory),
        "PREFECT_API_REQUEST_TIMEOUT": "300",  # the first request waits for the server to start
        "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
        "PREFECT_LOGGING_EXTRA_LOGGERS": "py.warnings",  # libraries' warnings go to the UI too
        "PREFECT_LOGGING_TO_API_WHEN_MISSING_FLOW": "ignore",
        "no_proxy": "*" if no_proxy == "*" else ",".join(filter(None, [no_proxy, LOOPBACK_HOST])),
    }
    with ExitStack() as stack:
        # This must precede the imports: importing Prefect creates the PREFECT_HOME directory.
        stack.enter_context(_override_environment(settings))
        from prefect.context import refresh_global_settings_context
        from prefect.events.worker import EventsWorker
        from prefect.logging.configuration import setup_logging
        from prefect.logging.handlers import APILogWorker

        stack.callback(refresh_global_settings_context)  # clears the cached API URL on exit
        stack.enter_context(_override_environment({PREFECT_API_URL_VARIABLE: api_url}))
        refresh_global_settings_context()
        setup_logging(incremental=False)
        logging.captureWarnings(True)
        logging.raiseExceptions = False  # silently drop a log record that cannot be sent
        # Flush queued logs and events before a temporary server stops.
        stack.callback(APILogWorker.drain_all)
        stack.callback(EventsWorker.drain_all)
        yield


def _check_external_server() -> None:
    from prefect.client.orchestration import get_client

    try:
        with get_client(sync_client=True) as client:
            client.hello()
    except Exception as error:
        raise SoftabsaError(
            f"The Prefect server that {PREFECT_API_URL_VARIABLE} names does not respond "
            f"({type(error).__name__}). Start it, check the URL and key, or unset the variable."
        ) from error


@contextmanager
def _translate_http_errors() -> Iterator[None]:
    """Convert an HTTP error from the Prefect server into a SoftabsaError.

    If the HTTP error occurred while Prefect recorded an earlier SoftabsaError, as on a full disk,
    raise the earlier error.
    """
    import httpx

    try:
        yield
    except httpx.HTTPError as error:
        original_error = error.__context__
        while original_error and not isinstance(original_error, SoftabsaError):
            original_error = original_error.__context__
        if isinstance(error, httpx.HTTPStatusError) and error.response.is_client_error:
            original_error = original_error or SoftabsaError(
                f"The Prefect server rejected a request to {error.request.url.path} with HTTP "
                f"{error.response.status_code}. {describe_rejection_cause()}"
            )
        raise original_error or SoftabsaError(
            f"The Prefect server could not record the run ({type(error).__name__}). Check that it "
            "is running and that its disk has free space. `softabsa status` shows the release."
        ) from None


def describe_rejection_cause() -> str:
    """Return the likely reason why the Prefect server rejected a request, and what to do."""
    from prefect import __version__, get_client

    with suppress(Exception), get_client(sync_client=True) as client:
        server_version = client.api_version()
        if _parse_minor_version(server_version) < _parse_minor_version(__version__):
            return (
                f"It runs Prefect {server_version}, which is older than this client's "
                f"{__version__}. Upgrade the server, or unset {PREFECT_API_URL_VARIABLE}."
            )
    return "Check its password or key, and that the account may use process work pools."


def _parse_minor_version(version: str) -> list[int]:
    return [int(part) for part in version.split(".")[:2]]


@contextmanager
def _override_environment(variables: dict[str, str]) -> Iterator[None]:
    original_variables = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(original_variables)


@contextmanager
def run_persistent_server(workspace: Workspace, port: int) -> Iterator[subprocess.Popen[bytes]]:
    """Run the full Prefect server, with the scheduler and the UI, and yield its process.

    Other commands locate it through `find_persistent_server_url`.
    """
    workspace.initialise_root()
    workspace.prefect_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        lock = FileLock(workspace.prefect_directory / "up.lock").acquire(timeout=1)
    except Timeout:
        raise WorkspaceBusyError(
            f"`softabsa up` is already running for {workspace.root}."
        ) from None
    settings = {
        # Prefect's default is a directory inside its package, which only root may write.
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(workspace.prefect_directory / "ui"),
        "PREFECT_SERVER_UI_API_URL": "/api",  # relative, so that it works through any tunnel
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    }
    with lock, create_listening_socket(port) as listener:
        (workspace.prefect_directory / "address.txt").write_text(_get_api_url(listener))
        with _run_server_process(workspace, listener, settings, "--schedule") as server:
            yield server


def find_persistent_server_url(workspace: Workspace) -> str | None:
    """Return the API URL of `softabsa up` for `workspace`, or None if it is not running.

    While `softabsa up` runs, it holds up.lock, and address.txt contains the server's URL.
    """
    try:
        with FileLock(workspace.prefect_directory / "up.lock").acquire(timeout=0.1):
            return None
    except Timeout:
        return (workspace.prefect_directory / "address.txt").read_text()


@contextmanager
def run_temporary_server(workspace: Workspace) -> Iterator[str]:
    """Run a minimal Prefect server on a free port, and yield its API URL immediately.

    Requests wait in the socket's backlog until the server has started.
    """
    settings = {"PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "100"}
    with create_listening_socket(0) as listener:
        api_url = _get_api_url(listener)
        with _run_server_process(workspace, listener, settings):
            yield api_url


def create_listening_socket(port: int) -> socket.socket:
    """Return a socket listening on loopback `port`. Port 0 selects a free port."""
    try:
        return socket.create_server((LOOPBACK_HOST, port))
    except OSError as error:
        raise SoftabsaError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. "
            "Choose another with --port."
        ) from error


def _get_api_url(listener: socket.socket) -> str:
    return f"http://{LOOPBACK_HOST}:{listener.getsockname()[1]}/api"


@contextmanager
def _run_server_process(
    workspace: Workspace, listener: socket.socket, settings: dict[str, str], *options: str
) -> Iterator[subprocess.Popen[bytes]]:
    """Run `flows.server.process` on `listener`, with `settings` added to its environment."""
    settings = settings | {
        WORKSPACE_VARIABLE: str(workspace.root),
        "PREFECT_HOME": str(workspace.prefect_directory),
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": (
            f"sqlite+aiosqlite:///{workspace.prefect_database}"
        ),
        "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",  # the process migrates under a lock
    }
    # -P keeps the working directory, which may hold an unrelated `tasks.py`, off the import path.
    program = [sys.executable, "-P", "-c", SERVER_PROGRAM]
    with listener, workspace.server_log.open("a") as log:
        server = subprocess.Popen(
            [*program, str(listener.fileno()), *options],
            env=os.environ | settings,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[listener.fileno()],
            # Shield the server from Ctrl-C, so that it can record the run's final state.
            start_new_session=True,
        )
    try:
        with server:
            yield server
    except Exception as error:
        if server.returncode:
            raise SoftabsaError(
                "The Prefect server stopped. Check that the disk has free space, and read "
                f"{workspace.server_log}. If its database is corrupt, delete "
                f"{workspace.prefect_directory}, which holds no reviews, models or tables."
            ) from error
        raise
