from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor, nn

from pyg_rec._checks import check_count, check_edges, check_indices, check_number
from pyg_rec._registry import register
from pyg_rec.data.graph import EDGE, ITEM, USER, graph_size, with_edge_index
from pyg_rec.data.subgraphs import is_subgraph
from pyg_rec.data.validation import check_layout
from pyg_rec.nn.base import Encoder, overridable
from pyg_rec.ops.memo import memoized
from pyg_rec.ops.pages import on_huge_pages
from pyg_rec.ops.rows import Pair, take_rows
from pyg_rec.ops.tracing import is_traced

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


@register
class Shallow(Encoder):
    """One learned vector for each user and item. With a dot product, it is matrix factorisation.

    It is also layer 0 of the other encoders, and what ``fit``'s L2 term acts on.

    Args:
        num_users: The number of users.
        num_items: The number of items.
        embedding_dim: The width of the vectors.
        init_std: The deviation of their normal start, or ``None`` for Xavier's.
    """

    def __init__(
        self,
        num_users: int,
        num_items: int,
        embedding_dim: int = 64,
        *,
        init_std: float | None = 0.1,
    ) -> None:
        super().__init__()
        check_count("num_users", num_users)
        check_count("num_items", num_items)
        check_count("embedding_dim", embedding_dim)
        if init_std is not None:
            check_number("init_std", init_std)
        self.init_std = init_std
        self.user = nn.Parameter(on_huge_pages(torch.empty(num_users, embedding_dim)))
        self.item = nn.Parameter(on_huge_pages(torch.empty(num_items, embedding_dim)))
        self.reset_parameters()

    @classmethod
    def concat(cls, *parts: Shallow) -> Self:
        """A new encoder that starts as copies of ``parts`` side by side."""
        sizes = {(len(p.user), len(p.item)) if isinstance(p, Shallow) else None for p in parts}
        if len(sizes) != 1 or None in sizes:
            raise ValueError(f"parts must be Shallow encoders of the same nodes, got {parts}")
        tables = {
            side: torch.cat([part.state_dict()[side] for part in parts], dim=1)
            for side in ("user", "item")
        }
        with torch.random.fork_rng(devices=[]):  # Its random start is overwritten.
            joined = cls(len(tables["user"]), *tables["item"].shape, init_std=parts[0].init_std)
        joined.load_state_dict(tables, assign=True)
        return joined

    @overridable
    def num_hops(self) -> int | None:
        """It reads no edge."""
        return 0 if type(self) is Shallow else None

    @overridable
    def uses_weights(self) -> bool:
        """It reads no edge, though a subclass may."""
        return type(self) is not Shallow

    def config(self) -> dict[str, Any]:
        return super().config() | {"embedding_dim": self.user.size(1), "init_std": self.init_std}

    def node_tables(self) -> dict[str, str]:
        return {"user": USER, "item": ITEM}

    def reset_parameters(self) -> None:
        """Start all learned weights afresh."""
        reset_table(self.user, self.init_std)
        reset_table(self.item, self.init_std)

    def forward(
        self,
        graph: HeteroData | Tensor,
        nodes: Pair | None = None,
        edge_weight: Tensor | None = None,
    ) -> Pair:
        """Return all vectors, or only those of ``nodes``: (user indices, item indices)."""
        graph, nodes = as_graph(self, graph, nodes, edge_weight)
        if not torch.compiler.is_compiling():  # Older compilers cannot trace the check.
            check_layout(with_edge_index(graph))
        size, sampled = (len(self.user), len(self.item)), is_subgraph(graph)
        needed = tuple(graph.whole_size) if sampled else graph_size(graph)
        if needed != size:
            of_loader = "n_id" in graph[USER] and not sampled
            raise ValueError(
                f"the encoder has {size} (users, items), but the graph has {needed}"
                + "; for a loader's batches, use pyg_rec.sampling.SubgraphSampler" * of_loader
            )
        if sampled:
            nodes = take_nodes((graph[USER].n_id, graph[ITEM].n_id), nodes)
        return take_nodes((self.user, self.item), nodes)

    def _l2_tables(self) -> Pair:
        """Return the tables whose rows ``fit``'s L2 term acts on."""
        return self.user, self.item

    def extra_repr(self) -> str:
        return f"{len(self.user)}, {len(self.item)}, {self.user.size(1)}"


def as_graph(
    tables: Shallow, graph: HeteroData | Tensor, nodes: Any, edge_weight: Tensor | None
) -> tuple[HeteroData, Pair | None]:
    """Return an encoder's input as a graph, and its ``nodes``.

    The graph holds the very tensors, so the layers find the matrices that they built from them.
    """
    from torch_geometric.data import HeteroData

    if not isinstance(graph, Tensor):
        if edge_weight is not None:
            raise ValueError("edge_weight goes with an edge_index; a graph holds its own weights")
        return graph, nodes
    if edge_weight is None and isinstance(nodes, Tensor) and nodes.dim() == 1:
        nodes, edge_weight = None, nodes  # PyG's order: encoder(edge_index, edge_weight).
    if graph.layout != torch.strided:
        raise TypeError("an encoder takes a graph or an edge_index, and not a sparse matrix")
    size = len(tables.user), len(tables.item)
    if not is_traced():
        memoized(graph, ("in range", size), lambda: _check_edge_index(graph, size))
    if edge_weight is not None and getattr(edge_weight, "shape", None) != graph.shape[1:]:
        raise ValueError(f"edge_weight must be a tensor of shape [{graph.size(1)}]")
    whole = HeteroData()
    whole[USER].num_nodes, whole[ITEM].num_nodes = size
    whole[EDGE].edge_index = graph
    if edge_weight is not None:
        whole[EDGE].edge_weight = edge_weight
    return whole, nodes


def _check_edge_index(edge_index: Tensor, size: tuple[int, int]) -> None:
    try:
        check_edges("edge_index", edge_index, size)
    except ValueError as error:
        raise ValueError(
            f"{error}. It holds users above items, each numbered from 0, in one direction only"
        ) from None


def reset_table(table: Tensor, std: float | None) -> None:
    if std is None:
        nn.init.xavier_normal_(table)
    else:
        nn.init.normal_(table, std=std)


def take_nodes(z: Pair, nodes: Pair | None) -> Pair:
    if nodes is None:
        return z
    try:
        return take_rows(z[0], nodes[0]), take_rows(z[1], nodes[1])
    except (AttributeError, IndexError, RuntimeError, TypeError):
        check_nodes(nodes, z)  # Only now, since it reads every index.
        raise


def distinct_nodes(indices: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
    """``indices.unique(return_inverse=True)``, with no sort where they are many."""
    check_indices("the batch", indices, num_nodes)
    if 16 * indices.numel() < num_nodes:
        return indices.unique(return_inverse=True)
    present = torch.bincount(indices.flatten(), minlength=num_nodes) > 0
    return present.nonzero().flatten(), (present.cumsum(0) - 1).take(indices.long())


def check_nodes(nodes: Pair, z: Pair) -> None:
    for name, indices, table in zip(("users", "items"), nodes, z, strict=True):
        if not isinstance(indices, Tensor):
            raise TypeError(f"{name} must be a tensor of indices, got {type(indices).__name__}")
        if indices.dim() != 1:
            raise ValueError(f"{name} must have one dimension, got shape {list(indices.shape)}")
        check_indices(name, indices, len(table))
