"""Time and peak memory to build, split, train and rank, on ever larger power-law graphs.

Run ``python -m benchmarks.growth`` on Linux. Each size gets a fresh process, which goes through the
public API, drops the graph once it is split, and keeps all three splits. The fit is two validated
epochs, cut to a few steps each. A peak is the resident memory of the whole process.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import HeteroData

import pyg_rec
from benchmarks.common import arguments, report
from benchmarks.reading import resident_mib
from pyg_rec.data import from_edge_index
from pyg_rec.data.graph import positive_pairs, with_labels
from pyg_rec.data.matrices import seen_matrix
from pyg_rec.evaluation.held_out import HeldOut
from pyg_rec.evaluation.validation import Validation
from pyg_rec.ops.memory import GIB
from pyg_rec.recipes.gradient import GradientRecipe
from pyg_rec.recipes.registry import make_recipe
from pyg_rec.recipes.training_memory import training_needs
from pyg_rec.training.loop import Run
from pyg_rec.transforms import RandomSplit

EDGES_PER_USER, EDGES_PER_ITEM = 50, 200
USER_SKEW, ITEM_SKEW = 0.5, 0.8
RANKED_USERS = 2000
SMALLEST = 400_000  # Edges. With fewer nodes, a batch would take another path.


def graph_size(edges: int) -> tuple[int, int]:
    return edges // EDGES_PER_USER, edges // EDGES_PER_ITEM


def power_law_edges(edges: int, seed: int = 0) -> np.ndarray:
    """Distinct pairs. The r-th node of a side is drawn in proportion to r ** -skew.

    Nodes and edges come in random order, so the cache gets no help from either.
    """
    rng, (users, items) = np.random.default_rng(seed), graph_size(edges)
    user_names, item_names = rng.permutation(users), rng.permutation(items)

    def draw(names: np.ndarray, skew: float, count: int) -> np.ndarray:
        top = (len(names) + 1) ** (1 - skew)
        ranks = rng.uniform(1, top, count) ** (1 / (1 - skew))
        return names.take(ranks.astype(np.int64) - 1, mode="clip")

    keys = np.empty(0, np.int64)
    while len(keys) < edges:
        count = (edges - len(keys)) * 5 // 4 + 100
        drawn = draw(user_names, USER_SKEW, count) * items + draw(item_names, ITEM_SKEW, count)
        keys = np.append(keys, drawn)
        keys.sort()
        keys = keys[np.append(True, keys[1:] != keys[:-1])]
    rng.shuffle(keys)
    return np.array(np.divmod(keys[:edges], items), np.int32)


class Laps:
    """A row for each stretch of work between two calls of ``end``."""

    def __init__(self) -> None:
        self.rows: list[dict[str, str | float]] = []
        self._restart()

    def end(self, stage: str) -> None:
        seconds, cpu = time.perf_counter() - self._wall, time.process_time() - self._cpu
        memory = {"peak": resident_mib("VmHWM") / 1024, "held": resident_mib("VmRSS") / 1024}
        self.rows.append({"stage": stage, "seconds": seconds, "cpu": cpu, **memory})
        self._restart()

    def _restart(self) -> None:
        Path("/proc/self/clear_refs").write_text("5")  # Linux forgets the peak so far.
        self._wall, self._cpu = time.perf_counter(), time.process_time()


def measure(pairs: np.ndarray, name: str, steps: int) -> list[dict[str, str | float]]:
    size, edge_index = graph_size(pairs.shape[1]), torch.from_numpy(pairs.astype(np.int64))
    del pairs
    laps = Laps()
    laps.end("load")
    graph = from_edge_index(edge_index, *size)
    del edge_index
    laps.end("build")
    train, val, _test = RandomSplit(val=0.1, test=0.1, seed=0)(graph)
    del graph
    laps.end("split")

    recipe = make_recipe(name, {"epochs": 2})
    sampler = recipe.batch_sampler()

    def few_steps(*epoch: object) -> Iterator[object]:
        for batch in islice(sampler(*epoch), steps):
            yield batch
            # The first step also builds the adjacency and Adam's state.
            laps.end("prepare" if laps.rows[-1]["stage"] == "split" else "step")

    held_out = positive_pairs(val)
    few = with_labels(val, held_out[:, held_out[0] < RANKED_USERS])
    model = pyg_rec.fit(
        train,
        recipe,
        val=few,
        sampler=few_steps,
        callback=lambda *_: laps.end("validate"),
        progress=False,
    )
    model.recommend([0])
    laps.end("finish")
    model.recommend(np.arange(min(RANKED_USERS, size[0])), k=20)
    laps.end("rank")
    return [lap | {"estimate": estimate(recipe, train)} for lap in laps.rows]


def estimate(recipe: GradientRecipe, graph: HeteroData) -> float:
    """The GiB that ``fit`` asks for, and those of the matrix that it has built by then."""
    with torch.device("meta"):
        model = recipe.build(graph)
    seen = seen_matrix(graph)
    run = Run(validation=Validation(HeldOut(seen, seen, seen)))  # Only its presence counts.
    needs = training_needs(model, graph, recipe, run)[run.device]
    return (needs.total() + sum(part.nbytes for part in seen.csr)) / GIB


def fit_memory(laps: pd.DataFrame) -> pd.DataFrame:
    """GiB above what the process held before the fit."""
    before = laps[laps.stage == "split"].set_index("edges").held
    fit = laps[~laps.stage.isin(["load", "build", "split"])].groupby("edges")
    return pd.DataFrame({"estimated": fit.estimate.first(), "measured": fit.peak.max() - before})


def summary(laps: pd.DataFrame) -> pd.DataFrame:
    """Seconds are the median of a stage's laps. A unit is an edge, or for ranking a score."""
    how = {"seconds": "median", "cpu": "median", "peak": "max", "held": "last"}
    table = laps.groupby(["edges", "stage"], sort=False).agg(how)
    edges, stages = (table.index.get_level_values(level) for level in range(2))
    users, items = graph_size(edges.to_numpy())
    units = np.where(stages == "rank", np.minimum(users, RANKED_USERS) * items, edges)
    table["cpu ns a unit"] = table["cpu"] * 1e9 / units
    return table.rename(columns={"cpu": "cpu seconds", "peak": "peak GiB", "held": "held GiB"})


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--millions", type=float, nargs="+", default=[1, 10, 100], help="of edges")
    parser.add_argument("--recipe", default="lightgcn", help="one that is trained by gradient")
    parser.add_argument("--steps", type=int, default=3, help="in each of the two epochs")
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        measure(power_law_edges(SMALLEST), args.recipe, 1)  # Loads the kernels.
        print(json.dumps(measure(np.load(args.measure), args.recipe, args.steps)))
        return

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "edges.npy")
        command = [sys.executable, "-m", "benchmarks.growth", "--measure", str(path)]
        command += ["--recipe", args.recipe, "--steps", str(args.steps)]
        for edges in [SMALLEST] if args.quick else [round(m * 1e6) for m in args.millions]:
            np.save(path, power_law_edges(edges))
            rows += [{"edges": edges} | lap for lap in json.loads(subprocess.check_output(command))]
    print(f"{args.recipe} on {torch.get_num_threads()} threads")
    report(args.out, "growth", summary(pd.DataFrame(rows)))
    report(args.out, "growth-of-a-fit", fit_memory(pd.DataFrame(rows)))


if __name__ == "__main__":
    main()
