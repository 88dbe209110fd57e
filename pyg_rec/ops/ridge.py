"""One weighted ridge regression for each row of a sparse matrix, by conjugate gradients."""

import numpy as np
import torch
from numba import njit
from torch import Tensor

from pyg_rec.ops.compiling import kernel
from pyg_rec.ops.cpu_product import Array, Csr
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.product import is_tuned, product
from pyg_rec.ops.simd import claim, peek, prefetch
from pyg_rec.ops.threads import run_kernel

_ROWS_PER_TASK = 16
_LOOKAHEAD = 8  # How many entries ahead to prefetch.
_TOLERANCE = 1e-6  # The residual relative to the right-hand side. float32 resolves no less.
_f32 = np.float32


def solve_rows_(
    out: Tensor, matrix: SparseMatrix, table: Tensor, diagonal: Tensor, steps: int
) -> Tensor:
    r"""Move each row :math:`x` of ``out`` up to ``steps`` steps towards the solution of

    .. math:: (\mathrm{diag}(d) + \sum_j m_j y_j y_j^\top) \, x = \sum_j (1 + m_j) \, y_j,

    where :math:`m_j` are the entries in its row of ``matrix``, and :math:`y_j` their columns' rows
    of ``table``. The positive ``diagonal`` :math:`d` is also the preconditioner. A row whose sums
    overflow becomes NaN.
    """
    width = len(diagonal)
    if (out.shape, table.shape) != ((matrix.shape[0], width), (matrix.shape[1], width)):
        raise ValueError(
            f"a {list(matrix.shape)} matrix and a diagonal of {width} do not fit a table of "
            f"{list(table.shape)} and a result of {list(out.shape)}"
        )
    if not is_tuned(matrix, table):
        return _solve_in_batch(out, matrix, table, diagonal, steps)
    arrays = table.contiguous().numpy(), diagonal.contiguous().numpy()
    work = 2 * (steps + 1) * matrix.num_entries * width
    run_kernel(_solve_each, matrix.csr.numpy(), *arrays, steps, out.numpy(), work=work)
    return out


def _solve_in_batch(
    x: Tensor, matrix: SparseMatrix, table: Tensor, diagonal: Tensor, steps: int
) -> Tensor:
    """Take the same steps for all rows at once, on any device."""
    pattern, weights = matrix.to_torch(), matrix.csr.values

    def apply(vectors: Tensor) -> Tensor:
        dots = torch.sparse.sampled_addmm(pattern, vectors, table.T, beta=0).values()
        return product(matrix.with_values(weights * dots), table).addcmul_(vectors, diagonal)

    if matrix.num_entries == 0:
        return x.zero_()
    x.mul_(matrix.row_lengths()[:, None] > 0)
    target = product(matrix.with_values(1 + weights), table)
    enough = _TOLERANCE**2 * (target.square() / diagonal).sum(1, keepdim=True)
    residual = target.sub_(apply(x))
    direction = residual / diagonal
    error = (residual * direction).sum(1, keepdim=True)
    for _ in range(steps):
        if not (unsolved := error > enough).any():
            break
        image = apply(direction)
        curvature = (direction * image).sum(1, keepdim=True)
        length = torch.where(unsolved & (curvature > 0), error / curvature, 0)
        x.addcmul_(direction, length).masked_fill_(curvature.isinf(), torch.nan)
        scaled = residual.addcmul_(image, length, value=-1) / diagonal
        error, previous = (residual * scaled).sum(1, keepdim=True), error
        direction = scaled.addcmul_(direction, torch.where(unsolved, error / previous, 0))
    return x.masked_fill_(enough.isinf(), torch.nan)


@kernel(fastmath={"reassoc", "contract"}, error_model="numpy")
def _solve_each(
    counter: Array, csr: Csr, table: Array, diagonal: Array, steps: int, out: Array
) -> None:
    """Take all of a row's steps while its part of the table is in cache."""
    (pointers, columns, weights), width, inverse = csr, len(diagonal), _f32(1) / diagonal
    residual, direction, image = np.empty(width, _f32), np.empty(width, _f32), np.empty(width, _f32)
    while True:
        first = claim(counter, _ROWS_PER_TASK)
        if first >= len(out):
            return
        for row in range(first, min(first + _ROWS_PER_TASK, len(out))):
            x, entries = out[row], range(np.int64(pointers[row]), np.int64(pointers[row + 1]))
            residual[:] = 0
            if not len(entries):
                x[:] = 0
            for entry in entries:
                ahead = peek(columns, min(entry + _LOOKAHEAD, len(columns) - 1))
                for lane in range(0, width, 16):
                    prefetch(table, ahead * width + lane, 1)
                _add_row(residual, _f32(1) + weights[entry], table, columns[entry] * width)
            enough = _f32(_TOLERANCE**2) * _weighted_dot(residual, inverse, residual)
            _apply(csr, row, table, diagonal, x, image)
            for lane in range(width):
                residual[lane] -= image[lane]
                direction[lane] = residual[lane] * inverse[lane]
            error, curvature = _weighted_dot(residual, inverse, residual), _f32(0)
            for _ in range(steps):
                if not error > enough:
                    break
                curvature = _apply(csr, row, table, diagonal, direction, image)
                if not 0 < curvature < np.inf:
                    break
                length = error / curvature
                for lane in range(width):
                    x[lane] += length * direction[lane]
                    residual[lane] -= length * image[lane]
                error, previous = _weighted_dot(residual, inverse, residual), error
                carried = error / previous
                for lane in range(width):
                    direction[lane] = residual[lane] * inverse[lane] + carried * direction[lane]
            if not np.isfinite(enough + curvature):
                x[:] = np.nan


@njit(no_cpython_wrapper=True, fastmath={"reassoc", "contract"})
def _apply(csr: Csr, row: int, table: Array, diagonal: Array, x: Array, out: Array) -> np.float32:
    """Write the row's matrix times ``x`` to ``out``, and return ``x @ out``."""
    (pointers, columns, weights), width = csr, len(x)
    for lane in range(width):
        out[lane] = diagonal[lane] * x[lane]
    curvature = _weighted_dot(x, diagonal, x)
    for entry in range(np.int64(pointers[row]), np.int64(pointers[row + 1])):
        start, dot = peek(columns, entry) * width, _f32(0)
        for lane in range(width):
            dot += peek(table, start + lane) * x[lane]
        _add_row(out, peek(weights, entry) * dot, table, start)
        curvature += peek(weights, entry) * dot * dot
    return curvature


@njit(inline="always")
def _add_row(out: Array, factor: np.float32, table: Array, start: int) -> None:
    for lane in range(len(out)):
        out[lane] += factor * peek(table, start + lane)


@njit(inline="always")
def _weighted_dot(left: Array, weights: Array, right: Array) -> np.float32:
    total = _f32(0)
    for lane in range(len(left)):
        total += left[lane] * weights[lane] * right[lane]
    return total
