"""A constant sparse matrix times a dense one, under autograd."""

from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_rec._devices import fast_gpu_path
from pyg_rec.ops.cpu_product import pull
from pyg_rec.ops.matrix import Csr, SparseMatrix
from pyg_rec.ops.pages import on_huge_pages
from pyg_rec.ops.threads import run_kernel

_ALL_ROWS = np.empty(0, np.int64)


def spmm(matrix: SparseMatrix, x: Tensor, rows: Tensor | None = None) -> Tensor:
    """``(matrix @ x)[rows]`` for distinct ``rows``, differentiable in ``x`` to any order."""
    if rows is None or is_tuned(matrix, x):
        return _Product.apply(x, matrix, rows)
    return spmm(matrix, x).index_select(0, rows)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: SparseMatrix, rows: Tensor | None) -> Tensor:
        ctx.matrix, ctx.rows = matrix, rows
        return product(matrix, x, rows=rows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        transposed = ctx.matrix.t() if ctx.rows is None else ctx.matrix.rows_transposed(ctx.rows)
        return spmm(transposed, grad), None, None


def is_tuned(matrix: SparseMatrix, x: Tensor) -> bool:
    """Whether our CPU kernel takes these operands."""
    values = matrix.csr.values
    return x.is_cpu and values.is_cpu and x.dtype == values.dtype == torch.float32


def is_tuned_on_gpu(matrix: SparseMatrix, x: Tensor) -> bool:
    """Whether our GPU kernel does. torch's product takes all that neither does."""
    values = matrix.csr.values
    on_one_gpu = x.is_cuda and x.device == values.device and fast_gpu_path()
    return on_one_gpu and x.dtype == values.dtype == torch.float32 and _has_triton()


@cache
def _has_triton() -> bool:
    return find_spec("triton") is not None  # torch brings it on Linux, but not on Windows.


def product(
    matrix: SparseMatrix,
    x: Tensor,
    *,
    alpha: float = 1.0,
    add: Tensor | None = None,
    beta: float = 1.0,
    rows: Tensor | None = None,
    wanted: Tensor | None = None,
    nonzero: Tensor | None = None,
) -> Tensor:
    """``(alpha * matrix @ x + beta * add)[rows]`` outside autograd; ``rows`` must be in range.

    Two masks let a GPU skip work with no change of shape: rows of the result that are not
    ``wanted`` may hold anything, and rows of ``x`` that are not ``nonzero`` must hold zeros.
    """
    if x.dim() != 2 or len(x) != matrix.shape[1]:
        raise ValueError(f"x must have shape [{matrix.shape[1]}, width], got {list(x.shape)}")
    if add is not None and add.shape != (matrix.shape[0], x.size(1)):
        raise ValueError(f"cannot add {list(add.shape)} to {[matrix.shape[0], x.size(1)]}")
    if is_tuned_on_gpu(matrix, x):
        from pyg_rec.ops import gpu_product  # Triton is slow to import.

        add = None if add is None else add.detach().to(x).contiguous()
        csr = Csr(*(part.contiguous() for part in matrix.csr))
        out = gpu_product.pull(csr, x.detach().contiguous(), alpha, add, beta, wanted, nonzero)
        return out if rows is None else out[rows]
    if not is_tuned(matrix, x):
        out = _torch_product(matrix, x.detach()).mul_(alpha)
        if add is not None:
            out.add_(add.detach(), alpha=beta)
        return out if rows is None else out[rows]

    out = on_huge_pages(x.new_empty(matrix.shape[0] if rows is None else len(rows), x.size(1)))
    source = x.detach().contiguous().numpy()
    run_kernel(
        pull,
        matrix.csr.numpy(),
        _ALL_ROWS if rows is None else rows.long().contiguous().numpy(),
        source,
        np.float32(alpha),
        source if add is None else add.detach().float().contiguous().numpy(),
        np.float32(0 if add is None else beta),
        out.numpy(),
        work=(matrix.num_entries // max(matrix.shape[0], 1) + 1) * out.numel(),
    )
    return out


def _torch_product(matrix: SparseMatrix, x: Tensor) -> Tensor:
    # CSR has no half-precision product on the CPU, so this runs in the matrix's own dtype.
    with torch.autocast(x.device.type, enabled=False):
        return (matrix.to_torch() @ x.to(matrix.csr.values.dtype)).to(x.dtype)
