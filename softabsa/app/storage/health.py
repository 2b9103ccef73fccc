"""Failures and alerts since the published release was built, and their effect on its trust level.

A failure is recorded in a file of its own, because the warehouse may be what failed. Even a full
disk usually accepts an empty file. This module imports nothing slow, for `softabsa status`.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal, get_args

import duckdb

from softabsa.app.storage.releases import Row, fetch_rows, is_rebuild_pending
from softabsa.app.workspace import Workspace, get_utc_now

TrustLevel = Literal["poor", "caution", "good"]
TRUST_LEVELS_ASCENDING: tuple[TrustLevel, ...] = ("poor", "caution", "good")

Operation = Literal["run", "scrape", "freshness check", "deep scan", "digest", "schedule"]
FAILURE_RECORD_LIFETIME = timedelta(days=8)  # every operation is scheduled at least weekly
UNKNOWN_FAILURE_OUTCOME = "failed. Its cause is unknown; check that the disk has free space."

OPEN_ALERTS_SQL = "select * from alerts where resolved_at is null order by raised_at"
# Matches the errors of a warehouse that may be intact: it is open elsewhere, or another user's.
WAREHOUSE_UNAVAILABLE_PATTERN = re.compile("Could not set lock|Permission denied|Connection Error")

# Keyed by alert kind and detector. A complaint spike is absent: it reports on customers, not on the
# quality of the data or the model. The "mcc" detectors: "floor" is an MCC under a fixed minimum,
# "new_reviews" a decrease in MCC on new reviews, and "gate" a failed promotion check.
TRUST_WARNINGS_BY_ALERT: dict[tuple[str, str | None], tuple[TrustLevel, str]] = {
    ("mcc", "floor"): ("poor", "The model often mistakes praise for complaint, or the reverse."),
    ("mcc", "new_reviews"): ("caution", "The model is less accurate on new reviews than before."),
    ("mcc", "gate"): ("caution", "A newer model did worse, so the one before it is still in use."),
    ("freshness", None): ("caution", "The reviews have not been updated for too long."),
    ("volume_surge", None): ("caution", "A surge of reviews, perhaps a campaign, skews the rates."),
    ("input_drift", None): ("caution", "Recent reviews are unlike those of the year before."),
    ("stability", None): ("caution", "The discovered aspects have become less stable."),
}


@dataclass(frozen=True)
class TrustFinding:
    """The result of one trust check."""

    subject: str
    """The name of the check, such as "freshness"."""
    trust: TrustLevel
    reason: str
    """One sentence, for a non-technical reader."""
    advice: str | None = None
    """What the user can do about `reason`."""


@dataclass(frozen=True)
class WarehouseStatus:
    """The warehouse's latest run and open alerts, which can be newer than the published release."""

    last_run: Row | None = None
    """None if the warehouse has no run, or could not be read."""
    open_alerts: list[Row] = field(default_factory=list)
    error: str | None = None
    """Why the warehouse could not be read, unless it is only in use or another user's."""


def record_failure(workspace: Workspace, operation: Operation, outcome: str) -> None:
    """Record `outcome`, which continues "The last run ...", as in "failed: CAUSE"."""
    file = _get_failure_file(workspace, operation)
    with suppress(OSError):  # a full disk leaves the file empty
        file.touch(mode=0o600)
        file.write_text(outcome, encoding="utf-8", errors="replace")


def clear_failures(workspace: Workspace, *operations: Operation) -> None:
    """Delete the failure records of `operations`, which have succeeded."""
    for operation in operations:
        _get_failure_file(workspace, operation).unlink(missing_ok=True)


def get_modification_time(file: Path) -> datetime | None:
    """Return when `file` was last modified, as naive UTC, or None if it does not exist."""
    with suppress(OSError):
        return datetime.fromtimestamp(file.stat().st_mtime, UTC).replace(tzinfo=None)
    return None


def assess_failures(workspace: Workspace) -> Iterator[TrustFinding]:
    """Yield a finding for each operation whose last attempt failed.

    A run's finding replaces that of a scrape, whose cause it usually repeats.
    """
    failed_operations = set()
    for operation in get_args(Operation):
        if operation == "scrape" and "run" in failed_operations:
            continue
        file, outcome = _get_failure_file(workspace, operation), ""
        failed_at = get_modification_time(file)
        if failed_at and abs(get_utc_now() - failed_at) < FAILURE_RECORD_LIFETIME:
            with suppress(OSError):
                outcome = file.read_text(encoding="utf-8", errors="replace")
            failed_operations.add(operation)
            yield _build_failure_finding(operation, failed_at, outcome or UNKNOWN_FAILURE_OUTCOME)


def read_warehouse_status(workspace: Workspace) -> WarehouseStatus:
    """Read the warehouse without retrying, so as neither to wait for a run nor to delay one."""
    if not workspace.warehouse_file.exists():
        return WarehouseStatus(
            error="it is missing" if workspace.published_directory.exists() else None
        )
    try:
        with duckdb.connect(workspace.warehouse_file, read_only=True) as db:
            runs = fetch_rows(db, "select * from runs order by rowid desc limit 1")
            return WarehouseStatus(runs[0] if runs else None, fetch_rows(db, OPEN_ALERTS_SQL))
    except duckdb.Error as error:
        cause = str(error).splitlines()[0].rstrip(".")
        return WarehouseStatus(error=None if WAREHOUSE_UNAVAILABLE_PATTERN.search(cause) else cause)


def assess_health(
    workspace: Workspace, status: WarehouseStatus, include_run_error: bool = False
) -> list[TrustFinding]:
    """Return the findings for recorded failures and for the warehouse's `status`.

    `runs.error` may quote a review, so `include_run_error` is only for output to the terminal.
    """
    findings = list(assess_failures(workspace))
    run, has_run_record = status.last_run, any(finding.subject == "run" for finding in findings)
    if run and run["status"] == "failed" and not has_run_record:
        error = run.get("error") or run["message"] or ""  # version 0.1 stored it in `message`
        outcome = f"failed: {error}" if include_run_error else "failed; see `softabsa status`."
        findings.append(_build_failure_finding("run", run["started_at"], outcome))
    if run and run["status"] == "running" and not workspace.is_locked():
        outcome = "was stopped before it finished, perhaps for lack of memory."
        findings.append(_build_failure_finding("run", run["started_at"], outcome))
    if is_rebuild_pending(workspace):
        reason = "An erasure is unfinished, so the release is withdrawn or still has the text."
        findings.append(TrustFinding("erasure", "poor", reason, "Run `softabsa run --no-scrape`."))
    if status.error:
        reason = f"The warehouse cannot be read ({status.error}), so no run can update the tables."
        advice = "Give your latest backup to `softabsa restore`."
        findings.append(TrustFinding("warehouse", "caution", reason, advice))
    return [*findings, *assess_alerts(status.open_alerts)]


def assess_alerts(open_alerts: Iterable[Row]) -> Iterator[TrustFinding]:
    """Yield a finding for each type of alert in `TRUST_WARNINGS_BY_ALERT` that is open."""
    open_types = {
        (alert["kind"], alert["detector"] if alert["kind"] == "mcc" else None)
        for alert in open_alerts
    }
    for (kind, detector), (level, reason) in TRUST_WARNINGS_BY_ALERT.items():
        if (kind, detector) in open_types:
            yield TrustFinding("alerts", level, reason, f"The open {kind} alert says what to do.")


def read_current_trust(
    release_db: duckdb.DuckDBPyConnection, later_findings: Iterable[TrustFinding]
) -> Row:
    """Return `trust` and `trust_reason` of a release, lowered by `later_findings`.

    The release's own level was assessed when it was built, and later events cannot raise it.
    """
    [run] = fetch_rows(release_db, "select trust, trust_reason from runs where is_current")
    checks = release_db.execute("select reason from trust_checks where is_current").fetchall()
    findings = [finding for finding in later_findings if (finding.reason,) not in checks]
    if not findings:
        return run
    levels: Sequence[TrustLevel] = [run["trust"], *(finding.trust for finding in findings)]
    sentences = [text for finding in findings for text in (finding.reason, finding.advice) if text]
    if run["trust"] != "good":
        sentences.append(run["trust_reason"])
    return {
        "trust": min(levels, key=TRUST_LEVELS_ASCENDING.index),
        "trust_reason": " ".join(sentences),
    }


def format_age(timestamp: datetime | None) -> str:
    """Format the time since `timestamp`, as in "5 h ago"."""
    if timestamp is None:
        return "never"
    hours = int((get_utc_now() - timestamp).total_seconds() // 3600)
    if hours < 1:
        return "within the hour" if hours >= -1 else f"in the future ({timestamp:%Y-%m-%d})"
    return f"{hours} h ago" if hours < 48 else f"{hours // 24} days ago"


def _build_failure_finding(operation: str, failed_at: datetime, outcome: str) -> TrustFinding:
    reason = f"The last {operation}, {format_age(failed_at)}, {outcome}"
    return TrustFinding(operation, "caution", reason)


def _get_failure_file(workspace: Workspace, operation: str) -> Path:
    return workspace.root / f"failed-{operation.replace(' ', '-')}.txt"
