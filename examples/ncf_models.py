"""The four models of Neural Collaborative Filtering, each item ranked against 99 others."""

import pyg_rec
from pyg_rec.datasets import SyntheticCommunities

result = pyg_rec.compare(
    SyntheticCommunities(300, 400)[0],
    ["popularity", "ncf-mf", "gmf", "mlp", "neumf"],
    protocol="sampled",
    seeds=2,
    # Fewer and larger steps than the recipes' own, to finish in seconds.
    epochs=8,
    batch_size=1024,
    lr=0.01,
    progress=False,
)
print(result)
result.plot("ncf_models.png")
print("The chart is in ncf_models.png")
