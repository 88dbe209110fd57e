"""A recipe from whatever names one."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from pyg_rec._checks import check_choice
from pyg_rec._registry import find, registered
from pyg_rec.nn.model import Model, unwrap_compiled
from pyg_rec.recipes.base import Recipe
from pyg_rec.recipes.custom import Custom, Factory, is_factory
from pyg_rec.training.loss_modules import with_copied_losses

DEFAULT_RECIPE = "auto"

RecipeLike: TypeAlias = str | Model | Recipe | Callable[..., Model]


def make_recipe(recipe: RecipeLike | None, settings: Mapping[str, Any]) -> Recipe:
    """With ``settings`` in place of its own."""
    recipe = unwrap_compiled(recipe)
    if isinstance(recipe, type) and issubclass(recipe, Recipe):
        recipe = with_copied_losses(recipe())  # A default would be shared by all fits.
    elif isinstance(recipe, Model):
        recipe = Custom(model=recipe)
    elif recipe is None or isinstance(recipe, str):
        name = DEFAULT_RECIPE if recipe is None else recipe.lower()
        if (kind := find("recipe", name)) is None:
            check_choice("recipe", name, sorted(registered("recipe")))
        recipe = with_copied_losses(kind())
    elif is_factory(recipe):
        recipe = Factory.of(recipe)
    if not isinstance(recipe, Recipe):
        raise TypeError(
            "recipe must be a name, a pyg_rec.nn.Model(encoder, decoder), or a function that "
            f"builds one from a graph; got {type(recipe).__name__}"
        )
    known = setting_names(recipe)
    for keyword in settings:
        if not known:
            raise ValueError(f"unknown keyword {keyword!r}; {recipe.name} has no settings")
        check_choice(f"{recipe.name} keyword", keyword, known)
    return recipe.with_settings(**settings)


def setting_names(recipe: Recipe) -> list[str]:
    return list(recipe.settings())
