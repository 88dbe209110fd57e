"""The next item, the next basket and the next purchase, on their published splits, at k = 10.

Item ids are shuffled, since the published ones count up by first appearance.
"""

import resource
import time

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import HeteroData

import pyg_rec
from benchmarks.common import arguments, report
from pyg_rec.data import EDGE
from pyg_rec.data.graph import with_labels, without_labels
from pyg_rec.datasets.catalogue import named_dataset
from pyg_rec.transforms import LeaveOneOutSplit

DATASETS = ("tafeng", "taobao", "staples", "amazon-beauty", "amazon-toys")
METRICS = ("recall@10", "ndcg@10", "repeat_recall@10", "new_recall@10")


def staples(num_users: int, num_items: int) -> tuple[HeteroData, HeteroData]:
    """Seven in ten rows are a user's own staples. The others come from the user's community."""
    draw, rows = np.random.default_rng(0), []
    for user in range(num_users):
        own, community = (
            draw.choice(num_items, 12, replace=False),
            np.arange(user % 10, num_items, 10),
        )
        for day in range(draw.integers(4, 20)):
            usual = draw.choice(own, 7, p=np.arange(12, 0, -1) / 78)
            rows += [(user, item, day) for item in {*usual, *draw.choice(community, 2)}]
    frame = pd.DataFrame(rows, columns=["user", "item", "time"])
    graph = pyg_rec.read_interactions(frame, time="time", repeats=True, verbose=False)
    return LeaveOneOutSplit(val=False)(graph)[::2]


def shuffled(train: HeteroData, test: HeteroData, seed: int) -> tuple[HeteroData, HeteroData]:
    order = torch.randperm(train["item"].num_nodes, generator=torch.Generator().manual_seed(seed))
    (users, items), graph = (
        test[EDGE].edge_label_index,
        without_labels(train).subgraph({"item": order}),
    )
    return graph, with_labels(graph, torch.stack([users, order.argsort()[items]]))


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--datasets", nargs="+", choices=DATASETS, default=DATASETS)
    parser.add_argument(
        "--recipes", nargs="+", default=["frequent", "transitions", "sequence", "auto"]
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    args, rows = parser.parse_args(), []
    for name in ["staples"] if args.quick else args.datasets:
        if name == "staples":
            split = staples(*((40, 50) if args.quick else (3000, 2000)))
        else:
            split = named_dataset(name).published_split()
        for seed in args.seeds:
            train, test = shuffled(*split, seed)
            for recipe in args.recipes:
                brief = {"epochs": 1} if args.quick and recipe in ("sequence", "auto") else {}
                start = time.process_time()
                model = pyg_rec.fit(
                    train, recipe, seed=seed, metric="ndcg@10", progress=False, **brief
                )
                row = {"data": name, "recipe": recipe, "chosen": model.recipe.name, "seed": seed}
                row["cpu seconds"] = time.process_time() - start
                metrics = pyg_rec.evaluate(model, test, 10)
                row |= {metric: metrics[metric] for metric in METRICS if metric in metrics}
                row["peak GiB so far"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
                rows.append(row)
                print(row, flush=True)
    report(args.out, "logs", pd.DataFrame(rows))


if __name__ == "__main__":
    main()
