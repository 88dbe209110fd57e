"""Recipes that need no gradient."""

from dataclasses import dataclass
from typing import ClassVar

from torch_geometric.data import HeteroData

from pyg_rec.baselines.popularity import Popularity
from pyg_rec.data.matrices import seen_matrix
from pyg_rec.recipes.base import Fitted, Recipe
from pyg_rec.training.loop import Run


@dataclass(frozen=True, kw_only=True)
class PopularityRecipe(Recipe):
    """The items with the most users."""

    name: ClassVar[str] = "popularity"

    def fit(self, graph: HeteroData, run: Run) -> Fitted:
        return Fitted(Popularity(seen_matrix(graph)), self)
