"""Linear polarity heads (the Soft-Aspect paper's equation 2): losses, oversampling, calibration.

A soft label is a probability that the polarity is positive.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import Tags
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data
from threadpoolctl import threadpool_limits

from softabsa.polarity.metrics import battery
from softabsa.predictions import SHARED_HEAD_ID
from softabsa.text.clauses import TRAIN_SPLIT, VALIDATION_SPLIT
from softabsa.utils.arrays import (
    Bools,
    Floats,
    Ints,
    ProgressCallback,
    compute_logits,
    ignore_progress,
)
from softabsa.utils.extras import require_extra

LossName = Literal["cross_entropy", "weighted", "focal", "class_balanced", "ldam"]
OversamplerName = Literal["smote", "adasyn", "kmeans_smote"]

EFFECTIVE_NUMBER_BETA = 0.999  # beta of the class-balanced loss (Cui et al. 2019)
MAX_LDAM_MARGIN = 0.5  # minority class's margin in the label-distribution-aware loss (Cao 2019)

LBFGS_MAX_ITERATIONS = 60
LBFGS_TOLERANCE = 1e-5  # stop when the relative decrease of the objective is below this value

FOCAL_GAMMAS = (1.0, 2.0, 5.0)  # candidates; each head selects one by its validation loss
MIN_TRAINING_ROWS_PER_CLASS = 10
# Soft labels closer than this to 0.5 are excluded from training and evaluation.
MIN_LABEL_MARGIN = 0.3
CALIBRATION_SHRINKAGE = 1.0  # L2 penalty that pulls Platt scaling towards the identity


@dataclass(frozen=True)
class Loss:
    """The mean of -weight * (1 - p)^gamma * log p, with p the probability of the true class.

    Each named loss is a choice of `gamma` and of the (negative, positive) weights and margins.
    A margin is subtracted from the true class's logit before p is computed.
    """

    weights: tuple[float, float] = (1.0, 1.0)
    margins: tuple[float, float] = (0.0, 0.0)
    gamma: float = 0.0

    @classmethod
    def from_name(cls, name: LossName, class_counts: Sequence[int], gamma: float = 2.0) -> Loss:
        """Build the loss `name` from the training set's (negative, positive) `class_counts`."""
        n_negative, n_positive = (max(int(count), 1) for count in class_counts)
        total = n_negative + n_positive
        inverse_frequency = (total / (2 * n_negative), total / (2 * n_positive))
        match name:
            case "cross_entropy":
                return cls()
            case "weighted":
                return cls(weights=inverse_frequency)
            case "focal":
                return cls(weights=inverse_frequency, gamma=gamma)
            case "class_balanced":
                negative_weight, positive_weight = (
                    1 / (1 - EFFECTIVE_NUMBER_BETA**count) for count in (n_negative, n_positive)
                )
                scale = total / (negative_weight * n_negative + positive_weight * n_positive)
                return cls(weights=(negative_weight * scale, positive_weight * scale))
            case "ldam":
                scale = MAX_LDAM_MARGIN * min(n_negative, n_positive) ** 0.25
                return cls(margins=(scale / n_negative**0.25, scale / n_positive**0.25))
        raise ValueError(
            f"`loss` must be cross_entropy, weighted, focal, class_balanced or ldam; got {name!r}."
        )

    def __call__(self, logits: Floats, is_positive: Bools) -> tuple[float, Floats]:
        """Return the mean loss and its gradient with respect to `logits`."""
        classes = is_positive.astype(np.intp)
        signs = 2.0 * classes - 1
        true_class_logits = logits * signs - np.take(self.margins, classes)
        negative_log_p = compute_softplus(-true_class_logits)
        p = np.exp(-negative_log_p)
        row_weights = np.take(self.weights, classes) * (1 - p) ** self.gamma / len(logits)
        gradient = -signs * row_weights * (self.gamma * p * negative_log_p + 1 - p)
        return float(row_weights @ negative_log_p), gradient


def compute_cross_entropy(logits: Floats, p_positive: Floats) -> tuple[float, Floats]:
    """Return the mean cross-entropy against soft labels `p_positive`, and its logit gradient."""
    losses = compute_softplus(logits) - p_positive * logits
    return float(losses.mean(dtype=float)), (expit(logits) - p_positive) / len(logits)


def compute_softplus(x: Floats) -> Floats:
    """Return log(1 + e^x), several times faster than `np.logaddexp`."""
    return np.asarray(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))


class PolarityHead(ClassifierMixin, BaseEstimator):
    """A linear binary classifier on fixed embeddings, with configurable imbalance strategies.

    Parameters
    ----------
    loss : {"cross_entropy", "weighted", "focal", "class_balanced", "ldam"}, default="focal"
        The loss function; see `Loss.from_name`.
    gamma : float, default=2.0
        Focusing exponent of the focal loss. Other losses ignore it.
    oversampler : {"smote", "adasyn", "kmeans_smote"} or None, default=None
        Method that oversamples the minority class. Requires the `train` extra.
    shrinkage : float, default=0.3
        Strength of the L2 penalty towards zero, or towards the `prior` passed to `fit`.
    random_state : int, default=0
        Seed of the oversampler.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The sorted class labels. The second is the positive class.
    weights_ : ndarray of shape (n_features + 1,)
        The coefficients, followed by the bias.
    n_features_in_ : int
        Number of features seen in `fit`.
    """

    def __init__(
        self,
        *,
        loss: LossName = "focal",
        gamma: float = 2.0,
        oversampler: OversamplerName | None = None,
        shrinkage: float = 0.3,
        random_state: int = 0,
    ) -> None:
        self.loss = loss
        self.gamma = gamma
        self.oversampler = oversampler
        self.shrinkage = shrinkage
        self.random_state = random_state

    def fit(self, X: Floats, y: Bools | Ints, prior: Floats | None = None) -> PolarityHead:
        """Fit `weights_` to `X` and `y`, starting from and regularised towards `prior`."""
        X, y = validate_data(self, X, y, dtype=np.float32)
        if (kind := type_of_target(y, input_name="y", raise_unknown=True)) != "binary":
            raise ValueError(f"Only binary classification is supported. The target is {kind}.")
        classes: Ints
        self.classes_, classes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"`y` must contain two classes; got one class, {self.classes_[0]}.")
        if self.oversampler:
            X, classes = oversample_minority_class(X, classes, self.oversampler, self.random_state)
        loss = Loss.from_name(self.loss, np.bincount(classes).tolist(), self.gamma)
        initial_weights = np.zeros(X.shape[1] + 1) if prior is None else prior
        self.weights_ = fit_linear_weights(
            X, partial(loss, is_positive=classes > 0), initial_weights, self.shrinkage
        )
        return self

    def decision_function(self, X: Floats) -> Floats:
        """Return the logit of the positive class for each row of `X`."""
        check_is_fitted(self)
        return compute_logits(validate_data(self, X, reset=False), self.weights_)

    def predict_proba(self, X: Floats) -> Floats:
        """Return the class probabilities for each row of `X`, in the order of `classes_`."""
        p_positive = expit(self.decision_function(X))
        return np.column_stack([1 - p_positive, p_positive])

    def predict(self, X: Floats) -> Ints:
        """Return the more probable class for each row of `X`."""
        is_positive = self.decision_function(X) >= 0
        return np.asarray(self.classes_[is_positive.astype(int)])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def fit_linear_weights(
    vectors: Floats,
    compute_mean_loss: Callable[[Floats], tuple[float, Floats]],
    prior: Floats,
    shrinkage: float,
) -> Floats:
    """Return the weights that minimise the summed loss plus `shrinkage` * |weights - prior|² / 2.

    `compute_mean_loss` maps logits to the mean loss and its gradient. Full-batch L-BFGS is
    deterministic: it has no random initialisation and no batch order.
    """
    features = np.asarray(vectors, np.float32)

    def compute_objective(weights: Floats) -> tuple[float, Floats]:
        logits = compute_logits(features, weights.astype(np.float32))
        loss, logit_gradient = compute_mean_loss(logits)
        gradient = np.append(logit_gradient.astype(np.float32) @ features, logit_gradient.sum())
        penalty_gradient = shrinkage * (weights - prior)
        penalty = float(penalty_gradient @ (weights - prior)) / 2
        return len(features) * loss + penalty, len(features) * gradient + penalty_gradient

    options = {"maxiter": LBFGS_MAX_ITERATIONS, "ftol": LBFGS_TOLERANCE}
    result = minimize(
        compute_objective, prior.astype(float), jac=True, method="L-BFGS-B", options=options
    )
    return np.asarray(result.x, np.float32)


def oversample_minority_class(
    vectors: Floats, classes: Ints, method: OversamplerName, seed: int
) -> tuple[Floats, Ints]:
    """Return `vectors` and `classes` with synthetic rows of the minority class appended."""
    require_extra("train", f"The oversampler {method!r}")
    from imblearn.over_sampling import ADASYN, SMOTE, KMeansSMOTE  # optional dependency

    sampler_class = {"smote": SMOTE, "adasyn": ADASYN, "kmeans_smote": KMeansSMOTE}[method]
    try:
        vectors, classes = sampler_class(random_state=seed).fit_resample(vectors, classes)
    except (RuntimeError, ValueError) as error:  # too few minority rows, or no suitable neighbours
        raise ValueError(f"{method} cannot oversample {len(classes)} rows: {error}") from error
    return vectors, classes


@dataclass(frozen=True)
class TrainedHead:
    """The weights of one polarity head, and their provenance."""

    weights: Floats
    """Calibrated: the sigmoid of `compute_logits(vectors, weights)` is P(positive)."""
    n_train: int
    """The number of training rows."""
    gamma: float | None
    """The selected focal loss exponent. None for other losses and for untrained weights."""
    note: str | None = None
    """The reason why `weights` are fallback weights, or None if the head was trained."""
    kind: Literal["own", "encoder", "shared"] = "own"
    """The origin of `weights`: this head's training ("own"), the output layer that was fine-tuned
    with the encoder ("encoder"), or the head that is trained on all aspects ("shared")."""


def is_confident_label(p_positive: Floats) -> Bools:
    """Return whether each soft label is at least MIN_LABEL_MARGIN away from 0.5."""
    return np.asarray(np.abs(p_positive - 0.5) >= MIN_LABEL_MARGIN)


def train_heads(
    vectors: Floats,
    targets: pd.DataFrame,
    splits: NDArray[np.str_],
    priors: Mapping[str, Floats],
    template: PolarityHead,
    progress: ProgressCallback = ignore_progress,
) -> dict[str, TrainedHead]:
    """Train one head per column of `targets`, including SHARED_HEAD_ID, the head for all aspects.

    `splits` names each row's split, and `priors` holds initial weights by head id.

    A column holds soft labels, with NaN for rows that are not about its aspect. A head starts from
    its entry in `priors`, or else from the shared head's entry. A head that cannot be trained falls
    back to its entry in `priors`, or else to the trained shared head.
    """

    def train_column(head_id: str) -> TrainedHead | str:
        rows = targets[head_id].notna().to_numpy()
        prior = priors.get(head_id, priors[SHARED_HEAD_ID])
        return _train_head(
            vectors[rows], targets[head_id].to_numpy()[rows], splits[rows], prior, template
        )

    heads: dict[str, TrainedHead] = {}
    with threadpool_limits(1):  # BLAS threading only adds overhead on matrices this small
        for head_id in (SHARED_HEAD_ID, *targets.columns.drop(SHARED_HEAD_ID)):
            result = train_column(head_id)
            if isinstance(result, TrainedHead):
                heads[head_id] = result
            elif head_id in priors:
                heads[head_id] = TrainedHead(
                    priors[head_id], n_train=0, gamma=None, note=result, kind="encoder"
                )
            else:
                heads[head_id] = replace(heads[SHARED_HEAD_ID], note=result, kind="shared")
            progress(len(heads) / targets.shape[1])
    return heads


def _train_head(
    vectors: Floats,
    targets: Floats,
    splits: NDArray[np.str_],
    prior: Floats,
    template: PolarityHead,
) -> TrainedHead | str:
    """Return the calibrated head with the lowest validation loss, or the reason for failure.

    For the focal loss, one candidate is fitted per value of FOCAL_GAMMAS. A head that predicts one
    class for all its confidently labelled validation rows has collapsed, which is a failure.
    """
    is_positive = targets > 0.5
    is_train = is_confident_label(targets) & (splits == TRAIN_SPLIT)
    n_negative, n_positive = np.bincount(is_positive[is_train], minlength=2)
    if min(n_negative, n_positive) < MIN_TRAINING_ROWS_PER_CLASS:
        return f"too few examples of a class ({n_positive} positive, {n_negative} negative)"
    is_validation = splits == VALIDATION_SPLIT
    candidates = []
    for gamma in FOCAL_GAMMAS if template.loss == "focal" else (None,):
        head = clone(template).set_params(gamma=gamma or 0.0)
        try:
            head.fit(vectors[is_train], is_positive[is_train], prior)
        except ValueError as error:  # raised by oversample_minority_class
            return str(error)
        weights, loss = calibrate_weights(
            head.weights_, vectors[is_validation], targets[is_validation]
        )
        candidates.append((loss, TrainedHead(weights, int(is_train.sum()), gamma)))
    _, best_head = min(candidates, key=lambda candidate: candidate[0])
    is_evaluated = is_validation & is_confident_label(targets)
    p_positive = expit(compute_logits(vectors[is_evaluated], best_head.weights))
    if battery(is_positive[is_evaluated], p_positive).has_collapsed:
        return "collapsed: it gave all its validation rows one class"
    return best_head


def calibrate_weights(weights: Floats, vectors: Floats, targets: Floats) -> tuple[Floats, float]:
    """Return `weights` with Platt scaling folded in, and their cross-entropy on `targets`."""
    if not len(targets):
        return weights, 0.0
    compute_loss = partial(compute_cross_entropy, p_positive=targets)
    logits = compute_logits(vectors, weights)[:, None]
    # `scaling` is (slope, intercept), regularised towards the identity (1, 0).
    scaling = fit_linear_weights(logits, compute_loss, np.array([1.0, 0.0]), CALIBRATION_SHRINKAGE)
    calibrated_weights = weights * scaling[0]
    calibrated_weights[-1] += scaling[1]
    return calibrated_weights, compute_loss(compute_logits(logits, scaling))[0]
