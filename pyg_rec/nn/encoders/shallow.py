from __future__ import annotations

from typing import Any, Self

import torch
from torch import Tensor, nn

from pyg_rec._checks import check_count, check_edges, check_indices, check_number
from pyg_rec._hints import HeteroData
from pyg_rec._registry import register
from pyg_rec.data.graph import EDGE, ITEM, USER, graph_size, with_edge_index
from pyg_rec.data.subgraphs import is_subgraph
from pyg_rec.data.validation import check_layout
from pyg_rec.nn.base import Encoder, overridable
from pyg_rec.ops.memo import memoized
from pyg_rec.ops.pages import on_huge_pages
from pyg_rec.ops.rows import Pair, take_rows
from pyg_rec.ops.tracing import is_traced


@register
class Shallow(Encoder):
    """Look up one learned embedding for each user and item, without message passing.

    With a :class:`DotDecoder`, this is matrix factorisation. It is also layer 0 of the graph
    encoders, and its tables ``user`` and ``item`` are what the ``l2`` setting of ``fit`` penalises.

    Args:
        num_users: The number of users.
        num_items: The number of items.
        embedding_dim: The width of the embeddings.
        init_std: The standard deviation of the normal distribution that initialises the embeddings,
            or ``None`` for Xavier's normal initialisation.

    Example:
        >>> import torch
        >>> from pyg_rec.data import from_edge_index
        >>> from pyg_rec.nn import Shallow
        >>> graph = from_edge_index(torch.tensor([[0, 0, 1], [0, 1, 2]]))
        >>> [z.shape for z in Shallow(num_users=2, num_items=3, embedding_dim=8)(graph)]
        [torch.Size([2, 8]), torch.Size([3, 8])]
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
        """Join the embeddings of several encoders side by side, as a pretrained NeuMF needs.

        Args:
            *parts: :class:`Shallow` encoders with the same numbers of users and items.

        Returns:
            A new encoder that holds copies of their embeddings, concatenated by column.

        Example:
            >>> from pyg_rec.nn import Shallow
            >>> Shallow.concat(Shallow(2, 3, embedding_dim=4), Shallow(2, 3, embedding_dim=8))
            Shallow(2, 3, 12)
        """
        sizes = {(len(p.user), len(p.item)) if isinstance(p, Shallow) else None for p in parts}
        if len(sizes) != 1 or None in sizes:
            raise ValueError(
                "parts must be Shallow encoders with the same numbers of users and items, got "
                f"{parts}"
            )
        tables = {
            side: torch.cat([part.state_dict()[side] for part in parts], dim=1)
            for side in ("user", "item")
        }
        with torch.random.fork_rng(devices=[]):  # The initial weights are overwritten below.
            joined = cls(len(tables["user"]), *tables["item"].shape, init_std=parts[0].init_std)
        joined.load_state_dict(tables, assign=True)
        return joined

    @overridable
    def num_hops(self) -> int | None:
        """The number of hops that an embedding depends on: 0, or ``None`` for a subclass."""
        return 0 if type(self) is Shallow else None

    @overridable
    def uses_weights(self) -> bool:
        """Whether the encoder reads edge weights. It does not, but a subclass is assumed to."""
        return type(self) is not Shallow

    def config(self) -> dict[str, Any]:
        return super().config() | {"embedding_dim": self.user.size(1), "init_std": self.init_std}

    def node_tables(self) -> dict[str, str]:
        return {"user": USER, "item": ITEM}

    def reset_parameters(self) -> None:
        """Reset all learnable parameters."""
        reset_table(self.user, self.init_std)
        reset_table(self.item, self.init_std)

    def forward(
        self,
        graph: HeteroData | Tensor,
        nodes: Pair | None = None,
        edge_weight: Tensor | None = None,
    ) -> Pair:
        """Return the embeddings of all users and items, or only those of ``nodes``.

        Args:
            graph: The interaction graph, or an ``edge_index`` with users in row 0, items in row 1.
                It is checked, but its edges do not affect the result.
            nodes: The rows to return, as (user indices, item indices). By default, all rows.
            edge_weight: A weight for each edge, if ``graph`` is an ``edge_index``. It has no
                effect, and is accepted so that this encoder can replace a graph encoder.

        Returns:
            ``(z_user, z_item)``, each with ``embedding_dim`` columns and one row for each node.
        """
        graph, nodes = as_graph(self, graph, nodes, edge_weight)
        if not torch.compiler.is_compiling():  # Older compilers cannot trace the check.
            check_layout(with_edge_index(graph))
        size, sampled = (len(self.user), len(self.item)), is_subgraph(graph)
        needed = tuple(graph.whole_size) if sampled else graph_size(graph)
        if needed != size:
            advice = "build the encoder with the graph's numbers of users and items"
            if "n_id" in graph[USER] and not sampled:
                advice = "for a loader's batches, use pyg_rec.sampling.SubgraphSampler"
            raise ValueError(
                f"the encoder has {size} (users, items), but the graph has {needed}; {advice}"
            )
        if sampled:
            nodes = take_nodes((graph[USER].n_id, graph[ITEM].n_id), nodes)
        return take_nodes((self.user, self.item), nodes)

    def _l2_tables(self) -> Pair:
        """Return the tables whose rows ``fit``'s L2 term acts on."""
        return self.user, self.item

    def extra_repr(self) -> str:
        """Describe the encoder for ``repr``.

        Returns:
            The number of users, the number of items and the embedding width, as text.
        """
        return f"{len(self.user)}, {len(self.item)}, {self.user.size(1)}"


def as_graph(
    tables: Shallow, graph: HeteroData | Tensor, nodes: Any, edge_weight: Tensor | None
) -> tuple[HeteroData, Pair | None]:
    """Return an encoder's input as a graph, and its ``nodes``.

    The graph holds the given tensors and not copies, so the layers find their cached matrices.
    """
    from torch_geometric.data import HeteroData

    if not isinstance(graph, Tensor):
        if edge_weight is not None:
            raise ValueError(
                "edge_weight is only for an edge_index, since a graph holds its own weights; set "
                "graph[EDGE].edge_weight instead"
            )
        return graph, nodes
    if torch.compiler.is_compiling():  # torch 2.7 cannot trace the making of a HeteroData.
        return torch.compiler.disable(as_graph)(tables, graph, nodes, edge_weight)
    if edge_weight is None and isinstance(nodes, Tensor) and nodes.dim() == 1:
        nodes, edge_weight = None, nodes  # PyG's order: encoder(edge_index, edge_weight).
    if graph.layout != torch.strided:
        raise TypeError(
            f"graph must be a HeteroData or an edge_index, got a sparse matrix ({graph.layout}); "
            "for a [users, items] matrix, pass matrix.to_sparse_coo().coalesce().indices()"
        )
    size = len(tables.user), len(tables.item)
    if not is_traced():
        memoized(graph, ("in range", size), lambda: _check_edge_index(graph, size))
    if edge_weight is not None and getattr(edge_weight, "shape", None) != graph.shape[1:]:
        got = list(edge_weight.shape) if isinstance(edge_weight, Tensor) else type(edge_weight)
        raise ValueError(f"edge_weight must be a tensor of shape [{graph.size(1)}], got {got}")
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
            f"{error}; an encoder's edge_index has user indices in row 0 and item indices in row "
            "1, each numbered from 0, and no reverse edges"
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
        check_nodes(nodes, z)  # This reads every index, so it runs only after a failure.
        raise


def distinct_nodes(indices: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
    """Return ``indices.unique(return_inverse=True)``, without sorting if there are many indices."""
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
