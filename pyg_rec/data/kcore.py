"""The part of a graph in which every node has enough interactions."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING

from pyg_rec._checks import check_count
from pyg_rec._devices import CPU
from pyg_rec.data.graph import EDGE, ITEM, USER, distinct_pairs, graph_on, graph_size, has_labels
from pyg_rec.data.ids import IdMap, set_ids
from pyg_rec.data.validation import check_graph

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


def kcore(graph: HeteroData, min_user: int, min_item: int) -> HeteroData:
    """The largest subgraph with ``min_user`` items for each user, ``min_item`` users for each item.

    Nodes are renumbered and keep their ids. A minimum of 0 keeps nodes with no interaction.
    """
    from torch_geometric.data import HeteroData

    check_count("min_user", min_user, minimum=0)
    check_count("min_item", min_item, minimum=0)
    if isinstance(graph, HeteroData) and any("adj_t" in store for store in graph.edge_stores):
        raise ValueError(
            "the graph has an adj_t, which KCore cannot remove nodes from; apply KCore before "
            "ToSparseTensor"
        )
    check_graph(graph)
    if has_labels(graph):
        raise ValueError(
            "the graph has labels, so it is one part of a split, and dropping nodes would number "
            "them differently from the other parts; apply KCore before splitting"
        )
    device, graph = graph[EDGE].edge_index.device, graph_on(graph, CPU)
    num_users, num_items = graph_size(graph)
    users, items = distinct_pairs(graph[EDGE].edge_index, num_items)
    while True:
        keep_user = users.bincount(minlength=num_users) >= min_user
        keep_item = items.bincount(minlength=num_items) >= min_item
        keep = keep_user[users] & keep_item[items]
        if keep.all():
            break
        users, items = users[keep], items[keep]
    if len(users) == 0:
        raise ValueError(
            f"no interactions are left when each user needs {min_user} items and each item "
            f"needs {min_item} users; lower the minimums"
        )

    # Without an id table, a node's id is its index, which is about to change.
    named = copy.copy(graph)
    for node_type in (USER, ITEM):
        set_ids(named, node_type, IdMap.of(graph, node_type))
    return graph_on(named.subgraph({USER: keep_user, ITEM: keep_item}), device)
