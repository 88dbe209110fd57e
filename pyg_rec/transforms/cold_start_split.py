"""Hold out whole items or users."""

from typing import Literal

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_rec._checks import check_choice, check_count
from pyg_rec._random import generator_for
from pyg_rec.data.graph import (
    EDGE,
    ITEM,
    USER,
    Task,
    all_rows,
    from_rows,
    graph_on,
    is_ordered,
    keep_edges,
    take_pairs,
    with_labels,
)
from pyg_rec.transforms.split import Split, check_shares


class ColdStartSplit(Split):
    """Hold out all interactions of some items or users, to measure cold-start recommendation.

    Calling it on a graph returns ``(train, val, test)``, as for :class:`RandomSplit`. The held-out
    nodes stay in every graph with their features and tags, so a model can score them from those
    alone. If the graph has event types, training gets none of their events of any type.

    Args:
        side: Whether to hold out ``"item"`` or ``"user"`` nodes.
        val: The share of validation nodes, among the nodes that have an interaction.
        test: The share of test nodes, among the same nodes.
        seed: Seeds the choice of nodes.

    Example:
        >>> import torch
        >>> from pyg_rec.data import EDGE, from_edge_index
        >>> from pyg_rec.transforms import ColdStartSplit
        >>> graph = from_edge_index(torch.ones(3, 10).nonzero().T)  # 3 users, each with 10 items
        >>> train, val, test = ColdStartSplit("item", val=0.1, test=0.2)(graph)
        >>> [len(part[EDGE].edge_label_index[1].unique()) for part in (train, val, test)]
        [7, 1, 2]
    """

    _follows_order = False

    def __init__(
        self,
        side: Literal["item", "user"] = "item",
        *,
        val: float = 0.1,
        test: float = 0.1,
        seed: int = 0,
    ) -> None:
        check_choice("side", side, (ITEM, USER))
        check_shares(val, test)
        check_count("seed", seed, minimum=0)
        self.side = side
        self.val = float(val)
        self.test = float(test)
        self.seed = seed

    def _held_out(self, graph: HeteroData) -> tuple[Tensor, Tensor]:
        part = self._parts(graph)[self._edge_nodes(graph)]
        return part == 1, part == 2

    def _split_log(
        self, graph: HeteroData, device: torch.device
    ) -> tuple[HeteroData, HeteroData, HeteroData]:
        if is_ordered(graph):
            graph.split_at_random = True
        parts, task, rows = self._parts(graph), Task.of(graph), all_rows(graph)
        train, seen = (
            from_rows(keep_edges(rows, parts[self._edge_nodes(rows)] <= last), task)
            for last in (0, 1)
        )
        val, test = (take_pairs(graph[EDGE].edge_index, mask) for mask in self._held_out(graph))
        return (
            graph_on(with_labels(train, train[EDGE].edge_index), device),
            graph_on(with_labels(train, val), device),
            graph_on(with_labels(seen, test), device),
        )

    def _edge_nodes(self, graph: HeteroData) -> Tensor:
        return graph[EDGE].edge_index[int(self.side == ITEM)]

    def _parts(self, graph: HeteroData) -> Tensor:
        """For each node, 0 if it is trained on, 1 for validation or 2 for testing."""
        size = graph[self.side].num_nodes
        nodes = self._edge_nodes(graph).bincount(minlength=size).nonzero()[:, 0]
        num_val, num_test = (
            max(round(share * len(nodes)), int(share > 0)) for share in (self.val, self.test)
        )
        if num_val + num_test >= len(nodes):
            raise ValueError(
                f"val={self.val} and test={self.test} leave none of the {len(nodes)} "
                f"{self.side}s with interactions to train on; hold out less"
            )
        nodes = nodes[torch.randperm(len(nodes), generator=generator_for(self.seed))]
        parts = torch.zeros(size, dtype=torch.int64)
        parts[nodes[:num_test]], parts[nodes[num_test : num_test + num_val]] = 2, 1
        return parts
