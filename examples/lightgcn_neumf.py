"""Combine an encoder and a decoder from different papers: LightGCN and NeuMF."""

import torch

import pyg_rec
from pyg_rec.datasets import SyntheticCommunities
from pyg_rec.nn import LightGCN, Model, NeuMFDecoder, bpr_loss
from pyg_rec.transforms import RandomSplit

torch.manual_seed(0)
train, val, test = RandomSplit(val=0.1, test=0.1)(SyntheticCommunities(500, 400)[0])

# NeuMF gives the first 16 columns to its GMF branch, and the other 32 to its MLP.
encoder = LightGCN(500, 400, embedding_dim=16 + 32, num_layers=2)
decoder = NeuMFDecoder(gmf_dim=16, mlp_dim=32)
model = pyg_rec.fit(train, Model(encoder, decoder), val=val, loss=bpr_loss, epochs=15, lr=0.02)

metrics = pyg_rec.evaluate(model, test, k=20)
print(f"Recall@20 {metrics['recall@20']:.3f}")
print(model.recommend([0, 1], k=3))
