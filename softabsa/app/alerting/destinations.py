"""The services that receive messages and heartbeats, and the retries of requests to them."""

import contextvars
import re
import textwrap
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

import httpx
from pydantic import SecretStr

from softabsa.app.config import AlertSettings
from softabsa.app.scrapers.source import parse_retry_after

# Maximum length of a message body, by type of destination.
MAX_WEBHOOK_CHARACTERS = 1800  # a webhook may target Discord, which accepts 2,000
MAX_SLACK_CHARACTERS = 3800  # Slack splits messages longer than 4,000
MAX_EMAIL_CHARACTERS = 100_000
PARAGRAPH_SEPARATOR = "\n\n"

HTTP_TIMEOUT_SECONDS = 10
DELIVERY_TIMEOUT_SECONDS = 30.0
RETRY_DELAY_SECONDS = 1.0
MAX_RATE_LIMIT_DELAY_SECONDS = 120  # the total wait for one message that HTTP 429 can cause
# A destination is skipped until the next delivery after this many consecutive failed messages, or
# after one error whose description starts with either prefix.
MAX_CONSECUTIVE_DELIVERY_FAILURES = 3
NO_RESPONSE_PREFIX, RATE_LIMIT_PREFIX = "no response", "rate limited"

IMPLICIT_TLS_SMTP_PORT = 465
# healthchecks.io answers a ping that it ignores with status 200 and a body like "OK (not found)".
IGNORED_PING_PATTERN = re.compile(r"OK \(([\w ]{1,40})\)\s*")


class MessageRejectedError(Exception):
    """A destination did not accept a message. The error's text must contain no secret."""

    def __init__(self, description: str = "message rejected: check the URL and its password"):
        super().__init__(description)


@dataclass(frozen=True)
class Destination:
    """A service that receives messages, such as Slack, a webhook or email."""

    name: str
    """The setting or Prefect block that defines the destination, shown instead of its URL."""
    max_characters: int
    notify: Callable[[str, str], None]
    """Sends a subject and a body, and raises an exception on failure."""

    def split_into_batches(self, paragraphs: Sequence[str]) -> Iterator[slice]:
        """Yield the slice of `paragraphs` that fits in each message."""
        start = 0
        for end in range(1, len(paragraphs) + 1):
            extended_body = PARAGRAPH_SEPARATOR.join(paragraphs[start : end + 1])
            if end == len(paragraphs) or len(extended_body) > self.max_characters:
                yield slice(start, end)
                start = end

    def send(self, subject: str, paragraphs: Sequence[str]) -> str | None:
        """Send one message, truncated to `max_characters`. Return the error, or None if sent."""
        body = PARAGRAPH_SEPARATOR.join(paragraphs)
        if len(body) > self.max_characters:
            body = textwrap.shorten(body, self.max_characters, placeholder=" …")
        return call_with_retry(partial(self.notify, subject, body))

    def send_all(self, messages: Iterable[tuple[str, Sequence[str]]]) -> Iterator[str | None]:
        """Send each (subject, paragraphs) and yield its error, until the destination is down."""
        n_consecutive_failures = 0
        for subject, paragraphs in messages:
            yield (error := self.send(subject, paragraphs))
            n_consecutive_failures = n_consecutive_failures + 1 if error else 0
            if n_consecutive_failures == MAX_CONSECUTIVE_DELIVERY_FAILURES or (
                error and error.startswith((NO_RESPONSE_PREFIX, RATE_LIMIT_PREFIX))
            ):
                return


def list_url_destinations(settings: AlertSettings) -> list[Destination]:
    """Return the destinations that a URL in `settings` defines. They need no Prefect server."""
    return [
        Destination(name, max_characters, partial(notify, url))
        for name, url, max_characters, notify in [
            ("slack", settings.slack, MAX_SLACK_CHARACTERS, _post_to_slack),
            ("webhook", settings.webhook, MAX_WEBHOOK_CHARACTERS, _post_to_webhook),
            ("email", settings.email, MAX_EMAIL_CHARACTERS, _send_email),
        ]
        if url
    ]


def send_heartbeat(url: SecretStr) -> str | None:
    """Send a GET request to a service such as healthchecks.io. Return the error, or None."""

    def send_request() -> None:
        response = httpx.get(
            url.get_secret_value(), timeout=HTTP_TIMEOUT_SECONDS, follow_redirects=True
        )
        if match := IGNORED_PING_PATTERN.fullmatch(response.raise_for_status().text):
            raise MessageRejectedError(f"it ignored the request: {match[1]}")

    return call_with_retry(send_request)


def call_with_retry(send_request: Callable[[], object]) -> str | None:
    """Call `send_request`, and return a description of the error, or None on success.

    HTTP 429 is retried as its Retry-After header requests, a timeout never, and other errors once.
    """
    has_retried, total_delay = False, 0.0
    while error := _call_with_timeout(send_request):
        if isinstance(error, httpx.HTTPStatusError) and error.response.status_code == 429:
            retry_after = parse_retry_after(error.response.headers.get("Retry-After", ""))
            delay = max(retry_after or total_delay, RETRY_DELAY_SECONDS)
            if (total_delay := total_delay + delay) > MAX_RATE_LIMIT_DELAY_SECONDS:
                return f"{RATE_LIMIT_PREFIX}: it returned HTTP 429"
        elif has_retried or isinstance(error, TimeoutError):
            return _describe_error(error)
        else:
            has_retried, delay = True, RETRY_DELAY_SECONDS
        time.sleep(delay)
    return None


def _call_with_timeout(send_request: Callable[[], object]) -> Exception | None:
    """Call `send_request` for at most `DELIVERY_TIMEOUT_SECONDS`, and return its exception.

    A client's read timeout cannot limit the total time, because it restarts with each byte.
    """
    error_future: Future[Exception | None] = Future()

    def attempt_request() -> None:
        try:
            send_request()
            error_future.set_result(None)
        except Exception as error:  # Prefect notification blocks can raise any exception type
            error_future.set_result(error)

    # A daemon thread, so that a request that is still blocked does not keep the process alive.
    threading.Thread(
        target=contextvars.copy_context().run, args=[attempt_request], daemon=True
    ).start()
    try:
        return error_future.result(DELIVERY_TIMEOUT_SECONDS)
    except TimeoutError as error:
        return error


def _describe_error(error: Exception) -> str:
    """Return a description that is safe to publish: `str(error)` may contain the secret URL."""
    if isinstance(error, TimeoutError):
        return f"{NO_RESPONSE_PREFIX} in {DELIVERY_TIMEOUT_SECONDS:g} s"
    if isinstance(error, httpx.HTTPStatusError):
        return f"it returned HTTP {error.response.status_code}"
    if isinstance(error, httpx.TransportError):
        return f"{NO_RESPONSE_PREFIX}: {type(error).__name__}"
    if isinstance(error, MessageRejectedError):
        return str(error)
    if str(error).startswith("Unable to find block document"):
        return "the Prefect server has no such block"
    return type(error).__name__


def _post_to_slack(url: SecretStr, subject: str, body: str) -> None:
    _post_json(url, {"text": f"{subject}\n\n{body}", "mrkdwn": False, "unfurl_links": False})


def _post_to_webhook(url: SecretStr, subject: str, body: str) -> None:
    _post_json(url, {"subject": subject, "text": body})


def _post_json(url: SecretStr, payload: dict[str, object]) -> None:
    httpx.post(
        url.get_secret_value(), json=payload, timeout=HTTP_TIMEOUT_SECONDS
    ).raise_for_status()


def _send_email(url: SecretStr, subject: str, body: str) -> None:
    """Send a plain-text email. A URL with a password always uses TLS, whatever its scheme."""
    from apprise.plugins.email import NotifyEmail  # slow to import, and seldom needed

    options = NotifyEmail.parse_url(url.get_secret_value()) | {"format": "text"}
    if options["port"] == IMPLICIT_TLS_SMTP_PORT:
        options["secure_mode"] = "ssl"
    elif options["password"] and NotifyEmail(**options).secure_mode == "insecure":
        options["secure_mode"] = "starttls"
    email = NotifyEmail(**options)
    if not email.notify(body=body, title=subject):
        tls_advice = ", and that the server supports TLS" * email.secure
        raise MessageRejectedError(f"message rejected: check the URL and its password{tls_advice}")
