"""New and known items in one list: CiteULike-a, with and without its titles."""

import time

import pandas as pd
import torch

import pyg_rec
from benchmarks.common import arguments, report, tiny_graph
from pyg_rec.data import EDGE
from pyg_rec.data.attributes import Attributes
from pyg_rec.data.graph import with_labels
from pyg_rec.datasets import CiteULike
from pyg_rec.datasets.base import add_table
from pyg_rec.transforms import ColdStartSplit


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--recipe", default="auto")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--text-model")
    args, rows = parser.parse_args(), []
    if args.quick:
        bare, _, test = ColdStartSplit()(tiny_graph())
        described, shelves = bare.clone(), [f"shelf {item % 3}" for item in range(150)]
        add_table(described, "item", pd.DataFrame({"shelf": shelves}), {"shelf": "category"})
    else:
        bare, (described, _, test) = CiteULike(features=False)[0], CiteULike().splits("all")
    pairs, known = test[EDGE].edge_label_index, bare[EDGE].edge_index[1].unique()
    is_known = torch.isin(pairs[1], known)
    tests = {"all": test, "known": with_labels(test, pairs[:, is_known])}
    tests["new"] = with_labels(test, pairs[:, ~is_known])
    for seed in args.seeds:
        for train in (bare, described):
            settings = {"epochs": 1} if args.quick else {}
            if (has_table := Attributes.of(train, "item") is not None) and args.text_model:
                settings["text_model"] = args.text_model
            start = time.process_time()
            model = pyg_rec.fit(train, args.recipe, seed=seed, progress=False, **settings)
            row = {"features": has_table, "seed": seed, "chosen": model.recipe.name}
            row["cpu seconds"] = time.process_time() - start
            for name, part in tests.items():
                if part[EDGE].edge_label_index.numel():
                    row[f"recall@20 of {name}"] = pyg_rec.evaluate(model, part, 20)["recall@20"]
            listed = model.item_ids.get_indexer(model.recommend(k=20)["item"])
            row["new share of lists"] = 1 - float(
                torch.isin(torch.tensor(listed), known).double().mean()
            )
            rows.append(row)
            print(row, flush=True)
    report(args.out, "mixed_lists", pd.DataFrame(rows))


if __name__ == "__main__":
    main()
