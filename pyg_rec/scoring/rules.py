"""A scorer's lists under a request's rules: filters, candidates, caps and diversity."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pyg_rec._devices import CPU
from pyg_rec.ops.matrix import Csr, SparseMatrix
from pyg_rec.ops.topk import PADDING, Eligible, TopK
from pyg_rec.scoring.base import BaseScorer
from pyg_rec.scoring.caps import Caps
from pyg_rec.scoring.diversity import diversify
from pyg_rec.scoring.fallback import Fallback, Served
from pyg_rec.scoring.item_vectors import Cosines
from pyg_rec.scoring.ranking import TILE_CANDIDATES, TILE_SCORES, users_per_tile

_DIVERSITY_POOL = 100
_CAPPED_POOL = 4  # Times k.
_LONGEST_SCANNED = 100  # A search that keeps to caps looks through its list for each item it meets.

Part = tuple[Tensor, Served]  # Some rows of a batch, and their lists.


@dataclass(frozen=True)
class Rules:
    """What a request asks of its lists, by index. Each matrix has a row for each list.

    Attributes:
        allowed: A mask of the items that may be in any list.
        blocked: The items that a list may not have.
        candidates: The only items that a list may have.
        cosines: How alike the items are, if there is ``diversity``.
        approximate: Whether to search an index.
    """

    k: int
    allowed: Tensor | None = None
    blocked: SparseMatrix | None = None
    candidates: SparseMatrix | None = None
    caps: Caps | None = None
    diversity: float = 0.0
    cosines: Cosines | None = None
    approximate: bool = False

    @property
    def is_per_user(self) -> bool:
        return self.blocked is not None or self.candidates is not None

    def take(self, rows: Tensor) -> "Rules":
        """Return the rules for the lists ``rows``, which are in ascending order."""
        own = self.blocked or self.candidates
        if own is None or len(rows) == own.shape[0]:
            return self
        blocked, candidates = (m and m.take_rows(rows) for m in (self.blocked, self.candidates))
        return replace(self, blocked=blocked, candidates=candidates)

    def lists(
        self, scorer: BaseScorer, fallback: Fallback, users: Tensor, seen: SparseMatrix | None
    ) -> Served:
        """Return a list for each of ``users``. ``seen`` has a row for each user of the scorer."""
        searcher = scorer.approximate() if self.approximate else scorer
        if self.candidates is not None:
            return self._among(scorer, fallback, users, self._eligible_candidates(users, seen))
        eligible = Eligible(seen, self.allowed)
        if self.blocked is not None:
            own = self.blocked if seen is None else _union(self.blocked, seen.take_rows(users))
            eligible = Eligible(_at_rows(own, users, scorer.size[0]), self.allowed)
        if self.caps is None and not self.diversity:
            return fallback.top_k(searcher, users, self.k, eligible)
        k, depth, parts = min(self.k, scorer.size[1]), self._depth(scorer), []
        if self.caps is not None:
            k = min(k, self.caps.capacity)
            if not self.diversity and k <= _LONGEST_SCANNED and _heeds_caps(searcher):
                eligible = replace(eligible, caps=self.caps.classes)
                depth = min(2 * k, self.caps.capacity) if self.caps.overlap else k
        tile = TILE_CANDIDATES if self.diversity else TILE_SCORES
        for rows in torch.arange(len(users)).split(max(tile // depth, 1)):
            pool = fallback.top_k(searcher, users[rows], depth, eligible)
            lists = self._chosen(pool, k, depth)
            if self.caps is not None:
                self._fill(lists, _short_rows(lists, pool), scorer, fallback, users[rows], eligible)
            parts.append((rows, lists))
        return gathered(parts, len(users))

    def _depth(self, scorer: BaseScorer) -> int:
        """How many of the best items a list is chosen from, at first."""
        if scorer.num_candidates:  # To ask for more than its candidates would change them.
            return max(self.k, scorer.num_candidates)
        return max(2 * self.k, _DIVERSITY_POOL) if self.diversity else _CAPPED_POOL * self.k

    def _chosen(self, pool: Served, k: int, depth: int) -> Served:
        """Diversity reorders the first ``depth`` items, as far as a list's first fallback."""
        if not self.diversity:
            return pool.first(k) if self.caps is None else self.caps.keep(pool, k)
        assert self.cosines is not None
        stays = (pool.fallback.cumsum(1) > 0) | (torch.arange(pool.items.size(1)) >= depth)
        own = _without(pool, stays).first(depth)
        picks = diversify(TopK(*own[:2]), self.cosines.vectors, k, self.diversity, self.caps)
        picked = Served(*picks, torch.zeros_like(picks.items, dtype=torch.bool))
        if self.caps is not None:
            return self.caps.keep(_side_by_side(picked, _without(pool, ~stays)), k)
        parts = zip(pool.first(k), picked, strict=True)
        return Served(*(part.where(stays[:, :k], pick) for part, pick in parts))

    def _fill(
        self,
        lists: Served,
        short: Tensor,
        scorer: BaseScorer,
        fallback: Fallback,
        users: Tensor,
        eligible: Eligible,
    ) -> None:
        """Search again for the ``short`` lists, among the items that their caps still admit.

        Each search adds at least one item to each list, so a large group costs one more search,
        whatever its size.
        """
        assert self.caps is not None
        k, depth = lists.items.size(1), self._depth(scorer)
        for block in short.split(users_per_tile(scorer.size[1])) if len(short) else ():
            rows = block
            for _ in range(k):
                own = eligible.on(CPU, users[rows])
                closed, is_open = self.caps.closed_items(lists.items[rows], *own)
                rest = Eligible(_at_rows(closed, users[rows], scorer.size[0]), self.allowed)
                if not len(rows := rows[is_open]):
                    break
                pool = fallback.top_k(scorer, users[rows], depth, rest)
                longer = self.caps.keep(_side_by_side(_rows_of(lists, rows), pool), k)
                _put(lists, rows, longer)
                if not len(rows := rows[_short_rows(longer, pool)]):
                    break
        if scorer.num_candidates and not self.diversity and len(short):
            # A ranker may prefer an item that was retrieved later.
            rows = short[~lists.fallback[short].any(1)]
            order = lists.scores[rows].argsort(dim=1, descending=True, stable=True)
            _put(lists, rows, Served(*(part[rows].gather(1, order) for part in lists)))

    def _eligible_candidates(self, users: Tensor, seen: SparseMatrix | None) -> SparseMatrix:
        assert self.candidates is not None
        rows, items = pairs = self.candidates.indices()
        kept = torch.ones(len(items), dtype=torch.bool)
        if self.allowed is not None:
            kept &= self.allowed[items]
        if self.blocked is not None:
            kept &= ~self.blocked.contains(rows, items)
        if seen is not None:
            kept &= ~seen.contains(users[rows], items)
        return SparseMatrix.from_entries(pairs[:, kept], None, self.candidates.shape)

    def _among(
        self, scorer: BaseScorer, fallback: Fallback, users: Tensor, candidates: SparseMatrix
    ) -> Served:
        depth, parts = self._depth(scorer), []
        for rows, items in _padded_rows(candidates):
            pool = fallback.top_k_among(scorer, users[rows], items, items.size(1))
            parts.append((rows, self._chosen(pool, min(self.k, items.size(1)), depth)))
        return gathered(parts, len(users))


def gathered(parts: Sequence[Part], count: int) -> Served:
    """Return ``count`` lists, of which those in no part are empty. A part's rows are ascending."""
    if len(parts) == 1 and len(parts[0][0]) == count:
        return parts[0][1]
    shape = count, max((lists.items.size(1) for _, lists in parts), default=1)
    dtype = parts[0][1].scores.dtype if parts else torch.float32
    scores, items = torch.full(shape, -torch.inf, dtype=dtype), torch.full(shape, PADDING)
    whole = Served(scores, items, torch.zeros(shape, dtype=torch.bool))
    for rows, lists in parts:
        _put(whole, rows, lists)
    return whole


def _union(one: SparseMatrix, other: SparseMatrix) -> SparseMatrix:
    """Return the entries of both. SciPy merges the sorted rows, but would drop a sum of 0."""
    left, right = (m.with_values(torch.ones(m.num_entries)).to_scipy() for m in (one, other))
    both = left + right
    return SparseMatrix(
        Csr(*map(torch.from_numpy, (both.indptr, both.indices, both.data))), one.shape
    )


def _heeds_caps(scorer: BaseScorer) -> bool:
    """Whether the scorer's search can apply caps: a CPU dot product with no fallback at 0."""
    return hasattr(scorer, "catalogue") and scorer.device == CPU and not scorer.zero_is_no_evidence


def _at_rows(matrix: SparseMatrix, rows: Tensor, height: int) -> SparseMatrix:
    """Return a taller matrix, whose ``rows`` are those of ``matrix``. Repeated rows are equal."""
    distinct, first = np.unique(rows.numpy(), return_index=True)
    if not np.array_equal(distinct, rows.numpy()):
        matrix = matrix.take_rows(torch.from_numpy(first))
    pointers = np.repeat(matrix.csr.pointers.numpy(), np.diff(np.r_[-1, distinct, height]))
    csr = matrix.csr._replace(pointers=torch.from_numpy(pointers))
    return SparseMatrix(csr, (height, matrix.shape[1]))


def _padded_rows(matrix: SparseMatrix) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield rows of about one length, with their columns as a bounded tile. None is empty."""
    lengths = matrix.row_lengths()
    sizes = lengths.double().log2().ceil()
    for size in sizes[lengths > 0].unique().tolist():
        for rows in (sizes == size).nonzero()[:, 0].split(max(TILE_CANDIDATES >> int(size), 1)):
            is_entry = torch.arange(int(lengths[rows].max())) < lengths[rows, None]
            columns = matrix.take_rows(rows).csr.columns.long()
            yield rows, torch.full(is_entry.shape, PADDING).masked_scatter_(is_entry, columns)


def _short_rows(lists: Served, pool: Served) -> Tensor:
    """The lists that are not full, though more items may lie beyond the end of their pool."""
    return ((lists.items[:, -1] == PADDING) & (pool.items[:, -1] != PADDING)).nonzero()[:, 0]


def _without(lists: Served, mask: Tensor) -> Served:
    scores, items, fallback = lists
    return Served(scores.masked_fill(mask, -torch.inf), items.masked_fill(mask, PADDING), fallback)


def _side_by_side(left: Served, right: Served) -> Served:
    return Served(*(torch.cat(pair, dim=1) for pair in zip(left, right, strict=True)))


def _rows_of(lists: Served, rows: Tensor) -> Served:
    return Served(*(part[rows] for part in lists))


def _put(whole: Served, rows: Tensor, lists: Served) -> None:
    for target, part in zip(whole, lists, strict=True):
        target[rows, : part.size(1)] = part.to(target.dtype)
