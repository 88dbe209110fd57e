"""Ranks that differ in their data or settings would hang, or quietly learn nonsense."""

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_rec.data.graph import EDGE, graph_size
from pyg_rec.nn.model import Model
from pyg_rec.training.distributed.team import SAME_CALL, Team
from pyg_rec.training.loop import Run
from pyg_rec.training.settings import TrainingSettings


def check_agreement(team: Team, facts: Mapping[str, Any], advice: str = SAME_CALL) -> None:
    """Raises the same error on every rank."""
    first, *others = team.from_each(facts)
    for rank, theirs in enumerate(others, start=1):
        for name in first:
            if theirs.get(name) != first[name]:
                raise ValueError(
                    f"ranks 0 and {rank} differ in their {name} ({first[name]} and "
                    f"{theirs.get(name)}); {advice}"
                )


def facts_of(
    model: Model, graph: HeteroData, settings: TrainingSettings, run: Run
) -> dict[str, Any]:
    users, items = graph_size(graph)
    edges = [value for _, value in sorted(graph[EDGE].items())]
    truth = run.validation and run.validation.held_out.truth
    facts = {
        "seed": run.seed,
        "device": run.device.type,
        "training data": f"{users:,} users, {items:,} items, checksum {checksum(edges)}",
        "validation data": truth and f"checksum {checksum([truth.indices()])}",
        "metric": run.validation and run.validation.metric,
    }
    for field in fields(settings):
        value = getattr(settings, field.name)
        # The text of a function or a module may hold its address.
        facts[f"setting {field.name}"] = "given" if callable(value) else repr(value)
    return facts | {"weights": [list(weight.shape) for weight in model.parameters()]}


def batch_facts(batch: object) -> dict[str, Any]:
    parts = list(getattr(batch, "__dict__", {}).values())
    parts += [part[EDGE].edge_index for part in parts if isinstance(part, HeteroData)]
    return {"first batch": f"checksum {checksum(parts)}"}


def checksum(values: Iterable[object]) -> str:
    """Of the dense tensors among ``values``."""
    total = 0
    for value in values:
        if isinstance(value, Tensor) and value.layout == torch.strided:
            total = zlib.crc32(value.detach().cpu().contiguous().numpy().data, total)
    return f"{total:08x}"
