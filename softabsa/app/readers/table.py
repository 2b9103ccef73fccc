"""Header detection and extraction of the requested columns of a table file as text."""

import json
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from gzip import BadGzipFile
from itertools import islice
from operator import itemgetter
from statistics import mode

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineError

from softabsa.app.readers.formats import (
    MAX_TEXT_LENGTH,
    InputFile,
    RowIterator,
    StrayQuoteError,
    read_sheets,
)
from softabsa.app.readers.headers import MAX_HEADER_LENGTH, HeaderRule, compute_header_key
from softabsa.exceptions import SoftabsaError

HeadersByColumn = Mapping[str, Sequence[str] | HeaderRule]

HEADER_SEARCH_ROWS = 50  # the number of leading rows in which the header row is searched for
TABLE_CHUNK_ROWS = 1000


class MissingColumnsError(SoftabsaError):
    """No candidate header row contains every required column."""


@dataclass(frozen=True)
class ParsedTable:
    """The requested columns that were found in a file."""

    rows: pd.DataFrame
    """Stripped text with "" for an empty cell, indexed by 1-based row number in the file."""
    headers: dict[str, str]
    """The file's header for each column of `rows`."""
    ragged_rows: list[int]
    """Numbers of the rows that have more or fewer cells than the header."""


def read_table(path: InputFile, columns: HeadersByColumn, required: Collection[str]) -> ParsedTable:
    """Read `columns` from a CSV, JSON, JSON Lines, xlsx or Parquet file, optionally gzipped.

    `columns` maps each requested column to a rule or to its accepted headers, in order of
    preference; case, spaces and punctuation are ignored. The header row is the first row that has
    all `required` columns. A file column is assigned to at most one of `columns`.
    """

    def find_missing_columns(row: Sequence[str]) -> list[str]:
        column_indices = _find_column_indices(row, columns)
        return [
            describe_column(column, columns[column])
            for column in required
            if column not in column_indices
        ]

    with prefix_errors_with_path(path):
        tables_by_sheet = read_tables(
            path, find_missing_columns, lambda header: _find_column_indices(header, columns)
        )
        table, *other_tables = sorted(filter(None, tables_by_sheet.values()), key=_rank_table)
        if any(len(other_table.rows) for other_table in other_tables):
            raise SoftabsaError(
                f"Several sheets have the required columns ({', '.join(required)}). "
                "Save each sheet as a separate file."
            )
        for column, cells in table.rows.items():
            check_cell_lengths(str(column), cells)
        return table


def read_tables(
    path: InputFile,
    find_missing_columns: Callable[[Sequence[str]], list[str]],
    select_columns: Callable[[Sequence[str]], dict[str, int]],
    *,
    keep_ragged: bool = False,
) -> dict[str, ParsedTable | None]:
    """Return the table of each sheet of `path`, or None if it has no header. At least one has.

    A sheet's header is the first row for which `find_missing_columns` describes no column.
    `select_columns` maps the names of the columns to read to their indices in that row. A row with
    too few cells is padded, and one with extra non-empty cells raises unless `keep_ragged` is set.
    """
    tables: dict[str, ParsedTable | None] = {}
    missing_per_row = [find_missing_columns([])]
    for sheet_name, parses in read_sheets(path):
        sheet_tables: list[ParsedTable] = []
        for rows in parses:
            for row_number, row in _iter_header_candidates(rows):
                if missing_columns := find_missing_columns(row):
                    missing_per_row.append(missing_columns)
                    continue
                table = _read_body(rows, row, row_number, select_columns(row), keep_ragged)
                sheet_tables.append(table)
                break
            # The wrong layout of a JSON file can flatten all its records into one row of nested
            # paths, so the other parses are tried if a required column is such a path.
            if sheet_tables and not find_missing_columns([cell for cell in row if "." not in cell]):
                break
        tables[sheet_name] = min(sheet_tables, key=_rank_table, default=None)
    if not any(tables.values()):
        # The message includes no cells: in a file without a header row they may be people's names.
        missing_columns = min(missing_per_row, key=len)
        raise MissingColumnsError(
            f"Found no column for {' or '.join(missing_columns)} in the first "
            f"{HEADER_SEARCH_ROWS} rows."
        )
    return tables


def describe_column(column: str, headers: Sequence[str] | HeaderRule) -> str:
    """Return `column` with examples of its `headers`, for an error message."""
    examples = headers.keywords.split() if isinstance(headers, HeaderRule) else headers
    return f"{column} (such as {', '.join(map(repr, examples[:3]))})"


def check_cell_lengths(column: str, cells: pd.Series) -> None:
    """Raise if one of the `cells` of `column` is longer than `MAX_TEXT_LENGTH`."""
    if (lengths := cells.str.len()).max() > MAX_TEXT_LENGTH:
        raise SoftabsaError(
            f"The {column} value in row {lengths.idxmax():,} is longer than the limit of "
            f"{MAX_TEXT_LENGTH:,} characters. Shorten or remove it."
        )


@contextmanager
def prefix_errors_with_path(path: InputFile) -> Iterator[None]:
    """Convert read and parse errors into a SoftabsaError whose message starts with `path`."""
    try:
        yield
    except SoftabsaError as error:
        raise type(error)(f"{path}: {error}") from error
    except json.JSONDecodeError as error:
        raise SoftabsaError(f"{path}: The file is not valid JSON: {error}.") from error
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise SoftabsaError(
            f"{path}: The file is not text in UTF-8, UTF-16 or Windows-1252: see line "
            f"{line_number:,}. Fix that line, or save the file as CSV in UTF-8."
        ) from error
    except (CalamineError, zipfile.BadZipFile) as error:
        raise SoftabsaError(
            f"{path}: The file is not a readable workbook or zip archive ({error})."
        ) from error
    except NotImplementedError as error:
        raise SoftabsaError(
            f"{path}: Cannot decompress the file ({error}). Extract it first."
        ) from error
    except (BadGzipFile, EOFError, zlib.error, pa.ArrowException, RecursionError) as error:
        raise SoftabsaError(f"{path}: The file is corrupt or truncated ({error}).") from error
    except OSError as error:
        raise SoftabsaError(f"{path}: Cannot read the file: {error.strerror or error}.") from error


def _iter_header_candidates(rows: RowIterator) -> Iterator[tuple[int, Sequence[str]]]:
    """Yield the row number and cells of the first `rows`, without consuming later ones."""
    with suppress(StrayQuoteError):  # with the wrong delimiter, valid quoting fails to parse
        yield from enumerate(islice(rows, HEADER_SEARCH_ROWS), start=1)


def _rank_table(table: ParsedTable) -> tuple[int, int]:
    """Return a sort key that prefers more rows, and then shorter paths in the headers."""
    return -len(table.rows), "".join(table.headers.values()).count(".")


def _find_column_indices(row: Sequence[str], columns: HeadersByColumn) -> dict[str, int]:
    """Map each of `columns` to the index in `row` of its preferred, still unassigned header."""
    column_indices: dict[str, int] = {}
    for column, headers in columns.items():
        ranked_indices = [
            (rank, index)
            for index, cell in enumerate(row)
            if index not in column_indices.values() and (rank := _rank_header(cell, headers))
        ]
        if ranked_indices:
            column_indices[column] = min(ranked_indices)[1]
    return column_indices


def _rank_header(cell: str, headers: Sequence[str] | HeaderRule) -> tuple[int, ...] | None:
    if isinstance(headers, HeaderRule):
        return headers.rank_header(cell)
    key, keys = compute_header_key(cell[:MAX_HEADER_LENGTH]), list(map(compute_header_key, headers))
    return (keys.index(key),) if key in keys else None


def _read_body(
    body_rows: RowIterator,
    header: Sequence[str],
    header_row_number: int,
    column_indices: dict[str, int],
    keep_ragged: bool,
) -> ParsedTable:
    """Read the rows after `header` in chunks, skipping blank rows and repeated headers."""
    # The header's width without trailing empty cells.
    header_width = max(index for index, name in enumerate(header, start=1) if name.strip())
    chunks: dict[str, list[pa.Array]] = {column: [] for column in column_indices}
    row_numbers: list[int] = []
    ragged_rows: list[int] = []
    numbered_rows = enumerate(body_rows, start=header_row_number + 1)
    while chunk := list(islice(numbered_rows, TABLE_CHUNK_ROWS)):
        rows = {}
        # Accept trailing delimiters if they are the commonest layout in the chunk.
        valid_widths = (len(header), max(header_width, mode(len(row) for _, row in chunk)))
        for row_number, row in chunk:
            if len(row) == len(header) and row[0] != header[0] and row[0].strip():
                rows[row_number] = row  # fast path for a well-formed row
                continue
            if row == header or not any(map(str.strip, row)):  # concatenated files repeat headers
                continue
            if len(row) not in valid_widths or any(row[len(header) :]):
                if any(row[len(header) :]) and not keep_ragged:
                    raise SoftabsaError(
                        f"Row {row_number:,} has {len(row)} cells and the header has "
                        f"{len(header)}. Put quotes around any text that contains the delimiter."
                    )
                ragged_rows.append(row_number)
                row = [*row, *[""] * (header_width - len(row))]
            rows[row_number] = row
        row_numbers.extend(rows)
        for column, index in column_indices.items():
            cells = pa.array(list(map(itemgetter(index), rows.values())), pa.large_string())
            chunks[column].append(pc.utf8_trim_whitespace(cells))
    # Combine the chunks, because Arrow recompiles a regular expression for each chunk it searches.
    arrays = {
        column: pa.chunked_array(chunks.pop(column), pa.large_string()).combine_chunks()
        for column in column_indices
    }
    frame = pa.table(arrays).to_pandas().set_axis(pd.Index(row_numbers, dtype=int))
    headers = {column: header[index].strip() for column, index in column_indices.items()}
    return ParsedTable(frame, headers, ragged_rows)
