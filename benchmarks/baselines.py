"""iALS, RP3beta and Mult-VAE on the published splits, each beside what it should match.

On Gowalla, ``ials`` takes turns with ``implicit``, and ``rp3beta`` is set beside ``itemknn``. Their
settings are chosen on the last tenth of each user's training items, and they are then refitted.
``multvae`` trains on Yelp2018 for a fixed number of epochs, in about 16 minutes of one core.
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
# Scaled from the best on the validation split of one cluster of Yelp2018's users.
MULTVAE = {"lr": 1.5e-3, "anneal": 0.5, "epochs": 14}
SHRINKAGES = None, 300.0, 1000.0  # On Gowalla, the best of itemknn's own grid is its largest.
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
    recipe = fit(train, "ials", embedding_dim=64).recipe
    held_out, rows = aligned_test(train, test), []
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
    candidates = {"itemknn": [{"shrinkage": value} for value in SHRINKAGES], "rp3beta": [{}]}
    for name, settings in candidates.items():
        models = [fit(train, name, **given) for given in settings]
        model = max(models, key=lambda model: model.history["ndcg@20"].max())
        print(model.recipe, flush=True)
        same_size = partial(fit, train, model.recipe, num_neighbors=100)
        rows[name] = {
            "validation ndcg@20": model.history["ndcg@20"].max(),
            **tested(model, test),
            "settings tried": sum(len(model.history) for model in models),
            **timed(same_size)[1],
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def multvae(train: HeteroData, test: HeteroData, quick: bool) -> pd.DataFrame:
    settings = MULTVAE | ({"epochs": 2} if quick else {})
    model, times = timed(partial(fit, train, "multvae", **settings))
    ours = {**tested(model, test), **times}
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
