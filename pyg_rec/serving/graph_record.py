"""Save and restore the training graph: ids, interactions, and all that an encoder may read."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from pyg_rec._checks import check_edges, check_weights
from pyg_rec.data.attributes import Attributes
from pyg_rec.data.graph import (
    EDGE,
    ITEM,
    LABEL_KEYS,
    REV_EDGE,
    USER,
    Task,
    check_times,
    empty_graph,
    joined_rows,
    set_edges,
)
from pyg_rec.data.ids import IdMap, pack_ids, set_ids, unpack_ids
from pyg_rec.data.log import Log
from pyg_rec.data.matrices import pair_matrix
from pyg_rec.data.tags import tag_types
from pyg_rec.data.validation import check_event_columns, check_graph
from pyg_rec.ops.adj_t import plain_tensor
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.memory import require_memory
from pyg_rec.storage.file import MORE_MEMORY
from pyg_rec.storage.tree import Tree
from pyg_rec.storage.values import is_scalar, plain
from pyg_rec.storage.weights import storable

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

_INDEX_KEYS = ("edge_index", "row_order", *(key for key in LABEL_KEYS if key.endswith("_index")))
_FROM_TABLES = ("code", "num_nodes", "table_row")
_EDGE_BYTES = 48  # As int64 in both directions, its row, and its place among the seen pairs.


def graph_record(graph: HeteroData) -> Tree:
    """The reverse interactions are left out, since they mirror the forward ones."""
    nodes: Tree = {}
    tags: list[str] = []
    for node_type, store in graph.node_items():
        if node_type in (USER, ITEM):
            ids = pack_ids(IdMap.of(graph, node_type))
            nodes[node_type] = {"ids": ids, "attributes": _attributes(store, skip=_FROM_TABLES)}
            if (table := Attributes.of(graph, node_type)) is not None:
                nodes[node_type]["table"] = table.pack()
                tags += tag_types(node_type, table.roles).values()
        else:
            nodes[node_type] = {"attributes": _attributes(store)}
    for node_type in (name for name in tags if name in nodes):
        attributes = _attributes(graph[node_type], skip=_FROM_TABLES)
        nodes[node_type] = {"ids": pack_ids(IdMap.of(graph, node_type)), "attributes": attributes}
    edges = [
        {"type": edge_type, "attributes": _attributes(store)}
        for edge_type, store in graph.edge_items()
        if edge_type != REV_EDGE
    ]
    return {"attributes": _attributes(graph.stores[0]), "nodes": nodes, "edges": edges}


def restore_interactions(record: Tree) -> tuple[IdMap, IdMap, SparseMatrix | None, bool]:
    """Return the ids, the seen pairs and whether they are weighted, without building the graph.

    The pairs are ``None`` if the graph has positive labels that differ from its edges.
    """
    users, items = (_restore_ids(side, record["nodes"][side]["ids"]) for side in (USER, ITEM))
    edges = _edge_stores(record)[EDGE]
    pairs, size = edges["edge_index"], (len(users), len(items))
    count = pairs.size(1)
    require_memory(_EDGE_BYTES * count, f"a model of {count:,} interactions", MORE_MEMORY)
    check_edges("its graph's edge_index", pairs, size)
    if is_weighted := "edge_weight" in edges:
        check_weights("its graph's edge_weight", edges["edge_weight"], count)
    positives = edges.get("edge_label_index", edges.get("pos_edge_label_index", pairs))
    if positives is not pairs and not positives.equal(pairs):
        seen = None
    elif is_weighted:
        seen = SparseMatrix.from_entries(pairs.long(), edges["edge_weight"].float(), size)
    else:
        seen = pair_matrix(pairs.long(), size)
    return users, items, seen, is_weighted


def restore_task(record: Tree, size: tuple[int, int]) -> Task:
    stores = _edge_stores(record)
    for way, store in stores.items():
        if "is_target" in store:
            check_edges(f"the edge_index of {way}", store["edge_index"], size)
    return Task.of_stores(stores, record["attributes"], size[0])


def restore_log(record: Tree, task: Task, size: tuple[int, int]) -> Log:
    """Return ``Log.of`` the graph, with no graph built. Its pairs have been checked already."""
    edges = _edge_stores(record)
    stores = [store for _, store in sorted(edges.items()) if "is_target" in store] or [edges[EDGE]]
    for kind, store in zip(task.kinds or EDGE[1:2], stores, strict=True):
        check_event_columns("its graph", kind, store, {*edges[EDGE], *stores[0]})
        if "time" in store:
            check_times("its graph's time", store["time"], store["edge_index"].size(1))
    ordered = "time" in edges[EDGE] or bool(record["attributes"].get("ordered"))
    return Log.of_columns(joined_rows(stores), task, size, ordered=ordered)


def restore_attributes(record: Tree, node_type: str, num_nodes: int) -> Attributes | None:
    packed = record["nodes"][node_type].get("table")
    return None if packed is None else Attributes.unpack(packed, torch.arange(num_nodes))


def restore_graph(record: Tree) -> HeteroData:
    """Every index is checked, since the kernels check none."""
    graph = empty_graph()
    graph.stores[0].update(_restored(record["attributes"]))  # The graph-level store.
    for node_type, nodes in record["nodes"].items():
        graph[node_type].update(_restored(nodes["attributes"]))
        if node_type in (USER, ITEM) or "ids" in nodes:
            set_ids(graph, node_type, _restore_ids(node_type, nodes["ids"]))
            table = restore_attributes(record, node_type, graph[node_type].num_nodes)
            if table is not None:
                table.attach(graph, node_type)
    for edges in record["edges"]:
        edge_type, attributes = tuple(edges["type"]), _restored(edges["attributes"])
        if "edge_index" in attributes:
            size = graph[edge_type[0]].num_nodes, graph[edge_type[2]].num_nodes
            check_edges(f"the edge_index of {edge_type}", attributes["edge_index"], size)
        if edge_type == EDGE:
            set_edges(graph, {key: v for key, v in attributes.items() if key not in LABEL_KEYS})
        graph[edge_type].update(attributes)
    check_graph(graph, "its graph")
    if "row_order" in graph[EDGE] and graph[EDGE].row_order.shape != (graph[EDGE].num_edges,):
        raise ValueError("its graph's row_order does not have one value for each edge")
    return graph


def _edge_stores(record: Tree) -> dict[Any, Any]:
    return {tuple(edges["type"]): edges["attributes"] for edges in record["edges"]}


def _attributes(store: Mapping[str, Any], skip: tuple[str, ...] = ()) -> Tree:
    tensors = storable(store)
    for key in _INDEX_KEYS:
        if key in tensors:
            tensors[key] = _narrowed(tensors[key])
    kept = {key: plain(value) for key, value in store.items() if is_scalar(value)} | tensors
    return {key: kept[key] for key in sorted(kept) if key not in skip}


def _narrowed(indices: Tensor) -> Tensor:
    indices = plain_tensor(indices)
    narrow = indices.int()
    return narrow if (narrow == indices).all() else indices


def _restored(attributes: Tree) -> Tree:
    for key in attributes:
        if key.startswith("_"):  # PyG would set these on the storage object itself.
            raise ValueError(f"its graph has an attribute named {key!r}")
    return {
        key: value.long() if key in _INDEX_KEYS and value.dtype == torch.int32 else value
        for key, value in attributes.items()
    }


def _restore_ids(node_type: str, tensors: Mapping[str, Tensor]) -> IdMap:
    layout = {name: (tensor.dtype, tensor.dim()) for name, tensor in tensors.items()}
    as_text = {"offsets": (torch.int64, 1), "utf8": (torch.uint8, 1)}
    if layout not in ({"integers": (torch.int64, 1)}, as_text):
        raise ValueError(f"its {node_type} ids are neither integers nor text")
    return IdMap(unpack_ids(tensors))
