"""Dot products of each query with many rows of a table, without gathering those rows."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pyg_rec.ops.cpu_product import gathered_dots
from pyg_rec.ops.matrix import Csr, SparseMatrix
from pyg_rec.ops.product import product
from pyg_rec.ops.threads import run_kernel


def pair_dots(queries: Tensor, table: Tensor, rows: Tensor) -> Tensor:
    """``out[b, m] = queries[b] @ table[rows[b, m]]``, for ``rows`` that are in range."""
    tuned = queries.is_cpu and queries.dtype == table.dtype == torch.float32
    if tuned and queries.shape == (len(rows), table.size(1)) and rows.numel() < 2**31:
        return _PairDots.apply(queries, table, rows)
    gathered = table.index_select(0, rows.flatten()).unflatten(0, rows.shape)
    return (queries.unsqueeze(1) * gathered).sum(-1)


class _PairDots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, table: Tensor, rows: Tensor) -> Tensor:
        rows = rows.int().contiguous()
        ctx.save_for_backward(queries, table, rows)
        out = queries.new_empty(rows.shape)
        arrays = (tensor.detach().contiguous().numpy() for tensor in (queries, table, rows, out))
        run_kernel(gathered_dots, *arrays, work=rows.numel() * table.size(1))
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        """The gradient is a sparse [queries, table] matrix. Our kernels allow repeated columns."""
        queries, table, rows = ctx.saved_tensors
        pointers = torch.arange(len(rows) + 1, dtype=torch.int32) * rows.size(1)
        csr = Csr(pointers, rows.flatten(), grad.contiguous().flatten())
        matrix = SparseMatrix(csr, (len(queries), len(table)))
        return product(matrix, table), product(matrix.t(), queries), None
