"""Text normalisation, clause splitting, and the train/validation/test split of reviews.

A clause is the unit of text that is clustered, searched and checked for its language.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import batched, pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from softabsa.utils.hashing import hash_texts

MAX_CLAUSE_WORDS = 48
MIN_CLAUSE_WORDS = 3
MAX_PASSAGE_WORDS = 90  # approximately the number of tokens that an encoder reads in one pass

TRAIN_SPLIT, VALIDATION_SPLIT, TEST_SPLIT = "train", "validation", "test"
# Indexed by the last decimal digit of a text's hash.
_SPLIT_BY_LAST_DIGIT = np.array([TRAIN_SPLIT] * 7 + [VALIDATION_SPLIT] + [TEST_SPLIT] * 2)

POSITIVE_EMOTICON, NEGATIVE_EMOTICON = ":)", ":("

_POSITIVE_EMOJI = set(
    "😀😃😄😁😆😊☺🙂😇🥰😍🤩😘😗😚😙😋🤗😎🥳😻👍👌👏🙌💪🤝✌🫶"
    "❤♥❣💕💖💗💓💞💘💝💙💚💛💜🧡🤍💯🎉🔥✅✔🏆🥇⭐🌟"
)
_NEGATIVE_EMOJI = set("😠😡🤬😤😞😔😟😕🙁☹😣😖😫😩😢😭😥😓😰😒🙄😑😏🤮🤢🥺😪🤦👎🖕💔💩👿❌🚫🗑🚮")
_EMOJI_SEQUENCE = re.compile("[\u2300-\u2bff\U0001f000-\U0001faff\u200d\ufe0f]+")

# Unicode names of styled letters that NFKC does not fold, unlike bold, italic, circled and wide.
_STYLED_LETTER_NAME = re.compile(
    r"(?:LATIN LETTER SMALL CAPITAL|NEGATIVE (?:CIRCLED|SQUARED) LATIN CAPITAL LETTER) ([A-Z])"
)
# Combining overlines, underlines and strike-throughs, and zero-width characters.
_DECORATIVE_CHARACTER = re.compile("[\u00ad\u0305\u0332-\u0338\u033f\u200b\u2060\ufeff]")
_REPEATED_CHARACTER = re.compile(r"(\D)\1{2,}")

_CLAUSE_BOUNDARY = re.compile(
    r"""
      (?<=[.!?;…።])(?<!\be\.g\.)(?<!\bi\.e\.)\s    # the end of a sentence
    | (?<=[a-z]{2}[.!?])(?=[A-Z][a-z])             # the same, with the space omitted
    | \n
    | (?:\s|(?<=[,.]))(?=(?i:but|however|although)\b)
    """,
    re.VERBOSE,
)


def coerce_texts(texts: Sequence[str]) -> list[str]:
    """Return `texts` as a list of strings, with missing values replaced by the empty string."""
    if isinstance(texts, str):
        raise ValueError(f"`texts` must be a sequence of reviews; got the string {texts[:40]!r}.")
    return ["" if pd.isna(text) else str(text) for text in texts]


def build_clause_table(reviews: Iterable[str]) -> pd.DataFrame:
    """Return one row per clause: `review` (index), `quote` (verbatim) and `text` (normalised)."""
    rows = [
        (review_index, clause, normalise_text(clause))
        for review_index, review in enumerate(reviews)
        for clause in split_clauses(review)
    ]
    return pd.DataFrame(rows, columns=["review", "quote", "text"]).astype({"review": int})


def split_clauses(review: str) -> list[str]:
    """Split `review` into clauses, preserving its words and their order.

    A fragment of fewer than MIN_CLAUSE_WORDS words, such as "Why?", is merged with a neighbour.
    A clause of more than MAX_CLAUSE_WORDS words is split into chunks of that length.
    """
    clauses: list[list[str]] = []
    for segment in _split_at_boundaries(review):
        words = segment.split()
        if clauses and min(len(words), len(clauses[-1])) < MIN_CLAUSE_WORDS:
            clauses[-1] += words
        elif words:
            clauses.append(words)
    return [
        " ".join(chunk)
        for words in clauses
        for chunk in batched(words, MAX_CLAUSE_WORDS, strict=False)
    ]


def _split_at_boundaries(review: str) -> list[str]:
    """Find boundaries in the normalised characters, and split the original text at them."""
    text = "\n".join(" ".join(line.split()) for line in review.split("\n"))
    if text.isascii():
        return _CLAUSE_BOUNDARY.split(text)
    normalised = [normalise_character(character) for character in text]
    # The offset in `text` of each character of the normalised text.
    original_offsets = [offset for offset, letters in enumerate(normalised) for _ in letters]
    original_offsets.append(len(text))
    split_offsets = [
        original_offsets[boundary.start()]
        for boundary in _CLAUSE_BOUNDARY.finditer("".join(normalised))
    ]
    return [text[start:stop] for start, stop in pairwise([0, *split_offsets, len(text)])]


def list_passage_bounds(clauses: Sequence[str]) -> list[tuple[int, int]]:
    """Return the start and stop of each run of `clauses` that fits in `MAX_PASSAGE_WORDS` words."""
    starts, word_count = [0], 0
    for index, clause in enumerate(clauses):
        clause_length = clause.count(" ") + 1
        if index and word_count + clause_length > MAX_PASSAGE_WORDS:
            starts.append(index)
            word_count = 0
        word_count += clause_length
    return list(pairwise([*starts, len(clauses)]))


def normalise_text(text: str) -> str:
    """Normalise case, styled letters, emoji, whitespace and repeated letters ("sooooo")."""
    lower_case_text = normalise_letters(text).lower().replace("’", "'")
    return _REPEATED_CHARACTER.sub(r"\1\1", " ".join(replace_emoji(lower_case_text).split()))


def normalise_letters(text: str) -> str:
    """Return `text` in NFKC form, with styled letters folded and decorations removed."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFKC", "".join(map(normalise_character, text)))


@lru_cache(maxsize=2**14)
def normalise_character(character: str) -> str:
    """Return the unstyled form of `character`: empty for a decoration, longer for a ligature."""
    if _DECORATIVE_CHARACTER.match(character):
        return ""
    if name_match := _STYLED_LETTER_NAME.fullmatch(unicodedata.name(character, "")):
        return name_match[1].lower()
    return unicodedata.normalize("NFKC", character)


def replace_emoji(text: str) -> str:
    """Replace each emoji sequence with POSITIVE_EMOTICON, NEGATIVE_EMOTICON, both, or spaces."""
    return _EMOJI_SEQUENCE.sub(_convert_to_emoticons, text)


def _convert_to_emoticons(sequence: re.Match[str]) -> str:
    emoji = set(sequence[0])
    positive = POSITIVE_EMOTICON * bool(emoji & _POSITIVE_EMOJI)
    negative = NEGATIVE_EMOTICON * bool(emoji & _NEGATIVE_EMOJI)
    return f" {positive} {negative} "


def assign_splits(reviews: Iterable[str]) -> NDArray[np.str_]:
    """Assign each review to train, validation or test (70/10/20) by its normalised text's hash."""
    return np.asarray(
        _SPLIT_BY_LAST_DIGIT[hash_texts(map(normalise_text, reviews), salt="side") % 10]
    )
