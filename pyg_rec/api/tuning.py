import copy
import math
import sys
import time
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import pandas as pd
from torch_geometric.data import HeteroData

from pyg_rec._checks import check_count, check_number
from pyg_rec._devices import CPU, DeviceName, checked_device
from pyg_rec._progress import progress_bar
from pyg_rec._wording import named
from pyg_rec.api.fitting import check_not_hidden, usual_device
from pyg_rec.api.holdout import aligned_test
from pyg_rec.api.proposing import Point, Proposer
from pyg_rec.data.graph import graph_on, with_edge_index
from pyg_rec.data.validation import check_graph
from pyg_rec.evaluation.custom_metrics import MetricSpec
from pyg_rec.evaluation.held_out import HeldOut
from pyg_rec.evaluation.validation import DEFAULT_METRIC, Validation, validation_metric
from pyg_rec.ops.modes import training_mode
from pyg_rec.recipes.base import Recipe, Space, fit_recipe, warn_of_unused
from pyg_rec.recipes.holdout import validation_split
from pyg_rec.recipes.registry import RecipeLike, make_recipe
from pyg_rec.training.loop import Run
from pyg_rec.training.loss_modules import restoring_losses
from pyg_rec.training.stopping import BestSoFar

_USUAL_TRIALS = 20
_HOPELESS = 10  # So many failures and no success: the fault is not in the searched settings.


@dataclass(frozen=True, repr=False, eq=False)
class Tuning:
    """Printing it gives the best trials.

    Attributes:
        recipe: The best trial's, with its number of epochs. Give it to ``fit``.
        trials: A row for each, in order: its settings, its validation metric, its ``seconds``, and
            the ``error`` if it failed.
        metric: The name of that metric.
    """

    recipe: Recipe
    trials: pd.DataFrame
    metric: str

    def __repr__(self) -> str:
        best = self.trials.nlargest(5, self.metric).dropna(subset=self.metric).drop(columns="error")
        caption = f"the best {len(best)} of {len(self.trials)} trials, on validation"
        return f"{best.to_string(float_format='{:.4g}'.format)}\n{self.recipe.name}: {caption}"


@dataclass(frozen=True)
class _Trial:
    recipe: Recipe
    value: float
    seconds: float
    error: Exception | None = None


@training_mode()
def tune(
    graph: HeteroData,
    recipe: RecipeLike,
    space: Mapping[str, Any] | None = None,
    *,
    trials: int | None = None,
    time_budget: float | None = None,
    val: HeteroData | None = None,
    metric: MetricSpec = DEFAULT_METRIC,
    seed: int = 0,
    device: DeviceName | None = None,
    progress: bool = True,
    **settings: Any,
) -> Tuning:
    """Search a recipe's settings on validation data, with Optuna. It needs the ``tune`` extra.

    Ctrl-C ends the search with a warning, and keeps the finished trials.

    Args:
        graph: The interactions.
        recipe: As for ``fit``. Each trial calls your factory, or trains a copy of your own model.
        space: For each setting, a list of choices, a tuple ``(low, high)``, or an Optuna
            distribution. A range of two integers gives integers, and one that spans a factor of
            ten is searched on a log scale. By default the recipe's usual space, and then the first
            trial is the recipe as it is.
        trials: The most to make. By default 20, or as many as ``time_budget`` allows.
        time_budget: Seconds after which no trial starts, and the running one starts no epoch.
        val: Held-out pairs to judge trials on. By default, the split that ``fit`` would make.
        metric: What the search maximises, by full ranking. It is a name such as
            ``"recall@10"``, or one of ``evaluate``'s ``metrics``.
        seed: Fixes the search, and is the seed of every trial.
        device: As for ``fit``.
        progress: Whether to report on standard error: with a bar, or in a log with plain lines.
        **settings: Keywords of the recipe that hold for every trial, and are not searched.
    """
    start, graph = time.perf_counter(), with_edge_index(graph)
    check_graph(graph)
    if trials is not None:
        check_count("trials", trials)
    if time_budget is None:
        trials, time_budget = trials or _USUAL_TRIALS, math.inf
    else:
        check_number(named("time_budget"), time_budget)
    metric = validation_metric(metric)
    base = make_recipe(recipe, settings)
    device = checked_device(usual_device(base, graph) if device is None else device)
    graph = graph_on(graph, CPU)
    searched = _searched_space(base, graph, space, settings)
    check_not_hidden(base, tune)
    proposer = Proposer(searched, seed)
    # A searched value may give a setting its use, as an optimizer does its betas.
    variants, unused = _variants(base, searched), {*settings, *(space or ())}
    unused.intersection_update(*(variant.unused_arguments(True) for variant in variants))
    warn_of_unused(variants[0], unused, has_val=True)
    graph, held_out = _split(graph, val, seed)

    def is_late(*_: object) -> bool:
        return time.perf_counter() - start > time_budget

    validation = Validation(held_out, metric).for_model(base.collaborative)
    run = Run(seed=seed, device=device, callback=is_late)
    as_it_is: list[Point] = [{}] if space is None else []
    done: list[_Trial] = []
    try:
        with progress_bar(progress, desc=base.name, total=trials, unit="trial") as bar:
            for point in islice(chain(as_it_is, proposer), trials):
                trial = _try(
                    base.with_settings(**proposer.settings_at(point)), graph, validation, run
                )
                done.append(trial)
                tried = point or proposer.point_of(_values(trial.recipe, searched))
                if tried is not None:
                    proposer.report(tried, trial.value)
                values = [trial.value for trial in done if trial.error is None]
                bar.set_postfix({metric: max(values, default=math.nan)}, refresh=False)
                bar.update()
                if progress and bar.disable:
                    print(f"trial {len(done)}: {metric} {trial.value:.4g}", file=sys.stderr)
                if is_late() or (not values and len(done) == _HOPELESS):
                    break
    except KeyboardInterrupt:
        if all(trial.error for trial in done):
            raise
        warnings.warn(f"the search was interrupted after {len(done)} trials", stacklevel=3)
    return _result(done, searched, metric)


def _searched_space(
    recipe: Recipe, graph: HeteroData, space: Mapping[str, Any] | None, fixed: Mapping[str, Any]
) -> Space:
    if space is None:
        usual, fixed_or_idle = recipe.search_space(graph), {*fixed, *recipe.unused_arguments(True)}
        space = {name: values for name, values in usual.items() if name not in fixed_or_idle}
    elif not isinstance(space, Mapping):
        raise TypeError(f"space must be a dict, such as {{'lr': (1e-4, 1e-1)}}, got {space!r}")
    for name in space:
        if name in fixed:
            raise ValueError(f"{name} is both in space and fixed at {fixed[name]!r}; keep one")
    if not space:
        raise ValueError(f"there is nothing to search: no setting of {recipe.name} is left open")
    return dict(space)


def _variants(recipe: Recipe, space: Space) -> list[Recipe]:
    """The recipe with each choice, and each end of a range. A bad one raises before the search."""
    variants = []
    for name, values in space.items():
        if not isinstance(values, list | tuple):
            values = getattr(values, "choices", None) or (values.low, values.high)
        variants += [make_recipe(recipe, {name: value}) for value in values]
    return variants


def _split(graph: HeteroData, val: HeteroData | None, seed: int) -> tuple[HeteroData, HeldOut]:
    if val is not None:
        return graph, aligned_test(graph, val, "val")
    if (split := validation_split(graph, seed)) is None:
        raise ValueError(
            f"there are too few interactions for a validation split; pass {named('val')}"
        )
    return split


def _try(recipe: Recipe, graph: HeteroData, validation: Validation, run: Run) -> _Trial:
    """Keeps no model, since two may not fit in memory together."""
    run = replace(run, validation=validation, best=BestSoFar())
    start, own = time.perf_counter(), recipe.own_model
    try:
        with restoring_losses(recipe):
            fresh = recipe.with_model(copy.deepcopy(own))
            fitted = fit_recipe(fresh, graph, run, validation.metric)
        value = validation(fitted.scorer)
    except (FloatingPointError, MemoryError, ValueError) as error:
        return _Trial(recipe, math.nan, time.perf_counter() - start, error.with_traceback(None))
    return _Trial(fitted.recipe.with_model(own), value, time.perf_counter() - start)


def _values(recipe: Recipe, names: Iterable[str]) -> dict[str, Any]:
    return {name: recipe.settings()[name] for name in names}


def _result(trials: list[_Trial], space: Space, metric: str) -> Tuning:
    errors = [trial.error for trial in trials if trial.error is not None]
    if len(errors) == len(trials):
        raise errors[0]
    if errors:
        warnings.warn(
            f"{len(errors)} of {len(trials)} trials failed; the first: {errors[0]}", stacklevel=4
        )
    names = [*space, "epochs"] if hasattr(trials[0].recipe, "epochs") else space
    table = pd.DataFrame([_values(trial.recipe, names) for trial in trials]).rename_axis("trial")
    table[metric] = [trial.value for trial in trials]
    table["seconds"] = [trial.seconds for trial in trials]
    table["error"] = [trial.error and str(trial.error) for trial in trials]
    return Tuning(trials[table[metric].idxmax()].recipe, table, metric)
