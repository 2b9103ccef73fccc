"""Detection of an incident from five model-written reviews of a new problem, spread over a week.

    python -m benchmarks.planted_incidents WORKSPACE [--days 182] [--seed 0]

WORKSPACE has a completed run on africa.csv. Each scenario gets a simulated app, sampled from that
file at 15 reviews a day. Problems are refitted, and incidents are detected as in a nightly run.
"""

import argparse
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.product import print_table
from softabsa.app.config import load_settings
from softabsa.app.storage.model_registry import get_production_model_id, load_model
from softabsa.app.storage.warehouse import connect_warehouse
from softabsa.app.workspace import Workspace
from softabsa.predictions import COMPLAINT_POLARITIES
from softabsa.problems.discovery import fit_problems
from softabsa.problems.reports import add_time_ranks, extract_complaints, match_complaints
from softabsa.stats.incidents import PROBLEM_LEVEL, DailyHistory, find_review_events
from softabsa.taxonomy.schema import Taxonomy

SCENARIOS_FILE = Path(__file__).with_suffix(".toml")
REVIEWS_PER_DAY = 15
MIN_PLANTED_IN_INCIDENT = 3  # planted reviews in an incident that counts as detection


def simulate_reviews(stored_model, real_reviews, texts, n_days, rng):
    """Return an app's reviews, newest first, with `texts` on random days of the last week."""
    days = np.repeat(np.arange(n_days), rng.poisson(REVIEWS_PER_DAY, n_days))
    baseline = real_reviews.sample(len(days), random_state=rng).assign(day=days, is_planted=False)
    planted = pd.DataFrame({"text": texts, "day": n_days - 1 - rng.integers(7, size=len(texts))})
    planted["polarity"] = stored_model.model.read(texts).verdicts["polarity"].to_numpy()
    reviews = pd.concat([baseline, planted.assign(is_planted=True)])
    return reviews.sort_values("day", ascending=False, ignore_index=True)


def find_reports(stored_model, taxonomy, reviews):
    """Fit problems to `reviews`, and return one row per report, with its `day` and `subject_id`."""
    complaint_reviews = reviews[reviews["polarity"].isin(COMPLAINT_POLARITIES)]
    complaints = extract_complaints(stored_model.model, complaint_reviews["text"].tolist())
    ranked_complaints = add_time_ranks(
        complaints, complaint_reviews.assign(app_id="app", reviewed_at=complaint_reviews["day"])
    )
    matcher = fit_problems(stored_model.model, taxonomy, ranked_complaints)
    reports = match_complaints(matcher, complaints, stored_model.model.encoder.encode)
    # The column `review` is a row position in `complaint_reviews`.
    reports = reports.assign(review_id=complaint_reviews.index[reports["review"]])
    names = {problem.id: f"{problem.name} ({problem.origin})" for problem in matcher.problems}
    return reports.join(reviews[["day", "is_planted"]], on="review_id").assign(
        level=PROBLEM_LEVEL, subject_id=reports["problem_id"].map(names)
    )


def evaluate_detection(reviews, reports, n_days):
    """Return a table row on the problem that most planted reviews match, and on the incident.

    "Start error in days" is the incident's first day minus that of the first planted review.
    """
    daily_counts = np.bincount(reviews["day"], minlength=n_days)
    # The array of ones marks every day as covered.
    events = find_review_events(
        DailyHistory(daily_counts, np.ones(n_days, bool), reports), surges=[]
    )
    planted_ids = set(reviews.index[reviews["is_planted"]])
    # `increases[0]` is the event's primary increase in reports. An event of surges alone has none.
    detections = [
        event
        for event in events
        if event.increases
        and len(event.increases[0].review_ids & planted_ids) >= MIN_PLANTED_IN_INCIDENT
    ]
    planted_counts = reports[reports["is_planted"]].value_counts("subject_id")
    top_problem_reports = reports[reports["subject_id"].isin(planted_counts.index[:1])]
    return {
        "Matched problem": "".join(planted_counts.index[:1]),
        "Planted reviews in it": top_problem_reports["is_planted"].sum(),
        "Others in it": (~top_problem_reports["is_planted"]).sum(),
        "Incident": bool(detections),
        "Start error in days": detections[0].first_day - reviews["day"][list(planted_ids)].min()
        if detections
        else "",
    }


def main():
    """Print one row per scenario."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--days", type=int, default=182, help="the length of each app's history")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    workspace, rng = Workspace(options.workspace), np.random.default_rng(options.seed)
    taxonomy = Taxonomy.load(load_settings(workspace).taxonomy)
    with workspace.acquire_lock("a benchmark"), connect_warehouse(workspace) as db:
        stored_model = load_model(workspace, get_production_model_id(db, workspace))
        real_reviews = db.execute(
            "select text, polarity from staging.reviews"
            " join staging.review_predictions using (review_id)"
            " order by review_id"
        ).df()
    rows = []
    for name, texts in tomllib.loads(SCENARIOS_FILE.read_text(encoding="utf-8")).items():
        reviews = simulate_reviews(stored_model, real_reviews, texts, options.days, rng)
        reports = find_reports(stored_model, taxonomy, reviews)
        rows.append({"Scenario": name} | evaluate_detection(reviews, reports, options.days))
    print_table("Scenarios", rows)
    print(f"\n{sum(row['Incident'] for row in rows)} of {len(rows)} gave an incident")


if __name__ == "__main__":
    main()
