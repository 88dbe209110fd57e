"""The CPU kernel of the sampled softmax over shared negatives.

One thread computes a group's logits and gradients while they are in its cache, so results do not
depend on the thread count. The kernel does no bounds checks.
"""

import numpy as np
from numba import njit

from pyg_rec.ops.compiling import kernel
from pyg_rec.ops.cpu_dense import LANES, multiply
from pyg_rec.ops.cpu_product import Array, Csr
from pyg_rec.ops.simd import claim

MASKED = -1e4  # Replaces the logit of a negative that is the user's positive. -inf would give NaN.
_LEAST_EXPONENT = -50.0  # Smaller terms count as 0, since subnormal products are very slow.
_f32 = np.float32


@kernel(fastmath={"contract"})
def softmax_groups(
    counter: Array,
    z: tuple[Array, Array],
    positives: Csr,
    negatives: Array,
    starts: Array,
    scale: float,
    out: tuple[Array, Array, Array],
) -> None:
    """Compute the logsumexp term of each group ``g``, whose users are ``starts[g]:starts[g + 1]``.

    ``out`` holds each group's loss, the users' gradients (which are accumulated), and the gradients
    of each group's ``negatives``. The gradients omit the factor ``scale``. The width of ``z`` must
    be a multiple of ``LANES``.
    """
    (z_user, z_item), (losses, grad_user, grad_negatives) = z, out
    pointers, _, shares = positives
    count, width = negatives.shape[1], z_user.shape[1]
    # An odd number of cache lines in a row, so that a column does not fall into one cache set.
    room = (-(-np.diff(starts).max() // LANES) | 1) * LANES
    z_negative, users = np.empty((count, width), _f32), np.zeros((width, room), _f32)
    logits = np.empty((count, room), _f32)
    peaks, sums = np.empty(room, _f32), np.empty(room, _f32)
    while True:
        group = claim(counter, 1)
        if group >= len(negatives):
            return
        first, stop = starts[group], starts[group + 1]
        for slot in range(count):
            for column in range(width):
                z_negative[slot, column] = z_item[negatives[group, slot], column]
        for user in range(first, stop):
            for column in range(width):
                users[column, user - first] = _f32(scale) * z_user[user, column]
        multiply(z_negative, False, users, logits, False)
        _mask_own_items(logits, negatives[group], positives, first, stop)
        _exponentiate(logits, peaks, sums)

        loss = 0.0
        for user in range(first, stop):
            lane, share = user - first, shares[pointers[user] : pointers[user + 1]].sum()
            if peaks[lane] == MASKED:
                share = _f32(0)
            loss += share * (peaks[lane] + np.log(sums[lane]))
            sums[lane] = share / sums[lane]
        losses[group] = loss
        for slot in range(count):
            for lane in range(room):
                logits[slot, lane] *= sums[lane]
        multiply(logits, True, z_negative, grad_user[first:stop], True)
        multiply(logits, False, z_user[first:stop], grad_negatives[group], False)


@njit(no_cpython_wrapper=True)
def _mask_own_items(logits: Array, drawn: Array, positives: Csr, first: int, stop: int) -> None:
    """Mask each user's positives among the ``drawn`` negatives, found in a chained hash table."""
    pointers, items, _ = positives
    low_bits = 2 ** int(np.log2(16 * len(drawn))) - 1
    heads, following = np.full(low_bits + 1, -1, np.int32), np.empty(len(drawn), np.int32)
    for slot, item in enumerate(drawn):
        following[slot], heads[item & low_bits] = heads[item & low_bits], slot
    for user in range(first, stop):
        for item in items[pointers[user] : pointers[user + 1]]:
            slot = heads[item & low_bits]
            while slot >= 0:
                if drawn[slot] == item:
                    logits[slot, user - first] = MASKED
                slot = following[slot]


@njit(no_cpython_wrapper=True, fastmath={"contract"})
def _exponentiate(logits: Array, peaks: Array, sums: Array) -> None:
    """Replace each column by ``exp(column - max)``, and write its max and its new sum."""
    peaks[:], sums[:] = -np.inf, 0
    for slot in range(len(logits)):
        for lane in range(len(peaks)):
            logit = logits[slot, lane]
            peaks[lane] = logit if logit > peaks[lane] else peaks[lane]
    for slot in range(len(logits)):
        for lane in range(len(peaks)):
            term = _exp(logits[slot, lane] - peaks[lane])
            logits[slot, lane] = term
            sums[lane] += term


@njit(inline="always")
def _exp(x: np.float32) -> np.float32:
    """``exp(x)`` for ``x <= 0``, to float32 precision. LLVM cannot vectorise a call of ``exp``."""
    octaves = np.floor(x * _f32(1 / np.log(2)) + _f32(0.5))
    rest = x - octaves * _f32(np.log(2))
    series = _f32(1 / 120) + rest * _f32(1 / 720)
    for coefficient in (1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = _f32(coefficient) + rest * series
    power = np.int32((np.int32(octaves) + 127) << 23).view(_f32)
    return _f32(0) if x < _f32(_LEAST_EXPONENT) else series * power
