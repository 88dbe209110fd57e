"""The scorer of ``two-stage``."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_rec._checks import check_count
from pyg_rec._devices import CPU
from pyg_rec._random import generator_for
from pyg_rec._registry import register
from pyg_rec.baselines.linear import LinearScorer
from pyg_rec.data.log import Log
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.topk import PADDING, Eligible, TopK, top_k_scores
from pyg_rec.recipes.two_stage.log_signals import StartSignal, log_signals
from pyg_rec.recipes.two_stage.network import Network
from pyg_rec.recipes.two_stage.order import OrderSignal
from pyg_rec.recipes.two_stage.signals import (
    EmbeddingSignal,
    GraphSignal,
    LinearSignal,
    NearnessSignal,
    Signal,
)
from pyg_rec.recipes.two_stage.users import Users, entry_ages, target_order
from pyg_rec.scoring.base import (
    BaseScorer,
    Context,
    Embeddings,
    Explanation,
    restore_scorer,
    scorer_record,
)
from pyg_rec.scoring.dot import DotScorer
from pyg_rec.scoring.fallback import Served
from pyg_rec.scoring.histories import Histories
from pyg_rec.scoring.ranking import TILE_CANDIDATES, TILE_SCORES, joined, top_k_among
from pyg_rec.scoring.scorer import scorer_on
from pyg_rec.storage.tree import Tree
from pyg_rec.storage.values import checked_floats
from pyg_rec.storage.weights import load_weights, weights_of

_CPU_BLOCK, _GPU_BLOCK = 64, 512
_MAX_SCORES = 8 * TILE_SCORES  # A block holds a score, or a neighbour's weight, for every node.
_VARIANTS_AT_ONCE = 64
_FUSION_OFFSET = 1  # A vote is 1 / (this + a rank). More loses what one signal alone finds.


def signals_of(retriever: DotScorer, linear: LinearScorer, known: Users) -> list[Signal]:
    """A stored network reads their features in this order, so a new signal goes last."""
    directions = F.normalize(retriever.z_item[:, :-1]).contiguous()
    graph, recency = GraphSignal(known), known.ages is not None
    signals: list[Signal] = [EmbeddingSignal(retriever), LinearSignal(linear), graph]
    signals.append(NearnessSignal(directions, recency=recency))
    return [*signals, OrderSignal(known, directions, graph)] if recency else signals


@register
class Ranker(BaseScorer):
    """A network scores a pair from its signals. The retriever decides what may enter a list.

    Args:
        retriever: Its last column is its popularity term.
        linear: A second model of the same interactions.
        ages: As in ``Users``, if the ranker reads order.
        network: Without one, the retriever's order stands.
        log: With one, its signals give features too, and propose candidates.
        repeats: Whether a user's own items may be had again.
    """

    kind: ClassVar[str] = "two-stage"
    num_candidates: int

    def __init__(
        self,
        retriever: DotScorer,
        linear: LinearScorer,
        ages: Tensor | None,
        network: Network | None,
        num_candidates: int,
        log: Log | None = None,
        repeats: bool = False,
    ) -> None:
        self.retriever, self.linear, self.num_candidates = retriever, linear, num_candidates
        self.size, self.device = retriever.size, retriever.device
        self.users = Users(linear.seen, retriever.z_user, ages, log=log).to(self.device)
        self.signals = signals_of(retriever, linear, self.users)
        self.reads_log, self.repeats = log is not None, repeats
        if self.users.log is not None:
            self.signals = [
                StartSignal(retriever),
                *self.signals,
                *log_signals(self.users.log, repeats),
            ]
        if network is None:
            width = sum(signal.num_features for signal in self.signals)
            network = Network(width, generator_for(0)).requires_grad_(False)
        self.network = copy.deepcopy(network).to(self.device)
        self.num_parameters = linear.num_parameters + sum(map(torch.numel, network.parameters()))
        self._index: BaseScorer | None = None  # It retrieves in place of an exact search.

    @torch.no_grad()
    def scores(self, users: Tensor, items: Tensor | None = None) -> Tensor:
        if items is None:
            items = torch.arange(self.size[1]).expand(len(users), -1)
        blocks = [self.network(block) for block in self.feature_blocks(users, items)]
        return torch.cat(blocks) if blocks else torch.empty(items.shape, device=self.device)

    def feature_blocks(self, users: Tensor, items: Tensor) -> Iterator[Tensor]:
        """[some users, M, features], in the order of ``users``."""
        users, items = users.to(self.device), items.to(self.device)
        size = _CPU_BLOCK if users.is_cpu else _GPU_BLOCK
        by_memory = _MAX_SCORES // max(self.linear.size)
        size = max(min(size, by_memory, 2 * TILE_CANDIDATES // max(items.size(1), 1)), 1)
        for start in range(0, len(users) if items.numel() else 0, size):
            block = self.users.take(users[start : start + size]), items[start : start + size]
            columns = [column for signal in self.signals for column in signal.features(*block)]
            yield torch.stack(torch.broadcast_tensors(*columns), dim=2)

    def top_k(self, users: Tensor, k: int, eligible: Eligible) -> TopK:
        depth, lists = min(max(k, self.num_candidates), self.size[1]), []
        for block in users.split(max(TILE_SCORES // depth, 1)):
            found = self.candidates(block, depth, eligible)
            rows = torch.arange(len(block), device=block.device)
            lists.append(top_k_among(self.for_lists(block, found, eligible), rows, found.items, k))
        return joined(lists)

    def candidates(self, users: Tensor, k: int, eligible: Eligible) -> TopK:
        """Return the retriever's lists, fused by reciprocal rank with any other proposals."""
        found = (self._index or self.retriever).top_k(users, min(k, self.size[1]), eligible)
        if not self.reads_log:
            return found
        gains = 1 / (_FUSION_OFFSET + torch.arange(found.items.size(1), device=self.device)).float()
        size, lists = max(min(_CPU_BLOCK, TILE_SCORES // self.size[1]), 1), []
        for block, retrieved in zip(users.split(size), found.items.split(size), strict=True):
            some, proposed = self.users.take(block.to(self.device)), [retrieved]
            for signal in self.signals:
                if (scores := getattr(signal, "proposals", lambda _: None)(some)) is not None:
                    best = top_k_scores(scores.contiguous(), len(gains), block, eligible)
                    proposed.append(best.items.masked_fill(best.scores <= 0, PADDING))
            votes = gains.new_zeros(len(block), self.size[1])
            for items in (part.to(self.device) for part in proposed):
                votes.scatter_add_(1, items.clamp(min=0), gains * (items != PADDING))
            lists.append(top_k_scores(votes, len(gains), block, eligible))
        return joined(lists)

    def for_lists(self, users: Tensor, lists: TopK, eligible: Eligible) -> "Ranker":
        """With ``users`` as its only ones, for whom it has retrieved these lists.

        Exact lists of all their unseen items spare it a second search of the catalogue.
        """
        some = self.users.take(users.to(self.device))
        excluded, allowed = eligible.on(self.device, users)
        is_exact = self._index is None and not self.reads_log and allowed is None
        if is_exact and excluded is not None and excluded.has_entries_of(some.rows):
            some = replace(some, best=lists.scores)
        return self._for_users(some)

    def state(self) -> Tree:
        return {
            "retriever": scorer_record(self.retriever),
            "linear": scorer_record(self.linear),
            "ranker": weights_of(self.network),
            "ages": self.users.ages,
            "num_candidates": int(self.num_candidates),
            **({"log": log.state(), "repeats": self.repeats} if (log := self.users.log) else {}),
        }

    @classmethod
    def from_state(cls, state: Tree, context: Context) -> "Ranker":
        stages: Any = [restore_scorer(state[key], context) for key in ("retriever", "linear")]
        if not (hasattr(stages[0], "with_users") and hasattr(stages[1], "row_scores")):
            raise ValueError("its ranker does not rest on embeddings and a linear model")
        check_count("num_candidates", state["num_candidates"])
        seen, ages = context.seen, state["ages"]
        if ages is not None:
            checked_floats("its order", ages, (seen.num_entries,), torch.float32)
            if not entry_ages(seen, seen.indices()[:, (-ages).argsort()]).equal(ages):
                raise ValueError("its order does not give each of a user's items one place")
        log = Log.from_state(state["log"], seen.shape) if "log" in state else None
        ranker = cls(
            stages[0],
            stages[1],
            ages,
            None,
            state["num_candidates"],
            log,
            bool(state.get("repeats")),
        )
        load_weights(ranker.network, state["ranker"])
        if not all(weight.isfinite().all() for weight in weights_of(ranker.network).values()):
            raise ValueError("its ranker's weights are not all finite")
        return ranker

    def to(self, device: torch.device) -> "Ranker":
        stages = self.retriever.to(device), scorer_on(self.linear, device)
        return Ranker(
            *stages,
            self.users.ages,
            self.network,
            self.num_candidates,
            self.users.log,
            self.repeats,
        )

    def approximate(self) -> "Ranker":
        ranker = copy.copy(self)
        ranker._index = self.retriever.approximate()
        return ranker

    def for_histories(self, histories: Histories) -> "Ranker":
        (rows, log), known, ages = histories, self.users, None
        if known.ages is not None:
            ages = entry_ages(rows, rows.indices() if log is None else target_order(log))
        log = known.log and histories.log_like(known.log)
        return self._for_users(Users(rows, self._folded(rows), ages, log=log))

    def explain(self, user: int, item: int) -> Explanation:
        """An item's term is what the score would lose without it, so the terms may overlap."""
        score = self._score_of(user, item)
        one = self.users.take(torch.tensor([user], device=self.device)).to(CPU)
        offset, terms = one.vectors - self._folded(one.rows), [torch.zeros(0)]
        items = one.items if one.log is None else one.log.items.unique()
        for left_out in items.split(_VARIANTS_AT_ONCE) if len(items) else ():
            variants, kept = (left_out[:, None] != one.items).nonzero().unbind(1)
            pairs, shape = (variants, one.items[kept]), (len(left_out), self.size[1])
            rows = SparseMatrix.from_entries(pairs, one.rows.csr.values[kept], shape)
            ages = None if one.ages is None else one.ages[kept]
            log = one.log and one.log.without_each(left_out)
            lesser = self._for_users(Users(rows, self._folded(rows) + offset, ages, log=log))
            scores = lesser.scores(torch.arange(shape[0]), torch.full((shape[0], 1), item))
            terms.append(score - scores[:, 0].cpu())
        remainders = {"unexplained": score - float(torch.cat(terms).double().sum())}
        return Explanation(score, items, torch.cat(terms), remainders, exact=False)

    def known_users(self) -> Tensor:
        log = self.users.log
        return super().known_users() if log is None else log.users_with_rows().cpu()

    def known_items(self) -> Tensor:
        log = self.users.log
        return super().known_items() if log is None else log.items_with_rows().cpu()

    def item_vectors(self) -> Tensor:
        return self.retriever.cosines.vectors

    def similar_items(self, items: Tensor, k: int, allowed: Tensor | None) -> Served:
        return self.retriever.similar_items(items, k, allowed)

    def embeddings(self) -> Embeddings:
        return Embeddings(self.retriever.z_user, self.retriever.z_item, "retrieval")

    def _for_users(self, users: Users) -> "Ranker":
        ranker = copy.copy(self)
        ranker.users, ranker.size = users.to(self.device), users.rows.shape
        ranker.retriever = self.retriever.with_users(ranker.users.vectors)
        return ranker

    def _folded(self, rows: SparseMatrix) -> Tensor:
        return self.retriever.for_histories(Histories(rows)).z_user.cpu()
