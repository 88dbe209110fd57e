"""Rename the types of a user's ``HeteroData``, and find its reverse edges and labels."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING

from torch import Tensor

from pyg_rec._checks import check_choice, check_edges
from pyg_rec._devices import CPU
from pyg_rec.data.graph import (
    EDGE,
    ITEM,
    REV_EDGE,
    USER,
    graph_on,
    has_labels,
    negative_pairs,
    pairs_in,
    positive_pairs,
    same_pairs,
)
from pyg_rec.data.ids import IdMap, set_ids
from pyg_rec.data.validation import check_reverse

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData
    from torch_geometric.typing import EdgeType


def renamed_graph(
    graph: HeteroData, edge_type: EdgeType, attributes: Mapping[str, str | None]
) -> HeteroData:
    """A shallow copy on the CPU, in which ``edge_type`` is ``EDGE`` and has no reverse edges.

    ``attributes`` maps our edge attributes to the foreign ones that they are taken from.
    """
    _check_edge_type(graph, edge_type)
    graph = graph_on(graph, CPU, edge_type)
    source, _, target = edge_type
    names = {source: USER, target: ITEM}
    mirrors = _mirror_types(graph, edge_type)

    renamed = copy.copy(graph)  # for its graph-level attributes
    for old_type in [*graph.node_types, *graph.edge_types]:
        del renamed[old_type]
    for node_type, nodes in graph.node_items():
        renamed[names.get(node_type, node_type)].update(nodes)
    for node_type, name in names.items():
        set_ids(renamed, name, IdMap.of(graph, node_type))
    renamed[EDGE].update(graph[edge_type])
    for other, edges in graph.edge_items():
        if other == edge_type or other in mirrors:
            continue
        new_type = (names.get(other[0], other[0]), other[1], names.get(other[2], other[2]))
        if new_type in (EDGE, REV_EDGE):
            raise ValueError(f"the edge type {other} would become {new_type}; rename or remove it")
        renamed[new_type].update(edges)
    for ours, theirs in attributes.items():
        if theirs is not None:
            check_choice("edge attribute", theirs, list(graph[edge_type].keys()))
            renamed[EDGE][ours] = graph[edge_type][theirs]
    return renamed


def label_pairs(graph: HeteroData) -> tuple[Tensor, Tensor] | None:
    """The positive and the negative pairs, where a label may be a rating; ``None`` without any."""
    if not has_labels(graph):
        return None
    store = graph[EDGE]
    if "edge_label_index" not in store or "edge_label" not in store:
        return positive_pairs(graph), negative_pairs(graph)
    pairs, labels = store.edge_label_index, store.edge_label
    if labels.shape != pairs.shape[1:]:
        raise ValueError(
            f"edge_label must have shape {list(pairs.shape[1:])}, got {list(labels.shape)}"
        )
    if len(bad := labels[~(labels >= 0)]):
        raise ValueError(
            f"edge_label must be 0 for a negative and above 0 for a positive, got {bad[0]:g}"
        )
    return pairs[:, labels > 0], pairs[:, labels == 0]


def _check_edge_type(graph: HeteroData, edge_type: EdgeType) -> None:
    from torch_geometric.data import HeteroData

    if not isinstance(graph, HeteroData):
        raise TypeError(
            f"graph must be a HeteroData, got {type(graph).__name__}; take dataset[0] of a "
            "dataset, or use from_edge_index"
        )
    if edge_type not in graph.edge_types or "edge_index" not in graph[edge_type]:
        raise ValueError(
            f"the graph has no edge_index of type {edge_type!r}; "
            f"its edge types are {graph.edge_types}"
        )
    source, _, target = edge_type
    if source in (target, ITEM) or target == USER:
        raise ValueError(f"edge_type must run from users to items, got {edge_type}")
    for node_type, name in [(source, USER), (target, ITEM)]:
        if node_type not in graph.node_types or not graph[node_type].can_infer_num_nodes:
            raise ValueError(
                f"the number of {node_type} nodes is unknown; set graph[{node_type!r}].num_nodes"
            )
        if name != node_type and name in graph.node_types:
            raise ValueError(
                f"{node_type!r} would become {name!r}, which is another node type of the graph; "
                f"rename that one with graph.rename({name!r}, ...)"
            )
    size = graph[source].num_nodes, graph[target].num_nodes
    check_edges("edge_index", graph[edge_type].edge_index, size)


def _mirror_types(graph: HeteroData, edge_type: EdgeType) -> set[EdgeType]:
    """The edge types that only repeat ``edge_type``. Refuses one that leaks held-out pairs.

    Names do not tell (PyG's datasets reverse ``rates`` as ``rated_by``), so an item-to-user type
    is a reverse if it holds most of the interactions and is not the reverse of another relation.
    """
    source, relation, target = edge_type
    size = graph[source].num_nodes, graph[target].num_nodes
    edges = graph[edge_type].edge_index
    indices = graph.edge_index_dict
    other_relations = [
        pairs
        for (start, name, end), pairs in indices.items()
        if (start, end) == (source, target) and name != relation and not name.startswith("rev_")
    ]
    mirrors = set()
    for (start, name, end), reverse in indices.items():
        if (start, end) != (target, source):
            continue
        mirrored = reverse.flip(0)
        if name == f"rev_{relation}" or (
            2 * pairs_in(edges, mirrored, size[1]).sum() > edges.size(1)
            and not any(same_pairs(mirrored, pairs, size[1]) for pairs in other_relations)
        ):
            check_reverse("the graph", edges, reverse, size, (start, name, end))
            # ToUndirected reverses a reverse type too.
            mirrors |= {(start, name, end), (end, f"rev_{name}", start)}
    return mirrors
