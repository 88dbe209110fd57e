from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.typing import Adj, OptTensor, PairTensor, Size

from pyg_rec._checks import check_count
from pyg_rec.nn.conv.neighbor_sum import NeighborSum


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
        in_channels: The width of both inputs.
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
        in_channels: int,
        out_channels: int,
        negative_slope: float = 0.2,
        bias: bool = False,
        normalize: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(normalize, **kwargs)
        check_count("in_channels", in_channels)
        check_count("out_channels", out_channels)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.negative_slope = negative_slope
        self.lin1 = nn.Linear(in_channels, out_channels, bias=bias)
        self.lin2 = nn.Linear(in_channels, out_channels, bias=bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for lin in (self.lin1, self.lin2):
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
        """The targets' new features. The class lists the shapes."""
        if isinstance(x, Tensor):
            x = (x, x)
        if not all(isinstance(side, Tensor) and side.size(-1) == self.in_channels for side in x):
            shapes = [list(side.shape) if isinstance(side, Tensor) else side for side in x]
            raise ValueError(f"x must be two tensors of width {self.in_channels}, got {shapes}")
        return combine(self, x[1], self._neighbor_sum(x, edge_index, edge_weight, size))


def combine(conv: NGCFConv, x: Tensor, neighbors: Tensor) -> Tensor:
    """The layer's output for nodes with features ``x``, given their normalised neighbour sum."""
    out = conv.lin1(x + neighbors) + conv.lin2(neighbors * x)
    return F.leaky_relu(out, conv.negative_slope, inplace=conv.negative_slope >= 0)
