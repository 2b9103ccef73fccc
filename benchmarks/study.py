"""Prints the study's tables: python -m benchmarks.study [PART...] [--work DIRECTORY] [--tuning]

`--work` caches encoded texts. `--tuning` evaluates on tuning rows instead of the reported ones.
Tables A to G are those of the study page (see docs/study.md). FABSA and SemEval-2014 are public
data sets with human labels. AMI is adjusted mutual information.
"""

from pathlib import Path
from time import process_time
from xml.etree import ElementTree

import click
import numpy as np
import pandas as pd
from joblib import Memory
from sklearn.metrics import adjusted_mutual_info_score

from benchmarks.data import (
    get_data_directory,
    is_for_tuning,
    read_label_split,
    read_labels,
    read_reviews,
)
from benchmarks.parts import build_command
from benchmarks.product import print_table
from softabsa.encoding.encoder import SentenceEncoder
from softabsa.named.fine_tuned_encoder import load_bundled_encoder
from softabsa.study.corpus import Corpus, GoldLabel, StudyReview, load_tokeniser, sample_reviews
from softabsa.study.experiments import run_study
from softabsa.study.gold import (
    GoldMentions,
    compare_heads,
    create_split_with_validation,
    evaluate_strategies_on_gold_labels,
    get_polar_labels,
)
from softabsa.study.imbalance import IntervalEstimate
from softabsa.text.clauses import build_clause_table
from softabsa.topics.model import TopicModel
from softabsa.topics.registry import DEFAULT_SUBSTRATE, SUBSTRATES
from softabsa.utils.arrays import ignore_progress

N_SEEDS = 3
N_FABSA_REVIEWS = 1000
N_GOLD_REVIEWS = 500  # as many as the paper proposes to label
N_TOPICS = 17  # the fixed K at which the substrates are compared
N_RESAMPLES = 200


def format_estimate(estimate: IntervalEstimate | None) -> str:
    if estimate is None:
        return ""
    return "{value:z.2f} ({low:z.2f} to {high:z.2f})".format(**vars(estimate))


def benchmark_keyword_labels(work_directory: Path, tuning: bool) -> None:
    """Print tables A, D and E, on 292 reviews of one bank, as many as the Soft-Aspect paper has."""
    reviews = read_reviews().query("app_id == 'com.boa.boaMobileBanking'")
    study = run_study(reviews["text"], load_tokeniser(), SentenceEncoder().transform, limit=292)
    strategies = []
    for name, seed_metrics in study.heads.metrics_by_strategy.items():
        mccs, aucs = (
            pd.Series([metrics.mcc for metrics in seed_metrics]),
            pd.Series([metrics.roc_auc for metrics in seed_metrics]),
        )
        strategies.append(
            {"Strategy": name, "MCC": mccs.mean(), "SD": mccs.std(), "AUC": aucs.mean()}
        )
    print_table(f"Imbalance strategies ({process_time():.0f} s of CPU so far)", strategies)
    substrates = [
        {
            "Substrate": title,
            "Cluster sizes": ", ".join(str(cluster.size) for cluster in result.clusters),
            "NPMI": result.coherence.npmi,
            "C_v": result.coherence.c_v,
            "Stability": result.stability,
            "Seconds": result.cpu_seconds,
            "Reviews in an aspect": result.is_member.sum(),
            "The paper's head": format_estimate(
                study.heads.per_aspect[title].overall.pooling.mcc_gain
            ),
            "Linear head": format_estimate(study.heads.per_aspect[title].overall.linear.mcc_gain),
        }
        for title, result in study.substrates.items()
    ]
    print_table("Substrates, and the gain of per-aspect heads", substrates)


def benchmark_substrates(work_directory: Path, tuning: bool) -> None:
    """Fit each substrate on a third of the reviews; evaluate it on single-aspect labels."""
    labels = read_label_split("fintech-labels.csv", tuning).query("aspect != ''")
    gold = labels.drop_duplicates("review_id", keep=False).set_index("review_id")["aspect"]
    reviews, encoder = read_reviews(), load_bundled_encoder()
    is_selected = (reviews.index % 3 == 0) | reviews["review_id"].isin(gold.index)
    reviews = reviews[is_selected].reset_index(drop=True)
    # A clause's `review` column is its review's row index.
    clauses = build_clause_table(reviews["text"]).join(reviews["review_id"], on="review")
    vectors = encoder.encode(clauses["text"].tolist())
    # The first AMI is on all labelled reviews, and the others are on bootstrap resamples.
    samples = np.random.default_rng(0).integers(len(gold), size=(N_RESAMPLES, len(gold)))
    samples = [np.arange(len(gold)), *map(np.unique, samples)]  # duplicates inflate the AMI
    amis, rows = {}, []
    for name, spec in SUBSTRATES.items():
        if not spec.is_installed:
            continue
        start_time = process_time()
        model = TopicModel(spec(), k_range=(N_TOPICS, N_TOPICS), n_replicates=1, n_jobs=1)
        model.fit(clauses["text"], vectors)
        seconds = process_time() - start_time
        memberships = pd.DataFrame(model.memberships(clauses["text"], vectors))
        topics = memberships.groupby(clauses["review_id"]).max().idxmax(axis=1)[gold.index]
        sample_amis = [
            adjusted_mutual_info_score(gold.iloc[sample], topics.iloc[sample]) for sample in samples
        ]
        amis[name] = np.array(sample_amis)
        gain = IntervalEstimate.from_resamples(amis[name] - amis[DEFAULT_SUBSTRATE])
        rows.append(
            {
                "Substrate": name,
                "AMI": sample_amis[0],
                "Gain": format_estimate(gain),
                "Seconds": seconds,
            }
        )
    print_table(f"Substrates of {len(reviews)} reviews, {len(gold)} of them labelled", rows)


def benchmark_strategies(work_directory: Path, tuning: bool) -> None:
    """Print table F, on FABSA."""
    reviews = build_study_reviews(read_label_split("fabsa.csv", tuning))
    usable_reviews = [review for review in reviews if review.is_usable and review.gold_polarity]
    comparison = evaluate_strategies_on_gold_labels(
        Corpus(usable_reviews, N_GOLD_REVIEWS), load_bundled_encoder(), ignore_progress
    )
    print_table(
        f"{comparison.n_reviews} reviews, {comparison.n_positive} positive; "
        f"rule {format_estimate(comparison.keyword_rule_mcc)}",
        (
            {
                "Strategy": name,
                **{column: format_estimate(mcc) for column, mcc in vars(row).items()},
            }
            for name, row in comparison.by_strategy.items()
        ),
    )


def benchmark_fabsa_heads(work_directory: Path, tuning: bool) -> None:
    """Print table G, with training and test samples from the two halves of FABSA."""
    labels = read_labels("fabsa.csv")
    is_training = labels["review_id"].map(is_for_tuning)
    train, test = (
        sample_reviews(build_study_reviews(labels[mask]), N_FABSA_REVIEWS)
        for mask in (is_training, ~is_training)
    )
    print_head_comparison("FABSA", train, test, work_directory, tuning)


def benchmark_semeval_heads(work_directory: Path, tuning: bool) -> None:
    """Print table G, on the official split of SemEval-2014's laptops."""
    train, test = (
        pd.DataFrame(
            {"text": sentence.findtext("text"), "aspect": term.get("term"), **term.attrib}
            for sentence in ElementTree.parse(get_data_directory() / "gold" / name).iter("sentence")
            for term in sentence.iter("aspectTerm")
        )
        for name in ("semeval2014-laptop-train-v2.xml", "semeval2014-laptops-test-gold.xml")
    )
    print_head_comparison(
        "SemEval-2014",
        build_study_reviews(train),
        build_study_reviews(test),
        work_directory,
        tuning,
    )


def print_head_comparison(
    title: str,
    train: list[StudyReview],
    test: list[StudyReview],
    work_directory: Path,
    tuning: bool,
) -> None:
    test_texts = {review.text for review in test}
    training_reviews = [review for review in train if review.text not in test_texts]
    encoder = load_bundled_encoder()
    build_mentions = Memory(work_directory / encoder.cache_key, verbose=0).cache(
        lambda reviews: GoldMentions(reviews, encoder)
    )
    mentions = build_mentions(training_reviews + test)
    rows, test_rows = np.split(
        np.arange(len(mentions.review_indices)),
        [sum(mentions.review_indices < len(training_reviews))],
    )
    if tuning:
        is_held_out = mentions.review_indices[rows] % 3 == 0
        rows, test_rows = rows[~is_held_out], rows[is_held_out]
    splits = [
        create_split_with_validation(mentions, rows, test_rows, seed) for seed in range(N_SEEDS)
    ]
    result = compare_heads(mentions, splits)
    print_table(
        f"{title}: {len(rows)} training mentions, {result.n_mentions} test mentions",
        (
            {
                "Head": name,
                "MCC": format_estimate(mcc),
                "Gain": format_estimate(result.mcc_gains.get(name)),
            }
            for name, mcc in result.mccs.items()
        ),
    )


def build_study_reviews(labels: pd.DataFrame) -> list[StudyReview]:
    """Return the reviews in `labels` that have a positive or negative label."""
    tokenise = load_tokeniser()
    reviews = (
        StudyReview(
            text,
            tokenise(text),
            tuple(sorted({*map(GoldLabel, group["aspect"], group["polarity"], strict=True)})),
        )
        for text, group in labels.groupby("text")
    )
    return [review for review in reviews if get_polar_labels(review)]


if __name__ == "__main__":
    parts = {
        "keywords": benchmark_keyword_labels,
        "substrates": benchmark_substrates,
        "remedies": benchmark_strategies,
        "fabsa": benchmark_fabsa_heads,
        "semeval": benchmark_semeval_heads,
    }
    main = build_command(parts)
    click.option("--tuning", is_flag=True)(main)()
