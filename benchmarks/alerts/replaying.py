"""Replay of a workspace's scored reviews through the real detectors, without refitting."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime, time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from softabsa.app.alerting.detectors import run_detectors
from softabsa.app.alerting.incidents import store_incidents
from softabsa.app.config import Settings
from softabsa.app.storage.alerts import Alert
from softabsa.app.storage.model_registry import get_production_model_id, load_model
from softabsa.app.storage.runs import Run
from softabsa.app.storage.warehouse import (
    Connection,
    append_rows,
    build_staging_tables_sql,
    connect_warehouse,
)
from softabsa.app.workspace import Workspace
from softabsa.utils.arrays import EncodeFunction

PER_REVIEW_TABLES = ["reviews", "review_predictions", "mentions", "review_problems"]


@dataclass(frozen=True)
class ScoredReviews:
    """The staging tables and encode function of a workspace with a completed run."""

    tables: dict[str, pd.DataFrame]
    encode: EncodeFunction

    @classmethod
    def from_workspace(cls, directory: Path) -> ScoredReviews:
        """Load the tables and the production model of the workspace in `directory`."""
        workspace = Workspace(directory)
        names = [*PER_REVIEW_TABLES, "aspects", "problems"]
        with workspace.acquire_lock("a benchmark"), connect_warehouse(workspace) as db:
            tables = {
                name: db.execute(f"from staging.{name} order by all").df() for name in names
            } | {
                name: db.execute(f"from {name}").df()
                for name in ("apps", "coverage", "history.stability_audits")
            }
            return cls(
                tables,
                load_model(workspace, get_production_model_id(db, workspace)).model.encoder.encode,
            )


@dataclass(frozen=True)
class RunSimulation:
    """A temporary workspace in which runs are simulated with the reviews of `scored`."""

    scored: ScoredReviews
    workspace: Workspace
    db: Connection

    def add_reviews(self, arrivals: pd.DataFrame) -> None:
        """Stage a copy of each review in `arrivals`, with `new_id` as its id and a new date.

        `arrivals` has the columns `review_id` (in `scored`), `new_id` and `reviewed_at`.
        """
        for name in PER_REVIEW_TABLES:
            table = self.scored.tables[name]
            rows = table[table["review_id"].isin(arrivals["review_id"])]
            rows = arrivals.merge(rows, on="review_id", suffixes=("", "_original"))
            rows = rows.assign(review_id=rows["new_id"])[table.columns]
            append_rows(self.db, f"staging.{name}", rows)

    def add_coverage(self, app_ids: Sequence[str], days: Sequence[date]) -> None:
        """Mark the range of `days` as covered for each of `app_ids`."""
        spans = pd.DataFrame({"app_id": app_ids, "first_day": days[0], "last_day": days[-1]})
        append_rows(
            self.db, "coverage", spans.assign(store="play", source="play", has_replies=True)
        )

    def start_run(self, day: date) -> Run:
        """Record and return a run on `day` whose own model is the production model."""
        run = Run(
            f"{day:%Y%m%d}", datetime.combine(day, time.max), day, self.workspace, Settings(), None
        )
        self.db.execute(
            "insert into runs (run_id, started_at, as_of, status, settings, settings_fingerprint,"
            " position, model_id) values ($1, $2, $3, 'completed', '', '', $4, $1)",
            [run.run_id, run.started_at, day, day.toordinal()],
        )
        return run

    def raise_alerts(self, run: Run) -> list[Alert]:
        """Run all detectors for `run`, and return the newly raised alerts."""
        incidents = store_incidents(self.db, run.as_of)
        return run_detectors(self.db, run, incidents, self.scored.encode, run.run_id).raised_alerts


@contextmanager
def open_run_simulation(scored: ScoredReviews) -> Iterator[RunSimulation]:
    """Yield a simulation that has the apps, aspects and problems of `scored`, but no reviews."""
    with (
        TemporaryDirectory() as directory,
        connect_warehouse(workspace := Workspace(Path(directory))) as db,
    ):
        db.execute(f"set threads = 1; {build_staging_tables_sql()}")
        append_rows(db, "apps", scored.tables["apps"])
        append_rows(db, "staging.aspects", scored.tables["aspects"])
        append_rows(db, "staging.problems", scored.tables["problems"])
        yield RunSimulation(scored, workspace, db)
