"""The leading singular vectors of a sparse float32 matrix."""

import torch
from torch import Tensor

from pyg_rec.ops.cpu_dense import addmm_
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.product import product

_MIN_SPARE_VECTORS = 16  # A block's last vectors converge slowly, so the block is made wider.
_MIN_PIVOT = 1e-2
_NEGLIGIBLE = 1e-6  # Relative to the largest squared singular value; float32 resolves no less.


def right_singular_vectors(
    matrix: SparseMatrix, count: int, rounds: int, generator: torch.Generator
) -> Tensor:
    """Return [columns, ``count``] vectors, largest singular value first, by subspace iteration.

    There are fewer vectors if the matrix's rank is lower. ``generator`` is on the CPU.
    """
    width = min(count + max(count // 8, _MIN_SPARE_VECTORS), *matrix.shape)
    basis = torch.randn(matrix.shape[1], width, generator=generator, dtype=torch.float32)
    basis = basis.to(matrix.device)
    for left in reversed(range(rounds)):
        basis = gram_product(matrix, gram_product(matrix, basis))
        basis = _nearly_orthonormal(basis) if left else torch.linalg.qr(basis).Q
    image = product(matrix, basis)
    squares, rotation = torch.linalg.eigh((image.T @ image).double())
    kept = min(count, int((squares > _NEGLIGIBLE * squares[-1]).sum()))
    return basis @ rotation.flip(1)[:, :kept].float()


def _nearly_orthonormal(basis: Tensor) -> Tensor:
    """Orthonormalise by Cholesky, which is much faster than QR, or by QR if ill-conditioned."""
    factor, failed = torch.linalg.cholesky_ex((basis.T @ basis).double())
    if failed or factor.diagonal().min() < _MIN_PIVOT * factor.diagonal().max():
        return torch.linalg.qr(basis).Q
    return addmm_(torch.zeros_like(basis), basis, factor.inverse().T.float())


def gram_product(matrix: SparseMatrix, x: Tensor) -> Tensor:
    """``matrix.T @ matrix @ x``."""
    return product(matrix.t(), product(matrix, x))
