"""The ranker as a ``Scorer``."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor

from pyg_rec.baselines.linear import LinearScorer
from pyg_rec.ops.topk import Eligible, TopK
from pyg_rec.reranking.features import Features
from pyg_rec.reranking.network import Network
from pyg_rec.reranking.people import People
from pyg_rec.scoring.ranking import TILE_CANDIDATES, TILE_SCORES
from pyg_rec.scoring.scorer import DotScorer, scorer_on

_CPU_BLOCK, _GPU_BLOCK = 64, 512
_MAX_SCORES = 8 * TILE_SCORES  # A block holds a score, or a neighbour's weight, for every node.


class Ranker:
    def __init__(self, features: Features, network: Network, people: People) -> None:
        self.features, self.network, self.people = features, network, people

    @property
    def size(self) -> tuple[int, int]:
        return self.people.rows.shape

    @property
    def num_parameters(self) -> int:
        own = sum(part.numel() for part in self.network.parameters())
        return own + getattr(self.features.linear, "num_parameters", 0)

    @property
    def device(self) -> torch.device:
        return self.retriever.device

    @property
    def retriever(self) -> DotScorer:
        return self.features.retriever

    def to(self, device: torch.device) -> "Ranker":
        retriever = self.retriever.to(device)
        linear = cast(LinearScorer, scorer_on(self.features.linear, device))
        people, network = self.people.to(device), copy.deepcopy(self.network).to(device)
        return Ranker(Features(retriever, linear, people), network, people)

    def for_people(self, people: People) -> "Ranker":
        return Ranker(self.features, self.network, people.to(self.device))

    def for_lists(self, users: Tensor, lists: TopK, eligible: Eligible) -> "Ranker":
        """With ``users`` as its only ones, for whom its retriever has made these exact lists.

        Lists of all their unseen items spare it a second search of the catalogue.
        """
        people = self.people.take(users.to(self.device))
        excluded, allowed = eligible.on(self.device, users)
        if allowed is None and excluded is not None and excluded.has_entries_of(people.rows):
            people = replace(people, best=lists.scores)
        return self.for_people(people)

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
        by_memory = _MAX_SCORES // max(self.retriever.size)
        size = max(min(size, by_memory, 2 * TILE_CANDIDATES // max(items.size(1), 1)), 1)
        for start in range(0, len(users) if items.numel() else 0, size):
            block = slice(start, start + size)
            yield self.features(self.people.take(users[block]), items[block])
