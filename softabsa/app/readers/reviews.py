"""Merging of the recognised columns of a review export, and parsing of their values."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from zoneinfo import ZoneInfo

import pandas as pd

from softabsa.app.readers.columns import (
    is_filled,
    map_distinct_texts,
    merge_candidate_columns,
    replace_empty_with_null,
)
from softabsa.app.readers.formats import InputFile
from softabsa.app.readers.headers import (
    HEADER_RULES,
    REQUIRED_FIELDS,
    compute_header_key,
    split_header,
)
from softabsa.app.readers.json_records import SECTION_COLUMN
from softabsa.app.readers.origin import (
    check_play_layout,
    detect_section_store,
    detect_stores,
    extract_app_names,
)
from softabsa.app.readers.recognition import check_mapping, find_missing_fields, recognise_columns
from softabsa.app.readers.table import (
    MissingColumnsError,
    ParsedTable,
    check_cell_lengths,
    describe_column,
    prefix_errors_with_path,
    read_tables,
)
from softabsa.app.readers.values import (
    TIME_OF_DAY_PATTERN,
    DateOrder,
    convert_to_utc,
    extract_app_ids,
    extract_reply_dates,
    find_local_times,
    parse_apple_links,
    parse_count,
    parse_country_codes,
    parse_dates,
    parse_header_offset,
    parse_play_link_apps,
    parse_review_ids,
    parse_stars,
)
from softabsa.exceptions import SoftabsaError

# The `replied_at` of a reply without a time. Any real time is later, and so replaces it in a merge.
UNKNOWN_REPLY_TIME = pd.Timestamp("1970-01-01")
# For each optional field, the reason that is reported when a value in the file is not stored.
DROP_REASONS = {
    "review_id": "it is a row number, or a spreadsheet has rounded it",
    "title": "it may be the reviewer's name; if it is a title, use `--map title=HEADER`",
    "country": "it is not a country, or the review is from Play, which has no country per review",
    "app_version": "it is not a version",
    "thumbs_up": "it is not a count",
    "replied_at": "it is not a valid date",
}
# Matches a negative flag or status, a placeholder, or a database's or spreadsheet's zero date.
_NO_REPLY_PATTERN = (
    r"(?i)false|n|no|none|nil|null|n[/.]?a\.?|open|new|un(?:answered|replied)|not yet"
    r"|(?:pending|awaiting|needs)(?:[ _-]\w+)?"
    r"|not?[ _-]?(?:[a-z]+[ _-])?(?:repl|respon|answer)\w*(?: yet)?\.?"
    r"|\{\}|\[\]|[-–—_.?/:+ 0TZ]+|(?:0001-01-01|1970-01-01|1899-12-3|1900-01-0).*"
)
# In a status column, only these values mean that there is a reply.
_REPLIED_STATUS_PATTERN = (
    r"(?i)1(?:\.0)?|true|y|yes|sent|done|completed?|published|posted|updated"
    r"|(?:[a-z]+[ _-])?(?:replied|responded|answered)\b.*|has[ _-]?(?:reply|response|answer)"
)


@dataclass(frozen=True)
class ImportOptions:
    """The values of the options of `softabsa import` that determine how a file is read."""

    app: str | None = None
    mapping: Mapping[str, str] = field(default_factory=dict)
    """For each field of --map, the header to read it from, or "" to omit it."""
    date_order: DateOrder | None = None
    store: str | None = None
    timezone: ZoneInfo | None = None


@dataclass(frozen=True)
class ReviewTable:
    """The parsed reviews of a file or of one sheet, and the information needed to report on it."""

    reviews: pd.DataFrame
    """Indexed by row number, not yet masked or validated, and null where a value is missing.

    `linked_app` is the numeric app id in an App Store link. `validation_error` is set for a row
    that has more or fewer cells than the header.
    """
    sheet_name: str | None
    """None unless several sheets have a table of reviews."""
    skipped_sheets: list[str]
    """The sheets without the required columns. Only a file's first table lists them."""
    headers: dict[str, list[str]]
    """For each review field, such as "stars", the file's column headers that supplied it."""
    unused_headers: list[str]
    has_value: pd.DataFrame
    """For each row and each field of `DROP_REASONS`, whether the cell in the file was filled."""
    ignored_rows_by_header: dict[str, pd.Index]
    """Per candidate column, the row numbers at which it is filled but the merged field is empty."""
    n_other_store: int
    """The number of rows that were skipped because they are from an unsupported app store."""
    n_local_times: int
    """The number of rows whose time has no zone."""


def read_review_tables(file: InputFile, options: ImportOptions) -> list[ReviewTable]:
    """Read and parse the reviews in `file`. Only a workbook can have more than one table."""
    mapping = options.mapping
    check_mapping(mapping)

    def find_missing_columns(row: Sequence[str]) -> list[str]:
        return [
            describe_column(name, [mapping[name]] if name in mapping else HEADER_RULES[name])
            for name in find_missing_fields(row, mapping)
        ]

    def select_named_columns(header: Sequence[str]) -> dict[str, int]:
        return {str(index): index for index, name in enumerate(header) if name.strip()}

    with prefix_errors_with_path(file):
        try:
            sheets = read_tables(file, find_missing_columns, select_named_columns, keep_ragged=True)
        except MissingColumnsError as error:
            raise SoftabsaError(
                f"{error} Name a column with `--map FIELD=HEADER`, and a nested field by its path, "
                "such as payload.words."
            ) from error
        tables = {name: table for name, table in sheets.items() if table}
        first_table, *other_tables = (
            _parse_table(table, name, tables.keys(), options) for name, table in tables.items()
        )
    skipped_sheets = [name for name in sheets if name not in tables]
    return [replace(first_table, skipped_sheets=skipped_sheets), *other_tables]


def _parse_table(
    table: ParsedTable, sheet_name: str, sheet_names: Collection[str], options: ImportOptions
) -> ReviewTable:
    """Parse the `table` of the sheet `sheet_name`, one of the `sheet_names` that have a table."""
    if table.ragged_rows:  # a ragged row's cells may be under the wrong headers
        table.rows.loc[table.ragged_rows] = ""
    columns = {key: table.rows[key].rename(header) for key, header in table.headers.items()}
    section_key = next((key for key in columns if columns[key].name == SECTION_COLUMN), "")
    sections = columns.pop(section_key, pd.Series(sheet_name, table.rows.index, dtype="str"))
    file_headers = [str(cells.name) for cells in columns.values()]
    candidates = recognise_columns(list(columns.values()), options.mapping)
    if options.app and "app_name" not in options.mapping:
        # A "provider" or a "company" may be the reviewer's, so it does not override --app.
        candidates["app_name"] = [
            cells
            for cells in candidates["app_name"]
            if {"app", "bank"}.intersection(split_header(str(cells.name)))
        ]
    section_names = set(sections.unique()) - {""} if section_key else sheet_names
    # --store overrides the name of a file's only section.
    store_sections = section_names if len(section_names) > 1 or not options.store else ()
    section_stores = sections.map({name: detect_section_store(name) for name in store_sections})
    rows, stores = _merge_candidates(candidates, section_stores.astype("str"))
    headers = {
        name: _find_source_headers(name, rows[name], cells)
        for name, cells in candidates.items()
        if cells
    }
    ignored_rows_by_header = {
        str(cells.name): rows.index[is_filled(cells) & ~is_filled(rows[name])]
        for name in headers
        if len(candidates[name]) > 1
        for cells in candidates[name]
    }
    used_headers = {header for group in headers.values() for header in group}

    is_other_store = stores == "other"
    if is_other_store.any():
        rows, stores = rows[~is_other_store], stores[~is_other_store]
    stars = map_distinct_texts(rows["stars"], parse_stars)
    _check_rating_scale(stars, headers["stars"][0])
    reviewed_at, replied_at, n_local_times = _parse_times(rows, candidates, options)
    if options.store is None:
        is_unknown = stores.isna() & reviewed_at.notna()  # a row without a date is quarantined
        check_play_layout(rows[["review_id", "app_id", "title"]][is_unknown], file_headers)
    stores = stores.fillna(options.store or "play")
    links = parse_apple_links(rows["link"])
    app_ids = replace_empty_with_null(rows["app_id"]).fillna(parse_play_link_apps(rows["link"]))
    app_names = replace_empty_with_null(rows["app_name"])
    if app_ids.isna().all() and app_names.isna().all() and "app_name" not in options.mapping:
        app_names = sections.map(_find_section_apps(section_names, options.app)).astype("str")
    has_title = _has_review_title(rows, stores, headers, is_mapped="title" in options.mapping)
    titles = replace_empty_with_null(rows["title"])
    authors = replace_empty_with_null(rows["author"])
    if "snippet" in map(compute_header_key, headers["text"]):  # SerpApi's "title" is the author
        authors = authors.fillna(titles.where(~has_title))
    id_headers = [] if "review_id" in options.mapping else headers.get("review_id", [])
    reviews = pd.DataFrame(
        {
            "review_id": parse_review_ids(
                rows, may_be_row_numbers="id" in map(compute_header_key, id_headers)
            ),
            "app_id": app_ids,
            "app_name": app_names,
            "linked_app": links["app"],
            "store": stores,
            # In a Play export, the country is the scraper's request parameter, not the reviewer's.
            "country": parse_country_codes(rows["country"][stores == "apple"])
            .reindex(rows.index)
            .fillna(links["country"]),
            "reviewed_at": reviewed_at,
            "stars": stars,
            "author": authors,
            "title": titles.where(has_title),
            "text": rows["text"],
            "app_version": replace_empty_with_null(rows["app_version"]),
            "thumbs_up": map_distinct_texts(rows["thumbs_up"], parse_count),
            "replied_at": replied_at,
            "validation_error": pd.Series(
                "the row has more or fewer cells than the header", table.ragged_rows, dtype="str"
            ),
        },
        index=rows.index,
    )
    return ReviewTable(
        reviews,
        sheet_name if len(sheet_names) > 1 else None,
        [],
        headers,
        [header for header in file_headers if header not in used_headers],
        pd.DataFrame({name: is_filled(rows[name]) for name in DROP_REASONS}),
        ignored_rows_by_header,
        int(is_other_store.sum()),
        n_local_times,
    )


def _merge_candidates(
    candidates: Mapping[str, list[pd.Series]], section_stores: pd.Series
) -> tuple[pd.DataFrame, pd.Series]:
    """Return one column per field, with "" for an empty cell, and each row's store or null.

    `section_stores` has the store of each row's section, for the rows that show none themselves.
    """
    empty_column = pd.Series("", index=section_stores.index, dtype="str")
    rows = pd.DataFrame(dict.fromkeys(candidates, empty_column), copy=False)
    for name in REQUIRED_FIELDS:
        if not candidates[name]:
            raise SoftabsaError(
                f"No column has values of the field {name}. Name one with `--map {name}=HEADER`."
            )
    candidates["reviewed_at"][:] = _prioritise_timestamp_column(candidates["reviewed_at"])
    for name, columns in candidates.items():
        if name in ("reply", "replied_at"):
            columns[:] = map(_clear_non_replies, columns)
        elif name == "app_id":
            columns[:] = map(extract_app_ids, columns)
        if name == "author" and len(columns) > 1:  # such as a first name and a surname
            rows[name] = columns[0].str.cat(columns[1:], sep="\n").str.strip()
        elif columns:
            rows[name] = merge_candidate_columns(columns)
        if columns and name != "reply":
            check_cell_lengths(name, rows[name])
    stores = detect_stores(rows, candidates["store"]).fillna(section_stores)
    # Merge the required fields per store: a header's meaning can differ between Play and Apple.
    for name in REQUIRED_FIELDS:
        if len(candidates[name]) > 1:
            rows[name] = pd.concat(
                merge_candidate_columns(
                    [cells[store_mask] for cells in candidates[name]],
                    prefer_denser_column=name != "text",
                )
                for store_mask in (stores == "apple", stores != "apple")
            )
    return rows, stores


def _clear_non_replies(cells: pd.Series) -> pd.Series:
    """Return the `cells` of a reply column with "" for each value that means "no reply"."""
    if "status" in split_header(str(cells.name)):
        cells = cells.where(cells.str.fullmatch(_REPLIED_STATUS_PATTERN), "")
    return cells.mask(cells.str.fullmatch(_NO_REPLY_PATTERN), "")


def _prioritise_timestamp_column(date_columns: list[pd.Series]) -> list[pd.Series]:
    """Move a column to the front if it has the first column's dates plus times of day.

    The column's dates must match, and have a time, in more than 80% of the first 200 rows.
    """
    if len(date_columns) == 1:
        return date_columns
    days = _parse_leading_dates(date_columns[0])
    for cells in date_columns[1:]:
        if "update" not in split_header(str(cells.name)):  # "updated" may be a crawl time
            times = _parse_leading_dates(cells)
            if (times.dt.floor("D").eq(days) & times.ne(days)).mean() > 0.8:
                return [cells, *(column for column in date_columns if column is not cells)]
    return date_columns


def _parse_leading_dates(cells: pd.Series) -> pd.Series:
    try:
        return parse_dates(cells.head(200), order="day-first")
    except SoftabsaError:  # raised again later if this column is selected
        return pd.Series(pd.NaT, index=cells.index[:200], dtype="datetime64[s]")


def _find_source_headers(name: str, merged: pd.Series, candidates: list[pd.Series]) -> list[str]:
    """Return the headers of the `candidates` that supplied the field `name`, or the first one."""
    if len(candidates) == 1 or name in ("author", "store"):
        return [str(cells.name) for cells in candidates]
    source_headers, is_unattributed = [], is_filled(merged)
    for cells in candidates:
        if (is_unattributed & (cells == merged)).any():
            source_headers.append(str(cells.name))
            is_unattributed &= cells != merged
    return source_headers or [str(candidates[0].name)]


def _check_rating_scale(ratings: pd.Series, header: str) -> None:
    """Raise if `header` or `ratings` show a scale other than 1 to 5. A rare outlier does not."""
    high_ratings, n_zeros = ratings[ratings.between(6, 10)], ratings.eq(0).sum()
    min_count = max(2, ratings.count() / 20)
    if (
        re.search(r"(?i)\bnps\b|\b10\b|promoter", header.replace("_", " "))
        or (
            len(high_ratings) >= min_count
            and (high_ratings.nunique() > 1 or high_ratings.max() == 10)
        )
        or (n_zeros and len(high_ratings) and n_zeros + len(high_ratings) >= min_count)
    ):
        scale = "0-10"
    elif ratings.between(-1, 0).sum() >= min_count and ratings.max() < 5:
        scale = f"{ratings.min():g} to {ratings.max():g}"
    else:
        return
    raise SoftabsaError(
        f"The ratings in {header!r} have a scale of {scale}, not 1 to 5 stars. If another column "
        "has the stars, name it with `--map stars=HEADER`."
    )


def _find_section_apps(section_names: Collection[str], default_app: str | None) -> dict[str, str]:
    """Return the app name of each section. Raise if `default_app` (--app) would merge several."""
    names = extract_app_names(section_names)
    if default_app and len(distinct_names := sorted(set(names.values()))) > 1:
        raise SoftabsaError(
            f"The sheets or lists may be of different apps ({', '.join(distinct_names)}). Omit "
            "--app to use those names, or add `--map app_name=` if they are of one app."
        )
    return {} if default_app else names


def _has_review_title(
    rows: pd.DataFrame, stores: pd.Series, headers: Mapping[str, list[str]], is_mapped: bool
) -> pd.Series:
    """Return a mask of the rows whose title cell holds a review title.

    Some Play exports put the author's name under the header "title". That header is trusted only
    if `is_mapped` (by --map), the row is from Apple, or the row has a separate author.
    """
    is_unambiguous = is_mapped or "title" not in map(compute_header_key, headers.get("title", []))
    is_author = rows["title"].str.lower() == rows["author"].str.lower().str.replace(
        r"(?s)\n.*", "", regex=True
    )
    return (is_filled(rows["author"]) | (stores == "apple") | is_unambiguous) & ~is_author


def _parse_times(
    rows: pd.DataFrame, candidates: Mapping[str, list[pd.Series]], options: ImportOptions
) -> tuple[pd.Series, pd.Series, int]:
    """Return the review times and reply times in UTC, and the number of rows with a local time."""
    dates, times_of_day = rows["reviewed_at"], rows["time_of_day"]
    has_separate_time = times_of_day.str.match(TIME_OF_DAY_PATTERN) & (
        ~dates.str.contains(":") | dates.str.endswith(" 00:00:00")
    )
    days = dates[has_separate_time].str.removesuffix(" 00:00:00")
    dates = dates.mask(has_separate_time, days + " " + times_of_day[has_separate_time])
    reply_dates = extract_reply_dates(rows["replied_at"])
    # Parse the two columns together, so that one date order is inferred for both.
    all_times = parse_dates(pd.concat([dates, reply_dates]), options.date_order)
    times = {"reviewed_at": all_times.iloc[: len(rows)], "replied_at": all_times.iloc[len(rows) :]}
    has_local_time = pd.Series(False, rows.index)
    for name, texts, source_fields in (
        ("reviewed_at", dates, ("time_of_day", "reviewed_at")),
        ("replied_at", reply_dates, ("replied_at",)),
    ):
        is_local = find_local_times(texts, times[name])
        for source_field in source_fields:
            for cells in candidates[source_field]:
                if (offset := parse_header_offset(str(cells.name))) is not None:
                    has_offset = is_local & (cells.loc[rows.index] == rows[source_field])
                    utc_times = times[name] - timedelta(seconds=offset)
                    times[name] = times[name].mask(has_offset, utc_times)
                    is_local &= ~has_offset
        has_local_time |= is_local
        if options.timezone:
            utc_times = convert_to_utc(times[name][is_local], options.timezone)
            times[name] = times[name].mask(is_local, utc_times)
    has_reply = is_filled(rows["reply"]) | is_filled(reply_dates)
    replied_at = times["replied_at"].mask(
        has_reply & times["replied_at"].isna(), UNKNOWN_REPLY_TIME
    )
    return times["reviewed_at"], replied_at, int(has_local_time.sum())
