"""Tensors that are spread over ranks, put together under autograd."""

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


def joined_columns(part: Tensor, team: Team, width: int) -> Tensor:
    """[rows, width], from each rank's share of the columns.

    Ranks go on to different terms of the loss, so the backward pass sums their gradients.
    """
    return _JoinedColumns.apply(part, team, width)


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


class _JoinedColumns(torch.autograd.Function):
    """One rank's share at a time: shares may differ in width, and only one is ever in transit."""

    @staticmethod
    def forward(ctx: Any, part: Tensor, team: Team, width: int) -> Tensor:
        ctx.team = team
        whole = part.new_empty(len(part), width)
        for rank in range(team.size):
            target = whole[:, team.share(width, rank)]
            share = part.contiguous() if rank == team.rank else part.new_empty(target.shape)
            target.copy_(team.copy_from_(rank, share))
        return whole

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        team = ctx.team
        for rank in range(team.size):
            share = team.sum_to_(rank, _copy(grad[:, team.share(grad.size(1), rank)]))
            if rank == team.rank:
                own = share
        return own, None, None


def _copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)
