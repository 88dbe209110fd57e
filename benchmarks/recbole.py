"""BPR, NGCF and LightGCN on MovieLens-1M, under the protocol of RecBole-GNN's results page.

Ratings of 3 or more, split 8:1:1 at random within each user; edges drawn uniformly in batches of
4,096; Xavier initialisation; at most 500 epochs, stopping after 10 without a better validation
MRR@10.

NGCF and LightGCN take the largest learning rate of the ranges that the page searched. The smaller
ones that it chose take several times as many epochs; ``--published-rates`` uses those, and
``--patience 11`` waits as long as RecBole's trainer does.
``--rounded-down`` holds out RecBole's own number of items for each user, which is a little lower.
"""

from dataclasses import dataclass

import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData

import pyg_rec
from benchmarks.common import arguments, report, tiny_graph
from pyg_rec.data import EDGE
from pyg_rec.datasets import MovieLens
from pyg_rec.nn import Model
from pyg_rec.recipes.bpr import NGCFRecipe
from pyg_rec.sampling import NegativeSampler
from pyg_rec.transforms import RandomSplit
from pyg_rec.transforms.per_user import tail_masks, user_degrees

METRICS = ["recall@10", "ndcg@10"]
PUBLISHED = {"mf": (0.1776, 0.2401), "ngcf": (0.1814, 0.2508), "lightgcn": (0.1861, 0.2538)}
SETTINGS = {
    "mf": {"lr": 1e-3, "l2": 0.0},
    # Its L2 term there is a norm, not a square, over the batch size: next to nothing.
    "ngcf": {"lr": 1e-3, "l2": 0.0, "message_dropout": 0.0},
    "lightgcn": {"lr": 5e-3, "l2": 1e-4},
}
PUBLISHED_RATES = {"ngcf": {"lr": 2e-4}, "lightgcn": {"lr": 2e-3}}


class RoundedDownSplit(RandomSplit):
    """RecBole's counts. A user with 19 items holds out 1 and 1, where we would hold out 3 or 4."""

    def _held_out(self, graph: HeteroData) -> tuple[Tensor, Tensor]:
        degrees, generator = user_degrees(graph), torch.Generator().manual_seed(self.seed)
        tenth = (degrees // 10).clamp(min=1)
        order = torch.randperm(graph[EDGE].num_edges, generator=generator)
        return tail_masks(graph, order, tenth * (degrees > 2), tenth * (degrees > 1))


@dataclass(frozen=True, kw_only=True)
class UnitLayerNGCF(NGCFRecipe):
    """RecBole-GNN's form, in which the next layer too gets a layer's output at unit length."""

    normalize_output: bool = False

    def build(self, graph: HeteroData) -> Model:
        model = super().build(graph)
        for layer in model.encoder.convs:
            layer.register_forward_hook(lambda _, __, out: {s: F.normalize(out[s]) for s in out})
        return model


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--recipes", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--published-rates", action="store_true")
    parser.add_argument("--rounded-down", action="store_true")
    parser.add_argument("--unit-layers", action="store_true", help="RecBole-GNN's form of NGCF")
    parser.add_argument("--patience", type=int, default=10)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    rates = PUBLISHED_RATES if args.published_rates else {}
    graph = tiny_graph() if args.quick else MovieLens("1m", min_rating=3)[0]
    split = RoundedDownSplit() if args.rounded_down else RandomSplit(per_user=True)
    train, val, test = split(graph)
    recipes = {name: SETTINGS[name] | rates.get(name, {}) for name in args.recipes}
    if args.unit_layers and "ngcf" in recipes:
        recipes["ngcf"]["recipe"] = UnitLayerNGCF()
    result = pyg_rec.compare(
        train,
        recipes,
        seeds=1,
        val=val,
        test=test,
        k=10,
        metric="mrr@10",
        sampler=NegativeSampler(by="edge"),
        batch_size=4096,
        init_std=None,
        max_epochs=2 if args.quick else 500,
        patience=args.patience,
        device=args.device,
        progress=not args.quick,
    )
    ours = result.runs.set_index("recipe")
    published = pd.DataFrame(PUBLISHED, index=METRICS).T.loc[ours.index]
    table = pd.concat(
        [
            ours[METRICS],
            published.add_prefix("published "),
            (ours[METRICS] / published).add_prefix("ratio of "),
            result.history.groupby("recipe").epoch.max().rename("epochs"),
            result.history.groupby("recipe")["mrr@10"].max().rename("validation mrr@10"),
            ours.seconds,
        ],
        axis=1,
    )
    figure = result.plot(metrics=METRICS)
    for axes, metric in zip(figure.axes, METRICS, strict=False):
        axes.plot(published[metric], [row - 0.3 for row in range(len(published))], "kv")
        axes.set_xlabel(f"test {metric} (▼ published)")
    report(args.out, "recbole", table, figure)


if __name__ == "__main__":
    main()
