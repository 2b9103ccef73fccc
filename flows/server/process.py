"""The Prefect server subprocess, which `flows.server.session` starts. It exits with its parent."""

import asyncio
import fcntl
import gc
import os
import socket
import sqlite3
import sys
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from importlib.resources import files
from zlib import adler32

import prefect
import uvicorn
from fastapi import FastAPI
from prefect.server.api import server as prefect_api
from prefect.server.database import provide_database_interface
from prefect.server.events.services.event_persister import EventPersister
from prefect.server.exceptions import ObjectNotFoundError
from prefect.server.models.flow_runs import set_flow_run_state
from prefect.server.models.task_runs import set_task_run_state
from prefect.server.orchestration.instrumentation_policies import (
    drain_pending_flow_run_state_events,
)
from prefect.server.schemas.states import Crashed, StateType
from prefect.server.services.task_run_recorder import TaskRunRecorder
from prefect.server.utilities.messaging.memory import METRICS
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError
from starlette.applications import Starlette
from starlette.responses import RedirectResponse
from starlette.routing import BaseRoute, Mount, Route

from flows.server.access_control import AccessControlMiddleware
from softabsa.app.storage.prefect_records import prune_prefect_records
from softabsa.app.workspace import Workspace

PRUNE_INTERVAL_SECONDS = 24 * 3600
EVENT_BACKLOG_TIMEOUT_SECONDS = 10
ABANDONED_RUN_MESSAGE = "The run's process exited before it recorded a final state."


def main() -> None:
    """Serve on the socket whose file descriptor is the first command-line argument."""
    listener = socket.socket(fileno=int(sys.argv[1]))
    asyncio.run(run_prefect_server(listener, has_schedule="--schedule" in sys.argv))


async def run_prefect_server(listener: socket.socket, *, has_schedule: bool) -> None:
    """Serve on `listener` until the parent process closes stdin, and then exit the process.

    With `has_schedule`, run the full server with the scheduler, the UI and the explorer.
    Otherwise run only the API that records flow runs.
    """
    workspace = Workspace.from_environment()
    # Every server of a workspace holds this lock in shared mode, so acquiring it exclusively
    # proves that no run is in progress.
    with (workspace.prefect_directory / "servers.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            pass
        else:
            await migrate_prefect_database(workspace)
            await _mark_abandoned_runs_crashed()
        fcntl.flock(lock, fcntl.LOCK_SH)

        threading.Thread(target=_prune_records_periodically, args=[workspace], daemon=True).start()
        app = prefect_api.create_app() if has_schedule else create_recorder_app()
        if has_schedule:
            # Prepended, because the route of Prefect's UI matches every path.
            app.router.routes[:0] = _create_explorer_routes(workspace)
        protected_app = AccessControlMiddleware(app, workspace.get_credentials())
        server = uvicorn.Server(
            uvicorn.Config(protected_app, log_config=None, timeout_graceful_shutdown=2)
        )
        # `session.SERVER_PROGRAM` disabled garbage collection for the duration of the imports.
        gc.freeze()
        gc.enable()

        async def stop_on_parent_exit() -> None:
            # The operating system closes this pipe when the parent exits, even if it is killed.
            await asyncio.to_thread(os.read, sys.stdin.fileno(), 1)
            await wait_for_event_backlog()
            server.should_exit = True

        parent_watcher = asyncio.create_task(stop_on_parent_exit())
        await server.serve([listener])
        parent_watcher.cancel()
        os._exit(0)  # all records are written, and interpreter shutdown would take seconds


def _create_explorer_routes(workspace: Workspace) -> list[BaseRoute]:
    # Deferred: the import is slow, and a temporary server has no explorer.
    from softabsa.app.web.explorer import create_explorer_app

    return [
        Route("/explore", RedirectResponse("/explore/")),
        Mount("/explore", create_explorer_app(workspace)),
    ]


def _prune_records_periodically(workspace: Workspace) -> None:
    while True:
        prune_prefect_records(workspace)
        time.sleep(PRUNE_INTERVAL_SECONDS)


async def _mark_abandoned_runs_crashed() -> None:
    """Mark every unfinished task run and flow run as Crashed. No run may be in progress.

    This also frees their concurrency slots, whose leases were lost with the previous server.
    """
    db = provide_database_interface()
    active_states = [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]
    async with db.session_context(begin_transaction=True) as session:
        for table, set_state in (db.TaskRun, set_task_run_state), (db.FlowRun, set_flow_run_state):
            abandoned_ids = await session.scalars(
                select(table.id).where(table.state_type.in_(active_states))
            )
            for run_id in abandoned_ids.all():
                await set_state(session, run_id, Crashed(message=ABANDONED_RUN_MESSAGE), force=True)


def create_recorder_app() -> Starlette:
    """Return a minimal Prefect server for one command, which starts much faster than the full one.

    It serves the API, and stores task runs and events. It has no UI, scheduler or automations.
    """
    api = FastAPI(
        # `include_router` would analyse every route a second time.
        routes=[route for router in prefect_api.API_ROUTERS for route in router.routes],
        exception_handlers={
            Exception: prefect_api.custom_internal_exception_handler,
            IntegrityError: prefect_api.integrity_exception_handler,
            ObjectNotFoundError: prefect_api.prefect_object_not_found_exception_handler,
        },
    )
    return Starlette(routes=[Mount("/api", api)], lifespan=_run_event_services)


async def wait_for_event_backlog() -> None:
    """Wait until all queued events are consumed, for at most EVENT_BACKLOG_TIMEOUT_SECONDS.

    Task states arrive as events, and a server drops the queued events when it stops.
    """
    await drain_pending_flow_run_state_events()
    events = METRICS["events"]
    for _ in range(100 * EVENT_BACKLOG_TIMEOUT_SECONDS):  # 100 polls per second
        if events["consumed"] >= events["published"]:
            return
        await asyncio.sleep(0.01)


@asynccontextmanager
async def _run_event_services(_: Starlette) -> AsyncIterator[None]:
    services = TaskRunRecorder(), EventPersister()
    service_tasks = asyncio.gather(*(service.start() for service in services))
    await asyncio.gather(*(service.started_event.wait() for service in services))
    yield
    await asyncio.gather(*(service.stop() for service in services), service_tasks)


async def migrate_prefect_database(workspace: Workspace) -> None:
    """Migrate the Prefect database of `workspace` to the installed version of Prefect.

    A new database starts from prefect_schema.sql, which avoids replaying a hundred migrations. That
    file is the schema of the oldest supported Prefect. To regenerate it, run
    `prefect server database upgrade -y` in an empty PREFECT_HOME, and then
    `sqlite3 prefect.db .dump`. The database's `user_version` holds a checksum of the Prefect
    version that last migrated it.
    """
    version_checksum = adler32(prefect.__version__.encode()) % 2**31
    with closing(sqlite3.connect(workspace.prefect_database, isolation_level=None)) as db:
        if db.execute("pragma user_version").fetchall() == [(version_checksum,)]:
            return
        if not db.execute("select name from sqlite_master").fetchall():
            db.executescript(files("flows.server").joinpath("prefect_schema.sql").read_text())
        await provide_database_interface().create_db()
        db.execute(f"pragma user_version = {version_checksum}")
