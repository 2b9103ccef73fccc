"""Loaders of the real reviews and labels in the directory `SOFTABSA_DATA`."""

import os
import sys
from hashlib import sha256
from pathlib import Path

import pandas as pd


def get_data_directory() -> Path:
    """Return the directory in `SOFTABSA_DATA`, or exit if the variable is not set."""
    if "SOFTABSA_DATA" not in os.environ:
        sys.exit("Set SOFTABSA_DATA to the directory that docs/benchmarks.md describes.")
    return Path(os.environ["SOFTABSA_DATA"])


def read_reviews(name: str = "africa.csv") -> pd.DataFrame:
    """Load the review file `name`, with the warehouse's column names."""
    reviews = pd.read_csv(get_data_directory() / "reviews" / name, dtype=str, keep_default_na=False)
    reviews = reviews.assign(**{key: reviews.get(key, "") for key in ("appVersion", "repliedAt")})
    return pd.DataFrame(
        {
            "review_id": reviews["reviewId"],
            "app_id": reviews["app_id"],
            "reviewed_at": pd.to_datetime(reviews["at"]),
            "stars": reviews["score"].astype(int),
            "text": reviews["content"],
            "app_version": reviews["appVersion"].replace("", None),
            "replied_at": pd.to_datetime(reviews["repliedAt"]),
        }
    )


def read_labels(name: str = "fintech-labels.csv") -> pd.DataFrame:
    """Load the reference label file `name`, with all columns as strings."""
    return pd.read_csv(get_data_directory() / "gold" / name, dtype=str, keep_default_na=False)


def is_for_tuning(review_id: str) -> bool:
    """Return whether `review_id` is in the tuning half. Metrics are reported on the other half."""
    return sha256(review_id.encode()).digest()[0] % 2 == 0


def read_label_split(name: str, tuning: bool) -> pd.DataFrame:
    """Load the tuning half of the label file `name` if `tuning` is true, else the test half."""
    labels = read_labels(name)
    return labels[labels["review_id"].map(is_for_tuning) == tuning]
