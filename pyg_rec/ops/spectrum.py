"""The leading singular vectors of a sparse float32 matrix."""

import torch
from torch import Tensor

from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.product import product

_MIN_SPARE_VECTORS = 16  # The last ones of a block converge slowly, so a wider block is iterated.
_NEGLIGIBLE = 1e-6  # Of the largest squared singular value; float32 resolves no less.


def right_singular_vectors(
    matrix: SparseMatrix, count: int, rounds: int, generator: torch.Generator
) -> Tensor:
    """[columns, at most ``count``], largest singular value first, by subspace iteration.

    There are fewer if the matrix's rank is lower. ``generator`` is on the CPU.
    """
    width = min(count + max(count // 8, _MIN_SPARE_VECTORS), *matrix.shape)
    basis = torch.randn(matrix.shape[1], width, generator=generator, dtype=torch.float32)
    basis = basis.to(matrix.device)
    for _ in range(rounds):
        basis = torch.linalg.qr(gram_product(matrix, gram_product(matrix, basis))).Q
    image = product(matrix, basis)
    squares, rotation = torch.linalg.eigh((image.T @ image).double())
    kept = min(count, int((squares > _NEGLIGIBLE * squares[-1]).sum()))
    return basis @ rotation.flip(1)[:, :kept].float()


def gram_product(matrix: SparseMatrix, x: Tensor) -> Tensor:
    """``matrix.T @ matrix @ x``."""
    return product(matrix.t(), product(matrix, x))
