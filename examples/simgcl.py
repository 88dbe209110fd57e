"""Implement SimGCL (arxiv.org/abs/2112.08679), and compare it with an ablation over seeds."""

import torch
import torch.nn.functional as F

import pyg_rec
from pyg_rec.data import EDGE, REV_EDGE
from pyg_rec.datasets import SyntheticCommunities
from pyg_rec.nn import DotDecoder, LightGCNConv, Model, Shallow


class SimGCL(torch.nn.Module):
    """Average LightGCN's layers 1 to K, adding noise of length ``eps`` to each layer."""

    def __init__(self, num_users, num_items, embedding_dim=32, num_layers=2):
        super().__init__()
        self.embedding = Shallow(num_users, num_items, embedding_dim)
        self.conv, self.num_layers = LightGCNConv(), num_layers

    def forward(self, graph, eps=0.0):
        x, layers = self.embedding(graph), []
        for _ in range(self.num_layers):
            x = self.conv(x[::-1], graph[REV_EDGE].edge_index), self.conv(x, graph[EDGE].edge_index)
            if eps:
                x = tuple(z + eps * z.sign() * F.normalize(torch.rand_like(z)) for z in x)
            layers.append(x)
        return tuple(sum(side) / self.num_layers for side in zip(*layers, strict=True))


def contrast(model, graph, batch, weight=0.02, eps=0.1, temperature=0.2):
    """Return the InfoNCE loss between two noisy views of the batch's users and items."""
    views, loss = (model.encoder(graph, eps), model.encoder(graph, eps)), 0
    for side, nodes in enumerate((batch.users.unique(), batch.positives.unique())):
        one, other = (F.normalize(view[side][nodes]) for view in views)
        loss += F.cross_entropy(one @ other.T / temperature, torch.arange(len(nodes)).to(nodes))
    return weight * loss


def build(graph):
    """Return a new model. ``compare`` calls this with the training graph, once per seed."""
    return Model(SimGCL(graph["user"].num_nodes, graph["item"].num_nodes), DotDecoder())


graph = SyntheticCommunities(300, 400)[0]
entries = {"simgcl": {"recipe": build, "extra_loss": contrast}, "without contrast": build}
result = pyg_rec.compare(graph, entries, seeds=3, epochs=10, lr=0.02)
print(result)
