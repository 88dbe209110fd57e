"""From ids and options to a frame of lists, with the policy for whatever is unknown."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyg_rec.baselines.popularity import Popularity
from pyg_rec.ops.memo import derived
from pyg_rec.ops.topk import PADDING, Eligible, TopK
from pyg_rec.scoring.base import BaseScorer
from pyg_rec.scoring.diversity import diversify
from pyg_rec.scoring.fallback import Fallback, Served
from pyg_rec.scoring.histories import Histories
from pyg_rec.scoring.ranking import TILE_CANDIDATES, top_k
from pyg_rec.serving.frames import RECOMMENDATIONS, SIMILAR_ITEMS, id_array, list_frame
from pyg_rec.serving.requests import NewUsers, Options, first, history_rows, look_up
from pyg_rec.serving.state import ModelState

_DIVERSITY_POOL = 100


class Lists:
    def __init__(self, scorer: BaseScorer, state: ModelState, collaborative: bool) -> None:
        self._scorer, self._state = scorer, state
        self._item_ids = id_array(state.items.ids)
        self._has_items = scorer.known_users().numpy()
        self.fallback = Fallback(state.seen, collaborative)

    def for_users(self, users: Any, options: Options) -> pd.DataFrame:
        labels, indices = look_up(self._state.users, users)
        cold = (indices < 0) | ~self._has_items[indices]
        _refuse(options, labels, cold, "the model has no interactions of the user")
        allowed, unknown = options.allowed(self._state.items)
        eligible = Eligible(
            self._state.seen if options.hides_seen(self._state.task) else None, allowed
        )
        known = torch.from_numpy(indices[~cold])
        lists = self._lists(self._scorer, self.fallback, known, eligible, options)
        return self._frame(RECOMMENDATIONS, labels, lists, cold, options, allowed, unknown)

    def for_histories(self, histories: NewUsers, options: Options) -> pd.DataFrame:
        state = self._state
        labels, rows, log, ignored = history_rows(
            histories, state.items, state.is_weighted, state.task
        )
        pointers, columns, _ = rows.csr.numpy()
        if self._scorer.reads_log:
            pointers, columns = log.pointers.numpy(), log.items.numpy()
        known_so_far = np.append(0, self._known_items.numpy()[columns].cumsum())
        cold = np.diff(known_so_far[pointers]) == 0
        _refuse(
            options, labels, cold, "the model has no interactions of any item in the history of"
        )
        allowed, unknown = options.allowed(state.items)
        if cold.any():
            warm = torch.from_numpy(np.flatnonzero(~cold))
            rows, log = rows.take_rows(warm), log.take(warm)
        lists = self._lists(
            self._scorer.for_histories(Histories(rows, log)),
            replace(self.fallback, histories=rows),
            torch.arange(rows.shape[0]),
            Eligible(rows if options.hides_seen(state.task) else None, allowed),
            options,
        )
        return self._frame(
            RECOMMENDATIONS, labels, lists, cold, options, allowed, unknown + ignored
        )

    def for_items(self, items: Any, options: Options) -> pd.DataFrame:
        labels, indices = look_up(self._state.items, items)
        cold = (indices < 0) | ~self._known_items.numpy()[indices]
        _refuse(options, labels, cold, "the model has no interactions of the item")
        allowed, unknown = options.allowed(self._state.items)
        allowed = self._known_items if allowed is None else allowed & self._known_items
        lists = self._scorer.similar_items(torch.from_numpy(indices[~cold]), options.k, allowed)
        return self._frame(SIMILAR_ITEMS, labels, lists, cold, options, allowed, unknown)

    def lacks_evidence(self, user: int, item: int, score: float) -> bool:
        """Whether the user's list could have this item only as a fallback."""
        if (score == 0 and self._scorer.zero_is_no_evidence) or not self._has_items[user]:
            return True
        users, seen = torch.tensor([user]), self._state.seen
        best = self.fallback.top_k(
            self._scorer, users, 1, Eligible(None if self._state.task.repeats else seen)
        )
        return bool(best.fallback.any() and not seen.contains(users, torch.tensor([item])))

    def _lists(
        self,
        scorer: BaseScorer,
        fallback: Fallback,
        users: Tensor,
        eligible: Eligible,
        options: Options,
    ) -> Served:
        k, shortlist = int(options.k), scorer.num_candidates
        if options.index == "faiss":
            scorer = scorer.approximate()
        if not options.diversity:
            return fallback.top_k(scorer, users, k, eligible)
        size = max(k, shortlist) if shortlist else max(2 * k, _DIVERSITY_POOL)
        blocks = [
            self._diversified(fallback.top_k(scorer, block, size, eligible), k, options.diversity)
            for block in users.split(max(TILE_CANDIDATES // size, 1))
        ]
        return Served(*map(torch.cat, zip(*blocks, strict=True)))

    def _diversified(self, pool: Served, k: int, diversity: float) -> Served:
        """Only the items before a list's first fallback are reordered."""
        kept = pool.fallback.cumsum(1) > 0
        own = TopK(pool.scores.masked_fill(kept, -torch.inf), pool.items.masked_fill(kept, PADDING))
        picks = diversify(own, self._scorer.cosines.vectors, k, float(diversity))
        pool, kept = pool.first(k), kept[:, :k]
        scores, items = pool.scores.where(kept, picks.scores), pool.items.where(kept, picks.items)
        return Served(scores, items, pool.fallback)

    def _frame(
        self,
        names: pd.Index,
        labels: Any,
        lists: Served,
        cold: np.ndarray,
        options: Options,
        allowed: Tensor | None,
        unknown_items: int,
    ) -> pd.DataFrame:
        """``lists`` has a row for each of ``labels`` that is not ``cold``."""
        if cold.any():
            anyone = torch.zeros(1, dtype=torch.int64)
            scores, items = top_k(self._popularity, anyone, options.k, Eligible(None, allowed))
            scores, items = scores.to(lists.scores).repeat(len(cold), 1), items.repeat(len(cold), 1)
            fallback = torch.ones_like(items, dtype=torch.bool)
            scores[~cold], items[~cold], fallback[~cold] = lists
            lists = Served(scores, items, fallback)
        if options.unknown == "skip":
            lists.items.masked_fill_(lists.fallback.cumsum(1) > 0, PADDING)
        frame = list_frame(names, labels, self._item_ids, lists)
        frame.attrs["unknown_items"] = unknown_items
        return frame

    @derived
    def _known_items(self) -> Tensor:
        return self._scorer.known_items()

    @derived
    def _popularity(self) -> Popularity:
        return Popularity(self._state.seen)


def _refuse(options: Options, labels: Any, cold: np.ndarray, message: str) -> None:
    if options.unknown == "error" and cold.any():
        raise KeyError(f"{message} {first(labels, cold)!r}")
