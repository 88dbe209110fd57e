"""``auto`` against tuned baselines, by NDCG@20 on what the ``fit`` command would measure.

That is the published split, or a fifth of each user's interactions. Every baseline is tuned on the
validation split that ``auto`` gets, and refitted. A source is a dataset's name or a table's path;
``NAME:random`` ignores a dataset's times.
"""

import time
import warnings
from pathlib import Path

import pandas as pd
from torch_geometric.data import HeteroData

import pyg_rec
from benchmarks.als import GRID, fit_als, tune_als
from benchmarks.common import arguments, report, tiny_graph
from pyg_rec.api.holdout import aligned_test, hold_out
from pyg_rec.data import from_edge_index
from pyg_rec.data.graph import EDGE, graph_size
from pyg_rec.datasets.catalogue import NAMES, named_dataset
from pyg_rec.evaluation.validation import Validation
from pyg_rec.recipes.holdout import validation_split
from pyg_rec.recipes.search import on_few_users, per_user, standard_error

SOURCES = [f"ml-{name}{way}" for name in ("100k", "latest-small", "1m") for way in ("", ":random")]
BASELINES = ["popularity", "itemknn", "ease", "als"]


def split_of(source: str) -> tuple[HeteroData, HeteroData]:
    """A table's columns follow its path, as in ``orders.csv:customer,sku,date``."""
    name, _, options = source.partition(":")
    if name not in NAMES:
        columns = [int(c) if c.isdecimal() else c for c in options.split(",") if c]
        roles = dict(zip(("user", "item", "time"), columns, strict=False))
        # Ids need only stay distinct, and Latin-1 reads any bytes.
        return hold_out(pyg_rec.read_interactions(name, encoding="latin-1", **roles), "full", 0)[:2]
    dataset = named_dataset(name)
    if dataset.has_published_split:
        return dataset.published_split()
    graph = dataset[0]
    if options == "random":
        graph = from_edge_index(graph[EDGE].edge_index, *graph_size(graph))
    return hold_out(graph, "full", 0)[:2]


def baseline(name: str, train: HeteroData, quick: bool):
    if name != "als":
        return pyg_rec.fit(train, name, progress=False)._scorer
    settings, inner = {key: values[0] for key, values in GRID.items()}, validation_split(train, 0)
    if inner is not None and not quick:
        settings = tune_als(inner[0], on_few_users(Validation(inner[1]), 10_000, 0))
    return fit_als(train, settings)


def measure(train: HeteroData, test: HeteroData, names: list[str], quick: bool) -> dict:
    on_test = Validation(aligned_test(train, test))
    start = time.perf_counter()
    model = pyg_rec.fit(train, on_interrupt="raise", **({"epochs": 1} if quick else {}))
    seconds, ours = time.perf_counter() - start, per_user(on_test, model._scorer)
    theirs = {name: per_user(on_test, baseline(name, train, quick)) for name in names}
    best = max(theirs.values(), key=lambda ndcg: ndcg.mean())
    return {
        "interactions": train[EDGE].num_edges,
        **{name: float(ndcg.mean()) for name, ndcg in theirs.items()},
        "auto": float(ours.mean()),
        "share of best": float(ours.mean() / best.mean()),
        "paired error": standard_error(ours - best),
        "chose": model.recipe.name + ", recency" * getattr(model.recipe, "recency", False),
        "seconds": seconds,
    }


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("sources", nargs="*", default=SOURCES)
    parser.add_argument(
        "--baselines", nargs="+", choices=[*BASELINES, "ials", "rp3beta"], default=BASELINES
    )
    args, rows = parser.parse_args(), {}
    for source in ["tiny"] if args.quick else args.sources:
        with warnings.catch_warnings(action="ignore"):
            split = hold_out(tiny_graph(), "full", 0)[:2] if args.quick else split_of(source)
            rows[Path(source).name] = row = measure(*split, args.baselines, args.quick)
        print(source, row, flush=True)
    report(args.out, "auto", pd.DataFrame.from_dict(rows, orient="index"))


if __name__ == "__main__":
    main()
