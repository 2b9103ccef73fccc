"""Detection of the app store and the app of the rows of a review export."""

import re
from collections.abc import Collection, Iterable, Sequence

import pandas as pd

from softabsa.app.readers.columns import is_filled
from softabsa.app.readers.headers import compute_header_key
from softabsa.app.readers.values import (
    APPLE_APP_ID_PATTERN,
    APPLE_LINK_PATTERN,
    PACKAGE_NAME_PATTERN,
    PLAY_LINK_PATTERN,
    PLAY_REVIEW_ID_PATTERN,
    parse_country_codes,
    parse_store_names,
)
from softabsa.exceptions import SoftabsaError

# Sets of header keys that only exports from Play have: Play Console, the Node scraper and SerpApi.
_PLAY_ONLY_LAYOUTS = (
    {"reviewsubmitdateandtime"},
    {"reviewlastupdatedateandtime"},
    {"starrating", "reviewerlanguage"},
    {"starrating", "appversioncode"},
    {"score", "text", "thumbsup"},
    {"score", "text", "replytext"},
    {"snippet", "rating"},
)
# The layouts of the Python scraper and of this project, into which users also convert Apple's rows.
_PLAY_DEFAULT_LAYOUTS = (
    {"content", "score", "at"},
    {"thumbsupcount"},
    {"reviewcreatedversion"},
    {"reviewid", "stars", "text"},
    {"reviewedat", "stars", "text"},
)
_APPLE_REVIEW_ID_PATTERN = r"\d{9,12}(?:\.0)?|apple-.*"
# Stricter than the patterns for a store column, since a section's name may be any text.
_SECTION_STORE_PATTERNS = {
    "play": r"(?:google)?play(?:store)?|android|google(?! ?[a-z])",
    "apple": r"apple|ios|itunes|iphone|ipad|(?<!amazon )app[ _-]?store",
    "other": r"huawei|app ?gallery",
}
# Matches the parts of a section's name that cannot name an app: generic words, stores and periods.
_GENERIC_NAME_PATTERN = re.compile(
    r"(?<![a-z])(?:sheet|page|part|tab|table|data|raw|all|export|results?|items|reviews?|ratings?"
    r"|copy|of|google ?play|play ?store|app ?store|play|apple|android|ios|week|[qh](?=\d)"
    r"|(?:jan|febr?)(?:uary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|oct(?:ober)?"
    r"|(?:sept?|nov|dec)(?:ember)?|positive|negative|neutral|stars?)(?![a-z])|(?<!\S)\d+\b",
    re.IGNORECASE,
)


def detect_stores(rows: pd.DataFrame, store_columns: Sequence[pd.Series]) -> pd.Series:
    """Return the app store that each row shows: "play", "apple", "other" or null.

    A name in `store_columns` takes precedence over a link, a numeric app id or a filled
    `apple_only` cell (from a column that only Apple's exports have).
    """
    stores = pd.Series(index=rows.index, dtype="str")
    for cells in store_columns:
        stores = stores.fillna(parse_store_names(cells))
    stores = stores.mask(stores.isna() & rows["link"].str.match(PLAY_LINK_PATTERN), "play")
    has_apple_hint = (
        is_filled(rows["apple_only"])
        | rows["link"].str.match(APPLE_LINK_PATTERN)
        | rows["app_id"].str.fullmatch(APPLE_APP_ID_PATTERN)
    )
    return stores.mask(stores.isna() & has_apple_hint, "apple")


def detect_section_store(section_name: str) -> str | None:
    """Return the app store that `section_name` names, or None if it names none or several."""
    stores = [
        store
        for store, pattern in _SECTION_STORE_PATTERNS.items()
        if re.search(f"(?<![A-Za-z])(?i:{pattern})(?![a-z])", section_name)
    ]
    return stores[0] if len(stores) == 1 else None


def check_play_layout(rows: pd.DataFrame, headers: Iterable[str]) -> None:
    """Raise unless `rows`, which show no store, have the `headers` or the ids of a Play export."""
    keys = set(map(compute_header_key, headers))
    if rows.empty or any(layout <= keys for layout in _PLAY_ONLY_LAYOUTS):
        return
    resembles_play = (
        any(layout <= keys for layout in _PLAY_DEFAULT_LAYOUTS)
        or rows["review_id"].str.fullmatch(PLAY_REVIEW_ID_PATTERN).mean() > 0.5
        or rows["app_id"].str.fullmatch(PACKAGE_NAME_PATTERN).mean() > 0.5
    )
    # Every App Store review has a title, which Play has not offered for years.
    resembles_apple = (
        is_filled(rows["title"]) | rows["review_id"].str.fullmatch(_APPLE_REVIEW_ID_PATTERN)
    ).mean() > 0.5
    if resembles_apple or not resembles_play:
        raise SoftabsaError(
            f"Row {rows.index[0]:,} does not show its app store, and the layout is not a known one "
            "of Google Play. Give the store with `--store play` or `--store apple`."
        )


def extract_app_names(section_names: Collection[str]) -> dict[str, str]:
    """Return the app name in each of a file's `section_names` that has one.

    A section is a sheet, or a list in a JSON object. The name of a file's only section is ignored.
    """
    names = {
        section: " ".join(_GENERIC_NAME_PATTERN.sub(" ", re.sub("[/_]", " ", section)).split())
        for section in section_names
    }
    is_country = parse_country_codes(pd.Series(names, dtype="str")).notna()
    return {
        section: name.strip(" -()[],")
        for section, name in names.items()
        if len(names) > 1 and re.search(r"[^\W\d]", name) and not is_country.all()
    }
