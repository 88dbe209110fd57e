"""LightGCN at depths 0 to 8, averaging all layers or keeping the last alone.

One split of each graph, 8:1:1 at random within each user, and one seed. Each run stops early on
validation, and all share their other settings.
"""

import pandas as pd
from matplotlib.figure import Figure
from torch_geometric.data import HeteroData

import pyg_rec
from benchmarks.common import arguments, report, tiny_graph
from benchmarks.tuning import FAST
from pyg_rec.datasets import MovieLens, SyntheticCommunities
from pyg_rec.transforms import RandomSplit

READOUTS = {"average": lambda depth: None, "last layer": lambda depth: [0] * depth + [1]}


def by_depth(graph: HeteroData, depths: range, max_epochs: int) -> pd.DataFrame:
    train, val, test = RandomSplit(per_user=True)(graph)
    settings = FAST | {"lr": 2e-2, "max_epochs": max_epochs}
    columns = {}
    for readout, alpha in READOUTS.items():
        recipes = {
            str(depth): {"recipe": "lightgcn", "num_layers": depth, "alpha": alpha(depth)}
            for depth in depths
        }
        result = pyg_rec.compare(
            train, recipes, seeds=1, val=val, test=test, k=10, progress=False, **settings
        )
        columns[readout] = result.runs["recall@10"].set_axis(pd.Index(depths, name="depth"))
    return pd.concat(columns, axis=1)


def main() -> None:
    args = arguments(__doc__).parse_args()
    if args.quick:
        tables = {"quick": by_depth(tiny_graph(), range(2), max_epochs=1)}
    else:
        graphs = {"synthetic": SyntheticCommunities()[0], "MovieLens-100k": MovieLens("100k")[0]}
        tables = {name: by_depth(graph, range(9), 300) for name, graph in graphs.items()}

    figure = Figure(figsize=(10, 3.8), layout="constrained")
    panels = figure.subplots(1, len(tables), squeeze=False)[0]
    for axes, (name, table) in zip(panels, tables.items(), strict=True):
        for readout in READOUTS:
            axes.plot(table[readout], marker="o", label=readout)
        axes.set(title=name, xlabel="depth", ylabel="test Recall@10")
        axes.legend(frameon=False)
    report(args.out, "depth", pd.concat(tables, axis=1), figure)


if __name__ == "__main__":
    main()
