"""The normalised sum over neighbours that our layers share."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing, SumAggregation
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
from pyg_rec.ops.tracing import is_traced


class NeighborSum(MessagePassing):
    """Sums sources into targets, as one sparse product unless per-edge messages are needed."""

    def __init__(self, normalize: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not isinstance(normalize, bool):  # Most of PyG's layers take in_channels first.
            raise TypeError(f"normalize must be True or False, got {normalize!r}")
        self.normalize = normalize

    def _neighbor_sum(
        self, x: OptPairTensor, edge_index: Adj, edge_weight: OptTensor, size: Size
    ) -> Tensor:
        """Each target's weighted sum of its sources, from an adjacency in any form."""
        _check_features(x, self.flow)
        if edge_weight is not None and not isinstance(edge_weight, Tensor):
            raise TypeError(f"edge_weight must be a tensor, got {type(edge_weight).__name__}")
        shape = _size(x, edge_index, size, self.node_dim)
        check_size(edge_index, shape)
        if is_sparse(edge_index):
            return self._uncompiled_sum(x, edge_index, edge_weight, shape)
        return self._sum(x, edge_index, edge_weight, shape)

    def _sum(
        self, x: OptPairTensor, edge_index: Adj, edge_weight: OptTensor, shape: tuple[int, int]
    ) -> Tensor:
        # Learned weights need messages: a sparse product's gradient for them is a dense matrix.
        learned = has_learned_values(edge_index) or (
            edge_weight is not None and edge_weight.requires_grad
        )
        if learned or x[0].dim() > 2 or not is_a_product(self):
            factors = sampled_factors(edge_index, edge_weight) if self.normalize else None
            edge_index, edge_weight = weighted_edges(edge_index, edge_weight)
            edge_weight = edge_weight.to(torch.promote_types(x[0].dtype, torch.float32))
            if not is_traced():
                check_edges("edge_index", edge_index, shape)
                if self.normalize:
                    check_weights("edge_weight", edge_weight.detach(), edge_index.size(1))
            if self.normalize:
                edge_weight = normalized_weights(edge_index, edge_weight, shape, factors)
            edge_index = edge_index.long()
        else:
            matrix = adjacency_matrix(
                edge_index, edge_weight, shape, normalize=self.normalize, dtype=x[0].dtype
            )
            edge_index, edge_weight = matrix.to_torch(), None
        # propagate_type: (x: OptPairTensor, edge_weight: OptTensor)
        return self.propagate(edge_index, x=x, edge_weight=edge_weight, size=shape)

    # The compiler skips a frame that holds a sparse tensor, and then fails in that frame's calls.
    _uncompiled_sum = torch.compiler.disable(_sum)

    def message(self, x_j: Tensor, edge_weight: Tensor) -> Tensor:
        """Weight each edge's source features. PyG calls this unless the sparse product is used.

        Args:
            x_j: The features of each edge's source, of shape ``[edges, F]``.
            edge_weight: The edge weights after any normalisation, of shape ``[edges]``.

        Returns:
            The messages, of shape ``[edges, F]``.
        """
        along_edges = [1] * x_j.dim()
        along_edges[self.node_dim] = -1
        return edge_weight.to(x_j.dtype).view(along_edges) * x_j

    def message_and_aggregate(self, adj_t: Tensor, x: OptPairTensor) -> Tensor:
        """Compute and sum all messages as one sparse product. PyG calls this.

        Args:
            adj_t: The sparse adjacency after any normalisation, of shape ``[targets, sources]``.
            x: The features of the sources and of the targets.

        Returns:
            Each target's weighted sum of its sources, of shape ``[targets, F]``.
        """
        size = adj_t.size(1), adj_t.size(0)
        return spmm(adjacency_matrix(adj_t, None, size, normalize=False, dtype=x[0].dtype), x[0])


def is_a_product(conv: NeighborSum) -> bool:
    """Return whether one sparse product can replace ``conv``'s per-edge messages."""
    return (
        not is_traced()
        and conv.fuse
        and type(conv).message is NeighborSum.message
        and type(conv).aggregate is NeighborSum.aggregate
        and type(conv.aggr_module) is SumAggregation
        and conv.flow == "source_to_target"
        and conv.node_dim in (-2, 0)
        and not messages_are_watched(conv)
    )


def _check_features(x: OptPairTensor, flow: str) -> None:
    if not isinstance(x, (tuple, list)) or len(x) != 2:
        raise TypeError(f"x must be a tensor or (x_source, x_target), got {type(x).__name__}")
    if x[0] is None:
        raise ValueError("x[0] must hold the sources' features, got None")
    if flow == "target_to_source" and x[1] is not x[0]:  # PyG would send x[0] all the same.
        raise ValueError(
            f"with flow={flow!r}, x must be one tensor and size must be None; on a bipartite "
            "graph, keep the default flow and flip the edges with edge_index.flip(0)"
        )
    for side in x:
        if side is not None and (side.dim() < 2 or not side.is_floating_point()):
            raise ValueError(
                f"x must hold floats of shape [nodes, width], got {side.dtype} {list(side.shape)}"
            )


def _size(x: OptPairTensor, edge_index: Adj, size: Size, node_dim: int) -> tuple[int, int]:
    """Return (sources, targets), from the features, or else from ``size`` or the adjacency."""
    if x[1] is not None:
        num_targets = x[1].size(node_dim)
    elif size is not None and size[1] is not None:
        num_targets = size[1]
    elif is_sparse(edge_index):
        num_targets = edge_index.size(0)
    elif isinstance(edge_index, EdgeIndex) and edge_index.num_cols is not None:
        num_targets = edge_index.num_cols
    else:
        raise ValueError("the number of targets is unknown; pass x=(x_source, x_target) or size")
    shape = x[0].size(node_dim), num_targets
    for declared in (size, edge_index.sparse_size() if isinstance(edge_index, EdgeIndex) else None):
        if declared and any(n not in (None, m) for n, m in zip(declared, shape, strict=True)):
            raise ValueError(
                f"the graph's size is {tuple(declared)} (sources, targets), but x has {shape} "
                "rows; pass x as (x_source, x_target), with one row for each node"
            )
    return shape
