"""Prediction of aspects and problems for a file of reviews, with CSV output."""

from contextlib import ExitStack
from itertools import combinations
from pathlib import Path
from typing import TextIO

import pandas as pd

from softabsa.app.escaping import escape_for_spreadsheet, write_csv_rows
from softabsa.app.ingestion.cleaning import clean_texts
from softabsa.app.modelling.labels import REVIEW_ID_HEADERS, REVIEW_TEXT_HEADERS
from softabsa.app.problems.edits import load_published_matcher
from softabsa.app.readers.table import read_table
from softabsa.app.storage.model_registry import REVIEWS_PER_BATCH, load_published_model
from softabsa.app.workspace import Workspace
from softabsa.exceptions import SoftabsaError
from softabsa.predictions import Predictions
from softabsa.problems.reports import add_problem_details, find_problem_reports
from softabsa.utils.io import open_output_file

# `kind` is "named" or "discovered", and `reading` is the review's status, such as "no_opinion".
PREDICTION_COLUMNS = [
    "review_id",
    "aspect",
    "kind",
    "polarity",
    "p_positive",
    "membership",
    "is_implicit",
    "evidence",
    "reading",
    "language",
]
PROBLEM_COLUMNS = [
    "review_id",
    "problem",
    "problem_name",
    "aspect",
    "origin",
    "is_request",
    "membership",
    "evidence",
]


def predict_file(
    workspace: Workspace, input_path: Path, output_path: Path, problems_path: Path | None = None
) -> int:
    """Write predictions for the reviews in `input_path`, and return the number of reviews.

    `output_path` gets one row per review and aspect; a review without aspects gets one row with an
    empty aspect. `problems_path`, if given, gets one row per review and reported problem.
    """
    paths = [path for path in (input_path, output_path, problems_path) if path]
    if any(_is_same_file(*pair) for pair in combinations(paths, 2)):
        raise SoftabsaError(
            "The input file, --out and --problems must be different files;"
            f" got {', '.join(map(str, paths))}."
        )
    model = load_published_model(workspace).model
    rows = read_table(
        input_path, {"review_id": REVIEW_ID_HEADERS, "text": REVIEW_TEXT_HEADERS}, required=["text"]
    ).rows
    if "review_id" not in rows:
        rows["review_id"] = rows.index.astype(str)
    reviews = rows.drop_duplicates().reset_index(drop=True)
    matcher = load_published_matcher(workspace) if problems_path else None
    with ExitStack() as stack:
        aspect_file = stack.enter_context(open_output_file(output_path))
        problem_file = (
            stack.enter_context(open_output_file(problems_path)) if problems_path else None
        )
        write_csv_rows([PREDICTION_COLUMNS], aspect_file)
        if problem_file:
            write_csv_rows([PROBLEM_COLUMNS], problem_file)
        for start in range(0, len(reviews), REVIEWS_PER_BATCH):
            batch = reviews[start : start + REVIEWS_PER_BATCH].reset_index(drop=True)
            texts = clean_texts(batch["text"]).tolist()
            batch_model = model.with_cache()  # in memory, for this batch only
            predictions = batch_model.read(texts)
            _write_rows(_build_aspect_rows(batch, predictions), aspect_file)
            if matcher and problem_file:
                reports = find_problem_reports(matcher, batch_model, texts, predictions)
                # The `review` column is a row index into `batch`.
                reports = add_problem_details(reports, matcher.problems).join(batch, on="review")
                reports = reports.rename(columns={"problem_id": "problem", "aspect_id": "aspect"})
                _write_rows(reports[PROBLEM_COLUMNS], problem_file)
    return len(reviews)


def _is_same_file(first_path: Path, second_path: Path) -> bool:
    if first_path.exists() and second_path.exists():
        return first_path.samefile(second_path)
    return first_path.resolve() == second_path.resolve()


def _build_aspect_rows(reviews: pd.DataFrame, predictions: Predictions) -> pd.DataFrame:
    """Join `reviews` with their mentions, whose `review` column is a row index into `reviews`."""
    mentions = predictions.mentions.set_index("review").rename(columns={"aspect_id": "aspect"})
    rows = reviews.join(predictions.verdicts[["reading", "language"]]).join(mentions)
    rows["polarity"] = rows["polarity"].fillna(predictions.verdicts["polarity"])
    return rows[PREDICTION_COLUMNS]


def _write_rows(rows: pd.DataFrame, file: TextIO) -> None:
    cells = rows.astype(object).where(rows.notna(), None).to_numpy().tolist()
    formatted_rows = (
        [f"{cell:.4f}" if isinstance(cell, float) else cell for cell in row] for row in cells
    )
    write_csv_rows(formatted_rows, file, _escape_cell)


def _escape_cell(text: str) -> str:
    """Escape formulas, but not negative integers: as ids, they must still match the input file."""
    return text if text.removeprefix("-").isdigit() else escape_for_spreadsheet(text)
