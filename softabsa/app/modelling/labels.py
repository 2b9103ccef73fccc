"""User labels: saving them individually, importing them from a file, and reading them."""

import json
import re
from collections.abc import Container, Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import pandas as pd

from softabsa.app.escaping import escape_for_spreadsheet
from softabsa.app.ingestion.cleaning import clean_texts
from softabsa.app.readers.headers import compute_name_key
from softabsa.app.readers.table import prefix_errors_with_path, read_table
from softabsa.app.storage.decisions import Decision, save_decision, store_decisions
from softabsa.app.storage.erasure_log import is_review_erased
from softabsa.app.storage.releases import is_rebuild_pending
from softabsa.app.storage.warehouse import (
    Connection,
    append_rows,
    connect_warehouse,
    open_transaction,
)
from softabsa.app.workspace import Workspace, get_utc_now
from softabsa.exceptions import SoftabsaError
from softabsa.predictions import POLARITIES
from softabsa.taxonomy.schema import Taxonomy
from softabsa.text.clauses import TEST_SPLIT, assign_splits

LABEL_DECISION_KIND = "label"
NO_OPINION_LABEL = "none"  # in a label file's aspect column; stored as a null aspect_id
REVIEW_ID_HEADERS = ["review_id", "id"]
REVIEW_TEXT_HEADERS = ["text", "content", "review", "review text"]
# The accepted headers of each column of a label file.
LABEL_FILE_HEADERS = {
    "review_id": REVIEW_ID_HEADERS,
    "aspect": ["aspect", "aspect_id", "aspects"],
    "polarity": ["polarity", "sentiment"],
    "text": REVIEW_TEXT_HEADERS,
}


@dataclass(frozen=True)
class LabelImportSummary:
    """The counts of one label import."""

    n_reviews: int
    n_test_reviews: int
    """The number of labelled reviews in the test split."""
    n_blank_rows: int
    """The number of rows with neither an aspect nor a polarity, which were skipped."""
    n_erased_reviews: int
    """The number of reviews that were skipped because `softabsa forget` erased them."""


def save_label(
    workspace: Workspace, review_id: str, text: str, aspects: Mapping[str, str]
) -> Decision:
    """Save a review's label as a pending decision.

    `aspects` maps each aspect id to its polarity, and is empty for a review with no opinion.
    """
    for polarity in set(aspects.values()) - set(POLARITIES):
        raise SoftabsaError(f"Invalid polarity {polarity!r}. Use one of {', '.join(POLARITIES)}.")
    if is_review_erased(workspace, review_id):
        raise SoftabsaError(f"The review {review_id!r} was erased, so it cannot be labelled.")
    if is_rebuild_pending(workspace):  # `text` comes from a release that may lack the newest masks
        [text] = clean_texts(pd.Series([text], dtype="str"))
    return save_decision(
        workspace, LABEL_DECISION_KIND, review_id=review_id, text=text, aspects=dict(aspects)
    )


def store_pending_decisions_and_labels(db: Connection, workspace: Workspace) -> list[Decision]:
    """Store all pending decisions, and copy the label decisions into the `labels` table.

    Must be called in a transaction. Returns the pending decisions of every kind.
    """
    pending_decisions = store_decisions(db, workspace)
    decision_rows = db.execute(
        "update decisions set is_applied = true where kind = ? and not is_applied"
        " returning position, decided_at, content",
        [LABEL_DECISION_KIND],
    ).fetchall()
    dated_labels = [
        (decided_at, json.loads(content)) for _, decided_at, content in sorted(decision_rows)
    ]
    latest_labels = {
        (label["review_id"], label["text"]): (decided_at, label["aspects"])
        for decided_at, label in dated_labels
    }
    rows = [
        (review_id, text, aspect_id, polarity, decided_at)
        for (review_id, text), (decided_at, aspects) in latest_labels.items()
        for aspect_id, polarity in aspects.items() or [(None, None)]
    ]
    if rows:
        columns = ["review_id", "text", "aspect_id", "polarity", "imported_at"]
        replace_labels(db, pd.DataFrame(rows, columns=columns))
    return pending_decisions


def import_labels(workspace: Workspace, path: Path, taxonomy: Taxonomy) -> LabelImportSummary:
    """Import the label file at `path`, replacing the earlier labels of the reviews in it.

    Nothing is stored if any row is invalid.
    """
    rows = read_table(path, LABEL_FILE_HEADERS, required=["review_id", "aspect", "polarity"]).rows
    rows = rows.reindex(columns=list(LABEL_FILE_HEADERS), fill_value="")
    # Remove the apostrophe with which `softabsa labels sample` escapes ids that resemble formulas.
    rows["review_id"] = rows["review_id"].str.removeprefix("'")
    labelled_rows = rows[(rows["aspect"] != "") | (rows["polarity"] != "")]
    n_blank_rows = len(rows) - len(labelled_rows)
    with (
        workspace.acquire_lock("an import of labels"),
        connect_warehouse(workspace) as db,
        open_transaction(db),
    ):
        with prefix_errors_with_path(path):
            labels = _parse_label_rows(labelled_rows, taxonomy)
            is_erased = labels["review_id"].isin(_find_erased_ids(db, rows))
            n_erased_reviews = labels["review_id"][is_erased].nunique()
            if is_erased.all():
                return LabelImportSummary(0, 0, n_blank_rows, n_erased_reviews)
            labels = _add_review_texts(db, labels[~is_erased], rows)
        # Pending labels are older, so they are stored first and the file overrides them.
        store_pending_decisions_and_labels(db, workspace)
        replace_labels(db, labels.assign(imported_at=get_utc_now()))
    texts = labels.drop_duplicates("review_id")["text"]
    n_test_reviews = int((assign_splits(texts) == TEST_SPLIT).sum())
    return LabelImportSummary(len(texts), n_test_reviews, n_blank_rows, n_erased_reviews)


def replace_labels(db: Connection, labels: pd.DataFrame) -> None:
    """Store `labels`, deleting the existing labels with the same `review_id` and `text`."""
    _update_renamed_review_ids(db)
    db.register("new_labels", labels)
    db.execute(
        "delete from labels where (review_id, text) in (select review_id, text from new_labels)"
    )
    append_rows(db, "labels", labels)


def read_labels(db: Connection, taxonomy: Taxonomy, until: date = date.max) -> pd.DataFrame | None:
    """Return the labels created up to `until`, or None if there are none.

    Former review ids and aspect ids are replaced with current ones. A null `aspect_id` means no
    opinion. Labels of an aspect that is no longer in `taxonomy` stay stored, but are not returned.
    """
    _update_renamed_review_ids(db)
    labels = db.execute(
        "select review_id, aspect_id, polarity, text from labels"
        " where imported_at::date <= ? order by all",
        [until],
    ).df()
    # `aspect_indices` has the current id and the former ids of each aspect as keys.
    current_ids = labels["aspect_id"].map(
        {
            aspect_id: taxonomy.aspect_ids[index]
            for aspect_id, index in taxonomy.aspect_indices.items()
        }
    )
    labels = labels.assign(aspect_id=current_ids)[current_ids.notna() | labels["aspect_id"].isna()]
    return merge_polarities(labels) if len(labels) else None


def merge_polarities(labels: pd.DataFrame) -> pd.DataFrame:
    """Reduce `labels` to one row per review, text and aspect.

    Conflicting polarities become "mixed", and any other polarity overrides "neutral".
    """
    key_columns = ["review_id", "text", "aspect_id"]
    non_neutral_polarities = labels["polarity"].where(labels["polarity"] != "neutral")
    groups = non_neutral_polarities.groupby(
        [labels[column] for column in key_columns], dropna=False
    )
    merged_polarities = (
        groups.transform("first")
        .fillna(labels["polarity"])
        .mask(groups.transform("nunique") > 1, "mixed")
    )
    return labels.assign(polarity=merged_polarities).drop_duplicates(key_columns)


def parse_label_cells(
    aspect_cell: str, polarity_cell: str, aspect_keys: Container[str] = ()
) -> tuple[list[str], list[str]]:
    """Split one row's cells into aspect names and a polarity for each.

    `aspect_cell` is split at commas and semicolons, unless its normalised form is one of the known
    names in `aspect_keys`. `polarity_cell` must hold one valid polarity, or one per aspect;
    otherwise the returned polarities are empty.
    """
    is_single_aspect = compute_name_key(aspect_cell) in aspect_keys
    names = [aspect_cell] if is_single_aspect else re.split("[;,]", aspect_cell.strip(";,"))
    aspects = [name.strip() for name in names]
    polarities = re.findall(r"[^;,\s]+", polarity_cell.lower())
    if len(polarities) not in (1, len(aspects)) or not set(polarities) <= set(POLARITIES):
        return aspects, []
    return aspects, polarities * (len(aspects) // len(polarities))


def _parse_label_rows(rows: pd.DataFrame, taxonomy: Taxonomy) -> pd.DataFrame:
    """Validate `rows`, and return one row per file row and aspect."""
    if rows.empty:
        raise SoftabsaError("No row has a label. Fill in the aspect and polarity columns.")
    # Aspect ids by normalised name, current id or former id.
    ids_by_key = {compute_name_key(aspect.name): aspect.id for aspect in taxonomy.aspects}
    ids_by_key |= {
        compute_name_key(aspect_id): taxonomy.aspect_ids[index]
        for aspect_id, index in taxonomy.aspect_indices.items()
    }
    labels: list[tuple[int, str, str | None, str | None]] = []
    cells = rows[["review_id", "aspect", "polarity"]]
    for row_number, review_id, aspect_cell, polarity_cell in cells.itertuples():
        if not review_id:
            raise SoftabsaError(f"Row {row_number} has no review_id.")
        if compute_name_key(aspect_cell) == NO_OPINION_LABEL:
            labels.append((row_number, review_id, None, None))
            continue
        aspects, polarities = parse_label_cells(aspect_cell, polarity_cell, ids_by_key)
        unknown_aspects = [name for name in aspects if compute_name_key(name) not in ids_by_key]
        if unknown_aspects:
            raise SoftabsaError(
                f"Row {row_number} has the unknown aspect {unknown_aspects[0]!r}. "
                f"Use {NO_OPINION_LABEL}, or one of: {', '.join(taxonomy.aspect_ids)}."
            )
        if not polarities:
            raise SoftabsaError(
                f"Row {row_number} has the invalid polarity {polarity_cell!r}. Use one of "
                f"{', '.join(POLARITIES)}: one value for all aspects, or one per aspect."
            )
        labels += [
            (row_number, review_id, ids_by_key[compute_name_key(aspect)], polarity)
            for aspect, polarity in zip(aspects, polarities, strict=True)
        ]
    return pd.DataFrame(labels, columns=["row_number", "review_id", "aspect_id", "polarity"])


def _find_erased_ids(db: Connection, file_rows: pd.DataFrame) -> list[str]:
    """Return the ids in `file_rows` whose id or distinctive text is an erased review's."""
    # `softabsa labels sample` also escapes a text that resembles a formula.
    texts = file_rows["text"].astype("str").str.removeprefix("'")
    db.register("file_rows", file_rows.assign(text=texts, masked_text=clean_texts(texts)))
    rows = db.execute(
        """
        select review_id from file_rows semi join forgotten_versions using (review_id)
        union
        select review_id from file_rows anti join review_versions using (review_id)
        where exists (
            from forgotten_versions
            where is_text_distinctive and text_key in (text_key_of(text), text_key_of(masked_text))
        )
        """
    ).fetchall()
    return [review_id for (review_id,) in rows]


def _add_review_texts(
    db: Connection, labels: pd.DataFrame, file_rows: pd.DataFrame
) -> pd.DataFrame:
    """Add the `text` column to `labels`.

    A stored review gets the stored version that matches the file's text, or else the latest
    version. Any other review gets the file's text.
    """
    text_rows = file_rows[file_rows["text"] != ""]
    text_rows = text_rows.assign(text=clean_texts(text_rows["text"]))
    text_rows = text_rows.drop_duplicates(["review_id", "text"])
    texts = dict(zip(text_rows["review_id"], text_rows["text"], strict=True))
    stored_versions = db.execute(
        "select review_id, list(text order by reviewed_at desc, first_seen_at desc)"
        " from review_versions where text is not null and review_id in (select unnest(?))"
        " group by review_id",
        [labels["review_id"].unique().tolist()],
    ).fetchall()
    unstored_rows = text_rows[~text_rows["review_id"].isin(dict(stored_versions))]
    for row in unstored_rows[unstored_rows["review_id"].duplicated()].itertuples():
        raise SoftabsaError(f"Row {row.Index} gives a second text for the id {row.review_id!r}.")
    for review_id, stored_texts in stored_versions:
        file_text = texts.get(review_id)
        texts[review_id] = next(
            (text for text in stored_texts if file_text in (text, escape_for_spreadsheet(text))),
            stored_texts[0],
        )
    labels = labels.assign(text=labels["review_id"].map(texts))
    for row in labels[labels["text"].isna()].itertuples():
        raise SoftabsaError(
            f"Row {row.row_number} labels the review {row.review_id!r}, which is not stored. "
            "Import the review first, or give its text in a column named text."
        )
    return merge_polarities(labels.drop(columns="row_number"))


def _update_renamed_review_ids(db: Connection) -> None:
    """Replace each former review id in `labels` with the review's current id."""
    db.execute(
        "update labels set review_id = aliases.review_id from review_aliases as aliases"
        " where labels.review_id = aliases.alias_id"
    )
