"""Runs the SQL, TOML, Python and shell examples of README.md and docs/, and checks their links."""

import re
import shlex
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from pydantic import SecretStr

from flows.cli import cli
from softabsa.app.config import Settings
from softabsa.taxonomy.schema import Taxonomy
from softabsa.utils.user_files import read_toml
from tests.support.fake_play import run_fake_play_server
from tests.support.workspaces import (
    load_small_review_sample,
    query_published_tables,
    write_workspace_settings,
)

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Commands whose arguments are parsed but not run: they are slow, never exit, or delete data that
# later commands need. Each has its own tests.
PARSE_ONLY_COMMANDS = {"demo", "up", "study", "explore", "forget", "remove-app", "imports"}
# Command prefix -> pattern of its output on the small sample. The longest matching prefix applies.
EXPECTED_OUTPUT_PATTERNS = {
    "backup": r"Saved 4\d\d reviews and \d+ labels",
    "check-apps": "Kente Bank +Play en +com.example.kentebank",
    "critical": r"[1-9]\d* flagged and \d+ borderline",
    "digest": "Kente Bank",
    "digest --send": "Nothing was sent",
    "fetch": "are ready",
    "import": r"[1-9]\d* read, .* 0 quarantined",
    "labels import": r"Stored labels for [1-9]\d+ reviews",
    "labels sample": r"Wrote [1-9]\d+ reviews",
    "predict": "Scored 451 reviews",
    "problems": "app_slow",
    "problems hide": 'Hid "',
    "problems merge": 'Merged ".+" into "Sluggish"',
    "problems rename": 'Renamed ".+" to "Sluggish"',
    "problems restore": 'Restored "',
    "quarantine": "Rows in quarantine: 0",
    "restore": r"Restored 4\d\d reviews into",
    "rollback": "is published again",
    "rollback --release-model": "is no longer pinned",
    "run": "Published in",
    "scan": r"Kente Bank: 1\d\d listed",
    "search": r"Found \d+ of 451 reviews|(?s:review_id,.*password)",
    "sql": "Kente Bank|Saved |from version_sentiment|associated_stars_lost|costliest-aspects",
    "status": "^Trust: ",
    "taxonomy": 'taxonomy = "taxonomies/',
    "taxonomy preview": "No aspect is new or changed",
    "track": r"Tracking it as tracked-\w+",
}
# Tables and schemas whose example queries return no rows after one run on the small sample: they
# need user labels, user decisions, a surge, a second run or more reviews.
EMPTY_AFTER_FIRST_RUN = ("corrected_rates", "critical_changes", "first_published", "without_surges")


def get_page_name(page):
    return page.stem


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def build_code_block_params(language):
    return [
        pytest.param(code, id=f"{page.stem}-{index}")
        for page in PAGES
        for index, code in enumerate(extract_code_blocks(page, language))
    ]


@pytest.fixture
def example_workspace(fitted_workspace, tmp_path, monkeypatch):
    """A fitted workspace, with the files that the examples name in the working directory."""
    monkeypatch.chdir(tmp_path)
    reviews = load_small_review_sample()
    reviews.to_csv("reviews.csv", index=False)
    reviews[:9].to_csv("reviews_*.csv", index=False)
    new_reviews = reviews[:9].assign(review_id=lambda rows: "exported-" + rows["review_id"])
    new_reviews.drop(columns="app_id").to_json("scraped.json", orient="records", date_format="iso")
    reviews[:9].rename(columns={"text": "Said"}).to_excel("mine.xlsx", index=False)
    return fitted_workspace


@pytest.mark.parametrize("query", build_code_block_params("sql"))
def test_sql_example_returns_a_value_in_every_column(first_run_workspace, query):
    rows = query_published_tables(first_run_workspace, query)
    if any(table in query for table in EMPTY_AFTER_FIRST_RUN):
        assert rows.empty
    else:
        assert rows.columns[rows.isna().all()].tolist() == []


def contains_values(actual, expected):
    """Return whether the parsed model `actual` contains every value of the raw TOML `expected`."""
    if isinstance(expected, dict):
        fields = actual if isinstance(actual, dict) else dict(actual)
        return all(contains_values(fields[key], value) for key, value in expected.items())
    if isinstance(expected, list):
        return all(any(contains_values(element, item) for element in actual) for item in expected)
    actual_text = actual.get_secret_value() if isinstance(actual, SecretStr) else str(actual)
    return str(expected) == actual_text


@pytest.mark.parametrize("text", build_code_block_params("toml"))
def test_toml_example_loads_with_its_documented_values(tmp_path, text):
    (file := tmp_path / "example.toml").write_text(text)
    document = tomllib.loads(text)
    if "aspects" not in document:
        assert contains_values(read_toml(file, Settings), document)
        return

    aspects = {aspect.id: aspect for aspect in Taxonomy.load(file).aspects}
    assert aspects.keys().isdisjoint(document.get("remove", []))
    for entry in document["aspects"]:
        assert set(aspects[entry["id"]].terms).isdisjoint(entry.pop("remove_terms", []))
        assert contains_values(aspects[entry["id"]], entry)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_code_blocks(page, "python")], ids=get_page_name
)
def test_python_example_gives_documented_result(example_workspace, page, monkeypatch, capsys):
    monkeypatch.setattr(
        "softabsa.estimator.user_cache_path", lambda name: example_workspace.encoders_directory
    )
    exec("".join(extract_code_blocks(page, "python")), namespace := {})
    output = capsys.readouterr().out

    # Each page's example is identified by the variables that it defines.
    match namespace:
        case {"absa": absa, "lsa": lsa}:
            assert absa.topics.substrate is lsa
        case {"absa": absa}:
            mentions = absa.predict(["easy to use the charges are too high"]).set_index("aspect_id")
            assert mentions.loc["fees", "polarity"] == "negative"
        case {"finder": finder}:
            leak_label, cold_label = finder.labels_[[0, -1]]
            assert leak_label != cold_label
            assert finder.labels_.tolist() == [leak_label] * 4 + [cold_label] * 4
        case {"play": play}:
            assert (output, len(play.reviews)) == (f"{play.base_url}\n", 901)
        case {"months": months}:
            assert (months["app_id"].nunique(), set(months["grain"])) == (4, {"month"})
        case _:
            pytest.fail("Add a case with the expected result of this example.")


def test_shell_examples_print_expected_output(example_workspace, softabsa):
    script = "".join(code for page in PAGES for code in extract_code_blocks(page, "sh"))
    lines = script.replace("$(date +%F)", "today").splitlines()
    commands = [shlex.split(line, comments=True) for line in lines]
    commands = [words[1:] for words in commands if words[:1] == ["softabsa"]]
    assert len(commands) > 15

    with run_fake_play_server(load_small_review_sample()) as play_server:
        write_workspace_settings(example_workspace, play_server.base_url)
        for words in commands:
            if words[0] in PARSE_ONLY_COMMANDS:
                files = ["reviews.csv" if word.endswith(".csv") else word for word in words[1:]]
                cli.get_command(None, words[0]).make_context(words[0], files)
                continue
            is_redirected = ">" in words
            output = softabsa(*(words[:-2] if is_redirected else words))
            command_line = " ".join(words)
            prefix = max(filter(command_line.startswith, EXPECTED_OUTPUT_PATTERNS), key=len)
            assert re.search(EXPECTED_OUTPUT_PATTERNS[prefix], output), (words, output)
            if is_redirected:
                Path(words[-1]).write_text(output)
            if words[:2] == ["labels", "sample"]:
                sheet = pd.read_csv(words[-1]).assign(aspect="fees", polarity="negative")
                sheet.to_csv(words[-1], index=False)


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_links_resolve_to_existing_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked_file = page.parent / target if target else page
        assert linked_file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked_file.read_text(), re.M)
            assert anchor in {
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            }
