"""Randomness that leaves the caller's generators as they were."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

import numpy as np
import torch

from pyg_rec._checks import check_count
from pyg_rec._devices import CPU

# A lock for each process id, since a forked child lacks the thread that held its parent's lock.
_LOCKS: dict[int, RLock] = {}


def generator_for(seed: int, device: torch.device = CPU) -> torch.Generator:
    check_count("seed", seed, minimum=0)
    return torch.Generator(device).manual_seed(int(seed) % 2**64)


def default_generator(device: torch.device) -> torch.Generator:
    """Return the generator that torch uses on ``device`` when it is given none."""
    if device == CPU:
        return torch.default_generator
    torch.cuda.init()
    return torch.cuda.default_generators[device.index]


def derived_seed(seed: int, *path: int) -> int:
    """An independent seed for one part of a run, such as one epoch."""
    check_count("seed", seed, minimum=0)
    return int(np.random.SeedSequence(int(seed), spawn_key=path).generate_state(1)[0])


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed the global generators, for code such as dropout. One thread at a time may enter."""
    with _LOCKS.setdefault(os.getpid(), RLock()), reseeded(seed, device):
        yield


@contextmanager
def reseeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """As ``seeded`` with no lock, for use within an epoch, whose thread already holds it."""
    fresh = {place: generator_for(seed, place).get_state() for place in {CPU, device}}
    states = {place: default_generator(place).get_state() for place in fresh}
    python_state = random.getstate()
    try:
        for place, state in fresh.items():
            default_generator(place).set_state(state)
        random.seed(int(seed))
        yield
    finally:
        random.setstate(python_state)
        for place, state in states.items():
            default_generator(place).set_state(state)
