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
    return {EDGE: matrix.t().to_torch(own_values=True), REV_EDGE: matrix.to_torch(own_values=True)}


def user_item_matrix(graph: HeteroData, dtype: torch.dtype) -> SparseMatrix:
    """The normalised [users, items] matrix, built once for each graph."""
    store = graph[EDGE]
    return adjacency_matrix(
        store.edge_index, store.get("edge_weight"), graph_size(graph), normalize=True, dtype=dtype
    ).t()


def edge_indices(graph: HeteroData) -> dict[EdgeType, Tensor]:
    edge_index = graph[EDGE].edge_index
    if torch.compiler.is_compiling():
        return {EDGE: edge_index, REV_EDGE: edge_index.flip(0)}
    # One tensor from call to call, so that the layers find the matrix that they built from it.
    return {EDGE: edge_index, REV_EDGE: memoized(edge_index, "flip", lambda: edge_index.flip(0))}


def edge_weights(graph: HeteroData) -> dict[EdgeType, Tensor]:
    weight = graph[EDGE].get("edge_weight")
    return {} if weight is None else {EDGE: weight, REV_EDGE: weight}
