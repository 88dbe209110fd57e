"""Every way that PyG gives a bipartite graph, as one constant [target, source] matrix."""

import torch
from torch import Tensor
from torch_geometric import EdgeIndex

from pyg_rec._checks import check_edge_shape, check_edges, check_weights
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.memo import memoized

Size = tuple[int, int]  # (sources, targets), as in PyG


def adjacency_matrix(
    graph: Tensor, weight: Tensor | None, size: Size, *, normalize: bool, dtype: torch.dtype
) -> SparseMatrix:
    """The matrix of an ``edge_index`` or a sparse tensor, built once for as long as that lives."""
    check_size(graph, size)
    dtype = torch.promote_types(dtype, torch.float32)

    def build() -> SparseMatrix:
        edge_index, values = weighted_edges(graph, weight)
        check_edges("edge_index", edge_index, size)
        values = values.detach().to(dtype)
        if normalize:
            check_weights("edge_weight", values, edge_index.size(1))
            values = normalized_weights(edge_index, values, size)
        return SparseMatrix.from_entries((edge_index[1], edge_index[0]), values, size[::-1])

    as_given = is_sparse(graph) and weight is None and not normalize and graph.dtype == dtype
    return memoized(graph, "matrix" if as_given else (size, normalize, dtype), build, weight)


def weighted_edges(graph: Tensor, weight: Tensor | None) -> tuple[Tensor, Tensor]:
    """(source, target) columns and their weights, through which gradients still flow.

    A sparse tensor's entries come in row-major order, and ``weight`` multiplies their values.
    """
    if is_sparse(graph):
        entries = graph.to_sparse_coo().coalesce()
        edge_index, values = entries.indices().flip(0), entries.values()
    else:
        edge_index = graph.as_tensor() if isinstance(graph, EdgeIndex) else graph
        values = torch.ones(edge_index.size(1), device=edge_index.device)
    if weight is None:
        return edge_index, values
    if weight.shape != values.shape:
        raise ValueError(f"edge_weight must have shape [{len(values)}], got {list(weight.shape)}")
    return edge_index, values * weight


def normalized_weights(edge_index: Tensor, weight: Tensor, size: Size) -> Tensor:
    """Each weight over the square root of the weighted degrees of both its ends."""
    normalized = weight
    for nodes, num_nodes in ((edge_index[0], size[0]), (edge_index[1], size[1])):
        degree = weight.new_zeros(num_nodes).index_add(0, nodes, weight)
        normalized = normalized * degree.masked_fill(degree == 0, 1).rsqrt().index_select(0, nodes)
    return normalized


def is_sparse(graph: Tensor) -> bool:
    return graph.layout != torch.strided


def check_size(graph: Tensor, size: Size) -> None:
    if not (isinstance(graph, Tensor) and is_sparse(graph)):
        check_edge_shape("edge_index", graph)
    elif graph.shape != (size[1], size[0]):
        raise ValueError(
            f"a sparse adjacency must have shape [targets, sources] = [{size[1]}, {size[0]}], got "
            f"{list(graph.shape)}; pass x as (x_source, x_target)"
        )
