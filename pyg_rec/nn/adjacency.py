"""Convert an interaction graph to the forms that layers take.

In a whole graph the reverse direction is derived from the forward one, so the two cannot disagree.
In a batch's sampled subgraph each direction has its own edges.
"""

from __future__ import annotations

import torch
from torch import Tensor

from pyg_rec._hints import EdgeType, HeteroData
from pyg_rec.data.graph import EDGE, REV_EDGE, graph_size, with_edge_index
from pyg_rec.data.subgraphs import declare_factors, is_subgraph
from pyg_rec.data.validation import check_layout
from pyg_rec.ops.adjacency import adjacency_matrix
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.memo import memoized


def normalized_adjacency(graph: HeteroData) -> dict[EdgeType, Tensor]:
    r"""Build the symmetrically normalised adjacency matrix of each direction of a graph.

    The entry of user :math:`u` and item :math:`i` is :math:`e_{u,i} / \sqrt{\deg(u) \deg(i)}`,
    where :math:`e_{u,i}` is the edge's weight, or 1. Pass the result to layers that were built with
    ``normalize=False``, or to a ``HeteroConv`` of such layers.

    Args:
        graph: The interaction graph.

    Returns:
        A dict of two torch CSR matrices, each of shape ``[targets, sources]``: ``[items, users]``
        under the key ``EDGE``, and ``[users, items]`` under ``REV_EDGE``.

    Example:
        >>> import torch
        >>> from pyg_rec.data import REV_EDGE, from_edge_index
        >>> from pyg_rec.nn import normalized_adjacency
        >>> graph = from_edge_index(torch.tensor([[0, 0, 1], [0, 1, 1]]))
        >>> normalized_adjacency(graph)[REV_EDGE].to_dense()
        tensor([[0.7071, 0.5000],
                [0.0000, 0.7071]])
    """
    graph, dtype = with_edge_index(graph), torch.get_default_dtype()
    check_layout(graph)
    if is_subgraph(graph):
        edges, weights = edge_indices(graph), edge_weights(graph)
        matrices = {
            edge_type: adjacency_matrix(
                edges[edge_type],
                weights.get(edge_type),
                graph[edge_type].size(),
                normalize=True,
                dtype=dtype,
            )
            for edge_type in edges
        }
    else:
        matrix = user_item_matrix(graph, dtype)
        matrices = {EDGE: matrix.t(), REV_EDGE: matrix}
    return {edge_type: matrix.to_torch(own_memory=True) for edge_type, matrix in matrices.items()}


def user_item_matrix(graph: HeteroData, dtype: torch.dtype) -> SparseMatrix:
    """Return the normalised [users, items] matrix of a whole graph. It is cached per graph."""
    store = with_edge_index(graph)[EDGE]
    return adjacency_matrix(
        store.edge_index, store.get("edge_weight"), graph_size(graph), normalize=True, dtype=dtype
    ).t()


def edge_indices(graph: HeteroData) -> dict[EdgeType, Tensor]:
    if is_subgraph(graph):
        declare_factors(graph)  # A copy, or a move to another device, loses the factors.
        return {edge_type: graph[edge_type].edge_index for edge_type in (EDGE, REV_EDGE)}
    edge_index = with_edge_index(graph)[EDGE].edge_index
    return dict(zip((EDGE, REV_EDGE), both_directions(edge_index), strict=True))


def both_directions(edge_index: Tensor) -> tuple[Tensor, Tensor]:
    """Return the edges and their reverse as int64. PyG's layers get wrong gradients from int32."""
    # Each call returns the same tensors, so that the layers find their cached matrices.
    reverse = memoized(edge_index, "flip", lambda: edge_index.flip(0).long())
    if edge_index.dtype == torch.int64:
        return edge_index, reverse
    return memoized(edge_index, "long", edge_index.long), reverse


def edge_weights(graph: HeteroData) -> dict[EdgeType, Tensor]:
    weight = with_edge_index(graph)[EDGE].get("edge_weight")
    if weight is None:
        return {}
    return {EDGE: weight, REV_EDGE: graph[REV_EDGE].edge_weight if is_subgraph(graph) else weight}
