"""The interaction graph: a plain ``HeteroData`` with fixed names.

================================  ==========================================================
``graph[EDGE].edge_index``        distinct (user, item) pairs that may be seen
``graph[EDGE].row_order``         the source row of each pair's first occurrence
``graph[EDGE].time``              optional: its first time
``graph[EDGE].edge_weight``       optional: the sum of its weights
``graph[EDGE].edge_label_index``  optional: pairs to predict, where ``edge_label`` is 1
``graph[REV_EDGE]``               the same edges and attributes, from item to user
``graph.ordered``                 whether ``time``, or else ``row_order``, is chronological
================================  ==========================================================
"""

import copy
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.data import HeteroData
from torch_geometric.utils import select

from pyg_rec._checks import check_edges, check_weights
from pyg_rec.data.ids import IdMap

USER, ITEM = "user", "item"
EDGE = (USER, "interacts", ITEM)
REV_EDGE = (ITEM, "rev_interacts", USER)
LABEL_KEYS = tuple(
    f"{prefix}edge_label{suffix}"
    for prefix in ("", "pos_", "neg_")  # the last two from RandomLinkSplit(split_labels=True)
    for suffix in ("", "_index")
)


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

    graph = HeteroData()
    users.attach(graph, USER)
    items.attach(graph, ITEM)
    graph.ordered = ordered or time is not None
    set_edges(graph, _merge_repeats(edge_index, len(items), weight, time))
    return graph


def check_times(name: str, time: Tensor, num_edges: int) -> None:
    if time.shape != (num_edges,):
        raise ValueError(f"{name} must have shape [{num_edges}], got {list(time.shape)}")
    if time.isnan().any():
        raise ValueError(f"{name} is missing at {int(time.isnan().nonzero()[0])}")


def _merge_repeats(
    edge_index: Tensor, num_items: int, weight: Tensor | None, time: Tensor | None
) -> dict[str, Tensor]:
    if isinstance(edge_index, EdgeIndex):  # RandomLinkSplit crashes on one
        edge_index = edge_index.as_tensor()
    keys = pair_keys(edge_index, num_items).numpy()
    shift = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + shift < 64:
        # With its row in the low bits, a key needs no argsort, which is several times slower.
        keys <<= shift
        keys |= np.arange(len(keys))
        keys.sort()
        rows = keys & (2**shift - 1)
        keys >>= shift
    else:
        keys, rows = (part.numpy() for part in torch.from_numpy(keys).sort(stable=True))
    # Only the repeats are visited out of row order.
    later = np.flatnonzero(keys[1:] == keys[:-1]) + 1
    repeats, origins = rows[later], rows[keys.searchsorted(keys[later])]
    del keys, rows
    is_first = np.ones(edge_index.size(1), dtype=bool)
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
        earliest = time.numpy().copy()
        np.minimum.at(earliest, origins, earliest[repeats])
        edges["time"] = torch.from_numpy(earliest[first_rows])
    return edges


def graph_size(graph: HeteroData) -> tuple[int, int]:
    """(users, items)."""
    return graph[USER].num_nodes, graph[ITEM].num_nodes


def pair_keys(pairs: Tensor, num_items: int) -> Tensor:
    """One int64 for each (user, item) column, in the order of users and then items."""
    return pairs[0].long() * num_items + pairs[1]


def set_edges(graph: HeteroData, edges: Mapping[str, Tensor]) -> None:
    """Replace ``graph``'s interactions in both directions, and drop its labels."""
    for edge_type in (EDGE, REV_EDGE):
        if edge_type in graph.edge_types:
            del graph[edge_type]
        graph[edge_type].update(edges)
    graph[REV_EDGE].edge_index = edges["edge_index"].flip(0)


def keep_edges(graph: HeteroData, keep: Tensor | slice) -> HeteroData:
    """A shallow copy with no labels and only the edges that a mask or an index selects."""
    store = graph[EDGE]
    edges = {key: value for key, value in store.items() if key not in LABEL_KEYS}
    for key, value in edges.items():
        if key == "edge_index":
            edges[key] = value[:, keep]
        elif store.is_edge_attr(key):
            edges[key] = select(value, keep, 0) if isinstance(value, list | tuple) else value[keep]
    kept = copy.copy(graph)
    set_edges(kept, edges)
    return kept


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


def with_labels(graph: HeteroData, ones: Tensor, zeros: Tensor | None = None) -> HeteroData:
    """A shallow copy whose labels are the pairs ``ones`` and ``zeros``."""
    labelled = copy.copy(graph)
    store = labelled[EDGE]
    for key in LABEL_KEYS:
        store.pop(key, None)
    store.edge_label_index = ones if zeros is None else torch.cat([ones, zeros], dim=1)
    store.edge_label = (torch.arange(store.edge_label_index.size(1)) < ones.size(1)).float()
    return labelled


def has_labels(graph: HeteroData) -> bool:
    return "edge_label_index" in graph[EDGE] or "pos_edge_label_index" in graph[EDGE]


def positive_pairs(graph: HeteroData) -> Tensor:
    """The pairs labelled 1, or every edge if the graph has no labels."""
    store = graph[EDGE]
    if "edge_label_index" not in store:
        return store.get("pos_edge_label_index", store.edge_index)
    if "edge_label" not in store:
        return store.edge_label_index
    return store.edge_label_index[:, store.edge_label == 1]


def negative_pairs(graph: HeteroData) -> Tensor:
    """The pairs labelled 0."""
    store = graph[EDGE]
    if "edge_label_index" in store and "edge_label" in store:
        return store.edge_label_index[:, store.edge_label == 0]
    return store.get("neg_edge_label_index", store.edge_index[:, :0])


def seen_pairs(graph: HeteroData) -> Tensor:
    """The distinct pairs that a model fitted to ``graph`` learns from: edges and supervision."""
    pairs = graph[EDGE].edge_index
    if has_labels(graph):
        pairs = torch.cat([pairs, positive_pairs(graph)], dim=1)
    return distinct_pairs(pairs, graph[ITEM].num_nodes)


def distinct_pairs(pairs: Tensor, num_items: int) -> Tensor:
    """Each pair once, sorted by user and then by item."""
    keys = pair_keys(pairs, num_items).unique()
    return torch.stack([keys // num_items, keys % num_items])


def pairs_in(pairs: Tensor, others: Tensor, num_items: int) -> Tensor:
    """A mask of the ``pairs`` that are among ``others``."""
    return torch.isin(pair_keys(pairs, num_items), pair_keys(others, num_items))


def same_pairs(pairs: Tensor, others: Tensor, num_items: int) -> bool:
    """Whether two edge lists hold the same pairs, whatever their order and repeats."""
    return pair_keys(pairs, num_items).unique().equal(pair_keys(others, num_items).unique())


def is_ordered(graph: HeteroData) -> bool:
    return "time" in graph[EDGE] or bool(getattr(graph, "ordered", False))


def chronology(graph: HeteroData) -> Tensor:
    """Edge positions from earliest to latest: by time, and within a tie by source row."""
    store = graph[EDGE]
    order = store.row_order.argsort() if "row_order" in store else torch.arange(store.num_edges)
    if "time" in store:
        order = order[store.time[order].argsort(stable=True)]
    return order
