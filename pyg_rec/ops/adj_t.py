"""Convert between an edge list and a [targets, sources] matrix of torch or torch-sparse."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from pyg_rec.ops.memo import memoized

if TYPE_CHECKING:
    from torch_geometric.typing import Adj


def is_sparse_tensor(graph: object) -> bool:
    """Return whether ``graph`` is torch-sparse's ``SparseTensor``."""
    return not isinstance(graph, Tensor) and hasattr(graph, "coo")


def plain_tensor(indices: Any) -> Any:
    """Return the tensor within PyG's ``EdgeIndex``, and anything else as it is."""
    return indices.as_tensor() if hasattr(type(indices), "as_tensor") else indices


def entries_of(adj_t: Adj) -> tuple[Tensor, Tensor | None]:
    """Return the ``edge_index`` in row-major order, and the values, which keep their gradient."""
    if is_sparse_tensor(adj_t):
        targets, sources, values = adj_t.coo()
    else:
        entries = adj_t.to_sparse_coo().coalesce()
        (targets, sources), values = entries.indices(), entries.values()
    if values is not None and values.dim() != 1:
        raise ValueError(
            f"a sparse adjacency must hold one weight for each edge, got values of shape "
            f"{list(values.shape)}"
        )
    return torch.stack([sources, targets]), values


def parts_of(adj_t: Adj) -> list[Tensor]:
    """Return the tensors that a cached result depends on: freeing or changing one drops it."""
    if not is_sparse_tensor(adj_t):
        return [adj_t]
    targets, sources, values = adj_t.coo()
    return [sources, targets] if values is None else [sources, targets, values]


def edges_of(adj_t: Adj) -> tuple[Tensor, Tensor | None]:
    """Return the matrix's ``edge_index`` and weights. The weights are ``None`` if all are 1.

    Each call returns the same tensors, so that results cached for them are found again.
    """
    owner, *others = parts = parts_of(adj_t)
    if any(part.requires_grad for part in parts):
        return entries_of(adj_t)

    def read() -> tuple[Tensor, Tensor | None]:
        edge_index, values = entries_of(adj_t)
        # A copy, since a view would keep the matrix alive.
        return edge_index, None if values is None or (values == 1).all() else values.clone()

    return memoized(owner, "edges", read, *others)


def adj_t_like(
    template: Adj,
    edge_index: Tensor,
    weight: Tensor | None,
    size: tuple[int, int],
) -> Adj:
    """Return the edges as a matrix in ``template``'s format. ``size`` is (sources, targets)."""
    entries, shape = edge_index.long().flip(0), (size[1], size[0])
    if is_sparse_tensor(template):
        return type(template).from_edge_index(entries, weight, shape)
    values = torch.ones(entries.size(1), device=entries.device) if weight is None else weight
    matrix = torch.sparse_coo_tensor(entries, values, shape, check_invariants=True).coalesce()
    return matrix.to_sparse(layout=template.layout)
