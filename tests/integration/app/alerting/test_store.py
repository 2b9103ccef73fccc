from dataclasses import replace
from datetime import datetime

import duckdb

from softabsa.app.storage.alerts import Alert, erase_alert_examples, read_alerts, store_alerts
from softabsa.app.storage.warehouse import read_sql

SPIKE_ALERT = Alert(
    "complaint_spike", "Up.", example_review_ids=["a", "b"], examples=["see x.com", "no @all"]
)


def test_format_full_text_sanitises_examples_and_errors():
    assert SPIKE_ALERT.format_full_text() == "Up. Examples: “see x. com” “no ＠all”"
    assert Alert("freshness", "Late.", error="<b>").format_full_text() == "Late. Error: “‹b›”"


def test_erase_alert_examples_removes_review_from_alerts(warehouse):
    without_examples = replace(SPIKE_ALERT, app_id="other", examples=None)
    store_alerts(
        warehouse.db,
        [SPIKE_ALERT, without_examples],
        ["complaint_spike"],
        "run",
        datetime(2026, 1, 1),
    )
    erase_alert_examples(warehouse.db, [])
    erase_alert_examples(warehouse.db, ["a", "unknown"])
    assert [(alert.example_review_ids, alert.examples) for alert in warehouse.read_alerts()] == [
        (["b"], None),
        (["b"], ["no @all"]),
    ]


def test_alert_parts_migration_extracts_examples_and_errors():
    db = duckdb.connect()
    db.execute(f"create schema history; {read_sql('migrations/005_alerts')}")
    db.executemany(
        "insert into alerts (alert_id, run_id, raised_at, kind, message, example_review_ids)"
        " values (?, '', '2026-01-01', ?, ?, ?)",
        [
            (1, "complaint_spike", "Up. Examples: “one Error: x” “two Examples: “2””", ["a", "b"]),
            (2, "complaint_spike", "Up. Examples: “said “no” “never””", ["a"]),
            (3, "freshness", "Error: Bank is late. Error: “/srv/secret”", None),
        ],
    )
    db.execute(read_sql("migrations/012_alert_parts"))
    assert [(alert.message, alert.examples, alert.error) for alert in read_alerts(db)] == [
        ("Up.", ["one Error: x", "two Examples: “2”"], None),
        ("Up.", None, None),
        ("Error: Bank is late.", None, "/srv/secret"),
    ]
