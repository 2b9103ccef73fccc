"""Invalidation of the `staging` tables. Valid rows persist, so that runs are incremental."""

from datetime import date
from typing import Literal

from softabsa.app.storage.warehouse import Connection, build_staging_tables_sql, fetch_scalar
from softabsa.utils.hashing import compute_fingerprint

# The values are stored in `stage_fingerprints.stage`. "reading" predicts each review's aspects and
# polarities, "counting" matches reviews to problems, and "scoring" stands for the whole scoring of
# a run, including the tables that have no per-review rows. A step's fingerprint is a hash of the
# inputs from which its tables were built.
StagingStep = Literal["reading", "counting", "scoring"]

_COUNTING_TABLES = ("counted_reviews", "review_problems")
STAGING_TABLES_BY_STEP: dict[StagingStep, tuple[str, ...]] = {
    "reading": (
        "review_predictions",
        "mentions",
        "critical_cases",
        "complaint_clauses",
        *_COUNTING_TABLES,
    ),
    "counting": _COUNTING_TABLES,
    "scoring": ("aspects", "problems", "hidden_problems", "corrected_rates"),
}
"""The tables that become stale when the inputs of a step change."""

# One row per review that has text and is not deleted: its latest version at the as-of date.
_CREATE_CURRENT_REVIEWS_SQL = """
    create temp table current_reviews as
    select review_id, app_id, reviewed_at, stars, text, app_version, thumbs_up, replied_at
    from latest_versions(?) anti join deleted_reviews using (review_id)
    where text is not null
"""
# One row per staged review that differs from, or is absent from, `current_reviews`.
_CREATE_CHANGED_REVIEWS_SQL = """
    create temp table changed_reviews as
    select review_id, current_reviews.text is distinct from reviews.text as is_text_changed
    from staging.reviews left join current_reviews using (review_id)
    where current_reviews is distinct from reviews
"""


def load_staging_reviews(db: Connection, as_of: date, *, full_reload: bool) -> None:
    """Update `staging.reviews` to `as_of`, and discard predictions for edited or deleted reviews.

    The whole schema is recreated if `full_reload` is set or its definition has changed.
    """
    schema_fingerprint = compute_fingerprint(build_staging_tables_sql())
    # The fingerprint of the schema's definition is stored as a table comment.
    query = "select comment from duckdb_tables() where table_name = 'stage_fingerprints'"
    if full_reload or fetch_scalar(db, query) != schema_fingerprint:
        drop_staging_tables(db)
        db.execute(
            f"{build_staging_tables_sql()};"
            f" comment on table staging.stage_fingerprints is '{schema_fingerprint}'"
        )
    db.execute(_CREATE_CURRENT_REVIEWS_SQL, [as_of])
    db.execute(_CREATE_CHANGED_REVIEWS_SQL)
    discard_predictions(db, "select review_id from changed_reviews where is_text_changed")
    db.execute(
        """
        delete from staging.reviews where review_id in (select review_id from changed_reviews);
        insert into staging.reviews
        from current_reviews anti join staging.reviews using (review_id) order by review_id;
        drop table current_reviews;
        drop table changed_reviews;
        """
    )


def drop_staging_tables(db: Connection) -> None:
    """Drop the `staging` schema, which the next run rebuilds."""
    db.execute("drop schema if exists staging cascade")


def discard_predictions(db: Connection, review_ids_query: str, *parameters: object) -> None:
    """Delete the staged predictions for the reviews that `review_ids_query` selects."""
    for table in STAGING_TABLES_BY_STEP["reading"]:
        db.execute(
            f"delete from staging.{table} where review_id in ({review_ids_query})", parameters
        )


def invalidate_step_if_stale(db: Connection, step: StagingStep, *inputs: object) -> None:
    """Truncate the tables of `step` unless they were built from `inputs`. Call in a transaction."""
    if not is_step_up_to_date(db, step, *inputs):
        reset_step(db, step)
        record_step_fingerprint(db, step, *inputs)


def is_step_up_to_date(db: Connection, step: StagingStep, *inputs: object) -> bool:
    """Return whether the stored fingerprint of `step` equals that of `inputs`."""
    query = "from staging.stage_fingerprints where stage = ? and fingerprint = ?"
    return bool(db.execute(query, [step, compute_fingerprint(*inputs)]).fetchall())


def record_step_fingerprint(db: Connection, step: StagingStep, *inputs: object) -> None:
    """Store the fingerprint of `inputs` as that of `step`."""
    row = [step, compute_fingerprint(*inputs)]
    db.execute("insert or replace into staging.stage_fingerprints values (?, ?)", row)


def reset_step(db: Connection, step: StagingStep) -> None:
    """Truncate the tables of `step`, and delete its stored fingerprint."""
    db.execute(";".join(f"truncate staging.{table}" for table in STAGING_TABLES_BY_STEP[step]))
    db.execute("delete from staging.stage_fingerprints where stage = ?", [step])
