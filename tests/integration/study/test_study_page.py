import shutil
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from softabsa.app.web.study_page import render_study_page
from softabsa.study.imbalance import FOCAL_STRATEGY

TITLE = "<img src=x onerror=alert(1)>.csv"


@pytest.fixture(scope="module")
def page(study_results, gold_results):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.set_content(
            render_study_page(
                replace(study_results, gold_results=gold_results, n_labelled_reviews=80), TITLE
            )
        )
        yield page


def test_study_page_contains_all_tables_and_figures(page):
    expected = {f"Figure {label}" for label in (1, 2, 3, 4, 5, 6, "7a", "7b", 8)}
    expected |= {"Tables 2 and 3", *(f"Table {label}" for label in "1ABCDEFG")}
    assert expected <= set(page.locator(".eyebrow").all_text_contents())


def test_study_page_is_self_contained_and_escapes_title(page):
    assert page.locator("[src], script, link:not([href^='data:'])").count() == 0
    assert page.locator("header bdi").text_content() == TITLE
    for link in page.locator("a").all():
        assert page.locator(link.get_attribute("href")).count() == 1


def test_study_page_shows_strategy_mccs(page, study_results):
    row = page.locator("#remedies tr", has=page.get_by_text(FOCAL_STRATEGY, exact=True))
    mccs = [metrics.mcc for metrics in study_results.heads.metrics_by_strategy[FOCAL_STRATEGY]]
    assert f"{np.mean(mccs):.2f} ± {np.std(mccs, ddof=1):.2f}" in row.inner_text()
    assert row.locator(".dots i").count() == 10  # one dot per seed
    assert "random sample" not in page.content()


def test_study_page_colours_gain_only_if_interval_excludes_zero(page, gold_results):
    for name, gain in gold_results.head_comparison.mcc_gains.items():
        cell = page.locator("#gold tr", has=page.get_by_text(name, exact=True)).locator("td").last
        assert cell.inner_text().replace("−", "-").startswith(f"{gain.value:+z.2f}")
        # "n" is the class of a numeric cell; a coloured cell has a second class.
        assert (cell.get_attribute("class").split() == ["n"]) == (gain.low <= 0 <= gain.high)


@pytest.mark.parametrize("width", [360, 800, 1400])
def test_study_page_has_no_horizontal_overflow(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_study_page_explains_skipped_experiments(study_results):
    heads = replace(
        study_results.heads,
        metrics_by_strategy=study_results.heads.metrics_by_strategy | {"ADASYN": []},
    )
    html = render_study_page(replace(study_results, heads=heads), "reviews.csv")
    assert "The oversampler could not generate samples" in html
    assert "pip install '.[bertopic]'" in html
    assert "The file has no labels" in html
