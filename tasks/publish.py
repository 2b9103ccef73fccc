"""The publish stage: publish the tables and the report, and show the run summary."""

from pathlib import Path

from prefect import task
from prefect.cache_policies import NO_CACHE

from softabsa.app.escaping import escape_for_markdown
from softabsa.app.publishing.build import publish_release
from softabsa.app.publishing.summary import RunSummary
from softabsa.app.storage.runs import Run, RunResults, RunStatus
from tasks.runtime import get_logger, publish_markdown_artifact


@task(name="Publish the tables and the report", cache_policy=NO_CACHE)
def publish_task(run: Run, results: RunResults, status: RunStatus) -> Path:
    """Build, check and publish the release of `run`, and return its directory."""
    return publish_release(run, results, status)


def publish_run_summary(run: Run, summary: RunSummary) -> None:
    """Log `summary`, and create its artifact."""
    get_logger().info("%s", "\n".join(summary.lines))
    # The links are relative, so that they work on any port and through a tunnel.
    links = [f"[Run report](/explore/reports/{run.run_id})", "[Explorer](/explore/)"]
    if (run.workspace.reports_directory / f"{run.run_id}.html").exists():
        links.insert(1, f"[Evidently report](/explore/reports/{run.run_id}/evidently)")
    bullets = "\n".join(f"- {escape_for_markdown(line)}" for line in summary.lines)
    publish_markdown_artifact(
        "night-summary", f"{' · '.join(links)}\n\n{bullets}", "Summary of the nightly run."
    )
