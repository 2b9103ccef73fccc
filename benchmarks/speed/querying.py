"""Cold-start latency of commands, and latency of queries on the published tables."""

from functools import partial
from pathlib import Path
from timeit import repeat

from benchmarks.data import read_reviews
from benchmarks.product import print_table, run_softabsa
from softabsa.app.publishing.queries import load_bundled_queries
from softabsa.app.storage.releases import fetch_rows, open_release

N_PREDICTED_REVIEWS = 40


def measure_querying(workspace: Path) -> None:
    """Print the median latency of each command and of the slowest bundled query."""

    def run_query(sql: str) -> None:
        with open_release(workspace / "published") as db:
            fetch_rows(db, sql)

    def measure_median_ms(step: partial) -> int:
        return round(1000 * sorted(repeat(step, number=1, repeat=5))[2])

    durations_ms = {
        f"`softabsa {command}`": measure_median_ms(
            partial(run_softabsa, workspace, *command.split())
        )
        for command in ("--help", "status", "sql praise")
    }
    reviews = read_reviews("more.csv.gz").sample(N_PREDICTED_REVIEWS, random_state=0)
    reviews[["review_id", "text"]].to_csv(file := workspace / "questions.csv", index=False)
    durations_ms[f"`softabsa predict` of {N_PREDICTED_REVIEWS} reviews"] = measure_median_ms(
        partial(run_softabsa, workspace, "predict", file, "--out", workspace / "answers.csv")
    )
    durations_ms["`softabsa search`"] = measure_median_ms(
        partial(run_softabsa, workspace, "search", "the code never comes")
    )
    durations_ms["The slowest ready-made question, including opening the release"] = max(
        measure_median_ms(partial(run_query, sql)) for sql in load_bundled_queries().values()
    )
    print_table(
        "Latency", [{"Step": step, "Median of five, ms": ms} for step, ms in durations_ms.items()]
    )
