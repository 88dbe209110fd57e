"""An order of the nodes in which a sparse product's gathers more often hit the cache."""

import torch
from torch import Tensor

from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.product import product

_BITS, _ROUNDS = 16, 6


def renumbered(matrix: SparseMatrix) -> tuple[SparseMatrix, Tensor]:
    """Reorder the matrix so that similar rows, and similar columns, are adjacent.

    Returns the new matrix and each column's new index. Nodes are sorted by the signs of random
    noise that was averaged along the edges a few times, which tend to agree within a community.
    """
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(matrix.shape[1], _BITS, generator=generator, dtype=torch.float32)
    by_column, ones = noise.to(matrix.device), matrix.csr.values.new_ones
    row_sums = product(matrix, ones(matrix.shape[1], 1)).clamp(min=1e-12)
    column_sums = product(matrix.t(), ones(matrix.shape[0], 1)).clamp(min=1e-12)
    for _ in range(_ROUNDS):
        by_column = product(matrix.t(), product(matrix, by_column) / row_sums) / column_sums
        by_column -= by_column.mean(0)
    row_places, column_places = _places(product(matrix, by_column)), _places(by_column)
    rows, columns = matrix.indices()
    pairs = row_places[rows], column_places[columns]
    return SparseMatrix.from_entries(pairs, matrix.csr.values, matrix.shape), column_places


def _places(signals: Tensor) -> Tensor:
    codes = ((signals > 0).long() << torch.arange(_BITS, device=signals.device)).sum(1)
    return codes.argsort(stable=True).argsort()
