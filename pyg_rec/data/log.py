"""Each user's events of every type, with repeats and order, in the form that models read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import torch
from torch import Tensor

from pyg_rec._checks import check_indices
from pyg_rec.data.graph import EDGE, Task, all_rows, baskets, event_types, graph_size, is_ordered
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.memo import memoized

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


class Windows(NamedTuple):
    """[B, L] tensors of the events before a given one, oldest first, left-padded with item -1."""

    items: Tensor
    ages: Tensor
    is_target: Tensor


@dataclass(frozen=True)
class Log:
    """Hold a row for each event, sorted by user and then from oldest to newest.

    Attributes:
        pointers: Where each user's rows start, and where the last user's end.
        kinds: The event type of each row, as a position in ``targets``.
        ages: For each row, how many of the user's baskets came later; 0 if the log has no order.
        targets: Whether each event type is one to predict.
    """

    pointers: Tensor
    items: Tensor
    kinds: Tensor
    ages: Tensor
    num_items: int
    targets: tuple[bool, ...]
    ordered: bool

    @classmethod
    def of(cls, graph: HeteroData) -> Self:
        """Return the graph's events. If it keeps none, each user-item pair is one event."""
        stores = [graph[edge_type] for edge_type in event_types(graph) or [EDGE]]
        sources = [
            store.get(key) for store in stores for key in ("edge_index", "time", "row_order")
        ]
        key = "log", graph_size(graph), is_ordered(graph), (task := Task.of(graph)).targets
        return memoized(sources[0], key, lambda: cls.of_rows(all_rows(graph), task), *sources[1:])

    @classmethod
    def of_rows(cls, rows: HeteroData, task: Task) -> Self:
        return cls.of_columns(rows[EDGE], task, graph_size(rows), ordered=is_ordered(rows))

    @classmethod
    def of_columns(
        cls, rows: Mapping[str, Tensor], task: Task, size: tuple[int, int], *, ordered: bool
    ) -> Self:
        """``rows`` are edge attributes, as ``joined_rows`` gives them."""
        (num_users, num_items), (order, basket) = size, baskets(rows)
        users, items = rows["edge_index"][:, order]
        pointers = torch.searchsorted(users.contiguous(), torch.arange(num_users + 1))
        ages = (basket[pointers[users + 1] - 1] - basket) * ordered
        kinds, targets = rows["kind"][order], task.target_flags
        return cls(pointers, items.clone(), kinds, ages, num_items, targets, ordered)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.pointers) - 1, self.num_items

    @cached_property
    def owners(self) -> Tensor:
        return torch.repeat_interleave(self.pointers.diff(), output_size=len(self.items))

    def weights(self, decay: float = 1.0, kind: int | None = None) -> Tensor:
        """Return ``decay ** age`` for each row, and 0 for the rows that are not of ``kind``."""
        weights = (decay ** self.ages.float()).clamp(min=1e-12)  # Subnormal numbers add slowly.
        return weights if kind is None else weights * (self.kinds == kind)

    def is_target(self) -> Tensor:
        return torch.tensor(self.targets, device=self.kinds.device)[self.kinds]

    def matrix(self, weights: Tensor) -> SparseMatrix:
        """Return [users, items], with the sum of each pair's ``weights``, where that is not 0."""
        kept = weights.nonzero()[:, 0]
        pairs = self.owners[kept], self.items[kept]
        return SparseMatrix.from_entries(pairs, weights[kept].float(), self.shape)

    def item_sums(self, weights: Tensor) -> Tensor:
        return weights.new_zeros(self.num_items).index_add_(0, self.items, weights)

    def users_with_rows(self) -> Tensor:
        """Return a mask of the users who have an event of any type."""
        return self.pointers.diff() > 0

    def items_with_rows(self) -> Tensor:
        """Return a mask of the items that have an event of any type."""
        return self.item_sums(self.weights()) > 0

    def basket_starts(self) -> Tensor:
        """Return the first row of each row's basket. With no order, each row is its own."""
        rows, is_first = (
            torch.arange(len(self.items)),
            torch.ones(len(self.items), dtype=torch.bool),
        )
        if self.ordered:
            is_first[1:] = (self.owners.diff() != 0) | (self.ages.diff() != 0)
        return (rows * is_first).cummax(0).values

    def windows(self, users: Tensor, ends: Tensor, length: int) -> Windows:
        """Return the last ``length`` rows of each user that come before the row ``ends``."""
        rows = ends[:, None] + torch.arange(-length, 0)
        is_padding = rows < self.pointers[users, None]
        if len(self.items) == 0:
            return Windows(torch.full_like(rows, -1), torch.zeros_like(rows), ~is_padding)
        rows = rows.clamp(min=0)
        ages, is_target = self.ages[rows], torch.tensor(self.targets)[self.kinds[rows]]
        ages = (ages - ages[:, -1:]).masked_fill(is_padding, 0)
        return Windows(self.items[rows].masked_fill(is_padding, -1), ages, is_target & ~is_padding)

    def latest(self, users: Tensor, length: int) -> Windows:
        return self.windows(users, self.pointers[users + 1], length)

    def shuffled(self, generator: torch.Generator) -> Self:
        """Return the log with each user's rows in a random order."""
        keys = self.owners + torch.rand(len(self.items), generator=generator, dtype=torch.float64)
        return self._at(keys.argsort(), self.pointers)

    def take(self, users: Tensor) -> Self:
        starts = self.pointers[users]
        lengths = self.pointers[users + 1] - starts
        pointers = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
        rows = torch.repeat_interleave(starts - pointers[:-1], lengths)
        return self._at(rows + torch.arange(len(rows), device=rows.device), pointers)

    def without_each(self, items: Tensor) -> Self:
        """Return, for a log of one user, a copy of that user without each of ``items``."""
        variants, rows = (items[:, None] != self.items).nonzero().unbind(1)
        return self._at(
            rows, torch.searchsorted(variants.contiguous(), torch.arange(len(items) + 1))
        )

    def to(self, device: torch.device) -> Self:
        moved = {name: getattr(self, name).to(device) for name in _TENSORS}
        return replace(self, **moved)

    def state(self) -> dict[str, object]:
        tensors = {name: getattr(self, name).int() for name in _TENSORS[1:]}
        return {
            "pointers": self.pointers,
            **tensors,
            "targets": self.targets,
            "ordered": self.ordered,
        }

    @classmethod
    def from_state(cls, state: dict, shape: tuple[int, int]) -> Self:
        pointers, items, kinds, ages = (state[name].long() for name in _TENSORS)
        targets, count = tuple(map(bool, state["targets"])), len(items)
        for name, values, end in (("items", items, shape[1]), ("kinds", kinds, len(targets))):
            check_indices(f"its log's {name}", values, end)
        spans_all = pointers.shape == (shape[0] + 1,) and (pointers[0], pointers[-1]) == (0, count)
        is_sound = spans_all and items.shape == kinds.shape == ages.shape == (count,)
        if not is_sound or (pointers.diff() < 0).any() or (ages < 0).any():
            raise ValueError("its log does not divide its rows among the users")
        return cls(pointers, items, kinds, ages, shape[1], targets, bool(state["ordered"]))

    def _at(self, rows: Tensor, pointers: Tensor) -> Self:
        return replace(
            self,
            pointers=pointers,
            items=self.items[rows],
            kinds=self.kinds[rows],
            ages=self.ages[rows],
        )


_TENSORS = ("pointers", "items", "kinds", "ages")
