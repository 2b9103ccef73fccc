"""Metrics of predicted (review_id, aspect, polarity) rows, with bootstrap intervals."""

import numpy as np
import pandas as pd

from softabsa.polarity.metrics import compute_mcc

N_RESAMPLES = 1000
MIN_REVIEWS_PER_ASPECT = 10


class BootstrapMetrics:
    """Compares `predictions` with `labels`.

    Each metric is an array: the point estimate, then its value on each bootstrap resample of the
    reviews.
    """

    def __init__(self, labels: pd.DataFrame, predictions: pd.DataFrame) -> None:
        # A review with no opinion has one row in `labels`, whose `aspect` is empty.
        self.reviews = pd.Index(labels["review_id"].unique())
        self.aspects = pd.Index(sorted(set(labels["aspect"]) - {""}))
        self.truth = self._build_indicators(labels)
        self.predicted = self._build_indicators(predictions)
        implicit_labels = labels[labels.reindex(columns=["implicit"])["implicit"] == "True"]
        self.is_implicit = self._build_indicators(implicit_labels).any(axis=2)
        n_reviews = len(self.reviews)
        probabilities = np.full(n_reviews, 1 / n_reviews)
        resamples = np.random.default_rng(0).multinomial(n_reviews, probabilities, N_RESAMPLES)
        # How often each review is counted: row 0 is the original sample, and the rest resamples.
        self.weights = np.vstack([np.ones(n_reviews), resamples])

    def compute_pair_f1(self) -> np.ndarray:
        """Return the micro-averaged F1 of (aspect, polarity) pairs."""
        return self._compute_f1(self.truth, self.predicted)

    def compute_precision(self) -> np.ndarray:
        """Return the micro-averaged precision of (aspect, polarity) pairs."""
        n_correct = self._count_true(self.truth & self.predicted)
        return n_correct / self._count_true(self.predicted).clip(1)

    def compute_recall(self) -> np.ndarray:
        """Return the micro-averaged recall of (aspect, polarity) pairs."""
        n_correct = self._count_true(self.truth & self.predicted)
        return n_correct / self._count_true(self.truth).clip(1)

    def compute_aspect_f1(self, aspect: str) -> np.ndarray:
        """Return the F1 of detecting `aspect`, regardless of polarity."""
        column = self.aspects.get_loc(aspect)
        return self._compute_f1(
            self.truth[:, column].any(axis=1), self.predicted[:, column].any(axis=1)
        )

    def count_labelled_reviews(self, aspect: str) -> int:
        """Return the number of reviews that are labelled with `aspect`."""
        return int(self.truth[:, self.aspects.get_loc(aspect)].any(axis=1).sum())

    def compute_macro_f1(self) -> np.ndarray:
        """Return the mean F1 of the aspects with at least MIN_REVIEWS_PER_ASPECT reviews."""
        frequent_aspects = [
            aspect
            for aspect in self.aspects
            if self.count_labelled_reviews(aspect) >= MIN_REVIEWS_PER_ASPECT
        ]
        return np.mean([self.compute_aspect_f1(aspect) for aspect in frequent_aspects], axis=0)

    def compute_implicit_recall(self) -> np.ndarray:
        """Return the recall of mentions that are labelled implicit (meant but not named).

        Polarity is ignored.
        """
        is_detected = self.is_implicit & self.predicted.any(axis=2)
        return self._count_true(is_detected) / self._count_true(self.is_implicit).clip(1)

    def compute_polarity_mcc(self) -> np.ndarray:
        """Return the polarity MCC of mentions with exactly one labelled and predicted polarity."""
        is_comparable = (self.truth.sum(axis=2) == 1) & (self.predicted.sum(axis=2) == 1)
        confusion_masks = [
            self.truth[..., true_class] & self.predicted[..., predicted_class]
            for true_class in (0, 1)
            for predicted_class in (0, 1)
        ]
        counts = [self._count_true(is_comparable & mask) for mask in confusion_masks]
        return compute_mcc(np.column_stack(counts))

    def compute_complaint_rates(self, aspect: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the labelled and the predicted fraction of reviews that complain of `aspect`."""
        column, n_reviews = self.aspects.get_loc(aspect), len(self.reviews)
        return (
            self._count_true(self.truth[:, column, 0]) / n_reviews,
            self._count_true(self.predicted[:, column, 0]) / n_reviews,
        )

    def _build_indicators(self, rows: pd.DataFrame) -> np.ndarray:
        """Return a (reviews, aspects, 2) mask of negative and positive; mixed sets both."""
        indicators = np.zeros((len(self.reviews), len(self.aspects), 2), bool)
        rows = rows[rows["review_id"].isin(self.reviews) & rows["aspect"].isin(self.aspects)]
        for class_index, polarity in enumerate(["negative", "positive"]):
            class_rows = rows[rows["polarity"].isin([polarity, "mixed"])]
            review_indices = self.reviews.get_indexer(class_rows["review_id"])
            aspect_indices = self.aspects.get_indexer(class_rows["aspect"])
            indicators[review_indices, aspect_indices, class_index] = True
        return indicators

    def _count_true(self, mask: np.ndarray) -> np.ndarray:
        """Count the true cells of `mask`, which has one row per review, in each resample."""
        return self.weights @ mask.reshape(len(mask), -1).sum(axis=1)

    def _compute_f1(self, truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        denominator = (self._count_true(truth) + self._count_true(predicted)).clip(1)
        return 2 * self._count_true(truth & predicted) / denominator


def format_with_interval(metric: np.ndarray, format_spec: str = ".3f") -> str:
    """Format the point estimate `metric[0]` with the 95% interval of the resamples `metric[1:]`."""
    low, high = np.percentile(metric[1:], [2.5, 97.5])
    return f"{metric[0]:{format_spec}} ({low:{format_spec}} to {high:{format_spec}})"
