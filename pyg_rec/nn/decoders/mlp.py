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
    r"""Score a pair by a multi-layer perceptron on its concatenated embeddings.

    The MLP model from `Neural Collaborative Filtering <https://arxiv.org/abs/1708.05031>`_:

    .. math::
        s_{u,i} = \mathbf{w}^{\top} \mathrm{MLP}(\mathbf{z}_u \,\Vert\, \mathbf{z}_i) + b

    Args:
        embedding_dim: The width of the encoder's output.
        hidden_dims: The widths of the hidden layers, each of which ends in a ReLU.
        dropout: The dropout probability of each hidden layer's input.

    Example:
        >>> import torch
        >>> from pyg_rec.nn import MLPDecoder
        >>> decoder = MLPDecoder(embedding_dim=8, hidden_dims=(16, 4))
        >>> pairs = torch.tensor([[0, 0, 1], [0, 4, 2]])
        >>> decoder(torch.randn(2, 8), torch.randn(5, 8), pairs).shape
        torch.Size([3])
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
        """Reset all learnable parameters."""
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
