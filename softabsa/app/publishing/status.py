"""Text descriptions of a release, and the `softabsa status` command that prints them."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date, timedelta
from statistics import quantiles

from duckdb import DuckDBPyConnection as Connection

from softabsa.app.escaping import escape_for_terminal
from softabsa.app.modelling.fine_tuning_status import read_fine_tuning_notice
from softabsa.app.output import print_table
from softabsa.app.storage.health import (
    OPEN_ALERTS_SQL,
    TrustFinding,
    TrustLevel,
    WarehouseStatus,
    assess_health,
    format_age,
    read_current_trust,
    read_warehouse_status,
)
from softabsa.app.storage.releases import (
    REPORT_FILE,
    ReleaseFormatError,
    Row,
    fetch_rows,
    open_release,
)
from softabsa.app.workspace import Workspace, get_utc_now
from softabsa.exceptions import SoftabsaError

# Data older than these numbers of days lowers the trust level to "caution" and to "poor".
STALE_DAYS, VERY_STALE_DAYS = 3, 30
MAX_LISTED_NAMES = 3
# The numbers of earlier runs from which a metric's baseline range is computed.
MAX_BASELINE_RUNS, MIN_BASELINE_RUNS = 30, 5
STATUS_LABEL_WIDTH = 9  # characters in the left margin, which holds a section's name
# Keyed by `head_metrics.label_source`: the labels against which the MCC was measured.
REFERENCE_LABEL_DESCRIPTIONS = {"gold": "your labels", "stars": "the reviews' stars"}
RERUN_ADVICE = "`softabsa run` starts a run now."

# One row per run that published a release, with its production model. The current run is last by
# run_index.
# A model's id is the id of the run that trained it, hence the joins on `model_id = run_id`.
RELEASED_RUNS_SQL = "select model_id, rowid as run_index from runs where is_released or is_current"


def format_long_date(day: date) -> str:
    """Format `day` as in "3 June 2025"."""
    return f"{day.day} {day:%B %Y}"


def format_truncated_list(names: Sequence[str]) -> str:
    """Join `names` as in "A, B, C and 4 more"."""
    items = list(names)
    if len(items) > MAX_LISTED_NAMES + 1:
        items[MAX_LISTED_NAMES:] = [f"{len(items) - MAX_LISTED_NAMES} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def describe_trust(
    release_db: Connection, later_findings: Iterable[TrustFinding] = ()
) -> list[str]:
    """Return a line with the trust level and its main reason, then a line per other warning."""
    run = read_current_trust(release_db, later_findings)
    warnings = release_db.execute(
        "select reason from trust_checks where is_current and trust != 'good'"
    ).fetchall()
    return [
        f"Trust: {run['trust']}. {run['trust_reason']}",
        *(f"Also: {reason}" for (reason,) in warnings[1:]),
    ]


def assess_release_age(release_db: Connection) -> Iterator[TrustFinding]:
    """Yield a finding if the release is over a day old, or is dated over a day ahead."""
    [run] = fetch_rows(release_db, "select finished_at from runs where is_current")
    age, formatted_age = get_utc_now() - run["finished_at"], format_age(run["finished_at"])
    if age > timedelta(days=1):
        level: TrustLevel = "poor" if age.days > VERY_STALE_DAYS else "caution"
        reason = f"This release is over a day old: it was made {formatted_age}."
        yield TrustFinding("freshness", level, reason, RERUN_ADVICE)
    elif age < -timedelta(days=1):
        reason = f"This release is dated {formatted_age}, so its age is unknown. Check the clock."
        yield TrustFinding("freshness", "caution", reason, RERUN_ADVICE)


def describe_reviews(release_db: Connection) -> str:
    """Return a sentence with the number of reviews and the date of the newest."""
    [(n_reviews, last_reviewed_at)] = release_db.execute(
        "select sum(n_reviews), max(last_reviewed_at) from apps"
    ).fetchall()
    if last_reviewed_at is None:
        return "No written reviews yet."
    return f"{n_reviews:,} written reviews, the newest from {format_long_date(last_reviewed_at)}."


def describe_model(release_db: Connection) -> list[str]:
    """Return sentences that compare the production model's MCC and I_stab with earlier runs."""
    return [*_describe_polarity(release_db), *_describe_stability(release_db)]


def _describe_polarity(release_db: Connection) -> Iterator[str]:
    """Yield a sentence per label source with the MCC over all aspects (aspect_id '(pooled)')."""
    for label_source, description in REFERENCE_LABEL_DESCRIPTIONS.items():
        runs = release_db.execute(
            f"select mcc, n_test, is_live from ({RELEASED_RUNS_SQL}) left join head_metrics"
            " on model_id = run_id and aspect_id = '(pooled)' and label_source = ?"
            " order by run_index",
            [label_source],
        ).fetchall()
        mcc, n_test, _ = runs[-1]
        if mcc is not None:
            yield (
                f"Polarity against {description}, on {n_test:,} test rows: MCC"
                f" {_format_with_baseline([run[0] for run in runs])}, where 1 is full agreement"
                " and 0 is chance."
            )


def _describe_stability(release_db: Connection) -> Iterator[str]:
    """Yield a sentence with I_stab and `k_mode`, the number of topics most resamples chose."""
    runs = release_db.execute(
        f"select i_stab, k_mode from ({RELEASED_RUNS_SQL})"
        " left join stability_audits on model_id = run_id order by run_index"
    ).fetchall()
    [(n_aspects,)] = release_db.execute(
        "select count(*) from aspects where kind = 'discovered'"
    ).fetchall()
    i_stab, k_mode = runs[-1]
    if i_stab is not None:
        yield (
            f"Discovered aspects: {i_stab:.0%} of resamples agree on {k_mode} clusters, which is"
            f" I_stab {_format_with_baseline([run[0] for run in runs])}."
            + (f" Clusters published: {n_aspects}." if n_aspects != k_mode else "")
        )


def _format_with_baseline(values: Sequence[float | None]) -> str:
    """Format the last of `values` as in "0.86 (previous run 0.85; usually 0.84 to 0.87)".

    The range is the 10th to 90th percentile of up to `MAX_BASELINE_RUNS` earlier values.
    """
    *earlier_values, current_value = values
    baseline = [value for value in earlier_values[-MAX_BASELINE_RUNS:] if value is not None]
    if not baseline:
        return f"{current_value:.2f} (no earlier run to compare with)"
    previous_value = earlier_values[-1]
    comparisons = [f"previous run {previous_value:.2f}"] if previous_value is not None else []
    if len(baseline) >= MIN_BASELINE_RUNS:
        low, *_, high = quantiles(baseline, n=10, method="inclusive")
        comparisons.append(f"usually {low:.2f} to {high:.2f}")
    else:
        comparisons.append("too few runs for a baseline range")
    return f"{current_value:.2f} ({'; '.join(comparisons)})"


def print_status(workspace: Workspace) -> None:
    """Print the state of the published release, and any later failed run and open alerts."""
    warehouse_status = read_warehouse_status(workspace)
    findings = assess_health(workspace, warehouse_status, include_run_error=True)
    # Printed first, because no release exists yet during the first run.
    _print_section("", read_fine_tuning_notice(workspace))
    reasons = [escape_for_terminal(finding.reason) for finding in findings]
    if findings and not workspace.published_directory.exists():
        raise SoftabsaError(f"Nothing is published yet. {' '.join(reasons)}")
    try:
        _print_release_status(workspace, warehouse_status, findings)
    except ReleaseFormatError as error:
        _print_section("Release", str(error), *reasons)


def _print_release_status(
    workspace: Workspace, warehouse_status: WarehouseStatus, findings: list[TrustFinding]
) -> None:
    with open_release(workspace.published_directory) as db:
        [run] = fetch_rows(db, "select * from runs where is_current")
        apps = fetch_rows(db, "select * from apps order by app_name")
        last_run = warehouse_status.last_run
        alerts = warehouse_status.open_alerts if last_run else fetch_rows(db, OPEN_ALERTS_SQL)
        if last_run and last_run["run_id"] == run["run_id"] and last_run["status"] == "partial":
            run |= last_run  # a step may have failed after the release was built
        trust_lines = describe_trust(db, [*assess_release_age(db), *findings])
        reviews_line = describe_reviews(db)
        model_lines = describe_model(db)

    pin_notice = "Pinned by a rollback; `softabsa rollback --release-model` unpins it."
    run_line = f"{run['run_id']}, {run['status']} {format_age(run['finished_at'])}"
    _print_section("", *trust_lines)
    print()
    _print_section(
        "Release",
        run_line,
        reviews_line,
        run["message"],
        _describe_unfinished_run(last_run),
    )
    _print_section(
        "Model",
        run["model_id"] or "none yet",
        *model_lines,
        pin_notice if run["is_model_pinned"] else None,
    )
    _print_section("Report", str(workspace.published_directory / REPORT_FILE))
    print()
    _print_apps(apps)
    _print_alerts(alerts, apps)


def _describe_unfinished_run(last_run: Row | None) -> str | None:
    """Return a notice if the warehouse's `last_run` has not finished, or is unknown."""
    if last_run is None:
        return "The warehouse is in use or cannot be opened, so later runs and alerts are omitted."
    if last_run["status"] == "running":
        return f"A run began {format_age(last_run['started_at'])}, and has not finished."
    return None


def _print_apps(apps: list[Row]) -> None:
    print_table(
        ["app", "reviews", "newest review", "covered until", "last complete scrape"],
        [
            (
                app["app_name"],
                "not covered" if app["n_reviews"] is None else app["n_reviews"],
                format_age(app["last_reviewed_at"]),
                app["covered_until"],
                format_age(app["last_scraped_at"])
                + ("; the latest failed" if app["is_last_scrape_complete"] is False else ""),
            )
            for app in apps
        ],
    )


def _print_alerts(alerts: list[Row], apps: list[Row]) -> None:
    """Print `alerts`. With no recently covered day, an empty list is reported as "unknown"."""
    last_days = filter(None, (app["covered_until"] for app in apps))
    has_recent_coverage = any((get_utc_now().date() - day).days <= STALE_DAYS for day in last_days)
    no_alerts_text = (
        "none" if has_recent_coverage else "unknown, since no recent day is known to be covered"
    )
    print(f"\nOpen alerts: {len(alerts) or no_alerts_text}")
    _print_section(
        "",
        *(
            f"- {alert['kind']}, {format_age(alert['raised_at'])}: {alert['message']}"
            for alert in alerts
        ),
    )


def _print_section(label: str, *lines: str | None) -> None:
    """Print the non-empty `lines`, with `label` in the left margin of the first."""
    for index, line in enumerate(filter(None, lines)):
        margin = ("" if index else label).ljust(STATUS_LABEL_WIDTH if label else 0)
        print(margin + escape_for_terminal(line))
