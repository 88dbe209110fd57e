"""What every split shares: the checks before it, and the three graphs after it."""

import copy
from abc import abstractmethod
from typing import ClassVar

import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.transforms import BaseTransform

from pyg_rec._checks import check_number
from pyg_rec._devices import CPU
from pyg_rec._wording import worded
from pyg_rec.data.graph import (
    EDGE,
    ITEM,
    REV_EDGE,
    USER,
    edge_bytes,
    graph_on,
    has_log,
    is_merged,
    is_ordered,
    keep_edges,
    merge_repeats,
    pairs_in,
    positive_pairs,
    positives_are_edges,
    same_pairs,
    take_pairs,
    with_edge_index,
    with_labels,
)
from pyg_rec.data.validation import check_graph, check_layout
from pyg_rec.ops.memory import require_memory
from pyg_rec.transforms.log_split import split_log


class Split(BaseTransform):
    """Turns a graph into ``(train, val, test)``; a subclass chooses the edges to hold out."""

    _follows_order: ClassVar[bool] = True  # Whether an ordered graph loses its latest edges.

    @abstractmethod
    def _held_out(self, graph: HeteroData) -> tuple[Tensor, Tensor]:
        """Disjoint masks of the validation and the test edges. ``graph`` has no repeats."""

    def forward(self, data: HeteroData) -> tuple[HeteroData, HeteroData, HeteroData]:
        """Split a graph.

        Args:
            data: A whole graph, or the training graph of an earlier split. It is not changed.

        Returns:
            ``(train, val, test)``, on the device of ``data``. Each has its own pairs in
            ``edge_label_index``, and its edges are the interactions that a model may see.
        """
        data = with_edge_index(data)
        check_layout(data)
        device, data = data[EDGE].edge_index.device, graph_on(data, CPU)
        check_graph(data)
        _check_nothing_held_out(data)
        _check_no_copies(data)
        if has_log(data):
            return self._split_log(copy.copy(data), device)
        graph = copy.copy(data) if is_merged(data) else merge_repeats(data)
        if is_ordered(graph):  # So that a validation split can imitate this split.
            graph.split_at_random = None if self._follows_order else True  # None removes it.
        in_val, in_test = self._held_out(graph)
        in_train = ~(in_val | in_test)
        _check_memory(graph, int(in_train.count_nonzero()), int(in_val.count_nonzero()))
        edges = graph[EDGE].edge_index
        train = graph_on(keep_edges(graph, in_train), device)
        seen = graph_on(keep_edges(graph, ~in_test), device)
        return (
            with_labels(train, train[EDGE].edge_index),
            with_labels(train, take_pairs(edges, in_val).to(device)),
            with_labels(seen, take_pairs(edges, in_test).to(device)),
        )

    def _split_log(
        self, graph: HeteroData, device: torch.device
    ) -> tuple[HeteroData, HeteroData, HeteroData]:
        follows_order = is_ordered(graph) and self._follows_order
        if is_ordered(graph):
            graph.split_at_random = None if follows_order else True
        is_one_cut = follows_order and not getattr(self, "per_user", True)
        train, val, test = split_log(
            graph, self._held_out, follows_order=follows_order, cuts_all_users=is_one_cut
        )
        return graph_on(train, device), graph_on(val, device), graph_on(test, device)

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({options})"


def check_shares(val: float, test: float) -> None:
    check_number("val", val, zero=True, below=1)
    check_number("test", test, zero=True, below=1)
    if val + test >= 1:
        raise ValueError(
            f"val={val!r} and test={test!r} leave nothing to train on; their sum must be below 1"
        )


def _check_memory(graph: HeteroData, num_train: int, num_val: int) -> None:
    """The training and the test graph each hold a copy of the edges that they see."""
    num_edges = graph[EDGE].num_edges
    require_memory(
        edge_bytes(graph) * (2 * num_train + num_val) // num_edges,
        f"splitting {num_edges:,} interactions",
        worded(
            "filter them with KCore first, or drop edge attributes that you do not need",
            "filter them with --min-interactions",
        ),
    )


def _check_nothing_held_out(graph: HeteroData) -> None:
    if positives_are_edges(graph):
        return
    seen = pairs_in(positive_pairs(graph), graph[EDGE].edge_index, graph[ITEM].num_nodes)
    if not seen.all():
        raise ValueError(
            f"the graph's labels hold {int((~seen).sum())} pairs that are not among its edges, "
            "so they are already held out and a split would lose them; split the training graph"
        )


def _check_no_copies(graph: HeteroData) -> None:
    """Other edge types pass through whole, so a copy of the interactions would leak them."""
    for edge_type, store in graph.edge_items():
        source, _, target = edge_type
        if edge_type in (EDGE, REV_EDGE) or {source, target} != {USER, ITEM}:
            continue
        if "edge_index" not in store or "is_target" in store:
            continue
        pairs = store.edge_index if source == USER else store.edge_index.flip(0)
        if same_pairs(pairs, graph[EDGE].edge_index, graph[ITEM].num_nodes):
            raise ValueError(
                f"the edge type {edge_type} is a copy of the interactions, and would leak the "
                f"held-out ones; remove it with del graph[{edge_type}]"
            )
