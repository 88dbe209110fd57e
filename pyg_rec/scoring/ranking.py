"""Exact top-k lists, and the scores of listed pairs, from any ``Scorer`` in bounded memory."""

from collections.abc import Iterable

import torch
from torch import Tensor

from pyg_rec.ops.topk import PADDING, Catalogue, Eligible, TopK, top_k_dot, top_k_scores
from pyg_rec.scoring.scorer import Scorer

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
    return top_k_of_tiles(scorer, users, k, eligible)


def top_k_of_vectors(
    queries: Tensor, catalogue: Catalogue, users: Tensor, k: int, eligible: Eligible
) -> TopK:
    """By the dot product of ``queries[users]`` with each item's vector."""
    if len(users) <= _DOT_USERS:  # One request would notice the split.
        return top_k_dot(queries[users], catalogue, k, users, eligible)
    return joined(
        top_k_dot(queries[block], catalogue, k, block, eligible)
        for block in users.split(_DOT_USERS)
    )


def top_k_of_tiles(scorer: Scorer, users: Tensor, k: int, eligible: Eligible) -> TopK:
    """From all of each user's scores. ``k`` is at most the number of items."""
    return joined(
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
    return joined(lists)


def pair_scores(scorer: Scorer, users: Tensor, items: Tensor) -> Tensor:
    """One for each pair, on the CPU, or NaN where an index is negative."""
    scores = torch.full(users.shape, torch.nan)
    for positions in _grouped_by_user(users, ((users >= 0) & (items >= 0)).nonzero().flatten()):
        scores[positions] = scorer.scores(users[positions[:, 0]], items[positions]).float().cpu()
    return scores


def _grouped_by_user(users: Tensor, positions: Tensor) -> list[Tensor]:
    """Bounded [b, m] tiles of ``positions``, with one user's in each row.

    A linear model computes a user's whole row of scores, however few of them are asked for.
    """
    owners, order = users[positions].sort(stable=True)
    counts = owners.unique_consecutive(return_counts=True)[1]
    starts, tiles = counts.cumsum(0) - counts, []
    for count in counts.unique().tolist():
        rows = positions[order[starts[counts == count, None] + torch.arange(count)]]
        for block in rows.split(max(TILE_CANDIDATES // count, 1)):
            tiles += block.split(TILE_CANDIDATES, dim=1)
    return tiles


def _scores(scorer: Scorer, users: Tensor, items: Tensor | None) -> Tensor:
    scores = scorer.scores(users, items)
    expected = [len(users), scorer.size[1] if items is None else items.size(1)]
    if list(scores.shape) != expected:
        raise ValueError(f"the scorer returned shape {list(scores.shape)}, expected {expected}")
    return scores if scores.is_floating_point() else scores.float()


def joined(blocks: Iterable[TopK]) -> TopK:
    first, *rest = blocks
    return TopK(*map(torch.cat, zip(first, *rest, strict=True))) if rest else first
