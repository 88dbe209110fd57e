"""Batches of whole users, who share their negatives."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

import torch
from torch import Tensor

from pyg_rec._checks import check_count, check_number
from pyg_rec._hints import HeteroData
from pyg_rec._registry import register
from pyg_rec.data.graph import EDGE, LABEL_KEYS, graph_size, positive_pairs, with_edge_index
from pyg_rec.data.matrices import item_degrees, pair_matrix, seen_matrix
from pyg_rec.data.validation import check_graph
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.memo import memoized
from pyg_rec.sampling.base import BaseSampler, SamplerMemory, Traits

GROUP_USERS = 256  # A group's logits stay in cache, and many groups reach many items in one step.


@dataclass(frozen=True)
class SharedBatch:
    """Node indices for one step.

    Args:
        users: [B], distinct and ascending.
        positives: [B, items]. Its values are the positives' shares of the loss, and sum to 1.
        negatives: [groups, M], a row for each ``GROUP_USERS`` of ``users`` in turn.
    """

    users: Tensor
    positives: SparseMatrix
    negatives: Tensor


@register
@dataclass(frozen=True)
class SharedSampler(BaseSampler):
    """Batch whole users, with all of their positives and with negatives that they share.

    One pass of the encoder then serves many positives, and the negatives' logits are dense matrix
    products. It needs ``loss="softmax"``, and a dot or cosine decoder. An epoch takes each user
    once, in steps of about ``batch_size`` positives.

    Pass it to ``fit`` as ``sampler=``; the form of its batches is private. An ``objective`` or an
    ``extra_loss`` gets a :class:`Batch` with a row for each positive and one of the shared
    negatives, which may be an item that the user has interacted with.

    Args:
        num_negatives: The number of negatives that each group of 256 users shares.
        popularity: Draw items in proportion to (1 + their number of users) to this power. With 0,
            the draw is uniform.

    Example:
        >>> import pyg_rec
        >>> from pyg_rec.datasets import SyntheticCommunities
        >>> from pyg_rec.sampling import SharedSampler
        >>> graph = SyntheticCommunities(20, 30, 2, interactions_per_user=4)[0]
        >>> sampler = SharedSampler(num_negatives=8)
        >>> model = pyg_rec.fit(
        ...     graph, "mf", sampler=sampler, loss="softmax", epochs=2, progress=False
        ... )
        >>> len(model.recommend([0], k=3))
        3
    """

    num_negatives: int = 512
    _: KW_ONLY
    popularity: float = 0.0

    def __post_init__(self) -> None:
        check_count("num_negatives", self.num_negatives)
        check_number("popularity", self.popularity, zero=True, below=10)

    def _training_memory(self, batch_size: int, num_edges: int) -> SamplerMemory:
        # A weight for each edge; and a batch's positives, as pairs and as a transposed matrix.
        batch_bytes = 24 * num_edges // math.ceil(max(num_edges, 1) / batch_size)
        return SamplerMemory(4 * num_edges, batch_bytes, whole_users=True)

    def __call__(
        self, graph: HeteroData, batch_size: int, generator: torch.Generator | None = None
    ) -> SharedEpoch:
        """Draw the batches of one epoch.

        Args:
            graph: The training graph. Its positives are the pairs that it labels 1, or all of its
                edges if it has no labels.
            batch_size: The approximate number of positives in a batch.
            generator: The source of randomness, whose device the batches are on. By default,
                torch's global CPU generator.

        Returns:
            An iterable of batches that has a length. Their form is private, and may change.
        """
        check_count("batch_size", batch_size)
        graph = with_edge_index(graph)
        generator = torch.default_generator if generator is None else generator
        store, device = graph[EDGE], generator.device
        positives, bounds = memoized(
            store.edge_index,
            ("shared", self.popularity, graph_size(graph), device),
            lambda: self._population(graph, device),
            *(store.get(key) for key in LABEL_KEYS),
        )
        return SharedEpoch(positives, bounds, self.num_negatives, batch_size, generator)

    def _traits(self) -> Traits:
        exact = type(self) is SharedSampler
        return Traits(takes_whole_graph=True, uses_weights=False, any_device=exact)

    def _population(self, graph: HeteroData, device: torch.device) -> tuple[SparseMatrix, Tensor]:
        """Return the positives, and the items' cumulative probabilities of being drawn."""
        check_graph(graph)
        pairs = pair_matrix(positive_pairs(graph), graph_size(graph))
        if pairs.num_entries == 0:
            raise ValueError(
                "the graph's edge_label marks no pair as positive (1), so there is nothing to "
                "train on"
            )
        odds = (1.0 + item_degrees(seen_matrix(graph)).double()) ** self.popularity
        bounds = odds.cumsum(0)[:-1] / odds.sum()
        return _with_shares(pairs).to(device), bounds.to(device)


@dataclass(frozen=True)
class SharedEpoch:
    positives: SparseMatrix
    bounds: Tensor
    num_negatives: int
    batch_size: int
    generator: torch.Generator

    def __len__(self) -> int:
        return min(math.ceil(self.positives.num_entries / self.batch_size), len(self._active()))

    def __iter__(self) -> Iterator[SharedBatch]:
        device = self.generator.device
        if len(self) == 1:  # The matrix keeps its transpose from step to step.
            users = torch.arange(self.positives.shape[0], device=device)
            yield SharedBatch(users, self.positives, self._draw_negatives(len(users)))
            return
        active = self._active()
        order = torch.randperm(len(active), generator=self.generator, device=device)
        for part in active[order].tensor_split(len(self)):
            users = part.sort().values
            positives = _with_shares(self.positives.take_rows(users))
            yield SharedBatch(users, positives, self._draw_negatives(len(users)))

    def _active(self) -> Tensor:
        """The users with a positive. Finding them waits for a GPU, so it is done once."""
        pointers = self.positives.csr.pointers
        return memoized(pointers, "rows in use", lambda: pointers.diff().nonzero().flatten())

    def _draw_negatives(self, num_users: int) -> Tensor:
        """Draw one item from each of M equally likely strata, for a lower variance."""
        count, device = min(self.num_negatives, self.positives.shape[1]), self.generator.device
        shape = math.ceil(num_users / GROUP_USERS), count
        points = torch.rand(shape, generator=self.generator, device=device, dtype=torch.float64)
        return torch.searchsorted(
            self.bounds, (points + torch.arange(count, device=device)) / count
        )


def _with_shares(matrix: SparseMatrix) -> SparseMatrix:
    return matrix.with_values(torch.full_like(matrix.csr.values, 1 / matrix.num_entries))
