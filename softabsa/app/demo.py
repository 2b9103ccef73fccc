"""The demo workspace, and a fake Play server that serves the bundled model-written reviews."""

import json
import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any
from urllib.parse import parse_qsl

import pandas as pd

from softabsa.app.config import App
from softabsa.app.publishing.queries import print_query_result
from softabsa.app.storage.releases import RELEASE_DATABASE_FILE, REPORT_FILE
from softabsa.app.workspace import WORKSPACE_VARIABLE, Workspace, get_utc_now
from softabsa.data import DATA_DIRECTORY

# Fictional apps with reviews written by a language model. Each app has different problems. The
# sample contains one incident: in its last five days, Kente Bank's version 5.0.0 locks users out.
DEMO_APPS = (
    App(id="com.example.kentebank", name="Kente Bank", category="bank"),
    App(id="com.example.harmattanbank", name="Harmattan Bank", category="bank"),
    App(id="com.example.trotropay", name="Trotro Pay", category="wallet"),
    App(id="com.example.kelewelecash", name="Kelewele Cash", category="wallet"),
)

# One row for each of the three most reported problems of each app. `rate` is the fraction of the
# app's reviews that report the problem, and the grain 'all' covers the whole history.
TOP_PROBLEMS_SQL = """
    select
        app_name as app,
        problem_name as problem,
        n_reports as reports,
        format('{:.0f}% ({:.0f}-{:.0f})', 100 * rate, 100 * rate_low, 100 * rate_high)
            as "of all reviews"
    from problem_counts
    where grain = 'all'
    qualify row_number() over (partition by app_id order by n_reports desc, problem_id) <= 3
    order by app_name, n_reports desc, problem_id
"""


def load_demo_reviews(today: date) -> pd.DataFrame:
    """Return six months of reviews up to the day before `today`, with warehouse column names."""
    with (DATA_DIRECTORY / "demo_reviews.csv").open("rb") as file:
        sample = pd.read_csv(file, skiprows=1, dtype={"app_version": str})
    day = pd.Timestamp(today) - pd.to_timedelta(sample["days_before_today"], unit="D")
    reviewed_at = day + pd.to_timedelta(sample["time"] + ":00")
    return sample[["app_id", "stars", "text", "app_version", "thumbs_up"]].assign(
        review_id=[f"demo-{index:04}" for index in sample.index],
        reviewed_at=reviewed_at,
        replied_at=reviewed_at + pd.to_timedelta(sample["hours_to_reply"], unit="h"),
    )


@contextmanager
def serve_demo_reviews(reviews: pd.DataFrame) -> Iterator[str]:
    """Serve `reviews`, which has the warehouse's column names, and yield the server's base URL."""
    newest_first = reviews.sort_values(["reviewed_at", "review_id"], ascending=False)

    class ReviewsHandler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            app_id, page_size, token = parse_reviews_request(body)
            app_reviews = newest_first[newest_first["app_id"] == app_id].to_dict("records")
            start = int(token or 0)
            end = start + page_size
            rows = [encode_play_review(review) for review in app_reviews[start:end]]
            # The page token is the index of the next page's first review.
            pagination = [None, str(end)] if end < len(app_reviews) else None
            self.send_response(200)
            self.end_headers()
            self.wfile.write(f")]}}'\n\n{encode_frames([rows, pagination])}".encode())

        def log_message(self, format: str, *args: Any) -> None:
            """Disable the request log."""

    with ThreadingHTTPServer(("127.0.0.1", 0), ReviewsHandler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def parse_reviews_request(body: bytes) -> tuple[str, int, str | None]:
    """Return the app id, page size and page token of a request for reviews."""
    form = dict(parse_qsl(body.decode()))
    # "f.req" is a batch of one RPC, whose arguments are a nested JSON string.
    _, options, (app_id, _) = json.loads(json.loads(form["f.req"])[0][0][1])
    page_size, *pagination = options[2]
    return app_id, page_size, pagination[-1] if pagination else None


def encode_play_review(review: dict[str, Any]) -> list[Any]:
    """Return `review` as Play's list of 17 fields, without an author or a reply text."""
    values = {column: value for column, value in review.items() if not pd.isna(value)}
    row: list[Any] = [None] * 17
    row[0] = values.get("review_id")
    row[2] = int(values["stars"]) if "stars" in values else None
    row[4] = values.get("text")
    row[5] = _encode_time(values["reviewed_at"]) if "reviewed_at" in values else None
    row[6] = int(values.get("thumbs_up", 0))
    # The developer's reply is [author, text, time].
    row[7] = [None, None, _encode_time(values["replied_at"])] if "replied_at" in values else None
    row[10] = values.get("app_version")
    row[16] = 1  # `parse_play_page` does not read this field
    return row


def encode_frames(payload: list[Any] | None, error: list[Any] | None = None) -> str:
    """Return the JSON body of a Play response that has either a `payload` or an `error`.

    The body is a list of frames. "wrb.fr" tags the result, and "oCPfdb" is the id of the reviews
    RPC. `parse_play_page` ignores the other frames.
    """
    encoded_payload = None if payload is None else json.dumps(payload)
    result = ["wrb.fr", "oCPfdb", encoded_payload, None, None, error, "generic"]
    return json.dumps([result, ["di", 42], ["af.httprm", 41, "-1", 7]])


def _encode_time(timestamp: Any) -> list[int]:
    """Return Play's timestamp format: seconds since the epoch, and arbitrary nanoseconds."""
    return [int(pd.Timestamp(timestamp).timestamp()), 250_000_000]


@contextmanager
def open_demo_workspace(parent: Workspace) -> Iterator[Workspace]:
    """Reset and yield the workspace `demo` inside `parent`, with a fake Play server running.

    The reset is needed because the sample's dates are relative to today. Cached vectors are kept.
    """
    workspace = Workspace(parent.root / "demo")
    with serve_demo_reviews(load_demo_reviews(get_utc_now().date())) as base_url:
        with workspace.acquire_lock("the demo"):
            for file in (
                workspace.published_directory,
                *workspace.root.glob(f"{workspace.warehouse_file.name}*"),
            ):
                file.unlink(missing_ok=True)
            for directory in (
                workspace.releases_directory,
                workspace.mirror_directory,
                workspace.models_directory,
                workspace.reports_directory,
            ):
                shutil.rmtree(directory, ignore_errors=True)
            workspace.settings_file.write_text(build_fake_server_settings(base_url, DEMO_APPS))
        yield workspace


def build_fake_server_settings(base_url: str, apps: Sequence[App]) -> str:
    """Return the TOML settings that scrape `apps` from the fake Play server at `base_url`."""
    lines = ["[play]", f'base_url = "{base_url}"', "pause_seconds = 0"]
    for app in apps:
        fields = app.model_dump(exclude_defaults=True)
        lines += [
            "",
            "[[apps]]",
            *(f"{key} = {json.dumps(value)}" for key, value in fields.items()),
        ]
    return "\n".join(lines) + "\n"


def print_demo_results(workspace: Workspace) -> None:
    """Print each app's top problems, and the paths of the report and the tables."""
    print("\nEach app's top problems, with 95% intervals:\n")
    print_query_result(workspace, TOP_PROBLEMS_SQL, "table")
    print(f"\nReport   {workspace.published_directory / REPORT_FILE}")
    print(
        f"Tables   {workspace.published_directory / RELEASE_DATABASE_FILE}"
        " (and as Parquet beside it)"
    )
    print(f"Explore  {WORKSPACE_VARIABLE}={shlex.quote(str(workspace.root))} {sys.argv[0]} explore")
