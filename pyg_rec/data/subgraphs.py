"""A batch's sampled neighbourhood, which stands in for the whole graph during one step.

It is what PyG's loaders give: nodes are renumbered, ``n_id`` leads back, and each direction has
its own edges. Each edge also has a ``degree_factor``, which turns its weight into its normalised
weight. The graph has its ``num_hops``, and the ``whole_size`` (users, items) that it came from.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from pyg_rec.data.graph import EDGE, REV_EDGE
from pyg_rec.ops.adjacency import declare_sampled

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData
    from torch_geometric.typing import EdgeType

FACTOR = "degree_factor"


class Direction(NamedTuple):
    """Where the edges of one direction of message passing are kept."""

    stored_as: EdgeType
    is_reversed: bool = False


def is_subgraph(graph: HeteroData) -> bool:
    return FACTOR in graph[EDGE]


def directions(graph: HeteroData) -> dict[EdgeType, Direction]:
    """Return every edge type, and a reverse for each one that has no edges going back."""
    if is_subgraph(graph):
        return {edge_type: Direction(edge_type) for edge_type in graph.edge_types}
    found = {EDGE: Direction(EDGE), REV_EDGE: Direction(EDGE, is_reversed=True)}
    ends = {(source, target) for source, _, target in graph.edge_types}
    for edge_type, store in graph.edge_items():
        if edge_type in (EDGE, REV_EDGE) or "edge_index" not in store:
            continue
        source, relation, target = edge_type
        found[edge_type] = Direction(edge_type)
        if (target, source) not in ends:
            found[target, f"rev_{relation}", source] = Direction(edge_type, is_reversed=True)
    return found


def declare_factors(subgraph: HeteroData) -> None:
    """Tie the factors to each ``edge_index``, which is all that a layer gets to see."""
    for store in subgraph.edge_stores:
        declare_sampled(store.edge_index, store.get("edge_weight"), store[FACTOR])
