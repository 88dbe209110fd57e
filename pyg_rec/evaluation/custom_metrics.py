"""Metrics that the caller supplies: PyG's ``LinkPred*`` objects, and plain functions."""

import copy
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from pyg_rec._checks import check_choice
from pyg_rec.evaluation.metrics import ACCURACY, BUILT_IN, accuracy, split_name
from pyg_rec.ops.topk import PADDING
from pyg_rec.storage.values import is_scalar


@dataclass(frozen=True)
class TopLists:
    """The lists of a block of users, as a custom metric receives them, on the CPU."""

    users: Tensor  # [lists] indices.
    items: Tensor  # [lists, k] indices, best first, with -1 after a short list's end.
    hits: Tensor  # [lists, k], true where the item is held out.
    num_relevant: Tensor  # [lists], each user's number of held-out items.
    relevant: Tensor  # [2, pairs] of (list, held-out item).

    def cut(self, k: int) -> Self:
        """Return a copy at depth ``k``, which a function may write to."""
        shallow = replace(self, items=self.items[:, :k], hits=self.hits[:, :k])
        return replace(self, **{name: part.cpu().clone() for name, part in vars(shallow).items()})


MetricSpec = str | nn.Module | Callable[[TopLists], Any] | Mapping[str, Any]


class CustomMetric(str):
    """A metric's name that also carries its code, so it can be passed in place of a built-in name.

    ``function`` gives a value for each list. It is ``None`` for a metric such as coverage, which
    has one value for all lists together.
    """

    k: int
    source: Any
    function: Callable[[TopLists], Any] | None

    def __new__(cls, name: str, k: int, source: Any, function: Any) -> Self:
        metric = super().__new__(cls, name)
        metric.k, metric.source, metric.function = k, source, function
        return metric

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)  # Another process, or a pickled frame, needs the name alone.

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @property
    def higher_is_better(self) -> bool:
        """Read the attribute of this name, which PyG's metrics have and a function may be given."""
        owners = self.source, getattr(self.source, "func", None)  # The second is a partial's.
        return all(getattr(one, "higher_is_better", None) is not False for one in owners)

    def per_user(self, lists: TopLists) -> Tensor:
        assert self.function is not None
        with torch.no_grad():
            values = torch.as_tensor(self.function(lists.cut(self.k))).to("cpu", torch.float64)
        if values.shape != lists.users.shape:
            raise ValueError(
                f"the metric {self} must return one value for each of the {len(lists.users)} "
                f"lists, got shape {list(values.shape)}"
            )
        if not values.isfinite().all():
            raise ValueError(
                f"the metric {self} returned values that are not finite; check it for a "
                "division by zero"
            )
        return values

    def overall(self, blocks: Sequence[TopLists]) -> float:
        """Return PyG's value. It would take padding for an item, so short lists are left out."""
        metric, short, total = copy.deepcopy(self.source), 0, 0
        metric.reset()
        for lists in (block.cut(self.k) for block in blocks):
            full = (lists.items != PADDING).sum(1) == self.k
            short, total = short + int((~full).sum()), total + len(full)
            if full.any():
                rows, items = lists.relevant[:, full[lists.relevant[0]]]
                metric.update(lists.items[full], torch.stack([full.cumsum(0)[rows] - 1, items]))
        if short == total:
            raise ValueError(
                f"{self} needs lists of {self.k} items, but no user has that many items left to "
                "rank; use a smaller k"
            )
        if short:
            warnings.warn(
                f"{self} leaves out {short:,} of {total:,} users, who have fewer than {self.k} "
                "items left to rank",
                stacklevel=1,
            )
        return float(metric.compute())


def custom_metrics(given: Any, ks: Sequence[int]) -> list[CustomMetric]:
    """Return the metrics of a ``metrics=`` argument. A function is measured at each of ``ks``."""
    if given is None:
        return []
    if isinstance(given, Mapping | nn.ModuleDict):
        named: Iterable[tuple[Any, Any]] = given.items()
    else:
        is_one = isinstance(given, str) or not isinstance(given, Iterable)
        named = [(None, one) for one in ([given] if is_one else given)]
    metrics = [metric for name, one in named for metric in _at_cutoffs(name, one, ks)]
    for position, metric in enumerate(metrics):
        shadows_built_in = metric.source is not None and metric.partition("@")[0] in BUILT_IN
        if shadows_built_in or metric in metrics[:position]:
            raise ValueError(
                f"two metrics are named {metric}; name yours in a dict, such as {{'mine': metric}}"
            )
    return metrics


def require_per_user(metrics: Iterable[CustomMetric], purpose: str) -> None:
    for metric in metrics:
        if metric.function is None:
            raise ValueError(
                f"{metric} has one value for all lists together, and {purpose} needs one for each "
                "user; measure it with evaluate(model, test, metrics=[...]) alone"
            )


def _at_cutoffs(name: str | None, metric: Any, ks: Sequence[int]) -> list[CustomMetric]:
    if name is not None and not isinstance(name, str):
        raise TypeError(f"a metric's name must be a string, got {name!r}")
    if isinstance(metric, nn.Module) and hasattr(metric, "update") and hasattr(metric, "k"):
        return [_from_pyg(name, metric)]
    source = metric
    if isinstance(metric, str):
        stem, cutoff = split_name(metric)
        check_choice("metric", stem, ACCURACY)
        name, ks, source = name or stem, ks if cutoff is None else [cutoff], name and metric
    elif isinstance(metric, type) or not callable(metric):
        raise TypeError(
            "a metric must be a name such as 'recall@20', one of PyG's such as LinkPredF1(k=20), "
            f"or a function of the lists; got {metric!r}"
        )
    label, cutoff = (_function_name(metric), None) if name is None else split_name(name)
    return [
        CustomMetric(
            f"{label}@{k}",
            k,
            source,
            partial(_built_in, stem, k) if isinstance(metric, str) else metric,
        )
        for k in (ks if cutoff is None else [cutoff])
    ]


def _built_in(name: str, k: int, lists: TopLists) -> Tensor:
    return accuracy(lists.hits, lists.num_relevant, k)[name]


def _function_name(function: Any) -> str:
    if isinstance(function, partial):  # The keywords distinguish two partials of one function.
        settings = [
            f"{key}={value}" for key, value in function.keywords.items() if is_scalar(value)
        ]
        return _function_name(function.func) + f"({', '.join(settings)})" * bool(settings)
    return getattr(function, "__name__", type(function).__name__).replace("<lambda>", "metric")


def _from_pyg(name: str | None, metric: Any) -> CustomMetric:
    from torch_geometric.metrics import LinkPredMetric  # It imports torchmetrics, which is slow.

    label, cutoff = split_name(name or type(metric).__name__)
    if cutoff not in (None, metric.k):
        raise ValueError(
            f"the metric name {name!r} has a cutoff that differs from the metric's k={metric.k}; "
            f"name it {label!r}"
        )
    if getattr(metric, "weighted", False):
        raise ValueError(
            f"{metric!r} needs weights, but held-out pairs have none; pass weighted=False"
        )
    metric = copy.deepcopy(metric).cpu()  # The caller's object keeps its state.
    is_mean = all(
        getattr(type(metric), method) is getattr(LinkPredMetric, method)
        for method in ("update", "compute")
    )
    function = partial(_pyg_values, metric) if is_mean else None
    return CustomMetric(f"{label}@{metric.k}", metric.k, metric, function)


def _pyg_values(metric: Any, lists: TopLists) -> Tensor:
    from torch_geometric.metrics.link_pred import LinkPredMetricData

    # PyG would match -1 with the previous user's last item.
    items = lists.items.masked_fill(lists.items == PADDING, int(lists.relevant[1].max()) + 1)
    return metric._compute(LinkPredMetricData(items, lists.relevant))
