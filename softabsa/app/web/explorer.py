"""The Starlette application of the explorer: routes, downloads and security headers.

It has no authentication; the server that mounts it must add that.
"""

import re
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from softabsa.app.analysis.selection import list_valid_grains, read_trend, stream_selected_reviews
from softabsa.app.output import Rows, write_rows
from softabsa.app.storage.releases import REPORT_FILE, Row
from softabsa.app.web import browse_pages, decision_pages
from softabsa.app.web.browse_pages import split_ranking
from softabsa.app.web.context import (
    NotFoundError,
    RequestContext,
    open_request_context,
    render_error_page,
)
from softabsa.app.web.decision_pages import read_critical_complaints
from softabsa.app.workspace import Workspace
from softabsa.exceptions import SoftabsaError

PageHandler = Callable[[RequestContext], Response]
Endpoint = Callable[[Request], Awaitable[Response]]

MEDIA_TYPES = {
    "csv": "text/csv",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; img-src data:;"
    " style-src 'self' 'unsafe-inline'; form-action 'self'; frame-ancestors 'none';"
    " base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
# The CSP sandbox gives stored reports an opaque origin, so their scripts cannot send authenticated
# requests.
STORED_REPORT_HEADERS = SECURITY_HEADERS | {
    "Content-Security-Policy": "sandbox allow-scripts; connect-src 'none'; frame-ancestors 'none'"
}
_RATE_COLUMNS = "rate rate_low rate_high"  # a rate and its 95% confidence limits


def _fetch_trend_rows(context: RequestContext) -> list[Row]:
    """Return the trend's periods, whose length is the query parameter `by` or else the longest."""
    grains = list_valid_grains(*context.date_range)
    grain = context.params.get("by", "")
    return read_trend(
        context.apply_selection(), *context.date_range, grain if grain in grains else grains[-1]
    ).periods


def _fetch_critical_rows(context: RequestContext) -> list[Row]:
    status = context.params.get("status")
    return [row for row in read_critical_complaints(context) if status in (None, row["status"])]


# By value of the query parameter `list`: the function that fetches the rows, and the
# space-separated column names. "corrected" has the complaint rates corrected with user labels; in
# it, `sampled_until` is the date of the newest review when the labelled sample was taken, and
# `n_labels_to_halve` the further labels needed to halve the confidence interval.
DOWNLOADABLE_LISTS: dict[str, tuple[Callable[[RequestContext], list[Row]], str]] = {
    "aspects": (
        lambda context: split_ranking(context.run_query("ranking", context.selection.scope))[0],
        f"aspect_id aspect_name kind n_reviews n_praise {_RATE_COLUMNS} peer_rate peer_names",
    ),
    "problems": (
        lambda context: split_ranking(context.run_query("ranking", context.selection.scope))[1],
        f"problem_id problem_name aspect_name is_request n_reviews {_RATE_COLUMNS} peer_rate"
        " peer_names",
    ),
    "corrected": (
        lambda context: context.run_query("corrected_rates"),
        "app_name aspect_name sampled_until n_read n_labelled complaint_rate corrected_rate"
        " corrected_rate_low corrected_rate_high n_labels_to_halve",
    ),
    "apps": (
        lambda context: context.run_query("by_app"),
        f"app_id app_name n_days_covered n_reviews mean_stars n_matches {_RATE_COLUMNS}",
    ),
    "versions": (
        lambda context: context.run_query("by_version"),
        f"app_version n_reviews n_matches {_RATE_COLUMNS}",
    ),
    "trend": (
        _fetch_trend_rows,
        f"first_day last_day n_days_covered n_reviews n_matches {_RATE_COLUMNS} peer_rate"
        " peer_names",
    ),
    "incidents": (
        lambda context: context.run_query("incidents"),
        "app_name incident_name started_on ended_on n_reports n_expected app_version description",
    ),
    "critical": (
        _fetch_critical_rows,
        "review_id app_name aspect_name status probability first_listed_on reviewed_at stars text",
    ),
}


def handle_download(context: RequestContext) -> Response:
    """Stream the requested list as a CSV or XLSX attachment."""
    list_name, output_format = context.params.get("list", ""), context.params.get("format", "csv")
    if list_name not in ("reviews", *DOWNLOADABLE_LISTS) or output_format not in MEDIA_TYPES:
        raise SoftabsaError(
            f"Cannot download list={list_name!r} with format={output_format!r}. The formats are csv"
            f" and xlsx, and the lists are reviews, {', '.join(DOWNLOADABLE_LISTS)}."
        )
    file = TemporaryFile()  # noqa: SIM115 (closed by _read_chunks)
    write_rows(*_fetch_download_table(context, list_name), output_format, file)
    filename = "{}_{}_to_{}.{}".format(list_name, *context.date_range, output_format)
    return StreamingResponse(
        _read_chunks(file),
        media_type=MEDIA_TYPES[output_format],
        headers={"Content-Disposition": f'attachment; filename="{filename}"'},
    )


def _fetch_download_table(context: RequestContext, list_name: str) -> tuple[list[str], Rows]:
    if list_name == "reviews":
        return stream_selected_reviews(context.apply_selection())
    fetch_list, columns = DOWNLOADABLE_LISTS[list_name]
    rows = [[row[column] for column in columns.split()] for row in fetch_list(context)]
    return columns.split(), rows


def _read_chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(lambda: file.read(2**20), b"")


GET_HANDLERS: dict[str, PageHandler] = {
    "/": browse_pages.redirect_to_overview,
    "/overview": browse_pages.render_overview_page,
    "/reviews": browse_pages.render_reviews_page,
    "/problems": browse_pages.render_problems_page,
    "/incidents": browse_pages.render_incidents_page,
    "/critical": decision_pages.render_critical_page,
    "/correct": decision_pages.render_correction_page,
    "/label": decision_pages.render_labelling_page,
    "/download": handle_download,
}
POST_HANDLERS: dict[str, PageHandler] = {
    "/critical": decision_pages.handle_critical_decision,
    "/correct": decision_pages.handle_label_submission,
    "/label": decision_pages.handle_sample_request,
    "/track": decision_pages.handle_track_request,
}


def create_explorer_app(workspace: Workspace) -> Starlette:
    """Return the explorer application for `workspace`.

    All of its links are relative, so it can be mounted at any path that ends in a slash.
    """
    return Starlette(
        routes=[
            *(
                Route(path, _create_page_endpoint(workspace, handler))
                for path, handler in GET_HANDLERS.items()
            ),
            *(
                Route(path, _create_page_endpoint(workspace, handler), methods=["POST"])
                for path, handler in POST_HANDLERS.items()
            ),
            Route(
                "/reports/{run_id}",
                _create_report_endpoint(
                    lambda run_id: workspace.releases_directory / run_id / REPORT_FILE
                ),
            ),
            Route(
                "/reports/{run_id}/evidently",
                _create_report_endpoint(
                    lambda run_id: workspace.reports_directory / f"{run_id}.html"
                ),
            ),
            Mount("/static", StaticFiles(packages=[("softabsa.app.web", "static")])),
        ]
    )


def _create_page_endpoint(workspace: Workspace, handler: PageHandler) -> Endpoint:
    """Return an endpoint that runs `handler` in a thread and renders its `SoftabsaError`."""

    def build_response(params: QueryParams) -> Response:
        try:
            with open_request_context(workspace, params) as context:
                return handler(context)
        except SoftabsaError as error:
            return render_error_page(str(error), 404 if isinstance(error, NotFoundError) else 400)

    async def handle_request(request: Request) -> Response:
        is_form = request.method == "POST"
        params = QueryParams(await request.body()) if is_form else request.query_params
        response = await run_in_threadpool(build_response, params)
        response.headers.update(SECURITY_HEADERS)
        return response

    return handle_request


def _create_report_endpoint(get_path: Callable[[str], Path]) -> Endpoint:
    """Return an endpoint that serves the stored report at `get_path(run_id)`."""

    async def handle_request(request: Request) -> Response:
        run_id = request.path_params["run_id"]
        if re.fullmatch(r"[\w-]{1,64}", run_id, re.ASCII) and get_path(run_id).is_file():
            return FileResponse(get_path(run_id), headers=STORED_REPORT_HEADERS)
        return PlainTextResponse(f"Run {run_id!r} has no such report, or it was deleted.", 404)

    return handle_request
