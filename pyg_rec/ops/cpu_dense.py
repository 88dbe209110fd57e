"""Products and transposes of tall float32 matrices, for which torch's CPU kernels are slow.

Other kernels call ``multiply`` on their own tiles, which they could not do with torch's product.
Each sum has a fixed order, so results do not depend on the thread count.
"""

import numpy as np
import torch
from llvmlite.binding import get_host_cpu_features
from numba import njit
from torch import Tensor

from pyg_rec.ops.compiling import kernel
from pyg_rec.ops.cpu_product import Array
from pyg_rec.ops.simd import claim, load, multiply_add, peek, store, zeros
from pyg_rec.ops.threads import run_kernel

LANES = 16  # The width of the right operand must be a multiple of it.
# Six rows of sums fill 24 of AVX-512's 32 registers, or 12 of AVX2's 16.
_WIDE = 64 if get_host_cpu_features().get("avx512f") else LANES
_ROWS_PER_TASK = 96
_MAX_CACHED = 1 << 17  # The most elements of a right operand that fit in one core's cache.


def addmm_(out: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """``out.addmm_(left, right)`` outside autograd, for a contiguous ``out``."""
    tuned = out.is_cpu and out.dtype == left.dtype == right.dtype == torch.float32
    if not tuned or right.size(1) % LANES or right.numel() > _MAX_CACHED:
        return out.addmm_(left, right)
    if (*out.shape, len(right)) != (len(left), right.size(1), left.size(1)):
        raise ValueError(
            f"cannot add {list(left.shape)} @ {list(right.shape)} to {list(out.shape)}"
        )
    arrays = (tensor.contiguous().numpy() for tensor in (left, right))
    run_kernel(_add_products, *arrays, out.numpy(), work=out.numel() * len(right))
    return out


def transpose(x: Tensor, out: Tensor) -> Tensor:
    """``out.copy_(x.T)`` outside autograd, for a contiguous ``out``."""
    if not (x.is_cpu and out.is_cpu and x.dtype == out.dtype and out.shape == x.shape[::-1]):
        return out.copy_(x.T)
    run_kernel(_transpose, x.contiguous().numpy(), out.numpy(), work=8 * x.numel())
    return out


@kernel()
def _transpose(counter: Array, x: Array, out: Array) -> None:
    while True:
        first = claim(counter, _ROWS_PER_TASK)
        if first >= len(x):
            return
        rows = x[first : first + _ROWS_PER_TASK]
        for column in range(x.shape[1]):
            target = out[column, first : first + _ROWS_PER_TASK]
            for row in range(len(rows)):
                target[row] = rows[row, column]


@kernel()
def _add_products(counter: Array, left: Array, right: Array, out: Array) -> None:
    while True:
        first = claim(counter, _ROWS_PER_TASK)
        if first >= len(out):
            return
        rows = slice(first, first + _ROWS_PER_TASK)
        multiply(left[rows], False, right, out[rows], True)


@kernel()
def multiply(left: Array, transposed: bool, right: Array, out: Array, add: bool) -> None:
    """Write ``left @ right`` to ``out``, or add it to ``out`` if ``add`` is true.

    ``transposed`` uses ``left.T``. All arrays are contiguous, and ``left`` may be larger than the
    part that is read.
    """
    strides = (1, left.shape[1]) if transposed else (left.shape[1], 1)
    job = left, strides, right, out, add
    _multiply_panels(job, _multiply_panels(job, 0, _WIDE), LANES)


@njit(no_cpython_wrapper=True)
def _multiply_panels(job: tuple, column: int, lanes: int) -> int:
    """Fill as many panels of ``lanes`` columns as fit, and return the first unfilled column."""
    left, (row_stride, depth_stride), right, out, add = job
    (count, width), one = out.shape, np.float32(1)
    while column + lanes <= width:
        for first in range(0, count, 6):
            # Rows past the end repeat the last row, and their sums are not stored.
            r0, end = first * row_stride, (count - 1) * row_stride
            r1, r2 = min(r0 + row_stride, end), min(r0 + 2 * row_stride, end)
            r3, r4 = min(r0 + 3 * row_stride, end), min(r0 + 4 * row_stride, end)
            r5 = min(r0 + 5 * row_stride, end)
            s0 = s1 = s2 = s3 = s4 = s5 = zeros(lanes)
            for depth in range(len(right)):
                term, at = load(right, depth * width + column, lanes), depth * depth_stride
                s0 = multiply_add(peek(left, r0 + at), term, s0)
                s1 = multiply_add(peek(left, r1 + at), term, s1)
                s2 = multiply_add(peek(left, r2 + at), term, s2)
                s3 = multiply_add(peek(left, r3 + at), term, s3)
                s4 = multiply_add(peek(left, r4 + at), term, s4)
                s5 = multiply_add(peek(left, r5 + at), term, s5)
            for member, sums in enumerate((s0, s1, s2, s3, s4, s5)):
                if first + member < count:
                    place = (first + member) * width + column
                    total = multiply_add(one, load(out, place, lanes), sums) if add else sums
                    store(out, place, total)
        column += lanes
    return column
