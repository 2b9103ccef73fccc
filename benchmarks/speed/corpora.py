"""Benchmark corpora: the real reviews, and resampled corpora of any size."""

import numpy as np
import pandas as pd

from benchmarks.data import read_reviews


def read_all_reviews() -> pd.DataFrame:
    """Return the African and worldwide reviews in one frame."""
    return pd.concat([read_reviews(), read_reviews("world.csv.gz")], ignore_index=True)


def sample_distinct_reviews(reviews: pd.DataFrame, size: int) -> pd.DataFrame:
    """Sample `size` reviews and add a random word to each clause, to miss the embedding cache."""
    rng = np.random.default_rng(size)
    vocabulary = reviews["text"].str.lower().str.findall(r"\b[a-z]{3,}\b").explode().value_counts()
    fillers = rng.choice(vocabulary.index[:5000].to_numpy(object), size)
    sample = sample_repeated_reviews(reviews, size)
    texts = [
        f"{filler} " + text.replace(". ", f". {filler} ").replace(" but ", f" but {filler} ")
        for text, filler in zip(sample["text"], fillers, strict=True)
    ]
    return sample.assign(text=texts)


def sample_repeated_reviews(reviews: pd.DataFrame, size: int) -> pd.DataFrame:
    """Sample `size` reviews with replacement, each with a new id and a randomly shifted time."""
    rng = np.random.default_rng(size)
    sample = reviews.sample(size, replace=True, random_state=rng).reset_index(drop=True)
    return sample.assign(
        review_id=[f"drawn-{size}-{row}" for row in range(size)],
        reviewed_at=sample["reviewed_at"] - pd.to_timedelta(rng.integers(86_400, size=size), "s"),
    )
