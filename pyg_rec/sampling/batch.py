"""What one training step sees."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

from torch import Tensor

from pyg_rec._hints import HeteroData


@dataclass(frozen=True)
class Batch:
    """Hold the user, positive item and negative item indices of one training step.

    A sampler of your own yields these.

    Args:
        users: User indices, of shape ``[B]``.
        positives: An item that each user has interacted with, of shape ``[B]``.
        negatives: Items that each user has not interacted with, of shape ``[B]`` or ``[B, M]``,
            where ``M`` may be 0. With ``[B, M, N]``, the step keeps the one of each ``N``
            candidates that the model scores highest.
        negative_users: If given, the negatives belong to these users in place of ``users``, and
            may differ from the positives in number. Only a binary loss can use such a batch.
        subgraph: If given, the step encodes this in place of the whole graph. It comes from
            :class:`SubgraphSampler`, and the indices above remain those of the whole graph.

    Example:
        >>> import torch
        >>> from pyg_rec.data import from_edge_index
        >>> from pyg_rec.sampling import Batch
        >>> def uniform_sampler(graph, batch_size, generator):
        ...     edges = graph["user", "interacts", "item"].edge_index
        ...     for users, items in edges.split(batch_size, dim=1):
        ...         drawn = torch.randint(graph["item"].num_nodes, items.shape, generator=generator)
        ...         yield Batch(users, items, drawn)
        >>> graph = from_edge_index(torch.tensor([[0, 1, 2], [4, 5, 6]]))
        >>> [batch.positives.tolist() for batch in uniform_sampler(graph, 2, torch.Generator())]
        [[4, 5], [6]]
    """

    users: Tensor
    positives: Tensor
    negatives: Tensor
    _: KW_ONLY
    negative_users: Tensor | None = None
    subgraph: HeteroData | None = None
