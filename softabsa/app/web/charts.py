"""Layout of trend charts. Coordinates are percentages of the plot, so a chart fits any width."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import groupby

from softabsa.app.analysis.selection import Trend
from softabsa.app.storage.releases import Row

MIN_REVIEWS_PER_POINT = 10  # with fewer, the confidence band is too wide to be informative
MIN_VERSION_LABEL_SPACING_PERCENT = 9  # of the plot width
# The candidate upper limits of the y axis, as rates.
_Y_AXIS_MAXIMA = (0.01, 0.02, 0.04, 0.06, 0.1, 0.16, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1.0)


@dataclass(frozen=True)
class DateAxis:
    """A horizontal axis that maps the days from `first_day` to `last_day` onto 0 to 100."""

    first_day: date
    last_day: date

    @property
    def n_days(self) -> int:
        """The number of days on the axis, including both ends."""
        return (self.last_day - self.first_day).days + 1

    def get_x(self, day: date) -> float:
        """Return the x coordinate of the start of `day`, clipped to the axis."""
        return round(min(max(100 * (day - self.first_day).days / self.n_days, 0), 100), 2)

    def get_extent(self, first_day: date, last_day: date) -> Row:
        """Return `x`, `width` and `middle` of the inclusive range `first_day` to `last_day`."""
        end = min(100 * ((last_day - self.first_day).days + 1) / self.n_days, 100)
        x = self.get_x(first_day)
        return {"x": x, "width": round(end - x, 2), "middle": round((x + end) / 2, 2)}

    def get_ticks(self) -> list[Row]:
        """Return at most six ticks: years if the axis has over two, else months, else days."""
        days = [self.first_day + timedelta(offset) for offset in range(self.n_days)]
        year_ticks = [(day, f"{day:%Y}") for day in days if (day.month, day.day) == (1, 1)]
        month_ticks = [(day, f"{day:%b %Y}") for day in days if day.day == 1]
        ticks = next(
            (candidates for candidates in (year_ticks, month_ticks) if len(candidates) > 2),
            [(day, f"{day.day} {day:%b}") for day in days],
        )
        step = math.ceil(len(ticks) / 6)
        return [{"x": self.get_x(day), "label": label} for day, label in ticks[step // 2 :: step]]


@dataclass(frozen=True)
class TrendChart:
    """The coordinates and SVG path data with which templates/shared/chart.html draws `trend`."""

    trend: Trend
    y_axis_max: float
    periods: list[Row]
    """The trend's periods with their extents (see `DateAxis.get_extent`) and `y`, which is None
    if the period has too few reviews to be plotted."""
    line_path: str
    band_path: str
    """The outline of the 95% confidence band around the line."""
    peer_line_path: str
    """The mean rate of the peers, which are the other apps of the selected app's category."""
    ticks: list[Row]
    gaps: list[Row]
    """The extents of the date ranges that no source covers."""
    app_versions: list[Row]
    """The app versions whose numbers are drawn on the chart."""
    incidents: list[Row]


def compute_y_axis_max(trends: Iterable[Trend]) -> float:
    """Return the smallest round rate that bounds all plotted bands and peer rates of `trends`."""
    max_rate = max(
        (
            max(period["rate_high"] if is_plotted else 0, period["peer_rate"] or 0)
            for trend in trends
            for period, is_plotted in zip(trend.periods, _get_plotted_mask(trend), strict=True)
        ),
        default=0,
    )
    return next((axis_max for axis_max in _Y_AXIS_MAXIMA if axis_max >= max_rate), 1.0)


def build_trend_chart(
    trend: Trend, y_axis_max: float | None = None, n_ticks: int = 6
) -> TrendChart:
    """Lay out `trend` with at most `n_ticks` ticks. By default, `y_axis_max` fits the data."""
    max_rate = y_axis_max or compute_y_axis_max([trend])
    axis = DateAxis(trend.periods[0]["first_day"], trend.periods[-1]["last_day"])

    def get_y(rate: float) -> float:
        return round(100 - 100 * rate / max_rate, 2)

    def format_points(segment: Iterable[Row], column: str) -> str:
        return " ".join(f"{period['middle']},{get_y(period[column])}" for period in segment)

    periods: list[Row] = [
        period
        | axis.get_extent(period["first_day"], period["last_day"])
        | {"y": get_y(period["rate"]) if is_plotted else None}
        for period, is_plotted in zip(trend.periods, _get_plotted_mask(trend), strict=True)
    ]
    line_segments = _find_segments(periods, lambda period: period["y"] is not None)
    peer_segments = _find_segments(periods, lambda period: period["peer_rate"] is not None)
    # A tick label is centred on its period, so periods near either edge get no tick.
    tick_periods = [period for period in periods if abs(period["middle"] - 50) <= 50 - 20 / n_ticks]
    step = math.ceil(len(tick_periods) / n_ticks)
    return TrendChart(
        trend,
        max_rate,
        periods,
        # "h0" is a zero-length stroke, which renders a single-point segment as a dot.
        line_path="".join(f"M{format_points(segment, 'rate')}h0" for segment in line_segments),
        band_path="".join(
            f"M{format_points(segment, 'rate_high')} {format_points(segment[::-1], 'rate_low')}z"
            for segment in line_segments
        ),
        peer_line_path="".join(
            f"M{format_points(segment, 'peer_rate')}h0" for segment in peer_segments
        ),
        ticks=[
            period | {"label": _format_tick_label(period["first_day"], trend.grain, axis)}
            for period in tick_periods[(len(tick_periods) - 1) % step // 2 :: step]
        ],
        gaps=[
            axis.get_extent(segment[0]["first_day"], segment[-1]["last_day"])
            for segment in _find_segments(periods, lambda period: period["n_reviews"] is None)
        ],
        app_versions=_select_versions_to_annotate(trend.app_versions, axis),
        incidents=[
            row | axis.get_extent(row["started_on"], row["ended_on"]) for row in trend.incidents
        ],
    )


def _get_plotted_mask(trend: Trend) -> list[bool]:
    """Return, for each period, whether it has enough reviews to be plotted as a point.

    The threshold is `MIN_REVIEWS_PER_POINT` or a tenth of the 80th percentile of review counts,
    whichever is larger. Otherwise the wide bands of sparse periods would determine the y axis.
    """
    review_counts = [period["n_reviews"] or 0 for period in trend.periods]
    percentile_80 = sorted(review_counts)[len(review_counts) * 4 // 5]
    return [count >= max(MIN_REVIEWS_PER_POINT, percentile_80 / 10) for count in review_counts]


def _find_segments(periods: Sequence[Row], predicate: Callable[[Row], bool]) -> list[list[Row]]:
    """Return the maximal sequences of consecutive `periods` that satisfy `predicate`."""
    return [list(segment) for is_match, segment in groupby(periods, predicate) if is_match]


def _format_tick_label(period_start: date, grain: str, axis: DateAxis) -> str:
    if grain == "quarter":
        return f"Q{(period_start.month + 2) // 3} {period_start.year}"
    if grain == "month":
        return f"{period_start:%b %Y}"
    year_suffix = f" {period_start:%Y}" if axis.n_days > 300 else ""
    return f"{period_start.day} {period_start:%b}{year_suffix}"


def _select_versions_to_annotate(app_versions: Sequence[Row], axis: DateAxis) -> list[Row]:
    """Return the `app_versions` whose labels do not overlap, each with its `x` coordinate.

    `app_versions` is sorted by descending review count, so of two overlapping labels, that of the
    version with more reviews is kept.
    """
    annotated_versions: list[Row] = []
    for version in app_versions:
        x = axis.get_x(version["first_seen_on"])
        if all(
            abs(x - other_version["x"]) >= MIN_VERSION_LABEL_SPACING_PERCENT
            for other_version in annotated_versions
        ):
            annotated_versions.append(version | {"x": x})
    return annotated_versions
