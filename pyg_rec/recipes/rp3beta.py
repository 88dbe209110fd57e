"""RP3beta (Paudel et al. 2016): three steps of a random walk, with popular items held back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor

from pyg_rec._checks import check_count, check_number
from pyg_rec._devices import CPU
from pyg_rec._registry import register
from pyg_rec.baselines.item_knn import ItemKNN
from pyg_rec.data.graph import graph_size
from pyg_rec.data.matrices import item_degrees
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.memory import require_memory
from pyg_rec.ops.neighbors import nearest_columns
from pyg_rec.recipes.base import Space
from pyg_rec.recipes.solved import SolvedRecipe
from pyg_rec.training.loop import Run

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

_NEIGHBORS = (100, 10, 30, 300, 1000)
_SLOT_BYTES = 12  # A neighbour and its similarity.
_MAX_EXPONENT = 3  # Larger powers of small probabilities would vanish in float32.


@register
@dataclass(frozen=True, kw_only=True)
class RP3BetaRecipe(SolvedRecipe):
    r"""Rank items by a three-step random walk that penalises popular items (RP3beta).

    The paper is Paudel et al., *Updatable, Accurate, Diverse, and Scalable Recommendations for
    Interactive Applications*, TiiS 2016. The similarity of item :math:`i` to item :math:`j` is
    :math:`\sum_u (P_{iu} P_{uj})^\alpha / n_j^\beta`, where a step :math:`P` follows an edge in
    proportion to its weight, and :math:`n_j` counts the users of :math:`j`.

    Args:
        num_neighbors: How many of its most similar items each item keeps. ``None`` chooses it on
            validation data.
        alpha: The power to which each step's probability is raised. ``None`` chooses it on
            validation data.
        beta: The strength of the penalty on popular items. With 0, the model is P3alpha. ``None``
            chooses it on validation data.
    """

    name: ClassVar[str] = "rp3beta"
    signal: ClassVar[str] = "linear"
    own_meanings: ClassVar[tuple[str, ...]] = ("alpha", "beta")
    num_neighbors: int | None = None
    alpha: float | None = None
    beta: float | None = None

    def __post_init__(self) -> None:
        if self.num_neighbors is not None:
            check_count("num_neighbors", self.num_neighbors)
        if self.alpha is not None:
            check_number("alpha", self.alpha, below=_MAX_EXPONENT)
        if self.beta is not None:
            check_number("beta", self.beta, zero=True, below=_MAX_EXPONENT)

    def grid(self, seen: SparseMatrix) -> dict[str, Sequence[float]]:
        return {
            "beta": (0.3, 0.0, 0.15, 0.45, 0.6, 0.75, 0.9),
            "alpha": (0.6, 0.2, 0.4, 0.8, 1.0, 1.3),
            "num_neighbors": _NEIGHBORS,
        }

    def search_space(self, graph: HeteroData) -> Space:
        return {"num_neighbors": (5, 1000), "alpha": (0.1, 1.5), "beta": (0.0, 1.0)}

    def check_memory(self, graph: HeteroData, run: Run) -> None:
        self._require_memory(self.num_neighbors or _NEIGHBORS[0], graph_size(graph)[1])

    def solve(self, seen: SparseMatrix) -> ItemKNN:
        assert self.num_neighbors is not None
        assert self.alpha is not None
        assert self.beta is not None
        self._require_memory(self.num_neighbors, seen.shape[1])
        matrix = seen.to(CPU)
        (users, items), weights = matrix.indices(), matrix.csr.values.double()
        weights = weights / (weights.mean() or 1)  # The votes do not depend on their scale.
        by_user, by_item = (
            _degrees(users, weights, seen.shape[0]),
            _degrees(items, weights, seen.shape[1]),
        )
        # Half of the user's step goes to each side, so that the sum is a dot product of columns.
        halves = matrix.with_values((weights / by_user.sqrt()[users]).pow(self.alpha).float())
        norms = by_item**self.alpha, item_degrees(matrix).double() ** self.beta
        votes = nearest_columns(halves, min(self.num_neighbors, seen.shape[1]), 0.0, norms)
        return ItemKNN(seen, votes.to(seen.device))

    def _require_memory(self, num_neighbors: int, num_items: int) -> None:
        count = min(num_neighbors, num_items)
        job = f"{self.name} with {count:,} neighbours for each of {num_items:,} items"
        require_memory(_SLOT_BYTES * count * num_items, job, "lower num_neighbors")


def _degrees(nodes: Tensor, weights: Tensor, count: int) -> Tensor:
    degrees = torch.bincount(nodes, weights, count).double()
    return degrees.masked_fill_(degrees == 0, 1)
