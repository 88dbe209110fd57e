"""Epochs of positives, with negatives drawn afresh."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import torch
from torch import Tensor

from pyg_rec._checks import check_choice, check_count, check_number
from pyg_rec._devices import checked_device
from pyg_rec._hints import HeteroData
from pyg_rec._random import default_generator
from pyg_rec._registry import register
from pyg_rec.data.graph import (
    EDGE,
    graph_size,
    has_labels,
    negative_pairs,
    positive_pairs,
    with_edge_index,
)
from pyg_rec.data.matrices import item_degrees, pair_matrix, seen_matrix
from pyg_rec.data.validation import check_graph, check_layout
from pyg_rec.ops.memo import memoized
from pyg_rec.sampling.base import BaseSampler, SamplerMemory, Traits
from pyg_rec.sampling.batch import Batch
from pyg_rec.sampling.negatives import ListedItems, UnseenItems, draw_from_rows

_DRAWS_AT_ONCE = 1 << 17  # Enough to share the cost of a call, few enough to stay in cache.


@register
@dataclass(frozen=True)
class NegativeSampler(BaseSampler):
    """Pair each positive interaction with items that its user has not interacted with.

    Pass it to ``fit`` as ``sampler=``, or call it in your own loop to get one epoch of batches.

    Args:
        num_negatives: The number of negatives for each positive. It may be 0 for an ``objective``
            that needs none.
        by: How an epoch is drawn. ``"user"`` draws users uniformly, with one positive each, for
            ceil(positives / batch size) steps. ``"edge"`` takes every positive once. ``"pair"``
            shuffles all positives and their negatives together, and the batch size counts both.
        popularity: Draw items in proportion to (1 + their number of users) to this power. With 0,
            the draw is uniform.
        hardest_of: Draw this many candidates for each negative, and train on the one that the
            model scores highest.
        use_labels: Take the negatives from the pairs that the graph labels 0.

    Example:
        >>> import torch
        >>> from pyg_rec.data import from_edge_index
        >>> from pyg_rec.sampling import NegativeSampler
        >>> graph = from_edge_index(torch.tensor([[0, 0, 1, 1], [0, 1, 1, 2]]))
        >>> (batch,) = NegativeSampler(3, by="edge")(graph, batch_size=4)
        >>> list(batch.negatives.shape)
        [4, 3]
        >>> batch.negatives[batch.users == 0].unique().tolist()  # the one item that user 0 lacks
        [2]
    """

    num_negatives: int = 1
    _: KW_ONLY
    by: Literal["user", "edge", "pair"] = "user"
    popularity: float = 0.0
    hardest_of: int = 1
    use_labels: bool = False

    def __post_init__(self) -> None:
        check_count("num_negatives", self.num_negatives, minimum=0)
        check_choice("by", self.by, ("user", "edge", "pair"))
        check_number("popularity", self.popularity, zero=True, below=10)
        check_count("hardest_of", self.hardest_of)
        if self.use_labels and self.popularity:
            raise ValueError("use_labels takes the negatives as given; leave popularity at 0")
        of_negatives = self.by == "pair" or self.popularity or self.use_labels
        if self.num_negatives == 0 and (of_negatives or self.hardest_of > 1):
            raise ValueError(
                "num_negatives=0 draws no negatives, so it cannot be used with by='pair', "
                "popularity, hardest_of or use_labels"
            )

    def _training_memory(self, batch_size: int, num_edges: int) -> SamplerMemory:
        rows = batch_size if self.by == "user" else min(batch_size, num_edges)
        negatives = 0 if self.by == "pair" else self.num_negatives * self.hardest_of
        # A key for each edge in the search for negatives, and two copies of a batch's indices.
        return SamplerMemory(4 * num_edges, 16 * rows * (2 + negatives))

    def __call__(
        self, graph: HeteroData, batch_size: int, generator: torch.Generator | None = None
    ) -> Epoch:
        """Draw the batches of one epoch.

        Args:
            graph: The training graph. Its positives are the pairs that it labels 1, or all of its
                edges if it has no labels.
            batch_size: The number of positives in a batch, or of labelled pairs with ``by="pair"``.
            generator: The source of randomness, whose device the batches are on. By default,
                torch's global generator for the graph's device.

        Returns:
            An iterable of :class:`Batch` objects that has a length, and draws them lazily.
        """
        check_count("batch_size", batch_size)
        graph = with_edge_index(graph)
        check_layout(graph)
        if generator is None:
            generator = default_generator(graph[EDGE].edge_index.device)
        population = self._population(graph, checked_device(generator.device))
        return Epoch(self, population, batch_size, generator)

    def _traits(self) -> Traits:
        return Traits(
            has_negatives=self.num_negatives > 0,
            negatives_per_user=self.by != "pair",
            uses_weights=False,
            any_device=type(self) is NegativeSampler,
        )

    def _population(self, graph: HeteroData, device: torch.device) -> _Population:
        store = graph[EDGE]
        sources = [value for key, value in store.items() if "edge_label" in key]
        options = self.popularity, self.use_labels, self.num_negatives > 0
        key = "population", *options, graph_size(graph), device
        return memoized(store.edge_index, key, lambda: _Population(graph, self, device), *sources)


class _Population:
    """The positives that can be trained on, and where their negatives come from."""

    def __init__(self, graph: HeteroData, sampler: NegativeSampler, device: torch.device) -> None:
        check_graph(graph)
        size, seen = graph_size(graph), seen_matrix(graph).to(device)
        self.negatives: UnseenItems | ListedItems | None
        if sampler.num_negatives == 0:
            self.negatives, skip_reason = None, ""
        elif sampler.use_labels:
            self.negatives = ListedItems(pair_matrix(negative_pairs(graph), size).to(device))
            skip_reason = "have no pair labelled 0"
        else:
            weights = (1.0 + item_degrees(seen).double()) ** sampler.popularity
            self.negatives = UnseenItems(seen, weights if sampler.popularity else None)
            skip_reason = "have interacted with every item"
        self.positives = seen
        if has_labels(graph):
            self.positives = pair_matrix(positive_pairs(graph), size).to(device)
        if self.positives.num_entries == 0:
            raise ValueError(
                "the graph's edge_label marks no pair as positive (1), so there is nothing to "
                "train on"
            )
        active = self.positives.row_lengths() > 0
        self.usable = active if self.negatives is None else active & self.negatives.available
        self.users = self.usable.nonzero().flatten()
        if len(self.users) == 0:
            raise ValueError(
                f"no negative can be drawn: all users {skip_reason}, and training needs items to "
                "rank below a user's own; add data, or use a recipe such as itemknn"
            )
        self.skip_reason, self.num_skipped = skip_reason, int(active.sum()) - len(self.users)

    def pairs(self, *, skip: bool = True) -> Tensor:
        pairs = self.positives.indices()
        return pairs[:, self.usable[pairs[0]]] if skip and self.num_skipped else pairs


class Epoch:
    """One epoch's batches. They are drawn as they are needed, and ``len`` counts them."""

    def __init__(
        self,
        sampler: NegativeSampler,
        population: _Population,
        batch_size: int,
        generator: torch.Generator,
    ) -> None:
        self._sampler, self._population = sampler, population
        self._batch_size, self._generator = batch_size, generator
        self._listed = None
        if sampler.by == "pair" and isinstance(population.negatives, ListedItems):
            self._listed = population.negatives.listed.indices()
            self._num_positives = population.positives.num_entries
            self._num_rows = self._num_positives + self._listed.size(1)
            return
        self._num_positives = int(population.positives.row_lengths()[population.users].sum())
        self._num_rows = self._num_positives
        if sampler.by == "pair":
            self._num_rows *= 1 + sampler.num_negatives
        if population.num_skipped:
            warnings.warn(
                f"skipping {population.num_skipped:,} of the users, who {population.skip_reason}",
                stacklevel=3,
            )

    def __len__(self) -> int:
        return math.ceil(self._num_rows / self._batch_size)

    def __iter__(self) -> Iterator[Batch]:
        sampler, size = self._sampler, self._batch_size
        draws = size * sampler.hardest_of * (1 if sampler.by == "pair" else sampler.num_negatives)
        chunk = size * max(_DRAWS_AT_ONCE // max(draws, size), 1)
        if sampler.by == "user":
            total = len(self) * size
            for start in range(0, total, chunk):
                yield from self._ranked(*self._draw_users(min(chunk, total - start)))
            return
        pairs = self._population.pairs(skip=self._listed is None)
        order = torch.randperm(self._num_rows, generator=self._generator, device=pairs.device)
        for rows in order.split(chunk):
            if sampler.by == "edge":
                yield from self._ranked(*pairs[:, rows])
            else:
                yield from self._labelled(pairs, rows)

    def _draw_users(self, count: int) -> tuple[Tensor, Tensor]:
        population = self._population
        slots = torch.randint(
            len(population.users),
            (count,),
            generator=self._generator,
            device=self._generator.device,
        )
        users = population.users[slots]
        return users, draw_from_rows(population.positives, users, self._generator)

    def _draw_negatives(self, users: Tensor, count: int) -> Tensor:
        if self._population.negatives is None:
            return users.new_empty(len(users), 0)
        owners = users[:, None].expand(-1, count)
        if self._sampler.hardest_of > 1:
            owners = owners[..., None].expand(-1, -1, self._sampler.hardest_of)
        return self._population.negatives.draw(owners, self._generator)

    def _ranked(self, users: Tensor, positives: Tensor) -> Iterator[Batch]:
        negatives = self._draw_negatives(users, self._sampler.num_negatives)
        parts = (part.split(self._batch_size) for part in (users, positives, negatives))
        return (Batch(*batch) for batch in zip(*parts, strict=True))

    def _labelled(self, pairs: Tensor, rows: Tensor) -> Iterator[Batch]:
        """Rows below the number of positives are positives; the rest stand for negatives."""
        is_positive = rows < self._num_positives
        users, positives = pairs[:, rows[is_positive]]
        others = rows[~is_positive] - self._num_positives
        if self._listed is None:
            negative_users = pairs[0, others % self._num_positives]
            negatives = self._draw_negatives(negative_users, 1)
        else:
            negative_users, negatives = self._listed[:, others]
        steps = torch.arange(len(rows), device=rows.device) // self._batch_size
        ones, zeros = (
            torch.bincount(steps[mask], minlength=int(steps[-1]) + 1).tolist()
            for mask in (is_positive, ~is_positive)
        )
        parts = users.split(ones), positives.split(ones), negatives.split(zeros)
        for *batch, owners in zip(*parts, negative_users.split(zeros), strict=True):
            yield Batch(*batch, negative_users=owners)
