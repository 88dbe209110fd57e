"""Scores of listed (user, item) pairs."""

import numpy as np
import torch
from torch import Tensor

from pyg_rec.scoring.ranking import TILE_CANDIDATES
from pyg_rec.scoring.scorer import Scorer


def pair_scores(scorer: Scorer, users: Tensor, items: Tensor) -> np.ndarray:
    """One for each pair, or NaN where an index is negative. One side may have a single index."""
    if len(users) != len(items) and 1 not in (len(users), len(items)):
        raise ValueError(
            f"users and items must pair up, but there are {len(users)} users and {len(items)} "
            "items; give as many of each, or a single id on one side"
        )
    users, items = torch.broadcast_tensors(users, items)
    scores = torch.full(users.shape, torch.nan)
    for positions in _grouped_by_user(users, ((users >= 0) & (items >= 0)).nonzero().flatten()):
        scores[positions] = scorer.scores(users[positions[:, 0]], items[positions]).float().cpu()
    return scores.numpy()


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
