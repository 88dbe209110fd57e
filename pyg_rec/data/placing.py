"""A graph on another device."""

import copy

import torch
from torch_geometric.data import HeteroData

from pyg_rec.data.graph import EDGE


def graph_on(graph: HeteroData, device: torch.device) -> HeteroData:
    """A copy on ``device``, or ``graph`` itself if its edges are there already."""
    if graph[EDGE].edge_index.device == device:
        return graph
    return copy.copy(graph).to(device)
