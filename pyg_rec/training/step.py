"""The gradient steps of one epoch."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from pyg_rec.training.capture import Replayer, can_replay
from pyg_rec.training.objective import Objective
from pyg_rec.training.optimizers import needs_closure, update_weights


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
        raise ValueError(f"the sampler gave no batch in epoch {epoch}")
    return total / steps, steps


def _step(objective: Objective, optimizer: torch.optim.Optimizer, batch: Any) -> Tensor:
    loss = objective(batch)
    if loss.is_cpu and not math.isfinite(loss.item()):
        return loss.detach()  # The epoch ends here, with the weights unspoilt.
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
    """A GPU's are all read at the end, so that no step waits for the one before it."""
    unread = []
    for loss in losses:
        bar.update()
        if loss.is_cpu:
            yield loss.item()
        else:
            unread.append(loss)
    if unread:
        yield from torch.stack(unread).tolist()
