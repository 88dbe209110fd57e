"""What the ranker reads about a (person, item) pair.

No feature depends on which other items are being scored, so neither does a score.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_rec.baselines.linear import LinearScorer
from pyg_rec.ops.adjacency import normalized_matrix
from pyg_rec.ops.pair_dots import pair_dots
from pyg_rec.ops.product import product
from pyg_rec.ops.sparse_product import product_of_rows
from pyg_rec.ops.topk import Eligible, top_k_dot, top_k_scores
from pyg_rec.reranking.order import OrderFeatures
from pyg_rec.reranking.people import People
from pyg_rec.scoring.scorer import DotScorer

_REFERENCE_DEPTH = 20  # Scores are read against the mean of a person's best few unseen items.
_TILE_PAIRS = 1 << 18
_SHARP, _SOFT = 0.03, 0.15
_NUM_PLAIN, _NUM_ORDERED = 12, 12


def num_features(ordered: bool) -> int:
    return _NUM_PLAIN + ordered * _NUM_ORDERED


class Features:
    """The retriever's last column must be its popularity term."""

    def __init__(self, retriever: DotScorer, linear: LinearScorer, known: People) -> None:
        self.retriever, self.linear = retriever, linear
        self._directions = F.normalize(retriever.z_item[:, :-1]).contiguous()
        self._matrix = normalized_matrix(known.rows)
        degrees = known.item_sums(torch.ones_like(known.rows.csr.values))
        activity = known.item_sums(known.rows.row_lengths().float().log1p()[known.owners])
        self._items = torch.stack([degrees.log1p(), activity / degrees.clamp(min=1)], dim=1)
        self._damping = degrees.clamp(min=1) ** -0.5
        self._order = None if known.ages is None else OrderFeatures(known, self._directions)

    def __call__(self, people: People, items: Tensor) -> Tensor:
        """[people, M, features] for their own ``items``. The first is the retriever's score."""
        ones = torch.ones_like(people.rows.csr.values)
        mainstream = people.mean(self._items[:, :1], ones)
        pools = [(ones, _SHARP), (ones, _SOFT)]
        if self._order is not None:
            pools += self._order.pools(people)
        columns = [
            *self._retrieved(people, items),
            *self._linear(people, items),
            (100 * self._two_hops(people, ones, items)).asinh(),
            *self._items[items].unbind(2),
            people.rows.row_lengths().float().log1p()[:, None],
            mainstream,
            *self._nearness(people, items, pools),
        ]
        if self._order is not None:
            recent = self._two_hops(people, self._order.recent(people), items)
            columns += [(100 * recent).asinh(), *self._order(people, items)]
        return torch.stack(torch.broadcast_tensors(*columns), dim=2)

    def _retrieved(self, people: People, items: Tensor) -> list[Tensor]:
        best = people.best
        if best is None or best.size(1) < _REFERENCE_DEPTH:
            everyone, unseen = torch.arange(len(people), device=items.device), Eligible(people.rows)
            catalogue = self.retriever.catalogue
            best = top_k_dot(people.vectors, catalogue, _REFERENCE_DEPTH, everyone, unseen).scores
        scores = pair_dots(people.vectors, self.retriever.z_item, items)
        return [scores - _mean_of_found(best[:, :_REFERENCE_DEPTH]), scores]

    def _linear(self, people: People, items: Tensor) -> list[Tensor]:
        everyone = torch.arange(len(people), device=items.device)
        scores = self.linear.row_scores(people.rows).to(items.device)
        best = top_k_scores(scores, _REFERENCE_DEPTH, everyone, Eligible(people.rows))
        reference = _mean_of_found(best.scores.abs()).clamp(min=1e-4)
        relative = scores.gather(1, items) / reference
        return [relative.asinh(), (30 * relative).asinh(), reference.log()]

    def _two_hops(self, people: People, weights: Tensor, items: Tensor) -> Tensor:
        """How strongly those who share a person's items have each of ``items``."""
        sent = people.rows.with_values(weights * self._damping[people.items])
        distinct, slots = items.unique(return_inverse=True)
        reached = product(self._matrix.t(), product_of_rows(self._matrix, sent), rows=distinct)
        return reached.T.gather(1, slots) / self._damping[items]

    def _nearness(
        self, people: People, items: Tensor, pools: list[tuple[Tensor, float]]
    ) -> list[Tensor]:
        """Soft maxima of the cosines between an item and the person's own."""
        sums = self._directions.new_zeros(len(pools), *items.shape)
        everything = torch.arange(len(people.items), device=items.device)
        for entries in everything.split(max(_TILE_PAIRS // items.size(1), 1)):
            owners, own = people.owners[entries], self._directions[people.items[entries]]
            gaps = pair_dots(own, self._directions, items[owners]) - 1
            for total, (weights, softness) in zip(sums, pools, strict=True):
                total.index_add_(0, owners, (gaps / softness).exp_().mul_(weights[entries, None]))
        return [(total + 1e-30).log() * pool[1] for total, pool in zip(sums, pools, strict=True)]


def _mean_of_found(scores: Tensor) -> Tensor:
    found = scores.isfinite()
    return scores.where(found, 0).sum(1, keepdim=True) / found.sum(1, keepdim=True).clamp(min=1)
