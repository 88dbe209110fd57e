from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from pyg_rec._checks import check_count
from pyg_rec._registry import register
from pyg_rec.nn.decoders.base import PairDecoder
from pyg_rec.nn.decoders.gmf import GMFDecoder
from pyg_rec.nn.decoders.mlp import MLPDecoder
from pyg_rec.nn.decoders.ranking import TiledScorer
from pyg_rec.nn.decoders.tower import Tower, reset_output
from pyg_rec.scoring.base import BaseScorer


@register
class NeuMFDecoder(PairDecoder):
    r"""Score a pair by a GMF branch and an MLP branch that share one output layer.

    Neural matrix factorisation (NeuMF), from `Neural Collaborative Filtering
    <https://arxiv.org/abs/1708.05031>`_:

    .. math::
        s_{u,i} = \mathbf{w}^{\top} \big( \mathbf{g}_u \odot \mathbf{g}_i \,\Vert\,
        \mathrm{MLP}(\mathbf{m}_u \,\Vert\, \mathbf{m}_i) \big) + b

    The branches have separate embeddings: :math:`\mathbf{g}` is the first ``gmf_dim`` columns of
    the encoder's output, and :math:`\mathbf{m}` is the other ``mlp_dim`` columns. With the
    defaults, the encoder's output must therefore have 48 columns.

    Args:
        gmf_dim: The width of the GMF branch's embeddings.
        mlp_dim: The width of the MLP branch's embeddings.
        hidden_dims: The widths of the MLP's hidden layers, each of which ends in a ReLU.
        dropout: The dropout probability of each hidden layer's input.

    Example:
        >>> import torch
        >>> from pyg_rec.nn import NeuMFDecoder
        >>> decoder = NeuMFDecoder(gmf_dim=4, mlp_dim=8)
        >>> pairs = torch.tensor([[0, 0, 1], [0, 4, 2]])
        >>> decoder(torch.randn(2, 4 + 8), torch.randn(5, 4 + 8), pairs).shape
        torch.Size([3])
    """

    def __init__(
        self,
        gmf_dim: int = 16,
        mlp_dim: int = 32,
        hidden_dims: Sequence[int] = (32, 16, 8),
        *,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        check_count("gmf_dim", gmf_dim)
        check_count("mlp_dim", mlp_dim)
        self.gmf_dim, self.mlp_dim, self.hidden_dims = gmf_dim, mlp_dim, tuple(hidden_dims)
        self.tower = Tower(mlp_dim, hidden_dims, dropout)
        self.lin = nn.Linear(gmf_dim + hidden_dims[-1], 1)
        reset_output(self.lin)

    @classmethod
    def from_pretrained(cls, gmf: GMFDecoder, mlp: MLPDecoder, alpha: float = 0.5) -> Self:
        """Build a decoder from copies of the weights of trained GMF and MLP decoders.

        Its encoder must give the two models' embeddings side by side, as :meth:`Shallow.concat`
        does.

        Args:
            gmf: The trained GMF decoder.
            mlp: The trained MLP decoder.
            alpha: The weight of the GMF branch, from 0 to 1.

        Returns:
            A decoder whose logits start as ``alpha * gmf_logits + (1 - alpha) * mlp_logits``.

        Example:
            >>> from pyg_rec.nn import GMFDecoder, MLPDecoder, NeuMFDecoder
            >>> NeuMFDecoder.from_pretrained(GMFDecoder(4), MLPDecoder(8, (6, 2))).config()
            {'gmf_dim': 4, 'mlp_dim': 8, 'hidden_dims': (6, 2)}
        """
        if not 0 <= alpha <= 1:
            raise ValueError(f"alpha must be between 0 and 1, got {alpha!r}")
        with torch.random.fork_rng(devices=[]):  # The initial weights are overwritten below.
            widths = gmf.embedding_dim, mlp.embedding_dim, mlp.hidden_dims
            decoder = cls(*widths, dropout=mlp.tower.dropout).to(gmf.lin.weight)
        decoder.tower.load_state_dict(mlp.tower.state_dict())
        weight = torch.cat([alpha * gmf.lin.weight, (1 - alpha) * mlp.lin.weight], dim=1)
        bias = alpha * gmf.lin.bias + (1 - alpha) * mlp.lin.bias
        decoder.lin.load_state_dict({"weight": weight, "bias": bias})
        return decoder

    def config(self) -> dict[str, Any]:
        return super().config() | self.tower.optional_config()

    def reset_parameters(self) -> None:
        """Reset all learnable parameters."""
        self.tower.reset_parameters()
        reset_output(self.lin)

    def logits(self, z_user: Tensor, z_item: Tensor) -> Tensor:
        (gmf_users, mlp_users), (gmf_items, mlp_items) = self._branches(z_user, z_item)
        features = torch.cat([gmf_users * gmf_items, self.tower(mlp_users, mlp_items)], dim=-1)
        return self.lin(features).squeeze(-1)

    def _scorer(self, z_user: Tensor, z_item: Tensor) -> BaseScorer:
        (gmf_users, mlp_users), (gmf_items, mlp_items) = self._branches(z_user, z_item)
        gmf_weight, mlp_weight = self.lin.weight[0].split([self.gmf_dim, self.hidden_dims[-1]])
        gmf_users, gmf_items = gmf_users * gmf_weight, gmf_items.contiguous()
        hidden = self.tower.on_indices(mlp_users, mlp_items)

        def score_pairs(users: Tensor, items: Tensor) -> Tensor:
            products = torch.linalg.vecdot(gmf_users[users], gmf_items[items])
            return products + hidden(users, items) @ mlp_weight + self.lin.bias

        return TiledScorer(self, z_user, z_item, score_pairs)

    def _branches(self, users: Tensor, items: Tensor) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        self._check_width(users, items, self.gmf_dim + self.mlp_dim)
        widths = [self.gmf_dim, self.mlp_dim]
        return users.split_with_sizes(widths, -1), items.split_with_sizes(widths, -1)
