"""A [targets, sources] matrix of torch or of torch-sparse, to and from a list of edges."""

import torch
from torch import Tensor
from torch_geometric.typing import Adj, SparseTensor

from pyg_rec.ops.memo import memoized


def entries_of(adj_t: Adj) -> tuple[Tensor, Tensor | None]:
    """(source, target) columns in row-major order, and values through which gradients flow."""
    if isinstance(adj_t, SparseTensor):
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
    """The tensors whose life and writes decide how long anything derived from it is kept."""
    if not isinstance(adj_t, SparseTensor):
        return [adj_t]
    targets, sources, values = adj_t.coo()
    return [sources, targets] if values is None else [sources, targets, values]


def edges_of(adj_t: Adj) -> tuple[Tensor, Tensor | None]:
    """Its entries as a graph's edges, with no weights if all are 1.

    They are the same tensors from call to call, so what was built from them is found again.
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
    """The matrix of these edges between (sources, targets) nodes, in the form of ``template``."""
    entries, shape = edge_index.long().flip(0), (size[1], size[0])
    if isinstance(template, SparseTensor):
        return SparseTensor.from_edge_index(entries, weight, shape)
    values = torch.ones(entries.size(1), device=entries.device) if weight is None else weight
    matrix = torch.sparse_coo_tensor(entries, values, shape, check_invariants=True).coalesce()
    return matrix.to_sparse(layout=template.layout)
