"""One scorer chooses candidates, and another orders them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

import torch
from torch import Tensor

from pyg_rec.ops.topk import Eligible, TopK
from pyg_rec.scoring.ranking import TILE_SCORES, top_k, top_k_among
from pyg_rec.scoring.scorer import Scorer, device_of, scorer_on

Search = Callable[[Scorer, Tensor, int, Eligible], TopK]


@dataclass(frozen=True)
class TwoStageScorer:
    """Its scores are the ranker's. The retriever decides only which items enter a list.

    A ranker that reads the same ``retriever`` itself is told its lists, through ``for_lists``.
    """

    retriever: Scorer
    ranker: Scorer
    num_candidates: int

    @property
    def size(self) -> tuple[int, int]:
        return self.ranker.size

    @property
    def num_parameters(self) -> int:
        return getattr(self.ranker, "num_parameters", 0)

    @property
    def zero_is_no_evidence(self) -> bool:
        return getattr(self.ranker, "zero_is_no_evidence", False)

    @property
    def device(self) -> torch.device:
        return device_of(self.ranker)

    def to(self, device: torch.device) -> "TwoStageScorer":
        stages = scorer_on(self.retriever, device), scorer_on(self.ranker, device)
        return TwoStageScorer(*stages, self.num_candidates)

    def with_ranker(self, ranker: Scorer) -> "TwoStageScorer":
        return replace(self, ranker=ranker)

    def scores(self, users: Tensor, items: Tensor | None = None) -> Tensor:
        return self.ranker.scores(users, items)

    def top_k(self, users: Tensor, k: int, eligible: Eligible, search: Search = top_k) -> TopK:
        depth = min(max(k, self.num_candidates), self.size[1])
        lists = []
        for block in users.split(max(TILE_SCORES // depth, 1)):
            found, ranker = search(self.retriever, block, depth, eligible), self.ranker
            if search is top_k and getattr(ranker, "retriever", None) is self.retriever:
                ranker = cast(Any, ranker).for_lists(block, found, eligible)
                block = torch.arange(len(block), device=block.device)
            lists.append(top_k_among(ranker, block, found.items, k))
        return TopK(*map(torch.cat, zip(*lists, strict=True)))
