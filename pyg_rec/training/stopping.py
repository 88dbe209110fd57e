"""Early stopping."""

import math

from torch import Tensor, nn

_DEFAULT_EPOCHS = 20
# A small graph's epochs are a few steps each, and BPR idles for hundreds at the start.
_DEFAULT_STEPS = 1000


def snapshot(model: nn.Module) -> dict[str, Tensor]:
    return {name: value.clone() for name, value in model.state_dict().items()}


class EarlyStopping:
    """Keeps the weights of the best epoch so far, and says when to stop waiting for a better."""

    def __init__(self, patience: int | None) -> None:
        self.patience = patience
        self.best, self.best_epoch, self.idle_steps = -math.inf, 0, 0
        self.weights: dict[str, Tensor] | None = None

    def should_stop(self, model: nn.Module, epoch: int, steps: int, figure: float) -> bool:
        self.idle_steps += steps
        if figure > self.best:
            self.best, self.best_epoch, self.idle_steps = figure, epoch, 0
            self.weights = snapshot(model)
        idle_epochs = epoch - self.best_epoch
        if self.patience is not None:
            return idle_epochs >= self.patience
        return idle_epochs >= _DEFAULT_EPOCHS and self.idle_steps >= _DEFAULT_STEPS
