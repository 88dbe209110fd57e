"""The settings that ``tune`` searches unless it is given others."""

from typing import Any

from torch_geometric.data import HeteroData

from pyg_rec.data.matrices import seen_matrix
from pyg_rec.recipes.base import Recipe
from pyg_rec.recipes.baselines import SolvedRecipe

# A list holds the choices, and a tuple is a (low, high) range.
Space = dict[str, Any]

_WIDTHS = [32, 64, 128, 256]
_BPR: Space = {"lr": (1e-4, 3e-2), "l2": (1e-6, 1e-1)}
_NCF: Space = {"lr": (1e-4, 1e-2), "l2": [0.0, 1e-5, 1e-4, 1e-3, 1e-2]}
_NCF_WIDTHS = [8, 16, 32, 64]
_TOWERS = [(32, 16, 8), (64, 32, 16), (128, 64, 32)]
_NEUMF: Space = _NCF | {"gmf_dim": _NCF_WIDTHS, "mlp_dim": _NCF_WIDTHS, "hidden_dims": _TOWERS}
_SOFTMAX: Space = {
    "lr": (0.03, 1.0),
    "temperature": (0.04, 0.4),
    "embedding_dim": _WIDTHS,
    "num_layers": (1, 4),
}

_SPACES: dict[str, Space] = {
    "itemknn": {"num_neighbors": (5, 1000)},
    "graph-filter": {"flatness": (0.5, 16.0), "alpha": (0.0, 1.6), "beta": (0.0, 0.7)},
    "mf": _BPR | {"embedding_dim": _WIDTHS},
    "lightgcn": _BPR | {"embedding_dim": _WIDTHS, "num_layers": (1, 4)},
    "lightgcn-softmax": _SOFTMAX,
    "two-stage": _SOFTMAX | {"num_candidates": (50, 500)},
    "mean-gnn": _BPR | {"embedding_dim": _WIDTHS[:3], "num_layers": (1, 3)},
    "ngcf": _BPR
    | {"embedding_dim": _WIDTHS[:3], "num_layers": (1, 4), "message_dropout": (0.0, 0.5)},
    "ncf-mf": _NCF | {"embedding_dim": _NCF_WIDTHS},
    "gmf": _NCF | {"embedding_dim": _NCF_WIDTHS},
    "mlp": _NCF | {"embedding_dim": _NCF_WIDTHS, "hidden_dims": _TOWERS},
    "neumf": _NEUMF,
    "neumf-pretrained": _NEUMF | {"alpha": (0.0, 1.0)},
    "custom": _BPR,
}


def default_space(recipe: Recipe, graph: HeteroData) -> Space:
    space = _SPACES.get(recipe.name, {})
    if "num_layers" in space and getattr(recipe, "alpha", None) is not None:
        # A weight for each layer fixes their number.
        return {name: values for name, values in space.items() if name != "num_layers"}
    if not isinstance(recipe, SolvedRecipe):
        return space
    # Their own grids follow the size of the graph and the scale of its weights.
    grid = recipe.grid(seen_matrix(graph))
    return {name: space.get(name) or _around(sorted(grid[name])) for name in grid}


def _around(values: list[float]) -> Any:
    """A range past both ends of a grid of reals. Counts stay as they are."""
    positive = [value for value in values if value > 0]
    return (positive[0] / 10, positive[-1] * 10) if isinstance(values[0], float) else values
