"""``compare``: several models, measured on the same splits and the same users."""

import sys
import time
import warnings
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
    """One of the compared models, with its arguments for ``fit`` and for ``recommend``."""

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
    """Compare recipes, fitted models and tables of recommendations on the same test users.

    Each recipe is fitted once for each seed. Within a seed, every entry gets the same split and
    the same sampled negatives, so that their differences can be paired by user.

    Args:
        graph: All interactions, or the training graph if ``test`` is given.
        recipes: A list of recipe names, factories or file paths; or a dict from a label to an
            entry. An entry is any recipe that ``fit`` takes, a fitted model, a table of
            recommendations as for ``evaluate``, or a dict of arguments such as
            ``{"recipe": "lightgcn", "num_layers": 1}``, where the recipe defaults to the label.
            A factory is called for each seed. A :class:`~pyg_rec.nn.Model` is copied and its
            parameters are reset, with a warning if the reset initialises them differently from its
            constructor. A fitted model or a table requires ``test``.
        seeds: The number of seeds, or a list of seeds.
        test: The held-out interactions, as for ``evaluate``. By default, each seed holds out 20% of
            each user's interactions, or one for the sampled protocol. They are the latest ones if
            the graph is ordered, and random ones otherwise.
        val: Validation interactions, as for ``fit``. It requires ``test``. They are excluded from
            the test rankings.
        protocol: ``"full"`` ranks all items, and ``"sampled"`` ranks against sampled negatives.
        k: The length of the lists, or several lengths. The default is 20, or 10 for the sampled
            protocol.
        device: Where to train and rank, as for ``fit``.
        progress: Whether to show progress on standard error.
        metrics: Additional metrics to report, as for ``evaluate``.
        **settings: Recipe settings such as ``epochs``, and the ``metric`` and ``callback``
            arguments of ``fit``. Each goes to every recipe that has it, unless the entry sets its
            own value. A setting with different meanings in two recipes, such as ``l2`` in ease and
            in mf, is refused. Arguments of :meth:`Recommender.recommend`, such as ``exclude``,
            apply to the lists of every entry except tables.

    Returns:
        A :class:`Comparison`. Print it to see the metrics, and which differences are significant.

    Example:
        >>> import pyg_rec
        >>> data = pyg_rec.datasets.SyntheticCommunities(100, 200)[0]
        >>> entries = {"baseline": "popularity", "ease": {"l2": 20}}
        >>> result = pyg_rec.compare(data, entries, seeds=2, k=10, progress=False)
        >>> result.runs[["recipe", "seed"]].values.tolist()
        [['baseline', 0], ['ease', 0], ['baseline', 1], ['ease', 1]]
        >>> result.table["recall@10", "mean"].idxmax()
        'ease'
    """
    graph = with_edge_index(graph)
    check_graph(graph)
    as_given, graph = graph, graph_on(graph, CPU)
    if val is not None and test is None:
        raise ValueError("val requires the test graph of the same split; pass test too")
    ks = cutoffs(k, protocol)
    custom = custom_metrics(metrics, ks)
    if protocol == "sampled":
        require_per_user(custom, "the sampled protocol")
    entries, seeds = make_entries(recipes, settings, val, graph), _seeds(seeds)
    prefitted = [label for label, entry in entries.items() if not isinstance(entry.source, Recipe)]
    if prefitted and test is None:
        raise ValueError(
            f"{prefitted[0]} is a fitted model or a table of recommendations, so it may have been "
            "trained on the interactions that compare would hold out; pass "
            f"{worded('test=', '--test or --test-from')} with interactions that it has not seen"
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
        # Measured before any fit, so that their errors come early. Only sampled negatives make
        # their metrics depend on the seed.
        for label in prefitted if seed == seeds[0] or protocol == "sampled" else ():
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
                model = _fit_from_scratch(label, train, recipe, seed, keywords)
                cost = {"parameters": model.num_parameters, "seconds": time.perf_counter() - start}
                _refuse_leak(label, model.module, evaluator.held_out)
                result, history = evaluator.of_model(model, entry.options, seed), model.history
                del model  # Two models may not fit in memory together.
            else:
                result = measured[label]
                if isinstance(recipe, Recommender):
                    cost = {"parameters": recipe.num_parameters}
            recorder.add(label, seed, result, evaluator.ids_of(result.users), cost, history)
    lower_is_better = {str(metric) for metric in custom if not metric.higher_is_better}
    return recorder.comparison(split, test is None or protocol == "sampled", lower_is_better)


def _fit_from_scratch(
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
    """Return the entry of each label. All are checked now, so that errors come before any fit."""
    entries, taken = {}, {"seeds", *_FIT_KEYWORDS, *LIST_OPTIONS}
    receivers: dict[str, list[Recipe]] = {name: [] for name in settings}
    ignored: dict[str, set[str]] = {}  # The shared keywords that each entry has no use for.
    shared = list_options(settings)
    for label, entry in _labelled(recipes).items():
        own: dict[str, Any] = dict(entry) if isinstance(entry, Mapping) else {"recipe": entry}
        source = opened(own.pop("recipe", label), graph)
        if isinstance(source, ListTable):
            if own:
                raise ValueError(
                    f"{min(own)} does not apply to {label}, a table of recommendations; "
                    "leave it out"
                )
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
            receivers[name].append(plain)
        chosen = make_recipe(source, {k: v for k, v in keywords.items() if k not in _FIT_KEYWORDS})
        ignored[label] = chosen.unused_arguments(val is not None).keys() - own.keys()
        validation_metric(keywords.get("metric", DEFAULT_METRIC))
        entries[label] = Entry(plain, {"val": val, **keywords}, options)
        taken |= known
    for name in settings:
        check_choice("keyword", name, sorted(taken))
        _check_one_meaning(name, receivers[name])
        if not ignored and all(name not in entry.options for entry in entries.values()):
            raise ValueError(f"{named(name)} applies to none of the compared entries; leave it out")
    tables = [label for label, entry in entries.items() if isinstance(entry.source, ListTable)]
    if shared and tables:
        warnings.warn(
            f"the rules apply only to the models, and {tables[0]} is measured as it is. It keeps "
            "its hits on items that the rules forbid, so apply the same rules to it first, or "
            "compare without rules",
            stacklevel=3,
        )
    # Pass a keyword to an entry that ignores it only if no entry uses it, so that `fit` warns.
    used = set().union(*(entries[label].keywords.keys() - ignored[label] for label in ignored))
    for label, names in ignored.items():
        for name in names & used:
            entries[label].keywords.pop(name, None)
    return entries


def _labelled(recipes: Any) -> Mapping[str, Any]:
    if not isinstance(recipes, Mapping):
        is_one = isinstance(recipes, str) or is_frame(recipes) or not isinstance(recipes, Iterable)
        listed = [recipes] if is_one or callable(recipes) else list(recipes)
        recipes = {_label(recipe): recipe for recipe in listed}
        if any(recipes[_label(recipe)] != recipe for recipe in listed):
            raise ValueError(
                "two of the recipes have the same name; pass a dict of {label: recipe}"
            )
    if not recipes:
        raise ValueError("recipes is empty; pass at least one, such as ['popularity', 'ease']")
    return recipes


def _label(recipe: Any) -> str:
    if is_file_name(recipe):
        return Path(recipe).name
    if isinstance(recipe, str):
        return recipe
    if isinstance(recipe, Model | Recommender) or is_frame(recipe):
        kind = type(recipe).__name__
        raise TypeError(f"a {kind} in recipes needs a label; pass a dict, such as {{'mine': ...}}")
    made = make_recipe(recipe, {})
    return name_of(recipe).rpartition(".")[2] if hasattr(made, "factory") else made.name


def _check_one_meaning(setting: str, recipes: list[Recipe]) -> None:
    for special in (recipe.name for recipe in recipes if setting in recipe.own_meanings):
        if others := [recipe.name for recipe in recipes if recipe.name != special]:
            own = worded(
                f"{{{special!r}: {{{setting!r}: ...}}}}", f"--set {special}.{setting}=VALUE"
            )
            raise ValueError(
                f"{setting} means one thing to {special} and another to {others[0]}; set it for "
                f"each recipe, as {own}"
            )


def _call_with_label(callback: Any, label: str, model: Model, row: Any) -> Any:
    row.labels["recipe"] = label
    return callback(model, row)


def _refuse_leak(label: str, model: Model | None, held_out: HeldOut) -> None:
    if model is not None and (leak := leak_in(model, held_out.truth, "test")):
        raise ValueError(f"{label}: {leak}")
