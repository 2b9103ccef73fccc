"""The dependency graph that is derived from the SQL files."""

import pytest

from softabsa.app.publishing.dictionary import get_column_description
from softabsa.app.publishing.model_graph import (
    PUBLISHED_LAYERS,
    Key,
    Layer,
    ModelGraph,
    ModelGraphError,
    load_model_graph,
)

SHARED, MACROS = Layer.SHARED, Layer.INTERMEDIATE_MACROS


@pytest.fixture
def create_graph(tmp_path):
    """Return a function that writes SQL files, given by path without suffix, and parses them."""

    def create(files):
        for name, sql in files.items():
            path = tmp_path / f"{name}.sql"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(sql)
            if name.startswith("models/published/"):
                path.with_suffix(".toml").write_text('description = "A test model."')
        return ModelGraph(tmp_path)

    return create


def get_build_order(graph, name):
    return [node.name for node in graph.get_build_order([graph.nodes[Key("relation", name)]])]


def test_build_order_lists_only_dependencies_and_lists_them_first(create_graph):
    graph = create_graph(
        {
            f"{SHARED}/a": "select (select max(x) from b)",
            f"{SHARED}/b": "from warehouse.main.a where x in (from scratch.c)",
            f"{SHARED}/c": "select 1 as x",
            f"{SHARED}/unrelated": "from c",
        }
    )
    assert get_build_order(graph, "a") == ["c", "b", "a"]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("with b as (select 1) from b", ["a"]),
        ("with a as (select 1), b as (from A) from b", ["a"]),
        ("with recursive b as (select 1 union from b) from b", ["a"]),
        ("with b as (from b) from b", ["b", "a"]),
        ("with c as (from b), b as (select 1) from c", ["b", "a"]),
        ("from (with b as (select 1) from b), b", ["b", "a"]),
    ],
)
def test_build_order_respects_the_scope_of_ctes(create_graph, sql, expected):
    graph = create_graph({f"{SHARED}/a": sql, f"{SHARED}/b": "select 1"})
    assert get_build_order(graph, "a") == expected


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("from join_c('b')", {"b", "c", "join_c", "a"}),
        ("with b as (select 1) from join_c('b')", {"c", "join_c", "a"}),
        ("from query_table('b')", {"b", "a"}),
    ],
)
def test_build_order_follows_table_macros(create_graph, sql, expected):
    graph = create_graph(
        {
            f"{MACROS}/join_c": "create macro join_c(name) as table from query_table(name), c;",
            f"{SHARED}/a": sql,
            f"{SHARED}/b": "select 1",
            f"{SHARED}/c": "select 1",
        }
    )
    assert set(get_build_order(graph, "a")) == expected


def test_build_order_follows_variables_through_scalar_macros(create_graph):
    macros = """-- A file may define several macros.
create macro is_late(day) as get_age(day) > 3;

-- The age in days.
create macro get_age(day) as
getvariable('last_day') - day;
"""
    graph = create_graph(
        {
            f"{MACROS}/ages": macros,
            f"{Layer.VARIABLES}/last_day": "select max(day) from b",
            f"{SHARED}/a": "select is_late(getvariable('as_of'))",
            f"{SHARED}/b": "select current_date as day",
        }
    )
    assert get_build_order(graph, "a") == ["b", "last_day", "get_age", "is_late", "a"]


def test_build_order_appends_to_a_history_table_before_it_is_read(create_graph):
    graph = create_graph(
        {
            f"{Layer.HISTORY}/log": "select 1 except from warehouse.history.log",
            f"{Layer.TRUST}/a": "from warehouse.history.log, warehouse.history.other",
        }
    )
    assert get_build_order(graph, "a") == ["log", "a"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {f"{SHARED}/a": "from b", f"{SHARED}/b": "from c", f"{SHARED}/c": "from a"},
            r"cycle: \S+/a.sql -> \S+/b.sql -> \S+/c.sql -> \S+/a.sql",
        ),
        ({f"{SHARED}/a": "from missing"}, "a.sql references the unknown relation 'missing'"),
        ({f"{SHARED}/a": "select getvariable('x')"}, "a.sql references the unknown variable 'x'"),
        ({f"{SHARED}/a": "select 1; select 2"}, "a.sql must contain one SELECT; got 2"),
        ({f"{SHARED}/a": "create table a as select 1"}, "a.sql is not a valid SELECT"),
        ({f"{MACROS}/a": "select 1"}, "a.sql must contain only `create macro"),
        (
            {f"{SHARED}/a": "select 1", f"{Layer.METRICS}/a": "select 1"},
            r"shared/a.sql and \S+/metrics/a.sql both define 'a'",
        ),
        (
            {f"{SHARED}/a": "from b", f"{Layer.METRICS}/b": "select 1"},
            "a.sql references 'b', but models/published/metrics is built after",
        ),
    ],
)
def test_model_graph_rejects_invalid_files(create_graph, files, message):
    with pytest.raises(ModelGraphError, match=message):
        create_graph(files)


def test_model_graph_requires_a_description_for_a_published_model(create_graph, tmp_path):
    create_graph({f"{Layer.REVIEWS}/a": "select 1"})
    (tmp_path / Layer.REVIEWS / "a.toml").unlink()
    with pytest.raises(ModelGraphError, match=r"requires a `description` in \S+/a.toml"):
        ModelGraph(tmp_path)


def test_get_column_description_rejects_an_undescribed_column():
    apps = load_model_graph().nodes[Key("relation", "apps")]
    with pytest.raises(ValueError, match=r"'colour' of \S+/apps.sql has no description"):
        get_column_description(apps, "colour")


def test_load_model_graph_has_no_unused_node():
    graph = load_model_graph()
    targets = graph.get_nodes(*PUBLISHED_LAYERS, Layer.WITHOUT_SURGES)
    assert {node.key for node in graph.get_build_order(targets)} == graph.nodes.keys()
