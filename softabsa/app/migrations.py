"""Warehouse migrations that require Python: applying the masking rules to stored texts."""

import pandas as pd

from softabsa.app.ingestion.masking import mask_column
from softabsa.app.storage.warehouse import Connection, read_sql

MASKING_CHUNK_ROWS = 100_000


def mask_stored_texts(db: Connection) -> None:
    """Mask personal data in stored reviews and labels, and queue the old texts for erasure.

    A review's title and body are masked separately, as they are during ingestion. `text_key` hashes
    only the body, so a text whose hash differs from it has a title as its first line.
    """
    db.execute(
        "create or replace temp table masked_texts (version_rowid bigint, title text, body text)"
    )
    [(n_rows,)] = db.execute("select coalesce(max(rowid) + 1, 0) from review_versions").fetchall()
    for start in range(0, n_rows, MASKING_CHUNK_ROWS):
        versions = db.execute(
            r"""
            select
                rowid as version_rowid,
                if(text_key <> text_key_of(text), regexp_extract(text, '^.*\n'), '') as title,
                text[length(title) + 1:] as body
            from review_versions where text is not null and rowid >= ? and rowid < ?
            """,
            [start, start + MASKING_CHUNK_ROWS],
        ).df()
        changed_versions = _mask_columns(versions, "title", "body")
        db.register("changed_rows", changed_versions)
        db.execute("insert into masked_texts from changed_rows")
    db.execute(
        """
        create or replace temp table rewritten_texts as
        select
            version_rowid, review_id, text as old_text, title || body as new_text,
            text_key_of(body) as new_text_key, true as is_personal_data
        from masked_texts inner join review_versions on version_rowid = review_versions.rowid
        """
    )
    db.execute(read_sql("ingestion/replace_texts"))  # applies `rewritten_texts`
    # The text of a label or an observation may not be in review_versions.
    for table, condition in (
        ("sightings", "text is not null"),
        ("labels", "text not in (select text from review_versions where text is not null)"),
    ):
        rows = db.execute(
            f"select rowid as row_id, review_id, text as old_text, text from {table}"
            f" where {condition}"
        ).df()
        db.register("changed_rows", _mask_columns(rows, "text"))
        db.execute(
            f"update {table} set text = changed_rows.text from changed_rows"
            f" where {table}.rowid = changed_rows.row_id;"
            " insert into replaced_texts"
            " select coalesce(review_id::varchar, ''), old_text, text from changed_rows"
        )
    db.unregister("changed_rows")


def _mask_columns(rows: pd.DataFrame, *columns: str) -> pd.DataFrame:
    """Mask `columns` of `rows`, and return only the rows that changed."""
    masked_rows = rows.assign(**{name: mask_column(rows[name].astype("str")) for name in columns})
    return masked_rows[(masked_rows[list(columns)] != rows[list(columns)]).any(axis="columns")]
