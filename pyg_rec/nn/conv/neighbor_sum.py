"""The normalised sum over neighbours that our layers share."""

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, Size

from pyg_rec._checks import check_edges, check_weights
from pyg_rec.nn.hooks import messages_are_watched
from pyg_rec.ops.adjacency import (
    adjacency_matrix,
    check_size,
    has_learned_values,
    is_sparse,
    normalized_weights,
    sampled_factors,
    weighted_edges,
)
from pyg_rec.ops.product import spmm


class NeighborSum(MessagePassing):
    """Sums sources into targets, by one sparse product wherever no message is needed by itself."""

    def __init__(self, normalize: bool) -> None:
        super().__init__(aggr="sum")
        self.normalize = normalize

    def neighbor_sum(
        self, x: OptPairTensor, edge_index: Adj, edge_weight: OptTensor, size: Size
    ) -> Tensor:
        """Each target's weighted sum of its sources, from an adjacency in any form."""
        shape = _size(x, edge_index, size)
        check_size(edge_index, shape)
        if is_sparse(edge_index):
            return self._uncompiled_sum(x[0], edge_index, edge_weight, shape)
        return self._sum(x[0], edge_index, edge_weight, shape)

    def _sum(
        self, x_source: Tensor, edge_index: Adj, edge_weight: OptTensor, shape: tuple[int, int]
    ) -> Tensor:
        if self._needs_messages(edge_index, edge_weight):
            factors = sampled_factors(edge_index, edge_weight) if self.normalize else None
            edge_index, edge_weight = weighted_edges(edge_index, edge_weight)
            edge_weight = edge_weight.to(torch.promote_types(x_source.dtype, torch.float32))
            if not torch.compiler.is_compiling():
                check_edges("edge_index", edge_index, shape)
                if self.normalize:
                    check_weights("edge_weight", edge_weight.detach(), edge_index.size(1))
            if self.normalize:
                edge_weight = normalized_weights(edge_index, edge_weight, shape, factors)
            edge_index = edge_index.long()
        else:
            matrix = adjacency_matrix(
                edge_index, edge_weight, shape, normalize=self.normalize, dtype=x_source.dtype
            )
            edge_index, edge_weight = matrix.to_torch(), None
        # propagate_type: (x: OptPairTensor, edge_weight: OptTensor)
        return self.propagate(edge_index, x=(x_source, None), edge_weight=edge_weight, size=shape)

    # The compiler skips a frame that holds a sparse tensor, and then fails in that frame's calls.
    _uncompiled_sum = torch.compiler.disable(_sum)

    def _needs_messages(self, edge_index: Adj, edge_weight: OptTensor) -> bool:
        return (
            torch.compiler.is_compiling()
            or torch.jit.is_tracing()
            or not self.fuse
            or type(self).message is not NeighborSum.message
            or type(self).aggregate is not NeighborSum.aggregate
            or messages_are_watched(self)
            # The product's gradient for its values would be a dense matrix.
            or has_learned_values(edge_index)
            or (edge_weight is not None and edge_weight.requires_grad)
        )

    def message(self, x_j: Tensor, edge_weight: Tensor) -> Tensor:
        return edge_weight.to(x_j.dtype).view(-1, 1) * x_j

    def message_and_aggregate(self, adj_t: Tensor, x: OptPairTensor) -> Tensor:
        size = adj_t.size(1), adj_t.size(0)
        return spmm(adjacency_matrix(adj_t, None, size, normalize=False, dtype=x[0].dtype), x[0])


def _size(x: OptPairTensor, edge_index: Adj, size: Size) -> tuple[int, int]:
    """(sources, targets), from the features or else from what knows it."""
    if x[0] is None:
        raise ValueError("x[0] must hold the sources' features, got None")
    for side in x:
        if side is not None and (side.dim() != 2 or not side.is_floating_point()):
            raise ValueError(
                f"x must hold floats of shape [nodes, width], got {side.dtype} {list(side.shape)}"
            )
    if x[1] is not None:
        num_targets = x[1].size(0)
    elif size is not None and size[1] is not None:
        num_targets = size[1]
    elif is_sparse(edge_index):
        num_targets = edge_index.size(0)
    elif isinstance(edge_index, EdgeIndex) and edge_index.num_cols is not None:
        num_targets = edge_index.num_cols
    else:
        raise ValueError("the number of targets is unknown; pass x=(x_source, x_target) or size")
    shape = x[0].size(0), num_targets
    for declared in (size, edge_index.sparse_size() if isinstance(edge_index, EdgeIndex) else None):
        if declared and any(n not in (None, m) for n, m in zip(declared, shape, strict=True)):
            raise ValueError(f"the graph's size is {tuple(declared)}, but x has {shape} rows")
    return shape
