"""The package's verbs."""

from pyg_rec.api.comparing import compare
from pyg_rec.api.evaluating import evaluate
from pyg_rec.api.fitting import fit
from pyg_rec.api.tuning import tune
from pyg_rec.serving.saving import load_recommender as load

__all__ = ["compare", "evaluate", "fit", "load", "tune"]
