from torch import Tensor

from pyg_rec._registry import register
from pyg_rec.nn.decoders.base import PairDecoder
from pyg_rec.scoring.dot import DotScorer


@register
class DotDecoder(PairDecoder):
    r"""Score a pair by the dot product of its embeddings.

    .. math::
        s_{u,i} = \mathbf{z}_u^{\top} \mathbf{z}_i

    Example:
        >>> import torch
        >>> from pyg_rec.nn import DotDecoder
        >>> z_user, z_item = torch.tensor([[1.0, 2.0]]), torch.tensor([[3.0, 4.0], [5.0, 0.0]])
        >>> DotDecoder()(z_user, z_item, torch.tensor([[0, 0], [0, 1]]))
        tensor([11.,  5.])
    """

    _is_dot_product = True

    def __init__(self) -> None:
        super().__init__()

    def reset_parameters(self) -> None:
        """Do nothing, since this decoder has no learnable parameters."""

    def logits(self, z_user: Tensor, z_item: Tensor) -> Tensor:
        self._check_width(z_user, z_item, z_user.size(-1))
        return (z_user * z_item).sum(-1)

    def _scorer(self, z_user: Tensor, z_item: Tensor) -> DotScorer:
        return DotScorer(z_user, z_item)
