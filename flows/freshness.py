"""The freshness flow, which raises an alert even if the nightly run hung or never started."""

from typing import Any

from prefect import State, flow

from softabsa.app.storage.health import clear_failures
from softabsa.app.workspace import Workspace, get_utc_now
from tasks.notify import check_freshness_task, report_failures


@flow(name="softabsa-freshness", flow_run_name=lambda: f"check-{get_utc_now():%Y-%m-%d-%H%M}")
def freshness() -> None:
    """Alert if an app's last scrape, or the last release, is older than `stale_after_hours`."""
    workspace = Workspace.from_environment()
    with report_failures(workspace, "freshness check"):
        check_freshness_task.with_options(
            retries=3, retry_delay_seconds=60, retry_condition_fn=is_warehouse_locked
        )(workspace)
    clear_failures(workspace, "freshness check")


def is_warehouse_locked(task: object, task_run: object, state: State[Any]) -> bool:
    """Return whether a task failed on the warehouse's lock, which a nightly run takes at times."""
    return "Could not set lock" in (state.message or "")
