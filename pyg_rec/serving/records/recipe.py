"""A recipe: its name and every setting, so that a later change of a default changes no model."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import partial
from typing import Any

from pyg_rec.nn.model import Model
from pyg_rec.nn.records import MissingFunction, name_of
from pyg_rec.recipes.base import Recipe
from pyg_rec.recipes.gradient import Custom
from pyg_rec.recipes.registry import RECIPES, setting_names
from pyg_rec.sampling import NegativeSampler, SharedSampler, SubgraphSampler
from pyg_rec.serving.records.tables import look_up
from pyg_rec.storage.tree import Tree
from pyg_rec.storage.values import is_scalar, plain
from pyg_rec.training.settings import LOSSES

_RECIPES: dict[str, type[Recipe]] = {**RECIPES, Custom.name: Custom}
_SAMPLERS: dict[str, Any] = {
    "NegativeSampler": NegativeSampler,
    "SharedSampler": SharedSampler,
    "SubgraphSampler": SubgraphSampler,
}


def recipe_record(recipe: Recipe) -> Tree:
    if type(recipe) is not _RECIPES.get(recipe.name):
        raise TypeError(f"only pyg-rec's own recipes can be saved, got {name_of(recipe)}")
    settings = {name: _setting_record(getattr(recipe, name)) for name in setting_names(recipe)}
    return {"name": recipe.name, "settings": settings}


def restore_recipe(record: Tree, model: Model | None, supplied: Mapping[str, Any]) -> Recipe:
    """``supplied`` settings take the place of the file's."""
    kind = look_up("recipe", record["name"], _RECIPES)
    settings = _restore_settings(kind, record["settings"], model)
    for name in supplied:
        if name not in settings:
            raise ValueError(f"{name}= was given, but the recipe {kind.name} has no {name}")
    return kind(**settings | dict(supplied) | ({"model": model} if kind is Custom else {}))


def _restore_settings(kind: Any, settings: Tree, model: Model | None) -> Tree:
    known = dict.fromkeys(field.name for field in fields(kind))
    for name in settings:
        look_up("setting", name, known)
    return {name: _restore_setting(name, value, model) for name, value in settings.items()}


def _setting_record(value: Any) -> Any:
    value = plain(value)
    if is_scalar(value):
        return value
    if isinstance(value, Sequence):
        return [_setting_record(part) for part in value]
    if isinstance(value, Recipe):
        return {"recipe": recipe_record(value)}
    for name, kind in _SAMPLERS.items():
        if type(value) is kind:
            settings = {one.name: _setting_record(getattr(value, one.name)) for one in fields(kind)}
            return {"sampler": {"name": name, "settings": settings}}
    if isinstance(value, MissingFunction):
        return {"own": value.name}
    return _loss_record(value) or {"own": name_of(value)}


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


def _restore_setting(name: str, value: Any, model: Model | None) -> Any:
    if isinstance(value, list):
        return tuple(_restore_setting(name, part, model) for part in value)
    if not isinstance(value, dict):
        return value
    if "recipe" in value:
        return restore_recipe(value["recipe"], model, {})
    if "sampler" in value:
        kind = look_up("sampler", value["sampler"]["name"], _SAMPLERS)
        return kind(**_restore_settings(kind, value["sampler"]["settings"], model))
    if "loss" in value:
        return partial(look_up("loss", value["loss"], LOSSES), **value["keywords"])
    return MissingFunction(name, value["own"])
