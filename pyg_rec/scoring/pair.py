"""Two fitted models, of which one chooses candidates and the other orders them."""

from dataclasses import replace

import torch
from torch import Tensor

from pyg_rec.ops.topk import Eligible, TopK
from pyg_rec.scoring.base import BaseScorer, Explanation
from pyg_rec.scoring.fallback import Fallback, Served
from pyg_rec.scoring.histories import Histories
from pyg_rec.scoring.ranking import TILE_SCORES, joined, top_k_among
from pyg_rec.scoring.scorer import scorer_on


class PairScorer(BaseScorer):
    """The retriever finds items, similar ones included. The ranker scores and explains them.

    The retriever's lists are filled by its own ``fallback``, since a sparse model may have too few
    items.
    """

    num_candidates: int

    def __init__(
        self, retriever: BaseScorer, fallback: Fallback, ranker: BaseScorer, num_candidates: int
    ) -> None:
        self.retriever, self._fallback, self.ranker = retriever, fallback, ranker
        self.size, self.device, self.num_candidates = ranker.size, ranker.device, num_candidates
        self.zero_is_no_evidence = ranker.zero_is_no_evidence
        self.reads_log = retriever.reads_log or ranker.reads_log

    def scores(self, users: Tensor, items: Tensor | None = None) -> Tensor:
        return self.ranker.scores(users, items)

    def to(self, device: torch.device) -> "PairScorer":
        return self._of(scorer_on(self.retriever, device), scorer_on(self.ranker, device))

    def with_ranker(self, ranker: BaseScorer) -> "PairScorer":
        return self._of(self.retriever, ranker)

    def top_k(self, users: Tensor, k: int, eligible: Eligible) -> TopK:
        depth = min(max(k, self.num_candidates), self.size[1])
        found = (
            (block, self._fallback.top_k(self.retriever, block, depth, eligible).items)
            for block in users.split(max(TILE_SCORES // depth, 1))
        )
        return joined(top_k_among(self.ranker, block, items, k) for block, items in found)

    def approximate(self) -> "PairScorer":
        return self._of(self.retriever.approximate(), self.ranker)

    def for_histories(self, histories: Histories) -> "PairScorer":
        retriever, ranker = (one.for_histories(histories) for one in (self.retriever, self.ranker))
        fallback = replace(self._fallback, histories=histories.rows)
        return PairScorer(retriever, fallback, ranker, self.num_candidates)

    def for_sessions(self, users: Tensor, before: Histories, after: Histories) -> "PairScorer":
        stages = self.retriever, self.ranker
        retriever, ranker = (one.for_sessions(users, before, after) for one in stages)
        fallback = replace(self._fallback, histories=after.rows)
        return PairScorer(retriever, fallback, ranker, self.num_candidates)

    def explain(self, user: int, item: int) -> Explanation:
        return self.ranker.explain(user, item)

    def known_users(self) -> Tensor:
        return self.retriever.known_users() | self.ranker.known_users()

    def known_items(self) -> Tensor:
        return self.retriever.known_items()

    def item_vectors(self) -> Tensor:
        return self.retriever.cosines.vectors

    def similar_items(self, items: Tensor, k: int, allowed: Tensor | None) -> Served:
        return self.retriever.similar_items(items, k, allowed)

    def audience(self, items: Tensor, users: Tensor, k: int, had: Eligible) -> TopK:
        """Use the ranker, except for items that only the retriever knows."""
        is_ranked = self.ranker.known_items()[items]
        ranked = self.ranker.audience(items[is_ranked], users, k, had)
        both = joined([ranked, self.retriever.audience(items[~is_ranked], users, k, had)])
        places = (~is_ranked).argsort(stable=True).argsort()
        return TopK(both.scores[places], both.items[places])

    def _of(self, retriever: BaseScorer, ranker: BaseScorer) -> "PairScorer":
        return PairScorer(retriever, self._fallback, ranker, self.num_candidates)
