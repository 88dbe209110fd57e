"""A graph's pairs as [users, items] matrices, which are built on the CPU.

Each is built once for as long as its pairs live, so callers share it and must not write to it.
"""

from __future__ import annotations

import torch
from torch import Tensor

from pyg_rec._hints import HeteroData
from pyg_rec.data.graph import EDGE, LABEL_KEYS, graph_size, positive_pairs, positives_are_edges
from pyg_rec.ops.matrix import SparseMatrix
from pyg_rec.ops.memo import memoized


def pair_matrix(pairs: Tensor, size: tuple[int, int]) -> SparseMatrix:
    """1 at each distinct pair."""

    def build() -> SparseMatrix:
        matrix = SparseMatrix.from_entries(pairs.cpu(), None, size)
        matrix.csr.values.fill_(1)
        return matrix

    return memoized(pairs, ("pairs", *size), build)


def seen_matrix(graph: HeteroData) -> SparseMatrix:
    """What a model learns from: the graph's edges with their weights, and 1 for other positives."""
    store, size = graph[EDGE], graph_size(graph)
    if "edge_weight" not in store and positives_are_edges(graph):
        return pair_matrix(store.edge_index, size)
    sources = [store.get(key) for key in ("edge_weight", *LABEL_KEYS)]
    return memoized(store.edge_index, ("seen", *size), lambda: _seen_matrix(graph), *sources)


def seen_matrix_on(graph: HeteroData, device: torch.device) -> SparseMatrix:
    """One copy for each device, so that what is derived from it is found once too."""
    seen = seen_matrix(graph)
    if seen.device == device:
        return seen
    return memoized(seen.csr.values, device, lambda: seen.to(device), seen.csr.columns)


def _seen_matrix(graph: HeteroData) -> SparseMatrix:
    store, size = graph[EDGE], graph_size(graph)
    pairs, positives = store.edge_index.cpu(), positive_pairs(graph).cpu()
    if "edge_weight" not in store:
        return pair_matrix(torch.cat([pairs, positives], dim=1), size)
    edges = SparseMatrix.from_entries(pairs, store.edge_weight.float().cpu(), size)
    if positives_are_edges(graph):
        return edges
    others = pair_matrix(positives[:, ~edges.contains(*positives)], size).indices()
    weights = torch.cat([edges.csr.values, edges.csr.values.new_ones(others.size(1))])
    return SparseMatrix.from_entries(torch.cat([edges.indices(), others], dim=1), weights, size)


def item_degrees(matrix: SparseMatrix) -> Tensor:
    """How many users each item has."""
    return torch.bincount(matrix.csr.columns, minlength=matrix.shape[1])
