"""What a sampler is, and what training may ask of one."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from pyg_rec._hints import HeteroData

# (graph, batch size, generator) -> one epoch's batches
Sampler = Callable[[HeteroData, int, torch.Generator], Iterable[Any]]


@dataclass(frozen=True, kw_only=True)
class Traits:
    """How a sampler's batches may be used. The defaults hold for a sampler of the user's own."""

    has_negatives: bool = True
    negatives_per_user: bool = True  # Each row's negatives are its user's, as BPR needs.
    takes_whole_graph: bool = False  # It can put all positives in one batch.
    uses_weights: bool = True
    any_device: bool = False  # It draws on the generator's device.


class SamplerMemory(NamedTuple):
    """Lower bounds on a sampler's memory. The defaults are for a plain function."""

    edge_bytes: int = 0
    batch_bytes: int = 0
    full_pass: bool = True  # Whether a step encodes the whole graph.
    whole_users: bool = False  # Whether a batch holds all of its users' positives.

    @staticmethod
    def of(sampler: Sampler, batch_size: int, num_edges: int) -> SamplerMemory:
        ours = sampler if isinstance(sampler, BaseSampler) else BaseSampler()
        return ours._training_memory(batch_size, num_edges)


class BaseSampler:
    """The base of our samplers, which are dataclasses, and are saved under their class's name."""

    @classmethod
    def _registry_key(cls) -> tuple[str, str]:
        return "sampler", cls.__name__

    def _traits(self) -> Traits:
        return Traits()

    def _training_memory(self, batch_size: int, num_edges: int) -> SamplerMemory:
        return SamplerMemory()


def traits_of(sampler: Sampler) -> Traits:
    return sampler._traits() if isinstance(sampler, BaseSampler) else Traits()
