"""The interaction graph: a plain ``HeteroData`` with fixed names.

================================  ==========================================================
``graph[EDGE].edge_index``        distinct (user, item) pairs that may be seen
``graph[EDGE].row_order``         the source row of each pair's first occurrence
``graph[EDGE].time``              optional: its first time
``graph[EDGE].edge_weight``       optional: the sum of its weights
``graph[EDGE].edge_label_index``  optional: pairs to predict, where ``edge_label`` is 1
``graph[REV_EDGE]``               the same edges and attributes, from item to user
``graph.ordered``                 whether ``time``, or else ``row_order``, is chronological
``graph.split_at_random``         optional: it is ordered, but what was split off is not its future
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
from pyg_rec.ops import sorting
from pyg_rec.ops.adj_t import adj_t_like
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.memory import require_memory
from pyg_rec.ops.pages import on_huge_pages

USER, ITEM = "user", "item"
EDGE = (USER, "interacts", ITEM)
REV_EDGE = (ITEM, "rev_interacts", USER)
LABEL_KEYS = tuple(
    f"{prefix}edge_label{suffix}"
    for prefix in ("", "pos_", "neg_")  # the last two from RandomLinkSplit(split_labels=True)
    for suffix in ("", "_index")
)
_NOT_ATTRIBUTES = (*LABEL_KEYS, "adj_t")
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
        earliest = time.numpy().copy()
        np.minimum.at(earliest, origins, earliest[repeats])
        edges["time"] = torch.from_numpy(earliest[first_rows])
    return edges


def graph_size(graph: HeteroData) -> tuple[int, int]:
    """(users, items)."""
    return graph[USER].num_nodes, graph[ITEM].num_nodes


def pair_keys(pairs: Tensor, num_items: int) -> Tensor:
    """One int64 for each (user, item) column, in the order of users and then items."""
    if isinstance(pairs, EdgeIndex):
        pairs = pairs.as_tensor()
    return sorting.pair_keys(pairs[0], pairs[1], num_items)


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


def edge_bytes(graph: HeteroData) -> int:
    """What a copy of the interactions takes, with their reverse and their attributes."""
    store = graph[EDGE]
    tensors = [
        v for key, v in store.items() if isinstance(v, Tensor) and key not in _NOT_ATTRIBUTES
    ]
    attributes = sum(value.nbytes for value in tensors if value.shape[:1] == (store.num_edges,))
    return 2 * store.edge_index.nbytes + attributes


def keep_edges(graph: HeteroData, keep: Tensor | slice) -> HeteroData:
    """A shallow copy with no labels and only the edges that a mask or an index selects."""
    store = graph[EDGE]
    index = _positions(torch.arange(store.num_edges)[keep] if isinstance(keep, slice) else keep)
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


def take_pairs(pairs: Tensor, keep: Tensor) -> Tensor:
    """``pairs[:, keep]`` for a mask or an index, several times quicker."""
    if isinstance(pairs, EdgeIndex):
        pairs = pairs.as_tensor()
    index = _positions(keep).to(pairs.device)
    taken = on_huge_pages(pairs.new_empty(2, len(index)))
    for side in range(2):
        torch.index_select(pairs[side], 0, index, out=taken[side])
    return taken


def _positions(keep: Tensor) -> Tensor:
    if keep.dtype != torch.bool:
        return keep
    return torch.from_numpy(np.flatnonzero(keep.cpu().numpy()))


def is_merged(graph: HeteroData) -> bool:
    """Whether the edges are as :func:`build_graph` leaves them, with each pair once."""
    store = graph[EDGE]
    if "row_order" not in store or store.edge_index.dtype != torch.int64:
        return False
    keys = _sorted_keys(store.edge_index, graph[ITEM].num_nodes)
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


def without_labels(graph: HeteroData) -> HeteroData:
    """A shallow copy."""
    bare = copy.copy(graph)
    for key in LABEL_KEYS:
        bare[EDGE].pop(key, None)
    return bare


def with_labels(graph: HeteroData, ones: Tensor, zeros: Tensor | None = None) -> HeteroData:
    """A shallow copy whose labels are the pairs ``ones`` and ``zeros``."""
    labelled = without_labels(graph)
    store = labelled[EDGE]
    store.edge_label_index = ones
    if zeros is not None and zeros.size(1):
        store.edge_label_index = torch.cat([ones, zeros], dim=1)
    count = store.edge_label_index.size(1)
    store.edge_label = torch.ones(count, dtype=torch.float32, device=ones.device)
    store.edge_label[ones.size(1) :] = 0
    return labelled


def has_labels(graph: HeteroData) -> bool:
    return "edge_label_index" in graph[EDGE] or "pos_edge_label_index" in graph[EDGE]


def positive_pairs(graph: HeteroData) -> Tensor:
    """The pairs labelled 1, or every edge if the graph has no labels."""
    store = graph[EDGE]
    if "edge_label_index" not in store:
        return store.get("pos_edge_label_index", store.edge_index)
    if "edge_label" not in store or (is_one := store.edge_label == 1).all():
        return store.edge_label_index
    return store.edge_label_index[:, is_one]


def positives_are_edges(graph: HeteroData) -> bool:
    """Whether the pairs labelled 1 are the edges, in their order, as after a split of ours."""
    positives, edges = positive_pairs(graph), graph[EDGE].edge_index
    return positives is edges or positives.equal(edges)


def negative_pairs(graph: HeteroData) -> Tensor:
    """The pairs labelled 0."""
    store = graph[EDGE]
    if "edge_label_index" in store and "edge_label" in store:
        return store.edge_label_index[:, store.edge_label == 0]
    return store.get("neg_edge_label_index", store.edge_index[:, :0])


def seen_pairs(graph: HeteroData) -> Tensor:
    """The distinct pairs that a model fitted to ``graph`` learns from: edges and supervision."""
    pairs = graph[EDGE].edge_index
    if not positives_are_edges(graph):
        pairs = torch.cat([pairs, positive_pairs(graph)], dim=1)
    return distinct_pairs(pairs, graph[ITEM].num_nodes)


def distinct_pairs(pairs: Tensor, num_items: int) -> Tensor:
    """Each pair once, sorted by user and then by item."""
    keys = _sorted_keys(pairs, num_items).unique_consecutive()
    return torch.stack([keys // num_items, keys % num_items]).to(pairs.device)


def pairs_in(pairs: Tensor, others: Tensor, num_items: int) -> Tensor:
    """A mask of the ``pairs`` that are among ``others``."""
    num_users = 1 + max(int(part[0].max()) if part.size(1) else 0 for part in (pairs, others))
    return SparseMatrix.from_entries(others, None, (num_users, num_items)).contains(*pairs)


def same_pairs(pairs: Tensor, others: Tensor, num_items: int) -> bool:
    """Whether two edge lists hold the same pairs, whatever their order and repeats."""
    first, second = (_sorted_keys(part, num_items).unique_consecutive() for part in (pairs, others))
    return first.equal(second)


def _sorted_keys(pairs: Tensor, num_items: int) -> Tensor:
    keys = pair_keys(pairs.cpu(), num_items)
    keys.numpy().sort()  # In place, and several times quicker than torch's.
    return keys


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
