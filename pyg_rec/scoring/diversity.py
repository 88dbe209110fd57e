"""Maximal marginal relevance (Carbonell and Goldstein 1998)."""

import torch
from torch import Tensor

from pyg_rec.ops.topk import PADDING, TopK
from pyg_rec.scoring.caps import Caps


def diversify(
    pool: TopK, vectors: Tensor, k: int, diversity: float, caps: Caps | None = None
) -> TopK:
    """Pick ``k`` of each user's ``pool`` in turn, given the items' unit ``vectors``.

    Each pick maximises (1 - diversity) relevance - diversity (its largest cosine to an earlier
    pick). Relevance is the score, scaled to run from 0 to 1 over the pool. Scores are unchanged.
    An item that the ``caps`` no longer admit is not picked.
    """
    closed = pool.items == PADDING
    best = pool.scores[:, :1]
    worst = pool.scores.masked_fill(closed, torch.inf).amin(1, keepdim=True)
    relevance = ((pool.scores - worst) / (best - worst)).nan_to_num(0.0)
    candidates, rows = vectors[pool.items.clamp(min=0)], torch.arange(len(closed))
    nearest = torch.full(closed.shape, -1.0)
    picks = torch.empty(len(closed), min(k, closed.size(1)), dtype=torch.int64)
    exhausted = torch.arange(picks.size(1)) >= (~closed).sum(1, keepdim=True)
    for rank in range(picks.size(1)):
        merit = (1 - diversity) * relevance - diversity * nearest
        pick = picks[:, rank] = merit.masked_fill(closed, -torch.inf).argmax(1)
        closed[rows, pick] = True
        if caps is not None:
            closed |= caps.is_closed(pool.items.gather(1, picks[:, : rank + 1]), pool.items)
            exhausted[:, rank + 1 :] |= closed.all(1, keepdim=True)
        nearest = nearest.maximum(torch.linalg.vecdot(candidates, candidates[rows, pick, None]))
    return TopK(
        pool.scores.gather(1, picks).masked_fill(exhausted, -torch.inf),
        pool.items.gather(1, picks).masked_fill(exhausted, PADDING),
    )
