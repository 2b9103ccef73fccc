"""Access control for every page and API: HTTP Basic authentication, and host and origin checks."""

import hmac
from base64 import b64encode
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

LOOPBACK_HOSTNAMES = {"127.0.0.1", "localhost", "::1"}


class AccessControlMiddleware:
    """ASGI middleware that admits only authenticated, same-origin requests to a loopback host.

    `credentials` is "name:password", as HTTP Basic authentication encodes it.
    """

    def __init__(self, app: ASGIApp, credentials: str) -> None:
        self._app = app
        self._authorization = b"Basic " + b64encode(credentials.encode())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        error_response = None if scope["type"] == "lifespan" else self._check_request(scope)
        if error_response is None:
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await WebSocketClose()(scope, receive, send)
        else:
            await error_response(scope, receive, send)

    def _check_request(self, scope: Scope) -> Response | None:
        """Return the error response for a request that must be rejected, or None to admit it."""
        headers = Headers(scope=scope)
        if not _is_loopback(headers.get("host", "")):
            return PlainTextResponse("The URL's host must be 127.0.0.1 or localhost.", 403)
        if _is_cross_origin(headers, scope.get("method", "GET")):
            return PlainTextResponse("Cross-origin requests are not allowed.", 403)
        authorization = headers.get("authorization", "").encode("latin-1")
        if not hmac.compare_digest(authorization, self._authorization):
            return PlainTextResponse(
                "Log in as softabsa, with the password in the file `password` of its workspace.",
                401,
                {"WWW-Authenticate": 'Basic realm="softabsa", charset="UTF-8"'},
            )
        return None


def _is_loopback(host: str) -> bool:
    """Return whether the Host header `host` names the loopback interface.

    This blocks DNS rebinding, where the header holds the attacker's hostname. The port is ignored,
    because an SSH tunnel may use any port.
    """
    try:
        return urlsplit(f"//{host}").hostname in LOOPBACK_HOSTNAMES
    except ValueError:
        return False


def _is_cross_origin(headers: Headers, method: str) -> bool:
    """Return whether another origin sent the request, other than by top-level GET navigation.

    Browsers attach cached Basic credentials to requests from any page, so authentication alone
    does not prevent cross-site request forgery.
    """
    if "origin" in headers:
        return headers["origin"].partition("://")[2] != headers["host"]
    is_navigation = method == "GET" and headers.get("sec-fetch-dest") == "document"
    return headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_navigation
