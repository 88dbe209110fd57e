"""NeuMF with 8 factors on the NCF authors' MovieLens-1M split, against their 99 negatives.

The sizes and the 20 epochs are the authors' own defaults. The last epoch is reported, where the
paper reports the best on the test set.
"""

import pandas as pd

import pyg_rec
from benchmarks.common import arguments, report, tiny_graph
from pyg_rec.datasets import MovieLens

PAPER = {"hit_ratio@10": 0.688, "ndcg@10": 0.410}


def main() -> None:
    args = arguments(__doc__).parse_args()
    train, test = (tiny_graph(), None) if args.quick else MovieLens("1m-ncf").published_split()
    recipes = {"popularity": {}, "neumf": {"gmf_dim": 8, "epochs": 1 if args.quick else 20}}
    result = pyg_rec.compare(
        train, recipes, seeds=1, test=test, protocol="sampled", progress=not args.quick
    )
    table = result.runs.set_index("recipe")[[*PAPER, "parameters", "seconds"]]
    table = pd.concat([table, pd.DataFrame(PAPER, index=["neumf, published"])])
    report(args.out, "ncf_paper", table, result.plot())


if __name__ == "__main__":
    main()
