"""Recipes that need no gradient."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING, Any

from torch import Tensor

from pyg_rec._progress import progress_bar
from pyg_rec._random import seeded
from pyg_rec.data.matrices import seen_matrix, seen_matrix_on
from pyg_rec.evaluation.validation import Validation
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.recipes.base import Fitted, Recipe, Space
from pyg_rec.recipes.search import Settings, Trial, best_of, climb, per_user
from pyg_rec.scoring.base import BaseScorer
from pyg_rec.training.loop import Run

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

_SMALL_GRID = 16  # Settings. Up to here, all are tried.


@dataclass(frozen=True, kw_only=True)
class SolvedRecipe(Recipe):
    """A recipe that computes its scorer from the interactions, with no training loop.

    A subclass writes ``solve``. Its settings that are ``None`` are chosen on validation data from
    its ``grid``.
    """

    @abstractmethod
    def solve(self, seen: SparseMatrix) -> BaseScorer:
        """Return the scorer. ``seen.to_scipy()`` has the weights, and torch's seed is set."""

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
        """The settings to take, and all that were tried. A large grid is climbed."""
        grid = self.open_grid(seen)
        with progress_bar(run.progress, desc=self.name, unit="setting") as bar:
            # Only the metrics are kept, since two solutions may not fit in memory together.
            def judge(settings: Settings) -> Tensor:
                bar.update()
                return per_user(validation, replace(self, **settings)._solved(seen, run))

            # By the whole grid, so that fixing one setting does not change how others are found.
            if math.prod(map(len, self.grid(seen).values())) > _SMALL_GRID:
                trials = climb(grid, judge)
            else:
                points = [dict(zip(grid, one, strict=True)) for one in product(*grid.values())]
                trials = [(settings, judge(settings)) for settings in points]
        return best_of(trials)[0], trials

    def fit(self, graph: HeteroData, run: Run) -> Fitted:
        seen = seen_matrix_on(graph, run.device)
        best: Settings = {name: values[0] for name, values in self.open_grid(seen).items()}
        history = []
        if best and run.validation is not None:
            best, trials = self.search(seen, run.validation, run)
            history = [tried | {run.validation.metric: float(x.mean())} for tried, x in trials]
        settled = replace(self, **best)
        return Fitted(settled._solved(seen, run), settled, history)

    def _solved(self, seen: SparseMatrix, run: Run) -> BaseScorer:
        with seeded(run.seed, run.device):
            scorer = self.solve(seen)
        if not isinstance(scorer, BaseScorer):
            raise TypeError(f"solve must return a pyg_rec.recipes.BaseScorer, got {scorer!r:.60}")
        if tuple(scorer.size) != seen.shape:
            raise ValueError(f"the scorer's size must be {seen.shape}, got {scorer.size}")
        return scorer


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
