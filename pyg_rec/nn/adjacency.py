"""An interaction graph, in the forms that layers take.

The reverse direction is always derived from the forward one, so the two cannot disagree.
"""

import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.typing import EdgeType

from pyg_rec.data.graph import EDGE, REV_EDGE, graph_size
from pyg_rec.data.validation import check_layout
from pyg_rec.ops.adjacency import adjacency_matrix
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.memo import memoized


def normalized_adjacency(graph: HeteroData) -> dict[EdgeType, Tensor]:
    r"""The interactions, each weighted by :math:`e_{u,i} / \sqrt{\deg(u) \deg(i)}`.

    Returns a torch CSR matrix ``[targets, sources]`` for each of the two edge types. Give them to
    layers built with ``normalize=False``, or to a ``HeteroConv`` of such layers.
    """
    check_layout(graph)
    matrix = user_item_matrix(graph, torch.get_default_dtype())
    return {EDGE: matrix.t().to_torch(own_memory=True), REV_EDGE: matrix.to_torch(own_memory=True)}


def user_item_matrix(graph: HeteroData, dtype: torch.dtype) -> SparseMatrix:
    """The normalised [users, items] matrix, built once for each graph."""
    store = graph[EDGE]
    return adjacency_matrix(
        store.edge_index, store.get("edge_weight"), graph_size(graph), normalize=True, dtype=dtype
    ).t()


def edge_indices(graph: HeteroData) -> dict[EdgeType, Tensor]:
    return dict(zip((EDGE, REV_EDGE), both_directions(graph[EDGE].edge_index), strict=True))


def both_directions(edge_index: Tensor) -> tuple[Tensor, Tensor]:
    """The edges and their reverse, in int64: PyG's layers get wrong gradients from int32."""
    if torch.compiler.is_compiling():
        return edge_index.long(), edge_index.long().flip(0)
    # The same tensors from call to call, so that the layers find the matrices built from them.
    reverse = memoized(edge_index, "flip", lambda: edge_index.flip(0).long())
    if edge_index.dtype == torch.int64:
        return edge_index, reverse
    return memoized(edge_index, "long", edge_index.long), reverse


def edge_weights(graph: HeteroData) -> dict[EdgeType, Tensor]:
    weight = graph[EDGE].get("edge_weight")
    return {} if weight is None else {EDGE: weight, REV_EDGE: weight}
