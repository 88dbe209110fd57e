from __future__ import annotations

import torch
from torch import Tensor, nn

from pyg_rec._checks import check_count
from pyg_rec._hints import HeteroData
from pyg_rec._registry import register
from pyg_rec.data.graph import ITEM, USER
from pyg_rec.nn.adjacency import edge_indices, edge_weights
from pyg_rec.nn.encoders.layers import LayerStack, both_ways
from pyg_rec.nn.encoders.shallow import Pair, Shallow, as_graph
from pyg_rec.ops.memo import memoized


@register
class MeanGNN(LayerStack):
    r"""Encode the graph with GraphSAGE-style layers that average each node's neighbours.

    This is the generic graph network that NGCF and LightGCN specialise. Each layer computes

    .. math::
        \mathbf{x}^{\prime}_i = \mathrm{ReLU} \big( \mathrm{Linear} ( \mathbf{x}_i \Vert
        \mathrm{mean}_{j \in \mathcal{N}(i)} \mathbf{x}_j ) \big)

    as in `Inductive Representation Learning on Large Graphs <https://arxiv.org/abs/1706.02216>`_.
    Users and items share each layer's weights. If the edges have weights, the mean is weighted. The
    encoder returns the output of its last layer.

    Args:
        num_users: The number of users.
        num_items: The number of items.
        embedding_dim: The width of the embeddings and of each layer.
        num_layers: The number of layers.
        init_std: The standard deviation of the initial embeddings, or ``None`` for Xavier's.

    Example:
        >>> import torch
        >>> from pyg_rec.nn import MeanGNN
        >>> encoder = MeanGNN(num_users=2, num_items=3, embedding_dim=8)
        >>> [z.shape for z in encoder(torch.tensor([[0, 0, 1], [0, 1, 2]]))]
        [torch.Size([2, 8]), torch.Size([3, 8])]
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
        """Reset all learnable parameters."""
        from torch_geometric.nn.inits import reset

        self.embedding.reset_parameters()
        reset(self.lins)

    def forward(self, graph: HeteroData | Tensor, edge_weight: Tensor | None = None) -> Pair:
        """Compute the embeddings of all users and items.

        Args:
            graph: The interaction graph, or an ``edge_index`` with users in row 0, items in row 1.
            edge_weight: A weight for each edge, if ``graph`` is an ``edge_index``.

        Returns:
            ``(z_user, z_item)``, each with ``embedding_dim`` columns and one row for each node.
        """
        graph, _ = as_graph(self.embedding, graph, None, edge_weight)
        x = dict(zip((USER, ITEM), self.embedding(graph), strict=True))
        edges, raw = edge_indices(graph), edge_weights(graph)
        weights = {
            edge_type: _mean_weights(
                edge_index, raw.get(edge_type), len(x[edge_type[2]]), x[USER].dtype
            )
            for edge_type, edge_index in edges.items()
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
    """Divide each edge's weight by the total weight of the edges into its target."""
    dtype = torch.promote_types(dtype, torch.float32)

    def build() -> Tensor:
        raw = torch.ones_like(edge_index[1], dtype=dtype) if weight is None else weight.to(dtype)
        totals = raw.new_zeros(num_targets).index_add(0, edge_index[1], raw)
        return raw / totals.masked_fill(totals == 0, 1)[edge_index[1]]

    if weight is not None and weight.requires_grad:
        return build()
    return memoized(edge_index, ("mean", num_targets, dtype), build, weight)
