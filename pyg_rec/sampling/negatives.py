"""Exact draws from the items that a user has not seen, with no rejection loop."""

from functools import cached_property

import torch
from torch import Tensor

from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.search import search_rows
from pyg_rec.ops.topk import PADDING


def draw_below(limits: Tensor, generator: torch.Generator) -> Tensor:
    """A uniform integer in [0, limit) for each limit."""
    uniform = torch.rand(
        limits.shape, dtype=torch.float64, generator=generator, device=limits.device
    )
    return (uniform * limits).long().minimum(limits - 1)


def draw_from_rows(matrix: SparseMatrix, rows: Tensor, generator: torch.Generator) -> Tensor:
    """The column of a uniform entry of each row; no row may be empty."""
    pointers, columns, _ = matrix.csr
    starts = pointers[rows].long()
    return columns[starts + draw_below(pointers[rows + 1] - starts, generator)].long()


class UnseenItems:
    """Each user's unseen items, drawn uniformly or in proportion to ``weights``.

    Items lie end to end on a line, each as long as its integer weight. A draw is a point on what
    is left of the line once the user's own items are cut out. One binary search says how many
    cuts lie before the point, and so where it was on the whole line.
    """

    def __init__(self, seen: SparseMatrix, weights: Tensor | None = None) -> None:
        num_users, num_items = seen.shape
        self._pointers, items = seen.csr.pointers.long(), seen.csr.columns
        if weights is None:
            # Every cut is 1 long, so none needs a table, and the keys are as narrow as the columns.
            self._ends, self._cut_before, self._total = None, None, num_items
            self._cut_before_user = seen.csr.pointers
            keys = items - torch.arange(len(items), dtype=items.dtype, device=items.device)
        else:
            # As fine as keeps running sums within int64.
            resolution = min(2**40, 2**61 // num_users)
            lengths = (weights.double() / weights.sum() * resolution).long().clamp(min=1)
            self._ends, self._total = lengths.cumsum(0), int(lengths.sum())
            self._cut_before = torch.cat([lengths.new_zeros(1), lengths[items].cumsum(0)])
            self._cut_before_user = self._cut_before[self._pointers]
            keys = (self._ends - lengths)[items] - self._cut_before[:-1]
        self._keys = keys.add_(
            self._cut_before_user[:-1].repeat_interleave(
                seen.csr.pointers.diff(), output_size=len(items)
            )
        )
        self._left = self._total - self._cut_before_user.diff().long()

    @property
    def available(self) -> Tensor:
        """Whether each user has any unseen item."""
        return self._left > 0

    def draw(self, users: Tensor, generator: torch.Generator) -> Tensor:
        """One item for each element of ``users``, all of whom must be ``available``."""
        return self._item_at(users, draw_below(self._left[users], generator))

    def draw_distinct(self, users: Tensor, count: int, generator: torch.Generator) -> Tensor:
        """[users, count] uniform draws with no repeat in a row, padded where items run out."""
        left = self._left[users]
        points = left.new_empty(len(users), count)
        for taken in range(count):  # Floyd's algorithm, for all users at once.
            top = left - count + taken
            point = draw_below(top.clamp(min=0) + 1, generator)
            repeated = (points[:, :taken] == point[:, None]).any(1)
            points[:, taken] = torch.where(repeated | (top < 0), top, point)
        items = self._item_at(users[:, None], points.clamp(min=0))
        return items.masked_fill(points < 0, PADDING)

    def _item_at(self, users: Tensor, points: Tensor) -> Tensor:
        cuts = self._cuts_up_to(users, points)
        cut_before = cuts if self._cut_before is None else self._cut_before.take(cuts)
        points = points + cut_before - self._cut_before_user.take(users.long())
        if self._ends is None:
            return points
        return torch.searchsorted(self._ends, points.contiguous(), right=True)

    def _cuts_up_to(self, users: Tensor, points: Tensor) -> Tensor:
        if points.is_cpu:
            return search_rows(self._keys, self._pointers, users, points)
        asked = (users.long() * self._total + points).contiguous()
        return torch.searchsorted(self._keys_end_to_end, asked, right=True)

    @cached_property
    def _keys_end_to_end(self) -> Tensor:
        """Each user's line after the one before, so that one sorted array holds them all."""
        users = torch.repeat_interleave(self._pointers.diff(), output_size=len(self._keys))
        return users * self._total + self._keys


class ListedItems:
    """Draws from each user's own list, such as the pairs labelled 0."""

    def __init__(self, listed: SparseMatrix) -> None:
        self.listed = listed

    @property
    def available(self) -> Tensor:
        return self.listed.row_lengths() > 0

    def draw(self, users: Tensor, generator: torch.Generator) -> Tensor:
        return draw_from_rows(self.listed, users, generator)
