"""The implicit-aspect paper's comparison of training on explicit and retrieved sentences.

An explicit sentence contains a term of its aspect. A retrieved sentence contains none, and gets the
aspect of its cluster. SCDV (sparse composite document vectors) is the paper's vectoriser.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.data import read_label_split, read_labels, read_reviews
from benchmarks.product import print_table
from benchmarks.quality.metrics import BootstrapMetrics, format_with_interval
from softabsa.encoding.encoder import SentenceEncoder
from softabsa.model.heads import build_distinct_clauses
from softabsa.named.fine_tuned_encoder import BUNDLED_ENCODER_DIRECTORY, FineTunedEncoder
from softabsa.named.fine_tuning import FineTuningJob
from softabsa.named.readout import ANY_OPINION_COLUMN
from softabsa.named.retrieval import find_explicit_terms, retrieve_implicit_aspects
from softabsa.named.scdv import SCDV
from softabsa.named.training_set import TrainingSet, build_labelled_training_set
from softabsa.taxonomy.schema import Taxonomy
from softabsa.text.clauses import build_clause_table
from softabsa.utils.arrays import compute_logits

N_SENTENCES = 6000


def measure_implicit(work_directory: Path, use_tuning_split: bool) -> None:
    """Print the implicit-aspect accuracy of an encoder fine-tuned on each training set.

    As in the paper, each training sentence has one aspect, and a test review is assigned its
    highest-scoring aspects.
    """
    taxonomy, reviews = Taxonomy.load(), read_reviews()
    unlabelled_reviews = reviews[~reviews["review_id"].isin(read_labels()["review_id"])]
    texts = build_distinct_clauses(unlabelled_reviews)["text"].tolist()[:N_SENTENCES]
    terms = find_explicit_terms(texts, taxonomy)
    # `extraction_counts` is the number of matched terms, with the shape (sentences, aspects).
    has_one_aspect = (terms.extraction_counts > 0).sum(axis=1) == 1
    explicit_set = _build_training_set(
        texts, np.where(has_one_aspect, terms.extraction_counts.argmax(axis=1), -1), taxonomy
    )
    training_sets = {"Explicit": explicit_set}
    for name, vectoriser in (("SCDV", SCDV()), ("encoder", SentenceEncoder())):
        aspect_indices = retrieve_implicit_aspects(terms, vectoriser.fit_transform(texts), taxonomy)
        training_sets[f"Retrieved by {name}"] = retrieved_set = _build_training_set(
            texts, aspect_indices, taxonomy
        )
        training_sets[f"Explicit, and retrieved by {name}"] = explicit_set + retrieved_set

    labels = read_label_split("fintech-labels.csv", use_tuning_split)
    # "overall" is the fallback aspect, for an opinion about no specific aspect.
    implicit_labels = labels[(labels["implicit"] == "True") & (labels["aspect"] != "overall")]
    test_reviews = reviews[reviews["review_id"].isin(implicit_labels["review_id"])]
    rows = []
    for name, training_set in training_sets.items():
        directory = work_directory / "implicit" / name
        if not directory.exists():
            FineTuningJob(taxonomy, training_set).train_encoder(training_set, directory)
        rows.append(
            _evaluate_encoder(
                name, len(training_set.texts), directory, test_reviews, labels, taxonomy
            )
        )
    n_built_in_examples = len(build_labelled_training_set(taxonomy).texts)
    rows.append(
        _evaluate_encoder(
            "Written examples (default)",
            n_built_in_examples,
            BUNDLED_ENCODER_DIRECTORY,
            test_reviews,
            labels,
            taxonomy,
        )
    )
    print_table(f"Implicit pairs ({len(implicit_labels)})", rows)


def _build_training_set(
    texts: list[str], aspect_indices: np.ndarray, taxonomy: Taxonomy
) -> TrainingSet:
    """Label each text with its index in `aspect_indices`, and drop those whose index is -1."""
    rows = np.flatnonzero(aspect_indices >= 0)
    training_set = TrainingSet.from_unlabelled_texts([texts[row] for row in rows], taxonomy)
    training_set.mention_targets[range(len(rows)), aspect_indices[rows]] = 1
    return training_set


def _evaluate_encoder(
    name: str,
    n_sentences: int,
    directory: Path,
    test_reviews: pd.DataFrame,
    labels: pd.DataFrame,
    taxonomy: Taxonomy,
) -> dict[str, object]:
    """Return the table row with top-k accuracy, where k is a review's labelled aspect count."""
    encoder, clauses = FineTunedEncoder.load(directory), build_clause_table(test_reviews["text"])
    # The slice drops the last column, which is for "any opinion" and not for an aspect.
    logits = compute_logits(encoder.encode(clauses["text"].tolist()), encoder.mention_weights)[
        :, :ANY_OPINION_COLUMN
    ]
    review_ids = test_reviews["review_id"].to_numpy()[clauses["review"]]
    candidate_aspects = sorted(set(labels["aspect"]) - {"", "overall"})
    review_logits = (
        pd.DataFrame(logits, review_ids, taxonomy.aspect_ids)[candidate_aspects]
        .groupby(level=0)
        .max()
    )
    n_aspects = labels.groupby("review_id")["aspect"].nunique()[review_logits.index]
    is_top_k = review_logits.rank(axis=1, ascending=False).le(n_aspects, axis=0).stack()
    predictions = is_top_k[is_top_k].index.to_frame(index=False, name=["review_id", "aspect"])
    specific_labels = labels[labels["aspect"] != "overall"]
    # Implicit recall ignores polarity, so "mixed" is only a placeholder.
    accuracy = BootstrapMetrics(
        specific_labels, predictions.assign(polarity="mixed")
    ).compute_implicit_recall()
    return {
        "Trained on": name,
        "Sentences": f"{n_sentences:,}",
        "Accuracy": format_with_interval(accuracy, ".2f"),
    }
