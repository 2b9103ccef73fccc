import codecs
import csv
import io
import json
import subprocess
import sys
import unicodedata
from datetime import datetime, timedelta
from html import unescape

import click
import duckdb
import pytest
from click.testing import CliRunner
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from openpyxl import load_workbook

from flows.cli import cli
from softabsa.app.escaping import escape_for_markdown, escape_for_spreadsheet, escape_for_terminal
from softabsa.app.output import print_table
from softabsa.app.publishing import status
from softabsa.app.storage.releases import RELEASE_DATABASE_FILE
from softabsa.app.workspace import get_utc_now
from softabsa.exceptions import SoftabsaError

# The only four-star review of the test release has the malicious text.
MALICIOUS_ROW_SQL = (
    "select text, -1 as n, [text] as texts, 'nan'::double as x from reviews where stars = 4"
)
TEXT_STRATEGY = st.text(
    st.sampled_from("a1 .\n\r\t\x1b\x9b\\`*_[]()<>#+-!|~&;=@:/") | st.characters()
)


def run_cli(*arguments):
    return CliRunner().invoke(cli, arguments, catch_exceptions=False, color=True).output


def has_control_characters(text):
    return any(unicodedata.category(character) == "Cc" for character in text.replace("\n", ""))


@pytest.mark.usefixtures("use_published_workspace")
class TestCommands:
    def test_sql_runs_query_by_name_number_or_file(self, tmp_path):
        file = tmp_path / "mine.sql"
        file.write_text(run_cli("sql", "praise", "--show"), encoding="utf-16")
        assert run_cli("sql", "praise") == run_cli("sql", "6") == run_cli("sql", str(file))
        assert "Trust: poor. The newest review is" in run_cli("sql", "praise")
        assert "Speed" in run_cli("sql", "praise")
        assert "What do they praise?" in run_cli("sql")

    def test_sql_and_status_escape_review_text(self):
        for output in (run_cli("sql", MALICIOUS_ROW_SQL), run_cli("status")):
            assert "[link](http://x) [red]" in output
            assert not has_control_characters(output)

    def test_sql_csv_escapes_formulas(self):
        output = run_cli("sql", MALICIOUS_ROW_SQL, "--format", "csv")
        [row] = csv.DictReader(io.StringIO(output))
        assert row["text"].startswith("'=cmd()")
        assert row["n"] == "-1"
        assert not has_control_characters(output)

    @pytest.mark.parametrize("delimiter", ";\t")
    def test_sql_csv_has_no_formula_if_split_on_another_delimiter(self, delimiter):
        query = """select 'r1' as id, unnest(['fine;=1+1', e'a;"@b;\\n+1,\\t -2']) as text"""
        output = run_cli("sql", query, "--format", "csv")
        assert "r1,fine;'=1+1" in output
        cells = [
            cell for row in csv.reader(io.StringIO(output), delimiter=delimiter) for cell in row
        ]
        assert [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))] == []

    def test_sql_csv_file_starts_with_utf8_bom(self, tmp_path):
        run_cli("sql", "select 'Ɛyɛ ₵5' as text", "--out", str(tmp_path / "a.csv"))
        assert (tmp_path / "a.csv").read_bytes() == codecs.BOM_UTF8 + "text\nƐyɛ ₵5\n".encode()

    def test_sql_xlsx_keeps_types_and_writes_no_formula(self, tmp_path):
        query = (
            "select text, -1 as n, '4.10' as version, reviewed_at, 'nan'::double as x, true as b,"
            " 'http://x' as address from reviews where stars = 4"
        )
        run_cli("sql", query, "--format", "xlsx", "--out", str(tmp_path / "a.xlsx"))
        header, (text, *other_cells) = load_workbook(tmp_path / "a.xlsx").active.rows
        assert header[0].value == "text"
        assert (text.data_type, text.value[:15]) == ("s", "=cmd() <script>")
        noon = datetime(2025, 6, 18, 12)
        assert [cell.value for cell in other_cells] == [-1, "4.10", noon, None, True, "http://x"]
        assert other_cells[-1].hyperlink is None

    def test_sql_xlsx_over_row_limit_keeps_existing_file(self, tmp_path, monkeypatch):
        monkeypatch.setattr("softabsa.app.output.MAX_SHEET_ROWS", 5)
        (file := tmp_path / "a.xlsx").write_text("kept")
        with pytest.raises(SoftabsaError, match="Use CSV"):
            run_cli("sql", "from range(5)", "--out", str(file))
        assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]

    def test_sql_xlsx_requires_output_file(self):
        assert "Name it with --out" in run_cli("sql", "1", "--format", "xlsx")

    def test_sql_json_preserves_values(self, malicious_text):
        output = run_cli("sql", MALICIOUS_ROW_SQL, "--format", "json")
        assert json.loads(output) == [
            {"text": malicious_text, "n": -1, "texts": [malicious_text], "x": None}
        ]
        assert not has_control_characters(output)

    @pytest.mark.parametrize(
        ("query", "message"),
        [
            ("select nothing from reviews", "nothing"),
            ("drop table reviews", "read-only"),
            ("prase", "neither SQL nor a question"),
            ("absent.sql", "Cannot read absent.sql"),
            ("-- a comment", "empty"),
        ],
    )
    def test_sql_reports_invalid_query(self, query, message):
        with pytest.raises(SoftabsaError, match=message):
            run_cli("sql", query)

    def test_status_shows_a_failed_scrape_and_open_alerts(self):
        assert "the latest failed" in run_cli("status")
        assert "Open alerts: 1" in run_cli("status")

    def test_status_warns_of_an_old_release(self, monkeypatch):
        assert "over a day old" not in run_cli("status")
        monkeypatch.setattr(status, "get_utc_now", lambda: get_utc_now() + timedelta(hours=25))
        assert "over a day old" in run_cli("status")

    def test_sql_and_status_avoid_slow_imports_and_read_locked_release(self, published_workspace):
        script = (
            "import sys; from flows.cli import cli\n"
            "for command in (['status'], ['sql', '15']): cli(command, standalone_mode=False)\n"
            "assert not {'numpy', 'pandas', 'prefect', 'pydantic'} & set(sys.modules)"
        )
        with duckdb.connect(published_workspace.published_directory / RELEASE_DATABASE_FILE):
            assert b"Alpha" in subprocess.check_output([sys.executable, "-c", script])


@pytest.mark.parametrize("command", [["status"], ["sql", "1"], ["rollback"]])
def test_command_reports_missing_release(workspace, command):
    with pytest.raises(SoftabsaError, match="Nothing is published"):
        run_cli(*command)


@given(TEXT_STRATEGY)
@example("1. <b>x</b> ![a](http://b) &amp; `c` | d")
def test_escape_for_markdown_renders_text_literally(text):
    html = MarkdownIt().enable(["table", "strikethrough"]).render(escape_for_markdown(text))
    inner_html = html.removeprefix("<p>").removesuffix("</p>\n")
    assert "<" not in inner_html
    assert unescape(inner_html) == escape_for_terminal(text)


@given(TEXT_STRATEGY)
def test_escaping_removes_control_characters_and_formulas(text):
    assert not has_control_characters(escape_for_terminal(text))
    assert not escape_for_spreadsheet(text).lstrip().startswith(("=", "+", "-", "@"))


@pytest.mark.parametrize("n_columns", [60, 80, 120])
def test_print_table_does_not_wrap_ids(n_columns, monkeypatch, capsys):
    review_id = "01234567-89ab-cdef-0123-456789abcdef"
    monkeypatch.setenv("COLUMNS", str(n_columns))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    print_table(["review_id", "text"], [[review_id, "the code never comes " * 20]])
    output = capsys.readouterr().out
    assert review_id in output
    assert max(map(len, click.unstyle(output).splitlines())) <= n_columns
