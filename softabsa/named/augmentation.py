"""Data augmentation for fine-tuning: concatenated examples, removed punctuation, and typos.

A concatenation has parts with known labels and positions. It therefore teaches the encoder to
predict each label separately, to attend to the right part, and to find where a statement begins in
text without punctuation.
"""

import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from softabsa.named.readout import OutputLayout
from softabsa.utils.arrays import Floats, Ints

MAX_PARTS = 4
MAX_CONCATENATED_TOKENS = 90
CONCATENATION_SEPARATORS = (" ", " ", ". ", ". ", ", ", " and ", " also ")
PUNCTUATION_REMOVAL_RATE = 0.3  # probability per text
TYPO_RATE = 0.03  # probability per word

_TRAILING_PUNCTUATION = re.compile(r"(?<=\w)[.,;:!?…]+$")
_SENTENCE_ENDS = tuple(".!?…")


@dataclass(frozen=True)
class AugmentedText:
    """A text that is built from one or more examples. Offsets count characters of `text`."""

    text: str
    part_offsets: list[int]
    statement_offsets: list[int]
    """The offset of each part and sentence after the first."""


def group_rows(
    rows: list[int], token_counts: list[int], concatenation_rate: float, rng: random.Random
) -> Iterator[list[int]]:
    """Yield `rows` in random order, in groups that are each to be concatenated.

    `concatenation_rate` is the probability that a group gets another row.
    """
    remaining_rows = rng.sample(rows, len(rows))
    while remaining_rows:
        group = [remaining_rows.pop()]
        while remaining_rows and len(group) < MAX_PARTS and rng.random() < concatenation_rate:
            token_count = sum(token_counts[row] for row in (*group, remaining_rows[-1]))
            if token_count > MAX_CONCATENATED_TOKENS:
                break
            group.append(remaining_rows.pop())
        yield group


def augment_parts(parts: Sequence[str], rng: random.Random) -> AugmentedText:
    """Concatenate `parts`, add typos, and sometimes remove the punctuation."""
    has_punctuation = rng.random() >= PUNCTUATION_REMOVAL_RATE
    text, part_offsets, statement_offsets = "", [], []
    for part in parts:
        if text:
            separator = rng.choice(CONCATENATION_SEPARATORS)
            keeps_mark = has_punctuation and not text.endswith(_SENTENCE_ENDS)
            text += separator if keeps_mark else separator.lstrip(".,")
            statement_offsets.append(len(text))
        part_offsets.append(len(text))
        for index, word in enumerate(words := part.split(), start=1):
            written_word = word if has_punctuation else _TRAILING_PUNCTUATION.sub("", word)
            text += _add_typo(written_word, rng) + " "
            if word.endswith(_SENTENCE_ENDS) and index < len(words):
                statement_offsets.append(len(text))
        text = text.rstrip()
    return AugmentedText(text, part_offsets, statement_offsets)


def _add_typo(word: str, rng: random.Random) -> str:
    if len(word) < 4 or not word[0].isalpha() or rng.random() >= TYPO_RATE:
        return word
    index = rng.randrange(1, len(word))
    previous_letter, letter = word[index - 1], word[index]
    dropped, wrong_vowel = previous_letter, previous_letter + rng.choice("aeiou")
    swapped, doubled = letter + previous_letter, previous_letter + previous_letter + letter
    [typo] = rng.choices([dropped, wrong_vowel, swapped, doubled], weights=[8, 6, 3, 3])
    return word[: index - 1] + typo + word[index + 1 :]


def combine_targets(part_targets: Floats, layout: OutputLayout, fallback_columns: Ints) -> Floats:
    """Return the targets of concatenations, from those of their parts.

    `part_targets` has the shape (texts, parts, outputs). A text with fewer parts repeats its first.
    Targets are probabilities, or NaN if unknown. A label in `fallback_columns`, such as the
    catch-all aspect, applies to a concatenation only if it applies to every part.
    """
    highest = np.fmax.reduce(part_targets, axis=1)
    targets = np.where(highest > 0.5, highest, part_targets.max(axis=1))
    targets[:, fallback_columns] = part_targets[..., fallback_columns].min(axis=1)
    polarities = part_targets[..., layout.polarities]
    weights = np.nan_to_num(part_targets[..., layout.mentions]) * ~np.isnan(polarities)
    with np.errstate(invalid="ignore"):  # 0 / 0 is NaN: the polarity is unknown
        targets[:, layout.polarities] = np.nansum(weights * polarities, 1) / weights.sum(axis=1)
    return targets
