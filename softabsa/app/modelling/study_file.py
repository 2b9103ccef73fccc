"""Reading of review texts and optional labels from the input file of `softabsa study`."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from softabsa.app.escaping import escape_for_terminal
from softabsa.app.modelling.labels import LABEL_FILE_HEADERS, parse_label_cells
from softabsa.app.readers.headers import HEADER_RULES, compute_name_key
from softabsa.app.readers.table import HeadersByColumn, read_table
from softabsa.exceptions import SoftabsaError
from softabsa.study.corpus import GoldLabel

APP_COLUMNS = ("app_id", "app_name")
MAX_APPS_LISTED = 20  # in the error message for an unknown `--app`


@dataclass(frozen=True)
class LabelledTexts:
    """The non-empty review texts of a file, and their labels."""

    texts: list[str]
    """The texts, in file order."""
    labels: dict[str, list[GoldLabel]]
    """The (aspect, polarity) labels of each labelled text, by text."""
    invalid_row_numbers: list[int]
    """The rows with an invalid polarity cell, which are treated as unlabelled."""


def read_labelled_texts(path: Path, app: str | None = None) -> LabelledTexts:
    """Read the texts and labels at `path`, restricted to the app with id or name `app` if given."""
    review_headers: HeadersByColumn = {
        "text": HEADER_RULES["text"],
        "app_id": ("app id", "package name", "package", "package id", "application id", "apple id"),
        "app_name": HEADER_RULES["app_name"],
    }
    label_headers = {column: LABEL_FILE_HEADERS[column] for column in ("aspect", "polarity")}
    rows = read_table(path, {**review_headers, **label_headers}, required=["text"]).rows
    rows = rows[rows["text"] != ""]
    if app is not None:
        rows = _select_app_rows(rows, app, path)
    cells = rows.reindex(columns=["text", *label_headers], fill_value="")
    labels: dict[str, list[GoldLabel]] = defaultdict(list)
    invalid_row_numbers = []
    labelled_rows = cells[cells["polarity"] != ""]
    for row_number, text, aspect_cell, polarity_cell in labelled_rows.itertuples():
        aspects, polarities = parse_label_cells(aspect_cell, polarity_cell)
        if polarities:
            labels[text] += map(GoldLabel, aspects, polarities, strict=True)
        else:
            invalid_row_numbers.append(row_number)
    return LabelledTexts(list(rows["text"]), dict(labels), invalid_row_numbers)


def _select_app_rows(rows: pd.DataFrame, app: str, path: Path) -> pd.DataFrame:
    app_cells = rows.filter(APP_COLUMNS)
    if app_cells.columns.empty:
        raise SoftabsaError(f"{path} has no column that names the app. Leave out --app.")
    is_match = app_cells.map(compute_name_key).eq(compute_name_key(app)).any(axis="columns")
    if not is_match.any():
        most_frequent_apps = app_cells.iloc[:, 0].value_counts().index[:MAX_APPS_LISTED]
        available_apps = ", ".join(most_frequent_apps) or "no app"
        raise SoftabsaError(
            escape_for_terminal(
                f"{path} has no review text of {app} (--app). It has reviews of {available_apps}."
            )
        )
    return rows[is_match]
