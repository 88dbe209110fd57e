"""Checkpoints: the state of a fit, written to a file after every epoch."""

import json
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from pyg_rec._checks import check_count, check_number
from pyg_rec.storage.atomic import StrPath, check_output_path
from pyg_rec.storage.file import read_file, reading, write_file
from pyg_rec.storage.tree import Tree
from pyg_rec.storage.values import checked_floats, is_scalar, plain, plain_rows
from pyg_rec.storage.weights import load_weights, storable, weights_of
from pyg_rec.training.loss_modules import is_of_loss
from pyg_rec.training.stopping import EarlyStopping, Record, snapshot

_KIND = "checkpoint"


@dataclass
class Stage:
    """The state that one run of the training loop carries from one epoch to the next.

    It has no random generator, since each epoch's seeds derive from the fit's seed and the epoch.
    """

    model: nn.Module  # With the losses that are modules.
    optimizer: torch.optim.Optimizer
    stopping: EarlyStopping
    history: list[Record] = field(default_factory=list)
    finished: bool = False


class Checkpoint:
    """A fit is a series of stages, such as pre-training, a trial and a refit.

    A stage's plan is its settings and the size of its data. In a resumed fit, each stage takes the
    first unused record with the same plan. So no work is lost if the series of stages has changed,
    as when ``auto`` finds less memory free.

    Args:
        path: The file, which is read if it is there.
        identity: Everything that the fit depends on, by name. A file with other values is refused.
    """

    def __init__(self, path: StrPath, identity: Tree) -> None:
        check_output_path(path)
        self.path, self._position = path, -1  # That of the current stage's record.
        self._content: Tree = {"identity": identity, "start": None, "stages": []}
        if Path(path).expanduser().exists():
            self._content = read_file(path, _KIND).content
            with reading(path, _KIND):
                if differences := _differences(self._content["identity"], identity):
                    raise ValueError(
                        f"it was written by another fit, whose {differences[0]}; delete it to "
                        "start again, or name another file"
                    )

    def share_start(self, model: nn.Module, key: str = "start") -> None:
        """Record the initial weights of a user's module, or restore them in a resumed fit."""
        with reading(self.path, _KIND):
            if self._content.get(key) is None:
                self._content[key] = storable(snapshot(model))
            else:
                load_weights(model, self._content[key])

    def resume(self, stage: Stage, plan: Tree) -> None:
        """Restore the fit's next stage, if the file has a record with the same ``plan``."""
        self._position, self._plan = self._position + 1, plan
        with reading(self.path, _KIND):
            record = self._take_record()
            if record is not None:
                _restore(stage, record)

    def save(self, stage: Stage) -> None:
        self._write_record({"plan": self._plan, **_stage_record(stage)})

    def _take_record(self) -> Tree | None:
        """Find this stage's record and move it to this position, or leave ``None`` there."""
        stages, position = self._content["stages"], self._position
        later = range(position, len(stages))
        found = next((at for at in later if not _differences(stages[at]["plan"], self._plan)), None)
        record = None if found is None else stages.pop(found)
        stages.insert(position, record if record and _is_finished(record) else None)
        return record

    def _write_record(self, record: Tree) -> None:
        kept = self._content["stages"]
        stages = [*kept[: self._position], record, *kept[self._position + 1 :]]
        stages = [stage for stage in stages if stage is not None]
        try:
            write_file(self.path, _KIND, self._content | {"stages": stages})
        except OSError as error:  # Raising would lose the work that a checkpoint protects.
            warnings.warn(
                f"the checkpoint was not updated, but training continues: {error}", stacklevel=1
            )
        # Only a finished stage is written again, so no other is worth its memory.
        kept[self._position] = record if _is_finished(record) else None


def _is_finished(record: Tree) -> bool:
    return "optimizer" not in record


def _differences(saved: Tree, current: Tree) -> list[str]:
    """Describe what differs. A setting that an older release's file lacks is not compared."""
    current = json.loads(json.dumps(current))  # Tuples become lists, as in the file.
    return [
        f"{name} was {_shown(value)} and not {_shown(current.get(name))}"
        for name, value in saved.items()
        if current.get(name) != value
    ]


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else repr(value)


def _stage_record(stage: Stage) -> Tree:
    stopping = stage.stopping
    record = {"history": plain_rows(stage.history), "best_epoch": stopping.best_epoch}
    if stage.finished:
        # A copy, since a later stage may train the same model.
        return record | {"weights": storable(stopping.weights or snapshot(stage.model))}
    return record | {
        "weights": weights_of(stage.model),
        "optimizer": {name: stage.optimizer.state.get(p, {}) for name, p in _trained(stage)},
        # Some optimizers keep what they learn, such as a step size, in their groups.
        "groups": [
            {key: plain(value) for key, value in group.items() if _is_number(value)}
            for group in stage.optimizer.param_groups
        ],
        "best": stopping.best,
        "best_weights": stopping.weights and storable(stopping.weights),
        "idle_steps": stopping.idle_steps,
    }


def _is_number(value: object) -> bool:
    return is_scalar(value) and not isinstance(value, bool | str | None)


def _restore(stage: Stage, record: Tree) -> None:
    stopping = stage.stopping
    stage.history, stage.finished = plain_rows(record["history"]), _is_finished(record)
    stopping.best_epoch, last = record["best_epoch"], stage.history[-1]
    check_number("its seconds", last["seconds"], zero=True)
    check_count("its best epoch", stopping.best_epoch, minimum=0)
    if stopping.best_epoch > len(stage.history):
        raise ValueError("its best epoch is not in its history")
    # Release 0.1.0 neither trained nor stored a loss's weights.
    losses = {name: value for name, value in weights_of(stage.model).items() if is_of_loss(name)}
    if stopping.best_epoch:
        load_weights(stage.model, losses | record["weights" if stage.finished else "best_weights"])
        stopping.weights = snapshot(stage.model)
    load_weights(stage.model, losses | record["weights"])
    if stage.finished:
        return
    stopping.best, stopping.idle_steps = float(record["best"]), int(record["idle_steps"])
    state = stage.optimizer.state_dict()
    for position, (name, parameter) in enumerate(_trained(stage)):
        if saved := (dict.fromkeys(losses) | record["optimizer"])[name]:
            _check_state(stage.optimizer, saved, name, parameter)
            state["state"][position] = saved
    for group, saved in zip(state["param_groups"], record.get("groups", ()), strict=False):
        group.update({key: value for key, value in saved.items() if _is_number(value)})
    stage.optimizer.load_state_dict(state)


def _check_state(
    optimizer: torch.optim.Optimizer, saved: Tree, name: str, parameter: nn.Parameter
) -> None:
    """Check the shapes that a fused update would trust."""
    if any(group.get("fused") for group in optimizer.param_groups):
        required = ("step", "exp_avg", "exp_avg_sq") if "betas" in optimizer.defaults else ()
        for key in (*required, *saved):
            shape = () if key == "step" else parameter.shape
            checked_floats(f"its {key} of {name}", saved[key], shape)


def _trained(stage: Stage) -> Iterator[tuple[str, nn.Parameter]]:
    """Yield the parameters in the optimizer's order, with the names that a file uses."""
    names = {parameter: name for name, parameter in stage.model.named_parameters()}
    for group in stage.optimizer.param_groups:
        yield from ((names[parameter], parameter) for parameter in group["params"])
