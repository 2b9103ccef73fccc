"""The explorer and the report in Chromium, with authentication, on the twelve-app workspace."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Thread

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from flows.nightly import nightly
from flows.server.explorer import create_explorer_server
from flows.server.session import create_listening_socket
from softabsa.app.storage.decisions import load_pending_decisions
from softabsa.app.storage.releases import REPORT_FILE, read_current_release
from tests.support.explorer import MALICIOUS_APP_NAME, MALICIOUS_TEXT, MY_APP, query_release

DESKTOP_WIDTH, PHONE_WIDTH = 1280, 390
PAGE_URLS = [
    "",
    f"reviews?app={MY_APP}&aspect=login",
    "reviews?q=%3Cscript%3Ealert(3)%3C/script%3E",
    "critical",
    "correct?id=hostile-1",  # the review with MALICIOUS_TEXT
    "overview",
    "problems",
    "incidents",
    "label",
]


@contextmanager
def serve_explorer(workspace):
    with create_listening_socket(port=0) as listener:
        server = create_explorer_server(workspace)
        (thread := Thread(target=server.run, args=[[listener.dup()]])).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/explore/"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def open_browser_page(workspace, width=DESKTOP_WIDTH):
    """Yield an authenticated page, and assert on exit that it had no script error or dialog."""
    chromium = shutil.which("chromium") or pytest.skip("Chromium is not on the PATH")
    username, _, password = workspace.get_credentials().partition(":")
    with serve_explorer(workspace) as url, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(
            base_url=url,
            http_credentials={"username": username, "password": password},
            viewport={"width": width, "height": 800},
        )
        page.set_default_timeout(120_000)
        unexpected_events = []
        page.on("pageerror", unexpected_events.append)
        page.on(
            "dialog", lambda dialog: (unexpected_events.append(dialog.message), dialog.dismiss())
        )
        yield page
        assert unexpected_events == []


def tab_to_element(page, target):
    for _ in range(120):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return
    pytest.fail(f"120 presses of Tab did not focus {target}")


def press_and_wait_for_navigation(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def assert_page_is_valid(page, width):
    """Assert no accessibility violation, no horizontal overflow and no injected HTML element."""
    results = Axe().run(page)
    assert results.violations_count == 0, f"{page.url}\n{results.generate_report()}"
    assert page.evaluate("document.documentElement.scrollWidth") == width, page.url
    assert page.locator("body :is(script, img), i:has-text('Evil')").count() == 0


@pytest.mark.parametrize("width", [DESKTOP_WIDTH, PHONE_WIDTH])
def test_pages_are_accessible_fit_viewport_and_escape_malicious_text(twelve_app_workspace, width):
    with open_browser_page(twelve_app_workspace, width) as page:
        explorer_text = ""
        for url in PAGE_URLS:
            page.goto(url or "./")
            assert_page_is_valid(page, width)
            explorer_text += page.inner_text("main")
        page.goto((twelve_app_workspace.published_directory / REPORT_FILE).as_uri())
        assert_page_is_valid(page, width)
        for text in (explorer_text, page.text_content("main")):
            assert MALICIOUS_TEXT in text
            assert MALICIOUS_APP_NAME in text


@pytest.mark.parametrize("width", [DESKTOP_WIDTH, PHONE_WIDTH])
def test_count_link_opens_counted_reviews_by_keyboard(twelve_app_workspace, width):
    expected = query_release(
        twelve_app_workspace,
        f"select review_id from complaints where app_id = '{MY_APP}' and aspect_id = 'login'"
        " and reviewed_at::date > (select max(reviewed_at)::date - 90 from reviews)"
        " order by reviewed_at desc",
    )
    with open_browser_page(twelve_app_workspace, width) as page:
        page.goto("./")
        count = page.locator("a.count[href$='aspect=login']")
        expect(count).to_have_text(str(len(expected)))
        tab_to_element(page, count)
        press_and_wait_for_navigation(page, "Enter")
        expect(page.locator("#n-matches")).to_have_text(f"{len(expected)} reviews")
        review_ids = page.locator("[data-review]").evaluate_all(
            "items => items.map(item => item.dataset.review)"
        )
        assert review_ids == [review_id for (review_id,) in expected[:25]]


def test_explorer_tracks_search_and_labels_sample_by_keyboard(writable_workspace):
    with open_browser_page(writable_workspace) as page:
        page.goto("./")
        page.keyboard.press("/")
        page.keyboard.type("pasword rejected")
        press_and_wait_for_navigation(page, "Enter")
        expect(page.locator(".review-text").first).to_contain_text("password")
        page.get_by_role("button", name="Track as a problem").click()
        expect(page.get_by_role("status")).to_contain_text("Tracked")

        page.goto("label")
        expect(page.get_by_role("button", name="Label 25")).to_be_focused()
        press_and_wait_for_navigation(page, "Enter")
        first_review_id = page.get_attribute("[data-review]", "data-review")
        login_key = page.get_by_role("radiogroup", name="Login").get_attribute("data-key")
        page.keyboard.type(login_key * 2)  # No, then Complaint, then Praise
        press_and_wait_for_navigation(page, "Enter")
        expect(page.locator("h1")).to_have_text("Review 2 of 25")
        press_and_wait_for_navigation(page, "Enter")
    [tracked_problem] = load_pending_decisions(writable_workspace, "problem")
    assert tracked_problem.content["name"] == "pasword rejected"
    praise_label, empty_label = (
        label.content for label in load_pending_decisions(writable_workspace, "label")
    )
    assert (praise_label["review_id"], praise_label["aspects"]) == (
        first_review_id,
        {"login": "positive"},
    )
    assert empty_label["aspects"] == {}


def test_correction_saved_during_run_appears_in_next_release(writable_workspace, monkeypatch):
    from flows.nightly import publish_task

    def submit_correction():
        with open_browser_page(writable_workspace, PHONE_WIDTH) as page:
            page.goto(f"reviews?app={MY_APP}&aspect=login")
            review = page.locator("[data-review]").nth(1)
            review_id = review.get_attribute("data-review")
            review.get_by_role("link", name="Correct").click()
            page.get_by_role("radiogroup", name="Login").get_by_label("No", exact=True).check()
            page.get_by_role("radiogroup", name="Fees").get_by_label("Praise").check()
            page.get_by_role("button", name="Save").click()
            expect(page.locator(":target")).to_contain_text("Corrected")
        return review_id

    def publish_after_a_correction(*arguments):
        with ThreadPoolExecutor() as pool:  # Playwright cannot share a thread with a flow
            corrected_ids.append(pool.submit(submit_correction).result())
        return publish_task(*arguments)

    corrected_ids = []
    with monkeypatch.context() as patch:
        patch.setattr("flows.nightly.publish_task", publish_after_a_correction)
        nightly(scrape=False)
    nightly(scrape=False)
    aspects = dict(
        query_release(
            writable_workspace,
            "select aspect_id, polarity from review_aspects"
            f" where review_id = '{corrected_ids[0]}'",
        )
    )
    assert (aspects["fees"], aspects.get("login")) == ("positive", None)


def test_explorer_rejects_cross_origin_post(writable_workspace):
    with (
        open_browser_page(writable_workspace) as page,
        serve_explorer(writable_workspace) as other_origin,
    ):
        page.goto("correct?id=hostile-1")  # the browser now holds the password
        action = page.url.partition("?")[0]
        form = f'<form method="post" action="{action}"><input name="id" value="hostile-1">'
        page.route(other_origin, lambda route: route.fulfill(body=form, content_type="text/html"))
        page.goto(other_origin)
        with page.expect_response(action) as response_info:
            page.evaluate("document.forms[0].submit()")
        assert response_info.value.status == 403
    assert load_pending_decisions(writable_workspace) == []


def test_stored_reports_open_and_heat_map_headers_are_sticky(twelve_app_workspace):
    run_id = read_current_release(twelve_app_workspace).run_id
    with open_browser_page(twelve_app_workspace, PHONE_WIDTH) as page:
        page.goto(f"reports/{run_id}/evidently")
        expect(page.locator("body")).to_contain_text("Drift", ignore_case=True, timeout=60_000)

        page.goto(f"reports/{run_id}")
        page.locator(".map").scroll_into_view_if_needed()
        header_scopes = page.locator(".map .scroll").evaluate(
            """box => {
                box.style.maxHeight = "160px"; box.scrollIntoView(); box.scrollTo(200, 60);
                const {left, right, top, bottom} = box.getBoundingClientRect();
                const scopeAt = (x, y) => document.elementFromPoint(x, y).closest("th")?.scope;
                return [scopeAt(left + 40, bottom - 20), scopeAt(right - 60, top + 40)];
            }"""
        )
        assert header_scopes == ["row", "col"]
