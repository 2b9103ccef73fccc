"""The trust checks of a release. `runs.trust` is the lowest level that any check reports."""

from collections.abc import Iterator
from dataclasses import astuple
from datetime import date

from softabsa.app.publishing.status import (
    STALE_DAYS,
    VERY_STALE_DAYS,
    format_long_date,
    format_truncated_list,
)
from softabsa.app.storage.health import (
    TRUST_LEVELS_ASCENDING,
    TrustFinding,
    TrustLevel,
    assess_alerts,
)
from softabsa.app.storage.releases import fetch_rows
from softabsa.app.storage.runs import Run
from softabsa.app.storage.warehouse import Connection, read_sql

# An imported file covers an app only until its last review, which for a small app can be days
# before the export. So this many of the last 90 days may be uncovered without a warning.
MAX_MISSING_DAYS = 7
MIN_RECENT_REVIEWS = 30  # readable reviews of all apps in the last 90 days
# For the fraction of the last 90 days' reviews that are in an unsupported language.
CAUTION_UNREAD_FRACTION, POOR_UNREAD_FRACTION = 0.15, 0.4
# For the joint F1 of aspect and polarity. A level applies if the upper 95% limit of the F1 is
# below its threshold.
CAUTION_F1_THRESHOLD, POOR_F1_THRESHOLD = 0.7, 0.5
CAUTION_STABILITY_THRESHOLD = 0.5  # for the discovered aspects' mean stability under resampling

MISSING_REVIEWS_ADVICE = "Scrape the apps or import exports of those days, and run again."
LABELLING_ADVICE = (
    "Label 200 reviews (`softabsa labels sample`), which evaluates and trains the model."
)
# Keyed by `model_scores.label_source`: "exam" is the regression set, "sample" the user's labels of
# randomly sampled reviews, and "labels" the user's other labels.
EVALUATION_SET_DESCRIPTIONS = {
    "exam": "the built-in regression set of {:,} model-written reviews",
    "sample": "the {:,} randomly sampled reviews that you labelled",
    "labels": "the {:,} reviews that you chose to label",
}

# One row per app, with the number of the last 90 days that no source covers. Days before the first
# review do not count if a crawl reached the end of Play's public list, and so covered the day of
# the oldest listed review. Files and the other sources may lack older reviews.
MISSING_DAYS_SQL = """
    select app_name, covered_until, least(n_days, case when app_id in (
        select app_id from warehouse.main.coverage where source = 'play' and import_id is null
            and not exists (
                from warehouse.main.listings
                where listings.app_id = coverage.app_id and reviewed_at < first_day
            )
    ) then
        getvariable('latest_review_date') - coalesce(first_reviewed_at::date, covered_until) + 1
    end) - n_days_covered
    from apps join app_ratings using (app_id, app_name)
    where grain = 'last_90_days' order by covered_until nulls first, app_name
"""


def record_trust(db: Connection, run: Run, model_id: str | None) -> None:
    """Run all trust checks and append the findings to `history.trust_checks`, worst first.

    The search path of `db` must include the release that is being built.
    """
    results = [
        assess_freshness(db, run.as_of),
        assess_coverage(db),
        *assess_model_f1(db, model_id),
        assess_readability(db),
        _assess_failed_steps(db, run),
        *([] if run.is_as_of_run else assess_open_alerts(db)),
        *assess_stability(db, model_id),
    ]
    findings = sorted(
        filter(None, results), key=lambda finding: TRUST_LEVELS_ASCENDING.index(finding.trust)
    )
    db.executemany(
        "insert into warehouse.history.trust_checks values (?, ?, ?, ?, ?, ?)",
        [(run.run_id, position, *astuple(finding)) for position, finding in enumerate(findings, 1)],
    )


def assess_freshness(db: Connection, today: date) -> TrustFinding:
    """Assess how old the newest review and the last covered day are on `today`."""
    [(last_review_date, covered_until)] = db.execute(
        "select max(last_reviewed_at)::date, max(covered_until) from apps"
    ).fetchall()
    if last_review_date is None:
        return TrustFinding(
            "freshness", "poor", "There are no reviews yet.", MISSING_REVIEWS_ADVICE
        )
    age_days = (today - last_review_date).days
    formatted_date = format_long_date(last_review_date)
    if (today - (covered_until or last_review_date)).days > STALE_DAYS:
        return TrustFinding(
            "freshness",
            "poor" if age_days > VERY_STALE_DAYS else "caution",
            f"The newest review is {age_days:,} days old, so nothing is known of what happened"
            f" after {formatted_date}.",
            MISSING_REVIEWS_ADVICE,
        )
    if age_days > VERY_STALE_DAYS:
        reason = f"No new review for {age_days:,} days, so the metrics end on {formatted_date}."
        return TrustFinding("freshness", "caution", reason, "Check that the apps' ids are right.")
    return TrustFinding("freshness", "good", f"The newest review is from {formatted_date}.")


def assess_coverage(db: Connection) -> TrustFinding | None:
    """Assess each app's coverage of the last 90 days. Return None if there are no apps."""
    apps = db.execute(MISSING_DAYS_SQL).fetchall()
    uncovered_app_names = [
        app_name
        for app_name, covered_until, n_missing_days in apps
        if not covered_until or n_missing_days > MAX_MISSING_DAYS
    ]
    if uncovered_app_names:
        return TrustFinding(
            "coverage",
            "caution",
            "Some or all of the last 90 days are missing for"
            f" {format_truncated_list(uncovered_app_names)}, so the counts for those days are"
            " unknown, not zero.",
            MISSING_REVIEWS_ADVICE,
        )
    return TrustFinding("coverage", "good", "Recent days are covered.") if apps else None


def assess_readability(db: Connection) -> TrustFinding | None:
    """Assess how many of the last 90 days' reviews are in a supported language.

    Return None if no review of those days has been scored. The check's published name is "reading".
    """
    [(n_read, n_unread)] = db.execute(
        "select coalesce(sum(n_read), 0), coalesce(sum(n_unknown_language), 0)"
        " from app_ratings where grain = 'last_90_days'"
    ).fetchall()
    if not n_read + n_unread:
        return None
    unread_fraction = n_unread / (n_read + n_unread)
    if unread_fraction >= CAUTION_UNREAD_FRACTION:
        level: TrustLevel = "poor" if unread_fraction >= POOR_UNREAD_FRACTION else "caution"
        return TrustFinding(
            "reading",
            level,
            f"{unread_fraction:.0%} of the last 90 days' reviews are in a language that the model"
            " cannot read, and the rates leave them out.",
            "Have someone read the low-rated ones, in the table unread_reviews.",
        )
    if n_read < MIN_RECENT_REVIEWS:
        return TrustFinding(
            "reading",
            "caution",
            f"The last 90 days have too few readable reviews ({n_read}) for reliable rates.",
            "Read the reviews themselves.",
        )
    return TrustFinding(
        "reading", "good", f"The model could read {1 - unread_fraction:.0%} of recent reviews."
    )


def assess_model_f1(db: Connection, model_id: str | None) -> Iterator[TrustFinding]:
    """Yield a finding for the production model's F1 on each evaluation set.

    `is_live` marks the latest evaluation of that model. `f1_high` is the upper 95% limit of `f1`.
    """
    if model_id is None:
        reason = "No model has analysed the reviews yet, so there are no complaint metrics."
        yield TrustFinding("model", "poor", reason, "Add more reviews, and run again.")
        return
    evaluations = db.execute(
        "select label_source, n_reviews, f1, f1_high"
        f" from ({read_sql('models/published/trust/model_scores')})"
        " where is_live order by label_source"
    ).fetchall()
    for label_source, n_reviews, f1, f1_high in evaluations:
        level: TrustLevel = "good" if f1_high >= CAUTION_F1_THRESHOLD else "caution"
        # Users tend to label the model's errors, so the F1 on hand-picked reviews is biased low.
        if f1_high < POOR_F1_THRESHOLD and label_source != "labels":
            level = "poor"
        yield TrustFinding(
            label_source,
            level,
            f"On {EVALUATION_SET_DESCRIPTIONS[label_source].format(n_reviews)}, the model gets"
            f" {f1:.0%} of the aspects and their polarity right.",
            None if level == "good" else f"Read the reviews behind a metric. {LABELLING_ADVICE}",
        )
    if not evaluations:
        reason = "Nothing has checked whether the model finds the right aspects."
        yield TrustFinding("model", "caution", reason, LABELLING_ADVICE)


def assess_stability(db: Connection, model_id: str | None) -> Iterator[TrustFinding]:
    """Yield a finding for the stability audit of model `model_id`, if it has one."""
    for (stability,) in db.execute(
        "select aspect_stability from warehouse.history.stability_audits where run_id = ?",
        [model_id],
    ).fetchall():
        if stability >= CAUTION_STABILITY_THRESHOLD:
            yield TrustFinding(
                "stability", "good", "The discovered aspects are stable under resampling."
            )
        else:
            yield TrustFinding(
                "stability",
                "caution",
                "The discovered aspects depend strongly on which reviews are sampled.",
                "Rely on the named aspects and the problems.",
            )


def assess_open_alerts(db: Connection) -> Iterator[TrustFinding]:
    """Yield a finding for each type of open alert that casts doubt on the release.

    The freshness alert for an overdue release, which has neither `detector` nor `app_id`, is
    excluded, because this release resolves it.
    """
    query = (
        "select kind, detector from warehouse.main.alerts where resolved_at is null"
        " and (kind != 'freshness' or coalesce(detector, app_id) is not null)"
    )
    return assess_alerts(fetch_rows(db, query))


def _assess_failed_steps(db: Connection, run: Run) -> TrustFinding | None:
    failed_scrapes = db.execute(
        "select 'scraping ' || app_name from warehouse.main.scrapes join apps using (app_id)"
        " where run_id = ? and not is_complete order by app_name",
        [run.run_id],
    ).fetchall()
    steps = [step for (step,) in failed_scrapes] + [step.lower() for step in run.failed_steps]
    if not steps:
        return None
    return TrustFinding(
        "run",
        "caution",
        f"Part of the run failed ({format_truncated_list(steps)}), so some"
        " tables may be incomplete.",
        "The run's log has the details, and the next run tries again.",
    )
