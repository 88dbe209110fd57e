"""Train an encoder of PyG's ``SAGEConv`` and our ``LightGCNConv`` on items with features."""

import torch
import torch.nn.functional as F
from torch_geometric.nn import SAGEConv

import pyg_rec
from pyg_rec.datasets import SyntheticCommunities
from pyg_rec.nn import DotDecoder, HeteroEncoder, LightGCNConv, Model
from pyg_rec.transforms import RandomSplit

torch.manual_seed(0)
graph = SyntheticCommunities(500, 400)[0]
category = F.one_hot(graph["item"].community).float()
graph["item"].x = category + 0.2 * torch.randn_like(category)
train, val, test = RandomSplit(val=0.1, test=0.1)(graph)

layers = [SAGEConv(32, 32), LightGCNConv()]
encoder = HeteroEncoder(train, layers, embedding_dim=32, act=None, readout="mean")
model = pyg_rec.fit(train, Model(encoder, DotDecoder()), val=val, epochs=12, lr=0.01)

metrics = pyg_rec.evaluate(model, test, k=20)
print(f"Recall@20 {metrics['recall@20']:.3f}")
