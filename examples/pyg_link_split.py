"""Train NGCF on a split from PyG's ``RandomLinkSplit``, using that split's negatives."""

from torch_geometric import seed_everything
from torch_geometric.transforms import RandomLinkSplit

import pyg_rec
from pyg_rec.data import EDGE, REV_EDGE
from pyg_rec.datasets import SyntheticCommunities
from pyg_rec.nn import NGCF, DotDecoder, Model, binary_loss
from pyg_rec.sampling import NegativeSampler

seed_everything(0)
split = RandomLinkSplit(
    num_val=0.1,
    num_test=0.1,
    neg_sampling_ratio=4.0,
    edge_types=EDGE,
    rev_edge_types=REV_EDGE,  # Without it, held-out edges stay in the reverse direction.
)
train, val, test = split(SyntheticCommunities(500, 400)[0])

model = pyg_rec.fit(
    train,
    Model(NGCF(500, 400, embedding_dim=16, num_layers=2), DotDecoder()),
    val=val,
    loss=binary_loss,
    sampler=NegativeSampler(by="pair", use_labels=True),  # Use the pairs labelled 0.
    epochs=6,
    lr=0.01,
)
metrics = pyg_rec.evaluate(model, test, k=20)
print(f"Recall@20 {metrics['recall@20']:.3f}")
