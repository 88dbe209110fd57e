"""Run a model on a batch's sampled subgraph, while callers use the whole graph's indices."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from pyg_rec.data.graph import ITEM, USER, graph_size
from pyg_rec.data.subgraphs import declare_factors
from pyg_rec.nn.base import Encoder
from pyg_rec.nn.encoders.shallow import Pair
from pyg_rec.nn.model import Model, encode

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


def on_subgraph(model: Model, subgraph: HeteroData) -> Model:
    """Return a model that shares ``model``'s parameters, and is valid for the batch's nodes."""
    for part in model.encoder.modules():
        if isinstance(part, Encoder) and part.num_hops is not None:
            _check_depth(part.num_hops, subgraph.num_hops)
    declare_factors(subgraph)  # A move to another device loses the factors.
    return Model(_SubgraphEncoder(model, subgraph), model.decoder)


class _SubgraphEncoder(nn.Module):
    def __init__(self, model: Model, subgraph: HeteroData) -> None:
        super().__init__()
        self.model, self.subgraph = model, subgraph

    def forward(self, graph: HeteroData, nodes: Pair | None = None) -> Pair:
        users, items = self.subgraph[USER].n_id, self.subgraph[ITEM].n_id
        if nodes is not None:
            rows = _positions(users, nodes[0]), _positions(items, nodes[1])
            return encode(self.model, self.subgraph, rows)
        (z_user, z_item), size = encode(self.model, self.subgraph), graph_size(graph)
        return _whole_table(z_user, users, size[0]), _whole_table(z_item, items, size[1])


def _positions(n_id: Tensor, nodes: Tensor) -> Tensor:
    """Return the position of each of ``nodes`` in ``n_id``."""
    ordered, order = n_id.sort()
    found = torch.searchsorted(ordered, nodes.contiguous()).clamp(max=len(n_id) - 1)
    if not ordered[found].equal(nodes.long()):
        raise ValueError(
            "the batch has users or items that are not in its subgraph; sample the subgraph after "
            "choosing all of the batch's users, positives and negatives"
        )
    return order[found]


def _whole_table(z: Tensor, n_id: Tensor, num_nodes: int) -> Tensor:
    """Scatter a subgraph's rows into a full-size table, for a decoder that uses global indices."""
    return z.new_zeros(num_nodes, z.size(1)).index_copy(0, n_id, z)


def _check_depth(num_layers: int, num_hops: int) -> None:
    if num_layers > num_hops:
        raise ValueError(
            f"the encoder has {num_layers} layers, but num_neighbors reaches only {num_hops} of "
            f"them; give num_neighbors {num_layers} counts, one for each layer"
        )
