import json
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, echo

from pyg_rec._wording import named
from pyg_rec.cli import options
from pyg_rec.cli.messages import tell
from pyg_rec.cli.options import TableOptions, with_table_options
from pyg_rec.cli.startup import import_libraries

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

    from pyg_rec.cli.sources import Loaded

Summary = dict[str, Any]


@with_table_options
def info(
    source: Annotated[
        list[str],
        Argument(
            metavar="SOURCE",
            help="A model file, a table of interactions, a folder, or the name of a dataset.",
        ),
    ],
    *,
    as_json: options.Json = False,
    table: TableOptions,
) -> None:
    """Describe a table of interactions or a saved model.

    For a table, it shows the columns that were used and the rows that were dropped. For a model, it
    shows the recipe and its settings.

    \b
    Example:
      pyg-rec info orders.csv --user customer --item sku
    """
    import_libraries()
    from pyg_rec.cli.sources import is_stored, load_source
    from pyg_rec.data.reading.report import discontinued_note

    if len(source) == 1 and is_stored(source[0]):
        for name in table.given():
            tell(f"warning: {named(name)} applies to a table, and is ignored for a model")
        summary = _describe_model(source[0])
    else:
        summary = _describe_source(load_source(source, table, quiet=True, to_fit=True))
    if as_json:
        echo(json.dumps(summary))
        return
    summary.pop("warnings", None)  # They were shown as the table was read.
    notes = summary.pop("doubts", [])
    if summary.get("item_table", {}).get("without_row"):
        notes = [*notes, discontinued_note()]
    for name in [key for key in ("item_table", "user_table") if key in summary]:
        summary |= _table_lines(name.removesuffix("_table"), summary.pop(name))
    for name, value in summary.items():
        echo(f"{name.replace('_', ' '):<25}{_shown(value)}")
    for note in notes:
        tell(f"note: {note}")


def _describe_source(loaded: "Loaded") -> Summary:
    from pyg_rec.data.graph import positive_pairs

    summary = {"kind": "table", **getattr(loaded.graph, "read_report", {})}
    of_graph = _describe_graph(loaded.graph)
    for name in of_graph.keys() & summary.keys() & {"item_table", "user_table"}:
        of_graph[name] |= summary[name]
    summary |= of_graph
    if loaded.test is not None:
        summary["test_interactions"] = positive_pairs(loaded.test).size(1)
    return summary


def _describe_model(path: str) -> Summary:
    """Read the file without building the model, which may need the user's own code."""
    from pyg_rec.serving.graph_record import restore_graph
    from pyg_rec.serving.state import KIND, restore_read_options
    from pyg_rec.storage.file import read_file, reading

    stored = read_file(path, KIND)
    with reading(path, KIND):
        recipe, module = stored.content["recipe"], stored.content["module"]
        summary = {"kind": KIND, "recipe": recipe["name"], "settings": recipe["settings"]}
        for role in ("encoder", "decoder") if module else ():
            summary[role] = module[role].get("type") or f"{module[role]['own']} (not in the file)"
        summary |= _describe_graph(restore_graph(stored.content["graph"]))
        if "reading" in stored.content:
            record = restore_read_options(stored.content["reading"])
            summary["read_with"] = (record["names"] or record["positions"]) | record["arguments"]
            summary |= {"times": record["times"]} if "times" in record else {}
    versions = {"format_version": stored.format_version, "package_version": stored.package_version}
    return summary | versions


def _describe_graph(graph: "HeteroData") -> Summary:
    from pyg_rec.data.attributes import Attributes
    from pyg_rec.data.graph import EDGE, ITEM, USER, graph_size, is_ordered
    from pyg_rec.data.ids import IdMap

    (users, items), store = graph_size(graph), graph[EDGE]
    summary: Summary = {"users": users, "items": items, "interactions": store.num_edges}
    summary["density"] = store.num_edges / (users * items)
    sides = ((USER, ITEM, users), (ITEM, USER, items))
    for (side, other, count), nodes in zip(sides, store.edge_index, strict=True):
        degrees = nodes.bincount(minlength=count)
        bounds = {"min": degrees.min(), "median": degrees.median(), "max": degrees.max()}
        summary[f"{other}s_per_{side}"] = {name: int(value) for name, value in bounds.items()}
    summary |= {f"first_{side}s": IdMap.of(graph, side).ids[:3].tolist() for side in (USER, ITEM)}
    summary |= {"weighted": "edge_weight" in store, "ordered": is_ordered(graph)}
    for side, nodes in zip((USER, ITEM), store.edge_index, strict=True):
        if (table := Attributes.of(graph, side)) is not None:
            others = [name for name in table.table.column_names if name not in table.roles]
            summary[f"{side}_table"] = {
                "features": table.roles,
                "left_out": dict.fromkeys(others, "only shown"),
                "with_features": int(table.has_features().sum()),
                "without_interactions": len(table) - len(nodes.unique()),
            }
    return summary


def _table_lines(side: str, table: Summary) -> Summary:
    from pyg_rec.data.reading.report import grouped_columns

    lines = {f"{side} table": table.get("source"), f"{side} id column": table.get("id_column")}
    lines[f"{side} features"] = grouped_columns(table["features"]) or "none"
    lines[f"other {side} columns"] = grouped_columns(table["left_out"]) or None
    lines[f"{side}s with features"] = table["with_features"]
    lines[f"cold-start {side}s"] = table["without_interactions"]
    lines[f"{side}s not in the table"] = table.get("without_row") or None
    return {name: value for name, value in lines.items() if value is not None}


def _shown(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}={json.dumps(part)}" for name, part in value.items()) or "none"
    if isinstance(value, list):
        return ", ".join(map(repr, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)
