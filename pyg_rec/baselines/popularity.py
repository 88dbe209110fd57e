from typing import ClassVar

import torch
from torch import Tensor

from pyg_rec._registry import register
from pyg_rec.data.matrices import item_degrees
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.scoring.base import Context, Explanation
from pyg_rec.scoring.dot import DotScorer
from pyg_rec.scoring.fallback import Fallback
from pyg_rec.scoring.histories import Histories
from pyg_rec.scoring.item_vectors import audience_vectors
from pyg_rec.scoring.scorer import Scorer
from pyg_rec.storage.tree import Tree


@register
class Popularity(DotScorer):
    """Scores an item by its number of users, for everyone alike."""

    kind: ClassVar[str] = "popularity"

    def __init__(self, seen: SparseMatrix) -> None:
        degrees = item_degrees(seen).float()[:, None]
        super().__init__(degrees.new_ones(seen.shape[0], 1), degrees)

    def state(self) -> Tree:
        return {}

    @classmethod
    def from_state(cls, state: Tree, context: Context) -> "Popularity":
        return cls(context.seen)

    def for_histories(self, histories: Histories) -> DotScorer:
        return self.with_users(torch.ones(histories.rows.shape[0], 1))

    def explain(self, user: int, item: int) -> Explanation:
        score, nothing = self._score_of(user, item), torch.zeros(0)
        return Explanation(score, nothing.long(), nothing, {"popularity": score}, exact=True)

    def item_vectors(self) -> Tensor:
        return audience_vectors(self.context.seen)

    def embeddings(self) -> None:
        return None

    def _similarity(self, items: Tensor, rows: SparseMatrix) -> tuple[Scorer, Fallback]:
        # It compares items by their audiences, though its own lists are not personal.
        return self.cosines.of(items), Fallback(self.context.seen, True, rows)
