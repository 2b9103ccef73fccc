"""Parsers for the cell values of a review export: dates, ids, ratings, stores and countries."""

import re
import unicodedata
from datetime import UTC, datetime
from typing import Literal
from urllib.parse import unquote
from zoneinfo import ZoneInfo

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pycountry
from dateutil import parser  # type: ignore[import-untyped]

from softabsa.app.readers.columns import map_distinct_texts, replace_empty_with_null
from softabsa.exceptions import SoftabsaError
from softabsa.utils.hashing import compute_fingerprint

DateOrder = Literal["day-first", "month-first"]

TIME_OF_DAY_PATTERN = r"\d\d?:\d\d"
# Matches a date that has a UTC offset or a zone's name, or is a Unix time.
_ZONED_DATE_PATTERN = r":\d\d.*(?:[+-]\d|Z|GMT|[WCE]AT|SAST)|(?i:utc)|^\d{9}|\d[eE]\+?\d"
# Captures the reply time from app-store-scraper, which saves the whole reply object in one cell.
_REPLY_TIME_PATTERN = r"""(?s)^\{.*["']modified["']: ?["']([^"']+)["'].*"""
_ISO_DATE_PATTERN = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?"
_NUMERIC_DATE_PATTERN = r"\d+(?:[.,]\d+)?(?:[eE]\+?\d+)?"
# Splits a free-form date. "day" is the whole date before the time, and "half" is AM or PM. "year"
# captures only a year that follows the time, as in ctime format.
_DATE_PARTS_PATTERN = (
    r"^(?P<day>.*?)(?:(?:T|,? +(?:at |- )?)(?P<hour>\d\d?):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,]\d+)?)? *(?P<half>(?i:[ap]\.?m\.?)?) *(?P<zone>.*?)"
    r"(?P<year> \d{4})?)?$"
)
# Python's and Java's component list, "2024, 3, 14, 9, 30, 5", also inside "datetime.datetime(...)".
_DATE_TUPLE_PATTERN = (
    r"[\w.]*[(\[]?\d{4}(?:, ?\d\d?){2,5}(?:, ?\d+)?(?:, tzinfo=[\w.()]*(?i:utc)\(?\)?)?[)\]]?"
)
_DAY_AND_MONTH_PATTERN = re.compile(r"(?:[A-Za-z]+,? )?(\d\d?)[-/. ]+(\d\d?)[-/. ]+(?:\d\d|\d{4})")
_UTC_OFFSET_PATTERN = re.compile(r"(?:GMT|UTC)? ?([+-])(\d\d?):?(\d\d)?(?: \(.*\)| UTC)?")
# Matches a zone in an upper-case header, unless an offset that it cannot capture follows.
_HEADER_ZONE_PATTERN = re.compile(
    r"(?:(?:UTC|GMT)(?: ?[+-]\d\d?(?::?\d\d)?)?|\b(?:[WCE]AT|SAST)\b)"
    r"(?! ?(?:PLUS|MINUS|[+-]|\.?\d))"
)
_UTC_OFFSET_HOURS = {"": 0, "Z": 0, "UTC": 0, "GMT": 0, "WAT": 1, "CAT": 2, "SAST": 2, "EAT": 3}
_SPREADSHEET_DAYS_TO_1970 = 25_569  # the serial day number of 1970-01-01 in Excel

_STARS_PATTERN = re.compile(
    r"(?:rated )?(-?\d+(?:[.,]\d+)?(?:e[+-]?\d+)?) ?(?:stars?|★|⭐)? ?(?:(?:/|out of) ?5)?"
)

PACKAGE_NAME_PATTERN = r"[A-Za-z]\w*(?:\.[A-Za-z][\w-]*)+"
PLAY_REVIEW_ID_PATTERN = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?:gp|lg):[\w-]+"
APPLE_APP_ID_PATTERN = r"(?:id)?(\d{9,10})"
# "other" is any unsupported app store. It comes first because "Amazon Appstore" matches "apple".
_STORE_NAME_PATTERNS = {
    "other": r"(?i)huawei|app ?gallery|amazon|samsung|galaxy|microsoft|windows|trustpilot"
    r"|facebook|twitter|instagram|whatsapp|reddit|google.?(?:maps|form|business)|e-?mail|survey",
    "play": r"(?i)^gp$|play|google|android",
    "apple": r"(?i)^as$|apple|\bios\b|^ios_|itunes|iphone|ipad|app[ _-]?store",
}
APPLE_LINK_PATTERN = r"https?://(?:[a-z.]*apple\.com/|appfollow\.io/app/)"
PLAY_LINK_PATTERN = r"https?://(?:play\.google\.com/|appfollow\.io/gp/)"
STORE_LINK_PATTERN = f"(?:{APPLE_LINK_PATTERN}|{PLAY_LINK_PATTERN})"
_PLAY_LINK_APP_PATTERN = rf"/store/apps/details\?(?:.*&)?id=({PACKAGE_NAME_PATTERN})"
# Matches the URL of an app's page. Group 1 is a package name, and group 2 an Apple id.
APP_LINK_PATTERN = (
    rf"https?://(?:play\.google\.com{_PLAY_LINK_APP_PATTERN}"
    r"|[a-z.]*apple\.com/(?:.*/)?app/(?:.*/)?(id\d{9,10})).*"
)
APP_IDENTIFIER_PATTERN = f"{PACKAGE_NAME_PATTERN}|{APPLE_APP_ID_PATTERN}|{APP_LINK_PATTERN}"
_APPLE_LINK_PARTS_PATTERN = (
    r"^https?://[a-z.]*apple\.com/(?:(?P<country>[a-z]{2})/)?(?:.*\bid=?(?P<app>\d{9,10}))?"
)


def parse_dates(texts: pd.Series, order: DateOrder | None = None) -> pd.Series:
    """Parse `texts` as naive UTC timestamps, with NaT for an invalid or incomplete date.

    If `order` is None it is inferred, and an ambiguous column raises a SoftabsaError.
    """
    times = pd.Series(pd.NaT, index=texts.index, dtype="datetime64[s]")
    is_iso = texts.str.fullmatch(_ISO_DATE_PATTERN)
    is_numeric = texts.str.fullmatch(_NUMERIC_DATE_PATTERN)
    is_tuple = texts.str.fullmatch(_DATE_TUPLE_PATTERN)
    is_free_form = ~is_iso & ~is_numeric & ~is_tuple & (texts != "")
    for has_format, parse in (
        (is_iso, _parse_iso_dates),
        (is_numeric, _parse_numeric_dates),
        (is_tuple, _parse_date_tuples),
        (is_free_form, lambda dates: _parse_free_form_dates(dates, order)),
    ):
        if has_format.any():
            parsed_times = parse(texts[has_format])
            times[has_format] = parsed_times.dt.floor("s").astype(times.dtype).to_numpy()
    return times


def find_local_times(texts: pd.Series, times: pd.Series) -> pd.Series:
    """Return a mask of the `times`, parsed from `texts`, that have a time of day but no zone."""
    has_no_zone = times.notna() & ~texts.str.contains(_ZONED_DATE_PATTERN)
    is_midnight = times == times.dt.floor("D")
    # Spreadsheets write a date as midnight, so a column with no other time has dates only.
    has_times = (has_no_zone & ~is_midnight).any()
    return has_no_zone & (~is_midnight | (has_times & texts.str.contains(":")))


def convert_to_utc(times: pd.Series, timezone: ZoneInfo) -> pd.Series:
    """Convert naive `times` in `timezone` to naive UTC. An ambiguous time is taken as standard."""
    local_times = times.dt.tz_localize(timezone, ambiguous=False, nonexistent="shift_forward")
    return local_times.dt.tz_convert(None)


def parse_header_offset(header: str) -> float | None:
    """Return the UTC offset in seconds of a `header` such as "Date (GMT+3)", or None."""
    normalised_header = re.sub(r"(?<=[+-]) ", "", header.replace("\u2212", "-").replace("_", " "))
    zone = _HEADER_ZONE_PATTERN.search(normalised_header.upper())
    return _parse_utc_offset_seconds(zone[0]) if zone else None


def extract_reply_dates(cells: pd.Series) -> pd.Series:
    """Return `cells` with each serialised reply object replaced by its date."""
    return cells.str.replace(_REPLY_TIME_PATTERN, r"\1", regex=True)


def _parse_iso_dates(texts: pd.Series) -> pd.Series:
    return pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce").dt.tz_localize(None)


def _parse_numeric_dates(texts: pd.Series) -> pd.Series:
    """Parse spreadsheet serial days, yyyymmdd, or Unix time (s, ms, µs or ns), by magnitude."""
    # Detect Unix times in scientific notation with at most six digits, such as 1.74933E+12.
    if texts.str.fullmatch(r"\d[.,]\d{1,5}[eE]\+?(?:09|9|1\d)").mean() > 0.5:
        raise SoftabsaError(
            f"A spreadsheet has rounded the timestamps (for example to {texts.iloc[0]}). "
            "Import the original export."
        )
    numbers = texts.str.replace(",", ".").astype(float)
    seconds = ((numbers - _SPREADSHEET_DAYS_TO_1970) * 86_400).round()
    seconds = seconds.where(numbers.between(_SPREADSHEET_DAYS_TO_1970, 99_999))
    for units_per_second in (1, 1e3, 1e6, 1e9):
        is_unix_time = (numbers / units_per_second).between(1e8, 9e9)  # 1973 to 2255
        seconds = seconds.mask(is_unix_time, numbers // units_per_second)
    compact_dates = pd.to_datetime(texts[texts.str.len() == 8], format="%Y%m%d", errors="coerce")
    return pd.to_datetime(seconds, unit="s").fillna(compact_dates)


def _parse_date_tuples(texts: pd.Series) -> pd.Series:
    def parse_unix_time(text: str) -> float | None:
        year, month, day, hour, minute, second, *_ = *map(int, re.findall(r"\d+", text)), 0, 0, 0
        try:
            return datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
        except ValueError:
            return None

    return pd.to_datetime(map_distinct_texts(texts, parse_unix_time), unit="s")


def _parse_free_form_dates(texts: pd.Series, order: DateOrder | None) -> pd.Series:
    normalised_texts = texts.str.replace("[\\s\xa0\u202f]+", " ", regex=True)
    matches = pc.extract_regex(pa.chunked_array(pa.array(normalised_texts)), _DATE_PARTS_PATTERN)
    parts = pa.table(matches).to_pandas()
    parts.index = texts.index
    days = parts["day"] + parts["year"]
    is_day_first = (order or _infer_date_order(days)) == "day-first"
    hour, minute, second = (
        parts[unit].replace("", "0").astype(float) for unit in ("hour", "minute", "second")
    )
    am_pm = parts["half"].str.lower()
    hour = hour.mask((am_pm != "") & (hour <= 12), hour % 12 + 12 * am_pm.str.startswith("p"))
    seconds_of_day = hour.where(hour < 24) * 3600 + minute * 60 + second
    day_start = map_distinct_texts(days, lambda day: _parse_day_start(day, is_day_first))
    utc_offset = map_distinct_texts(parts["zone"], _parse_utc_offset_seconds)
    return pd.to_datetime(day_start + seconds_of_day - utc_offset, unit="s")


def _infer_date_order(days: pd.Series) -> DateOrder:
    """Infer the order from the `days` with a component above 12. Raise if mixed or ambiguous."""
    # The first date that implies each order. Under "either" is one that is valid in both orders.
    examples: dict[str, str] = {}
    for row_number, day in days.drop_duplicates().items():
        if match := _DAY_AND_MONTH_PATTERN.fullmatch(day):
            first, second = int(match[1]), int(match[2])
            if first != second and 0 < min(first, second) <= 12 and max(first, second) <= 31:
                order = "day-first" if first > 12 else "month-first" if second > 12 else "either"
                examples.setdefault(order, f"{day} in row {row_number:,}")
    advice = "Set the order with `--date-order day-first` or `--date-order month-first`."
    if "day-first" in examples and "month-first" in examples:
        raise SoftabsaError(
            f"The dates are both day-first ({examples['day-first']}) and month-first "
            f"({examples['month-first']}). {advice}"
        )
    if examples.keys() == {"either"}:
        raise SoftabsaError(
            f"Cannot tell whether the dates are day-first or month-first ({examples['either']}). "
            f"{advice}"
        )
    return "month-first" if "month-first" in examples else "day-first"


def _parse_day_start(day: str, is_day_first: bool) -> float | None:
    """Return the Unix time of 00:00 UTC on `day`, or None if `day` is invalid or incomplete.

    dateutil silently fills missing components from `default`, so `day` is parsed with two
    different defaults. It also swaps day and month to obtain a valid date, which is rejected.
    """
    numeric_match = _DAY_AND_MONTH_PATTERN.fullmatch(day)
    use_day_first = bool(numeric_match) and is_day_first
    try:
        date, date_with_other_default = (
            parser.parse(day[:60], default=default, dayfirst=use_day_first, ignoretz=True)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
        )
    except ValueError, ArithmeticError:
        return None
    if date != date_with_other_default or (
        numeric_match and date.day != int(numeric_match[1 if is_day_first else 2])
    ):
        return None
    return (date - datetime(1970, 1, 1)).total_seconds() if 1970 < date.year < 2200 else None


def _parse_utc_offset_seconds(zone: str) -> float | None:
    if offset := _UTC_OFFSET_PATTERN.fullmatch(zone):
        return int(f"{offset[1]}1") * (int(offset[2]) * 3600 + int(offset[3] or 0) * 60)
    return _UTC_OFFSET_HOURS[zone] * 3600 if zone in _UTC_OFFSET_HOURS else None


def parse_review_ids(rows: pd.DataFrame, *, may_be_row_numbers: bool) -> pd.Series:
    """Return each row's review id, or null.

    The id comes from a Play link, else from the id column, else it is generated for a star-only
    Play Console rating. With `may_be_row_numbers`, ids of up to seven digits are discarded.
    """
    ids = replace_empty_with_null(rows["review_id"])
    is_float = ids.str.endswith(".0")  # pandas writes an integer column with nulls as floats
    ids = ids.mask(is_float, ids[is_float].str.removesuffix(".0"))
    if may_be_row_numbers:
        ids = ids.mask(ids.str.fullmatch(r"\d{1,7}"))
    ids = ids.mask(ids.str.fullmatch(r"\d[.,]\d+E\+\d+"))  # rounded by a spreadsheet
    link_pattern = r"(?i)^https?://play\.google\.com/.*(?:reviewid|ReviewPlace:id)=([^&#]+).*"
    links = rows["link"][
        ~ids.str.fullmatch(PLAY_REVIEW_ID_PATTERN) & rows["link"].str.match(link_pattern)
    ]
    ids_from_links = links.str.replace(link_pattern, r"\1", regex=True).map(unquote)
    rating_ids = _generate_rating_ids(rows[ids.isna() & (rows["submitted_at"] != "")])
    return ids.mask(ids.index.isin(links.index), ids_from_links).fillna(rating_ids)


def _generate_rating_ids(rows: pd.DataFrame) -> pd.Series:
    """Generate ids for the star-only ratings in `rows`, which Play Console exports without one.

    An id hashes the app, the device and the submission time, which an edit does not change.
    """
    rows = rows[(rows["text"] == "") & rows["submitted_at"].str.contains(r":\d\d:\d\d")]
    keys = rows[["app_id", "device"]].assign(
        at=parse_dates(rows["submitted_at"], order="day-first")
    )
    # `occurrence` numbers the otherwise identical rows, so that each gets its own id.
    keys["occurrence"] = keys.groupby([*keys.columns, rows["reviewed_at"]], dropna=False).cumcount()
    ids = [f"rating-{compute_fingerprint(*key)}" for key in keys.itertuples(index=False)]
    return pd.Series(ids, index=rows.index, dtype="str")


def parse_stars(text: str) -> float | None:
    """Parse a rating such as "4", "4 out of 5" or "★★★★☆". Return None if `text` is not one."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("\ufe0f", "")
    if re.fullmatch("[★⭐]+☆*", text):
        return len(text.rstrip("☆"))
    match = _STARS_PATTERN.fullmatch(text.removesuffix(" stars"))
    return float(match[1].replace(",", ".")) if match else None


def parse_count(text: str) -> float | None:
    """Parse a number that may have thousands separators. Return None if `text` is not one."""
    try:
        return float(re.sub(r"[,.\s](?=\d{3}\b)", "", text).replace(",", "."))
    except ValueError:
        return None


def parse_store_names(cells: pd.Series) -> pd.Series:
    """Return the app store that each of `cells` names: "play", "apple", "other" or null."""
    codes, names = cells.factorize(use_na_sentinel=False)
    names = names.str.normalize("NFKD").str.replace("[\u0300-\u036f]", "", regex=True)
    stores = pd.Series(index=names, dtype="str")
    for store, pattern in _STORE_NAME_PATTERNS.items():
        stores = stores.mask(stores.isna() & names.str.contains(pattern), store)
    return stores.iloc[codes].set_axis(cells.index)


def extract_app_ids(cells: pd.Series) -> pd.Series:
    """Return `cells` with each URL of an app's store page replaced by that app's id."""
    return cells.str.replace(f"^{APP_LINK_PATTERN}", r"\1\2", regex=True)


def parse_play_link_apps(links: pd.Series) -> pd.Series:
    """Return the package names in those `links` that lead to an app's page on Play."""
    return links[links.str.match(PLAY_LINK_PATTERN)].str.extract(_PLAY_LINK_APP_PATTERN)[0]


def parse_apple_links(links: pd.Series) -> pd.DataFrame:
    """Return the columns `country` and `app` (the numeric app id) for the Apple `links` only."""
    return links[links.str.match(APPLE_LINK_PATTERN)].str.extract(_APPLE_LINK_PARTS_PATTERN)


def parse_country_codes(cells: pd.Series) -> pd.Series:
    """Convert `cells` such as "gh", "GHA" or "Ghana" to lower-case ISO 3166 alpha-2 codes."""
    names = replace_empty_with_null(cells).dropna().unique()
    codes = {name: _look_up_country_code(name) for name in names}
    return cells.map(codes).astype("str")


def _look_up_country_code(name: str) -> str | None:
    try:
        return str(
            pycountry.countries.lookup("GB" if name.upper() == "UK" else name).alpha_2
        ).lower()
    except LookupError:
        return None
