"""Order hundreds of millions of edges with few copies of them."""

import numpy as np
import torch
from torch import Tensor

from pyg_rec.ops.compiling import kernel
from pyg_rec.ops.pages import on_huge_pages

Array = np.ndarray

_KEY_BITS = 63
_GROUP_BITS = 16  # NumPy sorts integers this narrow by radix.
_BLOCK = 1 << 20


def pair_keys(rows: Tensor, columns: Tensor, width: int) -> Tensor:
    """``rows * width + columns`` as a new int64 tensor, with no temporary."""
    if not rows.is_cpu:
        return rows.long() * width + columns
    keys = np.multiply(rows.numpy(), width, dtype=np.int64)
    keys += columns.numpy()
    return torch.from_numpy(keys)


def sort_keys(keys: Array) -> tuple[Array, Array]:
    """A stable sort of int64 ``keys`` that are not negative, which it may overwrite.

    Returns the sorted keys and their original positions. Packing each position into its key's low
    bits avoids an argsort, which is several times slower than NumPy's vectorised sort.
    """
    shift = len(keys).bit_length()
    room = _KEY_BITS - shift
    excess = int(keys.max(initial=0)).bit_length() - room
    if excess <= 0:
        keys <<= shift
        for start in range(0, len(keys), _BLOCK):
            block = keys[start : start + _BLOCK]
            block |= np.arange(start, start + len(block))
        keys.sort()
        positions = keys & (2**shift - 1)
        keys >>= shift
        return keys, positions
    if excess > _GROUP_BITS:
        positions = keys.argsort(kind="stable")
        return keys[positions], positions
    # Group by the high bits that leave no room for the position, and sort each group without them.
    groups = np.right_shift(keys, room, out=np.empty(len(keys), np.uint16), casting="unsafe")
    ends = np.bincount(groups).cumsum()
    positions = groups.argsort(kind="stable")
    del groups
    ordered = keys.take(positions)
    for group, (start, end) in enumerate(zip([0, *ends[:-1]], ends, strict=True)):
        part = ordered[start:end]
        part &= 2**room - 1
        part <<= shift
        part |= positions[start:end]
        part.sort()
        np.bitwise_and(part, 2**shift - 1, out=positions[start:end])
        part >>= shift
        part |= group << room
    return ordered, positions


def sorted_by(order: Tensor, values: Tensor) -> Tensor:
    """The positions ``order``, stably sorted by their ``values``."""
    keys = values.cpu()[order]
    if (keys[1:] >= keys[:-1]).all():  # Logs mostly come in order.
        return order
    if not keys.is_floating_point() and int(keys.max()) - int(keys.min()) < 2**_KEY_BITS:
        keys = keys.long()
        return order[sort_keys(keys.sub_(keys.min()).numpy())[1]]
    return order[keys.argsort(stable=True)]


def places_from_end(groups: Tensor, order: Tensor, num_groups: int) -> Tensor:
    """1 for the last element of each group in ``order``, 2 for the one before it, and so on.

    ``groups`` must be below ``num_groups``, and ``order`` a permutation of its positions.
    """
    arrays = (part.long().cpu().contiguous().numpy() for part in (groups, order))
    return torch.from_numpy(_places_from_end(*arrays, num_groups)).to(groups.device)


@kernel()
def _places_from_end(groups: Array, order: Array, num_groups: int) -> Array:
    counts, places = np.zeros(num_groups, np.int32), np.empty(len(groups), np.int32)
    for end in range(len(order), 0, -_BLOCK):
        block = order[max(end - _BLOCK, 0) : end]
        owners = groups[block]  # A separate gather, so that the cache misses overlap.
        for slot in range(len(block) - 1, -1, -1):
            counts[owners[slot]] += 1
            places[block[slot]] = counts[owners[slot]]
    return places


def permutation(count: int, generator: torch.Generator) -> Tensor:
    """``torch.randperm``, whose random swaps are quicker on huge pages."""
    out = on_huge_pages(torch.empty(count, dtype=torch.int64))
    return torch.randperm(count, generator=generator, out=out)
