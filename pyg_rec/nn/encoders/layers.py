"""What the encoders that are a stack of two-way layers share."""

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
    """Learned vectors in ``embedding``, and a layer in ``convs`` for each hop."""

    embedding: Shallow
    convs: nn.ModuleList

    @overridable
    def num_hops(self) -> int:
        """The number of layers."""
        return len(self.convs)

    @overridable
    def uses_weights(self) -> bool:
        """Its layers read the weights, and so may a subclass."""
        return len(self.convs) > 0 or not is_ours(type(self))

    def config(self) -> dict[str, Any]:
        return super().config() | self.embedding.config() | {"num_layers": len(self.convs)}

    def node_tables(self) -> dict[str, str]:
        return tables_within(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.embedding.extra_repr()}, num_layers={len(self.convs)})"


def both_ways(to_items: nn.Module, to_users: nn.Module) -> HeteroConv:
    """Two conv objects, because PyG attaches an explain mask to each edge type's own."""
    from torch_geometric.nn import HeteroConv

    return HeteroConv({EDGE: to_items, REV_EDGE: to_users})


def apply_layer(layer: nn.Module, x: Pair, graph: HeteroData) -> Pair:
    out = layer({USER: x[0], ITEM: x[1]}, edge_indices(graph), edge_weight_dict=edge_weights(graph))
    return out[USER], out[ITEM]


def can_fuse(layers: Iterable[nn.Module], conv_type: type[NeighborSum], graph: HeteroData) -> bool:
    """Whether ``layers`` are still as they were built, and nothing depends on their calls."""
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
