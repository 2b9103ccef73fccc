"""Format detection and decoding of input files into rows of text cells."""

import csv
import gzip
import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from python_calamine import CalamineWorkbook

from softabsa.app.readers.json_records import JsonRecord, parse_json_records
from softabsa.exceptions import SoftabsaError
from softabsa.utils.user_files import detect_text_encoding

InputFile = Path | zipfile.Path
RowIterator = Iterator[Sequence[str]]

MAX_FILE_BYTES = 2**30  # after decompression
# A file may expand to the larger of these. Real reviews compress by a factor of 3 to 20.
MAX_EXPANSION_RATIO, MIN_SIZE_LIMIT_BYTES = 100, 2**25
CELL_OVERHEAD_BYTES = 16  # added for each cell, even an empty one, to the size of a decoded table
PARQUET_BATCH_ROWS = 10_000
MAX_TEXT_LENGTH = 20_000  # characters per cell; Google Play allows a few thousand
TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xlsx", ".xls", ".parquet", ".gz")
CSV_DELIMITERS = ",;\t|"
_JSON_START_PATTERN = re.compile(r"\s*(\{|\[\s*[\[\]{])")
# Matches a filled cell in a worksheet's XML, and captures its column, row, attributes and value.
_XLSX_CELL_PATTERN = re.compile(
    rb"""<(?:\w+:)?c(?=[^>]*\sr=["']([A-Z]+)(\d+))([^>]*)(?<!/)>(?!</)(?:<(?:\w+:)?v>(\d+)<)?"""
)
_SURROGATE_PATTERN = re.compile("[\ud800-\udfff]")


class StrayQuoteError(SoftabsaError):
    """CSV text cannot be split into rows, usually because of an unbalanced quote."""


def list_table_files(path: Path) -> tuple[list[InputFile], list[InputFile]]:
    """Return the table files and the other files in the zip archive at `path`.

    If `path` is not a zip archive, or is a workbook, it is itself the only table file.
    """
    if not zipfile.is_zipfile(path):
        return [path], []
    archive = zipfile.ZipFile(path)
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):  # a workbook
        return [path], []
    _check_size(sum(member.file_size for member in archive.infolist()), path.stat().st_size)
    if any(member.flag_bits & 1 for member in archive.infolist()):  # bit 0: encrypted
        raise SoftabsaError("The zip archive is password-protected. Extract it first.")
    members = (zipfile.Path(archive, name) for name in sorted(archive.namelist()))
    files: list[InputFile] = [file for file in members if file.is_file() and file.name[0] != "."]
    tables = [file for file in files if file.suffix.lower() in TABLE_SUFFIXES]
    if not tables:
        raise SoftabsaError(
            f"The zip archive contains no file that ends in {', '.join(TABLE_SUFFIXES)}."
        )
    return tables, [file for file in files if file not in tables]


def read_sheets(path: InputFile) -> Iterator[tuple[str, list[RowIterator]]]:
    """Yield each sheet's name and parses: one lazy row iterator per possible format.

    CSV has one parse per delimiter, and JSON one per record layout; the caller selects the parse
    that has the required headers. A file that is no workbook has one sheet, named "".
    """
    if isinstance(path, Path):
        _check_size(path.stat().st_size, path.stat().st_size)
    data = path.read_bytes()
    n_file_bytes = len(data)
    if data.startswith(b"\x1f\x8b"):  # gzip
        data = _decompress_gzip(data)
    if data.startswith(b"PAR1"):
        yield "", [_read_parquet_rows(data, n_file_bytes)]
    elif data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):  # xlsx, xls
        yield from ((name, [rows]) for name, rows in _read_workbook_sheets(data, n_file_bytes))
    else:
        encoding = detect_text_encoding(data)
        prefix = _open_text(data, encoding).read(1000)
        if not prefix.strip() and len(prefix) < 1000:
            raise SoftabsaError("The file is empty.")
        if _JSON_START_PATTERN.match(prefix) or path.suffix in (".json", ".jsonl"):
            yield (
                "",
                [
                    _convert_records_to_rows(records, len(data))
                    for records in parse_json_records(data.decode(encoding))
                ],
            )
        else:
            yield "", [_read_csv_rows(data, encoding, delimiter) for delimiter in CSV_DELIMITERS]


def replace_surrogates(text: str) -> str:
    """Replace lone surrogates in `text` with U+FFFD: JSON allows them, Arrow and DuckDB do not."""
    return _SURROGATE_PATTERN.sub("\ufffd", text)


def _compute_size_limit(n_file_bytes: int) -> int:
    return max(MIN_SIZE_LIMIT_BYTES, MAX_EXPANSION_RATIO * n_file_bytes)


def _check_size(n_bytes: int, n_file_bytes: int) -> None:
    """Raise if `n_bytes` of data, decoded from a file of `n_file_bytes`, exceeds a limit."""
    if n_bytes > MAX_FILE_BYTES:
        raise SoftabsaError(
            f"The uncompressed data has at least {n_bytes:,} bytes, which exceeds the limit of "
            f"{MAX_FILE_BYTES // 2**30} GiB. Split the file into parts."
        )
    if n_bytes > _compute_size_limit(n_file_bytes):
        raise SoftabsaError(
            f"The file's {n_file_bytes:,} bytes expand to at least {n_bytes:,}, which exceeds the "
            f"limit of {MAX_EXPANSION_RATIO} times its size. Remove its repeated values, or save "
            "it as uncompressed CSV."
        )


def _decompress_gzip(compressed: bytes) -> bytes:
    # Check the size in blocks first, so that an oversized file cannot exhaust memory.
    with gzip.open(io.BytesIO(compressed)) as file:
        n_bytes = 0
        while block := file.read(2**24):
            _check_size(n_bytes := n_bytes + len(block), len(compressed))
    return gzip.decompress(compressed)


def _open_text(data: bytes, encoding: str) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(data), encoding)


def _read_csv_rows(data: bytes, encoding: str, delimiter: str) -> RowIterator:
    lines = (line.rstrip(" \n") + "\n" for line in _open_text(data, encoding))
    # Without `strict`, an unbalanced quote would silently merge all later rows into one cell.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    last_line_number = 0
    try:
        for row in reader:
            last_line_number = reader.line_num
            yield row
    except UnicodeDecodeError:
        data.decode(encoding)  # raises again, with the offset in the file instead of the buffer
        raise
    except csv.Error as error:
        raise StrayQuoteError(
            f"The row at line {last_line_number + 1:,} has a stray quote, is truncated or is too "
            f"long ({error}). Fix that row."
        ) from error


def _read_workbook_sheets(data: bytes, n_file_bytes: int) -> Iterator[tuple[str, RowIterator]]:
    if data.startswith(b"PK"):  # xlsx, which is a zip archive
        _check_xlsx_size(zipfile.ZipFile(io.BytesIO(data)), n_file_bytes)
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    for name in workbook.sheet_names:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        rows = sheet.to_python(skip_empty_area=False)
        yield name, ([_format_cell(value) for value in row] for row in rows)


def _check_xlsx_size(archive: zipfile.ZipFile, n_file_bytes: int) -> None:
    """Raise if calamine would exhaust memory on `archive`.

    It allocates every cell of a sheet's bounding rectangle, and copies a shared string into each
    cell that uses it.
    """
    _check_size(sum(member.file_size for member in archive.infolist()), n_file_bytes)
    string_sizes = [
        len(item)
        for name in archive.namelist()
        if name.lower().endswith("sharedstrings.xml")
        for item in re.split(rb"<(?:\w+:)?si[>/]", archive.read(name))[1:]
    ]
    n_string_bytes = 0
    for name in filter(re.compile(r"worksheets/[^/]+$").search, archive.namelist()):
        columns, last_row, n_filled_cells = {b"A"}, 0, 0
        for cell in _XLSX_CELL_PATTERN.finditer(archive.read(name)):
            columns.add(cell[1])
            last_row = max(last_row, int(cell[2]))
            n_filled_cells += 1
            if cell[4] and b't="s"' in cell[3] and int(cell[4]) < len(string_sizes):
                n_string_bytes += string_sizes[int(cell[4])]
        last_column = max(columns, key=lambda letters: (len(letters), letters))
        n_columns = sum(26**power * (code - 64) for power, code in enumerate(last_column[::-1]))
        if last_row * n_columns > MIN_SIZE_LIMIT_BYTES // CELL_OVERHEAD_BYTES + 10 * n_filled_cells:
            raise SoftabsaError(
                f"A sheet has {n_filled_cells:,} filled cells, but extends to column "
                f"{last_column.decode()} and row {last_row}. Delete the stray cells outside its "
                "table (Ctrl+End selects the last one), or copy the table to a new workbook."
            )
    _check_size(n_string_bytes, n_file_bytes)


def _read_parquet_rows(data: bytes, n_file_bytes: int) -> RowIterator:
    """Yield the rows of a Parquet file, checking each batch's size before decoding its texts."""
    metadata = pq.read_metadata(io.BytesIO(data))
    chunks = [
        metadata.row_group(group_index).column(column_index)
        for group_index in range(metadata.num_row_groups)
        for column_index in range(metadata.num_columns)
    ]
    _check_size(sum(chunk.total_uncompressed_size for chunk in chunks), n_file_bytes)
    n_bytes = CELL_OVERHEAD_BYTES * sum(chunk.num_values for chunk in chunks)
    _check_size(n_bytes, n_file_bytes)
    # Arrow cannot read a delta-encoded text as a dictionary. No value is longer than its chunk.
    delta_chunks = [
        chunk
        for chunk in chunks
        if any("DELTA_" in name and "BYTE" in name for name in chunk.encodings)
    ]
    max_value_bytes = max((chunk.total_uncompressed_size for chunk in delta_chunks), default=1)
    batch_size = min(PARQUET_BATCH_ROWS, _compute_size_limit(n_file_bytes) // max_value_bytes)
    paths = {chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"}
    paths -= {chunk.path_in_schema for chunk in delta_chunks}
    file = pq.ParquetFile(io.BytesIO(data), read_dictionary=sorted(paths))
    yield file.schema_arrow.empty_table().flatten().column_names
    for batch in file.iter_batches(batch_size):
        columns = [column.combine_chunks() for column in pa.table(batch).flatten().columns]
        _check_size(n_bytes := n_bytes + sum(map(_measure_decoded_bytes, columns)), n_file_bytes)
        yield from zip(*map(_format_arrow_cells, columns), strict=True)


def _measure_decoded_bytes(column: pa.Array) -> int:
    if not pa.types.is_dictionary(column.type):
        return int(column.nbytes)
    return int(pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0)


def _format_arrow_cells(column: pa.Array) -> Iterable[str]:
    if pa.types.is_nested(column.type):
        return [""] * len(column)
    values = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    return map(_format_cell, values.to_pylist())


def _convert_records_to_rows(records: Iterable[JsonRecord], n_file_bytes: int) -> RowIterator:
    """Yield a header row with the union of the keys of `records`, then one row per record."""
    records = list(records)
    keys = list(dict.fromkeys(key for record in records for key in record))
    yield [_format_cell(key) for key in keys]
    _check_size(len(records) * len(keys) * CELL_OVERHEAD_BYTES, n_file_bytes)
    for record in records:
        yield [_format_cell(record.get(key)) for key in keys]


def _format_cell(value: object) -> str:
    """Return `value` as text, or "" for NaN, None and nested values."""
    if isinstance(value, float):
        return "" if value != value else repr(value).removesuffix(".0")
    if value is None or isinstance(value, dict | list):  # a nested value may name the author
        return ""
    return replace_surrogates(str(value))
