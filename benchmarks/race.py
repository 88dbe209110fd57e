"""Recall@20 against wall time on Gowalla's published split, for us and for our peers.

Run ``benchmarks.accuracy`` first, with the same ``--out``: its whole commands are drawn too. Every
other point is a fit alone, with no reading, validation or evaluation.

PyG's ``LightGCN`` and the authors' code train the same model on the same batches as our
``lightgcn``. So their curves are ours at their measured time for a step, and end at the paper's
figure after its 1,000 epochs. That is extrapolation, and is drawn dashed and hollow.
"""

import math
import time
from collections.abc import Callable
from functools import partial

import pandas as pd
from matplotlib.figure import Figure
from torch_geometric.data import HeteroData

import pyg_rec
from benchmarks import peers
from benchmarks.accuracy import authors_epoch
from benchmarks.als import GRID, fit_als, tune_als
from benchmarks.common import arguments, interleaved, report, tiny_graph
from pyg_rec.api.holdout import aligned_test
from pyg_rec.data.graph import EDGE
from pyg_rec.datasets import Gowalla
from pyg_rec.evaluation.validation import Validation
from pyg_rec.nn.inference import model_scorer
from pyg_rec.recipes.holdout import hold_out_share, validation_split
from pyg_rec.recipes.search import on_few_users
from pyg_rec.scoring.scorer import Scorer

PAPER_EPOCHS, PAPER_RECALL = 1000, 0.1823
PUBLISHED = {"LightGCN, published": PAPER_RECALL, "SaD, best published": 0.1969}
COLOURS = {
    "lightgcn-softmax": "tab:blue",
    "graph-filter": "tab:green",
    "two-stage": "tab:purple",
    "lightgcn": "tab:cyan",
    "implicit's ALS": "tab:orange",
    "LightGCN authors' code": "tab:red",
    "PyG's LightGCN": "tab:brown",
}


def point(name: str, seconds: float, recall: float, measured: bool = True) -> dict:
    row = {"name": name, "seconds": seconds, "recall@20": recall, "measured": measured}
    print(row, flush=True)
    return row


def timed(name: str, train: Callable[[], Scorer], test_recall: Validation) -> dict:
    start = time.perf_counter()
    scorer = train()
    return point(name, time.perf_counter() - start, test_recall(scorer))


def softmax_scorer(train: HeteroData, epochs: int) -> Scorer:
    return pyg_rec.fit(train, "lightgcn-softmax", epochs=epochs, progress=False)._scorer


def published_lightgcn(train: HeteroData, test_recall: Validation, epochs: int) -> list[dict]:
    scorers = []

    def keep(model, row) -> None:
        scorers.append((row["seconds"], model_scorer(model, train)))

    pyg_rec.fit(train, "lightgcn", epochs=epochs, callback=keep, progress=False)
    curve = [(seconds, test_recall(scorer)) for seconds, scorer in scorers]
    pyg_step = peers.pyg_lightgcn(peers.Square(train))
    step_seconds = interleaved({"step": pyg_step}, 3)["step"].min()
    epoch_seconds = {
        "lightgcn": curve[-1][0] / epochs,
        "LightGCN authors' code": authors_epoch(train),
        "PyG's LightGCN": step_seconds * math.ceil(train[EDGE].num_edges / 2048),
    }
    rows = [point("lightgcn", *reached) for reached in curve]
    for name, each in epoch_seconds.items():
        if name != "lightgcn":
            rows += [point(name, n * each, r, False) for n, (_, r) in enumerate(curve, start=1)]
        rows.append(point(name, PAPER_EPOCHS * each, PAPER_RECALL, False))
    return rows


def draw(points: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(9, 4.8), layout="constrained")
    axes = figure.subplots()
    for label, recall in PUBLISHED.items():
        axes.axhline(recall, color="0.55", linewidth=0.8)
        axes.annotate(label, (0.42, recall + 0.001), xycoords=("axes fraction", "data"), size=8)
    for name, colour in COLOURS.items():
        own = points[points["name"] == name].sort_values("seconds")
        x, y, real = own["seconds"], own["recall@20"], own["measured"]
        axes.plot(x, y, "o--", color=colour, markerfacecolor="white", linewidth=1, markersize=5)
        axes.plot(x[real], y[real], "o-", color=colour, markersize=6, label=name)
    axes.plot([], [], "o--", color="0.3", markerfacecolor="white", label="extrapolated")
    ticks = {"10 s": 10, "1 min": 60, "10 min": 600, "1 hour": 3600, "1 day": 86400}
    axes.set(xscale="log", xlabel="wall time on two CPU cores", ylabel="Recall@20 on Gowalla")
    axes.set_xticks([*ticks.values(), 7 * 86400], [*ticks, "1 week"])
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False, fontsize=9)
    return figure


def main() -> None:
    args = arguments(__doc__).parse_args()
    train, test = (
        hold_out_share(tiny_graph(), 0.2, 0) if args.quick else Gowalla().published_split()
    )
    held_out = aligned_test(train, test)
    test_recall, rows = Validation(held_out, "recall@20"), []
    if not args.quick:
        commands = pd.read_csv(args.out / "accuracy-gowalla.csv").dropna(subset="seconds")
        rows += [point(*row) for row in commands[["recipe", "seconds", "recall@20"]].to_numpy()]
    for epochs in (1,) if args.quick else (3, 10, 30):
        rows.append(timed("lightgcn-softmax", partial(softmax_scorer, train, epochs), test_recall))

    inner_train, validation = validation_split(train, 0)
    grid = {name: values[:1] if args.quick else values for name, values in GRID.items()}
    sample = on_few_users(Validation(validation), 10_000, 0)
    settings = tune_als(
        inner_train, sample, grid | {"factors": (64,)}
    )  # Its tuning is not counted.
    for factors in (8,) if args.quick else (64, 128, 256):
        als = partial(fit_als, train, settings | {"factors": factors})
        rows.append(timed("implicit's ALS", als, test_recall))
    points = pd.DataFrame(rows + published_lightgcn(train, test_recall, 1 if args.quick else 4))
    report(args.out, "race", points, draw(points))


if __name__ == "__main__":
    main()
