import copy
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from torch_geometric.data import HeteroData

from pyg_rec._checks import check_choice, check_count
from pyg_rec._devices import CPU, DeviceName, checked_device, module_device
from pyg_rec.api.interruption import best_so_far, open_checkpoint
from pyg_rec.api.spreading import recipe_for
from pyg_rec.data.graph import EDGE, ITEM, USER, graph_on, with_edge_index
from pyg_rec.data.ids import IdMap
from pyg_rec.data.matrices import seen_matrix
from pyg_rec.data.validation import check_graph
from pyg_rec.evaluation.held_out import align
from pyg_rec.evaluation.validation import DEFAULT_METRIC, Validation, cutoff_of
from pyg_rec.nn.model import Model
from pyg_rec.ops.memo import forget
from pyg_rec.recipes.base import Recipe, fit_recipe, warn_of_unused
from pyg_rec.scoring.scorer import scorer_on, scorer_on_or_warn
from pyg_rec.serving import Recommender
from pyg_rec.storage.atomic import StrPath
from pyg_rec.storage.values import plain
from pyg_rec.training.distributed.process_group import join_group
from pyg_rec.training.loop import Record, Run


def fit(
    graph: HeteroData,
    recipe: str | Model | Recipe | None = None,
    *,
    val: HeteroData | None = None,
    metric: str = DEFAULT_METRIC,
    seed: int = 0,
    device: DeviceName | None = None,
    distributed: bool | None = None,
    callback: Callable[[Model, Record], bool | None] | None = None,
    checkpoint: StrPath | None = None,
    on_interrupt: Literal["keep", "raise"] = "keep",
    progress: bool = True,
    **settings: Any,
) -> Recommender:
    """Fit a recipe, or train your own model in place.

    With ``val``, training stops early on it. With ``epochs`` and no ``val``, it trains once on all
    edges. With neither, it carves a validation set, chooses on that, and refits on all edges.
    It warns of an argument that the recipe has no use for, and of weights that it ignores.

    Args:
        graph: The interactions. Its ``edge_label_index``, if it has one, is the supervision.
        recipe: A recipe's name, a :class:`~pyg_rec.nn.Model`, or a fitted model's ``recipe``.
        val: Held-out pairs to make choices on. They are never trained on.
        metric: What those choices maximise, by full ranking.
        seed: Seeds the validation split, a recipe's initial weights, the batches and dropout.
        device: ``"cpu"``, ``"cuda"``, or one GPU such as ``"cuda:1"``. The result stays there. By
            default, the GPU that your own model or the graph is on, or else the CPU.
        distributed: Whether the processes that torchrun started share this fit. By default they
            do, if there are several; with ``False`` each fits alone.
        callback: Gets the model and the history's row after each epoch. It may add to the row, and
            return ``True`` to stop.
        checkpoint: A file that is written after each epoch. If it is there, the fit resumes from
            it, and ends with the same weights as an unbroken one.
        on_interrupt: On Ctrl-C, ``"keep"`` warns and returns the best model so far. A loop over
            several fits should ``"raise"``, so that it stops and takes no half-trained model.
        progress: Whether to show a progress bar on standard error.
        **settings: Override the recipe's own, such as ``epochs``, ``lr``, ``loss`` or ``sampler``.
    """
    graph = with_edge_index(graph)
    check_graph(graph)
    place = scorer_on if device is None else scorer_on_or_warn
    device = usual_device(recipe, graph) if device is None else device
    group = join_group(distributed, device)  # First, since it decides which card "cuda" means.
    settings = {name: _setting_copy(value) for name, value in settings.items()}
    chosen, device = recipe_for(group, recipe, settings), checked_device(device)
    graph = graph_on(graph, CPU)
    check_count("seed", seed, minimum=0)
    check_choice("on_interrupt", on_interrupt, ("keep", "raise"))
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be callable, got {callback!r}")
    cutoff_of(metric)
    optional = {"val": val, "callback": callback, "checkpoint": checkpoint}
    given = [*settings, *(name for name, value in optional.items() if value is not None)]
    warn_of_unused(chosen, given + ["metric"] * (metric != DEFAULT_METRIC), has_val=val is not None)
    forget(graph[EDGE].edge_index)
    users, items, seen = IdMap.of(graph, USER), IdMap.of(graph, ITEM), seen_matrix(graph)
    validation = None if val is None else Validation(align(val, users, items, seen, "val"), metric)
    opened = None
    if checkpoint is not None:
        opened = open_checkpoint(
            checkpoint, chosen, graph, val=val, metric=metric, seed=seed, group=group
        )
    run = Run(
        seed=seed,
        device=device,
        group=group,
        validation=validation,
        callback=None if callback is None else lambda model, row: plain(callback(model, row)),
        progress=progress,
        checkpoint=opened,
    )
    try:
        fitted = fit_recipe(chosen, graph, run, metric)
    except KeyboardInterrupt:
        if on_interrupt == "raise" or (best := best_so_far(run.best, graph)) is None:
            raise
        warnings.warn(
            f"the fit was interrupted; this is the best model so far, from epoch {run.best.epoch} "
            f"of {best.recipe.name}",
            stacklevel=2,
        )
        fitted = best
    fitted = replace(fitted, scorer=place(fitted.scorer, device))
    # Copied last, so that training never has to hold the graph twice.
    return Recommender._of(fitted, _graph_copy(graph), seen)


def usual_device(recipe: object, graph: HeteroData) -> torch.device:
    model = getattr(recipe, "model", recipe)
    own = module_device(model) if isinstance(model, Model) else CPU
    return own if own != CPU else graph[EDGE].edge_index.device


@torch.inference_mode(False)
@torch.no_grad()
def _graph_copy(graph: HeteroData) -> HeteroData:
    """As ``graph.clone()``, but the attributes that both directions share are copied once."""
    copies: dict[int, torch.Tensor] = {}

    def copied(tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) not in copies:
            copies[id(tensor)] = tensor.clone()
        return copies[id(tensor)]

    return copy.copy(graph).apply(copied)


def _setting_copy(setting: object) -> object:
    """The fitted recipe keeps its settings, so a list such as ``alpha`` cannot stay shared."""
    is_container = isinstance(setting, list | np.ndarray | torch.Tensor)
    return copy.deepcopy(setting) if is_container else setting
