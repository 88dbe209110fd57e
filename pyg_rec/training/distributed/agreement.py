"""Checks that all ranks have the same data and settings. Otherwise they hang or train wrongly."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from pyg_rec.data.graph import EDGE, graph_size
from pyg_rec.nn.model import Model
from pyg_rec.sampling.batch import Batch
from pyg_rec.sampling.shared import SharedBatch
from pyg_rec.training.distributed.process_group import SAME_CALL, Group
from pyg_rec.training.loop import Run
from pyg_rec.training.loss_modules import with_losses
from pyg_rec.training.objective import Objective
from pyg_rec.training.settings import TrainingSettings

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


class DistributedObjective(Objective):
    """Every rank draws the whole batch, and arrives at the whole loss."""

    def __init__(
        self, model: Model, graph: HeteroData, settings: TrainingSettings, group: Group
    ) -> None:
        super().__init__(model, graph, settings)
        self.group, self._sampler_checked = group, False

    def __call__(self, batch: Batch | SharedBatch) -> Tensor:
        if not self._sampler_checked:
            advice = "a sampler must draw from the generator that it is given"
            check_agreement(self.group, _batch_summary(batch), advice)
            self._sampler_checked = True
        return super().__call__(batch)


def check_agreement(group: Group, summary: Mapping[str, Any], advice: str = SAME_CALL) -> None:
    """Raise the same error on every rank."""
    first, *others = group.all_gather(summary)
    for rank, theirs in enumerate(others, start=1):
        for name in first:
            if theirs.get(name) != first[name]:
                raise ValueError(
                    f"ranks 0 and {rank} differ in their {name} ({first[name]} and "
                    f"{theirs.get(name)}); {advice}"
                )


def fit_summary(
    model: Model, graph: HeteroData, settings: TrainingSettings, run: Run
) -> dict[str, Any]:
    users, items = graph_size(graph)
    edges = [value for _, value in sorted(graph[EDGE].items())]
    truth = run.validation and run.validation.held_out.truth
    summary = {
        "seed": run.seed,
        "device": run.device.type,
        "training data": f"{users:,} users, {items:,} items, checksum {checksum(edges)}",
        "validation data": truth and f"checksum {checksum([truth.indices()])}",
        "metric": run.validation and run.validation.metric,
    }
    for field in fields(settings):
        value = getattr(settings, field.name)
        # The text of a function or a module may hold its address.
        summary[f"setting {field.name}"] = "given" if callable(value) else repr(value)
    return summary | {
        "weights": [list(weight.shape) for weight in with_losses(model, settings).parameters()]
    }


def _batch_summary(batch: object) -> dict[str, Any]:
    from torch_geometric.data import HeteroData

    parts = list(getattr(batch, "__dict__", {}).values())
    parts += [part[EDGE].edge_index for part in parts if isinstance(part, HeteroData)]
    return {"first batch": f"checksum {checksum(parts)}"}


def checksum(values: Iterable[object]) -> str:
    """Return a checksum of the dense tensors among ``values``."""
    total = 0
    for value in values:
        if isinstance(value, Tensor) and value.layout == torch.strided:
            total = zlib.crc32(value.detach().cpu().contiguous().numpy().data, total)
    return f"{total:08x}"
