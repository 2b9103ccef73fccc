"""Output of rows as a terminal table, CSV, JSON or XLSX, with untrusted text escaped in each."""

import json
import math
import sys
from collections.abc import Iterable, Sequence
from datetime import date, datetime
from decimal import Decimal
from io import TextIOWrapper
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from softabsa.app.escaping import escape_for_terminal, write_csv_rows
from softabsa.exceptions import SoftabsaError
from softabsa.utils.io import atomic_write

MAX_TERMINAL_ROWS = 200
MAX_SHEET_ROWS = 1_048_576  # Excel's limit, header included
MIN_WRAPPED_COLUMN_WIDTH = 24  # in characters; a long column is never wrapped to less

Rows = Iterable[Sequence[Any]]


def print_rows(column_names: Sequence[str], rows: Rows, output_format: str) -> None:
    """Print `rows` to stdout. `output_format` is "table", "csv" or "json"."""
    if output_format == "table":
        print_table(column_names, rows)
    else:
        _TEXT_WRITERS[output_format](column_names, rows, sys.stdout)


def save_rows(column_names: Sequence[str], rows: Rows, output_format: str, path: Path) -> None:
    """Write `rows` to `path` atomically, so a failing query leaves an existing file unchanged."""
    try:
        with atomic_write(path) as temporary_path, temporary_path.open("wb") as file:
            write_rows(column_names, rows, output_format, file)
    except OSError as error:
        raise SoftabsaError(f"Cannot write {path}: {error.strerror}.") from error


def write_rows(
    column_names: Sequence[str], rows: Rows, output_format: str, file: IO[bytes]
) -> None:
    """Write `rows` to the binary `file`. `output_format` is "csv", "json" or "xlsx"."""
    if output_format == "xlsx":
        _write_xlsx(column_names, rows, file)
        return
    # Excel reads a CSV as UTF-8 only when it starts with the byte order mark.
    text_file = TextIOWrapper(file, "utf-8-sig" if output_format == "csv" else "utf-8", newline="")
    _TEXT_WRITERS[output_format](column_names, rows, text_file)
    text_file.detach()


def print_table(column_names: Sequence[str], rows: Rows) -> None:
    """Print `rows` as a table, or as a name-value block per row if the terminal is too narrow."""
    is_terminal = sys.stdout.isatty()
    console = Console(width=None if is_terminal else sys.maxsize, force_terminal=is_terminal)
    rows = iter(rows)
    visible_rows = list(islice(rows, MAX_TERMINAL_ROWS if is_terminal else None))
    header, *cells = [
        [Text(_format_cell(value)) for value in row] for row in (column_names, *visible_rows)
    ]
    widths = [
        max(cell_len(cell.plain) for cell in column) for column in zip(header, *cells, strict=True)
    ]
    min_widths = [  # ids are never wrapped, so that they can be copied into a command
        width if name.endswith("_id") else min(width, MIN_WRAPPED_COLUMN_WIDTH)
        for name, width in zip(column_names, widths, strict=True)
    ]
    # Each column takes 3 more characters: its padding and a separator.
    if cells and sum(width + 3 for width in min_widths) > console.width:
        table = Table.grid(Column(justify="right"), Column(overflow="fold"), padding=(0, 2))
        # One (column name, value) row per cell, and an empty row after each original row.
        cells = [list(pair) for row in cells for pair in (*zip(header, row, strict=True), ())]
    else:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for column_index, (name, width) in enumerate(zip(header, widths, strict=True)):
            alignment: Any = (
                "right" if any(_is_number(row[column_index]) for row in visible_rows) else "left"
            )
            table.add_column(
                name, justify=alignment, overflow="fold", no_wrap=width == min_widths[column_index]
            )
    for row in cells:
        table.add_row(*row)
    with console.capture() as capture:
        console.print(table)
    print(*(line.rstrip() for line in capture.get().splitlines()), sep="\n")
    if not visible_rows:
        print("(no rows)")
    elif next(rows, None) is not None:
        print(f"(the first {MAX_TERMINAL_ROWS} rows; --format csv prints all rows)")


def _write_csv(column_names: Sequence[str], rows: Rows, file: IO[str]) -> None:
    flat_rows = (
        [_format_json(value) if isinstance(value, list | dict) else value for value in row]
        for row in rows
    )
    write_csv_rows(chain([column_names], flat_rows), file)


def _write_json(column_names: Sequence[str], rows: Rows, file: IO[str]) -> None:
    if len(set(column_names)) < len(column_names):
        raise SoftabsaError(
            f"JSON output requires unique column names; got {list(column_names)}. "
            "Rename the duplicates with SQL's `as`."
        )
    file.write("[")
    for row_index, row in enumerate(rows):
        # Escaped to ASCII, so that no control character in a review reaches the terminal.
        file.write(
            ",\n " * bool(row_index)
            + json.dumps(_to_json_value(dict(zip(column_names, row, strict=True))))
        )
    file.write("]\n")


_TEXT_WRITERS = {"csv": _write_csv, "json": _write_json}


def _write_xlsx(column_names: Sequence[str], rows: Rows, file: IO[bytes]) -> None:
    from xlsxwriter import Workbook  # deferred: only XLSX output needs it

    with Workbook(file, {"constant_memory": True, "remove_timezone": True}) as workbook:
        sheet = workbook.add_worksheet()
        date_formats = {
            date: workbook.add_format({"num_format": "yyyy-mm-dd"}),
            datetime: workbook.add_format({"num_format": "yyyy-mm-dd hh:mm"}),
        }
        sheet.set_row(0, None, workbook.add_format({"bold": True}))
        for row_index, row in enumerate(chain([column_names], rows)):
            if row_index == MAX_SHEET_ROWS:
                raise SoftabsaError(
                    f"A worksheet holds at most {MAX_SHEET_ROWS:,} rows. Use CSV instead."
                )
            for column_index, value in enumerate(row):
                if type(value) in date_formats:
                    sheet.write_datetime(row_index, column_index, value, date_formats[type(value)])
                elif isinstance(json_value := _to_json_value(value), int | float):
                    sheet.write(row_index, column_index, json_value)
                elif json_value is not None:  # `write_string` creates no formula or hyperlink
                    text = json_value if isinstance(json_value, str) else _format_json(json_value)
                    sheet.write_string(row_index, column_index, text)
        for column_index, name in enumerate(column_names):
            sheet.set_column(  # the width is in characters
                column_index,
                column_index,
                80 if name in ("text", "evidence") else max(18, len(name) + 4),
            )
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, row_index, len(column_names) - 1)


def _to_json_value(value: Any) -> Any:
    """Convert `value` recursively to JSON types. NaN and infinities become None."""
    match value:
        case dict():
            return {str(key): _to_json_value(item) for key, item in value.items()}
        case list() | tuple():
            return [_to_json_value(item) for item in value]
        case float() | Decimal():
            return float(value) if math.isfinite(value) else None
        case date():
            return value.isoformat()
        case str() | int() | None:
            return value
    return str(value)


def _format_json(value: Any) -> str:
    return json.dumps(_to_json_value(value), ensure_ascii=False)


def _format_cell(value: Any) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float():
            return f"{value:.3f}" if value == 0 or abs(value) >= 0.001 else f"{value:.2g}"
        case list():
            return ", ".join(map(_format_cell, value))
    return escape_for_terminal(str(value))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)
