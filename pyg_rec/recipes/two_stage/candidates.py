"""One shortlist from the proposals of several signals."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_rec.ops.topk import PADDING, Eligible, TopK, top_k_scores

_RANK_OFFSET = 10
_SMALLEST = 1e-30


class Proposal(NamedTuple):
    """[users, items] of scores, which are at most 0 for an item that is not proposed.

    Attributes:
        votes: Its weight in the fusion.
        share: The most of a shortlist that it may fill.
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
    """Return scores whose zeros fall slightly, since a search weighs every tie with its worst."""
    steps = torch.arange(1, scores.size(1) + 1, dtype=scores.dtype, device=scores.device)
    return torch.sub(scores, steps, alpha=_SMALLEST).contiguous()
