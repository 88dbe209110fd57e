from torch import Tensor

from pyg_rec._registry import register
from pyg_rec.nn.decoders.base import PairDecoder
from pyg_rec.scoring.dot import DotScorer


@register
class DotDecoder(PairDecoder):
    r"""Scores a pair by :math:`\langle \mathbf{z}_u, \mathbf{z}_i \rangle`."""

    _is_dot_product = True

    def __init__(self) -> None:
        super().__init__()

    def reset_parameters(self) -> None:
        """It has none."""

    def logits(self, z_user: Tensor, z_item: Tensor) -> Tensor:
        self._check_width(z_user, z_item, z_user.size(-1))
        return (z_user * z_item).sum(-1)

    def _scorer(self, z_user: Tensor, z_item: Tensor) -> DotScorer:
        return DotScorer(z_user, z_item)
