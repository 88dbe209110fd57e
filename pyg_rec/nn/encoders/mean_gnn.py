from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from pyg_rec._checks import check_count
from pyg_rec._registry import register
from pyg_rec.data.graph import ITEM, USER
from pyg_rec.nn.adjacency import edge_indices, edge_weights
from pyg_rec.nn.encoders.layers import LayerStack, both_ways
from pyg_rec.nn.encoders.shallow import Pair, Shallow, as_graph
from pyg_rec.ops.memo import memoized

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


@register
class MeanGNN(LayerStack):
    r"""The generic graph network that NGCF and LightGCN specialise. Its output is its last layer.

    .. math::
        \mathbf{x}^{\prime}_i = \mathrm{ReLU} \big( \mathrm{Linear} ( \mathbf{x}_i \Vert
        \mathrm{mean}_{j \in \mathcal{N}(i)} \mathbf{x}_j ) \big)

    Users and items share each layer's weights, and edge weights weight the mean. The arguments are
    those of :class:`LightGCN`.
    """

    def __init__(
        self,
        num_users: int,
        num_items: int,
        embedding_dim: int = 64,
        num_layers: int = 2,
        *,
        init_std: float | None = 0.1,
    ) -> None:
        from pyg_rec.nn.conv import LightGCNConv

        super().__init__()
        check_count("num_layers", num_layers, minimum=0)
        self.embedding = Shallow(num_users, num_items, embedding_dim, init_std=init_std)
        self.convs = nn.ModuleList(
            both_ways(LightGCNConv(normalize=False), LightGCNConv(normalize=False))
            for _ in range(num_layers)
        )
        self.lins = nn.ModuleList(
            nn.Linear(2 * embedding_dim, embedding_dim) for _ in range(num_layers)
        )

    def reset_parameters(self) -> None:
        """Start all learned weights afresh."""
        from torch_geometric.nn.inits import reset

        self.embedding.reset_parameters()
        reset(self.lins)

    def forward(self, graph: HeteroData | Tensor, edge_weight: Tensor | None = None) -> Pair:
        """Return the embeddings of all users and all items, from a graph or an ``edge_index``."""
        graph, _ = as_graph(self.embedding, graph, None, edge_weight)
        x = dict(zip((USER, ITEM), self.embedding(graph), strict=True))
        edges, raw = edge_indices(graph), edge_weights(graph)
        weights = {
            way: _mean_weights(edge_index, raw.get(way), len(x[way[2]]), x[USER].dtype)
            for way, edge_index in edges.items()
        }
        for layer, lin in zip(self.convs, self.lins, strict=True):
            means = layer(x, edges, edge_weight_dict=weights)
            x = {side: lin(torch.cat([x[side], means[side]], dim=1)).relu() for side in x}
        return x[USER], x[ITEM]

    def _step_memory(self) -> tuple[int, bool]:
        return 3 * len(self.convs) + 1, len(self.convs) > 0


def _mean_weights(
    edge_index: Tensor, weight: Tensor | None, num_targets: int, dtype: torch.dtype
) -> Tensor:
    """Each edge's weight over the total weight at its target."""
    dtype = torch.promote_types(dtype, torch.float32)

    def build() -> Tensor:
        raw = torch.ones_like(edge_index[1], dtype=dtype) if weight is None else weight.to(dtype)
        totals = raw.new_zeros(num_targets).index_add(0, edge_index[1], raw)
        return raw / totals.masked_fill(totals == 0, 1)[edge_index[1]]

    if weight is not None and weight.requires_grad:
        return build()
    return memoized(edge_index, ("mean", num_targets, dtype), build, weight)
