"""The processes that share one fit, and the collective calls between them."""

from __future__ import annotations  # Some builds of torch have none of the types in `dist`.

import atexit
import math
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from pyg_rec._launch import RankLostError, launched_size, local_rank

T = TypeVar("T")
SAME_CALL = "every rank must read the same data and make the same call of fit"


@dataclass(frozen=True)
class Group:
    """One process's view. Every rank must make the same calls, in the same order."""

    rank: int
    size: int
    handle: dist.ProcessGroup

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def share(self, count: int, rank: int | None = None) -> slice:
        """A rank's part of ``range(count)``; by default this one's."""
        rank = self.rank if rank is None else rank
        return slice(count * rank // self.size, count * (rank + 1) // self.size)

    def all_reduce_(self, tensor: Tensor) -> Tensor:
        dist.all_reduce(tensor, group=self.handle)
        return tensor

    def all_to_all(self, blocks: Sequence[Tensor], shapes: Sequence[Sequence[int]]) -> list[Tensor]:
        """Send each rank its one of ``blocks``, and get from each a block of that shape."""
        sent, expected = [block.numel() for block in blocks], list(map(math.prod, shapes))
        outgoing, incoming = (blocks[0].new_empty(sum(sizes)) for sizes in (sent, expected))
        for block, place in zip(blocks, outgoing.split(sent), strict=True):
            place.view(block.shape).copy_(block)
        dist.all_to_all_single(incoming, outgoing, expected, sent, group=self.handle)
        return list(map(Tensor.view, incoming.split(expected), shapes))

    def broadcast_(self, rank: int, tensor: Tensor) -> Tensor:
        dist.broadcast(tensor, rank, group=self.handle)
        return tensor

    def all_gather(self, value: T, doing: str = "training") -> list[T]:
        """Return every rank's small ``value``. Raise if the ranks differ in ``doing``."""
        answers: list[Any] = [None] * self.size
        with reporting_lost_ranks():
            dist.all_gather_object(answers, (doing, value), group=self.handle)
        for rank, (theirs, _) in enumerate(answers):
            if theirs != answers[0][0]:
                raise ValueError(
                    f"rank 0 is {answers[0][0]} and rank {rank} is {theirs}; {SAME_CALL}"
                )
        return [answer for _, answer in answers]

    def run_on_main(self, task: Callable[[], T], doing: str) -> T:
        """Rank 0 runs ``task``, and every rank gets its result, or its error."""
        outcome: list[Any] = [None]
        if self.is_main:
            try:
                outcome[0] = task()
            except (ValueError, OSError, MemoryError) as error:
                outcome[0] = error
        self.all_gather(None, doing)
        with reporting_lost_ranks():
            dist.broadcast_object_list(outcome, 0, group=self.handle)
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return outcome[0]


@contextmanager
def reporting_lost_ranks() -> Iterator[None]:
    """Turn gloo's obscure ``RuntimeError`` for a broken connection into ``RankLostError``."""
    try:
        yield
    except RuntimeError as error:
        if "gloo/transport" not in str(error):
            raise
        raise RankLostError("another rank has stopped or cannot be reached") from error


def join_group(distributed: bool | None, device: str | torch.device | None = None) -> Group | None:
    """Return the process group that this process was started in, or ``None`` if it works alone.

    A ``device`` of plain ``"cuda"`` selects the GPU whose index is this process's local rank.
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
    if not dist.is_available():
        raise ValueError(
            "this build of torch has no torch.distributed, so its processes cannot share a fit; "
            "start one process, or pass distributed=False"
        )
    on_cuda = str(device).startswith("cuda") and torch.cuda.is_available()
    if on_cuda:
        _select_gpu(str(device))
    if not joined:
        _rendezvous()
        atexit.register(_leave)
    return _own_group(dist.group.WORLD, "cpu:gloo,cuda:nccl" if on_cuda else "gloo")


def _rendezvous() -> None:
    """As ``init_process_group("gloo")``, but it also works when torchrun restarts the job.

    torchrun keeps its store across restarts, with the addresses of the ranks that have died, and
    each machine counts restarts for itself. So the ranks agree on a new prefix for their keys.
    """
    store, rank, size = next(dist.rendezvous("env://"))
    fresh = dist.PrefixStore(_new_name(dist.PrefixStore("pyg_rec", store), rank, size), store)
    dist.init_process_group("gloo", store=fresh, rank=rank, world_size=size)


def _new_name(store: dist.Store, rank: int, size: int) -> str:
    """Share rank 0's random name. Each rank asks with a random key, so no old answer matches."""
    name = uuid.uuid4().hex
    if rank:
        store.set(f"question/{rank}", name)
        name = store.get(f"answer/{name}").decode()
        store.set(f"heard/{name}/{rank}", "")
        return name
    for other in range(1, size):
        while not store.check([f"heard/{name}/{other}"]):
            store.set(f"answer/{store.get(f'question/{other}').decode()}", name)
            time.sleep(0.01)
    return name


@cache
def _own_group(world: dist.ProcessGroup, backend: str) -> Group:
    """Make a new group, since the caller's may take no CPU tensors, or be in use."""
    return Group(world.rank(), world.size(), dist.new_group(backend=backend))


def _select_gpu(device: str) -> None:
    index = int(device.partition(":")[2] or local_rank())
    if index >= torch.cuda.device_count():
        raise ValueError(
            f"this process needs GPU {index}, but its machine has {torch.cuda.device_count()}; "
            "start one process for each GPU, with torchrun --nproc-per-node gpu"
        )
    torch.cuda.set_device(index)


def _leave() -> None:
    _own_group.cache_clear()
    if dist.is_initialized():
        dist.destroy_process_group()
