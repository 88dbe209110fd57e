"""Models in which a user's scores are their row of interactions times a matrix."""

from abc import abstractmethod

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from pyg_rec.ops.matrix import Csr, SparseMatrix
from pyg_rec.ops.topk import Eligible, TopK, top_k_scores
from pyg_rec.scoring.base import BaseScorer, Explanation
from pyg_rec.scoring.components import zero_unreachable_
from pyg_rec.scoring.fallback import Fallback
from pyg_rec.scoring.histories import Histories
from pyg_rec.scoring.item_vectors import audience_vectors
from pyg_rec.scoring.ranking import users_per_tile
from pyg_rec.scoring.scorer import Scorer


class LinearScorer(BaseScorer):
    zero_is_no_evidence = True
    # Whether `row_scores` gives noise in place of 0 to items that no path joins to the history.
    has_noise_between_components = False

    def __init__(self, seen: SparseMatrix) -> None:
        self.seen, self.size, self.device = seen, seen.shape, seen.device

    @abstractmethod
    def row_scores(self, rows: SparseMatrix) -> Tensor:
        """[rows, items] for any [rows, items] of interactions, on the CPU or on its device."""

    def history_scores(self, rows: SparseMatrix) -> Tensor:
        """``row_scores`` as they are served: exactly 0 where there is no evidence."""
        scores = self.row_scores(rows)
        if self.has_noise_between_components:
            return zero_unreachable_(scores, self.seen, rows)
        return scores

    def for_histories(self, histories: Histories) -> "LinearScorer":
        return _OtherRows(self, histories.rows)

    def explain(self, user: int, item: int) -> Explanation:
        pointers, columns, values = self._history_of(user).csr
        count = len(columns)
        one_each = Csr(torch.arange(count + 1, dtype=pointers.dtype), columns, values)
        apart = self.for_histories(Histories(SparseMatrix(one_each, (count, self.size[1]))))
        terms = apart.scores(torch.arange(count), torch.full((count, 1), item))[:, 0].cpu()
        return Explanation(self._score_of(user, item), columns.long(), terms, {}, exact=True)

    def item_vectors(self) -> Tensor:
        return audience_vectors(self.context.seen)

    def scores(self, users: Tensor, items: Tensor | None = None) -> Tensor:
        if items is None:
            return self._user_scores(users)
        block = users_per_tile(self.size[1])
        blocks = zip(users.split(block), items.split(block), strict=True)
        tiles = ((self._user_scores(rows), columns) for rows, columns in blocks)
        return torch.cat([tile.gather(1, columns.to(tile.device)) for tile, columns in tiles])

    def _similarity(self, items: Tensor, rows: SparseMatrix) -> tuple[Scorer, Fallback]:
        fallback = Fallback(self.context.seen, self.context.collaborative, rows)
        return self.for_histories(Histories(rows)), fallback

    def _user_scores(self, users: Tensor) -> Tensor:
        return self.history_scores(self.seen.take_rows(users.to(self.device)))


class _OtherRows(LinearScorer):
    """A linear model, with ``rows`` as its users."""

    def __init__(self, model: LinearScorer, rows: SparseMatrix) -> None:
        super().__init__(rows.to(model.device))
        self._model = model

    def row_scores(self, rows: SparseMatrix) -> Tensor:
        return self._model.history_scores(rows)


def sparse_top_k(
    rows: SparseMatrix, weights: SparseMatrix, users: Tensor, k: int, eligible: Eligible
) -> TopK:
    """The best of ``rows[users] @ weights``, for sparse ``weights`` that are never negative.

    A list may leave out the items that score 0, so its cost does not grow with the catalogue.
    """
    histories, matrix = rows.take_rows(users).to_scipy(), weights.to_scipy()
    if len(users) <= users_per_tile(matrix.shape[1]):
        return _ranked(histories @ matrix, users, k, eligible)
    votes = matrix.indptr[histories.indices + 1] - matrix.indptr[histories.indices]
    most = np.diff(np.append(0, votes.cumsum(dtype=np.int64))[histories.indptr])
    # Users with about as many scores share a tile, so that little of it is padding.
    widths = np.minimum(4 ** np.ceil(np.log2(most + 1) / 2).astype(np.int64), matrix.shape[1])
    scores = rows.csr.values.new_empty(len(users), k)
    items = torch.empty(len(users), k, dtype=torch.int64)
    for width in np.unique(widths).tolist():
        for slots in torch.from_numpy(np.flatnonzero(widths == width)).split(users_per_tile(width)):
            product = histories[slots.numpy()] @ matrix
            scores[slots], items[slots] = _ranked(product, users[slots], k, eligible)
    return TopK(scores, items)


def _ranked(scores: csr_array, users: Tensor, k: int, eligible: Eligible) -> TopK:
    """From each row's stored scores; or from all its scores, where that is less work."""
    lengths = np.diff(scores.indptr)
    width = lengths.max(initial=1)
    if width > scores.shape[1] // 4:
        return top_k_scores(torch.from_numpy(scores.toarray()), k, users, eligible)
    stored = np.arange(width) < lengths[:, None]
    tile, columns = np.full(stored.shape, -np.inf, scores.dtype), np.zeros(stored.shape, np.int64)
    tile[stored], columns[stored] = scores.data, scores.indices
    return top_k_scores(torch.from_numpy(tile), k, users, eligible, torch.from_numpy(columns))
