"""Benchmark of discovered aspects on the African reviews: quality against BERTopic, and refits.

    python -m benchmarks.topics --encoder DIRECTORY [--parts default bertopic refits]

DIRECTORY is a fine-tuned encoder from a workspace's `encoders/`. BERTopic requires its extra.
ARI is the adjusted Rand index between fits on two resamples. AMI is the adjusted mutual information
between topics and labelled aspects. "3+ words" means texts with at least three non-stop words.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score

from benchmarks.data import is_for_tuning, read_labels, read_reviews
from benchmarks.product import print_table
from softabsa.encoding.encoder import SentenceEncoder
from softabsa.encoding.model_files import DEFAULT_ENCODER
from softabsa.text.clauses import build_clause_table
from softabsa.text.words import extract_content_words
from softabsa.topics.model import TopicModel
from softabsa.topics.registry import SUBSTRATES

N_RESAMPLES = 3
N_REFITS = 12
REPLICATES_BY_SUBSTRATE = {"spectral-embedding": 500, "spectral-nmf": 20, "lda": 2}


class Corpus:
    """Texts, with the columns of their reviews, and their embeddings."""

    def __init__(self, texts: pd.DataFrame, encoder: str) -> None:
        self.texts = texts
        self.vectors = SentenceEncoder(encoder).transform(texts["text"])
        self.has_three_words = np.array(
            [len(extract_content_words(text)) >= 3 for text in texts["text"]]
        )

    def resample_rows(self, seed: int) -> np.ndarray:
        """Return the distinct row indices of a bootstrap sample of the reviews."""
        reviews = self.texts["review_id"].drop_duplicates()
        sampled_ids = reviews.sample(frac=1, replace=True, random_state=seed)
        return np.flatnonzero(self.texts["review_id"].isin(sampled_ids))

    def fit(self, rows, previous=None, substrate="spectral-embedding", seed=0) -> TopicModel:
        model = TopicModel(
            SUBSTRATES[substrate](),
            n_replicates=REPLICATES_BY_SUBSTRATE[substrate],
            random_state=seed,
        )
        return model.fit(self.texts["text"].iloc[rows], self.vectors[rows], previous)

    def predict(self, model: TopicModel) -> np.ndarray:
        return model.predict(self.texts["text"], self.vectors)


# Fits on the given rows with a seed; returns each row's topic (-1 for none) and membership.
FitFunction = Callable[[Corpus, np.ndarray, int], tuple[np.ndarray, np.ndarray]]


def create_fit_function(substrate: str) -> FitFunction:
    def fit_topics(corpus, rows, seed):
        model = corpus.fit(rows, substrate=substrate, seed=seed)
        memberships = model.memberships(corpus.texts["text"], corpus.vectors).max(axis=1)
        return corpus.predict(model)[rows], memberships[rows]

    return fit_topics


def fit_bertopic(corpus, rows, seed):
    from bertopic import BERTopic

    model = BERTopic()
    model.umap_model.random_state = seed
    texts = corpus.texts["text"].iloc[rows].tolist()
    topics, memberships = model.fit_transform(texts, corpus.vectors[rows])
    return np.array(topics), memberships * (np.array(topics) >= 0)


def measure_quality(name: str, fit_topics: FitFunction, corpus: Corpus) -> dict[str, object]:
    topics, memberships = fit_topics(corpus, np.arange(len(corpus.texts)), 0)
    resamples = []
    for seed in range(1, N_RESAMPLES + 1):
        rows = corpus.resample_rows(seed)
        resamples.append(pd.Series(fit_topics(corpus, rows, seed)[0], rows))
    pairs = [pd.concat(pair, axis=1, join="inner") for pair in combinations(resamples, 2)]
    # Agreeing that "good app" has no topic is easy, so the second ARI excludes such texts.
    long_pairs = [pair[corpus.has_three_words[pair.index]] for pair in pairs]
    gold_aspects = read_single_aspect_labels()
    ranked_topics = pd.Series(topics, corpus.texts["review_id"]).iloc[np.argsort(-memberships)]
    review_topics = ranked_topics.groupby(level=0).first()[gold_aspects.index]
    sizes = np.bincount(topics[topics >= 0])
    return {
        "Method": name,
        "Topics": len(sizes),
        "Bootstrap ARI": np.mean([adjusted_rand_score(pair[0], pair[1]) for pair in pairs]),
        "ARI, 3+ words": np.mean([adjusted_rand_score(pair[0], pair[1]) for pair in long_pairs]),
        f"AMI, {len(gold_aspects)} reviews": adjusted_mutual_info_score(
            gold_aspects, review_topics
        ),
        "Assigned, 3+ words": (topics[corpus.has_three_words] >= 0).mean(),
        "Largest topic": sizes.max() / sizes.sum(),
    }


def read_single_aspect_labels() -> pd.Series:
    """Return the aspect by review id, for non-tuning reviews that have exactly one aspect."""
    labels = read_labels()
    labels = labels[(labels["aspect"] != "") & ~labels["review_id"].map(is_for_tuning)]
    aspects = labels.groupby("review_id")["aspect"]
    return aspects.first()[aspects.nunique() == 1]


def measure_weekly_refits(corpus: Corpus) -> Iterator[dict[str, object]]:
    """Refit on the reviews up to each of the last weeks, and compare each fit with the previous."""
    times = corpus.texts["reviewed_at"]
    model, was_included, previous_ids = None, None, None
    for weeks_ago in range(N_REFITS, -1, -1):
        as_of = times.max() - pd.Timedelta(weeks=weeks_ago)
        is_included = (times <= as_of).to_numpy()
        previous, model = model, corpus.fit(np.flatnonzero(is_included), model)
        ids = [topic.id for topic in model.topics_]
        current_ids = np.array([*ids, ""])[corpus.predict(model)]
        if previous:
            yield {
                "As of": as_of.date(),
                "K": model.audit_.k,
                "Mode": model.audit_.k_mode,
                "I_stab": model.audit_.i_stab,
                "Support of K": model.audit_.k_support,
                "Topic ids retained": np.mean([topic.id in ids for topic in previous.topics_]),
                "Clauses with unchanged topic": (current_ids == previous_ids)[
                    was_included & (previous_ids != "")
                ].mean(),
            }
        was_included, previous_ids = is_included, current_ids


def main() -> None:
    reviews = read_reviews()
    # A clause's `review` column is its review's row index.
    clauses = build_clause_table(reviews["text"]).join(reviews.drop(columns="text"), on="review")
    get_clause_corpus = cache(lambda: Corpus(clauses, options.encoder))
    methods = {
        "default": (create_fit_function("spectral-embedding"), get_clause_corpus),
        "bertopic": (fit_bertopic, lambda: Corpus(reviews, DEFAULT_ENCODER)),
        "pretrained": (
            create_fit_function("spectral-embedding"),
            lambda: Corpus(clauses, DEFAULT_ENCODER),
        ),
        "spectral-nmf": (create_fit_function("spectral-nmf"), get_clause_corpus),
        "lda": (create_fit_function("lda"), get_clause_corpus),
        "bertopic-adapted": (fit_bertopic, get_clause_corpus),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    part_names = [*methods, "refits"]
    parser.add_argument("--parts", nargs="+", choices=part_names, default=part_names)
    parser.add_argument("--encoder", default=DEFAULT_ENCODER)
    parser.add_argument("--replicates", type=int, default=500, help="for the default substrate")
    options = parser.parse_args()
    REPLICATES_BY_SUBSTRATE["spectral-embedding"] = options.replicates
    print_table(
        "Substrates",
        (
            measure_quality(name, fit_topics, get_corpus())
            for name, (fit_topics, get_corpus) in methods.items()
            if name in options.parts
        ),
    )
    if "refits" in options.parts:
        print_table("Weekly refits", measure_weekly_refits(get_clause_corpus()))


if __name__ == "__main__":
    main()
