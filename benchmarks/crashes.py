"""Kills a nightly run at random times, and fills its disk while it publishes.

    python -m benchmarks.crashes [--kills 20] [--seed 0]

Each workspace already has one release, and a fake Play server has new reviews for it. The control
is the same run without an injected failure.
"""

import argparse
import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import cached_property
from multiprocessing.process import BaseProcess
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pandas as pd

from flows.cli import cli
from flows.server.session import PREFECT_API_URL_VARIABLE, run_temporary_server
from softabsa.app.storage.releases import read_current_release
from softabsa.app.storage.warehouse import connect_warehouse
from softabsa.app.workspace import WORKSPACE_VARIABLE, Workspace
from tests.support import workspaces
from tests.support.fake_play import run_fake_play_server

Tables = dict[str, pd.DataFrame]


# These tables log every attempt, so they are expected to have more rows after an interrupted run.
LOG_TABLES = {"runs", "scrapes"}
# Matches the ids and timestamps that differ between otherwise identical runs.
VOLATILE_COLUMNS_PATTERN = r"(run|model|alert)_id$|^(raised|resolved|published|last_scraped)_at$"

# Runs softabsa on a tmpfs, which it fills as soon as a new release directory appears. Needs no root
# privileges in a private mount namespace. $1: the workspace, $2: a mount point, $3: the command.
DISK_FULL_SCRIPT = """
set -e
mount -t tmpfs -o size=$(($(du -sm "$1" | cut -f1) + 100))m tmpfs "$2"
cp -a "$1/." "$2"
SOFTABSA_HOME="$2" "$3" run & pid=$!
while [ "$(ls "$1/releases")" = "$(ls "$2/releases")" ] && kill -0 $pid; do sleep 0.02; done
cat /dev/zero > "$2/filler" 2> /dev/null || true
wait $pid || status=$?
rm -r "$2/filler" "$1"
cp -a "$2" "$1"
exit ${status:-0}
"""
UNSHARE_COMMAND = ["unshare", "--map-root-user", "--mount"]

# Each run is forked with its libraries preloaded, so that kills interrupt work and not imports.
LAZILY_IMPORTED_MODULES = ["evidently.metrics", "great_expectations"]
FORKSERVER_CONTEXT = multiprocessing.get_context("forkserver")
FORKSERVER_CONTEXT.set_forkserver_preload(["flows.nightly", *LAZILY_IMPORTED_MODULES])


@dataclass(frozen=True)
class RecoveryOutcome:
    """The state of a workspace after an injected failure, and the result of the next run."""

    failure: str  # a description of the injected failure
    published_release: str
    """The complete release that was published afterwards: "earlier", "new" or "neither"."""
    n_lost_reviews: int
    next_run_completed: bool
    differing_tables: list[str]  # after the next run, compared with the control

    @property
    def is_safe(self) -> bool:
        """Whether no data was lost and the next run produced the expected tables."""
        is_intact = self.published_release != "neither" and not self.n_lost_reviews
        return is_intact and self.next_run_completed and not self.differing_tables


class CrashExperiment:
    """Injects failures into runs on copies of a workspace, and compares each with a control."""

    def __init__(self, initial_workspace: Workspace, prefect_environment: dict[str, str]) -> None:
        self.initial_workspace, self.prefect_environment = initial_workspace, prefect_environment
        self.control_workspace = _copy_workspace(initial_workspace, "control")
        process = start_run_process(self.control_workspace, prefect_environment)
        started_at = time.monotonic()
        process.join()
        self.control_run_seconds = time.monotonic() - started_at
        assert process.exitcode == 0
        self.tables_by_release = {
            "earlier": read_published_tables(initial_workspace),
            "new": read_published_tables(self.control_workspace),
        }
        assert find_differing_tables(*self.tables_by_release.values()), (
            "the control run must change the published tables"
        )

    @cached_property
    def second_control_tables(self) -> Tables:
        """The tables of a second control run, expected if the interrupted run had published.

        They differ from the first's in `restatements`, which compares with the previous release.
        """
        start_run_process(self.control_workspace, self.prefect_environment).join()
        return read_published_tables(self.control_workspace)

    def kill_on_release(self) -> RecoveryOutcome:
        """Kill a run after it switches the `published` symlink, before it records the release."""
        workspace = _copy_workspace(self.initial_workspace, "interrupted")
        process = start_run_process(workspace, self.prefect_environment)
        while (
            process.is_alive()
            and workspace.published_directory.readlink()
            == self.initial_workspace.published_directory.readlink()
        ):
            time.sleep(0.001)
        process.kill()
        process.join()
        return self._evaluate_recovery(workspace, "SIGKILL after the symlink switch")

    def kill_run(self, fraction: float) -> RecoveryOutcome:
        """Kill a run after `fraction` of the control run's duration."""
        workspace = _copy_workspace(self.initial_workspace, "interrupted")
        process = start_run_process(workspace, self.prefect_environment)
        started_at = time.monotonic()
        process.join(fraction * self.control_run_seconds)
        process.kill()
        process.join()
        if process.exitcode == 0:  # finished before the kill: retry with this shorter duration
            self.control_run_seconds = time.monotonic() - started_at
            return self.kill_run(fraction)
        return self._evaluate_recovery(workspace, f"SIGKILL at {fraction:.0%}")

    def fill_disk(self) -> tuple[RecoveryOutcome, str]:
        """Fill the disk while `softabsa run` publishes. Return the outcome and the stderr text.

        Prefect's database is on the same disk.
        """
        workspace = _copy_workspace(self.initial_workspace, "interrupted")
        with TemporaryDirectory() as mount_point:
            command = Path(sys.executable).with_name("softabsa")
            process = subprocess.run(
                [
                    *UNSHARE_COMMAND,
                    "sh",
                    "-c",
                    DISK_FULL_SCRIPT,
                    "-",  # $0
                    workspace.root,
                    mount_point,
                    command,
                ],
                env=os.environ | {PREFECT_API_URL_VARIABLE: ""},
                capture_output=True,
                text=True,
            )
        assert process.returncode, "the disk filled too late to make the run fail"
        return self._evaluate_recovery(
            workspace, "disk full while publishing"
        ), process.stderr.strip()

    def _evaluate_recovery(self, workspace: Workspace, failure: str) -> RecoveryOutcome:
        published_tables = read_published_tables(workspace)
        matching_releases = [
            name
            for name, tables in self.tables_by_release.items()
            if not find_differing_tables(published_tables, tables)
        ]
        # Inspect a copy, so that the next run starts from the unmodified warehouse.
        lost_reviews = read_stored_reviews(self.initial_workspace) - read_stored_reviews(
            _copy_workspace(workspace, "inspected")
        )
        process = start_run_process(workspace, self.prefect_environment)
        process.join()
        expected_tables = (
            self.second_control_tables
            if matching_releases == ["new"]
            else self.tables_by_release["new"]
        )
        differing_tables = find_differing_tables(read_published_tables(workspace), expected_tables)
        return RecoveryOutcome(
            failure,
            [*matching_releases, "neither"][0],
            len(lost_reviews),
            not process.exitcode,
            differing_tables,
        )


def read_published_tables(workspace: Workspace) -> Tables:
    """Return every published table and Parquet file, without log tables and volatile columns."""
    directory = workspace.published_directory
    assert (directory / "report.html").read_text().rstrip().endswith("</html>")
    with duckdb.connect(directory / "aspects.duckdb", read_only=True) as db:
        db.execute("set enable_progress_bar = false")
        [(run_id,)] = db.execute("select run_id from runs where is_current").fetchall()
        assert run_id == read_current_release(workspace).run_id
        relations = {name: db.table(name) for (name,) in db.execute("show tables").fetchall()}
        for file in directory.glob("**/*.parquet"):
            relations[str(file.relative_to(directory))] = db.read_parquet(str(file))
        return {
            name: relation.select(
                f"columns(lambda c: not regexp_matches(c, '{VOLATILE_COLUMNS_PATTERN}'))"
            )
            .order("all")
            .df()
            for name, relation in relations.items()
            if name.removesuffix(".parquet") not in LOG_TABLES
        }


def find_differing_tables(left: Tables, right: Tables) -> list[str]:
    """Return the names of the tables that differ, or that only one side has."""

    def is_table_equal(name: str) -> bool:
        try:
            pd.testing.assert_frame_equal(left[name], right[name], atol=1e-6)
        except AssertionError, KeyError:
            return False
        return True

    return sorted(name for name in left.keys() | right.keys() if not is_table_equal(name))


def read_stored_reviews(workspace: Workspace) -> set[tuple[object, ...]]:
    """Return the id, time and text of every review version in the warehouse."""
    with connect_warehouse(workspace) as db:
        return set(
            db.execute("select review_id, reviewed_at, text from review_versions").fetchall()
        )


def _copy_workspace(workspace: Workspace, name: str) -> Workspace:
    root = workspace.root.with_name(name)
    shutil.rmtree(root, ignore_errors=True)
    return Workspace(shutil.copytree(workspace.root, root, symlinks=True))


@contextmanager
def prepare_workspace(directory: Path) -> Iterator[tuple[Workspace, dict[str, str]]]:
    """Yield a workspace after one run, and the environment variables for its Prefect server.

    The workspace points at a fake Play server that has additional reviews.
    """
    workspace, server_workspace = Workspace(directory / "earlier"), Workspace(directory / "server")
    server_workspace.prefect_directory.mkdir(parents=True)
    with (
        run_temporary_server(server_workspace) as api_url,
        run_fake_play_server(workspaces.load_small_review_sample()) as play_server,
    ):
        prefect_environment = {
            PREFECT_API_URL_VARIABLE: api_url,
            "PREFECT_API_AUTH_STRING": server_workspace.get_credentials(),
        }
        workspaces.write_workspace_settings(workspace, play_server.base_url)
        process = start_run_process(workspace, prefect_environment)
        process.join()
        assert process.exitcode == 0
        with workspaces.serve_later_reviews(workspace):
            yield workspace, prefect_environment


def start_run_process(workspace: Workspace, prefect_environment: dict[str, str]) -> BaseProcess:
    """Start `softabsa run` on `workspace` in a forked process."""
    process = FORKSERVER_CONTEXT.Process(target=_run_command, args=[workspace, prefect_environment])
    process.start()
    return process


def _run_command(workspace: Workspace, prefect_environment: dict[str, str]) -> None:
    os.environ |= prefect_environment | {WORKSPACE_VARIABLE: str(workspace.root)}
    with redirect_stdout(None):
        cli(["run"])


def _print_row(outcome: RecoveryOutcome) -> RecoveryOutcome:
    cells = [
        outcome.failure,
        outcome.published_release,
        outcome.n_lost_reviews,
        "completed" if outcome.next_run_completed else "failed",
        ", ".join(outcome.differing_tables) or "none",
    ]
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return outcome


def main() -> None:
    """Print the outcome of each injected failure. Exit with status 1 if any was unsafe."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    # Stratified sampling: one kill time in each equal interval, so that no stage is missed.
    rng = random.Random(options.seed)
    fractions = [(index + rng.random()) / options.kills for index in range(options.kills)]

    with (
        TemporaryDirectory() as directory,
        prepare_workspace(Path(directory)) as (workspace, prefect_environment),
    ):
        experiment = CrashExperiment(workspace, prefect_environment)
        print("| Failure | Published release | Reviews lost | Next run | Tables that differ |")
        print("|---|---|---|---|---|")
        outcomes = [_print_row(experiment.kill_run(fraction)) for fraction in fractions]
        outcomes.append(_print_row(experiment.kill_on_release()))
        full_disk_outcome, message = experiment.fill_disk()
        outcomes.append(_print_row(full_disk_outcome))
    n_safe = sum(outcome.is_safe for outcome in outcomes)
    n_compared = len(experiment.tables_by_release["new"])
    print(f"\n{n_safe} of {len(outcomes)} were safe, over {n_compared} tables and Parquet files.")
    print(f"On the full disk, the command printed: {message}")
    sys.exit(n_safe < len(outcomes))


if __name__ == "__main__":
    main()
