"""The index stage: update the search index of the published release."""

from prefect import task
from prefect.cache_policies import NO_CACHE

from softabsa.app.analysis.search_indexing import update_search_index
from softabsa.app.workspace import Workspace


@task(name="Index the reviews for search", cache_policy=NO_CACHE)
def update_index_task(workspace: Workspace) -> None:
    """Update the search index to match the published release."""
    update_search_index(workspace)
