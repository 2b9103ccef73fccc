"""Clients for Google Play: its unofficial web protocol and its official Developer API."""

import json
import re
import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from typing import Any
from urllib.parse import quote

from google_play_scraper import Sort
from google_play_scraper.constants.element import ElementSpec, ElementSpecs
from google_play_scraper.constants.request import Formats
from google_play_scraper.features.app import parse_dom

from softabsa.app.readers.json_records import parse_developer_api_review
from softabsa.app.scrapers.source import (
    NotFoundError,
    RateLimitError,
    ReviewList,
    ReviewPage,
    ReviewRow,
    SourceError,
    TransientError,
    parse_json_response,
)

PLAY_RESPONSE_PREFIX = ")]}'"  # precedes the JSON, to prevent cross-site script inclusion
PAGE_TOKEN_PATTERN = re.compile(r"[\w+/=.:-]+", re.ASCII)
PLAY_REVIEWS_PATH = "/_/PlayStoreUi/data/batchexecute"
PLAY_DETAILS_PATH = "/store/apps/details"
PLAY_COUNTRY = "gh"  # Play lists the same reviews for every country
PLAY_FIRST_PAGE_SIZE = 200  # enough for a typical nightly run
PLAY_NEXT_PAGE_SIZE = 1000

PLAY_API_OAUTH_SCOPE = "https://www.googleapis.com/auth/androidpublisher"
JWT_GRANT_TYPE = "urn:ietf:params:oauth:grant-type:jwt-bearer"
PLAY_API_PAGE_SIZE = 100


class PlayWebList(ReviewList):
    """All reviews of any app in the language `name`, from all countries, via the web protocol."""

    source = "play"
    is_exhaustive = True

    def fetch_page(self, token: str | None) -> ReviewPage:
        """Fetch the page for `token`. Raises NotFoundError if Play has no app with this id."""
        page = self._request_page(token)
        if not page.rows and not page.next_token:  # an empty last page may be spurious: retry once
            page = self._request_page(token)
        if not (page.rows or page.next_token or token):
            self.fetch_title()  # distinguishes an unknown app id from an app without reviews
        return page

    def fetch_title(self) -> str:
        """Return the title on the app's Play page for `PLAY_COUNTRY`, else on its default page."""
        for country_params in ({"gl": PLAY_COUNTRY}, {}):
            with suppress(NotFoundError):
                params = {"id": self.app.id, **country_params}
                return self.client.send_request(
                    parse_play_title, "GET", PLAY_DETAILS_PATH, params=params
                )
        raise NotFoundError(
            f"Play has no app with the id {self.app.id}; check `id` in softabsa.toml"
        )

    def _request_page(self, token: str | None) -> ReviewPage:
        page_size = PLAY_NEXT_PAGE_SIZE if token else PLAY_FIRST_PAGE_SIZE
        page = self.client.send_request(
            partial(parse_play_page, has_token=token is not None),
            "POST",
            PLAY_REVIEWS_PATH,
            params={"hl": self.name, "gl": PLAY_COUNTRY},  # language and country
            content=build_play_request_body(self.app.id, page_size, token),
            headers={"Content-Type": "application/x-www-form-urlencoded"},
        )
        return replace(page, is_full=len(page.rows) >= page_size)


class PlayApiList(ReviewList):
    """The last week's reviews of an app that the user owns, via the Developer API."""

    source = "play-api"
    max_review_age = timedelta(days=7)

    def fetch_page(self, token: str | None) -> ReviewPage:
        """Fetch the page for `token`, authenticated as the app's service account."""
        payload = self.client.send_request(
            parse_json_response,
            "GET",
            f"/androidpublisher/v3/applications/{self.app.id}/reviews",
            params={"maxResults": PLAY_API_PAGE_SIZE} | ({"token": token} if token else {}),
            headers={"Authorization": f"Bearer {self._access_token}"},
        )
        match {"reviews": [], "tokenPagination": {}} | payload:  # without reviews, payload is {}
            case {"reviews": list(reviews), "tokenPagination": dict(pagination)}:
                return ReviewPage(
                    list(map(parse_developer_api_review, reviews)), pagination.get("nextPageToken")
                )
        raise SourceError("Play's API response has a layout that softabsa cannot parse")

    def fetch_title(self) -> None:
        """Return None: the API has no title endpoint. `fetch_page` fails for a wrong app id."""

    @cached_property
    def _access_token(self) -> str:
        """An OAuth token, valid for an hour. Requested through `client` to enforce its timeout."""
        token_url, assertion = self._sign_assertion()
        form = {"grant_type": JWT_GRANT_TYPE, "assertion": assertion}
        try:
            payload = self.client.send_request(parse_json_response, "POST", token_url, data=form)
            return str(payload["access_token"])
        except (KeyError, SourceError) as error:
            raise SourceError(f"the service account could not sign in: {error}") from None

    def _sign_assertion(self) -> tuple[str, str]:
        """Return the token endpoint's URL and a JWT signed with the service account's key."""
        from google.auth import crypt, jwt  # deferred: needed only with `play_credentials`

        file, now = self.app.play_credentials, int(time.time())
        assert file is not None
        try:
            account = json.loads(file.read_bytes())
            claims = {
                "iss": account["client_email"],
                "aud": account["token_uri"],
                "scope": PLAY_API_OAUTH_SCOPE,
            }
            signer = crypt.RSASigner.from_service_account_info(account)
        except OSError as error:
            raise SourceError(f"cannot read play_credentials: {error.strerror}") from None
        except KeyError, TypeError, ValueError:  # their messages can contain the private key
            raise SourceError("play_credentials is not a service account's JSON key") from None
        return claims["aud"], jwt.encode(signer, claims | {"iat": now, "exp": now + 3600}).decode()


def build_play_request_body(app_id: str, page_size: int, token: str | None) -> bytes:
    """Return the form body that requests `page_size` reviews from `token` on, newest first."""
    # The two "null" arguments disable the filters on stars and on device.
    body: bytes = Formats.Reviews.build_body(
        app_id, Sort.NEWEST.value, page_size, "null", "null", token and quote(token, safe="")
    )
    return body


def parse_play_page(body: str, has_token: bool = False) -> ReviewPage:
    """Parse the response to a reviews request. Raises SourceError for an unknown layout.

    `has_token` is whether the request had a page token.
    """
    # The payload is [reviews, [_, next page token], ...]. Either element can be null or absent.
    match _parse_payload(body, has_token):
        case [] | [None] | [None, None, *_]:
            return ReviewPage([], next_token=None)
        case [list(rows)] | [list(rows), None | [None] | [_, None], *_]:
            return ReviewPage([_parse_review(row) for row in rows], next_token=None)
        case [list() | None as rows, [_, str(token), *_], *_] if PAGE_TOKEN_PATTERN.fullmatch(
            token
        ):
            return ReviewPage([_parse_review(row) for row in rows or ()], token)
    raise SourceError("Play's list of reviews has a layout that softabsa cannot parse")


def parse_play_title(html: str) -> str:
    """Return the app's title from the `html` of its page on Play."""
    with suppress(ValueError):
        if title := parse_dom(html, "", "")["title"]:
            return str(title)
    raise TransientError("the app's page on Play could not be parsed")


def _parse_payload(body: str, has_token: bool) -> Any:
    """Return the payload of the first frame in `body`, a JSON list of frames.

    A frame is a list that starts with a tag: "wrb.fr" for a result, or "er" for an error.
    """
    with suppress(ValueError, RecursionError):
        match json.loads(body.removeprefix(PLAY_RESPONSE_PREFIX)):
            case [["wrb.fr", _, str(payload), *_], *_]:
                return json.loads(payload)
            case [["wrb.fr", _, None, _, _, [3], *_], *_] if has_token:
                return []  # status 3: the token is past the end of the list, or has expired
            case [["wrb.fr" | "er", *_], *_] if "PlayGatewayError" in body:
                raise RateLimitError("Play is limiting the rate of requests")
            case [["wrb.fr" | "er", *_], *_]:
                raise TransientError("Play returned an error instead of reviews")
    raise TransientError("Play's response was not a list of reviews")


def _parse_review(row: Any) -> ReviewRow:
    """Return the fields of `row`, without the reply text. Ingestion discards the author."""
    return {
        "review_id": _extract_field(row, "reviewId", str),
        "reviewed_at": _extract_time(row, "at"),
        "stars": _extract_field(row, "score", int),
        "author": _extract_field(row, "userName", str),
        "text": _extract_field(row, "content", str),
        "app_version": _extract_field(row, "appVersion", str),
        "thumbs_up": _extract_field(row, "thumbsUpCount", int),
        "replied_at": _extract_time(row, "repliedAt"),
    }


def _extract_field[Value](row: Any, name: str, expected_type: type[Value]) -> Value | None:
    value = ElementSpecs.Review[name].extract_content(row)
    return value if type(value) is expected_type else None


def _extract_time(row: Any, name: str) -> datetime | None:
    """Return the field `name` as naive UTC. google_play_scraper's converter gives local time."""
    spec = ElementSpec(None, ElementSpecs.Review[name].data_map, _convert_epoch_seconds)
    timestamp: datetime | None = spec.extract_content(row)
    return timestamp


def _convert_epoch_seconds(seconds: int) -> datetime:
    return datetime.fromtimestamp(seconds, UTC).replace(tzinfo=None)
