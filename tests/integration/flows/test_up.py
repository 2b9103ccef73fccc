import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright
from prefect.settings import get_current_settings

from flows.server.session import find_persistent_server_url

SOFTABSA_EXECUTABLE = Path(sys.executable).with_name("softabsa")
EXPECTED_ARTIFACT_KEYS = {
    "night-summary",
    "scrape",
    "validation",
    "k-distribution",
    "head-metrics",
    "alerts",
}
SUMMARY_ARTIFACT_FILTER = {"artifacts": {"key": {"any_": ["night-summary"]}}}
# Sends a GET, a POST and a WebSocket request to `host`, and returns the status of each promise.
CROSS_ORIGIN_REQUESTS_SCRIPT = """async host => {
    const body = new Blob([JSON.stringify({name: "cross_origin_variable", value: 1})]);
    const credentials = "include";
    const attempts = await Promise.allSettled([
        fetch(`http://${host}/api/admin/version`, {credentials}),
        fetch(`http://${host}/api/variables/`,
            {method: "POST", mode: "no-cors", body, credentials}),
        new Promise((onopen, onerror) =>
            Object.assign(new WebSocket(`ws://${host}/api/events/in`), {onopen, onerror})),
    ]);
    return attempts.map(attempt => attempt.status);
}"""


@pytest.fixture
def webhook():
    """Yields the URL of a fake webhook server and the list of payloads that it has received."""
    payloads = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            payloads.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/hook", payloads
        server.shutdown()


@pytest.fixture
def spawn_up_process(tmp_path):
    """Return a function that starts `softabsa up`.

    Its working directory has `tasks` and `flows` modules, which must not shadow the installed ones.
    """
    (tmp_path / "flows").mkdir()
    for module in "tasks.py", "flows/__init__.py":
        (tmp_path / module).write_text("raise SystemExit('the wrong module')")
    return lambda port: subprocess.Popen(
        [SOFTABSA_EXECUTABLE, "up", "--port", str(port)],
        env=os.environ | {"PREFECT_API_URL": "", "PREFECT_WORKER_QUERY_SECONDS": "1"},
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


class RetryingTransport(httpx.HTTPTransport):
    """Retries on status 503, which the server returns while its database is busy."""

    def handle_request(self, request):
        for _ in range(50):
            response = super().handle_request(request)
            if response.status_code != 503:
                break
            response.read()
            time.sleep(0.2)
        return response


@contextmanager
def open_api_client(up_process, workspace, stop_signal):
    """Yields an API client for `up_process`, then sends `stop_signal` and asserts a clean exit."""
    try:
        output = ""
        while not (match := re.search(r"(?s)UI is at (http://127\.0\.0\.1:\d+).*password", output)):
            output += up_process.stdout.readline() or pytest.fail(output)
        credentials = tuple(workspace.get_credentials().split(":"))
        options = {"auth": credentials, "timeout": 60, "transport": RetryingTransport()}
        with httpx.Client(base_url=f"{match[1]}/api", **options) as api:
            yield api
    finally:
        up_process.send_signal(stop_signal)
        final_output, _ = up_process.communicate(timeout=120)
    assert (up_process.returncode, final_output) == (0, "Stopped.\n")


def run_deployment(api, deployment):
    """Start a flow run of `deployment`, and return it when it ends or after 900 seconds."""
    run = api.post(f"/deployments/{deployment['id']}/create_flow_run", json={}).json()
    deadline = time.monotonic() + 900
    while run["state_type"] in {"SCHEDULED", "PENDING", "RUNNING"} and time.monotonic() < deadline:
        time.sleep(0.5)
        run = api.get(f"/flow_runs/{run['id']}").json()
    return run


def read_deployments(api):
    return {
        deployment["name"]: deployment
        for deployment in api.post("/deployments/filter", json={}).json()
    }


def check_ui_in_browser(api, workspace, flow_run, other_origin):
    """Checks that the UI works after login, and that `other_origin` cannot reuse the login."""
    ui_url, (name, password) = (
        f"http://127.0.0.1:{api.base_url.port}",
        workspace.get_credentials().split(":"),
    )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(http_credentials={"username": name, "password": password})
        page.goto(f"{ui_url}/runs/flow-run/{flow_run['id']}")
        expect(page.get_by_text(flow_run["name"]).first).to_be_visible(timeout=60_000)

        [summary] = api.post("/artifacts/filter", json=SUMMARY_ARTIFACT_FILTER).json()
        for link_text, expected_text in {
            "Run report": "Trust",
            "Evidently report": "Drift",
        }.items():
            page.goto(f"{ui_url}/artifacts/artifact/{summary['id']}")
            page.get_by_role("link", name=link_text).click()
            expect(page.get_by_text(expected_text).first).to_be_visible(timeout=60_000)

        page.goto(other_origin)
        outcomes = page.evaluate(CROSS_ORIGIN_REQUESTS_SCRIPT, f"127.0.0.1:{api.base_url.port}")
    # The no-cors POST resolves with an opaque response, so its effect is checked separately.
    assert outcomes == ["rejected", "fulfilled", "rejected"]
    assert api.get("/variables/name/cross_origin_variable").status_code == 404


def test_up_runs_nightly_deployment_and_keeps_schedule_after_restart(
    workspace_with_new_reviews, spawn_up_process, webhook
):
    webhook_url, payloads = webhook
    with workspace_with_new_reviews.settings_file.open("a") as settings:
        settings.write(f'\n[alerts]\nwebhook = "{webhook_url}"\n')

    with open_api_client(
        spawn_up_process(port=0), workspace_with_new_reviews, stop_signal=signal.SIGTERM
    ) as api:
        assert find_persistent_server_url(workspace_with_new_reviews) == str(api.base_url).rstrip(
            "/"
        )
        assert "already running" in spawn_up_process(port=0).communicate()[0]
        deployments = read_deployments(api)
        # These schedule the nightly, deep scan, freshness and digest flows, respectively.
        assert set(deployments) == {"nightly", "weekly", "twice-daily", "monday"}
        [schedule] = deployments["nightly"]["schedules"]
        assert schedule["schedule"]["cron"] == "0 2 * * *"
        assert schedule["schedule"]["timezone"] == "Africa/Accra"
        assert deployments["nightly"]["global_concurrency_limit"]["limit"] == 1
        # Pause the schedules, so that no scheduled run starts during the test.
        for deployment in deployments.values():
            api.post(f"/deployments/{deployment['id']}/pause_deployment").raise_for_status()

        flow_run = run_deployment(api, deployments["nightly"])
        assert flow_run["state_name"] == "Completed", flow_run["state"]["message"]
        run_filter = {"artifacts": {"flow_run_id": {"any_": [flow_run["id"]]}}}
        artifacts = api.post("/artifacts/filter", json=run_filter).json()
        assert {artifact["key"] for artifact in artifacts} >= EXPECTED_ARTIFACT_KEYS
        assert any(artifact["type"] == "progress" for artifact in artifacts)
        assert flow_run["name"].startswith("night-20")
        assert "Open alerts: " in flow_run["state"]["message"]
        check_ui_in_browser(api, workspace_with_new_reviews, flow_run, webhook_url)
        assert run_deployment(api, deployments["twice-daily"])["state_name"] == "Completed"
        [delivery] = payloads
        assert "Kente Bank" in delivery["text"]

        nightly = deployments["nightly"]
        schedule_update = {"schedule": {"cron": "30 4 * * *"}, "active": False}
        schedule_update |= {"parameters": {"scrape": False}, "slug": "offline"}
        schedule_path = f"/deployments/{nightly['id']}/schedules/{schedule['id']}"
        api.patch(schedule_path, json=schedule_update).raise_for_status()
        overrides = {"parameters": {"min_days_apart": 5}, "job_variables": {"env": {"A": "b"}}}
        api.patch(f"/deployments/{deployments['weekly']['id']}", json=overrides).raise_for_status()
        deployment_copy = {
            "name": "copy",
            "flow_id": nightly["flow_id"],
            "tags": ["softabsa"],
            "paused": True,
        }
        api.post("/deployments/", json=deployment_copy).raise_for_status()
        # Force a redeploy at the next start, as an upgrade does.
        api.delete("/variables/name/softabsa_registered").raise_for_status()
    assert find_persistent_server_url(workspace_with_new_reviews) is None

    with open_api_client(
        spawn_up_process(port=api.base_url.port),
        workspace_with_new_reviews,
        stop_signal=signal.SIGINT,
    ) as api:
        assert all(deployment["paused"] for deployment in read_deployments(api).values())
        [schedule] = read_deployments(api)["nightly"]["schedules"]
        assert (schedule["schedule"]["cron"], schedule["active"]) == ("30 4 * * *", False)
        assert (schedule["parameters"], schedule["slug"]) == ({"scrape": False}, "offline")
        assert {key: read_deployments(api)["weekly"][key] for key in overrides} == overrides
        assert len(api.post("/automations/filter", json={}).json()) == 1


@pytest.mark.parametrize("rejected_path", ["/api/work_pools/", "/api/deployments/"])
def test_up_names_version_of_older_server_that_rejects_requests(
    workspace, prefect_server, webhook, rejected_path
):
    webhook_url, payloads = webhook
    workspace.settings_file.write_text(f'alerts.webhook = "{webhook_url}"')
    upstream_url = get_current_settings().api.url.removesuffix("/api")

    class OlderServerHandler(BaseHTTPRequestHandler):
        """A proxy that reports an older version, and rejects requests to `rejected_path`."""

        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.path == "/api/admin/version":
                response = httpx.Response(200, json="3.8.2")
            elif self.path == rejected_path:
                response = httpx.Response(422, json={"detail": "secret_job_variable"})
            else:
                response = httpx.request(
                    self.command,
                    upstream_url + self.path,
                    content=body,
                    headers={"Content-Type": "application/json"},
                    timeout=120,
                )
            self.send_response(response.status_code)
            self.end_headers()
            self.wfile.write(response.content)

        do_POST = do_PUT = do_PATCH = do_GET  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), OlderServerHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = os.environ | {"PREFECT_API_URL": f"http://127.0.0.1:{server.server_port}/api"}
        env["PREFECT_CLIENT_CSRF_SUPPORT_ENABLED"] = "false"
        result = subprocess.run(
            [SOFTABSA_EXECUTABLE, "up"], env=env, capture_output=True, text=True
        )
        server.shutdown()
    [payload] = payloads
    for message in payload["text"], (workspace.root / "failed-schedule.txt").read_text():
        assert "It runs Prefect 3.8.2, which is older" in message
        assert "disk" not in message
        assert "secret" not in message
    assert ("secret_job_variable" in result.stderr) == (rejected_path == "/api/deployments/")


def test_up_reports_port_in_use(workspace, spawn_up_process):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        up_process = spawn_up_process(port)
        message, _ = up_process.communicate()
    assert up_process.returncode == 1
    assert message.startswith(f"Error: Cannot listen on port {port}: Address already in use.")
