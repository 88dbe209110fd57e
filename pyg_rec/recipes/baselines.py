"""The recipes ``popularity``, ``itemknn`` and ``ease``."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from pyg_rec._registry import register
from pyg_rec.baselines.ease import check_ease_memory, fit_ease
from pyg_rec.baselines.item_knn import ItemKNN
from pyg_rec.baselines.linear import LinearScorer
from pyg_rec.baselines.popularity import Popularity
from pyg_rec.data.graph import graph_size
from pyg_rec.data.matrices import seen_matrix
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.recipes.base import Cost, Fitted, Recipe, Space, Statistics
from pyg_rec.recipes.solved import SolvedRecipe, weight_scaled
from pyg_rec.training.loop import Run

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


@register
@dataclass(frozen=True, kw_only=True)
class PopularityRecipe(Recipe):
    """Recommend the items with the most users, in the same order for everyone."""

    name: ClassVar[str] = "popularity"
    collaborative: ClassVar[bool] = False
    auto_order: ClassVar[int] = 0

    @property
    def uses_weights(self) -> bool:
        return False

    def cost(self, data: Statistics) -> Cost:
        return Cost(0.0, 0.0)

    def fit(self, graph: HeteroData, run: Run) -> Fitted:
        return Fitted(Popularity(seen_matrix(graph)), self)


@register
@dataclass(frozen=True, kw_only=True)
class ItemKNNRecipe(SolvedRecipe):
    """Recommend the nearest neighbours of a user's items, by cosine similarity (ItemKNN).

    The paper is Deshpande and Karypis, *Item-Based Top-N Recommendation Algorithms*, TOIS 2004.

    Args:
        num_neighbors: How many of its most similar items each item keeps. ``None`` chooses it on
            validation data.
        shrinkage: A number added to the cosine's denominator, which lowers the similarity of items
            that have few users. ``None`` chooses it on validation data.
    """

    name: ClassVar[str] = "itemknn"
    signal: ClassVar[str] = "linear"
    auto_order: ClassVar[int] = 10
    num_neighbors: int | None = None
    shrinkage: float | None = None

    def grid(self, seen: SparseMatrix) -> dict[str, Sequence[float]]:
        return {"num_neighbors": (100, 10, 30, 300), "shrinkage": weight_scaled(seen, 10, 0, 100)}

    def search_space(self, graph: HeteroData) -> Space:
        return super().search_space(graph) | {"num_neighbors": (5, 1000)}

    def cost(self, data: Statistics) -> Cost:
        per_user = 5e-9 * data.items + 1e-6 * data.edges / data.users
        return Cost(4e-9 * data.item_pairs + 1e-5 * data.items, per_user)

    def solve(self, seen: SparseMatrix) -> LinearScorer:
        assert self.num_neighbors is not None
        assert self.shrinkage is not None
        return ItemKNN.fit(seen, self.num_neighbors, self.shrinkage)


@register
@dataclass(frozen=True, kw_only=True)
class EASERecipe(SolvedRecipe):
    """Predict each item from the user's other items by a closed-form regression (EASE).

    The paper is Steck, *Embarrassingly Shallow Autoencoders for Sparse Data*, WWW 2019. Memory
    grows with the square of the number of users or of items, whichever is smaller.

    Args:
        l2: The ridge penalty on the item-to-item weights. ``None`` chooses it on validation data.
        max_memory: The most memory to use, in GiB. A fit that needs more than this, or more than is
            free, raises ``MemoryError``. With ``None``, only the free memory limits it.
    """

    name: ClassVar[str] = "ease"
    signal: ClassVar[str] = "linear"
    auto_order: ClassVar[int] = 20
    own_meanings: ClassVar[tuple[str, ...]] = ("l2",)
    l2: float | None = None
    max_memory: float | None = None

    @property
    def has_open_choices(self) -> bool:
        return self.l2 is None

    def grid(self, seen: SparseMatrix) -> dict[str, Sequence[float]]:
        return {"l2": weight_scaled(seen, 100, 3, 10, 30, 300, 1000, 3000)}

    def cost(self, data: Statistics) -> Cost:
        side, mixed = min(data.users, data.items), data.users * (data.users < data.items)
        per_user = 2e-10 * data.edges * max(data.items / data.users, 1) + 1e-8 * mixed
        return Cost(2e-11 * side**3 + 2e-8 * side**2 + 1e-8 * data.item_pairs, per_user)

    def check_memory(self, graph: HeteroData, run: Run) -> None:
        check_ease_memory(graph_size(graph), self.max_memory, run.device)

    def solve(self, seen: SparseMatrix) -> LinearScorer:
        assert self.l2 is not None
        return fit_ease(seen, self.l2, self.max_memory)
