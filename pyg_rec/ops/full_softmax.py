"""The softmax over all items, with its gradient."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.product import product

_CPU_TILE_LOGITS = 1 << 19  # A tile is exponentiated while it is still in cache.
_LEAST_EXPONENT = -50.0  # Subnormal numbers would make the gradient's products very slow.


def full_softmax(z_user: Tensor, z_item: Tensor, bias: Tensor, positives: SparseMatrix) -> Tensor:
    r"""Return :math:`\sum_{u,i} P_{ui} (\mathrm{logsumexp}_j \, s_{uj} - s_{ui})`.

    Here :math:`s_{uj}` is the dot product plus the item's bias, and :math:`j` runs over all items.
    """
    return _FullSoftmax.apply(z_user, z_item, bias, positives)


class _FullSoftmax(torch.autograd.Function):
    """Keeps one unnormalised copy of the logits, where autograd would make five copies."""

    @staticmethod
    def forward(
        ctx: Any, z_user: Tensor, z_item: Tensor, bias: Tensor, positives: SparseMatrix
    ) -> Tensor:
        step = max(_CPU_TILE_LOGITS // max(len(z_user), 1), 1) if z_user.is_cpu else len(z_item)
        tiles, peaks, sums = [], [], []
        for items, offsets in zip(z_item.split(step), bias.split(step), strict=True):
            tile = torch.addmm(offsets, z_user, items.T)
            peaks.append(tile.amax(1, keepdim=True))
            tiles.append(tile.sub_(peaks[-1]).clamp_(min=_LEAST_EXPONENT).exp_())
            sums.append(tile.sum(1, keepdim=True))
        normalizers = (torch.stack(peaks) + torch.stack(sums).log()).logsumexp(0)
        totals = product(positives, torch.column_stack([torch.ones_like(bias), bias]))
        # Multiplying a tile by its column of shares gives its part of the softmax.
        shares = (torch.stack(peaks) - normalizers).clamp_(min=_LEAST_EXPONENT / 2).exp_()
        targets = product(positives, z_item)
        ctx.save_for_backward(z_user, z_item, targets, shares * totals[:, :1], *tiles)
        ctx.positives, ctx.step = positives, step
        return (totals[:, 0] * normalizers[:, 0] - totals[:, 1] - (targets * z_user).sum(1)).sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        z_user, z_item, targets, shares, *tiles = ctx.saved_tensors
        by_item, pull = ctx.positives.t(), -grad
        grad_user, grad_item = targets * pull, product(by_item, z_user * pull)
        grad_bias = product(by_item, pull.expand(len(z_user), 1))[:, 0]
        for index, (tile, share) in enumerate(zip(tiles, shares * grad, strict=True)):
            items = slice(index * ctx.step, (index + 1) * ctx.step)
            grad_user.addcmul_(tile @ z_item[items], share)
            grad_item[items].addmm_(tile.T, z_user * share)
            grad_bias[items].addmv_(tile.T, share[:, 0])
        return grad_user, grad_item, grad_bias, None
