"""Lists of (user, item) pairs, of shape [2, pairs]."""

import numpy as np
import torch
from torch import Tensor

from pyg_rec.ops import sorting
from pyg_rec.ops.adj_t import plain_tensor
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.pages import on_huge_pages


def pair_keys(pairs: Tensor, num_items: int) -> Tensor:
    """One int64 for each (user, item) column, in the order of users and then items."""
    pairs = plain_tensor(pairs)
    return sorting.pair_keys(pairs[0], pairs[1], num_items)


def sorted_keys(pairs: Tensor, num_items: int) -> Tensor:
    keys = pair_keys(pairs.cpu(), num_items)
    keys.numpy().sort()  # In place, and several times quicker than torch's.
    return keys


def distinct_pairs(pairs: Tensor, num_items: int) -> Tensor:
    """Each pair once, sorted by user and then by item."""
    keys = sorted_keys(pairs, num_items).unique_consecutive()
    return torch.stack([keys // num_items, keys % num_items]).to(pairs.device)


def pairs_in(pairs: Tensor, others: Tensor, num_items: int) -> Tensor:
    """A mask of the ``pairs`` that are among ``others``."""
    num_users = 1 + max(int(part[0].max()) if part.size(1) else 0 for part in (pairs, others))
    return SparseMatrix.from_entries(others, None, (num_users, num_items)).contains(*pairs)


def same_pairs(pairs: Tensor, others: Tensor, num_items: int) -> bool:
    """Whether two edge lists hold the same pairs, whatever their order and repeats."""
    first, second = (sorted_keys(part, num_items).unique_consecutive() for part in (pairs, others))
    return first.equal(second)


def take_pairs(pairs: Tensor, keep: Tensor) -> Tensor:
    """``pairs[:, keep]`` for a mask or an index, several times quicker."""
    pairs = plain_tensor(pairs)
    index = positions(keep).to(pairs.device)
    taken = on_huge_pages(pairs.new_empty(2, len(index)))
    for side in range(2):
        torch.index_select(pairs[side], 0, index, out=taken[side])
    return taken


def positions(keep: Tensor) -> Tensor:
    """A mask or an index, as an index."""
    if keep.dtype != torch.bool:
        return keep
    return torch.from_numpy(np.flatnonzero(keep.cpu().numpy()))
