"""Batches of users with their whole histories."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from pyg_rec._checks import check_count
from pyg_rec._random import default_generator
from pyg_rec._registry import register
from pyg_rec.data.graph import EDGE, graph_size, positive_pairs, with_edge_index
from pyg_rec.data.matrices import pair_matrix
from pyg_rec.data.validation import check_graph
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.sampling.base import BaseSampler, Traits

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


@dataclass(frozen=True)
class UserBatch:
    """The users of one step.

    Args:
        users: [B], distinct.
        histories: [B, items], a sparse CSR tensor with a 1 for each of a user's positives.
    """

    users: Tensor
    histories: Tensor


@register
@dataclass(frozen=True)
class UserSampler(BaseSampler):
    """Takes each user who has a positive once in an epoch, ``batch_size`` users at a time.

    A batch has ``users`` [B] and ``histories`` [B, items], a sparse CSR tensor with a 1 for each of
    a user's positives. It has no negatives, so it needs an ``objective``.
    """

    def __call__(
        self, graph: HeteroData, batch_size: int, generator: torch.Generator | None = None
    ) -> _UserEpoch:
        check_count("batch_size", batch_size)
        graph = with_edge_index(graph)
        check_graph(graph)
        if generator is None:
            generator = default_generator(graph[EDGE].edge_index.device)
        positives = pair_matrix(positive_pairs(graph), graph_size(graph)).to(generator.device)
        users = positives.row_lengths().nonzero().flatten()
        if len(users) == 0:
            raise ValueError("the graph labels no pair 1, so there is nothing to train on")
        return _UserEpoch(positives, users, batch_size, generator)

    def _traits(self) -> Traits:
        return Traits(
            has_negatives=False,
            takes_whole_graph=True,
            uses_weights=False,
            any_device=type(self) is UserSampler,
        )


@dataclass(frozen=True)
class _UserEpoch:
    positives: SparseMatrix
    users: Tensor
    batch_size: int
    generator: torch.Generator

    def __len__(self) -> int:
        return math.ceil(len(self.users) / self.batch_size)

    def __iter__(self) -> Iterator[UserBatch]:
        count = len(self.users)
        order = torch.randperm(count, generator=self.generator, device=self.users.device)
        for users in self.users[order].split(min(self.batch_size, count)):
            yield UserBatch(users, self.positives.take_rows(users).to_torch())
