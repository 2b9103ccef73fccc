import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from softabsa.app.config import Settings
from softabsa.app.storage.releases import REPORT_FILE
from softabsa.app.web.report import write_report
from softabsa.app.workspace import Workspace

# Adds a flagged critical complaint and an MCC alert, and ends the coverage of gamma early.
EXTRA_SQL = """
insert into history.critical_changes (
    run_id, position, review_id, app_id, aspect_id, changed_on, status, reason
) select run_id, 1, '6-0', 'alpha', 'unauthorised_debits', '2025-06-19', 'flagged', '' from runs;
insert into alerts (alert_id, run_id, kind, message, raised_at)
values ('a2', 'r', 'mcc', 'MCC is 0.41 (p = 4e-11).', '2025-06-19');
update coverage set last_day = '2025-05-31' where app_id = 'gamma';
"""


@contextmanager
def open_report(directory):
    """Yield the report in offline Chromium, and the list of its log, dialog and request events."""
    chromium = shutil.which("chromium") or pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        events = []
        for event in ("console", "pageerror", "dialog", "request"):
            page.on(event, lambda _, event=event: events.append(event))
        page.goto((directory / REPORT_FILE).as_uri())
        yield page, events


@pytest.fixture(scope="module")
def release_directory(tmp_path_factory, publish):
    workspace = Workspace(tmp_path_factory.mktemp("report"))
    workspace.settings_file.write_text('my_app = "alpha"')
    return publish(workspace, extra_sql=EXTRA_SQL)


@pytest.fixture(scope="module")
def page_and_events(release_directory):
    with open_report(release_directory) as page_and_events:
        yield page_and_events


@pytest.fixture
def page(page_and_events):
    page_and_events[0].set_viewport_size({"width": 1280, "height": 800})
    return page_and_events[0]


def test_report_makes_no_further_requests_and_logs_nothing(page_and_events):
    assert page_and_events[1] == ["request"]  # for the report file itself


def test_report_escapes_reviews_and_app_names(page):
    assert "<script>alert(1)</script>" in page.inner_text(".critical")
    assert "Silent <script>" in page.inner_text("#health")
    assert page.locator("script, img, main a").count() == 0
    assert not {"\x1b", "\u202e"} & set(page.content())


def test_report_starts_with_trust_level_and_problems_of_my_app(page):
    assert page.inner_text("#trust").startswith("Do not rely on these metrics. The newest review")
    first_section = " ".join(page.locator("section").first.inner_text().split())
    assert first_section.startswith(
        "Top problems of Alpha From 82 written reviews in the 90 days to 20 Jun"
    )
    assert (
        "The code never arrives 24 reviews report this, which is 29% of those read."
        in first_section
    )


def test_report_navigation_lists_section_headings(page):
    assert page.locator("nav a").all_inner_texts() == page.locator("h2").all_inner_texts()


def test_report_collapses_test_statistics(page):
    assert "p = 4e-11" in page.text_content("#attention")
    assert not re.search("p = |MCC is|distance", page.inner_text("body"))


def test_report_count_opens_its_reviews(page):
    page.locator("#problems .count").first.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("Alpha: The code never arrives")
    assert page.get_by_role("dialog").locator("li:has(mark)").count() == 24
    page.keyboard.press("Escape")
    counts_and_list_lengths = page.locator(".count").evaluate_all(
        "buttons => buttons.map(button => [parseInt(button.textContent),"
        " button.popoverTargetElement.lastElementChild.children.length])"
    )
    assert len(counts_and_list_lengths) > 10
    assert all(count == list_length for count, list_length in counts_and_list_lengths)


def test_report_truncates_long_review_lists(release_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("softabsa.app.web.report.MAX_EMBEDDED_REVIEWS", 150)
    write_report(shutil.copytree(release_directory, tmp_path / "copy"), Settings())
    html = (tmp_path / "copy" / REPORT_FILE).read_text()
    assert 50 < html.partition("popover role")[2].count("<li>") <= 150
    assert "These are the newest 10" in html


def test_report_groups_peers_and_does_not_rank_small_samples(page):
    assert page.locator(".groups th").all_text_contents() == ["bank", "several countries"]
    assert "▲ 29%" in page.locator(".heat tbody tr").first.inner_text()
    assert "under 30 readable reviews in the 90 days to 20 Jun 2025: Tiny" in page.inner_text(
        "#map"
    )
    assert "Too few reviews to tell" in page.locator(".app", has_text="Tiny").inner_text()
    alpha = page.locator(".app", has_text="Alpha")
    assert "−0.93★" in alpha.inner_text()
    assert alpha.locator("h4").all_inner_texts() == ["Login", "Fees"]  # Debits has one complaint


def test_report_distinguishes_not_covered_from_zero(page):
    week_text = page.inner_text("#week")
    assert re.search(r"No review was written for (?!.*Gamma).*Tiny", week_text)
    assert "Not covered, so nothing is known: Gamma and Silent" in week_text
    assert "in the 28 days to 20 Jun 2025" in page.inner_text("#attention")
    assert "Not covered, in whole or in part: Silent <script> and Gamma" in page.inner_text(
        "#attention"
    )


@pytest.mark.parametrize("width", [360, 1280])
def test_report_has_no_horizontal_overflow(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == width
