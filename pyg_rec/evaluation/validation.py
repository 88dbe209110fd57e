"""The validation metric, which drives early stopping and model selection."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from pyg_rec._checks import check_choice
from pyg_rec.evaluation.custom_metrics import (
    CustomMetric,
    MetricSpec,
    TopLists,
    custom_metrics,
    require_per_user,
)
from pyg_rec.evaluation.held_out import HeldOut
from pyg_rec.evaluation.metrics import ACCURACY, no_cutoff, split_name
from pyg_rec.evaluation.protocols import full_ranking
from pyg_rec.scoring.scorer import Scorer

DEFAULT_METRIC = "ndcg@20"


@dataclass(frozen=True)
class Validation:
    """Measures a scorer by one full-ranking metric, for which higher is better."""

    held_out: HeldOut
    metric: str = DEFAULT_METRIC

    def __call__(self, scorer: Scorer) -> float:
        return float(self.per_user(scorer).mean())

    def per_user(self, scorer: Scorer) -> Tensor:
        """Return the metric of each user who has held-out pairs."""
        if isinstance(self.metric, CustomMetric):
            measured = full_ranking(scorer, self.held_out, [], [self.metric])
        else:
            measured = full_ranking(scorer, self.held_out, [cutoff_of(self.metric)])
        return measured.per_user[self.metric]

    def of_lists(self, items: Tensor) -> Tensor:
        """Return each user's metric from lists [users, depth] that were ranked elsewhere."""
        users = self.held_out.users
        truth = self.held_out.truth.take_rows(users)
        hits = truth.contains(torch.arange(len(users))[:, None], items)
        lists = TopLists(users, items, hits, truth.row_lengths().long(), truth.indices())
        metric = self.metric
        if not isinstance(metric, CustomMetric):
            (metric,) = custom_metrics(metric, [])
        return metric.per_user(lists)

    def for_model(self, collaborative: bool) -> Self:
        return replace(self, held_out=self.held_out.for_model(collaborative))

    def as_served(self, per_user: Tensor, scorer: Scorer) -> Tensor:
        """Recompute ``per_user`` for the users whom serving would give popular items instead."""
        users, fallback = self.held_out.users, self.held_out.fallback
        if getattr(scorer, "reads_log", False):
            return per_user
        if fallback is None or not (isolated := fallback.is_isolated(users)).any():
            return per_user
        few = replace(self, held_out=self.held_out.of_users(users[isolated]))
        return per_user.masked_scatter(torch.from_numpy(isolated), few.per_user(scorer))


def validation_metric(metric: MetricSpec) -> str:
    """Check a ``metric=`` argument, and return its name. A custom name carries its function."""
    if isinstance(metric, str):
        cutoff_of(metric)
        return metric
    metrics = custom_metrics(metric, [cutoff_of(DEFAULT_METRIC)])
    if len(metrics) != 1:
        raise ValueError(f"metric must be exactly one metric, got {metric!r}")
    require_per_user(metrics, "choosing a model")
    if not metrics[0].higher_is_better:
        raise ValueError(
            f"metric is maximised, but lower values of {metrics[0]} are better; pass a function "
            "that returns its negative"
        )
    return metrics[0]


def cutoff_of(metric: str) -> int:
    if isinstance(metric, CustomMetric):
        return metric.k
    check_choice("metric", metric.partition("@")[0], ACCURACY)
    if (k := split_name(metric)[1]) is None:
        raise no_cutoff(metric)
    return k
