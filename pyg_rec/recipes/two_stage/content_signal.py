"""The ranker's content features, and a validation split that simulates cold-start items."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from pyg_rec._random import derived_seed, generator_for
from pyg_rec.baselines.content.scorer import ContentScorer, with_other_events
from pyg_rec.data.attributes import Attributes
from pyg_rec.data.graph import (
    EDGE,
    ITEM,
    Task,
    all_rows,
    from_rows,
    has_log,
    keep_edges,
    negative_pairs,
    positive_pairs,
    with_labels,
)
from pyg_rec.data.log import Log
from pyg_rec.data.matrices import item_degrees, pair_matrix, seen_matrix
from pyg_rec.evaluation.held_out import HeldOut
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.product import product
from pyg_rec.ops.sparse_product import dense_rows, product_of_rows
from pyg_rec.ops.topk import Eligible, top_k_scores
from pyg_rec.recipes.two_stage.candidates import Proposal
from pyg_rec.recipes.two_stage.signals import REFERENCE_DEPTH, mean_of_found
from pyg_rec.recipes.two_stage.users import Users
from pyg_rec.scoring.fallback import Fallback

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

_HIDDEN_SHARE = 0.1
_FEW_VIEWERS = 10
_DECAYS = (0.2, 0.7)
_NEW_ITEM_PLACES = 8.0, 0.12  # `Proposal.votes` and `share`. Nothing else proposes new items.
_NEW_ITEM_START = -3.0  # An untrained ranker's score for a new item, well below the top 20.
# Beyond this share of the known items, most unsold ones are dead stock and not new arrivals.
_MOST_NEW_ITEMS = 0.25


class ContentSignal:
    """Give the content model's score, and the item's feature similarity to the user's items.

    Attributes:
        is_unsold: A mask of the items that have no target event.
        is_new: A mask of the unsold items that also have almost no other events, such as views.
    """

    def __init__(self, model: ContentScorer, targets: SparseMatrix, *, recency: bool) -> None:
        self._model, self._features = model, model.items.ridge.features
        self._decays = _DECAYS * recency
        self.num_features = 7 + len(self._decays)
        self.is_unsold = item_degrees(targets).to(model.device) == 0
        self.is_new = self.is_unsold & (item_degrees(model.seen) <= _FEW_VIEWERS)
        self._is_placed = self.is_new & model.known_items().to(model.device)
        room = _MOST_NEW_ITEMS * max(int((~self.is_new).sum()), 1)
        self._prior = math.log(min(room / max(int(self._is_placed.sum()), 1), 1.0))

    def features(self, users: Users, items: Tensor) -> list[Tensor]:
        rows, everyone = self._rows(users), torch.arange(len(users), device=items.device)
        scores, is_new = self._model.row_scores(rows), self._are_new(rows, items).float()
        best = top_k_scores(scores, REFERENCE_DEPTH, everyone, Eligible(users.rows)).scores
        reference = mean_of_found(best.abs()).clamp(min=1e-4)
        relative = (3 * scores.gather(1, items) / reference).asinh()
        histories = [rows, *(users.weighted_rows(decay) for decay in self._decays)]
        cosines = [self._mean_cosines(history, items) for history in histories]
        of_new = [is_new, is_new * relative, is_new * cosines[0], is_new * reference.log()]
        return [*of_new, relative, reference.log(), *cosines]

    def proposals(self, users: Users) -> list[Proposal]:
        scores = self._model.row_scores(self._rows(users))
        proposals = [Proposal(scores * ~self.is_new)]
        if self._is_placed.any():
            proposals.append(Proposal(scores.mul_(self._is_placed), *_NEW_ITEM_PLACES))
        return proposals

    def priors(self, features: Tensor) -> Tensor:
        """Return the offset of new items' logits, which is negative if they are very many."""
        return self._prior * features[..., -self.num_features]

    def without_evidence(self, columns: list[Tensor], users: Users, items: Tensor) -> list[Tensor]:
        """Replace the other signals' features by constants for new items, where they are noise."""
        is_new = self._are_new(self._rows(users), items)
        fills = [_NEW_ITEM_START] + [0.0] * len(columns)
        pairs = zip(columns, fills, strict=False)
        return [torch.where(is_new, fill, column) for column, fill in pairs]

    def _are_new(self, rows: SparseMatrix, items: Tensor) -> Tensor:
        """Mark the new items, except those that the user has viewed, since a view says far more."""
        return self.is_new[items] & (dense_rows(rows).gather(1, items) == 0)

    def _rows(self, users: Users) -> SparseMatrix:
        if self._model.reads_log and users.log is not None:
            return with_other_events(users.rows, users.log)
        return users.rows

    def _mean_cosines(self, history: SparseMatrix, items: Tensor) -> Tensor:
        owners, weights = history.indices()[0], history.csr.values
        totals = weights.new_zeros(history.shape[0]).index_add_(0, owners, weights)
        shares = history.with_values(weights / totals[owners].clamp(min=1e-12))
        distinct, slots = items.unique(return_inverse=True)
        profiles = product_of_rows(self._features.t(), shares)
        return (10 * product(self._features, profiles, rows=distinct).T.gather(1, slots)).asinh()


def with_hidden_items(
    train: "HeteroData", held_out: HeldOut, seed: int
) -> tuple["HeteroData", HeldOut]:
    """Remove some items' training events from a validation split, and mark them ``is_hidden``.

    Those events are dropped, and are not added to the held-out pairs. So a hidden item is held out
    as often as a known one, and the ranker learns how to weigh a new item's features against past
    sales.
    """
    table, log = Attributes.of(train, ITEM), Log.of(train)
    assert table is not None
    generator = generator_for(derived_seed(seed, 1))
    is_hidden = torch.rand(len(table), generator=generator) < _HIDDEN_SHARE
    is_hidden &= log.items_with_rows() & torch.from_numpy(table.has_features())
    before, ones, zeros = seen_matrix(train), positive_pairs(train), negative_pairs(train)
    ones, pairs = ones[:, ~is_hidden[ones[1]]], held_out.truth.indices()
    is_active = torch.bincount(log.owners[~is_hidden[log.items]], minlength=log.shape[0]) > 0
    pairs = pairs[:, is_active[pairs[0]] & ~(is_hidden[pairs[1]] & before.contains(*pairs))]
    if not (ones.size(1) and pairs.size(1)):
        return train, held_out
    rows = all_rows(train) if has_log(train) else train
    rows = keep_edges(rows, ~is_hidden[rows[EDGE].edge_index[1]])
    train = with_labels(from_rows(rows, Task.of(train)) if has_log(train) else rows, ones, zeros)
    train[ITEM].is_hidden = is_hidden
    truth, fallback = pair_matrix(pairs, before.shape), Fallback(seen_matrix(train))
    return train, replace(held_out, truth=truth, fallback=fallback)
