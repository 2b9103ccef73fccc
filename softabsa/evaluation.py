"""Evaluation of models against labelled reviews: the regression set, comparisons and F1."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from softabsa.data import DATA_DIRECTORY
from softabsa.model.fitted import POOLED_ASPECT_ID, Model
from softabsa.named.training_set import BINARY_LABELS_BY_POLARITY
from softabsa.problems.matching import ProblemMatcher
from softabsa.problems.reports import find_problem_reports
from softabsa.taxonomy.schema import Taxonomy
from softabsa.utils.arrays import Floats
from softabsa.utils.hashing import hash_texts

REGRESSION_SET_FILE = DATA_DIRECTORY / "fintech-exam.txt"
# `review` is the review's index in the file, and `kind` its test category, such as "sarcasm".
REGRESSION_SET_COLUMNS = ["review", "kind", "text", "aspect_id", "polarity", "problem_id"]
EVALUATION_EXAMPLES_PER_ASPECT = 25
N_F1_RESAMPLES = 400  # bootstrap resamples for the confidence interval of F1
_POLARITY_BY_SUFFIX = {"+": "positive", "-": "negative"}


@dataclass(frozen=True)
class Annotations:
    """The labels or the predictions for a set of texts."""

    texts: Sequence[str]
    opinions: pd.DataFrame
    """One row per mention, with the columns `text`, `aspect_id` and `polarity`."""
    problems: pd.DataFrame | None = None
    """Columns: `text` and `problem_id`. None if problems are not annotated."""

    @classmethod
    def from_labels(cls, labels: pd.DataFrame) -> Annotations:
        """Build annotations from `labels`; a null `aspect_id` marks a text with no opinion.

        `labels` has the columns of `opinions` and, optionally, `problem_id`.
        """
        opinions = labels.dropna(subset="aspect_id")[["text", "aspect_id", "polarity"]]
        problems = labels[["text", "problem_id"]].dropna() if "problem_id" in labels else None
        return cls(sorted(set(labels["text"])), opinions, problems)

    def remap_aspect_ids(self, taxonomy: Taxonomy) -> Annotations:
        """Return a copy in which the former ids of renamed aspects become their current ids."""
        current_ids = {
            aspect_id: taxonomy.aspect_ids[index]
            for aspect_id, index in taxonomy.aspect_indices.items()
        }
        opinions = self.opinions.replace({"aspect_id": current_ids})
        return Annotations(self.texts, opinions, self.problems)


@dataclass(frozen=True)
class F1Metrics:
    """Precision, recall and F1 of (aspect, polarity) pairs, with F1's 95% bootstrap interval."""

    n_reviews: int
    precision: float | None
    recall: float | None
    f1: float
    f1_low: float
    f1_high: float


def read_regression_set() -> pd.DataFrame:
    """Return the built-in regression set, with one row per review and label.

    A line of the file is `kind | labels | problem_id | text`, with labels such as `login- fees+`.
    A review with no opinion has one row, with a null `aspect_id`.
    """
    lines = REGRESSION_SET_FILE.read_text(encoding="utf-8").splitlines()
    data_lines = (line for line in lines if line and not line.startswith("#"))
    rows = []
    for review_index, line in enumerate(data_lines):
        kind, labels, problem_id, text = (field.strip() for field in line.split("|"))
        opinions: list[tuple[str | None, str | None]] = [
            (label[:-1], _POLARITY_BY_SUFFIX[label[-1]]) for label in labels.split()
        ]
        rows += [
            (review_index, kind, text, aspect_id, polarity, problem_id or None)
            for aspect_id, polarity in opinions or [(None, None)]
        ]
    return pd.DataFrame(rows, columns=REGRESSION_SET_COLUMNS)


def load_applicable_regression_set(taxonomy: Taxonomy) -> Annotations | None:
    """Return the regression set, or None if under half of the set's aspects are in `taxonomy`."""
    regression_set = Annotations.from_labels(read_regression_set()).remap_aspect_ids(taxonomy)
    aspect_ids = regression_set.opinions["aspect_id"].drop_duplicates()
    return regression_set if aspect_ids.isin(taxonomy.aspect_ids).mean() >= 0.5 else None


def sample_taxonomy_examples(taxonomy: Taxonomy, aspect_ids: Iterable[str]) -> Annotations:
    """Return a deterministic sample of the examples in `taxonomy` for each of `aspect_ids`.

    The examples are training data, so they serve only as a smoke test that detects a broken model.
    """
    rows = [
        (example.text, aspect_id, "positive" if is_positive else "negative")
        for example in taxonomy.load_labelled_examples()
        for aspect_id, is_positive in example.opinions
    ]
    rows += [
        (text, aspect.id, "neutral") for aspect in taxonomy.aspects for text in aspect.examples
    ]
    examples = pd.DataFrame(rows, columns=["text", "aspect_id", "polarity"])
    opinions = Annotations([], examples).remap_aspect_ids(taxonomy).opinions
    candidates = opinions[opinions["aspect_id"].isin(list(aspect_ids))]
    shuffled_opinions = candidates.iloc[np.argsort(hash_texts(candidates["text"]), kind="stable")]
    texts = shuffled_opinions.groupby("aspect_id").head(EVALUATION_EXAMPLES_PER_ASPECT)["text"]
    return Annotations.from_labels(opinions[opinions["text"].isin(texts)])


def predict_annotations(
    model: Model,
    texts: Sequence[str],
    matcher: ProblemMatcher | None = None,
) -> Annotations:
    """Predict the named aspects of `texts` and, if `matcher` is given, their problems.

    `ignore_user_labels` stops a user label from overriding the prediction for the text that it
    labels, so labelled texts can be evaluated.
    """
    predictions = model.read(texts, ignore_user_labels=True)
    # The `review` column of a prediction is an index into `texts`.
    text_by_index = pd.Series(texts, name="text")
    opinions = predictions.mentions.query("kind == 'named'").join(text_by_index, on="review")
    problems = None
    if matcher:
        problems = find_problem_reports(matcher, model, texts, predictions)
        problems = problems.join(text_by_index, on="review")
    return Annotations(texts, opinions[["text", "aspect_id", "polarity"]], problems)


def compare_annotations(
    truth: Annotations, production: Annotations, retrained: Annotations, aspect_ids: Sequence[str]
) -> pd.DataFrame:
    """Return one row per binary target, with its label and both models' predictions.

    The `skill` column names the task: `aspects` (the aspect is mentioned), `polarity` (the opinion
    is positive) or `problems` (the problem is reported). `is_true` is the label, and
    `is_production_true` and `is_retrained_true` are the predictions. Every target has a row under
    POOLED_ASPECT_ID (all aspects together); those of the first two tasks also have a row under
    their own `aspect_id`.
    """
    annotations = {
        "is_true": truth,
        "is_production_true": production,
        "is_retrained_true": retrained,
    }
    texts = _select_comparable_texts(aspect_ids, truth, production, retrained)
    opinions = {column: entry.opinions for column, entry in annotations.items()}
    mentions = _build_indicator_table(opinions, texts, "aspect_id", aspect_ids)
    polarities = pd.concat(
        {column: _binarise_polarity(rows) for column, rows in opinions.items()},
        axis=1,
        join="inner",
    )
    aspect_targets = pd.concat(
        [mentions.assign(skill="aspects"), polarities.reset_index().assign(skill="polarity")]
    )
    targets = [aspect_targets, aspect_targets.assign(aspect_id=POOLED_ASPECT_ID)]
    if (
        truth.problems is not None
        and production.problems is not None
        and retrained.problems is not None
    ):
        reports = {column: entry.problems for column, entry in annotations.items()}
        problem_ids = truth.problems["problem_id"].unique()
        problems = _build_indicator_table(reports, texts, "problem_id", problem_ids)
        targets.append(problems.assign(skill="problems", aspect_id=POOLED_ASPECT_ID))
    return pd.concat(targets)[["skill", "aspect_id", "text", *annotations]]


def compute_f1_metrics(
    truth: Annotations,
    predictions: Annotations,
    aspect_ids: Sequence[str],
    weights: pd.Series | None = None,
) -> F1Metrics:
    """Compute the micro-averaged F1 of (aspect, polarity) pairs, with a Poisson bootstrap.

    `weights` holds sample weights, indexed by text, that correct for non-uniform sampling.
    """
    texts = _select_comparable_texts(aspect_ids, truth, predictions)
    true_pairs, predicted_pairs = (
        _expand_to_binary_labels(entry.opinions) for entry in (truth, predictions)
    )
    correct_pairs = true_pairs.merge(predicted_pairs)
    counts = pd.DataFrame({"n_correct": correct_pairs["text"].value_counts()}).reindex(texts)
    counts = counts.assign(
        n_predicted=predicted_pairs["text"].value_counts(), n_true=true_pairs["text"].value_counts()
    )
    weighted_counts = (
        counts.fillna(0).mul(1 if weights is None else weights[texts], axis=0).to_numpy(float)
    )
    n_correct, n_predicted, n_true = totals = weighted_counts.sum(axis=0)
    resample_weights = np.random.default_rng(0).poisson(size=(N_F1_RESAMPLES, len(texts)))
    low, high = np.quantile(_compute_f1(resample_weights @ weighted_counts), [0.025, 0.975])
    precision, recall = (n_correct / total if total else None for total in (n_predicted, n_true))
    return F1Metrics(len(texts), precision, recall, float(_compute_f1(totals)), low, high)


def _select_comparable_texts(aspect_ids: Sequence[str], *annotations: Annotations) -> list[str]:
    """Return the texts of `annotations[0]` whose aspects are always within `aspect_ids`.

    A text is excluded if any of `annotations` assigns it another aspect, such as a removed one.
    """
    excluded_opinions = pd.concat(entry.opinions for entry in annotations).query(
        "aspect_id not in @aspect_ids"
    )
    return sorted(set(annotations[0].texts) - set(excluded_opinions["text"]))


def _build_indicator_table(
    tables: Mapping[str, pd.DataFrame], texts: Sequence[str], id_column: str, ids: Iterable[str]
) -> pd.DataFrame:
    """Return one row per (text, id), with a column per table: whether it contains that pair."""
    pairs = pd.MultiIndex.from_product([texts, ids], names=["text", id_column])
    indicators = {
        column: pairs.isin(table.set_index(["text", id_column]).index)
        for column, table in tables.items()
    }
    return pd.DataFrame(indicators, index=pairs).reset_index()


def _binarise_polarity(opinions: pd.DataFrame) -> pd.Series:
    """Return whether each non-neutral opinion is positive, indexed by (text, aspect_id)."""
    polar_rows = opinions[opinions["polarity"] != "neutral"].drop_duplicates(["text", "aspect_id"])
    return polar_rows.set_index(["text", "aspect_id"])["polarity"] == "positive"


def _expand_to_binary_labels(opinions: pd.DataFrame) -> pd.DataFrame:
    """Return one row per binary label; a mixed opinion has a positive and a negative row."""
    labels = opinions["polarity"].map(BINARY_LABELS_BY_POLARITY)
    binary_opinions = opinions.assign(polarity=labels).explode("polarity")
    return binary_opinions.dropna().astype(str).drop_duplicates()


def _compute_f1(totals: Floats) -> Floats:
    """Return the F1 of `totals`, whose last axis is (n_correct, n_predicted, n_true)."""
    n_correct, n_predicted, n_true = totals.T
    return np.asarray(2 * n_correct / np.maximum(n_predicted + n_true, 1e-12))
