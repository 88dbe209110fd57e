"""Replace, select or move a graph's interactions, in both directions."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from pyg_rec.data.graph.pairs import positions, take_pairs
from pyg_rec.data.graph.schema import EDGE, LABEL_KEYS, REV_EDGE, graph_size
from pyg_rec.ops.adj_t import adj_t_like, edges_of
from pyg_rec.ops.pages import on_huge_pages

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData
    from torch_geometric.typing import EdgeType

_NOT_ATTRIBUTES = (*LABEL_KEYS, "adj_t")


def set_edges(graph: HeteroData, edges: Mapping[str, Tensor]) -> None:
    """Replace ``graph``'s interactions in both directions, and drop its labels."""
    old_adj_t = graph[EDGE].get("adj_t")
    for edge_type in (EDGE, REV_EDGE):
        if edge_type in graph.edge_types:
            del graph[edge_type]
        graph[edge_type].update(edges)
    pairs = edges["edge_index"]
    reverse = on_huge_pages(torch.empty(pairs.shape, dtype=pairs.dtype, device=pairs.device))
    reverse[0], reverse[1] = pairs[1], pairs[0]
    graph[REV_EDGE].edge_index = reverse
    if old_adj_t is not None:  # Left as it was, it would show held-out pairs to an encoder.
        weight, size = edges.get("edge_weight"), graph_size(graph)
        graph[EDGE].adj_t = adj_t_like(old_adj_t, pairs, weight, size)
        graph[REV_EDGE].adj_t = adj_t_like(old_adj_t, reverse, weight, size[::-1])


def keep_edges(graph: HeteroData, keep: Tensor) -> HeteroData:
    """A shallow copy with no labels and only the edges that a mask or an index selects."""
    from torch_geometric.utils import select

    store = graph[EDGE]
    index = positions(keep)
    edges = {key: value for key, value in store.items() if key not in _NOT_ATTRIBUTES}
    for key, value in edges.items():
        if key == "edge_index":
            edges[key] = take_pairs(value, index)
        elif store.is_edge_attr(key):
            edges[key] = (
                select(value, index, 0) if isinstance(value, list | tuple) else value[index]
            )
    kept = copy.copy(graph)
    set_edges(kept, edges)
    return kept


def edge_bytes(graph: HeteroData) -> int:
    """What a copy of the interactions takes, with their reverse and their attributes."""
    store = graph[EDGE]
    tensors = [
        v for key, v in store.items() if isinstance(v, Tensor) and key not in _NOT_ATTRIBUTES
    ]
    attributes = sum(value.nbytes for value in tensors if value.shape[:1] == (store.num_edges,))
    return 2 * store.edge_index.nbytes + attributes


def graph_on(graph: HeteroData, device: torch.device, edge_type: EdgeType = EDGE) -> HeteroData:
    """Return a copy on ``device``, or ``graph`` itself if its edges are there already."""
    if graph[edge_type].edge_index.device == device:
        return graph
    return copy.copy(graph).to(device)


def with_edge_index(graph: HeteroData) -> HeteroData:
    """Return ``graph``, or a shallow copy in which every ``adj_t`` has its edges beside it.

    ``ToSparseTensor`` sorts edge attributes as the matrix's entries, so they match those edges.
    """
    from torch_geometric.data import HeteroData

    if not isinstance(graph, HeteroData):
        return graph  # The checks that follow say what is wrong with it.
    lacking = [
        edge_type
        for edge_type, store in graph.edge_items()
        if "adj_t" in store and "edge_index" not in store
    ]
    if not lacking:
        return graph
    graph = copy.copy(graph)
    for edge_type in lacking:
        store = graph[edge_type]
        store.edge_index, weight = edges_of(store.adj_t)
        if weight is not None and "edge_weight" not in store:
            store.edge_weight = weight
    return graph
