"""Each column's nearest other columns by a scaled dot product, on the CPU."""

import numpy as np
import torch
from numba import njit
from torch import Tensor

from pyg_rec.ops.compiling import kernel
from pyg_rec.ops.cpu_product import Array
from pyg_rec.ops.cpu_product import Csr as CsrArrays
from pyg_rec.ops.cpu_topk import tie_rank
from pyg_rec.ops.matrix import Csr, SparseMatrix
from pyg_rec.ops.simd import claim
from pyg_rec.ops.threads import run_kernel

_HALF = np.uint64(32)


def nearest_columns(
    matrix: SparseMatrix,
    k: int,
    shrinkage: float,
    norms: tuple[Tensor, Tensor] | None = None,
    others: SparseMatrix | None = None,
) -> SparseMatrix:
    """Return a [columns, columns] matrix whose row i holds the ``k`` columns most similar to i.

    The similarity of i to j is their dot product divided by
    ``norms[0][i] * norms[1][j] + shrinkage``. By default the norms are the columns' lengths, which
    gives a shrunk cosine. The matrix must have no negative entry. With ``others``, j is a column
    of that matrix. Ties are broken by ``tie_rank``, as in top-k lists.
    """
    (_, columns, values), size = matrix.csr, matrix.shape[1]
    if norms is None:
        norms = (torch.bincount(columns, values.double().square(), size).double().sqrt(),) * 2
    dtype = np.int32 if size * k < 2**31 else np.int64
    neighbors, cosines = np.empty((size, k), dtype), np.empty((size, k), np.float32)
    counts: np.ndarray = np.zeros(size, dtype)
    run_kernel(
        _select_neighbors,
        matrix.t().csr.numpy(),
        (others or matrix).csr.numpy(),
        tuple(side.double().reshape(size).numpy() for side in norms),
        float(shrinkage),
        (counts, neighbors, cosines),
        work=8 * int(matrix.row_lengths() @ (others or matrix).row_lengths()),
    )
    found = np.arange(k) < counts[:, None]
    parts = np.pad(counts, (1, 0)).cumsum(dtype=dtype), neighbors[found], cosines[found]
    unsorted = SparseMatrix(Csr(*map(torch.from_numpy, parts)), (size, size))
    everything = torch.arange(size)
    return unsorted.rows_transposed(everything).rows_transposed(everything)  # A counting sort.


@kernel(error_model="numpy")
def _select_neighbors(
    counter: Array,
    by_item: CsrArrays,
    by_user: CsrArrays,
    both_norms: tuple[Array, Array],
    shrinkage: float,
    out: tuple[Array, Array, Array],
) -> None:
    """Only the items that share a user are touched, and ties cost no more than other values."""
    (counts, neighbors, cosines), (own_norms, norms) = out, both_norms
    dots, touched = np.zeros(len(norms)), np.empty(len(norms) + 1, np.int64)
    keys, scratch = np.empty(len(norms), np.uint64), np.empty(len(norms), np.uint64)
    while True:
        item = claim(counter, 1)
        if item >= len(norms):
            return
        count, dots[item] = 0, 1  # So that it is never its own neighbour.
        for entry in range(by_item[0][item], by_item[0][item + 1]):
            user, weight = by_item[1][entry], np.float64(by_item[2][entry])
            row = slice(by_user[0][user], by_user[0][user + 1])
            for other, value in zip(by_user[1][row], by_user[2][row]):  # noqa: B905 (Numba)
                touched[count] = other
                count += (dots[other] == 0) & (weight * value > 0)
                dots[other] += weight * value
        dots[item] = 0
        for slot, other in enumerate(touched[:count]):
            cosine = np.float32(dots[other] / (own_norms[item] * norms[other] + shrinkage))
            # The bits of positive floats sort as the floats do.
            key = np.uint64(cosine.view(np.uint32)) << _HALF | tie_rank(other) >> _HALF
            keys[slot], scratch[slot], dots[other] = key, key, 0
        wanted, kept = min(count, neighbors.shape[1]), 0
        least = _kth_largest(scratch[:count], wanted) if wanted < count else np.uint64(0)
        for slot in range(count):
            if keys[slot] >= least and kept < wanted:
                neighbors[item, kept] = touched[slot]
                cosines[item, kept] = np.uint32(keys[slot] >> _HALF).view(np.float32)
                kept += 1
        counts[item] = kept


@njit(no_cpython_wrapper=True)
def _kth_largest(keys: Array, k: int) -> np.uint64:
    """Quickselect, which reorders ``keys``. Unlike Numba's version, its loop is branchless."""
    low, high = 0, len(keys) - 1
    while True:
        middle = (low + high) // 2
        pivot, keys[middle] = keys[middle], keys[high]
        place = low
        for slot in range(low, high):
            key = keys[slot]
            keys[slot], keys[place] = keys[place], key
            place += key > pivot
        keys[high], keys[place] = keys[place], pivot
        if place == k - 1:
            return pivot
        low, high = (place + 1, high) if place < k - 1 else (low, place - 1)
