"""What one training step sees."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

from torch import Tensor

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


@dataclass(frozen=True)
class Batch:
    """Node indices for one step.

    Args:
        users: [B].
        positives: [B], an item of each user's.
        negatives: [B] or [B, M], items that each user has not seen; M may be 0. With [B, M, N],
            the step keeps the one of each N that the model scores highest.
        negative_users: If given, the negatives belong to these users in place of ``users``,
            and may differ from the positives in number. Only a binary loss can use such a batch.
        subgraph: If given, the step encodes this in place of the whole graph. It comes from
            :class:`SubgraphSampler`, and the indices above remain those of the whole graph.
    """

    users: Tensor
    positives: Tensor
    negatives: Tensor
    _: KW_ONLY
    negative_users: Tensor | None = None
    subgraph: HeteroData | None = None
