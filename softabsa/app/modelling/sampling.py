"""Random samples of reviews to label, with known inclusion probabilities.

A sample records the predictions that the model made before labelling, so the labels can be used
both to train the model and to evaluate it. It stores no review text or id, only a text hash with
which to look up the labels.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from softabsa.app.modelling.labels import LABEL_DECISION_KIND
from softabsa.app.output import save_rows
from softabsa.app.storage.decisions import load_pending_decisions, read_decisions, save_decision
from softabsa.app.storage.releases import open_release
from softabsa.app.storage.warehouse import (
    Connection,
    connect_warehouse,
    read_sql,
    set_sql_variables,
)
from softabsa.app.workspace import Workspace
from softabsa.exceptions import SoftabsaError
from softabsa.utils.hashing import compute_fingerprint

SAMPLE_DECISION_KIND = "draw"  # a sample is stored as a decision of this kind

# A sample is ignored if its population is under this fraction of the largest sampled population,
# because it says little about current rates.
MIN_POPULATION_FRACTION = 0.75

# One row per app and named aspect: the population size and the predicted number of complaints.
# The population is the release's readable reviews; `reading` is a review's status.
POPULATION_TOTALS_SQL = """
    with population as (from reviews where reading is distinct from 'unknown_language')
    select app_id, aspect_id, count(*) as n_reviews,
        count_if(list_contains(complaint_aspect_ids, aspect_id))::integer as n_complaints
    from population, aspects where kind = 'named' group by all order by all
"""


@dataclass(frozen=True)
class LabellingSample:
    """The stored record of one random sample. `rows` and `totals` map column names to lists.

    Each review gets a random sort key, `arrival`, exponentially distributed with its `weight` as
    the rate. The reviews whose `arrival` is below the threshold `closes_at` are sampled.
    """

    rows: dict[str, list[Any]]
    """One row per sampled review: `app_id`, `text_hash`, the predicted `complaint_aspect_ids`,
    `weight`, `arrival` and `is_shown`. `is_shown` marks the reviews that the user is asked to
    label: the first occurrence of each text that had no label."""
    closes_at: float | None
    """The `arrival` of the first excluded review, or None if every review was sampled."""
    totals: dict[str, list[Any]]
    """The rows of `POPULATION_TOTALS_SQL`."""
    newest_day: str
    """The ISO date of the newest published review at the time of sampling."""

    @property
    def population_size(self) -> int:
        """The number of reviews that were eligible for sampling."""
        counts_by_app = dict(zip(self.totals["app_id"], self.totals["n_reviews"], strict=True))
        return int(sum(counts_by_app.values()))


def write_label_sheet(
    workspace: Workspace, path: Path, size: int, *, doubtful: bool = False
) -> int:
    """Write a CSV file of reviews to label to `path`, and return its row count.

    The model's predictions are omitted, so that they cannot bias the labels. `size` and `doubtful`
    are those of `select_reviews_to_label`.
    """
    if path.exists():
        raise SoftabsaError(f"{path} exists and may hold labels. Choose another name with --out.")
    with workspace.acquire_lock("a sample of reviews to label"), connect_warehouse(workspace) as db:
        labelled_texts = db.execute("select distinct text from labels").df()["text"]
    reviews = select_reviews_to_label(workspace, size, labelled_texts, doubtful=doubtful)
    if reviews.empty:
        raise SoftabsaError("The published release has no unlabelled review to sample.")
    sheet = reviews.assign(aspect="", polarity="")[["review_id", "aspect", "polarity", "text"]]
    save_rows(list(sheet.columns), sheet.itertuples(index=False), "csv", path)
    return len(sheet)


def select_reviews_to_label(
    workspace: Workspace, size: int, labelled_texts: Iterable[str] = (), *, doubtful: bool = False
) -> pd.DataFrame:
    """Return the `review_id` and `text` of up to `size` reviews, to be labelled in order.

    By default the reviews are a random sample, whose labels also evaluate the model. With
    `doubtful` they are those the model is least confident about, whose labels only train it.
    `labelled_texts` are excluded, as are texts with published or pending labels. The workspace
    lock is not required.
    """
    excluded_texts = {
        *labelled_texts,
        *(
            label.content["text"]
            for label in load_pending_decisions(workspace, LABEL_DECISION_KIND)
        ),
    }
    with open_release(workspace.published_directory) as db:
        # The labelling queries read the texts to exclude from the table `labelled`.
        db.register("labelled", pd.DataFrame({"text": sorted(excluded_texts)}, dtype="string"))
        if doubtful:
            set_sql_variables(db, size=size)
            return db.execute(read_sql("queries/labelling/uncertain_reviews")).df()
        # The seed is the number of labelled texts, so the sample repeats until that changes.
        [(seed,)] = db.execute(
            "select count(*)::text from (from labelled union select text from reviews"
            " where is_labelled)"
        ).fetchall()
        reviews, sample = create_labelling_sample(db, size, seed)
    if len(reviews) and vars(sample) not in [
        decision.content for decision in load_pending_decisions(workspace, SAMPLE_DECISION_KIND)
    ]:
        save_decision(workspace, SAMPLE_DECISION_KIND, **vars(sample))
    return reviews


def create_labelling_sample(
    release: Connection, size: int, seed: str
) -> tuple[pd.DataFrame, LabellingSample]:
    """Sample reviews from `release`, and return the reviews to label and the sample's record.

    `size` is the maximum number of reviews to label. `release` must have a table `labelled` whose
    `text` column holds the labelled texts.
    """
    set_sql_variables(release, size=size, seed=seed)
    rows = release.execute(read_sql("queries/labelling/random_sample")).df()
    closes_at = None
    # The query returns the first excluded review as an extra last row, if there is one.
    if rows["is_shown"].sum() > size:
        rows, closes_at = rows[:-1], float(rows["arrival"].iloc[-1])
    hashed_rows = rows.drop(columns=["review_id", "text"]).assign(
        text_hash=rows["text"].map(compute_fingerprint),
        complaint_aspect_ids=rows["complaint_aspect_ids"].map(list),
    )
    totals = release.execute(POPULATION_TOTALS_SQL).df()
    [(newest_day,)] = release.execute("select max(reviewed_at)::date::text from reviews").fetchall()
    reviews_to_label = rows.loc[rows["is_shown"], ["review_id", "text"]].reset_index(drop=True)
    return reviews_to_label, LabellingSample(
        hashed_rows.to_dict("list"), closes_at, totals.to_dict("list"), newest_day
    )


def read_labelling_samples(db: Connection, until: date) -> list[LabellingSample]:
    """Return the stored samples that were created up to `until`, oldest first."""
    return [
        LabellingSample(**decision.content)
        for decision in read_decisions(db, SAMPLE_DECISION_KIND)
        if decision.decided_at.date() <= until
    ]


def add_sample_weights(db: Connection, labels: pd.DataFrame, until: date) -> pd.DataFrame:
    """Return `labels` with a `weight` column for metrics, which is 1 for unsampled reviews."""
    weights = compute_text_weights(read_labelling_samples(db, until), labels["text"])
    return labels.assign(weight=labels["text"].map(weights).fillna(1))


def compute_text_weights(
    samples: Sequence[LabellingSample], labelled_texts: Iterable[str]
) -> pd.Series:
    """Return the number of reviews that each sampled and labelled text represents, by text."""
    weights = (
        select_labelled_sample_rows(samples, labelled_texts)
        .groupby("text")["weight"]
        .sum()
        .astype(float)
    )
    return weights / weights.sum() * max((sample.population_size for sample in samples), default=0)


def select_labelled_sample_rows(
    samples: Sequence[LabellingSample], labelled_texts: Iterable[str]
) -> pd.DataFrame:
    """Return the rows of `samples` whose text is in `labelled_texts`.

    Each row gains `text`, `sample_index`, `inclusion_probability` and a sampling `weight`.
    """
    texts_by_hash = {compute_fingerprint(text): text for text in labelled_texts}
    rows_by_sample: dict[int, pd.DataFrame] = {}
    later_text_hashes: set[str] = set()
    for index, sample in reversed(list(enumerate(samples))):
        rows = pd.DataFrame(sample.rows)
        rows["text"] = rows["text_hash"].map(texts_by_hash)
        # A labelled text is never offered for labelling again, so its labels belong to the last
        # sample in which it `is_shown`.
        is_labelled_later = rows["text"].notna() & rows["text_hash"].isin(later_text_hashes)
        is_requested = rows["is_shown"] & ~is_labelled_later
        later_text_hashes |= set(rows.loc[rows["is_shown"], "text_hash"])
        if sample.population_size and (is_requested & rows["text"].notna()).any():
            weighted_rows = _weight_labelled_rows(rows, is_requested, sample)
            rows_by_sample[index] = weighted_rows.assign(sample_index=index)
    if not rows_by_sample:
        return pd.DataFrame(columns=["text", "weight"])
    min_population_size = MIN_POPULATION_FRACTION * max(
        samples[index].population_size for index in rows_by_sample
    )
    retained_rows = [
        rows
        for index, rows in rows_by_sample.items()
        if samples[index].population_size >= min_population_size
    ]
    return pd.concat(retained_rows, ignore_index=True)


def _weight_labelled_rows(
    rows: pd.DataFrame, is_requested: pd.Series, sample: LabellingSample
) -> pd.DataFrame:
    """Return the labelled `rows` with their inclusion probabilities and sampling weights.

    `is_requested` marks the rows that were shown for labelling and not labelled in a later sample.
    A partly labelled sample is treated as a smaller sample with a lower `closes_at`. In `rows`,
    `text` is null if the review has no label, and `weight` is the rate of its `arrival` key.
    """
    is_labelled = rows["text"].notna()
    n_labelled = int((is_requested & is_labelled).sum())
    closes_at = [*rows.loc[is_requested, "arrival"], sample.closes_at or np.inf][n_labelled]
    rows = rows[is_labelled & (is_requested | (rows["arrival"] < closes_at))]
    probability = -np.expm1(-rows["weight"] * closes_at)
    return rows.assign(
        inclusion_probability=probability, weight=n_labelled / sample.population_size / probability
    )
