"""Losses that have weights of their own, which are trained in place along with the model."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from torch import nn

from pyg_rec.storage.weights import weights_of

_SETTINGS = ("loss", "extra_loss", "objective")


def loss_modules(settings: object) -> nn.ModuleDict:
    """Return the module behind each loss of a recipe, or of a mapping of its keywords."""
    given = settings if isinstance(settings, Mapping) else vars(settings)
    found = {name: _module_of(given.get(name)) for name in _SETTINGS}
    return nn.ModuleDict({name: one for name, one in found.items() if one is not None})


def with_losses(model: nn.Module, settings: object) -> nn.Module:
    """Return all that is trained as one module, in which the model's weights keep their names."""
    losses = loss_modules(settings)
    if not losses:
        return model
    if any(map(nn.parameter.is_lazy, losses.parameters())):
        raise ValueError(
            "a loss module cannot have lazy layers; give each layer its input size, or call the "
            "loss once before fit"
        )
    whole = copy.copy(model)
    whole._modules = {**model._modules, **losses._modules}
    return whole


def is_of_loss(name: str) -> bool:
    """Return whether a weight of :func:`with_losses` belongs to a loss."""
    return name.partition(".")[0] in _SETTINGS


def loss_restorer(settings: object) -> Callable[[], object]:
    """Return a function that puts the losses' weights back to what they are now."""
    losses = loss_modules(settings)
    weights = weights_of(losses).items()  # A loss may hold the model, whose layers may be lazy.
    start = {name: one.clone() for name, one in weights if not nn.parameter.is_lazy(one)}
    return lambda: losses.load_state_dict(start, strict=False)


@contextmanager
def restoring_losses(settings: object) -> Iterator[None]:
    """Put the losses' weights back after a trial, so that the next run starts where it did."""
    restore = loss_restorer(settings)
    try:
        yield
    finally:
        restore()


def with_copied_losses(settings: Any) -> Any:
    """Return a recipe whose losses can be trained further, and leave these as they are."""
    names = [name for name, module in loss_modules(settings).items() if module.state_dict()]
    return replace(settings, **copy.deepcopy({name: getattr(settings, name) for name in names}))


def _module_of(loss: object) -> nn.Module | None:
    """Return the module that a loss is, or is a method or a ``partial`` of."""
    if not isinstance(loss, nn.Module):
        loss = getattr(loss, "func", loss)
        loss = getattr(loss, "__self__", loss)
    return loss if isinstance(loss, nn.Module) else None
