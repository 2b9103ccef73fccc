"""Tests of problem edits through the commands and a nightly run, with the built-in catalogue."""

import pandas as pd
import pytest

from flows.nightly import nightly
from softabsa.app.problems.edits import (
    hide_problem,
    merge_problem,
    read_current_problems,
    track_problem,
)
from softabsa.exceptions import SoftabsaError
from tests.support.workspaces import find_files_containing, query_published_tables

FLASHLIGHT_REVIEWS = [
    "My flashlight switches on by itself when I open the app",
    "The flashlight stays on after I close the app, very bad",
    "This app turns on my flashlight and it won't go off",
    "why is your app putting on my flashlight every time",
    "Annoying, the phone flashlight keeps shining after using the app",
]


def read_report_counts(workspace):
    rows = query_published_tables(workspace, "select problem_id, n_reports from problems")
    return dict(zip(rows["problem_id"], rows["n_reports"], strict=True))


def test_predict_command_matches_defect_and_request_but_not_vague_complaint(
    fitted_workspace, softabsa, tmp_path
):
    texts = ["the OTP never arrives on my phone", "please add a dark mode", "bad app", "love it"]
    input_csv, problem_csv = tmp_path / "in.csv", tmp_path / "problems.csv"
    pd.DataFrame({"review_id": list("abcd"), "text": texts}).to_csv(input_csv, index=False)
    softabsa("predict", input_csv, "--out", tmp_path / "out.csv", "--problems", problem_csv)
    assert pd.read_csv(problem_csv)[["review_id", "problem", "is_request"]].to_numpy().tolist() == [
        ["a", "code_never_arrives", False],
        ["b", "wants_dark_mode", True],
    ]


def test_nightly_publishes_edits_and_discovered_problem(fitted_workspace, softabsa, tmp_path):
    counts_before = read_report_counts(fitted_workspace)
    merged_id, target_id, hidden_id = sorted(counts_before, key=counts_before.get)[-3:]
    output = softabsa("track", "Locked out", "I cannot log in", "the login keeps failing")
    assert "a defect under login" in output
    softabsa("problems", "merge", merged_id, target_id)
    softabsa("problems", "rename", target_id, "Both of them")
    softabsa("problems", "hide", hidden_id)
    [(app_id, newest_time)] = query_published_tables(
        fitted_workspace, "select app_id, reviewed_at from reviews order by 2 desc limit 1"
    ).to_numpy()
    new_reviews = pd.DataFrame(
        {"review_id": [f"torch-{index}" for index in range(5)], "text": FLASHLIGHT_REVIEWS}
    )
    reviews_path = tmp_path / "new_reviews.csv"
    new_reviews.assign(app_id=app_id, reviewed_at=newest_time, stars=1).to_csv(
        reviews_path, index=False
    )
    softabsa("import", reviews_path)

    nightly(scrape=False)

    counts_after = read_report_counts(fitted_workspace)
    assert counts_after["tracked-locked-out"] >= 5
    assert not {merged_id, hidden_id} & counts_after.keys()
    assert counts_after[target_id] > counts_before[target_id]
    assert "Both of them" in softabsa("problems")
    [(origin, name, n_reports)] = query_published_tables(
        fitted_workspace,
        "select origin, problem_name, n_reports from problems"
        " where problem_id in (select problem_id from review_problems where review_id = 'torch-0')",
    ).to_numpy()
    assert (origin, n_reports) == ("found", 5)  # "found" means discovered
    assert "flashlight" in name

    softabsa("forget", *new_reviews["review_id"])
    assert find_files_containing(fitted_workspace, "flashlight") == []


def test_invalid_edits_are_rejected_and_not_saved(workspace):
    problem_id = track_problem(workspace, "No tokens", ["my meter token never came"])
    assert track_problem(workspace, "no TOKENS", ["no token again"]) == problem_id
    assert track_problem(workspace, "No tokens!", ["another thing"]) != problem_id
    for make_invalid_edit, expected_message in [
        (lambda: track_problem(workspace, " ", ["a sentence"]), "name"),
        (lambda: track_problem(workspace, "Name", ["?!"]), "examples"),
        (lambda: track_problem(workspace, "Name", ["e5691972-6233"]), "e5691972"),
        (lambda: hide_problem(workspace, "unheard of"), "unheard of"),
        (lambda: merge_problem(workspace, problem_id, "No tokens"), "itself"),
    ]:
        with pytest.raises(SoftabsaError, match=expected_message):
            make_invalid_edit()
    # Both tracked problems are still neither hidden nor merged.
    assert [problem.visible_id == problem.id for problem in read_current_problems(workspace)] == [
        True
    ] * 2
