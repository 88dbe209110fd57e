"""Recommender models for PyTorch Geometric.

`read_interactions` turns a table of interactions into a graph, and `fit` trains a `Recommender` on
that graph. `evaluate`, `compare` and `backtest` measure models on held-out data, `tune` searches
for hyperparameters, and `load` opens a saved model.

The building blocks are in `pyg_rec.nn` (layers, encoders, decoders and losses), `pyg_rec.sampling`
(negative sampling and batches), `pyg_rec.transforms` (splits), `pyg_rec.data` (graphs and ids) and
`pyg_rec.datasets`. To add a model under a name of your own, subclass a base class in
`pyg_rec.recipes` and pass it to `register`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"
__all__ = [
    "Backtest",
    "Comparison",
    "Metrics",
    "Recommender",
    "Tuning",
    "backtest",
    "compare",
    "evaluate",
    "fit",
    "load",
    "read_interactions",
    "register",
    "tune",
]

_HOMES = dict.fromkeys(__all__, "api")
_HOMES |= {"Recommender": "serving", "load": "serving"}
_HOMES |= {"read_interactions": "data", "register": "_registry"}
_SUBPACKAGES = ("data", "datasets", "nn", "recipes", "sampling", "transforms")

if TYPE_CHECKING:
    from pyg_rec import data as data
    from pyg_rec import datasets as datasets
    from pyg_rec import nn as nn
    from pyg_rec import recipes as recipes
    from pyg_rec import sampling as sampling
    from pyg_rec import transforms as transforms
    from pyg_rec._registry import register
    from pyg_rec.api import (
        Backtest,
        Comparison,
        Metrics,
        Tuning,
        backtest,
        compare,
        evaluate,
        fit,
        load,
        tune,
    )
    from pyg_rec.data import read_interactions
    from pyg_rec.serving import Recommender
else:
    # Names load on first use, so that `pyg-rec --help` does not wait for torch. A type checker
    # that saw this function would accept any name.
    def __getattr__(name: str) -> object:
        if name in _HOMES:
            return getattr(import_module(f"pyg_rec.{_HOMES[name]}"), name)
        if name in _SUBPACKAGES:
            return import_module(f"pyg_rec.{name}")
        raise AttributeError(f"module 'pyg_rec' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES, "__version__"]
