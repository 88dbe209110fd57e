"""The scorer of the ``content`` recipe."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
from torch import Tensor

from pyg_rec._checks import check_number
from pyg_rec._devices import CPU
from pyg_rec._registry import register
from pyg_rec.baselines.content.encoding import EncodedColumn
from pyg_rec.baselines.content.ridge import FeatureRidge
from pyg_rec.baselines.item_knn import stored_matrix
from pyg_rec.baselines.linear import LinearScorer
from pyg_rec.data.log import Log
from pyg_rec.data.matrices import item_degrees, pair_matrix
from pyg_rec.ops.cpu_dense import transpose
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.pages import on_huge_pages
from pyg_rec.ops.product import product
from pyg_rec.ops.sparse_product import dense_rows, product_of_rows
from pyg_rec.scoring.base import Context, Explanation
from pyg_rec.scoring.fallback import Fallback
from pyg_rec.scoring.histories import Histories
from pyg_rec.scoring.item_vectors import audience_vectors
from pyg_rec.scoring.scorer import Scorer
from pyg_rec.storage.tree import Tree

_BLOCK_USERS = 64  # On a CPU, a block's [items, users] signal should stay in cache.
_USER_POWER, _ITEM_POWER = -0.75, -0.5  # A walk prefers users and items with few interactions.
_OTHER_EVENTS = 0.3  # The weight of a pair that has only non-target events, such as views.
_TIE_BREAK = 1e-3


@dataclass(frozen=True)
class Side:
    """The regression on the table of the items or of the users. ``update`` reads ``columns``."""

    ridge: FeatureRidge
    columns: list[EncodedColumn]

    def to(self, device: torch.device) -> Self:
        return replace(self, ridge=self.ridge.to(device))

    def state(self) -> Tree:
        return {"ridge": self.ridge.state(), "columns": [one.state() for one in self.columns]}

    @classmethod
    def from_state(cls, state: Tree, known: Tensor) -> Self:
        columns = [EncodedColumn.from_state(one, len(known)) for one in state["columns"]]
        return cls(FeatureRidge.from_state(state["ridge"], known), columns)


@register
class ContentScorer(LinearScorer):
    """Regresses a user's interest on the items' features, and so reaches items that nobody has.

    A share ``hop_weight`` of each item of a history first moves to the other items of its users,
    which gives the regression many more examples. A user with no history is scored by a regression
    of the other users' histories on their attributes, around the items' popularity.

    Args:
        seen: The interactions. With ``reads_log``, they include the kinds that are not predicted.
    """

    kind: ClassVar[str] = "content"

    def __init__(
        self,
        seen: SparseMatrix,
        items: Side,
        users: Side | None,
        hop_weight: float,
        reads_log: bool,
    ) -> None:
        super().__init__(seen)
        self.items, self.users, self.hop_weight, self.reads_log = (
            items,
            users,
            float(hop_weight),
            reads_log,
        )
        sides = [items] if users is None else [items, users]
        self.num_parameters = sum(side.ridge.features.num_entries for side in sides)
        self._walk = _Walk(seen)

    def state(self) -> Tree:
        return {
            "items": self.items.state(),
            "users": self.users and self.users.state(),
            "hop_weight": self.hop_weight,
            "events": self.seen.csr._asdict() if self.reads_log else None,
        }

    @classmethod
    def from_state(cls, state: Tree, context: Context) -> "ContentScorer":
        check_number("hop_weight", state["hop_weight"], zero=True, below=1)
        seen, reads_log = context.seen, state["events"] is not None
        if reads_log:
            seen = stored_matrix("its events", state["events"], seen.shape)
        items = Side.from_state(state["items"], item_degrees(seen) > 0)
        users = None
        if state["users"] is not None:
            users = Side.from_state(state["users"], seen.row_lengths() > 0)
        return cls(seen, items, users, state["hop_weight"], reads_log)

    def to(self, device: torch.device) -> "ContentScorer":
        items, users = self.items.to(device), self.users and self.users.to(device)
        return ContentScorer(self.seen.to(device), items, users, self.hop_weight, self.reads_log)

    def row_scores(self, rows: SparseMatrix) -> Tensor:
        rows = rows.to(self.device)
        scores = on_huge_pages(self.seen.csr.values.new_empty(rows.shape))
        size = _BLOCK_USERS if scores.is_cpu else max(len(scores), 1)
        for start in range(0, len(scores), size):
            users = torch.arange(start, min(start + size, len(scores)), device=self.device)
            fitted = self.items.ridge(self._walk(rows.take_rows(users), self.hop_weight))
            transpose(fitted, scores[start : start + size])
        return scores

    def scores(self, users: Tensor, items: Tensor | None = None) -> Tensor:
        if items is None or len(distinct := items.unique()) >= len(users):
            return super().scores(users, items)
        # An item's scores cost what a user's do, so an audience takes one pass, and not one a user.
        users, items = users.to(self.device), items.to(self.device)
        distinct, rows = distinct.to(self.device), self.seen.take_rows(users)
        is_new = self._is_new(users, rows)
        slots = torch.searchsorted(distinct, items.contiguous())
        scores = rows.csr.values.new_zeros(items.shape)
        for start in range(0, len(distinct), _BLOCK_USERS):
            block = distinct[start : start + _BLOCK_USERS]
            tile = product(rows, self._columns(block))
            if is_new is not None:
                tile[is_new] = self._by_attributes(block)[users[is_new]]
            places = (slots - start).clamp(0, len(block) - 1)
            scores = torch.where(places == slots - start, tile.gather(1, places), scores)
        return scores

    def user_scores(self, users: Tensor) -> Tensor | None:
        """Return [users, items] from these users' attributes alone, if the model has any.

        A score estimates the pair's weight, which is 0 or 1 in a graph with no weights. Where the
        attributes say nothing, it is near the mean over all users.
        """
        if self.users is None:
            return None
        blocks = users.to(self.device).split(_BLOCK_USERS)
        return torch.cat([product(self.seen.t(), self._peers(block)).T for block in blocks])

    def for_histories(self, histories: Histories) -> LinearScorer:
        if self.reads_log and histories.log is not None:
            histories = Histories(with_other_events(histories.rows, histories.log))
        return super().for_histories(histories)

    def explain(self, user: int, item: int) -> Explanation:
        row = self.seen.take_rows(torch.tensor([user], device=self.device)).to(CPU)
        score, (_, items, values) = self._score_of(user, item), row.csr
        if not len(items) and score:
            buyers = self.seen.t().take_rows(torch.tensor([item], device=self.device))
            usual = float(buyers.csr.values.sum()) / int((self.seen.row_lengths() > 0).sum())
            remainders = {"average user": usual, "attributes": score - usual}
            return Explanation(score, items.long(), values, remainders, exact=True)
        column = self._columns(torch.tensor([item], device=self.device))[:, 0].cpu()
        return Explanation(score, items.long(), values * column[items], {}, exact=True)

    def item_vectors(self) -> Tensor:
        return audience_vectors(self.items.ridge.features.to(CPU).t())

    def known_users(self) -> Tensor:
        if self.users is None:
            return (self.seen.row_lengths() > 0).cpu()
        return (self.users.ridge.features.row_lengths() > 0).cpu()

    def known_items(self) -> Tensor:
        return (self.items.ridge.features.row_lengths() > 0).cpu()

    def _similarity(self, items: Tensor, rows: SparseMatrix) -> tuple[Scorer, Fallback]:
        alike = _FeatureCosine(rows.to(self.device), self.items.ridge.features, self._walk)
        return alike, Fallback(self.context.seen, False, rows)

    def _user_scores(self, users: Tensor) -> Tensor:
        users = users.to(self.device)
        rows = self.seen.take_rows(users)
        scores = self.row_scores(rows)
        if (is_new := self._is_new(users, rows)) is not None:
            scores[is_new] = self.user_scores(users[is_new])  # type: ignore[assignment]
        return scores

    def _is_new(self, users: Tensor, rows: SparseMatrix) -> Tensor | None:
        """Return a mask of the users who have attributes and no history, if there are any."""
        if self.users is None:
            return None
        is_described = self.users.ridge.features.take_rows(users).row_lengths() > 0
        return is_new if (is_new := is_described & (rows.row_lengths() == 0)).any() else None

    def _columns(self, items: Tensor) -> Tensor:
        """Return [all items, items]: what each item of a history adds to the scores of these."""
        fitted = self.items.ridge(_one_hot(items, self.size[1]))  # The ridge is symmetric.
        return self._walk.transposed(fitted, self.hop_weight)

    def _by_attributes(self, items: Tensor) -> Tensor:
        """Return [all users, items], as ``user_scores`` would."""
        assert self.users is not None
        had, ridge = dense_rows(self.seen.t().take_rows(items)).T, self.users.ridge
        known = ridge.known.to(had)[:, None]
        mean = had.sum(0) / known.sum()
        return ridge((had - mean) * known) + mean

    def _peers(self, users: Tensor) -> Tensor:
        """Return [all users, users]: the weights, which sum to 1, of the histories to average."""
        assert self.users is not None
        ridge, one_hot = self.users.ridge, _one_hot(users, self.size[0])
        known = ridge.known.to(one_hot)[:, None]
        weights = ridge(one_hot) * known
        return weights + known * (1 - weights.sum(0)) / known.sum()


class _Walk:
    """A random step from an item to one of its users, and on to one of that user's items."""

    def __init__(self, seen: SparseMatrix) -> None:
        (users, items), weights = seen.indices(), seen.csr.values
        weights = weights / (float(weights.mean()) or 1)

        def totals(nodes: Tensor, values: Tensor, count: int) -> Tensor:
            return values.new_zeros(count).index_add_(0, nodes, values).clamp_(min=1e-12)

        back = weights * totals(users, weights, seen.shape[0])[users] ** _USER_POWER
        back *= totals(items, weights, seen.shape[1])[items] ** _ITEM_POWER
        reach = totals(items, weights * totals(users, back, seen.shape[0])[users], seen.shape[1])
        self._out, self._back = seen.with_values(weights / reach[items]), seen.with_values(back)
        self._moves = (reach > 1e-12).to(weights)  # An item with no users keeps all of its weight.
        self._out.t(), self._back.t()  # Built now, since several threads may share the model.

    def __call__(self, rows: SparseMatrix, share: float) -> Tensor:
        """Return [items, rows], with this ``share`` of each entry moved."""
        (slots, items), values = rows.indices(), rows.csr.values
        moved = product(self._back.t(), product_of_rows(self._out, rows), alpha=share)
        return moved.index_put_((items, slots), values * (1 - share * self._moves[items]), True)

    def transposed(self, x: Tensor, share: float) -> Tensor:
        kept = x * (1 - share * self._moves[:, None])
        return product(self._out.t(), product(self._back, x), alpha=share, add=kept)


class _FeatureCosine(LinearScorer):
    """The cosine of two items' features. Shared users break ties, as within one category."""

    can_be_negative = False

    def __init__(self, rows: SparseMatrix, features: SparseMatrix, walk: _Walk) -> None:
        super().__init__(rows)
        self._features, self._walk = features, walk

    def row_scores(self, rows: SparseMatrix) -> Tensor:
        own = self._features.take_rows(rows.csr.columns.long())  # Each row is one item.
        cosines = product_of_rows(self._features, own)
        return cosines.add_(self._walk(rows, 1.0), alpha=_TIE_BREAK).T.contiguous()


def _one_hot(nodes: Tensor, count: int) -> Tensor:
    """Return [count, nodes]."""
    zeros = torch.zeros(count, len(nodes), dtype=torch.float32, device=nodes.device)
    return zeros.scatter_(0, nodes.long()[None], 1.0)


def with_other_events(targets: SparseMatrix, log: Log) -> SparseMatrix:
    """Return ``targets`` with a lighter entry for each pair that has only other kinds of row."""
    pairs = torch.stack([log.owners, log.items])
    others = pair_matrix(pairs[:, ~targets.contains(*pairs)], targets.shape).indices()
    values = targets.csr.values
    entries = torch.cat([targets.indices(), others], dim=1)
    weights = torch.cat([values, values.new_full(others.shape[1:], _OTHER_EVENTS)])
    return SparseMatrix.from_entries(entries, weights, targets.shape)
