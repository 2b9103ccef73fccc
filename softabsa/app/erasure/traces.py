"""Removal of erased texts from decisions, history tables, models and caches.

Every function is idempotent, because a transaction that fails is repeated while the files that it
changed stay changed. Releases are only marked: see rebuild.py.
"""

import glob
import re
import shutil
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import duckdb

from softabsa.app.config import load_settings
from softabsa.app.erasure.words import ErasedWords, list_encodable_texts
from softabsa.app.storage.alerts import erase_alert_examples
from softabsa.app.storage.decisions import list_unreadable_decision_files, rewrite_decisions
from softabsa.app.storage.embedding_cache import delete_cached_vectors
from softabsa.app.storage.model_registry import (
    ERASED_MARKER_FILE,
    is_model_erased,
    list_fine_tuned_encoders,
)
from softabsa.app.storage.releases import read_release_if_valid
from softabsa.app.storage.retention import list_run_directories
from softabsa.app.storage.staging import drop_staging_tables
from softabsa.app.storage.warehouse import Connection
from softabsa.app.workspace import Workspace
from softabsa.exceptions import SoftabsaError
from softabsa.taxonomy.schema import Taxonomy
from softabsa.utils.hashing import compute_fingerprint

ReplacedTexts = Mapping[tuple[str, str], str | None]
"""The new text, or None if there is none, by review id and old text."""

UNNAMED_PROBLEM = "Unnamed problem"
TRACKED_ID_PREFIX = "tracked-"

_QUOTATION_PATTERN = re.compile(r"(?<=“)[^“”]+(?=”)")  # the text between curly double quotes
_JSON_ESCAPE_PATTERN = re.compile(r"\\u([0-9a-fA-F]{4})|\\[nrt]")
# These files of an encoder are unchanged since their download, so they hold no review text.
_PRETRAINED_FILE_PREFIXES = ("config", "tokenizer", "special_tokens")
# These published tables can quote a review that the release's `reviews` does not have.
_QUOTING_TABLES = ("alerts", "aspects", "problems")

# A discovered problem is named after a phrase in one of its examples. Clear the names that no
# remaining example contains; the next run names those problems again.
_CLEAR_ORPHANED_PROBLEM_NAMES_SQL = """
    update history.found_problems as problems set problem_name = ''
    where not exists (
        from history.found_examples as examples
        where examples.run_id = problems.run_id and examples.problem_id = problems.problem_id
            and contains(lower(clause), lower(problem_name))
    )
"""


def remove_traces(
    db: Connection,
    workspace: Workspace,
    replaced_texts: ReplacedTexts,
    erased_ids: Collection[str],
    *,
    may_have_corrections: bool,
) -> list[str]:
    """Remove the old texts of `replaced_texts` from everything but releases and Prefect's records.

    `review_versions` must no longer hold them. With `may_have_corrections`, a model may store the
    embedding of one of them, as it does for a labelled review. Returns the ids of the tracked
    problems whose name or examples changed.
    """
    review_ids = sorted({review_id for review_id, _ in replaced_texts})
    exempt_text = " ".join(
        [_read_exempt_text(db, workspace), *filter(None, replaced_texts.values())]
    )
    words = ErasedWords(db, (text for _, text in replaced_texts), exempt_text)
    delete_cached_vectors(workspace, set().union(*map(list_encodable_texts, words.texts)))
    _mark_erased_models(db, workspace, words, is_marking_all=may_have_corrections)
    _mark_erased_releases(db, workspace, words, replaced_texts, erased_ids)
    changed_problem_ids = _rewrite_decisions(db, workspace, words, replaced_texts)
    _rewrite_labels(db, replaced_texts)
    for file in list_unreadable_decision_files(workspace):
        content = _read_json_text(file)
        if words.has_trace(content) or any(f'"{id_}"' in content for id_ in review_ids):
            file.unlink(missing_ok=True)
    _rewrite_history(db, words, review_ids)
    _rewrite_alerts(db, words, review_ids)
    drop_staging_tables(db)
    return changed_problem_ids


def _read_exempt_text(db: Connection, workspace: Workspace) -> str:
    """Return the app list and the taxonomy as one text. Its words do not come from reviews."""
    text = str(db.execute("select app_id, app_name, category from apps").fetchall())
    with suppress(SoftabsaError):  # invalid settings must not prevent an erasure
        taxonomy = Taxonomy.load(load_settings(workspace).taxonomy)
        text += f" {taxonomy.model_dump_json()} {[problem.name for problem in taxonomy.problems]}"
    return text


def _mark_erased_models(
    db: Connection, workspace: Workspace, words: ErasedWords, *, is_marking_all: bool
) -> None:
    """Mark and unpin the models that hold erased text, and delete the encoders that hold a name."""
    encoders = [
        directory
        for directory in list_fine_tuned_encoders(workspace)
        if words.has_name(_read_json_files(directory))
    ]
    for directory in list_run_directories(workspace.models_directory):
        if is_marking_all or encoders or words.has_trace(_read_json_files(directory)):
            (directory / ERASED_MARKER_FILE).touch()
        if is_model_erased(workspace, directory.name):
            db.execute("delete from pinned_model where model_id = ?", [directory.name])
    for directory in encoders:
        shutil.rmtree(directory)


def _mark_erased_releases(
    db: Connection,
    workspace: Workspace,
    words: ErasedWords,
    replaced_texts: ReplacedTexts,
    erased_ids: Collection[str],
) -> None:
    """Mark the releases that hold an erased review or an old text, or whose model is marked."""
    stored_rows = db.execute(
        "select text from review_versions where text in (select unnest(?::varchar[]))",
        [words.texts],
    ).fetchall()
    unstored_texts = set(words.texts) - {text for (text,) in stored_rows}

    def has_erased_text(directory: Path) -> bool:
        release = read_release_if_valid(directory)
        if release is None or (release.model_id and is_model_erased(workspace, release.model_id)):
            return True
        with duckdb.connect() as reader:
            rows = reader.execute(
                "select review_id, text from read_parquet(?)"
                " where review_id in (select unnest(?::varchar[]))"
                " or text in (select unnest(?::varchar[]))",
                [glob.escape(str(directory / "reviews.parquet")), list(erased_ids), words.texts],
            ).fetchall()
            files = (directory / f"{table}.parquet" for table in _QUOTING_TABLES)
            return any(
                id_ in erased_ids or text in unstored_texts or (id_, text) in replaced_texts
                for id_, text in rows
            ) or any(
                words.has_name(content) or words.has_distinctive_text(content)
                for file in filter(Path.exists, files)
                for (content,) in reader.execute(
                    "select concat_ws(' ', unpack(columns(*)::varchar)) from read_parquet(?)",
                    [glob.escape(str(file))],
                ).fetchall()
            )

    releases = list_run_directories(workspace.releases_directory)
    for directory in filter(Path.exists, (*releases, workspace.published_directory)):
        with suppress(duckdb.InvalidInputException, duckdb.IOException):  # mark it if unreadable
            if not has_erased_text(directory):
                continue
        (directory / ERASED_MARKER_FILE).touch()


def _read_json_files(directory: Path) -> str:
    files = (file for file in directory.rglob("*.json*") if file.is_file())
    return " ".join(
        _read_json_text(file)
        for file in files
        if not file.name.startswith(_PRETRAINED_FILE_PREFIXES)
    )


def _read_json_text(file: Path) -> str:
    """Return the text of `file` with its escape sequences decoded. It need not be valid JSON."""
    try:
        text = file.read_text(encoding="utf-8", errors="replace")
    except FileNotFoundError:  # the temporary file of a decision that was being saved
        return ""
    return _JSON_ESCAPE_PATTERN.sub(lambda match: chr(int(match[1], 16)) if match[1] else " ", text)


def _rewrite_decisions(
    db: Connection, workspace: Workspace, words: ErasedWords, replaced_texts: ReplacedTexts
) -> list[str]:
    """Rewrite labels and problem edits, and return the ids of the problems whose edits changed."""
    changed_problem_ids, old_sentences = set(), set()

    def rewrite_content(content: dict[str, Any]) -> dict[str, Any] | None:
        if (key := (content.get("review_id", ""), content.get("text", ""))) in replaced_texts:
            return content | {"text": replaced_texts[key]} if replaced_texts[key] else None
        if "problem_id" not in content:
            return content
        new_content = _rewrite_problem_edit(content, words)
        if new_content != content:
            changed_problem_ids.add(new_content["problem_id"])
            old_sentences.update([content["name"], *content["sentences"]])
        return new_content

    rewrite_decisions(db, workspace, rewrite_content)
    delete_cached_vectors(workspace, set().union(*map(list_encodable_texts, old_sentences)))
    return sorted(changed_problem_ids)


def _rewrite_labels(db: Connection, replaced_texts: ReplacedTexts) -> None:
    """Replace the texts of the labels that were still pending when their review's text changed."""
    for key in set(db.execute("select review_id, text from labels").fetchall()) & {*replaced_texts}:
        if new_text := replaced_texts[key]:
            db.execute("delete from labels where review_id = ? and text = ?", [key[0], new_text])
            query = "update labels set text = ? where review_id = ? and text = ?"
            db.execute(query, [new_text, *key])
        else:
            db.execute("delete from labels where review_id = ? and text = ?", key)


def _rewrite_problem_edit(edit: dict[str, Any], words: ErasedWords) -> dict[str, Any]:
    """Return `edit` without erased names and copied texts. The user's other words are preserved."""
    sentences = (words.remove_names(text) for text in edit["sentences"] if not words.is_copy(text))
    name = "" if words.is_copy(edit["name"]) else words.remove_names(edit["name"])
    return edit | {
        "problem_id": _rewrite_problem_id(edit["problem_id"], words),
        "into": edit["into"] and _rewrite_problem_id(edit["into"], words),
        "name": edit["name"] and (name or UNNAMED_PROBLEM),
        "sentences": [text for text in sentences if any(map(str.isalnum, text))],
    }


def _rewrite_problem_id(problem_id: str, words: ErasedWords) -> str:
    """Replace the erased names in a tracked problem's id, a slug of its first name, with a hash."""
    if not problem_id.startswith(TRACKED_ID_PREFIX):
        return problem_id
    # A slug drops non-ASCII letters, which splits a name that has one into several parts.
    name_slugs = {"-".join(re.findall("[a-z0-9]+", name)) for name in words.names} - {""}
    slug = f"-{problem_id.removeprefix(TRACKED_ID_PREFIX)}-"
    if not any(f"-{name_slug}-" in slug for name_slug in name_slugs):
        return problem_id
    for name_slug in name_slugs:
        slug = re.sub(f"-{name_slug}(?=-)", "", slug)
    return f"{TRACKED_ID_PREFIX}{slug[1:]}{compute_fingerprint(problem_id)[:4]}"


def _rewrite_history(db: Connection, words: ErasedWords, review_ids: Collection[str]) -> None:
    """Delete or clear the values in `history` and `runs` that were taken from erased texts."""
    db.execute(
        "delete from history.found_examples where review_id in (select unnest(?::varchar[]))",
        [review_ids],
    )
    db.execute(_CLEAR_ORPHANED_PROBLEM_NAMES_SQL)
    select_traces = partial(_select_values, db, words.has_trace)
    for table, value in (
        ("history.synonym_suggestions", "term || ' ' || example"),
        ("history.emerging_members", "topic_name"),
    ):
        db.execute(
            f"delete from {table} where {value} in (select unnest(?::varchar[]))",
            [select_traces(f"select {value} from {table}")],
        )
    # A discovered aspect is named after its words. The aspect's id replaces such a name.
    for name in select_traces(
        "select aspect_name from history.first_published where kind = 'discovered'"
    ):
        db.execute(
            "update history.first_published set aspect_name = aspect_id"
            " where aspect_name = ? and kind = 'discovered'",
            [name],
        )
    for table in ("runs", "alerts"):  # an exception's message can include the value that caused it
        db.execute(
            f"update {table} set error = 'The error text was erased.'"
            " where error in (select unnest(?::varchar[]))",
            [_select_values(db, words.has_name, f"select error from {table}")],
        )


def _rewrite_alerts(db: Connection, words: ErasedWords, review_ids: list[str]) -> None:
    """Remove erased texts from the examples of alerts, and from the names that they include."""

    def rewrite_problem_name(match: re.Match[str]) -> str:
        name = match[0]
        return UNNAMED_PROBLEM if words.is_unique_excerpt(name) else words.remove_names(name)

    erase_alert_examples(db, review_ids)
    rows = db.execute("select alert_id, message, problem_id, aspect_id from alerts").fetchall()
    for alert_id, message, problem_id, aspect_id in rows:
        new_message = _QUOTATION_PATTERN.sub(rewrite_problem_name, message)
        if aspect_id and aspect_id.startswith("topic-"):  # a discovered aspect's name is unquoted
            new_message = words.remove_names(new_message)
        new_problem_id = problem_id and _rewrite_problem_id(problem_id, words)
        if (new_message, new_problem_id) != (message, problem_id):
            db.execute(
                "update alerts set message = ?, problem_id = ? where alert_id = ?",
                [new_message, new_problem_id, alert_id],
            )


def _select_values(db: Connection, predicate: Callable[[str], bool], query: str) -> list[str]:
    """Return the distinct values of the one-column `query` that satisfy `predicate`."""
    rows = db.execute(f"select distinct * from ({query})").fetchall()
    return [value for (value,) in rows if value and predicate(value)]
