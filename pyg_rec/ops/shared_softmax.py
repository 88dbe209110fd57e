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
        slots = negatives.new_zeros(len(z_item))
        for group, (start, size) in enumerate(zip(starts.tolist(), group_sizes, strict=False)):
            span, drawn = slice(start, start + size), negatives[group]
            own = slice(entries[group], entries[group + 1])
            pairs = items[own], owners[own] - start
            users, rivals = z_user[span], z_item.index_select(0, drawn)
            logits = rivals @ (scale * users).T  # [M, users]
            logits.masked_fill_(_are_own(drawn, pairs, size, slots), _MASKED)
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


def _are_own(drawn: Tensor, pairs: tuple[Tensor, Tensor], num_users: int, slots: Tensor) -> Tensor:
    """[drawn, users]: which are among the (item, user) ``pairs``.

    ``slots`` is scratch, a zero for each item, and is left so. Row 0 takes the items not drawn.
    """
    slots[drawn] = torch.arange(1, len(drawn) + 1, device=drawn.device)  # Of repeats, any one.
    marks = drawn.new_zeros(len(drawn) + 1, num_users, dtype=torch.bool)
    marks[slots.index_select(0, pairs[0]), pairs[1]] = True
    own = marks.index_select(0, slots.index_select(0, drawn))
    slots.index_fill_(0, drawn, 0)
    return own
