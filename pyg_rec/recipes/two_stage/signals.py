"""The features that the ranker reads for a (user, item) pair, grouped into signals.

No feature depends on which other items are being scored, so neither does a score.
"""

from typing import Protocol

import torch
from torch import Tensor

from pyg_rec.baselines.linear import LinearScorer
from pyg_rec.ops.adjacency import normalized_matrix
from pyg_rec.ops.pair_dots import pair_dots
from pyg_rec.ops.product import product
from pyg_rec.ops.sparse_product import product_of_rows
from pyg_rec.ops.topk import Eligible, top_k_dot, top_k_scores
from pyg_rec.recipes.two_stage.users import Users
from pyg_rec.scoring.dot import DotScorer

REFERENCE_DEPTH = 20  # Scores are read against the mean of a user's best few unseen items.
_TILE_PAIRS = 1 << 18
# (the decay of an item's weight for each later item, the temperature of the soft maximum)
_POOLS, _RECENT_POOLS = [(1.0, 0.03), (1.0, 0.15)], [(0.6, 0.1), (0.9, 0.1)]


class Signal(Protocol):
    """Compute one group of features for any users, from statistics of the training users.

    A signal that also proposes candidates has ``proposals(users)``, which returns a list of
    ``Proposal``.
    """

    num_features: int

    def features(self, users: Users, items: Tensor) -> list[Tensor]:
        """Return a [users, M] or [users, 1] tensor for each feature. ``items`` is [users, M]."""


class EmbeddingSignal:
    """Give the retriever's score, both relative to the user's top scores and unchanged."""

    num_features = 2

    def __init__(self, retriever: DotScorer) -> None:
        self._retriever = retriever

    def features(self, users: Users, items: Tensor) -> list[Tensor]:
        best = users.best
        if best is None or best.size(1) < REFERENCE_DEPTH:
            everyone, unseen = torch.arange(len(users), device=items.device), Eligible(users.rows)
            catalogue = self._retriever.catalogue
            best = top_k_dot(users.vectors, catalogue, REFERENCE_DEPTH, everyone, unseen).scores
        scores = pair_dots(users.vectors, self._retriever.z_item, items)
        return [scores - mean_of_found(best[:, :REFERENCE_DEPTH]), scores]


class LinearSignal:
    """Give a linear model's score, relative to the user's top scores."""

    num_features = 3

    def __init__(self, model: LinearScorer) -> None:
        self._model = model

    def features(self, users: Users, items: Tensor) -> list[Tensor]:
        everyone = torch.arange(len(users), device=items.device)
        scores = self._model.row_scores(users.rows).to(items.device)
        best = top_k_scores(scores, REFERENCE_DEPTH, everyone, Eligible(users.rows))
        reference = mean_of_found(best.scores.abs()).clamp(min=1e-4)
        relative = scores.gather(1, items) / reference
        return [relative.asinh(), (30 * relative).asinh(), reference.log()]


class GraphSignal:
    """Paths between the user and the item, and how active or popular each of them is."""

    num_features = 5

    def __init__(self, known: Users) -> None:
        self._matrix = normalized_matrix(known.rows)
        degrees = known.item_sums(known.decayed(1.0))
        activity = known.item_sums(known.rows.row_lengths().float().log1p()[known.owners])
        self._items = torch.stack([degrees.log1p(), activity / degrees.clamp(min=1)], dim=1)
        self._damping = degrees.clamp(min=1) ** -0.5

    def features(self, users: Users, items: Tensor) -> list[Tensor]:
        ones = users.decayed(1.0)
        return [
            self.two_hops(users, ones, items),
            *self._items[items].unbind(2),
            users.rows.row_lengths().float().log1p()[:, None],
            users.mean(self._items[:, :1], ones),
        ]

    def two_hops(self, users: Users, weights: Tensor, items: Tensor) -> Tensor:
        """Return how much the users who share a user's items interact with each of ``items``."""
        sent = users.rows.with_values(weights * self._damping[users.items])
        distinct, slots = items.unique(return_inverse=True)
        reached = product(self._matrix.t(), product_of_rows(self._matrix, sent), rows=distinct)
        return (100 * (reached.T.gather(1, slots) / self._damping[items])).asinh()


class NearnessSignal:
    """Give soft maxima of the cosines between an item and the user's items, all or recent."""

    def __init__(self, directions: Tensor, *, recency: bool) -> None:
        self._directions, self._pools = directions, _POOLS + _RECENT_POOLS * recency
        self.num_features = len(self._pools)

    def features(self, users: Users, items: Tensor) -> list[Tensor]:
        pools = [(users.decayed(decay), softness) for decay, softness in self._pools]
        sums = self._directions.new_zeros(len(pools), *items.shape)
        everything = torch.arange(len(users.items), device=items.device)
        for entries in everything.split(max(_TILE_PAIRS // items.size(1), 1)):
            owners, own = users.owners[entries], self._directions[users.items[entries]]
            gaps = pair_dots(own, self._directions, items[owners]) - 1
            for total, (weights, softness) in zip(sums, pools, strict=True):
                total.index_add_(0, owners, (gaps / softness).exp_().mul_(weights[entries, None]))
        return [(total + 1e-30).log() * pool[1] for total, pool in zip(sums, pools, strict=True)]


def mean_of_found(scores: Tensor) -> Tensor:
    found = scores.isfinite()
    return scores.where(found, 0).sum(1, keepdim=True) / found.sum(1, keepdim=True).clamp(min=1)
