"""Refuse graphs that would train or evaluate to a silently wrong result."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from torch import Tensor

from pyg_rec._checks import check_edges, check_weights
from pyg_rec.data.graph import (
    EDGE,
    ITEM,
    REV_EDGE,
    USER,
    check_times,
    event_types,
    graph_size,
    pairs_in,
)

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


def check_layout(graph: object, name: str = "the graph") -> None:
    """The checks that read no tensor, and so can run at every step."""
    from torch_geometric.data import HeteroData

    if not isinstance(graph, HeteroData):
        raise TypeError(
            f"{name} must be a HeteroData, got {type(graph).__name__}; make one with "
            "pyg_rec.read_interactions, or take dataset[0] of a dataset"
        )
    if EDGE not in graph.edge_types or "edge_index" not in graph[EDGE]:
        raise ValueError(
            f"{name} has no edge_index of type {EDGE}; its edge types are {graph.edge_types}. "
            "Name the interactions with pyg_rec.data.from_hetero_data(graph, edge_type)"
        )
    for node_type in (USER, ITEM):
        if node_type not in graph.node_types or not graph[node_type].can_infer_num_nodes:
            raise ValueError(
                f"{name} does not say how many {node_type}s it has; set "
                f"graph[{node_type!r}].num_nodes"
            )


def check_graph(graph: HeteroData, name: str = "the graph") -> None:
    check_layout(graph, name)
    store, size = graph[EDGE], graph_size(graph)
    for key in ("edge_index", "edge_label_index", "pos_edge_label_index", "neg_edge_label_index"):
        if key in store:
            check_edges(f"{name}'s {key}", store[key], size)
    if store.edge_index.size(1) == 0:
        raise ValueError(f"{name} is empty: it has no interactions")
    if "edge_weight" in store:
        check_weights(f"{name}'s edge_weight", store.edge_weight, store.edge_index.size(1))
    if "time" in store:
        check_times(f"{name}'s time", store.time, store.edge_index.size(1))
    if "edge_label" in store and "edge_label_index" in store:
        _check_labels(name, store.edge_label, store.edge_label_index.size(1))
    if REV_EDGE in graph.edge_types and "edge_index" in graph[REV_EDGE]:
        check_reverse(name, store.edge_index, graph[REV_EDGE].edge_index, size, REV_EDGE)
    for edge_type in event_types(graph):
        _check_events(name, graph, edge_type)


def _check_events(name: str, graph: HeteroData, edge_type: tuple[str, str, str]) -> None:
    store, size = graph[edge_type], graph_size(graph)
    check_edges(f"{name}'s edge_index of {edge_type[1]!r}", store.edge_index, size)
    check_event_columns(name, edge_type[1], store, graph[EDGE].keys())
    if store.is_target and not pairs_in(store.edge_index, graph[EDGE].edge_index, size[1]).all():
        raise ValueError(
            f"{name} leaks held-out edges: its events of the type {edge_type[1]!r} include "
            "user-item pairs that are not among its interactions. Use a split from "
            "pyg_rec.transforms, which splits the events too"
        )


def check_event_columns(
    name: str, kind: str, store: Mapping[str, Tensor], keys: Iterable[str]
) -> None:
    """Check that an event type has a value for each edge in each attribute among ``keys``."""
    for key in {"row_order", "time", "edge_weight"}.intersection(keys):
        if key not in store or store[key].shape != (store["edge_index"].size(1),):
            raise ValueError(f"{name}'s events of the type {kind!r} need a {key} for each edge")


def check_reverse(
    name: str, edges: Tensor, reverse: Tensor, size: tuple[int, int], reverse_type: tuple[str, ...]
) -> None:
    """Refuse reverse edges that the forward direction lacks: they are held-out edges."""
    check_edges(f"{name}'s reverse edge_index", reverse, size[::-1])
    if reverse[1].equal(edges[0]) and reverse[0].equal(edges[1]):
        return
    leaked = int((~pairs_in(reverse.flip(0), edges, size[1])).sum())
    if leaked:
        raise ValueError(
            f"{name} leaks held-out edges: its reverse edges hold {leaked} pairs that its forward "
            f"edges do not. Pass rev_edge_types={reverse_type} to RandomLinkSplit"
        )


def _check_labels(name: str, labels: Tensor, num_pairs: int) -> None:
    if labels.shape != (num_pairs,):
        raise ValueError(
            f"{name}'s edge_label must have shape [{num_pairs}], got {list(labels.shape)}"
        )
    other = labels[(labels != 0) & (labels != 1)]
    if len(other):
        raise ValueError(
            f"{name}'s edge_label must hold 0s and 1s, got {other[0]:g}; "
            "turn ratings into labels with a threshold"
        )
