"""Incremental scoring of the staged reviews, and the register of critical complaints.

The register, `history.critical_changes`, logs each status change of each critical complaint. In the
DataFrames of this module, the column `review` is a review's row index in the current batch. A
critical case is one review and critical aspect, with its status.
"""

import glob
from contextlib import suppress
from datetime import date

import duckdb
import pandas as pd

from softabsa.app.modelling.inputs import RunInputs, get_decision_cutoff_date, read_run_labels
from softabsa.app.problems.discovery import build_complaint_clause_rows
from softabsa.app.storage.decisions import (
    CRITICAL_DECISION_KIND,
    get_latest_user_decisions,
    read_decisions,
)
from softabsa.app.storage.model_registry import REVIEWS_PER_BATCH, StoredModel
from softabsa.app.storage.runs import Run
from softabsa.app.storage.staging import discard_predictions, invalidate_step_if_stale
from softabsa.app.storage.warehouse import (
    Connection,
    append_rows,
    connect_warehouse,
    open_transaction,
    read_sql,
    set_sql_variables,
)
from softabsa.model.corrections import MENTION_KEY_COLUMNS, apply_user_decisions, apply_user_labels
from softabsa.model.fitted import Model
from softabsa.predictions import COMPLAINT_POLARITIES, Predictions
from softabsa.taxonomy.schema import Taxonomy
from softabsa.utils.arrays import ProgressCallback, ignore_progress

N_TOP_TERMS = 10  # the number of a named aspect's taxonomy terms that are staged

UNSCORED_REVIEWS_SQL = "from staging.reviews anti join staging.review_predictions using (review_id)"

# The examples of an earlier run's model may come from reviews that were since edited or deleted.
REMOVE_STALE_EXAMPLES_SQL = """
    update staging.aspects set examples = (
        select list(example order by example) from unnest(examples) as example_rows (example)
        where exists (from staging.reviews where contains(text, example))
    )
    where kind = 'discovered'
"""

# Copies the critical complaints of a release that predates the register, so that none is lost.
BACKFILL_CRITICAL_REGISTER_SQL = """
    insert into history.critical_changes by name
    select
        $run_id as run_id, 0 as position, review_id, app_id, aspect_id, $day as changed_on,
        'flagged' as status, 'The model finds it.' as reason, membership as probability
    from read_parquet($file) where is_critical
"""


def score_reviews(
    run: Run,
    stored_model: StoredModel,
    taxonomy: Taxonomy,
    inputs: RunInputs,
    report_progress: ProgressCallback = ignore_progress,
) -> None:
    """Predict each staged review that has no up-to-date prediction, committing batch by batch."""
    model = stored_model.model
    with connect_warehouse(run.workspace) as db, open_transaction(db):
        append_rows(db, "staging.aspects", _build_aspect_rows(model, run.settings.topics.names))
        if stored_model.id != run.run_id:  # the model was trained by an earlier run
            db.execute(REMOVE_STALE_EXAMPLES_SQL)
        labels = _select_applicable_labels(read_run_labels(db, run, taxonomy), model.taxonomy)
        user_decisions = read_critical_decisions(db, model.taxonomy, get_decision_cutoff_date(run))
        # "reading" is the stored name of the step that predicts aspects and polarity.
        invalidate_step_if_stale(
            db, "reading", stored_model.id, inputs.training_fingerprint, sorted(labels["review_id"])
        )
        # User decisions change daily, so they invalidate only their own reviews' predictions.
        discard_predictions(db, "select unnest(?::varchar[])", user_decisions["review_id"].tolist())
        [(n_unscored,)] = db.execute(f"select count(*) {UNSCORED_REVIEWS_SQL}").fetchall()
    for start in range(0, n_unscored, REVIEWS_PER_BATCH):
        _score_batch(run, stored_model, labels, user_decisions)
        report_progress((start + REVIEWS_PER_BATCH) / n_unscored)


def read_critical_decisions(db: Connection, taxonomy: Taxonomy, until: date) -> pd.DataFrame:
    """Return the latest user decision up to `until` on each critical complaint.

    The columns are `review_id`, `aspect_id` and `status`. Former ids are mapped to current ones.
    """
    decisions = [
        decision
        for decision in read_decisions(db, CRITICAL_DECISION_KIND)
        if decision.decided_at.date() <= until
    ]
    aspect_ids, aspect_indices = taxonomy.aspect_ids, taxonomy.aspect_indices
    statuses = {
        (review_id, aspect_ids[aspect_indices[aspect_id]]): status
        for (review_id, aspect_id), status in get_latest_user_decisions(decisions).items()
        if aspect_id in aspect_indices
    }
    rows = [(*key, status) for key, status in statuses.items()]
    return pd.DataFrame(rows, columns=["review_id", "aspect_id", "status"], dtype=str)


def find_critical_cases(
    predictions: Predictions, labels: pd.DataFrame, user_decisions: pd.DataFrame, taxonomy: Taxonomy
) -> pd.DataFrame:
    """Return the status and reason of each critical complaint in a batch.

    `predictions` must not have had labels applied. A user decision overrides a label, and a label
    overrides a prediction. The status is "flagged" if the model predicts the complaint,
    "borderline" if it is uncertain or the review's label omits it, "confirmed" if the label has it,
    and otherwise that of the user decision.
    """
    complaints = predictions.mentions[predictions.mentions["polarity"].isin(COMPLAINT_POLARITIES)]
    predicted_cases = pd.concat(
        [
            complaints.assign(status="flagged", reason="The model finds it."),
            predictions.borderline_mentions.assign(
                status="borderline", reason="The model is unsure."
            ),
        ]
    )
    labelled_review_cases = predicted_cases[predicted_cases["review"].isin(labels["review"])]
    cases_by_ascending_priority = [
        predicted_cases,
        labelled_review_cases.assign(
            status="borderline", reason="The review's label leaves it out."
        ),
        labels[labels["polarity"].isin(COMPLAINT_POLARITIES)].assign(
            status="confirmed", reason="The review's label has it."
        ),
        user_decisions.assign(reason="A user decided."),
    ]
    cases = pd.concat(cases_by_ascending_priority)[[*MENTION_KEY_COLUMNS, "status", "reason"]]
    cases = cases.drop_duplicates(MENTION_KEY_COLUMNS, keep="last")
    critical_aspect_ids = [aspect.id for aspect in taxonomy.aspects if aspect.critical]
    cases = cases[cases["aspect_id"].isin(critical_aspect_ids)]
    probabilities = predicted_cases[[*MENTION_KEY_COLUMNS, "membership", "evidence"]].rename(
        columns={"membership": "probability"}
    )
    return cases.merge(probabilities, how="left", on=MENTION_KEY_COLUMNS)


def update_critical_register(run: Run, taxonomy: Taxonomy) -> None:
    """Append the status changes of `run` to `history.critical_changes`.

    `taxonomy` must be that of the model that scored the run.
    """
    with connect_warehouse(run.workspace) as db:
        _backfill_critical_register(db, run)
        with open_transaction(db):
            _update_renamed_ids(db, taxonomy)
            set_sql_variables(
                db, run_id=run.run_id, as_of=run.as_of, until=get_decision_cutoff_date(run)
            )
            db.execute(read_sql("queries/update_critical_register"))


def _score_batch(
    run: Run, stored_model: StoredModel, labels: pd.DataFrame, user_decisions: pd.DataFrame
) -> None:
    """Score the next batch. A label overrides the prediction while the review's text matches."""
    with connect_warehouse(run.workspace) as db:
        reviews = db.execute(
            f"select review_id, text {UNSCORED_REVIEWS_SQL}"
            f" order by review_id limit {REVIEWS_PER_BATCH}"
        ).df()
    model = stored_model.model
    review_ids, texts = reviews["review_id"], reviews["text"]
    indexed_reviews = reviews.reset_index(names="review")
    labels, user_decisions = indexed_reviews.merge(labels), indexed_reviews.merge(user_decisions)
    raw_predictions = model.read(texts.tolist())
    predictions = apply_user_decisions(
        apply_user_labels(raw_predictions, texts, labels), texts, user_decisions
    )
    cases = find_critical_cases(raw_predictions, labels, user_decisions, model.taxonomy)
    scored_reviews = reviews.assign(polarity=predictions.verdicts["polarity"])
    complaint_clauses = build_complaint_clause_rows(model, scored_reviews)
    with connect_warehouse(run.workspace) as db, open_transaction(db):
        append_rows(
            db, "staging.review_predictions", predictions.verdicts.assign(review_id=review_ids)
        )
        append_rows(db, "staging.complaint_clauses", complaint_clauses)
        for table, rows in (
            ("mentions", predictions.mentions.drop(columns="kind")),
            ("critical_cases", cases),
        ):
            append_rows(
                db, f"staging.{table}", rows.join(review_ids, on="review").drop(columns="review")
            )


def _select_applicable_labels(labels: pd.DataFrame | None, taxonomy: Taxonomy) -> pd.DataFrame:
    """Drop the labels of each review that is labelled with an aspect missing from `taxonomy`.

    An older model's `taxonomy` may lack a labelled aspect. The review then keeps its predictions.
    """
    columns = ["review_id", "text", "aspect_id", "polarity"]
    if labels is None:
        return pd.DataFrame(columns=columns, dtype=str)
    is_unknown = labels["aspect_id"].notna() & ~labels["aspect_id"].isin(taxonomy.aspect_ids)
    return labels.loc[~labels["review_id"].isin(labels["review_id"][is_unknown]), columns]


def _build_aspect_rows(model: Model, topic_name_overrides: dict[str, str]) -> pd.DataFrame:
    """Return the rows of `staging.aspects` for the named and discovered aspects of `model`."""
    named_aspects = [
        {
            "aspect_id": aspect.id,
            "kind": "named",
            "aspect_name": aspect.name,
            "description": aspect.description,
            "top_terms": list(aspect.terms[:N_TOP_TERMS]),
            "examples": list(aspect.examples),
            "is_critical": aspect.critical,
            "is_fallback": aspect.fallback,
        }
        for aspect in model.taxonomy.aspects
    ]
    discovered_aspects = [
        {
            "aspect_id": topic.id,
            "kind": "discovered",
            "aspect_name": topic_name_overrides.get(topic.id, topic.name),
            "top_terms": list(topic.top_terms),
            "examples": list(topic.examples),
            "is_critical": False,
            "is_fallback": False,
            "stability": topic.stability,
            "named_aspect_id": model.counterparts.get(topic.id),
        }
        for topic in (model.topics.topics_ if model.topics else ())
    ]
    return pd.DataFrame(named_aspects + discovered_aspects)


def _backfill_critical_register(db: Connection, run: Run) -> None:
    """Initialise an empty register from the previous release."""
    [(n_changes,)] = db.execute("select count(*) from history.critical_changes").fetchall()
    if run.previous_release and not run.is_as_of_run and not n_changes:
        path = glob.escape(str(run.workspace.published_directory / "complaints.parquet"))
        with suppress(duckdb.Error):  # a corrupt release must not block the one that replaces it
            parameters = {"run_id": run.run_id, "day": run.previous_release.as_of, "file": path}
            db.execute(BACKFILL_CRITICAL_REGISTER_SQL, parameters)


def _update_renamed_ids(db: Connection, taxonomy: Taxonomy) -> None:
    """Replace former review ids and aspect ids in the register with the current ones."""
    db.execute(
        "update history.critical_changes set review_id = aliases.review_id"
        " from review_aliases as aliases where critical_changes.review_id = aliases.alias_id"
    )
    for aspect in taxonomy.aspects:
        for former_id in aspect.formerly:
            db.execute(
                "update history.critical_changes set aspect_id = ? where aspect_id = ?",
                [aspect.id, former_id],
            )
