"""Rendering of a study's results as one self-contained HTML page, in the nightly report's style."""

from collections import Counter
from itertools import pairwise
from typing import Any

import numpy as np
from jinja2 import Environment
from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

from softabsa.app.escaping import escape_for_terminal
from softabsa.app.templating import create_template_environment
from softabsa.app.web.report import compute_heat_style
from softabsa.polarity.metrics import ClassificationMetrics
from softabsa.polarity.weak_labels import PAPER_KEYWORDS
from softabsa.study import imbalance
from softabsa.study.corpus import MIN_REVIEW_TOKENS, STUDY_SEED, Corpus
from softabsa.study.experiments import MAX_SAMPLE_REVIEWS, StudyResults
from softabsa.study.gold import DEPENDENCY_GRAPH_TITLE, PRODUCTION_STRATEGY
from softabsa.study.graph_head import SPACY_MODEL
from softabsa.study.topics import N_SUBSTRATE_RESAMPLES, PAPER_K
from softabsa.topics.registry import SUBSTRATES

WORD_CLOUD_SIZE = 70
# Words with a lower absolute valence in the VADER sentiment lexicon are shown as neutral. This
# value makes "please" and "like" neutral, but not "good" and "crash".
MIN_VALENCE = 1.6
LENGTH_BINS = (MIN_REVIEW_TOKENS, 5, 10, 15, 20, 25, 30, 35, 40)  # lower bounds, in tokens


def render_study_page(study: StudyResults, title: str) -> str:
    """Return the HTML page of `study`. `title` identifies the input file."""
    metrics_by_strategy = study.heads.metrics_by_strategy if study.heads else {}
    strategy_summaries = {
        name: _summarise_seeds(metrics) for name, metrics in metrics_by_strategy.items()
    }
    return (
        _create_environment()
        .get_template("study.html")
        .render(
            vars(study),
            title=escape_for_terminal(title),
            words=_count_frequent_words(study.corpus),
            lengths=_summarise_review_lengths(study.corpus),
            strategy_summaries=strategy_summaries,
        )
    )


def _summarise_seeds(metrics_by_seed: list[ClassificationMetrics]) -> dict[str, Any] | None:
    """Aggregate one imbalance strategy's metrics over its seeds. Return None if there are none.

    MCC is the Matthews correlation coefficient, and `mcc_sd` its standard deviation over the seeds.
    `n_collapsed` counts the seeds on which the head predicted only one class.
    """
    if not metrics_by_seed:
        return None
    mccs, aucs, f1_scores = (
        np.array([getattr(metrics, name) for metrics in metrics_by_seed])
        for name in ("mcc", "roc_auc", "f1_positive")
    )
    return {
        "mccs": mccs.tolist(),
        "mcc": mccs.mean(),
        "mcc_sd": mccs.std(ddof=1) if len(metrics_by_seed) > 1 else None,
        "roc_auc": aucs.mean(),
        "f1_positive": f1_scores.mean(),
        "n_collapsed": sum(metrics.has_collapsed for metrics in metrics_by_seed),
    }


def _count_frequent_words(corpus: Corpus) -> list[dict[str, Any]]:
    """Return the most frequent tokens, each with its count and its polarity in VADER's lexicon."""
    polarities = {
        word: "positive" if valence > 0 else "negative"
        for word, valence in SentimentIntensityAnalyzer().lexicon.items()
        if abs(valence) >= MIN_VALENCE
    }
    counts = Counter(token for tokens in corpus.documents for token in tokens)
    return [
        {"word": word, "count": count, "polarity": polarities.get(word, "neutral")}
        for word, count in counts.most_common(WORD_CLOUD_SIZE)
    ]


def _summarise_review_lengths(corpus: Corpus) -> dict[str, Any]:
    """Return a histogram and summary statistics of the number of tokens per review."""
    lengths = np.array([len(tokens) for tokens in corpus.documents])
    counts = np.histogram(lengths, [*LENGTH_BINS, np.inf])[0].tolist()
    labels = [f"{low}–{high - 1}" for low, high in pairwise(LENGTH_BINS)] + [f"{LENGTH_BINS[-1]}+"]
    return {
        "bins": dict(zip(labels, counts, strict=True)),
        "mean": lengths.mean(),
        "sd": lengths.std(ddof=1),
        "median": np.median(lengths),
        "min": lengths.min(),
        "max": lengths.max(),
    }


def _create_environment() -> Environment:
    environment = create_template_environment("study")
    environment.filters |= {"percent": "{:.0%}".format, "fixed": _format_fixed_point}
    environment.globals |= {
        "PAPER_KEYWORDS": sorted(PAPER_KEYWORDS),
        "MIN_REVIEW_TOKENS": MIN_REVIEW_TOKENS,
        "STUDY_SEED": STUDY_SEED,
        "PAPER_K": PAPER_K,
        "N_SUBSTRATE_RESAMPLES": N_SUBSTRATE_RESAMPLES,
        "MAX_SAMPLE_REVIEWS": MAX_SAMPLE_REVIEWS,
        "SUBSTRATES": SUBSTRATES,
        "REGULARISED_SUBSTRATE_TITLE": SUBSTRATES["spectral-nmf"].title,
        "PRODUCTION_STRATEGY": PRODUCTION_STRATEGY,
        "DEPENDENCY_GRAPH_TITLE": DEPENDENCY_GRAPH_TITLE,
        "SPACY_MODEL": SPACY_MODEL,
        "imbalance": imbalance,
        "compute_heat_style": compute_heat_style,
    }
    return environment


def _format_fixed_point(value: float | None, digits: int = 2, sign: str = "") -> str:
    """Format `value` with `digits` decimals and a typographic minus sign; None gives a dash.

    `sign` is the sign option of the format specification, such as "+".
    """
    return "–" if value is None else f"{value:{sign}z,.{digits}f}".replace("-", "−")
