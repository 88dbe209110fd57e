"""The ``two-stage`` recipe: embeddings retrieve, and a small network orders by several signals."""

from pyg_rec.recipes.two_stage.recipe import TwoStageRecipe

__all__ = ["TwoStageRecipe"]
