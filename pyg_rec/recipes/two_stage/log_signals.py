"""The signals of a log: a user's own rows, what follows them, and what sells."""

import torch
from torch import Tensor

from pyg_rec.baselines.transitions import transition_matrix
from pyg_rec.data.log import Log
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.pair_dots import pair_dots
from pyg_rec.ops.sparse_product import dense_product, dense_rows
from pyg_rec.ops.topk import Eligible, top_k_scores
from pyg_rec.recipes.two_stage.signals import REFERENCE_DEPTH, Signal, mean_of_found
from pyg_rec.recipes.two_stage.users import Users
from pyg_rec.scoring.dot import DotScorer

_MEMORIES = (0.2, 0.7, 0.9)
_NEIGHBORS, _WINDOW = 300, 10
_RETRIEVER_SHARE = 0.1


def log_signals(known: Log, repeats: bool) -> list[Signal]:
    kinds, device = range(len(known.targets)), known.items.device
    signals: list[Signal] = [OwnSignal(known), SalesSignal(known)]
    if known.ordered:
        following, soon = (transition_matrix(known, n, _NEIGHBORS).to(device) for n in (1, _WINDOW))
        for matrix, proposing in ((following, _MEMORIES[0]), (soon, _MEMORIES[1])):
            signals += [
                VoteSignal(matrix, repeats, memory, proposes=memory == proposing)
                for memory in _MEMORIES
            ]
        signals.append(VoteSignal(soon.t(), repeats, _MEMORIES[1], proposes=False))
    for kind in kinds:
        together = transition_matrix(known, 0, _NEIGHBORS, kind).to(device)
        signals.append(VoteSignal(together, repeats, 1.0, kind, proposes=True))
    return signals


class StartSignal:
    """What an untrained ranker orders by: the user's own latest items, and then the embeddings."""

    num_features = 1

    def __init__(self, retriever: DotScorer) -> None:
        self._retriever = retriever

    def features(self, users: Users, items: Tensor) -> list[Tensor]:
        log = users.whole_log
        own = dense_rows(log.matrix(log.weights(_MEMORIES[-1]))).gather(1, items)
        retrieved = pair_dots(users.vectors, self._retriever.z_item, items)
        return [(10 * own).asinh() + _RETRIEVER_SHARE * retrieved]


class OwnSignal:
    """How often, and how lately, the user had the item in each kind of event."""

    def __init__(self, known: Log) -> None:
        self._kinds = range(len(known.targets))
        self._memories = (1.0, *_MEMORIES) if known.ordered else (1.0,)
        self.num_features = len(self._kinds) * (len(self._memories) + 1) + known.ordered

    def features(self, users: Users, items: Tensor) -> list[Tensor]:
        log, columns = users.whole_log, []
        for kind in self._kinds:
            for memory in self._memories:
                own = dense_rows(log.matrix(log.weights(memory, kind))).gather(1, items)
                columns.append((10 * own).asinh())
            columns.append(_user_sums(log, log.weights(kind=kind)).log1p())
        if log.ordered:  # The number of baskets, against which a count is a rate.
            first = log.pointers[:-1].clamp(max=max(len(log.ages) - 1, 0))
            oldest = torch.cat([log.ages, log.ages.new_zeros(1)])[first] * log.users_with_rows()
            columns.append(oldest.float().log1p()[:, None])
        return columns

    def proposals(self, users: Users) -> Tensor:
        log = users.whole_log
        return dense_rows(log.matrix(log.weights(_MEMORIES[-1])))


class SalesSignal:
    """The item's number of events of each kind, its latest sales, and its rate of repeats."""

    def __init__(self, known: Log) -> None:
        is_target = known.is_target().float()
        counts = [known.item_sums(known.weights(kind=kind)) for kind in range(len(known.targets))]
        self._sold = known.item_sums(is_target * known.weights(_MEMORIES[1]))
        buyers = torch.bincount(known.matrix(is_target).csr.columns, minlength=known.num_items)
        again = (known.item_sums(is_target) - buyers) / (buyers + 5)
        columns = [*counts, self._sold, known.item_sums(is_target * known.weights(_MEMORIES[0]))]
        self._items = torch.stack(
            [*(column.log1p() for column in columns), (10 * again).asinh()], 1
        )
        self.num_features = self._items.size(1)

    def features(self, users: Users, items: Tensor) -> list[Tensor]:
        return list(self._items[items].unbind(2))

    def proposals(self, users: Users) -> Tensor:
        return self._sold.expand(len(users), -1)


class VoteSignal:
    """The votes of the user's rows for their neighbours in ``matrix``, and against the best."""

    num_features = 2

    def __init__(
        self,
        matrix: SparseMatrix,
        repeats: bool,
        memory: float,
        kind: int | None = None,
        *,
        proposes: bool,
    ) -> None:
        self._matrix, self._repeats, self._memory, self._kind = matrix, repeats, memory, kind
        self._proposes = proposes

    def features(self, users: Users, items: Tensor) -> list[Tensor]:
        scores, everyone = self._scores(users), torch.arange(len(users), device=items.device)
        eligible = Eligible(None if self._repeats else users.rows)
        best = mean_of_found(top_k_scores(scores, REFERENCE_DEPTH, everyone, eligible).scores)
        own = scores.gather(1, items)
        return [(100 * own).asinh(), (10 * own / (best + 1e-6)).asinh()]

    def proposals(self, users: Users) -> Tensor | None:
        return self._scores(users) if self._proposes else None

    def _scores(self, users: Users) -> Tensor:
        log = users.whole_log
        return dense_product(log.matrix(log.weights(self._memory, self._kind)), self._matrix)


def _user_sums(log: Log, weights: Tensor) -> Tensor:
    return weights.new_zeros(log.shape[0]).index_add_(0, log.owners, weights)[:, None]
