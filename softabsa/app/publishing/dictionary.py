"""Table and column descriptions, from the TOML files of sql/models/.

A "model" here is a SQL file of that directory, which defines one table or view.
"""

import tomllib
from functools import cache

from softabsa.app.publishing.model_graph import Key, Layer, Node, load_model_graph
from softabsa.app.storage.releases import open_release
from softabsa.app.storage.warehouse import SQL_DIRECTORY, Connection
from softabsa.app.workspace import Workspace

_SECTION_TITLES = {
    Layer.REVIEWS: "Reviews and what they mention",
    Layer.METRICS: "Metrics",
    Layer.VIEWS: "Views",
    Layer.TRUST: "Runs, alerts and the model",
}
_INTERVAL_LIMIT_NAMES = {"low": "Lower", "high": "Upper"}


@cache
def _load_shared_columns() -> dict[str, str]:
    return tomllib.loads(SQL_DIRECTORY.joinpath("models/columns.toml").read_text(encoding="utf-8"))


def get_column_description(model: Node, column: str) -> str:
    """Return the description of `column` from the model's TOML file, or else from columns.toml.

    The description of a confidence limit, METRIC_low or METRIC_high, is generated.
    """
    metric, _, suffix = column.rpartition("_")
    if suffix in _INTERVAL_LIMIT_NAMES:
        return f"{_INTERVAL_LIMIT_NAMES[suffix]} 95% limit of {metric}."
    if model.metadata.columns_from:
        model = load_model_graph().nodes[Key("relation", model.metadata.columns_from)]
    if description := model.metadata.columns.get(column) or _load_shared_columns().get(column):
        return description
    raise ValueError(
        f"The column '{column}' of {model.path} has no description. Add it under [columns] in"
        f" {model.name}.toml, or to models/columns.toml."
    )


def add_table_comments(db: Connection, model: Node) -> None:
    """Set the comments of a published model's relation and of each of its columns."""
    kind, description = model.metadata.materialisation, model.metadata.description
    statements = [f"comment on {kind} {model.name} is {_quote_literal(description)}"]
    for column in db.table(model.name).columns:
        comment = _quote_literal(get_column_description(model, column))
        statements.append(f'comment on column {model.name}."{column}" is {comment}')
    db.execute(";".join(["begin", *statements, "commit"]))  # one commit, not one for each column


def render_data_dictionary(db: Connection) -> str:
    """Render the data dictionary of the release that `db` has open."""
    lines = [
        "# Data dictionary",
        "",
        "[Tables](tables.md) explains how to open and read these. This page and the comments in",
        "the file itself come from the TOML files of `sql/models/`. After a change and a run,",
        "`python -m softabsa.app.publishing.dictionary > docs/data-dictionary.md` regenerates it.",
    ]
    for layer, title in _SECTION_TITLES.items():
        lines += ["", f"## {title}"]
        for model in load_model_graph().get_nodes(layer):
            lines += ["", f"### {model.name}", "", model.metadata.description]
            if model.metadata.columns_from:
                continue
            columns = db.execute(
                "select column_name, lower(data_type), comment from duckdb_columns()"
                " where schema_name = 'main' and table_name = ? order by column_index",
                [model.name],
            ).fetchall()
            lines += ["", "| Column | Type | Meaning |", "|---|---|---|"]
            lines += [f"| `{name}` | {kind} | {comment} |" for name, kind, comment in columns]
    return "\n".join(lines) + "\n"


def _quote_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


if __name__ == "__main__":
    with open_release(Workspace.from_environment().published_directory) as release_db:
        print(render_data_dictionary(release_db), end="")
