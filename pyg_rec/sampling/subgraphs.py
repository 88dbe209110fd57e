"""Batches that bring their own neighbourhood, for graphs or encoders too large for a full pass."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import KW_ONLY, dataclass, field, replace
from numbers import Integral

import torch

from pyg_rec._devices import CPU
from pyg_rec._extras import missing_extra
from pyg_rec._hints import HeteroData
from pyg_rec._random import reseeded
from pyg_rec._registry import register
from pyg_rec.data.graph import graph_on, with_edge_index
from pyg_rec.data.validation import check_graph
from pyg_rec.sampling.base import BaseSampler, Sampler, SamplerMemory, Traits, traits_of
from pyg_rec.sampling.batch import Batch
from pyg_rec.sampling.neighborhoods import Neighborhoods
from pyg_rec.sampling.sampler import NegativeSampler


@register
@dataclass(frozen=True)
class SubgraphSampler(BaseSampler):
    """Give each batch a sampled neighbourhood, so that a step does not encode the whole graph.

    Pass it to ``fit`` as ``sampler=``. It draws with PyG's ``LinkNeighborLoader``, so training with
    it needs the ``sparse`` extra.

    This package's layers normalise a subgraph by the whole graph's degrees, and scale each node's
    sum up to make up for the neighbours that were left out. With all neighbours, the batch's nodes
    get the same embeddings as in a pass over the whole graph.

    Args:
        num_neighbors: How many neighbours each node draws, with one count for each of the encoder's
            layers, from the batch's own nodes outwards. -1 takes all neighbours.
        sampler: The sampler that draws the positives and negatives. By default, a
            :class:`NegativeSampler`. The loader's own negatives are not used, since they may be
            items that the user has interacted with.
        hide_positives: Whether a batch's positive pairs are removed from the graph and its degrees
            for that step, so that the encoder cannot read the answer from the edges.

    Example:
        >>> from pyg_rec.sampling import NegativeSampler, SubgraphSampler
        >>> sampler = SubgraphSampler([10, 5], NegativeSampler(4), hide_positives=True)
        >>> sampler.num_neighbors  # suits fit(graph, "lightgcn", num_layers=2, sampler=sampler)
        (10, 5)
    """

    num_neighbors: Sequence[int]
    sampler: Sampler = field(default_factory=NegativeSampler)
    _: KW_ONLY
    hide_positives: bool = False

    def __post_init__(self) -> None:
        counts = self.num_neighbors
        if not (isinstance(counts, Sequence) and counts and all(map(_is_fan_out, counts))):
            raise ValueError(
                "num_neighbors must hold a count for each layer, or -1 for all neighbours, such as "
                f"[10, 10]; got {counts!r}"
            )
        object.__setattr__(self, "num_neighbors", tuple(map(int, counts)))
        if not callable(self.sampler) or isinstance(self.sampler, type):
            raise TypeError(
                f"sampler must be an instance, such as NegativeSampler(), got {self.sampler!r}"
            )

    def _training_memory(self, batch_size: int, num_edges: int) -> SamplerMemory:
        return SamplerMemory(full_pass=False)

    def __call__(
        self, graph: HeteroData, batch_size: int, generator: torch.Generator | None = None
    ) -> Iterable[Batch]:
        """Draw the batches of one epoch.

        Args:
            graph: The training graph. Its positives are the pairs that it labels 1, or all of its
                edges if it has no labels.
            batch_size: The batch size that the inner sampler is given.
            generator: The source of randomness. By default, torch's global CPU generator.

        Returns:
            An iterable of :class:`Batch` objects, each with its ``subgraph``.
        """
        import torch_geometric.typing

        if not (torch_geometric.typing.WITH_TORCH_SPARSE or torch_geometric.typing.WITH_PYG_LIB):
            raise missing_extra("sparse", "SubgraphSampler")
        graph = with_edge_index(graph)
        check_graph(graph)
        if generator is None:
            generator = torch.default_generator
        # From a copy, so that the pairs are those that `sampler` would draw by itself.
        spare = generator.clone_state()
        seed = int(torch.randint(2**31, (), generator=spare, device=spare.device))
        batches = self.sampler(graph, batch_size, generator)
        with reseeded(seed):
            neighborhoods = Neighborhoods(
                graph_on(graph, CPU), self.num_neighbors, self.hide_positives
            )
        kind = _SizedEpoch if isinstance(batches, Sized) else _Epoch
        return kind(batches, neighborhoods, seed)

    def _traits(self) -> Traits:
        inner = traits_of(self.sampler)
        return Traits(
            has_negatives=inner.has_negatives, negatives_per_user=inner.negatives_per_user
        )


@dataclass(frozen=True)
class _Epoch:
    batches: Iterable[object]
    neighborhoods: Neighborhoods
    seed: int

    def __iter__(self) -> Iterator[Batch]:
        for step, batch in enumerate(self.batches, start=1):
            if not isinstance(batch, Batch):
                raise TypeError(
                    f"the inner sampler must yield Batch objects, got {type(batch).__name__}"
                )
            with reseeded(self.seed + step):
                subgraph = self.neighborhoods.around(batch)
            yield replace(batch, subgraph=subgraph)


class _SizedEpoch(_Epoch):
    def __len__(self) -> int:
        return len(self.batches)  # type: ignore[arg-type]


def _is_fan_out(count: object) -> bool:
    if isinstance(count, bool) or not isinstance(count, Integral):
        return False
    return int(count) == -1 or int(count) > 0
