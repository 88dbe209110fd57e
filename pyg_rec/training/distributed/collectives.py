"""Tensors that are divided among ranks, put together under autograd."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_rec.training.distributed.process_group import Group


def summed(part: Tensor, group: Group, gradient_scale: float = 1.0) -> Tensor:
    """The sum of the ranks' parts.

    All ranks must go on to the same loss. Each then has the sum's whole gradient, which is also
    its part's, so the backward pass sends nothing.
    """
    return _Summed.apply(part, group, gradient_scale)


def whole_rows(part: Tensor, group: Group, width: int, wanted: Sequence[slice]) -> Tensor:
    """All columns of the rows ``wanted[group.rank]``, from each rank's columns of all rows.

    Ranks go on to different terms of the loss, so the backward pass sums their gradients.
    """
    return _WholeRows.apply(part, group, width, wanted)


def joined_columns(part: Tensor, group: Group, width: int) -> Tensor:
    """The whole table on every rank, with no gradient. Only one share is in transit at a time."""
    whole = part.new_empty(len(part), width)
    for rank in range(group.size):
        target = whole[:, group.share(width, rank)]
        share = part.detach().contiguous() if rank == group.rank else part.new_empty(target.shape)
        target.copy_(group.broadcast_(rank, share))
    return whole


def own_columns(whole: Tensor, group: Group) -> Tensor:
    """A copy, so that ``whole`` can be freed."""
    return _copy(whole[:, group.share(whole.size(1))])


class _Summed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, part: Tensor, group: Group, gradient_scale: float) -> Tensor:
        ctx.scale = gradient_scale
        return group.all_reduce_(_copy(part))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad * ctx.scale, None, None


class _WholeRows(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, part: Tensor, group: Group, width: int, wanted: Sequence[slice]
    ) -> Tensor:
        ctx.group, ctx.wanted, ctx.shape = group, wanted, part.shape
        ctx.columns = [group.share(width, rank) for rank in range(group.size)]
        blocks = [part[rows] for rows in wanted]
        shapes = [(len(blocks[group.rank]), span.stop - span.start) for span in ctx.columns]
        return torch.cat(group.all_to_all(blocks, shapes), dim=1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        total = grad.new_zeros(ctx.shape)
        targets = [total[rows] for rows in ctx.wanted]
        blocks = ctx.group.all_to_all(
            [grad[:, span] for span in ctx.columns], [t.shape for t in targets]
        )
        for target, block in zip(targets, blocks, strict=True):
            target += block
        return total, None, None, None


def _copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)
