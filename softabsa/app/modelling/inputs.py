"""Selection of a run's reviews, and the fingerprints that determine which steps can be skipped."""

from dataclasses import dataclass
from datetime import date
from importlib.metadata import version

import pandas as pd

from softabsa.app.modelling.labels import read_labels, store_pending_decisions_and_labels
from softabsa.app.storage.decisions import Decision
from softabsa.app.storage.model_registry import get_pinned_model_id
from softabsa.app.storage.runs import Run, RunResults
from softabsa.app.storage.staging import (
    is_step_up_to_date,
    load_staging_reviews,
    record_step_fingerprint,
    reset_step,
)
from softabsa.app.storage.warehouse import (
    Connection,
    connect_warehouse,
    fetch_scalar,
    open_transaction,
)
from softabsa.encoding.model_files import compute_model_key
from softabsa.named.fine_tuned_encoder import BUNDLED_ENCODER_DIRECTORY
from softabsa.taxonomy.schema import Taxonomy
from softabsa.utils.extras import has_extra
from softabsa.utils.hashing import compute_fingerprint

MAX_TRAINING_REVIEWS = 20_000  # the maximum size of the training sample
MIN_APP_CAP = 2_000  # the cap is the maximum number of training reviews per app


@dataclass(frozen=True)
class RunInputs:
    """The size and fingerprints of a run's inputs, and the steps that they require."""

    n_reviews: int
    n_sampled_reviews: int
    """The size of the training sample."""
    training_fingerprint: str
    """A hash of the labels, erased review count, taxonomy, pinned model id, `alerts.max_mcc_fall`,
    package version and encoders, and of whether the `train` extra is installed."""
    fingerprint: str
    """`training_fingerprint` followed by a hash of the selected reviews."""
    is_unchanged: bool
    """Whether a production model exists and the last release had the same inputs and settings."""
    needs_fitting: bool
    """False if `is_unchanged`, or if a rollback has pinned the production model."""
    is_scored: bool
    """Whether the staging tables hold the production model's predictions for these inputs."""
    decisions: tuple[Decision, ...] = ()
    """The user decisions that this run's release is the first to include."""

    def to_results(self, model_id: str | None) -> RunResults:
        """Return the results to record for a run that used `model_id`."""
        n_fitted = self.n_sampled_reviews if model_id and self.needs_fitting else None
        return RunResults(model_id, self.fingerprint, self.n_reviews, n_fitted)


def select_reviews(run: Run, taxonomy: Taxonomy, production_model_id: str | None) -> RunInputs:
    """Load the reviews of `run` into the staging tables, and determine which steps are stale.

    Also stores pending user decisions. Unless the result's `is_scored` is True, truncates the
    staging tables of the "scoring" step: aspects, problems and corrected rates.
    """
    with connect_warehouse(run.workspace) as db, open_transaction(db):
        decisions = tuple(store_pending_decisions_and_labels(db, run.workspace))
        load_staging_reviews(db, run.as_of, full_reload=production_model_id is None)
        [(n_reviews, reviews_checksum)] = db.execute(
            "select count(*), sum(md5_number_lower(concat_ws('|', review_id, app_id, reviewed_at,"
            " stars, text))) from staging.reviews"
        ).fetchall()
        labels = db.execute("select text, aspect_id, polarity from labels order by all").fetchall()
        pinned_model_id = None if run.is_as_of_run else get_pinned_model_id(db)
        # The MCC decrease that the promotion check tolerates. A change can reverse a rejection.
        max_mcc_fall = run.settings.alerts.max_mcc_fall
        encoder_keys = (
            compute_model_key(str(BUNDLED_ENCODER_DIRECTORY)),
            compute_model_key(run.settings.model.encoder),
        )
        installation = version("softabsa"), encoder_keys, has_extra("train")
        n_erased = fetch_scalar(db, "select count(*) from forgotten_versions")
        training_fingerprint = compute_fingerprint(
            labels,
            n_erased,
            taxonomy.compute_fingerprint(),
            pinned_model_id,
            max_mcc_fall,
            installation,
        )
        input_fingerprint = training_fingerprint + compute_fingerprint(reviews_checksum)
        is_unchanged = bool(
            production_model_id
            and run.previous_release
            and run.previous_release.input_fingerprint == input_fingerprint
            and run.previous_release.settings_fingerprint == run.settings_fingerprint
        )
        needs_fitting = not pinned_model_id and not is_unchanged
        scoring_fingerprint = _compute_scoring_fingerprint(
            db, run, input_fingerprint, production_model_id
        )
        is_scored = not needs_fitting and is_step_up_to_date(db, "scoring", scoring_fingerprint)
        if not is_scored:
            reset_step(db, "scoring")
        review_counts = _count_reviews_per_app(db)
    if pinned_model_id:
        run.add_note(
            f"Model {pinned_model_id} stays in production after a rollback, so nothing was"
            " retrained."
        )
    elif not needs_fitting:
        run.add_note("Nothing is new since the last release, so nothing was retrained.")
    app_cap = compute_app_cap(review_counts)
    n_sampled_reviews = sum(min(review_count, app_cap) for review_count in review_counts)
    return RunInputs(
        n_reviews,
        n_sampled_reviews,
        training_fingerprint,
        input_fingerprint,
        is_unchanged,
        needs_fitting,
        is_scored,
        decisions,
    )


def mark_scored(run: Run, inputs: RunInputs, model_id: str) -> None:
    """Record that the staging tables hold the predictions of `model_id` for `inputs`."""
    with connect_warehouse(run.workspace) as db:
        scoring_fingerprint = _compute_scoring_fingerprint(db, run, inputs.fingerprint, model_id)
        record_step_fingerprint(db, "scoring", scoring_fingerprint)


def read_run_labels(db: Connection, run: Run, taxonomy: Taxonomy) -> pd.DataFrame | None:
    """Return the user labels up to the decision cutoff date of `run`, or None if there are none."""
    return read_labels(db, taxonomy, get_decision_cutoff_date(run))


def get_decision_cutoff_date(run: Run) -> date:
    """Return the last date whose user decisions apply: an as-of run ignores later ones."""
    return run.as_of if run.is_as_of_run else date.max


def read_training_sample(db: Connection) -> pd.DataFrame:
    """Return the `review_id`, `text` and `stars` of the reviews to fit on, capped per app.

    The reviews with the lowest hashes are selected, so the sample changes little between runs.
    """
    return db.execute(
        """
        select review_id, text, stars from staging.reviews
        qualify row_number() over (
            partition by app_id order by md5(text || reviewed_at), stars, review_id
        ) <= ?
        order by review_id
        """,
        [compute_app_cap(_count_reviews_per_app(db))],
    ).df()


def compute_app_cap(review_counts: list[int]) -> int:
    """Return the maximum number of training reviews per app, given each app's review count.

    The cap is the second largest count, but at least `MIN_APP_CAP`. It is then lowered as far as
    needed to keep the total within `MAX_TRAINING_REVIEWS`. With one app, the cap is that limit.
    """
    sorted_counts = sorted(review_counts)
    n_apps = len(review_counts)
    cap = max(sorted_counts[-2], MIN_APP_CAP) if n_apps > 1 else MAX_TRAINING_REVIEWS
    remaining_capacity = MAX_TRAINING_REVIEWS
    for n_remaining_apps, review_count in zip(range(n_apps, 0, -1), sorted_counts, strict=True):
        if min(review_count, cap) * n_remaining_apps > remaining_capacity:
            return remaining_capacity // n_remaining_apps
        remaining_capacity -= min(review_count, cap)
    return cap


def _compute_scoring_fingerprint(
    db: Connection, run: Run, input_fingerprint: str, model_id: str | None
) -> str:
    """Hash the inputs, settings, model and user decisions on which the "scoring" step depends."""
    decisions_checksum = fetch_scalar(
        db, "select sum(md5_number_lower(decision_id || content)) from decisions"
    )
    settings = run.settings_fingerprint, run.settings.topics.names
    return compute_fingerprint(input_fingerprint, settings, model_id, decisions_checksum)


def _count_reviews_per_app(db: Connection) -> list[int]:
    rows = db.execute("select count(*) from staging.reviews group by app_id").fetchall()
    return [review_count for (review_count,) in rows]
