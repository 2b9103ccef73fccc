import pytest
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient

from flows.server.access_control import AccessControlMiddleware

CREDENTIALS = ("softabsa", "secret")


@pytest.mark.parametrize(
    ("credentials", "headers", "expected_status"),
    [
        (CREDENTIALS, {}, 200),
        # Through a tunnel, the port differs.
        (CREDENTIALS, {"host": "localhost:9000", "origin": "http://localhost:9000"}, 200),
        (CREDENTIALS, {"host": "[::1]:4200"}, 200),
        (None, {}, 401),
        (("softabsa", "guess"), {}, 401),
        (CREDENTIALS, {"host": "rebound.example:4200"}, 403),
        (CREDENTIALS, {"host": "[broken"}, 403),
        (CREDENTIALS, {"origin": "http://127.0.0.1:8000"}, 403),
        (CREDENTIALS, {"origin": "null"}, 403),
        (CREDENTIALS, {"sec-fetch-site": "same-site", "sec-fetch-dest": "document"}, 403),
    ],
)
def test_middleware_accepts_only_authenticated_same_origin_posts(
    credentials, headers, expected_status
):
    client = TestClient(
        AccessControlMiddleware(PlainTextResponse("in"), ":".join(CREDENTIALS)),
        "http://127.0.0.1:4200",
    )
    assert client.post("/", auth=credentials, headers=headers).status_code == expected_status


@pytest.mark.parametrize(
    ("fetch_destination", "expected_status"), [("document", 200), ("iframe", 403), ("script", 403)]
)
def test_middleware_allows_cross_site_navigation_but_not_embedding(
    fetch_destination, expected_status
):
    client = TestClient(
        AccessControlMiddleware(PlainTextResponse("in"), ":".join(CREDENTIALS)),
        "http://127.0.0.1:4200",
    )
    headers = {"sec-fetch-site": "cross-site", "sec-fetch-dest": fetch_destination}
    assert client.get("/", auth=CREDENTIALS, headers=headers).status_code == expected_status
