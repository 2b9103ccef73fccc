from datetime import datetime

import pandas as pd
import pytest

from softabsa.app.scrapers import source


@pytest.fixture
def make_reviews():
    """A factory of hourly reviews, newest first. Each id ends with the row index."""

    def build_reviews(
        n_reviews, app_id="com.example.one", newest_at=datetime(2025, 6, 1), prefix="r"
    ):
        return pd.DataFrame(
            {
                "review_id": [f"{app_id}-{prefix}{index}" for index in range(n_reviews)],
                "app_id": app_id,
                "reviewed_at": [
                    newest_at - pd.Timedelta(hours=index) for index in range(n_reviews)
                ],
                "stars": [index % 5 + 1 for index in range(n_reviews)],
                "text": [f"Transfer {prefix}{index} was slow" for index in range(n_reviews)],
                "replied_at": [newest_at if index % 7 == 3 else None for index in range(n_reviews)],
            }
        )

    return build_reviews


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(source, "INITIAL_BACKOFF_SECONDS", 0.001)
