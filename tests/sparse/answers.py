"""Results that must not depend on whether torch-sparse and torch-scatter are installed."""

import torch
from torch_geometric.transforms import ToSparseTensor

from pyg_rec.data import EDGE
from pyg_rec.nn import LightGCNConv, NGCFConv
from tests.helpers import ITEMS, USERS, quiet_fit, randn, small_graph


def answers():
    torch.manual_seed(0)
    graph, found = small_graph(weighted=True), {}
    sparse = ToSparseTensor()(graph)  # A SparseTensor with the add-ons, and torch's CSR without.
    x = randn(USERS, 4).requires_grad_(), randn(ITEMS, 4)
    forms = {
        "edges": (graph[EDGE].edge_index, graph[EDGE].edge_weight),
        "matrix": (sparse[EDGE].adj_t,),
    }
    for conv in (LightGCNConv(), NGCFConv(4, 3)):
        for conv.fuse in (True, False):
            for form, adjacency in forms.items():
                out = conv(x, *adjacency)
                gradient = torch.autograd.grad(out.square().sum(), x[0])[0]
                found[f"{conv}, {form}, fuse={conv.fuse}"] = out.detach(), gradient
    for recipe in ("lightgcn", "ngcf", "mean-gnn"):
        fitted = quiet_fit(sparse, recipe, epochs=2, embedding_dim=8, lr=0.01)
        found[recipe] = dict(fitted.module.state_dict())
    return found
