"""Merge the proposals of several signals into one list of candidates."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_rec.ops.topk import PADDING, Eligible, TopK, top_k_scores

_RANK_OFFSET = 10
_SMALLEST = 1e-30


class Proposal(NamedTuple):
    """Hold one signal's proposed candidates.

    Attributes:
        scores: [users, items]. An item whose score is 0 or less is not proposed.
        votes: The proposal's weight in the rank fusion.
        share: The largest share of a user's candidates that it may propose.
    """

    scores: Tensor
    votes: float = 1.0
    share: float = 0.5


def fused(
    retrieved: Tensor,
    own_votes: float,
    proposals: Iterable[Proposal],
    users: Tensor,
    eligible: Eligible,
    size: int,
) -> TopK:
    """Return as many items as were ``retrieved``, by reciprocal rank fusion over ``size`` items."""
    depth, device = retrieved.size(1), retrieved.device
    gains = 1 / (_RANK_OFFSET + torch.arange(depth, dtype=torch.float32, device=device))
    totals = gains.new_zeros(len(users), size)
    totals.scatter_add_(1, retrieved.clamp(min=0), own_votes * gains * (retrieved != PADDING))
    for scores, votes, share in proposals:
        count = math.ceil(share * depth)
        best, items = top_k_scores(without_ties(scores), count, users, eligible)
        gained = votes * gains[:count] * (best > 0).to(device)
        totals.scatter_add_(1, items.clamp(min=0).to(device), gained)
    return top_k_scores(without_ties(totals), depth, users, eligible)


def without_ties(scores: Tensor) -> Tensor:
    """Break the ties between zero scores, since top-k is slow when many tie with the k-th."""
    steps = torch.arange(1, scores.size(1) + 1, dtype=scores.dtype, device=scores.device)
    return torch.sub(scores, steps, alpha=_SMALLEST).contiguous()
