from collections.abc import Iterable
from typing import Literal, overload

import pandas as pd
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_rec._checks import check_choice, check_count, check_counts
from pyg_rec._devices import DeviceName, checked_device
from pyg_rec.data.graph import ITEM, USER, Task, with_edge_index
from pyg_rec.data.ids import IdMap
from pyg_rec.data.validation import check_graph
from pyg_rec.evaluation.custom_metrics import MetricSpec, custom_metrics, require_per_user
from pyg_rec.evaluation.held_out import align
from pyg_rec.evaluation.protocols import PROTOCOLS, Measurements, measure
from pyg_rec.nn.inference import model_scorer
from pyg_rec.nn.model import Model, unwrap_compiled
from pyg_rec.ops.modes import full_precision
from pyg_rec.scoring.scorer import Scorer, scorer_on_or_warn
from pyg_rec.serving import Recommender


class Metrics(dict[str, float]):
    """The metrics' values by name, such as ``"recall@20"``, and how they were measured.

    Attributes:
        protocol: What each held-out item was ranked against.
        users: How many users the means are over.
        dropped: How many held-out pairs were left out as ``"unknown"`` or as already ``"seen"``.
    """

    protocol: str
    users: int
    dropped: dict[str, int]

    def __repr__(self) -> str:
        values = ", ".join(f"{name!r}: {value:.4f}" for name, value in self.items())
        return f"Metrics({{{values}}}, protocol={self.protocol!r}, users={self.users})"


@overload
def evaluate(
    model: Recommender | Model | Scorer,
    test: HeteroData,
    k: int | Iterable[int] | None = ...,
    *,
    metrics: MetricSpec | Iterable[MetricSpec] | None = ...,
    protocol: str = ...,
    num_negatives: int | None = ...,
    seed: int = ...,
    device: DeviceName | None = ...,
    per_user: Literal[False] = ...,
) -> Metrics: ...
@overload
def evaluate(
    model: Recommender | Model | Scorer,
    test: HeteroData,
    k: int | Iterable[int] | None = ...,
    *,
    metrics: MetricSpec | Iterable[MetricSpec] | None = ...,
    protocol: str = ...,
    num_negatives: int | None = ...,
    seed: int = ...,
    device: DeviceName | None = ...,
    per_user: Literal[True],
) -> pd.DataFrame: ...
def evaluate(
    model: Recommender | Model | Scorer,
    test: HeteroData,
    k: int | Iterable[int] | None = None,
    *,
    protocol: str = "full",
    num_negatives: int | None = None,
    seed: int = 0,
    device: DeviceName | None = None,
    per_user: bool = False,
    metrics: MetricSpec | Iterable[MetricSpec] | None = None,
) -> Metrics | pd.DataFrame:
    """Measure how well a model ranks held-out pairs, as means over the users that have any.

    Args:
        model: What ``fit`` returned, whose lists are measured as they are served, fallbacks
            included. Or a bare :class:`~pyg_rec.nn.Model`, which encodes ``test``'s edges. Or any
            object with a ``size`` and a ``scores(users, items=None)`` over ``test``'s indices.
        test: Its pairs labelled 1 are held out, and its edges are excluded from the ranking. If it
            has no labels, its edges are held out and the model's training pairs are excluded.
            Users that a fitted model has no interactions of are left out, and counted.
        k: One cutoff or several. By default 20, or 10 for the sampled protocol.
        protocol: ``"full"`` ranks all items. ``"sampled"`` ranks each held-out item against a few.
        num_negatives: How many. By default ``test``'s own lists if it has them, or else 99.
        seed: Seeds that sample.
        device: Where to score and rank. By default, where the model is. The model is not moved.
        per_user: Return a frame with a row for each user, indexed by id, in place of the means.
        metrics: Further metrics, in a list or by name in a dict. Each is one of PyG's ``LinkPred*``
            objects, which has its own ``k``; or a function that is measured at each ``k``. It is
            given some users' lists, as an object with ``users`` [n], ``items`` [n, k], ``hits``
            [n, k] and ``num_relevant`` [n], and returns a value for each of them.
    """
    model = unwrap_compiled(model)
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

    scorer: Scorer
    if isinstance(model, Recommender):
        scorer, trained = model._scorer, model._seen
        users, items, task = model._users, model._items, model._state.task
    else:
        scorer, trained = _scorer_on(model, test), None
        users, items = IdMap.of(test, USER), IdMap.of(test, ITEM)
        task = Task.of(test)
    held_out = align(test, users, items, trained, "test", task=task)
    if isinstance(model, Recommender):
        held_out = held_out.for_model(model._collaborative)
    if scorer.size != held_out.truth.shape:
        raise ValueError(f"the model has {scorer.size} (users, items), test {held_out.truth.shape}")
    if device is not None:
        scorer = scorer_on_or_warn(scorer, device)
    measured = measure(scorer, held_out, ks, protocol, seed, num_negatives, custom)
    if not per_user:
        return summary(measured)
    index = users.ids.take(measured.users.numpy()).rename("user")
    frame = pd.DataFrame({name: v.numpy() for name, v in measured.per_user.items()}, index)
    frame.attrs.update(protocol=measured.protocol, dropped=measured.dropped)
    return frame


def summary(measured: Measurements) -> Metrics:
    metrics = Metrics(measured.means())
    metrics.protocol, metrics.users = measured.protocol, len(measured.users)
    metrics.dropped = dict(measured.dropped)
    return metrics


def cutoffs(k: int | Iterable[int] | None, protocol: str) -> list[int]:
    check_choice("protocol", protocol, PROTOCOLS)
    if k is None:
        return [20 if protocol == "full" else 10]
    if isinstance(k, Tensor):
        k = k.tolist()
    ks = list(dict.fromkeys(k)) if isinstance(k, Iterable) and not isinstance(k, str) else [k]
    check_counts("k", ks)
    return [int(cutoff) for cutoff in ks]


def _scorer_on(model: Model | Scorer, test: HeteroData) -> Scorer:
    if not isinstance(model, Model | Scorer):
        raise TypeError(
            f"model must be what fit returned, a Model or a scorer, got {type(model).__name__}"
        )
    check_graph(test, "test")
    with full_precision():
        return model_scorer(model, test) if isinstance(model, Model) else model
