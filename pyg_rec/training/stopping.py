"""Stopping early, by the validation metric or by Ctrl-C."""

import math
from dataclasses import replace

from torch import Tensor, nn

from pyg_rec.training.settings import TrainingSettings

Record = dict[str, float]

_DEFAULT_EPOCHS = 20
# A small graph has few steps in an epoch, and BPR may not improve for hundreds of steps at first.
_DEFAULT_STEPS = 1000


def snapshot(model: nn.Module) -> dict[str, Tensor]:
    return {name: value.clone() for name, value in model.state_dict().items()}


class EarlyStopping:
    """Keeps the weights of the best epoch so far, and decides when to stop training."""

    def __init__(self, patience: int | None) -> None:
        self.patience = patience
        self.best, self.best_epoch, self.idle_steps = -math.inf, 0, 0
        self.weights: dict[str, Tensor] | None = None

    def should_stop(self, model: nn.Module, epoch: int, steps: int, value: float) -> bool:
        self.idle_steps += steps
        if value > self.best:
            self.best, self.best_epoch, self.idle_steps = value, epoch, 0
            self.weights = snapshot(model)
        idle_epochs = epoch - self.best_epoch
        if self.patience is not None:
            return idle_epochs >= self.patience
        return idle_epochs >= _DEFAULT_EPOCHS and self.idle_steps >= _DEFAULT_STEPS


class BestSoFar:
    """The weights that a fit would end with if it were cut short, across all its stages."""

    def __init__(self) -> None:
        self.settings: TrainingSettings | None = None
        self.weights: dict[str, Tensor] = {}
        self.history: list[Record] = []
        self.epoch = 0

    def offer(
        self,
        model: nn.Module,
        settings: TrainingSettings,
        stopping: EarlyStopping,
        history: list[Record],
    ) -> None:
        epoch = stopping.best_epoch or len(history)
        # A refit replaces the validated run's weights only once it reaches that run's best epoch.
        if epoch >= self.epoch:
            # Unvalidated weights are not copied: the latest are the best that is known.
            own = model.state_dict()  # The best weights may include a loss's.
            self.weights = {name: (stopping.weights or own)[name] for name in own}
            self.settings, self.epoch = replace(settings, epochs=epoch), epoch
            self.history = self.history or history

    def adopt(self, model: nn.Module, settings: TrainingSettings, history: list[Record]) -> None:
        """Keep a finished fit, whose settings include those chosen after its last epoch."""
        self.weights, self.settings, self.history = model.state_dict(), settings, history
        self.epoch = settings.epochs or len(history)
