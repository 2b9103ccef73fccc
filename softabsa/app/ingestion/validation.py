"""Validation of data frames with Great Expectations (GX), and quarantine of invalid reviews."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from importlib.resources import files
from typing import Any

import great_expectations as gx
import pandas as pd
from great_expectations.data_context.types.base import ProgressBarsConfig

from softabsa.app.readers.formats import MAX_TEXT_LENGTH
from softabsa.app.storage.warehouse import Connection, read_sql, set_sql_variables
from softabsa.app.workspace import get_utc_now

VALIDATION_CHUNK_ROWS = 200_000  # limits memory use: GX makes several copies of its input


@dataclass(frozen=True)
class ExpectationFailure:
    """A failed expectation and the rows that violate it."""

    description: str
    """The expectation's `description`, or its type and column if it has none."""
    rows: pd.Index
    """The index labels of the violating rows; empty for a table-level expectation."""


def load_expectation_suite(name: str) -> gx.ExpectationSuite:
    """Load the suite in the file `{name}.json` of the expectations directory."""
    file = files("softabsa.expectations").joinpath(f"{name}.json")
    return gx.ExpectationSuite(**json.loads(file.read_text(encoding="utf-8")))


def run_expectation_suite(
    name: str, frame: pd.DataFrame, parameters: Mapping[str, Any] | None = None
) -> list[ExpectationFailure]:
    """Validate `frame` against the suite `name`, and return the failed expectations.

    `parameters` supplies the values of the suite's $PARAMETER references.
    """
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("frames").add_dataframe_asset("frame")
    batch = asset.add_batch_definition_whole_dataframe("whole").get_batch({"dataframe": frame})
    suite_result = batch.validate(
        load_expectation_suite(name),
        result_format={"result_format": "COMPLETE", "partial_unexpected_count": 0},
        expectation_parameters=dict(parameters or {}),
    )
    return [_convert_to_failure(result) for result in suite_result.results if not result.success]


def _convert_to_failure(result: Any) -> ExpectationFailure:
    config = result.expectation_config
    description = config.description or f"{config.type} {config.kwargs.get('column', '')}".strip()
    if not result.result:  # GX reports an exception as a failure with an empty result
        raise RuntimeError(f"The expectation '{description}' raised: {result.exception_info}")
    rows = pd.Index(result.result.get("unexpected_index_list", []))
    return ExpectationFailure(description, rows)


def find_validation_errors(reviews: pd.DataFrame, *, require_ids: bool) -> pd.Series:
    """Return the reasons, joined by "; ", for each row that fails the `reviews` suite.

    The result has the index labels of the invalid rows. A missing review id is an error only with
    `require_ids`.
    """
    # GX compares values row by row in Python, where numbers are much faster than timestamps.
    frame = reviews[["review_id", "app_id", "stars"]].assign(
        year=reviews["reviewed_at"].dt.year,
        days_old=(get_utc_now() - reviews["reviewed_at"]) / timedelta(days=1),
        text_length=reviews["text"].str.len(),
    )
    if not require_ids:
        frame["review_id"] = frame["review_id"].fillna("none")  # passes the not-null expectation
    chunks = (
        frame.iloc[start : start + VALIDATION_CHUNK_ROWS]
        for start in range(0, len(frame), VALIDATION_CHUNK_ROWS)
    )
    limits = {"max_text_length": MAX_TEXT_LENGTH}
    failures = [
        failure for chunk in chunks for failure in run_expectation_suite("reviews", chunk, limits)
    ]
    reasons = pd.Series(dtype="str")
    for failure in sorted(failures, key=lambda failure: failure.description):
        reason = pd.Series(f"{failure.description}; ", index=failure.rows)
        reasons = reasons.reindex(reasons.index.union(failure.rows), fill_value="")
        reasons += reason.reindex(reasons.index, fill_value="")
    return reasons.str.removesuffix("; ")


def quarantine_rows(db: Connection, rows: pd.DataFrame, source: str, import_id: int | None) -> None:
    """Insert each row's `reason`, `file_row` and a summary without personal data into `quarantine`.

    A row is skipped if one with the same reason, file row and summary was already recorded for
    `import_id` or, if `import_id` is None (a scrape), by an earlier scrape. Each recorded row
    cancels only one of several equal `rows`.
    """
    db.register("invalid_rows", rows)
    set_sql_variables(db, source=source, import_id=import_id)
    db.execute(read_sql("ingestion/quarantine_rows"))
    db.unregister("invalid_rows")
