"""The context of a run, and its row in the `runs` table, which no other module writes."""

import logging
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import Literal

from softabsa.app.config import App, Settings, load_settings
from softabsa.app.storage.releases import Release, is_rebuild_pending, read_current_release
from softabsa.app.storage.warehouse import Connection, connect_warehouse, open_transaction
from softabsa.app.workspace import Workspace, get_utc_now
from softabsa.exceptions import SoftabsaError
from softabsa.utils.hashing import compute_fingerprint

LOCK_TIMEOUT_SECONDS = 30
CLOCK_TOLERANCE = timedelta(days=1)  # a review dated further ahead means the clock is behind

logger = logging.getLogger("softabsa.run")  # forwarded to the Prefect run log

RunStatus = Literal["completed", "partial"]  # partial: finished despite some failure


@dataclass(frozen=True)
class Run:
    """The identity and inputs of one pipeline run, and the notes that its steps add."""

    run_id: str
    started_at: datetime
    as_of: date
    """The last day whose reviews are included."""
    workspace: Workspace
    settings: Settings
    previous_release: Release | None
    is_as_of_run: bool = False
    """Whether `as_of` is historical, so the run changes no published release, model or alert."""
    notes: list[str] = field(default_factory=list)
    failed_steps: dict[str, str] = field(default_factory=dict)  # a sentence on each, by step

    @property
    def settings_fingerprint(self) -> str:
        """A hash of the settings that affect the model."""
        return compute_fingerprint(self.settings.serialise_model_settings())

    def add_note(self, message: str) -> None:
        """Log `message` about an unusual event, and include it in `runs` and in the summary."""
        logger.info(message)
        self.notes.append(message)

    def add_failed_step(self, step: str, cause: str) -> None:
        """Record that the optional `step` failed, so that the run ends as partial."""
        self.failed_steps[step] = f"{step} failed ({cause})."
        self.add_note(self.failed_steps[step])

    @contextmanager
    def suppress_step_failure(self, step: str) -> Iterator[None]:
        """Log and suppress an exception in the optional `step`. The run then ends as partial."""
        try:
            yield
        except Exception as error:
            logger.exception("%s failed.", step)
            # The cause is published, so it omits the exception's message, which is only logged.
            self.add_failed_step(step, type(error).__name__)


@dataclass(frozen=True)
class RunResults:
    """The model and the input data from which a run built its tables, as columns of `runs`."""

    model_id: str | None = None
    input_fingerprint: str = ""  # a hash of the run's input data
    n_reviews: int = 0
    n_fitted_reviews: int | None = None  # the size of the model's training sample


def generate_run_id(started_at: datetime) -> str:
    """Return `started_at` as a timestamp with a random suffix."""
    return f"{started_at:%Y%m%d-%H%M%S}-{secrets.token_hex(8)}"


@contextmanager
def start_run(
    workspace: Workspace,
    as_of: date | None = None,
    lock_timeout_seconds: float = LOCK_TIMEOUT_SECONDS,
) -> Iterator[Run]:
    """Lock the workspace, insert a row into `runs`, and yield the run.

    The caller reports success with `record_run_finish`. An exception marks the run as failed.
    """
    settings = load_settings(workspace)
    with workspace.acquire_lock("a nightly run", lock_timeout_seconds):
        workspace.models_directory.mkdir(mode=0o700, exist_ok=True)
        with connect_warehouse(workspace) as db, open_transaction(db):
            run = _create_run(db, workspace, settings, as_of)
            register_apps(db, settings.apps, names={})
            _clean_up_earlier_runs(db, run.previous_release)
            _remove_future_coverage(db, run.started_at)
            _record_run_start(db, run)
        try:
            yield run
        except Exception as error:
            # On a full disk the update fails too, and the next run marks this run as interrupted.
            with suppress(SoftabsaError), connect_warehouse(workspace) as db:
                _update_run(db, run, status="failed", finished_at=get_utc_now(), error=str(error))
            raise
        if run.notes:  # steps after `record_run_finish` may have added notes or failed
            with suppress(SoftabsaError), connect_warehouse(workspace) as db:
                _update_run(db, run, **({"status": "partial"} if run.failed_steps else {}))


def record_run_results(db: Connection, run: Run, results: RunResults) -> None:
    """Store `results` in the row of `run`."""
    _update_run(db, run, **vars(results))


def record_run_finish(db: Connection, run: Run, status: RunStatus, finished_at: datetime) -> None:
    """Mark `run` as finished and, unless it is an as-of run, as released (published)."""
    _update_run(db, run, status=status, finished_at=finished_at, is_released=not run.is_as_of_run)


def record_release(db: Connection, release: Release) -> None:
    """Mark the run of `release` as released.

    That run may have been killed after it switched the `published` symlink, before recording so.
    """
    db.execute("update runs set is_released = true where run_id = ?", [release.run_id])


def register_apps(db: Connection, apps: Sequence[App], names: Mapping[str, str]) -> None:
    """Insert the apps in `names` (app names by id), then update existing rows from `apps`.

    A name in `names` replaces only a placeholder, that is, a stored name equal to the app's id.
    """
    for app_id, name in names.items():
        db.execute(
            "insert into apps (app_id, app_name) values (?, ?) on conflict do update"
            " set app_name = excluded.app_name where apps.app_name = apps.app_id",
            [app_id, name],
        )
    for app in apps:
        db.execute(
            "update apps set app_name = ?, category = ?, is_multi_country = ? where app_id = ?",
            [app.name, app.category, app.multi_country, app.id],
        )


def _create_run(
    db: Connection, workspace: Workspace, settings: Settings, as_of: date | None
) -> Run:
    """Return a new run, with an as-of date that tolerates a wrong system clock.

    A clock that is behind must not exclude stored reviews, and one that was ahead in an earlier
    run must not turn this run into an as-of run, which would not be published.
    """
    now, previous_release = get_utc_now(), read_current_release(workspace)
    [(newest_review_at,)] = db.execute("select max(reviewed_at) from review_versions").fetchall()
    is_clock_behind = newest_review_at is not None and newest_review_at > now + CLOCK_TOLERANCE
    today = newest_review_at.date() if is_clock_behind else now.date()
    if as_of and as_of < today and is_rebuild_pending(workspace):
        raise SoftabsaError(
            f"A run as of {as_of} cannot start while an erasure is unfinished. "
            "First run `softabsa run --no-scrape`."
        )
    is_as_of_run = bool(as_of and previous_release and as_of < min(previous_release.as_of, today))
    last_day = min(as_of or today, today)
    run = Run(
        generate_run_id(now), now, last_day, workspace, settings, previous_release, is_as_of_run
    )
    if is_clock_behind:
        run.add_note(
            f"The system date is {now:%Y-%m-%d}, but the newest review is dated {today}. "
            "Check the clock."
        )
    return run


def _clean_up_earlier_runs(db: Connection, current_release: Release | None) -> None:
    if current_release:
        record_release(db, current_release)
    db.execute("update runs set status = 'interrupted' where status = 'running'")
    # The history rows of unreleased runs must not affect later runs.
    history_tables_query = "select table_name from duckdb_tables() where schema_name = 'history'"
    for (table,) in db.execute(history_tables_query).fetchall():
        db.execute(
            f"delete from history.{table}"
            " where run_id not in (select run_id from runs where is_released)"
        )


def _remove_future_coverage(db: Connection, now: datetime) -> None:
    """End each covered range that a wrong clock put after `now` on the app's newest review.

    Nothing changes if a review is dated after `now` too, because then the clock is behind.
    """
    db.execute(
        """
        update coverage set last_day = least(last_day, coalesce(
            (select max(reviewed_at)::date from review_versions where app_id = coverage.app_id),
            first_day - 1
        )) where last_day > $1 and not exists (from review_versions where reviewed_at > $1)
        """,
        [now + CLOCK_TOLERANCE],
    )
    db.execute("delete from coverage where last_day < first_day")


def _record_run_start(db: Connection, run: Run) -> None:
    """Insert the row of `run`. `position` is a sequence number, independent of the clock."""
    db.execute(
        "insert into runs (run_id, started_at, as_of, settings, settings_fingerprint, status,"
        " position) select ?, ?, ?, ?, ?, 'running', coalesce(max(position), 0) + 1 from runs",
        [
            *(run.run_id, run.started_at, run.as_of),
            *(run.settings.serialise_model_settings(), run.settings_fingerprint),
        ],
    )


def _update_run(db: Connection, run: Run, **columns: object) -> None:
    """Set `columns` in the row of `run`, and set `message` to its notes."""
    columns["message"] = " ".join(run.notes) or None
    assignments = ", ".join(f"{name} = ${name}" for name in columns)
    db.execute(
        f"update runs set {assignments} where run_id = $run_id", columns | {"run_id": run.run_id}
    )
