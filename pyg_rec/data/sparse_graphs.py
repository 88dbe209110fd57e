"""Graphs from PyG's ``ToSparseTensor``, which hold an ``adj_t`` in place of an ``edge_index``."""

import copy

from torch_geometric.data import HeteroData

from pyg_rec.ops.adj_t import edges_of


def with_edge_index(graph: HeteroData) -> HeteroData:
    """``graph``, or a shallow copy of it in which every ``adj_t`` has its edges beside it.

    The transform sorts edge attributes as the matrix's entries, so they still match their edges.
    """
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
