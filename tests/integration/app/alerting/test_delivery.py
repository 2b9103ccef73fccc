import email
import email.policy
import re
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from prefect.blocks.notifications import CustomWebhookNotificationBlock

from flows.cli import cli
from softabsa.app.alerting import destinations
from softabsa.app.alerting.delivery import broadcast_message, deliver_alerts
from softabsa.app.alerting.destinations import Destination
from softabsa.app.config import AlertSettings, load_settings
from softabsa.app.messages import format_quote
from softabsa.app.storage.alerts import Alert, store_alerts
from softabsa.app.workspace import get_utc_now
from softabsa.exceptions import SoftabsaError
from tasks.notify import check_freshness_task, list_destinations
from tests.support.fake_play import create_self_signed_tls_context

APPS_TOML = 'apps = [{id = "gh.bank", name = "Kente Bank"}, {id = "gh.imported", name = "Other"}]'


def store_and_deliver_alert(warehouse, settings):
    """Use `settings` as the TOML of `[alerts]`, and return (is delivered, delivery error)."""
    warehouse.workspace.settings_file.write_text(f"[alerts]\n{settings}")
    store_alerts(
        warehouse.db, [Alert("stability", "I_stab fell.")], ["stability"], "run", get_utc_now()
    )
    deliver_alerts(
        warehouse.workspace, list_destinations(load_settings(warehouse.workspace).alerts)
    )
    return warehouse.db.execute(
        "select delivered_at is not null, delivery_error from alerts"
    ).fetchone()


def test_deliver_alerts_records_failure_and_retries_only_failed_destination(
    warehouse, webhook_server
):
    settings = f'slack = "{webhook_server.url}/slack"\nwebhook = "{webhook_server.url}/secret"'
    webhook_server.broken_paths.add("/secret")
    assert store_and_deliver_alert(warehouse, settings) == (False, "webhook: it returned HTTP 404")
    webhook_server.broken_paths.clear()
    assert (
        store_and_deliver_alert(warehouse, settings)
        == store_and_deliver_alert(warehouse, settings)
        == (True, None)
    )
    assert [path for path, _ in webhook_server.posts] == ["/slack", "/secret"]
    assert webhook_server.posts[1][1] == {
        "subject": "softabsa: 1 alert (stability)",
        "text": "I_stab fell.",
    }


def test_deliver_alerts_uses_saved_blocks_and_reports_missing_block(
    warehouse, webhook_server, prefect_server
):
    CustomWebhookNotificationBlock(
        name="ops", url=webhook_server.url, json_data={"m": "{{body}}"}
    ).save("ops")
    delivery_state = store_and_deliver_alert(
        warehouse, 'blocks = ["custom-webhook/ops", "custom-webhook/gone"]'
    )
    assert delivery_state == (False, "custom-webhook/gone: the Prefect server has no such block")
    assert webhook_server.posts == [("/", {"m": "I_stab fell."})]


@contextmanager
def run_smtp_server(greeting=b"220 ready", tls_context=None):
    """Yield the port, the received emails, and each command as (verb, whether TLS was on)."""
    emails, commands = [], []

    class SmtpHandler(socketserver.BaseRequestHandler):
        def handle(self):
            connection, verb = self.request, None
            stream = connection.makefile("rb")
            connection.sendall(greeting + b"\r\n")
            while verb != b"QUIT" and (line := stream.readline()):
                verb = line.split()[0].upper()
                commands.append((verb, connection is not self.request))
                if verb == b"DATA":
                    connection.sendall(b"354 go on\r\n")
                    raw_email = b"".join(iter(stream.readline, b".\r\n"))
                    emails.append(email.message_from_bytes(raw_email, policy=email.policy.default))
                extensions = b"250-STARTTLS\r\n" * bool(tls_context) + b"250 AUTH PLAIN"
                replies = {
                    b"EHLO": b"250-ok\r\n" + extensions,
                    b"AUTH": b"235 ok",
                    b"STARTTLS": b"220 ok",
                }
                connection.sendall(replies.get(verb, b"250 ok") + b"\r\n")
                if verb == b"STARTTLS":
                    connection = tls_context.wrap_socket(connection, server_side=True)
                    stream = connection.makefile("rb")
            stream.close()
            connection.close()

    with socketserver.TCPServer(("127.0.0.1", 0), SmtpHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_address[1], emails, commands
        server.shutdown()


@pytest.mark.parametrize("greeting", [b"220 ready", b"554 closed"])
def test_deliver_alerts_sends_plain_text_email_and_records_rejection(warehouse, greeting):
    with run_smtp_server(greeting) as (port, emails, _):
        url = f"mailto://127.0.0.1:{port}?from=softabsa@bank.example&to=cx@bank.example"
        is_delivered, error = store_and_deliver_alert(warehouse, f'email = "{url}"')
    if greeting.startswith(b"220"):
        assert is_delivered
        (message,) = emails
        assert message.get_content_type() == "text/plain"
        assert message.get_content().strip() == "I_stab fell."
    else:
        assert not is_delivered
        assert error.startswith("email: message rejected")


@pytest.mark.parametrize(
    ("url_template", "has_tls"),
    [
        ("mailto://user:secret@{}", True),
        ("mailto://user:secret@{}", False),
        ("mailtos://{}&user=user&pass=secret&mode=insecure", False),
    ],
)
def test_deliver_alerts_sends_smtp_password_only_over_tls(
    warehouse, tmp_path, monkeypatch, url_template, has_tls
):
    pem_file = tmp_path / "server.pem"
    monkeypatch.setenv("SSL_CERT_FILE", str(pem_file))
    tls_context = create_self_signed_tls_context(pem_file)
    with run_smtp_server(tls_context=tls_context if has_tls else None) as (port, _, commands):
        url = url_template.format(f"127.0.0.1:{port}?from=a@bank.example&to=cx@bank.example")
        is_delivered, error = store_and_deliver_alert(warehouse, f'email = "{url}"')
    assert [is_encrypted for verb, is_encrypted in commands if verb == b"AUTH"] == [True] * has_tls
    assert is_delivered if has_tls else "supports TLS" in error


def test_broadcast_message_honours_retry_after_and_continues_after_rejection(
    webhook_server, monkeypatch
):
    delays, paragraphs = [], [letter * 3000 for letter in "abcd"]  # one message each
    monkeypatch.setattr(destinations, "time", SimpleNamespace(sleep=delays.append))
    slack = list_destinations(AlertSettings(slack=webhook_server.url))
    webhook_server.queued_responses += [(429, {"Retry-After": "40"})] * 2
    webhook_server.queued_responses += [(200, {}), (400, {}), (400, {})]
    assert broadcast_message(slack, "Digest", paragraphs) == {"slack": "it returned HTTP 400"}
    assert delays == [40, 40, 1]
    assert [post["text"][-1] for _, post in webhook_server.posts] == ["a", "c", "d"]
    webhook_server.queued_responses += [(429, {"Retry-After": "3600"})]
    assert broadcast_message(slack, "Digest", paragraphs)["slack"].startswith("rate limited")
    assert len(webhook_server.posts) == 3


def test_deliver_alerts_batches_alerts_and_isolates_rejected_alert(
    warehouse, webhook_server, monkeypatch
):
    warehouse.workspace.settings_file.write_text(f'[alerts]\nwebhook = "{webhook_server.url}"')
    texts = [f"Alert {index}: " + "words " * (500 if index == 7 else 35) for index in range(60)]
    alerts = [Alert("mcc", text, app_id=f"{index:02}") for index, text in enumerate(texts)]
    store_alerts(warehouse.db, alerts, ["mcc"], "run", get_utc_now())
    original_send = Destination.send

    def reject_first_alert(destination, subject, paragraphs):
        is_rejected = paragraphs[0].startswith("Alert 0:")
        return (
            "it returned HTTP 400"
            if is_rejected
            else original_send(destination, subject, paragraphs)
        )

    monkeypatch.setattr(Destination, "send", reject_first_alert)
    for _ in range(3):
        errors = deliver_alerts(
            warehouse.workspace, list_destinations(load_settings(warehouse.workspace).alerts)
        )
    assert errors == {"webhook": "it returned HTTP 400"}
    bodies = [post["text"] for _, post in webhook_server.posts]
    assert max(map(len, bodies)) <= 1800  # the webhook destination's max_characters
    assert sorted(map(int, re.findall(r"Alert (\d+)", " ".join(bodies)))) == list(range(1, 60))


def test_deliver_alerts_sends_alert_once_when_called_concurrently(warehouse, webhook_server):
    warehouse.workspace.settings_file.write_text(f'[alerts]\nwebhook = "{webhook_server.url}"')
    store_alerts(
        warehouse.db, [Alert("stability", "I_stab fell.")], ["stability"], "run", get_utc_now()
    )
    with ThreadPoolExecutor() as pool:
        list(
            pool.map(
                deliver_alerts,
                [warehouse.workspace] * 2,
                [list_destinations(load_settings(warehouse.workspace).alerts)] * 2,
            )
        )
    assert len(webhook_server.posts) == 1


def test_test_alert_command_reports_each_destination(
    workspace, webhook_server, softabsa, prefect_server
):
    url = webhook_server.url
    workspace.settings_file.write_text(f'[alerts]\nslack = "{url}"\nheartbeat = "{url}/beat"')
    assert softabsa("test-alert") == "slack: sent\nheartbeat: sent\n"
    assert webhook_server.posts[0][1]["text"].startswith("softabsa: test")
    webhook_server.get_body = b"OK (not found)"
    result = CliRunner().invoke(cli, ["test-alert"])
    assert isinstance(result.exception, SoftabsaError)
    assert "heartbeat: it ignored the request: not found" in result.output


@pytest.mark.parametrize(
    "line",
    [
        'email = "cx@bank.example"',
        'email = "mailtos://alerts@bank.example:pw@host"',
        'slack = "#cx"',
        'heartbeat = "https://"',
        'blocks = ["cx"]',
    ],
)
def test_load_settings_names_invalid_destination(workspace, line):
    workspace.settings_file.write_text(f"[alerts]\n{line}")
    with pytest.raises(SoftabsaError, match=f"alerts.{line.split()[0]}"):
        load_settings(workspace)


MARKUP = ["<!channel>", "<b>", "@everyone", "[a](b)", "https://", "bad.example", "{{name}}", "\x1b"]


@given(st.lists(st.sampled_from(MARKUP) | st.text(max_size=30)).map("".join))
def test_format_quote_truncates_and_removes_markup(review):
    quote = format_quote(review)
    assert len(quote) <= 163  # MAX_QUOTE_CHARACTERS, an ellipsis and two quotation marks
    assert not any(markup in quote for markup in MARKUP)


def add_scrape(warehouse, hours_ago, error=None, app_id="gh.bank"):
    """Record a scrape that ended `hours_ago`, and is complete unless it has an `error`."""
    scraped_at = get_utc_now() - timedelta(hours=hours_ago)
    warehouse.db.execute(
        "insert into scrapes by name select '' as run_id, $3 as app_id, 'nightly' as kind,"
        " $1 as started_at, $1 as finished_at, $2 is null as is_complete, $2::varchar as error,"
        " 0 as n_fetched, 0 as n_new, 0 as n_updated, 0 as n_quarantined",
        [scraped_at, error, app_id],
    )


def test_freshness_check_ignores_import_only_apps(warehouse):
    warehouse.workspace.settings_file.write_text(APPS_TOML)
    add_scrape(warehouse, 90, "A try long ago, with no network")
    assert check_freshness_task.fn(warehouse.workspace) == []
    add_scrape(warehouse, 50)
    add_scrape(warehouse, 2, "Play answered 503")
    (alert,) = check_freshness_task.fn(warehouse.workspace)
    assert alert.app_id == "gh.bank"
    assert "(50 hours; the limit is 26)" in alert.message
    assert alert.error == "Play answered 503"
    add_scrape(warehouse, 0)
    assert check_freshness_task.fn(warehouse.workspace) == []
    assert [alert.is_over for alert in warehouse.read_alerts()] == [True]


def test_freshness_check_raises_one_alert_per_outage_and_ignores_future_timestamps(warehouse):
    warehouse.workspace.settings_file.write_text(APPS_TOML)
    for app_id in "gh.bank", "gh.imported":
        add_scrape(warehouse, -24 * 365, app_id=app_id)
        add_scrape(warehouse, 50, app_id=app_id)
        add_scrape(warehouse, 2, "Play answered 503", app_id)
    (alert,) = check_freshness_task.fn(warehouse.workspace)
    assert alert.app_id is None
    assert alert.message.startswith("No complete scrape of Kente Bank, Other since")


def test_freshness_check_delivers_one_alert_for_repeated_publishing_failures(
    warehouse, webhook_server
):
    warehouse.workspace.settings_file.write_text(f'[alerts]\nwebhook = "{webhook_server.url}"')
    warehouse.start_run()
    released_at = get_utc_now() - timedelta(hours=49)
    warehouse.db.execute("update runs set is_released = true, finished_at = ?", [released_at])
    for _ in range(2):
        warehouse.run_detectors()
        warehouse.db.execute(
            "update runs set status = 'failed', error = 'Disk full' where not is_released"
        )
        with warehouse.workspace.acquire_lock("a hung run"):
            check_freshness_task.fn(warehouse.workspace)
    assert [alert.is_over for alert in warehouse.read_alerts()] == [False]
    ((_, post),) = webhook_server.posts
    assert "Nothing has been published" in post["text"]
    assert "Disk full" in post["text"]
