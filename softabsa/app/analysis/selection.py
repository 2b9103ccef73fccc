"""Review filters and the queries that use them.

Every count and every review list is derived from a `Selection`, so counts and lists always agree.
An app's peers are the other apps of its category. A grain is the length of a trend's periods.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlencode

from duckdb import DuckDBPyConnection
from pydantic import BaseModel, ConfigDict, Field, model_validator

from softabsa.app.output import Rows
from softabsa.app.storage.releases import Row, fetch_rows, open_release, stream_rows
from softabsa.app.storage.warehouse import read_sql, set_sql_variables

MAX_QUERY_LENGTH = 300
DAYS_PER_PERIOD = {"day": 1, "week": 7, "month": 30, "quarter": 91}
MAX_TREND_PERIODS = 400
MIN_REVIEWS_PER_PERIOD = 25  # with fewer, the trend line is mostly noise

BoundedDate = Annotated[date, Field(ge=date(2000, 1, 1), lt=date(2100, 1, 1))]

# The SQL condition for each `Selection` field. Values are bound as variables, never interpolated.
# The common conditions apply to the selected app and its peers; the app conditions only to the app.
_COMMON_CONDITIONS = {
    "store": "review_id in (select review_id from reviews where store = getvariable('store'))",
    "since": "reviewed_at >= getvariable('since')",
    "until": "reviewed_at < getvariable('until') + 1",
}
_APP_CONDITIONS = {
    "app": "app_id = getvariable('app')",
    "version": "coalesce(app_version, 'unknown') = getvariable('version')",
}
# sql/queries/pages/subjects.sql defines the `*_matches` views, and `found`, the search results.
_SUBJECT_CONDITIONS = {
    "review": "review_id = getvariable('review')",
    "aspect": "review_id in (from aspect_matches)",
    "problem": "review_id in (from problem_matches)",
    "incident": "review_id in (from incident_matches)",
    "q": "review_id in (select review_id from found)",
    "subset": """case getvariable('subset')
        when 'complaining' then len(complaint_aspect_ids) > 0
        when 'unread' then reading = 'unknown_language'
        else stars <= 2
    end""",
}
_QUERIES_USING_DAILY_COUNTS = ("totals", "trend", "by_app", "by_version")


class Selection(BaseModel):
    """A filter on the published reviews. The field names are the explorer's query parameters.

    The scope fields (`app`, `store`, `since`, `until`, `version`) select the denominator of a rate.
    The other fields, the subject, select the reviews within the scope that count as matches.
    """

    model_config = ConfigDict(frozen=True, str_strip_whitespace=True)

    app: str | None = None
    store: Literal["play", "apple"] | None = None
    since: BoundedDate | None = None
    until: BoundedDate | None = None
    """The last selected day, inclusive."""
    version: str | None = None
    """An app version, or "unknown" for the reviews without one."""
    aspect: str | None = None
    opinion: Literal["praise", "any"] | None = None
    """Which mentions of `aspect` match: positive ones, all, or with None the complaints."""
    problem: str | None = None
    incident: str | None = None
    review: str | None = None
    subset: Literal["complaining", "unread", "low"] | None = None
    """Selects the reviews with a complaint, in an unsupported language, or with 1 or 2 stars."""
    q: str | None = Field(None, max_length=MAX_QUERY_LENGTH)
    """A search query. Its results must be in the table `found` before `create_views` is called."""

    @model_validator(mode="after")
    def _validate_period(self) -> Selection:
        if self.since and self.until and self.since > self.until:
            raise ValueError(f"since={self.since} is after until={self.until}")
        return self

    @property
    def has_subject(self) -> bool:
        """Whether any subject field is set."""
        return any(getattr(self, name) for name in _SUBJECT_CONDITIONS)

    @property
    def scope(self) -> Selection:
        """This selection without its subject: all reviews of the app, store, period and version."""
        return self.replace(**dict.fromkeys([*_SUBJECT_CONDITIONS, "opinion"]))

    def replace(self, **changes: Any) -> Selection:
        """Return a copy with the fields in `changes` replaced, without validation."""
        return self.model_copy(update=changes)

    def to_query_params(self) -> dict[str, Any]:
        """Return the fields that are not None, by name."""
        return self.model_dump(exclude_none=True)

    def build_url(self, page: str = "reviews", /, **changes: Any) -> str:
        """Return the relative URL of `page` for this selection.

        `changes` overrides fields, and may add query parameters that are specific to `page`.
        """
        params = {
            name: value for name, value in (self.to_query_params() | changes).items() if value
        }
        return f"{page}?{urlencode(params)}" if params else page

    def create_views(self, db: DuckDBPyConnection) -> None:
        """Set the variables and create the temporary views that sql/queries/pages/ reads.

        `matching_reviews` has the reviews that pass all filters. `compared_reviews` and
        `compared_mentions` have the rows of the scope (`is_own`) and of the peers (not `is_own`).
        `is_match` marks the reviews that pass the subject filters. The table `daily` caches the
        previous selection's counts per day, so it is dropped.
        """
        # If matching depends on predictions, unread reviews are excluded from the denominator.
        needs_model = bool(self.aspect or self.problem or self.subset == "complaining")
        set_sql_variables(db, **self.model_dump(), needs_model=needs_model)
        common_filter, app_filter, subject_filter = map(
            self._build_filter, (_COMMON_CONDITIONS, _APP_CONDITIONS, _SUBJECT_CONDITIONS)
        )

        def select_with_peers(table: str) -> str:
            # `whole_peers` has the single-country peers, whose reviews all count.
            # `local_peer_reviews` has the multi-country peers' reviews from `home_country`.
            return f"""
                select *, true as is_own from {table} where {common_filter} and {app_filter}
                union all
                select *, false from {table} semi join whole_peers using (app_id)
                where {common_filter}
                union all
                select *, false from {table} semi join local_peer_reviews using (review_id)
                where {common_filter}
            """

        db.execute(f"""
            create or replace temp view matching_reviews as
            from reviews where {common_filter} and {app_filter} and {subject_filter};
            create or replace temp view compared_reviews as
            select *, {subject_filter} as is_match from ({select_with_peers("reviews")});
            create or replace temp view compared_mentions as {select_with_peers("mentions")};
            drop table if exists daily
        """)

    def _build_filter(self, conditions: dict[str, str]) -> str:
        """Return the SQL conjunction of the `conditions` whose fields are set."""
        return (
            " and ".join(sql for name, sql in conditions.items() if getattr(self, name)) or "true"
        )


@dataclass(frozen=True)
class Trend:
    """A selection's counts and rates per period, with the app versions and incidents in range."""

    grain: str
    periods: list[Row]
    app_versions: list[Row]
    """The selected app's versions whose first review is in the range, most reviewed first."""
    incidents: list[Row]

    @property
    def peer_names(self) -> list[str]:
        """The sorted names of the apps that are a peer in any period."""
        return sorted({name for period in self.periods for name in period["peer_names"]})


@contextmanager
def open_release_for_pages(directory: Path, home_country: str = "") -> Iterator[DuckDBPyConnection]:
    """Open the release in `directory`, with the helper views that `Selection` requires.

    When a multi-country app is a peer, only its reviews from `home_country` count.
    """
    with open_release(directory) as db:
        set_sql_variables(db, home_country=home_country)
        db.execute(read_sql("queries/pages/subjects"))
        yield db


def fetch_page_rows(db: DuckDBPyConnection, name: str) -> list[Row]:
    """Run the query `name` of sql/queries/pages/ on the views of the current selection."""
    if name in _QUERIES_USING_DAILY_COUNTS:
        db.execute(read_sql("queries/pages/daily_counts"))
    return fetch_rows(db, read_sql(f"queries/pages/{name}"))


def read_current_run(db: DuckDBPyConnection) -> Row:
    """Return the row of `runs` for the run that built the release."""
    return fetch_rows(db, "from runs where is_current")[0]


def read_published_apps(db: DuckDBPyConnection, my_app: str | None) -> list[Row]:
    """Return the apps sorted by name, except that the app with the id `my_app` is first."""
    return sorted(fetch_page_rows(db, "apps"), key=lambda app: app["app_id"] != my_app)


def read_selected_reviews(db: DuckDBPyConnection, n_rows: int, n_skipped: int = 0) -> list[Row]:
    """Return `n_rows` matching reviews from offset `n_skipped`, with their aspects and problems."""
    set_sql_variables(db, n_rows=n_rows, n_skipped=n_skipped)
    return fetch_page_rows(db, "reviews")


def stream_selected_reviews(
    db: DuckDBPyConnection, n_rows: int | None = None
) -> tuple[list[str], Rows]:
    """Return the column names and flat rows of the matching reviews, for export to a file."""
    set_sql_variables(db, n_rows=n_rows)
    return stream_rows(db, read_sql("queries/pages/review_rows"))


def read_trend(db: DuckDBPyConnection, first_day: date, last_day: date, grain: str) -> Trend:
    """Return the current selection's trend from `first_day` to `last_day`, inclusive."""
    set_sql_variables(db, first_day=first_day, last_day=last_day, grain=grain)
    # The query "releases" returns app versions.
    return Trend(grain, *(fetch_page_rows(db, name) for name in ("trend", "releases", "incidents")))


def list_valid_grains(first_day: date, last_day: date) -> list[str]:
    """Return the grains that split the range into 2 to `MAX_TREND_PERIODS` periods, finest first.

    If no grain does, return ["day"] for a single day, and ["quarter"] otherwise.
    """
    n_days = (last_day - first_day).days + 1
    grains = [
        grain
        for grain, period_days in DAYS_PER_PERIOD.items()
        if 2 <= n_days / period_days <= MAX_TREND_PERIODS
    ]
    return grains or ["day" if n_days == 1 else "quarter"]


def choose_grain(first_day: date, last_day: date, n_reviews: int, max_periods: int = 110) -> str:
    """Return the finest grain with at least `MIN_REVIEWS_PER_PERIOD` reviews per period on average.

    Only grains with at most `max_periods` periods are candidates. If none has enough reviews,
    return the coarsest with at least four periods, so that the chart still shows a trend.
    """
    grains = list_valid_grains(first_day, last_day)
    n_periods = {
        grain: ((last_day - first_day).days + 1) / DAYS_PER_PERIOD[grain] for grain in grains
    }
    candidates = [grain for grain in grains if n_periods[grain] <= max_periods] or grains[-1:]
    for grain in candidates:
        if n_reviews >= MIN_REVIEWS_PER_PERIOD * n_periods[grain]:
            return grain
    return next((grain for grain in reversed(candidates) if n_periods[grain] >= 4), candidates[0])
