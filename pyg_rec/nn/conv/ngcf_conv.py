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
    r"""Combine each node with its neighbours, and with their element-wise products with it.

    The operator from `Neural Graph Collaborative Filtering <https://arxiv.org/abs/1905.08108>`_:

    .. math::
        \mathbf{x}^{\prime}_i = \mathrm{LeakyReLU} \Big( \mathbf{W}_1 \mathbf{x}_i +
        \sum_{j \in \mathcal{N}(i)} \frac{e_{j,i}}{\sqrt{\deg(i) \deg(j)}}
        \big( \mathbf{W}_1 \mathbf{x}_j + \mathbf{W}_2 (\mathbf{x}_j \odot \mathbf{x}_i) \big) \Big)

    The layer needs one sparse product and no per-edge tensor. With :math:`\mathbf{s}_i` the
    normalised sum of the neighbours, it computes the input of the LeakyReLU as

    .. math::
        \mathbf{W}_1 (\mathbf{x}_i + \mathbf{s}_i) + \mathbf{W}_2 (\mathbf{s}_i \odot \mathbf{x}_i)

    Args:
        in_channels: The size of each input sample, or a pair of sizes for sources and targets. Use
            -1 to derive a size from the first input. If the two sizes differ, the linear map
            ``lin_src`` first projects the sources to the targets' size.
        out_channels: The size of each output sample.
        negative_slope: The negative slope of the LeakyReLU.
        bias: Whether ``lin1`` (:math:`\mathbf{W}_1`) and ``lin2`` (:math:`\mathbf{W}_2`) each
            add a bias, once for each node.
        normalize: If ``False``, the edge weights are used unchanged.
        **kwargs: Further arguments of PyG's ``MessagePassing``, as for :class:`LightGCNConv`.

    Shapes:
        - **input:** node features ``([sources, F_s], [targets, F_t])``, or ``[nodes, F]`` if there
          is one node type; edge indices ``[2, edges]`` or a sparse matrix ``[targets, sources]``;
          edge weights ``[edges]`` *(optional)*
        - **output:** node features ``[targets, out_channels]``

    Example:
        >>> import torch
        >>> from pyg_rec.nn import NGCFConv
        >>> conv = NGCFConv(in_channels=1, out_channels=1)
        >>> conv.lin1.weight.data = conv.lin2.weight.data = torch.ones(1, 1)
        >>> x_user, x_item = torch.tensor([[2.0]]), torch.tensor([[3.0]])
        >>> conv((x_user, x_item), torch.tensor([[0], [0]])).tolist()  # (3 + 2) + 2 * 3
        [[11.0]]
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
        if _LAZY in self._widths:  # Created now, so that an optimizer built before a call has it.
            self.lin_src = _linear(_LAZY, 1, bias=False)
        elif sources != targets:
            self.lin_src = _linear(sources, targets, bias=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Reset all learnable parameters."""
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
        """Propagate the source nodes' features to the target nodes.

        Args:
            x: The node features, as ``(x_source, x_target)`` or as one tensor for both.
            edge_index: An ``edge_index`` or ``EdgeIndex`` with sources above targets, or a torch
                sparse matrix or ``SparseTensor`` of shape ``[targets, sources]``.
            edge_weight: A weight for each edge. With a sparse matrix, the weights multiply its
                values in row-major order.
            size: The numbers of (sources, targets). By default they are read from ``x``.

        Returns:
            The targets' new features, of shape ``[targets, out_channels]``.
        """
        if isinstance(x, Tensor):
            x = (x, x)
        widths = tuple(side.size(-1) if isinstance(side, Tensor) else None for side in x)
        if widths != self._widths and not self._take_widths(widths):
            shapes = [list(side.shape) if isinstance(side, Tensor) else side for side in x]
            wanted = " and ".join(map(str, dict.fromkeys(self._widths)))
            raise ValueError(
                f"x must be two tensors of width {wanted}, to match in_channels, got the shapes "
                f"{shapes}"
            )
        return combine(self, x[1], self._neighbor_sum(x, edge_index, edge_weight, size))

    def _take_widths(self, widths: tuple[Any, ...]) -> bool:
        """Fill in the lazy widths, and return whether ``widths`` match those already fixed."""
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
