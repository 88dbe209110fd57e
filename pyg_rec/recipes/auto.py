"""The default recipe, which chooses among the others."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

from pyg_rec._checks import check_count, check_number
from pyg_rec._registry import register, registered
from pyg_rec.data.attributes import has_features
from pyg_rec.data.graph import ITEM, predicts_future
from pyg_rec.evaluation.held_out import HeldOut
from pyg_rec.recipes.base import Fitted, Recipe
from pyg_rec.recipes.content import ContentRecipe
from pyg_rec.recipes.search import Settings
from pyg_rec.recipes.selection import Selection
from pyg_rec.recipes.softmax import SoftmaxRecipe
from pyg_rec.recipes.two_stage.recipe import TwoStageRecipe, check_order
from pyg_rec.training.loop import Run

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

# Narrow and soft, so that it leans on popularity where it has learned little.
_FOR_LITTLE_DATA = SoftmaxRecipe(embedding_dim=32, temperature=0.26, popularity=2.0, max_epochs=30)


@register
@dataclass(frozen=True, kw_only=True)
class AutoRecipe(Recipe):
    """Tries the recipes that can win on data of this size, and their blend, and takes the best.

    The fitted model's ``recipe`` is the winner's, and its ``history`` says what was tried.

    Args:
        time_budget: Seconds to aim for, the refit included. Without it, a seed gives one result.
        recency: Whether the blend reads the order of a user's interactions. By default it does
            if they have one, unless the graph was split at random.
        epochs: For the embeddings, in place of its own choice.
        max_memory: GiB that EASE may take.
        text_model: A sentence-transformers model for the texts of the tables, as for ``content``.
    """

    name: ClassVar[str] = "auto"
    time_budget: float | None = None
    recency: bool | None = None
    epochs: int | None = None
    max_memory: float = 4.0
    text_model: str | None = None

    def __post_init__(self) -> None:
        if self.time_budget is not None:
            check_number("time_budget", self.time_budget)
        if not isinstance(self.recency, bool | None):
            raise ValueError(f"recency must be True, False or None, got {self.recency!r}")
        if self.epochs is not None:
            check_count("epochs", self.epochs)
        check_number("max_memory", self.max_memory)
        object.__setattr__(self, "text_model", ContentRecipe(text_model=self.text_model).text_model)

    def unused_for(self, graph: HeteroData) -> dict[str, str]:
        return TwoStageRecipe().unused_for(graph)

    @property
    def has_open_choices(self) -> bool:
        return True

    def fit(self, graph: HeteroData, run: Run) -> Fitted:
        if run.validation is not None:
            return self._select(graph, run, refits=False)
        recipe: Recipe = replace(_FOR_LITTLE_DATA, epochs=self.epochs)
        if has_features(graph, ITEM):  # They say more than so few interactions can.
            recipe = ContentRecipe(text_model=self.text_model)
        fitted = recipe.fit(graph, run)
        note = "there were too few interactions, beyond each user's first, to choose on"
        row = {"candidate": fitted.recipe.name, "chosen": True, "note": note}
        return replace(fitted, history=[row])

    def choose(self, graph: HeteroData, run: Run) -> Fitted:
        return self._select(graph, run, refits=True)

    def validation_split(self, graph: HeteroData, seed: int) -> tuple[HeteroData, HeldOut] | None:
        return TwoStageRecipe(recency=self._reads_order(graph)).validation_split(graph, seed)

    def _reads_order(self, graph: HeteroData) -> bool:
        return predicts_future(graph) if self.recency is None else self.recency

    def _select(self, graph: HeteroData, run: Run, *, refits: bool) -> Fitted:
        if self.time_budget is not None and run.checkpoint is not None:
            raise ValueError(
                "a fit with a time_budget does not repeat, so it cannot resume from a checkpoint; "
                "leave one of the two out"
            )
        check_order(graph, recency := self._reads_order(graph))
        selection = Selection(graph, run, self.time_budget, refits=refits, ordered=recency)
        shared: Settings = {"epochs": self.epochs, "max_memory": self.max_memory}
        shared |= {"recency": recency, "text_model": self.text_model}
        # A subclass does not inherit a cost, since a plug-in would then change the default unasked.
        kinds = [kind for kind in registered("recipe").values() if "cost" in vars(kind)]
        for kind in sorted(kinds, key=lambda kind: (kind.turn, kind.name)):
            recipe = kind()
            given = {k: v for k, v in shared.items() if v is not None and k in recipe.settings()}
            if recipe.cost(selection.data) is not None:
                selection.consider(recipe.with_settings(**given))
        return selection.result()
