from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor, nn

from pyg_rec._checks import check_choice
from pyg_rec._hints import EdgeType, HeteroData
from pyg_rec._registry import register
from pyg_rec.data.graph import ITEM, USER, graph_size, with_edge_index
from pyg_rec.data.subgraphs import declare_factors, directions, is_subgraph
from pyg_rec.data.validation import check_layout
from pyg_rec.nn.adjacency import both_directions
from pyg_rec.nn.base import Encoder, overridable, tables_within
from pyg_rec.nn.encoders.shallow import Pair, Shallow, as_graph, reset_table

if TYPE_CHECKING:
    from torch_geometric.nn import HeteroConv


@register
class HeteroEncoder(Encoder):
    """Encode a heterogeneous graph with any PyG layers that accept bipartite input.

    Every node starts as a learned embedding, plus a linear map of its features ``x`` if its type
    has features. Messages pass along all edge types, including those of further node types such as
    genres. An edge type that has no reverse in the graph is also run in reverse, as
    ``(target, "rev_" + relation, source)``.

    Args:
        graph: The graph whose node counts, feature sizes and edge types the encoder is built for.
            The encoder does not keep it.
        convs: One entry for each layer: a ``HeteroConv``, or a single operator such as
            ``SAGEConv(64, 64)``, which is copied for each edge type. Operators that take an
            ``edge_weight`` are given the graph's weights.
        embedding_dim: The width of the first layer's input.
        act: The activation between layers, as a name, a function or ``None``. It is not applied
            after the last layer.
        readout: What to return: the ``"last"`` layer's output, or the ``"mean"`` or ``"concat"`` of
            the input embeddings and all layers' outputs.
        init_std: The standard deviation of the initial embeddings, or ``None`` for Xavier's.

    Example:
        >>> import torch
        >>> from torch_geometric.nn import SAGEConv
        >>> from pyg_rec.data import from_edge_index
        >>> from pyg_rec.nn import HeteroEncoder
        >>> graph = from_edge_index(torch.tensor([[0, 0, 1], [0, 1, 2]]))
        >>> graph["item"].x = torch.randn(3, 5)
        >>> encoder = HeteroEncoder(graph, [SAGEConv(8, 4)], embedding_dim=8)
        >>> [z.shape for z in encoder(graph)]
        [torch.Size([2, 4]), torch.Size([3, 4])]
    """

    def __init__(
        self,
        graph: HeteroData,
        convs: Sequence[nn.Module],
        embedding_dim: int = 64,
        *,
        act: str | Callable[[Tensor], Tensor] | None = "relu",
        readout: Literal["last", "mean", "concat"] = "last",
        init_std: float | None = 0.1,
    ) -> None:
        from torch_geometric.nn.module_dict import ModuleDict
        from torch_geometric.nn.resolver import activation_resolver

        super().__init__()
        check_layout(with_edge_index(graph))
        if isinstance(convs, nn.Module) and not isinstance(convs, nn.ModuleList):
            raise TypeError(
                f"convs must be a list of layers, got the single module {convs!r:.60}; for one "
                "layer, pass [layer]"
            )
        check_choice("readout", readout, ("last", "mean", "concat"))
        self.act, self.readout = activation_resolver(act), readout
        self.embedding = Shallow(*graph_size(graph), embedding_dim, init_std=init_std)
        self.other_embeddings, self.lins = ModuleDict(), ModuleDict()
        for node_type, nodes in graph.node_items():
            if node_type not in (USER, ITEM):
                self.other_embeddings[node_type] = nn.Embedding(nodes.num_nodes, embedding_dim)
                reset_table(self.other_embeddings[node_type].weight, init_std)
            if "x" in nodes:
                self.lins[node_type] = nn.Linear(nodes.x[0].numel(), embedding_dim, bias=False)
        edge_types = list(directions(with_edge_index(graph)))
        self.convs = nn.ModuleList(_for_each_edge_type(conv, edge_types) for conv in convs)

    def reset_parameters(self) -> None:
        """Reset all learnable parameters."""
        from torch_geometric.nn.inits import reset

        for part in (self.embedding, self.lins, self.convs, self.act):
            reset(part)
        for table in self.other_embeddings.values():
            reset_table(table.weight, self.embedding.init_std)

    def forward(self, graph: HeteroData | Tensor, edge_weight: Tensor | None = None) -> Pair:
        """Compute the embeddings of all users and items.

        Args:
            graph: The interaction graph. If the encoder needs no features and no other edge types,
                this may be an ``edge_index`` with users in row 0 and items in row 1.
            edge_weight: A weight for each edge, if ``graph`` is an ``edge_index``.

        Returns:
            ``(z_user, z_item)``, of shapes ``[users, width]`` and ``[items, width]``.
        """
        graph, _ = as_graph(self.embedding, graph, None, edge_weight)
        x = dict(zip((USER, ITEM), self.embedding(graph), strict=True))
        for node_type, table in self.other_embeddings.items():
            x[node_type] = table(graph[node_type].n_id) if is_subgraph(graph) else table.weight
        for node_type, lin in self.lins.items():
            if node_type not in graph.node_types or "x" not in graph[node_type]:
                raise ValueError(
                    f"the encoder was built with the features graph[{node_type!r}].x, which this "
                    "graph does not have; add them, or build a new encoder for this graph"
                )
            features = graph[node_type].x.to(lin.weight.dtype)
            x[node_type] = x[node_type] + lin(
                features.reshape(len(features), features.shape[1:].numel())
            )
        edges, weights = _edges(graph)
        depths = [x]
        for depth, layer in enumerate(self.convs, start=1):
            _check_edge_types(layer, edges)
            out = layer(x, edges, edge_weight_dict=_taken_weights(layer, weights))
            if self.act is not None and depth < len(self.convs):
                out = {node_type: self.act(h) for node_type, h in out.items()}
            x = x | out  # A type that no edge reaches keeps its vectors.
            depths.append(x)
        return self._read([x[USER] for x in depths]), self._read([x[ITEM] for x in depths])

    def config(self) -> dict[str, Any]:
        # These modules are not plain data. Saving converts them with layer_records.
        layers = {"convs": list(self.convs), "act": self.act, "readout": self.readout}
        return super().config() | self.embedding.config() | layers

    def node_tables(self) -> dict[str, str]:
        names = {weight: name for name, weight in self.named_parameters()}
        others = {names[table.weight]: kind for kind, table in self.other_embeddings.items()}
        return tables_within(self) | others

    @overridable
    def num_hops(self) -> int:
        """The number of hops that an embedding depends on, which is the number of layers."""
        return len(self.convs)

    @overridable
    def uses_weights(self) -> bool:
        """Whether any of the layers takes an ``edge_weight``."""
        from torch_geometric.nn import HeteroConv

        layers = (layer for layer in self.convs if isinstance(layer, HeteroConv))
        return any(_takes_weights(conv) for layer in layers for conv in layer.convs.values())

    def _read(self, depths: list[Tensor]) -> Tensor:
        if self.readout == "last":
            return depths[-1]
        return torch.cat(depths, dim=1) if self.readout == "concat" else torch.stack(depths).mean(0)


def _edges(graph: HeteroData) -> tuple[dict[EdgeType, Tensor], dict[EdgeType, Tensor]]:
    """The ``edge_index`` and any ``edge_weight`` of each edge type, reverses included."""
    graph, edges, weights = with_edge_index(graph), {}, {}
    if is_subgraph(graph):
        declare_factors(graph)
    for edge_type, (stored_as, is_reversed) in directions(graph).items():
        store = graph[stored_as]
        edges[edge_type] = both_directions(store.edge_index)[is_reversed]
        if "edge_weight" in store:
            weights[edge_type] = store.edge_weight
    return edges, weights


def _for_each_edge_type(layer: nn.Module, edge_types: list[EdgeType]) -> HeteroConv:
    from torch_geometric.nn import HeteroConv
    from torch_geometric.nn.inits import reset

    if not isinstance(layer, HeteroConv):
        copies = {edge_type: copy.deepcopy(layer) for edge_type in edge_types}
        for conv in copies.values():
            reset(conv)
        return HeteroConv(copies)
    _check_edge_types(layer, edge_types)
    return layer


def _check_edge_types(layer: Any, present: Collection[EdgeType]) -> None:
    """Raise if an edge type of ``layer`` is missing, which ``HeteroConv`` would silently skip."""
    for edge_type in list(layer.convs.keys()):
        if edge_type not in present:
            raise ValueError(
                f"a layer in convs needs the edge type {edge_type}, but the graph has only "
                f"{list(present)}; add those edges, or build the layer without that type"
            )


def _taken_weights(layer: Any, weights: dict[EdgeType, Tensor]) -> dict[EdgeType, Tensor]:
    return {
        edge_type: weights[edge_type]
        for edge_type, conv in layer.convs.items()
        if edge_type in weights and _takes_weights(conv)
    }


def _takes_weights(conv: nn.Module) -> bool:
    return "edge_weight" in inspect.signature(conv.forward).parameters
