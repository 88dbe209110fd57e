"""What every recipe is, and how its open choices get made."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from torch_geometric.data import HeteroData

from pyg_rec.data.graph import EDGE
from pyg_rec.evaluation.validation import Validation
from pyg_rec.nn.model import Model
from pyg_rec.ops.modes import training_mode
from pyg_rec.recipes.carve import carve_validation
from pyg_rec.scoring.scorer import Scorer
from pyg_rec.training.loop import Run


@dataclass(frozen=True)
class Fitted:
    """A scorer, and its recipe with the settings that were chosen."""

    scorer: Scorer
    recipe: "Recipe"
    history: list[dict[str, Any]] = field(default_factory=list)
    model: Model | None = None

    @property
    def num_parameters(self) -> int:
        learned = [] if self.model is None else self.model.parameters()
        return getattr(self.scorer, "num_parameters", 0) + sum(part.numel() for part in learned)

    def for_refit(self) -> "Recipe":
        """What fits the same to more of the data, with no validation. It keeps no large part."""
        return self.recipe.taught_by(self.scorer)


@dataclass(frozen=True, kw_only=True)
class Recipe(ABC):
    """A named way from a graph to a ``Scorer``. Its fields are ``fit``'s keywords."""

    name: ClassVar[str]
    can_spread: ClassVar[bool] = False  # Over the ranks of a torch.distributed job.
    # Its only evidence about a user comes from users with the same items, and not from features.
    collaborative: ClassVar[bool] = True

    @abstractmethod
    def fit(self, graph: HeteroData, run: Run) -> Fitted:
        """Fit to all of ``graph``, making open choices on ``run.validation`` or by default."""

    @property
    def has_open_choices(self) -> bool:
        return False

    @property
    def uses_weights(self) -> bool:
        """Whether a graph's ``edge_weight`` changes the fit."""
        return True

    @property
    def gives_logits(self) -> bool:
        """Whether the sigmoid of a score is a probability."""
        return False

    def unused_arguments(self, has_val: bool) -> dict[str, str]:
        """The arguments of ``fit`` that would have no effect, each with the reason."""
        if hasattr(self, "epochs"):
            return {}
        unused = dict.fromkeys(("callback", "checkpoint"), "it has no epochs")
        if not self.has_open_choices:
            unused |= dict.fromkeys(("val", "metric"), "it has no setting left to choose")
        return unused

    def taught_by(self, scorer: Scorer) -> "Recipe":
        """With what ``scorer`` learned from held-out pairs, beyond its settings."""
        return self

    def check_memory(self, graph: HeteroData, run: Run) -> None:  # noqa: B027
        """Raise ``MemoryError`` if the fit could not finish."""

    def choose(self, graph: HeteroData, run: Run) -> Fitted:
        """A fit whose only purpose is its recipe and its history.

        ``run.validation`` was carved from the training data, so it may be learned from.
        """
        return self.fit(graph, run)

    def update(
        self, fitted: Fitted, before: HeteroData, after: HeteroData, run: Run, epochs: int | None
    ) -> Fitted:
        """A fit to ``after``, which extends the graph ``before``. ``fitted`` stays as it is."""
        if epochs is not None:
            raise ValueError(f"epochs={epochs} does not apply: {self.name} is solved, not trained")
        return self.fit(after, run)


def warn_of_unused(recipe: Recipe, given: Collection[str], *, has_val: bool) -> None:
    """``given`` names the arguments that the user set."""
    for name, reason in recipe.unused_arguments(has_val).items():
        if name in given:
            warnings.warn(f"{recipe.name} ignores {name}, since {reason}", stacklevel=3)


@training_mode()
def fit_recipe(recipe: Recipe, graph: HeteroData, run: Run, metric: str) -> Fitted:
    """Where choices are open and there is no validation data, carve some, and then refit."""
    if graph[EDGE].edge_index.is_inference():  # Its matrices would be built again in every step.
        graph = graph.clone()
    recipe.check_memory(graph, run)
    weights = graph[EDGE].get("edge_weight")
    if weights is not None and not recipe.uses_weights and (weights != weights[:1]).any():
        warnings.warn(
            f"{recipe.name} ignores the interactions' weights, and counts each pair once; to use "
            "them, fit a recipe such as ease or lightgcn-softmax",
            stacklevel=4,
        )
    if run.validation is not None:
        run = replace(run, validation=run.validation.for_model(recipe.collaborative))
    if run.validation is not None or not recipe.has_open_choices:
        return recipe.fit(graph, run)
    carved = carve_validation(graph, run.seed)
    if carved is None:
        warnings.warn(
            "there are too few interactions, beyond each user's first, to carve a validation set, "
            "so the recipe's settings are its defaults",
            stacklevel=4,
        )
        return recipe.fit(graph, run)
    validation = Validation(carved[1], metric).for_model(recipe.collaborative)
    trial = recipe.choose(carved[0], replace(run, validation=validation))
    chosen, history = trial.for_refit(), trial.history
    del trial, carved, validation  # The refit should not have to share memory with them.
    return replace(chosen.fit(graph, run), history=history)
