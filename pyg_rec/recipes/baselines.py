"""Recipes that need no gradient."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, ClassVar

from torch_geometric.data import HeteroData
from tqdm import tqdm

from pyg_rec.baselines.ease import fit_ease
from pyg_rec.baselines.item_knn import ItemKNN
from pyg_rec.baselines.popularity import Popularity
from pyg_rec.data.matrices import seen_matrix
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.recipes.base import Fitted, Recipe
from pyg_rec.scoring.scorer import Scorer
from pyg_rec.training.loop import Run


@dataclass(frozen=True, kw_only=True)
class PopularityRecipe(Recipe):
    """The items with the most users."""

    name: ClassVar[str] = "popularity"

    def fit(self, graph: HeteroData, run: Run) -> Fitted:
        return Fitted(Popularity(seen_matrix(graph)), self)


@dataclass(frozen=True, kw_only=True)
class _SearchedRecipe(Recipe):
    """A recipe whose settings, where they are ``None``, are chosen from a grid on validation."""

    @abstractmethod
    def grid(self, seen: SparseMatrix) -> dict[str, Sequence[float]]:
        """Each setting's candidates. The first is the default."""

    @abstractmethod
    def solve(self, seen: SparseMatrix) -> Scorer: ...

    def fit(self, graph: HeteroData, run: Run) -> Fitted:
        seen = seen_matrix(graph)
        grid = {
            name: values for name, values in self.grid(seen).items() if getattr(self, name) is None
        }
        trials: list[dict[str, Any]] = [
            dict(zip(grid, values, strict=True)) for values in product(*grid.values())
        ]
        best, history = trials[0], []
        if grid and run.validation is not None:
            # Only figures are kept, since two solutions may not fit in memory together.
            figures = [
                run.validation(replace(self, **trial).solve(seen))
                for trial in tqdm(trials, self.name, unit="setting", disable=not run.progress)
            ]
            best, metric = trials[figures.index(max(figures))], run.validation.metric
            history = [trial | {metric: x} for trial, x in zip(trials, figures, strict=True)]
        settled = replace(self, **best)
        return Fitted(settled.solve(seen), settled, history)


@dataclass(frozen=True, kw_only=True)
class ItemKNNRecipe(_SearchedRecipe):
    name: ClassVar[str] = "itemknn"
    num_neighbors: int | None = None
    shrinkage: float | None = None

    @property
    def has_open_choices(self) -> bool:
        return self.num_neighbors is None or self.shrinkage is None

    def grid(self, seen: SparseMatrix) -> dict[str, Sequence[float]]:
        return {"num_neighbors": (100, 10, 30, 300), "shrinkage": _scaled(seen, 10, 0, 100)}

    def solve(self, seen: SparseMatrix) -> Scorer:
        assert self.num_neighbors is not None
        assert self.shrinkage is not None
        return ItemKNN.fit(seen, self.num_neighbors, self.shrinkage)


@dataclass(frozen=True, kw_only=True)
class EASERecipe(_SearchedRecipe):
    """EASE. It is refused if it needs more than ``max_memory`` GiB, by default what is free."""

    name: ClassVar[str] = "ease"
    l2: float | None = None
    max_memory: float | None = None

    @property
    def has_open_choices(self) -> bool:
        return self.l2 is None

    def grid(self, seen: SparseMatrix) -> dict[str, Sequence[float]]:
        return {"l2": _scaled(seen, 100, 3, 10, 30, 300, 1000, 3000)}

    def solve(self, seen: SparseMatrix) -> Scorer:
        assert self.l2 is not None
        return fit_ease(seen, self.l2, self.max_memory)


def _scaled(seen: SparseMatrix, *values: float) -> list[float]:
    """Settings that are added to sums of squared weights follow the scale of those."""
    scale = float(seen.csr.values.double().square().mean()) or 1.0
    return [scale * value for value in values]
