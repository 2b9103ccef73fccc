"""The monitor stage: detect incidents and raise alerts."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from softabsa.app.alerting.detectors import DetectionResult, raise_alerts
from softabsa.app.alerting.incidents import Incident, find_incidents
from softabsa.app.escaping import escape_for_markdown
from softabsa.app.storage.alerts import Alert
from softabsa.app.storage.runs import Run
from softabsa.utils.arrays import EncodeFunction
from tasks.runtime import publish_markdown_artifact


@task(name="Find incidents", cache_policy=NO_CACHE)
def find_incidents_task(run: Run) -> list[Incident]:
    """Detect and return the complaint spikes and volume surges in the reviews of `run`."""
    return find_incidents(run)


@task(name="Raise alerts", cache_policy=NO_CACHE)
def raise_alerts_task(
    run: Run, incidents: list[Incident], encode: EncodeFunction | None, model_id: str | None
) -> DetectionResult:
    """Run the alert detectors and, except in an as-of run, create the alerts artifact.

    `encode` embeds reviews for drift detection. `model_id` is the model that scored the run.
    """
    result = raise_alerts(run, incidents, encode, model_id)
    if not run.is_as_of_run:
        create_alerts_artifact([*result.open_alerts, *result.resolved_alerts])
    return result


def create_alerts_artifact(alerts: list[Alert]) -> None:
    """Create the Markdown artifact "alerts", with one bullet for each of `alerts`."""
    lines = [
        f"- **{escape_for_markdown(alert.kind)}**{' (resolved)' * alert.is_over}:"
        f" {escape_for_markdown(alert.message)}"
        for alert in alerts
    ]
    publish_markdown_artifact("alerts", "\n".join(lines) or "There are no open alerts.", "Alerts")
