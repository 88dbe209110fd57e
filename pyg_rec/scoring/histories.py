"""Users' histories, and what a model would have learned about a user from the history alone.

That is predicted by ridge regression over the known users, so it works for any loss and any
encoder, and the prediction is a sum with one term for each item of the history.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from pyg_rec.data.log import Log
from pyg_rec.data.matrices import item_degrees
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.product import product
from pyg_rec.scoring.scorer import Scorer

# Histories have unit length, so neither of these depends on the size or the weights of the data.
_RIDGE = 1.0
_DEGREE_POWER = -0.25  # A rare item says more about a user than a popular one.
_MAX_ITERATIONS = 100
_TOLERANCE = 1e-3
_NEIGHBORS = 32


class Histories(NamedTuple):
    """The interactions of a batch of users.

    Attributes:
        rows: [users, items], with the weights. It has only the target event types.
        log: Every event, with repeats, event types and order, if the model uses any of those.
    """

    rows: SparseMatrix
    log: Log | None = None

    def log_like(self, known: Log) -> Log:
        """Return the log, with no order if the ``known`` users' had none."""
        assert self.log is not None
        return replace(self.log, ages=self.log.ages * known.ordered, ordered=known.ordered)


class HistoryMap(NamedTuple):
    """A history with features f is given ``mean + f @ weights``."""

    mean: Tensor
    weights: Tensor

    def __call__(self, features: SparseMatrix) -> Tensor:
        return product(features, self.weights).add_(self.mean)


class HistoryFeatures:
    """The rows of ``seen`` that are not empty, as features to regress on."""

    def __init__(self, seen: SparseMatrix) -> None:
        self._item_scale = item_degrees(seen).clamp(min=1).double().numpy() ** _DEGREE_POWER
        self.users = seen.row_lengths().nonzero().flatten()
        self.known = self.features(seen.take_rows(self.users))

    def features(self, rows: SparseMatrix) -> SparseMatrix:
        """Each row with its items scaled by their rarity, at unit length."""
        pointers, columns, values = rows.csr.numpy()
        owners = np.repeat(np.arange(rows.shape[0]), np.diff(pointers))
        scaled = values * self._item_scale[columns]
        lengths = np.sqrt(np.bincount(owners, scaled**2))
        unit = (scaled / np.where(lengths > 0, lengths, 1)[owners]).astype(np.float32)
        return rows.with_values(torch.from_numpy(unit))

    def regress(self, vectors: Tensor) -> HistoryMap:
        """The map that best gives each user's row of ``vectors``."""
        targets = vectors.detach().float().cpu()[self.users]
        mean = targets.double().mean(0).float()
        return HistoryMap(mean, _solve_ridge(self.known, targets - mean))


class VectorRegression:
    """Predicts a user's vector in a dot product."""

    def __init__(self, seen: SparseMatrix, z_user: Tensor) -> None:
        self._histories = HistoryFeatures(seen)
        self._map = self._histories.regress(z_user)
        self._personal = ~shared_columns(z_user).cpu()
        lengths = (z_user.float().cpu()[self._histories.users] * self._personal).norm(dim=1)
        # A regression shrinks what it predicts, which would tip a cosine towards popularity.
        longest = lengths.max()
        self._length = float(longest) if lengths[lengths > 0].allclose(longest, 1e-3) else None

    def vectors(self, rows: SparseMatrix) -> Tensor:
        z_user = self._map(self._histories.features(rows))
        return z_user * self._stretch(z_user)

    def terms(self, row: SparseMatrix, z_item: Tensor) -> tuple[Tensor, float]:
        """The score that one history gives ``z_item``: a term for each item, and the rest."""
        features = self._histories.features(row)
        target = z_item * self._stretch(self._map(features))[0]
        _, items, values = features.csr
        return values * (self._map.weights[items] @ target), float(self._map.mean @ target)

    def _stretch(self, z_user: Tensor) -> Tensor:
        """Return factors that scale vectors to the training users' norm, if all share one norm."""
        if self._length is None:
            return z_user.new_ones(len(z_user), 1)
        lengths = (z_user * self._personal).norm(dim=1, keepdim=True).clamp(min=1e-12)
        return torch.where(self._personal, self._length / lengths, 1)


class NeighborRegression:
    """Predicts any model's scores from those of the most alike known users."""

    def __init__(self, seen: SparseMatrix) -> None:
        self._histories = HistoryFeatures(seen)
        known = self._histories.known
        self._known, self._by_item = known.to_scipy(), known.t().to_scipy()

    def mixtures(self, rows: SparseMatrix) -> tuple[Tensor, Tensor]:
        """For each history, some known users and their weights."""
        features = self._histories.features(rows).to_scipy()
        count = min(_NEIGHBORS, len(self._histories.users))
        users = torch.empty(rows.shape[0], count, dtype=torch.int64)
        weights = torch.empty(rows.shape[0], count, dtype=torch.float32)
        for row in range(rows.shape[0]):
            nearest, cosines, gram = self._neighborhood(features[row : row + 1])
            shares = np.linalg.solve(gram, cosines)
            users[row] = self._histories.users[nearest]
            weights[row] = torch.from_numpy(shares + (1 - shares.sum()) / count)
        return users, weights

    def terms(self, model: Scorer, row: SparseMatrix, item: int) -> tuple[Tensor, float]:
        """The score that one history gives ``item``: a term for each of its own, and the rest."""
        features = self._histories.features(row).to_scipy()
        nearest, _, gram = self._neighborhood(features)
        users = self._histories.users[nearest]
        scores = model.scores(users, torch.full((len(users), 1), item))[:, 0].double().cpu()
        duals = np.linalg.solve(gram, (scores - scores.mean()).numpy())
        terms = features.data * (duals @ self._known[nearest][:, features.indices])
        return torch.from_numpy(terms), float(scores.mean())

    def _neighborhood(self, features: csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The nearest histories, their cosines to this one, and their Gram matrix plus a ridge."""
        cosines = (features @ self._by_item).toarray()[0]
        count = min(_NEIGHBORS, len(cosines))
        nearest = np.argpartition(-cosines, count - 1)[:count]
        rows = self._known[nearest]
        return nearest, cosines[nearest], (rows @ rows.T).toarray() + _RIDGE * np.eye(count)


def shared_columns(z_user: Tensor) -> Tensor:
    return (z_user == z_user[:1]).all(0) & (len(z_user) > 1)


def _solve_ridge(features: SparseMatrix, targets: Tensor) -> Tensor:
    """(F'F + ridge I)^-1 F' targets by conjugate gradients, which never form F'F."""
    by_item, (_, columns, values) = features.t(), features.csr
    diagonal = torch.bincount(columns, values.square(), features.shape[1]).float()[:, None] + _RIDGE
    residual = product(by_item, targets)
    solution, direction = torch.zeros_like(residual), residual / diagonal
    error = (residual * direction).sum(0)
    enough = error * _TOLERANCE**2
    for _ in range(_MAX_ITERATIONS):
        unsolved = error > enough
        if not unsolved.any():
            break
        image = product(by_item, product(features, direction), add=direction, beta=_RIDGE)
        step = torch.where(unsolved, error / (direction * image).sum(0), 0)
        solution.addcmul_(direction, step)
        residual.addcmul_(image, step, value=-1)
        scaled = residual / diagonal
        error, previous = (residual * scaled).sum(0), error
        direction = scaled.addcmul_(direction, torch.where(unsolved, error / previous, 0))
    return solution
