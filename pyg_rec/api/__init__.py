"""The package's top-level functions, and the classes of their results."""

from pyg_rec.api.backtesting import Backtest, backtest
from pyg_rec.api.comparing import compare
from pyg_rec.api.comparison import Comparison
from pyg_rec.api.evaluating import Metrics, evaluate
from pyg_rec.api.fitting import fit
from pyg_rec.api.tuning import Tuning, tune
from pyg_rec.serving.recommender import load

__all__ = [
    "Backtest",
    "Comparison",
    "Metrics",
    "Tuning",
    "backtest",
    "compare",
    "evaluate",
    "fit",
    "load",
    "tune",
]
