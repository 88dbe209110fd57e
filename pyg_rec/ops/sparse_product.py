"""Products of two sparse matrices, as dense tensors."""

import numpy as np
from torch import Tensor

from pyg_rec.ops.compiling import kernel
from pyg_rec.ops.cpu_product import Array, Csr
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.pages import on_huge_pages
from pyg_rec.ops.product import product
from pyg_rec.ops.simd import claim
from pyg_rec.ops.threads import run_kernel

_ROWS_PER_TASK = 16  # One cache line of a transposed result, so that threads share no line.
_SCATTER_COST = 64  # One scattered addition costs about this many additions in a dense product.


def dense_product(left: SparseMatrix, right: SparseMatrix) -> Tensor:
    """``left @ right``, on the device of ``right``."""
    if not right.csr.values.is_cpu:
        return product_of_rows(right.t(), left.to(right.device)).T.contiguous()
    out = right.csr.values.new_zeros(left.shape[0], right.shape[1])
    _add_product(left, right, out, _num_terms(left, right))
    return out


def dense_rows(matrix: SparseMatrix) -> Tensor:
    rows, columns = matrix.indices()
    return matrix.csr.values.new_zeros(matrix.shape).index_put_((rows, columns), matrix.csr.values)


def product_of_rows(matrix: SparseMatrix, rows: SparseMatrix) -> Tensor:
    """``matrix @ rows.T``. The columns of a row need not be in order."""
    (count, width), values = rows.shape, rows.csr.values
    if values.is_cpu:
        terms = _num_terms(rows, matrix.t())
        if _SCATTER_COST * terms < count * matrix.num_entries:
            out = on_huge_pages(values.new_empty(matrix.shape[0], count)).zero_()
            _add_product(rows, matrix.t(), out.T, terms)
            return out
    positions, columns = rows.indices()
    return product(matrix, values.new_zeros(width, count).index_put_((columns, positions), values))


def _num_terms(left: SparseMatrix, right: SparseMatrix) -> int:
    pointers, columns = right.csr.pointers.numpy(), left.csr.columns.numpy()
    return int((pointers[columns + 1] - pointers[columns]).sum(dtype=np.int64))


def _add_product(left: SparseMatrix, right: SparseMatrix, out: Tensor, terms: int) -> None:
    if left.shape[1] != right.shape[0]:
        raise ValueError(f"cannot multiply {list(left.shape)} by {list(right.shape)}")
    cells = out.as_strided((out.numel(),), (1,)).numpy()
    run_kernel(_scatter, left.csr.numpy(), right.csr.numpy(), cells, out.stride(), work=16 * terms)


@kernel()
def _scatter(counter: Array, left: Csr, right: Csr, cells: Array, strides: tuple[int, int]) -> None:
    (starts, middles, weights), (pointers, columns, values) = left, right
    while True:
        first = claim(counter, _ROWS_PER_TASK)
        if first >= len(starts) - 1:
            return
        for row in range(first, min(first + _ROWS_PER_TASK, len(starts) - 1)):
            for at in range(starts[row], starts[row + 1]):
                weight, middle = weights[at], middles[at]
                for entry in range(pointers[middle], pointers[middle + 1]):
                    cells[row * strides[0] + columns[entry] * strides[1]] += weight * values[entry]
