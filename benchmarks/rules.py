"""What a shop's rules cost, and how well ``audience`` finds an item's next users.

The cost is for lists for all of Gowalla's users, in CPU seconds. Each user has 20 blocked items:
the ten that they would be given with no rules, and ten at random. Gowalla has no catalogue, so two
columns are made up. ``random`` has nothing to do with taste. ``cluster`` comes from k-means on the
model's item vectors, so a user's best items lie in few groups, and the cap displaces most of them.

Audiences are measured on a random 20% of each user's rows of MovieLens-100k.
"""

import time
import warnings

import numpy as np
import pandas as pd
import torch
from scipy.cluster.vq import kmeans2
from torch_geometric.data import HeteroData

import pyg_rec
from benchmarks.common import arguments, report, tiny_graph
from pyg_rec.data import EDGE
from pyg_rec.data.graph import positive_pairs
from pyg_rec.datasets import Gowalla, MovieLens
from pyg_rec.transforms import RandomSplit

K, CAP, AUDIENCE = 10, 2, 50
RECIPES = {
    "ease": {"l2": 300},
    "itemknn": {},
    "ials": {"embedding_dim": 16, "alpha": 1, "l2": 10},
    "mf": {"epochs": 12, "lr": 0.01, "embedding_dim": 32},
    "lightgcn-softmax": {"epochs": 10, "embedding_dim": 32},
    "two-stage": {"epochs": 10, "embedding_dim": 32},
}


def with_catalogue(model: pyg_rec.Recommender, groups: int) -> pyg_rec.Recommender:
    draw, vectors = np.random.default_rng(0), model._scorer.cosines.vectors.numpy()
    columns = {
        "random": draw.integers(groups, size=len(vectors)),
        "cluster": kmeans2(vectors, groups, minit="points", seed=0)[1],
    }
    with warnings.catch_warnings(action="ignore"):  # That the model does not learn from it.
        return model.update(items=pd.DataFrame({"item": model.item_ids, **columns}))


def costs(graph: HeteroData, groups: int, rounds: int) -> pd.DataFrame:
    settings = {"embedding_dim": 64, "alpha": 10, "l2": 10, "iterations": 3}
    model = with_catalogue(pyg_rec.fit(graph, "ials", **settings, progress=False), groups)
    plain = model.recommend(k=K)
    others = plain.assign(item=np.random.default_rng(1).choice(model.item_ids, len(plain)))
    sent = pd.concat([plain, others])[["user", "item"]]
    cases = {
        "no rules": {},
        "blocks": {"exclude": sent},
        "blocks, cap on random": {"exclude": sent, "max_per": {"random": CAP}},
        "blocks, cap on cluster": {"exclude": sent, "max_per": {"cluster": CAP}},
    }
    seconds, lists = {name: [] for name in cases}, {}
    for rules in cases.values():
        model.recommend(model.user_ids[:100], K, **rules)  # Kernels compile on first use.
    for _ in range(rounds):
        for name, rules in cases.items():
            start = time.process_time()
            lists[name] = model.recommend(k=K, **rules)
            seconds[name].append(time.process_time() - start)
    table = pd.DataFrame(seconds).median().to_frame("CPU seconds")
    table["ratio"] = table["CPU seconds"] / table["CPU seconds"].iloc[0]
    for name, frame in lists.items():
        table.loc[name, "items a list"] = len(frame) / len(model.user_ids)
        kept = frame.merge(lists["blocks"], on=["user", "item"])
        table.loc[name, "share also in blocks"] = len(kept) / len(frame)
    return table


def audiences(graph: HeteroData, recipes: dict[str, dict]) -> pd.DataFrame:
    """The share of an item's held-out users among its 50 best, as a mean over the items."""
    train, _, test = RandomSplit(val=0.0, test=0.2)(graph)
    size = train["user"].num_nodes, train["item"].num_nodes
    had, truth = torch.zeros(2, *size, dtype=torch.bool)
    had[*train[EDGE].edge_index], truth[*positive_pairs(test)] = True, True
    items = (had.any(0) & truth.any(0)).nonzero()[:, 0]

    def recall(scores: torch.Tensor) -> float:
        best = scores.masked_fill(had, -torch.inf)[:, items].topk(AUDIENCE, dim=0).indices
        return float((truth[:, items].gather(0, best).sum(0) / truth[:, items].sum(0)).mean())

    rows = {}
    for name, settings in recipes.items():
        model = pyg_rec.fit(train, name, **settings, progress=False)
        frame = model.audience(model.item_ids[items.numpy()], AUDIENCE)
        listed = torch.zeros(size)
        listed[
            model.user_ids.get_indexer(frame.user), model.item_ids.get_indexer(frame["item"])
        ] = 1
        rows[name] = {
            "audience": recall(listed),
            "by the model's own score": recall(model._scorer.scores(torch.arange(size[0]))),
            "the most active users": recall(had.sum(1, keepdim=True).float().expand(size)),
        }
    return pd.DataFrame(rows).T


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--only", choices=("costs", "audiences"))
    args = parser.parse_args()
    if args.only != "audiences":
        sizes = (tiny_graph(), 10, 1) if args.quick else (Gowalla()[0], 100, 3)
        report(args.out, "rules", costs(*sizes))
    if args.only != "costs":
        graph = tiny_graph() if args.quick else MovieLens("100k")[0]
        recipes = {"ials": RECIPES["ials"]} if args.quick else RECIPES
        report(args.out, "audiences", audiences(graph, recipes))


if __name__ == "__main__":
    main()
