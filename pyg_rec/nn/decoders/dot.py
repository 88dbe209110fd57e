from torch import Tensor

from pyg_rec.nn.decoders.base import PairDecoder
from pyg_rec.scoring.scorer import DotScorer, Scorer


class DotDecoder(PairDecoder):
    r"""Scores a pair by :math:`\langle \mathbf{z}_u, \mathbf{z}_i \rangle`."""

    def reset_parameters(self) -> None:
        """It has none."""

    def score(self, users: Tensor, items: Tensor) -> Tensor:
        self._check_width(users, items, users.size(-1))
        return (users * items).sum(-1)

    def _scorer(self, z_user: Tensor, z_item: Tensor) -> Scorer:
        return DotScorer(z_user, z_item)
