"""iALS, RP3beta and Mult-VAE, each beside what it should match.

All settings are chosen on the last tenth of each user's training items. The models are then
refitted, and tested on the published split. On Gowalla, ``ials`` takes turns with ``implicit``, and
``rp3beta`` with ``itemknn``. ``multvae`` trains on Yelp2018, for about 40 minutes of one core.
"""

import time
from collections.abc import Callable
from functools import partial

import pandas as pd
from torch_geometric.data import HeteroData

import pyg_rec
from benchmarks.als import fit_als
from benchmarks.common import arguments, report, tiny_graph
from pyg_rec.api.holdout import aligned_test, hold_out
from pyg_rec.datasets import Gowalla, Yelp2018
from pyg_rec.evaluation.protocols import full_ranking

METRICS = ["recall@20", "ndcg@20"]
MULTVAE = {"lr": 1.5e-3, "anneal": 0.5, "max_epochs": 14}
PUBLISHED_MULTVAE = {"recall@20": 0.0584, "ndcg@20": 0.0450}  # In LightGCN's paper.

fit = partial(pyg_rec.fit, progress=False, on_interrupt="raise")


def timed(call: Callable) -> tuple:
    """Return the result, and the seconds on the clock and of all threads together."""
    start, cpu = time.perf_counter(), time.process_time()
    result = call()
    return result, {"seconds": time.perf_counter() - start, "cpu": time.process_time() - cpu}


def tested(model: pyg_rec.Recommender, test: HeteroData) -> dict:
    metrics = pyg_rec.evaluate(model, test, 20)
    return {name: metrics[name] for name in METRICS}


def ials(train: HeteroData, test: HeteroData, quick: bool) -> pd.DataFrame:
    recipe, held_out, rows = fit(train, "ials").recipe, aligned_test(train, test), []
    print(recipe, flush=True)
    # implicit's confidence is alpha times the weight, and the paper's is 1 more than that.
    theirs = {"factors": recipe.embedding_dim, "alpha": recipe.alpha + 1}
    theirs["regularization"] = recipe.l2
    libraries = {
        "ours": lambda seed: fit(train, recipe, seed=seed)._scorer,
        "implicit": lambda seed: fit_als(train, theirs, recipe.iterations, seed),
    }
    for seed in range(1 if quick else 3):
        for name, library in libraries.items():
            scorer, times = timed(partial(library, seed))
            metrics = full_ranking(scorer, held_out, [20]).means()
            rows.append({"library": name, **{key: metrics[key] for key in METRICS}, **times})
    return pd.DataFrame(rows).groupby("library", sort=False).agg(["mean", "std"])


def rp3beta(train: HeteroData, test: HeteroData, quick: bool) -> pd.DataFrame:
    rows = {}
    for name in ("itemknn", "rp3beta"):
        model = fit(train, name)
        print(model.recipe, flush=True)
        same_size = partial(fit, train, model.recipe, num_neighbors=100)
        rows[name] = {
            "validation ndcg@20": model.history["ndcg@20"].max(),
            **tested(model, test),
            "settings tried": len(model.history),
            **timed(same_size)[1],
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def multvae(train: HeteroData, test: HeteroData, quick: bool) -> pd.DataFrame:
    settings = MULTVAE | ({"max_epochs": 2} if quick else {})
    model, times = timed(partial(fit, train, "multvae", **settings))
    ours = {**tested(model, test), "epochs": model.recipe.epochs, **times}
    return pd.DataFrame.from_dict({"ours": ours, "published": PUBLISHED_MULTVAE}, orient="index")


PARTS = {"ials": (ials, Gowalla), "rp3beta": (rp3beta, Gowalla), "multvae": (multvae, Yelp2018)}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--recipes", nargs="+", choices=PARTS, default=list(PARTS))
    args = parser.parse_args()
    for name in args.recipes:
        measure, dataset = PARTS[name]
        split = hold_out(tiny_graph(), "full", 0)[:2] if args.quick else dataset().published_split()
        report(args.out, f"baselines_{name}", measure(*split, args.quick))


if __name__ == "__main__":
    main()
