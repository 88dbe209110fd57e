"""Accuracy against catalogue coverage as ``diversity`` rises, and two stages against one.

MovieLens-100k, each user's interactions split 8:2 at random. No setting is chosen here: the epochs
are fixed, with larger steps than the published ones so that the run takes a minute.
"""

import time

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from torch_geometric.data import HeteroData

import pyg_rec
from benchmarks.common import arguments, report, tiny_graph
from benchmarks.new_data import NCF, K, recall
from pyg_rec.datasets import MovieLens
from pyg_rec.transforms import RandomSplit

LEVELS = (0.0, 0.2, 0.4, 0.5, 0.6, 0.7, 0.8, 1.0)


def alikeness(lists: pd.DataFrame, train: HeteroData, model: pyg_rec.Recommender) -> float:
    """The mean cosine between the genres of two items of a list. No model here sees genres."""
    if "x" not in train["item"]:
        return np.nan
    genres = train["item"].x.numpy()
    genres = genres / np.linalg.norm(genres, axis=1, keepdims=True)
    listed = genres[model.item_ids.get_indexer(lists["item"])].reshape(-1, K, genres.shape[1])
    return float(((listed.sum(1) ** 2).sum(1) - K).mean() / (K * (K - 1)))


def plot(table: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(7, 4.4), layout="constrained")
    axes = figure.subplots()
    for name, rows in table.groupby("model", sort=False):
        points = rows[[f"coverage@{K}", f"recall@{K}"]].droplevel("model")
        (line,) = axes.plot(*points.T.to_numpy(), "o-", markersize=4, label=name)
        for level in points.index.intersection([0.0, 0.5, 0.7, 1.0]):
            offset = {"xytext": (4, 4), "textcoords": "offset points"}
            axes.annotate(f"{level:g}", points.loc[level], size=8, c=line.get_color(), **offset)
    axes.set(xlabel=f"share of the catalogue in any top {K}", ylabel=f"Recall@{K}")
    axes.set_title("Re-ranking by MMR; each label is a value of diversity", size=11)
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def main() -> None:
    args = arguments(__doc__).parse_args()
    graph = tiny_graph() if args.quick else MovieLens("100k")[0]
    train, _, test = RandomSplit(val=0.0, test=0.2, per_user=True)(graph)
    quietly = {"progress": False, "on_interrupt": "raise"}
    lightgcn = pyg_rec.fit(train, "lightgcn", lr=1e-2, epochs=1 if args.quick else 35, **quietly)
    neumf = pyg_rec.fit(train, "neumf", **NCF, epochs=1 if args.quick else 15, **quietly)
    models = {
        "ease": pyg_rec.fit(train, "ease", l2=300, **quietly),
        "lightgcn": lightgcn,
        "neumf": neumf,
        "lightgcn, then neumf": lightgcn.then(neumf, num_candidates=100),
    }
    rows = {}
    for name, model in models.items():
        for level in LEVELS[:: 4 if args.quick else 1]:
            start = time.perf_counter()
            lists = model.recommend(k=K, diversity=level)
            seconds = time.perf_counter() - start
            rows[name, level] = {
                f"recall@{K}": recall(lists, test, model.user_ids),
                f"coverage@{K}": lists["item"].nunique() / len(model.item_ids),
                "genre cosine": alikeness(lists, train, model),
                "seconds": seconds,
            }
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis(["model", "diversity"])
    report(args.out, "diversity", table, plot(table))


if __name__ == "__main__":
    main()
