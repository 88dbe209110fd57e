"""Each loss with each kind of negative: matrix factorisation on MovieLens-100k, by full ranking.

One split, 8:1:1 at random within each user, and one seed. Every run has eight negatives for each
positive, and its own L2 chosen on validation.
"""

from itertools import product

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

import pyg_rec
from benchmarks.common import arguments, report, tiny_graph
from benchmarks.tuning import FAST, tuned
from pyg_rec.datasets import MovieLens
from pyg_rec.sampling import NegativeSampler
from pyg_rec.transforms import RandomSplit

# The losses differ in scale, WARP's most, and so do the L2 weights that suit them.
L2 = {
    "binary": (1e-2, 2e-2, 4e-2),
    "bpr": (1e-2, 2e-2, 4e-2),
    "warp": (0.1, 0.3, 0.6),
    "softmax": (3e-2, 6e-2, 0.12),
}
SAMPLERS = {
    "uniform": NegativeSampler(8),
    "popularity": NegativeSampler(8, popularity=0.75),
    "hardest of 4": NegativeSampler(8, hardest_of=4),
}


def main() -> None:
    args = arguments(__doc__).parse_args()
    graph = tiny_graph() if args.quick else MovieLens("100k")[0]
    train, val, test = RandomSplit(per_user=True)(graph)
    shared = FAST | {"recipe": "mf", "lr": 1e-2} | ({"max_epochs": 1} if args.quick else {})
    rows = {}
    for loss, negatives in product(L2, SAMPLERS):
        fixed = shared | {"loss": loss, "sampler": SAMPLERS[negatives]}
        chosen, model = tuned(train, val, fixed, {"l2": L2[loss][: 1 if args.quick else None]})
        rows[loss, negatives] = pyg_rec.evaluate(model, test, k=10) | chosen
    table = pd.DataFrame(rows).T[
        ["recall@10", "ndcg@10", "coverage@10", "popularity@10", "gini@10", "l2"]
    ]

    colors = {loss: f"C{index}" for index, loss in enumerate(L2)}
    markers = dict(zip(SAMPLERS, "os^", strict=True))
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    for (loss, negatives), row in table.iterrows():
        axes.plot(row["coverage@10"], row["recall@10"], markers[negatives], c=colors[loss], ms=8)
    key = [Line2D([], [], c=color, lw=6, label=loss) for loss, color in colors.items()]
    key += [Line2D([], [], c="gray", marker=m, ls="", label=name) for name, m in markers.items()]
    figure.legend(handles=key, frameon=False, loc="outside right upper")
    axes.set(xlabel="coverage@10", ylabel="test Recall@10")
    report(args.out, "losses", table, figure)


if __name__ == "__main__":
    main()
