import gzip
from datetime import datetime

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from softabsa.app.config import Settings
from softabsa.app.readers import formats
from softabsa.app.readers.formats import MAX_FILE_BYTES
from softabsa.app.readers.table import read_table
from softabsa.app.readers.values import parse_dates
from softabsa.exceptions import SoftabsaError
from softabsa.utils.user_files import read_toml
from tests.unit.app.readers.test_layouts import read_reviews

SAMPLE_REVIEWS = pd.DataFrame(
    {
        "Date": [datetime(2024, 3, 14, 10, 0, 5), datetime(2024, 4, 2, 23, 59, 59)],
        "Rating": [5, 1],
        "Review": ['Café’s "fine", yes;\nreally', "NA"],
        "Version": ["1.10", "2.0"],
    }
)
SAMPLE_CSV = SAMPLE_REVIEWS.to_csv(index=False)


def write_workbook(path):
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        pd.DataFrame({"Notes": ["see the next sheet"]}).to_excel(writer, sheet_name="Notes")
        SAMPLE_REVIEWS.to_excel(writer, sheet_name="Reviews", startrow=2, startcol=1)


def create_bytes_writer(data):
    return lambda path: path.write_bytes(data)


WRITERS_BY_FORMAT = {
    **{
        encoding: create_bytes_writer(SAMPLE_CSV.encode(encoding))
        for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
    },
    "crlf": create_bytes_writer(SAMPLE_CSV.replace("\n", "\r\n").encode()),
    "cr": create_bytes_writer(SAMPLE_CSV.replace("\n", "\r").encode()),
    "preamble": create_bytes_writer(f'sep=,\n"My reviews"\n\n{SAMPLE_CSV},,,\n\n'.encode()),
    "upper-case": create_bytes_writer(
        SAMPLE_REVIEWS.rename(columns=lambda name: f"{name.upper()} ").to_csv().encode()
    ),
    "gzip": create_bytes_writer(gzip.compress(SAMPLE_CSV.encode())),
    "semicolons": lambda path: SAMPLE_REVIEWS.to_csv(
        path, sep=";", date_format="%d.%m.%Y %H:%M:%S"
    ),
    "tabs": lambda path: SAMPLE_REVIEWS.to_csv(path, sep="\t", date_format="%m/%d/%y %I:%M:%S %p"),
    "json": lambda path: SAMPLE_REVIEWS.to_json(path, orient="records", date_format="iso"),
    "json-columns": lambda path: SAMPLE_REVIEWS.to_json(path, date_format="iso"),
    "jsonl": lambda path: SAMPLE_REVIEWS.to_json(
        path, orient="records", lines=True, date_format="iso"
    ),
    "parquet": SAMPLE_REVIEWS.to_parquet,
    "xlsx": write_workbook,
}


@pytest.mark.parametrize("file_format", WRITERS_BY_FORMAT)
def test_read_review_tables_returns_same_rows_for_every_format(tmp_path, file_format):
    WRITERS_BY_FORMAT[file_format](path := tmp_path / f"reviews.{file_format}")
    reviews = read_reviews(path).reviews[["reviewed_at", "stars", "text", "app_version"]]
    assert reviews.to_numpy().tolist() == SAMPLE_REVIEWS.to_numpy().tolist()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"Date,Review\n2024-01-01,a\n", "no column for stars.*--map"),
        (b'Date,Rating,Review\n2024-01-01,5,"a\n2024-01-02,5,b\n', "line 2 has a stray quote"),
        (b"Date,Rating,Review\n03/04/2024,5,a\n", "Cannot tell.*row 2.*--date-order"),
        (b"Date,Rating,Review\n13/04/2024,5,a\n04/13/2024,5,a\n", "both day-first"),
        (b"Date,Rating,Review\n1.74933E+12,5,a\n", "rounded"),
        (b"Date,Rating,Review\n2024-01-01,5," + b"a" * 20_001, "row 2.*20,000 characters"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0", "not text in UTF-8"),
        (b'[{"text": "a"', "not valid JSON"),
        (gzip.compress(SAMPLE_CSV.encode())[:-20], "truncated"),
        (b"PK\x03\x04 and no more", "not a readable workbook"),
        (b"PAR1 and no more", "corrupt"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_review_tables_error_names_file_and_cause(tmp_path, data, cause):
    (path := tmp_path / "mine.csv").write_bytes(data)
    with pytest.raises(SoftabsaError, match=rf"mine\.csv: .*{cause}"):
        read_reviews(path)


def test_read_review_tables_rejects_oversized_plain_and_gzipped_files(tmp_path, monkeypatch):
    with (path := tmp_path / "huge.csv").open("wb") as sparse_file:
        sparse_file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(SoftabsaError, match="limit of 1 GiB"):
        read_reviews(path)
    monkeypatch.setattr(formats, "MAX_FILE_BYTES", 1000)
    path.write_bytes(gzip.compress(b"a" * 2000))
    with pytest.raises(SoftabsaError, match="limit"):
        read_reviews(path)


def test_read_table_detects_encoding_from_late_non_ascii_byte(tmp_path):
    text = "text\n" + ("a" * 999 + "\n") * 1200 + "café\n"
    (path := tmp_path / "long.csv").write_bytes(text.encode("cp1252"))
    assert read_table(path, {"text": ["text"]}, ["text"]).rows["text"].iloc[-1] == "café"


@pytest.mark.parametrize("n_rows", [1, 2000])
def test_read_table_reports_line_of_invalid_utf_8_byte(tmp_path, n_rows):
    rows = "text\n" + "it’s fine 👍\n" * n_rows
    (path := tmp_path / "joined.csv").write_bytes(rows.encode() + b"caf\xe9\nmore\n")
    with pytest.raises(SoftabsaError, match=f"not text in UTF-8.*line {n_rows + 2:,}\\. "):
        read_table(path, {"text": ["text"]}, ["text"])


def test_read_table_pads_missing_cells_and_rejects_extra_cells(tmp_path):
    columns = {"review_id": ["review id"], "text": ["text"]}
    (path := tmp_path / "sheet.csv").write_text("Review_ID,Text\n007,a\n8\n")
    assert read_table(path, columns, columns).rows.to_numpy().tolist() == [["007", "a"], ["8", ""]]
    path.write_text("review_id,text\n1,good, really\n")
    with pytest.raises(SoftabsaError, match="Row 2 has 3 cells"):
        read_table(path, columns, columns)


def test_read_review_tables_ignores_row_number_ids_and_rejects_author_as_text(tmp_path):
    (path := tmp_path / "a.csv").write_text("id,date,time,stars,text\n1,2024-03-01,9:30,★★☆☆☆,a\n")
    [row] = read_reviews(path).reviews.itertuples()
    assert pd.isna(row.review_id)
    assert (row.reviewed_at, row.stars) == (datetime(2024, 3, 1, 9, 30), 2)
    with pytest.raises(SoftabsaError, match="identify a person"):
        read_reviews(path, mapping={"text": "userName"})


DATE_FORMATS = [
    *("%Y-%m-%dT%H:%M:%SZ", "%Y/%m/%d %H:%M:%S", "%d/%m/%Y %H:%M:%S", "%m-%d-%Y %I:%M:%S %p"),
    *("%d %B %Y, %H:%M:%S", "%b %d, %Y at %I:%M:%S%p", "%a %b %d %H:%M:%S UTC %Y"),
]


@given(st.datetimes(datetime(2010, 1, 1), datetime(2030, 1, 1)), st.sampled_from(DATE_FORMATS))
def test_parse_dates_round_trips_common_formats(time, date_format):
    times = [time.replace(microsecond=0), datetime(2024, 3, 25)]
    assert list(parse_dates(pd.Series([time.strftime(date_format) for time in times]))) == times


@pytest.mark.parametrize(
    "noon_utc_text",
    ["45352.5", "1709294400", "1709294400000", "2024-03-01T17:30+05:30", "1 Mar 24 13:00 WAT"],
)
def test_parse_dates_converts_numbers_and_time_zones_to_utc(noon_utc_text):
    assert list(parse_dates(pd.Series([noon_utc_text]))) == [datetime(2024, 3, 1, 12)]


def test_parse_dates_rejects_incomplete_and_misordered_dates():
    texts = pd.Series(["March 2024", "3 May", "2024", "5", "04/13/2024", "31/02/2024", "1e999", ""])
    assert parse_dates(texts, order="day-first").isna().all()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_read_toml_accepts_windows_encodings(tmp_path, encoding):
    text = '[[apps]]\r\nid = "com.a.b"\r\nname = "Société"\r\n'
    (path := tmp_path / "softabsa.toml").write_bytes(text.encode(encoding))
    assert read_toml(path, Settings).apps[0].name == "Société"


@pytest.mark.parametrize(
    ("line", "hint"), [("taxonomy = “a”", "straight"), (r'taxonomy = "C:\Users\me"', "single")]
)
def test_read_toml_error_suggests_valid_quotes(tmp_path, line, hint):
    (path := tmp_path / "softabsa.toml").write_text(f"seed = 1\n{line}\n", encoding="utf-8")
    with pytest.raises(SoftabsaError, match=f"line 2.*{hint} quotes"):
        read_toml(path, Settings)
