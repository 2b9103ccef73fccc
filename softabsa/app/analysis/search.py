"""Search of the published reviews, for the explorer and the `softabsa search` command."""

import math
from functools import lru_cache, partial

import numpy as np
from duckdb import DuckDBPyConnection

from softabsa.app.analysis.search_index import StoredIndex, UnusableIndexError, get_release_key
from softabsa.app.analysis.selection import (
    MAX_QUERY_LENGTH,
    Selection,
    choose_grain,
    fetch_page_rows,
    open_release_for_pages,
    read_published_apps,
    read_trend,
)
from softabsa.app.escaping import escape_for_terminal
from softabsa.app.output import print_rows, print_table
from softabsa.app.storage.releases import Row, stream_rows
from softabsa.app.storage.warehouse import read_sql, set_sql_variables
from softabsa.app.templating import format_count, format_date_range, format_percent
from softabsa.app.workspace import Workspace
from softabsa.encoding.inference import encode_texts
from softabsa.exceptions import SoftabsaError
from softabsa.search.ranking import MIN_SEARCH_SCORE, Ranking, Searcher
from softabsa.text.clauses import normalise_text
from softabsa.utils.arrays import Ints

INDEX_LOCK_TIMEOUT_SECONDS = 30  # a nightly run holds the lock while it indexes a new release
DEFAULT_SEARCH_LIMIT = 20  # rows of the output format "table"; other formats have no default limit
N_SEARCH_TREND_PERIODS = 8  # how many of the latest periods the bar chart shows
TREND_BAR_WIDTH = 20  # characters

# The selected reviews with their search scores, highest first. `found` is the temporary table of
# scores that `create_search_results_table` fills.
SEARCH_RESULTS_SQL = f"""
    select rows.*, round(score::double, 3) as score, score >= {MIN_SEARCH_SCORE} as is_match
    from ({read_sql("queries/pages/review_rows")}) as rows join found using (review_id)
    order by found.score desc, reviewed_at desc, review_id
"""
BRIEF_SEARCH_RESULTS_SQL = (
    f"select review_id, app_name, reviewed_at::date as day, stars, text from ({SEARCH_RESULTS_SQL})"
)


def create_search_results_table(
    workspace: Workspace, db: DuckDBPyConnection, query: str, min_score: float = MIN_SEARCH_SCORE
) -> str | None:
    """Store the reviews that score at least `min_score` for `query` in the temporary table `found`.

    Its columns are `review_id`, `score` and `clause`, the index of the review's clause nearest to
    `query`. `Selection` reads it. Return the spelling-corrected query, or None if it is unchanged.
    """
    if not db.execute("from reviews limit 1").fetchall():
        return None
    ranking = _rank_reviews(workspace, get_release_key(db), query)
    [row_indices] = np.nonzero(ranking.scores >= min_score)
    results = {
        "row_index": row_indices,
        "score": ranking.scores[row_indices],
        "clause": ranking.nearest_clause_indices[row_indices],
    }
    db.register("search_scores", results)
    db.execute(
        "create or replace temp table found as select review_id, score, clause"
        " from search_scores join reviews on reviews.rowid = search_scores.row_index"
    )
    return ranking.query if ranking.query != normalise_text(query) else None


def print_search_results(
    workspace: Workspace, query: str, app_id: str | None, limit: int | None, output_format: str
) -> None:
    """Print the reviews that match `query`, that is, score at least `MIN_SEARCH_SCORE`.

    With `limit`, print that many of the highest-scoring reviews, whether they match or not.
    """
    if not 0 < len(query.strip()) <= MAX_QUERY_LENGTH:
        raise SoftabsaError(
            f"The query must have 1 to {MAX_QUERY_LENGTH} characters; got {len(query.strip())}."
        )
    selection = Selection(q=query, app=app_id)
    with open_release_for_pages(workspace.published_directory) as db:
        apps = {app["app_id"]: app for app in read_published_apps(db, my_app=None)}
        if app_id and app_id not in apps:
            raise SoftabsaError(f"No app has the id {app_id!r}. Choose from: {', '.join(apps)}.")
        if output_format == "table":
            if corrected_query := create_search_results_table(workspace, db, query):
                print(f"Spelling corrected to: {escape_for_terminal(corrected_query)}")
            selection.create_views(db)
            _print_trend(db, [apps[app_id]] if app_id else list(apps.values()))
        create_search_results_table(workspace, db, query, -math.inf if limit else MIN_SEARCH_SCORE)
        selection.create_views(db)
        set_sql_variables(
            db, n_rows=limit or (DEFAULT_SEARCH_LIMIT if output_format == "table" else None)
        )
        print_rows(
            *stream_rows(
                db, BRIEF_SEARCH_RESULTS_SQL if output_format == "table" else SEARCH_RESULTS_SQL
            ),
            output_format,
        )


@lru_cache(maxsize=4)  # pagination and changes of period reuse the ranking
def _rank_reviews(workspace: Workspace, release_key: str, query: str) -> Ranking:
    """Return the ranking for `query`, with one element per row of the table `reviews`."""
    searcher, text_indices = _load_searcher(workspace, release_key)
    ranking = searcher.rank_texts(query)
    return Ranking(
        ranking.query, ranking.scores[text_indices], ranking.nearest_clause_indices[text_indices]
    )


@lru_cache(maxsize=1)
def _load_searcher(workspace: Workspace, release_key: str) -> tuple[Searcher, Ints]:
    """Return the searcher and, for each row of `reviews`, the position of its text in the searcher.

    If the stored search index is unusable or does not match `release_key`, it is rebuilt first.
    """
    index = _load_index(workspace, release_key)
    if index is None:
        # Deferred because it is slow to import, and a search with a valid index does not need it.
        from softabsa.app.analysis.search_indexing import update_search_index

        with workspace.acquire_lock("a search index update", INDEX_LOCK_TIMEOUT_SECONDS):
            if (index := _load_index(workspace, release_key)) is None:
                update_search_index(workspace)
                index = _load_index(workspace, release_key)
    if index is None:
        raise SoftabsaError("A new release was published during the search. Search again.")
    searcher = Searcher(index.texts, index.embeddings, partial(encode_texts, index.encoder))
    return searcher, index.review_text_indices


def _load_index(workspace: Workspace, release_key: str) -> StoredIndex | None:
    """Return the stored index, or None if it is unusable or belongs to another release."""
    try:
        index = StoredIndex.load(workspace)
    except UnusableIndexError:
        return None
    return index if index.release_key == release_key else None


def _print_trend(db: DuckDBPyConnection, apps: list[Row]) -> None:
    """Print the total match count and a bar chart of the counts in the latest periods.

    The periods end at the newest review of `apps`. A grain is the length of a period.
    """
    [totals] = fetch_page_rows(db, "totals")
    print(f"Found {totals['n_matches']:,} of {format_count(totals['n_reviews'], 'review')}.\n")
    if not totals["n_matches"]:
        return
    first_day = min(app["first_reviewed_at"].date() for app in apps if app["n_reviews"])
    last_day = max(app["last_reviewed_at"].date() for app in apps if app["n_reviews"])
    grain = choose_grain(first_day, last_day, totals["n_reviews"])
    periods = read_trend(db, first_day, last_day, grain).periods
    max_matches = max(period["n_matches"] or 0 for period in periods[-N_SEARCH_TREND_PERIODS:]) or 1
    print_table(
        ["period", "found", "reviews", "share", ""],
        [
            (
                format_date_range(period["first_day"], period["last_day"]),
                period["n_matches"],
                period["n_reviews"],
                "not covered" if period["n_reviews"] is None else format_percent(period["rate"]),
                "█" * math.ceil(TREND_BAR_WIDTH * (period["n_matches"] or 0) / max_matches),
            )
            for period in periods[-N_SEARCH_TREND_PERIODS:]
        ],
    )
    print()
