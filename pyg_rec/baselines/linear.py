"""Models in which a user's scores are their row of interactions times a matrix."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.topk import Eligible, TopK, top_k_scores
from pyg_rec.scoring.components import zero_unreachable_
from pyg_rec.scoring.ranking import users_per_tile
from pyg_rec.scoring.scorer import Scorer


class LinearScorer(ABC):
    zero_is_no_evidence = True
    can_be_negative = True
    # Whether `row_scores` gives noise in place of 0 to items that no path joins to the history.
    has_noise_between_components = False

    def __init__(self, seen: SparseMatrix) -> None:
        self.seen = seen

    @property
    def size(self) -> tuple[int, int]:
        return self.seen.shape

    @abstractmethod
    def row_scores(self, rows: SparseMatrix) -> Tensor:
        """[rows, items] for any [rows, items] of interactions."""

    def history_scores(self, rows: SparseMatrix) -> Tensor:
        """``row_scores`` as they are served: exactly 0 where there is no evidence."""
        scores = self.row_scores(rows)
        if self.has_noise_between_components:
            return zero_unreachable_(scores, self.seen, rows)
        return scores

    def for_items(self, rows: SparseMatrix) -> Scorer:
        """A scorer whose users are these rows of one item each."""
        return OtherRows(self, rows)

    def scores(self, users: Tensor, items: Tensor | None = None) -> Tensor:
        if items is None:
            return self._user_scores(users)
        block = users_per_tile(self.size[1])
        blocks = zip(users.split(block), items.split(block), strict=True)
        tiles = ((self._user_scores(rows), columns) for rows, columns in blocks)
        return torch.cat([tile.gather(1, columns.to(tile.device)) for tile, columns in tiles])

    def _user_scores(self, users: Tensor) -> Tensor:
        return self.history_scores(self.seen.take_rows(users.to(self.seen.device)))


class OtherRows(LinearScorer):
    """A linear model, with ``rows`` as its users."""

    def __init__(self, model: LinearScorer, rows: SparseMatrix) -> None:
        super().__init__(rows)
        self._model, self.can_be_negative = model, model.can_be_negative

    def row_scores(self, rows: SparseMatrix) -> Tensor:
        return self._model.history_scores(rows)


class SparseRows(OtherRows):
    """Single items as the users of a model with sparse, positive ``weights`` [items, items].

    It ranks an item's stored neighbours alone, so its cost does not grow with the catalogue.
    """

    def __init__(self, model: LinearScorer, rows: SparseMatrix, weights: SparseMatrix) -> None:
        super().__init__(model, rows)
        self._weights = weights

    def top_k(self, users: Tensor, k: int, eligible: Eligible) -> TopK:
        items, pointers = self.seen.csr.columns.long(), self._weights.csr.pointers
        lengths = pointers[items[users] + 1] - pointers[items[users]]
        width, lists = max(int(lengths.max()), 1) if len(users) else 1, []
        for block in users.split(users_per_tile(width)):
            rows = self._weights.take_rows(items[block])
            stored = torch.arange(width) < rows.row_lengths()[:, None]
            scores = rows.csr.values.new_full(stored.shape, -torch.inf)
            neighbors = torch.zeros(stored.shape, dtype=torch.int64)
            scores[stored], neighbors[stored] = rows.csr.values, rows.csr.columns.long()
            lists.append(top_k_scores(scores, k, block, eligible, neighbors))
        return TopK(*map(torch.cat, zip(*lists, strict=True)))
