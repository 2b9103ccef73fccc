"""Sanitising and formatting helpers for the text of alerts and digests."""

import re
import textwrap
from datetime import date

from duckdb import DuckDBPyConnection

from softabsa.app.escaping import escape_for_terminal
from softabsa.stats.changes import MetricChange

MAX_QUOTE_CHARACTERS = 160

# An alert may be sent to any service, so every character that one of them could interpret (as a
# tag, entity, link, @-mention, code or template) is replaced with a homoglyph: a character that
# looks similar but has no special meaning.
_TEXT_HOMOGLYPHS = str.maketrans("<>&[]{}@`*_|", "‹›＆［］｛｝＠'∗＿∣")
# For the names of apps and aspects, in which "&" and "_" are preserved.
_NAME_HOMOGLYPHS = {
    code_point: homoglyph
    for code_point, homoglyph in _TEXT_HOMOGLYPHS.items()
    if chr(code_point) not in "&_"
}
# The dot of a domain name or the colon of a URL scheme. A space after it prevents auto-linking.
_URL_PUNCTUATION = re.compile(r"(?<=\w)\.(?=[^\W\d]{2})|:(?=//)")


def sanitise_alert_text(text: str) -> str:
    """Return `text` with its control characters, markup and URLs made inert."""
    return _URL_PUNCTUATION.sub(r"\g<0> ", escape_for_terminal(text).translate(_TEXT_HOMOGLYPHS))


def sanitise_alert_name(name: str) -> str:
    """Return `name`, which may come from an imported file, with its markup made inert.

    Dots are preserved, because an app's name is often its id, such as `com.example.bank`.
    """
    return escape_for_terminal(name).translate(_NAME_HOMOGLYPHS).replace("://", ": //")


def format_quote(text: str) -> str:
    """Return `text` sanitised, truncated to `MAX_QUOTE_CHARACTERS` and in quotation marks."""
    first_line, *rest = textwrap.wrap(sanitise_alert_text(text), MAX_QUOTE_CHARACTERS) or [""]
    return f"“{first_line}{'…' if rest else ''}”"


def format_period(first_day: date, last_day: date) -> str:
    """Format an inclusive date range as "on DATE" or "from DATE to DATE"."""
    return f"on {first_day}" if first_day == last_day else f"from {first_day} to {last_day}"


def format_margin_of_error(standard_error: float) -> str:
    """Format the 95% margin of error that corresponds to `standard_error`."""
    return f"± {1.96 * standard_error:.2f}"


def format_observed_metric(change: MetricChange) -> str:
    """Format the observed value of `change` with its margin of error."""
    return f"{change.observed:.2f} {format_margin_of_error(change.standard_error)}"


def get_display_name(db: DuckDBPyConnection, app_or_aspect_id: str) -> str:
    """Return the sanitised name of an app or aspect, or its id if no name is stored."""
    row = db.execute(
        "select app_name from apps where app_id = $1"
        " union all select aspect_name from staging.aspects where aspect_id = $1",
        [app_or_aspect_id],
    ).fetchone()
    return sanitise_alert_name(row[0] if row else app_or_aspect_id)


def format_mcc_label(db: DuckDBPyConnection, aspect_id: str | None) -> str:
    """Return the display name of the MCC of `aspect_id`, or of all aspects if it is None."""
    return (
        f"MCC for {get_display_name(db, aspect_id)}"
        if aspect_id
        else "MCC for all aspects together"
    )
