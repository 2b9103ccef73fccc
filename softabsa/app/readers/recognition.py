"""Assignment of a table's columns to review fields, by the words of their headers and by values."""

import re
from collections.abc import Callable, Mapping, Sequence

import pandas as pd

from softabsa.app.readers.columns import is_filled
from softabsa.app.readers.headers import (
    HEADER_RULES,
    REQUIRED_FIELDS,
    compute_header_key,
    split_header,
)
from softabsa.app.readers.values import (
    APP_IDENTIFIER_PATTERN,
    APP_LINK_PATTERN,
    PACKAGE_NAME_PATTERN,
    PLAY_REVIEW_ID_PATTERN,
    STORE_LINK_PATTERN,
    TIME_OF_DAY_PATTERN,
    extract_reply_dates,
    parse_count,
    parse_country_codes,
    parse_dates,
    parse_stars,
    parse_store_names,
)
from softabsa.exceptions import SoftabsaError

# `time_of_day` is appended to a date that has none. `submitted_at` and `device` only generate the
# id of a Play Console rating without text, and `apple_only` identifies a row as Apple's.
FIELDS = (*HEADER_RULES, "time_of_day", "submitted_at", "device", "apple_only")
MAPPABLE_FIELDS = [field for field in FIELDS if field != "apple_only"]
SAMPLE_CELLS = 200  # the number of a column's filled cells that are checked

# These fields are found by whole headers, and their columns may hold another field too.
_HEADER_KEYS = {
    "submitted_at": {"reviewsubmitdateandtime"},
    "device": {"device"},
    "apple_only": {"isedited", "imrating", "reviewernickname", "votesum", "imvotesum"},
}
# A column whose values all match one of these patterns holds that field, whatever its header.
_IDENTIFYING_PATTERNS = {
    "store": (
        r"(?i)ios|android|apple|google|(?:(?:google[ _-]?)?play|(?:apple[ _-]?)?app[ _-]?store)"
        r"(?:[ _-]?store)?"
    ),
    "app_id": (
        rf"(?:com|org|net|io|app|[a-z]{{2}}\.\w+)(?:\.[A-Za-z]\w*)+|id\d{{9,10}}|{APP_LINK_PATTERN}"
    ),
}


def _is_date(cells: pd.Series) -> pd.Series:
    try:
        return parse_dates(extract_reply_dates(cells), order="day-first").notna() | (
            parse_dates(cells, order="month-first").notna()
        )
    except SoftabsaError:  # raised again later if this column is selected
        return is_filled(cells)


# For each field, a function that returns a mask of the cells that are plausible values of it.
_VALUE_CHECKS: dict[str, Callable[[pd.Series], pd.Series]] = {
    "text": lambda cells: ~cells.str.fullmatch(r"[\d\s.,:/-]+|https?://\S+|(?i:true|false)"),
    "stars": lambda cells: cells.map(parse_stars).isin(range(11)),
    "reviewed_at": _is_date,
    "replied_at": _is_date,
    "link": lambda cells: cells.str.match(STORE_LINK_PATTERN),
    "app_id": lambda cells: cells.str.fullmatch(APP_IDENTIFIER_PATTERN),
    "review_id": lambda cells: ~cells.duplicated() | cells.str.fullmatch(PLAY_REVIEW_ID_PATTERN),
    "store": lambda cells: pd.Series(parse_store_names(cells).notna().any(), cells.index),
    "country": lambda cells: parse_country_codes(cells).notna(),
    "app_version": lambda cells: cells.str.contains(r"\d") & ~cells.str.contains(r"-\d\d-|/"),
    "thumbs_up": lambda cells: cells.map(parse_count).notna(),
}


def check_mapping(mapping: Mapping[str, str]) -> None:
    """Raise if `mapping` (--map) has an unknown field, or would store a private column."""
    for field, header in mapping.items():
        if field not in MAPPABLE_FIELDS:
            raise SoftabsaError(
                f"Unknown field {field!r} in --map. Use one of {', '.join(MAPPABLE_FIELDS)}."
            )
        words = set(split_header(header))
        is_personal = words & {"author", "user", "avatar"} and (
            words & {"id", "link", "image", "photo", "avatar"} or _matches("author", header)
        )
        # A survey's "Response" may be the review, but a "Developer Response" is a reply.
        is_reply = len(words) > 1 and _matches("reply", header)
        is_stored = field not in ("author", "reply", "replied_at")
        if is_stored and (is_personal or is_reply) and not _matches("text", header):
            raise SoftabsaError(
                f"The column {header!r} in --map can identify a person, so it is never stored."
            )


def find_missing_fields(headers: Sequence[str], mapping: Mapping[str, str]) -> list[str]:
    """Return the required and mapped fields for which `headers` has no separate column."""
    indices = {
        field: _find_mapped_indices(headers, mapping[field])
        if field in mapping
        else [index for index, header in enumerate(headers) if _matches(field, header)]
        for field in (*REQUIRED_FIELDS, *filter(mapping.get, mapping))
    }
    return [field for field, field_indices in indices.items() if not field_indices]


def recognise_columns(
    columns: Sequence[pd.Series], mapping: Mapping[str, str]
) -> dict[str, list[pd.Series]]:
    """Return the candidate columns of each of `FIELDS`, in order of preference.

    The name of each of `columns` is its header. `mapping` overrides a field's header; "" omits it.
    """
    headers = [str(cells.name) for cells in columns]
    samples = [cells[is_filled(cells)].head(SAMPLE_CELLS) for cells in columns]
    indices = {field: _find_mapped_indices(headers, header) for field, header in mapping.items()}
    for field in ("time_of_day", *HEADER_RULES):
        if field not in indices:
            assigned_indices = {index for group in indices.values() for index in group}
            indices[field] = _select_columns(
                field, {i: cells for i, cells in enumerate(samples) if i not in assigned_indices}
            )
    if "review_id" not in mapping:
        indices["review_id"] = [
            index for index in indices["review_id"] if not _is_vendor_id(columns[index], columns)
        ]
    for field, keys in _HEADER_KEYS.items():
        indices.setdefault(
            field, [i for i, header in enumerate(headers) if compute_header_key(header) in keys]
        )
    return {field: [columns[index] for index in indices[field]] for field in FIELDS}


def _matches(field: str, header: str) -> bool:
    return HEADER_RULES[field].rank_header(header) is not None


def _find_mapped_indices(headers: Sequence[str], mapped_header: str) -> list[int]:
    key = compute_header_key(mapped_header)
    return [i for i, header in enumerate(headers) if key and compute_header_key(header) == key][:1]


def _select_columns(field: str, samples: Mapping[int, pd.Series]) -> list[int]:
    """Return the keys of the `samples` that hold `field`, best first.

    Columns with plausible values are preferred, then headers without unknown words. A column with
    other values, or with none, is selected only if its header leaves no doubt, so that its values
    are reported as invalid.
    """
    ranks = {}
    for index, cells in samples.items():
        header, words = str(cells.name), set(split_header(str(cells.name)))
        rank = HEADER_RULES["reviewed_at" if field == "time_of_day" else field].rank_header(header)
        pattern = _IDENTIFYING_PATTERNS.get(field)
        if pattern and len(cells) and cells.str.fullmatch(pattern).all():
            rank = (0, 0)
        if rank is None or not _is_possible(field, words, cells):
            continue
        n_unknown_words, keyword_index = rank
        check_values = _VALUE_CHECKS.get(field, is_filled)
        is_plausible = len(cells) > 0 and check_values(cells).mean() > 0.5
        if is_plausible or (n_unknown_words == 0 and _is_unambiguous(field, words, cells)):
            # An empty text column is valid: the file has only star-only ratings.
            tier = (not (is_plausible or (field == "text" and cells.empty)), n_unknown_words)
            ranks[index] = tier, _compute_priority(field, words, cells), keyword_index
    indices = sorted(ranks, key=ranks.__getitem__)
    return [index for index in indices if ranks[index][0] == ranks[indices[0]][0]]


def _is_possible(field: str, words: set[str], cells: pd.Series) -> bool:
    """Return whether a column that matches the header rule of `field` can hold that field."""
    is_repetitive: bool = 0 < cells.nunique() <= len(cells) / 2
    match field:
        case "time_of_day":
            return bool(cells.str.match(TIME_OF_DAY_PATTERN).mean() > 0.5)
        case "replied_at" | "reply":  # "developer" alone is the developer's name
            return not words <= {"developer", "app", "store"}
        case "app_id" if words.isdisjoint({"app", "apple", "product", "track", "query"}):
            # Review ids may resemble app ids, but do not repeat.
            is_app = bool(cells.str.fullmatch(f"{PACKAGE_NAME_PATTERN}|{APP_LINK_PATTERN}").any())
            if words == {"id"}:
                return is_app and is_repetitive
            return "review" not in words and (is_app or is_repetitive)
        case "app_name":  # a "product" alone may be one of an app's services
            return words != {"product"} and "review" not in words
        case "author":  # a "name" alone may be the app's
            return words != {"name"} or not is_repetitive
    return True


def _is_unambiguous(field: str, words: set[str], cells: pd.Series) -> bool:
    """Return whether a header with `words` holds `field` even if `cells` are implausible."""
    match field:
        case "link" | "store":
            return len(cells) == 0
        case "replied_at":
            return "date" in words
        case "app_id":
            return "app" in words
        case "review_id":
            return words <= {"review", "id"}
        case "app_version":
            return "version" in words
    return True


def _compute_priority(field: str, words: set[str], cells: pd.Series) -> tuple[bool, ...]:
    """Return a sort key for equally plausible columns of `field`. False sorts first."""
    match field:
        case "reviewed_at":
            # Play dates a review by its last edit, but a plain "updated" may be a crawl's time,
            # and "created" or "timestamp" the time at which a database row was inserted.
            is_update = "update" in words
            return (
                not (is_update and "review" in words),
                is_update,
                "review" not in words,
                bool(re.search("creat|timestamp|^time$", compute_header_key(str(cells.name)))),
                not words & {"iso", "utc"},
            )
        case "stars":  # an "app rating" may be the mean, and a "rating count" the number of ratings
            return (bool(words & {"app", "store", "count"}),)
        case "app_id":
            return (not cells.str.fullmatch(PACKAGE_NAME_PATTERN).any(), "store" not in words)
        case "review_id":  # a plain "id" may be the exporting vendor's
            is_play_id = cells.str.fullmatch(PLAY_REVIEW_ID_PATTERN).any()
            return not is_play_id, words <= {"review", "id"}, "review" not in words
        case "app_name":
            return ("name" not in words,)
        case "title":
            return ("review" not in words,)
    return ()


def _is_vendor_id(ids: pd.Series, columns: Sequence[pd.Series]) -> bool:
    """Return whether the first of `ids` is a number that ends a link to a site that is no store."""
    first_id: str = ids.iloc[0] if len(ids) else ""
    pattern = rf"https?://(?![^/]*(?:apple|google)\.com/).*\D{first_id}/?"
    return first_id.isdecimal() and any(re.fullmatch(pattern, cells.iloc[0]) for cells in columns)
