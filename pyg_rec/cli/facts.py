"""What ``info`` reports."""

from typing import Any

from torch_geometric.data import HeteroData

from pyg_rec.cli.sources import Loaded
from pyg_rec.data.graph import EDGE, ITEM, USER, graph_size, is_ordered, positive_pairs
from pyg_rec.data.ids import IdMap
from pyg_rec.serving.records.graph import restore_graph
from pyg_rec.serving.saving import KIND, restore_read_options
from pyg_rec.storage.file import read_file, reading

Facts = dict[str, Any]


def source_facts(loaded: Loaded) -> Facts:
    facts = {"kind": "table", **getattr(loaded.graph, "read_report", {})}
    facts |= _graph_facts(loaded.graph)
    if loaded.test is not None:
        facts["test_interactions"] = positive_pairs(loaded.test).size(1)
    return facts


def model_facts(path: str) -> Facts:
    """The model is not built, so that one which needs its owner's code is described too."""
    stored = read_file(path, KIND)
    with reading(path, KIND):
        recipe, module = stored.content["recipe"], stored.content["module"]
        facts = {"kind": KIND, "recipe": recipe["name"], "settings": recipe["settings"]}
        for role in ("encoder", "decoder") if module else ():
            facts[role] = module[role].get("type") or f"{module[role]['own']} (not in the file)"
        facts |= _graph_facts(restore_graph(stored.content["graph"]))
        if "reading" in stored.content:
            record = restore_read_options(stored.content["reading"])
            facts["read_with"] = (record["names"] or record["positions"]) | record["arguments"]
            facts |= {"times": record["times"]} if "times" in record else {}
    versions = {"format_version": stored.format_version, "package_version": stored.package_version}
    return facts | versions


def _graph_facts(graph: HeteroData) -> Facts:
    (users, items), store = graph_size(graph), graph[EDGE]
    facts: Facts = {"users": users, "items": items, "interactions": store.num_edges}
    facts["density"] = store.num_edges / (users * items)
    sides = ((USER, ITEM, users), (ITEM, USER, items))
    for (side, other, count), nodes in zip(sides, store.edge_index, strict=True):
        degrees = nodes.bincount(minlength=count)
        spread = {"min": degrees.min(), "median": degrees.median(), "max": degrees.max()}
        facts[f"{other}s_per_{side}"] = {name: int(value) for name, value in spread.items()}
    facts |= {f"first_{side}s": IdMap.of(graph, side).ids[:3].tolist() for side in (USER, ITEM)}
    return facts | {"weighted": "edge_weight" in store, "ordered": is_ordered(graph)}
