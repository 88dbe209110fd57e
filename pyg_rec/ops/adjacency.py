"""Turn any of PyG's forms of a bipartite graph into a constant [targets, sources] matrix."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from pyg_rec._checks import check_edge_shape, check_edges, check_weights
from pyg_rec.ops.adj_t import entries_of, is_sparse_tensor, parts_of, plain_tensor
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.memo import memoized

if TYPE_CHECKING:
    from torch_geometric.typing import Adj

Size = tuple[int, int]  # (sources, targets), as in PyG
_SAMPLED = "_pyg_rec_sampled"


def adjacency_matrix(
    graph: Adj, weight: Tensor | None, size: Size, *, normalize: bool, dtype: torch.dtype
) -> SparseMatrix:
    """Return the matrix of an ``edge_index`` or a sparse tensor, cached while that tensor lives."""
    check_size(graph, size)
    dtype = torch.float64 if dtype == torch.float64 else torch.float32

    def build() -> SparseMatrix:
        edge_index, values = weighted_edges(graph, weight)
        check_edges("edge_index", edge_index, size)
        values = values.detach().to(dtype)
        if normalize:
            check_weights("edge_weight", values, edge_index.size(1))
            values = normalized_weights(edge_index, values, size, sampled_factors(graph, weight))
        return SparseMatrix.from_entries((edge_index[1], edge_index[0]), values, size[::-1])

    if is_sparse_tensor(graph):
        owner, *others = parts_of(graph)
        return memoized(owner, (size, normalize, dtype), build, *others, weight)
    as_given = is_sparse(graph) and weight is None and not normalize and graph.dtype == dtype
    return memoized(graph, "matrix" if as_given else (size, normalize, dtype), build, weight)


def weighted_edges(graph: Adj, weight: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return the ``edge_index`` and the edge weights, which keep their gradient.

    A sparse tensor's entries come in row-major order, and ``weight`` multiplies their values.
    """
    if is_sparse(graph):
        edge_index, values = entries_of(graph)
    else:
        edge_index, values = plain_tensor(graph), None
    if values is None:
        values = torch.ones(edge_index.size(1), device=edge_index.device)
    if weight is None:
        return edge_index, values
    if weight.shape != values.shape:
        raise ValueError(f"edge_weight must have shape [{len(values)}], got {list(weight.shape)}")
    return edge_index, values * weight


def normalized_weights(
    edge_index: Tensor, weight: Tensor, size: Size, factors: Tensor | None = None
) -> Tensor:
    """Divide each weight by the square root of the weighted degree of each of its two nodes.

    A subgraph passes precomputed ``factors`` instead, and the weights are multiplied by those.
    """
    if factors is not None:
        return weight * factors.to(weight.dtype)
    normalized = weight
    for nodes, num_nodes in ((edge_index[0], size[0]), (edge_index[1], size[1])):
        degree = weight.new_zeros(num_nodes).index_add(0, nodes, weight)
        normalized = normalized * degree.masked_fill(degree == 0, 1).rsqrt().index_select(0, nodes)
    return normalized


def normalized_matrix(matrix: SparseMatrix) -> SparseMatrix:
    """Apply :func:`normalized_weights` to ``matrix``, and cache the result while it lives."""
    _, columns, values = matrix.csr

    def build() -> SparseMatrix:
        return matrix.with_values(normalized_weights(matrix.indices(), values, matrix.shape))

    return memoized(values, "normalised", build, columns)


def declare_sampled(edge_index: Tensor, weight: Tensor | None, factors: Tensor) -> None:
    """Mark these edges as a sample of a larger graph, whose degrees gave ``factors``."""
    setattr(edge_index, _SAMPLED, (weight, factors))


def sampled_factors(graph: Adj, weight: Tensor | None) -> Tensor | None:
    """Return the normalisation factors of a sampled subgraph's edges, or ``None`` for any other."""
    own_weight, factors = getattr(graph, _SAMPLED, (weight, None))
    if weight is not own_weight:
        raise ValueError(
            "a sampled subgraph can be normalised only for its own edge_weight, and the layer got "
            "a different one; pass subgraph[edge_type].get('edge_weight') as edge_weight, or "
            "build the layer with normalize=False"
        )
    return factors


def is_sparse(graph: Adj) -> bool:
    if isinstance(graph, Tensor):
        return graph.layout != torch.strided
    return is_sparse_tensor(graph)


def has_learned_values(graph: Adj) -> bool:
    return graph.requires_grad() if is_sparse_tensor(graph) else graph.requires_grad


def check_size(graph: Adj, size: Size) -> None:
    if not is_sparse(graph):
        check_edge_shape("edge_index", graph)
        return
    shape = graph.sizes() if is_sparse_tensor(graph) else list(graph.shape)
    if shape != [size[1], size[0]]:
        raise ValueError(
            f"a sparse adjacency must have shape [targets, sources] = [{size[1]}, {size[0]}], got "
            f"{shape}; pass x as (x_source, x_target)"
        )
