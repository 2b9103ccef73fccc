import re
from datetime import date, timedelta
from html import unescape

from hypothesis import given
from hypothesis import strategies as st

from softabsa.app.analysis.selection import (
    MAX_TREND_PERIODS,
    Trend,
    choose_grain,
    list_valid_grains,
)
from softabsa.app.escaping import escape_for_terminal
from softabsa.app.templating import highlight_evidence
from softabsa.app.web.charts import build_trend_chart
from softabsa.app.web.report import compute_heat_style


def build_month_period(month, n_reviews, rate=0.1, rate_high=0.2):
    first_day = date(2026, month, 1)
    return {
        "first_day": first_day,
        "last_day": (first_day + timedelta(31)).replace(day=1) - timedelta(1),
        "n_reviews": n_reviews,
        "rate": rate,
        "rate_low": 0,
        "rate_high": rate_high,
        "peer_rate": None,
    }


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12), st.integers(2, 6))
def test_build_trend_chart_keeps_bands_in_range_and_centres_ticks(upper_limits, n_ticks):
    periods = [
        build_month_period(month, 50, high / 2, high) for month, high in enumerate(upper_limits, 1)
    ]
    chart = build_trend_chart(Trend("month", periods, [], []), n_ticks=n_ticks)
    assert all(0 <= float(y) <= 100 for y in re.findall(r",([-\d.]+)", chart.band_path))
    x_by_label = {f"{period['first_day']:%b %Y}": period["middle"] for period in chart.periods}
    assert 1 <= len(chart.ticks) <= n_ticks
    assert all(tick["middle"] == x_by_label[tick["label"]] for tick in chart.ticks)


def test_build_trend_chart_breaks_line_at_uncovered_and_sparse_periods():
    review_counts = [50, 50, None, None, 50, 3, 50]
    chart = build_trend_chart(
        Trend(
            "month",
            [build_month_period(month, count) for month, count in enumerate(review_counts, 1)],
            [],
            [],
        )
    )
    assert chart.line_path.count("M") == 3  # each SVG "M" command starts a segment
    [gap] = chart.gaps
    assert gap["x"] == chart.periods[2]["x"]
    assert round(gap["x"] + gap["width"], 2) == chart.periods[4]["x"]


@given(st.integers(0, 36_000), st.integers(0, 10**6))
def test_choose_grain_is_valid_for_any_date_range(n_days, n_reviews):
    first_day = date(2000, 1, 1)
    grain = choose_grain(first_day, first_day + timedelta(n_days), n_reviews)
    assert grain in list_valid_grains(first_day, first_day + timedelta(n_days))
    assert grain != "day" or n_days < MAX_TREND_PERIODS


@given(st.text("ab <>&\"'/\n", max_size=20), st.lists(st.text("ab <>&", max_size=4), max_size=3))
def test_highlight_evidence_preserves_text_and_adds_only_mark_tags(text, evidence):
    unmarked_html = re.sub("</?mark>", "", highlight_evidence(text, evidence))
    assert "<" not in unmarked_html
    assert unescape(unmarked_html) == escape_for_terminal(text)


def test_highlight_evidence_merges_overlapping_spans():
    assert highlight_evidence("a b\nc d", ["a b", "b  c", None, "z"]) == "<mark>a b c</mark> d"


def test_compute_heat_style_meets_wcag_contrast():
    for step in range(201):
        background, text = re.findall("#([0-9a-f]+)", compute_heat_style(step, 200))
        linear = [((value / 255 + 0.055) / 1.055) ** 2.4 for value in bytes.fromhex(background)]
        offset_luminance = 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05
        assert (1.05 / offset_luminance if text == "fff" else offset_luminance / 0.05) >= 4.5
