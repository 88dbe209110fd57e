"""Closed-form recipes, which need no gradient descent."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from torch import Tensor

from pyg_rec._hints import HeteroData
from pyg_rec._progress import progress_bar
from pyg_rec._random import seeded
from pyg_rec.data.matrices import seen_matrix, seen_matrix_on
from pyg_rec.evaluation.validation import Validation
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.recipes.base import Fitted, Recipe, Space
from pyg_rec.recipes.search import Settings, Trial, best_of, climb, per_user
from pyg_rec.scoring.base import BaseScorer
from pyg_rec.training.loop import Run

_SMALL_GRID = 16  # A grid of up to this many points is tried in full.


@dataclass(frozen=True, kw_only=True)
class SolvedRecipe(Recipe):
    """Define a closed-form recipe, which computes its scorer directly, with no training loop.

    A subclass implements ``solve``. If it also implements ``grid``, each setting that is left
    ``None`` is chosen from that grid on validation data.

    Example:
        >>> from dataclasses import dataclass
        >>> import torch
        >>> import pyg_rec
        >>> from pyg_rec.datasets import SyntheticCommunities
        >>> from pyg_rec.recipes import DotScorer, SolvedRecipe
        >>> @pyg_rec.register
        ... @dataclass(frozen=True, kw_only=True)
        ... class PureSVD(SolvedRecipe):
        ...     name = "pure-svd"
        ...     rank: int | None = None
        ...
        ...     def grid(self, seen):
        ...         return {"rank": [4, 2, 8]}
        ...
        ...     def solve(self, seen):
        ...         rows = torch.from_numpy(seen.to_scipy().toarray())
        ...         z_item = torch.linalg.svd(rows).Vh[: self.rank].T
        ...         return DotScorer(rows @ z_item, z_item)
        >>> graph = SyntheticCommunities(num_users=40, num_items=60)[0]
        >>> pyg_rec.fit(graph, "pure-svd", progress=False).history["rank"].tolist()
        [4, 2, 8]
    """

    @abstractmethod
    def solve(self, seen: SparseMatrix) -> BaseScorer:
        """Compute the model from the training interactions. torch's seed is already set.

        Args:
            seen: The sparse [users, items] matrix of the interactions' weights. It has a ``shape``,
                and ``to_scipy()`` returns it as a SciPy CSR array.

        Returns:
            A ``BaseScorer``, such as a ``DotScorer``, whose ``size`` is ``seen.shape``.

        Example:
            >>> import torch
            >>> import pyg_rec
            >>> from pyg_rec.data import from_edge_index
            >>> from pyg_rec.recipes import DotScorer, SolvedRecipe
            >>> class Cooccurrence(SolvedRecipe):
            ...     name = "cooccurrence"
            ...
            ...     def solve(self, seen):
            ...         rows = torch.from_numpy(seen.to_scipy().toarray())
            ...         return DotScorer(rows, rows.T @ rows)
            >>> graph = from_edge_index(torch.tensor([[0, 0, 1, 2], [0, 1, 0, 2]]))
            >>> pyg_rec.fit(graph, Cooccurrence, progress=False).recommend(1, k=1)["item"].tolist()
            [1]
        """

    def grid(self, seen: SparseMatrix) -> dict[str, Sequence[Any]]:
        """Return the values to try on validation data for each setting that is left ``None``.

        A grid of up to 16 points is tried in full. In a larger one, the search starts from the
        defaults and steps to neighbouring values for as long as the metric improves.

        Args:
            seen: The training interactions, as for ``solve``, for values that depend on the data.

        Returns:
            A dict from each setting's name to its values. The first value is the default, which is
            used if there are too few interactions for a validation split.

        Example:
            >>> import pyg_rec
            >>> from pyg_rec.datasets import SyntheticCommunities
            >>> graph = SyntheticCommunities(num_users=40, num_items=60)[0]
            >>> pyg_rec.fit(graph, "ease", progress=False).history["l2"].tolist()  # Its grid.
            [100.0, 3.0, 10.0, 30.0, 300.0, 1000.0, 3000.0]
        """
        return {}

    @property
    def has_open_choices(self) -> bool:
        return any(value is None for value in self.settings().values())

    def search_space(self, graph: HeteroData) -> Space:
        # A grid follows the size of the graph and the scale of its weights.
        return {name: _around(values) for name, values in self.grid(seen_matrix(graph)).items()}

    def open_grid(self, seen: SparseMatrix) -> dict[str, Sequence[Any]]:
        return {name: v for name, v in self.grid(seen).items() if getattr(self, name) is None}

    def search(
        self, seen: SparseMatrix, validation: Validation, run: Run
    ) -> tuple[Settings, list[Trial]]:
        """Return the best settings and all trials. A large grid is searched by hill climbing."""
        grid = self.open_grid(seen)
        with progress_bar(run.progress, desc=self.name, unit="setting") as bar:
            # Only the metrics are kept, since two solutions may not fit in memory together.
            def evaluate(settings: Settings) -> Tensor:
                bar.update()
                return per_user(validation, replace(self, **settings)._solved(seen, run))

            # Count the whole grid, so that fixing one setting does not change the search method.
            if math.prod(map(len, self.grid(seen).values())) > _SMALL_GRID:
                trials = climb(grid, evaluate)
            else:
                points = [dict(zip(grid, one, strict=True)) for one in product(*grid.values())]
                trials = [(settings, evaluate(settings)) for settings in points]
        return best_of(trials)[0], trials

    def fit(self, graph: HeteroData, run: Run) -> Fitted:
        seen = seen_matrix_on(graph, run.device)
        best: Settings = {name: values[0] for name, values in self.open_grid(seen).items()}
        history = []
        if best and run.validation is not None:
            best, trials = self.search(seen, run.validation, run)
            history = [tried | {run.validation.metric: float(x.mean())} for tried, x in trials]
        chosen = replace(self, **best)
        return Fitted(chosen._solved(seen, run), chosen, history)

    def _solved(self, seen: SparseMatrix, run: Run) -> BaseScorer:
        with seeded(run.seed, run.device):
            scorer = self.solve(seen)
        if not isinstance(scorer, BaseScorer):
            raise TypeError(f"solve must return a pyg_rec.recipes.BaseScorer, got {scorer!r:.60}")
        if tuple(scorer.size) != seen.shape:
            raise ValueError(f"the scorer's size must be {seen.shape}, got {scorer.size}")
        return scorer


def weight_scaled(seen: SparseMatrix, *values: float) -> list[float]:
    """Scale ``values`` by the mean squared weight, for settings that are added to such squares."""
    scale = float(seen.csr.values.double().square().mean()) or 1.0
    return [scale * value for value in values]


def _around(values: Sequence[Any]) -> Any:
    """Return a range that extends past both ends of a grid of floats, or else the grid's values."""
    if not all(isinstance(value, int | float) for value in values):
        return list(values)
    positive = sorted(value for value in values if value > 0)
    is_real = positive and isinstance(min(values), float)
    return (positive[0] / 10, positive[-1] * 10) if is_real else sorted(values)
