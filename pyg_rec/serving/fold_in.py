"""Scores for any history, and how much of a score each item of the history accounts for."""

from typing import NamedTuple, Protocol

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from pyg_rec.baselines.linear import LinearScorer
from pyg_rec.nn.decoders.base import PairDecoder, is_plain
from pyg_rec.nn.decoders.ranking import TiledScorer, decoder_scorer
from pyg_rec.ops.matrix import Csr, SparseMatrix
from pyg_rec.scoring.histories import RIDGE, Histories
from pyg_rec.scoring.ranking import TILE_SCORES
from pyg_rec.scoring.scorer import DotScorer, Scorer

_NEIGHBORS = 32
_PATH_POINTS = 64


class Parts(NamedTuple):
    """A history's score for one item: ``baseline``, and a term for each item of the history."""

    terms: Tensor
    baseline: float = 0.0


class FoldIn(Protocol):
    def scorer(self, rows: SparseMatrix) -> Scorer:
        """A scorer whose users are these [people, items] of interactions."""

    def parts(self, row: SparseMatrix, item: int) -> Parts:
        """The score that one such row gives ``item``."""


def fold_in_for(scorer: Scorer, seen: SparseMatrix) -> FoldIn:
    if isinstance(scorer, LinearScorer):
        return ExactFoldIn(scorer)
    if isinstance(scorer, DotScorer):
        return VectorFoldIn(scorer, Histories(seen))
    # Any other decoder may read the users' indices, which a new person lacks.
    decoder = scorer.decoder if isinstance(scorer, TiledScorer) else None
    if isinstance(scorer, TiledScorer) and isinstance(decoder, PairDecoder) and is_plain(decoder):
        return DecoderFoldIn(decoder, *scorer.embeddings, Histories(seen))
    return NeighborFoldIn(scorer, Histories(seen))


def shared_columns(z_user: Tensor) -> Tensor:
    return (z_user == z_user[:1]).all(0) & (len(z_user) > 1)


class ExactFoldIn:
    """For a model whose only input is the history."""

    def __init__(self, model: LinearScorer) -> None:
        self._model = model

    def scorer(self, rows: SparseMatrix) -> Scorer:
        return self._model.for_rows(rows)

    def parts(self, row: SparseMatrix, item: int) -> Parts:
        pointers, columns, values = row.csr
        one_each = torch.arange(len(columns) + 1, dtype=pointers.dtype)
        apart = SparseMatrix(Csr(one_each, columns, values), (len(columns), row.shape[1]))
        people = torch.arange(len(columns))
        terms = self.scorer(apart).scores(people, torch.full((len(people), 1), item))
        return Parts(terms[:, 0].cpu())


class VectorFoldIn:
    """For a dot product: the user vector that a regression over all known users predicts."""

    def __init__(self, model: DotScorer, histories: Histories) -> None:
        self._model, self._histories = model, histories
        self._map = histories.regress(model.z_user)
        self._personal = ~shared_columns(model.z_user).cpu()
        lengths = (model.z_user.float().cpu()[histories.users] * self._personal).norm(dim=1)
        # A regression shrinks what it predicts, which would tip a cosine towards popularity.
        longest = lengths.max()
        self._length = float(longest) if lengths[lengths > 0].allclose(longest, 1e-3) else None

    def scorer(self, rows: SparseMatrix) -> Scorer:
        z_user, z_item = self._map(self._histories.features(rows)), self._model.z_item
        folded = DotScorer((z_user * self._stretch(z_user)).to(z_item), z_item)
        folded.catalogue = self._model.catalogue
        return folded

    def parts(self, row: SparseMatrix, item: int) -> Parts:
        features = self._histories.features(row)
        target = self._model.z_item[item].float().cpu() * self._stretch(self._map(features))[0]
        _, items, values = features.csr
        return Parts(values * (self._map.weights[items] @ target), float(self._map.mean @ target))

    def _stretch(self, z_user: Tensor) -> Tensor:
        """Factors that give these vectors the length of all known ones, if those have but one."""
        if self._length is None:
            return z_user.new_ones(len(z_user), 1)
        lengths = (z_user * self._personal).norm(dim=1, keepdim=True).clamp(min=1e-12)
        return torch.where(self._personal, self._length / lengths, 1)


class DecoderFoldIn:
    """The same user vector, under a decoder that is not linear in it."""

    def __init__(
        self, decoder: PairDecoder, z_user: Tensor, z_item: Tensor, histories: Histories
    ) -> None:
        self._decoder, self._z_item, self._histories = decoder, z_item, histories
        self._map = histories.regress(z_user)

    def scorer(self, rows: SparseMatrix) -> Scorer:
        z_user = self._map(self._histories.features(rows)).to(self._z_item)
        return decoder_scorer(self._decoder, z_user, self._z_item)

    @torch.inference_mode(False)
    def parts(self, row: SparseMatrix, item: int) -> Parts:
        """Integrated gradients (Sundararajan et al. 2017), from the average user to this one."""
        _, items, features = self._histories.features(row).csr
        shifts = (features[:, None] * self._map.weights[items]).to(self._z_item)
        start, target = self._map.mean.to(shifts), self._z_item[item].clone()
        along = (torch.arange(_PATH_POINTS).to(shifts)[:, None] + 0.5) / _PATH_POINTS
        path = (start + along * shifts.sum(0)).requires_grad_()
        with torch.enable_grad():
            (slopes,) = torch.autograd.grad(self._decoder.logits(path, target[None]).sum(), path)
        baseline = float(self._decoder.logits(start[None], target[None]))
        return Parts((shifts @ slopes.mean(0)).cpu(), baseline)


class NeighborFoldIn:
    """For any scorer: the scores that a regression over the most alike known users predicts."""

    def __init__(self, model: Scorer, histories: Histories) -> None:
        self._model, self._histories = model, histories
        self._known, self._by_item = histories.known.to_scipy(), histories.known.t().to_scipy()

    def scorer(self, rows: SparseMatrix) -> Scorer:
        features = self._histories.features(rows).to_scipy()
        count = min(_NEIGHBORS, len(self._histories.users))
        users = torch.empty(rows.shape[0], count, dtype=torch.int64)
        weights = torch.empty(rows.shape[0], count)
        for person in range(rows.shape[0]):
            nearest, cosines, gram = self._neighborhood(features[person : person + 1])
            shares = np.linalg.solve(gram, cosines)
            users[person] = self._histories.users[nearest]
            weights[person] = torch.from_numpy(shares + (1 - shares.sum()) / count)
        return _MixtureScorer(self._model, users, weights)

    def parts(self, row: SparseMatrix, item: int) -> Parts:
        features = self._histories.features(row).to_scipy()
        nearest, _, gram = self._neighborhood(features)
        users = self._histories.users[nearest]
        scores = self._model.scores(users, torch.full((len(users), 1), item))[:, 0].double().cpu()
        duals = np.linalg.solve(gram, (scores - scores.mean()).numpy())
        terms = features.data * (duals @ self._known[nearest][:, features.indices])
        return Parts(torch.from_numpy(terms), float(scores.mean()))

    def _neighborhood(self, features: csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The nearest histories, their cosines to this one, and their Gram matrix plus a ridge."""
        cosines = (features @ self._by_item).toarray()[0]
        count = min(_NEIGHBORS, len(cosines))
        nearest = np.argpartition(-cosines, count - 1)[:count]
        rows = self._known[nearest]
        return nearest, cosines[nearest], (rows @ rows.T).toarray() + RIDGE * np.eye(count)


class _MixtureScorer:
    """Each of its users is a weighted sum of the model's."""

    def __init__(self, model: Scorer, users: Tensor, weights: Tensor) -> None:
        self._model, self._users, self._weights = model, users, weights
        self.size = len(users), model.size[1]

    def scores(self, users: Tensor, items: Tensor | None = None) -> Tensor:
        out = torch.zeros(len(users), self.size[1] if items is None else items.size(1))
        block = max(TILE_SCORES // max(out.size(1), 1), 1)
        for row, user in enumerate(users.tolist()):
            blocks = zip(
                self._users[user].split(block), self._weights[user].split(block), strict=True
            )
            for members, weights in blocks:
                own = None if items is None else items[row].expand(len(members), -1)
                out[row] += weights @ self._model.scores(members, own).float().cpu()
        return out
