"""The default recipe, which chooses among the others."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

from pyg_rec._checks import check_count, check_number
from pyg_rec._registry import register, registered
from pyg_rec.baselines.content.text_model import TextModel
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

# Small embeddings and a high temperature, so that popularity decides where little was learned.
_FOR_LITTLE_DATA = SoftmaxRecipe(embedding_dim=32, temperature=0.26, popularity=2.0, max_epochs=30)


@register
@dataclass(frozen=True, kw_only=True)
class AutoRecipe(Recipe):
    """Try the recipes that suit the data, and keep the best on validation data.

    This is the default recipe. The fitted model's ``recipe`` is the winner, with its settings. Its
    ``history`` has a row for each candidate, with the validation metric or the reason why the
    candidate was not tried.

    Args:
        time_budget: The seconds to aim for, including the final refit. ``None`` plans the search
            from the size of the data and never reads a clock, so a seed always gives one result.
        recency: Whether to try the models that read the order of each user's interactions. ``None``
            tries them if the interactions have an order, unless the graph was split at random.
        epochs: The number of epochs for ``lightgcn-softmax``. ``None`` chooses it on validation
            data.
        max_memory: The most memory, in GiB, that ``ease`` may use. If it needs more, it is not
            tried.
        text_model: A sentence-transformers model, by its name on the Hugging Face Hub or its
            folder, that compares the text columns of the item and user tables by meaning. ``None``
            compares them by their words alone.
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
        if has_features(graph, ITEM):  # Features say more than so few interactions can.
            recipe = ContentRecipe(text_model=self.text_model)
        fitted = recipe.fit(graph, run)
        note = "the default for small data: there were too few interactions for a validation split"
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
                "a fit with a time_budget is not reproducible, so it cannot resume from a "
                "checkpoint; leave out either time_budget or checkpoint"
            )
        check_order(graph, recency := self._reads_order(graph))
        if self.text_model is not None and "text_model" not in self.unused_for(graph):
            # If it cannot be loaded, say so before the other candidates are trained.
            TextModel(self.text_model, run.device, progress=False)([])
        selection = Selection(graph, run, self.time_budget, refits=refits, ordered=recency)
        shared: Settings = {"epochs": self.epochs, "max_memory": self.max_memory}
        shared |= {"recency": recency, "text_model": self.text_model}
        # An inherited `cost` does not count, or installing a plug-in could change what auto tries.
        kinds = [kind for kind in registered("recipe").values() if "cost" in vars(kind)]
        for kind in sorted(kinds, key=lambda kind: (kind.auto_order, kind.name)):
            recipe = kind()
            given = {k: v for k, v in shared.items() if v is not None and k in recipe.settings()}
            if recipe.cost(selection.data) is not None:
                selection.consider(recipe.with_settings(**given))
        return selection.result()
