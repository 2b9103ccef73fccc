"""`run_study`: runs all of the study's experiments on review texts and returns typed results.

The study replicates the Soft-Aspect paper. A keyword label is positive if the review contains one
of the paper's keywords; a gold label comes from the input file. An imbalance strategy is a loss, an
oversampler, or both.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from softabsa.exceptions import NotEnoughReviewsError
from softabsa.named.fine_tuned_encoder import load_bundled_encoder
from softabsa.polarity.metrics import ClassificationMetrics
from softabsa.study.corpus import (
    MIN_REVIEW_TOKENS,
    Corpus,
    GoldLabel,
    StudyReview,
    TokeniseFunction,
    sample_reviews,
)
from softabsa.study.gold import (
    GoldHeadResults,
    GoldMentions,
    GoldStrategyResults,
    compare_heads,
    evaluate_strategies_on_gold_labels,
    generate_folds,
    get_polar_labels,
)
from softabsa.study.imbalance import (
    IMBALANCE_STRATEGIES,
    LINEAR_HEAD_STRATEGY,
    MIN_STUDY_ROWS_PER_CLASS,
    SPLIT_SEEDS,
    AspectHeadResults,
    GlobalHeads,
    HeadEvaluator,
)
from softabsa.study.topics import PaperTopics, SubstrateResult, compare_substrates, fit_paper_topics
from softabsa.utils.arrays import EncodeFunction, ProgressCallback, ignore_progress

MIN_STUDY_REVIEWS = 50
MAX_STUDY_REVIEWS = 6000  # the Euclidean silhouette takes quadratic time
MAX_SAMPLE_REVIEWS = 1500  # for the experiments that run once per seed or per substrate


@dataclass(frozen=True)
class HeadResults:
    """The results of the polarity heads, trained and evaluated on the keyword labels."""

    metrics_by_loss: dict[str, ClassificationMetrics]
    """The metrics of the paper's five losses, with the paper's seed."""
    metrics_by_strategy: dict[str, list[ClassificationMetrics]]
    """For each imbalance strategy, the metrics of every seed on which it could run."""
    per_aspect: dict[str, AspectHeadResults]
    """Keyed by the title of the substrate that produced the aspects."""


@dataclass(frozen=True)
class GoldResults:
    """The results of the evaluations against the input file's gold labels."""

    strategy_comparison: GoldStrategyResults
    head_comparison: GoldHeadResults


@dataclass(frozen=True)
class StudyResults:
    """The results of all experiments, as the study page displays them."""

    n_read: int
    """The number of input texts consumed, counting each labelled text once."""
    n_usable: int
    """The number of those that have at least `MIN_REVIEW_TOKENS` tokens."""
    corpus: Corpus
    """A sample of at most `MAX_STUDY_REVIEWS` usable reviews, for the paper's own method."""
    sample: Corpus
    """The smaller corpus on which strategies, per-aspect heads and substrates are compared."""
    topics: PaperTopics
    heads: HeadResults | None
    """None if a class of the keyword labels has too few reviews for evaluation."""
    substrates: dict[str, SubstrateResult]
    n_labelled_reviews: int
    """The number of usable reviews that have a positive or negative gold label."""
    gold_results: GoldResults | None
    """None if a class of the gold labels has too few reviews for evaluation."""


def run_study(
    texts: Iterable[str],
    tokenise: TokeniseFunction,
    encode: EncodeFunction,
    limit: int | None = None,
    progress: ProgressCallback = ignore_progress,
    labels: Mapping[str, Sequence[GoldLabel]] | None = None,
) -> StudyResults:
    """Run every experiment on the usable reviews in `texts`, or on the first `limit` of them.

    A usable review has at least `MIN_REVIEW_TOKENS` tokens. `labels` maps a review's text to its
    gold labels.
    """
    n_read, reviews = read_usable_reviews(texts, tokenise, limit, labels or {})
    corpus, sample = Corpus(reviews, MAX_STUDY_REVIEWS), Corpus(reviews, MAX_SAMPLE_REVIEWS)
    labelled_reviews = [review for review in reviews if get_polar_labels(review)]
    keyword_progress = _scale_progress(0, 0.5 if labelled_reviews else 1, progress)
    # Compare substrates first, so that an encoder that cannot be loaded fails early.
    substrates = compare_substrates(sample, encode, _scale_progress(0, 0.3, keyword_progress))
    topics = fit_paper_topics(corpus, _scale_progress(0.3, 0.4, keyword_progress))
    heads = _evaluate_heads(corpus, sample, substrates, _scale_progress(0.4, 1, keyword_progress))
    gold_results = evaluate_on_gold_labels(labelled_reviews, _scale_progress(0.5, 1, progress))
    return StudyResults(
        n_read,
        len(reviews),
        corpus,
        sample,
        topics,
        heads,
        substrates,
        len(labelled_reviews),
        gold_results,
    )


def read_usable_reviews(
    texts: Iterable[str],
    tokenise: TokeniseFunction,
    limit: int | None,
    labels: Mapping[str, Sequence[GoldLabel]],
) -> tuple[int, list[StudyReview]]:
    """Return the number of texts read, and up to `limit` reviews that have enough tokens.

    Labelled texts are deduplicated, because the input may have one row for each aspect.
    """
    n_read, reviews, seen_labelled_texts = 0, [], set()
    for text in texts:
        if text in seen_labelled_texts:
            continue
        if text in labels:
            seen_labelled_texts.add(text)
        n_read += 1
        review = StudyReview(text, tokenise(text), tuple(sorted(set(labels.get(text, ())))))
        if review.is_usable:
            reviews.append(review)
        if len(reviews) == limit:
            break
    if len(reviews) < MIN_STUDY_REVIEWS:
        raise NotEnoughReviewsError(
            f"The study requires {MIN_STUDY_REVIEWS} reviews with at least {MIN_REVIEW_TOKENS} "
            f"words after preprocessing; found {len(reviews)} among {n_read:,}."
        )
    return n_read, reviews


def evaluate_on_gold_labels(
    labelled_reviews: Sequence[StudyReview], progress: ProgressCallback
) -> GoldResults | None:
    """Evaluate the strategies and heads on gold labels. Return None if a class is too small."""
    reviews = sample_reviews(labelled_reviews, MAX_SAMPLE_REVIEWS)
    counts = Counter(review.gold_polarity for review in reviews)
    if min(counts["positive"], counts["negative"]) < MIN_STUDY_ROWS_PER_CLASS:
        return None
    encoder = load_bundled_encoder()
    corpus = Corpus(review for review in reviews if review.gold_polarity)
    strategy_comparison = evaluate_strategies_on_gold_labels(
        corpus, encoder, _scale_progress(0, 0.5, progress)
    )
    mentions = GoldMentions(reviews, encoder)
    folds = list(generate_folds(mentions))
    head_comparison = compare_heads(mentions, folds, _scale_progress(0.6, 1, progress))
    return GoldResults(strategy_comparison, head_comparison)


def _evaluate_heads(
    corpus: Corpus,
    sample: Corpus,
    substrates: dict[str, SubstrateResult],
    progress: ProgressCallback,
) -> HeadResults | None:
    if min(sample.is_positive.sum(), (~sample.is_positive).sum()) < MIN_STUDY_ROWS_PER_CLASS:
        return None
    evaluator, metrics_by_seed = HeadEvaluator(sample), []
    for split in map(evaluator.create_split, SPLIT_SEEDS):
        predictions = evaluator.predict_with_all_strategies(split)
        metrics_by_seed.append(evaluator.evaluate_predictions(split, predictions))
        progress(0.4 * len(metrics_by_seed) / len(SPLIT_SEEDS))
    global_heads, per_aspect = GlobalHeads(evaluator), {}
    for title, substrate in substrates.items():
        per_aspect[title] = global_heads.compare_with_aspect_heads(substrate.is_member)
        progress(0.4 + 0.6 * len(per_aspect) / len(substrates))
    metrics_by_strategy = {
        name: [metrics[name] for metrics in metrics_by_seed if name in metrics]
        for name in (*IMBALANCE_STRATEGIES, LINEAR_HEAD_STRATEGY)
    }
    return HeadResults(
        HeadEvaluator(corpus).evaluate_paper_losses(), metrics_by_strategy, per_aspect
    )


def _scale_progress(start: float, end: float, progress: ProgressCallback) -> ProgressCallback:
    """Return a callback that maps the range 0 to 1 onto `start` to `end` of `progress`."""
    return lambda fraction: progress(start + fraction * (end - start))
