"""The fixed names of the graph's node and edge types, its size, and its order in time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from pyg_rec.ops import sorting

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

USER, ITEM = "user", "item"
EDGE = (USER, "interacts", ITEM)
REV_EDGE = (ITEM, "rev_interacts", USER)
LABEL_KEYS = tuple(
    f"{prefix}edge_label{suffix}"
    for prefix in ("", "pos_", "neg_")  # the last two from RandomLinkSplit(split_labels=True)
    for suffix in ("", "_index")
)


def empty_graph() -> HeteroData:
    # Import the whole package: threads that import different submodules can see it half loaded.
    import torch_geometric

    return torch_geometric.data.HeteroData()


def graph_size(graph: HeteroData) -> tuple[int, int]:
    """(users, items)."""
    return graph[USER].num_nodes, graph[ITEM].num_nodes


def is_ordered(graph: HeteroData) -> bool:
    return "time" in graph[EDGE] or bool(getattr(graph, "ordered", False))


def predicts_future(graph: HeteroData) -> bool:
    """Whether a model of ``graph`` will be judged on what comes after its edges."""
    return is_ordered(graph) and not getattr(graph, "split_at_random", False)


def chronology(graph: HeteroData) -> Tensor:
    """Edge positions from earliest to latest: by time, and within a tie by source row."""
    return time_order(graph[EDGE], graph[EDGE].num_edges)


def time_order(store: Mapping[str, Tensor], num_edges: int) -> Tensor:
    order = torch.arange(num_edges)
    for key in ("row_order", "time"):
        if key in store:
            order = sorting.sorted_by(order, store[key])
    return order
