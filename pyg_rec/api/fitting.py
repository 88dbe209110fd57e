"""``fit``: from a graph and a recipe to a ``Recommender``."""

import copy
import inspect
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from torch_geometric.data import HeteroData

from pyg_rec._checks import check_choice, check_count
from pyg_rec._devices import CPU, DeviceName, checked_device, module_device
from pyg_rec._registry import registered
from pyg_rec.api.interruption import best_so_far, open_checkpoint
from pyg_rec.data.graph import EDGE, ITEM, USER, Task, graph_on, with_edge_index
from pyg_rec.data.ids import IdMap
from pyg_rec.data.matrices import seen_matrix
from pyg_rec.data.validation import check_graph
from pyg_rec.evaluation.custom_metrics import MetricSpec
from pyg_rec.evaluation.held_out import align
from pyg_rec.evaluation.validation import DEFAULT_METRIC, Validation, validation_metric
from pyg_rec.nn.model import Model, unwrap_compiled
from pyg_rec.ops.memo import forget
from pyg_rec.ops.modes import training_mode
from pyg_rec.recipes.base import Fitted, Recipe, fit_recipe, warn_of_unused
from pyg_rec.recipes.registry import RecipeLike, make_recipe
from pyg_rec.scoring.scorer import scorer_on, scorer_on_or_warn
from pyg_rec.serving import Recommender
from pyg_rec.storage.atomic import StrPath
from pyg_rec.storage.values import plain
from pyg_rec.training.distributed.process_group import Group, join_group
from pyg_rec.training.loop import Record, Run
from pyg_rec.training.loss_modules import loss_restorer

_DEFAULT_WHEN_DISTRIBUTED = "lightgcn-softmax"


def fit(
    graph: HeteroData,
    recipe: RecipeLike | None = None,
    *,
    val: HeteroData | None = None,
    metric: MetricSpec = DEFAULT_METRIC,
    seed: int = 0,
    device: DeviceName | None = None,
    distributed: bool | None = None,
    callback: Callable[[Model, Record], bool | None] | None = None,
    checkpoint: StrPath | None = None,
    on_interrupt: Literal["keep", "raise"] | Callable[[Recommender], object] = "keep",
    progress: bool = True,
    **settings: Any,
) -> Recommender:
    """Fit a recommender to a graph of interactions.

    A recipe is a named model together with its training settings. Some settings, such as the
    number of epochs, are chosen on validation data unless you set them. If you pass ``val``, they
    are chosen on ``val``. Otherwise ``fit`` holds out a validation split of ``graph``, chooses on
    that split, and then refits on all interactions. If nothing is left to choose, as when you pass
    ``epochs``, it trains once on all interactions.

    It warns if the recipe ignores an argument that you passed, or the interactions' weights.

    Args:
        graph: The interactions, as ``read_interactions``, a dataset or a split returns them. If the
            graph has an ``edge_label_index``, the loss is computed on those pairs.
        recipe: The name of a recipe, such as ``"ease"`` or ``"lightgcn"``. The default, ``"auto"``,
            tries several and keeps the best. You can also pass a :class:`~pyg_rec.nn.Model`, which
            is trained in place; a factory, which is a function ``build(graph, ...)`` that returns a
            new ``Model`` and whose keyword arguments become settings; or a fitted model's
            ``recipe`` attribute, to reuse the settings that were chosen for it.
        val: Held-out interactions for early stopping and for choosing settings. They are never
            trained on. Only users who have training interactions count.
        metric: The validation metric to maximise, with all items ranked. It is a name such as
            ``"recall@10"``, or a custom metric as in the ``metrics`` argument of ``evaluate``.
        seed: Seeds the validation split, a recipe's initial weights, the batches and dropout.
        device: ``"cpu"``, ``"cuda"``, or one GPU such as ``"cuda:1"``. The fitted model stays on
            it. The default is the GPU that your own model or the graph is on, or else the CPU.
        distributed: Whether the processes that ``torchrun`` started train one model together. By
            default they do, if there are several. With ``False``, each process fits its own model.
        callback: A function ``callback(model, row)`` that is called after each epoch with the
            ``Model`` and that epoch's row of the history, as a dict. It may add entries to the row,
            and may return ``True`` to stop training.
        checkpoint: The path of a file that is written after each epoch. If the file exists, the fit
            resumes from it, and ends with the same weights as an uninterrupted fit.
        on_interrupt: What Ctrl-C does. ``"keep"`` warns and returns the best model so far.
            ``"raise"`` raises ``KeyboardInterrupt``; use it in a loop over several fits, so that
            the loop stops. A function is called with the best model so far, for example to save it,
            and then ``KeyboardInterrupt`` is raised.
        progress: Whether to show progress on standard error.
        **settings: Settings of the recipe, such as ``epochs``, ``lr``, ``loss`` or ``sampler``.

    Returns:
        The fitted :class:`Recommender`. Its ``recipe`` holds the chosen settings, and its
        ``history`` has a row for each epoch or for each candidate that was tried.

    Example:
        >>> import pandas as pd, pyg_rec
        >>> orders = pd.DataFrame({
        ...     "user": ["ann", "ann", "bob", "bob", "cy"],
        ...     "item": ["tea", "jam", "tea", "oat", "jam"],
        ... })
        >>> data = pyg_rec.read_interactions(orders, verbose=False)
        >>> model = pyg_rec.fit(data, "ease", l2=1.0)
        >>> model.recommend("cy", k=1)["item"].tolist()
        ['tea']
        >>> pyg_rec.fit(data, "lightgcn", epochs=2, progress=False).history["epoch"].tolist()
        [1, 2]
    """
    return fit_and_refit(
        graph,
        recipe,
        settings,
        val=val,
        metric=metric,
        seed=seed,
        device=device,
        distributed=distributed,
        callback=callback,
        checkpoint=checkpoint,
        on_interrupt=on_interrupt,
        progress=progress,
    )


def fit_and_refit(
    graph: HeteroData,
    recipe: RecipeLike | None,
    settings: Mapping[str, Any],
    *,
    val: HeteroData | None = None,
    metric: MetricSpec = DEFAULT_METRIC,
    seed: int = 0,
    device: DeviceName | None = None,
    distributed: bool | None = None,
    callback: Callable[[Model, Record], bool | None] | None = None,
    checkpoint: StrPath | None = None,
    on_interrupt: Literal["keep", "raise"] | Callable[[Recommender], object] = "keep",
    progress: bool = True,
    refit_on: HeteroData | None = None,
    before_refit: Callable[[Recommender], bool | None] | None = None,
) -> Recommender:
    """Do the work of ``fit``. The command line also tests the model, and refits it on all rows.

    Args:
        refit_on: The graph that ``graph`` was split from, to refit the chosen settings on. It must
            have the same nodes, since Ctrl-C puts the first fit's weights on it. Unlike a second
            ``fit``, this reuses a two-stage model's ranker, and one checkpoint covers both fits.
        before_refit: Is called with the first model before it is freed. If it returns ``True``, the
            refit is skipped and the first model is returned.
    """
    graph = with_edge_index(graph)
    check_graph(graph)
    place = scorer_on if device is None else scorer_on_or_warn
    device = usual_device(recipe, graph) if device is None else device
    group = join_group(distributed, device)  # First, since it decides which GPU "cuda" means.
    settings = {name: _setting_copy(value) for name, value in settings.items()}
    chosen, device = recipe_for(group, recipe, settings), checked_device(device)
    check_not_hidden(chosen, fit)
    graph = graph_on(graph, CPU)
    check_count("seed", seed, minimum=0)
    if not callable(on_interrupt):
        check_choice("on_interrupt", on_interrupt, ("keep", "raise"))
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be callable, got {callback!r}")
    metric = validation_metric(metric)
    optional = {"val": val, "callback": callback, "checkpoint": checkpoint}
    given = [*settings, *(name for name, value in optional.items() if value is not None)]
    given += ["metric"] * (metric != DEFAULT_METRIC)
    warn_of_unused(chosen, given, has_val=val is not None)
    for name in sorted((unused := chosen.unused_for(graph)).keys() & given):
        warnings.warn(f"{chosen.display_name} ignores {name}, since {unused[name]}", stacklevel=3)
    forget(graph[EDGE].edge_index)
    validation = None
    if val is not None:
        fitted_to = IdMap.of(graph, USER), IdMap.of(graph, ITEM), seen_matrix(graph)
        validation = Validation(align(val, *fitted_to, "val", None, Task.of(graph), graph), metric)
    opened = None
    if checkpoint is not None:
        opened = open_checkpoint(
            checkpoint,
            chosen,
            graph,
            val=val,
            refit_on=refit_on,
            metric=metric,
            seed=seed,
            group=group,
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

    def recommender(fitted: Fitted, data: HeteroData) -> Recommender:
        fitted = replace(fitted, scorer=place(fitted.scorer, device))
        # Copied last, so that training never has to hold the graph twice.
        return Recommender._of(fitted, _graph_copy(data), seen_matrix(data))

    whole, restore_losses = graph if refit_on is None else refit_on, loss_restorer(chosen)
    try:
        fitted = fit_recipe(chosen, graph, run, metric)
        if refit_on is not None:
            if before_refit is not None:
                if plain(before_refit(first := recommender(fitted, graph))) is True:
                    return first
                del first
            settled, history = fitted.for_refit(), fitted.history
            run = replace(run, validation=None, phase="refit")
            del fitted, validation  # The refit should not have to share memory with them.
            with training_mode():
                restore_losses()
                fitted = replace(settled.fit(refit_on, run), history=history)
    except KeyboardInterrupt:
        if on_interrupt == "raise" or (best := best_so_far(run.best, whole, seed)) is None:
            raise
        if callable(on_interrupt):
            on_interrupt(recommender(best, whole))
            raise
        warnings.warn(
            f"the fit was interrupted; this is the best model so far, from epoch {run.best.epoch} "
            f"of {best.recipe.display_name}",
            stacklevel=3,
        )
        fitted = best
    return recommender(fitted, whole)


def recipe_for(group: Group | None, recipe: Any, settings: Mapping[str, Any]) -> Recipe:
    """Make the recipe, and check that the processes of ``group`` can fit it between them."""
    if group is not None and recipe is None:
        recipe = _DEFAULT_WHEN_DISTRIBUTED
        if group.is_main:
            warnings.warn(
                f"the default recipe cannot be distributed, so this fit uses {recipe}", stacklevel=4
            )
    chosen = make_recipe(recipe, settings)
    if group is not None and not chosen.can_distribute:
        suitable = ", ".join(
            name for name, kind in registered("recipe").items() if kind.can_distribute
        )
        raise ValueError(
            f"{chosen.name} cannot be distributed; fit it without torchrun, or choose one of "
            f"{suitable}"
        )
    return chosen


def check_not_hidden(recipe: Recipe, function: Callable[..., Any]) -> None:
    """Refuse a recipe that has a setting with the same name as an argument of ``function``."""
    if hidden := recipe.settings().keys() & inspect.signature(function).parameters.keys():
        raise ValueError(
            f"{recipe.name} has the setting {min(hidden)!r}, which is also a keyword of "
            f"{function.__name__}, so its value would never reach the recipe; rename the setting"
        )


def usual_device(recipe: object, graph: HeteroData) -> torch.device:
    model = getattr(recipe, "own_model", unwrap_compiled(recipe))
    own = module_device(model) if isinstance(model, Model) else CPU
    return own if own != CPU else graph[EDGE].edge_index.device


def promise_unchanged(graph: HeteroData) -> None:
    """Mark ``graph`` as never modified, so that a fitted model keeps it without a copy."""
    graph._stays_unchanged = True


@torch.inference_mode(False)
@torch.no_grad()
def _graph_copy(graph: HeteroData) -> HeteroData:
    """As ``graph.clone()``, but the attributes that both directions share are copied once."""
    if getattr(graph, "_stays_unchanged", False):
        return graph
    copies: dict[int, torch.Tensor] = {}

    def copied(tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) not in copies:
            copies[id(tensor)] = tensor.clone()
        return copies[id(tensor)]

    return copy.copy(graph).apply(copied)


def _setting_copy(setting: object) -> object:
    """Copy a list or an array, so that a later change to it cannot alter the fitted recipe."""
    is_container = isinstance(setting, list | np.ndarray | torch.Tensor)
    return copy.deepcopy(setting) if is_container else setting
