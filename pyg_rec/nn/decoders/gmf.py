import torch
from torch import Tensor, nn

from pyg_rec._checks import check_count
from pyg_rec._registry import register
from pyg_rec.nn.decoders.base import PairDecoder
from pyg_rec.nn.decoders.tower import reset_output
from pyg_rec.scoring.dot import DotScorer


@register
class GMFDecoder(PairDecoder):
    r"""Generalised matrix factorisation, from `Neural Collaborative Filtering
    <https://arxiv.org/abs/1708.05031>`_: :math:`\mathrm{Linear}(\mathbf{z}_u \odot \mathbf{z}_i)`.

    Args:
        embedding_dim: The width of the embeddings.
    """

    def __init__(self, embedding_dim: int = 16) -> None:
        super().__init__()
        check_count("embedding_dim", embedding_dim)
        self.embedding_dim = embedding_dim
        self.lin = nn.Linear(embedding_dim, 1)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Start all learned weights afresh."""
        reset_output(self.lin)

    def logits(self, z_user: Tensor, z_item: Tensor) -> Tensor:
        self._check_width(z_user, z_item, self.embedding_dim)
        return self.lin(z_user * z_item).squeeze(-1)

    def _scorer(self, z_user: Tensor, z_item: Tensor) -> DotScorer:
        """It is a dot product, with one more column for the bias."""
        self._check_width(z_user, z_item, self.embedding_dim)
        return DotScorer(
            torch.cat([z_user * self.lin.weight, self.lin.bias.expand(len(z_user), 1)], dim=1),
            torch.cat([z_item, z_item.new_ones(len(z_item), 1)], dim=1),
        )
