"""The `softabsa sql` command: resolve a query, run it on the published release, print the rows.

A bundled query is a file of sql/questions/. The command line calls it a question.
"""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

import duckdb

from softabsa.app.escaping import escape_for_terminal
from softabsa.app.output import Rows, print_rows, print_table, save_rows
from softabsa.app.publishing.status import assess_release_age
from softabsa.app.storage.health import assess_health, read_current_trust, read_warehouse_status
from softabsa.app.storage.releases import open_release, stream_rows
from softabsa.app.workspace import Workspace
from softabsa.exceptions import SoftabsaError


def load_bundled_queries() -> dict[str, str]:
    """Return the SQL of each sql/questions/NN-NAME.sql, keyed by NAME and ordered by NN."""
    directory = files("softabsa.sql").joinpath("questions")
    return {
        file.name.removesuffix(".sql").partition("-")[2]: file.read_text(encoding="utf-8")
        for file in sorted(directory.iterdir(), key=lambda file: file.name)
        if file.name.endswith(".sql")
    }


def resolve_query(query: str) -> str:
    """Return the SQL for `query`: a bundled query's name or number, a .sql path, or literal SQL."""
    query = query.strip()
    for number, (name, sql) in enumerate(load_bundled_queries().items(), start=1):
        if query in (name, str(number), f"{number:02}", f"{number:02}-{name}"):
            return sql
    if query.lower().endswith(".sql") and "\n" not in query:
        # Deferred to keep the start-up of `softabsa sql` fast.
        from softabsa.utils.user_files import read_text_file

        return read_text_file(Path(query).expanduser())
    if re.fullmatch(r"[\w-]*", query) and query.lower() not in ("show", "describe"):
        raise SoftabsaError(
            f"'{query}' is neither SQL nor a question's name or number. `softabsa sql` without"
            " arguments lists the questions."
        )
    return query


def print_bundled_queries() -> None:
    """Print the number, name and first comment line of each bundled query."""
    questions = enumerate(load_bundled_queries().items(), start=1)
    rows = [
        (number, name, sql.splitlines()[0].removeprefix("-- ")) for number, (name, sql) in questions
    ]
    print_table(["number", "name", "question"], rows)


def print_query_result(workspace: Workspace, sql: str, output_format: str) -> None:
    """Run `sql` on the published release and print the rows in `output_format`."""
    with _execute_query(workspace, sql) as (column_names, rows):
        print_rows(column_names, rows, output_format)


def print_trust_warning(workspace: Workspace) -> None:
    """Print the trust level and its reason to stderr, unless the level is "good".

    On stale data a query can return no rows, which could be mistaken for an absence of problems.
    """
    findings = assess_health(workspace, read_warehouse_status(workspace))
    with open_release(workspace.published_directory) as db:
        run = read_current_trust(db, [*assess_release_age(db), *findings])
    if run["trust"] != "good":
        print(escape_for_terminal(f"Trust: {run['trust']}. {run['trust_reason']}"), file=sys.stderr)


def save_query_result(workspace: Workspace, sql: str, output_format: str, path: Path) -> None:
    """Run `sql` on the published release and write the rows to `path` in `output_format`."""
    with _execute_query(workspace, sql) as (column_names, rows):
        save_rows(column_names, rows, output_format, path)


@contextmanager
def _execute_query(workspace: Workspace, sql: str) -> Iterator[tuple[list[str], Rows]]:
    # A bundled query requires the current release format; the user's SQL may read an older one.
    with open_release(
        workspace.published_directory, check_format=sql in load_bundled_queries().values()
    ) as db:
        try:
            if not db.extract_statements(sql):
                raise SoftabsaError("The query is empty.")
            yield stream_rows(db, sql)
        except duckdb.Error as error:
            lines = "\n".join(escape_for_terminal(line) for line in str(error).splitlines()[:2])
            raise SoftabsaError(
                f"{lines.strip()}\n`softabsa sql 'show tables'` lists the tables, all read-only."
            ) from error
