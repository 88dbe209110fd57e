"""The ranker's features of an event log: a user's own events, item transitions and sales."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from pyg_rec.baselines.item_knn import stored_neighbors
from pyg_rec.baselines.transitions import transition_matrix
from pyg_rec.data.log import Log
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.pair_dots import pair_dots
from pyg_rec.ops.sparse_product import dense_product, dense_rows
from pyg_rec.ops.topk import Eligible, top_k_scores
from pyg_rec.recipes.two_stage.candidates import Proposal, without_ties
from pyg_rec.recipes.two_stage.signals import REFERENCE_DEPTH, Signal, mean_of_found
from pyg_rec.recipes.two_stage.users import Users
from pyg_rec.scoring.dot import DotScorer
from pyg_rec.storage.tree import Tree

_DECAYS = (0.2, 0.7, 0.9)
_NEIGHBORS, _WINDOW = 200, 10
_RETRIEVER_SHARE = 0.1
_OWN_VOTES = 8.0  # Most purchases were viewed or bought before, so all such items are candidates.
_SATURATION = 300.0  # Above about its reciprocal, a follower's weight counts by its logarithm.
_PRIOR_ROWS = 10  # Each item's conversion rate is smoothed with this many average events.


@dataclass(frozen=True)
class LogModel:
    """Hold the training log, and the item-to-item matrices that were counted from it.

    Attributes:
        is_whole: Whether the graph kept every event. If not, the log is its distinct pairs, in
            order.
        repeats: Whether repeat purchases are predicted, so that a user's own items may be listed.
        followers: If the log is ordered, the items that follow each item in the next basket, and in
            the next few.
        companions: For each event type of a whole log, the target items of the users who have such
            an event with each item.
    """

    log: Log
    is_whole: bool
    repeats: bool
    followers: list[SparseMatrix]
    companions: list[SparseMatrix]

    @classmethod
    def fit(cls, log: Log, *, is_whole: bool, repeats: bool) -> Self:
        windows, kinds = (1, _WINDOW) * log.ordered, range(len(log.targets) * is_whole)
        followers = [transition_matrix(log, window, _NEIGHBORS) for window in windows]
        companions = [transition_matrix(log, 0, _NEIGHBORS, kind) for kind in kinds]
        return cls(log, is_whole, repeats, followers, companions)

    def to(self, device: torch.device) -> Self:
        followers, companions = ([m.to(device) for m in part] for part in self._graphs().values())
        return replace(self, log=self.log.to(device), followers=followers, companions=companions)

    def state(self) -> Tree:
        graphs = {key: [one.csr._asdict() for one in part] for key, part in self._graphs().items()}
        flags = {"is_whole": self.is_whole, "repeats": self.repeats}
        return {"rows": self.log.state(), **flags, **graphs}

    @classmethod
    def from_state(cls, state: Tree, shape: tuple[int, int]) -> Self:
        log, is_whole = Log.from_state(state["rows"], shape), bool(state["is_whole"])
        followers, companions = (
            [stored_neighbors(one, shape[1]) for one in state[key]]
            for key in ("followers", "companions")
        )
        if (len(followers), len(companions)) != (2 * log.ordered, len(log.targets) * is_whole):
            raise ValueError("its number of item-to-item matrices does not match its event log")
        return cls(log, is_whole, bool(state["repeats"]), followers, companions)

    def signals(self) -> list[Signal]:
        signals: list[Signal] = [SalesSignal(self.log)]
        if self.is_whole:
            signals += [OwnSignal(self.log), ConversionSignal(self.log)]
        short, middle, _ = _DECAYS
        if self.followers:
            following, soon = self.followers
            # A sum of logarithms favours the item that all of a history agrees on.
            damped = soon.with_values((soon.csr.values * _SATURATION).log1p() * (3 / _SATURATION))
            votes = [(following, decay, decay == short) for decay in _DECAYS]
            votes += [(soon, decay, decay == middle) for decay in _DECAYS]
            votes += [(following.t(), short, False), (soon.t(), middle, False)]
            votes += [(damped, middle, False)]
            signals += [VoteSignal(m, self.repeats, decay, proposes=p) for m, decay, p in votes]
        return signals + [
            VoteSignal(matrix, self.repeats, 1.0, kind, proposes=True)
            for kind, matrix in enumerate(self.companions)
        ]

    def _graphs(self) -> dict[str, list[SparseMatrix]]:
        return {"followers": self.followers, "companions": self.companions}


class StartSignal:
    """Give an untrained ranker's score, which puts the user's own recent items first."""

    num_features = 1

    def __init__(self, retriever: DotScorer) -> None:
        self._retriever = retriever

    def features(self, users: Users, items: Tensor) -> list[Tensor]:
        own = dense_rows(users.weighted_rows(_DECAYS[-1])).gather(1, items)
        retrieved = pair_dots(users.vectors, self._retriever.z_item, items)
        return [(10 * own).asinh() + _RETRIEVER_SHARE * retrieved]


class OwnSignal:
    """Give the frequency and recency of the user's own events with the item, by event type."""

    def __init__(self, known: Log) -> None:
        self._kinds = range(len(known.targets))
        self._decays = (1.0, *_DECAYS) if known.ordered else (1.0,)
        self.num_features = len(self._kinds) * (len(self._decays) + 1) + known.ordered
        sold = known.item_sums(known.is_target().float()).log1p()
        self._tie_break = 1 + 0.5 * sold / sold.max().clamp(min=1)

    def features(self, users: Users, items: Tensor) -> list[Tensor]:
        log, columns = users.whole_log, []
        for kind in self._kinds:
            for decay in self._decays:
                own = dense_rows(users.weighted_rows(decay, kind)).gather(1, items)
                columns.append((10 * own).asinh())
            columns.append(_user_sums(log, log.weights(kind=kind)).log1p())
        if log.ordered:  # The number of baskets, against which a count is a rate.
            first = log.pointers[:-1].clamp(max=max(len(log.ages) - 1, 0))
            oldest = torch.cat([log.ages, log.ages.new_zeros(1)])[first] * log.users_with_rows()
            columns.append(oldest.float().log1p()[:, None])
        return columns

    def proposals(self, users: Users) -> list[Proposal]:
        own = dense_rows(users.weighted_rows(_DECAYS[-1]))
        return [Proposal(own.mul_(self._tie_break), _OWN_VOTES, share=1.0)]


class SalesSignal:
    """Give the item's number of events of each type, its recent sales, and its repeat rate."""

    def __init__(self, known: Log) -> None:
        is_target = known.is_target().float()
        counts = [known.item_sums(known.weights(kind=kind)) for kind in range(len(known.targets))]
        self._sold = known.item_sums(is_target * known.weights(_DECAYS[1]))
        buyers = torch.bincount(known.matrix(is_target).csr.columns, minlength=known.num_items)
        again = (known.item_sums(is_target) - buyers) / (buyers + 5)
        columns = [*counts, self._sold, known.item_sums(is_target * known.weights(_DECAYS[0]))]
        self._items = torch.stack(
            [*(column.log1p() for column in columns), (10 * again).asinh()], 1
        )
        self.num_features = self._items.size(1)

    def features(self, users: Users, items: Tensor) -> list[Tensor]:
        return list(self._items[items].unbind(2))

    def proposals(self, users: Users) -> list[Proposal]:
        return [Proposal(self._sold.expand(len(users), -1))]


class ConversionSignal:
    """Give the conversion rate of each event type that is not a target, by item and by user."""

    def __init__(self, known: Log) -> None:
        self._kinds = [kind for kind, is_target in enumerate(known.targets) if not is_target]
        self.num_features, self._rates = 2 * len(self._kinds), []
        for rows, converted in self._rows(known, known.matrix(known.is_target().float())):
            prior = _PRIOR_ROWS * (converted.sum() + 1) / (rows.sum() + 1)
            rate = (known.item_sums(converted) + prior) / (known.item_sums(rows) + _PRIOR_ROWS)
            self._rates.append(rate.log())

    def features(self, users: Users, items: Tensor) -> list[Tensor]:
        log, targets = users.whole_log, users.rows.row_lengths()[:, None]
        shares = [
            ((_user_sums(log, converted) + 0.5) / (targets + 1)).asinh()
            for _, converted in self._rows(log, users.rows)
        ]
        return [rate[items] for rate in self._rates] + shares

    def _rows(self, log: Log, targets: SparseMatrix) -> list[tuple[Tensor, Tensor]]:
        """Return two 0/1 masks for each event type: its events, and those on a target pair."""
        is_converted = targets.contains(log.owners, log.items)
        return [(rows := log.weights(kind=kind), rows * is_converted) for kind in self._kinds]


class VoteSignal:
    """Give the votes of a user's events for their neighbours in ``matrix``, raw and relative."""

    num_features = 2

    def __init__(
        self,
        matrix: SparseMatrix,
        repeats: bool,
        decay: float,
        kind: int | None = None,
        *,
        proposes: bool,
    ) -> None:
        self._matrix, self._repeats, self._decay, self._kind = matrix, repeats, decay, kind
        self._proposes = proposes

    def features(self, users: Users, items: Tensor) -> list[Tensor]:
        scores, everyone = self._scores(users), torch.arange(len(users), device=items.device)
        own, eligible = scores.gather(1, items), Eligible(None if self._repeats else users.rows)
        best = top_k_scores(without_ties(scores), REFERENCE_DEPTH, everyone, eligible).scores
        return [(100 * own).asinh(), (10 * own / (mean_of_found(best) + 1e-6)).asinh()]

    def proposals(self, users: Users) -> list[Proposal]:
        return [Proposal(self._scores(users))] if self._proposes else []

    def _scores(self, users: Users) -> Tensor:
        return dense_product(users.weighted_rows(self._decay, self._kind), self._matrix)


def _user_sums(log: Log, weights: Tensor) -> Tensor:
    return weights.new_zeros(log.shape[0]).index_add_(0, log.owners, weights)[:, None]
