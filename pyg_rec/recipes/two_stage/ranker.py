"""The scorer of ``two-stage``."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_rec._checks import check_count
from pyg_rec._devices import CPU
from pyg_rec._random import generator_for
from pyg_rec._registry import register
from pyg_rec.data.log import Log
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.memo import derived
from pyg_rec.ops.topk import Eligible, TopK
from pyg_rec.recipes.two_stage.candidates import fused
from pyg_rec.recipes.two_stage.models import Models
from pyg_rec.recipes.two_stage.network import Network
from pyg_rec.recipes.two_stage.users import Users, entry_ages, target_order
from pyg_rec.scoring.base import (
    BaseScorer,
    Context,
    Embeddings,
    Explanation,
)
from pyg_rec.scoring.fallback import Served
from pyg_rec.scoring.histories import Histories
from pyg_rec.scoring.ranking import TILE_CANDIDATES, TILE_SCORES, joined, top_k_among
from pyg_rec.storage.tree import Tree
from pyg_rec.storage.weights import load_weights, weights_of

_CPU_BLOCK, _GPU_BLOCK = 64, 512
_MAX_SCORES = 8 * TILE_SCORES  # A block holds a score, or a neighbour's weight, for every node.
_VARIANTS_AT_ONCE = 64
# An explanation reads the whole history again for each item that it leaves out.
_MAX_EXPLAIN_EVENTS, _MIN_EXPLAIN_ITEMS = 500_000, 20


@register
class Ranker(BaseScorer):
    """Retrieve candidates, and score each with a network over the signals' features.

    If there is a content model, it alone serves the users who have no items, or only new items.

    Args:
        network: The trained network. With ``None``, the ranker keeps the retriever's order.
    """

    kind: ClassVar[str] = "two-stage"
    num_candidates: int

    def __init__(self, models: Models, network: Network | None, num_candidates: int) -> None:
        self.models, self.num_candidates = models, num_candidates
        self.retriever, self.linear = models.retriever, models.linear
        self.size, self.device = self.retriever.size, self.retriever.device
        self.users = models.users().to(self.device)
        self.signals, self.content_signal = models.signals(self.users), models.content_signal()
        self.signals += [self.content_signal] if self.content_signal else []
        self.content: BaseScorer | None = models.content
        self.reads_log = models.log is not None and models.log.is_whole
        self._proposers = [one.proposals for one in self.signals if hasattr(one, "proposals")]
        self.num_features = sum(signal.num_features for signal in self.signals)
        if network is None:
            network = Network(self.num_features, generator_for(0)).requires_grad_(False)
        elif len(network.low) != self.num_features:
            raise ValueError(
                "the ranker of two-stage was trained on other signals than this graph provides; "
                "read both graphs with the same time column, event types and feature tables"
            )
        self.network = copy.deepcopy(network).to(self.device)
        learned = [*network.parameters(), *getattr(models.sequence, "weights", {}).values()]
        self.num_parameters = self.linear.num_parameters + sum(map(torch.numel, learned))
        self._index: BaseScorer | None = None  # An approximate index that replaces exact search.

    @torch.no_grad()
    def scores(self, users: Tensor, items: Tensor | None = None) -> Tensor:
        if items is None:
            items = torch.arange(self.size[1]).expand(len(users), -1)
        signal, blocks = self.content_signal, []
        for block in self.feature_blocks(users, items):
            blocks.append(self.network(block) + (0 if signal is None else signal.priors(block)))
        scores = torch.cat(blocks) if blocks else torch.empty(items.shape, device=self.device)
        if self.content is not None and (rows := self._needs_content[users.cpu()]).any():
            scores[rows] = self.content.scores(users[rows], items[rows]).to(scores)
        return scores

    def feature_blocks(self, users: Tensor, items: Tensor) -> Iterator[Tensor]:
        """Yield [block of users, M, features], in the order of ``users``."""
        users, items = users.to(self.device), items.to(self.device)
        size = max(min(self._block_size(), 2 * TILE_CANDIDATES // max(items.size(1), 1)), 1)
        for start in range(0, len(users) if items.numel() else 0, size):
            some, block = self.users.take(users[start : start + size]), items[start : start + size]
            columns: list[Tensor] = []
            for signal in self.signals:
                if signal is self.content_signal:
                    columns = signal.without_evidence(columns, some, block)
                columns += signal.features(some, block)
            yield torch.stack(torch.broadcast_tensors(*columns), dim=2)

    def top_k(self, users: Tensor, k: int, eligible: Eligible) -> TopK:
        if self.content is None or not (rows := self._needs_content[users.cpu()]).any():
            return self._ranked(users, k, eligible)
        parts = [self.content.top_k(users[rows], k, eligible)]
        parts += [] if rows.all() else [self._ranked(users[~rows], k, eligible)]
        places = (~rows).argsort(stable=True).argsort()
        return TopK(*(part[places] for part in joined(parts)))

    def _ranked(self, users: Tensor, k: int, eligible: Eligible) -> TopK:
        depth, lists = min(max(k, self.num_candidates), self.size[1]), []
        for block in users.split(max(TILE_SCORES // depth, 1)):
            found = self.candidates(block, depth, eligible)
            rows = torch.arange(len(block), device=block.device)
            lists.append(top_k_among(self.for_lists(block, found, eligible), rows, found.items, k))
        return joined(lists)

    def candidates(self, users: Tensor, k: int, eligible: Eligible) -> TopK:
        """Return the retriever's lists, fused by reciprocal rank with any other proposals."""
        found = (self._index or self.retriever).top_k(users, min(k, self.size[1]), eligible)
        if not self._proposers:
            return found
        size, lists = self._block_size(), []
        for block, retrieved in zip(users.split(size), found.items.split(size), strict=True):
            some = self.users.take(block.to(self.device))
            proposals = (one for propose in self._proposers for one in propose(some))
            retrieved, votes = retrieved.to(self.device), self.models.retriever_votes
            lists.append(fused(retrieved, votes, proposals, block, eligible, self.size[1]))
        return joined(lists)

    def for_lists(self, users: Tensor, lists: TopK, eligible: Eligible) -> "Ranker":
        """Return a ranker for only ``users``, whose retrieved candidates are ``lists``.

        If those are the exact top scores among all unseen items, they are reused, which saves a
        second search of the catalogue.
        """
        some = self.users.take(users.to(self.device))
        excluded, allowed = eligible.on(self.device, users)
        is_exact = self._index is None and not self._proposers and allowed is None
        if is_exact and excluded is not None and excluded.has_entries_of(some.rows):
            some = replace(some, best=lists.scores)
        return self._for_users(some)

    def state(self) -> Tree:
        own = {"ranker": weights_of(self.network), "num_candidates": int(self.num_candidates)}
        return self.models.state() | own

    @classmethod
    def from_state(cls, state: Tree, context: Context) -> "Ranker":
        check_count("num_candidates", state["num_candidates"])
        ranker = cls(Models.from_state(state, context), None, state["num_candidates"])
        load_weights(ranker.network, state["ranker"])
        if not all(weight.isfinite().all() for weight in weights_of(ranker.network).values()):
            raise ValueError("its ranker's weights are not all finite")
        return ranker

    def to(self, device: torch.device) -> "Ranker":
        return Ranker(self.models.to(device), self.network, self.num_candidates)

    def approximate(self) -> "Ranker":
        ranker = copy.copy(self)
        ranker._index = self.retriever.approximate()
        return ranker

    def for_histories(self, histories: Histories) -> "Ranker":
        (rows, log), known, ages = histories, self.users, None
        if known.ages is not None:
            ages = entry_ages(rows, rows.indices() if log is None else target_order(log))
        log = known.log and histories.log_like(known.log)
        ranker = self._for_users(self._unseen_users(rows, self._folded(rows), ages, log))
        if self.models.content is not None:
            ranker.content = self.models.content.for_histories(histories)
        return ranker

    def explain(self, user: int, item: int) -> Explanation:
        """Credit each item with the score that is lost without it. These terms may overlap."""
        if self.content is not None and self._needs_content[user]:
            return self.content.explain(user, item)
        score = self._score_of(user, item)
        one = self.users.take(torch.tensor([user], device=self.device)).to(CPU)
        offset, terms = one.vectors - self._folded(one.rows), [torch.zeros(0)]
        items = self._items_to_leave_out(one, item)
        for left_out in items.split(_VARIANTS_AT_ONCE) if len(items) else ():
            variants, kept = (left_out[:, None] != one.items).nonzero().unbind(1)
            pairs, shape = (variants, one.items[kept]), (len(left_out), self.size[1])
            rows = SparseMatrix.from_entries(pairs, one.rows.csr.values[kept], shape)
            ages = None if one.ages is None else one.ages[kept]
            log = one.log and one.log.without_each(left_out)
            ablated = self._for_users(
                self._unseen_users(rows, self._folded(rows) + offset, ages, log)
            )
            scores = ablated.scores(torch.arange(shape[0]), torch.full((shape[0], 1), item))
            terms.append(score - scores[:, 0].cpu())
        remainders = {"unexplained": score - float(torch.cat(terms).double().sum())}
        return Explanation(score, items, torch.cat(terms), remainders, exact=False)

    def known_users(self) -> Tensor:
        known, log, content = super().known_users(), self.users.log, self.models.content
        known = known if log is None else known | log.users_with_rows().cpu()
        return known if content is None else known | content.known_users()

    def known_items(self) -> Tensor:
        known, log, content = super().known_items(), self.users.log, self.models.content
        known = known if log is None else known | log.items_with_rows().cpu()
        return known if content is None else known | content.known_items()

    def item_vectors(self) -> Tensor:
        vectors = self.retriever.cosines.vectors
        signal, content = self.content_signal, self.models.content
        if signal is None or content is None:
            return vectors
        is_new = signal.is_unsold.cpu()[:, None]
        predicted = content.items.ridge((vectors * ~is_new).to(self.device)).cpu()
        return torch.where(is_new, F.normalize(predicted), vectors)

    def similar_items(self, items: Tensor, k: int, allowed: Tensor | None) -> Served:
        """Use the embeddings among sold items, and the content features for unsold ones.

        A sold item also uses the features if ``allowed`` has no sold item.
        """
        if self.content_signal is None or self.models.content is None:
            return self.retriever.similar_items(items, k, allowed)
        is_old = ~self.content_signal.is_unsold.cpu()
        old = is_old if allowed is None else allowed & is_old
        rows = is_old[items] & old.any()
        parts = (
            self.models.content.similar_items(items[~rows], k, allowed),
            self.retriever.similar_items(items[rows], k, old),
        )
        places = rows.argsort(stable=True).argsort()
        return Served(*(torch.cat(pair)[places] for pair in zip(*parts, strict=True)))

    def embeddings(self) -> Embeddings:
        return Embeddings(self.retriever.z_user, self.retriever.z_item, "retrieval")

    def _items_to_leave_out(self, one: Users, item: int) -> Tensor:
        """Return a user's items, or of a long history only the latest and the most similar."""
        log = one.log
        events = one.items if log is None else log.items
        items, slots = events.unique(return_inverse=True)
        count = max(_MAX_EXPLAIN_EVENTS // max(len(events), 1), _MIN_EXPLAIN_ITEMS)
        if len(items) <= count:
            return items
        vectors = self.retriever.cosines.vectors
        ranks = (-vectors[items] @ vectors[item]).argsort(stable=True).argsort()
        ages = one.ages if log is None else log.ages
        if ages is not None and ages.any():
            latest = ages.new_zeros(len(items))
            latest.scatter_reduce_(0, slots, ages, "amin", include_self=False)
            ranks = ranks.minimum(latest.argsort(stable=True).argsort())
        ranks[items == item] = -1  # Its own views and purchases count, whatever its embedding is.
        return items[ranks.argsort(stable=True)[:count]]

    def _block_size(self) -> int:
        size = _CPU_BLOCK if self.device == CPU else _GPU_BLOCK
        return max(min(size, _MAX_SCORES // max(self.linear.size)), 1)

    @derived
    def _needs_content(self) -> Tensor:
        """A mask, on the CPU, of the users who have no item with any interactions."""
        rows = self.users.log or self.users
        owners, items = rows.owners, rows.items
        if self.content_signal is not None:
            owners = owners[~self.content_signal.is_new[items]]
        return torch.bincount(owners, minlength=len(self.users)).cpu() == 0

    def _unseen_users(
        self, rows: SparseMatrix, vectors: Tensor, ages: Tensor | None, log: Log | None
    ) -> Users:
        sequence = self.models.sequence
        encoded = sequence.encode(log) if sequence and log else None
        return Users(rows, vectors, ages, None, log, encoded)

    def _for_users(self, users: Users) -> "Ranker":
        ranker = copy.copy(self)
        ranker.users, ranker.size = users.to(self.device), users.rows.shape
        ranker.content = None  # Its users are not these.
        vars(ranker).pop("_needs_content", None)
        ranker.retriever = self.retriever.with_users(ranker.users.vectors)
        return ranker

    def _folded(self, rows: SparseMatrix) -> Tensor:
        return self.retriever.for_histories(Histories(rows)).z_user.cpu()
