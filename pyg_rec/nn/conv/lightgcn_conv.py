from typing import Any

from torch import Tensor
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, Size

from pyg_rec.nn.conv.neighbor_sum import NeighborSum


class LightGCNConv(NeighborSum):
    r"""Sum each node's neighbours with symmetric normalisation, on a bipartite graph.

    The operator from `LightGCN: Simplifying and Powering Graph Convolution Network for
    Recommendation <https://arxiv.org/abs/2002.02126>`_:

    .. math::
        \mathbf{x}^{\prime}_i = \sum_{j \in \mathcal{N}(i)}
        \frac{e_{j,i}}{\sqrt{\deg(i) \deg(j)}} \mathbf{x}_j

    A source's degree is the sum of its outgoing edge weights :math:`e_{j,i}`, and a target's degree
    is the sum of its incoming weights. PyG's ``LGConv`` uses the incoming weights at both ends, so
    the two layers agree on an undirected graph and differ on a directed one.

    The normalised matrix is built once for each adjacency tensor, and is cached until that tensor
    is freed or written to.

    Args:
        normalize: If ``False``, the edge weights are used unchanged. Choose that for the output of
            :func:`~pyg_rec.nn.normalized_adjacency`.
        **kwargs: Further arguments of PyG's ``MessagePassing``, such as ``aggr`` or ``flow``. The
            default sum is one sparse product. Any other choice computes a message for each edge,
            which takes more memory.

    Shapes:
        - **input:** node features ``([sources, F], [targets, F])``, or ``[nodes, F]`` if there is
          one node type; edge indices ``[2, edges]`` or a sparse matrix ``[targets, sources]``; edge
          weights ``[edges]`` *(optional)*
        - **output:** node features ``[targets, F]``

    Example:
        >>> import torch
        >>> from pyg_rec.nn import LightGCNConv
        >>> x_user, x_item = torch.tensor([[1.0], [3.0]]), torch.zeros(1, 1)
        >>> edge_index = torch.tensor([[0, 1], [0, 0]])  # Both users have item 0.
        >>> LightGCNConv()((x_user, x_item), edge_index)  # (1 + 3) / sqrt(1 * 2)
        tensor([[2.8284]])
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
        """Propagate the source nodes' features to the target nodes.

        Args:
            x: The node features, as ``(x_source, x_target)`` or as one tensor for both.
                ``x_target`` only gives the number of targets, and may be ``None`` if ``size`` or
                the adjacency gives it.
            edge_index: An ``edge_index`` or ``EdgeIndex`` with sources above targets, or a torch
                sparse matrix or ``SparseTensor`` of shape ``[targets, sources]``.
            edge_weight: A weight for each edge. With a sparse matrix, the weights multiply its
                values in row-major order.
            size: The numbers of (sources, targets). By default they are read from ``x``.

        Returns:
            The targets' new features, of shape ``[targets, F]``.
        """
        if isinstance(x, Tensor):
            x = (x, x if size is None else None)
        return self._neighbor_sum(x, edge_index, edge_weight, size)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'' if self.normalize else 'normalize=False'})"
