"""Constants of the twelve-app test workspace, and helpers that parse explorer responses."""

import csv
import io
import re
from html import unescape
from urllib.parse import urlsplit

from softabsa.app.storage.releases import open_release

MY_APP = "com.example.kentebank"
CLONED_APP_IDS = [f"com.example.twin{index}" for index in range(8)]
# The reviews of STALE_APP are 400 days older than the others. TWO_STORE_APP is in both stores.
STALE_APP, TWO_STORE_APP = CLONED_APP_IDS[1], CLONED_APP_IDS[4]
MALICIOUS_APP_NAME = "<i>Evil</i> & Co"
MALICIOUS_TEXT = (
    '=HYPERLINK("x") they debited my account without my permission and I cannot log in'
    " </p><script>alert(1)</script><img src=x onerror=alert(2)> {{ 7 * 7 }}"
)


def query_release(workspace, query):
    with open_release(workspace.published_directory) as db:
        return db.execute(query).fetchall()


def get_page_text(response):
    """Assert that `response` succeeded, and return the text of its HTML body without tags."""
    assert response.status_code == 200, response.text
    body = response.text.partition("<body>")[2]
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", body)).split())


def get_count_links(response):
    """Return, by URL, the review count that is the text of each link to a list of reviews."""
    links = re.findall(r'<a class="count" href="([^"]*)">([\d,]+)', response.text)
    return {unescape(url): int(count.replace(",", "")) for url, count in links}


def download_csv_rows(client, url, list_name="reviews"):
    """Download the list `list_name` with the query string of `url`, and return its rows."""
    response = client.get(f"download?list={list_name}&format=csv&{urlsplit(url).query}")
    assert response.content.startswith(b"\xef\xbb\xbf")  # the UTF-8 byte order mark
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"))))
