from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pyg_rec._checks import check_number
from pyg_rec._registry import register
from pyg_rec.nn.decoders.base import PairDecoder
from pyg_rec.scoring.dot import DotScorer

_MIN_LENGTH = 1e-12


@register
class CosineDecoder(PairDecoder):
    r"""Score a pair by the cosine similarity of its embeddings, divided by a temperature.

    .. math::
        s_{u,i} = \cos(\mathbf{z}_u, \mathbf{z}_i) / t

    A cosine ignores an embedding's length, which is how a dot product favours popular items. To add
    popularity back, use the ``popularity`` argument of :class:`Model`.

    Args:
        temperature: The temperature :math:`t`.

    Example:
        >>> import torch
        >>> from pyg_rec.nn import CosineDecoder
        >>> z_user, z_item = torch.tensor([[3.0, 4.0]]), torch.eye(2)  # Cosines of 0.6 and 0.8.
        >>> CosineDecoder(temperature=0.5)(z_user, z_item, torch.tensor([[0, 0], [0, 1]]))
        tensor([1.2000, 1.6000])
    """

    _is_dot_product = True

    def __init__(self, temperature: float = 0.1) -> None:
        super().__init__()
        check_number("temperature", temperature)
        self.temperature = temperature

    def reset_parameters(self) -> None:
        """Do nothing, since this decoder has no learnable parameters."""

    def logits(self, z_user: Tensor, z_item: Tensor) -> Tensor:
        self._check_width(z_user, z_item, z_user.size(-1))
        return (_unit(z_user) * _unit(z_item)).sum(-1) / self.temperature

    def _scorer(self, z_user: Tensor, z_item: Tensor) -> DotScorer:
        return DotScorer(_unit(z_user) / self.temperature, _unit(z_item))

    def extra_repr(self) -> str:
        """Describe the decoder for ``repr``.

        Returns:
            The temperature, as text.
        """
        return f"temperature={self.temperature:g}"


def _unit(z: Tensor) -> Tensor:
    return torch.nn.functional.normalize(z, dim=-1, eps=_MIN_LENGTH)


def unit_rows(z: Tensor) -> Tensor:
    """Normalise rows to length 1. Its backward pass allocates one table; autograd's takes five."""
    return _UnitRows.apply(z)


class _UnitRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, z: Tensor) -> Tensor:
        lengths = torch.linalg.vector_norm(z, dim=1, keepdim=True).clamp_(min=_MIN_LENGTH)
        unit = z / lengths
        ctx.save_for_backward(unit, lengths)
        return unit

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        unit, lengths = ctx.saved_tensors
        out = grad * unit
        along = out.sum(1, keepdim=True)
        return torch.addcmul(grad, unit, along, value=-1, out=out).div_(lengths)
