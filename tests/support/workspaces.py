"""Reviews and settings with which a full run on the bundled encoder takes seconds."""

import gzip
from contextlib import contextmanager

import duckdb
import pandas as pd

from softabsa.app.demo import DEMO_APPS, build_fake_server_settings, load_demo_reviews
from softabsa.app.storage.releases import open_release
from softabsa.app.workspace import get_utc_now
from tests.support.fake_play import run_fake_play_server

FAST_SETTINGS_TOML = "[topics]\nreplicates = 8\n"  # few bootstrap resamples in the stability audit


def load_small_review_sample():
    """Return every second review of the demo sample, which retains its incident."""
    return load_demo_reviews(get_utc_now().date()).iloc[::2].reset_index(drop=True)


def write_workspace_settings(
    workspace, base_url="http://127.0.0.1:9", apps=DEMO_APPS, extra_settings=""
):
    """Write the workspace's settings file. `extra_settings` is appended to the [topics] table.

    The default `base_url` is a loopback port on which no server is expected to listen.
    """
    workspace.root.mkdir(parents=True, exist_ok=True)
    workspace.settings_file.write_text(
        f"{FAST_SETTINGS_TOML}{extra_settings}\n" + build_fake_server_settings(base_url, apps)
    )


@contextmanager
def serve_later_reviews(workspace):
    """Point `workspace` at a fake server with the small sample and the last six days' reviews."""
    reviews = load_demo_reviews(get_utc_now().date())
    is_recent = reviews["reviewed_at"] > reviews["reviewed_at"].max() - pd.Timedelta(days=6)
    with run_fake_play_server(
        reviews[is_recent | reviews["review_id"].isin(load_small_review_sample()["review_id"])]
    ) as play_server:
        write_workspace_settings(workspace, play_server.base_url)
        yield


def query_published_tables(workspace, sql):
    """Return the result of `sql` on the current release, as a DataFrame."""
    with open_release(workspace.published_directory, check_format=False) as db:
        return db.sql(sql).df()


def assert_same_tables(workspace, other_workspace):
    """Compare the main published tables, ignoring run ids, times and small float differences."""
    for sql in (
        "select review_id, stars, text, polarity from reviews",
        "select aspect_id, aspect_name, top_terms from aspects",
        "select review_id, aspect_id, polarity, evidence, p_positive from review_aspects",
        "select app_id, aspect_id, grain, period_start, n_mentions from aspect_sentiment"
        " where n_mentions > 0",  # the workspaces may cover different days
    ):
        actual = query_published_tables(workspace, f"{sql} order by all")
        expected = query_published_tables(other_workspace, f"{sql} order by all")
        pd.testing.assert_frame_equal(actual, expected, atol=0.01, check_dtype=False)


def find_files_containing(workspace, word):
    """Return the paths whose name, bytes or decoded tables contain the lower-case `word`."""
    matching_paths = []
    for path in workspace.root.rglob("*"):
        if path.is_file() and not path.name.startswith("tokenizer"):
            data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            if word.encode() in data.lower() or word in f"{path.name}{_read_rows(path)}".lower():
                matching_paths.append(str(path.relative_to(workspace.root)))
    return matching_paths


def _read_rows(path):
    if path.suffix == ".parquet":
        return duckdb.read_parquet(str(path)).fetchall()
    if path.suffix != ".duckdb":
        return []
    with duckdb.connect(path, read_only=True) as db:
        tables = db.execute(
            "select schema_name || '.' || table_name from duckdb_tables()"
        ).fetchall()
        return [db.execute(f"from {table}").fetchall() for (table,) in tables]
