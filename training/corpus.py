"""The bundled encoder's training examples: labelled real reviews, and model-written ones.

The real reviews are those of the Bank-Review data set of the Federal University Lokoja
(Apache-2.0): https://huggingface.co/datasets/Federal-University-Lokoja/Bank-Review. `labels.csv`
identifies a review by the first 13 characters of `uuid5(NAMESPACE_OID, content)`.
"""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from uuid import NAMESPACE_OID, uuid5

import numpy as np
import pandas as pd

from softabsa.named.readout import ANY_OPINION_COLUMN, ANY_PROBLEM_ID, OutputLayout
from softabsa.taxonomy.schema import Taxonomy
from softabsa.utils.arrays import Floats

TRAINING_DIRECTORY = Path(__file__).parent
LABELS_FILE, EXAMPLES_DIRECTORY = TRAINING_DIRECTORY / "labels.csv", TRAINING_DIRECTORY / "examples"
HELD_OUT_BANK = "unionBank"  # left out of training, to choose settings on
# These problems apply only to a review that names no more specific one.
GENERAL_PROBLEM_IDS = ("app_does_not_work", "broken_by_update", "error_message", "many_bugs")
OTHER_PROBLEM = "other"  # the label of a specific problem that the catalogue lacks
UNKNOWN_PROBLEMS, UNKNOWN_ASPECTS = "?problems", "?aspects"

type Example = tuple[str, list[str]]
"""A text and its labels: pairs such as `login-`, problem ids, and the two `UNKNOWN_` markers."""


def read_real_examples(reviews: pd.DataFrame) -> list[Example]:
    """Return those of `reviews` that `LABELS_FILE` labels. Their texts are in `content`."""
    labels = pd.read_csv(LABELS_FILE, index_col="review_id", keep_default_na=False)
    labels_by_id = {
        review_id: [*pairs.split(), *(f"{id_}-" for id_ in critical.split()), *problems.split()]
        for review_id, pairs, critical, problems in labels.itertuples()
    }
    texts_by_id = {str(uuid5(NAMESPACE_OID, text))[:13]: text for text in reviews["content"]}
    return [(text, labels_by_id[id_]) for id_, text in texts_by_id.items() if id_ in labels_by_id]


def read_written_examples() -> list[Example]:
    """Return the model-written reviews of `EXAMPLES_DIRECTORY`."""
    lines = (
        line.partition("|")
        for file in sorted(EXAMPLES_DIRECTORY.glob("*.txt"))
        for line in file.read_text(encoding="utf-8").splitlines()
        if not line.startswith("#")
    )
    return [(text, labels.split()) for labels, _, text in lines]


def list_aspect_examples(taxonomy: Taxonomy) -> list[Example]:
    """Return the examples of `taxonomy`. The problems of those with a complaint are unknown."""
    examples: list[Example] = []
    for example in taxonomy.load_labelled_examples():
        pairs = [aspect_id + "-+"[is_positive] for aspect_id, is_positive in example.opinions]
        has_complaint = any(pair.endswith("-") for pair in pairs)
        examples.append((example.text, pairs + [UNKNOWN_PROBLEMS] * has_complaint))
    return examples


def list_catalogue_examples(taxonomy: Taxonomy) -> list[Example]:
    """Return the catalogue's examples, and the vague complaints, which report no problem."""
    return [
        (text, [problem.id, f"{problem.aspect_id}-", UNKNOWN_ASPECTS])
        for problem in taxonomy.problems
        for text in problem.examples
    ] + [(text, [UNKNOWN_ASPECTS]) for text in taxonomy.vague_complaints]


def build_targets(examples: Sequence[Example], layout: OutputLayout) -> Floats:
    """Return a row per example and a column per output of `layout`, with NaN for unknown."""
    aspect_columns = {aspect_id: column for column, aspect_id in enumerate(layout.aspect_ids)}
    problem_columns = {problem_id: column for column, problem_id in enumerate(layout.problem_ids)}
    # The last axis is (negative, positive).
    has_opinion = np.zeros((len(examples), layout.mentions.stop, 2))
    has_problem = np.zeros((len(examples), len(problem_columns)))
    for row, (_, labels) in enumerate(examples):
        for label in labels:
            if label.endswith(("-", "+")):
                columns = [aspect_columns[label[:-1]], ANY_OPINION_COLUMN]
                has_opinion[row, columns, int(label.endswith("+"))] = 1
            elif label in problem_columns:
                has_problem[row, problem_columns[label]] = 1
        is_specific = (label in problem_columns or label == OTHER_PROBLEM for label in labels)
        has_problem[row, problem_columns[ANY_PROBLEM_ID]] = any(
            set(compress(labels, is_specific)).difference(GENERAL_PROBLEM_IDS)
        )
    mentions = has_opinion.max(axis=2)
    for targets, marker in ((mentions, UNKNOWN_ASPECTS), (has_problem, UNKNOWN_PROBLEMS)):
        is_unknown = np.array([marker in labels for _, labels in examples])
        targets[is_unknown[:, None] & (targets == 0)] = np.nan
    with np.errstate(invalid="ignore"):  # 0 / 0 is NaN: the polarity is unknown
        polarities = has_opinion[..., 1] / has_opinion.sum(axis=2)
    return np.hstack([mentions, polarities, has_problem], dtype=np.float16)
