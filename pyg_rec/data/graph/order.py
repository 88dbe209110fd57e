"""Whether the interactions have an order in time, and what it is."""

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_rec.data.graph.names import EDGE
from pyg_rec.ops import sorting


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
