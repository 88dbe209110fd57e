"""CPU kernels that keep each user's best k items while their scores are still in cache.

A user's list is a heap with its worst entry first, so one comparison rejects nearly every
score. Only the few scores that pass this threshold are checked against the filters.
"""

import numpy as np
from numba import njit

from pyg_rec.ops.compiling import kernel
from pyg_rec.ops.cpu_product import Array
from pyg_rec.ops.simd import claim, load, multiply_add, peek, reaches, store, zeros

# (scores [B, k], items [B, k], whether a score was NaN [B])
Lists = tuple[Array, Array, Array]
# (each list's row in the CSR of excluded items, its pointers, its columns, allowed [items])
Filters = tuple[Array, Array, Array, Array]

PANEL = 16  # Items scored at once.
_GROUP = 6  # Users scored at once: 6 x 16 sums fill twelve of AVX2's sixteen registers.
_MAX_TASK_GROUPS = 8
_CACHED_CAPS = 64  # How many capped item groups have their threshold cached, for each user.


@njit(inline="always")
def tie_rank(item: int) -> np.uint64:
    """Hash an item, to break ties. Breaking them by index would leak popularity into the lists."""
    mixed = (np.uint64(item) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return mixed ^ (mixed >> np.uint64(29))


@njit(inline="always")
def _worse(score: float, item: int, other_score: float, other_item: int) -> bool:
    return score < other_score or (score == other_score and tie_rank(item) < tie_rank(other_item))


@njit(inline="always")
def _replace(lists: Lists, row: int, slot: int, size: int, score: float, item: int) -> None:
    """Replace the heap's entry at ``slot`` and sift down. Below the root, only by a better one."""
    scores, items, _ = lists
    while 2 * slot + 1 < size:
        child = 2 * slot + 1
        if child + 1 < size and _worse(
            scores[row, child + 1], items[row, child + 1], scores[row, child], items[row, child]
        ):
            child += 1
        if not _worse(scores[row, child], items[row, child], score, item):
            break
        scores[row, slot], items[row, slot] = scores[row, child], items[row, child]
        slot = child
    scores[row, slot], items[row, slot] = score, item


@kernel()
def _offer(lists: Lists, filters: Filters, row: int, slot: int, score: float, item: int) -> None:
    """Put ``item`` in a list if it passes the filters and beats the entry at ``slot``."""
    scores, items, has_nan = lists
    excluded_rows, pointers, columns, allowed = filters
    if np.isnan(score):
        has_nan[row] = True
        return
    if score == -np.inf or (len(allowed) and not allowed[item]):
        return
    if not _worse(scores[row, slot], items[row, slot], score, item):
        return
    if len(excluded_rows):
        low, stop = pointers[excluded_rows[row]], pointers[excluded_rows[row] + 1]
        high = stop
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if columns[middle] < item else (low, middle)
        if low < stop and columns[low] == item:
            return
    _replace(lists, row, slot, scores.shape[1], score, item)


@kernel()
def _slot_to_beat(scores: Array, items: Array, caps: Array, row: int, item: int) -> int:
    """Return the slot of the worst entry: of ``item``'s group if that is full, or of the list."""
    group, room, worst = caps[item, 0], caps[item, 1], -1
    for slot in range(scores.shape[1] if room < scores.shape[1] else 0):
        own = items[row, slot]
        if own >= 0 and caps[own, 0] == group:
            room -= 1
            if worst < 0 or _worse(scores[row, slot], own, scores[row, worst], items[row, worst]):
                worst = slot
    return worst if room == 0 else 0


@kernel()
def _sort_best_first(lists: Lists, row: int) -> None:
    scores, items, _ = lists
    for size in range(scores.shape[1] - 1, 0, -1):
        score, item = scores[row, size], items[row, size]
        scores[row, size], items[row, size] = scores[row, 0], items[row, 0]
        _replace(lists, row, 0, size, score, item)


@kernel()
def select(counter: Array, tile: Array, candidates: Array, filters: Filters, lists: Lists) -> None:
    """Rank each row of ``tile``. ``candidates`` holds the item of each score.

    If ``candidates`` is empty, a score's item is its column.
    """
    scores, items, _ = lists
    while True:
        row = claim(counter, 1)
        if row >= len(tile):
            return
        threshold, tie = scores[row, 0], tie_rank(items[row, 0])
        for column in range(tile.shape[1]):
            if not tile[row, column] < threshold:
                item = candidates[row, column] if len(candidates) else column
                # A sparse model ties nearly every item at 0, and a call for each would be slow.
                if tile[row, column] != threshold or tie_rank(item) > tie:
                    _offer(lists, filters, row, 0, tile[row, column], item)
                    threshold, tie = scores[row, 0], tie_rank(items[row, 0])
        _sort_best_first(lists, row)


@njit(inline="always")
def _score_group(queries: Array, first: int, panels: Array, panel: int, job: tuple) -> bool:
    """Score six users on one panel, and return whether any score can enter a list."""
    thresholds, tile = job
    width, last = queries.shape[1], len(queries) - 1
    s0 = s1 = s2 = s3 = s4 = s5 = zeros(16)
    if first == last:  # A single user. The sums keep their order, so the scores are identical.
        for d in range(width):
            column = load(panels, (panel * width + d) * PANEL, 16)
            s0 = multiply_add(peek(queries, first * width + d), column, s0)
        store(tile, 0, s0)
        return reaches(s0, thresholds[first, 0])
    for d in range(width):
        column = load(panels, (panel * width + d) * PANEL, 16)
        s0 = multiply_add(peek(queries, first * width + d), column, s0)
        s1 = multiply_add(peek(queries, min(first + 1, last) * width + d), column, s1)
        s2 = multiply_add(peek(queries, min(first + 2, last) * width + d), column, s2)
        s3 = multiply_add(peek(queries, min(first + 3, last) * width + d), column, s3)
        s4 = multiply_add(peek(queries, min(first + 4, last) * width + d), column, s4)
        s5 = multiply_add(peek(queries, min(first + 5, last) * width + d), column, s5)
    reached = False
    for member, sums in enumerate((s0, s1, s2, s3, s4, s5)):
        store(tile, member * PANEL, sums)
        reached |= reaches(sums, thresholds[min(first + member, last), 0])
    return reached


@kernel()
def select_dot(
    counter: Array,
    queries: Array,
    query_bounds: Array,
    catalogue: tuple[Array, Array, Array],
    filters: Filters,
    caps: Array | None,
    lists: Lists,
    threads: int,
) -> None:
    """Rank by dot product, without ever writing the scores out.

    The catalogue is (panels [P, width, 16], the item in each slot, each panel's largest norm),
    longest vectors first. So a group of users can stop once the norms show that no later item can
    enter its lists. ``caps`` is ``Eligible.caps``. With ``None``, Numba compiles that branch away.
    """
    panels, slot_items, panel_norms = catalogue
    scores = lists[0]
    tile = np.empty((_GROUP, PANEL), np.float32)
    per_task = _GROUP * min(len(queries) // (_GROUP * threads) + 1, _MAX_TASK_GROUPS)
    while True:
        start = claim(counter, per_task)
        if start >= len(queries):
            return
        stop = min(start + per_task, len(queries))
        if caps is not None:
            cap_groups = np.full((per_task, _CACHED_CAPS), -1, np.int32)
            cap_scores = np.empty((per_task, _CACHED_CAPS), np.float32)
        for panel in range(len(panels)):
            active = False
            for first in range(start, stop, _GROUP):
                group_stop = min(first + _GROUP, stop)
                for row in range(first, group_stop):
                    if not query_bounds[row] * panel_norms[panel] < scores[row, 0]:
                        break
                else:
                    continue
                active = True
                if not _score_group(queries, first, panels, panel, (scores, tile)):
                    continue
                for row in range(first, group_stop):
                    for lane in range(min(PANEL, len(slot_items) - panel * PANEL)):
                        score = tile[row - first, lane]
                        if not score < scores[row, 0]:
                            item, slot = slot_items[panel * PANEL + lane], 0
                            if caps is not None:
                                # A full group's worst score only rises, so it can be cached.
                                group, own = caps[item, 0], row - start
                                cell = group % _CACHED_CAPS
                                if cap_groups[own, cell] == group and score < cap_scores[own, cell]:
                                    continue
                                slot = _slot_to_beat(scores, lists[1], caps, row, item)
                                cap_groups[own, cell] = group
                                cap_scores[own, cell] = scores[row, slot]
                            if not score < scores[row, slot]:
                                _offer(lists, filters, row, slot, score, item)
            if not active:
                break
        for row in range(start, stop):
            _sort_best_first(lists, row)
