"""The interface that a review source implements, and the HTTP client that all sources use.

A source only builds requests and parses responses. `StoreClient` handles rate limiting and
retries, and ingestion handles validation and masking.
"""

import json
import math
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from email.utils import mktime_tz, parsedate_tz
from threading import Event, Lock
from time import monotonic, time
from typing import Any, ClassVar

import httpx
from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential

from softabsa.app.config import App, ServerSettings
from softabsa.exceptions import SoftabsaError

MAX_REQUEST_ATTEMPTS = 5
INITIAL_BACKOFF_SECONDS = 1.0
MAX_BACKOFF_SECONDS = 30.0
MAX_REDIRECTS = 5
# Retry deadlines, which count the time with a request in progress since the last success. With the
# first, an outage is reported within a minute. The second applies after the first success or
# RateLimitError, so that retries continue until throttling ends.
RETRY_DEADLINE_BEFORE_SUCCESS_SECONDS = 20.0
EXTENDED_RETRY_DEADLINE_SECONDS = 150.0
MAX_RESPONSE_BYTES = 50_000_000
MAX_ERROR_REASON_CHARACTERS = 300

ReviewRow = dict[str, Any]
"""A review keyed by the warehouse's column names, with None for values that failed to parse."""


class SourceError(SoftabsaError):
    """An app store returned no usable response.

    The message must never include a page of reviews, because that contains reviewers' names.
    """


class NotFoundError(SourceError):
    """The app store has no such app or page."""


class TransientError(SourceError):
    """A failure that a retry may resolve."""


class ThrottledError(TransientError):
    """The app store asks the client to wait, as with HTTP 429. This delays all apps' requests."""


class RateLimitError(ThrottledError):
    """Play's PlayGatewayError: throttling that lasts minutes, and so extends the retry deadline."""


@dataclass(frozen=True)
class ReviewPage:
    """One page of a review list. `next_token` is None on the last page."""

    rows: list[ReviewRow]
    next_token: str | None
    is_truncated: bool = False
    """Whether older reviews may exist that the source does not serve."""
    follows_gap: bool = False
    """Whether earlier pages were skipped, because the source did not serve them."""
    is_full: bool = False
    """Whether the page has as many rows as were requested."""


@dataclass
class ReviewList(ABC):
    """One app's reviews at one source, newest first."""

    app: App
    client: StoreClient
    name: str = ""
    """Distinguishes the lists of one app at one source, such as Play's languages."""

    source: ClassVar[str]  # the stored name of the endpoint: "play", "play-api" or "apple"
    store: ClassVar[str] = "play"  # the app store: "play" or "apple"
    has_replies: ClassVar[bool] = True  # whether the source reports developers' replies
    is_exhaustive: ClassVar[bool] = False
    """Whether the source lists reviews of any age, so that a missing one indicates a deletion."""
    max_review_age: ClassVar[timedelta | None] = None
    """The maximum age of a listed review, if the source lists only recent reviews."""

    @abstractmethod
    def fetch_page(self, token: str | None) -> ReviewPage:
        """Fetch the page for `token`, an earlier page's `next_token`. None means the first page."""

    @abstractmethod
    def fetch_title(self) -> str | None:
        """Return the app's title in the app store. Raises NotFoundError for an unknown app id."""


class StoreClient:
    """An HTTP client for one app store, with rate limiting and retries.

    It is thread-safe: all threads share the request interval and any throttling delay.
    """

    def __init__(self, store_name: str, settings: ServerSettings) -> None:
        self.store_name = store_name  # the app store's name in error messages, such as "Play"
        self.server_date: date | None = None  # from the Date header of the latest response
        self._http = httpx.Client(
            base_url=settings.base_url,
            timeout=httpx.Timeout(settings.timeout_seconds, pool=None),
            trust_env=not settings.is_loopback,  # a proxy cannot reach this machine's loopback
        )
        self._timeout_seconds = settings.timeout_seconds
        self._request_interval_seconds = 0 if settings.is_loopback else settings.pause_seconds
        self._retry_deadline_seconds = RETRY_DEADLINE_BEFORE_SUCCESS_SECONDS
        self._last_success_at = self._next_request_at = self._throttled_until = monotonic()
        self._idle_since, self._n_active_requests = self._last_success_at, 0
        self._activity_lock = Lock()
        self._throttle_message = ""  # raised if throttling continues past the retry deadline
        self._request_interval_lock = Lock()
        self._closed_event = Event()

    def close(self) -> None:
        """Close the connections and wake all sleeping threads, so that Ctrl-C exits promptly."""
        self._closed_event.set()
        self._http.close()

    def send_request[Result](
        self, parse_response: Callable[[str], Result], method: str, path: str, **options: Any
    ) -> Result:
        """Send a request, and return the result of `parse_response` on the response body.

        A TransientError, from the request or from `parse_response`, is retried with exponential
        backoff until the retry deadline. Failures other than throttling are also limited to
        `MAX_REQUEST_ATTEMPTS`. `options` are passed to httpx.
        """
        n_failures = 0  # excludes throttling

        def should_stop(state: RetryCallState) -> bool:
            nonlocal n_failures
            error = state.outcome and state.outcome.exception()
            if isinstance(error, RateLimitError):
                self._retry_deadline_seconds = EXTENDED_RETRY_DEADLINE_SECONDS
            if self._is_throttled_past_deadline():
                return True
            if isinstance(error, ThrottledError) and not self._is_retry_past_deadline(state):
                self._throttle_message = str(error)
                self._throttled_until = max(
                    self._throttled_until, monotonic() + state.upcoming_sleep
                )
            n_failures += not isinstance(error, ThrottledError)
            # Allow one retry even if the first request exceeded the retry deadline.
            return n_failures >= MAX_REQUEST_ATTEMPTS or (
                state.attempt_number > 1 and self._is_retry_past_deadline(state)
            )

        retrying = Retrying(
            retry=retry_if_exception_type(TransientError),
            wait=wait_exponential(INITIAL_BACKOFF_SECONDS, max=MAX_BACKOFF_SECONDS),
            stop=should_stop,
            sleep=self._sleep,
            reraise=True,
        )
        with self._track_active_request():
            result = retrying(lambda: parse_response(self._fetch_body(method, path, **options)))
            self._last_success_at = monotonic()
            self._retry_deadline_seconds = EXTENDED_RETRY_DEADLINE_SECONDS
        return result

    @contextmanager
    def _track_active_request(self) -> Iterator[None]:
        """Postpone the retry deadline by the time for which no request was in progress."""
        with self._activity_lock:
            if not self._n_active_requests:
                self._last_success_at += monotonic() - self._idle_since
            self._n_active_requests += 1
        try:
            yield
        finally:
            with self._activity_lock:
                self._n_active_requests -= 1
                self._idle_since = monotonic()

    def _is_throttled_past_deadline(self) -> bool:
        return self._throttled_until > self._last_success_at + self._retry_deadline_seconds

    def _is_retry_past_deadline(self, state: RetryCallState) -> bool:
        retry_at = monotonic() + state.upcoming_sleep
        return retry_at > self._last_success_at + self._retry_deadline_seconds

    def _fetch_body(self, method: str, path: str, **options: Any) -> str:
        self._wait_before_request()
        try:
            request = self._http.build_request(method, path, **options)
            with closing(self._open_response(request)) as response:
                self._check_status(response)
                if sent_at := _parse_http_date(response.headers.get("Date", "")):
                    self.server_date = sent_at.date()
                return self._read_body(response)
        except httpx.TimeoutException:
            raise TransientError(
                f"{self.store_name} did not respond within {self._timeout_seconds:g} s"
            ) from None
        except httpx.ConnectError as error:
            raise TransientError(f"cannot connect to {error.request.url.host} ({error})") from None
        except httpx.RequestError as error:
            raise TransientError(f"the connection failed ({type(error).__name__})") from None

    def _open_response(self, request: httpx.Request) -> httpx.Response:
        """Return the streamed response to `request`. Follows only same-origin GET redirects."""
        response = self._http.send(request, stream=True)
        for _ in range(MAX_REDIRECTS if request.method == "GET" else 0):
            redirect = response.next_request
            if not redirect or _get_origin(redirect.url) != _get_origin(request.url):
                break
            response.close()
            response = self._http.send(redirect, stream=True)
        return response

    def _wait_before_request(self) -> None:
        with self._request_interval_lock:
            while (delay := max(self._next_request_at, self._throttled_until) - monotonic()) > 0:
                if self._is_throttled_past_deadline():
                    raise ThrottledError(self._throttle_message)
                self._sleep(delay)
            self._next_request_at = monotonic() + self._request_interval_seconds

    def _sleep(self, seconds: float) -> None:
        if self._closed_event.wait(seconds):
            raise SourceError("the scrape was stopped")

    def _check_status(self, response: httpx.Response) -> None:
        status = response.status_code
        if status == httpx.codes.OK:
            return
        message = (
            f"{self.store_name} returned {status} {httpx.codes.get_reason_phrase(status)}".strip()
        )
        if "json" in response.headers.get("Content-Type", "") and (
            reason := _parse_error_reason(self._read_body(response))
        ):
            message += f" ({textwrap.shorten(reason, MAX_ERROR_REASON_CHARACTERS)})"
        if status == httpx.codes.NOT_FOUND:
            raise NotFoundError(message)
        if status != httpx.codes.TOO_MANY_REQUESTS and not response.is_server_error:
            raise SourceError(message)
        if delay := parse_retry_after(response.headers.get("Retry-After", "")):
            self._throttle_message = message = f"{message} and requested a delay of {delay:,.0f} s"
            self._throttled_until = max(self._throttled_until, monotonic() + delay)
        is_throttled = delay or status == httpx.codes.TOO_MANY_REQUESTS
        raise ThrottledError(message) if is_throttled else TransientError(message)

    def _read_body(self, response: httpx.Response) -> str:
        """Read the body within one overall deadline, because httpx's timeout applies per read."""
        deadline = monotonic() + self._timeout_seconds
        body = bytearray()
        for chunk in response.iter_bytes():
            body += chunk
            if monotonic() > deadline:
                raise httpx.ReadTimeout("the response body exceeded the timeout")
            if len(body) > MAX_RESPONSE_BYTES:
                raise SourceError(f"the response exceeded {MAX_RESPONSE_BYTES:,} bytes")
        return body.decode(errors="replace")


def parse_retry_after(header: str) -> float:
    """Return the delay in seconds for a Retry-After value (seconds or a date), or 0 if invalid."""
    with suppress(ValueError, OverflowError):
        retry_at = _parse_http_date(header)
        seconds = retry_at.timestamp() - time() if retry_at else float(header)
        if math.isfinite(seconds):
            return max(seconds, 0)
    return 0


def _parse_http_date(header: str) -> datetime | None:
    with suppress(ValueError, OverflowError):
        if fields := parsedate_tz(header):
            return datetime.fromtimestamp(mktime_tz(fields), UTC)
    return None


def _parse_error_reason(body: str) -> str | None:
    """Return the reason and the message of a Google API error or an OAuth error in `body`."""
    with suppress(TransientError):
        match parse_json_response(body):
            case (
                {"error": {"errors": [{"reason": str(reason)}, *_], "message": str(message)}}
                | {"error": {"status": str(reason), "message": str(message)}}
                | {"error": str(reason), "error_description": str(message)}
            ):
                return f"{reason}: {message}"
    return None


def parse_json_response(body: str) -> dict[str, Any]:
    """Return the JSON object in `body`. Raises TransientError for any other content."""
    with suppress(ValueError, RecursionError):
        if isinstance(payload := json.loads(body), dict):
            return payload
    raise TransientError("the app store's response was not a JSON object")


def _get_origin(url: httpx.URL) -> tuple[str, bytes]:
    return url.scheme, url.netloc
