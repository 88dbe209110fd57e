import torch
from torch import Tensor, nn

from pyg_rec._checks import check_count
from pyg_rec._registry import register
from pyg_rec.nn.decoders.base import PairDecoder
from pyg_rec.nn.decoders.tower import reset_output
from pyg_rec.scoring.dot import DotScorer


@register
class GMFDecoder(PairDecoder):
    r"""Score a pair by a dot product with a learned weight for each dimension.

    Generalised matrix factorisation (GMF), from `Neural Collaborative Filtering
    <https://arxiv.org/abs/1708.05031>`_:

    .. math::
        s_{u,i} = \mathbf{w}^{\top} (\mathbf{z}_u \odot \mathbf{z}_i) + b

    Args:
        embedding_dim: The width of the encoder's output.

    Example:
        >>> import torch
        >>> from pyg_rec.nn import GMFDecoder
        >>> decoder = GMFDecoder(embedding_dim=2)
        >>> decoder.lin.weight.data = torch.tensor([[1.0, 0.5]])  # The bias starts at 0.
        >>> z_user, z_item = torch.tensor([[1.0, 2.0]]), torch.tensor([[3.0, 4.0]])
        >>> decoder(z_user, z_item, torch.tensor([[0], [0]])).tolist()  # 3 + 0.5 * 8
        [7.0]
    """

    def __init__(self, embedding_dim: int = 16) -> None:
        super().__init__()
        check_count("embedding_dim", embedding_dim)
        self.embedding_dim = embedding_dim
        self.lin = nn.Linear(embedding_dim, 1)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Reset all learnable parameters."""
        reset_output(self.lin)

    def logits(self, z_user: Tensor, z_item: Tensor) -> Tensor:
        self._check_width(z_user, z_item, self.embedding_dim)
        return self.lin(z_user * z_item).squeeze(-1)

    def _scorer(self, z_user: Tensor, z_item: Tensor) -> DotScorer:
        """Rank by a dot product, with one more column for the bias."""
        self._check_width(z_user, z_item, self.embedding_dim)
        return DotScorer(
            torch.cat([z_user * self.lin.weight, self.lin.bias.expand(len(z_user), 1)], dim=1),
            torch.cat([z_item, z_item.new_ones(len(z_item), 1)], dim=1),
        )
