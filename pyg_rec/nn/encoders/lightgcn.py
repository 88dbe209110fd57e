from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from pyg_rec._checks import check_count
from pyg_rec._registry import register
from pyg_rec.nn.adjacency import user_item_matrix
from pyg_rec.nn.encoders.layers import LayerStack, apply_layer, both_ways, can_fuse
from pyg_rec.nn.encoders.shallow import Pair, Shallow, as_graph, check_nodes, take_nodes
from pyg_rec.ops.diffusion import diffuse
from pyg_rec.ops.memo import memoized

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


@register
class LightGCN(LayerStack):
    r"""The encoder of `LightGCN <https://arxiv.org/abs/2002.02126>`_: learned vectors, diffused.

    .. math::
        \mathbf{z}_i = \sum_{k=0}^{K} \alpha_k \mathbf{x}^{(k)}_i

    The layers in ``convs`` run as one fused operation while none has a hook or an explain mask.

    Args:
        num_users: The number of users.
        num_items: The number of items.
        embedding_dim: The width of the vectors.
        num_layers: :math:`K`. With 0, this is :class:`Shallow`.
        alpha: The :math:`K + 1` layer weights, or one number for all of them, which by default is
            :math:`1 / (K + 1)`. An ``nn.Parameter`` of :math:`K + 1` weights is learned.
        init_std: As for :class:`Shallow`.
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
        """Start all learned weights afresh."""
        self.embedding.reset_parameters()
        if self.alpha.requires_grad:
            self.alpha.detach().copy_(self.alpha.new_tensor(self._initial_alpha))

    def forward(
        self,
        graph: HeteroData | Tensor,
        nodes: Pair | None = None,
        edge_weight: Tensor | None = None,
    ) -> Pair:
        """Return all embeddings, or only those of ``nodes``: (user indices, item indices).

        ``graph`` may be an ``edge_index`` of (user, item) columns, with its ``edge_weight``.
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
