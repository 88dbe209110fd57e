"""Recovering from an interrupted fit: the checkpoint to resume, and the best model so far."""

import inspect
import warnings
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch
from torch_geometric.data import HeteroData

from pyg_rec.data.graph import EDGE, keep_edges, positive_pairs
from pyg_rec.nn.base import is_ours
from pyg_rec.nn.records import architecture_record, name_of
from pyg_rec.ops.modes import training_mode
from pyg_rec.recipes.base import Fitted, Recipe
from pyg_rec.recipes.gradient import GradientRecipe
from pyg_rec.recipes.new_nodes import are_equal
from pyg_rec.recipes.records import settings_record
from pyg_rec.serving.graph_record import graph_record
from pyg_rec.storage.atomic import StrPath
from pyg_rec.storage.tree import PackedTree, Tree
from pyg_rec.storage.values import is_scalar
from pyg_rec.storage.weights import is_from_a_library, own_modules, storable
from pyg_rec.training.checkpoint import Checkpoint
from pyg_rec.training.distributed.checkpoint import DistributedCheckpoint
from pyg_rec.training.distributed.process_group import Group
from pyg_rec.training.loss_modules import loss_modules
from pyg_rec.training.stopping import BestSoFar


@training_mode()
def open_checkpoint(
    path: StrPath,
    recipe: Recipe,
    graph: HeteroData,
    *,
    val: HeteroData | None = None,
    refit_on: HeteroData | None = None,
    metric: str,
    seed: int,
    group: Group | None = None,
) -> Checkpoint:
    """Open this fit's checkpoint. The same file also covers a second fit to ``refit_on``."""
    identity: Tree = {"recipe": recipe.name, "seed": int(seed), "metric": metric}
    for name, value in settings_record(recipe).items():
        if (packed := PackedTree({name: value})).tensors:
            value = f"data (checksum {packed.checksum[:16]})"
        identity[f"setting {name}"] = value
    graphs = {"training data": graph, "validation data": val, "data to refit on": refit_on}
    identity |= {name: _fingerprint(data) for name, data in graphs.items()}
    model = recipe.own_model
    own = {
        name: value
        for name, value in vars(recipe).items()
        if callable(value) and value is not model and not is_ours(getattr(value, "func", value))
    }
    if model is not None:
        cast(GradientRecipe, recipe).untrained(graph, seed)  # Lazy layers get shapes.
        identity |= architecture_record(model, graph)
        own |= {r: getattr(model, r) for r in ("encoder", "decoder") if "own" in identity[r]}
    for name, code in own.items():
        identity |= _own_settings(name, code)
    if not is_ours(recipe):
        own["recipe"], identity["recipe's class"] = recipe, name_of(recipe)
    resumes = Path(path).expanduser().exists()
    open_file = Checkpoint if group is None else partial(DistributedCheckpoint, group=group)
    checkpoint = open_file(path, identity)
    names = [
        name_of(code) for code in own.values() if not is_from_a_library(getattr(code, "func", code))
    ]
    if resumes and names:
        warnings.warn(
            f"resuming from {str(path)!r}, whose recipe settings match this fit's. A checkpoint "
            f"cannot tell whether your own code ({', '.join(names)}), or a value inside it that "
            "is not a recipe setting, has changed; if so, delete the file and fit again",
            stacklevel=5,
        )
    if model is not None:
        checkpoint.share_start(model)
    if (losses := loss_modules(recipe)).state_dict():
        checkpoint.share_start(losses, "loss_start")
    return checkpoint


@training_mode()
def best_so_far(best: BestSoFar, graph: HeteroData, seed: int) -> Fitted | None:
    """Return the best weights as a model of all of ``graph``, or ``None`` if no epoch ended."""
    recipe: Any = best.settings
    if recipe is None:
        return None
    model, weights = recipe.untrained(graph, seed), storable(best.weights)
    if not recipe.holds_model and own_modules(model):
        # Do not load buffers that depend on the edges, such as an adjacency matrix. They are found
        # by building the model again for fewer edges.
        fewer = keep_edges(graph, torch.arange(graph[EDGE].num_edges) % 10 > 0)
        whole, other = model.state_dict(), recipe.untrained(fewer, seed).state_dict()
        trained = {name for name, part in model.named_parameters() if part.requires_grad}
        weights = {
            n: w for n, w in weights.items() if n in trained or are_equal(whole[n], other[n])
        }
    model.load_state_dict(weights, strict=False)
    model.zero_grad()
    return Fitted(recipe._served_scorer(model.eval(), graph), recipe, best.history, model)


def _own_settings(name: str, code: Any) -> Tree:
    """Return the scalar defaults and ``partial`` arguments of a user's function.

    An object's attributes are left out, since they may be counters and not settings.
    """
    if not inspect.isfunction(getattr(code, "func", code)):
        return {}
    values = {key: one.default for key, one in inspect.signature(code).parameters.items()}
    values["arguments"] = getattr(code, "args", ())
    return {
        f"{name}'s {key}": repr(value)
        for key, value in values.items()
        if all(map(is_scalar, value if isinstance(value, tuple) else [value]))
    }


def _fingerprint(graph: HeteroData | None) -> str:
    if graph is None:
        return "absent"
    checksum = PackedTree(graph_record(graph)).checksum
    return f"{positive_pairs(graph).size(1):,} interactions (checksum {checksum[:16]})"
