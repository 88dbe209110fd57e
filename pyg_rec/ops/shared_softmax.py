"""Sampled softmax over shared negatives, whose logits never exist all at once."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.product import product

_MASKED = -1e4  # Finite, so that a user who has every negative makes no NaN.


def shared_softmax(
    z_user: Tensor,
    z_item: Tensor,
    positives: SparseMatrix,
    negatives: Tensor,
    group_sizes: list[int],
    scale: float = 1.0,
) -> Tensor:
    r""":math:`\sum_{u,i} P_{ui} (\mathrm{logsumexp}_j \, s_{uj} - s_{ui})`.

    Here :math:`s` is ``scale`` times the dot product, and :math:`j` runs over the row of
    ``negatives`` of the user's group, less the user's own positives. If that leaves none, the
    logsumexp counts as 0.
    """
    return _SharedSoftmax.apply(z_user, z_item, positives, negatives, group_sizes, scale)


class _SharedSoftmax(torch.autograd.Function):
    """It finds its gradient on the way forward, while each group's logits are in cache."""

    @staticmethod
    def forward(
        ctx: Any,
        z_user: Tensor,
        z_item: Tensor,
        positives: SparseMatrix,
        negatives: Tensor,
        group_sizes: list[int],
        scale: float,
    ) -> Tensor:
        owners, items = positives.indices()
        shares = z_user.new_zeros(len(z_user)).index_add_(
            0, owners, positives.csr.values.to(z_user)
        )
        grad_user = product(positives, z_item, alpha=-1.0)
        grad_item = product(positives.t(), z_user, alpha=-1.0)
        loss = scale * (grad_user.flatten() @ z_user.flatten())

        starts = torch.tensor([0, *group_sizes]).cumsum(0)
        entries = positives.csr.pointers[starts.to(z_user.device)].tolist()
        is_own = torch.zeros(len(z_item), max(group_sizes), dtype=torch.bool, device=z_user.device)
        for group, (start, size) in enumerate(zip(starts.tolist(), group_sizes, strict=False)):
            span, drawn = slice(start, start + size), negatives[group]
            own = slice(entries[group], entries[group + 1])
            pairs = items[own], owners[own] - start
            users, rivals = z_user[span], z_item.index_select(0, drawn)
            logits = rivals @ (scale * users).T  # [M, users]
            is_own[pairs] = True
            logits.masked_fill_(is_own.index_select(0, drawn)[:, :size], _MASKED)
            is_own[pairs] = False
            peaks = logits.amax(0)
            sums = logits.sub_(peaks).exp_().sum(0)
            contested = shares[span] * (peaks > _MASKED)
            loss += contested @ (peaks + sums.log())
            weights = logits.mul_(contested / sums)
            grad_user[span].addmm_(weights.T, rivals)
            grad_item.index_add_(0, drawn, weights @ users)
        ctx.save_for_backward(grad_user, grad_item)
        ctx.scale = scale
        return loss

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad_user, grad_item = (part * (ctx.scale * grad) for part in ctx.saved_tensors)
        return grad_user, grad_item, None, None, None, None
