"""Per-request state of the explorer: the open release, the selection and page rendering."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from typing import Any

from duckdb import DuckDBPyConnection
from pydantic import ValidationError
from starlette.datastructures import QueryParams
from starlette.responses import HTMLResponse

from softabsa.app.analysis.search import create_search_results_table
from softabsa.app.analysis.selection import (
    Selection,
    fetch_page_rows,
    open_release_for_pages,
    read_current_run,
    read_published_apps,
)
from softabsa.app.config import load_settings
from softabsa.app.storage.health import assess_failures, read_current_trust
from softabsa.app.storage.releases import Row
from softabsa.app.storage.warehouse import set_sql_variables
from softabsa.app.templating import create_template_environment
from softabsa.app.workspace import Workspace, get_utc_now
from softabsa.exceptions import SoftabsaError

PERIOD_PRESETS = {"7 days": 7, "28 days": 28, "90 days": 90, "Year": 365}  # days, by link text

_TEMPLATE_ENVIRONMENT = create_template_environment("explorer")


class NotFoundError(SoftabsaError):
    """The request identifies something that is not in the release. The response is HTTP 404."""


@dataclass
class RequestContext:
    """The state that a page handler receives for one request."""

    workspace: Workspace
    db: DuckDBPyConnection
    params: QueryParams
    """The query string of a GET request, or the form fields of a POST request."""
    selection: Selection
    apps: list[Row]
    my_app: str | None
    """The setting `my_app`: the id of the user's own app."""
    corrected_query: str | None = None
    """The search query after spelling correction, or None if it is unchanged."""
    _applied_selection: Selection | None = None
    """The selection for which the temporary views of `db` were last created."""

    @cached_property
    def run(self) -> Row:
        """The run that built the release, with a trust level that includes later failures."""
        trust = read_current_trust(self.db, assess_failures(self.workspace))
        return read_current_run(self.db) | trust

    @property
    def app(self) -> Row | None:
        """The selected app, or None if all apps are selected."""
        return next((app for app in self.apps if app["app_id"] == self.selection.app), None)

    @property
    def latest_day(self) -> date:
        """The last day of relative periods such as "the last 90 days".

        As in the published tables, this is the date of the newest review of any app, unless the
        selected app's coverage ends earlier.
        """
        days = [app["last_reviewed_at"].date() for app in self.apps if app["n_reviews"]]
        latest_day: date = max(days, default=self.run["as_of"])
        return min(latest_day, self.app["covered_until"] or latest_day) if self.app else latest_day

    @property
    def date_range(self) -> tuple[date, date]:
        """The first and last selected day. An unset bound is taken from the review dates."""
        apps = [self.app] if self.app else self.apps
        first_days = [app["first_reviewed_at"].date() for app in apps if app["n_reviews"]]
        since, until = self.selection.since, self.selection.until
        last_day = until or max(self.latest_day, since or date.min)
        return since or min([*first_days, last_day]), last_day

    def get_recent_period(self, n_days: int) -> dict[str, date]:
        """Return `since` and `until` for the `n_days` days that end on `latest_day`."""
        return {"since": self.latest_day - timedelta(n_days - 1), "until": self.latest_day}

    def run_query(self, name: str, selection: Selection | None = None) -> list[Row]:
        """Run the query `name` of sql/queries/pages/ for `selection` (default: the request's)."""
        return fetch_page_rows(self.apply_selection(selection), name)

    def apply_selection(self, selection: Selection | None = None) -> DuckDBPyConnection:
        """Return the connection with the views of `selection` (default: the request's)."""
        if (requested_selection := selection or self.selection) != self._applied_selection:
            requested_selection.create_views(self.db)
            self._applied_selection = requested_selection
        return self.db

    def get_positive_int(self, name: str, default: int) -> int:
        """Return the request parameter `name` as a positive integer, or `default` if absent."""
        text = self.params.get(name, str(default))
        if not (text.isdecimal() and len(text) < 10 and int(text)):
            raise SoftabsaError(
                f"The parameter {name} must be a positive integer of up to 9 digits; got {text!r}."
            )
        return int(text)

    def render_page(self, page: str, **variables: Any) -> HTMLResponse:
        """Render the template `page` with `variables` and the variables common to all pages."""
        first_day, last_day = self.date_range
        set_sql_variables(self.db, first_day=first_day, last_day=last_day)
        html = _TEMPLATE_ENVIRONMENT.get_template(f"{page}.html").render(
            variables,
            page=page,
            run=self.run,
            selection=self.selection,
            apps=self.apps,
            app=self.app,
            first_day=first_day,
            last_day=last_day,
            n_days=(last_day - first_day).days + 1,
            # Coverage is equal for all selections of a page, so the current views are reused.
            coverage=self.run_query("coverage", self._applied_selection),
            period_presets={
                name: self.get_recent_period(n_days) for name, n_days in PERIOD_PRESETS.items()
            },
            release_age_days=(get_utc_now() - self.run["finished_at"]).days,
        )
        return HTMLResponse(html)


@contextmanager
def open_request_context(workspace: Workspace, params: QueryParams) -> Iterator[RequestContext]:
    """Validate `params`, open the published release and yield the context of one request.

    The release is opened per request, so a new one is served at once and no old one stays open.
    """
    selection, settings = _parse_selection(params), load_settings(workspace)
    with open_release_for_pages(workspace.published_directory, settings.apple.country) as db:
        context = RequestContext(
            workspace,
            db,
            params,
            selection,
            read_published_apps(db, settings.my_app),
            settings.my_app,
        )
        if selection.app and not context.app:
            raise NotFoundError(f"No app has the id {selection.app!r}.")
        # When the user selects another app, the form still submits the previous app's version.
        if selection.version and selection.version not in (context.app or {}).get("versions", []):
            context.selection = selection.replace(version=None)
        if selection.q:
            context.corrected_query = create_search_results_table(workspace, db, selection.q)
        yield context


def render_error_page(message: str, status_code: int) -> HTMLResponse:
    """Return a response with `status_code` whose page shows `message`."""
    html = _TEMPLATE_ENVIRONMENT.get_template("error.html").render(message=message)
    return HTMLResponse(html, status_code)


def _parse_selection(params: QueryParams) -> Selection:
    try:
        return Selection.model_validate(
            {name: value for name, value in params.items() if value.strip()}
        )
    except ValidationError as error:
        first_error = error.errors()[0]
        cause = ": ".join(
            [*map(str, first_error["loc"]), first_error["msg"].removeprefix("Value error, ")]
        )
        raise SoftabsaError(f"The filter is invalid ({cause}).") from error
