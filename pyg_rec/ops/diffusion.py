r"""All of LightGCN's layers and their weighted sum, as one autograd node.

With :math:`A` the symmetric adjacency of both sides, this is the polynomial
:math:`z = \sum_k \alpha_k A^k x`. Three things make it cheaper than a stack of layers:

* Horner's form keeps no layer, and folds each addition into a product.
* The polynomial is symmetric, so it is its own backward pass, and nothing is saved.
* A batch needs only its own rows of the last product, and its gradient enters the first
  backward product through those rows alone. A GPU marks them in a mask, since a list of distinct
  rows has a length that the host would have to wait for.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.product import is_tuned, is_tuned_on_gpu, product
from pyg_rec.ops.rows import Pair, add_rows_, are_few, take_rows

OptionalPair = tuple[Tensor | None, Tensor | None]

_NEITHER = None, None


def diffuse(
    matrix: SparseMatrix, x: Pair, alpha: Sequence[float], rows: Pair | None = None
) -> Pair:
    """Diffuse over the [users, items] ``matrix``, for two or more layer weights ``alpha``.

    With ``rows``, which must be in range and may repeat, only those rows are returned.
    """
    if rows is None:
        return _Diffusion.apply(*x, matrix, alpha, None)
    few = are_few(rows, matrix.shape)
    if few and is_tuned_on_gpu(matrix, x[0]):
        z = _MaskedDiffusion.apply(*x, matrix, alpha, tuple(map(_mask, rows, matrix.shape)))
        return take_rows(z[0], rows[0]), take_rows(z[1], rows[1])
    if not (few and is_tuned(matrix, x[0])):
        z = _Diffusion.apply(*x, matrix, alpha, None)
        return take_rows(z[0], rows[0]), take_rows(z[1], rows[1])
    # Popular items repeat within a batch, and theirs are the longest rows.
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
        return _horner(matrix, (x_user, x_item), alpha, rows=rows or _NEITHER)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        matrix, alpha, rows = ctx.matrix, ctx.alpha, ctx.rows
        if rows is not None and not torch.is_grad_enabled():
            return *_diffuse_from_rows(matrix, grads, alpha, rows), None, None, None
        if rows is not None:  # A higher derivative is wanted, so stay inside autograd.
            grads = tuple(
                grad.new_zeros(size, grad.size(1)).index_add(0, index, grad)
                for grad, size, index in zip(grads, matrix.shape, rows, strict=True)
            )
        return *diffuse(matrix, (grads[0], grads[1]), alpha), None, None, None


class _MaskedDiffusion(torch.autograd.Function):
    """Only the rows in ``masks`` are computed, so only those may be read."""

    @staticmethod
    def forward(
        ctx: Any,
        x_user: Tensor,
        x_item: Tensor,
        matrix: SparseMatrix,
        alpha: Sequence[float],
        masks: Pair,
    ) -> Pair:
        ctx.matrix, ctx.alpha, ctx.masks = matrix, alpha, masks
        return _horner(matrix, (x_user, x_item), alpha, wanted=masks)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        x = grads[0], grads[1]
        if torch.is_grad_enabled():
            return *diffuse(ctx.matrix, x, ctx.alpha), None, None, None
        return *_horner(ctx.matrix, x, ctx.alpha, nonzero=ctx.masks), None, None, None


def _mask(rows: Tensor, size: int) -> Tensor:
    return rows.new_zeros(size, dtype=torch.bool).index_fill_(0, rows.long(), True)


def _horner(
    matrix: SparseMatrix,
    x: Pair,
    alpha: Sequence[float],
    *,
    rows: OptionalPair = _NEITHER,
    wanted: OptionalPair = _NEITHER,
    nonzero: OptionalPair = _NEITHER,
) -> Pair:
    """The polynomial. Its last products get ``rows`` and ``wanted``, and its first ``nonzero``."""
    matrices, h, scale = (matrix, matrix.t()), x, alpha[-1]
    for depth in reversed(range(len(alpha) - 1)):
        h_user, h_item = (
            product(
                matrices[side],
                h[1 - side],
                alpha=scale,
                add=x[side],
                beta=alpha[depth],
                rows=None if depth else rows[side],
                wanted=None if depth else wanted[side],
                nonzero=nonzero[1 - side],
            )
            for side in (0, 1)
        )
        h, scale, nonzero = (h_user, h_item), 1.0, _NEITHER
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
