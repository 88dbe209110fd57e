"""The training loop, run by every rank of a team on its part of the work."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import torch
from torch_geometric.data import HeteroData

from pyg_rec.nn.model import Model
from pyg_rec.storage.weights import weights_of
from pyg_rec.training.distributed.agreement import check_agreement, facts_of
from pyg_rec.training.distributed.checkpoint import TeamCheckpoint
from pyg_rec.training.distributed.columns import ColumnObjective, Columns, columns_are_apart
from pyg_rec.training.distributed.replicas import ReplicaObjective
from pyg_rec.training.distributed.team import Team, in_contact
from pyg_rec.training.distributed.validation import shared_out
from pyg_rec.training.loop import Run, train
from pyg_rec.training.settings import TrainingSettings
from pyg_rec.training.stopping import BestSoFar, Record

Callback = Callable[[Model, Record], bool | None]


@in_contact()
def train_together(
    model: Model, graph: HeteroData, settings: TrainingSettings, run: Run
) -> tuple[list[Record], int]:
    """As ``train``. Every rank ends with the same, whole model."""
    team = run.team
    assert team is not None
    divisible = columns_are_apart(model, graph, settings, team)
    check_agreement(team, facts_of(model, graph, settings, run) | {"use of columns": divisible})
    _copy_leaders_weights(model, team)
    columns = Columns(model, team) if divisible else None
    if isinstance(run.checkpoint, TeamCheckpoint):
        run.checkpoint.columns = columns
    own_run = replace(
        run,
        validation=run.validation and shared_out(run.validation, team),
        callback=_shared_callback(run.callback, team, columns),
        progress=run.progress and team.leads,
        # Ctrl-C reaches ranks at different steps, so they could not put a best model together.
        best=BestSoFar(),
    )
    if columns is not None:
        with columns:
            return train(model, graph, settings, own_run, partial(ColumnObjective, columns=columns))
    outcome = train(model, graph, settings, own_run, partial(ReplicaObjective, team=team))
    _copy_leaders_weights(model, team)  # Statistics such as BatchNorm's have seen different rows.
    return outcome


def _copy_leaders_weights(model: Model, team: Team) -> None:
    with torch.no_grad():
        for weight in weights_of(model).values():
            weight.copy_(team.copy_from_(0, weight.contiguous()))


def _shared_callback(own: Callback | None, team: Team, columns: Columns | None) -> Callback | None:
    """Each rank that has a callback calls it on the whole model, and any of them stops all."""
    if not any(team.from_each(own is not None)):
        return None

    def callback(model: Model, record: Record) -> bool:
        with columns.whole() if columns else nullcontext():
            stop = own is not None and own(model, record) is True
        return any(team.from_each(stop))

    return callback
