"""Recipes that need no gradient."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from torch_geometric.data import HeteroData
from tqdm import tqdm

from pyg_rec.data.matrices import seen_matrix, seen_matrix_on
from pyg_rec.evaluation.validation import Validation
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.recipes.base import Fitted, Recipe, Space
from pyg_rec.recipes.search import Settings, Trial, best_of, per_user
from pyg_rec.scoring.base import BaseScorer
from pyg_rec.training.loop import Run


@dataclass(frozen=True, kw_only=True)
class SolvedRecipe(Recipe):
    """A recipe that computes its scorer from the interactions, with no training loop.

    A subclass writes ``solve``. Its settings that are ``None`` are chosen on validation data from
    its ``grid``.
    """

    @abstractmethod
    def solve(self, seen: SparseMatrix) -> BaseScorer:
        """Return the scorer. ``seen.to_scipy()`` is the [users, items] matrix of weights."""

    def grid(self, seen: SparseMatrix) -> dict[str, Sequence[Any]]:
        """Return each setting's candidates. The first is the default."""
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
        """The settings to take, and all that were tried."""
        grid = self.open_grid(seen)
        points = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
        # Only the metrics are kept, since two solutions may not fit in memory together.
        trials = [
            (settings, per_user(validation, replace(self, **settings).solve(seen)))
            for settings in tqdm(points, self.name, unit="setting", disable=not run.progress)
        ]
        return best_of(trials)[0], trials

    def fit(self, graph: HeteroData, run: Run) -> Fitted:
        seen = seen_matrix_on(graph, run.device)
        best: Settings = {name: values[0] for name, values in self.open_grid(seen).items()}
        history = []
        if best and run.validation is not None:
            best, trials = self.search(seen, run.validation, run)
            history = [tried | {run.validation.metric: float(x.mean())} for tried, x in trials]
        settled = replace(self, **best)
        return Fitted(settled.solve(seen), settled, history)


def weight_scaled(seen: SparseMatrix, *values: float) -> list[float]:
    """Settings that are added to sums of squared weights follow the scale of those."""
    scale = float(seen.csr.values.double().square().mean()) or 1.0
    return [scale * value for value in values]


def _around(values: Sequence[Any]) -> Any:
    """A range past both ends of a grid of reals. Other choices stay as they are."""
    if not all(isinstance(value, int | float) for value in values):
        return list(values)
    positive = sorted(value for value in values if value > 0)
    is_real = positive and isinstance(min(values), float)
    return (positive[0] / 10, positive[-1] * 10) if is_real else sorted(values)
