"""``evaluate``: ranking metrics of a model, a recipe or a table of recommendations."""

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
    """Hold the result of ``evaluate``: a dict of metrics by name, such as ``"recall@20"``.

    Attributes:
        protocol: What each held-out item was ranked against, such as ``"full ranking"``, or
            ``"1 + 99 sampled items"`` for each held-out item and 99 negatives. It also names any
            rules that restricted the lists.
        users: The number of users that the metrics are averaged over.
        dropped: The numbers of held-out pairs that the metrics leave out. ``"unknown"`` counts
            pairs with a user or an item that the model does not know, and ``"seen"`` counts pairs
            that are excluded from the ranking because the user had already interacted with the
            item. With repeats, it counts the pairs whose rows were trained on.
        segments: A frame of the accuracy metrics by segment, which includes the ``"unknown"``
            pairs. Its rows are all, new, light and heavy users, and head, tail and new items. Heavy
            users and head items are the top fifth by training interactions, and new ones have none.
            The columns ``users`` and ``pairs`` give a segment's size, and ``without_list`` counts
            its users who got no recommendations. The frame is empty for the sampled protocol.

    Example:
        >>> import pandas as pd, pyg_rec
        >>> orders = pd.DataFrame({
        ...     "user": ["ann", "ann", "bob", "bob", "cy"],
        ...     "item": ["tea", "jam", "tea", "oat", "jam"],
        ... })
        >>> data = pyg_rec.read_interactions(orders, verbose=False)
        >>> later = pd.DataFrame({"user": ["cy", "bob"], "item": ["tea", "jam"]})
        >>> test = pyg_rec.read_interactions(later, verbose=False)
        >>> metrics = pyg_rec.evaluate(pyg_rec.fit(data, "popularity"), test, k=1)
        >>> metrics["recall@1"], metrics.users, metrics.dropped
        (1.0, 2, {'unknown': 0, 'seen': 0})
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
    """Measure how well a model ranks held-out interactions.

    Each accuracy metric (recall, precision, NDCG, hit ratio, MRR and MAP) is a mean over the users
    who have held-out items. Coverage, popularity and Gini describe all their lists together. Users
    with no training interactions are left out of these metrics, unless the test set has no other
    users, and are reported in the result's ``segments``.

    Args:
        model: What to measure. It is one of these:

            - A fitted :class:`Recommender`, or the path of a saved one. Its lists are measured as
              they are served, including any popular items that fill them up.
            - Any system's recommendations, as a frame or a file with the columns user, item, and
              rank or score. A user who has no list scores 0.
            - A recipe or a factory, as for ``fit``. It is fitted to ``train`` first.
            - A :class:`~pyg_rec.nn.Model`, which is run on the edges of ``test``.
            - Any object with a ``size`` of (users, items) and a method ``scores(users,
              items=None)`` that takes the indices of ``test``.
        test: The held-out interactions. In a graph that a split returned, the pairs with the label
            1 are held out, and the graph's edges are excluded from the ranking. In a graph with no
            labels, such as a separate table, all edges are held out, and the model's training
            interactions are excluded.
        k: The length of the lists, or several lengths. The default is 20, or 10 for the sampled
            protocol.
        protocol: ``"full"`` ranks all items. ``"sampled"`` ranks each held-out item against a
            sample of negative items, and gives only the hit ratio, NDCG and MRR.
        num_negatives: The size of that sample. By default, the negatives that ``test`` lists for
            each user are used, or 99 random items if it lists none.
        seed: Seeds the sampled negatives, and the fit of a recipe.
        device: Where to score and rank. The default is the model's device. The model is not moved.
        per_user: Whether to return each user's metrics instead of their means.
        metrics: Additional metrics, in a list, or in a dict by name. Each is one of PyG's
            ``LinkPred*`` objects, which has its own ``k``, or a function, which is measured at each
            ``k``. The function receives the lists of n users as an object with the tensors
            ``users`` [n], ``items`` [n, k], ``hits`` [n, k] and ``num_relevant`` [n], and returns
            one value for each user. Higher values count as better, unless the metric has the
            attribute ``higher_is_better = False``.
        train: The graph to fit a recipe to, or the interactions that were known when a table of
            recommendations was made. The default is the edges of ``test``, if ``test`` has labels.
        val: Validation interactions, which are excluded from the ranking too. A recipe also chooses
            its settings on them.
        **options: Arguments of :meth:`Recommender.recommend`, so that you measure the lists that
            you will serve: ``items``, ``exclude``, ``exclude_seen``, ``unknown``, ``diversity``,
            ``index``, ``max_per`` and ``history``. With a recipe, you can also pass its settings,
            and the ``metric``, ``callback`` and ``progress`` arguments of ``fit``.

    Returns:
        A :class:`Metrics` dict. With ``per_user=True``, a frame that is indexed by user id and has
        a column for each accuracy metric.

    Example:
        >>> import pandas as pd, pyg_rec
        >>> orders = pd.DataFrame({
        ...     "user": ["ann", "ann", "bob", "bob", "cy"],
        ...     "item": ["tea", "jam", "tea", "oat", "jam"],
        ... })
        >>> data = pyg_rec.read_interactions(orders, verbose=False)
        >>> model = pyg_rec.fit(data, "ease", l2=1.0)
        >>> later = pd.DataFrame({"user": ["cy"], "item": ["oat"]})
        >>> test = pyg_rec.read_interactions(later, verbose=False)
        >>> metrics = pyg_rec.evaluate(model, test, k=[1, 2])  # cy gets tea, and then oat.
        >>> metrics["recall@1"], metrics["recall@2"], metrics["mrr@2"]
        (0.0, 1.0, 0.5)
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
            raise ValueError(
                "num_negatives applies only with protocol='sampled'; pass that too, or leave it out"
            )
    check_graph(test, "test")
    model = opened(unwrap_compiled(model), test)
    setup: dict[str, Any] = {"val": val, "protocol": protocol, "custom": custom}

    if isinstance(model, ListTable):
        _refuse("a table of recommendations, which is measured as it is", device=device, **options)
        graph = _training_graph(train, test)
        past = Past.unknown(test) if graph is None else Past.of_graph(graph_on(graph, CPU))
        evaluator = Evaluator(test, past, ks, **setup)
        measured = evaluator.of_table(model)
    elif isinstance(model, Model | Scorer):
        _refuse(
            "a Model or a scorer, only to the Recommender that fit returns", train=train, **options
        )
        with full_precision():
            scorer = model_scorer(model, test) if isinstance(model, Model) else model
        evaluator = Evaluator(test, Past.of_graph(without_labels(test)), ks, bare=True, **setup)
        measured = evaluator.of_scorer(scorer, seed, num_negatives, device)
    elif isinstance(model, Recommender):
        _refuse("a fitted model, which holds its own training interactions", train=train)
        for name in options:
            check_choice("keyword", name, LIST_OPTIONS)
        evaluator = Evaluator(test, Past.of_model(model), ks, **setup)
        measured = evaluator.of_model(model, list_options(options), seed, num_negatives, device)
    elif isinstance(model, str | Recipe) or is_factory(model):
        # A split's test graph has the pairs of val among its edges.
        if (graph := _training_graph(train, test)) is None or (train is None and val is not None):
            raise ValueError("a recipe has to be fitted first; pass train=, the graph to fit it to")
        own = {*setting_names(make_recipe(model, {})), "metric", "callback", "progress"}
        for name in options:
            check_choice("keyword", name, sorted({*own, *LIST_OPTIONS}))
        settings = {name: options.pop(name) for name in own & options.keys()}
        evaluator = Evaluator(test, Past.of_graph(graph_on(graph, CPU)), ks, **setup)
        evaluator.check_options(options := list_options(options), graph)
        if val is not None and "val" not in make_recipe(model, {}).unused_arguments(True):
            settings["val"] = val
        fitted = fit(graph, model, seed=seed, device=device, on_interrupt="raise", **settings)
        measured = evaluator.of_model(fitted, options, seed, num_negatives)
    else:
        raise TypeError(
            "model must be what fit returned, a table of recommendations, a recipe, a "
            f"pyg_rec.nn.Model or a scorer, got {type(model).__name__}"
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
    """Load a model file, or read a table of recommendations. Return anything else unchanged.

    A table may use the id column names of the table that the graph ``like`` was read from.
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
            raise ValueError(f"{named(name)} does not apply to {what}; leave it out")
