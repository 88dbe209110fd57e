"""Make the interaction graph from a SciPy matrix, index tensors or a foreign ``HeteroData``."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from pyg_rec._checks import check_choice, check_count, check_edge_shape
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

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData
    from torch_geometric.typing import EdgeType

_NODE_BYTES = 24  # Its id, in the map and in the graph, and its code.


def from_scipy(
    matrix: Any,
    *,
    user_ids: Iterable[Any] | None = None,
    item_ids: Iterable[Any] | None = None,
    weighted: bool = False,
) -> HeteroData:
    r"""Makes a graph from a sparse matrix of users by items. A stored zero is no interaction,
    and a negative value is an error.

    Args:
        matrix (scipy.sparse.sparray or scipy.sparse.spmatrix): The matrix, in any format.
        user_ids (iterable, optional): The id of each row. (default: the row numbers)
        item_ids (iterable, optional): The id of each column. (default: the column numbers)
        weighted (bool, optional): Whether the values become edge weights.
            (default: :obj:`False`)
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
    r"""Makes a graph from index pairs. The indices are also the ids.

    Repeats of a pair become one edge, with their summed weight and their first time.

    Args:
        edge_index (torch.Tensor): User indices above item indices, of shape :obj:`[2, edges]`.
            Each kind counts from 0.
        num_users (int, optional): The number of users. (default: the highest index plus one)
        num_items (int, optional): The number of items. (default: the highest index plus one)
        edge_weight (torch.Tensor, optional): A weight for each edge. (default: :obj:`None`)
        time (torch.Tensor, optional): A time for each edge. (default: :obj:`None`)
        ordered (bool, optional): Whether the edges run from earliest to latest.
            (default: :obj:`False`)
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
    r"""Makes a graph from a :class:`~torch_geometric.data.HeteroData` with names of its own.

    The two ends of :obj:`edge_type` become :obj:`"user"` and :obj:`"item"`, and its reverse
    edges are rebuilt. Features and all other node and edge types are kept. A graph whose
    reverse edges hold pairs that were split off its forward edges is refused.

    Args:
        graph (HeteroData): The graph, which is left as it is.
        edge_type (tuple): The interactions, as :obj:`(user type, relation, item type)`.
        labels (str, optional): What :obj:`edge_label_index` is; required if there is one.
            :obj:`"supervision"` keeps it, to be trained on. :obj:`"held-out"` returns a
            :obj:`(train, test)` pair, in which only :obj:`test` has it. :obj:`"drop"` leaves it
            out. An :obj:`edge_label` of 0 marks a negative, and any above 0, such as a rating,
            a positive. (default: :obj:`None`)
        weight (str, optional): The edge attribute that holds weights.
            (default: :obj:`"edge_weight"`, if it is there)
        time (str, optional): The edge attribute that holds times.
            (default: :obj:`"time"`, if it is there)
        ordered (bool, optional): Whether the edges run from earliest to latest.
            (default: :obj:`False`)
    """
    if labels is not None:
        check_choice("labels", labels, ("supervision", "held-out", "drop"))
    graph = with_edge_index(graph)
    renamed = renamed_graph(graph, edge_type, {"edge_weight": weight, "time": time})
    home = graph[edge_type].edge_index.device
    ones_and_zeros = None if labels == "drop" else label_pairs(renamed)
    for key in LABEL_KEYS:
        renamed[EDGE].pop(key, None)
    check_graph(renamed)
    converted = merge_repeats(renamed)
    _warn_of_zero_weights(converted)
    converted.ordered = ordered or "time" in converted[EDGE] or getattr(graph, "ordered", False)

    if ones_and_zeros is None:
        if labels in ("supervision", "held-out"):
            raise ValueError(f"labels={labels!r}, but {edge_type} has no edge_label_index")
        return graph_on(converted, home)
    if labels is None:
        raise ValueError(
            f"{edge_type} has an edge_label_index; say what it is: labels='held-out' for test or "
            "validation pairs, labels='supervision' to train on it, or labels='drop'"
        )
    labelled = with_labels(converted, *ones_and_zeros)
    check_graph(labelled)
    if labels == "supervision":
        return graph_on(labelled, home)
    seen = pairs_in(ones_and_zeros[0], converted[EDGE].edge_index, converted[ITEM].num_nodes)
    if seen.any():
        raise ValueError(
            f"labels='held-out', but {int(seen.sum())} labelled pairs are also edges of "
            f"{edge_type}. A training graph takes labels='supervision'; a graph with repeated "
            "edges must be converted before it is split"
        )
    return graph_on(converted, home), graph_on(labelled, home)


def _warn_of_zero_weights(graph: HeteroData) -> None:
    """They stay, since the caller may have other tensors with a row for each edge."""
    if "edge_weight" in graph[EDGE] and (count := int((graph[EDGE].edge_weight == 0).sum())):
        warnings.warn(
            f"edges of weight 0 ({count:,} in all) still count as interactions in training and "
            "in metrics; unless they are, leave them out first",
            stacklevel=3,
        )


def _axis_ids(name: str, ids: Iterable[Any] | None, size: int, axis: str) -> IdMap:
    advice = f"a row or column is an index, so renumber large ids and pass them as {name}"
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
    advice = "indices count from 0, so give ids of your own to pyg_rec.read_interactions"
    require_memory(_NODE_BYTES * count, f"a graph with {name}={count:,}", advice)
    return IdMap(np.arange(count))
