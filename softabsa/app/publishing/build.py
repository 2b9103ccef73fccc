"""Build, validate and publish a release. Its tables come from sql/models/, in dependency order.

A "model" here is one of those SQL files, except in `model_id`, which identifies a trained model.
A layer is a directory of them: see `Layer` in model_graph.py.
"""

import glob
import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import duckdb

from softabsa.app.ingestion.validation import run_expectation_suite
from softabsa.app.publishing.dictionary import add_table_comments
from softabsa.app.publishing.model_graph import Key, Layer, Node, load_model_graph
from softabsa.app.publishing.trust import record_trust
from softabsa.app.storage.releases import RELEASE_DATABASE_FILE, Release
from softabsa.app.storage.retention import (
    mirror_published_release,
    prune_models_and_reports,
    prune_releases,
    switch_published_link,
)
from softabsa.app.storage.runs import (
    Run,
    RunResults,
    RunStatus,
    record_run_finish,
    record_run_results,
)
from softabsa.app.storage.warehouse import (
    Connection,
    attach_database,
    connect_warehouse,
    read_sql,
    set_sql_variables,
)
from softabsa.app.web.report import write_report
from softabsa.app.workspace import get_utc_now
from softabsa.exceptions import SoftabsaError
from softabsa.utils.io import fsync_tree

VALIDATED_TABLES = ("reviews", "aspect_sentiment")
# v1.0.0 is the oldest storage format that DuckDB still writes. An interrupted build is discarded,
# so it needs no write-ahead log.
RELEASE_ATTACH_OPTIONS = "(storage_version 'v1.0.0', recovery_mode no_wal_writes)"
# The columns of the previous release that are compared with this one to count restatements:
# unchanged reviews whose predictions differ. `reading` is null for a review without predictions.
# `{}` is replaced with the relation to read.
RESTATEMENT_QUERIES = {
    "reviews": "select hash(review_id, text) from {} where reading is not null",
    "review_aspects": "select hash(review_id) as review_key, aspect_id, polarity, is_complaint"
    " from {} where kind = 'named'",
}


def validate_release_tables(db: Connection) -> None:
    """Raise `SoftabsaError` if a table in `VALIDATED_TABLES` fails its expectation suite.

    The queries in sql/checks/ aggregate all rows into a small frame, so the cost of a suite does
    not depend on the table size.
    """
    failures = [
        failure.description
        for name in VALIDATED_TABLES
        if len(frame := db.execute(read_sql(f"checks/{name}")).df())
        for failure in run_expectation_suite(f"published_{name}", frame)
    ]
    if failures:
        raise SoftabsaError(
            "The new tables failed validation, so the published release is unchanged: "
            f"{'; '.join(failures)}. If another run fails too, report this as a bug."
        )


class ModelBuilder:
    """Creates models and macros on the connection `db`, each once and after its dependencies.

    Published models are created in the schema `published.{schema}`, and shared intermediate ones in
    the in-memory database `scratch`. A node is a model or a macro. The nodes identified by
    `created_keys` exist already, and are visible to `db`.
    """

    def __init__(self, db: Connection, schema: str, created_keys: Iterable[Key] = ()) -> None:
        self.db = db
        self.created_keys = set(created_keys)
        self._graph = load_model_graph()
        # The warehouse is included because its macros reference its tables without qualification.
        search_path = f"published.{schema},published.main,scratch.main,warehouse.main"
        db.execute(f"set search_path = '{search_path}'")

    def build(self, *layers: Layer) -> None:
        """Create the nodes of `layers` and their dependencies."""
        self.build_nodes(self._graph.get_nodes(*layers))

    def build_nodes(self, targets: Iterable[Node]) -> None:
        """Create `targets` and their dependencies."""
        for node in self._graph.get_build_order(targets):
            if node.key not in self.created_keys:
                self._create_node(node)
                self.created_keys.add(node.key)

    def _create_node(self, node: Node) -> None:
        name, sql, kind = node.name, node.sql, node.metadata.materialisation
        match node.layer:
            case Layer.PUBLISHED_MACROS:
                self.db.execute(f"create macro {sql}")
            case Layer.INTERMEDIATE_MACROS:
                self.db.execute(f"create macro scratch.main.{sql}")
            case Layer.VARIABLES:
                self.db.execute(f"set variable {name} = ({sql})")
            case Layer.SHARED:
                self.db.execute(f"create {kind} scratch.main.{name} as {sql}")
            case Layer.PER_SCHEMA:
                self.db.execute(f"create temp {kind} {name} as {sql}")
            case Layer.WITHOUT_SURGES:
                # A temporary view precedes the search path, so it hides the model of that name.
                self.db.execute(f"create temp view {name} as {sql}")
            case Layer.HISTORY:
                self.db.execute(f"insert into warehouse.history.{name} by name {sql}")
            case Layer.REVIEWS | Layer.METRICS | Layer.VIEWS | Layer.TRUST:
                self.db.execute(f"create {kind} {name} as {sql}")
                add_table_comments(self.db, node)


def build_release_tables(
    db: Connection, run: Run, release: Release, directory: Path, status: str, finished_at: datetime
) -> None:
    """Write the release's database and its Parquet copies to `directory`, and validate them.

    `status` and `finished_at` are published in the row of `run`. The build changes the search path
    and the temporary tables of `db`, so close `db` afterwards.
    """
    set_sql_variables(
        db,
        run_id=run.run_id,
        as_of=run.as_of,
        status=status,
        finished_at=finished_at,
        model_id=release.model_id,
        home_country=run.settings.apple.country,
        is_released=not run.is_as_of_run,
        replaced_run_id=run.previous_release.run_id if run.previous_release else None,
    )
    db.execute("attach ':memory:' as scratch")  # both connections see it, unlike temporary tables
    attach_database(db, directory / RELEASE_DATABASE_FILE, "published", RELEASE_ATTACH_OPTIONS)
    db.execute("create schema published.without_surges")
    db.execute("set disabled_compression_methods = 'fsst,alprd'")  # slow to try, and save little

    builder = ModelBuilder(db, schema="main")
    builder.build(Layer.PUBLISHED_MACROS, Layer.REVIEWS)

    # Most statements are too small to keep two cores busy, so a second connection runs in parallel.
    with db.cursor() as second_db, ThreadPoolExecutor(max_workers=1) as executor:
        second_db.execute("set enable_progress_bar = false")
        jobs = [executor.submit(_export_parquet, second_db, "main", Layer.REVIEWS, directory)]
        builder.build_nodes(_get_shared_dependencies())
        shared_keys = frozenset(builder.created_keys)
        has_surges = bool(db.execute("from surge_days").fetchall())
        if has_surges:
            variables = _get_variables(db)
            jobs.append(executor.submit(_build_without_surges, second_db, shared_keys, variables))
        builder.build(Layer.METRICS)
        if not has_surges:
            jobs.append(executor.submit(_copy_metrics_to_without_surges, second_db))
        for schema, target in ("main", directory), ("without_surges", directory / "without_surges"):
            jobs.append(executor.submit(_export_parquet, second_db, schema, Layer.METRICS, target))
        builder.build(Layer.VIEWS)
        validate_release_tables(db)

        _load_previous_release(db, run.workspace.published_directory)
        builder.build(Layer.VARIABLES, Layer.HISTORY)
        record_trust(db, run, release.model_id)
        builder.build(Layer.TRUST)
        _export_parquet(db, "main", Layer.TRUST, directory)
        for job in jobs:
            job.result()
    db.execute("use warehouse; detach scratch; checkpoint published; detach published")
    db.execute("reset disabled_compression_methods")


def _get_shared_dependencies() -> list[Node]:
    """Return the dependencies of the metrics that are built once and used by both schemas."""
    graph = load_model_graph()
    return [
        node
        for node in graph.get_build_order(graph.get_nodes(Layer.WITHOUT_SURGES, Layer.METRICS))
        if node.layer not in (Layer.WITHOUT_SURGES, Layer.PER_SCHEMA, Layer.METRICS)
    ]


def _get_variables(db: Connection) -> dict[str, object]:
    """Return the session variables of `db`. A cursor does not inherit them."""
    names = [name for (name,) in db.execute("select name from duckdb_variables()").fetchall()]
    [values] = db.execute("select " + ", ".join(["getvariable(?)"] * len(names)), names).fetchall()
    return dict(zip(names, values, strict=True))


def _build_without_surges(
    db: Connection, shared_keys: Iterable[Key], variables: dict[str, object]
) -> None:
    """Build the metrics again in `without_surges`, from inputs that exclude the surge days."""
    set_sql_variables(db, **variables)
    builder = ModelBuilder(db, schema="without_surges", created_keys=shared_keys)
    builder.build(Layer.WITHOUT_SURGES)
    builder.build(Layer.METRICS)


def _copy_metrics_to_without_surges(db: Connection) -> None:
    """Copy the metrics of `main`, for a release without surge days, whose two schemas are equal.

    Daily rows (grain 'day') are omitted, because `without_surges` never has them.
    """
    db.execute("use published.without_surges")
    for model in load_model_graph().get_nodes(Layer.METRICS):
        query = f"from published.main.{model.name}"
        row_filter = "where grain != 'day'" if "grain" in db.sql(query).columns else ""
        db.execute(f"create table {model.name} as {query} {row_filter}")
        add_table_comments(db, model)


def _load_previous_release(db: Connection, release_directory: Path) -> None:
    """Create `previous_reviews` and `previous_review_aspects` from `release_directory`.

    They are read from Parquet, which no reader can lock. If the release is missing or corrupt, both
    tables are empty.
    """
    try:
        for table, query in RESTATEMENT_QUERIES.items():
            db.execute(
                f"create temp table previous_{table} as {query.format('read_parquet(?)')}",
                [glob.escape(str(release_directory / f"{table}.parquet"))],
            )
    except duckdb.Error:
        for table, query in RESTATEMENT_QUERIES.items():
            db.execute(
                f"create or replace temp table previous_{table} as {query.format(table)} limit 0"
            )


def _export_parquet(db: Connection, schema: str, layer: Layer, directory: Path) -> None:
    directory.mkdir(exist_ok=True)
    for model in load_model_graph().get_nodes(layer):
        path = str(directory / f"{model.name}.parquet")
        db.execute(f"copy published.{schema}.{model.name} to ? (format parquet)", [path])


def publish_release(run: Run, results: RunResults, status: RunStatus) -> Path:
    """Build a release from the staging tables, finish `run`, and return the release directory.

    The `published` link is switched to the new release unless `run` is an as-of run.
    """
    directory = run.workspace.releases_directory / run.run_id
    finished_at = get_utc_now()
    try:
        prune_releases(run.workspace, run.settings.keep_releases)  # free disk space first
        _write_release(run, results, directory, status, finished_at)
        if not run.is_as_of_run:
            switch_published_link(run.workspace, directory)
    except (OSError, duckdb.OperationalError, SoftabsaError) as error:
        shutil.rmtree(directory, ignore_errors=True)
        if isinstance(error, SoftabsaError):
            raise
        raise SoftabsaError(
            f"Could not write the release: {error}. The published tables are unchanged. "
            f"Check that the disk of {run.workspace.root} has free space, then run again."
        ) from error
    with connect_warehouse(run.workspace) as db:
        record_run_finish(db, run, status, finished_at)
    if not run.is_as_of_run:
        with run.suppress_step_failure("Updating the directory `current`"):
            mirror_published_release(run.workspace)
    with run.suppress_step_failure("Removing old releases"):
        prune_releases(run.workspace, run.settings.keep_releases)
        prune_models_and_reports(run.workspace)
    return directory


def _write_release(
    run: Run, results: RunResults, directory: Path, status: RunStatus, finished_at: datetime
) -> None:
    directory.mkdir(parents=True)
    release = Release(
        run.run_id, run.as_of, results.model_id, results.input_fingerprint, run.settings_fingerprint
    )
    with connect_warehouse(run.workspace) as db:
        record_run_results(db, run, results)
        build_release_tables(db, run, release, directory, status, finished_at)
    mode = directory.stat().st_mode
    for path in directory.rglob("*"):  # the warehouse connection creates files as owner-only
        path.chmod(mode if path.is_dir() else mode & 0o666)
    write_report(directory, run.settings)
    release.write(directory)
    fsync_tree(directory)
