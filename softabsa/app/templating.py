"""The Jinja environment, which escapes all output, and the formatters used as its filters."""

from collections.abc import Iterable
from datetime import date
from itertools import groupby
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from softabsa.app.escaping import escape_for_terminal


def create_template_environment(*directories: str) -> Environment:
    """Return an environment that searches `directories` of web/templates/, and then shared/."""
    environment = Environment(
        loader=ChoiceLoader(
            [
                PackageLoader("softabsa.app.web", f"templates/{name}")
                for name in (*directories, "shared")
            ]
        ),
        autoescape=True,
        finalize=_escape_control_characters,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": format_percent,
        "number": "{:,}".format,
        "format_date": format_date,
        "format_date_range": format_date_range,
        "format_count": format_count,
        "format_list": format_list,
        "highlight_evidence": highlight_evidence,
        "format_inline_code": format_inline_code,
    }
    return environment


def format_percent(fraction: float | None) -> str:
    """Format `fraction` as a percentage, with one decimal below 10%. None becomes a dash."""
    if fraction is None:
        return "–"
    if 0 < fraction < 0.0005:
        return "<0.1%"
    return f"{fraction:.1%}" if 0 < fraction < 0.0995 else f"{fraction:.0%}"


def format_date(day: date | None) -> str:
    """Format `day` as in "3 May 2025". None becomes "never"."""
    return f"{day.day} {day:%b %Y}" if day else "never"


def format_date_range(first_day: date, last_day: date) -> str:
    """Format a range as in "3 to 9 May 2025", without repeating a common month or year."""
    if first_day == last_day:
        return format_date(last_day)
    if first_day.year != last_day.year:
        return f"{format_date(first_day)} to {format_date(last_day)}"
    first_month = f" {first_day:%b}" if first_day.month != last_day.month else ""
    return f"{first_day.day}{first_month} to {format_date(last_day)}"


def format_count(count: int, noun: str) -> str:
    """Format `count` followed by `noun`, which is pluralised unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(names: Iterable[str]) -> str:
    """Join `names` as in "A, B and C"."""
    *leading_names, last_name = list(names) or [""]
    return f"{', '.join(leading_names)} and {last_name}" if leading_names else last_name


def highlight_evidence(text: str, evidence: Iterable[str | None]) -> Markup:
    """Return `text` as escaped HTML, with the first occurrence of each `evidence` in <mark>."""
    text = escape_for_terminal(text)
    highlighted_indices: set[int] = set()
    for excerpt in map(escape_for_terminal, filter(None, evidence)):
        if (start := text.find(excerpt)) >= 0:
            highlighted_indices.update(range(start, start + len(excerpt)))
    segments = groupby(enumerate(text), key=lambda pair: pair[0] in highlighted_indices)
    return Markup().join(
        Markup("<mark>{}</mark>" if is_evidence else "{}").format(
            "".join(character for _, character in segment)
        )
        for is_evidence, segment in segments
    )


def format_inline_code(message: str) -> Markup:
    """Return `message` as escaped HTML, with each span between backticks in <code>."""
    segments = enumerate(escape_for_terminal(message).split("`"))
    return Markup().join(
        Markup("<code>{}</code>").format(segment) if index % 2 else segment
        for index, segment in segments
    )


def _escape_control_characters(value: Any) -> Any:
    """Escape the control characters of a plain string. Jinja applies this to every output value."""
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return escape_for_terminal(value) if is_text and not value.isprintable() else value
