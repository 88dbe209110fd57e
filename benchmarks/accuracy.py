"""The fast recipes on a published split: Recall@20 and NDCG@20 over seeds, and their time.

The unit of time is one of the LightGCN authors' epochs: batches of 2,048, on torch COO products.
The first seed runs each recipe as a whole command, in a fresh process, and is timed. Later seeds
fit what the recipes have in common once, which gives the same models sooner.
"""

import json
import math
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd
from torch_geometric.data import HeteroData

from benchmarks import peers
from benchmarks.common import arguments, interleaved, report, tiny_graph
from pyg_rec.api.holdout import aligned_test
from pyg_rec.data.graph import EDGE
from pyg_rec.datasets.catalogue import named_dataset
from pyg_rec.evaluation.protocols import full_ranking
from pyg_rec.evaluation.validation import Validation
from pyg_rec.recipes.holdout import hold_out_share, validation_split
from pyg_rec.recipes.search import on_few_users
from pyg_rec.recipes.selection import RANKER_USERS
from pyg_rec.recipes.two_stage import TwoStageRecipe
from pyg_rec.recipes.two_stage.recipe import Trained
from pyg_rec.scoring.scorer import Scorer
from pyg_rec.training.loop import Run

METRICS = ["recall@20", "ndcg@20"]
COMMANDS = {
    "lightgcn-softmax": ["--recipe", "lightgcn-softmax"],
    "lightgcn-softmax, width 64": ["--recipe", "lightgcn-softmax", "--set", "embedding_dim=64"],
    "graph-filter": ["--recipe", "graph-filter"],
    "two-stage": ["--recipe", "two-stage"],
    "two-stage, recency": ["--recipe", "two-stage", "--set", "recency=true"],
    "auto": [],
}


def authors_epoch(graph: HeteroData, steps: int = 5) -> float:
    """Seconds, from the median of a few steps."""
    square = peers.Square(graph)
    step = peers.torch_step(square, "lightgcn", square.coo_product)
    median = interleaved({"step": step}, steps)["step"].median()
    return median * math.ceil(graph[EDGE].num_edges / 2048)


def command(source: str, flags: list[str], seed: int) -> dict[str, float]:
    line = [sys.executable, "-m", "pyg_rec", "fit", source, *flags, "--seed", str(seed), "--json"]
    start = time.perf_counter()
    output = subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout
    seconds, metrics = time.perf_counter() - start, json.loads(output)["metrics"]
    return {name: metrics[name] for name in METRICS} | {"seconds": seconds}


def sharing_stages(
    train: HeteroData, recipe: TwoStageRecipe, seed: int
) -> Iterator[tuple[str, Scorer]]:
    smaller, held_out = validation_split(train, seed)
    run, validation = Run(seed=seed), Validation(held_out)
    trial = recipe.stages(smaller, replace(run, validation=validation))
    sample = on_few_users(validation, RANKER_USERS, seed)
    final = recipe.assemble(smaller, trial, None).recipe.stages(train, run)
    yield "lightgcn-softmax", final.retriever.scorer
    ranked = recipe.with_new_ranker(smaller, trial, sample, seed)[0]
    yield "two-stage", ranked.recipe.assemble(train, final, Trained.of(ranked.scorer)).scorer


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--dataset", choices=("gowalla", "yelp2018"), default="gowalla")
    parser.add_argument("--commands", nargs="*", choices=list(COMMANDS), default=list(COMMANDS))
    parser.add_argument("--later-seeds", nargs="*", type=int, default=[1, 2])
    args = parser.parse_args()
    recipe, rows = TwoStageRecipe(), []
    if args.quick:
        graph = tiny_graph()
        graph.ordered, args.commands, args.later_seeds = True, [], [1]
        (train, test), recipe = hold_out_share(graph, 0.2, 0), replace(recipe, epochs=2)
    else:
        train, test = named_dataset(args.dataset).published_split()

    def record(row: dict) -> None:
        rows.append(row)
        print(row, flush=True)

    for label in args.commands:
        before = authors_epoch(train)
        row = command(args.dataset, COMMANDS[label], seed=0)
        unit = (before + authors_epoch(train)) / 2
        record({"recipe": label, "seed": 0, **row, "unit": unit, "units": row["seconds"] / unit})
    held_out = aligned_test(train, test)
    for seed in args.later_seeds:
        for label, scorer in sharing_stages(train, recipe, seed):
            means = full_ranking(scorer, held_out, [20]).means()
            record({"recipe": label, "seed": seed} | {name: means[name] for name in METRICS})
    runs = pd.DataFrame(rows).set_index("recipe")
    report(args.out, f"accuracy-{args.dataset}", runs)
    print(runs[METRICS].groupby(level=0, sort=False).agg(["mean", "std"]).round(4))


if __name__ == "__main__":
    main()
