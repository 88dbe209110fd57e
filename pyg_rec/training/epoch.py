"""One epoch: its batches, on the device that trains, and their gradient steps."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sized
from dataclasses import fields, is_dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from tqdm import tqdm

from pyg_rec._checks import check_indices
from pyg_rec._devices import CPU
from pyg_rec._random import generator_for
from pyg_rec.data.graph import graph_on, graph_size
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.sampling.base import traits_of
from pyg_rec.sampling.batch import Batch
from pyg_rec.training.cuda_graphs import Replayer, can_replay
from pyg_rec.training.objective import Objective
from pyg_rec.training.optimizers import needs_closure, update_weights
from pyg_rec.training.settings import TrainingSettings

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


def epoch_batches(
    graph: HeteroData, settings: TrainingSettings, seed: int, device: torch.device
) -> tuple[Iterable[Any], int | None]:
    """Return the batches, and their number if it is known.

    A sampler of the user's own works on the CPU, and its batches are moved.
    """
    sampler = settings.batch_sampler()
    source = device if traits_of(sampler).any_device else CPU
    batches = sampler(graph, settings.batch_limit, generator_for(seed, source))
    count = len(batches) if isinstance(batches, Sized) else None
    return batches if source == device else _moved(batches, graph_size(graph), device), count


def _moved(batches: Iterable[Any], size: tuple[int, int], device: torch.device) -> Iterator[Any]:
    for batch in batches:
        if isinstance(batch, Batch):
            _check_range(batch, size)
        yield _on(batch, device)


def _check_range(batch: Batch, size: tuple[int, int]) -> None:
    """Check on the CPU, since an index out of range on a GPU breaks the CUDA context."""
    for name, side in (("users", 0), ("positives", 1), ("negatives", 1), ("negative_users", 0)):
        indices = getattr(batch, name)
        if indices is not None and indices.is_cpu:
            check_indices(f"the batch's {name}", indices, size[side])


def _on(part: Any, device: torch.device) -> Any:
    """Move a batch, which for an objective of the user's own may be any container of tensors."""
    from torch_geometric.data import Data, HeteroData

    if isinstance(part, HeteroData):
        return graph_on(part, device)
    if isinstance(part, Tensor | SparseMatrix | Data):
        return part.to(device)
    if is_dataclass(part) and not isinstance(part, type):
        values = {field.name: getattr(part, field.name) for field in fields(part) if field.init}
        return replace(part, **_on(values, device))
    if isinstance(part, dict):
        return {name: _on(value, device) for name, value in part.items()}
    if isinstance(part, tuple | list):
        make = getattr(part, "_make", type(part))  # A named tuple has its own.
        return make(_on(value, device) for value in part)
    return part


def train_epoch(
    objective: Objective,
    optimizer: torch.optim.Optimizer,
    batches: Iterable[Any],
    epoch: int,
    bar: tqdm,
    replayer: Replayer | None = None,
) -> tuple[float, int]:
    """Return the mean loss and the number of steps."""
    objective.model.train()
    step = _closure_step if needs_closure(optimizer) else _step
    run = replayer.losses if replayer is not None and can_replay(objective) else map
    total, steps = 0.0, 0
    with torch.enable_grad():
        losses = run(partial(step, objective, optimizer), batches)
        for steps, loss in enumerate(_numbers(losses, bar), start=1):
            total += loss
            if not math.isfinite(total):
                raise FloatingPointError(
                    f"the loss became {'NaN' if math.isnan(total) else 'infinite'} at step {steps} "
                    f"of epoch {epoch}; lower lr (now {objective.settings.lr:g}), or check the "
                    "loss, the weights and the features"
                )
    if steps == 0:
        raise ValueError(
            f"the sampler yielded no batch in epoch {epoch}; it must return a new, non-empty "
            "iterable each time that it is called"
        )
    return total / steps, steps


def _step(objective: Objective, optimizer: torch.optim.Optimizer, batch: Any) -> Tensor:
    loss = objective(batch)
    if loss.is_cpu and not math.isfinite(loss.item()):
        return loss.detach()  # The epoch raises, before the weights become NaN.
    objective.backward(loss)
    update_weights(optimizer)
    objective.clear_gradients()
    return loss.detach()


def _closure_step(objective: Objective, optimizer: torch.optim.Optimizer, batch: Any) -> Tensor:
    losses = []

    def closure() -> Any:
        objective.clear_gradients()
        loss = objective(batch)
        objective.backward(loss)
        losses.append(loss.detach())
        return losses[-1]

    optimizer.step(closure)
    objective.clear_gradients()
    return losses[0]


def _numbers(losses: Iterable[Tensor], bar: tqdm) -> Iterator[float]:
    """Yield the losses as floats. GPU losses are read at the end, so that no step waits."""
    unread = []
    for loss in losses:
        bar.update()
        if loss.is_cpu:
            yield loss.item()
        else:
            unread.append(loss)
    if unread:
        yield from torch.stack(unread).tolist()
