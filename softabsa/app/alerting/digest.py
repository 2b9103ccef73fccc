"""The text of the weekly digest, built from the published release."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from softabsa.app.messages import (
    format_period,
    format_quote,
    sanitise_alert_name,
    sanitise_alert_text,
)
from softabsa.app.storage.health import (
    TrustFinding,
    assess_health,
    read_current_trust,
    read_warehouse_status,
)
from softabsa.app.storage.releases import Row, fetch_rows, open_release
from softabsa.app.storage.warehouse import read_sql
from softabsa.app.templating import format_count
from softabsa.app.workspace import Workspace

# Per app, the maximum number of problems in each list and of quoted critical complaints. The
# `FOR_MY_APP` limits apply to the app that the setting `my_app` names.
N_DIGEST_PROBLEMS, N_DIGEST_PROBLEMS_FOR_MY_APP = 3, 5
N_DIGEST_QUOTES, N_DIGEST_QUOTES_FOR_MY_APP = 1, 3
DIGEST_STALE_AFTER = timedelta(days=2)  # the release age from which the digest has a warning


@dataclass(frozen=True)
class Digest:
    """A digest message, which may be split between paragraphs for delivery."""

    subject: str
    paragraphs: list[str]


def build_digest(workspace: Workspace, my_app: str | None, now: datetime) -> Digest:
    """Build the digest of the release. The app with id `my_app` comes first, in more detail."""
    findings = [
        finding
        for finding in assess_health(workspace, read_warehouse_status(workspace))
        if finding.subject != "digest"  # this digest supersedes one that failed
    ]
    with open_release(workspace.published_directory) as db:
        [run] = fetch_rows(db, "select * from runs where is_current")
        if now - run["finished_at"] >= DIGEST_STALE_AFTER:
            reason = (
                f"Nothing has been published since {run['finished_at']:%Y-%m-%d}, so this digest is"
                " out of date."
            )
            findings.insert(0, TrustFinding("freshness", "caution", reason))
        run |= read_current_trust(db, findings)
        apps = fetch_rows(db, read_sql("queries/digest/apps"))
    apps.sort(key=lambda app: app["app_id"] != my_app)
    first_day = next((app["period_start"] for app in apps if app["period_start"]), None)
    period = f" {format_period(first_day, first_day + timedelta(days=6))}" if first_day else ""
    paragraphs = [f"Trust: {run['trust']}. {sanitise_alert_text(run['trust_reason'])}"]
    for app in apps:
        paragraphs += _format_app_paragraphs(app, is_my_app=app["app_id"] == my_app)
    return Digest(f"softabsa: the week{period}", paragraphs)


def _format_app_paragraphs(app: Row, is_my_app: bool) -> list[str]:
    """Format `app`, a row of queries/digest/apps.sql. Its `n_read` counts readable reviews."""
    app_name = sanitise_alert_name(app["app_name"])
    max_problems = N_DIGEST_PROBLEMS_FOR_MY_APP if is_my_app else N_DIGEST_PROBLEMS
    max_quotes = N_DIGEST_QUOTES_FOR_MY_APP if is_my_app else N_DIGEST_QUOTES
    summary_lines = [
        f"{app_name}: {_format_review_volume(app)}",
        *_format_problem_lines(app, max_problems),
        *map(_format_incident_line, app["incidents"] or []),
    ]
    critical_lines = list(_format_critical_lines(app, app_name, max_quotes))
    if app["n_read"] and not critical_lines:
        summary_lines.append("New critical complaints: none flagged.")
    # Two paragraphs, so that each fits within the smallest `max_characters` of any destination.
    return ["\n".join(lines) for lines in (summary_lines, critical_lines) if lines]


def _format_review_volume(app: Row) -> str:
    """Format the week's review count and mean rating, and the number of uncovered days."""
    if not app["n_days_covered"] and not app["n_reviews"]:
        since = f" since {app['covered_until']}" if app["covered_until"] else ""
        return f"not covered. No scrape or import has returned its reviews{since}."
    review_count = format_count(app["n_reviews"], "review")
    rating = f", {app['mean_stars']:.1f} stars on average" if app["n_reviews"] else ""
    n_missing_days = app["n_days"] - app["n_days_covered"]
    gap = f" Not covered: {n_missing_days} of the {app['n_days']} days." if n_missing_days else ""
    return f"{review_count}{rating}.{gap}"


def _format_problem_lines(app: Row, max_problems: int) -> Iterator[str]:
    if not app["n_read"]:
        if app["n_reviews"]:
            yield "These reviews have no predictions, so their problems are not known."
        return
    top_problems = [
        f"{format_quote(problem['problem_name'])} ({problem['n_reports']})"
        for problem in (app["top_problems"] or [])[:max_problems]
    ]
    yield f"Top problems: {', '.join(top_problems) or 'none reported'}."
    # Significant changes from the baseline (`usual_rate`), from the largest increase to the largest
    # decrease. A change's `verdict` is "worse" for an increase, and "better" for a decrease.
    changes = app["changes"] or []
    for title, direction, sorted_changes in [
        ("Increased", "worse", changes),
        ("Decreased", "better", changes[::-1]),
    ]:
        descriptions = [
            f"{format_quote(change['problem_name'])} ({change['rate']:.1%} of reviews, against"
            f" {change['usual_rate']:.1%} in the twelve weeks before)"
            for change in sorted_changes
            if change["verdict"] == direction
        ]
        if descriptions:
            yield f"{title}: {', '.join(descriptions[:max_problems])}."


def _format_incident_line(incident: Row) -> str:
    first_day, last_day = incident["started_on"], incident["ended_on"]
    period = (
        f"since {first_day}"
        if incident["is_ongoing"]
        else f"{format_period(first_day, last_day)}, now over"
    )
    version = incident["app_version"]
    version_text = f", most on version {sanitise_alert_text(version)}" if version else ""
    return (
        f"Incident {period}: {format_quote(incident['incident_name'])}, {incident['n_reports']}"
        f" reviews against {incident['n_expected']:.1f} expected{version_text}."
    )


def _format_critical_lines(app: Row, app_name: str, max_quotes: int) -> Iterator[str]:
    """Yield the count of new critical complaints, then the evidence of the newest `max_quotes`."""
    if complaints := app["critical"]:
        yield f"{app_name}: {format_count(len(complaints), 'new critical complaint')}."
        for complaint in complaints[:max_quotes]:
            aspect_name = sanitise_alert_name(complaint["aspect_name"])
            yield (
                f"{complaint['reviewed_at']:%Y-%m-%d}, {aspect_name}:"
                f" {format_quote(complaint['evidence'])}"
            )
