"""Progress notices that state why the encoder is being fine-tuned and how much time remains."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from softabsa.app.workspace import Workspace, get_utc_now

if TYPE_CHECKING:  # `softabsa status` imports this module and must start quickly
    from softabsa.utils.arrays import ProgressCallback

FINE_TUNING_NOTICE_INTERVAL_SECONDS = 60

logger = logging.getLogger("softabsa.run")  # forwarded to the Prefect run log


@contextmanager
def report_fine_tuning_progress(
    workspace: Workspace, reason: str, estimated_seconds: float, report_progress: ProgressCallback
) -> Iterator[ProgressCallback]:
    """Yield a callback that calls `report_progress` and periodically publishes a notice.

    `reason` completes "because ...", and `estimated_seconds` is the duration in the first notice.
    Each notice goes to the run log, to stderr and to the file that `read_fine_tuning_notice` reads.
    A file lock is held until the `with` block exits, so that a reader can detect a stale file.
    """
    started_at = published_at = time.monotonic()

    def publish_notice(fraction: float, remaining_seconds: float) -> None:
        remaining_time = format_approximate_duration(remaining_seconds)
        notice = (
            f"The encoder is being fine-tuned, because {reason}. At {get_utc_now():%H:%M} UTC, "
            f"{fraction:.0%} was done and {remaining_time} remained."
        )
        logger.info(notice)
        print(notice, file=sys.stderr, flush=True)  # the run log appears only in Prefect's UI
        _get_notice_path(workspace).write_text(notice, encoding="utf-8")

    def report_progress_and_notice(fraction: float) -> None:
        nonlocal published_at
        report_progress(fraction)
        if (
            fraction
            and (now := time.monotonic()) - published_at >= FINE_TUNING_NOTICE_INTERVAL_SECONDS
        ):
            published_at = now
            publish_notice(fraction, (now - started_at) * (1 - fraction) / fraction)

    with _create_notice_lock(workspace):
        publish_notice(0, estimated_seconds)
        try:
            yield report_progress_and_notice
        finally:
            _get_notice_path(workspace).unlink(missing_ok=True)


def read_fine_tuning_notice(workspace: Workspace) -> str | None:
    """Return the latest notice, or None if no fine-tuning is in progress."""
    try:
        notice = _get_notice_path(workspace).read_text(encoding="utf-8")
        with _create_notice_lock(workspace).acquire(timeout=0):
            return None  # the lock is free, so the run that wrote the notice was killed
    except FileNotFoundError:
        return None
    except Timeout:
        return notice


def format_approximate_duration(seconds: float) -> str:
    """Format `seconds` as an approximate number of minutes."""
    return "about a minute" if seconds < 90 else f"about {seconds / 60:.0f} minutes"


def _get_notice_path(workspace: Workspace) -> Path:
    return workspace.root / "adaptation.txt"  # "adaptation" is the stored name of fine-tuning


def _create_notice_lock(workspace: Workspace) -> FileLock:
    return FileLock(workspace.root / "adaptation.lock")
