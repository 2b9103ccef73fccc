"""The dependency graph of sql/models/ and sql/macros/, derived from the SQL itself.

A model is a file with one SELECT. Its directory, the layer, determines how it is materialised.
"""

import json
import re
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache
from graphlib import CycleError, TopologicalSorter
from importlib.resources.abc import Traversable
from typing import Any, Literal, NamedTuple

import duckdb

from softabsa.app.storage.warehouse import SQL_DIRECTORY, Connection

INPUT_VARIABLES = (
    "run_id",
    "as_of",
    "status",
    "finished_at",
    "model_id",
    "home_country",
    "is_released",
    "replaced_run_id",
)
"""The session variables that the build sets before it creates any model."""

INPUT_RELATIONS = ("previous_reviews", "previous_review_aspects")
"""The temporary tables that the build loads from the previous release."""

_MACRO_DEFINITION = re.compile(
    r"^create macro (?P<definition>(?P<name>\w+)\([^)]*\) as\s+(?P<table>table\s)?(?P<body>.*))",
    re.MULTILINE | re.DOTALL,
)
_SERIALISE_SQL = """
    select json_serialize_sql(query, skip_null := true, skip_empty := true, skip_default := true)
    from unnest(?::varchar[]) with ordinality as queries (query, position) order by position
"""


class Layer(StrEnum):
    """A directory of models or macros, relative to sql/. docs/architecture.md describes each."""

    PUBLISHED_MACROS = "macros/published"
    INTERMEDIATE_MACROS = "macros/intermediate"
    VARIABLES = "models/variables"
    SHARED = "models/intermediate/shared"
    PER_SCHEMA = "models/intermediate/per_schema"
    WITHOUT_SURGES = "models/without_surges"
    HISTORY = "models/history"
    REVIEWS = "models/published/reviews"
    METRICS = "models/published/metrics"
    VIEWS = "models/published/views"
    TRUST = "models/published/trust"


MACRO_LAYERS = (Layer.PUBLISHED_MACROS, Layer.INTERMEDIATE_MACROS)
PUBLISHED_LAYERS = (Layer.REVIEWS, Layer.METRICS, Layer.VIEWS, Layer.TRUST)

type Namespace = Literal["relation", "macro", "variable", "history table", "override"]

# Unlisted layers are in "relation". An "override" has the name of the relation it replaces while
# `without_surges` is built, and a "history table" may share its name with a published one.
_NAMESPACES: dict[Layer, Namespace] = {
    Layer.PUBLISHED_MACROS: "macro",
    Layer.INTERMEDIATE_MACROS: "macro",
    Layer.VARIABLES: "variable",
    Layer.HISTORY: "history table",
    Layer.WITHOUT_SURGES: "override",
}

# The build phase of each layer; unlisted layers are in phase 0. A node cannot depend on a later
# phase, because build.py starts to build `without_surges` on a second connection after phase 0,
# validates the tables after phase 2, and runs the trust checks after phase 3.
_PHASES = {Layer.PER_SCHEMA: 1, Layer.METRICS: 1, Layer.VIEWS: 2, Layer.HISTORY: 3, Layer.TRUST: 4}


class ModelGraphError(ValueError):
    """The files of sql/models/ and sql/macros/ do not form a valid dependency graph."""


class Key(NamedTuple):
    """The identifier of a node. Names are unique within a namespace."""

    namespace: Namespace
    name: str


@dataclass(frozen=True)
class Metadata:
    """The contents of NAME.toml beside NAME.sql. A published model requires `description`."""

    description: str = ""
    materialisation: Literal["table", "view"] = "table"
    columns: Mapping[str, str] = field(default_factory=dict)
    columns_from: str | None = None
    """The model whose column descriptions apply to this one."""


@dataclass(frozen=True)
class Node:
    """A model or a macro."""

    name: str
    layer: Layer
    path: str
    """The path of the file that defines the node, relative to sql/."""
    sql: str
    """A model's SELECT, or a macro's definition without the leading `create macro`."""
    query: str
    """The SELECT that is parsed for dependencies: `sql` for a model, the body for a macro."""
    metadata: Metadata = Metadata()

    @property
    def key(self) -> Key:
        return Key(_NAMESPACES.get(self.layer, "relation"), self.name)


class ModelGraph:
    """The models and macros under the directory `root`, with the dependencies between them.

    Raises `ModelGraphError` for a file that is not one SELECT, a duplicate name, an unknown
    relation or variable, a dependency on a layer that is built later, or a cycle.
    """

    def __init__(self, root: Traversable) -> None:
        self.nodes: dict[Key, Node] = {}
        for node in _read_nodes(root):
            if (first_node := self.nodes.setdefault(node.key, node)) is not node:
                raise ModelGraphError(
                    f"{first_node.path} and {node.path} both define '{node.name}'."
                )
        self.dependencies = {
            node.key: self._resolve_dependencies(node, syntax_tree)
            for node, syntax_tree in _parse_queries(self.nodes.values())
        }
        try:
            self._order = list(TopologicalSorter(self.dependencies).static_order())
        except CycleError as error:
            cycle = " -> ".join(self.nodes[key].path for key in reversed(error.args[1]))
            raise ModelGraphError(f"The dependencies form a cycle: {cycle}.") from error

    def get_nodes(self, *layers: Layer) -> list[Node]:
        """Return the nodes of `layers`, sorted by layer and then by file name."""
        return [node for node in self.nodes.values() if node.layer in layers]

    def get_build_order(self, targets: Iterable[Node]) -> list[Node]:
        """Return `targets` and their transitive dependencies, each after its dependencies."""
        required: set[Key] = set()
        pending = [node.key for node in targets]
        while pending:
            if (key := pending.pop()) not in required:
                required.add(key)
                pending += self.dependencies[key]
        return [self.nodes[key] for key in self._order if key in required]

    def _resolve_dependencies(self, node: Node, syntax_tree: Any) -> list[Key]:
        references = set(self._find_references(syntax_tree, frozenset()))
        references -= {Key("variable", name) for name in INPUT_VARIABLES}
        references -= {Key("relation", name) for name in INPUT_RELATIONS}
        if node.layer is Layer.HISTORY:
            references.discard(node.key)  # it may read the rows that earlier runs appended
        for key in sorted(references):
            if key not in self.nodes:
                raise ModelGraphError(
                    f"{node.path} references the unknown {key.namespace} '{key.name}'. Define it"
                    " under sql/models/; qualify a warehouse table as warehouse.SCHEMA.NAME."
                )
            if _PHASES.get(layer := self.nodes[key].layer, 0) > _PHASES.get(node.layer, 0):
                raise ModelGraphError(
                    f"{node.path} references '{key.name}', but {layer} is built after {node.layer}."
                )
        return sorted(references)

    def _find_references(self, tree: Any, cte_names: frozenset[str]) -> Iterator[Key]:
        """Yield the references in a syntax tree, except those to the CTEs in `cte_names`."""
        if isinstance(tree, list):
            children = tree
        elif tree.get("class") in ("COLUMN_REF", "CONSTANT"):
            return
        else:
            if tree.get("type") == "RECURSIVE_CTE_NODE":
                cte_names |= {tree["cte_name"].lower()}
            for cte in tree.get("cte_map", {}).get("map", ()):
                # A CTE's name is in scope only after its definition, so it can shadow a model.
                yield from self._find_references(cte["value"], cte_names)
                cte_names |= {cte["key"].lower()}
            if tree.get("type") == "BASE_TABLE":
                yield from self._resolve_relation(tree["qualified_name"]["path"], cte_names)
            elif tree.get("type") == "TABLE_FUNCTION":
                yield from self._find_relation_arguments(tree["function"], cte_names)
            elif tree.get("type") == "FUNCTION":
                yield from self._resolve_function(tree)
            children = [child for name, child in tree.items() if name != "cte_map"]
        for child in children:
            if isinstance(child, dict | list):
                yield from self._find_references(child, cte_names)

    def _resolve_relation(self, path: list[str], cte_names: frozenset[str]) -> Iterator[Key]:
        """Yield the node, if any, that `path` (the parts of a qualified table name) refers to."""
        match [part.lower() for part in path]:
            case ["warehouse", "history", name] if Key("history table", name) in self.nodes:
                yield Key("history table", name)
            case ["warehouse", _, *_]:
                pass  # the warehouse's other tables exist before the build
            case [name] if name in cte_names:
                pass
            case [*_, name]:
                yield Key("relation", name)

    def _resolve_function(self, call: Any) -> Iterator[Key]:
        """Yield the variable or macro, if any, that the function call `call` refers to."""
        name = call["function_name"].lower()
        if name == "getvariable":
            yield from (Key("variable", argument) for argument in _get_string_arguments(call))
        elif Key("macro", name) in self.nodes:
            yield Key("macro", name)

    def _find_relation_arguments(self, call: Any, cte_names: frozenset[str]) -> Iterator[Key]:
        """Yield the relations named by string arguments of a table macro or `query_table`."""
        name = call["function_name"].lower()
        if name == "query_table" or Key("macro", name) in self.nodes:
            for argument in _get_string_arguments(call):
                yield from self._resolve_relation(argument.split("."), cte_names)


@cache
def load_model_graph() -> ModelGraph:
    """Return the graph of the installed SQL files."""
    return ModelGraph(SQL_DIRECTORY)


def create_macros(db: Connection) -> None:
    """Create all macros in the default schema of `db`, for use outside a build."""
    graph = load_model_graph()
    for node in graph.get_build_order(graph.get_nodes(*MACRO_LAYERS)):
        if node.layer in MACRO_LAYERS:
            db.execute(f"create macro {node.sql}")


def _read_nodes(root: Traversable) -> Iterator[Node]:
    for layer in Layer:
        directory = root.joinpath(layer)
        files = {file.name: file for file in directory.iterdir()} if directory.is_dir() else {}
        for file_name in sorted(name for name in files if name.endswith(".sql")):
            name, path = file_name.removesuffix(".sql"), f"{layer}/{file_name}"
            sql = files[file_name].read_text(encoding="utf-8")
            if layer in MACRO_LAYERS:
                yield from _split_macros(layer, path, sql)
                continue
            metadata = _read_metadata(files.get(f"{name}.toml"))
            if layer in PUBLISHED_LAYERS and not metadata.description:
                raise ModelGraphError(f"{path} requires a `description` in {layer}/{name}.toml.")
            yield Node(name, layer, path, sql, sql, metadata)


def _read_metadata(file: Traversable | None) -> Metadata:
    return Metadata(**tomllib.loads(file.read_text(encoding="utf-8"))) if file else Metadata()


def _split_macros(layer: Layer, path: str, sql: str) -> Iterator[Node]:
    """Yield a node per macro, with its body as a SELECT, which `json_serialize_sql` requires."""
    preamble, *statements = re.split(r"^(?=create\b)", sql, flags=re.MULTILINE)
    for statement in statements or [preamble]:
        if not (macro := _MACRO_DEFINITION.match(statement)):
            raise ModelGraphError(
                f"{path} must contain only `create macro NAME(PARAMETERS) as BODY;` statements."
            )
        query = macro["body"] if macro["table"] else f"select {macro['body']}"
        yield Node(macro["name"], layer, path, macro["definition"], query)


def _parse_queries(nodes: Collection[Node]) -> Iterator[tuple[Node, Any]]:
    """Yield each node with the syntax tree of its query."""
    with duckdb.connect() as db:
        rows = db.execute(_SERIALISE_SQL, [[node.query for node in nodes]]).fetchall()
    for node, (serialised,) in zip(nodes, rows, strict=True):
        result = json.loads(serialised)
        if result["error"]:
            raise ModelGraphError(f"{node.path} is not a valid SELECT: {result['error_message']}")
        if (statement_count := len(result.get("statements", ()))) != 1:
            raise ModelGraphError(
                f"{node.path} must contain one SELECT; got {statement_count} statements."
            )
        yield node, result["statements"]


def _get_string_arguments(call: Any) -> list[str]:
    literals = (argument["expression"].get("literal") for argument in call.get("arguments", ()))
    return [literal["text"] for literal in literals if literal and literal["kind"] == "STRING"]
