"""An epoch's batches, on the device that trains."""

from collections.abc import Iterable, Iterator, Sized
from dataclasses import fields, is_dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_rec._checks import check_indices
from pyg_rec._devices import CPU
from pyg_rec._random import generator_for
from pyg_rec.data.graph import graph_on, graph_size
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.sampling.batch import Batch
from pyg_rec.sampling.sampler import NegativeSampler
from pyg_rec.sampling.shared import SharedSampler
from pyg_rec.training.settings import TrainingSettings


def epoch_batches(
    graph: HeteroData, settings: TrainingSettings, seed: int, device: torch.device
) -> tuple[Iterable[Any], int | None]:
    """The batches, and their number if it is known.

    Any sampler but these two works on the CPU, and its batches are moved.
    """
    sampler = settings.batch_sampler()
    source = device if type(sampler) in (NegativeSampler, SharedSampler) else CPU
    batches = sampler(graph, settings.batch_limit, generator_for(seed, source))
    count = len(batches) if isinstance(batches, Sized) else None
    return batches if source == device else _moved(batches, graph_size(graph), device), count


def _moved(batches: Iterable[Any], size: tuple[int, int], device: torch.device) -> Iterator[Any]:
    for batch in batches:
        if isinstance(batch, Batch):
            _check_range(batch, size)
        if is_dataclass(batch) and not isinstance(batch, type):
            parts = {field.name: getattr(batch, field.name) for field in fields(batch)}
            batch = replace(batch, **{name: _on(part, device) for name, part in parts.items()})
        yield batch  # The objective says what is wrong with anything else.


def _check_range(batch: Batch, size: tuple[int, int]) -> None:
    """On a GPU, an index out of range would end the process's use of the card."""
    for name, side in (("users", 0), ("positives", 1), ("negatives", 1), ("negative_users", 0)):
        indices = getattr(batch, name)
        if indices is not None and indices.is_cpu:
            check_indices(f"the batch's {name}", indices, size[side])


def _on(part: object, device: torch.device) -> object:
    if isinstance(part, HeteroData):
        return graph_on(part, device)
    return part.to(device) if isinstance(part, Tensor | SparseMatrix) else part
