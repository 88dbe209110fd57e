"""Binary search within the rows of a ragged array."""

import numpy as np
import torch
from torch import Tensor

from pyg_rec.ops.compiling import kernel


def search_rows(keys: Tensor, pointers: Tensor, rows: Tensor, points: Tensor) -> Tensor:
    """Do ``searchsorted(right=True)`` for each point within its row. Return positions in ``keys``.

    Row ``r`` is the sorted ``keys[pointers[r]:pointers[r + 1]]``, and ``rows`` must be in range.
    One row is short and stays in cache, unlike a search over all keys.
    """
    flat = (
        tensor.long().flatten().contiguous().numpy() for tensor in (rows.expand_as(points), points)
    )
    return torch.from_numpy(_search(keys.numpy(), pointers.numpy(), *flat)).view(points.shape)


@kernel()
def _search(
    keys: np.ndarray, pointers: np.ndarray, rows: np.ndarray, points: np.ndarray
) -> np.ndarray:
    positions = np.empty(len(rows), np.int64)
    for query, row in enumerate(rows):
        low, length = pointers[row], pointers[row + 1] - pointers[row]
        while length > 1:  # No branch on the keys, which random points would mispredict.
            half = length // 2
            low += half * (keys[low + half - 1] <= points[query])
            length -= half
        positions[query] = low + (length == 1 and keys[low] <= points[query])
    return positions
