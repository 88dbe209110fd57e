"""A [targets, sources] matrix of torch or of torch-sparse, to and from a list of edges."""

import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor

from pyg_rec.ops.memo import memoized


def edges_of(adj_t: Tensor | SparseTensor) -> tuple[Tensor, Tensor | None]:
    """(source, target) columns in row-major order, and their weights unless all are 1.

    They are the same tensors from call to call, so what was built from them is found again.
    """
    if isinstance(adj_t, SparseTensor):
        targets, sources, values = adj_t.coo()
        _check_values(values)
        return memoized(sources, "edges", lambda: torch.stack([sources, targets]), targets), values

    def read() -> tuple[Tensor, Tensor | None]:
        entries = adj_t.to_sparse_coo().coalesce()
        values = entries.values()
        _check_values(values)
        constant = not values.requires_grad and bool((values == 1).all())
        return entries.indices().flip(0), None if constant else values.clone()

    return read() if adj_t.requires_grad else memoized(adj_t, "edges", read)


def adj_t_like(
    template: Tensor | SparseTensor,
    edge_index: Tensor,
    weight: Tensor | None,
    size: tuple[int, int],
) -> Tensor | SparseTensor:
    """The matrix of these edges between (sources, targets) nodes, in the form of ``template``."""
    entries, shape = edge_index.long().flip(0), (size[1], size[0])
    if isinstance(template, SparseTensor):
        return SparseTensor.from_edge_index(entries, weight, shape)
    values = torch.ones(entries.size(1), device=entries.device) if weight is None else weight
    matrix = torch.sparse_coo_tensor(entries, values, shape, check_invariants=True).coalesce()
    return matrix.to_sparse(layout=template.layout)


def _check_values(values: Tensor | None) -> None:
    if values is not None and values.dim() != 1:
        raise ValueError(
            f"a sparse adjacency must hold one weight for each edge, got values of shape "
            f"{list(values.shape)}"
        )
