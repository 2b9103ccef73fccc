"""Type coercion, text normalisation and masking for a batch of reviews."""

import re
import unicodedata

import pandas as pd

from softabsa.app.ingestion.masking import mask_column
from softabsa.app.ingestion.name_masking import mask_author_name
from softabsa.app.readers.columns import rewrite_matching_texts
from softabsa.app.readers.formats import replace_surrogates

# ANSI colour sequences, control characters and byte order marks.
_UNPRINTABLE_PATTERN = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f-\x9f\ufeff]")
# RE2 pattern that selects the texts to pass to `_normalise_text`.
_NORMALISATION_PREFILTER_PATTERN = (
    r"[\x00-\x1f\x7f-\xa0\x{300}-\x{36f}\x{2028}\x{2029}\x{feff}]|^\pZ|\pZ$"
)
# Accepts a letter prefix (G2.1.7, R12), but not a user name from a misaligned column (Kofi99).
_APP_VERSION_PATTERN = (
    r"(?:(?i:build|release|version|beta)[ .:_-]*|[A-Za-z]{0,2}[ ._-]?|[\w./ -]{0,30}\d\.)"
    r"\d[\w.+()/ -]{0,60}"
)
_OPTIONAL_COLUMNS = [
    "store",
    "country",
    "author",
    "title",
    "app_version",
    "thumbs_up",
    "replied_at",
]


def clean_reviews(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the review columns of `frame` with their types coerced and their texts cleaned.

    An unparsable value becomes null. The text of a star-only rating stays "", not null.
    `author` is masked in the title and text, and then discarded. If that changes the text that
    identifies the review, `key_text` is that text as a source without authors gives it. Only its
    hash is stored.
    """
    null_column = pd.Series(index=frame.index, dtype="str")
    frame = frame.assign(**{name: null_column for name in _OPTIONAL_COLUMNS if name not in frame})
    store = coerce_to_text(frame["store"]).fillna("play")
    version = coerce_to_text(frame["app_version"]).str.strip()
    thumbs_up = pd.to_numeric(frame["thumbs_up"], errors="coerce")
    authors = coerce_to_text(frame["author"])
    titles, texts = (clean_texts(coerce_to_text(frame[name])) for name in ("title", "text"))
    masked_titles, masked_texts = _mask_authors(titles, authors), _mask_authors(texts, authors)
    is_title_key = texts.fillna("") == ""
    key_texts = texts.where(~is_title_key & (texts != masked_texts))
    return pd.DataFrame(
        {
            "review_id": prefix_apple_ids(coerce_to_text(frame["review_id"]), store),
            "app_id": coerce_to_text(frame["app_id"]),
            "store": store,
            "country": coerce_to_text(frame["country"]).str.lower(),
            "reviewed_at": _coerce_to_timestamp(frame["reviewed_at"]),
            "stars": pd.to_numeric(frame["stars"], errors="coerce").astype(float),
            "title": masked_titles,
            "text": masked_texts,
            "key_text": key_texts.fillna(titles.where(is_title_key & (titles != masked_titles))),
            "app_version": version.where(version.str.fullmatch(_APP_VERSION_PATTERN)),
            "thumbs_up": thumbs_up.where(thumbs_up.between(0, 2**31 - 1)).astype(float),
            "replied_at": _coerce_to_timestamp(frame["replied_at"]),
        }
    )


def prefix_apple_ids(ids: pd.Series, stores: pd.Series) -> pd.Series:
    """Prefix the `ids` of Apple reviews with "apple-", so that they cannot collide with Play's.

    Ids that have the prefix, and the "noid-" ids generated for rows without one, are unchanged.
    """
    is_apple = stores == "apple"
    if not is_apple.any():
        return ids
    return ids.mask(is_apple & ~ids.str.match("apple-|noid-"), "apple-" + ids)


def clean_texts(texts: pd.Series) -> pd.Series:
    """Normalise whitespace and Unicode in `texts`, then mask personal data."""
    return mask_column(
        rewrite_matching_texts(texts, _NORMALISATION_PREFILTER_PATTERN, _normalise_text)
    )


def coerce_to_text(values: pd.Series) -> pd.Series:
    """Return `values` with the string dtype. A value that is not a string becomes null."""
    if values.dtype == "str":
        return values
    texts = [replace_surrogates(value) if isinstance(value, str) else None for value in values]
    return pd.Series(texts, index=values.index, dtype="str")


def _mask_authors(texts: pd.Series, authors: pd.Series) -> pd.Series:
    """Mask each of `authors` in the element of `texts` at the same position."""
    positions = (texts.notna() & authors.notna()).to_numpy().nonzero()[0]
    masked_by_position = {
        position: masked_text
        for position, text, author in zip(
            positions, texts.iloc[positions], authors.iloc[positions], strict=True
        )
        if (masked_text := mask_author_name(text, author)) != text
    }
    if masked_by_position:
        texts = texts.copy()
        texts.iloc[list(masked_by_position)] = list(masked_by_position.values())
    return texts


def _normalise_text(text: str) -> str:
    lines = _UNPRINTABLE_PATTERN.sub("", text).replace("\xa0", " ").splitlines()
    return unicodedata.normalize("NFC", "\n".join(line.rstrip() for line in lines).strip())


def _coerce_to_timestamp(values: pd.Series) -> pd.Series:
    times = pd.to_datetime(values, errors="coerce", utc=True, format="ISO8601")
    return times.dt.tz_localize(None).dt.floor("s").astype("datetime64[us]")
