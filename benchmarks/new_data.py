"""Fold-in and ``update`` against a full refit, by Recall@20 on MovieLens-100k.

Each user's interactions are split 8:1:1 at random. The full fit sees all training rows, and
validation chooses its epochs or settings, which the other fits then share.

* Fold-in: a quarter of the users are left out of the fit. They are then given by their history,
  and measured against what the full fit gives those same users.
* Update: a tenth of the users, 5% of the items and 5% of the other rows are left out of the fit,
  and then added. All users are measured. The refit that is timed runs no validation.

To finish in minutes, the gradient recipes use larger steps than their published ones.
"""

import time

import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

import pyg_rec
from benchmarks.common import arguments, report, tiny_graph
from pyg_rec._registry import registered
from pyg_rec.data.graph import EDGE, ITEM, USER, build_graph, graph_size, positive_pairs
from pyg_rec.data.ids import IdMap
from pyg_rec.datasets import MovieLens
from pyg_rec.recipes.gradient import GradientRecipe
from pyg_rec.transforms import RandomSplit

K = 20
RECIPES = registered("recipe")
# `auto` ends as one of the others, and `content` needs tables, as in new_items.py.
EVERY_RECIPE = [name for name in RECIPES if name not in ("auto", "content")]
NCF = {"batch_size": 1024, "lr": 2e-3}
SETTINGS = {
    "mf": {"lr": 3e-3, "max_epochs": 60},
    "lightgcn": {"lr": 1e-2, "max_epochs": 50},
    "ngcf": {"lr": 5e-3, "batch_size": 8192, "max_epochs": 30},
    "mean-gnn": {"lr": 5e-3, "batch_size": 4096, "max_epochs": 50},
    **dict.fromkeys(("ncf-mf", "gmf", "mlp", "neumf", "neumf-pretrained"), NCF),
}


def table_of(graph: HeteroData, pairs: Tensor) -> HeteroData:
    """A graph that knows only the ids in ``pairs``, as one read from a file of them would."""
    (users, rows), (items, columns) = (side.unique(return_inverse=True) for side in pairs)
    user_ids, item_ids = IdMap.of(graph, USER).ids[users], IdMap.of(graph, ITEM).ids[items]
    return build_graph(torch.stack([rows, columns]), IdMap(user_ids), IdMap(item_ids))


def recall(lists: pd.DataFrame, held_out: HeteroData, measured: pd.Index) -> float:
    """Recall@K of longer ``lists``, once the validation items that test excludes are dropped."""
    users, items = IdMap.of(held_out, USER).ids, IdMap.of(held_out, ITEM).ids

    def named(pairs: Tensor) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([users[pairs[0]], items[pairs[1]]])

    listed = lists.set_index(["user", "item"])
    listed = listed[~listed.index.isin(named(held_out[EDGE].edge_index))].groupby("user").head(K)
    truth = named(positive_pairs(held_out))
    found = pd.Series(truth.isin(listed.index), truth.get_level_values(0))
    return found.groupby(level=0).mean().reindex(measured).mean()


def measure(name: str, splits: tuple[HeteroData, ...], on: str, seed: int, quick: bool) -> dict:
    train, val, test = splits
    held_out, edges = {"val": val, "test": test}[on], train[EDGE].edge_index
    generator = torch.Generator().manual_seed(seed)
    user_draw, item_draw, row_draw = (
        torch.rand(count, generator=generator) for count in (*graph_size(train), edges.size(1))
    )
    is_guest = user_draw[edges[0]] < 0.25
    is_new = (user_draw[edges[0]] < 0.1) | (item_draw[edges[1]] < 0.05) | (row_draw < 0.05)
    trained = issubclass(RECIPES[name], GradientRecipe)
    settings = {"epochs": 1} if quick and trained else SETTINGS.get(name, {})
    quietly = {"seed": seed, "progress": False, "on_interrupt": "raise"}

    recipe = RECIPES[name](**settings)
    if recipe.has_open_choices:
        recipe = pyg_rec.fit(train, recipe, val=val, **quietly).recipe
    without_guests = pyg_rec.fit(table_of(train, edges[:, ~is_guest]), recipe, **quietly)
    old = pyg_rec.fit(table_of(train, edges[:, ~is_new]), recipe, **quietly)
    guests, new_rows = table_of(train, edges[:, is_guest]), table_of(train, edges[:, is_new])
    start = time.process_time()
    full = pyg_rec.fit(train, recipe, **quietly)
    between = time.process_time()
    updated = old.update(new_rows, seed=seed, progress=False)
    end = time.process_time()

    measured, everyone, depth = IdMap.of(guests, USER).ids, full.user_ids, 10 * K
    return {
        "epochs": getattr(recipe, "epochs", None),
        "guests, full fit": recall(full.recommend(measured, depth), held_out, measured),
        "fold-in": recall(without_guests.recommend_from_history(guests, depth), held_out, measured),
        "refit": recall(full.recommend(k=depth), held_out, everyone),
        "update": recall(updated.recommend(k=depth), held_out, everyone),
        "refit (CPU s)": between - start,
        "update (CPU s)": end - between,
    }


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--recipes", nargs="+", choices=list(RECIPES))
    parser.add_argument("--on", choices=("val", "test"), default="test")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    names = args.recipes or (["itemknn", "lightgcn", "neumf"] if args.quick else EVERY_RECIPE)
    graph = tiny_graph() if args.quick else MovieLens("100k")[0]
    splits = RandomSplit(val=0.1, test=0.1, seed=args.seed, per_user=True)(graph)
    rows = {name: measure(name, splits, args.on, args.seed, args.quick) for name in names}
    table = pd.DataFrame.from_dict(rows, orient="index")
    table.insert(3, "fold-in share", table["fold-in"] / table["guests, full fit"])
    table.insert(6, "update share", table["update"] / table["refit"])
    table["time share"] = table["update (CPU s)"] / table["refit (CPU s)"]
    report(args.out, "new_data", table)


if __name__ == "__main__":
    main()
