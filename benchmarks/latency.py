"""The time of one request for one user's top 10, beside implicit's, at width 64.

implicit takes and gives row numbers in arrays. Ours takes an id and gives a data frame of ids, so
implicit is also timed with those two steps added in the usual way.
"""

from itertools import cycle

import numpy as np
import pandas as pd
import torch
from implicit.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits
from torch_geometric.data import HeteroData

import pyg_rec
from benchmarks.common import arguments, interleaved, report, tiny_graph
from pyg_rec.data.matrices import seen_matrix
from pyg_rec.datasets import MovieLens, SyntheticCommunities

K = 10


def measure(graph: HeteroData, rounds: int) -> pd.Series:
    model = pyg_rec.fit(graph, "mf", epochs=3, lr=0.01, progress=False, on_interrupt="raise")
    seen = csr_matrix(seen_matrix(graph).to_scipy())
    peer = AlternatingLeastSquares(64, iterations=2, num_threads=1, random_state=0)
    peer.fit(seen, show_progress=False)
    users, items = model.user_ids, model.item_ids
    rows = np.random.default_rng(0).integers(len(users), size=rounds).tolist()
    asked, named = cycle(rows), cycle(users[rows].tolist())
    histories = cycle([items[seen[row].indices].tolist() for row in rows])

    def peer_request(row: int, **options: bool) -> tuple[np.ndarray, np.ndarray]:
        return peer.recommend(row, seen[row], K, **options)

    def peer_frame(user: int) -> pd.DataFrame:
        found, scores = peer_request(users.get_loc(user))
        return pd.DataFrame({"user": user, "item": items.take(found), "score": scores})

    calls = {
        "recommend": lambda: model.recommend(next(named), K),
        "implicit": lambda: peer_request(next(asked)),
        "implicit, with ids and a frame": lambda: peer_frame(next(named)),
        "recommend_from_history": lambda: model.recommend_from_history({0: next(histories)}, K),
        "implicit, recalculate_user": lambda: peer_request(next(asked), recalculate_user=True),
    }
    return interleaved(calls, rounds).median() * 1e3


def main() -> None:
    args = arguments(__doc__).parse_args()
    torch.set_num_threads(1)
    if args.quick:
        graphs = {"tiny": tiny_graph()}
    else:
        large = SyntheticCommunities(10_000, 100_000, 100, interactions_per_user=30)[0]
        graphs = {"ml-100k": MovieLens("100k")[0], "synthetic, 100,000 items": large}
    with threadpool_limits(1):
        times = {name: measure(graph, 10 if args.quick else 500) for name, graph in graphs.items()}
    report(args.out, "latency", pd.DataFrame(times).rename_axis("median ms, one thread"))


if __name__ == "__main__":
    main()
