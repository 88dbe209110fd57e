import sys
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from torch_geometric.data import HeteroData

from pyg_rec._checks import check_choice, check_count, check_counts
from pyg_rec._devices import CPU, DeviceName, checked_device
from pyg_rec._wording import named, worded
from pyg_rec.api.comparison import Comparison, Recorder
from pyg_rec.api.evaluating import cutoffs, opened
from pyg_rec.api.evaluator import LIST_OPTIONS, Evaluator, Past, list_options
from pyg_rec.api.fitting import fit, usual_device
from pyg_rec.api.holdout import hold_out
from pyg_rec.api.list_table import ListTable, is_file_name, is_frame
from pyg_rec.data.graph import graph_on, with_edge_index
from pyg_rec.data.validation import check_graph
from pyg_rec.evaluation.custom_metrics import MetricSpec, custom_metrics, require_per_user
from pyg_rec.evaluation.held_out import HeldOut
from pyg_rec.evaluation.protocols import Measurements
from pyg_rec.evaluation.validation import DEFAULT_METRIC, validation_metric
from pyg_rec.nn.model import Model
from pyg_rec.nn.records import name_of
from pyg_rec.ops.modes import training_mode
from pyg_rec.recipes.base import Recipe
from pyg_rec.recipes.leaks import leak_in
from pyg_rec.recipes.registry import make_recipe, setting_names
from pyg_rec.serving import Recommender
from pyg_rec.training.loss_modules import restoring_losses

_FIT_KEYWORDS = ("metric", "callback")


@dataclass(frozen=True)
class Entry:
    """One of the things that are compared, with its keywords for ``fit`` and for ``recommend``."""

    source: Recipe | Recommender | ListTable
    keywords: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)


def compare(
    graph: HeteroData,
    recipes: Iterable[Any] | Mapping[str, Any],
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
    """Measure recipes, fitted models and tables of lists on the same users, over several seeds.

    Args:
        graph: The interactions, or the training graph if ``test`` is given.
        recipes: Names, factories or files; or a mapping from a label to anything that ``fit``
            takes, to a fitted model, to a table of lists, or to keywords, as in
            ``{"recipe": "lightgcn", "num_layers": 1}``. A factory is called for each seed. A
            :class:`~pyg_rec.nn.Model` is copied and reset, with a warning if that would start it
            otherwise than its constructor did. A fitted model or a table needs ``test``.
        seeds: How many, or which. At each, all get the same split and sample.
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
            Keywords of ``recommend``, such as ``exclude``, shape every list but a table's.

    Returns:
        A :class:`Comparison`. Printing it says which differences are more than chance.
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
    entries, seeds = make_entries(recipes, settings, val, graph), _seeds(seeds)
    ready = [label for label, entry in entries.items() if not isinstance(entry.source, Recipe)]
    if ready and test is None:
        raise ValueError(
            f"{ready[0]} is already made, and may have seen any row that would be held out; pass "
            f"{worded('test=', '--test or --test-from')}, with rows that came after it"
        )
    place = None if device is None else checked_device(device)
    train, split, recorder = graph, "the given test split", Recorder()
    measured: dict[str, Measurements] = {}
    for seed in seeds:
        if test is None or seed == seeds[0]:
            rest = test
            if rest is None:
                train, rest, split = hold_out(graph, protocol, seed)
            past = Past.of_graph(train)
            evaluator = Evaluator(rest, past, ks, val=val, protocol=protocol, custom=custom)
        if seed == seeds[0]:
            for entry in entries.values():
                evaluator.check_options(entry.options, train)
        # These come first, so that no fault of theirs waits for a fit. Only a sample changes them.
        for label in ready if seed == seeds[0] or protocol == "sampled" else ():
            source, options = entries[label].source, entries[label].options
            if isinstance(source, ListTable):
                measured[label] = evaluator.of_table(source, label)
            elif isinstance(source, Recommender):
                measured[label] = evaluator.of_model(source, options, seed, None, place, label)
        for label, entry in entries.items():
            recipe, cost, history = entry.source, {}, None
            if isinstance(recipe, Recipe):
                if progress:
                    print(f"{label}, seed {seed}", file=sys.stderr)
                start = time.perf_counter()
                _refuse_leak(label, recipe.own_model, evaluator.held_out)
                where = usual_device(recipe, as_given) if device is None else device
                keywords = entry.keywords | {"device": where, "progress": progress}
                model = _fit_afresh(label, train, recipe, seed, keywords)
                cost = {"parameters": model.num_parameters, "seconds": time.perf_counter() - start}
                _refuse_leak(label, model.module, evaluator.held_out)
                result, history = evaluator.of_model(model, entry.options, seed), model.history
                del model  # Two may not fit in memory together.
            else:
                result = measured[label]
                if isinstance(recipe, Recommender):
                    cost = {"parameters": recipe.num_parameters}
            recorder.add(label, seed, result, evaluator.ids_of(result.users), cost, history)
    return recorder.comparison(result.protocol, split)


def _fit_afresh(
    label: str, train: HeteroData, recipe: Recipe, seed: int, keywords: dict[str, Any]
) -> Recommender:
    with training_mode():
        fresh: dict[str, Any] = keywords | {"recipe": recipe.restarted(seed)}
    if callable(callback := keywords.get("callback")):
        fresh["callback"] = partial(_call_with_label, callback, label)
    with restoring_losses(vars(fresh["recipe"]) | fresh):
        return fit(train, seed=seed, distributed=False, on_interrupt="raise", **fresh)


def _seeds(seeds: int | Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable):
        check_count("seeds", seeds)
        return list(range(seeds))
    chosen = list(dict.fromkeys(seeds))
    check_counts("seeds", chosen, minimum=0)
    return chosen


def make_entries(
    recipes: Iterable[Any] | Mapping[str, Any],
    settings: Mapping[str, Any],
    val: HeteroData | None,
    graph: HeteroData,
) -> dict[str, Entry]:
    """Return each label's entry, checked now so that no mistake waits for its turn."""
    entries, taken = {}, {"seeds", *_FIT_KEYWORDS, *LIST_OPTIONS}
    takers: dict[str, list[Recipe]] = {name: [] for name in settings}
    idle: dict[str, set[str]] = {}  # The shared keywords that each entry has no use for.
    shared = list_options(settings)
    for label, entry in _labelled(recipes).items():
        own: dict[str, Any] = dict(entry) if isinstance(entry, Mapping) else {"recipe": entry}
        source = opened(own.pop("recipe", label), graph)
        if isinstance(source, ListTable):
            if own:
                raise ValueError(f"{min(own)} does not apply to {label}, a table of lists")
            entries[label] = Entry(source)
            continue
        if isinstance(source, Recommender):
            for name in own:
                check_choice("keyword of a fitted model", name, LIST_OPTIONS)
            entries[label] = Entry(source, options=shared | list_options(own))
            continue
        plain = make_recipe(source, {})
        known = {*setting_names(plain), *_FIT_KEYWORDS}
        options = {n: value for n, value in (shared | list_options(own)).items() if n not in known}
        own = {name: value for name, value in own.items() if name not in options}
        keywords = {name: value for name, value in settings.items() if name in known} | own
        for name in keywords.keys() - own.keys():
            takers[name].append(plain)
        chosen = make_recipe(source, {k: v for k, v in keywords.items() if k not in _FIT_KEYWORDS})
        idle[label] = chosen.unused_arguments(val is not None).keys() - own.keys()
        validation_metric(keywords.get("metric", DEFAULT_METRIC))
        entries[label] = Entry(plain, {"val": val, **keywords}, options)
        taken |= known
    for name in settings:
        check_choice("keyword", name, sorted(taken))
        _check_one_meaning(name, takers[name])
        if not idle and all(name not in entry.options for entry in entries.values()):
            raise ValueError(f"{named(name)} applies to nothing that is compared; leave it out")
    # Only a keyword that no entry uses is passed where it is idle, so that `fit` warns of it.
    used = set().union(*(entries[label].keywords.keys() - idle[label] for label in idle))
    for label, names in idle.items():
        for name in names & used:
            entries[label].keywords.pop(name, None)
    return entries


def _labelled(recipes: Any) -> Mapping[str, Any]:
    if not isinstance(recipes, Mapping):
        is_one = isinstance(recipes, str) or is_frame(recipes) or not isinstance(recipes, Iterable)
        listed = [recipes] if is_one or callable(recipes) else list(recipes)
        recipes = {_label(recipe): recipe for recipe in listed}
        if any(recipes[_label(recipe)] != recipe for recipe in listed):
            raise ValueError("two of the recipes have one name; give them as {label: recipe}")
    if not recipes:
        raise ValueError("recipes is empty")
    return recipes


def _label(recipe: Any) -> str:
    if is_file_name(recipe):
        return Path(recipe).name
    if isinstance(recipe, str):
        return recipe
    if isinstance(recipe, Model | Recommender) or is_frame(recipe):
        kind = type(recipe).__name__
        raise TypeError(f"a list of recipes holds names; give a {kind} as {{label: it}}")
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
