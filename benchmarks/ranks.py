"""A training step on one process and on several ranks of this machine: its time and its traffic.

Run ``python -m benchmarks.ranks`` on Linux, with at least two cores and a quiet loopback interface,
whose counter gives the traffic. Each layout is a fresh ``torchrun``, and all take turns.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterable
from itertools import islice

import pandas as pd
import psutil
import torch
from torch_geometric.data import HeteroData

import pyg_rec
from benchmarks.common import arguments, report, tiny_graph
from pyg_rec.datasets import Gowalla
from pyg_rec.sampling import Batch, NegativeSampler

LAYOUTS = [(1, 1), (1, 2), (2, 1)]  # (ranks, threads of each)
STEPS = {"lightgcn": 10, "lightgcn-softmax": 1, "ngcf": 2}  # In an epoch, as it is cut here.
EPOCHS = 4


def step_costs(graph: HeteroData, recipe: str) -> dict[str, float]:
    def few_batches(graph: HeteroData, size: int, generator: torch.Generator) -> Iterable[Batch]:
        return islice(NegativeSampler()(graph, size, generator), STEPS[recipe])

    def fit(epochs: int) -> tuple[pd.Series, int]:
        cut = {"sampler": few_batches} if STEPS[recipe] > 1 else {"batch_size": 2**30}
        before = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
        model = pyg_rec.fit(graph, recipe, epochs=epochs, progress=False, **cut)
        sent = psutil.net_io_counters(pernic=True)["lo"].bytes_sent - before
        return model.history["seconds"], sent

    _, sent_once = fit(1)  # What starting and ending a fit send.
    seconds, sent = fit(1 + EPOCHS)
    return {
        "ms": 1000 * seconds.diff().median() / STEPS[recipe],
        "KiB sent": (sent - sent_once) / (EPOCHS * STEPS[recipe]) / 1024,
    }


def work(quick: bool) -> None:
    graph = tiny_graph() if quick else Gowalla()[0]
    costs = [{"recipe": recipe} | step_costs(graph, recipe) for recipe in STEPS]
    if os.environ["RANK"] == "0":
        print(json.dumps(costs))


def launch(ranks: int, threads: int, quick: bool) -> pd.DataFrame:
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command += ["-m", "benchmarks.ranks", "--worker", *["--quick"] * quick]
    environment = os.environ | {"OMP_NUM_THREADS": str(threads), "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
    return pd.DataFrame(json.loads(done.stdout)).assign(ranks=ranks, threads=threads)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--rounds", type=int, default=1, help="of all layouts")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        work(args.quick)
        return
    layouts = LAYOUTS[-1:] if args.quick else LAYOUTS * args.rounds
    runs = pd.concat([launch(*layout, args.quick) for layout in layouts])
    table = runs.groupby(["recipe", "ranks", "threads"]).median()
    table["speed-up"] = table.groupby("recipe")["ms"].transform("first") / table["ms"]
    report(args.out, "ranks", table)


if __name__ == "__main__":
    main()
