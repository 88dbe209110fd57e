from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch_geometric.nn import Linear
from torch_geometric.typing import Adj, OptTensor, PairTensor, Size

from pyg_rec._checks import check_count
from pyg_rec.nn.conv.neighbor_sum import NeighborSum

_LAZY = -1


class NGCFConv(NeighborSum):
    r"""The layer of `Neural Graph Collaborative Filtering <https://arxiv.org/abs/1905.08108>`_.

    .. math::
        \mathbf{x}^{\prime}_i = \mathrm{LeakyReLU} \Big( \mathbf{W}_1 \mathbf{x}_i +
        \sum_{j \in \mathcal{N}(i)} \frac{e_{j,i}}{\sqrt{\deg(i) \deg(j)}}
        \big( \mathbf{W}_1 \mathbf{x}_j + \mathbf{W}_2 (\mathbf{x}_j \odot \mathbf{x}_i) \big) \Big)

    With :math:`\mathbf{s}_i` the normalised sum of the neighbours, the argument takes one sparse
    product and no tensor per edge, since it equals

    .. math::
        \mathbf{W}_1 (\mathbf{x}_i + \mathbf{s}_i) + \mathbf{W}_2 (\mathbf{s}_i \odot \mathbf{x}_i)

    Args:
        in_channels: The width of both inputs, or a pair for sources and targets. -1 takes a width
            from the first input. The product needs equal widths, so where they differ, ``lin_src``
            first maps the sources linearly to the targets' width.
        out_channels: The width of the output.
        negative_slope: The slope of the LeakyReLU.
        bias: Whether ``lin1`` (:math:`\mathbf{W}_1`) and ``lin2`` (:math:`\mathbf{W}_2`) each
            add a bias, once for each node.
        normalize: If ``False``, the edge weights are used as they are.
        **kwargs: As for :class:`LightGCNConv`.

    Shapes:
        - **input:** as for :class:`LightGCNConv`; the targets' features are required
        - **output:** ``[targets, out_channels]``
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        negative_slope: float = 0.2,
        bias: bool = False,
        normalize: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(normalize, **kwargs)
        check_count("out_channels", out_channels)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.negative_slope = negative_slope
        self._widths = sources, targets = _input_widths(in_channels)
        self.lin1 = _linear(targets, out_channels, bias)
        self.lin2 = _linear(targets, out_channels, bias)
        self.lin_src: Any = None
        if _LAZY in self._widths:  # It is there from the start, so that an optimizer can have it.
            self.lin_src = _linear(_LAZY, 1, bias=False)
        elif sources != targets:
            self.lin_src = _linear(sources, targets, bias=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for lin in filter(None, (self.lin1, self.lin2, self.lin_src)):
            if not is_lazy(lin.weight):
                nn.init.xavier_uniform_(lin.weight)
            if lin.bias is not None:
                nn.init.zeros_(lin.bias)

    def forward(
        self,
        x: Tensor | PairTensor,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        size: Size = None,
    ) -> Tensor:
        """Return the targets' new features. The class lists the shapes."""
        if isinstance(x, Tensor):
            x = (x, x)
        widths = tuple(side.size(-1) if isinstance(side, Tensor) else None for side in x)
        if widths != self._widths and not self._take_widths(widths):
            shapes = [list(side.shape) if isinstance(side, Tensor) else side for side in x]
            wanted = " and ".join(map(str, dict.fromkeys(self._widths)))
            raise ValueError(f"x must be two tensors of width {wanted}, got {shapes}")
        return combine(self, x[1], self._neighbor_sum(x, edge_index, edge_weight, size))

    def _take_widths(self, widths: tuple[Any, ...]) -> bool:
        """Settle the lazy widths, and return whether ``widths`` agree with the others."""
        if len(widths) != 2 or None in widths:
            return False
        if any(own not in (_LAZY, given) for own, given in zip(self._widths, widths, strict=True)):
            return False
        self._widths = sources, targets = widths
        if sources == targets:
            self.lin_src = None
        else:
            self.lin_src.out_channels = targets
        return True

    def _load_from_state_dict(self, state: Any, prefix: str, *args: Any, **kwargs: Any) -> None:
        weight = state.get(f"{prefix}lin_src.weight", state.get(f"{prefix}lin1.weight"))
        if _LAZY in self._widths and weight is not None and not is_lazy(weight):
            targets = weight.size(0 if f"{prefix}lin_src.weight" in state else 1)
            self._take_widths((weight.size(1), targets))
        super()._load_from_state_dict(state, prefix, *args, **kwargs)


def combine(conv: NGCFConv, x: Tensor, neighbors: Tensor) -> Tensor:
    """Return the output for nodes with features ``x``, given their normalised neighbour sum."""
    if conv.lin_src is not None:
        neighbors = conv.lin_src(neighbors)
    out = conv.lin1(x + neighbors) + conv.lin2(neighbors * x)
    return F.leaky_relu(out, conv.negative_slope, inplace=conv.negative_slope >= 0)


def _input_widths(in_channels: Any) -> tuple[int, int]:
    is_pair = isinstance(in_channels, tuple | list) and len(in_channels) == 2
    sources, targets = in_channels if is_pair else (in_channels, in_channels)
    for width in (sources, targets):
        if width != _LAZY:
            check_count("in_channels, unless it is -1,", width)
    return sources, targets


def _linear(in_channels: int, out_channels: int, bias: bool) -> Any:
    if in_channels == _LAZY:
        return Linear(_LAZY, out_channels, bias, "glorot", "zeros")
    return nn.Linear(in_channels, out_channels, bias)
