"""Binary classification metrics, which detect class collapse: predicting only one class."""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics import average_precision_score, cohen_kappa_score, f1_score, roc_auc_score

from softabsa.utils.arrays import Bools, Floats

MIN_TEST_ROWS_PER_CLASS = 5


@dataclass(frozen=True)
class ClassificationMetrics:
    """Confusion counts and the metrics derived from a binary classifier's predictions.

    A metric is None if its denominator is zero. `roc_auc`, `pr_auc`, `mcc` and `kappa` are None
    unless each class has at least MIN_TEST_ROWS_PER_CLASS rows.
    """

    n_test: int
    true_positives: int
    false_positives: int
    false_negatives: int
    true_negatives: int
    accuracy: float | None
    balanced_accuracy: float | None
    precision_positive: float | None
    recall_positive: float | None
    f1_positive: float | None
    precision_negative: float | None
    recall_negative: float | None
    f1_negative: float | None
    roc_auc: float | None
    pr_auc: float | None
    mcc: float | None
    kappa: float | None

    @property
    def has_collapsed(self) -> bool:
        """Whether one class is predicted for all rows, though both have enough rows for `mcc`."""
        n_predicted_positive = self.true_positives + self.false_positives
        return self.mcc is not None and n_predicted_positive in (0, self.n_test)


def compute_mcc(confusion: Floats) -> Floats:
    """Return the Matthews correlation of `confusion`, whose last axis is (tn, fp, fn, tp)."""
    tn, fp, fn, tp = np.moveaxis(np.asarray(confusion, dtype=float), -1, 0)
    denominator = np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))
    return np.asarray((tp * tn - fp * fn) / np.where(denominator > 0, denominator, np.inf))


def battery(
    is_positive: Bools, p_positive: Floats, weights: Floats | None = None
) -> ClassificationMetrics:
    """Compute the classification metrics of `p_positive` against the labels `is_positive`.

    The decision threshold is 0.5. The sample `weights` apply to all metrics except the counts.
    """
    truth = np.asarray(is_positive, dtype=bool)
    predicted = p_positive >= 0.5
    cell_indices = 2 * truth + predicted  # 0 to 3 for tn, fp, fn and tp
    counts = np.bincount(cell_indices, minlength=4)
    confusion = np.bincount(cell_indices, weights, minlength=4)
    tn, fp, fn, tp = confusion.tolist()
    n_positive, n_negative = tp + fn, tn + fp
    has_both_classes = counts.reshape(2, 2).sum(axis=1).min() >= MIN_TEST_ROWS_PER_CLASS
    f1_negative, f1_positive = _compute_class_f1_scores(truth, predicted, weights)
    roc_auc = pr_auc = kappa = None
    if has_both_classes:
        roc_auc = float(roc_auc_score(truth, p_positive, sample_weight=weights))
        pr_auc = float(average_precision_score(truth, p_positive, sample_weight=weights))
        kappa = float(cohen_kappa_score(truth, predicted, sample_weight=weights))
    return ClassificationMetrics(
        n_test=len(truth),
        true_negatives=int(counts[0]),
        false_positives=int(counts[1]),
        false_negatives=int(counts[2]),
        true_positives=int(counts[3]),
        accuracy=_divide_or_none(tp + tn, n_positive + n_negative),
        balanced_accuracy=_divide_or_none(
            tp * n_negative + tn * n_positive, 2 * n_positive * n_negative
        ),
        precision_positive=_divide_or_none(tp, tp + fp),
        recall_positive=_divide_or_none(tp, n_positive),
        f1_positive=f1_positive,
        precision_negative=_divide_or_none(tn, tn + fn),
        recall_negative=_divide_or_none(tn, n_negative),
        f1_negative=f1_negative,
        roc_auc=roc_auc,
        pr_auc=pr_auc,
        mcc=float(compute_mcc(confusion.astype(float))) if has_both_classes else None,
        kappa=kappa,
    )


def _compute_class_f1_scores(
    truth: Bools, predicted: Bools, weights: Floats | None
) -> list[float | None]:
    """Return the negative and the positive class's F1; None for a class absent from both arrays."""
    if not len(truth):
        return [None, None]
    scores = f1_score(
        truth,
        predicted,
        labels=[False, True],
        average=None,
        sample_weight=weights,
        zero_division=np.nan,
    )
    return [None if np.isnan(score) else float(score) for score in scores]


def _divide_or_none(numerator: float, denominator: float) -> float | None:
    return numerator / denominator if denominator else None
