from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyg_rec._checks import check_count, check_number
from pyg_rec._hints import HeteroData
from pyg_rec._registry import register
from pyg_rec.data.graph import EDGE, REV_EDGE, graph_size
from pyg_rec.nn.adjacency import edge_indices, edge_weights, user_item_matrix
from pyg_rec.nn.dropout import dropout
from pyg_rec.nn.encoders.layers import LayerStack, apply_layer, both_ways, can_fuse
from pyg_rec.nn.encoders.shallow import Pair, Shallow, as_graph, distinct_nodes, take_nodes
from pyg_rec.ops.product import spmm
from pyg_rec.ops.rows import are_few

if TYPE_CHECKING:
    from pyg_rec.nn.conv import NGCFConv


@register
class NGCF(LayerStack):
    r"""Pass learned embeddings through :class:`NGCFConv` layers, and concatenate all layers.

    The encoder from `Neural Graph Collaborative Filtering <https://arxiv.org/abs/1905.08108>`_:

    .. math::
        \mathbf{z}_i = \mathbf{x}^{(0)}_i \,\Vert\, \ldots \,\Vert\, \mathbf{x}^{(K)}_i

    Here :math:`\mathbf{x}^{(0)}` is the learned embedding. The two directions of a layer, from
    users to items and back, share their weights.

    Args:
        num_users: The number of users.
        num_items: The number of items.
        embedding_dim: The width of the embeddings and of each layer.
        num_layers: The number of layers :math:`K`.
        negative_slope: The negative slope of each layer's LeakyReLU.
        bias: Whether the linear maps of each layer add a bias.
        normalize_output: Whether each layer's output is scaled to unit length before it is
            concatenated, as in the authors' code. The next layer still gets it unscaled.
        message_dropout: The dropout probability of each layer's output.
        node_dropout: The probability that training drops all of a node's outgoing messages, in
            each layer.
        init_std: The standard deviation of the initial embeddings, or ``None`` for Xavier's.

    Example:
        >>> import torch
        >>> from pyg_rec.nn import NGCF
        >>> encoder = NGCF(num_users=2, num_items=3, embedding_dim=8, num_layers=2)
        >>> [z.shape for z in encoder(torch.tensor([[0, 0, 1], [0, 1, 2]]))]
        [torch.Size([2, 24]), torch.Size([3, 24])]
    """

    def __init__(
        self,
        num_users: int,
        num_items: int,
        embedding_dim: int = 64,
        num_layers: int = 3,
        *,
        negative_slope: float = 0.2,
        bias: bool = False,
        normalize_output: bool = False,
        message_dropout: float = 0.0,
        node_dropout: float = 0.0,
        init_std: float | None = None,
    ) -> None:
        from pyg_rec.nn.conv import NGCFConv

        super().__init__()
        check_count("num_layers", num_layers, minimum=0)
        check_number("message_dropout", message_dropout, zero=True, below=1)
        check_number("node_dropout", node_dropout, zero=True, below=1)
        self.normalize_output = normalize_output
        self.message_dropout, self.node_dropout = message_dropout, node_dropout
        self.embedding = Shallow(num_users, num_items, embedding_dim, init_std=init_std)
        self.convs = nn.ModuleList()
        for _ in range(num_layers):
            to_items, to_users = (
                NGCFConv(embedding_dim, embedding_dim, negative_slope, bias) for _ in range(2)
            )
            to_users.lin1, to_users.lin2 = to_items.lin1, to_items.lin2
            self.convs.append(both_ways(to_items, to_users))

    def reset_parameters(self) -> None:
        """Reset all learnable parameters."""
        self.embedding.reset_parameters()
        for layer in self.convs:
            for conv in _directions(layer):
                conv.reset_parameters()

    def forward(
        self,
        graph: HeteroData | Tensor,
        nodes: Pair | None = None,
        edge_weight: Tensor | None = None,
    ) -> Pair:
        """Compute the embeddings of all users and items, or only those of ``nodes``.

        Args:
            graph: The interaction graph, or an ``edge_index`` with users in row 0, items in row 1.
            nodes: The rows to return, as (user indices, item indices). By default, all rows.
            edge_weight: A weight for each edge, if ``graph`` is an ``edge_index``. As in PyG, you
                may also call ``encoder(edge_index, edge_weight)``.

        Returns:
            ``(z_user, z_item)``, each with ``embedding_dim * (num_layers + 1)`` columns and one
            row for each node.
        """
        from pyg_rec.nn.conv import NGCFConv

        graph, nodes = as_graph(self.embedding, graph, nodes, edge_weight)
        x = self.embedding(graph)
        if nodes is not None and not are_few(nodes, graph_size(graph)):
            return take_nodes(NGCF.forward(self, graph), nodes)
        outputs = [take_nodes(x, nodes)]
        for depth, layer in enumerate(self.convs, start=1):
            rows = nodes
            # On a GPU, the host would have to wait for the number of distinct nodes.
            last_on_cpu = depth == len(self.convs) and x[0].is_cpu
            if nodes is not None and last_on_cpu and can_fuse([layer], NGCFConv, graph):
                x, rows = self._rows_of_layer(layer, x, graph, nodes)
            else:
                x = self._layer(layer, x, graph)
            x = tuple(dropout(side, self.message_dropout, self.training) for side in x)
            users, items = take_nodes(x, rows)
            outputs.append(
                (_unit(users), _unit(items)) if self.normalize_output else (users, items)
            )
        z_user, z_item = (torch.cat(side, dim=1) for side in zip(*outputs, strict=True))
        return z_user, z_item

    def _layer(self, layer: nn.Module, x: Pair, graph: HeteroData) -> Pair:
        if not (self.training and self.node_dropout):
            return apply_layer(layer, x, graph)
        # A dropped node still receives messages, so each direction has its own input.
        inputs = {EDGE: (self._senders(x[0]), x[1]), REV_EDGE: (self._senders(x[1]), x[0])}
        out = layer(inputs, edge_indices(graph), edge_weight_dict=edge_weights(graph))
        return out[EDGE[0]], out[EDGE[2]]

    def _rows_of_layer(
        self, layer: nn.Module, x: Pair, graph: HeteroData, nodes: Pair
    ) -> tuple[Pair, Pair]:
        """Return the layer's output for the distinct ``nodes``, and each node's row in it."""
        from pyg_rec.nn.conv.ngcf_conv import combine

        matrix, (to_items, to_users) = user_item_matrix(graph, x[0].dtype), _directions(layer)
        (users, user_slots), (items, item_slots) = map(distinct_nodes, nodes, matrix.shape)
        own = take_nodes(x, (users, items))
        out = (
            combine(to_users, own[0], spmm(matrix, self._senders(x[1]), users)),
            combine(to_items, own[1], spmm(matrix.t(), self._senders(x[0]), items)),
        )
        return out, (user_slots, item_slots)

    def _senders(self, x: Tensor) -> Tensor:
        if not (self.training and self.node_dropout):
            return x
        return x * F.dropout(x.new_ones(len(x), 1), self.node_dropout)

    def config(self) -> dict[str, Any]:
        config = super().config()
        for name in ("normalize_output", "message_dropout", "node_dropout"):
            config[name] = getattr(self, name)
        for conv, _ in map(_directions, self.convs[:1]):
            config |= {"negative_slope": conv.negative_slope, "bias": conv.lin1.bias is not None}
        return config

    def _step_memory(self) -> tuple[int, bool]:
        # The last layer may compute the batch's rows alone.
        return (4 + bool(self.message_dropout)) * len(self.convs) - 3, len(self.convs) > 0


def _unit(x: Tensor) -> Tensor:
    """Apply ``F.normalize``, in a form whose backward pass takes half as long."""
    wide = x.to(torch.promote_types(x.dtype, torch.float32))  # Squares underflow in float16.
    squares = wide.square().sum(1, keepdim=True)
    return (wide * squares.clamp(min=torch.finfo(wide.dtype).tiny ** 0.5).rsqrt()).to(x.dtype)


def _directions(layer: nn.Module) -> tuple[NGCFConv, NGCFConv]:
    convs = cast(dict, layer.convs)
    return convs[EDGE], convs[REV_EDGE]
