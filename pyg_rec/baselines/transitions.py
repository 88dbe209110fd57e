"""A sparse item-to-item graph of what follows what."""

import torch
from torch import Tensor

from pyg_rec._devices import CPU
from pyg_rec.data.log import Log
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.memory import require_memory
from pyg_rec.ops.neighbors import nearest_columns

_GAP_DECAY = 0.75  # What a follower's weight is multiplied by for each basket in between.
_POWERS = 0.6, 0.3  # Of the two items' totals, which divide a count.
_ENTRY_BYTES, _SLOT_BYTES = 32, 12
_LARGEST_BASKET = 2_000  # Its pairs would cost more than all others, and say next to nothing.


def transition_matrix(
    log: Log, window: int, num_neighbors: int, kind: int | None = None
) -> SparseMatrix:
    """Return [items, items]: how often a target event came within ``window`` baskets of an event.

    With ``kind``, only events of that type count as the earlier one. With no order, or a ``window``
    of 0, a target event counts as following all of its user's events.
    """
    log = log.to(CPU)
    count = min(num_neighbors, log.num_items)
    needed = _ENTRY_BYTES * max(window, 1) * len(log.items) + _SLOT_BYTES * count * log.num_items
    require_memory(needed, f"counting transitions in {len(log.items):,} events", "lower window")
    leads, follows = log.weights(kind=kind) > 0, log.is_target()
    if log.ordered and window:
        is_first = log.basket_starts() == torch.arange(len(log.items))
        basket, owners = is_first.cumsum(0) - 1, log.owners[is_first]
        shape, gaps = (len(owners), log.num_items), range(1, window + 1)
    else:
        basket, owners, shape, gaps = log.owners, torch.arange(log.shape[0]), log.shape, range(1)
    earlier, later = (_baskets(basket[rows], log.items[rows], shape) for rows in (leads, follows))
    rows, items = later.indices()
    entries, weights = [], []
    for gap in gaps:
        same_user = (rows >= gap) & (owners[(rows - gap).clamp(min=0)] == owners[rows])
        entries.append(torch.stack([rows[same_user] - gap, items[same_user]]))
        weights.append(
            torch.full((entries[-1].size(1),), _GAP_DECAY ** max(gap - 1, 0), dtype=torch.float32)
        )
    later = SparseMatrix.from_entries(torch.cat(entries, dim=1), torch.cat(weights), shape)
    totals = _totals(earlier, later), _totals(later, earlier)
    norms = totals[0] ** _POWERS[0], totals[1] ** _POWERS[1]
    return nearest_columns(earlier, count, 0.0, norms, later)


def _baskets(rows: Tensor, items: Tensor, shape: tuple[int, int]) -> SparseMatrix:
    """Return 1 for each item of a basket."""
    matrix = SparseMatrix.from_entries((rows, items), None, shape)
    pairs = matrix.indices()
    pairs = pairs[:, matrix.row_lengths()[pairs[0]] <= _LARGEST_BASKET]
    return SparseMatrix.from_entries(pairs, None, shape)


def _totals(one: SparseMatrix, other: SparseMatrix) -> Tensor:
    """Return the row sums of ``one.T @ other``, without that product."""
    sizes = torch.bincount(other.indices()[0], other.csr.values.double(), other.shape[0])
    rows, items = one.indices()
    return (
        torch.bincount(items, one.csr.values * sizes[rows], one.shape[1]).double().clamp(min=1e-3)
    )
