"""Storage of user decisions, such as a label, a confirmed complaint or a tracked problem.

Each decision is saved to a separate file. Saving needs no lock, so it never blocks on a run. The
next run copies the files into the warehouse, and deletes them once a release includes them.
A decision is pending while its file exists.
"""

import json
import logging
import secrets
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from softabsa.app.storage.warehouse import Connection
from softabsa.app.workspace import Workspace, get_utc_now
from softabsa.exceptions import SoftabsaError
from softabsa.utils.io import atomic_write

CRITICAL_DECISION_KIND = "critical"  # the stored `kind` of a decision on a critical complaint

UserDecision = Literal["confirmed", "rejected"]  # the `status` of such a decision


@dataclass(frozen=True)
class Decision:
    """One user decision. The keys of `content` depend on `kind`."""

    id: str
    """Starts with a timestamp, so ids sort in the order in which the decisions were saved."""
    kind: str
    decided_at: datetime
    content: dict[str, Any]
    """Any review that the decision refers to is under the key `review_id` or `review_ids`."""


def get_decisions_directory(workspace: Workspace) -> Path:
    """Return the directory of the pending decision files."""
    return workspace.root / "decisions"


def save_decision(workspace: Workspace, kind: str, **content: Any) -> Decision:
    """Durably write a pending decision to a new file, and return the decision."""
    directory = get_decisions_directory(workspace)
    # Ids must increase even if the clock is set back, because later decisions take precedence.
    # The first 20 characters of an id are its timestamp in nanoseconds.
    latest_ns = max((int(file.stem[:20]) for file in _list_decision_files(workspace)), default=0)
    decision_id = f"{max(time.time_ns(), latest_ns + 1):020}-{secrets.token_hex(4)}"
    decision = Decision(decision_id, kind, get_utc_now(), content)
    try:
        workspace.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory.mkdir(mode=0o700, exist_ok=True)
        _write_decision_file(directory, decision)
    except OSError as error:
        raise SoftabsaError(
            f"Could not save the decision in {directory}: {error.strerror}."
        ) from error
    return decision


def save_complaint_decision(
    workspace: Workspace, review_id: str, aspect_id: str, status: UserDecision
) -> Decision:
    """Confirm or reject a critical complaint.

    The decision overrides the predictions of all later models, until the user changes it.
    """
    if status not in ("confirmed", "rejected"):
        raise SoftabsaError(f"status must be 'confirmed' or 'rejected'; got {status!r}.")
    return save_decision(
        workspace, CRITICAL_DECISION_KIND, review_id=review_id, aspect_id=aspect_id, status=status
    )


def get_latest_user_decisions(decisions: Iterable[Decision]) -> dict[tuple[str, str], UserDecision]:
    """Return the last status by (review id, aspect id), from `decisions` on critical complaints."""
    contents = (decision.content for decision in decisions)
    return {(content["review_id"], content["aspect_id"]): content["status"] for content in contents}


def load_pending_decisions(workspace: Workspace, kind: str | None = None) -> list[Decision]:
    """Return the decisions of `kind` (None: all) that no release includes yet, oldest first."""
    decisions = filter(None, map(_read_decision_file, _list_decision_files(workspace)))
    return [decision for decision in decisions if kind in (None, decision.kind)]


def store_decisions(db: Connection, workspace: Workspace) -> list[Decision]:
    """Copy the pending decisions into the warehouse, and return them. Idempotent."""
    pending_decisions = load_pending_decisions(workspace)
    for decision in pending_decisions:
        db.execute(
            "insert or ignore into decisions (decision_id, kind, decided_at, content, position)"
            " select ?, ?, ?, ?, coalesce(max(position), 0) + 1 from decisions",
            [decision.id, decision.kind, decision.decided_at, json.dumps(decision.content)],
        )
    return pending_decisions


def read_decisions(db: Connection, kind: str) -> list[Decision]:
    """Return the warehouse's decisions of `kind`, by `position`, their sequence number.

    A review whose id has changed since the decision, as when a scrape supplied its store id, is
    referred to by its current id.
    """
    rows = db.execute(
        "select decision_id, decided_at, content from decisions where kind = ? order by position",
        [kind],
    ).fetchall()
    current_ids = dict(db.execute("from review_aliases").fetchall()) if rows else {}
    return [
        Decision(decision_id, kind, decided_at, _map_review_ids(json.loads(content), current_ids))
        for decision_id, decided_at, content in rows
    ]


def delete_decision_files(workspace: Workspace, decisions: Iterable[Decision]) -> None:
    """Delete the files of `decisions`. Their rows in the warehouse, if any, are retained."""
    for decision in decisions:
        (get_decisions_directory(workspace) / f"{decision.id}.json").unlink(missing_ok=True)


def erase_decisions(db: Connection, workspace: Workspace, review_ids: Collection[str]) -> None:
    """Delete the decisions about `review_ids`, and remove the ids from multi-review decisions."""
    rewrite_decisions(db, workspace, lambda content: _remove_review_ids(content, review_ids))


def rewrite_decisions(
    db: Connection,
    workspace: Workspace,
    transform: Callable[[dict[str, Any]], dict[str, Any] | None],
) -> None:
    """Apply `transform` to the content of every pending and every stored decision.

    A decision for which `transform` returns None is deleted.
    """
    for decision in store_decisions(db, workspace):
        if (new_content := transform(decision.content)) is None:
            delete_decision_files(workspace, [decision])
        elif new_content != decision.content:
            new_decision = Decision(decision.id, decision.kind, decision.decided_at, new_content)
            _write_decision_file(get_decisions_directory(workspace), new_decision)
    for decision_id, content in db.execute("select decision_id, content from decisions").fetchall():
        if (new_content := transform(json.loads(content))) is None:
            db.execute("delete from decisions where decision_id = ?", [decision_id])
        elif new_content != json.loads(content):
            db.execute(
                "update decisions set content = ? where decision_id = ?",
                [json.dumps(new_content), decision_id],
            )


def list_unreadable_decision_files(workspace: Workspace) -> list[Path]:
    """Return the corrupt decision files, and the temporary files of interrupted saves."""
    directory = get_decisions_directory(workspace)
    return [*directory.glob("*.damaged"), *directory.glob(".*.unfinished")]


def _map_review_ids(content: dict[str, Any], current_ids: dict[str, str]) -> dict[str, Any]:
    if "review_id" in content:
        content["review_id"] = current_ids.get(content["review_id"], content["review_id"])
    if "review_ids" in content:
        content["review_ids"] = [current_ids.get(id_, id_) for id_ in content["review_ids"]]
    return content


def _remove_review_ids(
    content: dict[str, Any], review_ids: Collection[str]
) -> dict[str, Any] | None:
    if content.get("review_id") in review_ids:
        return None
    if "review_ids" not in content:
        return content
    return content | {"review_ids": [id_ for id_ in content["review_ids"] if id_ not in review_ids]}


def _list_decision_files(workspace: Workspace) -> list[Path]:
    return sorted(get_decisions_directory(workspace).glob("[0-9]" * 20 + "-*.json"))


def _write_decision_file(directory: Path, decision: Decision) -> None:
    metadata = {"kind": decision.kind, "at": decision.decided_at.isoformat()}
    with atomic_write(directory / f"{decision.id}.json") as temporary_path:
        temporary_path.write_text(json.dumps(metadata | {"content": decision.content}), "utf-8")


def _read_decision_file(file: Path) -> Decision | None:
    """Return the decision in `file`, or None if the file is missing or corrupt."""
    try:
        record = json.loads(file.read_text(encoding="utf-8"))
        decided_at = datetime.fromisoformat(record["at"])
        return Decision(file.stem, record["kind"], decided_at, record["content"])
    except FileNotFoundError:  # a concurrent run has published the decision and deleted its file
        return None
    except ValueError, KeyError, TypeError:
        # Renamed rather than deleted: later reads skip the file, and it can still be inspected.
        file.replace(file.with_suffix(".damaged"))
        logging.getLogger(__name__).warning("%s is corrupt; its suffix is now .damaged.", file)
        return None
