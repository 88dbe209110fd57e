"""Store a recipe as its name and every setting, so that a new default changes no saved model."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_rec._registry import find, look_up, registered_name
from pyg_rec.nn.base import is_ours
from pyg_rec.nn.records import MissingFunction, name_of
from pyg_rec.recipes.base import Recipe
from pyg_rec.storage.tree import Tree
from pyg_rec.storage.values import is_scalar, plain
from pyg_rec.training.settings import LOSSES


def recipe_record(recipe: Recipe) -> Tree:
    name = registered_name("recipe", recipe) or registered_name("user's recipe", recipe)
    if name is None:
        raise TypeError(
            f"to save this model, give {name_of(recipe)} a name and pass it to pyg_rec.register"
        )
    return {"name": name, "settings": settings_record(recipe)}


def settings_record(owner: Any) -> Tree:
    """Return the fields of a recipe or a sampler. The user's own model is stored separately."""
    skipped = "model" if getattr(owner, "holds_model", False) else None
    names = (one.name for one in fields(owner) if one.name != skipped)
    values = {name: getattr(owner, name) for name in names}
    if is_ours(owner):  # Store our settings as lists, even if given as arrays or tuples.
        values = {name: v if name == "arguments" else _listed(v) for name, v in values.items()}
    return {name: _setting_record(value) for name, value in values.items()}


def restore_recipe(record: Tree, supplied: Mapping[str, Any]) -> Recipe:
    """Rebuild a stored recipe, with the ``supplied`` settings in place of the file's."""
    name = record["name"]
    kind = find("user's recipe", name) if name in ("custom", "factory") else look_up("recipe", name)
    known = {one.name for one in fields(kind)}
    if unknown := supplied.keys() - known:
        raise ValueError(f"{min(unknown)}= was given, but the recipe {name} has no {min(unknown)}")
    return kind(**_restore_settings(kind, record["settings"]) | dict(supplied))


def _restore_settings(kind: Any, settings: Tree) -> Tree:
    if unknown := settings.keys() - {one.name for one in fields(kind)}:
        raise _from_later_release("setting", min(unknown))
    # Code that is the class's own default need not be supplied.
    code = {
        one.name: {"own": name_of(one.default)} for one in fields(kind) if callable(one.default)
    }
    given = (name for name, value in settings.items() if name not in code or value != code[name])
    return {name: _restore_setting(name, settings[name]) for name in given}


def _setting_record(value: Any) -> Any:
    if is_scalar(value):
        return plain(value)
    if isinstance(value, Tensor) and value.layout == torch.strided:
        return {"tensor": value}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {"array": torch.tensor(value)}
    if isinstance(value, Sequence):
        return [_setting_record(part) for part in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {"mapping": {key: _setting_record(part) for key, part in value.items()}}
    if isinstance(value, Recipe):
        return {"recipe": recipe_record(value)}
    if name := registered_name("sampler", value):
        return {"sampler": {"name": name, "settings": settings_record(value)}}
    if isinstance(value, MissingFunction):
        return {"own": value.name}
    return _loss_record(value) or {"own": name_of(value)}


def _listed(value: Any) -> Any:
    return [_listed(part) for part in value] if isinstance(value, list | tuple) else plain(value)


def _loss_record(value: Any) -> str | Tree | None:
    """One of our losses that was given as a function, or as a ``partial`` with plain keywords."""
    is_partial = isinstance(value, partial) and not value.args
    function, keywords = (value.func, value.keywords) if is_partial else (value, {})
    name = next((name for name, loss in LOSSES.items() if loss is function), None)
    if name is None or not all(map(is_scalar, keywords.values())):
        return None
    if not keywords:
        return name
    return {"loss": name, "keywords": {key: plain(option) for key, option in keywords.items()}}


def _restore_setting(name: str, value: Any) -> Any:
    if isinstance(value, list):
        return tuple(_restore_setting(name, part) for part in value)
    if not isinstance(value, dict):
        return value
    if "tensor" in value or "array" in value:
        return value["tensor"] if "tensor" in value else value["array"].numpy()
    if "mapping" in value:
        return {key: _restore_setting(name, part) for key, part in value["mapping"].items()}
    if "recipe" in value:
        return restore_recipe(value["recipe"], {})
    if "sampler" in value:
        kind = look_up("sampler", value["sampler"]["name"])
        return kind(**_restore_settings(kind, value["sampler"]["settings"]))
    if "loss" in value:
        if value["loss"] not in LOSSES:
            raise _from_later_release("loss", value["loss"])
        return partial(LOSSES[value["loss"]], **value["keywords"])
    return MissingFunction(name, value["own"])


def _from_later_release(what: str, name: str) -> ValueError:
    return ValueError(f"it has the {what} {name!r}, which this release lacks; upgrade pyg-rec")
