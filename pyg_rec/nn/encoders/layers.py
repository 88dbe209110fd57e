"""Shared code of the encoders that stack layers over both directions of the user-item graph."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from torch import nn

from pyg_rec.data.graph import EDGE, ITEM, REV_EDGE, USER
from pyg_rec.data.subgraphs import is_subgraph
from pyg_rec.nn.adjacency import edge_indices, edge_weights
from pyg_rec.nn.base import Encoder, is_ours, overridable, tables_within
from pyg_rec.nn.encoders.shallow import Pair, Shallow
from pyg_rec.nn.hooks import is_watched
from pyg_rec.ops.tracing import is_traced

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData
    from torch_geometric.nn import HeteroConv

    from pyg_rec.nn.conv.neighbor_sum import NeighborSum


class LayerStack(Encoder):
    """An encoder with learned embeddings in ``embedding``, and one layer per hop in ``convs``."""

    embedding: Shallow
    convs: nn.ModuleList

    @overridable
    def num_hops(self) -> int:
        """The number of hops that an embedding depends on, which is the number of layers."""
        return len(self.convs)

    @overridable
    def uses_weights(self) -> bool:
        """Whether the encoder reads edge weights: true if it has a layer or is your subclass."""
        return len(self.convs) > 0 or not is_ours(type(self))

    def config(self) -> dict[str, Any]:
        return super().config() | self.embedding.config() | {"num_layers": len(self.convs)}

    def node_tables(self) -> dict[str, str]:
        return tables_within(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.embedding.extra_repr()}, num_layers={len(self.convs)})"


def both_ways(to_items: nn.Module, to_users: nn.Module) -> HeteroConv:
    """Join one conv for each direction. PyG's explainer needs a separate conv per edge type."""
    from torch_geometric.nn import HeteroConv

    return HeteroConv({EDGE: to_items, REV_EDGE: to_users})


def apply_layer(layer: nn.Module, x: Pair, graph: HeteroData) -> Pair:
    out = layer({USER: x[0], ITEM: x[1]}, edge_indices(graph), edge_weight_dict=edge_weights(graph))
    return out[USER], out[ITEM]


def can_fuse(layers: Iterable[nn.Module], conv_type: type[NeighborSum], graph: HeteroData) -> bool:
    """Return whether a fused shortcut may replace ``layers``: they are unmodified and unhooked."""
    if is_traced() or is_subgraph(graph):
        return False
    weight = edge_weights(graph).get(EDGE)
    if weight is not None and weight.requires_grad:
        return False
    return all(_is_as_built(layer, conv_type) for layer in layers)


def _is_as_built(layer: nn.Module, conv_type: type[NeighborSum]) -> bool:
    from torch_geometric.nn import HeteroConv

    from pyg_rec.nn.conv.neighbor_sum import is_a_product

    if type(layer) is not HeteroConv or is_watched(layer):
        return False
    return all(
        type(conv) is conv_type and conv.normalize and is_a_product(conv) and not is_watched(conv)
        for conv in layer.get_submodule("convs").children()
    )
