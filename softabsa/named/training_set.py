"""Mention and polarity targets, built from the taxonomy and from user labels.

The fallback aspect is the taxonomy's optional catch-all for opinions that have no other aspect.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from softabsa.named.readout import ANY_OPINION_COLUMN
from softabsa.predictions import P_POSITIVE_BY_POLARITY
from softabsa.taxonomy.schema import LabelledExample, Taxonomy
from softabsa.taxonomy.terms import TermMatcher
from softabsa.text.clauses import TEST_SPLIT, assign_splits, normalise_text
from softabsa.text.words import tokenise_words
from softabsa.utils.arrays import Bools, Floats, Ints

# An aspect with fewer examples is also trained on the reviews that contain its terms.
MIN_LABELLED_EXAMPLES_PER_ASPECT = 30
ASPECT_EXAMPLE_REPEAT_COUNT = 3  # each of an aspect's `examples` is added this many times
TERM_MASKING_RATE = 0.2  # probability per text
MIN_WORDS_FOR_MASKING = 8

# The `is_positive` values of each polarity. A mixed mention counts as one opinion of each sign.
BINARY_LABELS_BY_POLARITY = {"positive": (True,), "negative": (False,), "mixed": (True, False)}


@dataclass(frozen=True)
class TrainingSet:
    """Texts with targets of shape (texts, aspects + 1), where NaN means unknown."""

    texts: list[str]
    mention_targets: Floats
    """1 if the text mentions the aspect, and 0 if not."""
    polarity_targets: Floats
    """Probability that the opinion is positive."""
    label_counts: Ints
    """Per column, the number of labelled texts. Term matches are not counted."""

    @classmethod
    def from_unlabelled_texts(cls, texts: Sequence[str], taxonomy: Taxonomy) -> TrainingSet:
        """Return `texts` with mention targets of 0 and unknown polarity."""
        shape = len(texts), len(taxonomy.aspects) + 1
        mention_targets = np.zeros(shape, np.float32)
        polarity_targets = np.full(shape, np.nan, np.float32)
        return cls(list(texts), mention_targets, polarity_targets, np.zeros(shape[1], int))

    def __add__(self, other: TrainingSet) -> TrainingSet:
        return TrainingSet(
            self.texts + other.texts,
            np.concatenate([self.mention_targets, other.mention_targets]),
            np.concatenate([self.polarity_targets, other.polarity_targets]),
            self.label_counts + other.label_counts,
        )

    def select(self, rows: Ints) -> TrainingSet:
        """Return the examples in `rows`, with `label_counts` unchanged."""
        texts = [self.texts[row] for row in rows]
        return TrainingSet(
            texts, self.mention_targets[rows], self.polarity_targets[rows], self.label_counts
        )

    def list_opinion_words(self) -> list[str]:
        """Return the sorted words of the texts that have an opinion."""
        rows = np.flatnonzero(self.mention_targets[:, ANY_OPINION_COLUMN] == 1)
        return sorted({word for row in rows for word in tokenise_words(self.texts[row])})

    def has_too_few_labels(self) -> Bools:
        """Return whether each column has fewer labels than `MIN_LABELLED_EXAMPLES_PER_ASPECT`."""
        return self.label_counts < MIN_LABELLED_EXAMPLES_PER_ASPECT


def build_labelled_training_set(
    taxonomy: Taxonomy, labels: pd.DataFrame | None = None
) -> TrainingSet:
    """Combine the examples of `taxonomy` with the `labels` outside the test split.

    `labels` has the columns `text`, `aspect_id` and `polarity`.
    """
    training_set = build_training_set_from_examples(
        taxonomy.load_labelled_examples(), taxonomy
    ) + build_training_set_from_aspects(taxonomy)
    if labels is None:
        return training_set
    training_labels = labels[assign_splits(labels["text"]) != TEST_SPLIT]
    examples = [
        LabelledExample(
            text,
            tuple(
                (aspect_id, is_positive)
                for aspect_id, polarity in zip(rows["aspect_id"], rows["polarity"], strict=True)
                for is_positive in BINARY_LABELS_BY_POLARITY.get(polarity, ())
            ),
            neutral_aspect_ids=tuple(rows.loc[rows["polarity"] == "neutral", "aspect_id"]),
        )
        for text, rows in training_labels.groupby("text")
    ]
    return training_set + build_training_set_from_examples(examples, taxonomy)


def build_training_set_from_examples(
    examples: Sequence[LabelledExample], taxonomy: Taxonomy
) -> TrainingSet:
    """Convert `examples` to targets. An aspect id not in `taxonomy` counts only as an opinion."""
    training_set = TrainingSet.from_unlabelled_texts(
        [normalise_text(example.text) for example in examples], taxonomy
    )
    aspect_indices = taxonomy.aspect_indices
    # The last axis is (negative, positive).
    has_label = np.zeros((*training_set.mention_targets.shape, 2))
    for row, example in enumerate(examples):
        for aspect_id, is_positive in example.opinions:
            columns = [aspect_indices.get(aspect_id, ANY_OPINION_COLUMN), ANY_OPINION_COLUMN]
            has_label[row, columns, int(is_positive)] = 1
    totals = has_label.sum(axis=2)
    training_set.mention_targets[:] = totals > 0
    training_set.label_counts[:] = (totals > 0).sum(axis=0)
    np.divide(has_label[..., 1], totals, out=training_set.polarity_targets, where=totals > 0)

    # An aspect that no example uses was unknown to the annotator, so its term matches are used.
    is_unused = ~training_set.mention_targets[:, :ANY_OPINION_COLUMN].any(axis=0)
    has_term = TermMatcher.from_taxonomy(taxonomy).count_terms(training_set.texts) > 0
    _add_mentions(training_set, has_term & is_unused & (totals[:, [ANY_OPINION_COLUMN]] > 0))
    if taxonomy.fallback_index is not None:
        is_fallback = np.zeros_like(has_term)
        training_set.mention_targets[:, taxonomy.fallback_index] = 0
        has_aspect = training_set.mention_targets[:, :ANY_OPINION_COLUMN].any(axis=1)
        is_fallback[:, taxonomy.fallback_index] = (totals[:, ANY_OPINION_COLUMN] > 0) & ~has_aspect
        _add_mentions(training_set, is_fallback)
    for row, example in enumerate(examples):
        neutral_columns = [
            aspect_indices[id_] for id_ in example.neutral_aspect_ids if id_ in aspect_indices
        ]
        training_set.mention_targets[row, neutral_columns] = np.nan
    return training_set


def _add_mentions(training_set: TrainingSet, is_mentioned: Bools) -> None:
    """Add mentions in place, each with the overall polarity of its text."""
    training_set.mention_targets[:, :ANY_OPINION_COLUMN][is_mentioned] = 1
    np.copyto(
        training_set.polarity_targets[:, :ANY_OPINION_COLUMN],
        training_set.polarity_targets[:, [ANY_OPINION_COLUMN]],
        where=is_mentioned,
    )


def build_training_set_from_aspects(taxonomy: Taxonomy) -> TrainingSet:
    """Return each aspect's name, description and examples as mentions with unknown polarity."""
    entries = [
        (aspect_index, normalise_text(text))
        for aspect_index, aspect in enumerate(taxonomy.aspects)
        for text in (
            aspect.name,
            aspect.description,
            *aspect.examples * ASPECT_EXAMPLE_REPEAT_COUNT,
        )
        if text
    ]
    aspect_indices, texts = zip(*entries, strict=True)
    training_set = TrainingSet.from_unlabelled_texts(texts, taxonomy)
    has_term = TermMatcher.from_taxonomy(taxonomy).count_terms(texts) > 0
    training_set.mention_targets[:, :ANY_OPINION_COLUMN][has_term] = np.nan
    training_set.mention_targets[:, ANY_OPINION_COLUMN] = np.nan
    training_set.mention_targets[range(len(texts)), aspect_indices] = 1
    return training_set


def mask_terms(training_set: TrainingSet, taxonomy: Taxonomy, rng: random.Random) -> TrainingSet:
    """Return copies of some examples without one term, so that the context implies its aspect."""
    matcher, rows, texts = TermMatcher.from_taxonomy(taxonomy), [], []
    for row, text in enumerate(training_set.texts):
        words, spans = tokenise_words(text), matcher.extract_terms(text)
        if spans and len(words) >= MIN_WORDS_FOR_MASKING and rng.random() < TERM_MASKING_RATE:
            span = rng.choice(spans)
            rows.append(row)
            texts.append(" ".join([*words[: span.start], "_", *words[span.stop :]]))
    return replace(training_set.select(np.array(rows, int)), texts=texts)


@dataclass(frozen=True)
class UserLabels:
    """User-labelled texts with targets of shape (texts, aspects + 1), where NaN means unknown."""

    texts: list[str]
    """Original texts, not normalised."""
    mention_targets: Floats
    """1 if the text mentions the aspect, and 0 if not."""
    polarity_targets: Floats
    """Probability that the opinion is positive."""
    is_test: Bools
    """Whether each text is held out for evaluation. No weights are fitted to those."""

    @classmethod
    def from_taxonomy_and_labels(
        cls, taxonomy: Taxonomy, labels: pd.DataFrame | None
    ) -> UserLabels:
        """Combine `labels` with the user's examples and counter-examples in `taxonomy`.

        `labels` has the columns `text`, `aspect_id` and `polarity`, and must list all the aspects
        of each text.
        """
        label_rows = (
            [] if labels is None else labels[["text", "aspect_id", "polarity"]].values.tolist()
        )
        # A complete label lists all the aspects of its text. A partial one decides only one aspect.
        complete_labels = label_rows + [
            [example.text, aspect_id, "positive" if is_positive else "negative"]
            for example in taxonomy.load_user_examples()
            for aspect_id, is_positive in example.opinions or [(None, False)]
        ]
        partial_labels = [
            (text, column, is_mentioned)
            for column, aspect in enumerate(taxonomy.aspects)
            # `is_mentioned` is 0 for a counter-example and 1 for an example.
            for is_mentioned, texts in enumerate([aspect.counter_examples, aspect.examples])
            for text in texts
        ]
        texts = sorted({label[0] for label in (*complete_labels, *partial_labels)})
        row_by_text = {text: row for row, text in enumerate(texts)}
        mention_targets, polarity_targets = _build_targets(complete_labels, row_by_text, taxonomy)
        for text, column, is_mentioned in partial_labels:
            mention_targets[row_by_text[text], column] = is_mentioned
        is_in_labels = pd.Index(texts).isin([text for text, *_ in label_rows])
        is_test = is_in_labels & (assign_splits(texts) == TEST_SPLIT)
        return cls(texts, mention_targets, polarity_targets, is_test)

    def select(self, rows: Bools) -> UserLabels:
        """Return the labels of the texts in the mask `rows`."""
        texts = [self.texts[row] for row in np.flatnonzero(rows)]
        return UserLabels(
            texts, self.mention_targets[rows], self.polarity_targets[rows], self.is_test[rows]
        )

    @property
    def n_training_texts(self) -> int:
        """The number of texts outside the test split whose labels list all their aspects."""
        return int((~np.isnan(self.mention_targets[:, ANY_OPINION_COLUMN]) & ~self.is_test).sum())


def _build_targets(
    labels: list[list[str | None]], row_by_text: dict[str, int], taxonomy: Taxonomy
) -> tuple[Floats, Floats]:
    """Return mention and polarity targets from `labels`, rows of [text, aspect_id, polarity]."""
    shape, aspect_indices = (len(row_by_text), len(taxonomy.aspects) + 1), taxonomy.aspect_indices
    mention_targets = np.full(shape, np.nan, np.float32)
    mention_targets[[row_by_text[str(text)] for text, *_ in labels]] = 0
    totals, counts = np.zeros(shape), np.zeros(shape)
    for text, aspect_id, polarity in labels:
        if pd.isna(aspect_id):
            continue
        row, column = row_by_text[str(text)], aspect_indices.get(str(aspect_id), ANY_OPINION_COLUMN)
        if polarity in P_POSITIVE_BY_POLARITY:
            totals[row, [column, ANY_OPINION_COLUMN]] += P_POSITIVE_BY_POLARITY[polarity]
            counts[row, [column, ANY_OPINION_COLUMN]] += 1
        elif column != ANY_OPINION_COLUMN:
            mention_targets[row, column] = np.nan  # a neutral mention
    mention_targets[counts > 0] = 1
    polarity_targets = np.divide(totals, counts, out=np.full(shape, np.nan), where=counts > 0)
    return mention_targets, polarity_targets.astype(np.float32)
