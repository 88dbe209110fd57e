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
        Argument(metavar="SOURCE", help="A model file, a table, a folder or a dataset's name."),
    ],
    *,
    as_json: options.Json = False,
    table: TableOptions,
) -> None:
    """Describe a table or a model."""
    import_libraries()
    from pyg_rec.cli.sources import is_stored, load_source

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
    for name, value in summary.items():
        echo(f"{name.replace('_', ' '):<25}{_shown(value)}")
    for note in notes:
        tell(f"note: {note}")


def _describe_source(loaded: "Loaded") -> Summary:
    from pyg_rec.data.graph import positive_pairs

    summary = {"kind": "table", **getattr(loaded.graph, "read_report", {})}
    summary |= _describe_graph(loaded.graph)
    if loaded.test is not None:
        summary["test_interactions"] = positive_pairs(loaded.test).size(1)
    return summary


def _describe_model(path: str) -> Summary:
    """The model is not built, so that one which needs its owner's code is described too."""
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
    return summary | {"weighted": "edge_weight" in store, "ordered": is_ordered(graph)}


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
