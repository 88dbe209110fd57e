"""Recipes by name."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from pyg_rec._checks import check_choice
from pyg_rec.nn.model import Model
from pyg_rec.recipes.auto import AutoRecipe
from pyg_rec.recipes.base import Recipe
from pyg_rec.recipes.baselines import EASERecipe, ItemKNNRecipe, PopularityRecipe
from pyg_rec.recipes.bpr import LightGCNRecipe, MeanGNNRecipe, MFRecipe, NGCFRecipe
from pyg_rec.recipes.gradient import Custom
from pyg_rec.recipes.graph_filter import GraphFilterRecipe
from pyg_rec.recipes.ncf import (
    GMFRecipe,
    MLPRecipe,
    NCFMFRecipe,
    NeuMFRecipe,
    PretrainedNeuMFRecipe,
)
from pyg_rec.recipes.softmax import SoftmaxRecipe
from pyg_rec.recipes.two_stage import TwoStageRecipe

_ALL: tuple[type[Recipe], ...] = (
    PopularityRecipe,
    ItemKNNRecipe,
    EASERecipe,
    GraphFilterRecipe,
    MFRecipe,
    NCFMFRecipe,
    GMFRecipe,
    MLPRecipe,
    NeuMFRecipe,
    PretrainedNeuMFRecipe,
    MeanGNNRecipe,
    NGCFRecipe,
    LightGCNRecipe,
    SoftmaxRecipe,
    TwoStageRecipe,
    AutoRecipe,
)
RECIPES = {recipe.name: recipe for recipe in _ALL}
DEFAULT_RECIPE = AutoRecipe.name


def make_recipe(recipe: str | Model | Recipe | None, settings: Mapping[str, Any]) -> Recipe:
    """A recipe from its name or the user's model, with ``settings`` in place of its own."""
    if isinstance(recipe, Model):
        recipe = Custom(model=recipe)
    elif recipe is None or isinstance(recipe, str):
        name = DEFAULT_RECIPE if recipe is None else recipe.lower()
        check_choice("recipe", name, RECIPES)
        recipe = RECIPES[name]()
    elif not isinstance(recipe, Recipe):
        raise TypeError(
            f"recipe must be a name or a pyg_rec.nn.Model(encoder, decoder), "
            f"got {type(recipe).__name__}"
        )
    known = setting_names(recipe)
    for keyword in settings:
        if not known:
            raise ValueError(f"unknown keyword {keyword!r}; {recipe.name} has no settings")
        check_choice(f"{recipe.name} keyword", keyword, known)
    return replace(recipe, **settings)


def setting_names(recipe: Recipe) -> list[str]:
    return [field.name for field in fields(recipe) if field.name != "model"]
