"""The fixed names of the graph's parts, and the size and order in time that they hold."""

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_rec.ops import sorting

USER, ITEM = "user", "item"
EDGE = (USER, "interacts", ITEM)
REV_EDGE = (ITEM, "rev_interacts", USER)
LABEL_KEYS = tuple(
    f"{prefix}edge_label{suffix}"
    for prefix in ("", "pos_", "neg_")  # the last two from RandomLinkSplit(split_labels=True)
    for suffix in ("", "_index")
)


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
    store = graph[EDGE]
    order = torch.arange(store.num_edges)
    for key in ("row_order", "time"):
        if key in store:
            order = sorting.sorted_by(order, store[key])
    return order
