"""The processes that share one fit, and what they can say to each other."""

import atexit
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from pyg_rec._launch import launched_size, local_rank

T = TypeVar("T")


class RankLostError(ConnectionError):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"{cause}, so the job ends here; if the fit has a checkpoint, start it again to resume"
        )


@dataclass(frozen=True)
class Team:
    """One process's view. Every rank must make the same calls, in the same order."""

    rank: int
    size: int
    group: dist.ProcessGroup

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, count: int, rank: int | None = None) -> slice:
        """A rank's part of ``range(count)``; by default this one's."""
        rank = self.rank if rank is None else rank
        return slice(count * rank // self.size, count * (rank + 1) // self.size)

    def sum_(self, tensor: Tensor) -> Tensor:
        with in_contact():
            dist.all_reduce(tensor, group=self.group)
        return tensor

    def from_leader_(self, tensor: Tensor) -> Tensor:
        with in_contact():
            dist.broadcast(tensor, 0, group=self.group)
        return tensor

    def from_leader(self, value: T) -> T:
        box = [value]
        with in_contact():
            dist.broadcast_object_list(box, 0, group=self.group)
        return box[0]

    def from_each(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.size
        with in_contact():
            dist.all_gather_object(values, value, group=self.group)
        return values


@contextmanager
def in_contact() -> Iterator[None]:
    """Around a collective, whose failure torch reports as a bare ``RuntimeError``."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise RankLostError("another rank has stopped or cannot be reached") from error


def join_team(distributed: bool | None, device: str | torch.device | None = None) -> Team | None:
    """The team that this process was started in, or ``None`` if it works alone.

    A ``device`` of plain ``"cuda"`` comes to mean the card whose number is this process's own.
    """
    if distributed not in (None, True, False):
        raise TypeError(f"distributed must be True, False or None, got {distributed!r}")
    joined = dist.is_available() and dist.is_initialized()
    size = dist.get_world_size() if joined else launched_size()
    if distributed and not size:
        raise ValueError(
            "distributed=True needs a launcher: torchrun --nproc-per-node 2 your_script.py"
        )
    if not (size > 1 if distributed is None else distributed):
        return None
    on_cuda = str(device).startswith("cuda") and torch.cuda.is_available()
    if on_cuda:
        _take_card(str(device))
    if not joined:
        dist.init_process_group("gloo")
        atexit.register(_leave)
    return _team(dist.group.WORLD, "cpu:gloo,cuda:nccl" if on_cuda else "gloo")


@cache
def _team(world: dist.ProcessGroup, backend: str) -> Team:
    """In a group of its own, since the caller's may take no CPU tensors, or be in use."""
    return Team(world.rank(), world.size(), dist.new_group(backend=backend))


def _take_card(device: str) -> None:
    index = int(device.partition(":")[2] or local_rank())
    if index >= torch.cuda.device_count():
        raise ValueError(
            f"this process needs GPU {index}, but its machine has {torch.cuda.device_count()}; "
            "start one process for each, with torchrun --nproc-per-node gpu"
        )
    torch.cuda.set_device(index)


def _leave() -> None:
    _team.cache_clear()
    if dist.is_initialized():
        dist.destroy_process_group()
