from datetime import date

import pytest

from softabsa.app.publishing.queries import load_bundled_queries
from softabsa.app.storage.releases import REPORT_FILE
from softabsa.app.workspace import Workspace

TOO_FEW_REVIEWS = "too few to tell"
MISSING_OTP_PROBLEM, HIGH_FEES_PROBLEM = "The code never arrives", "Transfers cost too much"

# By bundled query: the columns to compare, and the expected first rows, computed by hand from
# REVIEW_GROUPS in tests/support/publishing.py.
EXPECTED_RESULTS = {
    "costliest-aspects": (
        "app_name aspect associated_stars_lost",
        [
            ("Alpha", "Login", round(76 / 82, 3)),
            ("Alpha", "Fees", round(21 / 82, 3)),
            ("Alpha", "Debits", round(4 / 82, 3)),
            ("Beta", "Login", 0.2),
            ("Gamma", "Login", 0.8),
            ("Multi", "Login", 4),
            ("Silent <script>", "not covered", None),
            ("Tiny", TOO_FEW_REVIEWS, 4),
        ],
    ),
    "rating-change": (
        "period_start rating_change aspect_name associated_change verdict",
        [
            (date(2025, 5, 1), -1.6, "Login", -1.1, "worse"),
            (date(2025, 5, 1), -1.6, "Fees", -0.5, "worse"),
        ],
    ),
    "login-by-version": (
        "app_version n_reviews previous_version rate_gap verdict",
        [
            ("4.10", 40, "4.9", 0.4, "worse"),
            ("4.9", 40, None, None, TOO_FEW_REVIEWS),
            ("unknown", 2, None, None, None),
        ],
    ),
    "behind-peers": (
        "app_name aspect_name n_peers peer_complaint_rate verdict",
        [("Alpha", "Fees", 2, 0, "worse"), ("Alpha", "Login", 2, 0.125, "worse")],
    ),
    "emerging-topics": ("trend", []),  # no baseline period is covered
    "praise": ("app_name aspect_name n_positive n_reviews", [("Alpha", "Speed", 56, 82)]),
    "spikes": ("app_name aspect_name observed", [("Alpha", "Login", 20)]),
    "reviews-behind": ("app_name aspect_name review_id", [("Multi", "Login", "13-0")]),
    "unanswered": (
        "aspect_name n_complaints n_replied median_hours_to_reply median_days_unanswered",
        [("Login", 24, 10, 6, 41), ("Fees", 11, 0, None, 41), ("Debits", 1, 0, None, 2)],
    ),
    "after-a-reply": (
        "is_after_reply n_edits n_raised mean_star_change caution",
        [(True, 1, 1, 3, TOO_FEW_REVIEWS), (False, 1, 0, -2, TOO_FEW_REVIEWS)],
    ),
    "hidden-complaints": ("app_name stars aspects", [("Alpha", 4, ["Fees"])]),
    "money-complaints": ("aspect_name app_name n_complaints", [("Debits", "Alpha", 1)]),
    "fraud-signs": (
        "app_name aspect_name n_in_90_days n_ever",
        [("Alpha", "Debits", 1, 1)],
    ),
    "one-app-or-all": (
        "period_start aspect_name market_rate worse_app_names reach",
        [(date(2025, 5, 5), "Login", 0.25, ["Alpha"], "one provider")],
    ),
    "trust": (
        "app_name covered_until is_last_scrape_complete n_reviews opinion_rate trust",
        [("Alpha", date(2025, 6, 20), False, 82, 1, "poor")],
    ),
    "top-problems": (
        "app_name problem_name n_reports n_read",
        [
            ("Alpha", MISSING_OTP_PROBLEM, 24, 82),
            ("Alpha", HIGH_FEES_PROBLEM, 11, 82),
            ("Beta", MISSING_OTP_PROBLEM, 10, 200),
        ],
    ),
    "what-grew": (
        "app_name grain problem_name n_reports verdict",
        [
            ("Alpha", "last_7_days", HIGH_FEES_PROBLEM, 1, TOO_FEW_REVIEWS),
            ("Alpha", "last_90_days", MISSING_OTP_PROBLEM, 24, "not covered"),
        ],
    ),
    "corrected-rates": ("app_name", [("Label a sample first: softabsa labels sample",)]),
    "release-effects": (
        "app_version effect problem_name early_n_reports previous_n_reports",
        [
            ("4.10", "brought", MISSING_OTP_PROBLEM, 20, 4),
            ("4.10", "brought", HIGH_FEES_PROBLEM, 10, 0),
        ],
    ),
    "problems-behind-peers": (
        "app_name problem_name peer_rate verdict",
        [("Alpha", HIGH_FEES_PROBLEM, 0, "worse"), ("Alpha", MISSING_OTP_PROBLEM, 0.125, "worse")],
    ),
    "incidents": (
        "app_name incident_name started_on",
        [("Alpha", MISSING_OTP_PROBLEM, date(2025, 5, 10))],
    ),
}


@pytest.mark.parametrize("name", load_bundled_queries())
def test_bundled_query_returns_expected_rows(query_release, name):
    columns, expected_rows = EXPECTED_RESULTS[name]
    assert (
        query_release(load_bundled_queries()[name], columns)[: len(expected_rows)] == expected_rows
    )


def test_emerging_topics_lists_new_and_growing_problems(tmp_path, publish, query_release):
    login, fees = {"login": "negative"}, {"fees": "negative"}
    review_groups = [  # the fields are those of REVIEW_GROUPS
        (100, "alpha", "2025-04-10", 5, None, None, {}),
        (3, "alpha", "2025-04-10", 1, None, None, login),
        (20, "alpha", "2025-06-19", 1, None, None, login),
        (10, "alpha", "2025-06-20", 1, None, None, fees),
    ]
    ongoing_incident_sql = (
        "update staging.incidents set started_on = '2025-06-19', ended_on = '2025-06-20'"
    )
    release_directory = publish(Workspace(tmp_path), review_groups, extra_sql=ongoing_incident_sql)

    columns = "problem_name trend grain n_reports incident_started_on"
    assert query_release(load_bundled_queries()["emerging-topics"], columns, release_directory) == [
        (MISSING_OTP_PROBLEM, "growing", "last_7_days", 20, date(2025, 6, 19)),
        (HIGH_FEES_PROBLEM, "new", "last_7_days", 10, None),
    ]
    assert "growing · Alpha" in (release_directory / REPORT_FILE).read_text()


def test_reviews_behind_returns_all_counted_reviews(query_release):
    assert len(query_release(load_bundled_queries()["reviews-behind"])) == 40


def test_money_complaints_does_not_rank_small_sample_first(query_release):
    query = load_bundled_queries()["money-complaints"].replace("'fees'", "'login'")
    ranking = [
        app for aspect, app in query_release(query, "aspect_name app_name") if aspect == "Login"
    ]
    assert ranking[:4] == ["Multi", "Alpha", "Gamma", "Beta"]
