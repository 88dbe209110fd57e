"""Settings chosen on validation data, for the experiments."""

from collections.abc import Sequence
from itertools import product
from typing import Any

from torch_geometric.data import HeteroData

import pyg_rec

# Larger steps than the papers', so that a hundred fits take minutes.
FAST = {"batch_size": 8192, "patience": 15, "max_epochs": 300, "metric": "recall@10"}


def tuned(
    train: HeteroData, val: HeteroData, fixed: dict[str, Any], grid: dict[str, Sequence[Any]]
) -> tuple[dict[str, Any], pyg_rec.Recommender]:
    """The point of ``grid`` with the best validation figure, and its model."""
    trials = []
    for values in product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        model = pyg_rec.fit(train, val=val, on_interrupt="raise", progress=False, **fixed, **point)
        figure = model.history[fixed["metric"]].max()
        print(
            f"{fixed['recipe']} {point}: {figure:.4f} on validation, {model.recipe.epochs} epochs",
            flush=True,
        )
        trials.append((figure, point, model))
    return max(trials, key=lambda trial: trial[0])[1:]
