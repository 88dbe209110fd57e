"""The recipes ``frequent`` and ``transitions``, which count the events of a log."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor

from pyg_rec._checks import check_count, check_number
from pyg_rec._devices import CPU
from pyg_rec._registry import register
from pyg_rec._wording import argument
from pyg_rec.baselines.item_knn import stored_neighbors
from pyg_rec.baselines.transitions import transition_matrix
from pyg_rec.data.graph import Task, has_log, is_ordered
from pyg_rec.data.log import Log
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.sparse_product import dense_product, dense_rows
from pyg_rec.recipes.base import Cost, Fitted, Recipe, Space, Statistics
from pyg_rec.recipes.search import Settings, best_of, climb, per_user
from pyg_rec.scoring.base import BaseScorer, Context, Explanation
from pyg_rec.scoring.histories import Histories
from pyg_rec.scoring.item_vectors import audience_vectors
from pyg_rec.scoring.ranking import users_per_tile
from pyg_rec.storage.tree import Tree
from pyg_rec.storage.values import checked_floats
from pyg_rec.training.loop import Run

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

_TIE_BREAK = 1e-3  # The bestseller's score is raised by this share, and others' by less.
_MAX_WINDOW = 100


@register
class LogScorer(BaseScorer):
    """Score items by the votes of the events in a user's log.

    An event votes for its own item or, if there is a ``matrix``, for the items that follow that
    item. A vote is multiplied by ``decay`` for each later basket, and by ``other_event_weight`` if
    its event type is not a target. An item's total is multiplied by its ``scale``.
    """

    kind: ClassVar[str] = "log"
    zero_is_no_evidence, can_be_negative, reads_log = True, False, True

    def __init__(
        self,
        log: Log,
        matrix: SparseMatrix | None,
        scale: Tensor,
        decay: float,
        other_event_weight: float,
    ) -> None:
        self.log, self.matrix, self.scale = log, matrix, scale
        self.decay, self.other_event_weight = float(decay), float(other_event_weight)
        self.size, self.device = log.shape, scale.device
        self.num_parameters = 0 if matrix is None else matrix.num_entries
        self._votes = log.matrix(
            log.weights(decay) * torch.where(log.is_target(), 1.0, self.other_event_weight)
        )

    def scores(self, users: Tensor, items: Tensor | None = None) -> Tensor:
        users = users.to(self.device)
        if items is None:
            return self._row_scores(self._votes.take_rows(users))
        size = users_per_tile(self.size[1])
        blocks = zip(users.split(size), items.to(self.device).split(size), strict=True)
        return torch.cat([self.scores(block).gather(1, columns) for block, columns in blocks])

    def state(self) -> Tree:
        return {
            "log": self.log.state(),
            "matrix": self.matrix and self.matrix.csr._asdict(),
            "scale": self.scale,
            "decay": self.decay,
            "other_event_weight": self.other_event_weight,
        }

    @classmethod
    def from_state(cls, state: Tree, context: Context) -> LogScorer:
        shape = context.seen.shape
        _check_votes(state["decay"], state["other_event_weight"])
        matrix = state["matrix"] and stored_neighbors(state["matrix"], shape[1])
        scale = checked_floats("its scale", state["scale"], shape[1:], torch.float32)
        log = Log.from_state(state["log"], shape)
        return cls(log, matrix, scale, state["decay"], state["other_event_weight"])

    def to(self, device: torch.device) -> LogScorer:
        parts = self.log.to(device), self.matrix and self.matrix.to(device), self.scale.to(device)
        return LogScorer(*parts, self.decay, self.other_event_weight)

    def for_histories(self, histories: Histories) -> LogScorer:
        log = histories.log_like(self.log).to(self.device)
        return LogScorer(log, self.matrix, self.scale, self.decay, self.other_event_weight)

    def explain(self, user: int, item: int) -> Explanation:
        _, items, votes = self._votes.take_rows(torch.tensor([user], device=self.device)).csr
        if self.matrix is None:
            terms = votes * (items == item)
        else:
            column = self.matrix.t().take_rows(torch.tensor([item], device=self.device))
            terms = votes * dense_rows(column)[0, items.long()]
        terms = (terms * self.scale[item]).cpu()
        return Explanation(self._score_of(user, item), items.long().cpu(), terms, {}, exact=True)

    def item_vectors(self) -> Tensor:
        log = self.log.to(CPU)
        return audience_vectors(log.matrix(log.weights()))

    def known_users(self) -> Tensor:
        return self.log.users_with_rows().cpu()

    def known_items(self) -> Tensor:
        return self.log.items_with_rows().cpu()

    def _row_scores(self, votes: SparseMatrix) -> Tensor:
        scores = dense_rows(votes) if self.matrix is None else dense_product(votes, self.matrix)
        return scores.mul_(self.scale)


@dataclass(frozen=True, kw_only=True)
class _LogRecipe(Recipe):
    """Fit a ``LogScorer``, and choose on validation data the ``None`` settings that affect it."""

    decay: float | None = None
    other_event_weight: float | None = None

    def __post_init__(self) -> None:
        _check_votes(1.0 if self.decay is None else self.decay, self.other_event_weight or 0.0)

    @abstractmethod
    def _grid(self) -> dict[str, Sequence[float]]: ...

    @abstractmethod
    def _matrix(self, log: Log) -> SparseMatrix | None: ...

    @property
    def has_open_choices(self) -> bool:
        return None in self.settings().values()

    @property
    def uses_weights(self) -> bool:
        return False

    def unused_for(self, graph: HeteroData) -> dict[str, str]:
        task, unused = Task.of(graph), {}
        if task.kinds == task.targets:
            unused["other_event_weight"] = "every event in the data is a target event"
        if not is_ordered(graph):
            unused |= dict.fromkeys(("decay", "window"), "the interactions have no order")
        return unused

    def search_space(self, graph: HeteroData) -> Space:
        return {
            name: list(v) for name, v in self._grid().items() if name not in self.unused_for(graph)
        }

    def fit(self, graph: HeteroData, run: Run) -> Fitted:
        log, unused = Log.of(graph), self.unused_for(graph)
        open_grid = {name: v for name, v in self._grid().items() if getattr(self, name) is None}
        start = replace(self, **{name: values[0] for name, values in open_grid.items()})
        grid = {name: values for name, values in open_grid.items() if name not in unused}
        sold = log.item_sums(log.is_target().float())
        scale = 1 + _TIE_BREAK * sold / sold.max().clamp(min=1)
        matrices: dict[Recipe, SparseMatrix | None] = {}

        def scorer_for(settings: Settings) -> LogScorer:
            recipe: Any = replace(start, **settings)
            key = replace(recipe, decay=None, other_event_weight=None)  # The matrix needs neither.
            if key not in matrices:
                matrices.clear()
                matrices[key] = recipe._matrix(log)
            return LogScorer(log, matrices[key], scale, recipe.decay, recipe.other_event_weight).to(
                run.device
            )

        best: Settings = {}
        history = []
        if grid and (validation := run.validation) is not None:
            trials = climb(grid, lambda settings: per_user(validation, scorer_for(settings)))
            best = best_of(trials)[0]
            history = [tried | {validation.metric: float(x.mean())} for tried, x in trials]
        return Fitted(scorer_for(best), replace(start, **best), history)


@register
@dataclass(frozen=True, kw_only=True)
class FrequentRecipe(_LogRecipe):
    """Recommend a user's own most frequent and most recent items, then bestsellers.

    It is the baseline for repeat purchases, and for items that were viewed but not yet bought. Read
    the log with ``repeats=True`` or ``event=``; otherwise it can only list bestsellers.

    Args:
        decay: The discount on old events. An event's weight is multiplied by this for each later
            basket, so 1 forgets nothing. ``None`` chooses it on validation data.
        other_event_weight: The weight of an event that is not a target, such as a view, where a
            target event has weight 1. ``None`` chooses it on validation data.
    """

    name: ClassVar[str] = "frequent"
    auto_order: ClassVar[int] = 5

    def cost(self, data: Statistics) -> Cost | None:
        return Cost(1e-6 * data.edges, 2e-8 * data.items) if data.has_log else None

    def unused_for(self, graph: HeteroData) -> dict[str, str]:
        if has_log(graph):
            return super().unused_for(graph)
        reason = (
            "it can only list bestsellers while users' own items are left out of their lists; to "
            f"recommend repeat purchases, read the interactions with {argument('repeats', True)}"
        )
        return dict.fromkeys([*self.settings(), "val", "metric"], reason)

    def _grid(self) -> dict[str, Sequence[float]]:
        return {
            "decay": (0.9, 0.5, 0.7, 0.8, 0.95, 0.98, 1.0),
            "other_event_weight": (0.3, 0.03, 0.1, 1.0),
        }

    def _matrix(self, log: Log) -> None:
        return None


@register
@dataclass(frozen=True, kw_only=True)
class TransitionsRecipe(_LogRecipe):
    """Recommend the items that most often follow a user's latest items.

    If the interactions have no order, it recommends the items that share users with the user's
    items.

    Args:
        decay: The discount on old events. An event's weight is multiplied by this for each later
            basket, so 1 forgets nothing. ``None`` chooses it on validation data.
        other_event_weight: The weight of an event that is not a target, such as a view, where a
            target event has weight 1. ``None`` chooses it on validation data.
        window: The largest gap, in baskets, at which one item still counts as following another,
            from 1 to 100. ``None`` chooses it on validation data.
        num_neighbors: How many of the items that follow it each item keeps.
    """

    name: ClassVar[str] = "transitions"
    auto_order: ClassVar[int] = 15
    window: int | None = None
    num_neighbors: int = 200

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("num_neighbors", self.num_neighbors)
        if self.window is not None:
            check_count("window", self.window)
            check_number("window", self.window, below=_MAX_WINDOW + 1)

    def search_space(self, graph: HeteroData) -> Space:
        return super().search_space(graph) | {"num_neighbors": (10, 1000)}

    def cost(self, data: Statistics) -> Cost | None:
        solving = 3 * (4e-9 * data.item_pairs + 1e-5 * data.items + 2e-6 * data.edges)
        return Cost(solving, 8e-8 * data.items) if data.has_log else None

    def _grid(self) -> dict[str, Sequence[float]]:
        decays = 0.7, 0.1, 0.3, 0.5, 0.85, 0.95, 1.0
        return {"decay": decays, "other_event_weight": (0.3, 0.03, 0.1, 1.0), "window": (10, 1, 3)}

    def _matrix(self, log: Log) -> SparseMatrix:
        assert self.window is not None
        return transition_matrix(log, self.window, self.num_neighbors)


def _check_votes(decay: float, other_event_weight: float) -> None:
    check_number("decay", decay)
    if decay > 1:
        raise ValueError(f"decay must be above 0 and at most 1, got {decay!r}")
    check_number("other_event_weight", other_event_weight, zero=True)
