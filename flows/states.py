"""Conversion between the outcome of a flow and its final Prefect state."""

import logging
from collections.abc import Callable
from functools import wraps
from typing import Any

from prefect import State
from prefect.states import Completed, Failed

from softabsa.app.alerting.delivery import describe_failure
from softabsa.app.publishing.summary import RunSummary
from softabsa.exceptions import SoftabsaError
from tasks.runtime import get_logger

PARTIAL_STATE_NAME = "Partial"


class PartialRunError(SoftabsaError):
    """The release was published, but a scrape or a non-essential step failed."""

    def __init__(self, summary: RunSummary) -> None:
        super().__init__(
            f"Published, but a step failed. {summary.failure_summary} {summary.headline}"
        )
        self.summary = summary


def build_final_state(summary: RunSummary) -> State[Any]:
    """Return Completed, or a Failed state named "Partial" if `summary` reports a failure.

    Partial has the type Failed because the Prefect UI shows every Completed state in green.
    """
    if not summary.failure_summary:
        return Completed(message=summary.headline, data=summary)
    error = PartialRunError(summary)
    return Failed(name=PARTIAL_STATE_NAME, message=str(error), data=error)


def get_run_summary(state: State[Any]) -> RunSummary:
    """Return the summary of a completed or partial run. Raise the error of a failed run."""
    try:
        summary: RunSummary = state.result()
    except PartialRunError as error:
        return error.summary
    return summary


def convert_errors_to_failed_state[**Parameters](
    run_flow: Callable[Parameters, State[Any]],
) -> Callable[Parameters, State[Any]]:
    """Wrap `run_flow` so that an exception becomes a Failed state with an actionable message.

    A traceback is logged only for exceptions other than SoftabsaError.
    """

    @wraps(run_flow)
    def wrapper(*args: Parameters.args, **kwargs: Parameters.kwargs) -> State[Any]:
        logging.getLogger("prefect.task_runs").addFilter(_should_log_record)
        try:
            return run_flow(*args, **kwargs)
        except SoftabsaError as error:
            get_logger().error("%s", error)
            return Failed(message=str(error), data=error)
        except Exception as error:
            get_logger().exception("The run failed unexpectedly.")
            return Failed(message=describe_failure(error), data=error)

    return wrapper


def _should_log_record(record: logging.LogRecord) -> bool:
    """Return False for a task's SoftabsaError traceback: the flow logs the message instead."""
    return not (record.exc_info and isinstance(record.exc_info[1], SoftabsaError))
