"""A workspace of twelve apps after a nightly run.

One app is stale, one is in both stores, and one app name and one review are malicious HTML.
"""

import shutil

import pandas as pd
import pytest
from click.testing import CliRunner
from starlette.testclient import TestClient

from flows.cli import cli
from softabsa.app.config import App
from softabsa.app.demo import DEMO_APPS
from softabsa.app.web.explorer import create_explorer_app
from tests.support.explorer import (
    CLONED_APP_IDS,
    MALICIOUS_APP_NAME,
    MALICIOUS_TEXT,
    MY_APP,
    STALE_APP,
    TWO_STORE_APP,
)
from tests.support.workspaces import load_small_review_sample, write_workspace_settings


def build_exports():
    """Return (reviews, store) pairs for clones of the demo apps, whose embeddings are cached.

    The first pair also has the malicious review, whose id is "hostile-1".
    """
    reviews = load_small_review_sample()
    clones = {
        app_id: reviews[reviews["app_id"] == DEMO_APPS[index % 4].id].assign(
            app_id=app_id, review_id=lambda rows, index=index: f"{index}-" + rows["review_id"]
        )
        for index, app_id in enumerate(CLONED_APP_IDS)
    }
    stale_reviews = clones.pop(STALE_APP).drop(columns="replied_at")
    stale_reviews["reviewed_at"] -= pd.Timedelta(days=400)
    apple_reviews = clones[TWO_STORE_APP][::3]
    clones[TWO_STORE_APP] = clones[TWO_STORE_APP].drop(apple_reviews.index)
    malicious_review = reviews[reviews["app_id"] == MY_APP].nlargest(1, "reviewed_at")
    malicious_review = malicious_review.assign(review_id="hostile-1", text=MALICIOUS_TEXT, stars=1)
    return [
        (pd.concat([*clones.values(), malicious_review]), "play"),
        (stale_reviews, "play"),
        (apple_reviews, "apple"),
    ]


@pytest.fixture(scope="session")
def twelve_app_workspace(first_run_workspace, make_shared_workspace, tmp_path_factory):
    """Shared between tests, which must not modify it."""
    from flows.nightly import nightly

    def populate_with_cloned_apps(workspace):
        shutil.copytree(first_run_workspace.root, workspace.root, symlinks=True)
        names = [MALICIOUS_APP_NAME, *(f"Twin Number {index}" for index in range(1, 8))]
        clones = [
            App(id=app_id, name=name, category=DEMO_APPS[index % 4].category)
            for index, (app_id, name) in enumerate(zip(CLONED_APP_IDS, names, strict=True))
        ]
        write_workspace_settings(workspace, apps=[*DEMO_APPS, *clones])
        workspace.settings_file.write_text(
            f'my_app = "{MY_APP}"\n{workspace.settings_file.read_text()}'
        )
        for rows, store in build_exports():
            rows.to_csv(file := tmp_path_factory.mktemp("export") / "reviews.csv", index=False)
            CliRunner().invoke(cli, ["import", str(file), "--store", store], catch_exceptions=False)
        nightly(scrape=False)

    return make_shared_workspace(populate_with_cloned_apps)


@pytest.fixture
def writable_workspace(workspace, twelve_app_workspace):
    """A copy of `twelve_app_workspace` that a test may modify."""
    shutil.copytree(twelve_app_workspace.root, workspace.root, symlinks=True, dirs_exist_ok=True)
    return workspace


@pytest.fixture(scope="session")
def client(twelve_app_workspace):
    return TestClient(create_explorer_app(twelve_app_workspace))
