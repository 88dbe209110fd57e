"""Caps on how many items of one group, such as a brand, a list may have."""

import numpy as np
import torch
from numba import njit
from torch import Tensor

from pyg_rec.ops.compiling import kernel
from pyg_rec.ops.matrix import Csr, SparseMatrix
from pyg_rec.ops.memo import derived
from pyg_rec.ops.topk import PADDING
from pyg_rec.scoring.fallback import Served

Array = np.ndarray
# (where each item's groups start, those groups, each group's limit)
_Groups = tuple[Array, Array, Array]


class Caps:
    """An item may be in any number of groups. A group is full once a list has its limit.

    Args:
        groups: [items, groups], on the CPU.
        limits: For each group, at least 1.
    """

    def __init__(self, groups: SparseMatrix, limits: Array) -> None:
        self.groups, self.limits = groups, limits
        self.overlap = bool((groups.row_lengths() > 1).any())

    @derived
    def classes(self) -> Array:
        """Each item's class and limit, as [items, 2], for ``Eligible``.

        Items with the same groups form one class. A list can only hold the best items of a class,
        and no more of them than the class's limit.
        """
        items, groups = self.groups.indices().numpy()
        limits = np.full(self.groups.shape[0], np.iinfo(np.int32).max, np.int32)
        np.minimum.at(limits, items, self.limits[groups])
        hashes = np.zeros(len(limits), np.uint64)  # Sums of random numbers tell sets apart.
        keys = np.random.default_rng(0).integers(2**64, size=len(self.limits), dtype=np.uint64)
        np.add.at(hashes, items, keys[groups])
        return np.column_stack([np.unique(hashes, return_inverse=True)[1].astype(np.int32), limits])

    @derived
    def capacity(self) -> int:
        """No list can be longer than this."""
        classes, limits = self.classes.T
        _, first, sizes = np.unique(classes, return_index=True, return_counts=True)
        return int(np.minimum(sizes, limits[first]).sum())

    def keep(self, pool: Served, k: int) -> Served:
        """Go down ``pool``, and keep the first ``k`` items that are in no full group."""
        slots = np.full((len(pool.items), k), PADDING)
        _keep(self._arrays(), _array(pool.items), slots)
        rows, is_empty = np.arange(len(slots))[:, None], slots == PADDING
        parts = zip(pool, (-np.inf, PADDING, False), strict=True)
        kept = (np.where(is_empty, empty, part.numpy()[rows, slots]) for part, empty in parts)
        return Served(*map(torch.from_numpy, kept))

    def is_closed(self, listed: Tensor, items: Tensor) -> Tensor:
        """Whether each of a row's ``items`` is in a group that the row's ``listed`` items fill."""
        closed = np.zeros(items.shape, bool)
        _mark_closed(self._arrays(), _array(listed), _array(items), closed)
        return torch.from_numpy(closed)

    def closed_items(
        self, listed: Tensor, excluded: SparseMatrix | None, allowed: Tensor | None
    ) -> tuple[SparseMatrix, Tensor]:
        """Return [lists, items] of the items that cannot be added, and which lists can still grow.

        ``excluded`` has a row for each list, and its entries are among those returned.
        """
        shape = len(listed), self.groups.shape[0]
        closed = np.zeros(shape, bool)
        _mark_full_groups(self._arrays(), self.groups.t().csr.numpy()[:2], _array(listed), closed)
        if excluded is not None:
            closed[*excluded.indices().numpy()] = True
        is_open = ~(closed if allowed is None else closed | ~allowed.numpy()).all(1)
        pointers, columns = map(torch.from_numpy, _true_columns(closed))
        ones = torch.ones(1).expand(len(columns))
        return SparseMatrix(Csr(pointers, columns, ones), shape), torch.from_numpy(is_open)

    def _arrays(self) -> _Groups:
        return *self.groups.csr.numpy()[:2], self.limits


def _array(items: Tensor) -> Array:
    return items.contiguous().numpy()


@njit(inline="always")
def _has_room(groups: _Groups, counts: Array, item: int) -> bool:
    pointers, own, limits = groups
    has_room = True
    for at in range(pointers[item], pointers[item + 1]):
        has_room &= counts[own[at]] < limits[own[at]]
    return has_room


@njit(inline="always")
def _count(groups: _Groups, counts: Array, item: int, step: int) -> None:
    pointers, own, _ = groups
    if item != PADDING:
        for at in range(pointers[item], pointers[item + 1]):
            counts[own[at]] += step


@kernel()
def _keep(groups: _Groups, pool: Array, slots: Array) -> None:
    counts = np.zeros(len(groups[2]), np.int32)
    for row in range(len(pool)):
        length = 0
        for slot in range(pool.shape[1]):
            if length == slots.shape[1]:
                break
            if pool[row, slot] != PADDING and _has_room(groups, counts, pool[row, slot]):
                _count(groups, counts, pool[row, slot], 1)
                slots[row, length] = slot
                length += 1
        for rank in range(length):
            _count(groups, counts, pool[row, slots[row, rank]], -1)


@kernel()
def _mark_closed(groups: _Groups, listed: Array, items: Array, closed: Array) -> None:
    counts = np.zeros(len(groups[2]), np.int32)
    for row in range(len(listed)):
        for item in listed[row]:
            _count(groups, counts, item, 1)
        for slot, item in enumerate(items[row]):
            closed[row, slot] = item == PADDING or not _has_room(groups, counts, item)
        for item in listed[row]:
            _count(groups, counts, item, -1)


@kernel()
def _mark_full_groups(
    groups: _Groups, members: tuple[Array, Array], listed: Array, closed: Array
) -> None:
    """The listed items are marked too."""
    (pointers, own, limits), (starts, items) = groups, members
    counts = np.zeros(len(limits), np.int32)
    for row in range(len(listed)):
        for item in listed[row]:
            if item == PADDING:
                continue
            closed[row, item] = True
            for group in own[pointers[item] : pointers[item + 1]]:
                counts[group] += 1
                if counts[group] == limits[group]:
                    for at in range(starts[group], starts[group + 1]):
                        closed[row, items[at]] = True
        for item in listed[row]:
            _count(groups, counts, item, -1)


@kernel()
def _true_columns(mask: Array) -> tuple[Array, Array]:
    pointers, columns = np.zeros(len(mask) + 1, np.int32), np.empty(mask.size + 1, np.int32)
    count = 0
    for row in range(len(mask)):
        for column in range(mask.shape[1]):  # No branch, which scattered groups would mispredict.
            columns[count] = column
            count += mask[row, column]
        pointers[row + 1] = count
    return pointers, columns[:count]
