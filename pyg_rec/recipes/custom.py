"""Recipes around the user's own model, or the function that builds it."""

from __future__ import annotations

import copy
import inspect
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeGuard

import torch
from torch import Tensor, nn

from pyg_rec._devices import module_device
from pyg_rec._random import seeded
from pyg_rec._registry import register
from pyg_rec.nn.model import Model
from pyg_rec.nn.records import MissingFunction, name_of, not_supplied
from pyg_rec.recipes.base import Fitted
from pyg_rec.recipes.gradient import GradientRecipe, trained_weights
from pyg_rec.recipes.training_memory import check_training_memory
from pyg_rec.storage.values import is_scalar
from pyg_rec.training.loop import Run
from pyg_rec.training.settings import BatchLoss
from pyg_rec.training.stopping import snapshot

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

_SAMPLE = 20_000
_CRITICAL = 2.5  # Of the Kolmogorov-Smirnov test. One distribution exceeds it once in 100,000.


@dataclass(frozen=True, kw_only=True)
class _UsersRecipe(GradientRecipe):
    collaborative: ClassVar[bool] = False  # It may know items by their content.
    objective: BatchLoss | None = None

    @classmethod
    def _registry_key(cls) -> tuple[str, str]:
        return "user's recipe", cls.name  # A file may name it, but `fit` needs more than a name.

    @property
    def _build_is_ours(self) -> bool:
        return False


@register
@dataclass(frozen=True, kw_only=True)
class Custom(_UsersRecipe):
    """Train the user's own model in place, starting from its current weights."""

    name: ClassVar[str] = "custom"
    holds_model: ClassVar[bool] = True
    model: Model = None  # type: ignore[assignment]  # A loaded one is given it on first use.

    @property
    def own_model(self) -> Model:
        return self.model

    @property
    def reads_edges(self) -> bool:
        return getattr(self.model.encoder, "uses_weights", True)

    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in super().settings().items() if name != "model"}

    def with_model(self, model: Model | None) -> Self:
        return replace(self, model=model)  # type: ignore[arg-type]

    def with_factory(self, factory: Callable[..., Model]) -> Factory:
        return Factory.of(factory).with_settings(**self.settings())

    def build(self, graph: HeteroData) -> Model:
        return self.model

    def rebuild(self, graph: HeteroData) -> None:
        return None

    def check_memory(self, graph: HeteroData, run: Run) -> None:
        check_training_memory(self.model, graph, self, run)

    def choose(self, graph: HeteroData, run: Run) -> Fitted:
        start = snapshot(self.untrained(graph, run.seed))
        fitted = self.fit(graph, run)
        self.model.load_state_dict(start)
        return fitted

    def restarted(self, seed: int) -> Self:
        """Copy the model and reset it, except where only its constructor can initialise it."""
        model = copy.deepcopy(self.model)
        with seeded(seed, module_device(model)):
            model.reset_parameters()
        for role in ("encoder", "decoder"):
            given, fresh = getattr(self.model, role), getattr(model, role)
            pairs = zip(given.parameters(), fresh.parameters(), strict=False)
            if all(_have_one_distribution(*pair) for pair in pairs):
                continue
            if hasattr(given, "reset_parameters") or any(
                map(trained_weights.__contains__, given.parameters())
            ):
                outcome = (
                    "is reset for each seed, and the reset draws its weights from another "
                    "distribution than the ones that it has now"
                )
            else:
                fresh.load_state_dict(given.state_dict())
                outcome = (
                    "has no reset_parameters, so every seed starts from its current weights, "
                    "which must not have been trained on the test data"
                )
            warnings.warn(
                f"the {role} {name_of(given)} {outcome}; pass a function that builds the model "
                "from a graph, so that each seed gets a new model",
                stacklevel=4,
            )
        return replace(self, model=model)


@register
@dataclass(frozen=True, kw_only=True)
class Factory(_UsersRecipe):
    """Train the model that a function builds. The function's keywords become settings."""

    name: ClassVar[str] = "factory"
    factory: Callable[..., Model]
    arguments: tuple[tuple[str, Any], ...] = ()

    @classmethod
    def of(cls, factory: Callable[..., Model]) -> Self:
        """Store the factory's scalar defaults, so that editing one changes no saved model."""
        keywords = _keywords(factory)
        if taken := keywords.keys() & {one.name for one in fields(cls)}:
            raise ValueError(
                f"{name_of(factory)} has the argument {min(taken)!r}, which is also a keyword of "
                "fit, so fit would not pass it on; rename the argument"
            )
        return cls(
            factory=factory, arguments=tuple((k, v) for k, v in keywords.items() if is_scalar(v))
        )

    @property
    def display_name(self) -> str:
        factory = self.factory
        path = factory.name if isinstance(factory, MissingFunction) else name_of(factory)
        own = path.rpartition(".")[2]
        return own if own.isidentifier() else self.name  # A lambda has no name.

    def __getattr__(self, name: str) -> Any:
        try:
            return dict(vars(self)["arguments"])[name]
        except KeyError:
            raise AttributeError(f"the recipe has no setting {name!r}") from None

    def settings(self) -> dict[str, Any]:
        training = super().settings()
        del training["factory"], training["arguments"]
        return training | _keywords(self.factory) | dict(self.arguments)

    def with_settings(self, **settings: Any) -> Self:
        training = {
            one.name: settings.pop(one.name) for one in fields(self) if one.name in settings
        }
        return replace(self, **training, arguments=tuple((dict(self.arguments) | settings).items()))

    def with_factory(self, factory: Callable[..., Model]) -> Self:
        return replace(self, factory=factory)

    def build(self, graph: HeteroData) -> Model:
        if isinstance(self.factory, MissingFunction):
            raise not_supplied("factory", self.factory.name, "module")
        arguments = dict(self.arguments)
        for name, value in self.arguments:
            if isinstance(value, MissingFunction):
                if name not in getattr(self.factory, "keywords", {}):
                    raise ImportError(
                        f"a model file cannot hold the factory's {name}, a {value.name}; supply "
                        f"it with pyg_rec.load(path, module=functools.partial(build, {name}=...))"
                    )
                del arguments[name]
        return self.factory(graph, **arguments)

    def rebuild(self, graph: HeteroData) -> Model | None:
        return None if isinstance(self.factory, MissingFunction) else super().rebuild(graph)


def is_factory(value: object) -> TypeGuard[Callable[..., Model]]:
    """Return whether this is a function that builds a model. Modules are callable, but are not."""
    return callable(value) and not isinstance(value, nn.Module)


def _keywords(factory: Callable[..., Model]) -> dict[str, Any]:
    """Return the factory's arguments after the graph, with their defaults."""
    parameters = list(inspect.signature(factory).parameters.values())
    if not parameters or parameters[0].kind in (
        inspect.Parameter.KEYWORD_ONLY,
        inspect.Parameter.VAR_KEYWORD,
    ):
        raise TypeError(f"{name_of(factory)} must take the graph as its first argument")
    named = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
    return {one.name: one.default for one in parameters[1:] if one.kind in named}


@torch.no_grad()
def _have_one_distribution(given: Tensor, fresh: Tensor) -> bool:
    if nn.parameter.is_lazy(given) or given.equal(fresh):
        return True
    if not given.any():  # All zeros, as in a bias, is deliberate, even if too few to test.
        return False
    step = max(given.numel() // _SAMPLE, 1)
    one, other = (part.flatten()[::step].float().cpu().sort().values for part in (given, fresh))
    points = torch.cat([one, other])
    gap = (torch.searchsorted(one, points) - torch.searchsorted(other, points)).abs().max()
    return float(gap) <= _CRITICAL * math.sqrt(2 * len(one))
