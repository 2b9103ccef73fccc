"""A loopback server that implements Play's review protocol, with injected failures.

with run_fake_play_server(reviews) as play_server:
    play_server.inject_failure(InjectedFailure.UNAVAILABLE, after_requests=2)
    settings = PlaySettings(base_url=play_server.base_url)
"""

import json
import ssl
import subprocess
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Event, Lock, Thread
from typing import Any, ClassVar
from urllib.parse import parse_qsl, urlsplit

import pandas as pd

from softabsa.app.demo import encode_frames, encode_play_review, parse_reviews_request

# Personal data that is served with every review, so that tests can assert it is never stored.
FAKE_REVIEWER_NAME = "Standin Reviewer"
FAKE_REPLY_TEXT = f"Dear {FAKE_REVIEWER_NAME}, thank you for writing to us."
FAKE_PROFILE_ID = "104729104729104729104"
FAKE_AVATAR_URL = "https://avatars.invalid/standin-reviewer.png"

UNUSUAL_TRAFFIC_HTML = "<html><body>Our systems have detected unusual traffic.</body></html>"
# The payload's third element, after the reviews and the page token. The parser ignores it.
PAYLOAD_TRAILER = [[None, [[1800], None, [72000]]]]
FAKE_RESPONSE_PREFIX = ")]}'\n\n"
MAX_PLAY_PAGE_SIZE = 4500  # Play responds to a larger request with a gateway error


class InjectedFailure(Enum):
    """The ways in which a request can fail, and unusual but valid response layouts."""

    BAD_REQUEST = 400
    NOT_FOUND = 404
    TOO_MANY_REQUESTS = 429
    UNAVAILABLE = 503
    HANG = auto()  # never responds
    SLOW_BODY = auto()  # sends one byte every 0.2 s
    DROPPED_CONNECTION = auto()
    TRUNCATED_BODY = auto()  # sends half of the declared Content-Length
    HTML = auto()  # an "unusual traffic" page, with status 200
    DATA_ERROR = auto()  # a PlayDataError instead of the payload, with status 200
    GATEWAY_ERROR = auto()  # a PlayGatewayError, which is how Play reports its rate limit
    LENGTH_PREFIXED = auto()  # a line with the JSON's length precedes the JSON
    EMPTY_PAGE = auto()  # no reviews, and a token for the same page
    SPURIOUS_END = auto()  # no reviews and no token, although more reviews exist
    EMPTY_PAYLOAD = auto()  # the payload is []
    END_STATUS = auto()  # status 3 instead of the payload: the list's end, or an expired token
    IGNORED_TOKEN = auto()  # returns the first page again
    NEW_LAYOUT = auto()  # each review's fields are at other indices
    FEWER_FIELDS = auto()  # valid: each review has only the first 13 of its 17 fields
    NO_TRAILER = auto()  # valid: the payload lacks PAYLOAD_TRAILER
    LONG_TRAILER = auto()  # valid: an extra element follows PAYLOAD_TRAILER


PLAY_ERROR_TYPES = {
    InjectedFailure.DATA_ERROR: (
        "type.googleapis.com/wireless.android.finsky.boq.web.data.PlayDataError"
    ),
    InjectedFailure.GATEWAY_ERROR: (
        "type.googleapis.com/com.google.play.gateway.proto.PlayGatewayError"
    ),
}


@dataclass(frozen=True)
class FailureSpec:
    """How to respond to one request. The default is a normal response."""

    failure: InjectedFailure | None = None
    retry_after: int | str | None = None  # the value of the Retry-After header


def encode_review_with_author(review: dict[str, Any]) -> list[Any]:
    """Return `review` as Play's 17 fields, with an author and a reply text."""
    # Field 1 is the author, 7 the developer's reply, and 9 the author's profile.
    row, picture = encode_play_review(review), [None, 2, None, [None, None, FAKE_AVATAR_URL]]
    row[1] = [FAKE_REVIEWER_NAME, picture]
    if row[7]:
        row[7][:2] = "The developer", FAKE_REPLY_TEXT
    row[9] = [FAKE_PROFILE_ID, FAKE_REVIEWER_NAME, None, [picture, 1], picture]
    return row


def build_reviews_response(
    rows: list[list[Any]], token: str | None, failure: InjectedFailure | None = None
) -> str:
    """Return the response body for a page of `rows`, altered as `failure` specifies."""
    if failure is InjectedFailure.HTML:
        return UNUSUAL_TRAFFIC_HTML
    if failure in PLAY_ERROR_TYPES:
        frames = encode_frames(None, [5, None, [[PLAY_ERROR_TYPES[failure], [1]]]])
    elif failure is InjectedFailure.END_STATUS:
        frames = encode_frames(None, [3])
    else:
        frames = encode_frames(_build_payload(rows, token, failure))
    if failure is InjectedFailure.LENGTH_PREFIXED:
        return f"{FAKE_RESPONSE_PREFIX}{len(frames)}\n{frames}\n"
    return FAKE_RESPONSE_PREFIX + frames


def build_details_page(title: str) -> str:
    """Return the HTML of the details page for an app named `title`."""
    data = json.dumps([None, [None, None, [[title]]]])
    callback = f"AF_initDataCallback({{key: 'ds:5', hash: '1', data:{data}, sideChannel: {{}}}});"
    return f"<html><body><script>{callback}</script></body></html>"


def _build_payload(
    rows: list[list[Any]], token: str | None, failure: InjectedFailure | None
) -> list[Any]:
    pagination = [None, token] if token else None
    match failure:
        case InjectedFailure.EMPTY_PAGE:
            return [[], pagination, PAYLOAD_TRAILER]
        case InjectedFailure.SPURIOUS_END:
            return [None, None, PAYLOAD_TRAILER]
        case InjectedFailure.EMPTY_PAYLOAD:
            return []
        case InjectedFailure.NEW_LAYOUT:  # puts the reviewer's name in the id and text fields
            shifted_rows = [
                [FAKE_REVIEWER_NAME, *row[:3], FAKE_REVIEWER_NAME, *row[3:]] for row in rows
            ]
            return [shifted_rows, pagination, PAYLOAD_TRAILER]
        case InjectedFailure.FEWER_FIELDS:
            return [[row[:13] for row in rows], pagination, PAYLOAD_TRAILER]
        case InjectedFailure.NO_TRAILER:
            return [rows, pagination]
        case InjectedFailure.LONG_TRAILER:
            return [rows, pagination, PAYLOAD_TRAILER, None]
    return [rows or None, pagination, PAYLOAD_TRAILER]


@dataclass(frozen=True)
class PageRequest:
    """The parameters of one request for a page of reviews."""

    app_id: str
    language: str
    page_size: int
    token: str | None
    cookie: str | None


class FakePlayHandler(BaseHTTPRequestHandler):
    """Handles requests for reviews and for apps' details pages, applying any injected failure."""

    server: FakePlayServer

    def handle(self) -> None:
        with suppress(ConnectionError):  # the client disconnected
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """Disable the request log."""

    def do_GET(self) -> None:
        app_id = self.parse_query().get("id")
        if urlsplit(self.path).path == "/store/apps/details" and app_id in self.server.apps:
            self.send_text(build_details_page(app_id))
        else:
            self.send_error(404)

    def do_POST(self) -> None:
        self.handle_page_request(self._read_request())

    def handle_page_request(self, request: PageRequest) -> None:
        spec = self.server.record_request(request)
        match spec.failure:
            case InjectedFailure.HANG:
                self.server.shutdown_event.wait()
            case InjectedFailure.DROPPED_CONNECTION:
                pass
            case (
                InjectedFailure.BAD_REQUEST
                | InjectedFailure.NOT_FOUND
                | InjectedFailure.TOO_MANY_REQUESTS
                | InjectedFailure.UNAVAILABLE
            ):
                self.send_response(spec.failure.value)
                if spec.retry_after is not None:
                    self.send_header("Retry-After", str(spec.retry_after))
                self.end_headers()
            case failure:
                self.send_text(self.server.build_page(request, failure), failure)

    def parse_query(self) -> dict[str, str]:
        return dict(parse_qsl(urlsplit(self.path).query))

    def _read_request(self) -> PageRequest:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        app_id, page_size, token = parse_reviews_request(body)
        return PageRequest(  # "hl" is Play's query parameter for the language
            app_id, self.parse_query()["hl"], page_size, token, self.headers["Cookie"]
        )

    def send_text(self, text: str, failure: InjectedFailure | None = None) -> None:
        body = text.encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Set-Cookie", "NID=stand-in; Path=/")
        self.end_headers()
        if failure is InjectedFailure.SLOW_BODY:
            while body and not self.server.shutdown_event.wait(0.2):
                body = body[self.wfile.write(body[:1]) :]
        else:
            self.wfile.write(
                body[: len(body) // 2] if failure is InjectedFailure.TRUNCATED_BODY else body
            )


class FakePlayServer(ThreadingHTTPServer):
    """Serves `reviews`, which has the warehouse's column names and optionally `language`."""

    request_queue_size = 128
    handler_class: ClassVar[type[FakePlayHandler]] = FakePlayHandler
    default_list_name = "en"  # the `language` of reviews that have none

    def __init__(
        self, reviews: pd.DataFrame, apps: Collection[str] = (), page_size: int = MAX_PLAY_PAGE_SIZE
    ) -> None:
        super().__init__(("127.0.0.1", 0), self.handler_class)
        self.base_url = f"http://127.0.0.1:{self.server_port}"
        self.page_size = page_size  # the maximum; a request can specify a smaller one
        self.apps = set(apps)  # the ids of the apps that have a details page
        self.requests: list[PageRequest] = []
        self.shutdown_event = Event()
        self._lock = Lock()
        self._failure_queues: dict[str | None, deque[FailureSpec]] = {}
        self._persistent_failures: dict[str | None, FailureSpec] = {}
        self.set_reviews(reviews)

    def set_reviews(self, reviews: pd.DataFrame) -> None:
        """Replace the served reviews. An app keeps its details page even without reviews."""
        self.reviews = reviews.reset_index(drop=True)
        self.apps |= set(reviews["app_id"])
        listed_reviews = self.reviews.reindex(columns=reviews.columns.union(["language"]))
        listed_reviews = listed_reviews.assign(
            language=listed_reviews["language"].astype(object).fillna(self.default_list_name)
        )
        listed_reviews = listed_reviews.sort_values(["reviewed_at", "review_id"], ascending=False)
        self._reviews_by_list = dict(iter(listed_reviews.groupby(["app_id", "language"])))

    def add_reviews(self, reviews: pd.DataFrame) -> None:
        """Add `reviews`. Those with old dates simulate reviews that Play lists late."""
        self.set_reviews(pd.concat([self.reviews, reviews]))

    def edit_review(self, review_id: str, **columns: Any) -> None:
        """Set `columns` of a review. To simulate a user's edit, also pass a new `reviewed_at`."""
        is_edited = self.reviews["review_id"] == review_id
        self.set_reviews(
            pd.concat([self.reviews[~is_edited], self.reviews[is_edited].assign(**columns)])
        )

    def add_reply(self, review_id: str, replied_at: datetime) -> None:
        self.edit_review(review_id, replied_at=replied_at)

    def delete_reviews(self, *review_ids: str) -> None:
        self.set_reviews(self.reviews[~self.reviews["review_id"].isin(review_ids)])

    def inject_failure(
        self,
        failure: InjectedFailure,
        *,
        after_requests: int = 0,
        n_failures: int | None = 1,
        app_id: str | None = None,
        retry_after: int | str | None = None,
    ) -> None:
        """Queue `after_requests` normal responses, then `n_failures` responses with `failure`.

        With `n_failures=None`, the failure persists until `clear_failures`. Each call appends to
        the queue of `app_id`, or to the queue for all apps if `app_id` is None.
        """
        spec = FailureSpec(failure, retry_after)
        queue = self._failure_queues.setdefault(app_id, deque())
        queue.extend([FailureSpec()] * after_requests + [spec] * (n_failures or 0))
        if n_failures is None:
            self._persistent_failures[app_id] = spec

    def clear_failures(self) -> None:
        self._failure_queues.clear()
        self._persistent_failures.clear()

    def record_request(self, request: PageRequest) -> FailureSpec:
        """Record `request`, and return the next failure for its app or for all apps."""
        with self._lock:
            self.requests.append(request)
            for scope in (request.app_id, None):
                if self._failure_queues.get(scope):
                    return self._failure_queues[scope].popleft()
                if scope in self._persistent_failures:
                    return self._persistent_failures[scope]
        return FailureSpec()

    def get_listed_reviews(self, request: PageRequest) -> pd.DataFrame:
        return self._reviews_by_list.get((request.app_id, request.language), self.reviews[:0])

    def build_page(self, request: PageRequest, failure: InjectedFailure | None) -> str:
        if request.page_size > MAX_PLAY_PAGE_SIZE:
            failure = InjectedFailure.GATEWAY_ERROR
        listed_reviews, start = self.get_listed_reviews(request), 0
        if request.token and failure is not InjectedFailure.IGNORED_TOKEN:
            start = int(urlsafe_b64decode(request.token))
        end = (
            start
            if failure is InjectedFailure.EMPTY_PAGE
            else start + min(request.page_size, self.page_size)
        )
        token = urlsafe_b64encode(b"%012d" % end).decode() if end < len(listed_reviews) else None
        rows = [
            encode_review_with_author(review)
            for review in listed_reviews.iloc[start:end].to_dict("records")
        ]
        return build_reviews_response(rows, token, failure)


def run_fake_play_server(
    reviews: pd.DataFrame, apps: Collection[str] = (), page_size: int = MAX_PLAY_PAGE_SIZE
) -> AbstractContextManager[FakePlayServer]:
    """Run a fake Play server with details pages for the apps in `reviews` and for `apps`."""
    return run_fake_server(FakePlayServer(reviews, apps, page_size))


@contextmanager
def run_fake_server[Server: FakePlayServer](server: Server) -> Iterator[Server]:
    """Run `server` in a background thread for the duration of the block."""
    with server:
        Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown_event.set()
            server.shutdown()


def create_self_signed_tls_context(pem_file: Path) -> ssl.SSLContext:
    """Write a key and a certificate for 127.0.0.1 to `pem_file`, and return a server's context."""
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", pem_file, "-out", pem_file]
    subprocess.run([*command.split(), *options], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem_file)
    return context
