"""Incremental build of the search index, from the previous index and cached embeddings."""

import shutil
from contextlib import suppress

import pandas as pd

from softabsa.app.analysis.search_index import (
    StoredIndex,
    UnusableIndexError,
    get_index_directory,
    get_release_key,
)
from softabsa.app.analysis.selection import open_release_for_pages, read_current_run
from softabsa.app.config import load_settings
from softabsa.app.storage.embedding_cache import open_pretrained_vector_cache
from softabsa.app.storage.model_registry import load_model
from softabsa.app.workspace import Workspace
from softabsa.exceptions import OutdatedModelError
from softabsa.search.index import SemanticIndex, TextIndex, build_semantic_index, build_text_index
from softabsa.utils.arrays import EncodeFunction

REVIEW_TEXTS_SQL = "select md5_number_lower(text) as key, text from reviews"  # in rowid order
# One list of texts per problem: its name, followed by its examples.
PROBLEM_EXAMPLES_SQL = "select [problem_name] || examples from problems order by problem_id"


def update_search_index(workspace: Workspace) -> None:
    """Build and store the index of the published release. The caller holds the workspace lock."""
    with open_release_for_pages(workspace.published_directory) as db:
        texts = db.sql(REVIEW_TEXTS_SQL).to_arrow_table().to_pandas().set_index("key")["text"]
        problem_examples = [examples for (examples,) in db.execute(PROBLEM_EXAMPLES_SQL).fetchall()]
        release_key, model_id = get_release_key(db), read_current_run(db)["model_id"]
    if texts.empty:
        shutil.rmtree(get_index_directory(workspace), ignore_errors=True)
        return
    encoder, encode = _load_encoder(workspace, model_id)
    previous_texts, previous_embeddings = _load_reusable_indexes(workspace, encoder, texts.index)
    text_index = build_text_index(texts[~texts.index.duplicated()], encode, previous_texts)
    embeddings = build_semantic_index(text_index, problem_examples, encode, previous_embeddings)
    review_text_indices = pd.Index(text_index.keys).get_indexer(texts.index)
    StoredIndex(release_key, encoder, text_index, embeddings, review_text_indices).save(workspace)


def _load_reusable_indexes(
    workspace: Workspace, encoder: str, text_keys: pd.Index
) -> tuple[TextIndex, SemanticIndex] | tuple[None, None]:
    """Return the stored text index and the embeddings of its texts that are in `text_keys`.

    A key is the hash of a text. Both results are None if the stored index is unusable or was not
    built with `encoder`.
    """
    with suppress(UnusableIndexError):
        if (stored_index := StoredIndex.load(workspace)).encoder == encoder:
            is_reusable = pd.Index(stored_index.texts.keys).isin(text_keys)
            return stored_index.texts, stored_index.embeddings.select_clauses(
                is_reusable.repeat(stored_index.texts.n_clauses)
            )
    return None, None


def _load_encoder(workspace: Workspace, model_id: str | None) -> tuple[str, EncodeFunction]:
    """Return the name and the cached encode function of the encoder of model `model_id`.

    Without a usable model, use the pretrained encoder of the setting `model.encoder`.
    """
    with suppress(OutdatedModelError):
        if model_id is not None:
            encoder = load_model(workspace, model_id).model.encoder
            return str(encoder.directory), encoder.encode
    encoder_name = load_settings(workspace).model.encoder
    return encoder_name, open_pretrained_vector_cache(workspace, encoder_name)
