from datetime import date, datetime

import pytest
from pydantic import TypeAdapter

from softabsa.app.config import (
    GHANAIAN_APPS,
    AlertSettings,
    UniqueApps,
    load_settings,
    salvage_alert_settings,
)
from softabsa.app.demo import DEMO_APPS, load_demo_reviews
from softabsa.exceptions import SoftabsaError


def write_and_load_settings(workspace, toml):
    workspace.settings_file.write_text(toml)
    return load_settings(workspace)


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("apps = [{id = 'GCB Bank', name = 'GCB'}]", r"apps\.1\.id.*not an app id"),
        ("apps = [{id = 'com.a\"]', name = 'A'}]", "not an app id"),
        ("apps = [{id = 'com.a', name = ' '}]", r"apps\.1\.name"),
        ("apps = [{id = 'com.a', name = 'A', sources = ['play']}]", "'play-web', 'play-api'"),
        ("apps = [{id = 'com.a', name = 'A', sources = ['play-api']}]", "requires `play_cred"),
        ("apps = [{id = 'com.a', name = 'A', sources = ['apple-feed']}]", "requires `apple_id`"),
        ("play.languages = ['English']", "not a language code"),
        ("play.languages = []", r"play\.languages"),
        ("play.base_url = '127.0.0.1:8123'", "must be a URL"),
        ("play.base_url = 'file:///tmp'", "must be a URL"),
        ("play.base_url = 'http://ama:secret@127.0.0.1'", "no user name"),
    ],
)
def test_load_settings_reports_invalid_setting(workspace, toml, message):
    with pytest.raises(SoftabsaError, match=message):
        write_and_load_settings(workspace, toml)


def test_unique_apps_rejects_duplicate_ids():
    assert len(TypeAdapter(UniqueApps).validate_python(GHANAIAN_APPS)) == 18
    with pytest.raises(ValueError, match="listed 2 times"):
        TypeAdapter(UniqueApps).validate_python(GHANAIAN_APPS * 2)


def test_app_id_is_extracted_from_store_url(workspace):
    store_url = "https://play.google.com/store/apps/details?id=com.hubtel.hcb&hl=en"
    assert (
        write_and_load_settings(workspace, f"apps = [{{id = '{store_url}', name = 'Hubtel'}}]")
        .apps[0]
        .id
        == "com.hubtel.hcb"
    )


def test_is_loopback_is_true_only_for_loopback_hosts(workspace):
    assert not load_settings(workspace).play.is_loopback
    for host in ("127.0.0.1:8123", "localhost", "[::1]:80"):
        assert write_and_load_settings(
            workspace, f"play.base_url = 'http://{host}/'"
        ).play.is_loopback


def test_load_demo_reviews_ends_yesterday_and_contains_incident():
    reviews = load_demo_reviews(date(2030, 3, 10))
    assert set(reviews["app_id"]) == {app.id for app in DEMO_APPS}
    assert reviews["review_id"].is_unique
    assert reviews["reviewed_at"].max().date() == date(2030, 3, 9)
    assert reviews["replied_at"].max() < datetime(2030, 3, 10)
    incident_reviews = reviews[reviews["app_version"] == "5.0.0"]
    assert incident_reviews["reviewed_at"].min().date() == date(2030, 3, 5)
    assert incident_reviews["text"].nunique() >= 25


def test_load_settings_restricts_file_to_its_owner(workspace):
    workspace.settings_file.write_text("unknown_key = 1")
    workspace.settings_file.chmod(0o664)
    with pytest.raises(SoftabsaError, match="unknown key"):
        load_settings(workspace)
    assert workspace.settings_file.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "toml",
    [
        "colour = 1\n[alerts]\nslack = '#cx'\nemial = 2\nwebhook = 'http://127.0.0.1/a'",
        "seed = “1”\n[alerts]\n# slack = 'http://127.0.0.1/old'\nwebhook = 'http://127.0.0.1/a'",
        "[alert]\nwebhook = 'http://127.0.0.1/a'",
    ],
)
def test_salvage_alert_settings_keeps_valid_destinations(workspace, toml):
    workspace.settings_file.write_text(toml)
    assert salvage_alert_settings(workspace) == AlertSettings(webhook="http://127.0.0.1/a")
