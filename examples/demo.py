"""Train LightGCN on synthetic communities, compare it with popularity, and recommend items."""

import pyg_rec
from pyg_rec.datasets import SyntheticCommunities
from pyg_rec.transforms import RandomSplit

dataset = SyntheticCommunities()
print(f"{dataset}, with a tenth held out for testing")
train, val, test = RandomSplit(val=0.1, test=0.1, seed=0)(dataset[0])

popularity = pyg_rec.fit(train, "popularity")
lightgcn = pyg_rec.fit(train, "lightgcn", val=val, epochs=60)
for model in (popularity, lightgcn):
    metrics = pyg_rec.evaluate(model, test, k=20)
    print(
        f"{model.recipe.name:<12}Recall@20 {metrics['recall@20']:.3f}"
        f"  NDCG@20 {metrics['ndcg@20']:.3f}"
    )

print("\nLightGCN's three best new items for two users:")
print(lightgcn.recommend([0, 1], k=3))
