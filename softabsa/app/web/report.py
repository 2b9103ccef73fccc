"""The HTML report of a release. It is rendered from the release tables, so the two agree."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import date, timedelta
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from softabsa.app.analysis.selection import (
    Selection,
    choose_grain,
    open_release_for_pages,
    read_current_run,
    read_trend,
)
from softabsa.app.config import Settings
from softabsa.app.storage.releases import REPORT_FILE, Row, fetch_rows
from softabsa.app.storage.warehouse import read_sql, set_sql_variables
from softabsa.app.templating import create_template_environment
from softabsa.app.web.charts import TrendChart, build_trend_chart, compute_y_axis_max

REPORT_CHART_WINDOW = timedelta(days=364)
MAX_REPORT_CHART_POINTS = 30
MAX_EMBEDDED_REVIEWS = 6000  # over all lists, so that the file stays small enough to e-mail
REVIEW_LIST_LENGTHS = (500, 300, 200, 100, 50, 30, 20, 10, 5)  # candidate per-list limits

HEAT_MAP_MIN_RGB, HEAT_MAP_MAX_RGB = (247, 251, 255), (12, 74, 135)
_EQUAL_CONTRAST_LUMINANCE = 0.179  # black and white text both have a contrast of 4.58:1 on it

# Each query's rows become the template variable of the same name. These are in sql/queries/report/.
# "heat" has the heat map's cells, and "costs" the aspects associated with the most lost stars.
_QUERY_FILES = ("apps", "problems", "alerts", "critical", "changes", "heat", "costs", "discovered")
# `is_live` marks the production model's rows, and '(pooled)' the metrics over all aspects.
# "emerging" has the new and growing problems, and "heads" the polarity heads' test metrics.
_OTHER_QUERIES = {
    "checks": "from trust_checks where is_current",
    "emerging": read_sql("questions/05-emerging-topics"),
    "audits": "from stability_audits where is_live",
    "heads": "from head_metrics where is_live and aspect_id = '(pooled)' order by label_source",
    "critical_aspects": "from aspects where is_critical",
}


@dataclass(frozen=True)
class HeatMap:
    """The complaint rate of each aspect and app in the period `grain`: "last_90_days" or "all"."""

    grain: str
    groups: list[tuple[str, list[Row]]]
    """The name and apps of each peer group: a category, or the multi-country apps."""
    rows: list[dict[str, Row]]
    """Each aspect's cells, by app id."""

    @property
    def apps(self) -> list[Row]:
        """The apps in column order."""
        return [app for _, apps in self.groups for app in apps]


class ReviewListKey(NamedTuple):
    """The filter that selects the counted reviews. See sql/queries/report/review_lists.sql."""

    kind: str
    """One of "complaints" (about an aspect), "problem", "incident", "reviews" and "unread"."""
    subject_id: str = ""
    """The id of the aspect, problem or incident. Empty for the other kinds."""
    app_id: str | None = None
    since: date | None = None
    until: date | None = None


@dataclass
class ReviewList:
    """The reviews shown when a count in the report is clicked.

    `n_reviews` is that count. `reviews` holds fewer if the list is truncated.
    """

    id: str
    title: str
    key: ReviewListKey
    n_reviews: int
    reviews: list[Row] = field(default_factory=list)


class ReviewLists:
    """Collects a list for each count that the template renders, and loads them in one query."""

    def __init__(self, db: DuckDBPyConnection) -> None:
        self._db = db
        self._lists: dict[ReviewListKey, ReviewList] = {}

    def register_list(self, n_reviews: int, title: str, *key_fields: object) -> str:
        """Return the HTML id of the list for `key_fields`, the leading `ReviewListKey` fields."""
        padding = (None,) * (len(ReviewListKey._fields) - len(key_fields))
        key = ReviewListKey._make(key_fields + padding)
        new_list = ReviewList(f"list-{len(self._lists)}", title, key, n_reviews)
        return self._lists.setdefault(key, new_list).id

    def load_lists(self) -> list[ReviewList]:
        """Return the registered lists, each filled with its newest reviews.

        The per-list limit is the largest of `REVIEW_LIST_LENGTHS` that keeps the total within
        `MAX_EMBEDDED_REVIEWS`, or else the smallest.
        """
        lists_by_id = {review_list.id: review_list for review_list in self._lists.values()}
        sizes = [review_list.n_reviews for review_list in lists_by_id.values()]
        valid_lengths = (
            length
            for length in REVIEW_LIST_LENGTHS
            if sum(min(length, size) for size in sizes) <= MAX_EMBEDDED_REVIEWS
        )
        rows = [
            {"list_id": review_list.id, **review_list.key._asdict()}
            for review_list in lists_by_id.values()
        ]
        if rows:
            max_length = next(valid_lengths, REVIEW_LIST_LENGTHS[-1])
            set_sql_variables(self._db, lists=rows, length=max_length)
            for review in fetch_rows(self._db, read_sql("queries/report/review_lists")):
                lists_by_id[review["list_id"]].reviews.append(review)
        return list(lists_by_id.values())


def write_report(directory: Path, settings: Settings) -> None:
    """Render the report of the release in `directory`, and write it there as `REPORT_FILE`."""
    my_app = settings.my_app
    queries = _OTHER_QUERIES | {name: read_sql(f"queries/report/{name}") for name in _QUERY_FILES}
    with open_release_for_pages(directory, settings.apple.country) as db:
        tables = {name: fetch_rows(db, query) for name, query in queries.items()}
        apps = sorted(tables.pop("apps"), key=lambda app: app["app_id"] != my_app)
        Selection().create_views(db)
        for app in apps:
            app["problems"] = _select_app_rows(app, tables["problems"])
            app["costs"] = _select_app_rows(app, tables["costs"])
            app["charts"] = _build_app_charts(db, app)
        primary_app = apps[0] if apps and (apps[0]["app_id"] == my_app or len(apps) == 1) else None
        html = (
            create_template_environment("report")
            .get_template("report.html")
            .render(
                tables,
                run=read_current_run(db),
                apps=apps,
                primary_app=primary_app,
                heat_map=build_heat_map(apps, tables["heat"]),
                review_lists=ReviewLists(db),
            )
        )
    (directory / REPORT_FILE).write_text(html, encoding="utf-8")


def build_heat_map(apps: list[Row], cells: list[Row]) -> HeatMap:
    """Arrange `cells` by aspect and peer group, with the group of the first app first.

    The period is the last 90 days, or all time if most apps have no cells for the last 90 days.
    """
    n_cells = Counter(cell["grain"] for cell in cells)
    grain = "last_90_days" if 2 * n_cells["last_90_days"] >= n_cells["all"] else "all"
    cells = [cell for cell in cells if cell["grain"] == grain]
    max_rate = max((cell["rate"] for cell in cells), default=0)
    rows = [
        {
            cell["app_id"]: cell | {"style": compute_heat_style(cell["rate"], max_rate)}
            for cell in row
        }
        for _, row in groupby(cells, lambda cell: cell["aspect_id"])
    ]
    groups: dict[str, list[Row]] = {}
    for app in apps:
        if rows and app["app_id"] in rows[0]:
            group_name = "several countries" if app["is_multi_country"] else app["category"]
            groups.setdefault(group_name or "no category", []).append(app)
    return HeatMap(grain, list(groups.items()), rows)


def compute_heat_style(rate: float, max_rate: float) -> str:
    """Return the inline CSS of a heat map cell for `rate`, on a scale from 0 to `max_rate`.

    The scale has a single hue, so it is legible to colour-blind readers and in greyscale print.
    """
    intensity = (rate / max_rate) ** 0.8 if max_rate else 0.0
    background = [
        round(light + intensity * (dark - light))
        for light, dark in zip(HEAT_MAP_MIN_RGB, HEAT_MAP_MAX_RGB, strict=True)
    ]
    text_colour = "#fff" if _compute_luminance(background) < _EQUAL_CONTRAST_LUMINANCE else "#000"
    return f"background:#{bytes(background).hex()};color:{text_colour}"


def _compute_luminance(rgb: list[int]) -> float:
    """Return the WCAG relative luminance, without the formula's linear segment near black."""
    red, green, blue = (((channel / 255 + 0.055) / 1.055) ** 2.4 for channel in rgb)
    return float(0.2126 * red + 0.7152 * green + 0.0722 * blue)


def _select_app_rows(app: Row, rows: list[Row]) -> list[Row]:
    """Return the `rows` of `app` for the period that the report displays.

    `app["shown"]` has the ratings of that period: the last 90 days, or all time if those days have
    too few reviews.
    """
    grain = app["shown"] and app["shown"]["grain"]
    return [row for row in rows if (row["app_id"], row["grain"]) == (app["app_id"], grain)]


def _build_app_charts(db: DuckDBPyConnection, app: Row) -> list[TrendChart]:
    """Return a chart of the last year for each aspect in `app["costs"]`, on a common y axis.

    Those are the aspects that are associated with the app's most lost stars.
    """
    if not app["costs"]:
        return []
    last_day = app["last_reviewed_at"].date()
    first_day = max(app["first_reviewed_at"].date(), last_day - REPORT_CHART_WINDOW)
    set_sql_variables(db, app=app["app_id"], since=first_day, until=last_day)
    trends = []
    for cost in app["costs"]:
        set_sql_variables(db, aspect=cost["aspect_id"])
        # Creates the table `daily`, in which `is_own` is false for the rows of peer apps.
        db.execute(read_sql("queries/report/daily_counts"))
        [(n_reviews,)] = db.execute("select sum(n_reviews) from daily where is_own").fetchall()
        grain = choose_grain(first_day, last_day, n_reviews, MAX_REPORT_CHART_POINTS)
        trends.append(read_trend(db, first_day, last_day, grain))
    return [build_trend_chart(trend, compute_y_axis_max(trends), n_ticks=3) for trend in trends]
