"""The gradient steps of one epoch."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from pyg_rec.nn.model import Model
from pyg_rec.sampling.batch import Batch
from pyg_rec.sampling.shared import SharedBatch
from pyg_rec.training.adam import FusedAdam
from pyg_rec.training.capture import Replayer, can_replay
from pyg_rec.training.objective import Objective
from pyg_rec.training.settings import TrainingSettings


def train_epoch(
    objective: Objective,
    optimizer: torch.optim.Optimizer,
    batches: Iterable[Any],
    epoch: int,
    bar: tqdm,
    replayer: Replayer | None = None,
) -> tuple[float, int]:
    """Returns the mean loss and the number of steps."""
    objective.model.train()
    run = replayer.losses if replayer is not None and can_replay(objective) else map
    total, steps = 0.0, 0
    with torch.enable_grad():
        losses = run(partial(_step, objective, optimizer), batches)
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


def _step(
    objective: Objective, optimizer: torch.optim.Optimizer, batch: Batch | SharedBatch
) -> Tensor:
    loss = objective(batch)
    if loss.is_cpu and not math.isfinite(loss.item()):
        return loss.detach()  # The epoch ends here, with the weights unspoilt.
    objective.backward(loss)
    if isinstance(optimizer, FusedAdam):
        optimizer.quick_step()
    else:
        optimizer.step()
    for parameter in optimizer.param_groups[0]["params"]:
        parameter.grad = None
    return loss.detach()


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


def make_optimizer(model: Model, settings: TrainingSettings) -> torch.optim.Optimizer:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if not parameters:
        raise ValueError("the model has no parameter to train")
    if any(parameter.is_inference() for parameter in parameters):
        raise ValueError(
            "the model was built under torch.inference_mode(), so it cannot be trained; "
            "build it outside"
        )
    model.zero_grad()
    if settings.optimizer == "adam":
        return FusedAdam(parameters, settings.lr, settings.betas)
    return torch.optim.SGD(parameters, lr=settings.lr, fused=True)
