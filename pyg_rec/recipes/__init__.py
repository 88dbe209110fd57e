"""Named ways from a graph to a fitted model, and the base classes for one of your own."""

# Each of these modules registers its recipes.
from pyg_rec.recipes import (
    auto,
    baselines,
    bpr,
    content,
    directau,
    graph_filter,
    ials,
    log_models,
    multvae,
    ncf,
    rp3beta,
    softmax,
    two_stage,
    xsimgcl,
)
from pyg_rec.recipes.base import Recipe
from pyg_rec.recipes.gradient import GradientRecipe
from pyg_rec.recipes.sequence import SequenceRecipe
from pyg_rec.recipes.solved import SolvedRecipe
from pyg_rec.scoring.base import BaseScorer
from pyg_rec.scoring.dot import DotScorer

__all__ = ["BaseScorer", "DotScorer", "GradientRecipe", "Recipe", "SequenceRecipe", "SolvedRecipe"]
