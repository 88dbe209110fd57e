"""The training loop."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch

from pyg_rec._devices import CPU, fast_gpu_path
from pyg_rec._progress import progress_bar
from pyg_rec._random import derived_seed, seeded
from pyg_rec.data.graph import EDGE, graph_on
from pyg_rec.evaluation.validation import Validation
from pyg_rec.nn.inference import call_scorer_hook
from pyg_rec.nn.model import Model
from pyg_rec.storage.tree import Tree
from pyg_rec.storage.values import is_scalar, plain
from pyg_rec.training.checkpoint import Checkpoint, Stage
from pyg_rec.training.cuda_graphs import Replayer
from pyg_rec.training.distributed.process_group import Group
from pyg_rec.training.epoch import epoch_batches, train_epoch
from pyg_rec.training.loss_modules import with_losses
from pyg_rec.training.objective import Objective
from pyg_rec.training.optimizers import make_optimizer
from pyg_rec.training.settings import TrainingSettings
from pyg_rec.training.stopping import BestSoFar, EarlyStopping, Record

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

_LOG_SECONDS = 30  # The time between progress lines when no bar can be drawn.
# Random streams. The last seeds the global generator, for a sampler that ignores its own.
_SAMPLING, _DROPOUT, _OWN_SAMPLING = range(3)


@dataclass(frozen=True, kw_only=True)
class Run:
    """The arguments and state of one call of ``fit`` that are not settings of its recipe.

    ``phase`` is what a callback's rows call this run of the loop: "fit", "validation" or "refit".
    """

    seed: int = 0
    phase: str = "fit"
    device: torch.device = CPU
    group: Group | None = None
    validation: Validation | None = None
    callback: Callable[[Model, Record], bool | None] | None = None
    progress: bool = False
    checkpoint: Checkpoint | None = None
    best: BestSoFar = field(default_factory=BestSoFar)


def train(
    model: Model,
    graph: HeteroData,
    settings: TrainingSettings,
    run: Run,
    make_objective: Callable[[Model, HeteroData, TrainingSettings], Objective] = Objective,
) -> tuple[list[Record], int]:
    """Train ``model`` in place, on the run's device, where it stays.

    Return each epoch's record, and the epoch whose weights the model ends with.
    """
    trained = with_losses(model, settings).to(run.device)
    placed = graph_on(graph, run.device)
    objective = make_objective(model, placed, settings)
    may_replay = run.device != CPU and run.group is None and fast_gpu_path()
    replayer = Replayer(run.device) if may_replay else None
    optimizer = make_optimizer(settings.optimizer, trained, settings.lr, settings.optimizer_options)
    rates = [float(group["lr"]) for group in optimizer.param_groups]
    stage = Stage(trained, optimizer, EarlyStopping(settings.patience))
    if run.checkpoint is not None:
        run.checkpoint.resume(stage, _plan(graph, settings, run))
    stopping, history, start = stage.stopping, stage.history, time.perf_counter()
    if history:
        start -= history[-1]["seconds"]
        run.best.offer(model, settings, stopping, history)
    last_epoch = settings.epochs or settings.max_epochs

    shown, logged_at = run.progress and not stage.finished, time.perf_counter()
    with progress_bar(
        shown, desc="training", unit=" steps", mininterval=0.2, smoothing=0.05
    ) as bar:
        epochs_left = last_epoch - len(history)
        while not stage.finished:
            epoch = len(history) + 1
            # Each epoch has its own streams, so none depends on what ran in between.
            seed = derived_seed(run.seed, _SAMPLING, epoch)
            with seeded(derived_seed(run.seed, _OWN_SAMPLING, epoch), run.device):
                batches, num_batches = epoch_batches(graph, settings, seed, run.device)
            if run.validation is None and num_batches is not None:
                bar.total = epochs_left * num_batches
            bar.set_description_str(f"epoch {epoch}", refresh=False)
            if settings.anneal:
                for group, rate in zip(optimizer.param_groups, rates, strict=True):
                    group["lr"] = rate * settings.lr_factor(epoch)
            with seeded(derived_seed(run.seed, _DROPOUT, epoch), run.device):
                loss, steps = train_epoch(objective, optimizer, batches, epoch, bar, replayer)

            metrics, stop = {"loss": loss}, False
            if run.validation is not None:
                value = run.validation(call_scorer_hook(settings.scorer, model, placed))
                metrics[run.validation.metric] = value
                stop = stopping.should_stop(trained, epoch, steps, value)
            bar.set_postfix(metrics, refresh=False)
            history.append({"epoch": epoch, **metrics, "seconds": time.perf_counter() - start})
            run.best.offer(model, settings, stopping, history)
            asked_to_stop = _call_back(run, model, settings, history[-1])
            stage.finished = stop or asked_to_stop or epoch >= last_epoch
            if run.checkpoint is not None:
                run.checkpoint.save(stage)
            is_due = stage.finished or time.perf_counter() - logged_at > _LOG_SECONDS
            if shown and bar.disable and is_due:
                values = ", ".join(f"{name} {value:.4g}" for name, value in metrics.items())
                print(f"epoch {epoch}: {values}", file=sys.stderr)
                logged_at = time.perf_counter()

    if stopping.weights is not None:
        trained.load_state_dict(stopping.weights)
    model.eval()
    return history, stopping.best_epoch or len(history)


def _call_back(run: Run, model: Model, settings: TrainingSettings, record: Record) -> bool:
    """Return whether the callback asks to stop. The record keeps what it adds, and no label."""
    if run.callback is None:
        return False
    row = _Row(record)
    row.labels = {"recipe": getattr(settings, "name", None), "seed": run.seed, "phase": run.phase}
    stop = run.callback(model, row) is True
    record.clear()
    record.update(row)
    return stop


class _Row(dict[str, Any]):
    """A history row. Its labels can be looked up but are not listed, as loggers expect numbers."""

    labels: dict[str, Any]

    def __missing__(self, key: str) -> Any:
        return self.labels[key]

    def get(self, key: str, default: Any = None) -> Any:
        return super().get(key, self.labels.get(key, default))


def _plan(graph: HeteroData, settings: TrainingSettings, run: Run) -> Tree:
    """Return the values that identify this stage among the stages of a checkpoint."""
    numbers = {name: plain(value) for name, value in vars(settings).items() if is_scalar(value)}
    validated = run.validation is not None
    return numbers | {"seed": int(run.seed), "edges": graph[EDGE].num_edges, "val": validated}
