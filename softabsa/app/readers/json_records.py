"""Extraction of flat review records from JSON files and from the app stores' JSON responses."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from softabsa.app.readers.headers import HEADER_RULES
from softabsa.app.readers.values import APP_IDENTIFIER_PATTERN

JsonRecord = dict[str, Any]
# A review from Apple's feed or the Play Developer API, fetched or read from a file. Each value is
# the app store's unparsed text, or None if it is missing or has the wrong type. Reply texts are
# omitted. Ingestion masks `author` in the text, and discards it.
StoreJsonRow = dict[str, str | None]

# The column for the key of a record's list, in an object with several lists. Like a sheet's name,
# that key may be the name of an app or a store.
SECTION_COLUMN = "(section)"

_WHITESPACE_PATTERN = re.compile(r"\s*")
# Keys under which a wrapper (a JSON object that encloses the records) holds its list of records.
_RECORD_LIST_KEYS = ("reviews", "reviews_data", "data", "results", "items", "records", "entry")
# The keys of a record from Apple's feed or the Play Developer API that its parser reads.
_PARSED_KEYS = {"id", "updated", "author", "title", "content", "im:rating", "im:version"}
_PARSED_KEYS |= {"im:voteSum", "reviewId", "authorName", "comments"}
# The fields for which a value in a wrapper object applies to every record in its list.
_SHARED_FIELDS = ("app_id", "app_name", "store", "country")


def parse_json_records(text: str) -> list[Iterator[JsonRecord]]:
    """Return one lazy iterator of flat records per candidate layout, the most likely first.

    `text` is one JSON document or several concatenated ones, as in JSON Lines.
    """
    # Keep numbers as strings: version 1.10 is not 1.1.
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, strict=False)
    documents = []
    position = 0
    while (position := _skip_whitespace(text, position)) < len(text):
        document, position = decoder.raw_decode(text, position)
        documents.append(document)
    return [
        map(_flatten_record, find_records(documents))
        for find_records in (_find_top_level_records, _find_nested_records, _find_keyed_records)
    ]


def parse_apple_feed_page(page: Mapping[str, Any]) -> list[StoreJsonRow]:
    """Return the reviews in one `page` of Apple's feed.

    A single entry is not wrapped in a list. In old pages the first entry describes the app.
    """
    entries = _get_nested(page, "feed", "entry") or []
    entries = entries if isinstance(entries, list) else [entries]
    return [
        parse_apple_feed_entry(entry) for entry in entries if _get_nested(entry, "im:name") is None
    ]


def parse_apple_feed_entry(entry: Any) -> StoreJsonRow:
    """Return the review fields of one `entry` of Apple's feed."""
    return {
        "store": "apple",
        "review_id": _get_text(entry, "id", "label"),
        "reviewed_at": _get_text(entry, "updated", "label"),
        "stars": _get_text(entry, "im:rating", "label"),
        "author": _get_text(entry, "author", "name", "label"),
        "title": _get_text(entry, "title", "label"),
        "text": _get_text(entry, "content", "label"),
        "app_version": _get_text(entry, "im:version", "label"),
        "thumbs_up": _get_text(entry, "im:voteSum", "label"),
    }


def parse_developer_api_review(review: Any) -> StoreJsonRow:
    """Return the fields of one `review` in a Play Developer API `reviews.list` response."""
    comment, reply = _get_comment(review, "userComment"), _get_comment(review, "developerComment")
    # The "text" key may hold a translation.
    text = _get_text(comment, "originalText") or _get_text(comment, "text")
    title, body = text.split("\t", 1) if text and "\t" in text else (None, text)
    return {
        "store": "play",
        "review_id": _get_text(review, "reviewId"),
        "reviewed_at": _get_last_modified(comment),
        "stars": _get_text(comment, "starRating"),
        "author": _get_text(review, "authorName"),
        "title": title,
        "text": body,
        "app_version": _get_text(comment, "appVersionName"),
        "thumbs_up": _get_text(comment, "thumbsUpCount"),
        "replied_at": _get_last_modified(reply),
    }


def is_developer_api_review(record: Any) -> bool:
    """Return whether `record` has the structure of a Play Developer API review."""
    return _get_comment(record, "userComment") is not None


def _skip_whitespace(text: str, position: int) -> int:
    return _WHITESPACE_PATTERN.match(text, position).end()  # type: ignore[union-attr]


def _find_top_level_records(value: Any) -> Iterator[JsonRecord]:
    """Yield the records of a list, a known wrapper object, a columnar table or a single record."""
    if isinstance(value, list):
        for item in value:
            yield from _find_top_level_records(item)
    elif not isinstance(value, dict) or "im:name" in value:  # the app entry in Apple's old feed
        return
    elif isinstance(feed := value.get("feed"), dict):
        yield from _find_top_level_records(feed.get("entry"))
    elif (items := _get_record_list(value)) is not None:
        yield from _add_shared_fields(value, _find_top_level_records(items))
    elif _is_column_oriented(value):
        row_labels = next(iter(value.values()))
        yield from ({key: column[label] for key, column in value.items()} for label in row_labels)
    else:
        yield value


def _find_nested_records(wrappers: Iterable[Any]) -> Iterator[JsonRecord]:
    """Yield the records of lists under any key. A key that identifies an app becomes `app_id`."""
    for wrapper in wrappers:
        if isinstance(wrapper, list):
            yield from _find_nested_records(wrapper)
        elif isinstance(wrapper, dict) and _get_record_list(wrapper) is not None:
            yield from _find_top_level_records(wrapper)
        elif isinstance(wrapper, dict):
            for key, value in wrapper.items():
                if not isinstance(value, list | dict):
                    continue
                records = (
                    _find_top_level_records(value)
                    if isinstance(value, list)
                    else _find_nested_records([value])
                )
                is_app = re.fullmatch(APP_IDENTIFIER_PATTERN, key)
                for record in _add_shared_fields(wrapper, records):
                    section = f"{key}/{record.get(SECTION_COLUMN, '')}"
                    yield (
                        {"app_id": key} | record if is_app else record | {SECTION_COLUMN: section}
                    )


def _find_keyed_records(documents: list[Any]) -> Iterator[JsonRecord]:
    """Yield the records of objects that map ids or row numbers to records."""
    for document in documents:
        if isinstance(document, dict):
            yield from (value for value in document.values() if isinstance(value, dict))


def _get_record_list(wrapper: JsonRecord) -> list[Any] | None:
    return next(
        (wrapper[key] for key in _RECORD_LIST_KEYS if isinstance(wrapper.get(key), list)), None
    )


def _is_column_oriented(value: JsonRecord) -> bool:
    """Return whether `value` is `{column: {row label: cell}}`, the default layout of pandas."""
    first_column = next(iter(value.values()), None)
    return (
        len(value) > 1
        and isinstance(first_column, dict)
        and "im:rating" not in value  # an entry of Apple's feed has a similar structure
        and not any(isinstance(cell, dict) for cell in first_column.values())
        and all(
            isinstance(cells, dict) and cells.keys() == first_column.keys()
            for cells in value.values()
        )
    )


def _add_shared_fields(wrapper: JsonRecord, records: Iterator[JsonRecord]) -> Iterator[JsonRecord]:
    shared_fields = {
        key: value
        for key, value in wrapper.items()
        if not isinstance(value, list)
        and key != "id"
        and not (isinstance(value, dict) and any(isinstance(item, list) for item in value.values()))
        and any(HEADER_RULES[field].rank_header(key) for field in _SHARED_FIELDS)
    }
    return (shared_fields | record for record in records)


def _flatten_record(record: JsonRecord) -> JsonRecord:
    """Return `record` with nested values under dotted keys, and app store fields parsed."""
    if not any(isinstance(value, dict | list) for value in record.values()):
        return record
    row: JsonRecord = {}
    if "im:rating" in record:  # an entry of Apple's feed
        row = parse_apple_feed_entry(record)
    elif is_developer_api_review(record):
        row = parse_developer_api_review(record)
    if row:
        row["review_title"] = row.pop("title")  # a "title" header may hold an author's name
        record = {key: value for key, value in record.items() if key not in _PARSED_KEYS}
    for path, value in _iter_leaves(record):
        row.setdefault(".".join(path), value)
    return row


def _iter_leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield the key path and value of each scalar in `value`. Paths omit list indices."""
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _iter_leaves(child, (*path, key))
    elif not isinstance(value, list):
        yield path, value
    elif all(isinstance(item, str) and item.isdecimal() for item in value):
        yield path, ", ".join(value)  # Java serialises a date as a list of its components
    else:
        for item in value:
            if isinstance(item, dict):
                yield from _iter_leaves(item, path)


def _get_comment(review: Any, comment_type: str) -> Any:
    comments = _get_nested(review, "comments")
    candidates = (
        (_get_nested(comment, comment_type) for comment in comments)
        if isinstance(comments, list)
        else ()
    )
    return next(filter(None, candidates), None)


def _get_last_modified(comment: Any) -> str | None:
    seconds = _get_text(comment, "lastModified", "seconds")
    if not (seconds and seconds.isdecimal() and len(seconds) <= 10):
        return None
    return datetime.fromtimestamp(int(seconds), UTC).isoformat()


def _get_text(value: Any, *path: str) -> str | None:
    leaf = _get_nested(value, *path)
    return str(leaf) if isinstance(leaf, str | int | float) else None


def _get_nested(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value
