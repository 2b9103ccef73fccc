"""Loaders of the reviews and labels that the learning benchmarks share."""

from pathlib import Path

import pandas as pd

from benchmarks.data import read_label_split, read_reviews
from softabsa.app.storage.embedding_cache import get_workspace_cache
from softabsa.app.workspace import Workspace
from softabsa.model.heads import build_distinct_clauses
from softabsa.named.fine_tuned_encoder import FineTunedEncoder, load_bundled_encoder
from softabsa.named.new_aspects import BackgroundCorpus

LABEL_FILES = ("fintech-labels.csv", "mobile-money-labels.csv", "fintech-labels-short.csv")


def load_african_reviews() -> pd.DataFrame:
    """Return the reviews of africa.csv, and Airtel Money's (app ids "ke.*") from more.csv.gz."""
    airtel = read_reviews("more.csv.gz").query("app_id.str.startswith('ke.')")
    return pd.concat([read_reviews(), airtel], ignore_index=True)


def load_labels(reviews: pd.DataFrame, use_tuning_split: bool = False) -> pd.DataFrame:
    """Return the labels of `reviews`: `review_id`, `text`, `aspect_id` and `polarity`."""
    labels = pd.concat(read_label_split(name, use_tuning_split) for name in LABEL_FILES)
    labels["aspect_id"] = labels["aspect"].replace("", None)
    texts = reviews[["review_id", "text"]].drop_duplicates("review_id")
    return labels.merge(texts)[["review_id", "text", "aspect_id", "polarity"]]


def load_encoder_and_background(
    reviews: pd.DataFrame, work_directory: Path
) -> tuple[FineTunedEncoder, BackgroundCorpus]:
    """Return the bundled encoder, cached in `work_directory`, and the clauses of `reviews`."""
    cache = get_workspace_cache(Workspace(work_directory / "workspace"))
    encoder = load_bundled_encoder().with_cache(cache)
    return encoder, BackgroundCorpus.from_clauses(build_distinct_clauses(reviews), encoder.encode)
