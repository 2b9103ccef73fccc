"""Client for Apple's public feed, which lists the newest 500 reviews of an app in one country."""

import re
from dataclasses import dataclass, replace

from softabsa.app.readers.json_records import parse_apple_feed_page
from softabsa.app.scrapers.source import (
    NotFoundError,
    ReviewList,
    ReviewPage,
    ReviewRow,
    TransientError,
    parse_json_response,
)

APPLE_PAGE_SIZE, MAX_APPLE_PAGES = 50, 10
MAX_EMPTY_PAGE_ATTEMPTS = 3


@dataclass(frozen=True)
class _FeedPage:
    rows: list[ReviewRow]
    last_page_number: int | None
    """The number of the feed's last page, or None if the feed has no link to it."""

    @property
    def is_full(self) -> bool:
        return len(self.rows) >= APPLE_PAGE_SIZE


class AppleFeedList(ReviewList):
    """An app's reviews in Apple's feed. `name` is the country, and a token is a page number."""

    source = store = "apple"
    has_replies = False

    def fetch_page(self, token: str | None) -> ReviewPage:
        """Fetch the first page from number `token` on that has reviews.

        The feed often returns spurious empty pages, so an empty page never proves the list's end.
        """
        first_page_number = int(token or 1)
        for page_number in range(first_page_number, MAX_APPLE_PAGES + 1):
            page = self._fetch_feed_page(page_number)
            if page.rows:
                return ReviewPage(
                    page.rows,
                    str(page_number + 1) if self._has_next_page(page, page_number) else None,
                    is_truncated=page.is_full and page_number == MAX_APPLE_PAGES,
                    follows_gap=page_number > first_page_number,
                )
            if page_number >= (page.last_page_number or first_page_number + 1):
                break
        # An outage can look exactly like the feed of an app without reviews, which links no page.
        follows_gap = bool(token or page.last_page_number)
        return ReviewPage([], next_token=None, is_truncated=True, follows_gap=follows_gap)

    def fetch_title(self) -> str:
        """Return the app's title from Apple's lookup endpoint."""
        params = {"id": self.app.apple_id, "country": self.name}
        match self.client.send_request(parse_json_response, "GET", "/lookup", params=params):
            case {"results": [{"trackName": str(title)}, *_]}:
                return title
        raise NotFoundError(
            f"Apple's App Store in {self.name!r} has no app with the id {self.app.apple_id}; "
            "check `apple_id` in softabsa.toml"
        )

    def _has_next_page(self, page: _FeedPage, page_number: int) -> bool:
        """Return whether the list continues. A short page ends it unless the next has reviews."""
        if page_number >= (page.last_page_number or MAX_APPLE_PAGES):
            return False
        return page.is_full or bool(self._fetch_feed_page(page_number + 1).rows)

    def _fetch_feed_page(self, page_number: int) -> _FeedPage:
        """Fetch one page, and retry if it is empty."""
        path = (
            f"/{self.name}/rss/customerreviews/page={page_number}/id={self.app.apple_id}"
            "/sortby=mostrecent/json"
        )
        for _ in range(MAX_EMPTY_PAGE_ATTEMPTS):
            page = self.client.send_request(_parse_feed_response, "GET", path)
            if page.rows:
                break
        return replace(page, rows=[row | {"country": self.name} for row in page.rows])


def _parse_feed_response(body: str) -> _FeedPage:
    payload = parse_json_response(body)
    if not isinstance(payload.get("feed"), dict):
        raise TransientError("Apple's response was not a feed of reviews")
    last_page_number = None
    for link in payload["feed"].get("link") or ():
        match link:
            case {"attributes": {"rel": "last", "href": str(url)}}:
                page_match = re.search(r"/page=(\d{1,2})/", url)
                last_page_number = min(int(page_match[1]), MAX_APPLE_PAGES) if page_match else None
    return _FeedPage(parse_apple_feed_page(payload), last_page_number)
