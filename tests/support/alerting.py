"""Fixtures for alerting tests: a synthetic warehouse, a fake encoder and a fake webhook server."""

import json
import threading
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest

from softabsa.app.alerting.detectors import run_detectors
from softabsa.app.alerting.incidents import store_incidents
from softabsa.app.config import load_settings
from softabsa.app.storage.alerts import read_alerts
from softabsa.app.storage.runs import Run
from softabsa.app.storage.warehouse import (
    Connection,
    append_rows,
    build_staging_tables_sql,
    connect_warehouse,
)
from softabsa.app.workspace import Workspace
from softabsa.utils.hashing import hash_texts

FIRST_DAY = date(2026, 1, 1)


@dataclass
class SyntheticWarehouse:
    """A warehouse that tests fill directly. Each `day` is an offset from `FIRST_DAY`."""

    workspace: Workspace
    db: Connection
    n_reviews: int = 0
    n_runs: int = 0

    def get_date(self, day):
        return FIRST_DAY + timedelta(days=day)

    def add_reviews(
        self,
        days,
        daily_count,
        aspect="overall",
        stars=5,
        text=None,
        app="bank",
        version="1.0",
        problem=None,
    ):
        """Add `daily_count` reviews on each of `days`. Those under three stars are complaints."""
        timestamps = [pd.Timestamp(self.get_date(day)) for day in days for _ in range(daily_count)]
        review_ids = [f"r{self.n_reviews + index}" for index in range(len(timestamps))]
        self.n_reviews += len(timestamps)
        polarity = "negative" if stars < 3 else "positive"
        text = text or f"{aspect} is {polarity}"
        rows = pd.DataFrame({"review_id": review_ids})
        polarity_rows = rows.assign(polarity=polarity)
        tables = {
            "reviews": rows.assign(
                app_id=app, reviewed_at=timestamps, stars=stars, text=text, app_version=version
            ),
            "mentions": polarity_rows.assign(aspect_id=aspect, membership=1.0, evidence=text),
            "review_predictions": polarity_rows.assign(
                reading="opinion", n_clauses=1, n_unassigned_clauses=0
            ),
        }
        if problem:
            tables["review_problems"] = rows.assign(problem_id=problem, membership=1, evidence=text)
        for table, content in tables.items():
            append_rows(self.db, f"staging.{table}", content)

    def add_coverage(self, days, app="bank"):
        """Mark `days` as covered days of `app`."""
        spans = pd.DataFrame({"first_day": [self.get_date(day) for day in days]})
        source = {"app_id": app, "store": "play", "source": "play", "has_replies": True}
        append_rows(self.db, "coverage", spans.assign(last_day=spans["first_day"], **source))

    def add_baseline_days(self, days, app="bank"):
        """Cover `days`, and add four five-star reviews and one login complaint on each."""
        self.add_coverage(days, app)
        self.add_reviews(days, 4, app=app)
        self.add_reviews(days, 1, "login", stars=1, app=app)

    def start_run(self, previous_release=None):
        """Record and return the next day's run. Its `model_id` is its own id: a promotion."""
        self.n_runs += 1
        now = datetime(2026, 6, 1) + timedelta(days=self.n_runs)
        run_id = f"{now:%Y%m%d}"
        self.db.execute(
            "insert into runs (run_id, started_at, as_of, status, settings, settings_fingerprint,"
            " position, model_id) values ($1, $2, $3, 'running', '', 'settings', $4, $1)",
            [run_id, now, now.date(), self.n_runs],
        )
        return Run(
            run_id, now, now.date(), self.workspace, load_settings(self.workspace), previous_release
        )

    def add_stability_audit(self, run, i_stab):
        """Store an audit with `i_stab` ± 0.04, and placeholders in the other columns."""
        self.db.execute(
            "insert into history.stability_audits by name select $1 as run_id, $2 as i_stab,"
            " $2 - 0.04 as i_stab_low, $2 + 0.04 as i_stab_high, 0.8 as aspect_stability,"
            " '' as substrate, 1 as n_clauses, 500 as n_replicates, 9 as k, 9 as k_mode,"
            " 6 as k_min, 20 as k_max, false as is_mode_at_edge, $2 as k_support, 0.9 as coverage",
            [run.run_id, i_stab],
        )

    def add_head_metrics(self, run, n_errors):
        """Store a pooled confusion matrix of 200 balanced test reviews with `n_errors` errors."""
        self.db.execute(
            "insert into history.head_metrics (run_id, aspect_id, label_source, n_test,"
            " true_negatives, false_positives, false_negatives, true_positives)"
            " values ($1, '(pooled)', 'stars', 200, 100 - $2, $2, $2, 100 - $2)",
            [run.run_id, n_errors // 2],
        )

    def run_detectors(self, run=None, encode=None, model_id=None):
        run = run or self.start_run()
        incidents = store_incidents(self.db, date.max)
        return run_detectors(self.db, run, incidents, encode, model_id or run.run_id)

    def read_incidents(self, columns):
        return self.db.execute(
            f"select {columns} from staging.incidents order by started_on"
        ).fetchall()

    def read_alerts(self):
        return read_alerts(self.db)


@pytest.fixture
def warehouse(workspace):
    with connect_warehouse(workspace) as db:
        db.execute(build_staging_tables_sql())
        db.execute("insert into apps (app_id, app_name) values ('bank', 'Kente Bank')")
        db.execute(
            "insert into staging.aspects (aspect_id, kind, aspect_name, top_terms, is_fallback)"
            " values ('login', 'named', 'Login', [], false), ('fees', 'named', 'Fees', [], false),"
            " ('overall', 'named', 'Overall', [], true)"
        )
        db.execute(
            "insert into staging.problems (problem_id, problem_name, aspect_id, origin, is_request,"
            " examples) values ('no_code', 'The code never comes', 'login', 'found', false, []),"
            " ('locked', 'Locked out', 'login', 'found', false, [])"
        )
        yield SyntheticWarehouse(workspace, db)


@pytest.fixture
def encode():
    """A fake encode function that maps each text to a one-hot vector of its hash."""
    return lambda texts: np.eye(16)[hash_texts(texts) % 16]


@dataclass
class FakeWebhookServer:
    """Records each accepted POST as (path, JSON body), and the path of each GET."""

    url: str = ""
    posts: list = field(default_factory=list)
    gets: list = field(default_factory=list)
    broken_paths: set = field(default_factory=set)  # a POST to one of these gets HTTP 404
    queued_responses: list = field(default_factory=list)  # (status, headers) for the next POSTs
    get_body: bytes = b"OK"


@pytest.fixture
def webhook_server():
    fake_server = FakeWebhookServer()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, headers = 404 if self.path in fake_server.broken_paths else 200, {}
            if fake_server.queued_responses:
                status, headers = fake_server.queued_responses.pop(0)
            if status == 200:
                fake_server.posts.append((self.path, body))
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            fake_server.gets.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(fake_server.get_body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        fake_server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield fake_server
        server.shutdown()
