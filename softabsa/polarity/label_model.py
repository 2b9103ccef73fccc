"""An unsupervised model that combines the votes of labelling functions into P(positive)."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.base import BaseEstimator

from softabsa.utils.arrays import Floats, Ints

N_EM_ITERATIONS = 50
PSEUDO_COUNT_SCALE = 2.0  # the pseudo-counts favour votes that match the true class


class LabelModel(BaseEstimator):
    """A generative model of votes (-1, 0 to abstain, +1), fitted by EM (Dawid and Skene, 1979).

    Votes are conditionally independent given the true class, with class-specific rates. A function
    whose negative vote is frequent in both classes, such as one that votes negative whenever its
    keywords are absent, therefore contributes little evidence with that vote.

    Attributes
    ----------
    evidence_ : ndarray of shape (n_functions, 2)
        Log-likelihood ratio for the positive class of each function's (negative, positive) vote.
    prior_ : float
        Prior log-odds of the positive class.
    """

    def fit(self, X: pd.DataFrame, y: None = None) -> LabelModel:
        """Fit the model to `X`, which has one column of votes per labelling function."""
        pattern_counts = X.value_counts()  # EM runs on the few distinct vote patterns
        patterns = pattern_counts.index.to_frame().to_numpy()
        # Shape: (patterns, functions, 2), for a negative and a positive vote.
        indicators = np.stack([patterns < 0, patterns > 0], axis=-1).astype(float)
        p_positive = expit(patterns.sum(axis=1))
        for _ in range(N_EM_ITERATIONS):
            posteriors = np.column_stack([1 - p_positive, p_positive])
            class_counts = posteriors * pattern_counts.to_numpy()[:, None]
            pseudo_counts = PSEUDO_COUNT_SCALE * (0.5 + np.eye(2))
            # Axes: p is the pattern, c the true class, f the function and v the vote.
            vote_counts = np.einsum("pc,pfv->fcv", class_counts, indicators) + pseudo_counts
            vote_rates = vote_counts / vote_counts.sum(axis=2, keepdims=True)
            self.evidence_ = np.log(vote_rates[:, 1] / vote_rates[:, 0])
            self.prior_ = logit((class_counts[:, 1].sum() + 1) / (len(X) + 2))
            p_positive = self.predict_proba(patterns)[:, 1]
        return self

    def predict_proba(self, X: pd.DataFrame | Ints) -> Floats:
        """Return the (negative, positive) probabilities for each row of votes in `X`."""
        votes = np.asarray(X)
        evidence = (votes < 0) @ self.evidence_[:, 0] + (votes > 0) @ self.evidence_[:, 1]
        p_positive = expit(self.prior_ + evidence)
        return np.column_stack([1 - p_positive, p_positive])

    def summary(self, X: pd.DataFrame) -> pd.DataFrame:
        """Return the `coverage`, `conflict` and `estimated_accuracy` of each labelling function.

        `coverage` is the fraction of rows on which the function votes, and `conflict` the fraction
        on which another function casts the opposite vote.
        """
        p_positive = self.predict_proba(X)[:, 1]
        has_conflict = (X > 0).any(axis=1) & (X < 0).any(axis=1)
        p_correct = (X > 0).mul(p_positive, axis=0) + (X < 0).mul(1 - p_positive, axis=0)
        return pd.DataFrame(
            {
                "coverage": (X != 0).mean(),
                "conflict": (X != 0).mul(has_conflict, axis=0).mean(),
                "estimated_accuracy": p_correct.sum() / (X != 0).sum(),
            }
        ).reset_index(names="function_name")
