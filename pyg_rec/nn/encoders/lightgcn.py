from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from pyg_rec._checks import check_count
from pyg_rec._hints import HeteroData
from pyg_rec._registry import register
from pyg_rec.nn.adjacency import user_item_matrix
from pyg_rec.nn.encoders.layers import LayerStack, apply_layer, both_ways, can_fuse
from pyg_rec.nn.encoders.shallow import Pair, Shallow, as_graph, check_nodes, take_nodes
from pyg_rec.ops.diffusion import diffuse
from pyg_rec.ops.memo import memoized


@register
class LightGCN(LayerStack):
    r"""Smooth learned embeddings over the graph, and return a weighted sum of all layers.

    The encoder from `LightGCN: Simplifying and Powering Graph Convolution Network for
    Recommendation <https://arxiv.org/abs/2002.02126>`_:

    .. math::
        \mathbf{z}_i = \sum_{k=0}^{K} \alpha_k \mathbf{x}^{(k)}_i

    Here :math:`\mathbf{x}^{(0)}` is the learned embedding, and each later layer applies
    :class:`LightGCNConv` to the layer before. The layers in ``convs`` run as one fused operation,
    unless one of them has a hook or an explain mask.

    Args:
        num_users: The number of users.
        num_items: The number of items.
        embedding_dim: The width of the embeddings.
        num_layers: The number of layers :math:`K`. With 0, this encoder is :class:`Shallow`.
        alpha: The :math:`K + 1` layer weights, or one number for all of them. The default is
            :math:`1 / (K + 1)`. To learn the weights, pass them as an ``nn.Parameter``.
        init_std: The standard deviation of the initial embeddings, or ``None`` for Xavier's.

    Example:
        >>> import torch
        >>> from pyg_rec.nn import LightGCN
        >>> encoder = LightGCN(num_users=2, num_items=2, embedding_dim=1, num_layers=1)
        >>> encoder.embedding.user.data = torch.tensor([[1.0], [2.0]])
        >>> encoder.embedding.item.data = torch.tensor([[3.0], [8.0]])
        >>> z_user, z_item = encoder(torch.tensor([[0, 1], [0, 1]]))  # Each user has one item.
        >>> z_user.tolist()  # (1 + 3) / 2 and (2 + 8) / 2
        [[2.0], [5.0]]
    """

    alpha: Tensor

    def __init__(
        self,
        num_users: int,
        num_items: int,
        embedding_dim: int = 64,
        num_layers: int = 3,
        *,
        alpha: float | Sequence[float] | Tensor | None = None,
        init_std: float | None = 0.1,
    ) -> None:
        from pyg_rec.nn.conv import LightGCNConv

        super().__init__()
        check_count("num_layers", num_layers, minimum=0)
        if alpha is None:
            alpha = 1 / (num_layers + 1)
        self._initial_alpha = _layer_weights(alpha, num_layers + 1)
        if isinstance(alpha, nn.Parameter):
            self.alpha = alpha
        else:
            self.register_buffer("alpha", torch.tensor(self._initial_alpha))
        self.embedding = Shallow(num_users, num_items, embedding_dim, init_std=init_std)
        self.convs = nn.ModuleList(
            both_ways(LightGCNConv(), LightGCNConv()) for _ in range(num_layers)
        )

    def reset_parameters(self) -> None:
        """Reset all learnable parameters."""
        self.embedding.reset_parameters()
        if self.alpha.requires_grad:
            self.alpha.detach().copy_(self.alpha.new_tensor(self._initial_alpha))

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
            ``(z_user, z_item)``, each with ``embedding_dim`` columns and one row for each node.
        """
        from pyg_rec.nn.conv import LightGCNConv

        graph, nodes = as_graph(self.embedding, graph, nodes, edge_weight)
        x = self.embedding(graph)
        fixed = len(self.convs) > 0 and not self.alpha.requires_grad
        if fixed and can_fuse(self.convs, LightGCNConv, graph):
            alpha = self.alpha
            # Reading from a GPU would stall the step. There, torch checks the nodes as it gathers.
            weights = alpha.tolist() if alpha.is_cpu else memoized(alpha, "list", alpha.tolist)
            if nodes is not None and x[0].is_cpu:
                check_nodes(nodes, x)
            return diffuse(user_item_matrix(graph, x[0].dtype), x, weights, nodes)
        z_user, z_item = (self.alpha[0] * side for side in take_nodes(x, nodes))
        for layer, weight in zip(self.convs, self.alpha[1:], strict=True):
            x = apply_layer(layer, x, graph)
            users, items = take_nodes(x, nodes)
            z_user, z_item = z_user + weight * users, z_item + weight * items
        return z_user, z_item

    def config(self) -> dict[str, Any]:
        return super().config() | {"alpha": self.alpha}

    def _step_memory(self) -> tuple[int, bool]:
        return min(len(self.convs), 2), len(self.convs) > 0


def _layer_weights(alpha: float | Sequence[float] | Tensor, count: int) -> list[float]:
    with suppress(TypeError, ValueError):
        weights = torch.as_tensor(alpha, dtype=torch.float64, device="cpu").detach()
        if weights.dim() == 0 and not isinstance(alpha, bool | nn.Parameter):
            weights = weights.expand(count)
        if weights.shape == (count,) and weights.isfinite().all():
            return weights.tolist()
    raise ValueError(
        f"alpha must be one fixed number, or num_layers + 1 = {count} finite weights, got {alpha!r}"
    )
