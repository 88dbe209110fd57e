"""From the rows of a log to a graph with each pair once."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from pyg_rec._checks import check_edges, check_weights
from pyg_rec.data.graph.edges import keep_edges, set_edges
from pyg_rec.data.graph.pairs import pair_keys, sorted_keys
from pyg_rec.data.graph.schema import EDGE, ITEM, USER, empty_graph
from pyg_rec.data.ids import IdMap, set_ids
from pyg_rec.ops import sorting
from pyg_rec.ops.adj_t import plain_tensor
from pyg_rec.ops.memory import require_memory

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

_SORT_BYTES = 16  # A key and a position for each row.
_EDGE_BYTES = 40  # Its pair in both directions, and its row.


def build_graph(
    edge_index: Tensor,
    users: IdMap,
    items: IdMap,
    *,
    weight: Tensor | None = None,
    time: Tensor | None = None,
    ordered: bool = False,
) -> HeteroData:
    """A graph from one (user index, item index) column for each row of a log.

    Repeats of a pair become one edge, with their summed weight and their first time.
    """
    check_edges("edge_index", edge_index, (len(users), len(items)))
    num_rows = edge_index.size(1)
    if num_rows == 0:
        raise ValueError("there are no interactions: the graph would be empty")
    if weight is not None:
        check_weights("edge_weight", weight, num_rows)
    if time is not None:
        check_times("time", time, num_rows)

    graph = empty_graph()
    set_ids(graph, USER, users)
    set_ids(graph, ITEM, items)
    graph.ordered = ordered or time is not None
    set_edges(graph, _merge_repeats(edge_index, len(items), weight, time))
    return graph


def check_times(name: str, time: Tensor, num_edges: int) -> None:
    if time.shape != (num_edges,):
        raise ValueError(f"{name} must have shape [{num_edges}], got {list(time.shape)}")
    if time.isnan().any():
        raise ValueError(
            f"{name} is missing at {int(time.isnan().nonzero()[0])} (it is NaN); give every edge a "
            "time"
        )


def has_summed_weights(graph: HeteroData) -> bool:
    """Whether the reader added up the weights of some pair's rows, whatever their times."""
    return "edge_weight" in graph[EDGE] and "merged_repeats" in getattr(graph, "read_report", {})


def is_merged(graph: HeteroData) -> bool:
    """Whether the edges are as :func:`build_graph` leaves them, with each pair once."""
    store = graph[EDGE]
    if "row_order" not in store or store.edge_index.dtype != torch.int64:
        return False
    keys = sorted_keys(store.edge_index, graph[ITEM].num_nodes)
    return not (keys[1:] == keys[:-1]).any()


def merge_repeats(graph: HeteroData) -> HeteroData:
    """A shallow copy with no labels and each pair once, for graphs that were built by hand.

    Weights and times merge as in :func:`build_graph`; other attributes keep their first value.
    """
    store = graph[EDGE]
    edges = _merge_repeats(
        store.edge_index, graph[ITEM].num_nodes, store.get("edge_weight"), store.get("time")
    )
    first_rows = edges.pop("row_order")
    merged = keep_edges(graph, first_rows)
    set_edges(merged, {"row_order": first_rows, **merged[EDGE], **edges})
    return merged


def _merge_repeats(
    edge_index: Tensor, num_items: int, weight: Tensor | None, time: Tensor | None
) -> dict[str, Tensor]:
    edge_index = plain_tensor(edge_index)  # RandomLinkSplit crashes on an EdgeIndex.
    num_rows = edge_index.size(1)
    job, advice = f"a graph of {num_rows:,} interactions", "keep fewer rows, such as the latest"
    require_memory(_SORT_BYTES * num_rows, f"sorting {job}", advice)
    keys, rows = sorting.sort_keys(pair_keys(edge_index, num_items).numpy())
    # Only the repeats are visited out of row order.
    later = np.flatnonzero(keys[1:] == keys[:-1]) + 1
    repeats, origins = rows[later], rows[keys.searchsorted(keys[later])]
    del keys, rows
    require_memory(_EDGE_BYTES * (num_rows - len(repeats)), job, advice)
    is_first = np.ones(num_rows, dtype=bool)
    is_first[repeats] = False
    first_rows = np.flatnonzero(is_first)
    edges = {
        "edge_index": torch.from_numpy(edge_index.numpy().take(first_rows, axis=1)).long(),
        "row_order": torch.from_numpy(first_rows),
    }
    if weight is not None:
        totals = weight.detach().to(torch.float64, copy=True).numpy()
        np.add.at(totals, origins, totals[repeats])
        edges["edge_weight"] = torch.from_numpy(totals[first_rows]).float()
    if time is not None:
        earliest = time.detach().numpy().copy()
        np.minimum.at(earliest, origins, earliest[repeats])
        edges["time"] = torch.from_numpy(earliest[first_rows])
    return edges
