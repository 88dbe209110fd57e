"""Compare the four Neural Collaborative Filtering models, ranking each test item against 99."""

import pyg_rec
from pyg_rec.datasets import SyntheticCommunities

result = pyg_rec.compare(
    SyntheticCommunities(300, 400)[0],
    ["popularity", "ncf-mf", "gmf", "mlp", "neumf"],
    protocol="sampled",
    seeds=2,
    # These give fewer and larger steps than the defaults, so that the script takes seconds.
    epochs=8,
    batch_size=1024,
    lr=0.01,
    progress=False,
)
print(result)
result.plot("ncf_models.png")
print("The chart is in ncf_models.png")
