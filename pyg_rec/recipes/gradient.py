"""Recipes that build a ``Model`` and train it."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

from torch_geometric.data import HeteroData

from pyg_rec._random import seeded
from pyg_rec.nn.model import Model, materialize, model_scorer
from pyg_rec.recipes.base import Fitted, Recipe
from pyg_rec.training.loop import Run, train
from pyg_rec.training.settings import TrainingSettings
from pyg_rec.training.stopping import snapshot

_UNVALIDATED_EPOCHS = 200


@dataclass(frozen=True, kw_only=True)
class GradientRecipe(TrainingSettings, Recipe):
    @abstractmethod
    def build(self, graph: HeteroData) -> Model:
        """The untrained model."""

    @property
    def has_open_choices(self) -> bool:
        return self.epochs is None

    def fit(self, graph: HeteroData, run: Run) -> Fitted:
        with seeded(run.seed):
            model = self.build(graph)
        return self.train(model, graph, run)

    def train(self, model: Model, graph: HeteroData, run: Run) -> Fitted:
        settings = self
        if self.epochs is None and run.validation is None:
            settings = replace(self, epochs=min(_UNVALIDATED_EPOCHS, self.max_epochs))
        history, epochs = train(model, graph, settings, run)
        return Fitted(model_scorer(model, graph), replace(self, epochs=epochs), history, model)


@dataclass(frozen=True, kw_only=True)
class Custom(GradientRecipe):
    """The user's own model, trained in place from the weights that it has."""

    name: ClassVar[str] = "custom"
    model: Model

    def build(self, graph: HeteroData) -> Model:
        materialize(self.model, graph)
        return self.model

    def choose(self, graph: HeteroData, run: Run) -> Fitted:
        with seeded(run.seed):
            start = snapshot(self.build(graph))
        fitted = self.fit(graph, run)
        self.model.load_state_dict(start)
        return fitted
