"""Make the interaction graph from a SciPy matrix, index tensors or a foreign ``HeteroData``."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any, Literal, overload

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from pyg_rec._checks import check_choice, check_count, check_edge_shape
from pyg_rec._hints import EdgeType, HeteroData
from pyg_rec.data.foreign import label_pairs, renamed_graph
from pyg_rec.data.graph import (
    EDGE,
    ITEM,
    LABEL_KEYS,
    build_graph,
    graph_on,
    merge_repeats,
    pairs_in,
    with_edge_index,
    with_labels,
)
from pyg_rec.data.ids import IdMap
from pyg_rec.data.validation import check_graph
from pyg_rec.ops.memory import require_memory

_NODE_BYTES = 24  # Its id, in the map and in the graph, and its code.


def from_scipy(
    matrix: Any,
    *,
    user_ids: Iterable[Any] | None = None,
    item_ids: Iterable[Any] | None = None,
    weighted: bool = False,
) -> HeteroData:
    """Make a graph from a SciPy sparse matrix of users by items.

    Each positive value is an interaction. A stored zero is none, and a negative value is an error.

    Args:
        matrix: A sparse array or matrix in any format, of shape ``[users, items]``.
        user_ids: The id of each row. By default, the ids are the row numbers.
        item_ids: The id of each column. By default, the ids are the column numbers.
        weighted: Whether the values become edge weights.

    Returns:
        A ``HeteroData`` with a ``"user"`` node for each row, an ``"item"`` node for each column,
        and the interactions as the edge types ``EDGE`` and ``REV_EDGE``.

    Example:
        >>> from scipy.sparse import csr_array
        >>> from pyg_rec.data import EDGE, from_scipy
        >>> plays = csr_array([[3, 0, 1], [0, 2, 0]])
        >>> graph = from_scipy(plays, user_ids=["ann", "bob"], weighted=True)
        >>> graph[EDGE].edge_index.tolist()
        [[0, 0, 1], [0, 2, 1]]
        >>> graph[EDGE].edge_weight.tolist()
        [3.0, 1.0, 2.0]
    """
    if not scipy.sparse.issparse(matrix):
        raise TypeError(
            f"matrix must be a SciPy sparse matrix, got {type(matrix).__name__}; "
            "make one with scipy.sparse.csr_array"
        )
    if matrix.ndim != 2:
        raise ValueError(f"matrix must have shape [users, items], got {list(matrix.shape)}")
    users = _axis_ids("user_ids", user_ids, matrix.shape[0], "rows")
    items = _axis_ids("item_ids", item_ids, matrix.shape[1], "columns")

    # A copy in float64: the clean-up works in place, and repeats would overflow small integers.
    given = matrix.tocoo()
    cells = scipy.sparse.csr_array((given.data.astype(np.float64), given.coords), matrix.shape)
    cells.sum_duplicates()
    cells.eliminate_zeros()
    cells = cells.tocoo()
    bad = ~np.isfinite(cells.data) | (cells.data < 0)
    if bad.any():
        at = bad.argmax()
        raise ValueError(
            f"matrix holds {cells.data[at]:g} at row {cells.row[at]}, column {cells.col[at]}; "
            "values must be finite and not negative. Store 0 for a dislike or no interaction"
        )
    weight = torch.from_numpy(cells.data) if weighted else None
    return build_graph(torch.from_numpy(np.stack(cells.coords)), users, items, weight=weight)


def from_edge_index(
    edge_index: Tensor,
    num_users: int | None = None,
    num_items: int | None = None,
    *,
    edge_weight: Tensor | None = None,
    time: Tensor | None = None,
    ordered: bool = False,
) -> HeteroData:
    """Make a graph from pairs of user and item indices, which also serve as the ids.

    Repeats of a pair become one edge, with their summed weight and their first time.

    Args:
        edge_index: User indices in row 0 and item indices in row 1, of shape ``[2, edges]``. Users
            and items each count from 0.
        num_users: The number of users. By default, the highest user index plus one.
        num_items: The number of items. By default, the highest item index plus one.
        edge_weight: A weight for each edge, of shape ``[edges]``.
        time: A time for each edge, of shape ``[edges]``.
        ordered: Whether the edges run from earliest to latest, for a graph with no ``time``.

    Returns:
        A ``HeteroData`` on the device of ``edge_index``, with ``"user"`` and ``"item"`` nodes and
        the interactions as the edge types ``EDGE`` and ``REV_EDGE``.

    Example:
        >>> import torch
        >>> from pyg_rec.data import EDGE, from_edge_index
        >>> graph = from_edge_index(torch.tensor([[0, 1, 0], [2, 0, 2]]), num_items=4)
        >>> graph["user"].num_nodes, graph["item"].num_nodes
        (2, 4)
        >>> graph[EDGE].edge_index.tolist()  # the repeated pair is one edge
        [[0, 1], [2, 0]]
    """
    check_edge_shape("edge_index", edge_index)
    for name, values in [("edge_weight", edge_weight), ("time", time)]:
        if values is not None and not isinstance(values, Tensor):
            raise TypeError(f"{name} must be a tensor, got {type(values).__name__}")
    graph = build_graph(
        edge_index.cpu(),
        _index_ids("num_users", num_users, edge_index[0]),
        _index_ids("num_items", num_items, edge_index[1]),
        weight=None if edge_weight is None else edge_weight.cpu(),
        time=None if time is None else time.cpu(),
        ordered=ordered,
    )
    _warn_of_zero_weights(graph)
    return graph_on(graph, edge_index.device)


@overload
def from_hetero_data(
    graph: HeteroData,
    edge_type: EdgeType,
    *,
    labels: Literal["held-out"],
    weight: str | None = ...,
    time: str | None = ...,
    ordered: bool = ...,
) -> tuple[HeteroData, HeteroData]: ...


@overload
def from_hetero_data(
    graph: HeteroData,
    edge_type: EdgeType,
    *,
    labels: Literal["supervision", "drop"] | None = ...,
    weight: str | None = ...,
    time: str | None = ...,
    ordered: bool = ...,
) -> HeteroData: ...


def from_hetero_data(
    graph: HeteroData,
    edge_type: EdgeType,
    *,
    labels: str | None = None,
    weight: str | None = None,
    time: str | None = None,
    ordered: bool = False,
) -> HeteroData | tuple[HeteroData, HeteroData]:
    """Convert a ``HeteroData`` that has its own type names, such as one of PyG's datasets.

    The two ends of ``edge_type`` become ``"user"`` and ``"item"``, and its reverse edges are
    rebuilt. Features and all other node and edge types are kept. A graph is refused if its reverse
    edges hold pairs that were split off its forward edges, since those would leak into training.

    Args:
        graph: The graph to convert. It is not changed.
        edge_type: The interactions, as ``(user type, relation, item type)``.
        labels: What to do with an ``edge_label_index``; required if there is one.
            ``"supervision"`` keeps it to train on, ``"held-out"`` makes it the test pairs, and
            ``"drop"`` leaves it out. An ``edge_label`` of 0 marks a negative, and any value above
            0, such as a rating, marks a positive.
        weight: The edge attribute that holds weights. By default ``"edge_weight"``, if it exists.
        time: The edge attribute that holds times. By default ``"time"``, if it exists.
        ordered: Whether the edges run from earliest to latest, for a graph with no times.

    Returns:
        The converted graph. With ``labels="held-out"``, a pair ``(train, test)`` of graphs with the
        same edges, of which only ``test`` has the labels.

    Example:
        >>> import torch
        >>> from torch_geometric.data import HeteroData
        >>> from pyg_rec.data import from_hetero_data
        >>> books = HeteroData(reader={"num_nodes": 2}, book={"x": torch.eye(3)})
        >>> books["reader", "likes", "book"].edge_index = torch.tensor([[0, 1], [2, 0]])
        >>> graph = from_hetero_data(books, ("reader", "likes", "book"))
        >>> graph.edge_types
        [('user', 'interacts', 'item'), ('item', 'rev_interacts', 'user')]
        >>> list(graph["item"].x.shape)
        [3, 3]
    """
    if labels is not None:
        check_choice("labels", labels, ("supervision", "held-out", "drop"))
    graph = with_edge_index(graph)
    renamed = renamed_graph(graph, edge_type, {"edge_weight": weight, "time": time})
    device = graph[edge_type].edge_index.device
    labelled_pairs = None if labels == "drop" else label_pairs(renamed)
    for key in LABEL_KEYS:
        renamed[EDGE].pop(key, None)
    check_graph(renamed)
    converted = merge_repeats(renamed)
    _warn_of_zero_weights(converted)
    converted.ordered = ordered or "time" in converted[EDGE] or getattr(graph, "ordered", False)

    if labelled_pairs is None:
        if labels in ("supervision", "held-out"):
            raise ValueError(f"labels={labels!r}, but {edge_type} has no edge_label_index")
        return graph_on(converted, device)
    if labels is None:
        raise ValueError(
            f"{edge_type} has an edge_label_index; say what it is: labels='held-out' for test or "
            "validation pairs, labels='supervision' to train on it, or labels='drop'"
        )
    labelled = with_labels(converted, *labelled_pairs)
    check_graph(labelled)
    if labels == "supervision":
        return graph_on(labelled, device)
    seen = pairs_in(labelled_pairs[0], converted[EDGE].edge_index, converted[ITEM].num_nodes)
    if seen.any():
        raise ValueError(
            f"labels='held-out', but {int(seen.sum())} labelled pairs are also edges of "
            f"{edge_type}. A training graph takes labels='supervision'; a graph with repeated "
            "edges must be converted before it is split"
        )
    return graph_on(converted, device), graph_on(labelled, device)


def _warn_of_zero_weights(graph: HeteroData) -> None:
    """The edges are kept, since the caller may have other tensors with a row for each edge."""
    if "edge_weight" in graph[EDGE] and (count := int((graph[EDGE].edge_weight == 0).sum())):
        warnings.warn(
            f"edges of weight 0 ({count:,} in all) still count as interactions in training and in "
            "metrics; if they are not interactions, remove them first",
            stacklevel=3,
        )


def _axis_ids(name: str, ids: Iterable[Any] | None, size: int, axis: str) -> IdMap:
    advice = (
        "each row and column becomes a node, so renumber large ids from 0 and pass the original "
        f"ids as {name}"
    )
    require_memory(_NODE_BYTES * size, f"a matrix with {size:,} {axis}", advice)
    id_map = IdMap(np.arange(size) if ids is None else ids)
    if len(id_map) != size:
        raise ValueError(f"{name} has {len(id_map)} ids, but the matrix has {size} {axis}")
    return id_map


def _index_ids(name: str, count: int | None, indices: Tensor) -> IdMap:
    if count is None:
        count = int(indices.long().max()) + 1 if len(indices) else 0
    else:
        check_count(name, count)
    advice = "indices count from 0; if these are ids, read them with pyg_rec.read_interactions"
    require_memory(_NODE_BYTES * count, f"a graph with {name}={count:,}", advice)
    return IdMap(np.arange(count))
