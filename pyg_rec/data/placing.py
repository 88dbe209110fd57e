"""A graph on another device."""

import copy

import torch
from torch_geometric.data import HeteroData
from torch_geometric.typing import EdgeType

from pyg_rec.data.graph import EDGE


def graph_on(graph: HeteroData, device: torch.device, edge_type: EdgeType = EDGE) -> HeteroData:
    """A copy on ``device``, or ``graph`` itself if its edges are there already."""
    if graph[edge_type].edge_index.device == device:
        return graph
    return copy.copy(graph).to(device)
