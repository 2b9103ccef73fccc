"""Evaluation of polarity heads and imbalance strategies against gold labels.

Gold labels come from the input file; keyword labels come from the Soft-Aspect paper's keyword rule.
A mention is a labelled (review, aspect) pair. The production heads are the linear heads that the
nightly run trains: one per aspect, and a shared head for the aspects without one. An imbalance
strategy is a loss, an oversampler, or both. MCC is the Matthews correlation coefficient.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.model_selection import GroupKFold, GroupShuffleSplit

from softabsa.named.classifier import CLAUSE_POLARITY_WEIGHT
from softabsa.named.fine_tuned_encoder import FineTunedEncoder
from softabsa.named.passages import EncodedReviews
from softabsa.named.readout import ANY_OPINION_COLUMN
from softabsa.polarity.head import (
    MIN_TRAINING_ROWS_PER_CLASS,
    PolarityHead,
    calibrate_weights,
    train_heads,
)
from softabsa.predictions import SHARED_HEAD_ID, ClauseGroups
from softabsa.study.corpus import STUDY_SEED, Corpus, GoldLabel, StudyReview
from softabsa.study.graph_head import (
    EncodedTokens,
    GraphHead,
    TokenGraph,
    build_dependency_trees,
    encode_tokens,
    has_dependency_parser,
)
from softabsa.study.imbalance import (
    FOCAL_STRATEGY,
    IMBALANCE_STRATEGIES,
    LINEAR_HEAD_STRATEGY,
    SPLIT_SEEDS,
    VALIDATION_FRACTION,
    ConfusionAccumulator,
    DataSplit,
    HeadEvaluator,
    IntervalEstimate,
    fit_pooling_heads,
)
from softabsa.study.pooling_head import SequenceDataset, encode_token_sequences
from softabsa.text.clauses import (
    TEST_SPLIT,
    TRAIN_SPLIT,
    VALIDATION_SPLIT,
    build_clause_table,
    normalise_text,
    replace_emoji,
)
from softabsa.utils.arrays import (
    Bools,
    Floats,
    Ints,
    ProgressCallback,
    compute_logits,
    ignore_progress,
)

POOLING_HEAD_TITLE = "The paper's pooling head"
BUNDLED_MODEL_TITLE = "The bundled model, without training"
PRODUCTION_HEADS_TITLE = "The bundled model, with the production heads"
NO_GRAPH_TITLE = "Transformer head, no graph"
ATTENTION_GRAPH_TITLE = "Graph head, on the encoder's attention"
DEPENDENCY_GRAPH_TITLE = "Graph head, on a dependency parse"

PRODUCTION_STRATEGY = "Focal, γ = 2"  # the baseline among `IMBALANCE_STRATEGIES`
N_FOLDS = 5
# Scales the bundled model's logits, which are otherwise too large for a graph head to correct.
INITIAL_LOGIT_SCALE = 0.5


def get_polar_labels(review: StudyReview) -> list[GoldLabel]:
    """Return the labels of `review` whose polarity is positive or negative."""
    return [label for label in review.labels if label.polarity in ("positive", "negative")]


class GoldMentions:
    """The inputs of every head, with one row for each positive or negative label of `reviews`."""

    def __init__(self, reviews: Sequence[StudyReview], encoder: FineTunedEncoder) -> None:
        self.reviews = reviews
        rows = [
            (index, label)
            for index, review in enumerate(reviews)
            for label in get_polar_labels(review)
        ]
        self.review_indices = np.array([index for index, _ in rows])
        self.aspects = [label.aspect for _, label in rows]
        self.is_positive: Bools = np.array([label.polarity == "positive" for _, label in rows])

        self.prior_weights = dict(
            zip(
                [*encoder.layout.aspect_ids, SHARED_HEAD_ID],
                encoder.polarity_weights.T,
                strict=True,
            )
        )
        """The polarity weights of `encoder` by head id, from which the production heads start."""
        aspect_vectors = encoder.encode(
            [normalise_text(re.sub("[-_]", " ", aspect)) for aspect in self.aspects]
        )
        self.vectors = self._compute_production_features(encoder, aspect_vectors)
        self.initial_logits = self.compute_logits(self.prior_weights)
        self.graphs = self._build_graphs(encoder, aspect_vectors)

    def compute_logits(self, heads: dict[str, Floats]) -> Floats:
        """Return each mention's logit under its aspect's linear head, or else the shared head."""
        weights = [heads.get(aspect, heads[SHARED_HEAD_ID]) for aspect in self.aspects]
        return np.array(list(map(compute_logits, self.vectors, weights, strict=True)))

    def _compute_production_features(
        self, encoder: FineTunedEncoder, aspect_vectors: Floats
    ) -> Floats:
        """Return a weighted mean of each mention's review and clause embeddings, as in production.

        The clause is one that contains the aspect's name, or else the most similar to the aspect.
        """
        encoded_reviews = EncodedReviews(
            ClauseGroups(build_clause_table(review.text for review in self.reviews)), encoder
        )
        groups = encoded_reviews.clause_groups
        # Omit the last row (the bias). `zip` drops the last column, which belongs to no aspect.
        mention_weights = dict(
            zip(encoder.layout.aspect_ids, encoder.mention_weights[:-1].T, strict=False)
        )
        best_clause_indices = []
        for review_index, aspect, aspect_vector in zip(
            self.review_indices, self.aspects, aspect_vectors, strict=True
        ):
            n_clauses = groups.clause_counts[review_index]
            clause_indices = groups.start_indices[review_index] + np.arange(n_clauses)
            direction = mention_weights.get(aspect, aspect_vector)
            similarities = encoded_reviews.clause_vectors[clause_indices] @ direction
            contains_aspect = [
                bool(_find_aspect_spans(normalise_text(aspect), groups.clause_texts[index]))
                for index in clause_indices
            ]
            order = np.lexsort([similarities, contains_aspect])
            best_clause_indices.append(clause_indices[order[-1]])
        review_vectors = encoded_reviews.review_vectors[self.review_indices]
        clause_vectors = encoded_reviews.clause_vectors[best_clause_indices]
        # An empty aspect marks a label of the whole review, which uses only the review embedding.
        has_aspect = np.array([[aspect != ""] for aspect in self.aspects])
        clause_weights = has_aspect * CLAUSE_POLARITY_WEIGHT
        return np.asarray(review_vectors + clause_weights * (clause_vectors - review_vectors))

    def _build_graphs(
        self, encoder: FineTunedEncoder, aspect_vectors: Floats
    ) -> dict[str, list[TokenGraph]]:
        """Return one graph per mention for each kind of edge, keyed by the head's title."""
        texts = [replace_emoji(review.text) for review in self.reviews]
        encoded_texts = encode_tokens(texts, str(encoder.directory))
        trees_by_title = {
            NO_GRAPH_TITLE: [np.zeros_like(tokens.attention_tree) for tokens in encoded_texts],
            ATTENTION_GRAPH_TITLE: [tokens.attention_tree for tokens in encoded_texts],
        }
        if has_dependency_parser():
            trees_by_title[DEPENDENCY_GRAPH_TITLE] = list(
                build_dependency_trees(texts, encoded_texts)
            )
        term_masks = [
            _compute_term_mask(aspect, texts[index], encoded_texts[index])
            for index, aspect in zip(self.review_indices, self.aspects, strict=True)
        ]
        initial_logits = (INITIAL_LOGIT_SCALE * self.initial_logits).tolist()
        rows = list(
            zip(self.review_indices, term_masks, aspect_vectors, initial_logits, strict=True)
        )
        return {
            title: [
                TokenGraph(encoded_texts[index].states, trees[index], is_term, aspect_vector, logit)
                for index, is_term, aspect_vector, logit in rows
            ]
            for title, trees in trees_by_title.items()
        }


def _find_aspect_spans(aspect: str, text: str) -> list[tuple[int, int]]:
    """Return the character spans of the whole-word occurrences of `aspect` in `text`."""
    matches = re.finditer(rf"(?<!\w){re.escape(aspect)}(?!\w)", text, re.IGNORECASE)
    return [match.span() for match in matches if match[0]]


def _compute_term_mask(aspect: str, text: str, tokens: EncodedTokens) -> Bools:
    """Return a mask of the `tokens` that overlap an occurrence of `aspect` in `text`."""
    starts, ends = tokens.spans.T
    is_term = np.zeros(len(starts), bool)
    for start, end in _find_aspect_spans(aspect, text):
        is_term |= (starts < end) & (ends > start)
    return is_term


@dataclass(frozen=True)
class GoldHeadResults:
    """Each head's MCC against the gold labels, by title. The counts are of the test rows."""

    n_reviews: int
    n_mentions: int
    mccs: dict[str, IntervalEstimate]
    mcc_gains: dict[str, IntervalEstimate]
    """Each other head's MCC minus that of the production heads."""


def compare_heads(
    mentions: GoldMentions,
    splits: Sequence[DataSplit],
    progress: ProgressCallback = ignore_progress,
) -> GoldHeadResults:
    """Train every kind of head on each of `splits`, and evaluate it on the pooled test rows."""
    accumulators: dict[str, ConfusionAccumulator] = defaultdict(
        lambda: ConfusionAccumulator(len(mentions.reviews))
    )
    for n_completed, split in enumerate(splits, start=1):
        predictions = {
            POOLING_HEAD_TITLE: _predict_with_pooling_head(mentions, split),
            BUNDLED_MODEL_TITLE: expit(mentions.initial_logits[split.test]),
            PRODUCTION_HEADS_TITLE: _predict_with_production_heads(mentions, split),
            **{
                title: _predict_with_graph_head(graphs, mentions, split)
                for title, graphs in mentions.graphs.items()
            },
        }
        review_indices = mentions.review_indices[split.test]
        is_positive = mentions.is_positive[split.test]
        for title, p_positive in predictions.items():
            accumulators[title].add_predictions(review_indices, is_positive, p_positive)
        progress(n_completed / len(splits))
    test_rows = np.unique(np.concatenate([split.test for split in splits]))
    production_accumulator = accumulators[PRODUCTION_HEADS_TITLE]
    return GoldHeadResults(
        n_reviews=len(set(mentions.review_indices[test_rows])),
        n_mentions=len(test_rows),
        mccs={title: accumulator.estimate_mcc() for title, accumulator in accumulators.items()},
        mcc_gains={
            title: accumulator.estimate_mcc_gain_over(production_accumulator)
            for title, accumulator in accumulators.items()
            if accumulator is not production_accumulator
        },
    )


def generate_folds(mentions: GoldMentions) -> Iterator[DataSplit]:
    """Yield `N_FOLDS` cross-validation splits of the mentions, grouped by review."""
    splitter = GroupKFold(N_FOLDS, shuffle=True, random_state=STUDY_SEED)
    for seed, (non_test_rows, test_rows) in enumerate(
        splitter.split(mentions.review_indices, groups=mentions.review_indices)
    ):
        yield create_split_with_validation(mentions, non_test_rows, test_rows, seed)


def create_split_with_validation(
    mentions: GoldMentions, non_test_rows: Ints, test_rows: Ints, seed: int
) -> DataSplit:
    """Split `non_test_rows` into training and validation rows, grouped by review."""
    splitter = GroupShuffleSplit(n_splits=1, test_size=VALIDATION_FRACTION, random_state=seed)
    groups = mentions.review_indices[non_test_rows]
    [(train, validation)] = splitter.split(non_test_rows, groups=groups)
    return DataSplit(seed, non_test_rows[train], non_test_rows[validation], test_rows)


def _predict_with_pooling_head(mentions: GoldMentions, split: DataSplit) -> Floats:
    """Train the paper's head and return P(positive) for the test rows.

    The head has no aspect input, so the aspect is appended as one more token. Token ids start at
    1, because 0 is padding.
    """
    documents = [
        [*mentions.reviews[index].tokens, f"aspect:{aspect}"]
        for index, aspect in zip(mentions.review_indices.tolist(), mentions.aspects, strict=True)
    ]
    counts = Counter(token for row in split.train for token in set(documents[row]))
    vocabulary = sorted(token for token, count in counts.items() if count > 1)
    token_ids = {token: token_id for token_id, token in enumerate(vocabulary, start=1)}
    dataset = SequenceDataset(encode_token_sequences(documents, token_ids), mentions.is_positive)
    train, validation = dataset[split.train], dataset[split.validation]
    heads = fit_pooling_heads(
        [IMBALANCE_STRATEGIES[FOCAL_STRATEGY]], train, validation, len(token_ids), split.seed
    )
    return np.asarray(heads.predict_positive_probability(dataset.sequences[split.test])[0])


def _predict_with_production_heads(mentions: GoldMentions, split: DataSplit) -> Floats:
    """Train the per-aspect and shared linear heads and return P(positive) for the test rows."""
    y_true, aspects = pd.Series(mentions.is_positive, dtype=float), pd.Series(mentions.aspects)
    targets = {
        aspect: y_true.where(aspects == aspect)
        for aspect, count in aspects.value_counts().items()
        if count >= 2 * MIN_TRAINING_ROWS_PER_CLASS or aspect in mentions.prior_weights
    }
    split_names = np.full(len(y_true), TEST_SPLIT, object)
    split_names[split.train], split_names[split.validation] = TRAIN_SPLIT, VALIDATION_SPLIT
    heads = train_heads(
        mentions.vectors,
        pd.DataFrame(targets | {SHARED_HEAD_ID: y_true}),
        split_names.astype(str),
        mentions.prior_weights,
        PolarityHead(random_state=split.seed),
    )
    logits = mentions.compute_logits({head_id: head.weights for head_id, head in heads.items()})
    return np.asarray(expit(logits[split.test]))


def _predict_with_graph_head(
    graphs: Sequence[TokenGraph], mentions: GoldMentions, split: DataSplit
) -> Floats:
    """Train a graph head and return P(positive) for the test rows."""
    train, validation, (test_graphs, _) = (
        ([graphs[row] for row in rows], mentions.is_positive[rows])
        for rows in (split.train, split.validation, split.test)
    )
    head = GraphHead(random_state=split.seed).fit(*train, validation)
    return head.predict_positive_probability(test_graphs)


@dataclass(frozen=True)
class GoldStrategyMccs:
    """One imbalance strategy's MCCs against the gold labels, over the test rows of all seeds.

    The `_trained_mcc` fields are for the paper's pooling head, trained on the keyword labels or on
    the gold labels. A field is None if the strategy could not run on every seed.
    """

    keyword_trained_mcc: IntervalEstimate | None
    gold_trained_mcc: IntervalEstimate | None
    production_head_mcc: IntervalEstimate | None
    """The MCC of the production head, trained on the gold labels."""
    production_head_mcc_gain: IntervalEstimate | None
    """`production_head_mcc` minus the same head's MCC with `PRODUCTION_STRATEGY`."""


@dataclass(frozen=True)
class GoldStrategyResults:
    """The MCCs of every imbalance strategy, and the MCC of the keyword rule itself."""

    n_reviews: int
    n_positive: int
    keyword_rule_mcc: IntervalEstimate
    by_strategy: dict[str, GoldStrategyMccs]


def evaluate_strategies_on_gold_labels(
    corpus: Corpus, encoder: FineTunedEncoder, progress: ProgressCallback
) -> GoldStrategyResults:
    """Evaluate every imbalance strategy on `corpus`, whose reviews must have a `gold_polarity`."""
    y_true = np.array([review.gold_polarity == "positive" for review in corpus.reviews])
    keyword_evaluator, gold_evaluator = HeadEvaluator(corpus), HeadEvaluator(corpus, y_true)
    vectors = encoder.encode([normalise_text(review.text) for review in corpus.reviews])
    # One dict by strategy for each of the first three fields of `GoldStrategyMccs`.
    accumulators_by_head: list[dict[str, ConfusionAccumulator]] = [
        defaultdict(lambda: ConfusionAccumulator(len(corpus))) for _ in range(3)
    ]
    rule_accumulator = ConfusionAccumulator(len(corpus))
    for n_completed, split in enumerate(map(gold_evaluator.create_split, SPLIT_SEEDS), start=1):
        has_both_keyword_classes = len(set(corpus.is_positive[split.train])) == 2
        predictions_by_head = (
            keyword_evaluator.predict_with_all_strategies(split)
            if has_both_keyword_classes
            else {},
            gold_evaluator.predict_with_all_strategies(split),
            # `ANY_OPINION_COLUMN` holds the polarity weights that are not specific to an aspect.
            _predict_with_production_head_strategies(
                vectors, y_true, split, encoder.polarity_weights[:, ANY_OPINION_COLUMN]
            ),
        )
        for accumulators, predictions in zip(
            accumulators_by_head, predictions_by_head, strict=True
        ):
            for name, p_positive in predictions.items():
                accumulators[name].add_predictions(split.test, y_true[split.test], p_positive)
        rule_accumulator.add_predictions(
            split.test, y_true[split.test], corpus.is_positive[split.test].astype(float)
        )
        progress(n_completed / len(SPLIT_SEEDS))

    def estimate_strategy_mccs(name: str) -> GoldStrategyMccs:
        keyword_counts, gold_counts, production_counts = (
            _discard_if_incomplete(accumulators.get(name), rule_accumulator)
            for accumulators in accumulators_by_head
        )
        mcc_gain = (
            production_counts.estimate_mcc_gain_over(accumulators_by_head[-1][PRODUCTION_STRATEGY])
            if production_counts
            else None
        )
        return GoldStrategyMccs(
            _estimate_mcc(keyword_counts),
            _estimate_mcc(gold_counts),
            _estimate_mcc(production_counts),
            mcc_gain,
        )

    mccs_by_strategy = {
        name: estimate_strategy_mccs(name) for name in (*IMBALANCE_STRATEGIES, LINEAR_HEAD_STRATEGY)
    }
    return GoldStrategyResults(
        len(corpus), int(y_true.sum()), rule_accumulator.estimate_mcc(), mccs_by_strategy
    )


def _predict_with_production_head_strategies(
    vectors: Floats, y_true: Bools, split: DataSplit, prior: Floats
) -> dict[str, Floats]:
    """Return P(positive) for the test rows, by imbalance strategy.

    As in production, each head is linear, starts from the weights `prior`, and is calibrated.
    """
    predictions = {}
    for name, strategy in IMBALANCE_STRATEGIES.items():
        head = PolarityHead(**asdict(strategy), random_state=split.seed)
        with suppress(ValueError):  # raised by an oversampler that cannot generate samples
            head.fit(vectors[split.train], y_true[split.train], prior)
            validation = vectors[split.validation], y_true[split.validation].astype(float)
            weights, _ = calibrate_weights(head.weights_, *validation)
            predictions[name] = expit(compute_logits(vectors[split.test], weights))
    return predictions


def _estimate_mcc(accumulator: ConfusionAccumulator | None) -> IntervalEstimate | None:
    return accumulator.estimate_mcc() if accumulator else None


def _discard_if_incomplete(
    accumulator: ConfusionAccumulator | None, complete: ConfusionAccumulator
) -> ConfusionAccumulator | None:
    """Return `accumulator` if it has as many predictions as `complete`, and otherwise None.

    A strategy that failed on some seeds was evaluated on other reviews, so it is not comparable.
    """
    if accumulator and accumulator.confusions.sum() == complete.confusions.sum():
        return accumulator
    return None
