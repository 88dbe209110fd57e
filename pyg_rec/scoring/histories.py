"""Predict what a model has learned about a user from the user's history alone.

It is ridge regression over the known users, so it works for any loss and any encoder, and its
prediction is a sum with one term for each item of the history.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyg_rec.data.matrices import item_degrees
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.product import product

# Histories have unit length, so neither of these depends on the size or the weights of the data.
RIDGE = 1.0
DEGREE_POWER = -0.25  # A rare item says more about a person than a popular one.
_MAX_ITERATIONS = 100
_TOLERANCE = 1e-3


class HistoryMap(NamedTuple):
    """A history with features f is given ``mean + f @ weights``."""

    mean: Tensor
    weights: Tensor

    def __call__(self, features: SparseMatrix) -> Tensor:
        return product(features, self.weights).add_(self.mean)


class Histories:
    """The rows of ``seen`` that are not empty, as features to regress on."""

    def __init__(self, seen: SparseMatrix) -> None:
        self._item_scale = item_degrees(seen).clamp(min=1).double().numpy() ** DEGREE_POWER
        self.users = seen.row_lengths().nonzero().flatten()
        self.known = self.features(seen.take_rows(self.users))

    def features(self, rows: SparseMatrix) -> SparseMatrix:
        """Each row with its items scaled by their rarity, at unit length."""
        pointers, columns, values = rows.csr.numpy()
        owners = np.repeat(np.arange(rows.shape[0]), np.diff(pointers))
        scaled = values * self._item_scale[columns]
        lengths = np.sqrt(np.bincount(owners, scaled**2))
        unit = (scaled / np.where(lengths > 0, lengths, 1)[owners]).astype(np.float32)
        return rows.with_values(torch.from_numpy(unit))

    def regress(self, vectors: Tensor) -> HistoryMap:
        """The map that best gives each user's row of ``vectors``."""
        targets = vectors.detach().float().cpu()[self.users]
        mean = targets.double().mean(0).float()
        return HistoryMap(mean, _solve_ridge(self.known, targets - mean))


def _solve_ridge(features: SparseMatrix, targets: Tensor) -> Tensor:
    """(F'F + ridge I)^-1 F' targets by conjugate gradients, which never form F'F."""
    by_item, (_, columns, values) = features.t(), features.csr
    diagonal = torch.bincount(columns, values.square(), features.shape[1]).float()[:, None] + RIDGE
    residual = product(by_item, targets)
    solution, direction = torch.zeros_like(residual), residual / diagonal
    error = (residual * direction).sum(0)
    enough = error * _TOLERANCE**2
    for _ in range(_MAX_ITERATIONS):
        unsolved = error > enough
        if not unsolved.any():
            break
        image = product(by_item, product(features, direction), add=direction, beta=RIDGE)
        step = torch.where(unsolved, error / (direction * image).sum(0), 0)
        solution.addcmul_(direction, step)
        residual.addcmul_(image, step, value=-1)
        scaled = residual / diagonal
        error, previous = (residual * scaled).sum(0), error
        direction = scaled.addcmul_(direction, torch.where(unsolved, error / previous, 0))
    return solution
