"""Which recipe a group of processes fits."""

import warnings
from collections.abc import Mapping
from typing import Any

from pyg_rec.nn.model import Model
from pyg_rec.recipes.base import Recipe
from pyg_rec.recipes.registry import RECIPES, make_recipe
from pyg_rec.training.distributed.process_group import Group

_DEFAULT_RECIPE = "lightgcn-softmax"


def recipe_for(
    group: Group | None, recipe: str | Model | Recipe | None, settings: Mapping[str, Any]
) -> Recipe:
    """As ``make_recipe``, but one that ``group`` can share."""
    if group is None:
        return make_recipe(recipe, settings)
    if recipe is None:
        recipe = _DEFAULT_RECIPE
        if group.is_main:
            warnings.warn(
                f"the default recipe cannot be spread over processes, so this fit uses {recipe}",
                stacklevel=3,
            )
    chosen = make_recipe(recipe, settings)
    if not chosen.can_spread:
        able = ", ".join(name for name, kind in RECIPES.items() if kind.can_spread)
        raise ValueError(
            f"{chosen.name} cannot be spread over processes; fit it without torchrun, or choose "
            f"one of {able}"
        )
    return chosen
