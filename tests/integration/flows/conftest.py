import pytest

from tests.support.workspaces import serve_later_reviews


@pytest.fixture
def workspace_with_new_reviews(fitted_workspace):
    """A workspace after one run, with unscraped reviews on the fake Play server."""
    with serve_later_reviews(fitted_workspace):
        yield fitted_workspace
