"""Language identification, and selection of the clauses that the encoder supports.

A foreign language is one that is not configured. A mixed review is one that is at least partly in a
foreign language. Twi is a Ghanaian language, and py3langid is a statistical language identifier.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from itertools import groupby
from typing import NamedTuple

import simplemma
from py3langid.langid import MODEL_FILE, LanguageIdentifier
from rapidfuzz.distance import OSA
from rapidfuzz.process import extractOne

from softabsa.text.clauses import normalise_text
from softabsa.text.words import STOP_WORDS, lemmatise_word, tokenise_words


def _parse_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Loanwords that are common in Ghanaian English, and are ignored in language identification.
LOANWORDS = _parse_words("""
    abeg abi agya akwaaba ankasa ayekoo biaa chale charle charley eeh eei eh ei eii hmm kai kakra
    kora koraa kra kraa kwasia masa massa medaase medase nhyira nyame oh omo oo ooh paa papa pii saa
    wae wai yoo
""")
# Words that exist both in English (or West African Pidgin) and in Twi or French.
AMBIGUOUS_WORDS = _parse_words(
    "a am an ba be bi da de den di do e fa he hi ho i ma me mi na no o on pa so to wa we ye"
)

# A Twi negation can invert the polarity of the next English word: "app no nyɛ fast".
TWI_NEGATION_PATTERN = re.compile(r"[ɛε3e]?(?:ny[ɛε3e]|nni|mma|nk[ɔoc])|.*ntumi")

# Marker words, each of which identifies a language, by ISO 639 code ("ak" is Twi).
_MARKERS = {
    "ak": _parse_words("""
        aban aboa abrabo ade adee aden aduane adwen adwuma afe afei afi agye agyimi ahye aka akoa
        akye akyi amma ampa anaa ani anka ano anopa ansa ara asa ase asem atanfo awia awu awurade
        aye baako bayie beba bebree bia biara bibia bibiaa bibini biom biribi biribiara brofo daa
        daabi daakye dabiaa dea dee deen dier dodo ebi efie efiri ene enfa enka enti enye fata fie
        firi fuo gya gyae gyai gye gyimi gyimie gyimii hia hunu hwan hwe hwee hye hyehye ka kae kama
        kasa keka ketewa krom kum kwa kyere maa mede mefa meho menko menni mente mentumi menua mepa
        mepe meye meyem mfa mfoni mma mmaa mmienu mmoa mmom mo mogya mpo mu mua nam nanka nanso nda
        ne nea nie nim nipa nka nko nkoaa nkwasia nna nni nnim nnipa nom nsa nsem nso nsu nsuo nte
        ntem nti ntumi nu nya nyansa nye nyinaa obaa obi obia obiaa obiara ohia onua onyame oye sei
        seisei sika sua suro tua tumi twa wagyimi wahu wani wate wei wiase wo woa wode wogye woho
        wom womo wonni wontumi wope wose woye wu wura yem yen yenni yi yie
    """),
    "fr": _parse_words("""
        argent arnaque aucun avec beaucoup bien bon bonjour bonne c'est cette compte connecter
        depuis des du elle est et facile faire fonctionne génial j'ai j'aime je l'application la le
        lente les mais marche mauvais mauvaise meilleur meilleure merci mes mon n'est nul nulle
        parfait pas peux pour pourquoi pratique problème qui rapide rien toujours tres trop très un
        une vous vraiment ça
    """),
    # Hindi in Latin script, which py3langid assigns to Pidgin, Hausa or Shona.
    "hi": _parse_words("""
        aapka abhi apna aur bahut bakwas bekaar bekar bhi bohot gaya ghatiya hain hota hua kabhi
        kaise karna karo karte kiya koi krna kuch kya kyu lekin liye mein mera mujhe nahi nahin nhi
        raha rahe rahi sabse
    """),
    "sw": _parse_words("""
        asante bora haifanyi haifunguki hakuna hii huduma iko kabisa kazi kutuma kwanini lakini
        mbaya mbona naomba ni nimependa nzuri poa safi sana sawa shida siwezi tafadhali vizuri yangu
    """),
}
_LANGUAGE_BY_MARKER = {word: language for language, words in _MARKERS.items() for word in words}

_TWI_SPELLING = re.compile(
    r"""
      .*[ɛɔεↄͻ].*
    | (?!(?:mp3|v3|3(?:rd|[ap]m|[gm]b|hrs?|min|day))$)
      (?:3?[a-z]+3[a-z3]*|3[a-z]{2,3})  # with 3 for ɛ, as in "y3" and "3ny3"
    | .*(?:ky[ei][a-z]|gy[ae][a-z]|dw[ou]m|nkw[ao]).*  # not in English
    """,
    re.VERBOSE,
)

# The fraction of known words (see LanguageChecker) that a clause requires to be readable.
MIN_KNOWN_FRACTION = 0.4
# Stricter thresholds for the clauses of a mixed review. The second applies to a clause that has a
# subject word (see LanguageChecker) and either MIN_CONSECUTIVE_KNOWN_WORDS consecutive known words
# or, if the foreign language is Twi, any two known words.
MIN_KNOWN_FRACTION_MIXED = 0.75
MIN_KNOWN_FRACTION_MIXED_WITH_SUBJECT = 0.5
MIN_CONSECUTIVE_KNOWN_WORDS = 3

MIN_TYPO_WORD_LENGTH = 4  # a shorter word is never matched by edit distance
MIN_DICTIONARY_WORD_LENGTH = 5  # shorter foreign words often match a rare dictionary entry

# A text with this fraction of its words in the encoder's vocabulary skips py3langid.
MIN_VOCABULARY_FRACTION = 0.75
MIN_TWI_MARKER_FRACTION = 0.2  # a text with this fraction of Twi marker words also skips py3langid
# py3langid assigns short or misspelt English to arbitrary languages, so any language that is not
# listed here or configured has a lower prior and requires more evidence.
LIKELY_LANGUAGES = frozenset(
    {"am", "ar", "en", "es", "fr", "ha", "hi", "ig", "om", "pt", "sw", "yo"}
)
UNLIKELY_LANGUAGE_WEIGHT = 0.1
# py3langid's result is accepted at MIN_LANGUAGE_PROBABILITY for a likely language. It is
# "confident", and accepted for any language, at MIN_CONFIDENT_LANGUAGE_PROBABILITY if the text has
# at least MIN_CONFIDENT_WORD_COUNT words, or no ASCII word.
MIN_LANGUAGE_PROBABILITY = 0.6
MIN_CONFIDENT_LANGUAGE_PROBABILITY = 0.9
MIN_CONFIDENT_WORD_COUNT = 6

# Maps py3langid's labels for Pidgin and for Arabic dialects to the published language code.
_LANGUAGE_ALIASES = {"pcm": "en", "ary": "ar", "arz": "ar"}
_NON_LINGUISTIC_LABEL = "zxx"  # the ISO 639 code for text in no language
_GENERIC_SUBJECTS = ("app", "application")  # subject words for every taxonomy


class LanguageCheckResult(NamedTuple):
    """A review's language, and which of its clauses the encoder supports."""

    language: str | None
    """An ISO 639 code, or None if the text has no words or its language is undetermined."""
    is_readable: list[bool]
    """One flag per clause."""


def get_marker_language(word: str) -> str | None:
    """Return the ISO 639 code that the normalised `word` indicates, or None for a non-marker."""
    return "ak" if _TWI_SPELLING.fullmatch(word) else _LANGUAGE_BY_MARKER.get(word)


def validate_languages(languages: Sequence[str]) -> tuple[str, ...]:
    """Return `languages` as a tuple, or raise ValueError if one has no simplemma dictionary."""
    for language in languages:
        try:
            simplemma.is_known("word", lang=language)
        except ValueError:
            raise ValueError(f"there is no dictionary for the language {language!r}") from None
    return tuple(languages)


class LanguageChecker:
    """Identifies a review's language and flags the clauses that have enough known words.

    A word is known if it is in a dictionary of `languages`, in `vocabulary` or in the taxonomy's
    `terms`, or within edit distance 1 of a word of `vocabulary` or `terms`. A subject word is the
    last word of a term, such as "fees" in "school fees".
    """

    def __init__(
        self, languages: Sequence[str], vocabulary: Iterable[str], terms: Iterable[str] = ()
    ) -> None:
        self._languages = tuple(languages)
        term_words = [tokenise_words(normalise_text(term)) for term in terms]
        subjects = {lemmatise_word(term[-1]) for term in term_words if term}
        self._subjects = subjects.union(_GENERIC_SUBJECTS) - STOP_WORDS - AMBIGUOUS_WORDS
        self._vocabulary = dict.fromkeys(
            [*vocabulary, *(word for term in term_words for word in term)]
        )
        self._is_known = lru_cache(maxsize=2**18)(self._is_known_uncached)
        self._get_foreign_language = lru_cache(maxsize=2**18)(self._get_foreign_language_uncached)

    def check_clauses(self, clauses: Sequence[str]) -> LanguageCheckResult:
        """Check the normalised `clauses` of one review."""
        clause_tokens = [
            [
                word
                for word in tokenise_words(clause)
                if not word.isdigit() and word not in LOANWORDS
            ]
            for clause in clauses
        ]
        review_tokens = [word for tokens in clause_tokens for word in tokens]
        if not review_tokens:
            loanwords = LOANWORDS.intersection(tokenise_words(" ".join(clauses)))
            is_known = all(word in self._vocabulary for word in loanwords)
            return LanguageCheckResult(None, [is_known] * len(clauses))
        language = self._detect_language(review_tokens, clauses)
        if language is None or language in self._languages:
            is_readable = [self._is_readable(tokens) for tokens in clause_tokens]
        else:
            is_readable = [self._is_readable_mixed(tokens, language) for tokens in clause_tokens]
        if any(is_readable):
            supported_language = language if language in self._languages else self._languages[0]
            return LanguageCheckResult(supported_language, is_readable)
        return LanguageCheckResult(None if language in self._languages else language, is_readable)

    def _detect_language(self, tokens: list[str], clauses: Sequence[str]) -> str | None:
        """Return the review's language or, for a mixed review, its foreign language."""
        marker_counts = Counter(filter(None, map(self._get_foreign_language, tokens)))
        marker_language = marker_counts.most_common(1)[0][0] if marker_counts else None
        if self._is_primary_language(tokens):
            return marker_language or self._languages[0]
        # py3langid has no class for Twi, and assigns it to other languages with high probability.
        if marker_language == "ak" and marker_counts["ak"] >= MIN_TWI_MARKER_FRACTION * len(tokens):
            return marker_language
        language, is_confident = _classify_language(tokens, clauses, self._languages)
        if marker_language and (not is_confident or language in (*self._languages, *marker_counts)):
            return marker_language
        # A few personal names are enough to give English a low-confidence foreign label.
        is_mostly_vocabulary = 2 * sum(word in self._vocabulary for word in tokens) > len(tokens)
        return None if is_mostly_vocabulary and not is_confident else language

    def _is_primary_language(self, tokens: list[str]) -> bool:
        """Return whether the vocabulary or dictionary shows `tokens` to be in `languages[0]`.

        This fast path avoids loading and running py3langid for most reviews.
        """
        unknown_words = [word for word in tokens if word not in self._vocabulary]
        if len(unknown_words) <= (1 - MIN_VOCABULARY_FRACTION) * len(tokens):
            return True
        return len(self._languages) == 1 and all(map(self._is_in_dictionary, unknown_words))

    def _is_readable(self, tokens: list[str]) -> bool:
        # Words of one or two letters, such as "me" and "no", occur in many languages.
        counted_words = [word for word in tokens if len(word) > 2] or tokens
        return any(
            sum(map(is_known, counted_words)) >= MIN_KNOWN_FRACTION * len(counted_words)
            for is_known in (self._vocabulary.__contains__, self._is_known)  # cheapest first
        )

    def _is_readable_mixed(self, tokens: list[str], foreign_language: str) -> bool:
        counted_words = [word for word in tokens if word not in AMBIGUOUS_WORDS]
        is_known = [self._is_strictly_known(word, foreign_language) for word in counted_words]
        known_count = sum(is_known)
        if not known_count:
            return False
        has_known_run = max(sum(run) for _, run in groupby(is_known)) >= MIN_CONSECUTIVE_KNOWN_WORDS
        if not has_known_run and any(map(TWI_NEGATION_PATTERN.fullmatch, counted_words)):
            return False
        # Ghanaian reviews often embed English content words in a Twi sentence.
        has_content = has_known_run or (foreign_language == "ak" and known_count > 1)
        if has_content and any(lemmatise_word(word) in self._subjects for word in counted_words):
            return known_count >= MIN_KNOWN_FRACTION_MIXED_WITH_SUBJECT * len(is_known)
        return known_count >= MIN_KNOWN_FRACTION_MIXED * len(is_known)

    def _is_strictly_known(self, word: str, foreign_language: str) -> bool:
        """Return whether `word` is known without typo tolerance, and is not a foreign marker."""
        if self._get_foreign_language(word):
            return False
        # The English dictionary has many Romance words, so it is used only if the rest is Twi.
        use_dictionary = foreign_language == "ak" and len(word) >= MIN_DICTIONARY_WORD_LENGTH
        return word in self._vocabulary or (use_dictionary and self._is_in_dictionary(word))

    def _is_in_dictionary(self, word: str) -> bool:
        return simplemma.is_known(word, lang=self._languages)

    def _get_foreign_language_uncached(self, word: str) -> str | None:
        language = get_marker_language(word)
        return None if language in self._languages else language

    def _is_known_uncached(self, word: str) -> bool:
        if word in self._vocabulary or self._is_in_dictionary(word):
            return True
        return len(word) >= MIN_TYPO_WORD_LENGTH and bool(
            extractOne(word, self._vocabulary.keys(), scorer=OSA.distance, score_cutoff=1)
        )


@cache
def load_language_identifier() -> LanguageIdentifier:
    """Load py3langid's model on first use: it takes about 0.5 s and 100 MB."""
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def _classify_language(
    tokens: list[str], clauses: Sequence[str], configured_languages: Sequence[str]
) -> tuple[str | None, bool]:
    """Return py3langid's language (None if undetermined) and whether it is confident."""
    has_ascii_word = any(map(str.isascii, tokens))
    # Tokenisation drops combining marks, which are the vowels of Indic scripts.
    text = " ".join(tokens if all(map(str.isascii, tokens)) else clauses)
    likely_languages = LIKELY_LANGUAGES.union(configured_languages)
    scores: defaultdict[str, float] = defaultdict(float)
    for label, label_probability in load_language_identifier().rank(text):
        code = _LANGUAGE_ALIASES.get(label, label)
        weight = 1 if code in likely_languages else UNLIKELY_LANGUAGE_WEIGHT
        scores[code] += weight * label_probability
    language = max(scores, key=scores.__getitem__)
    probability = scores[language] / sum(scores.values())
    if language == _NON_LINGUISTIC_LABEL:
        return None, False
    has_enough_text = len(tokens) >= MIN_CONFIDENT_WORD_COUNT or not has_ascii_word
    is_confident = has_enough_text and probability >= MIN_CONFIDENT_LANGUAGE_PROBABILITY
    is_likely = language in likely_languages and probability >= MIN_LANGUAGE_PROBABILITY
    return (language if is_confident or is_likely else None), is_confident
