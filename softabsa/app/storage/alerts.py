"""The warehouse's `alerts` table: one row per episode, however many runs detect it.

Here, an episode is one continuous occurrence of any alert condition, not only of a spike.
"""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields, replace
from datetime import date, datetime

from softabsa.app.messages import format_quote
from softabsa.app.storage.warehouse import Connection, open_transaction
from softabsa.stats.changes import MetricChange
from softabsa.utils.hashing import compute_fingerprint


@dataclass(frozen=True)
class Alert:
    """One episode of a condition that needs attention, as detected or as stored."""

    kind: str
    message: str
    """What happened and what to do. It is published, so it includes no review or error text."""
    detector: str | None = None  # distinguishes the checks that raise the same `kind`
    app_id: str | None = None
    aspect_id: str | None = None
    problem_id: str | None = None
    observed: float | None = None  # the count or metric that triggered the alert
    expected: float | None = None  # the baseline value of `observed`
    p_value: float | None = None
    started_on: date | None = None
    period_start: date | None = None  # with `period_end`, the inclusive range of days concerned
    period_end: date | None = None
    app_version: str | None = None
    example_review_ids: list[str] | None = None
    examples: list[str] | None = None
    """The quoted text of each review in `example_review_ids`."""
    error: str | None = None
    """Error text. It can contain a path or a URL, so it is delivered but never published."""
    alert_id: str | None = None
    is_over: bool = False  # resolved; stored as a non-null `resolved_at`

    def format_full_text(self) -> str:
        """Return `message`, `examples` and `error` as one line, sanitised for delivery."""
        parts = [self.message]
        if self.examples:
            parts += ["Examples:", *map(format_quote, self.examples)]
        if self.error:
            parts += ["Error:", format_quote(self.error)]
        return " ".join(parts)

    @property
    def deduplication_key(self) -> tuple[str | None, ...]:
        """The fields that all detections of one episode have in common."""
        return self.kind, self.detector, self.app_id, self.aspect_id

    def overlaps_period(self, first_day: date, last_day: date) -> bool:
        """Return whether the alert has a period that overlaps this inclusive date range."""
        start, end = self.period_start or date.max, self.period_end or date.min
        return start <= last_day and first_day <= end

    def is_continuation_of(self, stored_alert: Alert) -> bool:
        """Return whether this alert belongs to the same episode as `stored_alert`.

        The deduplication keys must be equal. An alert with a period must also overlap that of
        `stored_alert`; an alert without one continues only an unresolved `stored_alert`.
        """
        if self.deduplication_key != stored_alert.deduplication_key:
            return False
        if self.period_start and self.period_end:
            return stored_alert.overlaps_period(self.period_start, self.period_end)
        return not stored_alert.is_over


@dataclass(frozen=True)
class MetricCheck:
    """A metric of the current run, and the alert to raise if its change exceeds the tolerance."""

    name: str
    change: MetricChange
    alert: Alert


ALERT_COLUMNS = [field.name for field in fields(Alert) if field.name != "is_over"]


def read_alerts(
    db: Connection, where: str = "true", parameters: Sequence[object] = ()
) -> list[Alert]:
    """Return the alerts that match the SQL condition `where`, oldest first."""
    rows = db.execute(
        f"select {', '.join(ALERT_COLUMNS)}, resolved_at is not null from alerts where {where}"
        " order by raised_at, period_start, kind, app_id, aspect_id, alert_id",
        parameters,
    )
    return [Alert(*row) for row in rows.fetchall()]


def read_open_alerts(db: Connection) -> list[Alert]:
    """Return the unresolved alerts, oldest first."""
    return read_alerts(db, "resolved_at is null")


def select_triggered_alerts(db: Connection, checks: Iterable[MetricCheck]) -> list[Alert]:
    """Return the alert of the most severe triggered check for each deduplication key.

    Whether a check is triggered depends on its change, and on whether its alert is already open.
    """
    open_keys = {alert.deduplication_key for alert in read_open_alerts(db)}
    alerts_by_key = {
        check.alert.deduplication_key: replace(
            check.alert, observed=check.change.observed, expected=check.change.reference
        )
        for check in sorted(checks, key=lambda check: check.change.severity)  # the last one is kept
        if check.change.is_alarming(is_open=check.alert.deduplication_key in open_keys)
    }
    # An alert over all aspects suppresses the corresponding per-aspect alerts.
    return [
        alert
        for alert in alerts_by_key.values()
        if not (
            alert.aspect_id and replace(alert, aspect_id=None).deduplication_key in alerts_by_key
        )
    ]


def store_alerts(
    db: Connection,
    detected_alerts: Iterable[Alert],
    kinds: Iterable[str],
    run_id: str,
    now: datetime,
) -> tuple[list[Alert], list[Alert]]:
    """Store `detected_alerts`, and return the newly raised and the newly resolved alerts.

    `detected_alerts` must be the complete output of the detectors for `kinds`: a stored alert of
    those kinds that is not replaced is resolved. A detected alert replaces the one with its
    `alert_id` or, if it has none, the one that it continues. Idempotent, so a run can be repeated.
    """
    stored_alerts = read_alerts(db, "list_contains(?, kind)", [list(kinds)])
    previous_by_id = {alert.alert_id: alert for alert in stored_alerts}
    updated_by_id = {alert.alert_id: replace(alert, is_over=True) for alert in stored_alerts}
    for detected_alert in detected_alerts:
        continued_ids = [
            alert.alert_id for alert in stored_alerts if detected_alert.is_continuation_of(alert)
        ]
        n_earlier_episodes = sum(
            alert.deduplication_key == detected_alert.deduplication_key
            for alert in updated_by_id.values()
        )
        alert_id = detected_alert.alert_id or (
            continued_ids[-1]
            if continued_ids
            else compute_fingerprint(detected_alert.deduplication_key, n_earlier_episodes)
        )
        updated_by_id[alert_id] = replace(detected_alert, alert_id=alert_id)
    changed_alerts = [
        alert for alert in updated_by_id.values() if alert != previous_by_id.get(alert.alert_id)
    ]
    raised_alerts = [
        alert for alert in changed_alerts if _is_new(alert, previous_by_id.get(alert.alert_id))
    ]
    with open_transaction(db):
        for alert in changed_alerts:
            _upsert_alert(db, alert, run_id, now)
        for alert in raised_alerts:  # mark as undelivered, since a reclassified alert keeps its id
            db.execute("delete from alert_deliveries where alert_id = ?", [alert.alert_id])
            db.execute("update alerts set delivered_at = null where alert_id = ?", [alert.alert_id])
    previously_resolved_ids = {alert.alert_id for alert in stored_alerts if alert.is_over}
    return raised_alerts, [
        alert
        for alert in changed_alerts
        if alert.is_over and alert.alert_id not in previously_resolved_ids
    ]


def erase_alert_examples(db: Connection, review_ids: Sequence[str]) -> None:
    """Remove the ids and texts of `review_ids` from the examples of every stored alert."""
    db.execute(
        """
        update alerts set
            examples = list_where(examples, keep_mask),
            example_review_ids = list_where(example_review_ids, keep_mask)
        from (
            select alert_id, [not list_contains($ids, id) for id in example_review_ids] as keep_mask
            from alerts where list_has_any(example_review_ids, $ids::varchar[])
        ) as affected_alerts
        where alerts.alert_id = affected_alerts.alert_id
        """,
        {"ids": list(review_ids)},
    )


def _is_new(alert: Alert, previous: Alert | None) -> bool:
    """Return whether `alert` must be delivered as a new alert.

    A volume surge that is reclassified as a complaint spike keeps its id, but is delivered again.
    """
    return previous is None or (previous.kind, alert.kind) == ("volume_surge", "complaint_spike")


def _upsert_alert(db: Connection, alert: Alert, run_id: str, now: datetime) -> None:
    updates = ", ".join(f"{name} = excluded.{name}" for name in ALERT_COLUMNS if name != "alert_id")
    db.execute(
        f"insert into alerts ({', '.join(ALERT_COLUMNS)}, run_id, raised_at, resolved_at)"
        f" values ({', '.join(f'${name}' for name in ALERT_COLUMNS)}, $run_id, $now,"
        " case when $is_over then $now end)"
        f" on conflict do update set {updates},"
        " resolved_at = case when $is_over then coalesce(resolved_at, $now) end",
        asdict(alert) | {"run_id": run_id, "now": now},
    )
