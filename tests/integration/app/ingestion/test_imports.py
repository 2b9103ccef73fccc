import json
import subprocess
import sys
from uuid import uuid4

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from click.testing import CliRunner

from flows.cli.imports import import_files, quarantine
from softabsa.exceptions import SoftabsaError
from tests.integration.app.ingestion.test_merging import query_warehouse

MINIMAL_CSV = "Date,Rating,Review\n2024-03-01,5,good\n2024-03-01,5,good\n2024-03-02,1,\n"


@pytest.fixture
def run_import(workspace, tmp_path):
    def import_texts(*texts, options=("--app", "com.a.b", "--store", "play")):
        paths = [tmp_path / f"{index}.csv" for index in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return invoke_command(import_files, *paths, *options)

    return import_texts


def invoke_command(command, *arguments):
    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_import_is_idempotent(run_import):
    assert (
        "3 read, 3 new, 0 updated, 0 already known, 0 quarantined\n  2 with text, 1 star"
        in run_import(MINIMAL_CSV)
    )
    assert "3 read, 0 new, 0 updated, 3 already known" in run_import(MINIMAL_CSV)


def test_import_requires_app_option_if_file_has_no_app(run_import):
    with pytest.raises(SoftabsaError, match="--app ID"):
        run_import(MINIMAL_CSV, options=("--store", "play"))


def test_import_resolves_apps_by_id_or_name_and_skips_other_stores(workspace, run_import):
    output = run_import(
        "App,Store,Date,Stars,Text\n"
        "gcb bank,Google Play,2024-03-01,5,a\n"
        "com.x.y,,2024-03-01,5,b\n"
        "Adom Pay,android,2024-03-01,5,c\n"
        "Adom Pay,App Store,2024-03-01,5,d\n"
        "Adom Pay,Huawei AppGallery,2024-03-01,5,e\n",
        options=("--store", "play"),
    )
    assert "5 read, 4 new, 0 updated, 0 already known, 0 quarantined, 1 from another" in output
    assert "1 for adom-pay, from Apple\n  1 for adom-pay, from Play" in output
    assert query_warehouse(workspace, "select app_id, app_name from apps order by 1") == [
        ("adom-pay", "Adom Pay"),
        ("com.modefin.gcbui", "GCB Bank"),
        ("com.x.y", "com.x.y"),
    ]


def test_import_app_option_supplies_id_for_app_name(workspace, run_import):
    run_import("Bank,Date,Stars,Text\nAdom Pay,2024-03-01,5,a\n")
    assert query_warehouse(workspace, "select app_id, app_name from apps") == [
        ("com.a.b", "Adom Pay")
    ]


@pytest.mark.parametrize(
    ("header", "values", "expected"),
    [
        ("Provider", ["MTN", "Telecel"], ["com.a.b"] * 2),
        ("query", ["id1111111111", "id2222222222"], ["id1111111111", "id2222222222"]),
    ],
)
def test_import_app_option_overrides_provider_but_not_app_ids(
    workspace, run_import, header, values, expected
):
    run_import(
        f"{header},Date,Stars,Text\n" + "".join(f"{value},2024-03-01,5,a\n" for value in values)
    )
    rows = query_warehouse(workspace, "select app_id from review_versions order by 1")
    assert [app_id for (app_id,) in rows] == expected


def test_import_reports_dropped_values_without_printing_them(workspace, run_import):
    output = run_import(
        "Date,Stars,Text,Title,Version,Likes,Reply Date\n"
        "2024-03-01,5,a,,G2.1.7,1,2024-03-02\n"
        "2024-03-01,5,b,Akosua,Akosua99,many,soon\n"
    )
    for header in ("Title", "Version", "Likes", "Reply Date"):
        assert f"1 stored without their {header}, from row 3" in output
    assert "Akosua" not in output
    stored_rows = query_warehouse(
        workspace, "select text, app_version from review_versions order by 1"
    )
    assert stored_rows == [("a", "G2.1.7"), ("b", None)]


def test_import_records_coverage_and_reply_availability_per_store(workspace, run_import):
    run_import(
        "Store,Date,Stars,Text,Reply Date\n"
        "play,2024-03-01,5,a,2024-03-02\nplay,2024-03-05,5,b,\nios,2024-03-02,5,c,\n"
    )
    coverage_query = (
        "select store, day(first_day), day(last_day), has_replies from coverage order by 1"
    )
    assert query_warehouse(workspace, coverage_query) == [
        ("apple", 2, 2, False),
        ("play", 1, 5, True),
    ]


def test_import_resolves_apple_id_from_settings_then_app_option(workspace, run_import):
    workspace.settings_file.write_text(
        '[[apps]]\nid = "com.x.y"\nname = "X"\napple_id = 1234567890\n'
    )
    run_import(
        "App ID,Link,Date,Stars,Text\nid1234567890,,2024-03-01,5,a\n999999999,,2024-03-01,5,b\n"
        ",https://apps.apple.com/gh/app/x/id1234567890,2024-03-01,5,c\n"
        "com.x.y,,2024-03-01 10:00:05,5,d\n"
    )
    query = "select app_id, store, country, precision_seconds from review_versions order by text"
    assert query_warehouse(workspace, query) == [
        ("com.x.y", "apple", None, 86_400),
        ("com.a.b", "apple", None, 86_400),
        ("com.x.y", "apple", "gh", 86_400),
        ("com.x.y", "play", None, 1),
    ]


def test_import_rolls_back_if_one_file_is_unreadable(workspace, run_import):
    with pytest.raises(SoftabsaError, match=r"1\.csv.*Nothing was imported"):
        run_import(MINIMAL_CSV, "what,is,this\n")
    assert (
        query_warehouse(workspace, "from review_versions")
        == query_warehouse(workspace, "from apps")
        == []
    )


def test_import_rejects_mostly_invalid_file_with_cause(run_import):
    with pytest.raises(SoftabsaError, match=r"rating is not 1.*row 2.*'Score'"):
        run_import("Date,Score,Text\n2024-03-01,90,a\n")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (MINIMAL_CSV, "--store play"),
        ("review_id,stars,text,date\n9000000001,5,a,2024-03-01\n", "--store play"),
        ("content,score,at,title\na,5,2024-03-01,Handy\n", "--store play"),
        ("at,score,content\n" + "".join(f"2024-03-01,{n},a\n" for n in (3, 4, 5, 9, 10)), "0-10"),
        ("at,score,content\n" + "".join(f"2024-03-01,{n},a\n" for n in range(7)), "0-10"),
        ("at,NPS score,content\n2024-03-01,5,a\n", "scale of 0-10"),
        (
            "at,score,content,url\n2024-03-01,5,a,https://apps.apple.com/app/id1111111111\n"
            "2024-03-01,5,b,https://apps.apple.com/gh/app/id2222222222\n",
            "merge the App Store apps 1111111111 and 2222222222",
        ),
        (
            json.dumps(
                dict.fromkeys(["Adom", "Sika"], 2 * [{"content": "a", "score": 5, "at": 2e9}])
            ),
            r"different apps \(Adom, Sika\)",
        ),
    ],
)
def test_import_rejects_file_whose_store_scale_or_app_is_in_doubt(run_import, text, cause):
    with pytest.raises(SoftabsaError, match=cause):
        run_import(text, options=("--app", "com.a.b"))


def test_import_reports_unused_columns_and_converts_times_without_zone(workspace, run_import):
    text = (
        "at,score,content,Mood\n2024-03-01 02:00:05,5,a,x\n2024-03-01T02:00:05Z,5,b,x\n"
        "2024-03-01,5,c,x\n"
    )
    output = run_import(text, options=("--app", "com.a.b", "--dry-run"))
    assert "1 with a time that has no zone, taken as UTC" in output
    assert "Columns not used: Mood" in output
    run_import(text, options=("--app", "com.a.b", "--timezone", "Africa/Nairobi"))
    query = "select reviewed_at::varchar from review_versions order by text"
    assert query_warehouse(workspace, query) == [
        ("2024-02-29 23:00:05",),
        ("2024-03-01 02:00:05",),
        ("2024-03-01 00:00:00",),
    ]


def test_import_needs_no_store_option_for_total_row_or_fullwidth_store_name(run_import):
    text = "Date,Star,Comment,OS\n2024-03-01,5,a,ｉｏｓ\n2024-03-01,1,b,android\nTotal,6,,\n"
    output = run_import(text, options=("--app", "com.a.b"))
    assert "1 for com.a.b, from Apple\n  1 for com.a.b, from Play\n  1 quarantined" in output


def test_import_replaces_vendor_id_with_store_id(workspace, run_import):
    store_id, template = str(uuid4()), "review_id,at,score,content\n{},2024-03-01 02:00:05,5,a\n"
    run_import(template.format("v-17"), template.format(store_id), template.format("v-17"))
    assert query_warehouse(workspace, "select review_id from review_versions") == [(store_id,)]


def test_import_takes_app_and_store_from_sheet_names(workspace, tmp_path):
    review = pd.DataFrame([{"Date": "2024-03-01", "Rating": 5, "Review": "a"}])
    with pd.ExcelWriter(path := tmp_path / "apps.xlsx") as writer:
        for name in ("Adom Pay iOS", "Adom Pay (Android)", "Sika - March 2024"):
            review.to_excel(writer, sheet_name=name)
        review[:0].to_excel(writer, sheet_name="Empty")
        review[["Date"]].to_excel(writer, sheet_name="Notes")
    assert "Sheets not used: Notes" in invoke_command(import_files, path, "--store", "play")
    assert query_warehouse(workspace, "select app_id, store from review_versions order by all") == [
        ("adom-pay", "apple"),
        ("adom-pay", "play"),
        ("sika", "play"),
    ]


# Imports each file in its arguments, prints the errors, and then the peak memory in MiB.
IMPORT_SCRIPT = """
import re, sys
from click.testing import CliRunner
from flows.cli import cli
for path in sys.argv[1:]:
    print(CliRunner().invoke(cli, ["import", path, "--app", "com.a.b"]).exception)
print(int(re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1]) // 1024)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_import_rejects_small_files_that_expand_within_memory_cap(workspace, tmp_path):
    long_text, n_rows = "ab " * 6000, 50_000
    texts = pa.DictionaryArray.from_arrays([0] * n_rows, [long_text])
    table = pa.table({"content": texts, "score": [5] * n_rows, "at": ["2024-03-01"] * n_rows})
    pq.write_table(table, tmp_path / "dictionary.parquet", store_schema=False)
    pq.write_table(
        table[:5000].set_column(0, "content", texts[:5000].dictionary_decode()),
        tmp_path / "delta.parquet",
        use_dictionary=False,
        column_encoding={"content": "DELTA_BYTE_ARRAY"},
    )
    for name, n_sheet_rows in (("stray", 5), ("shared", 5000)):
        with xlsxwriter.Workbook(tmp_path / f"{name}.xlsx") as workbook:
            sheet = workbook.add_worksheet()
            sheet.write_row(0, 0, table.column_names)
            for row_index in range(1, n_sheet_rows):
                sheet.write_row(row_index, 0, [long_text, 5, "2024-03-01"])
            sheet.write("AE1048576", "x" if name == "stray" else None)
    names = ["stray.xlsx", "shared.xlsx", "dictionary.parquet", "delta.parquet"]
    command = [sys.executable, "-c", IMPORT_SCRIPT, *(tmp_path / name for name in names)]
    stray_error, *errors, peak_mib = subprocess.check_output(command, text=True).splitlines()
    assert "column AE and row 1048576" in stray_error
    assert ["expand to at least" in error for error in errors] == [True] * 3
    assert int(peak_mib) < 800


def test_import_accepts_header_only_file(run_import):
    assert "0 read" in run_import("Date,Rating,Review\n")


def test_import_dry_run_prints_mapping_and_stores_nothing(workspace, run_import):
    options = ("--app", "com.a.b", "--map", "text=Said", "--date-order", "month-first", "--dry-run")
    options += ("--store", "play")
    text = "Date,Rating,Said\n03/04/2024,5,ring 0244123456\n"
    output = run_import(text, options=options)
    assert "<- Said" in output
    assert "2024-03-04 00:00:00  com.a.b  5/5  -  ring [phone]" in output
    assert list(workspace.root.iterdir()) == []
    run_import(MINIMAL_CSV)
    run_import(text, options=options)
    assert len(query_warehouse(workspace, "from review_versions")) == 3


def test_quarantine_lists_invalid_rows_once_without_names(workspace, run_import):
    text = (
        "Date,Rating,Review,userName,replyContent\n"
        + "2024-03-01,5,good,Akosua,Dear Akosua\n" * 2
        + "2024-03-01,5,good, really,Akosua,\n2024-03-01,Akosua,Akosua,,\n"
    )
    assert "2 quarantined" in run_import(text, text)
    listing = invoke_command(quarantine).splitlines()
    assert "0.csv, row 4, com.a.b: the row has more or fewer cells" in listing[0]
    assert "row 5, com.a.b: the rating is missing" in listing[1]
    assert listing[2] == "Rows in quarantine: 2."
    assert not any(b"Akosua" in file.read_bytes() for file in workspace.root.rglob("*.*"))


def test_import_masks_author_and_personal_data_before_storing(workspace, run_import):
    run_import(
        "Date,Rating,Review,userName\n2024-03-01,5,Zorblat Quenby,zorblat quenby\n"
        "2024-03-02,1,Hello am Naomi Quenby of GA-183-8164,\n"
    )
    assert query_warehouse(workspace, "select text from review_versions order by stars") == [
        ("Hello am [name] of [address]",),
        ("[name]",),
    ]
    assert not any(b"Quenby" in file.read_bytes() for file in workspace.root.rglob("*.*"))


def test_import_merges_edited_play_console_rating(workspace, run_import):
    csv_template = (
        "Package Name,Device,Review Submit Date and Time,Review Last Update Date and Time,"
        "Star Rating,Review Text,Review Link\ncom.a.b,a10,2024-03-01T10:00:05Z,{},{},,\n"
    )
    run_import(
        csv_template.format("2024-04-02T09:00:01Z", 1),
        csv_template.format("2024-03-01T10:00:05Z", 5),
    )
    assert query_warehouse(workspace, "select stars, text from latest_versions(current_date)") == [
        (1, None)
    ]


@pytest.mark.parametrize(
    ("name", "n_rows", "n_with_text"),
    [
        ("play-console.csv", 3, 2),
        ("play-console-resaved.csv", 300, 149),
        ("appfollow.csv", 200, 200),
        ("scraper-pandas-index.csv", 199, 199),
        ("scraper-epoch-millis.json", 200, 200),
        ("node-scraper.json", 50, 50),
    ],
)
def test_import_reads_real_exports(workspace, real_data_directory, name, n_rows, n_with_text):
    path = real_data_directory / "formats" / name
    invoke_command(import_files, path, path, "--app", "com.a.b")
    count_query = "select count(*), count(distinct review_id), count(text) from review_versions"
    assert query_warehouse(workspace, count_query) == [(n_rows, n_rows, n_with_text)]
    assert b"Reviewer Name" not in workspace.warehouse_file.read_bytes()
