"""Duration of `softabsa run` against a baseline, under CPU contention and at scale.

The baseline, or "notebook", is notebook.py: BERTopic and then a sentiment classifier.
"""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.data import read_reviews
from benchmarks.product import (
    ResourceUsage,
    import_reviews,
    measure_command,
    print_table,
    query_published_database,
    run_softabsa,
)
from benchmarks.speed.corpora import (
    read_all_reviews,
    sample_distinct_reviews,
    sample_repeated_reviews,
)
from benchmarks.speed.querying import measure_querying

N_ADDED_REVIEWS = 500
CORPUS_SIZES = (100_000, 1_000_000)
N_APP_BENCHMARK_REVIEWS, APP_COUNTS = 1200, (12, 200)


@dataclass(frozen=True)
class RunTiming:
    """The total resource usage and the task durations of one run."""

    usage: ResourceUsage
    task_seconds: dict[str, float]
    """The duration of each task, as recorded by Prefect."""


def measure_africa(work_directory: Path) -> None:
    """Time first, no-change and CPU-contended runs on the African reviews, then the queries."""
    reviews, timings = read_reviews(), {}
    notebook_usage = _measure_notebook(work_directory, reviews)
    for name in ("africa", "busy"):  # one workspace for each first run
        import_reviews(work_directory / name, reviews)
    timings["First run"] = _time_run(work_directory / "africa")
    timings["Nothing new"] = _time_run(work_directory / "africa")
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy_process:
        try:
            timings["First run beside a busy process"] = _time_run(work_directory / "busy")
        finally:
            busy_process.kill()
    _print_timings(f"{len(reviews):,} reviews", timings, notebook_usage)
    measure_querying(work_directory / "africa")


def measure_world(work_directory: Path) -> None:
    """Time first, incremental and no-change runs on all real reviews."""
    workspace, reviews = work_directory / "world", read_all_reviews()
    notebook_usage = _measure_notebook(work_directory, reviews)
    import_reviews(workspace, reviews)
    timings = {"First run": _time_run(workspace)} | _time_incremental_runs(workspace, reviews)
    _print_timings(
        f"{len(reviews):,} reviews", timings | {"Nothing new": _time_run(workspace)}, notebook_usage
    )


def measure_scale(work_directory: Path) -> None:
    """Time runs on distinct reviews. A million takes hours, because each must be encoded."""
    _measure_sizes(work_directory, "with distinct texts", "varied", sample_distinct_reviews)


def measure_repeats(work_directory: Path) -> None:
    """Time runs on repeated reviews, which measures everything but encoding at scale."""
    _measure_sizes(work_directory, "sampled with replacement", "repeated", sample_repeated_reviews)


def measure_apps(work_directory: Path) -> None:
    """Time a first run on the same reviews, divided among each of `APP_COUNTS` apps."""
    reviews, timings = read_reviews().sample(N_APP_BENCHMARK_REVIEWS, random_state=0), {}
    seconds = np.random.default_rng(0).integers(5 * 365 * 86_400, size=N_APP_BENCHMARK_REVIEWS)
    times = reviews["reviewed_at"].max() - pd.to_timedelta(seconds, "s")
    for count in APP_COUNTS:
        ids = [f"com.example.app{row % count}" for row in range(N_APP_BENCHMARK_REVIEWS)]
        workspace = work_directory / f"apps-{count}"
        import_reviews(workspace, reviews.assign(app_id=ids, reviewed_at=times, replied_at=None))
        timings[f"{count} apps"] = _time_run(workspace)
    _print_timings(f"A first run on {N_APP_BENCHMARK_REVIEWS:,} reviews over five years", timings)


def _measure_sizes(
    work_directory: Path, description: str, workspace_prefix: str, sample_reviews
) -> None:
    real_reviews = read_all_reviews()
    for size in CORPUS_SIZES:
        workspace = work_directory / f"{workspace_prefix}-{size}"
        import_reviews(workspace, sample_reviews(real_reviews, size))
        timings = {"First run": _time_run(workspace)}
        assert (
            query_published_database(workspace, "select count(*) from reviews").iloc[0, 0] == size
        )
        _print_timings(
            f"{size:,} reviews {description}",
            timings | _time_incremental_runs(workspace, real_reviews),
        )


def _time_incremental_runs(workspace: Path, reviews: pd.DataFrame) -> dict[str, RunTiming]:
    """Time two consecutive runs, each after importing `N_ADDED_REVIEWS` new texts."""
    added_reviews, timings = sample_distinct_reviews(reviews, 2 * N_ADDED_REVIEWS), {}
    for day, name in enumerate([f"{N_ADDED_REVIEWS} added", f"{N_ADDED_REVIEWS} more"]):
        newest = reviews["reviewed_at"].max() + pd.Timedelta(days=day + 1)
        import_reviews(workspace, added_reviews[day::2].assign(reviewed_at=newest, replied_at=None))
        timings[name] = _time_run(workspace)
    return timings


def _measure_notebook(work_directory: Path, reviews: pd.DataFrame) -> ResourceUsage:
    """Return the notebook's resource usage, cached in `work_directory`: it can take 30 minutes."""
    work_directory.mkdir(parents=True, exist_ok=True)
    cache_file = work_directory / f"notebook-{len(reviews)}.json"
    if not cache_file.exists():
        reviews[["text"]].to_parquet(texts_file := work_directory / "notebook.parquet")
        usage = measure_command(sys.executable, "-m", "benchmarks.speed.notebook", texts_file)
        cache_file.write_text(json.dumps(asdict(usage)))
    return ResourceUsage(**json.loads(cache_file.read_text()))


def _time_run(workspace: Path) -> RunTiming:
    usage = run_softabsa(workspace, "run", "--no-scrape")
    with closing(sqlite3.connect(workspace / "prefect" / "prefect.db")) as db:
        tasks = db.execute(
            "select substr(name, 1, length(name) - 4),"  # without the suffix that Prefect adds
            " 86400 * (julianday(end_time) - julianday(start_time)) from task_run"
            " where flow_run_id = (select id from flow_run order by start_time desc limit 1)"
            " order by start_time"
        ).fetchall()
    return RunTiming(usage, dict(tasks))


def _print_timings(
    title: str, timings: dict[str, RunTiming], notebook_usage: ResourceUsage | None = None
) -> None:
    columns = {}
    tasks = dict.fromkeys(task for timing in timings.values() for task in timing.task_seconds)
    for name, timing in timings.items():
        usage = timing.usage
        columns[name] = {task: timing.task_seconds.get(task) for task in tasks} | {
            "Outside tasks": usage.seconds - sum(timing.task_seconds.values()),
            "**All**": usage.seconds,
            "CPU seconds": usage.cpu_seconds,
            "Peak GB": usage.peak_gb,
        }
        if notebook_usage:
            columns[name]["**Times faster than the notebook**"] = (
                notebook_usage.seconds / usage.seconds
            )
    if notebook_usage:
        title += (
            f"; the notebook took {notebook_usage.seconds:,.0f} s "
            f"and {notebook_usage.peak_gb:.1f} GB"
        )
    table = pd.DataFrame(columns).map("{:.1f}".format, na_action="ignore").fillna("")
    print_table(title, table.reset_index(names="Seconds").to_dict("records"))
