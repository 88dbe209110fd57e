"""Build LightGCN from its layers, and train it in your own loop."""

import torch
from torch_geometric.nn import HeteroConv

import pyg_rec
from pyg_rec.data import EDGE, REV_EDGE
from pyg_rec.datasets import SyntheticCommunities
from pyg_rec.nn import DotDecoder, LightGCNConv, Model, bpr_loss, normalized_adjacency
from pyg_rec.sampling import NegativeSampler
from pyg_rec.transforms import RandomSplit


class Diffusion(torch.nn.Module):
    def __init__(self, graph, width, depth):
        super().__init__()
        # Pass only the training graph, or test edges leak. For fit or compare, use a factory.
        self.adjacency = normalized_adjacency(graph)
        self.tables = torch.nn.ParameterDict(
            {side: 0.1 * torch.randn(graph[side].num_nodes, width) for side in ("user", "item")}
        )
        self.layers = torch.nn.ModuleList(
            HeteroConv({way: LightGCNConv(normalize=False) for way in (EDGE, REV_EDGE)})
            for _ in range(depth)
        )

    def forward(self, graph):
        depths = [dict(self.tables)]
        for layer in self.layers:
            depths.append(layer(depths[-1], self.adjacency))
        return tuple(sum(x[side] for x in depths) / len(depths) for side in ("user", "item"))


torch.manual_seed(0)
train, _, test = RandomSplit(val=0, test=0.2)(SyntheticCommunities(500, 400)[0])
encoder, decoder, sampler = Diffusion(train, width=32, depth=3), DotDecoder(), NegativeSampler()
optimizer = torch.optim.Adam(encoder.parameters(), lr=0.02)

for epoch in range(1, 11):
    for batch in sampler(train, batch_size=1024):
        z_user, z_item = encoder(train)
        pos = decoder(z_user, z_item, torch.stack([batch.users, batch.positives]))
        neg = decoder(z_user, z_item, torch.stack([batch.users, batch.negatives[:, 0]]))
        loss = bpr_loss(pos, neg)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: loss {loss.item():.3f}")

metrics = pyg_rec.evaluate(Model(encoder, decoder), test, k=20)
print(f"Recall@20 {metrics['recall@20']:.3f}")
