"""Exact top-k lists from any ``Scorer``, in bounded memory."""

from collections.abc import Iterable

import torch
from torch import Tensor

from pyg_rec.ops.topk import PADDING, Eligible, TopK, top_k_dot, top_k_scores
from pyg_rec.scoring.scorer import DotScorer, Scorer

TILE_SCORES = 1 << 22
TILE_CANDIDATES = 1 << 16  # Fewer, since a scorer may gather a vector for each.
_DOT_USERS = 1 << 13  # Ctrl-C gets through between blocks.


def users_per_tile(num_items: int) -> int:
    """A power of two, since a sparse product takes a pass for each bit of its width."""
    return 1 << max((TILE_SCORES // num_items).bit_length() - 1, 0)


def top_k(scorer: Scorer, users: Tensor, k: int, eligible: Eligible) -> TopK:
    """Each user's best ``min(k, items)`` items. Ties fall in one fixed, shuffled order."""
    k = min(k, scorer.size[1])
    # A scorer that ranks only a shortlist needs the filters before it chooses one.
    if own_ranking := getattr(scorer, "top_k", None):
        return own_ranking(users, k, eligible)
    if isinstance(scorer, DotScorer) and scorer.z_item.dtype == torch.float32:
        return _joined(
            top_k_dot(scorer.z_user[block], scorer.catalogue, k, block, eligible)
            for block in users.split(_DOT_USERS)
        )
    return top_k_of_tiles(scorer, users, k, eligible)


def top_k_of_tiles(scorer: Scorer, users: Tensor, k: int, eligible: Eligible) -> TopK:
    """From all of each user's scores. ``k`` is at most the number of items."""
    return _joined(
        top_k_scores(_scores(scorer, block, None), k, block, eligible)
        for block in users.split(users_per_tile(scorer.size[1]))
    )


def top_k_among(scorer: Scorer, users: Tensor, candidates: Tensor, k: int) -> TopK:
    """The best of each user's own distinct ``candidates``, which may hold ``PADDING``."""
    block_size = max(TILE_CANDIDATES // candidates.size(1), 1)
    lists = []
    for block, items in zip(users.split(block_size), candidates.split(block_size), strict=True):
        scores = _scores(scorer, block, items.clamp(min=0))
        scores = scores.masked_fill((items == PADDING).to(scores.device), -torch.inf)
        lists.append(top_k_scores(scores, min(k, items.size(1)), block, Eligible(), items))
    return _joined(lists)


def _scores(scorer: Scorer, users: Tensor, items: Tensor | None) -> Tensor:
    scores = scorer.scores(users, items)
    expected = [len(users), scorer.size[1] if items is None else items.size(1)]
    if list(scores.shape) != expected:
        raise ValueError(f"the scorer returned shape {list(scores.shape)}, expected {expected}")
    return scores if scores.is_floating_point() else scores.float()


def _joined(blocks: Iterable[TopK]) -> TopK:
    first, *rest = blocks
    return TopK(*map(torch.cat, zip(first, *rest, strict=True))) if rest else first
