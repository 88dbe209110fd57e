"""Training steps on a GPU against plain torch, and whole fits; or the paper's whole recipe.

Our steps are timed inside ``fit``, with their sampling and each epoch's capture. The peers' batches
are drawn in advance. With ``--paper``, the recipe trains for its fixed number of epochs with no
validation, and the test split is read once, at the end.
"""

import math
import time
from collections.abc import Callable
from functools import partial

import pandas as pd
import torch
from matplotlib.figure import Figure
from torch_geometric.data import HeteroData

import pyg_rec
from benchmarks.common import arguments, report, tiny_graph
from benchmarks.peers import MODELS, Square, torch_step
from pyg_rec.data import EDGE
from pyg_rec.datasets import Gowalla, Yelp2018
from pyg_rec.nn import bpr_loss
from pyg_rec.recipes.registry import make_recipe
from pyg_rec.transforms import RandomSplit

DATASETS = {"gowalla": Gowalla, "yelp2018": Yelp2018}
METRICS = ["recall@20", "ndcg@20"]
PUBLISHED = {
    ("gowalla", "lightgcn"): (0.1823, 0.1555),
    ("gowalla", "ngcf"): (0.1569, 0.1327),
    ("yelp2018", "lightgcn"): (0.0639, 0.0525),
    ("yelp2018", "ngcf"): (0.0579, 0.0477),
}
fit = partial(pyg_rec.fit, progress=False, on_interrupt="raise")


def our_step(graph: HeteroData, recipe: str, device: torch.device, **settings: object) -> float:
    """Seconds for a step of the second epoch. The first builds the adjacency."""
    model = fit(graph, recipe, epochs=2, device=device, **settings)
    steps = math.ceil(graph[EDGE].num_edges / model.recipe.batch_size)
    return model.history.seconds.diff()[1] / steps


def peer_step(step: Callable[[], None], device: torch.device, times: int) -> float:
    wait = torch.get_device_module(device).synchronize
    wait()
    start = time.perf_counter()
    for _ in range(times):
        step()
    wait()
    return (time.perf_counter() - start) / times


def step_times(graph: HeteroData, recipe: str, device: torch.device, quick: bool) -> pd.DataFrame:
    ours = partial(our_step, graph, recipe, device)
    contenders = {
        "fit": ours,
        "fit, with a loss of the user's": partial(ours, loss=lambda pos, neg: bpr_loss(pos, neg)),
    }
    square = Square(graph, device)
    step_on = partial(torch_step, square, recipe)
    peers = {"torch COO": step_on(square.coo_product), "torch CSR": step_on(square.csr_product)}
    if device.type == "cuda":
        peers["torch CSR, in a CUDA graph"] = step_on(square.csr_product, captured=True)
    for name, step in peers.items():
        contenders[name] = partial(peer_step, step, device, 2 if quick else 50)
    rounds = pd.DataFrame(
        {name: timed() for name, timed in contenders.items()} for _ in range(1 if quick else 3)
    )
    ratios = rounds.div(rounds["fit"], axis=0)
    columns = {"ms a step": 1000 * rounds.median(), "times fit": ratios.median()}
    return pd.DataFrame(columns | {"least": ratios.min(), "most": ratios.max()})


def fit_times(
    train: HeteroData, test: HeteroData, device: torch.device, quick: bool
) -> pd.DataFrame:
    """The second of two fits, so that kernels are compiled and the card's memory is claimed."""
    rows, brief = {}, {"epochs": 2} if quick else {}
    # With its popularity set, lightgcn-softmax has nothing to choose, and so trains once.
    for recipe, settings in {"lightgcn-softmax": {"popularity": 0.9}, "two-stage": {}}.items():
        settings = {"epochs": make_recipe(recipe, {}).max_epochs} | settings | brief
        for _ in range(2):
            start = time.perf_counter()
            model = fit(train, recipe, device=device, **settings)
            seconds = time.perf_counter() - start
        metrics = pyg_rec.evaluate(model, test, k=20)
        rows[recipe] = {name: metrics[name] for name in METRICS}
        rows[recipe] |= {"seconds to fit": seconds, "in epochs": model.history.seconds.iloc[-1]}
    return pd.DataFrame.from_dict(rows, orient="index")


def paper_recipe(
    train: HeteroData, test: HeteroData, recipe: str, device: torch.device, epochs: int
) -> tuple[dict[str, float], pd.DataFrame]:
    start = time.perf_counter()
    model = fit(train, recipe, epochs=epochs, device=device)
    trained = time.perf_counter()
    metrics = pyg_rec.evaluate(model, test, k=20)
    seconds = {"seconds to fit": trained - start, "to evaluate": time.perf_counter() - trained}
    return {name: metrics[name] for name in METRICS} | {"epochs": epochs} | seconds, model.history


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--dataset", choices=DATASETS, default="gowalla")
    parser.add_argument("--recipe", choices=MODELS, default="lightgcn")
    parser.add_argument("--paper", action="store_true", help="train the whole published recipe")
    parser.add_argument("--device", type=torch.device, help="cuda, or cpu with --quick")
    args = parser.parse_args()
    device = args.device or torch.device("cpu" if args.quick else "cuda")
    name = f"gpu-{args.dataset}-{args.recipe}"
    if args.quick:
        train, _, test = RandomSplit(val=0, test=0.2)(tiny_graph())
    else:
        train, test = DATASETS[args.dataset]().published_split()
    fit(tiny_graph(), args.recipe, epochs=1, device=device)  # Compiles.
    if device.type == "cuda":
        print(torch.cuda.get_device_name(device), "with torch", torch.__version__)

    if args.quick or not args.paper:
        report(args.out, f"{name}-step", step_times(train, args.recipe, device, args.quick))
        report(args.out, f"gpu-{args.dataset}-fits", fit_times(train, test, device, args.quick))
    if args.quick or args.paper:
        epochs = 2 if args.quick else make_recipe(args.recipe, {}).max_epochs
        ours, history = paper_recipe(train, test, args.recipe, device, epochs)
        published = dict(zip(METRICS, PUBLISHED[args.dataset, args.recipe], strict=True))
        figure = Figure(figsize=(5, 3), layout="constrained")
        figure.subplots().set(xlabel="epoch", ylabel="training loss", yscale="log")
        figure.axes[0].plot(history.epoch, history.loss)
        report(args.out, name, pd.DataFrame([ours, published], ["ours", "published"]), figure)


if __name__ == "__main__":
    main()
