"""A graph's pairs as [users, items] matrices."""

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_rec.data.graph import EDGE, graph_size, has_labels, positive_pairs
from pyg_rec.ops.matrix import SparseMatrix


def pair_matrix(pairs: Tensor, size: tuple[int, int]) -> SparseMatrix:
    """1 at each distinct pair."""
    matrix = SparseMatrix.from_entries(pairs.cpu(), None, size)
    matrix.csr.values.fill_(1)
    return matrix


def seen_matrix(graph: HeteroData) -> SparseMatrix:
    """What a model learns from: the graph's edges with their weights, and 1 for other positives."""
    store, size = graph[EDGE], graph_size(graph)
    pairs = store.edge_index.cpu()
    if "edge_weight" not in store:
        if has_labels(graph) and not positive_pairs(graph).equal(store.edge_index):
            pairs = torch.cat([pairs, positive_pairs(graph).cpu()], dim=1)
        return pair_matrix(pairs, size)
    edges = SparseMatrix.from_entries(pairs, store.edge_weight.float().cpu(), size)
    positives = pair_matrix(positive_pairs(graph), size).indices()
    others = positives[:, ~edges.contains(positives[0], positives[1])]
    weights = torch.cat([edges.csr.values, torch.ones(others.size(1))])
    return SparseMatrix.from_entries(torch.cat([edges.indices(), others], dim=1), weights, size)


def item_degrees(matrix: SparseMatrix) -> Tensor:
    """How many users each item has."""
    return torch.bincount(matrix.csr.columns, minlength=matrix.shape[1])
