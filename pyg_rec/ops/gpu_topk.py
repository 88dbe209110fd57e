"""Top-k selection in torch's own operators, with the CPU kernels' filters and order of ties."""

import torch
from torch import Tensor

from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.sorting import pair_keys


def select(
    tile: Tensor,
    k: int,
    candidates: Tensor | None,
    excluded: SparseMatrix | None,
    allowed: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Return the best ``k`` (scores, items) of each row of ``tile``, which is overwritten.

    ``excluded`` has one row for each row of ``tile``. NaN scores sort first. Items that are not
    eligible sort last, with the score ``-inf``.
    """
    if allowed is not None:
        tile.masked_fill_(~(allowed if candidates is None else allowed[candidates]), -torch.inf)
    if excluded is not None and candidates is None:
        rows, columns = excluded.indices()
        tile.view(-1).index_fill_(0, pair_keys(rows, columns, tile.size(1)), -torch.inf)
    elif excluded is not None and candidates is not None:
        rows = torch.arange(len(tile), device=tile.device)[:, None]
        tile.masked_fill_(excluded.contains(rows, candidates), -torch.inf)

    # Taking k + 1 shows which lists end in a tie. Only those few rows are searched again.
    scores, slots = tile.topk(min(k + 1, tile.size(1)))
    best = _in_order(scores, slots if candidates is None else candidates.gather(1, slots), k)
    if scores.size(1) > k:
        tied = ((scores[:, k] == scores[:, k - 1]) & (scores[:, k] > -torch.inf)).nonzero()[:, 0]
        if len(tied):
            tied_scores = tile[tied]
            depth = int((~(tied_scores < scores[tied, k, None])).sum(1).max())
            scores, slots = tied_scores.topk(depth)
            items = slots if candidates is None else candidates[tied].gather(1, slots)
            best[0][tied], best[1][tied] = _in_order(scores, items, k)
    return best


def _in_order(scores: Tensor, items: Tensor, k: int) -> tuple[Tensor, Tensor]:
    shuffled = _tie_ranks(items).argsort(descending=True)
    scores, order = scores.gather(1, shuffled).sort(descending=True, stable=True)
    return scores[:, :k], items.gather(1, shuffled.gather(1, order[:, :k]))


def _tie_ranks(items: Tensor) -> Tensor:
    """Return keys that sort as ``cpu_topk.tie_rank`` does. torch has no unsigned arithmetic."""
    mixed = (items + 1) * (0x9E3779B97F4A7C15 - 2**64)
    mixed = (mixed ^ ((mixed >> 31) & (2**33 - 1))) * (0xBF58476D1CE4E5B9 - 2**64)
    return mixed ^ ((mixed >> 29) & (2**35 - 1)) ^ -(2**63)
