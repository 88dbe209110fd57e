"""An interaction graph, in the forms that layers take.

In a whole graph the reverse direction is derived from the forward one, so the two cannot disagree.
In a batch's subgraph each direction has its own edges.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from pyg_rec.data.graph import EDGE, REV_EDGE, graph_size, with_edge_index
from pyg_rec.data.subgraphs import declare_factors, is_subgraph
from pyg_rec.data.validation import check_layout
from pyg_rec.ops.adjacency import adjacency_matrix
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.memo import memoized

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData
    from torch_geometric.typing import EdgeType


def normalized_adjacency(graph: HeteroData) -> dict[EdgeType, Tensor]:
    r"""The interactions, each weighted by :math:`e_{u,i} / \sqrt{\deg(u) \deg(i)}`.

    Returns a torch CSR matrix ``[targets, sources]`` for each of the two edge types. Give them to
    layers built with ``normalize=False``, or to a ``HeteroConv`` of such layers.
    """
    graph, dtype = with_edge_index(graph), torch.get_default_dtype()
    check_layout(graph)
    if is_subgraph(graph):
        edges, weights = edge_indices(graph), edge_weights(graph)
        matrices = {
            way: adjacency_matrix(
                edges[way], weights.get(way), graph[way].size(), normalize=True, dtype=dtype
            )
            for way in edges
        }
    else:
        matrix = user_item_matrix(graph, dtype)
        matrices = {EDGE: matrix.t(), REV_EDGE: matrix}
    return {way: matrix.to_torch(own_memory=True) for way, matrix in matrices.items()}


def user_item_matrix(graph: HeteroData, dtype: torch.dtype) -> SparseMatrix:
    """The normalised [users, items] matrix of a whole graph, built once for each."""
    store = with_edge_index(graph)[EDGE]
    return adjacency_matrix(
        store.edge_index, store.get("edge_weight"), graph_size(graph), normalize=True, dtype=dtype
    ).t()


def edge_indices(graph: HeteroData) -> dict[EdgeType, Tensor]:
    if is_subgraph(graph):
        declare_factors(graph)  # Again, since it may have been copied or moved.
        return {way: graph[way].edge_index for way in (EDGE, REV_EDGE)}
    edge_index = with_edge_index(graph)[EDGE].edge_index
    return dict(zip((EDGE, REV_EDGE), both_directions(edge_index), strict=True))


def both_directions(edge_index: Tensor) -> tuple[Tensor, Tensor]:
    """The edges and their reverse, in int64: PyG's layers get wrong gradients from int32."""
    # The same tensors from call to call, so that the layers find the matrices built from them.
    reverse = memoized(edge_index, "flip", lambda: edge_index.flip(0).long())
    if edge_index.dtype == torch.int64:
        return edge_index, reverse
    return memoized(edge_index, "long", edge_index.long), reverse


def edge_weights(graph: HeteroData) -> dict[EdgeType, Tensor]:
    weight = with_edge_index(graph)[EDGE].get("edge_weight")
    if weight is None:
        return {}
    return {EDGE: weight, REV_EDGE: graph[REV_EDGE].edge_weight if is_subgraph(graph) else weight}
