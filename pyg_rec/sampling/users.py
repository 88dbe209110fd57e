"""Batches of users with their whole histories."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from pyg_rec._checks import check_count
from pyg_rec._hints import HeteroData
from pyg_rec._random import default_generator
from pyg_rec._registry import register
from pyg_rec.data.graph import EDGE, graph_size, positive_pairs, with_edge_index
from pyg_rec.data.matrices import pair_matrix
from pyg_rec.data.validation import check_graph
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.sampling.base import BaseSampler, Traits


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
    """Batch users with their whole histories, as autoencoders such as Mult-VAE need.

    An epoch takes each user who has a positive once. A batch has no negatives, so ``fit`` needs an
    ``objective`` to go with this sampler.

    Example:
        >>> import torch
        >>> from pyg_rec.data import from_edge_index
        >>> from pyg_rec.sampling import UserSampler
        >>> graph = from_edge_index(torch.tensor([[0, 0, 1], [0, 2, 1]]))
        >>> (batch,) = UserSampler()(graph, batch_size=2)
        >>> batch.histories.to_dense()[batch.users.argsort()].tolist()
        [[1.0, 0.0, 1.0], [0.0, 1.0, 0.0]]
    """

    def __call__(
        self, graph: HeteroData, batch_size: int, generator: torch.Generator | None = None
    ) -> _UserEpoch:
        """Draw the batches of one epoch.

        Args:
            graph: The training graph. Its positives are the pairs that it labels 1, or all of its
                edges if it has no labels.
            batch_size: The number of users in a batch.
            generator: The source of randomness, whose device the batches are on. By default,
                torch's global generator for the graph's device.

        Returns:
            An iterable of batches that has a length. Each has ``users``, of shape ``[B]``, and
            ``histories``, a sparse CSR tensor of shape ``[B, items]`` with a 1 for each positive.
        """
        check_count("batch_size", batch_size)
        graph = with_edge_index(graph)
        check_graph(graph)
        if generator is None:
            generator = default_generator(graph[EDGE].edge_index.device)
        positives = pair_matrix(positive_pairs(graph), graph_size(graph)).to(generator.device)
        users = positives.row_lengths().nonzero().flatten()
        if len(users) == 0:
            raise ValueError(
                "the graph's edge_label marks no pair as positive (1), so there is nothing to "
                "train on"
            )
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
