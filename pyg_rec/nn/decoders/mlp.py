from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from pyg_rec._registry import register
from pyg_rec.nn.decoders.base import PairDecoder
from pyg_rec.nn.decoders.ranking import TiledScorer
from pyg_rec.nn.decoders.tower import Tower, reset_output
from pyg_rec.scoring.base import BaseScorer


@register
class MLPDecoder(PairDecoder):
    r"""The MLP of `Neural Collaborative Filtering <https://arxiv.org/abs/1708.05031>`_:
    :math:`\mathrm{Linear}(\mathrm{tower}(\mathbf{z}_u \Vert \mathbf{z}_i))`.

    Args:
        embedding_dim: The width of the embeddings.
        hidden_dims: The widths of the tower's layers, each of which ends in a ReLU.
        dropout: The share of each of those layers' inputs that training drops.
    """

    def __init__(
        self,
        embedding_dim: int = 32,
        hidden_dims: Sequence[int] = (32, 16, 8),
        *,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.embedding_dim, self.hidden_dims = embedding_dim, tuple(hidden_dims)
        self.tower = Tower(embedding_dim, hidden_dims, dropout)
        self.lin = nn.Linear(hidden_dims[-1], 1)
        reset_output(self.lin)

    def config(self) -> dict[str, Any]:
        return super().config() | self.tower.optional_config()

    def reset_parameters(self) -> None:
        """Start all learned weights afresh."""
        self.tower.reset_parameters()
        reset_output(self.lin)

    def logits(self, z_user: Tensor, z_item: Tensor) -> Tensor:
        self._check_width(z_user, z_item, self.embedding_dim)
        return self.lin(self.tower(z_user, z_item)).squeeze(-1)

    def _scorer(self, z_user: Tensor, z_item: Tensor) -> BaseScorer:
        self._check_width(z_user, z_item, self.embedding_dim)
        hidden = self.tower.on_indices(z_user, z_item)

        def score_pairs(users: Tensor, items: Tensor) -> Tensor:
            return self.lin(hidden(users, items)).squeeze(-1)

        return TiledScorer(self, z_user, z_item, score_pairs)
