"""The ``content`` recipe, which reads the feature tables of items and users."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, ClassVar, Self

import torch
from torch import Tensor

from pyg_rec._checks import check_number
from pyg_rec._random import generator_for
from pyg_rec._registry import register
from pyg_rec._wording import argument
from pyg_rec.baselines.content.encoding import EncodedColumn, encode_table
from pyg_rec.baselines.content.features import feature_matrix
from pyg_rec.baselines.content.ridge import FeatureRidge
from pyg_rec.baselines.content.scorer import ContentScorer, Side, with_other_events
from pyg_rec.baselines.content.text_model import TextModel
from pyg_rec.data.attributes import Attributes, has_features
from pyg_rec.data.graph import ITEM, USER, Task
from pyg_rec.data.log import Log
from pyg_rec.data.matrices import item_degrees, pair_matrix, seen_matrix
from pyg_rec.evaluation.held_out import HeldOut
from pyg_rec.evaluation.validation import Validation
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.memo import memoized
from pyg_rec.recipes.base import Cost, Fitted, Recipe, Space, Statistics
from pyg_rec.recipes.search import Settings, best_of, climb, on_few_users, per_user
from pyg_rec.scoring.scorer import Scorer, scorer_on
from pyg_rec.training.loop import Run

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

Encodings = dict[str, list[EncodedColumn]]  # By node type.

_GRID = {"hop_weight": (0.9, 0.0, 0.5, 0.8, 0.97), "l2": (2.0, 0.5, 1.0, 4.0, 16.0)}
_ITEM_STEPS, _USER_STEPS = 3, 6
_USER_L2 = 30.0  # About so many users must share an attribute for it to count as much as the mean.
_HIDDEN_SHARE = 0.2
_TRIAL_USERS = 1000
_EVIDENCE = 2.0


@register
@dataclass(frozen=True, kw_only=True)
class ContentRecipe(Recipe):
    """Recommend from item and user features, which also serves cold-start items and users.

    The model is a ridge regression of each user's interest on the items' features. Settings that
    are ``None`` are chosen on ``val``. With no ``val``, all interactions of a fifth of the items
    are held out to choose them on.

    Args:
        text_model: A sentence-transformers model, by its name on the Hugging Face Hub or its
            folder, that compares text columns by meaning. It needs the ``text`` extra. ``None``
            compares them by their words alone.
        l2: The ridge penalty. Each item's feature vector has unit length. ``None`` chooses it on
            validation data.
        hop_weight: The share of a history's weight that is passed on, before the regression, to
            other items of the users who share its items. It is at least 0 and below 1. ``None``
            chooses it on validation data.
    """

    name: ClassVar[str] = "content"
    collaborative: ClassVar[bool] = False
    signal: ClassVar[str] = "content"
    auto_order: ClassVar[int] = 20
    own_meanings: ClassVar[tuple[str, ...]] = ("l2",)
    text_model: str | None = None
    l2: float | None = None
    hop_weight: float | None = None

    def __post_init__(self) -> None:
        if isinstance(self.text_model, os.PathLike):  # A model file holds it as text.
            object.__setattr__(self, "text_model", os.fspath(self.text_model))
        if not isinstance(self.text_model, str | None) or self.text_model == "":
            raise ValueError(
                f"text_model must be a name on the Hugging Face Hub, or a folder, got "
                f"{self.text_model!r:.60}"
            )
        if self.l2 is not None:
            check_number("l2", self.l2, below=1e12)
        if self.hop_weight is not None:
            check_number("hop_weight", self.hop_weight, zero=True, below=1)

    @property
    def has_open_choices(self) -> bool:
        return None in (self.l2, self.hop_weight)

    def search_space(self, graph: HeteroData) -> Space:
        return {"l2": (0.1, 100.0), "hop_weight": (0.0, 0.98)}

    def cost(self, data: Statistics) -> Cost | None:
        if not data.has_features:
            return None
        solving = 0.5 + 3e-5 * data.items + 2e-7 * data.edges
        return Cost(solving, 3e-8 * data.items + 4e-10 * data.edges)

    def unused_for(self, graph: HeteroData) -> dict[str, str]:
        has_text = any("text" in table.roles.values() for table in _tables(graph).values())
        return {} if has_text else {"text_model": "no table has a column of text"}

    def fit(self, graph: HeteroData, run: Run) -> Fitted:
        solver = _Solver(graph, self._encodings(graph, run), run.device)
        chosen, history = self._choose_settings(solver.scorer, run.validation, run.seed)
        return Fitted(solver.scorer(chosen), chosen, history)

    def choose(self, graph: HeteroData, run: Run) -> Fitted:
        """Choose the settings on held-out items, since the usual split has few cold-start ones."""
        assert run.validation is not None
        targets = seen_matrix(graph)
        hidden = torch.rand(targets.shape[1], generator=generator_for(run.seed)) < _HIDDEN_SHARE
        kept, truth = _of_items(targets, ~hidden), _of_items(targets, hidden).indices()
        truth = truth[:, kept.row_lengths()[truth[0]] > 0]
        if not (has_features(graph, ITEM) and truth.size(1)):
            return self.fit(graph, run)
        nothing = pair_matrix(truth[:, :0], targets.shape)
        held_out = HeldOut(pair_matrix(truth, targets.shape), nothing, nothing)
        solver = _Solver(graph, self._encodings(graph, run), run.device, hidden)
        chosen, history = self._choose_settings(
            lambda recipe: _MaskedScorer(solver.scorer(recipe), hidden),
            replace(run.validation, held_out=held_out),
            run.seed,
        )
        return Fitted(solver.scorer(chosen), chosen, history)

    def update(
        self, fitted: Fitted, before: HeteroData, after: HeteroData, run: Run, epochs: int | None
    ) -> Fitted:
        if epochs is not None:
            return super().update(fitted, before, after, run, epochs)  # This raises the error.
        old: Any = fitted.scorer
        earlier = {ITEM: old.items.columns, USER: old.users.columns if old.users else []}
        embed = self._embedder(run)
        encodings = {
            side: encode_table(table, embed, earlier[side])
            for side, table in _tables(after).items()
        }
        solver = _Solver(after, encodings, run.device)
        chosen = self._choose_settings(solver.scorer, None, run.seed)[0]
        return Fitted(solver.scorer(chosen), chosen)

    def _choose_settings(
        self, scorer_of: Callable[[Self], Scorer], validation: Validation | None, seed: int
    ) -> tuple[Self, list[Settings]]:
        """Return the recipe with a value for every setting, and the trials that chose them.

        A default is replaced only for a gain of ``_EVIDENCE`` paired standard errors.
        """
        grid = {name: values for name, values in _GRID.items() if getattr(self, name) is None}
        if validation is None or not grid:
            return self.with_settings(**{name: values[0] for name, values in grid.items()}), []
        few = on_few_users(validation, _TRIAL_USERS, seed)
        trials = climb(grid, lambda tried: per_user(few, scorer_of(self.with_settings(**tried))))
        history = [tried | {few.metric: float(values.mean())} for tried, values in trials]
        return self.with_settings(**best_of(trials, _EVIDENCE)[0]), history

    def _embedder(self, run: Run) -> TextModel | None:
        if self.text_model is None:
            return None
        return TextModel(self.text_model, run.device, run.progress)

    def _encodings(self, graph: HeteroData, run: Run) -> Encodings:
        """The splits of a graph share its packed tables, so all their fits share one encoding."""
        embed, encodings = self._embedder(run), {}
        for side, table in _tables(graph).items():
            rows = blake2b(graph[side].table_row.cpu().numpy().tobytes()).digest()
            key = "encoding", self.text_model, rows, *table.roles.items()
            packed = graph.attribute_tables[side]["arrow"]
            encodings[side] = memoized(packed, key, partial(encode_table, table, embed))
        return encodings


class _Solver:
    """Hold the work that all trials share. ``hidden`` items count as having no interactions."""

    def __init__(
        self,
        graph: HeteroData,
        encodings: Encodings,
        device: torch.device,
        hidden: Tensor | None = None,
    ) -> None:
        task, seen = Task.of(graph), seen_matrix(graph)
        self._reads_log, self._device = task.kinds != task.targets, device
        if self._reads_log:
            seen = with_other_events(seen, Log.of(graph))
        self._seen = seen = seen if hidden is None else _of_items(seen, ~hidden)
        self._columns, self._users = encodings.get(ITEM, []), None
        self._features = feature_matrix(self._columns, seen.t())
        if USER in encodings:
            features, known = feature_matrix(encodings[USER], seen), seen.row_lengths() > 0
            ridge = FeatureRidge.fit(features, known, _USER_L2, _USER_STEPS)
            self._users = Side(ridge, encodings[USER])

    def scorer(self, recipe: ContentRecipe) -> ContentScorer:
        assert recipe.l2 is not None
        assert recipe.hop_weight is not None
        ridge = FeatureRidge.fit(
            self._features, item_degrees(self._seen) > 0, recipe.l2, _ITEM_STEPS
        )
        items = Side(ridge, self._columns)
        scorer = ContentScorer(self._seen, items, self._users, recipe.hop_weight, self._reads_log)
        return scorer_on(scorer, self._device)


class _MaskedScorer:
    """Wrap a scorer so that only the items of a mask can be ranked."""

    def __init__(self, scorer: ContentScorer, wanted: Tensor) -> None:
        self._scorer, self._others = scorer, ~wanted.to(scorer.device)
        self.size, self.device = scorer.size, scorer.device

    def scores(self, users: Tensor, items: Tensor | None = None) -> Tensor:
        scores = self._scorer.scores(users).masked_fill_(self._others, -torch.inf)
        return scores if items is None else scores.gather(1, items)


def _tables(graph: HeteroData) -> dict[str, Attributes]:
    tables = {side: Attributes.of(graph, side) for side in (ITEM, USER)}
    if found := {side: table for side, table in tables.items() if table and table.roles}:
        return found
    raise ValueError(
        "content needs a table of item or user features, with at least one feature column, and the "
        f"graph has none; read the interactions with {argument('items')} or {argument('users')}"
    )


def _of_items(matrix: SparseMatrix, wanted: Tensor) -> SparseMatrix:
    kept = wanted[matrix.csr.columns]
    return SparseMatrix.from_entries(
        matrix.indices()[:, kept], matrix.csr.values[kept], matrix.shape
    )
