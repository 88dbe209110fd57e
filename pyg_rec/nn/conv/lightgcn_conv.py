from typing import Any

from torch import Tensor
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, Size

from pyg_rec.nn.conv.neighbor_sum import NeighborSum


class LightGCNConv(NeighborSum):
    r"""The layer of `LightGCN: Simplifying and Powering Graph Convolution Network for
    Recommendation <https://arxiv.org/abs/2002.02126>`_, for bipartite graphs.

    .. math::
        \mathbf{x}^{\prime}_i = \sum_{j \in \mathcal{N}(i)}
        \frac{e_{j,i}}{\sqrt{\deg(i) \deg(j)}} \mathbf{x}_j

    A source's degree is the sum of the weights :math:`e_{j,i}` that leave it, and a target's the
    sum of those that enter it. PyG's ``LGConv`` takes the entering weights at both ends, so the two
    agree on an undirected graph, and differ on a directed one.

    The normalised matrix is built once for each adjacency tensor, and kept until that tensor is
    freed or written to.

    Args:
        normalize: If ``False``, the weights are used as they are, as for the output of
            :func:`~pyg_rec.nn.normalized_adjacency`.
        **kwargs: For ``MessagePassing``, such as ``aggr`` or ``flow``. Any but the usual sum takes
            a message for each edge.

    Shapes:
        - **input:** features ``([sources, F], [targets, F])``, or one tensor for a square graph;
          an ``edge_index`` or ``EdgeIndex`` ``[2, edges]`` of (source, target) columns, or a torch
          sparse matrix or ``SparseTensor`` ``[targets, sources]``; optional weights ``[edges]``,
          which multiply a sparse matrix's values in row-major order
        - **output:** ``[targets, F]``
    """

    def __init__(self, normalize: bool = True, **kwargs: Any) -> None:
        super().__init__(normalize, **kwargs)

    def forward(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        size: Size = None,
    ) -> Tensor:
        """The targets' new features. The class lists the shapes."""
        if isinstance(x, Tensor):
            x = (x, x if size is None else None)
        return self._neighbor_sum(x, edge_index, edge_weight, size)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'' if self.normalize else 'normalize=False'})"
