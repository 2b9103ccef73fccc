"""Latency of the explorer's pages and searches.

Usage: python -m benchmarks.explorer.speed WORKSPACE [N_REVIEWS...]

For each N_REVIEWS, the release and search index of WORKSPACE are replicated to that size, with new
review ids and three times as many apps. The index treats each replicated review as a distinct text.
"""

import shutil
import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
from starlette.testclient import TestClient

from benchmarks.product import print_table, query_published_database, run_softabsa
from softabsa.app.analysis.search_index import StoredIndex, get_release_key
from softabsa.app.storage.releases import RELEASE_DATABASE_FILE
from softabsa.app.web.explorer import create_explorer_app
from softabsa.app.workspace import Workspace
from softabsa.search.index import TextIndex

N_APP_COPIES = 3
N_REQUESTS_PER_PAGE = 3
# The arrays of `StoredIndex.embeddings` that have a row per clause.
PER_CLAUSE_FIELDS = ("distances", "clause_problems", "clause_weights")
SEARCH_QUERIES = ["otp not arriving", "app keeps crashing", "cant logn"]


def build_scaled_workspace(original: Workspace, workspace: Workspace, size: int) -> None:
    """Fill `workspace` with the release and index of `original`, replicated to `size` reviews."""
    workspace.published_directory.mkdir(parents=True)
    shutil.copy(original.published_directory / RELEASE_DATABASE_FILE, workspace.published_directory)
    with duckdb.connect(workspace.published_directory / RELEASE_DATABASE_FILE) as db:
        db.execute(
            f"""
            create temp table copies as
            select reviews.rowid as original_row, review_id, copy,
                review_id || '-' || copy as new_id
            from reviews, range({size} // (select count(*) from reviews) + 1) as t (copy)
            order by copy, md5(review_id) limit {size}
            """
        )
        for table in ("reviews", "review_aspects", "review_problems", "critical_complaints"):
            db.execute(
                f"create or replace table {table} as select {table}.* replace (new_id as review_id,"
                f" app_id || copy % {N_APP_COPIES} as app_id) from {table}"
                " join copies using (review_id) order by app_id, reviewed_at"
            )
        for table in ("apps", "app_versions", "app_ratings", "coverage", "incidents"):
            db.execute(
                f"create or replace table {table} as select {table}.* replace"
                f" (app_id || copy as app_id) from {table}, range({N_APP_COPIES}) as t (copy)"
            )
        original_rows = db.sql(
            "select original_row from reviews join copies on reviews.review_id = new_id"
            " order by reviews.rowid"
        ).fetchnumpy()["original_row"]
        replicate_index(StoredIndex.load(original), original_rows, get_release_key(db)).save(
            workspace
        )


def replicate_index(index: StoredIndex, original_rows: np.ndarray, release_key: str) -> StoredIndex:
    """Return an index whose review i is a copy of review `original_rows[i]` of `index`."""
    # `rows` has, for each new review, the index of its text in `texts`.
    texts, rows = index.texts, index.review_text_indices[original_rows]

    def expand_row_indices(sizes: np.ndarray) -> np.ndarray:
        """Return the element indices of `rows` in a ragged array with these row `sizes`."""
        shift = sizes.cumsum()[rows] - sizes[rows].cumsum()
        return np.arange(sizes[rows].sum()) + shift.repeat(sizes[rows])

    clause_indices = expand_row_indices(texts.n_clauses)
    embeddings = replace(
        index.embeddings,
        **{name: getattr(index.embeddings, name)[clause_indices] for name in PER_CLAUSE_FIELDS},
    )
    text_index = TextIndex(
        texts.keys[rows],
        texts.n_clauses[rows],
        texts.vectors[clause_indices],
        texts.n_words[rows],
        texts.words[expand_row_indices(texts.n_words)],
        texts.vocabulary,
    )
    return StoredIndex(release_key, index.encoder, text_index, embeddings, np.arange(len(rows)))


def get_page_urls(workspace: Workspace) -> dict[str, list[str]]:
    """Return the URLs to time per page, with the slowest filter: the largest app, all dates."""
    [[app, aspect, problem]] = query_published_database(
        workspace.root,
        "select (select mode(app_id) from reviews), mode(aspect_id), mode(problem_id)"
        " from review_problems",
    ).values
    pages = {
        "Overview of an app": f"overview?app={app}",
        "Overview of all apps": "overview",
        "An aspect's reviews": f"reviews?app={app}&aspect={aspect}",
        "A problem's reviews": f"reviews?app={app}&problem={problem}",
        "All reviews": "reviews",
        "Incidents": "incidents",
        "Critical complaints": "critical",
    }
    return {name: [url] * N_REQUESTS_PER_PAGE for name, url in pages.items()} | {
        "A new search, with its page": [
            f"reviews?q={search_query}" for search_query in SEARCH_QUERIES
        ]
    }


def time_pages(workspace: Workspace) -> None:
    """Print the median latency of each page, and of `softabsa search` from a cold start."""
    client = TestClient(create_explorer_app(workspace))

    def time_request(url: str) -> tuple[float, float]:
        start_times = time.perf_counter(), time.process_time()
        client.get(url).raise_for_status()
        return time.perf_counter() - start_times[0], time.process_time() - start_times[1]

    def measure_page(name: str, urls: list[str]) -> dict[str, object]:
        seconds, cpu_seconds = zip(*map(time_request, urls), strict=True)
        return {
            "Page": name,
            "Median ms": round(1000 * median(seconds)),
            "CPU ms": round(1000 * median(cpu_seconds)),
        }

    time_request("reviews?q=loads+the+encoder")  # warm-up
    [[n_reviews]] = query_published_database(workspace.root, "select count(*) from reviews").values
    print_table(
        f"{n_reviews:,} reviews", (measure_page(*page) for page in get_page_urls(workspace).items())
    )
    usage = run_softabsa(workspace.root, "search", SEARCH_QUERIES[0])
    print(
        f"\n`softabsa search`, cold start: {usage.seconds:.1f} s, {usage.cpu_seconds:.1f} s of CPU"
    )


if __name__ == "__main__":
    fitted_workspace = Workspace(Path(sys.argv[1]).absolute())
    for n_reviews in map(int, sys.argv[2:]):
        with TemporaryDirectory() as directory:
            build_scaled_workspace(fitted_workspace, Workspace(Path(directory)), n_reviews)
            time_pages(Workspace(Path(directory)))
    if not sys.argv[2:]:
        time_pages(fitted_workspace)
