"""The words and passages by which derived data is recognised as coming from an erased text."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import combinations

from softabsa.app.storage.warehouse import Connection
from softabsa.text.clauses import list_passage_bounds, normalise_text, split_clauses
from softabsa.text.words import STOP_WORDS, is_english_word, lemmatise_word

MIN_PASSAGE_WORDS = 3
MIN_DISTINCTIVE_TEXT_WORDS = 6  # as for `forgotten_versions.is_text_distinctive`
MIN_COPIED_EXCERPT_WORDS = 10  # a shorter excerpt can equal a user's own sentence by chance
MIN_IDENTIFIER_DIGITS = 6  # a shorter number is an amount, an error code or a ticket
MAX_COMBINED_CLAUSES = 10  # bounds the number of clause subsets, which is exponential

_WORD_PATTERN = re.compile(r"[^\W_]+")
_TOKEN_PATTERN = re.compile(r"\w+|[^\w\s]")
# A capitalised word that is inside a sentence, or that precedes another capitalised word.
_PROPER_NOUN_PATTERN = re.compile(r"(?<=[\w,] )[A-Z][a-z]+|[A-Z][a-z]+(?= [A-Z][a-z])")
_STORED_WORDS_SQL = r"regexp_extract_all(lower(text), '[\pL\pN]+')"


class ErasedWords:
    """The words of erased texts. `db` must no longer hold those texts in `review_versions`.

    Attributes:
        texts: The erased texts.
        unique_words: Their words and lemmas that no stored review contains, except stop words.
        names: The unique words that may identify a person: proper nouns, long numbers and words
            outside the English dictionary, unlike "covered".
    """

    def __init__(self, db: Connection, texts: Iterable[str], exempt_text: str) -> None:
        """The words and clauses of `exempt_text`, such as the taxonomy's, are not traces."""
        self._db = db
        self.texts = sorted(set(texts))
        self._joined_texts = {_join_words(text) for text in self.texts}
        joined_exempt_text = _join_words(exempt_text)
        self._passages = {
            _join_words(clause)
            for text in self.texts
            for clause in split_clauses(text)
            if len(split_words(clause)) >= MIN_PASSAGE_WORDS
            and _join_words(clause) not in joined_exempt_text
        }
        words = {
            word for text in self.texts for word in split_words(f"{text} {normalise_text(text)}")
        }
        words |= {lemmatise_word(word) for word in words}
        stored_words = db.execute(
            f"select distinct word from (select unnest({_STORED_WORDS_SQL}) as word"
            " from review_versions) where word in (select unnest(?::varchar[]))",
            [list(words)],
        ).fetchall()
        words -= {word for (word,) in stored_words} | STOP_WORDS | set(joined_exempt_text.split())
        self.unique_words = {word for word in words if len(word) > 2}
        proper_nouns = {
            noun.lower() for text in self.texts for noun in _PROPER_NOUN_PATTERN.findall(text)
        }
        self.names = {
            word for word in self.unique_words if word in proper_nouns or _is_identifier(word)
        }

    def has_trace(self, content: str) -> bool:
        """Return whether `content` has a unique word, or a whole clause of an erased text."""
        joined_content = _join_words(content)
        return not self.unique_words.isdisjoint(joined_content.split()) or any(
            passage in joined_content for passage in self._passages
        )

    def has_distinctive_text(self, content: str) -> bool:
        """Return whether `content` has a whole erased text of six or more words."""
        joined_content = _join_words(content)
        return any(
            text in joined_content and len(text.split()) >= MIN_DISTINCTIVE_TEXT_WORDS
            for text in self._joined_texts
        )

    def has_name(self, content: str) -> bool:
        """Return whether `content` has one of `names`."""
        return not self.names.isdisjoint(split_words(content))

    def remove_names(self, text: str) -> str:
        """Return `text` without `names`. A text that has none is returned unchanged."""
        if not self.has_name(text):
            return text
        rest = _WORD_PATTERN.sub(lambda match: "" if self.has_name(match[0]) else match[0], text)
        return " ".join(rest.split())

    def is_unique_excerpt(self, text: str) -> bool:
        """Return whether the words of `text` occur in an erased text and in no stored review."""
        words = _join_words(text)
        if not words.strip() or not any(words in erased for erased in self._joined_texts):
            return False
        return not self._db.execute(
            "select 1 from review_versions"
            f" where contains(' ' || array_to_string({_STORED_WORDS_SQL}, ' ') || ' ', ?) limit 1",
            [words],
        ).fetchall()

    def is_copy(self, sentence: str) -> bool:
        """Return whether a user's `sentence` repeats too much of an erased text to be their own."""
        is_whole_text = _join_words(sentence) in self._joined_texts
        min_words = MIN_DISTINCTIVE_TEXT_WORDS if is_whole_text else MIN_COPIED_EXCERPT_WORDS
        return len(split_words(sentence)) >= min_words and self.is_unique_excerpt(sentence)


def split_words(text: str) -> list[str]:
    """Return the lower-case words of `text`."""
    return _WORD_PATTERN.findall(unicodedata.normalize("NFKC", text).lower())


def list_encodable_texts(text: str) -> set[str]:
    """Return the strings that a pipeline stage may encode for the review `text`.

    They are the text, every token span of its clauses, their lemmas, and its passages.
    """
    quotes = split_clauses(text)
    clauses = [normalise_text(quote) for quote in quotes]
    strings = {text, normalise_text(text), *quotes, *map(lemmatise_word, split_words(text))}
    for clause in clauses:
        tokens = list(_TOKEN_PATTERN.finditer(clause))
        strings |= {
            clause[first.start() : last.end()]
            for index, first in enumerate(tokens)
            for last in tokens[index:]
        }
    return strings | {
        " ".join(subset[start:stop])
        for subset in _list_clause_subsets(clauses)
        for start, stop in list_passage_bounds(subset)
    }


def _list_clause_subsets(clauses: Sequence[str]) -> list[Sequence[str]]:
    """Return the subsets of `clauses` that can be a review's readable ones, in their order."""
    if len(clauses) > MAX_COMBINED_CLAUSES:
        sizes = range(len(clauses) - 2, len(clauses) + 1)
    else:
        sizes = range(1, len(clauses) + 1)
    return [subset for size in sizes for subset in combinations(clauses, size)]


def _join_words(text: str) -> str:
    """Return the words of `text` with a space on both sides of each, for whole-word searches."""
    return f" {' '.join(split_words(text))} "


def _is_identifier(word: str) -> bool:
    return len(word) >= MIN_IDENTIFIER_DIGITS if word.isdigit() else not is_english_word(word)
