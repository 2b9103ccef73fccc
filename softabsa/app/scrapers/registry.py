"""Construction and connectivity checks of the review lists that the settings configure."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

from softabsa.app.config import App, ServerSettings, Settings
from softabsa.app.scrapers.app_store import AppleFeedList
from softabsa.app.scrapers.google_play import PlayApiList, PlayWebList
from softabsa.app.scrapers.source import ReviewList, SourceError, StoreClient


@contextmanager
def open_review_lists(settings: Settings) -> Iterator[dict[App, list[ReviewList]]]:
    """Yield each app's review lists. All lists of a source share one client and its rate limit."""
    with ExitStack() as stack:

        def open_client(store_name: str, server: ServerSettings) -> StoreClient:
            return stack.enter_context(closing(StoreClient(store_name, server)))

        play_client = open_client("Play", settings.play)
        apple_client = open_client("Apple", settings.apple)
        api_client = open_client("Play's API", settings.play.api_settings)
        # A loopback `play.base_url` means a demo or a test, so Apple is scraped only if
        # `apple.base_url` is also set explicitly.
        is_apple_enabled = (
            not settings.play.is_loopback or "base_url" in settings.apple.model_fields_set
        )
        lists_by_app: dict[App, list[ReviewList]] = {}
        for app in settings.apps:
            review_lists = lists_by_app[app] = []
            if "play-web" in app.enabled_sources:
                review_lists += [
                    PlayWebList(app, play_client, language) for language in settings.play.languages
                ]
            if "play-api" in app.enabled_sources:
                review_lists.append(PlayApiList(app, api_client))
            if "apple-feed" in app.enabled_sources and is_apple_enabled:
                review_lists.append(AppleFeedList(app, apple_client, settings.apple.country))
        yield lists_by_app


class ReviewListCheck(NamedTuple):
    """The result of fetching the title and the first page of one review list."""

    app: str  # the name in the settings
    source: str  # the app store's name and the list's name, such as "Play en"
    title: str | None
    """The app's title in the app store, which reveals an id that belongs to a different app."""
    n_reviews: int | None
    """The number of reviews on the first page."""
    error: str | None


def check_review_lists(settings: Settings) -> list[ReviewListCheck]:
    """Fetch the title and the first page of every configured review list, concurrently."""
    with open_review_lists(settings) as lists_by_app, ThreadPoolExecutor() as pool:
        review_lists = [
            review_list for app_lists in lists_by_app.values() for review_list in app_lists
        ]
        return list(pool.map(_check_review_list, review_lists))


def _check_review_list(review_list: ReviewList) -> ReviewListCheck:
    source = " ".join(filter(None, [review_list.client.store_name, review_list.name]))
    try:
        title, page = review_list.fetch_title(), review_list.fetch_page(token=None)
    except SourceError as error:
        return ReviewListCheck(review_list.app.name, source, None, None, error=str(error))
    return ReviewListCheck(review_list.app.name, source, title, len(page.rows), error=None)
