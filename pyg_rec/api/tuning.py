"""``tune``: hyperparameter search on validation data."""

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
from pyg_rec._wording import named, worded
from pyg_rec.api.fitting import check_not_hidden, usual_device
from pyg_rec.api.holdout import aligned_test
from pyg_rec.api.optuna_search import OptunaSearch, Point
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

_DEFAULT_TRIALS = 20
_MAX_FAILURES = 10  # If the first trials all fail, the searched settings are not the cause.


@dataclass(frozen=True, repr=False, eq=False)
class Tuning:
    """Hold the results of ``tune``. Print it to see the five best trials.

    Attributes:
        recipe: The recipe with the best trial's settings, including its best number of epochs. Pass
            it to ``fit``.
        trials: A frame with a row for each trial, in the order that they ran. It has the searched
            settings, the validation metric, the ``seconds`` taken, and the ``error`` if the trial
            failed.
        metric: The name of the validation metric, which is a column of ``trials``.

    Example:
        >>> import pyg_rec
        >>> data = pyg_rec.datasets.SyntheticCommunities(100, 200)[0]
        >>> result = pyg_rec.tune(data, "ease", {"l2": [1, 100]}, progress=False)
        >>> list(result.trials.columns)
        ['l2', 'ndcg@20', 'seconds', 'error']
    """

    recipe: Recipe
    trials: pd.DataFrame
    metric: str

    def __repr__(self) -> str:
        best = self.trials.nlargest(5, self.metric).dropna(subset=self.metric).drop(columns="error")
        caption = f"the best {len(best)} of {len(self.trials)} trials, on validation"
        table = best.to_string(float_format="{:.4g}".format)
        return f"{table}\n{self.recipe.display_name}: {caption}"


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
    """Search for a recipe's best hyperparameters on validation data, with Optuna.

    It needs the ``tune`` extra. Ctrl-C ends the search with a warning, and keeps the finished
    trials. No model is kept, so pass the result's ``recipe`` to ``fit``.

    Args:
        graph: The interactions, or the training graph if ``val`` is given.
        recipe: Any recipe that ``fit`` takes. A factory is called for each trial, and a
            :class:`~pyg_rec.nn.Model` is copied for each trial.
        space: A dict from each setting to a list of choices, a range ``(low, high)`` or an Optuna
            distribution. A range of two integers gives integers. A range whose ``high`` is at least
            ten times its positive ``low`` is searched on a log scale. By default the recipe's own
            search space is used, and the first trial has the recipe's default settings.
        trials: The maximum number of trials. The default is 20, or as many as ``time_budget``
            allows. The search ends sooner if it has tried every combination.
        time_budget: A limit in seconds. After it, no trial starts, and the running trial stops at
            the end of its epoch.
        val: Held-out interactions to score the trials on. The default is the validation split that
            ``fit`` would make.
        metric: The validation metric to maximise, with all items ranked. It is a name such as
            ``"recall@10"``, or a custom metric as in the ``metrics`` argument of ``evaluate``.
        seed: Seeds the search, the validation split and every trial.
        device: Where to train and rank, as for ``fit``.
        progress: Whether to show progress on standard error.
        **settings: Settings of the recipe that are fixed for every trial, and are not searched.

    Returns:
        A :class:`Tuning`, with the best ``recipe`` and a frame of all ``trials``.

    Example:
        >>> import pyg_rec
        >>> data = pyg_rec.datasets.SyntheticCommunities(100, 200)[0]
        >>> result = pyg_rec.tune(data, "itemknn", {"num_neighbors": [1, 20]}, progress=False)
        >>> result.recipe.num_neighbors
        20
        >>> model = pyg_rec.fit(data, result.recipe, progress=False)
    """
    start, graph = time.perf_counter(), with_edge_index(graph)
    check_graph(graph)
    if trials is not None:
        check_count("trials", trials)
    if time_budget is None:
        trials, time_budget = trials or _DEFAULT_TRIALS, math.inf
    else:
        check_number(named("time_budget"), time_budget)
    metric = validation_metric(metric)
    base = make_recipe(recipe, settings)
    device = checked_device(usual_device(base, graph) if device is None else device)
    graph = graph_on(graph, CPU)
    searched = _searched_space(base, graph, space, settings)
    check_not_hidden(base, tune)
    search = OptunaSearch(searched, seed)
    # Warn only of settings that no trial uses. For example, betas depends on the optimizer.
    variants, unused = _variants(base, searched), {*settings, *(space or ())}
    unused.intersection_update(*(variant.unused_arguments(True) for variant in variants))
    warn_of_unused(variants[0], unused, has_val=True)
    graph, held_out = _split(graph, val, seed)

    def is_late(*_: object) -> bool:
        return time.perf_counter() - start > time_budget

    validation = Validation(held_out, metric).for_model(base.collaborative)
    run = Run(seed=seed, device=device, callback=is_late)
    defaults: list[Point] = [{}] if space is None else []
    done: list[_Trial] = []
    try:
        with progress_bar(progress, desc=base.display_name, total=trials, unit="trial") as bar:
            for point in islice(chain(defaults, search), trials):
                trial = _try(
                    base.with_settings(**search.settings_at(point)), graph, validation, run
                )
                done.append(trial)
                tried = point or search.point_of(_values(trial.recipe, searched))
                if tried is not None:
                    search.report(tried, trial.value)
                values = [trial.value for trial in done if trial.error is None]
                bar.set_postfix({metric: max(values, default=math.nan)}, refresh=False)
                bar.update()
                if progress and bar.disable:
                    print(f"trial {len(done) - 1}: {metric} {trial.value:.4g}", file=sys.stderr)
                if is_late() or (not values and len(done) == _MAX_FAILURES):
                    break
    except KeyboardInterrupt:
        if all(trial.error for trial in done):
            raise
        warnings.warn(
            f"the search was interrupted after {len(done)} trials; the result is the best of those",
            stacklevel=3,
        )
    return _result(done, searched, metric)


def _searched_space(
    recipe: Recipe, graph: HeteroData, space: Mapping[str, Any] | None, fixed: Mapping[str, Any]
) -> Space:
    if space is None:
        usual, fixed_or_unused = (
            recipe.search_space(graph),
            {*fixed, *recipe.unused_arguments(True)},
        )
        space = {name: values for name, values in usual.items() if name not in fixed_or_unused}
    elif not isinstance(space, Mapping):
        raise TypeError(f"space must be a dict, such as {{'lr': (1e-4, 1e-1)}}, got {space!r}")
    for name in space:
        if name in fixed:
            raise ValueError(f"{name} is both in space and fixed at {fixed[name]!r}; keep one")
    if not space:
        raise ValueError(
            f"there is nothing to search: the search space of {recipe.name} is empty, or all of "
            "its settings are fixed; name a setting to search, or leave one unset"
        )
    return dict(space)


def _variants(recipe: Recipe, space: Space) -> list[Recipe]:
    """Build the recipe with each choice and each end of a range, so a bad value raises early."""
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
    """Run one trial. Its model is not kept, since two may not fit in memory together."""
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
            f"{len(errors)} of {len(trials)} trials failed; the first error was: {errors[0]}",
            stacklevel=4,
        )
    if all(trial.value == 0 for trial in trials if trial.error is None):
        warnings.warn(
            f"every trial has a validation {metric} of 0, so the result is only the first trial. "
            "Trials rank all items; to choose among cold-start items alone, pass the settings to "
            f"compare, with the validation data as {named('test')} and those items' ids as "
            + worded("items", "--among"),
            stacklevel=4,
        )
    names = [*space, "epochs"] if hasattr(trials[0].recipe, "epochs") else space
    table = pd.DataFrame([_values(trial.recipe, names) for trial in trials]).rename_axis("trial")
    table[metric] = [trial.value for trial in trials]
    table["seconds"] = [trial.seconds for trial in trials]
    table["error"] = [trial.error and str(trial.error) for trial in trials]
    return Tuning(trials[table[metric].idxmax()].recipe, table, metric)
