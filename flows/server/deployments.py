"""The deployments of prefect.yaml, their work pool and worker, and the heartbeat automation.

A heartbeat here is the event that Prefect emits periodically while a flow run's process is alive.
"""

import asyncio
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import yaml
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.filters import DeploymentFilter, DeploymentFilterTags
from prefect.client.schemas.objects import StateType
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.events.actions import ChangeFlowRunState
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.exceptions import ObjectAlreadyExists
from prefect.settings import get_current_settings
from prefect.variables import Variable
from prefect.workers.process import ProcessWorker

from flows.server.session import PREFECT_TAG, describe_rejection_cause
from softabsa.app.storage.health import clear_failures
from softabsa.app.workspace import LOGIN_USER_NAME, Workspace
from softabsa.exceptions import SoftabsaError
from softabsa.utils.hashing import compute_fingerprint
from tasks.notify import report_failures

# In a checkout, this is a symbolic link to prefect.yaml in the repository root.
PREFECT_FILE = Path(__file__).with_name("prefect.yaml")
WORK_POOL = "softabsa"
# A Prefect variable that holds [fingerprint, *deployment names] as of the last deploy.
REGISTERED_DEPLOYMENTS_VARIABLE = "softabsa_registered"
HEARTBEAT_TIMEOUT = timedelta(minutes=9)  # three heartbeat intervals
MIN_FREE_DISK_MB = 20
DISK_CHECK_INTERVAL_SECONDS = 600


def serve_deployments(workspace: Workspace, server: subprocess.Popen[bytes] | None) -> None:
    """Register and print the deployments, and run the worker until it is stopped.

    `server` is None when PREFECT_API_URL names an external server.
    """
    click.echo(f"Starting for {workspace.root} ...")
    register_deployments()
    for line in describe_schedules():
        click.echo(f"  {line}")
    click.echo(f"The UI is at {get_current_settings().ui_url} (Ctrl-C stops the schedule).")
    if server:
        click.echo(f"The explorer is at {get_current_settings().ui_url}/explore/")
        click.echo(f"Log in as {LOGIN_USER_NAME}, with the password in {workspace.password_file}")
    threading.Thread(target=_monitor_disk_space, args=[workspace], daemon=True).start()
    asyncio.run(run_worker_until_stopped(server))


def _monitor_disk_space(workspace: Workspace) -> None:
    """Report a full disk. No flow can, because the server must write in order to start one."""
    while True:
        with suppress(SoftabsaError), report_failures(workspace, "schedule"):
            if shutil.disk_usage(workspace.root).free < MIN_FREE_DISK_MB * 10**6:
                raise SoftabsaError(
                    f"The disk of {workspace.root} has under {MIN_FREE_DISK_MB} MB of free space, "
                    "so scheduled runs cannot start or publish."
                )
            clear_failures(workspace, "schedule")
        time.sleep(DISK_CHECK_INTERVAL_SECONDS)


def register_deployments() -> None:
    """Create the work pool and the heartbeat automation, and deploy prefect.yaml if necessary.

    Deploying drops overdue scheduled runs, so it is skipped unless the package version or the
    file has changed, or a deployment is missing.
    """
    fingerprint = compute_fingerprint(version("softabsa"), PREFECT_FILE.read_text())
    with get_client(sync_client=True) as client:
        _create_work_pool(client)
        register_heartbeat_automation(client, HEARTBEAT_TIMEOUT)
        existing_deployments = _read_deployments(client)
        names = {deployment.name for deployment in existing_deployments} | {fingerprint}
        # One superset test checks that the fingerprint is unchanged and no deployment is missing.
        registered_names = Variable.get(REGISTERED_DEPLOYMENTS_VARIABLE)
        if isinstance(registered_names, list) and names.issuperset(registered_names):
            return
        _deploy_prefect_file(existing_deployments)
        names = {deployment.name for deployment in _read_deployments(client)}
        Variable.set(REGISTERED_DEPLOYMENTS_VARIABLE, [fingerprint, *sorted(names)], overwrite=True)


def describe_schedules() -> list[str]:
    """Return one line per deployment, with its schedule as stored on the server."""
    with get_client(sync_client=True) as client:
        return [
            f"{client.read_flow(deployment.flow_id).name}/{deployment.name}: "
            f"{_format_schedules(deployment)}"
            for deployment in _read_deployments(client)
        ]


def register_heartbeat_automation(client: SyncPrefectClient, timeout: timedelta) -> None:
    """Create or update the automation that marks a run Crashed if its heartbeat stops.

    A killed process cannot report its own state, so the server waits `timeout` for the next event.
    """
    automation = AutomationCore(
        name="softabsa: mark dead runs as crashed",
        trigger=EventTrigger(
            match={"prefect.resource.id": "prefect.flow-run.*"},
            match_related={"prefect.resource.id": f"prefect.tag.{PREFECT_TAG}"},
            for_each={"prefect.resource.id"},
            after={"prefect.flow-run.heartbeat"},
            expect={"prefect.flow-run.*"},
            posture=Posture.Proactive,
            within=timeout,
        ),
        actions=[
            ChangeFlowRunState(
                state=StateType.CRASHED,
                name="Crashed",
                message="The flow run stopped sending heartbeats.",
                force=False,
            )
        ],
    )
    if matches := client.read_automations_by_name(automation.name):
        client.update_automation(matches[0].id, automation)
    else:
        client.create_automation(automation)


def _create_work_pool(client: SyncPrefectClient) -> None:
    template = ProcessWorker.get_default_base_job_template()
    with suppress(ObjectAlreadyExists):
        client.create_work_pool(
            WorkPoolCreate(name=WORK_POOL, type="process", base_job_template=template)
        )
    # The nightly run and the deep scan both need the workspace lock, and may be due together.
    client.update_work_queue(
        client.read_work_queue_by_name("default", WORK_POOL).id, concurrency_limit=1
    )


def _read_deployments(client: SyncPrefectClient) -> list[DeploymentResponse]:
    tag_filter = DeploymentFilter(tags=DeploymentFilterTags(all_=[PREFECT_TAG]))
    return client.read_deployments(deployment_filter=tag_filter)


def _format_schedules(deployment: DeploymentResponse) -> str:
    schedules = [entry.schedule for entry in deployment.schedules if entry.active]
    if deployment.paused or not schedules:
        return "paused"
    return "; ".join(
        f"{schedule.cron} ({schedule.timezone})"
        if isinstance(schedule, CronSchedule)
        else str(schedule)
        for schedule in schedules
    )


def _deploy_prefect_file(existing_deployments: list[DeploymentResponse]) -> None:
    """Deploy prefect.yaml, and keep what a user can have edited in `existing_deployments`."""
    config = yaml.safe_load(PREFECT_FILE.read_text())
    existing_by_name = {deployment.name: deployment for deployment in existing_deployments}
    for entry in config["deployments"]:
        if existing := existing_by_name.get(entry["name"]):
            del entry["schedules"]  # without this key, Prefect leaves the schedules unchanged
            entry["paused"] = existing.paused
            entry["parameters"] = entry.get("parameters", {}) | existing.parameters
            entry["work_pool"] = entry["work_pool"] | {"job_variables": existing.job_variables}
    # Prefect puts the working directory first on the import path, so run it in a new one.
    with TemporaryDirectory() as directory:
        Path(directory, PREFECT_FILE.name).write_text(yaml.safe_dump(config))
        result = subprocess.run(
            [sys.executable, "-m", "prefect", "--no-prompt", "deploy", "--all"],
            cwd=directory,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    if result.returncode:
        # The output can echo secret job variables, and the error is sent to the destinations.
        click.echo(result.stdout.strip(), err=True)
        raise SoftabsaError(
            f"The Prefect server did not accept the deployments. {describe_rejection_cause()} "
            "The output of `softabsa up` has the details."
        )


async def run_worker_until_stopped(server: subprocess.Popen[bytes] | None) -> None:
    """Run the process worker until SIGINT or SIGTERM.

    Raise SoftabsaError if the server exits or becomes unreachable, so that systemd restarts both.
    """
    worker = ProcessWorker(work_pool_name=WORK_POOL)
    worker_task = asyncio.create_task(worker.start(printer=lambda *_: None))
    for stop_signal in signal.SIGINT, signal.SIGTERM:
        asyncio.get_running_loop().add_signal_handler(stop_signal, worker_task.cancel)
    while not worker_task.done():
        await asyncio.wait([worker_task], timeout=1)
        if server and server.poll() is not None:
            raise SoftabsaError(f"The Prefect server stopped with exit code {server.returncode}.")
    if not worker_task.cancelled():
        raise SoftabsaError(f"The Prefect worker stopped: {worker_task.exception()!r}.")
