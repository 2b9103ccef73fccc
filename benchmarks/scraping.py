"""Scrapes real reviews from a fake server with injected failures, and times outage reporting.

SOFTABSA_DATA=... python -m benchmarks.scraping
"""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.data import read_reviews
from softabsa.app.storage.warehouse import connect_warehouse
from softabsa.app.workspace import WORKSPACE_VARIABLE, Workspace
from tests.support.fake_play import FAKE_REVIEWER_NAME, InjectedFailure, run_fake_play_server

MID_CRAWL_FAILURES = (
    InjectedFailure.TOO_MANY_REQUESTS,
    InjectedFailure.UNAVAILABLE,
    InjectedFailure.HANG,
    InjectedFailure.TRUNCATED_BODY,
    InjectedFailure.DATA_ERROR,
)
# The injected failure and its Retry-After in seconds, by the label of the table row.
OUTAGES = {
    "hangs": (InjectedFailure.HANG, None),
    "sends its body slowly": (InjectedFailure.SLOW_BODY, None),
    "returns 503": (InjectedFailure.UNAVAILABLE, None),
    "returns 429, Retry-After 15": (InjectedFailure.TOO_MANY_REQUESTS, 15),
    "returns 429, Retry-After 3600": (InjectedFailure.TOO_MANY_REQUESTS, 3600),
}


def run_command(workspace: Workspace, command: str) -> subprocess.CompletedProcess[str]:
    """Run `softabsa command` on `workspace` in a subprocess, and capture its output."""
    return subprocess.run(
        [Path(sys.executable).with_name("softabsa"), command],
        env={**os.environ, WORKSPACE_VARIABLE: str(workspace.root)},
        capture_output=True,
        text=True,
    )


def measure_failure_recovery(workspace: Workspace, reviews: pd.DataFrame) -> None:
    """Scan `reviews` twice, and print the counts of lost reviews and of leaked reviewer names."""
    print("| Scan | Exit | Served | Stored | Lost | Files with a reviewer's name |")
    print("|---|---|---|---|---|---|")
    with run_fake_play_server(reviews, page_size=50) as play_server:
        apps = "".join(
            f'[[apps]]\nid = "{app}"\nname = "{app}"\n' for app in sorted(play_server.apps)
        )
        workspace.settings_file.write_text(f'[play]\nbase_url = "{play_server.base_url}"\n{apps}')
        for app_id in play_server.apps:
            for failure in MID_CRAWL_FAILURES:
                play_server.inject_failure(failure, after_requests=1, app_id=app_id)
        for name in ("first, five injected failures in each crawl", "second"):
            exit_code = run_command(workspace, "scan").returncode
            with connect_warehouse(workspace) as db:
                stored_ids = db.execute("select review_id from review_versions").df()["review_id"]
                # Export the warehouse, because a byte search could miss a compressed name.
                db.execute(f"export database '{workspace.root / 'dump'}'")
            files = [path for path in workspace.root.rglob("*") if path.is_file()]
            n_files_with_name = sum(
                FAKE_REVIEWER_NAME.encode() in path.read_bytes() for path in files
            )
            n_lost = (~reviews["review_id"].isin(stored_ids)).sum()
            print(
                f"| {name} | {exit_code} | {len(reviews)} | {len(stored_ids)} | {n_lost}"
                f" | {n_files_with_name} |"
            )


def time_outage(workspace: Workspace, name: str, base_url: str) -> None:
    """Print a table row with the time that a run takes to fail against `base_url`."""
    workspace.settings_file.write_text(f'[play]\nbase_url = "{base_url}"\n')
    started_at = time.perf_counter()
    result = run_command(workspace, "run")
    is_reported = "Every app failed" in result.stderr and "Traceback" not in result.stderr
    seconds = time.perf_counter() - started_at
    print(f"| {name} | {result.returncode} | {'yes' if is_reported else 'no'} | {seconds:.0f} |")


def measure_outages(workspace: Workspace, reviews: pd.DataFrame) -> None:
    """Print a table with one row per kind of outage."""
    print("| With the default apps, Play | Exit | Error shown | Seconds |\n|---|---|---|---|")
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        time_outage(
            workspace,
            "refuses connections",
            f"http://127.0.0.1:{non_listening_socket.getsockname()[1]}",
        )
    for name, (failure, retry_after) in OUTAGES.items():
        with run_fake_play_server(reviews) as play_server:
            play_server.inject_failure(failure, n_failures=None, retry_after=retry_after)
            time_outage(workspace, name, play_server.base_url)


if __name__ == "__main__":
    for measure in (measure_failure_recovery, measure_outages):
        with TemporaryDirectory() as directory:
            measure(Workspace(Path(directory)), read_reviews())
        print()
