"""Escaping of untrusted text, such as reviews, for terminals, Markdown and spreadsheets."""

import csv
import re
from collections.abc import Callable, Iterable, Sequence
from typing import IO, Any

# Control characters start terminal escape sequences, and bidirectional marks reorder nearby text.
_CONTROL_PATTERN = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_CONTROL_EXCEPT_LF_TAB_PATTERN = re.compile(rf"(?![\n\t]){_CONTROL_PATTERN.pattern}")
_WHITESPACE_PATTERN = re.compile(r"\s+")
# Includes ":", "@" and the dot after "www", which would autolink a URL or an email address.
_MARKDOWN_SYNTAX_PATTERN = re.compile(
    r"[\\`*_{}\[\]()<>#+\-!|~&$=:@]|(?<=www)\.|(?<=\d)\.(?=\s)", re.IGNORECASE
)
# Matches where a spreadsheet could start a cell that is a formula. One that splits on semicolons or
# tabs ignores the quotes of a comma-separated cell, so it also starts cells inside the text.
_FORMULA_START_PATTERN = re.compile(r'^(?=\s*[-=+@])|(?:^|(?<=[;\t\n]))(?=[ "]*[-=+@])')


def escape_for_terminal(text: str) -> str:
    """Return `text` as one line without control characters.

    Wrap the result in `rich.text.Text`, or rich interprets square brackets as markup.
    """
    return _CONTROL_PATTERN.sub(
        "\N{REPLACEMENT CHARACTER}", _WHITESPACE_PATTERN.sub(" ", text)
    ).strip()


def escape_for_markdown(text: str) -> str:
    """Return `text` as one line that renders literally in a paragraph or a table cell."""
    return _MARKDOWN_SYNTAX_PATTERN.sub(r"\\\g<0>", escape_for_terminal(text))


def escape_for_spreadsheet(text: str) -> str:
    """Return `text` as a CSV cell that is not evaluated as a formula. Line breaks are kept."""
    text = _CONTROL_EXCEPT_LF_TAB_PATTERN.sub(
        "\N{REPLACEMENT CHARACTER}", re.sub(r"\r\n?", "\n", text)
    )
    return _FORMULA_START_PATTERN.sub("'", text)


def write_csv_rows(
    rows: Iterable[Sequence[Any]],
    file: IO[str],
    escape_text: Callable[[str], str] = escape_for_spreadsheet,
) -> None:
    """Write `rows` with LF line ends, and None as an empty cell.

    Every string is passed through `escape_text`, so that no spreadsheet runs it as a formula.
    """
    csv.writer(file, lineterminator="\n").writerows(
        [escape_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
