"""The training loop, run by every rank of a group on its part of the work."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import torch

from pyg_rec.evaluation.validation import Validation
from pyg_rec.nn.model import Model
from pyg_rec.scoring.scorer import Scorer
from pyg_rec.storage.weights import weights_of
from pyg_rec.training.distributed.agreement import check_agreement, fit_summary
from pyg_rec.training.distributed.checkpoint import DistributedCheckpoint
from pyg_rec.training.distributed.columns import ColumnObjective, Columns, columns_are_apart
from pyg_rec.training.distributed.process_group import Group, reporting_lost_ranks
from pyg_rec.training.distributed.replicas import ReplicaObjective
from pyg_rec.training.loop import Run, train
from pyg_rec.training.loss_modules import with_losses
from pyg_rec.training.settings import TrainingSettings
from pyg_rec.training.stopping import BestSoFar, Record

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

Callback = Callable[[Model, Record], bool | None]


@reporting_lost_ranks()
def train_distributed(
    model: Model, graph: HeteroData, settings: TrainingSettings, run: Run
) -> tuple[list[Record], int]:
    """Train as ``train`` does. Every rank ends with the same, whole model."""
    group = run.group
    assert group is not None
    if settings.objective is not None:
        raise ValueError(
            "an objective takes a whole batch at once, so its steps cannot be divided among "
            "processes; fit without torchrun, or with distributed=False"
        )
    divisible = columns_are_apart(model, graph, settings, group)
    check_agreement(
        group,
        fit_summary(model, graph, settings, run) | {"sharding of embedding columns": divisible},
    )
    trained = with_losses(model, settings)
    _broadcast_weights(trained, group)
    columns = Columns(model, group) if divisible else None
    if isinstance(run.checkpoint, DistributedCheckpoint):
        run.checkpoint.columns = columns
    own_run = replace(
        run,
        validation=run.validation and _sharded(run.validation, group),
        callback=_shared_callback(run.callback, group, columns),
        progress=run.progress and group.is_main,
        # Ctrl-C reaches ranks at different steps, so they could not put a best model together.
        best=BestSoFar(),
    )
    if columns is not None:
        with columns:
            return train(model, graph, settings, own_run, partial(ColumnObjective, columns=columns))
    outcome = train(model, graph, settings, own_run, partial(ReplicaObjective, group=group))
    _broadcast_weights(trained, group)  # Statistics such as BatchNorm's have seen other rows.
    return outcome


@dataclass(frozen=True, kw_only=True)
class _ShardedValidation(Validation):
    """Each rank ranks for its share of the users. All get the same metric, and stop together."""

    group: Group
    weight: float

    def __call__(self, scorer: Scorer) -> float:
        part = self.weight * super().__call__(scorer) if self.weight else 0.0
        return sum(self.group.all_gather(part))


def _sharded(validation: Validation, group: Group) -> _ShardedValidation:
    users = validation.held_out.users
    own = users[group.rank :: group.size]  # Not a block: users are often in order of activity.
    held_out = validation.held_out.of_users(own)
    return _ShardedValidation(
        held_out, validation.metric, group=group, weight=len(own) / len(users)
    )


def _broadcast_weights(model: torch.nn.Module, group: Group) -> None:
    with torch.no_grad():
        for weight in weights_of(model).values():
            weight.copy_(group.broadcast_(0, weight.contiguous()))


def _shared_callback(
    own: Callback | None, group: Group, columns: Columns | None
) -> Callback | None:
    """Each rank that has a callback calls it on the whole model, and any of them stops all."""
    if not any(group.all_gather(own is not None)):
        return None

    def callback(model: Model, record: Record) -> bool:
        with columns.whole() if columns else nullcontext():
            stop = own is not None and own(model, record) is True
        return any(group.all_gather(stop))

    return callback
