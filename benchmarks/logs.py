"""The next item, the next basket and the next purchase, at k = 10.

Item ids are shuffled, since the published ones count up by first appearance. Beside the published
splits, data with real times has two more: one with the rows of equal times in a random order, and
one that holds out the latest tenth of all rows. Beauty's times are read from a `times.txt` beside
its sequences, which has a user and then the Unix time of each of their items on each line.
"""

import resource
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import HeteroData

import pyg_rec
from benchmarks.common import arguments, report
from pyg_rec.data import EDGE
from pyg_rec.data.graph import with_labels, without_labels
from pyg_rec.datasets import AmazonBeauty, MovieLens
from pyg_rec.datasets.catalogue import named_dataset
from pyg_rec.recipes.two_stage import training
from pyg_rec.transforms import LeaveOneOutSplit, TimeSplit

DATASETS = ("tafeng", "taobao", "staples", "amazon-beauty", "amazon-toys", "ml-1m")
VARIANTS = ("amazon-beauty:features", "amazon-beauty:ties", "amazon-beauty:date")
VARIANTS += ("ml-1m:ties", "ml-1m:date")
METRICS = ("recall@10", "ndcg@10", "repeat_recall@10", "new_recall@10")
Split = tuple[HeteroData, HeteroData]


def staples(num_users: int, num_items: int, heavy_share: float = 0.0) -> Split:
    """Seven in ten rows are a user's own staples. The others come from the user's community."""
    draw, rows = np.random.default_rng(0), []
    for user in range(num_users):
        own = draw.choice(num_items, 12, replace=False)
        community = np.arange(user % 10, num_items, 10)
        for day in range(draw.integers(4, 20)):
            usual = draw.choice(own, 7, p=np.arange(12, 0, -1) / 78)
            rows += [(user, item, day) for item in {*usual, *draw.choice(community, 2)}]
    bulk = draw.integers(num_items, size=int(len(rows) * heavy_share / (1 - heavy_share)))
    rows += [(num_users, item, at // 10) for at, item in enumerate(bulk)]
    frame = pd.DataFrame(rows, columns=["user", "item", "time"])
    graph = pyg_rec.read_interactions(frame, time="time", repeats=True, verbose=False)
    return LeaveOneOutSplit(val=False)(graph)[::2]


def timed_rows(name: str) -> pd.DataFrame:
    if name == "ml-1m":
        edges = MovieLens("1m")[0][EDGE]
        return pd.DataFrame(
            {"user": edges.edge_index[0], "item": edges.edge_index[1], "time": edges.time}
        )
    raw = Path(AmazonBeauty().root) / "raw"
    items, times = ((raw / file).read_text().splitlines() for file in ("Beauty.txt", "times.txt"))
    rows = [
        (user, int(item), int(moment))
        for user, lines in enumerate(zip(items, times, strict=True))
        for item, moment in zip(*(line.split()[1:] for line in lines), strict=True)
    ]
    return pd.DataFrame(rows, columns=["user", "item", "time"])


def split_of(name: str) -> Split:
    name, _, variant = name.partition(":")
    if name == "staples":
        return staples(3000, 2000)
    if variant == "features":
        return AmazonBeauty(features=True).published_split()
    if not variant and name != "ml-1m":
        return named_dataset(name).published_split()
    rows = timed_rows(name)
    rows = rows.sample(frac=1, random_state=0) if variant else rows
    if variant == "date":
        graph = pyg_rec.read_interactions(rows, time="time", verbose=False)
        return TimeSplit(val=0.0, test=0.1)(graph)[::2]
    rows = rows.sort_values("time", kind="stable")[["user", "item"]]
    graph = pyg_rec.read_interactions(rows, ordered=True, verbose=False)
    train, _, test = LeaveOneOutSplit(val=False)(graph)
    pairs = test[EDGE].edge_label_index
    return train, with_labels(test, pairs[:, torch.isin(pairs[1], train[EDGE].edge_index[1])])


def shuffled(train: HeteroData, test: HeteroData, seed: int) -> tuple[HeteroData, HeteroData]:
    order = torch.randperm(train["item"].num_nodes, generator=torch.Generator().manual_seed(seed))
    (users, items), graph = (
        test[EDGE].edge_label_index,
        without_labels(train).subgraph({"item": order}),
    )
    return graph, with_labels(graph, torch.stack([users, order.argsort()[items]]))


def signal_losses(ranker: Any, lists: training.Lists) -> dict[str, float]:
    """The share of validation DCG@10 that a ranker loses without a signal's features.

    The candidates stay as they are, so what a signal adds by proposing is not counted.
    """
    names = [type(one).__name__ for one in ranker.signals for _ in range(one.num_features)]
    names = [name.replace("Start", "Own").removesuffix("Signal") for name in names]
    gains = 1 / torch.arange(2, 12).log2()

    def dcg(without: str) -> float:
        kept = [at for at, name in enumerate(names) if name != without]
        best = training.train_network(lists._replace(features=lists.features[..., kept]), 10, 0)[1]
        return float((lists.hits.gather(1, best).float() @ gains / lists.num_held_out).mean())

    whole, studied = dcg(""), ("Own", "Vote", "Sales", "Conversion", "Sequence", "Content")
    varies = {n for n, sd in zip(names, lists.features[:99].std((0, 1)), strict=True) if sd > 0}
    return {f"without {name}": dcg(name) / whole - 1 for name in studied if name in varies}


def measure(split: Split, recipe: str, seed: int, signals: bool, **settings: Any) -> dict[str, Any]:
    (train, test), start = shuffled(*split, seed), time.process_time()
    with patch.object(training, "train_network", wraps=training.train_network) as trained:
        model = pyg_rec.fit(train, recipe, seed=seed, metric="ndcg@10", progress=False, **settings)
    row = {"recipe": recipe, "chosen": model.recipe.name, "seed": seed}
    row["cpu seconds"] = time.process_time() - start
    metrics = pyg_rec.evaluate(model, test, 10)
    row |= {metric: metrics[metric] for metric in METRICS if metric in metrics}
    row["peak GiB so far"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    if "candidate" in model.history:
        print(model.history.drop(columns=["chosen", "note"]).to_string(index=False), flush=True)
    if signals and model.recipe.name == "two-stage":
        row |= signal_losses(model._scorer, trained.call_args.args[0])
    return row


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--datasets", nargs="*", choices=DATASETS + VARIANTS, default=DATASETS)
    recipes = ["frequent", "transitions", "sequence", "auto"]
    parser.add_argument("--recipes", nargs="+", default=recipes)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--signals", action="store_true", help="what each adds, for the first seed")
    parser.add_argument("--growth", action="store_true", help="ten times the rows; one heavy user")
    args, rows = parser.parse_args(), []

    def add(name: str, *given: Any, **settings: Any) -> None:
        rows.append({"data": name} | measure(*given, **settings))
        print(rows[-1], flush=True)

    every_signal = {"recency": True, "sequence": True}
    if args.quick:
        for recipe in args.recipes:
            brief = {"epochs": 1} if recipe in ("sequence", "auto") else {}
            add("staples", staples(40, 50), recipe, 0, False, **brief)
    for users, heavy in ((500, 0.0), (5000, 0.0), (4500, 0.1)) if args.growth else ():
        split = staples(users, users if not heavy else 5000, heavy)
        add(f"{users} users, heavy share {heavy}", split, "two-stage", 0, False, **every_signal)
    for name in [] if args.quick else args.datasets:
        split = split_of(name)
        for seed in args.seeds:
            for recipe in args.recipes:
                add(name, split, recipe, seed, args.signals and seed == args.seeds[0])
    report(args.out, "logs", pd.DataFrame(rows))


if __name__ == "__main__":
    main()
