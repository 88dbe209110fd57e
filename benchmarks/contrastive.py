"""XSimGCL and DirectAU on Yelp2018 at SELFRec's settings: Recall@20 and NDCG@20.

A small share of the training pairs is held out, and training stops on it. The test metrics are
those of that model, with no refit, so it has learned from a little less data than SELFRec's.
"""

import time
from pathlib import Path

import pandas as pd

import pyg_rec
from benchmarks.common import arguments, report, tiny_graph
from pyg_rec.api.holdout import aligned_test
from pyg_rec.datasets import Yelp2018
from pyg_rec.evaluation.protocols import full_ranking
from pyg_rec.transforms import RandomSplit

METRICS = ["recall@20", "ndcg@20"]
PUBLISHED = {"xsimgcl": (0.0723, 0.0604), "directau": (0.0695, 0.0583)}
EPOCHS = {"xsimgcl": 12, "directau": 16}  # About 25 minutes of one core each.


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--recipes", nargs="*", choices=list(PUBLISHED), default=list(PUBLISHED))
    parser.add_argument("--val-share", type=float, default=0.02)
    parser.add_argument("--patience", type=int, default=8, help="XSimGCL dips in its first epochs")
    parser.add_argument("--max-epochs", type=int, help="by default, 12 and 16")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--checkpoint", type=Path, help="a folder, with a file for each recipe")
    args = parser.parse_args()
    if args.quick:
        whole, _, test = RandomSplit(val=0.0, test=0.2)(tiny_graph())
    else:
        whole, test = Yelp2018().published_split()
    train, val, _ = RandomSplit(val=args.val_share, test=0.0, seed=args.seed)(whole)
    if args.checkpoint is not None:
        args.checkpoint.mkdir(parents=True, exist_ok=True)

    for name in args.recipes:
        start = time.process_time()
        model = pyg_rec.fit(
            train,
            name,
            val=val,
            metric="ndcg@20",
            patience=args.patience,
            max_epochs=2 if args.quick else args.max_epochs or EPOCHS[name],
            seed=args.seed,
            device=args.device,
            checkpoint=args.checkpoint and args.checkpoint / f"{name}.ckpt",
            callback=lambda _, row: print(row, flush=True),
            on_interrupt="raise",
            progress=False,
        )
        row = {"best epoch": model.recipe.epochs, "cpu seconds": time.process_time() - start}
        means = full_ranking(model._scorer, aligned_test(whole, test), [20]).means()
        for metric, published in zip(METRICS, PUBLISHED[name], strict=True):
            row |= {metric: means[metric], f"SELFRec's {metric}": published}
        report(args.out, f"contrastive-{name}", pd.DataFrame([row], index=[name]))


if __name__ == "__main__":
    main()
