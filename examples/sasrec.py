"""Write your own sequence encoder: a small SASRec (arxiv.org/abs/1808.09781)."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from torch import nn

import pyg_rec
from pyg_rec.nn import CosineDecoder, Model, SequenceEncoder
from pyg_rec.recipes import SequenceRecipe
from pyg_rec.transforms import LeaveOneOutSplit


class SASRec(SequenceEncoder):
    def __init__(self, num_items, width, max_length, dropout):
        super().__init__(max_length)
        self.items, self.positions = nn.Embedding(num_items, width), nn.Embedding(max_length, width)
        self.layer = nn.TransformerEncoderLayer(width, 2, 2 * width, dropout, batch_first=True)
        for table in (self.items, self.positions):
            nn.init.normal_(table.weight, std=0.1)

    def encode(self, windows):
        padding = windows.items < 0
        x = (self.items(windows.items.clamp(min=0)) + self.positions.weight) * ~padding[..., None]
        padding[:, -1] = False  # Attention needs one unmasked position, even in an empty history.
        return self.layer(x, src_key_padding_mask=padding)[:, -1]

    def item_embeddings(self):
        return self.items.weight


@pyg_rec.register
@dataclass(frozen=True, kw_only=True)
class SASRecRecipe(SequenceRecipe):
    name = "sasrec"
    embedding_dim: int = 32
    max_length: int = 8

    def build(self, graph):
        encoder = SASRec(graph["item"].num_nodes, self.embedding_dim, self.max_length, self.dropout)
        return Model(encoder, CosineDecoder(self.temperature))


# Synthetic sessions over 400 items. Each item is 1 to 3 places after the previous one.
draw = np.random.default_rng(0)
walks = (draw.integers(400, size=(500, 1)) + draw.integers(1, 4, (500, 10)).cumsum(1)) % 400
rows = pd.DataFrame({"session": np.arange(500).repeat(10), "item": walks.flatten()})
train, _, test = LeaveOneOutSplit(val=False)(
    pyg_rec.read_interactions(rows, user="session", ordered=True)
)

model = pyg_rec.fit(train, "sasrec", epochs=8, lr=0.02, batch_size=256, num_negatives=128)
metrics = pyg_rec.evaluate(model, test)
print(f"Recall@20 {metrics['recall@20']:.3f}")
print(model.recommend_from_history({"visitor": [17, 19, 20]}, k=3))
