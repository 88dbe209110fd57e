"""The best users for an item, from scores that were only meant to order each user's items."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from pyg_rec._random import generator_for
from pyg_rec.data.graph import USER
from pyg_rec.ops.topk import PADDING, Eligible, TopK, top_k_scores
from pyg_rec.scoring.ranking import TILE_CANDIDATES, TILE_SCORES, users_per_tile

if TYPE_CHECKING:
    from pyg_rec.scoring.base import BaseScorer

_REFERENCE_ITEMS = 256
_ALMOST_ZERO = 1e-20
_ACTIVITY_WITH_NO_ROWS = 1e-3  # Scores from attributes alone have a far longer tail.


def best_users(scorer: "BaseScorer", items: Tensor, users: Tensor, k: int, had: Eligible) -> TopK:
    """Return the ``k`` best of ``users`` for each item. ``had`` excludes users, by item.

    Memory holds the result and one tile of scores.
    """
    shape = len(items), max(min(k, len(users)), 1)
    best = TopK(torch.full(shape, -torch.inf), torch.full(shape, PADDING))
    if len(items) == 0 or len(users) == 0:
        return best
    activity = scorer.context.seen.row_lengths().clamp(min=1).float()
    if USER in scorer.context.attributes:
        activity[~scorer.context.log.users_with_rows()] = _ACTIVITY_WITH_NO_ROWS
    reference = _reference_items(scorer)
    for block in users.split(max(TILE_SCORES // (len(items) + len(reference)), 1)):
        scores = torch.cat(list(_tiles(scorer, block, torch.cat([items, reference]))))
        scores = _comparable(
            scores[:, : len(items)], scores[:, len(items) :], activity[block, None]
        )
        names = torch.cat([best.items, block.expand(len(items), -1)], dim=1)
        best = top_k_scores(torch.cat([best.scores, scores.T], dim=1), shape[1], items, had, names)
    return best._replace(scores=best.scores.masked_fill(best.scores.abs() <= _ALMOST_ZERO, 0))


def _reference_items(scorer: "BaseScorer") -> Tensor:
    """Return a fixed sample of items, for estimating the mean and spread of a user's scores."""
    if scorer.zero_is_no_evidence:
        return torch.empty(0, dtype=torch.int64)
    had = scorer.context.seen.csr.columns.unique().long()
    return had[torch.randperm(len(had), generator=generator_for(0))[:_REFERENCE_ITEMS]]


def _comparable(scores: Tensor, reference: Tensor, activity: Tensor) -> Tensor:
    """Make scores comparable between users. Sums of evidence, with no reference, already are.

    Standardising removes each user's own mean and scale. It also hides which users are more active,
    so the logarithm of their activity is added back.
    """
    if reference.numel() == 0:  # Among users with no evidence, the most active come first.
        return scores.where(scores != 0, -_ALMOST_ZERO / activity)
    spread, level = torch.std_mean(reference, dim=1, correction=0, keepdim=True)
    return torch.where(spread > 0, (scores - level) / spread, 0) + activity.log()


def _tiles(scorer: "BaseScorer", users: Tensor, items: Tensor) -> Iterator[Tensor]:
    """Yield [some users, items], on the CPU."""
    vectors = scorer.embeddings()
    if vectors is not None and vectors.score == "dot product":
        for block in users.split(TILE_CANDIDATES):
            yield (vectors.users[block] @ vectors.items[items].T).float().cpu()
    elif 2 * len(items) > scorer.size[1]:
        for block in users.split(users_per_tile(scorer.size[1])):
            yield scorer.scores(block)[:, items].float().cpu()
    else:
        for block in users.split(max(TILE_CANDIDATES // len(items), 1)):
            yield scorer.scores(block, items.expand(len(block), -1).contiguous()).float().cpu()
