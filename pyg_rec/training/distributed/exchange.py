"""Tensors that are spread over ranks, put together under autograd."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_rec.training.distributed.team import Team


def summed(part: Tensor, team: Team, gradient_scale: float = 1.0) -> Tensor:
    """The sum of the ranks' parts.

    All ranks must go on to the same loss. Each then has the sum's whole gradient, which is also
    its part's, so the backward pass sends nothing.
    """
    return _Summed.apply(part, team, gradient_scale)


def whole_rows(part: Tensor, team: Team, width: int, wanted: Sequence[slice]) -> Tensor:
    """All columns of the rows ``wanted[team.rank]``, from each rank's columns of all rows.

    Ranks go on to different terms of the loss, so the backward pass sums their gradients.
    """
    return _WholeRows.apply(part, team, width, wanted)


def joined_columns(part: Tensor, team: Team, width: int) -> Tensor:
    """The whole table on every rank, with no gradient. Only one share is in transit at a time."""
    whole = part.new_empty(len(part), width)
    for rank in range(team.size):
        target = whole[:, team.share(width, rank)]
        share = part.detach().contiguous() if rank == team.rank else part.new_empty(target.shape)
        target.copy_(team.copy_from_(rank, share))
    return whole


def own_columns(whole: Tensor, team: Team) -> Tensor:
    """A copy, so that ``whole`` can be freed."""
    return _copy(whole[:, team.share(whole.size(1))])


class _Summed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, part: Tensor, team: Team, gradient_scale: float) -> Tensor:
        ctx.scale = gradient_scale
        return team.sum_(_copy(part))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad * ctx.scale, None, None


class _WholeRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, part: Tensor, team: Team, width: int, wanted: Sequence[slice]) -> Tensor:
        ctx.team, ctx.wanted, ctx.shape = team, wanted, part.shape
        ctx.columns = [team.share(width, rank) for rank in range(team.size)]
        blocks = [part[rows] for rows in wanted]
        shapes = [(len(blocks[team.rank]), span.stop - span.start) for span in ctx.columns]
        return torch.cat(team.swap(blocks, shapes), dim=1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        total = grad.new_zeros(ctx.shape)
        targets = [total[rows] for rows in ctx.wanted]
        blocks = ctx.team.swap([grad[:, span] for span in ctx.columns], [t.shape for t in targets])
        for target, block in zip(targets, blocks, strict=True):
            target += block
        return total, None, None, None


def _copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)
