"""The pairs that are to be predicted."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from pyg_rec.data.graph.schema import EDGE, LABEL_KEYS

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


def without_labels(graph: HeteroData) -> HeteroData:
    """Return a shallow copy with no labels."""
    bare = copy.copy(graph)
    for key in LABEL_KEYS:
        bare[EDGE].pop(key, None)
    return bare


def with_labels(graph: HeteroData, ones: Tensor, zeros: Tensor | None = None) -> HeteroData:
    """A shallow copy whose labels are the pairs ``ones`` and ``zeros``."""
    labelled = without_labels(graph)
    store = labelled[EDGE]
    store.edge_label_index = ones
    if zeros is not None and zeros.size(1):
        store.edge_label_index = torch.cat([ones, zeros], dim=1)
    count = store.edge_label_index.size(1)
    store.edge_label = torch.ones(count, dtype=torch.float32, device=ones.device)
    store.edge_label[ones.size(1) :] = 0
    return labelled


def has_labels(graph: HeteroData) -> bool:
    return "edge_label_index" in graph[EDGE] or "pos_edge_label_index" in graph[EDGE]


def positive_pairs(graph: HeteroData) -> Tensor:
    """The pairs labelled 1, or every edge if the graph has no labels."""
    store = graph[EDGE]
    if "edge_label_index" not in store:
        return store.get("pos_edge_label_index", store.edge_index)
    if "edge_label" not in store or (is_one := store.edge_label == 1).all():
        return store.edge_label_index
    return store.edge_label_index[:, is_one]


def positives_are_edges(graph: HeteroData) -> bool:
    """Whether the pairs labelled 1 are the edges, in their order, as after a split of ours."""
    positives, edges = positive_pairs(graph), graph[EDGE].edge_index
    return positives is edges or positives.equal(edges)


def negative_pairs(graph: HeteroData) -> Tensor:
    """The pairs labelled 0."""
    store = graph[EDGE]
    if "edge_label_index" in store and "edge_label" in store:
        return store.edge_label_index[:, store.edge_label == 0]
    return store.get("neg_edge_label_index", store.edge_index[:, :0])
