from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, overload

import pandas as pd
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_rec._checks import check_choice, check_count, check_counts
from pyg_rec._devices import CPU, DeviceName, checked_device
from pyg_rec._wording import named
from pyg_rec.api.evaluator import LIST_OPTIONS, Evaluator, Past, list_options
from pyg_rec.api.fitting import fit
from pyg_rec.api.list_table import ListTable, is_file_name, is_frame, read_lists
from pyg_rec.data.graph import graph_on, has_labels, with_edge_index, without_labels
from pyg_rec.data.validation import check_graph
from pyg_rec.evaluation.custom_metrics import MetricSpec, custom_metrics, require_per_user
from pyg_rec.evaluation.protocols import PROTOCOLS
from pyg_rec.evaluation.segments import NEW_USERS, segment_table
from pyg_rec.nn.inference import model_scorer
from pyg_rec.nn.model import Model, unwrap_compiled
from pyg_rec.ops.modes import full_precision
from pyg_rec.recipes.base import Recipe
from pyg_rec.recipes.custom import is_factory
from pyg_rec.recipes.registry import make_recipe, setting_names
from pyg_rec.scoring.scorer import Scorer
from pyg_rec.serving import Recommender
from pyg_rec.serving.recommender import load
from pyg_rec.storage.file import looks_stored


class Metrics(dict[str, float]):
    """The metrics' values by name, such as ``"recall@20"``, and how they were measured.

    Attributes:
        protocol: What each held-out item was ranked against.
        users: How many users the means are over.
        dropped: How many held-out pairs were left out as ``"unknown"`` or as already ``"seen"``.
        segments: A row for all, new, light and heavy users, and for head, tail and new items, with
            the ``"unknown"`` pairs included. It has the metrics, and the numbers of ``users``, of
            ``pairs``, and of users ``without_list``. The sampled protocol gives no rows.
    """

    protocol: str
    users: int
    dropped: dict[str, int]
    segments: pd.DataFrame

    def __repr__(self) -> str:
        values = ", ".join(f"{name!r}: {value:.4f}" for name, value in self.items())
        text = f"Metrics({{{values}}}, protocol={self.protocol!r}, users={self.users})"
        if self.dropped["unknown"] and self.segments.users.get(NEW_USERS):
            new = self.segments.loc[NEW_USERS]
            theirs = (
                f"{name} {new[name]:.4f}" for name in new.filter(regex="^(recall|ndcg)@").index
            )
            text += f"\nOn the {new.users:,.0f} new users: {', '.join(theirs)}"
        return text


@overload
def evaluate(
    model: Any,
    test: HeteroData,
    k: int | Iterable[int] | None = ...,
    *,
    metrics: MetricSpec | Iterable[MetricSpec] | None = ...,
    protocol: str = ...,
    num_negatives: int | None = ...,
    seed: int = ...,
    device: DeviceName | None = ...,
    train: HeteroData | None = ...,
    val: HeteroData | None = ...,
    per_user: Literal[False] = ...,
    **options: Any,
) -> Metrics: ...
@overload
def evaluate(
    model: Any,
    test: HeteroData,
    k: int | Iterable[int] | None = ...,
    *,
    metrics: MetricSpec | Iterable[MetricSpec] | None = ...,
    protocol: str = ...,
    num_negatives: int | None = ...,
    seed: int = ...,
    device: DeviceName | None = ...,
    train: HeteroData | None = ...,
    val: HeteroData | None = ...,
    per_user: Literal[True],
    **options: Any,
) -> pd.DataFrame: ...
def evaluate(
    model: Any,
    test: HeteroData,
    k: int | Iterable[int] | None = None,
    *,
    protocol: str = "full",
    num_negatives: int | None = None,
    seed: int = 0,
    device: DeviceName | None = None,
    per_user: bool = False,
    metrics: MetricSpec | Iterable[MetricSpec] | None = None,
    train: HeteroData | None = None,
    val: HeteroData | None = None,
    **options: Any,
) -> Metrics | pd.DataFrame:
    """Measure how well a model ranks held-out pairs, as means over the users that have any.

    Args:
        model: What ``fit`` returned, or its file, whose lists are measured as they are served,
            fallbacks included. Or any system's lists, as a frame or a file with the columns user,
            item, and rank or score; a user with no list scores 0. Or a recipe or a factory, which
            is fitted first. Or a bare :class:`~pyg_rec.nn.Model`, which encodes ``test``'s edges.
            Or any object with a ``size`` and a ``scores(users, items=None)`` over its indices.
        test: Its pairs labelled 1 are held out, and its edges are excluded from the ranking. If it
            has no labels, its edges are held out and the model's training pairs are excluded.
            Users with no training interactions are left out of the means, unless there are no
            others, and are reported in the result's ``segments``.
        k: One cutoff or several. By default 20, or 10 for the sampled protocol.
        protocol: ``"full"`` ranks all items. ``"sampled"`` ranks each held-out item against a few.
        num_negatives: How many. By default ``test``'s own lists if it has them, or else 99.
        seed: Seeds that sample, and the fit of a recipe.
        device: Where to score and rank. By default, where the model is. The model is not moved.
        per_user: Return a frame with a row for each user, indexed by id, in place of the means.
        metrics: Further metrics, in a list or by name in a dict. Each is one of PyG's ``LinkPred*``
            objects, which has its own ``k``; or a function that is measured at each ``k``. It is
            given some users' lists, as an object with ``users`` [n], ``items`` [n, k], ``hits``
            [n, k] and ``num_relevant`` [n], and returns a value for each of them.
        train: What a recipe is fitted to, or what was known when a table's lists were made. By
            default, the edges of a ``test`` that has labels.
        val: Pairs that count as seen. A recipe also makes its choices on them.
        **options: Keywords of ``recommend``, such as ``items``, ``exclude`` or ``diversity``, so
            that the lists are those that you will ship. A recipe also takes its own settings.

    Returns:
        The :class:`Metrics`, or with ``per_user`` a frame.
    """
    check_count("seed", seed, minimum=0)
    ks, test = cutoffs(k, protocol), with_edge_index(test)
    custom = custom_metrics(metrics, ks)
    if per_user:
        require_per_user(custom, "per_user=True")
    device = None if device is None else checked_device(device)
    if num_negatives is not None:
        check_count("num_negatives", num_negatives)
        if protocol == "full":
            raise ValueError("num_negatives applies only with protocol='sampled'")
    check_graph(test, "test")
    model = opened(unwrap_compiled(model), test)
    how: dict[str, Any] = {"val": val, "protocol": protocol, "custom": custom}

    if isinstance(model, ListTable):
        _refuse("a table of lists, which is measured as it is", device=device, **options)
        graph = _training_graph(train, test)
        past = Past.unknown(test) if graph is None else Past.of_graph(graph_on(graph, CPU))
        evaluator = Evaluator(test, past, ks, **how)
        measured = evaluator.of_table(model)
    elif isinstance(model, Model | Scorer):
        _refuse("a bare Model or scorer; pass what fit returned", train=train, **options)
        with full_precision():
            scorer = model_scorer(model, test) if isinstance(model, Model) else model
        evaluator = Evaluator(test, Past.of_graph(without_labels(test)), ks, bare=True, **how)
        measured = evaluator.of_scorer(scorer, seed, num_negatives, device)
    elif isinstance(model, Recommender):
        _refuse("a fitted model, which knows what it was fitted to", train=train)
        for name in options:
            check_choice("keyword", name, LIST_OPTIONS)
        evaluator = Evaluator(test, Past.of_model(model), ks, **how)
        measured = evaluator.of_model(model, list_options(options), seed, num_negatives, device)
    elif isinstance(model, str | Recipe) or is_factory(model):
        # A split's test graph has the pairs of val among its edges.
        if (graph := _training_graph(train, test)) is None or (train is None and val is not None):
            raise ValueError("a recipe has to be fitted first; pass train=, the graph to fit it to")
        own = {*setting_names(make_recipe(model, {})), "metric", "callback", "progress"}
        for name in options:
            check_choice("keyword", name, sorted({*own, *LIST_OPTIONS}))
        settings = {name: options.pop(name) for name in own & options.keys()}
        evaluator = Evaluator(test, Past.of_graph(graph_on(graph, CPU)), ks, **how)
        evaluator.check_options(options := list_options(options), graph)
        if val is not None and "val" not in make_recipe(model, {}).unused_arguments(True):
            settings["val"] = val
        fitted = fit(graph, model, seed=seed, device=device, on_interrupt="raise", **settings)
        measured = evaluator.of_model(fitted, options, seed, num_negatives)
    else:
        raise TypeError(
            "model must be what fit returned, a table of lists, a recipe, a Model or a scorer, "
            f"got {type(model).__name__}"
        )
    if per_user:
        values = {name: v.numpy() for name, v in measured.per_user.items()}
        frame = pd.DataFrame(values, evaluator.ids_of(measured.users))
        frame.attrs.update(protocol=measured.protocol, dropped=measured.dropped)
        return frame
    result = Metrics(measured.means())
    result.protocol, result.users = measured.protocol, len(measured.users)
    result.dropped, result.segments = dict(measured.dropped), segment_table(measured.segments)
    return result


def opened(given: Any, like: object) -> Any:
    """Return a file's model, or the lists of a file or a frame; and anything else as it is.

    Lists may name their id columns as the table of the graph ``like`` did.
    """
    if is_file_name(given) and (path := Path(given).expanduser()).is_file() and looks_stored(path):
        return load(given)
    if is_file_name(given) or is_frame(given):
        return read_lists(given, getattr(like, "read_options", None))
    return given


def cutoffs(k: int | Iterable[int] | None, protocol: str) -> list[int]:
    check_choice("protocol", protocol, PROTOCOLS)
    if k is None:
        return [20 if protocol == "full" else 10]
    if isinstance(k, Tensor):
        k = k.tolist()
    ks = list(dict.fromkeys(k)) if isinstance(k, Iterable) and not isinstance(k, str) else [k]
    check_counts("k", ks)
    return [int(cutoff) for cutoff in ks]


def _training_graph(train: HeteroData | None, test: HeteroData) -> HeteroData | None:
    if train is None:
        return without_labels(test) if has_labels(test) else None
    train = with_edge_index(train)
    check_graph(train, "train")
    return train


def _refuse(what: str, **keywords: Any) -> None:
    for name, value in keywords.items():
        if value is not None:
            raise ValueError(f"{named(name)} does not apply to {what}")
