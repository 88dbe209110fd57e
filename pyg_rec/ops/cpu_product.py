"""CPU kernels for a CSR matrix times a dense float32 matrix.

Each output row is summed by one thread in a fixed order, so results do not depend on the
thread count. The kernels do no bounds checks: ``SparseMatrix`` and its callers check indices.
"""

import numpy as np
from numba import njit

from pyg_rec.ops.compiling import kernel
from pyg_rec.ops.simd import claim, load, multiply_add, peek, prefetch, store, zeros

Array = np.ndarray
Csr = tuple[Array, Array, Array]

_ROWS_PER_TASK = 64
# How many entries ahead to prefetch. Memory latency limits the gather, and rows are too short to
# hide it.
_LOOKAHEAD = 16


@njit(no_cpython_wrapper=True)
def _pull_columns(job: tuple, first: int, stop: int, column: int, lanes: int) -> int:
    """Fill as many panels of ``lanes`` columns as fit, and return the first unfilled column.

    Numba compiles this once for each constant ``lanes``.
    """
    (pointers, columns, values), rows, x, alpha, add, beta, out = job
    width, last = x.shape[1], len(columns) - 1
    while column + lanes <= width:
        for position in range(first, stop):
            row = peek(rows, position) if len(rows) else position
            total = zeros(lanes)
            for entry in range(np.int64(peek(pointers, row)), np.int64(peek(pointers, row + 1))):
                prefetch(x, peek(columns, min(entry + _LOOKAHEAD, last)) * width + column, lanes)
                neighbor = load(x, peek(columns, entry) * width + column, lanes)
                total = multiply_add(peek(values, entry), neighbor, total)
            total = multiply_add(alpha, total, zeros(lanes))
            if beta != 0:
                total = multiply_add(beta, load(add, row * width + column, lanes), total)
            store(out, position * width + column, total)
        column += lanes
    return column


@kernel()
def pull(
    counter: Array,
    csr: Csr,
    rows: Array,
    x: Array,
    alpha: float,
    add: Array,
    beta: float,
    out: Array,
) -> None:
    """``out = (alpha * A @ x + beta * add)[rows]``; an empty ``rows`` means all of them."""
    job = csr, rows, x, alpha, add, beta, out
    while True:
        first = claim(counter, _ROWS_PER_TASK)
        if first >= len(out):
            return
        stop = min(first + _ROWS_PER_TASK, len(out))
        column = _pull_columns(job, first, stop, 0, 64)
        column = _pull_columns(job, first, stop, column, 32)
        column = _pull_columns(job, first, stop, column, 16)
        column = _pull_columns(job, first, stop, column, 8)
        column = _pull_columns(job, first, stop, column, 4)
        _pull_columns(job, first, stop, column, 1)


def transpose_rows(csr: Csr, rows: Array, num_columns: int) -> Csr:
    """The CSR form of ``A[rows].T``, by a counting sort."""
    starts = np.zeros(num_columns + 2, csr[0].dtype)
    _count_columns(csr, rows, starts)
    # NumPy puts large arrays on huge pages, and Numba does not.
    columns, values = (np.empty(starts[-1], part.dtype) for part in csr[1:])
    _place_entries(csr, rows, (starts[1:], columns, values))
    return starts[:-1], columns, values


@kernel()
def _count_columns(csr: Csr, rows: Array, starts: Array) -> None:
    """Leaves the number of entries before column c in ``starts[c + 1]``."""
    pointers, columns, _ = csr
    for row in rows:
        for column in columns[pointers[row] : pointers[row + 1]]:
            starts[column + 2] += 1
    for column in range(2, len(starts)):
        starts[column] += starts[column - 1]


@kernel()
def _place_entries(csr: Csr, rows: Array, transposed: Csr) -> None:
    (pointers, columns, values), (slots, new_columns, new_values) = csr, transposed
    last = len(columns) - 1
    for position, row in enumerate(rows):
        for entry in range(np.int64(pointers[row]), np.int64(pointers[row + 1])):
            prefetch(slots, peek(columns, min(entry + 2 * _LOOKAHEAD, last)), 1)
            ahead = peek(slots, peek(columns, min(entry + _LOOKAHEAD, last)))
            prefetch(new_columns, ahead, 1)
            prefetch(new_values, ahead, 1)
            slot = slots[columns[entry]]
            slots[columns[entry]] = slot + 1
            new_columns[slot], new_values[slot] = position, values[entry]


@kernel(fastmath={"reassoc", "contract"})
def gathered_dots(counter: Array, queries: Array, table: Array, rows: Array, out: Array) -> None:
    """``out[b, m] = queries[b] @ table[rows[b, m]]``."""
    while True:
        first = claim(counter, _ROWS_PER_TASK)
        if first >= len(out):
            return
        for query in range(first, min(first + _ROWS_PER_TASK, len(out))):
            for slot in range(rows.shape[1]):
                row, total = rows[query, slot], np.float32(0)
                for column in range(table.shape[1]):
                    total += queries[query, column] * table[row, column]
                out[query, slot] = total


@kernel()
def scatter_rows(table: Array, rows: Array, values: Array, alpha: float) -> None:
    """``table[rows] += alpha * values``, repeats included."""
    scale = np.float32(alpha)
    for position in range(len(rows)):
        target, source = table[rows[position]], values[position]
        for column in range(len(source)):
            target[column] += scale * source[column]
