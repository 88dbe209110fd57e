r"""All of LightGCN's layers and their weighted sum, as one autograd node.

With :math:`A` the symmetric adjacency of both sides, this is the polynomial
:math:`z = \sum_k \alpha_k A^k x`. Three things make it cheaper than a stack of layers:

* Horner's form keeps no layer, and folds each addition into a product.
* The polynomial is symmetric, so it is its own backward pass, and nothing is saved.
* A batch needs only its own rows of the last product, and its gradient enters the first
  backward product through those rows alone.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.product import is_tuned, product
from pyg_rec.ops.rows import add_rows_, are_few, take_rows

Pair = tuple[Tensor, Tensor]  # (users, items)


def diffuse(
    matrix: SparseMatrix, x: Pair, alpha: Sequence[float], rows: Pair | None = None
) -> Pair:
    """Diffuse over the [users, items] ``matrix``, for two or more layer weights ``alpha``.

    With ``rows``, which must be in range and may repeat, only those rows are returned.
    """
    if rows is None:
        return _Diffusion.apply(*x, matrix, alpha, None)
    if not is_tuned(matrix, x[0]) or not are_few(rows, matrix.shape):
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
        to_items = matrix.t()
        h_user, h_item, scale = x_user, x_item, alpha[-1]
        for depth in reversed(range(len(alpha) - 1)):
            users, items = rows if rows is not None and depth == 0 else (None, None)
            h_user, h_item = (
                product(matrix, h_item, alpha=scale, add=x_user, beta=alpha[depth], rows=users),
                product(to_items, h_user, alpha=scale, add=x_item, beta=alpha[depth], rows=items),
            )
            scale = 1.0
        return h_user, h_item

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
