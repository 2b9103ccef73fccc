"""Polarity labelling functions based on star ratings and VADER."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

from softabsa.utils.arrays import Floats, Ints

MIN_VADER_SCORE = 0.2  # VADER is a lexicon-based sentiment analyser, with scores from -1 to 1


def compute_star_votes(stars: pd.Series) -> Ints:
    """Return 1 for 4 or 5 `stars`, -1 for 1 or 2, and 0 (abstain) for 3 or a missing rating."""
    ratings = stars.to_numpy(dtype=float)
    return np.select([ratings >= 4, ratings <= 2], [1, -1])


def compute_vader_votes(texts: Sequence[str]) -> Floats:
    """Return the sign of VADER's score, with the shape (texts, 1).

    The vote is 0 (abstain) if the score's magnitude is below MIN_VADER_SCORE.
    """
    analyser = SentimentIntensityAnalyzer()
    scores = np.array([analyser.polarity_scores(text)["compound"] for text in texts])
    return np.where(np.abs(scores) >= MIN_VADER_SCORE, np.sign(scores), 0)[:, None]
