"""The gradient steps of one epoch."""

import math
from collections.abc import Iterable

import torch
from tqdm import tqdm

from pyg_rec.nn.model import Model
from pyg_rec.sampling.batch import Batch
from pyg_rec.training.adam import FusedAdam
from pyg_rec.training.objective import Objective
from pyg_rec.training.settings import TrainingSettings


def train_epoch(
    objective: Objective,
    optimizer: torch.optim.Optimizer,
    batches: Iterable[Batch],
    epoch: int,
    bar: tqdm,
) -> tuple[float, int]:
    """Returns the mean loss and the number of steps."""
    objective.model.train()
    parameters = optimizer.param_groups[0]["params"]
    update = optimizer.quick_step if isinstance(optimizer, FusedAdam) else optimizer.step
    total, steps = 0.0, 0
    with torch.enable_grad():
        for steps, batch in enumerate(batches, start=1):
            loss = objective(batch)
            total += loss.item()
            if not math.isfinite(total):
                raise FloatingPointError(
                    f"the loss became {'NaN' if math.isnan(total) else 'infinite'} at step {steps} "
                    f"of epoch {epoch}; lower lr (now {objective.settings.lr:g}), or check the "
                    "loss, the weights and the features"
                )
            loss.backward()
            for parameter in parameters:
                if parameter.grad is not None and parameter.grad.is_sparse:
                    parameter.grad = parameter.grad.to_dense()
            update()
            for parameter in parameters:
                parameter.grad = None
            bar.update()
    if steps == 0:
        raise ValueError(f"the sampler gave no batch in epoch {epoch}")
    return total / steps, steps


def make_optimizer(model: Model, settings: TrainingSettings) -> torch.optim.Optimizer:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if not parameters:
        raise ValueError("the model has no parameter to train")
    model.zero_grad()
    if settings.optimizer == "adam":
        return FusedAdam(parameters, settings.lr, settings.betas)
    return torch.optim.SGD(parameters, lr=settings.lr, fused=True)
