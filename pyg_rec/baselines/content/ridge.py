"""Ridge regression on sparse features, by a few sparse products and no inverse."""

import math
from typing import Self

import torch
from torch import Tensor

from pyg_rec._checks import check_count, check_number
from pyg_rec.baselines.item_knn import stored_matrix
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.product import product
from pyg_rec.storage.tree import Tree

_POWER_STEPS = 10
_MAX_STEPS = 64


class FeatureRidge:
    r"""Multiplies by about :math:`X (X_k^\top X_k + \lambda I)^{-1} X^\top`.

    :math:`X` is [nodes, features], and :math:`X_k` has only the ``known`` rows, since a node with
    no interactions is no evidence that nobody wants it. The inverse is replaced by Chebyshev's
    iteration with Jacobi's scaling. That is one fixed polynomial, so the map is exactly linear, and
    a user's result does not depend on the others in the block.

    Args:
        steps: The reciprocals of the polynomial's roots.
    """

    def __init__(
        self, features: SparseMatrix, known: Tensor, l2: float, steps: list[float]
    ) -> None:
        self.features, self.known, self.l2, self.steps = features, known, float(l2), steps
        rows = features.take_rows(known.nonzero().flatten())
        _, columns, values = rows.csr
        diagonal = values.new_full(features.shape[1:], l2).index_add_(0, columns, values.square())
        scale = diagonal.rsqrt()
        self._all = features.with_values(features.csr.values * scale[features.csr.columns])
        self._known = self._all if known.all() else rows.with_values(values * scale[columns])
        self._penalty = (l2 / diagonal)[:, None]
        self._all.t(), self._known.t()  # Built now, since several threads may share the model.

    @classmethod
    def fit(cls, features: SparseMatrix, known: Tensor, l2: float, num_steps: int) -> Self:
        """More steps resolve smaller eigenvalues. Stopping early regularises, as ``l2`` does."""
        ridge = cls(features, known, l2, [])
        top = ridge._largest_eigenvalue()
        # Between these the error is at most 27%. No eigenvalue is below the smallest penalty.
        low = max(top / num_steps**2, float(ridge._penalty.min()))
        middle, radius = (top + low) / 2, (top - low) / 2
        angles = (math.pi * (step + 0.5) / num_steps for step in range(num_steps))
        ridge.steps = [1 / (middle + radius * math.cos(angle)) for angle in angles]
        return ridge

    def __call__(self, targets: Tensor) -> Tensor:
        """Return [nodes, width] of fitted values, for such ``targets``."""
        right = product(self._all.t(), targets)
        weights = right * self.steps[0]
        for step in self.steps[1:]:
            fitted = product(self._known, weights)
            weights.mul_(1 - step * self._penalty).add_(right, alpha=step)
            weights = product(self._known.t(), fitted, alpha=-step, add=weights)
        return product(self._all, weights)

    def to(self, device: torch.device) -> Self:
        return type(self)(self.features.to(device), self.known.to(device), self.l2, self.steps)

    def state(self) -> Tree:
        numbers = {"width": self.features.shape[1], "l2": self.l2, "steps": self.steps}
        return self.features.csr._asdict() | numbers

    @classmethod
    def from_state(cls, state: Tree, known: Tensor) -> Self:
        check_count("its number of features", state["width"], minimum=0)
        check_number("its width", state["width"], zero=True, below=state["columns"].numel() + 2)
        check_number("l2", state["l2"])
        check_number("its number of steps", len(state["steps"]), below=_MAX_STEPS + 1)
        for step in state["steps"]:
            check_number("its step", step, below=_MAX_STEPS**2)
        features = stored_matrix("its features", state, (len(known), state["width"]))
        return cls(features, known, state["l2"], list(state["steps"]))

    def _largest_eigenvalue(self) -> float:
        """Return Collatz and Wielandt's upper bound, as the iteration would diverge with less."""
        vector, bound = torch.ones_like(self._penalty), 1.0
        for _ in range(_POWER_STEPS):
            image = product(self._known.t(), product(self._known, vector)) + self._penalty * vector
            bound = float((image / vector).max())
            vector = (image / image.max()).clamp(min=1e-20)
        return bound
