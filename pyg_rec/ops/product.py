"""A constant sparse matrix times a dense one, under autograd."""

import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_rec._devices import fast_gpu_path
from pyg_rec.ops.cpu_product import pull
from pyg_rec.ops.matrix import SparseMatrix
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
    """Return whether our CPU kernel supports these operands."""
    values = matrix.csr.values
    return x.is_cpu and values.is_cpu and x.dtype == values.dtype == torch.float32


def is_tuned_on_gpu(matrix: SparseMatrix, x: Tensor) -> bool:
    """Return whether our GPU kernel supports these operands. Without a kernel, torch multiplies."""
    values = matrix.csr.values
    on_one_gpu = x.is_cuda and x.device == values.device and fast_gpu_path()
    return on_one_gpu and x.dtype == values.dtype == torch.float32 and _kernel_works(x.device)


@cache
def _kernel_works(device: torch.device) -> bool:
    try:
        from pyg_rec.ops import gpu_product  # Triton is slow to import.

        gpu_product.check_kernel(device)
    except Exception as error:  # Triton may be missing, or lack a C compiler, or refuse the card.
        warnings.warn(
            f"the Triton kernel failed on {device} with {error!r:.300}, so torch's slower sparse "
            "product is used instead; set PYG_REC_FAST_GPU=0 to silence this warning",
            stacklevel=1,
        )
        return False
    return True


def multiplier(matrix: SparseMatrix, like: Tensor) -> Callable[..., Tensor]:
    """Return a function that multiplies ``matrix`` by contiguous tensors shaped as ``like``.

    The function has no checks and no autograd, and takes ``x``, ``alpha``, ``add`` and ``beta`` as
    :func:`product` does. Two masks let our GPU kernel skip work with no change of shape: rows of
    the result outside ``wanted`` may hold anything, and rows of ``x`` outside ``nonzero`` must
    hold zeros.
    """
    if not is_tuned_on_gpu(matrix, like):
        return partial(_torch_product, matrix.to_torch())
    from pyg_rec.ops import gpu_product

    return gpu_product.Product(matrix.csr, like)


def product(
    matrix: SparseMatrix,
    x: Tensor,
    *,
    alpha: float = 1.0,
    add: Tensor | None = None,
    beta: float = 1.0,
    rows: Tensor | None = None,
) -> Tensor:
    """``(alpha * matrix @ x + beta * add)[rows]`` outside autograd; ``rows`` must be in range."""
    if x.dim() != 2 or len(x) != matrix.shape[1]:
        raise ValueError(f"x must have shape [{matrix.shape[1]}, width], got {list(x.shape)}")
    if add is not None and add.shape != (matrix.shape[0], x.size(1)):
        raise ValueError(f"cannot add {list(add.shape)} to {[matrix.shape[0], x.size(1)]}")
    if not is_tuned(matrix, x):
        with torch.no_grad():
            add = None if add is None else add.to(x).contiguous()
            out = multiplier(matrix, x)(x.contiguous(), alpha=alpha, add=add, beta=beta)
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


def _torch_product(
    matrix: Tensor, x: Tensor, *, alpha: float, add: Tensor | None, beta: float, **masks: object
) -> Tensor:
    # CSR has no half-precision product on the CPU, so this runs in the matrix's own dtype.
    with torch.autocast(x.device.type, enabled=False):
        out = (matrix @ x.to(matrix.dtype)).to(x.dtype)
    if alpha != 1:
        out.mul_(alpha)
    return out if add is None else out.add_(add, alpha=beta)
