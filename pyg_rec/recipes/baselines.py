"""Recipes that need no gradient."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import ClassVar

from torch_geometric.data import HeteroData
from tqdm import tqdm

from pyg_rec.baselines.ease import fit_ease
from pyg_rec.baselines.item_knn import ItemKNN
from pyg_rec.baselines.linear import LinearScorer
from pyg_rec.baselines.popularity import Popularity
from pyg_rec.data.matrices import seen_matrix, seen_matrix_on
from pyg_rec.evaluation.validation import Validation
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.recipes.base import Fitted, Recipe
from pyg_rec.recipes.search import Settings, Trial, best_of, per_user
from pyg_rec.training.loop import Run


@dataclass(frozen=True, kw_only=True)
class PopularityRecipe(Recipe):
    """The items with the most users."""

    name: ClassVar[str] = "popularity"
    collaborative: ClassVar[bool] = False

    @property
    def uses_weights(self) -> bool:
        return False

    def fit(self, graph: HeteroData, run: Run) -> Fitted:
        return Fitted(Popularity(seen_matrix(graph)), self)


@dataclass(frozen=True, kw_only=True)
class SolvedRecipe(Recipe):
    """A recipe whose settings, where they are ``None``, are chosen from a grid on validation."""

    @abstractmethod
    def grid(self, seen: SparseMatrix) -> dict[str, Sequence[float]]:
        """Each setting's candidates. The first is the default."""

    @abstractmethod
    def solve(self, seen: SparseMatrix) -> LinearScorer: ...

    def open_grid(self, seen: SparseMatrix) -> dict[str, Sequence[float]]:
        return {name: v for name, v in self.grid(seen).items() if getattr(self, name) is None}

    def search(
        self, seen: SparseMatrix, validation: Validation, run: Run
    ) -> tuple[Settings, list[Trial]]:
        """The settings to take, and all that were tried."""
        grid = self.open_grid(seen)
        points = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
        # Only figures are kept, since two solutions may not fit in memory together.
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


@dataclass(frozen=True, kw_only=True)
class ItemKNNRecipe(SolvedRecipe):
    name: ClassVar[str] = "itemknn"
    num_neighbors: int | None = None
    shrinkage: float | None = None

    @property
    def has_open_choices(self) -> bool:
        return self.num_neighbors is None or self.shrinkage is None

    def grid(self, seen: SparseMatrix) -> dict[str, Sequence[float]]:
        return {"num_neighbors": (100, 10, 30, 300), "shrinkage": _scaled(seen, 10, 0, 100)}

    def solve(self, seen: SparseMatrix) -> LinearScorer:
        assert self.num_neighbors is not None
        assert self.shrinkage is not None
        return ItemKNN.fit(seen, self.num_neighbors, self.shrinkage)


@dataclass(frozen=True, kw_only=True)
class EASERecipe(SolvedRecipe):
    """EASE. It is refused if it needs more than is free, or than ``max_memory`` GiB."""

    name: ClassVar[str] = "ease"
    l2: float | None = None
    max_memory: float | None = None

    @property
    def has_open_choices(self) -> bool:
        return self.l2 is None

    def grid(self, seen: SparseMatrix) -> dict[str, Sequence[float]]:
        return {"l2": _scaled(seen, 100, 3, 10, 30, 300, 1000, 3000)}

    def solve(self, seen: SparseMatrix) -> LinearScorer:
        assert self.l2 is not None
        return fit_ease(seen, self.l2, self.max_memory)


def _scaled(seen: SparseMatrix, *values: float) -> list[float]:
    """Settings that are added to sums of squared weights follow the scale of those."""
    scale = float(seen.csr.values.double().square().mean()) or 1.0
    return [scale * value for value in values]
