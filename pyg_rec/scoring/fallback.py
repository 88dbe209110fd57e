"""Popular items for the places in a list that a model has no evidence for.

Serving and evaluation both make their lists here, so what is measured is what is served. Only the
search runs on the scorer's device. Its finished lists are looked over on the CPU, in NumPy, whose
calls are cheap enough for a single request.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyg_rec._devices import CPU
from pyg_rec.data.matrices import item_degrees
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.memo import memoized
from pyg_rec.ops.topk import PADDING, Eligible, TopK, top_k_scores
from pyg_rec.scoring.components import isolated_rows
from pyg_rec.scoring.ranking import top_k, top_k_among
from pyg_rec.scoring.scorer import Scorer, device_of

# When this many rare items tie for the first place, a list is an arbitrary draw from another user's
# history. The number does not follow k, so that a short list is the start of a long one.
_LONG_TIE = 10
_ROUNDING = 1e-5  # Scores that are equal in exact arithmetic differ by less than this share.
_RARE = 3  # Items with more users than this tie for a reason, as the volumes of a set do.


class Served(NamedTuple):
    """As ``TopK``. ``fallback`` marks the places that popularity filled, which score 0."""

    scores: Tensor
    items: Tensor
    fallback: Tensor

    def first(self, k: int) -> "Served":
        return self if k >= self.items.size(1) else Served(*(part[:, :k] for part in self))

    def to(self, device: torch.device) -> "Served":
        return self if device == self.items.device else Served(*(part.to(device) for part in self))


@dataclass(frozen=True)
class Fallback:
    """Finds the gaps in a model's lists, and fills them with the most popular eligible items.

    A scorer with ``zero_is_no_evidence`` has a gap wherever it scores 0. A ``collaborative`` model
    also knows nothing about a user whose items lead to no others, or whose list is a long tie.
    That does not hold for a scorer that ``reads_log``, to which a user's own rows are evidence.

    Args:
        seen: The pairs that the model was fitted to, on the CPU.
        collaborative: Whether the model learns about a user only from users with the same items.
        histories: The scorer's users, if they are not those of ``seen``.
    """

    seen: SparseMatrix
    collaborative: bool = True
    histories: SparseMatrix | None = None

    def top_k(self, scorer: Scorer, users: Tensor, k: int, eligible: Eligible) -> Served:
        """The scorer's lists, with their gaps filled."""
        if self.collaborative and getattr(scorer, "reads_log", False):
            return replace(self, collaborative=False).top_k(scorer, users, k, eligible)
        # To ask a two-stage model for more than its candidates would change its candidates.
        depth = max(k, min(_LONG_TIE, getattr(scorer, "num_candidates", None) or _LONG_TIE))
        device, users = users.device, users.cpu()

        def lists_of(ranked: Scorer, some: Tensor, length: int) -> TopK:
            return TopK(*map(Tensor.cpu, top_k(ranked, some.to(device), length, eligible)))

        skipped = self._have_nothing_to_rank(users, eligible)
        if skipped.any():
            lists = _with_empty_rows(lists_of(scorer, users[~skipped], depth), skipped)
        else:
            lists = lists_of(scorer, users, depth)
        gaps, unscored = self._gaps(scorer, users, lists)
        served = Served(*lists, torch.from_numpy(gaps)).first(k)
        if not gaps[:, :k].any():
            return served.to(device)
        spare, by_count = torch.empty_like(served.items), served.fallback.any(1)
        is_unscored = torch.from_numpy(unscored)
        if getattr(scorer, "can_be_negative", True):
            # An item that the model has evidence against may lie beyond the end of the list.
            if (rows := by_count & ~is_unscored).any():
                zeros: Scorer = _ZerosByPopularity(scorer, self._degrees.to(device_of(scorer)))
                if with_ranker := getattr(scorer, "with_ranker", None):
                    zeros = with_ranker(zeros)  # The retriever's candidates stay the only ones.
                spare[rows] = lists_of(zeros, users[rows], k).items
            by_count &= is_unscored
        if by_count.any():
            listed = served.items.masked_fill(served.fallback, PADDING)[by_count]
            spare[by_count] = self._popular(users[by_count], listed, eligible)
        return _filled(served, spare).to(device)

    def top_k_among(self, scorer: Scorer, users: Tensor, candidates: Tensor, k: int) -> Served:
        """Rank each user's own ``candidates``, and fill the gaps. All tensors are on the CPU."""
        if self.collaborative and getattr(scorer, "reads_log", False):
            return replace(self, collaborative=False).top_k_among(scorer, users, candidates, k)
        lists = top_k_among(scorer, users, candidates, candidates.size(1))
        gaps = torch.from_numpy(self._gaps(scorer, users, lists)[0]) & (lists.items != PADDING)
        if not gaps.any():
            return Served(*lists, gaps).first(k)
        counts = self._degrees[lists.items].masked_fill(~gaps, -torch.inf)
        spare = top_k_scores(counts, gaps.size(1), users, Eligible(), lists.items)
        return _filled(Served(*lists, gaps), spare.items).first(k)

    def is_isolated(self, users: Tensor) -> np.ndarray:
        """Whether a collaborative model cannot know what else these users would like."""
        if not self.collaborative:
            return np.zeros(len(users), bool)
        return self._isolated[users.numpy()]

    def _have_nothing_to_rank(self, users: Tensor, eligible: Eligible) -> np.ndarray:
        """Mark the isolated users whose own items are all excluded, who need no scoring."""
        skipped = self.is_isolated(users)
        if eligible.excluded is None:
            return np.zeros_like(skipped)
        if skipped.any() and eligible.excluded is not self._rows:
            slots, some = np.flatnonzero(skipped), users[skipped]
            rows, items = self._rows.take_rows(some).indices()
            excluded = eligible.excluded.take_rows(some.to(eligible.excluded.device)).to(CPU)
            skipped[slots[rows[~excluded.contains(rows, items)].numpy()]] = False
        return skipped

    def _gaps(self, scorer: Scorer, users: Tensor, lists: TopK) -> tuple[np.ndarray, np.ndarray]:
        """Mark the places with no evidence, and the users for whom no score is evidence."""
        scores, items = lists.scores.numpy(), lists.items.numpy()
        if getattr(scorer, "zero_is_no_evidence", False):
            # A scorer with no negative scores may omit its zeros, and so end a list early.
            gaps = scores == 0 if getattr(scorer, "can_be_negative", True) else scores <= 0
        else:
            gaps = np.zeros(items.shape, bool)
        unscored = self.is_isolated(users)
        if self.collaborative and scores.shape[1] >= _LONG_TIE:
            first, last = scores[:, 0], scores[:, _LONG_TIE - 1]
            tied = (last >= first - _ROUNDING * abs(first)) & ~gaps[:, 0] & (items[:, 0] != PADDING)
            if tied.any():
                degrees = self._degrees.numpy()
                most = degrees[items[tied, :_LONG_TIE]].max(1)
                least_popular = degrees[self._order.numpy()[:_LONG_TIE]].min()
                unscored[tied] |= (most <= _RARE) & (most < least_popular)
        if unscored.any():
            # The user's own items, where they are eligible and lead the list, do have evidence.
            own = self._rows.contains(users[unscored, None], lists.items[unscored]).numpy()
            gaps[unscored] |= ~np.logical_and.accumulate(own, axis=1)
        return gaps, unscored

    def _popular(self, users: Tensor, listed: Tensor, eligible: Eligible) -> Tensor:
        """Return the most popular eligible items that are not ``listed``, in the same shape."""
        count, k = listed.shape
        excluded, allowed = eligible.on(CPU, users)
        order = self._order if allowed is None else self._order[allowed[self._order]]
        pairs = torch.stack([(listed != PADDING).nonzero()[:, 0], listed[listed != PADDING]])
        if excluded is not None:
            pairs = torch.cat([pairs, excluded.indices()], dim=1)
        taken = SparseMatrix.from_entries(pairs, None, (count, self.seen.shape[1]))
        # A user needs only k popular items, plus as many as are unavailable to them.
        depths = (taken.row_lengths() + k).clamp(max=len(order))
        rows = torch.repeat_interleave(depths)
        items = order[_places_in_rows(rows)]
        free = ~taken.contains(rows, items)
        rows, items = rows[free], items[free]
        ranks = _places_in_rows(rows)
        found = torch.full_like(listed, PADDING)
        return found.index_put_((rows[ranks < k], ranks[ranks < k]), items[ranks < k])

    @property
    def _rows(self) -> SparseMatrix:
        return self.seen if self.histories is None else self.histories

    @cached_property
    def _isolated(self) -> np.ndarray:
        if self.histories is not None:
            return isolated_rows(self.seen, self.histories)
        seen = self.seen
        return memoized(seen.csr.columns, "isolated users", lambda: isolated_rows(seen, seen))

    @property
    def _degrees(self) -> Tensor:
        return memoized(self.seen.csr.columns, "degrees", lambda: item_degrees(self.seen).float())

    @property
    def _order(self) -> Tensor:
        """All items from the most popular, with ties in the order that any list has them."""

        def build() -> Tensor:
            anyone = torch.zeros(1, dtype=torch.int64)
            return top_k_scores(self._degrees[None], self.seen.shape[1], anyone, Eligible())[1][0]

        return memoized(self.seen.csr.columns, "popular order", build)


class _ZerosByPopularity:
    """Ranks only the items that ``scorer`` gives 0, by their numbers of users."""

    zero_is_no_evidence = reads_log = False

    def __init__(self, scorer: Scorer, degrees: Tensor) -> None:
        self._scorer, self._degrees = scorer, degrees
        self.size, self.device = scorer.size, degrees.device

    def scores(self, users: Tensor, items: Tensor | None = None) -> Tensor:
        scores = self._scorer.scores(users, items)
        degrees = self._degrees if items is None else self._degrees[items.to(scores.device)]
        return torch.where(scores == 0, degrees, -torch.inf)


def _with_empty_rows(lists: TopK, empty: np.ndarray) -> TopK:
    shape = len(empty), lists.items.size(1)
    scores, items = lists.scores.new_full(shape, -torch.inf), lists.items.new_full(shape, PADDING)
    scores[~empty], items[~empty] = lists
    return TopK(scores, items)


def _filled(lists: Served, spare: Tensor) -> Served:
    """The places that are marked in each list take its ``spare`` items in turn."""
    gaps = lists.fallback
    items = torch.where(gaps, spare.gather(1, (gaps.cumsum(1) - 1).clamp(min=0)), lists.items)
    is_padding = items == PADDING
    scores = lists.scores.masked_fill(gaps, 0).masked_fill_(is_padding, -torch.inf)
    return Served(scores, items, gaps & ~is_padding)


def _places_in_rows(rows: Tensor) -> Tensor:
    """For sorted ``rows``, how many entries of the same row come before each."""
    return torch.arange(len(rows)) - torch.searchsorted(rows, rows)
