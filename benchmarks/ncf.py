"""The NCF family on MovieLens-100k: 15 epochs, each user's last item against 99, five seeds."""

import pyg_rec
from benchmarks.common import arguments, report, tiny_graph
from pyg_rec.datasets import MovieLens

RECIPES = ["popularity", "ease", "ncf-mf", "gmf", "mlp", "neumf", "neumf-pretrained"]


def main() -> None:
    args = arguments(__doc__).parse_args()
    graph = tiny_graph() if args.quick else MovieLens("100k")[0]
    seeds, epochs = (1, 1) if args.quick else (5, 15)
    result = pyg_rec.compare(
        graph, RECIPES, seeds=seeds, protocol="sampled", epochs=epochs, progress=not args.quick
    )
    table = result.table[["hit_ratio@10", "ndcg@10", "parameters", "seconds"]]
    report(args.out, "ncf", table, result.plot())


if __name__ == "__main__":
    main()
