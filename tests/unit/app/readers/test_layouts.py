import json
import zipfile
from datetime import datetime

import pandas as pd
import pytest

from softabsa.app.readers.formats import list_table_files
from softabsa.app.readers.reviews import UNKNOWN_REPLY_TIME, ImportOptions, read_review_tables
from softabsa.exceptions import SoftabsaError

REVIEWED_AT = datetime(2024, 6, 13, 8, 15, 2)
REPLIED_AT = datetime(2024, 6, 13, 10, 0)
FLAT_RECORD = {"content": "Cannot log in", "score": 2, "at": str(REVIEWED_AT)}
# One review in the format of Apple's feed, and then in that of the Play Developer API.
FEED_ENTRY = {
    "author": {"name": {"label": "Akosua"}},
    "updated": {"label": "2024-06-13T01:15:02-07:00"},
    "im:rating": {"label": "2"},
    "id": {"label": "9000000001"},
    "title": {"label": "Locked out"},
    "content": {"label": "Cannot log in", "attributes": {"type": "text"}},
    "link": {"attributes": {"href": "https://itunes.apple.com/gh/review?id=1234567890"}},
}
API_COMMENT = {"text": "Locked out\tCannot log in", "starRating": 2}
API_REVIEW = {
    "reviewId": "r1",
    "authorName": "Akosua",
    "comments": [
        {"userComment": API_COMMENT | {"lastModified": {"seconds": "1718266502"}}},
        {"developerComment": {"text": "Dear Akosua", "lastModified": {"seconds": "1718272800"}}},
    ],
}
APPLE_FIELDS = {"store": "apple", "title": "Locked out"}
APPLE_GHANA_FIELDS = APPLE_FIELDS | {"country": "gh"}

# Layout name: (JSON document, expected field values that differ from the defaults).
JSON_LAYOUTS = {
    "apple's feed": (
        {"feed": {"entry": [{"im:name": {"label": "App"}}, FEED_ENTRY]}},
        APPLE_GHANA_FIELDS,
    ),
    "apple's feed with one entry": (
        {"feed": {"entry": FEED_ENTRY}},
        APPLE_GHANA_FIELDS | {"linked_app": "1234567890"},
    ),
    "app store connect": (
        {
            "data": [
                {
                    "attributes": {"rating": 2, "title": "Locked out", "body": "Cannot log in"}
                    | {
                        "reviewerNickname": "Akosua",
                        "createdDate": str(REVIEWED_AT),
                        "territory": "GHA",
                    }
                }
            ]
        },
        APPLE_GHANA_FIELDS,
    ),
    "app-store-scraper": (
        [
            {"date": str(REVIEWED_AT), "review": "Cannot log in", "rating": 2, "isEdited": False}
            | {"title": "Locked out", "developerResponse": str({"modified": str(REPLIED_AT)})}
        ],
        APPLE_FIELDS | {"replied_at": REPLIED_AT},
    ),
    "developer api": ({"reviews": [API_REVIEW]}, {"title": "Locked out", "replied_at": REPLIED_AT}),
    "the author as title": (
        [
            {"title": "Akosua", "snippet": "Cannot log in", "rating": 2, "date": "June 13, 2024"}
            | {
                "iso_date": str(REVIEWED_AT),
                "response": {"title": "Bank", "iso_date": str(REPLIED_AT)},
            }
        ],
        {"replied_at": REPLIED_AT, "author": "Akosua"},
    ),
    "title equals author": ([FLAT_RECORD | {"title": "Akosua", "userName": "akosua"}], {}),
    "a title beside an author": (
        [FLAT_RECORD | {"title": "Hm", "userName": "Akosua"}],
        {"title": "Hm"},
    ),
    "nested wrapper": ({"payload": {"page": 1, "rows": [FLAT_RECORD]}}, {}),
    "keyed by app id": ({"com.a.b": [FLAT_RECORD]}, {"app_id": "com.a.b"}),
    "app id in wrapper": (
        [{"appId": "com.a.b", "score": 4, "reviews": [FLAT_RECORD]}],
        {"app_id": "com.a.b"},
    ),
    "keyed by review id": ({"r1": FLAT_RECORD}, {}),
    "date as list": ([FLAT_RECORD | {"at": [2024, 6, 13, 8, 15, 2]}], {}),
    "python's date": (
        [FLAT_RECORD | {"at": repr(REVIEWED_AT), "repliedAt": "2024, 6, 13, 10, 0"}],
        {"replied_at": REPLIED_AT},
    ),
    "mongo's date": ([FLAT_RECORD | {"at": {"$date": str(REVIEWED_AT)}}], {}),
    "date and timestamp": ([FLAT_RECORD | {"at": "2024-06-13", "timestamp": 1718266502}], {}),
    "empty columns": (
        [{"rating": None, "review_id": "", "id": "r1"} | FLAT_RECORD],
        {"review_id": "r1"},
    ),
    "reply without a time": (
        [FLAT_RECORD | {"ownerAnswer": "Sorry", "developer": "Bank"}],
        {"replied_at": UNKNOWN_REPLY_TIME},
    ),
    "reply flag": ([FLAT_RECORD | {"Answer Status": "Not answered", "has_reply": False}], {}),
    "vendor's words": (
        [
            {"query": "com.a.b", "scraped_at": "2025-01-01", "translated_text": "Non", "id": 88}
            | {"review_body_en": "Cannot log in", "sentiment_score": 1, "rating_max": 5}
            | {"rating": {"value": 2}, "POSTEDON": str(REVIEWED_AT), "os_version": "13"}
            | {"installed_app_ver": "2.1", "thumbs_down": 9, "num_helpful_votes": 4}
            | {"dev_response_ts": 1718272800, "external_id": "gp:a", "user": {"name": "Akosua"}}
        ],
        {"app_id": "com.a.b", "app_version": "2.1", "thumbs_up": 4, "review_id": "gp:a"}
        | {"replied_at": REPLIED_AT, "author": "Akosua"},
    ),
    "store under any header": (
        [FLAT_RECORD | {"kind": "iOS", "headline": "Locked out"}],
        APPLE_FIELDS,
    ),
    "vendor's id in its link": (
        [FLAT_RECORD | {"id": 1288000000, "url": "https://vendor.example/reviews/1288000000"}],
        {"review_id": None},
    ),
    "app in play link": (
        [FLAT_RECORD | {"url": "https://play.google.com/store/apps/details?id=com.a.b&reviewId=x"}],
        {"app_id": "com.a.b", "review_id": "x"},
    ),
    "date after row times": (
        [{"created_at": "2025-01-01", "timestamp": "2025-01-02"} | FLAT_RECORD],
        {},
    ),
    "review date after date": (
        [FLAT_RECORD | {"at": "2025-01-01", "review_date": str(REVIEWED_AT)}],
        {},
    ),
    "title without an author": ([FLAT_RECORD | {"title": "Cannot log in"}], {"author": None}),
    "keyed by apple id": (
        {"1111111111": [FLAT_RECORD]},
        {"app_id": "1111111111", "store": "apple"},
    ),
    **{
        f"query {query}": ([FLAT_RECORD | {"query": query}], {"app_id": app_id, "store": store})
        for query, app_id, store in [
            ("id1111111111", "id1111111111", "apple"),
            ("https://apps.apple.com/gh/app/adom/id1111111111?l=en", "id1111111111", "apple"),
            ("https://play.google.com/store/apps/details?id=com.a.b&hl=en", "com.a.b", "play"),
            ("best bank", None, "play"),
        ]
    },
    **{
        f"{header} {value}": ([FLAT_RECORD | {header: value}], {"replied_at": replied_at})
        for header, values, replied_at in [
            ("reply", ["not_replied", "NO_REPLY", "n/a", "--", "Open"], None),
            ("reply_date", ["0000-00-00", "0000-00-00 00:00:00", "1970-01-01T00:00:00Z"], None),
            ("reply_status", ["In progress", "not_replied"], None),
            ("reply_status", ["Replied", "PUBLISHED"], UNKNOWN_REPLY_TIME),
        ]
        for value in values
    },
    "offsets in headers": (
        [
            {"text": "Cannot log in", "stars": 2, "Date (GMT+3)": "2024-06-13 11:15:02"}
            | {"Reply date (UTC-01:30)": "2024-06-13 08:30"}
        ],
        {"replied_at": REPLIED_AT},
    ),
    "offset in time header": (
        [FLAT_RECORD | {"at": "2024-06-13", "Time (UTC+1)": "09:15:02"}],
        {},
    ),
    "play's country": ([FLAT_RECORD | {"country": "us"}], {}),
}


def read_reviews(path, **options):
    [table] = read_review_tables(path, ImportOptions(**{"store": "play"} | options))
    return table


def read_reviews_from_text(tmp_path, text, **options):
    (path := tmp_path / "reviews").write_text(text)
    return read_reviews(path, **options)


@pytest.mark.parametrize("layout", JSON_LAYOUTS)
def test_read_review_tables_parses_json_layouts_and_separates_author(tmp_path, layout):
    document, expected_overrides = JSON_LAYOUTS[layout]
    [row] = read_reviews_from_text(tmp_path, json.dumps(document)).reviews.to_dict("records")
    expected = {"text": "Cannot log in", "stars": 2, "reviewed_at": REVIEWED_AT, "store": "play"}
    expected |= dict.fromkeys(["title", "country", "replied_at"]) | expected_overrides
    assert {key: None if pd.isna(row[key]) else row[key] for key in expected} == expected
    assert "Akosua" not in str(row | {"author": None})


@pytest.mark.parametrize("record", [FEED_ENTRY, API_REVIEW])
def test_read_review_tables_parses_fields_flattened_by_pandas(tmp_path, record):
    if "comments" in record:
        record = record | {"comments": dict(enumerate(record["comments"]))}
    [row] = read_reviews_from_text(
        tmp_path, pd.json_normalize([record]).to_csv()
    ).reviews.itertuples()
    assert (row.reviewed_at, row.stars, row.text[-13:]) == (REVIEWED_AT, 2, "Cannot log in")


@pytest.mark.parametrize("key", ["comments", "user_reviews"])
def test_read_review_tables_reads_every_record_of_list_whose_key_names_a_field(tmp_path, key):
    assert len(read_reviews_from_text(tmp_path, json.dumps({key: [FLAT_RECORD] * 3})).reviews) == 3


def test_read_review_tables_maps_nested_field_and_rejects_author(tmp_path):
    text = json.dumps([FLAT_RECORD | {"said": {"words": "Fine"}, "author": {"name": "Akosua"}}])
    assert list(
        read_reviews_from_text(tmp_path, text, mapping={"text": "said.words"}).reviews["text"]
    ) == ["Fine"]
    with pytest.raises(SoftabsaError, match="identify a person"):
        read_reviews_from_text(tmp_path, text, mapping={"title": "author.name"})


def test_read_review_tables_selects_columns_per_store_in_concatenated_exports(tmp_path):
    reviews = read_reviews_from_text(
        tmp_path,
        "content,score,at,userName,date,review,rating,title,isEdited,snippet\n"
        f"a,1,{REVIEWED_AT},Akosua,2024-06-13,NA,NA,,,\n"
        f"NA,NA,NA,,{REPLIED_AT},b,5.0,Hm,False,\n"
        f",,{REVIEWED_AT},,,,3,Akosua,,c\n",
    ).reviews
    assert reviews[["store", "text", "stars", "reviewed_at", "title"]].fillna(
        ""
    ).to_numpy().tolist() == [
        ["play", "a", 1, REVIEWED_AT, ""],
        ["apple", "b", 5, REPLIED_AT, "Hm"],
        ["play", "c", 3, REVIEWED_AT, ""],
    ]


@pytest.mark.parametrize(
    ("names", "link", "store_option", "expected"),
    [
        (["iOS and Android", "Survey", "Displays"], "", "apple", "apple"),
        (["iOS"], "", "play", "play"),
        (["iOS"], "", None, "apple"),
        (["Android"], "https://apps.apple.com/gh/app/id1111111111", None, "apple"),
    ],
)
def test_read_review_tables_uses_section_name_only_as_last_sign_of_one_store(
    tmp_path, names, link, store_option, expected
):
    text = json.dumps({name: [FLAT_RECORD | {"url": link}] * 2 for name in names})
    stores = read_reviews_from_text(tmp_path, text, store=store_option).reviews["store"]
    assert list(stores) == [expected] * 2 * len(names)


def test_read_review_tables_ignores_conflicting_candidate_column(tmp_path):
    file = read_reviews_from_text(
        tmp_path,
        f"text,comment,rating,score,at\na,seen,5,1,{REVIEWED_AT}\n,seen,,1,{REVIEWED_AT}\n",
    )
    assert file.reviews[["text", "stars"]].fillna(0).to_numpy().tolist() == [["a", 5], ["", 0]]
    assert list(file.ignored_rows_by_header["comment"]) == [3]


def test_read_review_tables_treats_huge_json_number_as_invalid_value(tmp_path):
    digits = "9" * 5000
    text = f'[{{"text": "a", "stars": {digits}, "date": {digits}, "likes": {digits}}}]'
    [row] = read_reviews_from_text(tmp_path, text).reviews.itertuples()
    assert pd.isna(row.reviewed_at)
    assert row.stars > 5


def test_list_table_files_lists_zip_members_but_not_workbook_members(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "months.zip", "w") as archive:
        archive.writestr("june/a.JSON", json.dumps([FLAT_RECORD]))
        archive.writestr("__MACOSX/june/._a.JSON", "\0")
        archive.writestr("README.md", "June")
    [table_file], [other_file] = list_table_files(path)
    assert (list(read_reviews(table_file).reviews["stars"]), other_file.name) == (
        [2],
        "README.md",
    )
    pd.DataFrame([FLAT_RECORD]).to_excel(workbook := tmp_path / "a.xlsx")
    assert list_table_files(workbook) == ([workbook], [])
