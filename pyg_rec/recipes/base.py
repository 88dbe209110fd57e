"""The base class of all recipes, and the validation split and refit that every fit shares."""

from __future__ import annotations

import inspect
import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import MISSING, dataclass, field, fields, replace
from typing import Any, ClassVar, NamedTuple, Self

from pyg_rec._hints import HeteroData
from pyg_rec.data.attributes import has_tables
from pyg_rec.data.graph import EDGE, has_log, predicts_future
from pyg_rec.data.matrices import item_degrees, seen_matrix
from pyg_rec.evaluation.held_out import HeldOut
from pyg_rec.evaluation.validation import Validation
from pyg_rec.nn.model import Model
from pyg_rec.ops.modes import training_mode
from pyg_rec.recipes.holdout import validation_split
from pyg_rec.scoring.base import BaseScorer
from pyg_rec.training.loop import Run
from pyg_rec.training.loss_modules import restoring_losses

Space = dict[str, Any]  # A list holds a setting's choices, and a tuple is a (low, high) range.

_RESERVED = ("custom", "factory")
# The metadata of an inherited field that a recipe does not use, so that `fit` refuses it.
NOT_A_SETTING = {"is_setting": False}


class Statistics(NamedTuple):
    """Describe a graph's size. ``item_pairs`` is the sum of the squares of the users' degrees."""

    users: int
    items: int
    edges: int
    item_pairs: float
    has_log: bool = False
    has_features: bool = False
    ordered: bool = False

    @classmethod
    def of(cls, graph: HeteroData) -> Statistics:
        seen = seen_matrix(graph)
        item_pairs = float(seen.row_lengths().double().square().sum())
        flags = has_log(graph), has_tables(graph), predicts_future(graph)
        return cls(*seen.shape, seen.num_entries, item_pairs, *flags)


class Cost(NamedTuple):
    """Seconds on two ordinary cores for one fit, and for one user's list, to a factor of 2."""

    fit: float
    per_user: float


@dataclass(frozen=True)
class Fitted:
    """A scorer, and its recipe with the settings that were chosen."""

    scorer: BaseScorer
    recipe: Recipe
    history: list[dict[str, Any]] = field(default_factory=list)
    model: Model | None = None

    @property
    def num_parameters(self) -> int:
        learned = [] if self.model is None else self.model.parameters()
        return self.scorer.num_parameters + sum(part.numel() for part in learned)

    def for_refit(self) -> Recipe:
        """Return a recipe with the chosen settings, for refitting. It holds no embeddings."""
        return self.recipe.for_refit(self.scorer)


@dataclass(frozen=True, kw_only=True)
class Recipe(ABC):
    """Name a model and hold its settings, which are the dataclass fields that ``fit`` accepts.

    A fitted model's ``recipe`` is one of these, with the settings that were used, and ``fit`` takes
    it in place of a name. To write your own, derive a dataclass from ``GradientRecipe`` or
    ``SolvedRecipe``, give it a ``name``, and pass it to ``pyg_rec.register``. Describe its fields
    in an ``Args:`` section of its docstring, and ``pyg-rec recipes NAME`` prints those
    descriptions.

    Attributes:
        name: The recipe's name in ``fit``, on the command line and in a model file.
        collaborative: Whether the model learns about a user only from other users with the same
            items. If so, a user who shares no item with anyone gets popular items. Set it to
            ``False`` if the model reads features, even if it also learns from interactions.

    Example:
        >>> import pyg_rec
        >>> from pyg_rec.datasets import SyntheticCommunities
        >>> graph = SyntheticCommunities(num_users=40, num_items=60)[0]
        >>> recipe = pyg_rec.fit(graph, "ease", l2=50.0, progress=False).recipe
        >>> recipe.name, recipe.l2
        ('ease', 50.0)
        >>> pyg_rec.fit(graph, recipe, progress=False).recipe == recipe
        True
    """

    name: ClassVar[str]
    collaborative: ClassVar[bool] = True
    can_distribute: ClassVar[bool] = False  # Over the ranks of a torch.distributed job.
    holds_model: ClassVar[bool] = False
    own_meanings: ClassVar[tuple[str, ...]] = ()  # `compare` will not share these between recipes.
    signal: ClassVar[str] = ""  # Its role in two-stage: linear, embeddings, sequence or content.
    auto_order: ClassVar[int] = 50  # `auto` tries lower ones first, in case time runs out.

    def __init_subclass__(cls) -> None:
        for setting in fields(cls):  # The constructor would put the inherited default back.
            if setting.name in vars(cls).keys() - inspect.get_annotations(cls).keys():
                raise TypeError(
                    f"{cls.__name__}.{setting.name} needs a type annotation, as in "
                    f"{setting.name}: {type(getattr(cls, setting.name)).__name__} = ..."
                )

    @abstractmethod
    def fit(self, graph: HeteroData, run: Run) -> Fitted:
        """Fit to all of ``graph``. Choose unset settings on ``run.validation``, or use defaults."""

    @property
    def display_name(self) -> str:
        """What messages call the recipe. Files identify it by ``name``."""
        return self.name

    def settings(self) -> dict[str, Any]:
        """Return the settings that ``fit`` accepts for this recipe, with their values."""
        names = (one.name for one in fields(self) if one.metadata != NOT_A_SETTING)
        return {name: getattr(self, name) for name in names}

    def with_settings(self, **settings: Any) -> Self:
        """Return a copy with these settings in place of its own."""
        return replace(self, **settings)

    def search_space(self, graph: HeteroData) -> Space:
        """Return the hyperparameter ranges that ``tune`` searches if it is given no ``space``.

        Args:
            graph: The training graph, for ranges that depend on the data.

        Returns:
            A dict from each setting's name to a list of choices, or to a ``(low, high)`` range.

        Example:
            >>> import pyg_rec
            >>> from pyg_rec.datasets import SyntheticCommunities
            >>> graph = SyntheticCommunities(num_users=40, num_items=60)[0]
            >>> model = pyg_rec.fit(graph, "itemknn", num_neighbors=9, shrinkage=0, progress=False)
            >>> model.recipe.search_space(graph)["num_neighbors"]
            (5, 1000)
        """
        return {}

    def cost(self, data: Statistics) -> tuple[float, float] | None:
        """Estimate the recipe's running time, so that ``auto`` can try it within its time budget.

        ``auto`` tries a registered recipe only if the recipe's own class defines this method.

        Args:
            data: The size of the training graph, in the attributes ``users``, ``items`` and
                ``edges``.

        Returns:
            The seconds that one fit takes on two CPU cores, and the seconds that one user's
            recommendations take. With ``None``, ``auto`` does not try the recipe on this data.

        Example:
            >>> from types import SimpleNamespace
            >>> from pyg_rec.recipes import SolvedRecipe
            >>> class Quick(SolvedRecipe):
            ...     def solve(self, seen): ...
            ...
            ...     def cost(self, data):
            ...         return data.edges / 1e6, data.items / 1e6
            >>> Quick().cost(SimpleNamespace(users=5_000, items=1_000, edges=200_000))
            (0.2, 0.001)
        """
        return None

    @property
    def has_open_choices(self) -> bool:
        """Whether a setting, or the number of epochs, is left for validation data to choose."""
        return False

    @property
    def uses_weights(self) -> bool:
        """Whether a graph's ``edge_weight`` changes the fit."""
        return True

    @property
    def reads_tables(self) -> bool:
        """Whether the model reads the feature tables of users and items."""
        return self.signal == "content"

    @property
    def gives_logits(self) -> bool:
        """Whether the sigmoid of a score is a probability."""
        return False

    def unused_arguments(self, has_val: bool) -> dict[str, str]:
        """Return the arguments of ``fit`` that would have no effect, each with the reason."""
        if hasattr(self, "epochs"):
            return {}
        unused = dict.fromkeys(("callback", "checkpoint"), "it is not trained in epochs")
        if not self.has_open_choices:
            unused |= dict.fromkeys(
                ("val", "metric"), "it has no setting left for validation to choose"
            )
        return unused

    def unread_settings(self) -> dict[str, str]:
        """Return the inherited settings that the class's own code never reads, with the reasons."""
        return {}

    def unused_for(self, graph: HeteroData) -> dict[str, str]:
        """Return the settings that would have no effect on this graph, each with the reason."""
        return {}

    @property
    def own_model(self) -> Model | None:
        """The user's model, if the recipe trains one in place."""
        return None

    def with_model(self, model: Model | None) -> Self:
        """Return the recipe with ``model`` in place of its ``own_model``, if it has one."""
        return self

    def with_factory(self, factory: Callable[..., Model]) -> Recipe:
        """Return the recipe with the function that builds its model, which a file cannot hold."""
        raise ValueError(
            f"module= is a function that builds a model, but this {self.name} model was not fitted "
            "with such a function; leave module= out"
        )

    def restarted(self, seed: int) -> Self:
        """Return a recipe whose fit shares no weights with any other fit of this one."""
        return self

    def rebuild(self, graph: HeteroData) -> Model | None:
        """Build a new model from the user's own code, or return ``None`` if the recipe has none."""
        return None

    def for_refit(self, scorer: BaseScorer) -> Recipe:
        """Return the recipe for a refit, with what else ``scorer`` learned from held-out pairs."""
        return self

    def check_memory(self, graph: HeteroData, run: Run) -> None:  # noqa: B027
        """Raise ``MemoryError`` if the fit could not finish."""

    def validation_split(self, graph: HeteroData, seed: int) -> tuple[HeteroData, HeldOut] | None:
        """Return a training graph for ``choose`` and held-out pairs, or ``None`` if too few."""
        return validation_split(graph, seed)

    def choose(self, graph: HeteroData, run: Run) -> Fitted:
        """Fit only to choose the settings, for a refit on all the data.

        ``run.validation`` was split from the training data, so the fit may learn from it.
        """
        return self.fit(graph, run)

    def update(
        self, fitted: Fitted, before: HeteroData, after: HeteroData, run: Run, epochs: int | None
    ) -> Fitted:
        """Return a fit to ``after``, which extends the graph ``before``. ``fitted`` is not changed.

        Unless ``has_new_rows(before, after)``, only feature tables changed, and nothing is trained.
        """
        if epochs is not None:
            raise ValueError(f"epochs={epochs} does not apply: {self.name} has no training loop")
        if self.collaborative and not has_new_rows(before, after):
            scorer = fitted.scorer.with_new_nodes(seen_matrix(after))
            if scorer is not None:
                return replace(fitted, scorer=scorer)
        return self.fit(after, run)

    @classmethod
    def _registry_key(cls) -> tuple[str, str]:
        name = vars(cls).get("name")
        if not (isinstance(name, str) and re.fullmatch(r"[a-z0-9_-]+", name)) or name in _RESERVED:
            raise TypeError(
                f'{cls.__name__} needs a name of its own, in lower case, as name = "my-model"'
            )
        if inspect.isabstract(cls):
            raise TypeError(f"{cls.__name__} needs the method {min(cls.__abstractmethods__)}")
        declared = inspect.get_annotations(cls).keys() - inspect.get_annotations(Recipe).keys()
        if declared and "__dataclass_fields__" not in vars(cls):
            raise TypeError(
                f"{cls.__name__} needs @dataclass(frozen=True, kw_only=True), below "
                "@pyg_rec.register, for its fields to be settings"
            )
        for setting in fields(cls):
            if setting.default is MISSING and setting.default_factory is MISSING:
                raise TypeError(f"{cls.__name__}.{setting.name} needs a default value")
        return "recipe", name


def has_new_rows(before: HeteroData, after: HeteroData) -> bool:
    """Whether an update brings interactions. One that brings only tables keeps the same edges."""
    return after[EDGE].edge_index is not before[EDGE].edge_index


def warn_of_unused(recipe: Recipe, given: Collection[str], *, has_val: bool) -> None:
    """Warn of each argument in ``given``, the ones that the user set, that will have no effect."""
    for name, reason in recipe.unused_arguments(has_val).items():
        if name in given:
            warnings.warn(f"{recipe.display_name} ignores {name}, since {reason}", stacklevel=4)


@training_mode()
def fit_recipe(recipe: Recipe, graph: HeteroData, run: Run, metric: str) -> Fitted:
    """Fit a recipe. If it needs validation data and has none, split some off and then refit."""
    if graph[EDGE].edge_index.is_inference():  # Its matrices would be built again in every step.
        graph = graph.clone()
    recipe.check_memory(graph, run)
    weights = graph[EDGE].get("edge_weight")
    if weights is not None and not recipe.uses_weights and (weights != weights[:1]).any():
        warnings.warn(
            f"{recipe.display_name} ignores the interactions' weights; to use them, fit a recipe "
            "such as ease or lightgcn-softmax",
            stacklevel=5,
        )
    if run.validation is not None:
        validation = run.validation.for_model(recipe.collaborative)
        fitted = recipe.fit(graph, replace(run, validation=validation))
        _warn_of_no_hits(fitted, graph, validation)
        return fitted
    if not recipe.has_open_choices:
        return recipe.fit(graph, run)
    split = recipe.validation_split(graph, run.seed)
    if split is None:
        warnings.warn(
            "there are too few interactions for a validation split, which leaves each user at "
            "least one to train on, so the recipe uses its default settings",
            stacklevel=5,
        )
        return recipe.fit(graph, run)
    validation = Validation(split[1], metric).for_model(recipe.collaborative)
    with restoring_losses(recipe):
        trial = recipe.choose(split[0], replace(run, validation=validation, phase="validation"))
    _warn_of_no_hits(trial, split[0], validation)
    chosen, history = trial.for_refit(), trial.history
    del trial, split, validation  # The refit should not have to share memory with them.
    return replace(chosen.fit(graph, replace(run, phase="refit")), history=history)


def _warn_of_no_hits(fitted: Fitted, graph: HeteroData, validation: Validation) -> None:
    """Warn if the validation metric was always 0, since a tie silently keeps the first choice."""
    rows = [row for row in fitted.history if validation.metric in row]
    if len(rows) < 2 or any(row[validation.metric] != 0 for row in rows):
        return
    if "epoch" in rows[0]:
        outcome, fixed = "in every epoch, so the first epoch was chosen", "epochs"
    else:
        outcome, fixed = "in every trial, so the choice among them is arbitrary", "the settings"
    items = validation.held_out.truth.indices()[1]
    cold = int((item_degrees(seen_matrix(graph))[items] == 0).sum())
    if 2 * cold > len(items):
        cause = (
            f"Of the {len(items):,} validation pairs, {cold:,} have a cold-start item, which has "
            "no training interactions, and the model probably ranks such items below all others. "
            "Validate on items that have interactions, as fit does when it is given no val"
        )
    else:
        cause = (
            f"Either the model does not learn, or {len(items):,} validation pairs are too few for "
            "a hit. Check the model, use more validation data or a metric with a larger cutoff"
        )
    warnings.warn(
        f"the validation {validation.metric} was 0 {outcome}. {cause}, or set {fixed} yourself "
        "and pass no val",
        stacklevel=5,
    )
