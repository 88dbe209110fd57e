"""Models in which a user's scores are their row of interactions times a matrix."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.scoring.ranking import users_per_tile


class LinearScorer(ABC):
    def __init__(self, seen: SparseMatrix) -> None:
        self.seen = seen

    @property
    def size(self) -> tuple[int, int]:
        return self.seen.shape

    @abstractmethod
    def row_scores(self, rows: SparseMatrix) -> Tensor:
        """[rows, items] for any [rows, items] of interactions."""

    def scores(self, users: Tensor, items: Tensor | None = None) -> Tensor:
        if items is None:
            return self._user_scores(users)
        block = users_per_tile(self.size[1])
        blocks = zip(users.split(block), items.split(block), strict=True)
        tiles = ((self._user_scores(rows), columns) for rows, columns in blocks)
        return torch.cat([tile.gather(1, columns.to(tile.device)) for tile, columns in tiles])

    def _user_scores(self, users: Tensor) -> Tensor:
        return self.row_scores(self.seen.take_rows(users.to(self.seen.device)))


class OtherRows(LinearScorer):
    """A linear model, with ``rows`` as its users."""

    def __init__(self, model: LinearScorer, rows: SparseMatrix) -> None:
        super().__init__(rows)
        self._model = model

    def row_scores(self, rows: SparseMatrix) -> Tensor:
        return self._model.row_scores(rows)
