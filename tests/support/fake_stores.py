"""Loopback servers for Apple's feed and Play's Developer API, with injected failures.

with run_fake_server(FakeAppleServer(reviews)) as apple:
    apple.inject_failure(InjectedFailure.EMPTY_PAGE, after_requests=2)
"""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

import pandas as pd
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth import jwt

from softabsa.app.scrapers.app_store import APPLE_PAGE_SIZE, MAX_APPLE_PAGES
from softabsa.app.scrapers.google_play import JWT_GRANT_TYPE, PLAY_API_OAUTH_SCOPE
from tests.support.fake_play import (
    FAKE_REPLY_TEXT,
    FAKE_REVIEWER_NAME,
    UNUSUAL_TRAFFIC_HTML,
    FakePlayHandler,
    FakePlayServer,
    InjectedFailure,
    PageRequest,
    run_fake_server,
)

__all__ = ["FakeAppleServer", "FakePlayApiServer", "InjectedFailure", "run_fake_server"]

FAKE_ACCESS_TOKEN = "stand-in-access-token"


class _AppleHandler(FakePlayHandler):
    def do_GET(self) -> None:
        if path_match := re.match(r"/(\w+)/rss/customerreviews/page=(\d+)/id=(\d+)/", self.path):
            country, page_number, app_id = path_match.groups()
            if int(page_number) > MAX_APPLE_PAGES:
                return self.send_error(400)
            return self.handle_page_request(
                PageRequest(app_id, country, APPLE_PAGE_SIZE, page_number, cookie=None)
            )
        app_id = self.parse_query().get("id")
        results = [{"trackName": f"App {app_id}"}] if app_id in self.server.apps else []
        return self.send_text(json.dumps({"resultCount": len(results), "results": results}))


class FakeAppleServer(FakePlayServer):
    """Serves Apple's feed. In `reviews`, `app_id` is the Apple id and `language` the country."""

    handler_class = _AppleHandler
    default_list_name = "gh"

    def build_page(self, request: PageRequest, failure: InjectedFailure | None) -> str:
        listed_reviews, page_size = self.get_listed_reviews(request), request.page_size
        start = (int(request.token or 1) - 1) * page_size
        page_reviews = (
            []
            if failure is InjectedFailure.EMPTY_PAGE
            else listed_reviews[start : start + page_size].to_dict("records")
        )
        last_page = min(math.ceil(len(listed_reviews) / page_size), MAX_APPLE_PAGES)
        link = {"attributes": {"rel": "last", "href": f"/page={last_page}/" if last_page else ""}}
        entries = [_encode_apple_entry(review) for review in page_reviews]
        feed = {"link": [link]} | ({"entry": entries} if entries else {})
        if len(entries) == 1:  # Apple sends a single entry without the enclosing list
            feed["entry"] = entries[0]  # type: ignore[assignment]
        return (
            UNUSUAL_TRAFFIC_HTML if failure is InjectedFailure.HTML else json.dumps({"feed": feed})
        )


def _encode_apple_entry(review: dict[str, Any]) -> dict[str, Any]:
    pacific_time = pd.Timestamp(review["reviewed_at"], tz="UTC").tz_convert("Etc/GMT+7")
    labels = {
        "id": review["review_id"],
        "updated": pacific_time.isoformat(),
        "im:rating": review["stars"],
        "im:version": review.get("app_version", ""),
        "title": review.get("title", ""),
        "content": review["text"],
    }
    entry = {name: {"label": str(value)} for name, value in labels.items()}
    return entry | {"author": {"name": {"label": FAKE_REVIEWER_NAME}}}


class _PlayApiHandler(FakePlayHandler):
    server: FakePlayApiServer

    def send_json_error(self, status: int, payload: dict[str, Any]) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json; charset=UTF-8")
        self.end_headers()
        self.wfile.write(json.dumps(payload).encode())

    def do_POST(self) -> None:
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        try:
            claims = jwt.decode(form["assertion"], self.server.public_key)
        except ValueError:
            error = {"error": "invalid_grant", "error_description": "Invalid JWT Signature."}
            return self.send_json_error(400, error)
        if (claims["scope"], form["grant_type"]) != (
            PLAY_API_OAUTH_SCOPE,
            JWT_GRANT_TYPE,
        ):
            return self.send_error(400)
        return self.send_text(json.dumps({"access_token": FAKE_ACCESS_TOKEN, "expires_in": 3599}))

    def do_GET(self) -> None:
        # The path is /androidpublisher/v3/applications/APP_ID/reviews.
        app_id, query = self.path.split("/")[4], self.parse_query()
        if self.headers["Authorization"] != f"Bearer {FAKE_ACCESS_TOKEN}":
            return self.send_error(401)
        if app_id not in self.server.apps:
            error = {
                "message": "The caller does not have permission",
                "status": "PERMISSION_DENIED",
            }
            return self.send_json_error(403, {"error": error | self.server.error_fields})
        return self.handle_page_request(
            PageRequest(app_id, "en", int(query["maxResults"]), query.get("token"), cookie=None)
        )


class FakePlayApiServer(FakePlayServer):
    """Serves the Developer API, and access tokens for the account from `write_credentials`."""

    handler_class = _PlayApiHandler
    public_key = b""
    error_fields: Mapping[str, Any] = {}  # added to the error for an app that is not in `apps`

    def write_credentials(self, path: Path) -> None:
        """Write the JSON key of a new service account, which this server accepts, to `path`."""
        key, pem = (
            rsa.generate_private_key(public_exponent=65537, key_size=2048),
            serialization.Encoding.PEM,
        )
        public_format = serialization.PublicFormat.SubjectPublicKeyInfo
        self.public_key = key.public_key().public_bytes(pem, public_format)
        private_pem = key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        account = {
            "type": "service_account",
            "client_email": "reviews@stand-in.invalid",
            "private_key": private_pem.decode(),
            "token_uri": f"{self.base_url}/token",
        }
        path.write_text(json.dumps(account))

    def build_page(self, request: PageRequest, failure: InjectedFailure | None) -> str:
        listed_reviews, start = self.get_listed_reviews(request), int(request.token or 0)
        end = (
            start
            if failure is InjectedFailure.EMPTY_PAGE
            else start + min(request.page_size, self.page_size)
        )
        payload: dict[str, Any] = {}
        if page_reviews := listed_reviews[start:end].to_dict("records"):
            payload["reviews"] = [_encode_api_review(review) for review in page_reviews]
        if end < len(listed_reviews):
            payload["tokenPagination"] = {"nextPageToken": str(end)}
        return UNUSUAL_TRAFFIC_HTML if failure is InjectedFailure.HTML else json.dumps(payload)


def _encode_api_review(review: dict[str, Any]) -> dict[str, Any]:
    def encode_comment(text: str, timestamp: Any) -> dict[str, Any]:
        return {
            "text": text,
            "lastModified": {"seconds": f"{pd.Timestamp(timestamp).timestamp():.0f}"},
        }

    user_comment = encode_comment(f"\t{review['text']}", review["reviewed_at"])
    comments = [{"userComment": user_comment | {"starRating": review["stars"]}}]
    if pd.notna(review.get("replied_at")):
        comments.append({"developerComment": encode_comment(FAKE_REPLY_TEXT, review["replied_at"])})
    return {"reviewId": review["review_id"], "authorName": FAKE_REVIEWER_NAME, "comments": comments}
