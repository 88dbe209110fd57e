"""Recommender models for PyTorch Geometric."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyg_rec.api import Comparison, Metrics, Tuning, compare, evaluate, fit, load, tune
    from pyg_rec.data import read_interactions
    from pyg_rec.serving import Recommender

__version__ = "0.1.0"
__all__ = [
    "Comparison",
    "Metrics",
    "Recommender",
    "Tuning",
    "compare",
    "evaluate",
    "fit",
    "load",
    "read_interactions",
    "tune",
]

# Names load on first use, so that `pyg-rec --help` does not wait for torch.
_HOMES = dict.fromkeys(__all__, "api") | {"Recommender": "serving", "read_interactions": "data"}
_SUBPACKAGES = ("data", "datasets", "nn", "sampling", "transforms")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"pyg_rec.{_HOMES[name]}"), name)
    if name in _SUBPACKAGES:
        return import_module(f"pyg_rec.{name}")
    raise AttributeError(f"module 'pyg_rec' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES, "__version__"]
