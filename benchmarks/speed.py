"""Training, ranking and memory against peers, all in one run and through the public API.

Our training times are whole calls of ``fit``, with their set-up, sampling and final propagation,
over the number of steps. Rounds are interleaved; a ratio is the median of each round's own.
"""

import json
import math
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from itertools import islice

import numpy as np
import pandas as pd
import torch
from implicit.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits
from torch import Tensor, nn
from torch_geometric.data import HeteroData
from torch_geometric.typing import WITH_TORCH_SCATTER, WITH_TORCH_SPARSE

import pyg_rec
from benchmarks import peers
from benchmarks.common import arguments, interleaved, report, tiny_graph
from pyg_rec.data import EDGE, REV_EDGE
from pyg_rec.datasets import Gowalla, MovieLens
from pyg_rec.nn import LightGCNConv, bpr_loss, l2_loss, normalized_adjacency
from pyg_rec.sampling import NegativeSampler

# A call, and the number of steps or epochs that it makes.
Timed = tuple[Callable[[], object], int]
fit = partial(pyg_rec.fit, progress=False, on_interrupt="raise")


def repeated(step: peers.Step, times: int) -> Timed:
    step()  # The first allocates the optimiser's state.
    return lambda: [step() for _ in range(times)], times


def fitted(graph: HeteroData, recipe: str, batch_size: int, most: int) -> Timed:
    def sampler(*args: object) -> islice:
        return islice(NegativeSampler()(*args), most)

    fit(tiny_graph(), recipe, epochs=1, batch_size=16)  # Compiles.
    steps = min(math.ceil(graph[EDGE].num_edges / batch_size), most)
    return lambda: fit(graph, recipe, epochs=1, sampler=sampler), steps


def own_stack(graph: HeteroData) -> peers.Step:
    """Three ``LightGCNConv`` layers in a user's own loop, with no fusion across them."""
    tables = [
        nn.Parameter(0.1 * torch.randn(graph[side].num_nodes, 64)) for side in ("user", "item")
    ]
    convs, adjacency = (
        [LightGCNConv(normalize=False) for _ in range(3)],
        normalized_adjacency(graph),
    )

    def batches():
        while True:
            yield from NegativeSampler()(graph, 2048)

    stream = batches()

    def loss() -> Tensor:
        batch = next(stream)
        users, items = z_user, z_item = tables
        for conv in convs:
            users, items = (
                conv((items, users), adjacency[REV_EDGE]),
                conv((users, items), adjacency[EDGE]),
            )
            z_user, z_item = z_user + users, z_item + items
        rows = torch.cat([batch.positives, batch.negatives[:, 0]])
        scores = (z_user[batch.users] / 4 * (z_item[rows] / 4).view(2, -1, 64)).sum(2)
        return bpr_loss(*scores) + 1e-4 * l2_loss(tables[0][batch.users], tables[1][rows])

    return peers.stepper(tables, loss)


def add_ons(square: peers.Square, many: int) -> dict[str, Timed]:
    if not (WITH_TORCH_SPARSE and WITH_TORCH_SCATTER):
        print("torch-sparse and torch-scatter are left out: install the sparse extra to time them")
        return {}
    sparse, scatter = square.torch_sparse_product(), square.torch_scatter_product()
    x = torch.randn(square.num_nodes, peers.WIDTH)
    torch.testing.assert_close([sparse(x), scatter(x)], [square.csr_product(x)] * 2)
    return {
        "torch-sparse": repeated(peers.torch_step(square, "lightgcn", sparse), many),
        "torch-scatter": repeated(peers.torch_step(square, "lightgcn", scatter), 2),
    }


def rankers(graph: HeteroData, epochs: int) -> dict[str, Timed]:
    """Both rank the same vectors: trained ones, which we can prune by length, and random ones."""
    seen = csr_matrix((np.ones(graph[EDGE].num_edges, np.float32), graph[EDGE].edge_index.numpy()))
    contenders: dict[str, Timed] = {}
    for name, recipe, settings in (
        ("trained", "lightgcn", {"epochs": epochs}),
        ("random", "mf", {"epochs": 1, "lr": 1e-9, "init_std": 0.1}),
    ):
        model = fit(graph, recipe, **settings)
        with threadpool_limits(1, "blas"):
            peer = AlternatingLeastSquares(64)
        peer.user_factors, peer.item_factors = (
            z.detach().numpy() for z in model.module.encoder(graph)
        )

        def theirs(threads: int, peer: AlternatingLeastSquares = peer) -> None:
            with threadpool_limits(threads, "blas"):
                peer.recommend(np.arange(seen.shape[0]), seen, N=20)

        model.recommend(k=20)
        contenders[f"top 20, {name}"] = (lambda model=model: model.recommend(k=20), 1)
        contenders[f"implicit, {name}"] = (lambda call=theirs: call(1), 1)
        contenders[f"implicit, {name}, threaded BLAS"] = (
            lambda call=theirs: call(torch.get_num_threads()),
            1,
        )
    return contenders


def peak_memory(source: str) -> float:
    """GiB, for a fresh process that loads, splits, validates, refits and evaluates."""
    command = ["fit", source, "--recipe", "lightgcn", "--set", "max_epochs=2", "--json", "--quiet"]
    script = (
        "import atexit, pathlib, re; from pyg_rec.cli import main\n"
        # Not getrusage, whose figure a child inherits from its parent.
        "status = pathlib.Path('/proc/self/status')\n"
        r"atexit.register(lambda: print(re.search(r'VmHWM:\s+(\d+)', status.read_text())[1]))"
        f"\nmain({json.dumps(command)})"
    )
    output = subprocess.run(
        [sys.executable, "-c", script], check=True, stdout=subprocess.PIPE
    ).stdout
    return int(output.split()[-1]) / 2**20


def main() -> None:
    args = arguments(__doc__).parse_args()
    graph = tiny_graph() if args.quick else Gowalla()[0]
    small = tiny_graph() if args.quick else MovieLens("100k")[0]
    square, many = peers.Square(graph), 1 if args.quick else 10
    on_add_ons = add_ons(square, many)
    contenders = {
        "LightGCN step": fitted(graph, "lightgcn", 2048, most=400),
        "PyG's LightGCN": repeated(peers.pyg_lightgcn(square), 1),
        "torch COO": repeated(peers.torch_step(square, "lightgcn", square.coo_product), 2),
        "best plain torch": repeated(
            peers.torch_step(square, "lightgcn", square.csr_product), many
        ),
        **on_add_ons,
        "own stack of layers": repeated(own_stack(graph), 2 * many),
        "NGCF step": fitted(graph, "ngcf", 1024, most=30),
        "NGCF on torch COO": repeated(peers.torch_step(square, "ngcf", square.coo_product), 2),
        "NeuMF epoch": (lambda: fit(small, "neumf", epochs=1), 1),
        "DataLoader loop": (peers.torch_neumf_epoch(small), 1),
        **rankers(graph, epochs=1 if args.quick else 2),
    }
    calls = {name: call for name, (call, _) in contenders.items()}
    units = pd.Series({name: count for name, (_, count) in contenders.items()})
    times = 1000 * interleaved(calls, rounds=1 if args.quick else 5) / units
    for name in (f"implicit, {vectors}" for vectors in ("trained", "random")):
        times[name] = times[[name, f"{name}, threaded BLAS"]].min(axis=1)

    rows = {}
    for ours, theirs in (
        ("LightGCN step", "PyG's LightGCN"),
        ("LightGCN step", "torch COO"),
        ("LightGCN step", "best plain torch"),
        *(("LightGCN step", name) for name in on_add_ons),
        ("own stack of layers", "best plain torch"),
        ("NGCF step", "NGCF on torch COO"),
        ("NeuMF epoch", "DataLoader loop"),
        ("top 20, trained", "implicit, trained"),
        ("top 20, random", "implicit, random"),
    ):
        ratios = times[theirs] / times[ours]
        medians = {"our ms": times[ours].median(), "their ms": times[theirs].median()}
        rows[ours, theirs] = (
            medians | ratios.agg(["median", "min", "max"]).add_suffix(" ratio").to_dict()
        )
    report(args.out, "speed", pd.DataFrame(rows).T)
    if sys.platform == "linux":
        peak = peak_memory("synthetic" if args.quick else "gowalla")
        report(args.out, "memory", pd.DataFrame({"peak GiB": [peak]}, index=["a whole fit"]))


if __name__ == "__main__":
    main()
