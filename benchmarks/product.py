"""Helpers that run the `softabsa` command in a workspace, measure it and print results."""

import os
import subprocess
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pandas as pd

SOFTABSA_EXECUTABLE = Path(sys.executable).with_name("softabsa")


@dataclass(frozen=True)
class ResourceUsage:
    """Wall time, CPU time and peak resident memory of a process."""

    seconds: float
    cpu_seconds: float
    peak_gb: float


def measure_command(*command: object, **environment: str) -> ResourceUsage:
    """Run `command` with additional `environment` variables, and return its resource usage."""
    start_time = time.perf_counter()
    process = subprocess.Popen(
        list(map(str, command)), env=os.environ | environment, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Command failed with wait status {status}: {command}")
    elapsed_seconds = time.perf_counter() - start_time
    return ResourceUsage(
        elapsed_seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9
    )


def run_softabsa(workspace: Path, *arguments: object) -> ResourceUsage:
    """Run `softabsa` with `arguments` in `workspace`, and return its resource usage."""
    return measure_command(SOFTABSA_EXECUTABLE, *arguments, SOFTABSA_HOME=str(workspace))


def import_reviews(workspace: Path, reviews: pd.DataFrame) -> ResourceUsage:
    """Import `reviews` into `workspace` from a temporary CSV file; return the resource usage."""
    workspace.mkdir(parents=True, exist_ok=True)
    reviews.to_csv(file := workspace / "reviews.csv", index=False)
    usage = run_softabsa(workspace, "import", file)
    file.unlink()
    return usage


def query_published_database(workspace: Path, sql: str) -> pd.DataFrame:
    """Run `sql` on the published database of `workspace`."""
    with duckdb.connect(
        (workspace / "published" / "aspects.duckdb").resolve(), read_only=True
    ) as db:
        return db.sql(sql).df()


def print_table(title: str, rows: Iterable[dict[str, object]]) -> None:
    """Print `rows` as a Markdown table for the docs, flushing each row as it is produced."""
    for row_index, row in enumerate(rows):
        if row_index == 0:
            print(f"\n### {title}\n\n|", " | ".join(row), "|\n" + "|---" * len(row) + "|")
        cells = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row.values())
        print("|", " | ".join(cells), "|", flush=True)
