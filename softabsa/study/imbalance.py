"""Evaluation of the paper's head under each class-imbalance strategy, globally and per aspect.

A strategy is a loss, an oversampler, or both. The paper is the Soft-Aspect paper, whose head is a
max-pooling network. A global head is trained on the reviews of all aspects. A keyword label is
positive if the review contains one of the paper's keywords. MCC is the Matthews correlation
coefficient.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from sklearn.model_selection import train_test_split

from softabsa.polarity.head import (
    Loss,
    LossName,
    OversamplerName,
    PolarityHead,
    oversample_minority_class,
)
from softabsa.polarity.metrics import (
    MIN_TEST_ROWS_PER_CLASS,
    ClassificationMetrics,
    battery,
    compute_mcc,
)
from softabsa.study.corpus import STUDY_SEED, Corpus
from softabsa.study.pooling_head import PoolingHeads, SequenceDataset, encode_token_sequences
from softabsa.study.topics import ClusterSummary, describe_cluster
from softabsa.utils.arrays import Bools, Floats, Ints

SPLIT_SEEDS = range(STUDY_SEED, STUDY_SEED + 10)
TEST_FRACTION = 0.2
VALIDATION_FRACTION = 0.1  # of the non-test rows; the paper does not specify a validation set
LINEAR_HEAD_SHRINKAGE = 0.02  # L2 penalty; small, because the paper's head is not regularised
MIN_STUDY_ROWS_PER_CLASS = round(MIN_TEST_ROWS_PER_CLASS / TEST_FRACTION)
N_INTERVAL_RESAMPLES = 1000


@dataclass(frozen=True)
class ImbalanceStrategy:
    """A loss and an optional oversampler. The fields are parameters of `PolarityHead`."""

    loss: LossName = "cross_entropy"
    gamma: float = 0
    """The focusing exponent of the focal loss."""
    oversampler: OversamplerName | None = None


# Each strategy is keyed by its title on the study page. "Plain" means unweighted.
UNWEIGHTED_STRATEGY = "Plain cross-entropy"
WEIGHTED_STRATEGY = "Class-weighted"
FOCAL_STRATEGY = "Focal, γ = 1"
# Not in `IMBALANCE_STRATEGIES`: it replaces the pooling head with a linear head on TF-IDF vectors.
LINEAR_HEAD_STRATEGY = "Plain cross-entropy, linear head"
PAPER_LOSSES = {
    UNWEIGHTED_STRATEGY: ImbalanceStrategy(),
    WEIGHTED_STRATEGY: ImbalanceStrategy("weighted"),
    **{f"Focal, γ = {gamma}": ImbalanceStrategy("focal", gamma) for gamma in (1, 2, 5)},
}
OVERSAMPLERS: dict[str, OversamplerName] = {
    "SMOTE": "smote",
    "ADASYN": "adasyn",
    "k-means SMOTE": "kmeans_smote",
}
IMBALANCE_STRATEGIES = {
    **PAPER_LOSSES,
    "Class-balanced": ImbalanceStrategy("class_balanced"),
    "LDAM": ImbalanceStrategy("ldam"),  # label-distribution-aware margin loss
    **{
        name + suffix: replace(PAPER_LOSSES[loss], oversampler=oversampler)
        for name, oversampler in OVERSAMPLERS.items()
        for suffix, loss in (("", UNWEIGHTED_STRATEGY), (" + focal, γ = 1", FOCAL_STRATEGY))
    },
}


@dataclass(frozen=True)
class DataSplit:
    """The training, validation and test row indices for one seed."""

    seed: int
    train: Ints
    validation: Ints
    test: Ints

    def select(self, is_member: Bools) -> DataSplit:
        """Return the split restricted to the rows where `is_member` is true."""
        subsets = (self.train, self.validation, self.test)
        return DataSplit(self.seed, *(rows[is_member[rows]] for rows in subsets))


class HeadEvaluator:
    """Trains and evaluates heads on splits of `corpus`. `targets` default to keyword labels."""

    def __init__(self, corpus: Corpus, targets: Bools | None = None) -> None:
        self.corpus = corpus
        self.targets = corpus.is_positive if targets is None else targets
        # Token id 0 is reserved for padding.
        self.token_ids = {term: column + 1 for column, term in enumerate(corpus.terms)}
        self.dataset = SequenceDataset(
            encode_token_sequences(corpus.documents, self.token_ids), self.targets
        )

    def create_split(self, seed: int) -> DataSplit:
        """Return a random split, stratified by `targets`."""
        non_test, test = train_test_split(
            range(len(self.corpus)),
            test_size=TEST_FRACTION,
            stratify=self.targets,
            random_state=seed,
        )
        train, validation = train_test_split(
            non_test,
            test_size=VALIDATION_FRACTION,
            stratify=self.targets[non_test],
            random_state=seed,
        )
        return DataSplit(seed, *map(np.array, (train, validation, test)))

    def evaluate_paper_losses(self) -> dict[str, ClassificationMetrics]:
        """Return the test metrics of the paper's five losses, with the paper's seed."""
        split = self.create_split(STUDY_SEED)
        return self.evaluate_predictions(
            split, self.predict_with_pooling_heads(split, PAPER_LOSSES)
        )

    def predict_with_all_strategies(self, split: DataSplit) -> dict[str, Floats]:
        """Return P(positive) for the test rows by strategy, except where the oversampler fails."""
        predictions: dict[str, Floats] = {}
        for oversampler in (None, *OVERSAMPLERS.values()):
            try:
                train = self._oversample_training_rows(split, oversampler) if oversampler else None
            except ValueError:  # too few minority rows, or no cluster with enough of them
                continue
            strategies = {
                name: strategy
                for name, strategy in IMBALANCE_STRATEGIES.items()
                if strategy.oversampler == oversampler
            }
            predictions |= self.predict_with_pooling_heads(split, strategies, train)
        head = PolarityHead(loss="cross_entropy", shrinkage=LINEAR_HEAD_SHRINKAGE)
        return predictions | {LINEAR_HEAD_STRATEGY: self.predict_with_linear_head(split, head)}

    def predict_with_pooling_heads(
        self,
        split: DataSplit,
        strategies: Mapping[str, ImbalanceStrategy],
        train: SequenceDataset | None = None,
    ) -> dict[str, Floats]:
        """Train one head with each strategy's loss, and return P(positive) for the test rows.

        `train`, such as an oversampled dataset, replaces the training rows of `split`.
        """
        train = train or self.dataset[split.train]
        validation, test = self.dataset[split.validation], self.dataset[split.test]
        heads = fit_pooling_heads(
            strategies.values(), train, validation, len(self.token_ids), split.seed
        )
        probabilities = heads.predict_positive_probability(test.sequences)
        return dict(zip(strategies, probabilities, strict=True))

    def predict_with_linear_head(
        self, split: DataSplit, head: PolarityHead, prior: Floats | None = None
    ) -> Floats:
        """Fit `head` on TF-IDF, shrunk towards the weights `prior`; return test P(positive)."""
        train, test = (self.corpus.tfidf[rows].toarray() for rows in (split.train, split.test))
        head.fit(train, self.targets[split.train], prior)
        return head.predict_proba(test)[:, 1]

    def evaluate_predictions(
        self, split: DataSplit, predictions: Mapping[str, Floats]
    ) -> dict[str, ClassificationMetrics]:
        """Return the metrics of each array of P(positive) for the test rows of `split`."""
        y_true = self.targets[split.test]
        return {name: battery(y_true, p_positive) for name, p_positive in predictions.items()}

    def _oversample_training_rows(
        self, split: DataSplit, oversampler: OversamplerName
    ) -> SequenceDataset:
        """Oversample the TF-IDF vectors, and convert each to the sequence of its non-zero terms.

        A synthetic vector interpolates two reviews, so its sequence has the terms of both.
        """
        vectors, classes = oversample_minority_class(
            self.corpus.tfidf[split.train].toarray(),
            self.targets[split.train].astype(int),
            oversampler,
            split.seed,
        )
        documents = [[self.corpus.terms[column] for column in row.nonzero()[0]] for row in vectors]
        return SequenceDataset(
            encode_token_sequences(documents, self.token_ids), classes.astype(bool)
        )


def fit_pooling_heads(
    strategies: Iterable[ImbalanceStrategy],
    train: SequenceDataset,
    validation: SequenceDataset,
    n_tokens: int,
    seed: int,
) -> PoolingHeads:
    """Fit one pooling head with the loss of each of `strategies`. Oversamplers are not applied."""
    class_counts = np.bincount(train.is_positive, minlength=2).tolist()
    losses = [
        Loss.from_name(strategy.loss, class_counts, strategy.gamma) for strategy in strategies
    ]
    return PoolingHeads(losses, n_tokens, seed).fit(train, validation)


@dataclass(frozen=True)
class IntervalEstimate:
    """A point estimate and its 95% bootstrap percentile interval."""

    value: float
    low: float
    high: float

    @classmethod
    def from_resamples(cls, values: Floats) -> IntervalEstimate:
        """Build the estimate from `values`: the point estimate, then one value per resample."""
        return cls(float(values[0]), *np.quantile(values[1:], [0.025, 0.975]).tolist())


class ConfusionAccumulator:
    """One head's confusion counts per review, in the column `2 * label + prediction`.

    The bootstrap resamples reviews, so repeated predictions of a review do not narrow an interval.
    """

    def __init__(self, n_reviews: int) -> None:
        self.confusions = np.zeros((n_reviews, 4))

    def add_predictions(self, review_indices: Ints, is_positive: Bools, p_positive: Floats) -> None:
        """Count the predictions `p_positive`, thresholded at 0.5, against `is_positive`."""
        np.add.at(self.confusions, (review_indices, 2 * is_positive + (p_positive >= 0.5)), 1)

    def estimate_mcc(self) -> IntervalEstimate:
        """Return the MCC of all predictions so far."""
        return IntervalEstimate.from_resamples(self._compute_bootstrap_mccs())

    def estimate_mcc_gain_over(self, other: ConfusionAccumulator) -> IntervalEstimate:
        """Return this head's MCC minus that of `other`, with a paired bootstrap interval."""
        return IntervalEstimate.from_resamples(
            self._compute_bootstrap_mccs() - other._compute_bootstrap_mccs()
        )

    def _compute_bootstrap_mccs(self) -> Floats:
        """Return the MCC of all reviews, followed by the MCC of each seeded resample."""
        n_reviews = len(self.confusions)
        sample_weights = np.random.default_rng(STUDY_SEED).multinomial(
            n_reviews, np.full(n_reviews, 1 / n_reviews), N_INTERVAL_RESAMPLES
        )
        return compute_mcc(np.vstack([np.ones(n_reviews), sample_weights]) @ self.confusions)


@dataclass(frozen=True)
class HeadComparison:
    """The global head against the per-aspect heads, on the pooled test rows of all seeds."""

    global_metrics: ClassificationMetrics
    per_aspect_metrics: ClassificationMetrics
    mcc_gain: IntervalEstimate | None
    """The per-aspect MCC minus the global MCC. None if there are too few test rows."""


@dataclass(frozen=True)
class HeadComparisons:
    """One `HeadComparison` for each architecture."""

    pooling: HeadComparison
    linear: HeadComparison


@dataclass(frozen=True)
class AspectHeadResults:
    """The comparisons for each non-empty aspect of a substrate, and for all of them pooled."""

    aspects: list[tuple[ClusterSummary, HeadComparisons]]
    overall: HeadComparisons


@dataclass(frozen=True)
class _HeadFit:
    split: DataSplit
    p_positive: Floats
    """Shape (2, n_test_rows): the pooling head's predictions, then the linear head's."""
    linear_weights: Floats


class GlobalHeads:
    """Heads trained once per seed on all aspects: the baseline for any substrate's aspect heads."""

    def __init__(self, evaluator: HeadEvaluator) -> None:
        self.evaluator = evaluator
        self.fits_by_seed = [self._fit_heads(evaluator.create_split(seed)) for seed in SPLIT_SEEDS]

    def compare_with_aspect_heads(self, member_masks: Bools) -> AspectHeadResults:
        """Train heads for each aspect of `member_masks`, of shape (n_aspects, n_reviews)."""
        predictions_by_aspect = [
            np.hstack([self._predict_for_aspect(fit, is_member) for fit in self.fits_by_seed])
            for is_member in member_masks
        ]
        corpus = self.evaluator.corpus
        return AspectHeadResults(
            aspects=[
                (
                    describe_cluster(corpus, np.flatnonzero(is_member)),
                    self._compare_predictions(predictions),
                )
                for is_member, predictions in zip(member_masks, predictions_by_aspect, strict=True)
                if is_member.any()
            ],
            overall=self._compare_predictions(np.hstack(predictions_by_aspect)),
        )

    def _predict_for_aspect(self, global_fit: _HeadFit, is_member: Bools) -> Floats:
        """Return an array of shape (5, n_test_rows) for one aspect's test reviews.

        Row 0 holds the review indices, rows 1-2 the global heads' P(positive), and rows 3-4 the
        aspect heads'; each pair is the pooling head, then the linear head. The global heads are
        used if the aspect lacks a class in its training rows, or has no validation or test rows.
        """
        split = global_fit.split.select(is_member)
        global_predictions = global_fit.p_positive[:, is_member[global_fit.split.test]]
        aspect_predictions = global_predictions
        has_both_classes = len(set(self.evaluator.targets[split.train])) == 2
        if has_both_classes and len(split.validation) and len(split.test):
            aspect_predictions = self._fit_heads(split, global_fit.linear_weights).p_positive
        return np.vstack([split.test, global_predictions, aspect_predictions])

    def _fit_heads(self, split: DataSplit, prior: Floats | None = None) -> _HeadFit:
        pooling_predictions = self.evaluator.predict_with_pooling_heads(
            split, {FOCAL_STRATEGY: IMBALANCE_STRATEGIES[FOCAL_STRATEGY]}
        )[FOCAL_STRATEGY]
        head = PolarityHead(loss="focal", gamma=1, shrinkage=LINEAR_HEAD_SHRINKAGE)
        linear_predictions = self.evaluator.predict_with_linear_head(split, head, prior)
        return _HeadFit(split, np.array([pooling_predictions, linear_predictions]), head.weights_)

    def _compare_predictions(self, predictions: Floats) -> HeadComparisons:
        """Compare the heads in `predictions`, which has the layout of `_predict_for_aspect`."""
        rows, n_reviews = predictions[0].astype(int), len(self.evaluator.corpus)
        y_true = self.evaluator.targets[rows]
        comparisons = []
        for p_global, p_aspect in zip(predictions[1:3], predictions[3:], strict=True):
            global_counts = ConfusionAccumulator(n_reviews)
            aspect_counts = ConfusionAccumulator(n_reviews)
            global_counts.add_predictions(rows, y_true, p_global)
            aspect_counts.add_predictions(rows, y_true, p_aspect)
            global_metrics = battery(y_true, p_global)
            has_mcc = global_metrics.mcc is not None
            mcc_gain = aspect_counts.estimate_mcc_gain_over(global_counts) if has_mcc else None
            comparisons.append(HeadComparison(global_metrics, battery(y_true, p_aspect), mcc_gain))
        return HeadComparisons(*comparisons)
