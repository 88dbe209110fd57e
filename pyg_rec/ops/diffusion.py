r"""All of LightGCN's layers and their weighted sum, as one autograd node.

With :math:`A` the symmetric adjacency of both sides, this is the polynomial
:math:`z = \sum_k \alpha_k A^k x`. Three things make it cheaper than a stack of layers:

* Horner's form keeps no layer, and folds each addition into a product.
* The polynomial is symmetric, so it is its own backward pass, and nothing is saved.
* A batch needs only its own rows of the last product, and its gradient enters the first
  backward product through those rows alone. A GPU marks them in a mask, since a list of distinct
  rows has a length that the host would have to wait for.

The CPU multiplies users and items by separate matrices, and copies no table. On a GPU, kernel
launches dominate, so the two tables are concatenated and a layer is one product with the square
adjacency matrix.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_rec.ops.matrix import Csr, SparseMatrix
from pyg_rec.ops.memo import memoized
from pyg_rec.ops.product import is_tuned, multiplier, product
from pyg_rec.ops.rows import Pair, add_rows_, are_few, take_rows


def diffuse(
    matrix: SparseMatrix, x: Pair, alpha: Sequence[float], rows: Pair | None = None
) -> Pair:
    """Diffuse over the [users, items] ``matrix``, for two or more layer weights ``alpha``.

    With ``rows``, which must be in range and may repeat, only those rows are returned.
    """
    if not x[0].is_cpu:
        return _SquareDiffusion.apply(*x, matrix, alpha, rows)
    if rows is None:
        return _Diffusion.apply(*x, matrix, alpha, None)
    if not (are_few(rows, matrix.shape) and is_tuned(matrix, x[0])):
        z = _Diffusion.apply(*x, matrix, alpha, None)
        return take_rows(z[0], rows[0]), take_rows(z[1], rows[1])
    # Popular items repeat within a batch and have the longest rows, so compute each row once.
    (users, user_slots), (items, item_slots) = (r.long().unique(return_inverse=True) for r in rows)
    z = _Diffusion.apply(*x, matrix, alpha, (users, items))
    return take_rows(z[0], user_slots), take_rows(z[1], item_slots)


class _Diffusion(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x_user: Tensor,
        x_item: Tensor,
        matrix: SparseMatrix,
        alpha: Sequence[float],
        rows: Pair | None,
    ) -> Pair:
        ctx.matrix, ctx.alpha, ctx.rows = matrix, alpha, rows
        return _horner(matrix, (x_user, x_item), alpha, rows)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        matrix, alpha, rows = ctx.matrix, ctx.alpha, ctx.rows
        if rows is not None and not torch.is_grad_enabled():
            return *_diffuse_from_rows(matrix, grads, alpha, rows), None, None, None
        return *_differentiable_backward(matrix, grads, alpha, rows), None, None, None


class _SquareDiffusion(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x_user: Tensor,
        x_item: Tensor,
        matrix: SparseMatrix,
        alpha: Sequence[float],
        rows: Pair | None,
    ) -> Pair:
        x, mask = torch.cat([x_user, x_item]), None
        if rows is not None and are_few(rows, matrix.shape):
            mask = x.new_zeros(x.size(0), dtype=torch.bool)
            for side, index in zip(_sides(mask, matrix), rows, strict=True):
                side.index_fill_(0, index.long(), True)
        ctx.matrix, ctx.alpha, ctx.rows, ctx.mask = matrix, alpha, rows, mask
        z = _sides(_square_horner(matrix, x, alpha, wanted=mask), matrix)
        return z if rows is None else (z[0].index_select(0, rows[0]), z[1].index_select(0, rows[1]))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        matrix, alpha, rows = ctx.matrix, ctx.alpha, ctx.rows
        if torch.is_grad_enabled():
            return *_differentiable_backward(matrix, grads, alpha, rows), None, None, None
        if rows is None:
            x = torch.cat(grads)
        else:
            x = grads[0].new_zeros(sum(matrix.shape), grads[0].size(1))
            for side, index, grad in zip(_sides(x, matrix), rows, grads, strict=True):
                side.index_add_(0, index, grad)
        return *_sides(_square_horner(matrix, x, alpha, nonzero=ctx.mask), matrix), None, None, None


def _differentiable_backward(
    matrix: SparseMatrix, grads: Sequence[Tensor], alpha: Sequence[float], rows: Pair | None
) -> Pair:
    if rows is not None:
        grads = [
            grad.new_zeros(size, grad.size(1)).index_add(0, index, grad)
            for grad, size, index in zip(grads, matrix.shape, rows, strict=True)
        ]
    return diffuse(matrix, (grads[0], grads[1]), alpha)


def _sides(joined: Tensor, matrix: SparseMatrix) -> Pair:
    """Split into users and items. Autograd does not see views, so callers may write in place."""
    users, items = joined.unsafe_split_with_sizes(matrix.shape)
    return users, items


def _square_horner(
    matrix: SparseMatrix,
    x: Tensor,
    alpha: Sequence[float],
    *,
    wanted: Tensor | None = None,
    nonzero: Tensor | None = None,
) -> Tensor:
    """Evaluate the polynomial. ``nonzero`` masks the first product, and ``wanted`` the last."""
    square = memoized(matrix.csr.values, "square", lambda: _square(matrix), matrix.csr.columns)
    times, h, scale = multiplier(square, x), x, alpha[-1]
    for depth in reversed(range(len(alpha) - 1)):
        masks = {"wanted": None if depth else wanted, "nonzero": nonzero}
        h, scale, nonzero = times(h, alpha=scale, add=x, beta=alpha[depth], **masks), 1.0, None
    return h


def _square(matrix: SparseMatrix) -> SparseMatrix:
    """The symmetric adjacency of users followed by items."""
    size, entries = sum(matrix.shape), matrix.num_entries
    dtype = torch.int32 if max(size, 2 * entries) < 2**31 else torch.int64
    top, bottom = matrix.csr, matrix.t().csr
    csr = Csr(
        torch.cat([top.pointers[:-1].to(dtype), bottom.pointers.to(dtype) + entries]),
        torch.cat([top.columns.to(dtype) + matrix.shape[0], bottom.columns.to(dtype)]),
        torch.cat([top.values, bottom.values]),
    )
    return SparseMatrix(csr, (size, size), csr)


def _horner(matrix: SparseMatrix, x: Pair, alpha: Sequence[float], rows: Pair | None) -> Pair:
    matrices, h, scale = (matrix, matrix.t()), x, alpha[-1]
    for depth in reversed(range(len(alpha) - 1)):
        h_user, h_item = (
            product(
                matrices[side],
                h[1 - side],
                alpha=scale,
                add=x[side],
                beta=alpha[depth],
                rows=None if depth or rows is None else rows[side],
            )
            for side in (0, 1)
        )
        h, scale = (h_user, h_item), 1.0
    return h


def _diffuse_from_rows(
    matrix: SparseMatrix, x: Sequence[Tensor], alpha: Sequence[float], rows: Pair
) -> Pair:
    """The diffusion of a signal that is ``x`` on ``rows`` and zero elsewhere."""
    to_items = matrix.t()
    h_user = product(to_items.rows_transposed(rows[1]), x[1], alpha=alpha[-1])
    h_item = product(matrix.rows_transposed(rows[0]), x[0], alpha=alpha[-1])
    for depth in reversed(range(len(alpha) - 1)):
        add_rows_(h_user, rows[0], x[0], alpha[depth])
        add_rows_(h_item, rows[1], x[1], alpha[depth])
        if depth > 0:
            h_user, h_item = product(matrix, h_item), product(to_items, h_user)
    return h_user, h_item
