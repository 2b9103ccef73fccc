"""Tokenisation, lemmatisation, and three successively stricter word filters.

A content word is not a stop word. A subject word is a content word that is not in GENERAL_WORDS
("great", "app"). A specific word is a subject word that is not in VAGUE_WORDS ("problem", "fix").
"""

import re
from functools import lru_cache
from importlib.resources import files

import simplemma

_WORD_PATTERN = re.compile(r"[^\W_]+(?:'[^\W_]+)?")

# The Glasgow Information Retrieval Group's list, as in scikit-learn, without the words that name
# subjects in fintech reviews: amount, bill, call, detail, interest, name and system.
STOP_WORDS = frozenset(files(__package__).joinpath("stop_words.txt").read_text().split())

# Lemmas that express sentiment or name the product as a whole, and so identify no subject.
_GENERAL_LEMMAS = """
    absolutely actually amaze amazing app application appreciate apps awesome awful bad bank banking
    beautiful best better big bless bravo brilliant company congratulation cool disappoint
    disappointing enjoy excellent exceptional experience extremely fantastic far fine god good great
    guy happy hate highly horrible idea impress impressive job just kudos like lot love lovely make
    mobile nice ok okay outstanding overall perfect pls plz poor pretty proud quite really recommend
    rubbish satisfy say star super superb terrible thank thanks thing think totally truly useless
    wonderful worse worst wow
"""
GENERAL_WORDS = frozenset(_GENERAL_LEMMAS.split())

# Lemmas that occur in complaints about any subject, and so do not distinguish between subjects.
_VAGUE_LEMMAS = """
    able ago annoy annoying anymore anytime asap ask attention bother cant check come compare
    complain complaint completely correct correctly crap currently day didnt disappointed
    disappointment disgust disgusting doesnt dont especially everyday expect face fail fix fraud
    frustrate frustrating frustration function functional garbage give going gonna happen hell hello
    help hi hope im improve improvement issue ive kind kindly know let life literally look ma mess
    month need nonsense pathetic people possible problem properly rate rating reason regret resolve
    review right sad scam seriously service shame shit simply sir solution solve soon sorry stupid
    suck team tell terribly time tired today trash trouble try unable understand urgent urgently use
    user want waste way week wont work world wrong year yesterday zero
"""
_CURRENCIES = "cedi cedis ghc ghs naira ksh shilling"
VAGUE_WORDS = frozenset(f"{_VAGUE_LEMMAS} {_CURRENCIES}".split())


def tokenise_words(text: str) -> list[str]:
    """Split normalised `text` into words, preserving contractions and non-ASCII letters."""
    return _WORD_PATTERN.findall(text)


@lru_cache(maxsize=2**18)
def lemmatise_word(word: str) -> str:
    """Return the lower-case English lemma of `word`."""
    return simplemma.lemmatize(word, lang="en").lower()


@lru_cache(maxsize=2**18)
def is_english_word(word: str) -> bool:
    """Return whether `word` is in simplemma's English dictionary."""
    return simplemma.is_known(word, lang="en")


def extract_content_words(text: str) -> list[str]:
    """Return the lemmas of normalised `text`, excluding stop words, contractions and numbers."""
    return [
        lemmatise_word(word)
        for word in tokenise_words(text)
        if len(word) > 1 and word.isalpha() and word not in STOP_WORDS
    ]


def extract_subject_words(text: str) -> list[str]:
    """Return the content words of normalised `text`, excluding GENERAL_WORDS."""
    return [word for word in extract_content_words(text) if word not in GENERAL_WORDS]


def extract_specific_words(text: str) -> list[str]:
    """Return the subject words of normalised `text`, excluding VAGUE_WORDS."""
    return [word for word in extract_subject_words(text) if word not in VAGUE_WORDS]


def has_subject(text: str) -> bool:
    """Return whether `text` has a subject word and at least a third of its words are English."""
    tokens = tokenise_words(text)
    has_subject_word = any(map(_is_subject_word, tokens))
    return has_subject_word and 3 * sum(map(is_english_word, tokens)) >= len(tokens)


def has_specific_subject(text: str) -> bool:
    """Return whether `text` passes `has_subject` and has a specific word, unlike "fix this"."""
    return has_subject(text) and bool(extract_specific_words(text))


@lru_cache(maxsize=2**18)
def _is_subject_word(word: str) -> bool:
    return bool(extract_subject_words(word))
