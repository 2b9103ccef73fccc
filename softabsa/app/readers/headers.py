"""Matching of column headers to review fields by their words, and header normalisation."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache

REQUIRED_FIELDS = ("text", "stars", "reviewed_at")
MAX_HEADER_LENGTH = 100  # a longer cell is a value

# Each key replaces the words that it lists, so that the rules need only one word per meaning.
_SYNONYMS = {
    "app": "application",
    "app id": "package bundle",
    "author": "reviewer nickname writer autor",
    "comment": "comments",
    "count": "counts number num no total",
    "date": "datetime timestamp time at on day epoch millis ms unix",
    "developer": "dev owner",
    "id": "uuid guid identifier",
    "like": "likes thumb thumbs helpful helpfulness useful upvote upvotes vote votes",
    "link": "url uri href permalink",
    "posted date": "created creation published publication submit submitted submission written",
    "rating": "ratings rate rated",
    "reply": "replies replied response responded answer answered",
    "review": "reviews reviewed",
    "star": "stars",
    "store": "platform source market marketplace",
    "title": "subject headline heading",
    "update date": "updated modified edited",
    "user": "customer client",
    "version": "ver",
}
_REPLACEMENTS = {word: key.split() for key, words in _SYNONYMS.items() for word in words.split()}
# Words that any field's header may have.
_NEUTRAL_WORDS = {"review", "the", "of", "and", "in", "im", "since", "value"}
# Words that mark a column as no review field: derived, about the export, or about something else.
_EXCLUDING_WORDS = set(
    "translated translation sentiment predicted average avg scraped scrape crawled fetched "  # noqa: SIM905
    "extracted collected imported exported ingested inserted loaded retrieved current latest down "
    "not image photo avatar language length delta device android ios sdk api zone".split()
)
_TEXT_WORDS = "content text review body comment feedback snippet message description verbatim"
_DATE_WORDS = "date posted update last iso utc gmt local"


@dataclass(frozen=True)
class HeaderRule:
    """The words of the headers of one field. Each string is a space-separated list of words."""

    keywords: str
    """A header must have one of these. Earlier ones are preferred."""
    qualifiers: str = ""
    """A header may also have these, but no other word that this module knows."""
    max_unknown_words: int = 0

    def rank_header(self, header: str) -> tuple[int, int] | None:
        """Return (number of unknown words, keyword index), or None if `header` does not match."""
        words, keywords = split_header(header), self.keywords.split()
        other_words = set(words) - {*keywords, *self.qualifiers.split()} - _NEUTRAL_WORDS
        if set(keywords).isdisjoint(words) or other_words & _KNOWN_WORDS:
            return None
        # "user review" is a text, but "review user" is not.
        if self.keywords == _TEXT_WORDS and words[-1] in self.qualifiers.split():
            return None
        rank = len(other_words), min(keywords.index(word) for word in words if word in keywords)
        return rank if len(other_words) <= self.max_unknown_words else None


# `recognition.py` checks a matching column's values. "author" and "reply" are never stored.
HEADER_RULES = {
    "text": HeaderRule(_TEXT_WORDS, "user full", 2),
    "stars": HeaderRule("rating star score", "user author app store count out", 3),
    "reviewed_at": HeaderRule("date update posted", f"{_DATE_WORDS} comment user rating", 2),
    "replied_at": HeaderRule("reply developer", f"{_DATE_WORDS} {_TEXT_WORDS} app store", 2),
    "reply": HeaderRule("reply developer", f"{_TEXT_WORDS} app store has is status count"),
    "link": HeaderRule("link", "app store", 2),
    "app_id": HeaderRule("id query", "app name store apple ext external product track", 1),
    "review_id": HeaderRule("id", "store external ext original native google play apple comment"),
    "store": HeaderRule("store os system channel", "app name device", 2),
    "app_name": HeaderRule("app bank company provider product", "name title"),
    "country": HeaderRule("country territory storefront", "code name iso store app author user", 1),
    "title": HeaderRule("title", "comment"),
    "app_version": HeaderRule("version build release", "app name posted date author user", 2),
    "thumbs_up": HeaderRule("sum like", "up count", 2),
    "author": HeaderRule(
        "author user name by", "display profile screen full first last posted date"
    ),
}
_KNOWN_WORDS = _EXCLUDING_WORDS.union(
    *(rule.keywords.split() for rule in HEADER_RULES.values()), ["code", "count"]
)
_VOCABULARY = _KNOWN_WORDS.union(
    _NEUTRAL_WORDS, _REPLACEMENTS, *(rule.qualifiers.split() for rule in HEADER_RULES.values())
)

# Segments of a nested field's path that only wrap a value, such as ".label" in "im:rating.label".
_WRAPPER_SEGMENT_PATTERN = re.compile(
    r"^(?:attributes|node|fields)[./]|^comments\W+(?:\d+\W+)?(?:userComment\W|(?=developerComment))"
    r"|[./](?:label|attributes|\$date|_?seconds|\d+)(?=[./]|$)|\[\d+\]"
)


def compute_name_key(name: str) -> str:
    """Return a comparison key for `name` that ignores case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


@lru_cache(1000)
def compute_header_key(header: str) -> str:
    """Return the comparison key of `header`, ignoring wrapper segments in a nested path."""
    return compute_name_key(_WRAPPER_SEGMENT_PATTERN.sub("", header))


@lru_cache(1000)
def split_header(header: str) -> tuple[str, ...]:
    """Return the words of `header` in lower case, with `_SYNONYMS` replaced and without numbers."""
    if len(header) > MAX_HEADER_LENGTH:
        return ()
    path = _WRAPPER_SEGMENT_PATTERN.sub("", unicodedata.normalize("NFKC", header))
    tokens = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", path).casefold())
    words = (word for token in tokens for word in _split_compound(token) or [token])
    return tuple(part for word in words for part in _REPLACEMENTS.get(word, [word]))


@lru_cache(1000)
def _split_compound(token: str) -> tuple[str, ...] | None:
    """Split a `token` such as "thumbsupcount" into words of `_VOCABULARY`, or return None."""
    if token in _VOCABULARY:
        return (token,)
    for length in range(len(token) - 2, 1, -1):
        if token[:length] in _VOCABULARY and (rest := _split_compound(token[length:])):
            return token[:length], *rest
    return None
