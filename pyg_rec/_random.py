"""Randomness that leaves the caller's generators as they were."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from pyg_rec._checks import check_count


def generator_for(seed: int) -> torch.Generator:
    check_count("seed", seed, minimum=0)
    return torch.Generator().manual_seed(int(seed))


def derived_seed(seed: int, *path: int) -> int:
    """An independent seed for one part of a run, such as one epoch."""
    check_count("seed", seed, minimum=0)
    return int(np.random.SeedSequence(int(seed), spawn_key=path).generate_state(1)[0])


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators for code that takes none, such as dropout and PyG's splits."""
    state = generator_for(seed).get_state()
    python_state = random.getstate()
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(state)
        random.seed(int(seed))
        try:
            yield
        finally:
            random.setstate(python_state)
