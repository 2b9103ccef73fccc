"""Prefect services that the stages share: the run log, artifacts, progress and Dask.

Importing this module forwards the standard logger "softabsa.run" to the current run's log.
Outside a run, no artifact is sent.
"""

import json
import logging
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from uuid import UUID

import httpx
from joblib import parallel_config
from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)
from prefect.context import FlowRunContext, TaskRunContext
from prefect.logging import get_run_logger

from softabsa.app.escaping import escape_for_markdown
from softabsa.app.progress_bar import show_progress_bar
from softabsa.exceptions import SoftabsaError
from softabsa.utils.arrays import ProgressCallback
from softabsa.utils.extras import require_extra

ARTIFACT_UPDATE_INTERVAL_SECONDS = 2
DASK_CONNECT_TIMEOUT_SECONDS = 20


def get_logger() -> logging.Logger | logging.LoggerAdapter[logging.Logger]:
    """Return the logger of the current flow or task run, or a standard logger outside a run."""
    if FlowRunContext.get() or TaskRunContext.get():
        return get_run_logger()
    return logging.getLogger("prefect.softabsa")


class _RunLogHandler(logging.Handler):
    """Forwards records to the log of the current flow or task run."""

    def emit(self, record: logging.LogRecord) -> None:
        get_logger().log(record.levelno, "%s", record.getMessage(), exc_info=record.exc_info)


_application_logger = logging.getLogger("softabsa.run")
_application_logger.addHandler(_RunLogHandler())
_application_logger.setLevel(logging.DEBUG)  # the run logger applies its own level
_application_logger.propagate = False


def publish_table_artifact(key: str, rows: Iterable[Mapping[Any, Any]], description: str) -> None:
    """Create a table artifact from `rows`. NaN and infinite values become null.

    `key` may hold only lower-case letters, digits and dashes. Cells are plain text, and
    `description` is Markdown.
    """
    table = json.loads(
        json.dumps(list(rows), default=_convert_to_json_value), parse_constant=lambda _: None
    )
    send_artifact_request(lambda: create_table_artifact(table, key, description))


def publish_markdown_artifact(key: str, markdown: str, description: str) -> None:
    """Create a Markdown artifact. `key` may hold only lower-case letters, digits and dashes."""
    send_artifact_request(lambda: create_markdown_artifact(markdown, key, description))


def send_artifact_request[Response](request: Callable[[], Response]) -> Response | None:
    """Call `request` and return its result, or None outside a run or after an HTTP error.

    The error is only logged, so that a lost artifact does not fail the run.
    """
    if not (FlowRunContext.get() or TaskRunContext.get()):
        return None
    try:
        return request()
    except httpx.HTTPError as error:
        get_run_logger().warning("Sending an artifact to the Prefect server failed: %s", error)
        return None


def _convert_to_json_value(value: Any) -> Any:
    """Convert a NumPy value to its Python equivalent, and any other value to a string."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


@contextmanager
def track_progress(description: str) -> Iterator[ProgressCallback]:
    """Yield a callback that reports the completed fraction to a progress bar and an artifact.

    Artifact updates are throttled, so the callback may be called at any rate.
    """
    key = "-".join(re.findall("[a-z0-9]+", description.lower()))  # also the title in the UI
    artifact_id = send_artifact_request(
        lambda: create_progress_artifact(0, key, escape_for_markdown(description))
    )
    sent_at = time.monotonic()

    def update_artifact(percent: float) -> None:
        nonlocal sent_at
        if isinstance(artifact_id, UUID):
            send_artifact_request(lambda: update_progress_artifact(artifact_id, percent))
        sent_at = time.monotonic()

    with show_progress_bar(description) as update_bar:

        def report_progress(fraction: float) -> None:
            update_bar(fraction)
            if time.monotonic() - sent_at >= ARTIFACT_UPDATE_INTERVAL_SECONDS:
                update_artifact(100 * min(float(fraction), 1))

        yield report_progress
    update_artifact(100)


@contextmanager
def use_dask_workers(dask_scheduler: str | None) -> Iterator[None]:
    """Run joblib jobs (bootstrap replicates and encoding) on the cluster at `dask_scheduler`.

    If `dask_scheduler` is None, joblib keeps its local backend.
    """
    if dask_scheduler is None:
        yield
        return
    require_extra("dask", "The setting dask_scheduler")
    from distributed import Client  # installed by the optional `dask` extra

    try:
        client = Client(dask_scheduler, timeout=DASK_CONNECT_TIMEOUT_SECONDS)
    except (OSError, ValueError) as error:
        raise SoftabsaError(f"Cannot reach the Dask scheduler {dask_scheduler}: {error}") from error
    with client, parallel_config(backend="dask"):
        yield
