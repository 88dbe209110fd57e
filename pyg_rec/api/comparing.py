import sys
import time
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import pandas as pd
from torch_geometric.data import HeteroData

from pyg_rec._checks import check_choice, check_count, check_counts
from pyg_rec._devices import CPU, DeviceName
from pyg_rec._wording import worded
from pyg_rec.api.comparison import Comparison
from pyg_rec.api.evaluating import cutoffs
from pyg_rec.api.fitting import fit, usual_device
from pyg_rec.api.holdout import aligned_test, hold_out
from pyg_rec.data.graph import graph_on, with_edge_index
from pyg_rec.data.validation import check_graph
from pyg_rec.evaluation.custom_metrics import MetricSpec, custom_metrics, require_per_user
from pyg_rec.evaluation.held_out import HeldOut
from pyg_rec.evaluation.protocols import measure
from pyg_rec.evaluation.validation import DEFAULT_METRIC, validation_metric
from pyg_rec.nn.model import Model
from pyg_rec.nn.records import name_of
from pyg_rec.ops.modes import training_mode
from pyg_rec.recipes.base import Recipe
from pyg_rec.recipes.leaks import leak_in
from pyg_rec.recipes.registry import RecipeLike, make_recipe, setting_names
from pyg_rec.training.loss_modules import restoring_losses

_FIT_KEYWORDS = ("metric", "callback")


def compare(
    graph: HeteroData,
    recipes: Iterable[RecipeLike] | Mapping[str, Any],
    *,
    seeds: int | Iterable[int] = 3,
    test: HeteroData | None = None,
    val: HeteroData | None = None,
    protocol: str = "full",
    k: int | Iterable[int] | None = None,
    device: DeviceName | None = None,
    progress: bool = True,
    metrics: MetricSpec | Iterable[MetricSpec] | None = None,
    **settings: Any,
) -> Comparison:
    """Fit several recipes over several seeds. At each seed, all get the same split and sample.

    Args:
        graph: The interactions, or the training graph if ``test`` is given.
        recipes: Names or factories; or a mapping from a label to anything that ``fit`` takes, or to
            its keywords, as in ``{"recipe": "lightgcn", "num_layers": 1}``. A factory is called for
            each seed. A :class:`~pyg_rec.nn.Model` is copied and reset, with a warning if that
            would start it otherwise than its constructor did.
        seeds: How many, or which.
        test: By default each seed holds out a fifth of each user's interactions, or one for the
            sampled protocol: the latest if the graph is ordered, else random ones.
        val: As for ``fit``. It needs ``test``, in whose rankings its pairs count as seen.
        protocol: As for ``evaluate``.
        k: As for ``evaluate``.
        device: As for ``fit``.
        progress: Whether to report on standard error.
        metrics: Further metrics to report, as for ``evaluate``.
        **settings: Keywords of ``fit``, for each recipe that has them and does not set them itself.
            One that would mean different things, as ``l2`` does to ease and to mf, is refused.
    """
    graph = with_edge_index(graph)
    check_graph(graph)
    as_given, graph = graph, graph_on(graph, CPU)
    if val is not None and test is None:
        raise ValueError("val needs the test graph of the same split; pass test too")
    ks = cutoffs(k, protocol)
    custom = custom_metrics(metrics, ks)
    if protocol == "sampled":
        require_per_user(custom, "the sampled protocol")
    entries, runs, curves = _entries(recipes, settings, val), [], []
    seeds = _seeds(seeds)
    if test is not None:
        train, held_out, split = graph, aligned_test(graph, test, val=val), "the given test split"
    for seed in seeds:
        if test is None:
            train, rest, split = hold_out(graph, protocol, seed)
            held_out = aligned_test(train, rest)
        for label, keywords in entries.items():
            if progress:
                print(f"{label}, seed {seed}", file=sys.stderr)
            start = time.perf_counter()
            _refuse_leak(label, keywords["recipe"].own_model, held_out)
            with training_mode():
                fresh = keywords | {"recipe": keywords["recipe"].restarted(seed)}
            if callable(callback := keywords.get("callback")):
                fresh["callback"] = partial(_call_with_label, callback, label)
            with restoring_losses(vars(fresh["recipe"]) | fresh):
                model = fit(
                    train,
                    seed=seed,
                    device=usual_device(fresh["recipe"], as_given) if device is None else device,
                    distributed=False,
                    on_interrupt="raise",
                    progress=progress,
                    **fresh,
                )
            cost = {"parameters": model.num_parameters, "seconds": time.perf_counter() - start}
            _refuse_leak(label, model.module, held_out)
            as_served = held_out.for_model(model.recipe.collaborative)
            measured = measure(model._scorer, as_served, ks, protocol, seed, custom=custom)
            runs.append({"recipe": label, "seed": seed, **measured.means(), **cost})
            curves.append(model.history.assign(recipe=label, seed=seed))
    history = pd.concat(curves, ignore_index=True)
    return Comparison(pd.DataFrame(runs), history, measured.protocol, split)


def _seeds(seeds: int | Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable):
        check_count("seeds", seeds)
        return list(range(seeds))
    chosen = list(dict.fromkeys(seeds))
    check_counts("seeds", chosen, minimum=0)
    return chosen


def _entries(
    recipes: Iterable[RecipeLike] | Mapping[str, Any],
    settings: Mapping[str, Any],
    val: HeteroData | None,
) -> dict[str, dict[str, Any]]:
    """Each label's keywords for ``fit``, checked now so that no mistake waits for its turn."""
    if not isinstance(recipes, Mapping):
        listed = [recipes] if isinstance(recipes, str) or callable(recipes) else list(recipes)
        recipes = {_label(recipe): recipe for recipe in listed}
        if any(recipes[_label(recipe)] != recipe for recipe in listed):
            raise ValueError("two of the recipes have one name; give them as {label: recipe}")
    if not recipes:
        raise ValueError("recipes is empty")
    entries, taken = {}, {"seeds", *_FIT_KEYWORDS}
    takers: dict[str, list[Recipe]] = {name: [] for name in settings}
    idle: dict[str, set[str]] = {}  # The shared keywords that each entry has no use for.
    for label, entry in recipes.items():
        own: dict[str, Any] = dict(entry) if isinstance(entry, Mapping) else {"recipe": entry}
        recipe = own.pop("recipe", label)
        plain = make_recipe(recipe, {})
        known = {*setting_names(plain), *_FIT_KEYWORDS}
        keywords = {name: value for name, value in settings.items() if name in known} | own
        for name in keywords.keys() - own.keys():
            takers[name].append(plain)
        chosen = make_recipe(recipe, {k: v for k, v in keywords.items() if k not in _FIT_KEYWORDS})
        idle[label] = chosen.unused_arguments(val is not None).keys() - own.keys()
        validation_metric(keywords.get("metric", DEFAULT_METRIC))
        entries[label] = {"recipe": plain, "val": val, **keywords}
        taken |= known
    for name in settings:
        check_choice("keyword", name, sorted(taken))
        _check_one_meaning(name, takers[name])
    # Only a keyword that no entry uses is passed where it is idle, so that `fit` warns of it.
    used = set().union(*(entries[label].keys() - idle[label] for label in entries))
    return {
        label: {name: value for name, value in keywords.items() if name not in idle[label] & used}
        for label, keywords in entries.items()
    }


def _label(recipe: RecipeLike) -> str:
    if isinstance(recipe, str):
        return recipe
    if isinstance(recipe, Model):
        raise TypeError("a list of recipes holds names; give a Model as {label: model}")
    made = make_recipe(recipe, {})
    return name_of(recipe).rpartition(".")[2] if hasattr(made, "factory") else made.name


def _check_one_meaning(setting: str, recipes: list[Recipe]) -> None:
    for apart in (recipe.name for recipe in recipes if setting in recipe.own_meanings):
        if others := [recipe.name for recipe in recipes if recipe.name != apart]:
            own = worded(f"{{{apart!r}: {{{setting!r}: ...}}}}", f"--set {apart}.{setting}=VALUE")
            raise ValueError(
                f"{setting} means one thing to {apart} and another to {others[0]}; set it for "
                f"each recipe, as {own}"
            )


def _call_with_label(callback: Any, label: str, model: Model, row: Any) -> Any:
    row.labels["recipe"] = label
    return callback(model, row)


def _refuse_leak(label: str, model: Model | None, held_out: HeldOut) -> None:
    if model is not None and (leak := leak_in(model, held_out.truth, "test")):
        raise ValueError(f"{label}: {leak}")
