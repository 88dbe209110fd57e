"""The training loop."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch_geometric.data import HeteroData
from tqdm import tqdm

from pyg_rec._devices import CPU, fast_gpu_path
from pyg_rec._random import derived_seed, seeded
from pyg_rec.data.graph import EDGE, graph_on
from pyg_rec.evaluation.validation import Validation
from pyg_rec.nn.inference import model_scorer
from pyg_rec.nn.model import Model
from pyg_rec.storage.tree import Tree
from pyg_rec.storage.values import is_scalar, plain
from pyg_rec.training.batches import epoch_batches
from pyg_rec.training.capture import Replayer
from pyg_rec.training.checkpoint import Checkpoint, Stage
from pyg_rec.training.distributed.process_group import Group
from pyg_rec.training.objective import Objective
from pyg_rec.training.settings import TrainingSettings
from pyg_rec.training.step import make_optimizer, train_epoch
from pyg_rec.training.stopping import BestSoFar, EarlyStopping, Record

_SAMPLING, _DROPOUT, _OWN_SAMPLING = range(3)  # The last is for one that ignores its generator.


@dataclass(frozen=True, kw_only=True)
class Run:
    """What belongs to one call of ``fit``, and not to its recipe."""

    seed: int = 0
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

    Returns each epoch's record, and the epoch that it was left at.
    """
    model.to(run.device)
    placed = graph_on(graph, run.device)
    objective = make_objective(model, placed, settings)
    may_replay = run.device != CPU and run.group is None and fast_gpu_path()
    replayer = Replayer(run.device) if may_replay else None
    stage = Stage(model, make_optimizer(model, settings), EarlyStopping(settings.patience))
    if run.checkpoint is not None:
        run.checkpoint.resume(stage, _plan(graph, settings, run))
    stopping, history, start = stage.stopping, stage.history, time.perf_counter()
    if history:
        start -= history[-1]["seconds"]
        run.best.offer(model, settings, stopping, history)
    last_epoch = settings.epochs or settings.max_epochs

    with _progress_bar(run.progress and not stage.finished) as bar:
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
                stage.optimizer.param_groups[0]["lr"] = settings.lr_at(epoch)
            with seeded(derived_seed(run.seed, _DROPOUT, epoch), run.device):
                loss, steps = train_epoch(objective, stage.optimizer, batches, epoch, bar, replayer)

            figures, stop = {"loss": loss}, False
            if run.validation is not None:
                figure = run.validation(model_scorer(model, placed))
                figures[run.validation.metric] = figure
                stop = stopping.should_stop(model, epoch, steps, figure)
            bar.set_postfix(figures, refresh=False)
            history.append({"epoch": epoch, **figures, "seconds": time.perf_counter() - start})
            run.best.offer(model, settings, stopping, history)
            asked_to_stop = run.callback is not None and run.callback(model, history[-1]) is True
            stage.finished = stop or asked_to_stop or epoch >= last_epoch
            if run.checkpoint is not None:
                run.checkpoint.save(stage)

    if stopping.weights is not None:
        model.load_state_dict(stopping.weights)
    model.eval()
    return history, stopping.best_epoch or len(history)


def _plan(graph: HeteroData, settings: TrainingSettings, run: Run) -> Tree:
    """What tells this stage from the others of its fit."""
    numbers = {name: plain(value) for name, value in vars(settings).items() if is_scalar(value)}
    validated = run.validation is not None
    return numbers | {"seed": int(run.seed), "edges": graph[EDGE].num_edges, "val": validated}


def _progress_bar(shown: bool) -> tqdm:
    interval = 0.2 if sys.stderr.isatty() else 30  # A log keeps every refresh.
    return tqdm(
        desc="training",
        disable=not shown,
        unit=" steps",
        mininterval=interval,
        maxinterval=60,
        smoothing=0.05,
    )
