"""Popularity, MF, the mean GNN, NGCF and LightGCN on MovieLens-100k, by full ranking.

One split, 8:1:1 at random within each user. Each model's L2, and MF's width too, is chosen on
validation; then each is trained from five seeds.
"""

import numpy as np
import pandas as pd

import pyg_rec
from benchmarks.common import arguments, report, tiny_graph
from benchmarks.tuning import FAST, tuned
from pyg_rec.datasets import MovieLens
from pyg_rec.transforms import RandomSplit

SEARCHES = {
    "mf": ({"lr": 1e-2}, {"embedding_dim": (32, 64, 128), "l2": (5e-3, 1e-2, 2e-2)}),
    "mean-gnn": ({"lr": 5e-3}, {"l2": (1e-4, 1e-3, 1e-2)}),
    "ngcf": ({"lr": 5e-3}, {"l2": (1e-3, 1e-2, 1e-1)}),
    "lightgcn": ({"lr": 2e-2}, {"l2": (1e-4, 3e-4, 1e-3)}),
}


def main() -> None:
    args = arguments(__doc__).parse_args()
    graph = tiny_graph() if args.quick else MovieLens("100k")[0]
    train, val, test = RandomSplit(per_user=True)(graph)
    shared = FAST | ({"max_epochs": 1} if args.quick else {})
    recipes, chosen = {"popularity": {}}, {}
    for name, (fixed, grid) in SEARCHES.items():
        if args.quick:
            grid = {setting: values[:1] for setting, values in grid.items()}
        chosen[name], _ = tuned(train, val, {"recipe": name, **shared, **fixed}, grid)
        recipes[name] = shared | fixed | chosen[name]
    seeds = 2 if args.quick else 5
    result = pyg_rec.compare(train, recipes, seeds=seeds, val=val, test=test, k=10, progress=False)

    recall = result.table["recall@10"]
    best = recall.loc[recall["mean"].idxmax()]
    margin = best["mean"] - recall["mean"]
    table = recall.add_prefix("recall@10 ").assign(
        behind_best=margin,
        in_spreads=margin / np.hypot(best["std"], recall["std"]),
        parameters=result.table["parameters", "mean"].astype(int),
        seconds=result.table["seconds", "mean"],
        chosen=pd.Series(chosen),
    )
    report(args.out, "encoders", table, result.plot())


if __name__ == "__main__":
    main()
